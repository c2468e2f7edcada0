"""The old result stays until the new one is whole, whichever write fails."""

import contextlib
import errno
import itertools
import os
import shutil

import numpy as np
import onnx
import pytest
import safetensors.numpy
import tensorflow as tf
from helpers import PRETRAINED, TOPICS, Failed, read_json, run

import bertkit
from bertkit import modeling
from bertkit.data.io import files
from bertkit.export import loading, onnx_graph, tensors
from bertkit.export.bundle import ModelBundle

WRITES = [
    (files, "write_parts"),
    (files.gfile, "rename"),
    (files.gfile, "copy"),
    (shutil, "move"),
    (shutil, "copytree"),
    (os, "replace"),
    (np, "save"),
    (onnx, "save"),
    (safetensors.numpy, "save_file"),
]
TEXT = TOPICS[0][0]


@contextlib.contextmanager
def failing(turn, is_killed):
    """The write of this number fails. After a kill nothing is written or removed any more."""
    count = itertools.count()
    state = {"failed": False}

    def wrapped(function, counts):
        def call(*arguments, **named):
            if (counts and next(count) == turn) or (is_killed and state["failed"]):
                state["failed"] = True
                raise OSError(errno.ENOSPC, "No space left on device")
            return function(*arguments, **named)

        return call

    with pytest.MonkeyPatch.context() as patch:
        for owner, name in [*WRITES, (files, "remove")]:
            patch.setattr(owner, name, wrapped(getattr(owner, name), name != "remove"))
        yield state


def visible(folder):
    paths = (path.relative_to(folder) for path in folder.rglob("*") if path.is_file())
    return {p: (folder / p).read_bytes() for p in paths if not any(s[0] == "." for s in p.parts)}


def computed_once(function):
    """Returns a function that repeats the result of its first call."""
    results = []

    def call(*arguments):
        if not results:
            results.append(function(*arguments))
        return results[0]

    return call


def fail_each_write(write, folder, monkeypatch):
    """After each failure, `bertkit.load` must find the very files that were there."""
    before, answer = visible(folder), bertkit.load(folder)(TEXT)
    for turn in itertools.count():
        is_killed = turn % 2 == 1
        with failing(turn // 2, is_killed) as state, contextlib.suppress(OSError, Failed):
            write()
        if not state["failed"]:
            return turn // 2
        if is_killed:
            with monkeypatch.context() as patch:  # opening the model itself takes too long
                patch.setattr(loading, "open_checkpoint", lambda *_: ())
                patch.setattr(loading, "predictor_of", lambda *_: None)
                patch.setattr(loading.formats, "open_folder", lambda *_: None)
                bertkit.load(folder)
        else:
            assert not [p.name for p in folder.rglob(".*") if p.name != ".lock"]
        assert visible(folder) == before, turn
        if turn % 40 == 1:
            assert bertkit.load(folder)(TEXT) == answer


@pytest.mark.slow
def test_each_write_of_save_may_fail(trained, tmp_path, monkeypatch):
    rows = [
        {"text": text, "label": "new" if i % 2 else "other"} for i, (text, _) in enumerate(TOPICS)
    ]
    result = bertkit.train("classifier", rows, init_checkpoint=PRETRAINED, num_train_epochs=1)
    result.save(tmp_path / "whole")
    monkeypatch.setattr(  # tracing it for each turn would take minutes
        ModelBundle,
        "write_saved_model",
        lambda _, to: shutil.copytree(tmp_path / "whole/saved_model", to, dirs_exist_ok=True),
    )
    folder = shutil.copytree(trained("classifier"), tmp_path / "out")
    assert fail_each_write(lambda: result.save(folder, overwrite=True), folder, monkeypatch) > 50
    assert bertkit.load(folder)(TEXT).label in ("new", "other")
    assert visible(folder).keys() == visible(tmp_path / "whole").keys()
    assert not [path.name for path in folder.rglob(".*") if path.name != ".lock"]


@pytest.mark.slow
def test_each_write_of_an_export_may_fail(trained, tmp_path, monkeypatch):
    def export(length):
        flags = {"format": "onnx", "output_dir": tmp_path, "max_seq_length": length}
        run("export", str(trained("classifier")), **flags)

    export(32)
    opened = loading.open_checkpoint(str(trained("classifier")), {"max_seq_length": 16})
    monkeypatch.setattr(loading, "open_checkpoint", lambda *_, **__: opened)
    monkeypatch.setattr("bertkit.export.exporter.Exporter._check", lambda _: None)
    for owner, name in (onnx_graph, "writer"), (tensors, "outputs"):  # each traces the model
        monkeypatch.setattr(owner, name, computed_once(getattr(owner, name)))
    assert fail_each_write(lambda: export(16), tmp_path, monkeypatch) > 20
    assert read_json(tmp_path / "bertkit.json")["max_seq_length"] == 16


def test_a_run_whose_export_fails_keeps_its_model_beside_its_saved_model(
    trained, tmp_path, monkeypatch
):
    def interrupt(*_):
        raise KeyboardInterrupt

    folder = shutil.copytree(trained("classifier"), tmp_path / "out")
    before = visible(folder / "model")
    monkeypatch.setattr(tf.saved_model, "save", interrupt)
    with pytest.raises(Failed):
        run("run_classifier", "--do_export --max_seq_length=16", output_dir=folder)
    assert visible(folder / "model") == before


def test_save_pretrained_keeps_the_model_that_is_there(tmp_path):
    modeling.BertModel.from_pretrained(PRETRAINED).save_pretrained(tmp_path)
    before, other = visible(tmp_path), modeling.BertClassifier.from_pretrained(PRETRAINED)
    for turn in range(5):  # writing the weights, and moving two files out and two in
        with failing(turn, False), pytest.raises(OSError):
            other.save_pretrained(tmp_path)
        assert visible(tmp_path) == before


@pytest.mark.slow
@pytest.mark.saved_models(False)
def test_a_rerun_exports_the_temperature_again(commands, tmp_path):
    rows = commands["classifier"][1]["train_file"]
    flags = {"train_file": rows, "init_checkpoint": PRETRAINED, "output_dir": tmp_path}
    flags |= {"learning_rate": 3e-3, "num_train_epochs": 8, "eval_file": rows, "eval_steps": 99}
    run("run_classifier", "--calibrate", **flags)
    before = visible(tmp_path / "model")
    assert "temperature" in read_json(tmp_path / "model/config.json")["bertkit"]
    run("run_classifier", **flags)
    assert visible(tmp_path / "model") == before
