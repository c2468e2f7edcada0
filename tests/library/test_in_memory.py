"""Without `output_dir`, a result lives in memory."""

import tempfile

import numpy as np
import pytest
from helpers import PRETRAINED, TOPICS

import bertkit
from bertkit.storage import output_folder

pytestmark = pytest.mark.saved_models(False)
ROWS = [{"text": text, "label": label} for text, label in TOPICS]


@pytest.mark.slow
def test_no_folder_is_made_and_the_result_is_that_of_a_run_with_one(tmp_path, monkeypatch):
    # At this rate the scores go up and down, so the best weights are not the last.
    options = {
        "init_checkpoint": PRETRAINED,
        "learning_rate": 0.3,
        "best_by": "loss",
        "num_train_epochs": 5,
    }
    on_disk = bertkit.train("classifier", ROWS, ROWS, ROWS, output_dir=tmp_path / "run", **options)

    def refuse(*arguments, **keywords):
        raise AssertionError("A run in memory needs no folder.")

    make_folder = tempfile.mkdtemp
    monkeypatch.setattr(output_folder.OutputFolder, "__init__", refuse)
    monkeypatch.setattr(
        tempfile,
        "mkdtemp",
        lambda *a, **k: refuse() if "bertkit" in f"{k}" else make_folder(*a, **k),
    )
    in_memory = bertkit.train("classifier", ROWS, ROWS, ROWS, **options)

    assert in_memory.options.output_dir is None
    assert in_memory.files == on_disk.files and "predictions.jsonl" in in_memory.files
    assert "global_step = 5" not in in_memory.files["eval_results.txt"]
    np.testing.assert_equal(
        *(result._bundle.model.get_weights() for result in (in_memory, on_disk))
    )
