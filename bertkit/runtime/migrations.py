"""Converts the exports of earlier releases to the current format."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from .engines import library


def model_file(path: str, about: Mapping[str, Any]) -> str | bytes:
    """Returns the model's path, or a repaired copy of the model as bytes.

    An int8 model of version 1 may lack zero points, which crashes ONNX Runtime 1.23 to 1.29.
    """
    if about["export_version"] > 1 or about["format"] != "onnx" or "left_in_float" not in about:
        return path
    onnx = library("onnx")
    model = onnx.load(path)
    products = [node for node in model.graph.node if node.op_type == "MatMulIntegerToFloat"]
    if not (lacking := [node for node in products if len(node.input) < 6]):
        return path
    for node in lacking:
        zero = onnx.numpy_helper.from_array(np.array(0, np.int8), f"{node.name}_zero")
        model.graph.initializer.append(zero)
        node.input.append(zero.name)
    return bytes(model.SerializeToString())
