"""Choosing bfloat16. A stand-in claims the CPU's instructions, and TensorFlow emulates them."""

import numpy as np
import pytest
import tensorflow as tf
from helpers import FAMILIES, PRETRAINED, TOPICS, curves, killed_at, read_json, read_weights, run

import bertkit
from bertkit import modeling
from bertkit.modeling.layers import Dropout
from bertkit.options import auto
from bertkit.training import precision

pytestmark = pytest.mark.saved_models(False)


@pytest.fixture
def cpu(monkeypatch, tmp_path):
    """Gives a function that sets the CPU's flags. The toy models count as wide enough."""
    monkeypatch.setattr(precision, "CPU_INFO", path := tmp_path / "cpuinfo")
    monkeypatch.delenv("ONEDNN_MAX_CPU_ISA")
    monkeypatch.setattr(auto, "NARROWEST_IN_BFLOAT16", 1)
    return lambda flags: path.write_text(f"model name\t: A CPU\nflags\t\t: fpu {flags} sse2\n")


def test_which_cpus_are_fast_in_it(cpu, monkeypatch):
    assert not precision.has_fast_bfloat16("CPU")  # outside Linux
    for flags, expected in {
        "avx2": 0,
        "avx512f avx512_vnni": 0,
        "avx512_bf16": 1,
        "amx_bf16": 1,
    }.items():
        cpu(flags)
        assert precision.has_fast_bfloat16("CPU") == expected
    for name, value in {"TF_ENABLE_ONEDNN_OPTS": "0", "ONEDNN_MAX_CPU_ISA": "avx2"}.items():
        with monkeypatch.context() as patch:
            patch.setenv(name, value)
            assert not precision.has_fast_bfloat16("CPU") and precision.has_fast_bfloat16("TPU")


@pytest.mark.parametrize(
    "capabilities, expected", [([(8, 0), (9, 0)], True), ([(7, 5)], False), ([(9, 0), None], False)]
)
def test_every_gpu_must_be_recent(capabilities, expected, monkeypatch):
    monkeypatch.setattr(tf.config, "get_visible_devices", lambda kind: capabilities)
    monkeypatch.setattr(
        tf.config.experimental,
        "get_device_details",
        lambda capability: {"compute_capability": capability} if capability else {},
    )
    assert precision.has_fast_bfloat16("GPU") == expected


@pytest.mark.parametrize(
    "folder",
    [PRETRAINED, *sorted(p.parent for p in FAMILIES.glob("*/config.json"))],
    ids=lambda p: p.name,
)
def test_only_the_encoders_layers_change_and_only_for_the_time(folder):
    model = modeling.BertClassifier.from_pretrained(folder, num_labels=1)
    batch = {"input_ids": np.arange(5, 17).reshape(2, 6), "input_mask": np.tril(np.ones((2, 6)), 3)}
    model.classifier.bias.assign([2027.0])  # which bfloat16 would round to a multiple of 8

    def logits(**how):
        return model(batch, real_tokens=modeling.find_real_tokens(batch["input_mask"]), **how)[
            "logits"
        ]

    exact = logits()
    with model.mixed_precision("bfloat16"), tf.GradientTape() as tape:
        rounded, dropped = logits(), logits(dropout=Dropout(np.array([1, 2])))
        hidden = [model.encoder(batch)["sequence_output"]]
    assert all(
        g.dtype == tf.float32 for g in tape.gradient(dropped, model.encoder.stack[0].weights)
    )
    np.testing.assert_allclose(rounded, exact, atol=0.05)
    np.testing.assert_array_equal(logits(), exact)
    assert np.abs(hidden[0] - model.encoder(batch)["sequence_output"]).max() > 1e-4


@pytest.mark.slow
def test_auto_trains_in_it_and_scores_what_it_delivers(cpu, tmp_path):
    how = {"init_checkpoint": PRETRAINED, "num_train_epochs": 3, "calibrate": False}
    rows = [{"text": text, "text_pair": text, "label": label} for text, label in TOPICS]
    results = {}
    for flags in ("avx2", "amx_bf16"):
        cpu(flags)
        results[flags] = bertkit.train("classifier", rows, rows, output_dir=tmp_path / flags, **how)
    assert [result.options.precision for result in results.values()] == ["float32", "bfloat16"]
    assert "precision" in read_json(tmp_path / "amx_bf16" / "run.json")["chosen"]
    exact, rounded = ([*curves(tmp_path / name)["loss"].values()] for name in results)
    assert 1e-6 < np.abs(np.subtract(exact, rounded)).max() < 0.02
    assert {value.dtype.name for value in read_weights(tmp_path / "amx_bf16").values()} == {
        "float32"
    }
    served = bertkit.evaluate(tmp_path / "amx_bf16", rows).metrics["loss"]
    assert results["amx_bf16"].metrics["loss"] == pytest.approx(served, abs=1e-6)


@pytest.mark.slow
def test_a_run_finishes_on_a_device_that_is_slow_in_it(cpu, task_files, tmp_path):
    flags = {"train_file": task_files / "tags.conll", "init_checkpoint": PRETRAINED}
    words, first = (
        "--do_train --train_batch_size=5 --num_train_epochs=4 --save_checkpoints_steps=2",
        tmp_path / "first",
    )
    cpu("avx512_bf16")
    with killed_at(2):
        run("run_ner", words, output_dir=first, **flags)
    cpu("avx2")
    printed = run("run_ner", words, output_dir=first, **flags)
    assert "It continues in float32" in printed and "Made 2 steps" in printed
    longer = {"resume_from": first, "num_train_epochs": 5, "output_dir": tmp_path / "longer"}
    assert "It continues in float32" in run("run_ner", "--do_train", **longer)
