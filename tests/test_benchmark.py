"""The benchmark's arithmetic. Its timings belong to `make benchmark`."""

import importlib
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from helpers import ORIGINAL, ROOT, in_peers, read_json

from bertkit.modeling import BertConfig, BertModel


def test_the_limit_counts_the_encoders_matmuls(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    report = importlib.import_module("report")
    monkeypatch.setattr(report, "LAYERS", 2)
    model = BertModel(BertConfig.from_preset("tiny", vocab_size=10), pooler=False)
    graph = tf.function(model).get_concrete_function({"input_ids": tf.ones([3, 7], tf.int32)}).graph
    forward = sum(
        2 * np.prod(op.outputs[0].shape) * op.inputs[0].shape[-1]
        for op in graph.get_operations()
        if "MatMul" in op.type
    )
    assert report.arithmetic([[7, 7, 7]], last_layer_whole=True, hidden=128) == 3 * forward
    assert report.spread([4.9, 4.75, 4.81], " s") == "4.81 s (4.75–4.90)"


@pytest.mark.peers
def test_a_lowered_step_runs_on_jax_as_it_does_here(tmp_path):
    """What benchmarks/gpu does on a GPU, with the original's 20 steps."""
    in_peers("")  # which skips without that environment
    (commands := tmp_path / "commands.txt").write_text(
        "steps=20 run_pretraining.py --flagfile=benchmarks/gpu/reference.flags --output_dir=own"
    )
    for environment, script, given in (
        (sys.prefix, "lower.py", [commands, tmp_path / "jobs"]),
        (ROOT / ".venv-peers", "replay.py", [tmp_path / "jobs", tmp_path]),
    ):
        command = [Path(environment, "bin", "python"), ROOT / "benchmarks" / "gpu" / script, *given]
        subprocess.run(command, cwd=ROOT, check=True)
    found = read_json(tmp_path / "own.json")["terms"]
    for name in ("masked_lm_loss", "next_sentence_loss"):
        expected = [row[name] for row in read_json(ORIGINAL / "training.json")["trajectory"][:20]]
        assert found[name] == pytest.approx(expected, abs=1e-5)
