"""What earlier releases stored must still open. The files in stored/ are never made again."""

import json
import shutil

import pytest
from helpers import PRETRAINED, ROOT, read_json, run

import bertkit


@pytest.fixture
def version_1(tmp_path):
    """Records, and a run of 4 steps on them whose last checkpoint was removed."""
    folder = shutil.copytree(ROOT / "tests" / "stored" / "1", tmp_path / "1")
    record = read_json(folder / "run" / "run.json")
    record["options"]["init_checkpoint"] = str(PRETRAINED.resolve())
    (folder / "run" / "run.json").write_text(json.dumps(record))
    return folder


@pytest.mark.slow
def test_a_run_continues_to_the_same_scores(version_1):
    expected = read_json(version_1 / "run" / "metrics.json")
    printed = run(
        "run_pretraining",
        "--num_train_steps=4 --num_warmup_steps=1 --train_batch_size=8 --learning_rate=1e-3",
        init_checkpoint=PRETRAINED,
        input_file=version_1 / "records",
        output_dir=version_1 / "run",
    )
    assert "Continuing from step 2" in printed
    assert read_json(version_1 / "run" / "metrics.json") == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("part", ["model", "saved_model"])
def test_a_model_gives_the_same_answers(version_1, part):
    expected = read_json(version_1 / "answers.json")
    (filling,) = bertkit.load(version_1 / "run" / part)(expected["text"])
    assert filling.tokens == expected["tokens"]
    assert filling.probabilities == pytest.approx(expected["probabilities"], abs=1e-5)
