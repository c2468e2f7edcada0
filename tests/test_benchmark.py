"""The benchmark's arithmetic. Its timings belong to `make benchmark`."""

import importlib

import numpy as np
import pytest
import tensorflow as tf
from helpers import ROOT, in_peers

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


ON_JAX = """
import sys
from pathlib import Path
sys.path.append("benchmarks/gpu")
import references
print(dict(references.updates(Path(sys.argv[1]), "float32"))["The original's 20 updates"])
assert "tensorflow" not in sys.modules
"""


@pytest.mark.peers
def test_the_jax_step_follows_the_original_without_tensorflow(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks" / "gpu")
    importlib.import_module("pack").pack_original(tmp_path)
    assert float(in_peers(ON_JAX, tmp_path)) < 1e-5


def test_the_gpu_benchmark_counts_operations_as_the_other_does(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    monkeypatch.syspath_prepend(ROOT / "benchmarks" / "gpu")
    compare, report = map(importlib.import_module, ("compare", "report"))
    mask = np.arange(128) < np.array([[[100], [60]]])
    expected = report.arithmetic([[100, 60]], last_layer_whole=False)
    assert compare.operations({"input_mask": mask}) == pytest.approx(expected, rel=0.002)
