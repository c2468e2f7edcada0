"""--overwrite keeps the old model and its scores until the new one is complete."""

import errno
import shutil

import pytest
from helpers import PRETRAINED, TOPICS, Failed, killed_at, read_json, refusal, run

import bertkit
from bertkit.data.io import files
from bertkit.export.bundle import ModelBundle
from bertkit.storage import run_info
from bertkit.storage.own_files import OwnFiles, PendingFiles
from bertkit.training.loop import Trainer

pytestmark = pytest.mark.saved_models(False)
TEXT = TOPICS[0][0]


def delivered(folder):
    """The model and all that describes it."""
    paths = (path.relative_to(folder) for path in folder.rglob("*") if path.is_file())
    others = ("checkpoints", "tensorboard", "run.json", ".")
    return {str(p): (folder / p).read_bytes() for p in paths if not str(p).startswith(others)}


@pytest.fixture
def out(trained, tmp_path):
    return shutil.copytree(trained("classifier"), tmp_path / "out")


@pytest.fixture
def new(out, tmp_path):
    """The flags of a run of 6 steps that has other classes than the one in `out`."""
    rows = "".join(f'"{text}",{["even", "odd"][i % 2]}\n' for i, (text, _) in enumerate(TOPICS))
    (path := tmp_path / "parity.csv").write_text(f"text,label\n{rows}")
    flags = {"train_file": path, "eval_file": path, "init_checkpoint": PRETRAINED}
    flags |= {"learning_rate": 1e-3, "num_train_epochs": 1, "train_batch_size": 4}
    return flags | {"save_checkpoints_steps": 2, "output_dir": out}


def full_disk(*_):
    raise OSError(errno.ENOSPC, "No space left on device")


def test_pending_changes_show_only_once_they_are_put_in_place(tmp_path):
    (folder := tmp_path / "folder").mkdir()
    actual = OwnFiles(str(folder), {})
    for name in ("replaced", "removed", "untouched"):
        actual.write(name, ["old"])
    before, pending = delivered(folder), PendingFiles(actual)
    pending.remove(["replaced", "removed"])
    for name in ("replaced", "added/file"):
        pending.write(name, ["new"])
    assert delivered(folder) == before and actual.owns("removed")
    assert pending.owns("replaced") and pending.owns("untouched") and not pending.owns("removed")

    draft = str(tmp_path / "draft")
    actual.replace(draft, pending.move_to(draft), "run.json", {})
    assert delivered(folder) == {"replaced": b"new", "added/file": b"new", "untouched": b"old"}
    assert all(map(actual.owns, delivered(folder))) and len(actual.entries) == 3


def test_a_kill_keeps_the_old_model_and_a_rerun_continues_the_new_run(out, new):
    before = delivered(out)
    with killed_at(3):
        run("run_classifier", "--overwrite", **new)
    assert delivered(out) == before
    assert run_info.near(str(out / "model"))["options"]["num_train_epochs"] == 120
    assert run_info.near(str(out / "checkpoints"))["options"]["num_train_epochs"] == 1

    assert "Continuing from step 2" in run("run_classifier", **new)
    assert read_json(out / "model/config.json")["id2label"] == {"0": "even", "1": "odd"}
    assert run_info.UNFINISHED not in read_json(out / "run.json")
    # The old run had a test set, and the new one has none.
    assert {"predictions.csv", "test_metrics.json"} <= before.keys() - delivered(out).keys()
    card = (out / "model/README.md").read_text()
    assert f"| loss | {read_json(out / 'metrics.json')['loss']:.4f} |\n" in card
    assert all(map(run_info.files_of(str(out), run_info.read(str(out))).owns, delivered(out)))


@pytest.mark.slow
def test_each_kind_of_failure_keeps_the_old_model(out, new, tmp_path, monkeypatch):
    before, answer = delivered(out), bertkit.load(out)(TEXT)
    assert "NaN" in refusal("run_classifier", "--overwrite", **new | {"learning_rate": 1e30})
    assert delivered(out) == before

    def interrupt(*_):
        raise KeyboardInterrupt

    rename = files.gfile.rename

    def fail_at_the_scores(source, target, **how):
        is_scores = source.endswith(".metrics.json.new")
        return (full_disk if is_scores else rename)(source, target, *how.values())

    for owner, name, failure in [
        (Trainer, "advance", interrupt),
        (ModelBundle, "write_saved_model", full_disk),  # after the new scores are known
        (files.gfile, "rename", fail_at_the_scores),  # while the files take their places
    ]:
        with monkeypatch.context() as patch, pytest.raises(Failed):
            patch.setattr(owner, name, failure)
            run("run_classifier", "--overwrite", **new)
        assert delivered(out) == before
    assert bertkit.load(out)(TEXT) == answer

    assert "has finished" in run("run_classifier", **new)
    run("run_classifier", **new | {"output_dir": tmp_path / "fresh"})
    assert delivered(out) == delivered(tmp_path / "fresh")


@pytest.mark.slow
def test_the_old_model_can_be_used_until_another_tasks_run_has_finished(out, commands):
    script, flags = commands["ner"]
    flags = flags | {"init_checkpoint": PRETRAINED, "num_train_epochs": 1, "output_dir": out}
    before = delivered(out)
    with killed_at(0):  # before it has any checkpoint
        run(script, "--overwrite", **flags)
    assert "holds another run" in refusal(script, "--seed=1", **flags)
    assert "has not finished" in refusal(
        "run_classifier",
        "--do_export",
        init_checkpoint=shutil.copytree(out / "model", out / "checkpoints" / "copy"),
        output_dir=out,
    )
    dev = commands["classifier"][1]["eval_file"]
    run("run_classifier", "--do_eval --do_export", eval_file=dev, output_dir=out)
    for name in ("metrics.json", "model/model.safetensors", "model/README.md"):
        assert delivered(out)[name] == before[name]

    printed = run(script, **flags)
    assert "Made 1 steps" in printed and "has finished" not in printed
    assert read_json(out / "model/config.json")["architectures"] == ["BertForTokenClassification"]
    assert "f1" in read_json(out / "metrics.json") and not (out / "predictions.csv").exists()


def test_an_export_that_fails_leaves_the_scores_of_the_model_that_stays(out, commands, monkeypatch):
    before, dev = delivered(out), commands["classifier"][1]["eval_file"]
    monkeypatch.setattr(ModelBundle, "write_saved_model", full_disk)
    words = "--do_eval --do_export --max_seq_length=5"
    assert "No space" in refusal("run_classifier", words, eval_file=dev, output_dir=out)
    assert delivered(out) == before
