"""Programs that were written for the first release."""

import importlib
import json
import runpy
import shutil
import subprocess
import sys

import numpy as np
import pytest
from helpers import (
    CASES,
    ORIGINAL,
    PRETRAINED,
    ROOT,
    as_flags,
    read_json,
    read_weights,
    refusal,
    run,
)

from bertkit.modeling.checkpoints.weight_files import open_tf1
from bertkit.training import loop

RELEASE = "e790b94"
GONE = {"replacing_folder", "MOST_WHOLE_WORDS"}  # which the manual never showed


def git(*words):
    done = subprocess.run(["git", *words], cwd=ROOT, capture_output=True)
    if done.returncode:
        pytest.skip(f"this copy has no history with {RELEASE}")
    return done.stdout


def test_every_released_module_and_name_imports():
    for module, names in read_json(ROOT / "tests" / "stored" / "1" / "names.json").items():
        found = importlib.import_module(module)
        assert {name for name in names.split() if not hasattr(found, name)} <= GONE, module


def test_an_old_path_gives_the_same_module_and_its_old_calls(tmp_path):
    from bertkit.data import conll, glue, labelled, swag
    from bertkit.data.readers import glue as today

    assert glue is today
    for name in ("val.csv", "eng.testa"):
        (tmp_path / name).touch()
    folder, path = str(tmp_path), str(tmp_path / "val.csv")
    assert labelled.locate("dev", folder) == swag.locate("dev", folder) == path
    assert conll.locate("dev", folder) == str(tmp_path / "eng.testa")
    assert glue.locate(glue.find_task("MNLI"), "dev mismatched", folder, "zh") is None


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["regression", "squad", "ner", "swag", "pretraining"])
def test_a_released_script_gives_todays_model(kind, commands, tmp_path):
    records = {"input_file": ORIGINAL / "examples.tfrecord", "num_train_steps": 2}
    script, data = commands.get(kind) or ("run_pretraining", records)
    (copy := tmp_path / f"{script}.py").write_bytes(git("show", f"{RELEASE}:{script}.py"))
    flags = data | {"init_checkpoint": PRETRAINED}
    runpy.run_path(copy)["main"](as_flags(output_dir=tmp_path / "old", **flags))
    run(script, output_dir=tmp_path / "new", recipe="paper", **flags)
    np.testing.assert_equal(read_weights(tmp_path / "old"), read_weights(tmp_path / "new"))
    old, new = (
        read_json(tmp_path / name / "model/config.json")["bertkit"] for name in ("old", "new")
    )
    assert old.items() <= new.items()
    old, new = (read_json(tmp_path / name / "metrics.json") for name in ("old", "new"))
    new.pop("also_in_training", None)  # a released script does not hand over its splits
    assert old == new


def has_scores(folder, expected):
    """To float32's rounding, which differs from the release's."""
    found = read_json(folder / "metrics.json")
    return {name: found[name] for name in expected} == pytest.approx(expected, rel=1e-6)


@pytest.mark.slow
def test_released_runs_resume_or_say_why_they_cannot(commands, tmp_path, monkeypatch):
    subprocess.run(["tar", "-x", "-C", tmp_path], input=git("archive", RELEASE), check=True)
    common = {"init_checkpoint": PRETRAINED, "train_batch_size": 4, "save_checkpoints_steps": 2}
    runs = {
        "same": commands["classifier"][1],
        "held out": {"train_file": commands["classifier"][1]["train_file"]},
        "corrected": {"train_file": CASES / "tables" / "two_files_joined.csv"},
        "literal": {"train_file": CASES / "tables" / "no_gold_label.jsonl"},
    }
    runs = {name: flags | common | {"output_dir": tmp_path / name} for name, flags in runs.items()}
    code = "import json, sys, run_classifier; [*map(run_classifier.main, json.loads(sys.argv[1]))]"
    given = json.dumps([as_flags(**flags) for flags in runs.values()])
    subprocess.run([sys.executable, "-c", code, given], cwd=tmp_path, check=True)

    weights = read_weights(tmp_path / "same")
    for path in (tmp_path / "same" / "checkpoints").glob("model.ckpt-16.*"):
        path.unlink()
    released = shutil.copytree(tmp_path / "same" / "checkpoints", tmp_path / "released")
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(
            loop.Trainer, "train", lambda trainer: (trainer._save(trainer.checkpoints), 1 / 0)
        )
        run("run_classifier", **runs["same"])
    for slot in ("", "/adam_m", "/adam_v"):  # what it goes on from is the release's, bit for bit
        theirs, ours = (
            {n: v.read() for n, v in open_tf1(str(folder / "model.ckpt-14"), slot).items()}
            for folder in (released, tmp_path / "same" / "checkpoints")
        )
        assert len(theirs) > 30
        np.testing.assert_equal(ours, theirs)
    assert "Continuing from step 14" in run("run_classifier", **runs["same"])
    for name, value in read_weights(tmp_path / "same").items():  # sums are now in another order
        np.testing.assert_allclose(value, weights[name], rtol=1e-6, atol=1e-8, err_msg=name)

    metrics = read_json(tmp_path / "held out" / "metrics.json")
    for _ in range(2):  # it keeps its split, though a new run's is stratified
        assert "has finished" in run("run_classifier", **runs["held out"])
    assert has_scores(tmp_path / "held out", metrics)

    for name in ("corrected", "literal"):
        assert "now read more correctly" in refusal("run_classifier", **runs[name])
        metrics, flags = read_json(tmp_path / name / "metrics.json"), runs[name].copy()
        del flags["init_checkpoint"]
        printed = run("run_classifier", "--do_eval --do_export", **flags)
        assert "Saved the model" in printed
        assert ("may have seen the rows" in printed) == (name == "corrected")
    assert has_scores(tmp_path / "literal", metrics)
    assert "has finished" in run("run_classifier", "--literal_labels", **runs["literal"])
