"""Writing an ONNX graph as if it were being computed, with Keras's layers as its weights."""

import os
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from .. import __version__
from .int8 import rounded

OPSETS = {"": 17, "com.microsoft": 1}
IR_VERSION = 8
BLOCK = 128  # of the weights that share a scale in int8
# ONNX Runtime's own ops.
FUSED = {
    "BiasGelu",
    "FastGelu",
    "Gelu",
    "MatMulNBits",
    "MultiHeadAttention",
    "SkipLayerNormalization",
}
PLAIN_ACTIVATIONS = {"relu": "Relu", "tanh": "Tanh", "sigmoid": "Sigmoid", "linear": "Identity"}
MOST_IN_ONE_FILE = 2_000_000_000  # bytes
FLOAT, INT32, INT64 = onnx.TensorProto.FLOAT, onnx.TensorProto.INT32, onnx.TensorProto.INT64
Value = str  # the name of a node's output
Axes = Mapping[str, Sequence[int | str]]


class Graph:
    """`graph("Add", x, 1)` adds a node. `in_int8` has the ids of the weights to store that way."""

    def __init__(self, in_int8: Collection[int] = ()) -> None:
        self.proto = helper.make_model(
            onnx.GraphProto(name="bert"),
            ir_version=IR_VERSION,
            opset_imports=[helper.make_opsetid(*opset) for opset in OPSETS.items()],
            producer_name="bertkit",
            producer_version=__version__,
        )
        self.in_int8, self.size, self._names = in_int8, 0, dict[int, Value]()

    def __call__(self, op: str, *inputs: Any, **attributes: Any) -> Value:
        """An input is a value, a weight, a constant, or None to leave it out."""
        nodes, names = self.proto.graph.node, [*map(self._value, inputs)]
        name = f"{op}_{len(nodes)}"
        domain = "com.microsoft" if op in FUSED else ""
        nodes.append(helper.make_node(op, names, [name], name, domain=domain, **attributes))
        return name

    def _value(self, given: Any) -> Value:
        if given is None or isinstance(given, str):
            return given or ""
        is_weight = hasattr(given, "trainable")  # which is stored once
        if is_weight and id(given) in self._names:
            return self._names[id(given)]
        array, stored = np.asarray(given), self.proto.graph.initializer
        array = array.astype(np.float32) if array.dtype == np.float64 else array
        stored.append(numpy_helper.from_array(array, name := f"constant_{len(stored)}"))
        self.size += array.nbytes
        if is_weight:
            self._names[id(given)] = name
        return name

    def look_up(self, table: Any, ids: Value) -> Value:
        if id(table) not in self.in_int8:
            return self("Gather", table, ids)
        values, scales = rounded(table.numpy())
        return self(
            "Mul", self("Cast", self("Gather", values, ids), to=FLOAT), self("Gather", scales, ids)
        )

    def product(self, x: Value, layer: Any) -> Value:
        """A dense layer less its bias, which the fused op after it adds."""
        if id(layer.kernel) not in self.in_int8:
            return self("MatMul", x, layer.kernel)
        # Inputs are rounded too, as it runs: each token's, a block at a time. The faster kernel
        # has one scale for a whole batch, and BERT's outliers make its error twenty times as large.
        inputs, outputs = layer.kernel.shape
        block = BLOCK if inputs >= BLOCK else 32
        padded = np.pad(layer.kernel.numpy().T, [(0, 0), (0, -inputs % block)])
        values, scales = rounded(padded.reshape(outputs, -1, block))
        unsigned = (values.astype(np.int16) + 128).astype(np.uint8)
        sizes = {"K": inputs, "N": outputs, "bits": 8, "block_size": block}
        return self("MatMulNBits", x, unsigned, scales[:, :, 0], accuracy_level=4, **sizes)

    def dense(self, x: Value, layer: Any, activation: str = "linear") -> Value:
        x = self.product(x, layer)
        if activation in PLAIN_ACTIVATIONS:
            return self(PLAIN_ACTIVATIONS[activation], self("Add", x, layer.bias))
        return self("BiasGelu" if activation == "gelu_erf" else "FastGelu", x, layer.bias)

    def norm(self, x: Value, layer: Any) -> Value:
        return self("LayerNormalization", x, layer.gamma, layer.beta, epsilon=float(layer.epsilon))

    def dense_add_norm(self, x: Value, dense: Any, residual: Value, norm: Any) -> Value:
        inputs = self.product(x, dense), residual, norm.gamma, norm.beta, dense.bias
        return self("SkipLayerNormalization", *inputs, epsilon=float(norm.epsilon))

    def save(self, path: str, inputs: Axes, outputs: Mapping[str, Value], axes: Axes) -> None:
        graph = self.proto.graph
        graph.input.extend(helper.make_tensor_value_info(n, INT64, a) for n, a in inputs.items())
        for name, value in outputs.items():
            graph.node.append(helper.make_node("Identity", [value], [name], name))
            graph.output.append(helper.make_tensor_value_info(name, FLOAT, axes[name]))
        apart: dict[str, Any] = {"save_as_external_data": self.size > MOST_IN_ONE_FILE}
        onnx.save(self.proto, path, location=f"{os.path.basename(path)}_data", **apart)
