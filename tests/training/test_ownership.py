"""A command removes or replaces only what it wrote."""

import json
import os
import shutil

import pytest
from helpers import ORIGINAL, PRETRAINED, TOPICS, Failed, read_json, refusal, run

from bertkit import flags as options
from bertkit.__main__ import script
from bertkit.cli.sweep_folder import SweepFolder
from bertkit.data.io import files
from bertkit.storage.own_files import OwnFiles

OWN_FILES = [
    "notes.txt",
    "scratch/notes.txt",
    "model/README.md",
    "model/LICENSE",
    "saved_model/assets.extra/tf_serving_warmup_requests",
    "saved_model/variables/notes.txt",
    "checkpoints/model.ckpt-best.index",
    "checkpoints/model.ckpt-1.notes",
    "checkpoints/best/notes.txt",
    "tensorboard/train/events.out.tfevents.mine",
]
OWN_LINKS = ["link", "model/data", "saved_model/data", "checkpoints/data", "tensorboard/data"]


def snapshot(folder):
    return {
        str(path.relative_to(folder)): os.readlink(path) if path.is_symlink() else path.read_bytes()
        for path in folder.rglob("*")
        if path.is_symlink() or path.is_file() and path.name != ".lock"
    }


def fill(folder, elsewhere):
    """Puts a user's files and links in a folder. Returns a check that they are whole."""
    for name in OWN_FILES:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(name)
    elsewhere.mkdir(exist_ok=True)
    (elsewhere / "thesis.txt").write_text("mine")
    for name in OWN_LINKS:
        (folder / name).symlink_to(elsewhere)
    mine = {
        name: value for name, value in snapshot(folder).items() if name in OWN_FILES + OWN_LINKS
    }

    def check():
        assert mine.items() <= snapshot(folder).items()
        assert snapshot(elsewhere) == {"thesis.txt": b"mine"}

    return check


@pytest.fixture
def out(trained, tmp_path):
    return shutil.copytree(trained("classifier"), tmp_path / "out")


@pytest.fixture
def training(commands):
    briefly = {"recipe": "paper", "num_train_epochs": 1}  # with no cross-validation
    return commands["classifier"][1] | {"init_checkpoint": PRETRAINED} | briefly


@pytest.mark.slow
def test_every_command_leaves_a_users_files_and_links_whole(out, commands, tmp_path):
    check = fill(out, tmp_path / "elsewhere")
    run("run_classifier", "--do_export", output_dir=out)
    check()
    run("predict", str(out), "text")
    corpus = {"input_file": ORIGINAL / "corpus.txt"}
    run("create_vocab", "--vocab_size=200", output_file=out / "vocab.txt", **corpus)
    start = {"init_checkpoint": PRETRAINED}
    run("extract_features", output_file=out / "features.npz", **corpus, **start)
    run("create_pretraining_data", "--max_seq_length=32", output_file=out / "r", **corpus, **start)
    often = "--overwrite --save_checkpoints_steps=1 --keep_checkpoint_max=1 --do_export=false"
    for command, data in [commands[kind] for kind in ("squad", "ner", "swag", "classifier")]:
        run(
            command,
            often,
            "--num_train_epochs=1 --train_batch_size=4",
            output_dir=out,
            **data,
            **start,
        )
        check()
    assert not (out / "predictions.conll").exists() and not (out / "model/config.json").exists()
    run(
        "run_pretraining",
        "--overwrite --num_train_steps=2",
        input_file=out / "r",
        output_dir=out,
        **start,
    )
    check()
    assert read_json(out / "model" / "config.json")["architectures"] == ["BertForPreTraining"]
    assert [path.name for path in out.glob("checkpoints/*-?.index")] == ["model.ckpt-2.index"]


def test_a_folder_that_lists_no_files_keeps_a_users_files_too(out, training, tmp_path):
    record = {n: v for n, v in read_json(out / "run.json").items() if n not in ("files", "sources")}
    (out / "run.json").write_text(json.dumps(record))
    check = fill(out, tmp_path / "elsewhere")
    (out / OWN_FILES[-1]).rename(out / "tensorboard" / "mine")  # there, the name is all we know
    run("run_classifier", "--overwrite --do_train --do_export=false", output_dir=out, **training)
    (out / "tensorboard" / "mine").rename(out / OWN_FILES[-1])
    check()
    assert not (out / "metrics.json").exists() and not (out / "saved_model/saved_model.pb").exists()


@pytest.mark.parametrize("name", ["metrics.json", "predictions.csv", "model/config.json", ".lock"])
def test_a_users_file_in_the_way_is_refused_before_any_work(name, training, tmp_path):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text("mine")
    for words in ("", "--overwrite"):
        message = refusal("run_classifier", words, output_dir=tmp_path, **training)
        assert f"{name} is not bertkit's" in message
    assert (tmp_path / name).read_text() == "mine" and not (tmp_path / "checkpoints").exists()


def test_an_edited_file_is_the_users(out, training):
    for name in ("errors.tsv", "model/vocab.txt"):
        (out / name).write_text((out / name).read_text() + "\n")
    before = snapshot(out)
    message = refusal("run_classifier", "--overwrite", output_dir=out, **training)
    assert "errors.tsv has changed since bertkit wrote it" in message
    assert "vocab.txt has changed" in refusal("run_classifier", "--do_export", output_dir=out)
    assert snapshot(out) == before
    printed = run(
        "run_classifier", "--overwrite --do_train --do_export=false", output_dir=out, **training
    )
    assert "2 files of the earlier run are kept" in printed
    assert [path.name for path in (out / "model").iterdir()] == ["vocab.txt"]


def test_removal_follows_no_link(out, training, tmp_path):
    (tmp_path / "moved").mkdir()
    for name in ("tensorboard", "saved_model/variables"):
        moved = (out / name).rename(tmp_path / "moved" / name.replace("/", "-"))
        (out / name).symlink_to(moved)
    before = snapshot(tmp_path / "moved")
    assert "variables is a link" in refusal("run_classifier", "--do_export", output_dir=out)
    run("run_classifier", "--overwrite --do_train --do_export=false", output_dir=out, **training)
    assert before.items() < snapshot(tmp_path / "moved").items()  # with the new run's curves
    files.remove(str(out))
    assert not out.exists() and before.items() < snapshot(tmp_path / "moved").items()


def test_checkpoints_may_be_on_another_disk(training, tmp_path):
    for name in ("out", "disk"):
        (tmp_path / name).mkdir()
    (tmp_path / "out" / "checkpoints").symlink_to(tmp_path / "disk")
    words = "--do_train --do_export=false --save_checkpoints_steps=1 --keep_checkpoint_max=1"
    flags = training | {"output_dir": tmp_path / "out", "train_batch_size": 8}
    run("run_classifier", words, **flags)
    assert [path.name for path in (tmp_path / "disk").glob("*.index")] == ["model.ckpt-3.index"]
    assert "behind your link checkpoints" in refusal(
        "run_classifier", words, "--overwrite", **flags
    )


def test_an_input_is_never_written_over_or_removed(out, training):
    before = (out / "predictions.csv").read_bytes()
    message = refusal(
        "run_classifier", "--do_predict", predict_file=out / "predictions.csv", output_dir=out
    )
    assert "predictions.csv is an input of this run" in message
    flags = training | {"train_file": out / "predictions.csv", "output_dir": out}
    run("run_classifier", "--overwrite --do_train --do_export=false", **flags)
    assert (out / "predictions.csv").read_bytes() == before


def test_the_results_of_another_file_are_moved_aside(out, task_files, tmp_path):
    def results():
        return {path.name: path.read_bytes() for path in out.glob("*.*") if path.name != "run.json"}

    run("run_classifier", "--do_predict", predict_file=task_files / "topics.csv", output_dir=out)
    assert not (out / "earlier").exists()
    first = results()
    for number, (text, label) in enumerate(TOPICS[:2]):  # a file of the same name each time
        (new := tmp_path / "new.tsv").write_text(f"text\tlabel\n{text}\t{label}\n")
        printed = run("run_classifier", "--do_predict", predict_file=new, output_dir=out)
        assert text in (out / "predictions.tsv").read_text()
        assert f"moved to {out / 'earlier' / ['topics', 'new'][number]}." in printed
    assert TOPICS[0][0] in (out / "earlier/new/predictions.tsv").read_text()
    assert results()["metrics.json"] == first["metrics.json"] and "predictions.csv" not in results()

    run("run_classifier", "--do_eval", eval_file=new, output_dir=out)
    assert read_json(out / "metrics.json")["eval_examples"] == 1
    moved = {path.name: path.read_bytes() for path in out.glob("earlier/topics*/*")}
    assert moved == {n: v for n, v in first.items() if n not in (".lock", "trained_rows.npy")}


def test_a_kill_while_a_file_is_replaced_leaves_it_ours(tmp_path):
    stored = []
    own_files = OwnFiles(str(tmp_path), {}, lambda: stored.append(json.dumps(own_files.entries)))
    for text in ("old", "new"):
        own_files.write("a", [text])
    for text, is_ours in (("old", True), ("new", True), ("edited", False)):
        (tmp_path / "a").write_text(text)
        assert OwnFiles(str(tmp_path), json.loads(stored[-2])).owns("a") == is_ours


def test_a_sweep_discards_only_its_own(trained, tmp_path):
    theirs = options.parse(script("run_classifier").Options, [])
    (tmp_path / "results.md").write_text("mine")
    assert "results.md is not bertkit's" in refusal("sweep", "run_ner", output_dir=tmp_path)
    (tmp_path / "results.md").unlink()
    with SweepFolder(str(tmp_path), "run_classifier", theirs, False) as sweep:
        kept, gone = (sweep.enter(1e-3, seed) for seed in (1, 2))
        sweep.finish(kept, "table", b"plot")
    for trial in (kept, gone):
        shutil.copytree(trained("classifier"), trial.folder)
    check = fill(tmp_path / "rate-0.001-seed-1", tmp_path / "elsewhere")
    with SweepFolder(str(tmp_path), "run_classifier", theirs, True) as sweep:
        assert os.path.exists(gone.folder)  # until the new sweep is whole
        sweep.finish(sweep.enter(1e-3, 3), "new table", b"plot")
        check()
    assert snapshot(tmp_path / "rate-0.001-seed-1").keys() == {*OWN_FILES, *OWN_LINKS}
    assert not os.path.exists(gone.folder) and (tmp_path / "results.md").read_text() == "new table"


@pytest.mark.parametrize(
    ("command", "name"),
    [
        ("create_vocab", "out"),
        ("create_vocab", "tokenizer_config.json"),
        ("create_pretraining_data", "out"),
        ("create_pretraining_data", "out.holdout"),
        ("create_pretraining_data", "out.manifest.json"),
        ("extract_features", "out"),
    ],
)
def test_the_other_commands_replace_only_their_own_kind_of_file(command, name, tmp_path):
    (tmp_path / name).write_text('{"mine": 1}')
    flags = {"input_file": ORIGINAL / "corpus.txt", "output_file": tmp_path / "out"}
    flags |= {} if command == "create_vocab" else {"init_checkpoint": PRETRAINED}
    with pytest.raises(Failed, match=f"{name} (is|exists)"):
        run(command, "--holdout_fraction=0.3" * ("data" in command), **flags)
    assert snapshot(tmp_path) == {name: b'{"mine": 1}'}


def test_a_refusal_discards_nothing_and_training_keeps_another_models_predictions(
    out, training, tmp_path
):
    before = snapshot(out)
    words = "--overwrite --gradient_accumulation_steps=64"
    assert "Lower it" in refusal("run_classifier", words, output_dir=out, **training)
    assert snapshot(out) == before
    flags = {"predict_file": training["predict_file"], "output_dir": tmp_path / "new"}
    run("run_classifier", "--do_predict", init_checkpoint=out, **flags)
    run("run_classifier", "--do_train --do_export=false", **training | flags)
    assert (tmp_path / "new" / "predictions.csv").read_bytes() == before["predictions.csv"]


def test_records_that_are_only_named_like_held_out_ones_are_kept(tmp_path):
    flags = {"input_file": ORIGINAL / "corpus.txt", "init_checkpoint": PRETRAINED, "dupe_factor": 1}
    for name in ("r.holdout", "r"):
        printed = run("create_pretraining_data", output_file=tmp_path / name, **flags)
    assert (tmp_path / "r.holdout").exists() and "from an earlier job, and is kept" in printed
