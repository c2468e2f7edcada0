"""The benchmark's arithmetic. Its timings belong to `make benchmark`."""

import importlib

import numpy as np
import tensorflow as tf
from helpers import ROOT

from bertkit.modeling import BertConfig, BertModel


def test_the_limit_counts_the_encoders_matmuls(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    report = importlib.import_module("report")
    monkeypatch.setattr(report, "LAYERS", 2)
    monkeypatch.setattr(report, "HIDDEN", 128)
    model = BertModel(BertConfig.from_preset("tiny", vocab_size=10), pooler=False)
    graph = tf.function(model).get_concrete_function({"input_ids": tf.ones([3, 7], tf.int32)}).graph
    forward = sum(
        2 * np.prod(op.outputs[0].shape) * op.inputs[0].shape[-1]
        for op in graph.get_operations()
        if "MatMul" in op.type
    )
    assert report.arithmetic([[7, 7, 7]], last_layer_whole=True) == 3 * forward
    assert report.spread([4.9, 4.75, 4.81], " s") == "4.81 s (4.75–4.90)"
