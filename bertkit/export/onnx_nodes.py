"""Writing an ONNX graph as if it were being computed, with Keras's layers as its weights."""

import functools
import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
import onnxruntime
from onnx import external_data_helper, helper, numpy_helper

from .. import __version__
from .int8 import InInt8, rounded, smoothing

OPSETS = {"": 17, "com.microsoft": 1}
IR_VERSION = 8
# ONNX Runtime's own ops.
FUSED = {
    "BiasGelu",
    "FastGelu",
    "MatMulIntegerToFloat",
    "MultiHeadAttention",
}
PLAIN_ACTIVATIONS = {"relu": "Relu", "tanh": "Tanh", "sigmoid": "Sigmoid", "linear": "Identity"}
MOST_IN_ONE_FILE = 2_000_000_000  # bytes
FLOAT, INT32, INT64 = onnx.TensorProto.FLOAT, onnx.TensorProto.INT32, onnx.TensorProto.INT64
Value = str  # the name of a node's output
Axes = Mapping[str, Sequence[int | str]]


class Graph:
    """`graph("Add", x, 1)` adds a node."""

    def __init__(self, in_int8: InInt8) -> None:
        self.proto = helper.make_model(
            onnx.GraphProto(name="bert"),
            ir_version=IR_VERSION,
            opset_imports=[helper.make_opsetid(*opset) for opset in OPSETS.items()],
            producer_name="bertkit",
            producer_version=__version__,
        )
        self.in_int8, self.size, self._names = in_int8, 0, dict[int, Value]()
        self._rounded: dict[Value, tuple[Value, Value, np.ndarray]] = {}

    def __call__(self, op: str, *inputs: Any, **attributes: Any) -> Value:
        """An input is a value, a weight or a constant."""
        nodes, names = self.proto.graph.node, [*map(self._value, inputs)]
        name = f"{op}_{len(nodes)}"
        domain = "com.microsoft" if op in FUSED else ""
        nodes.append(helper.make_node(op, names, [name], name, domain=domain, **attributes))
        return name

    def _value(self, given: Any) -> Value:
        if isinstance(given, str):
            return given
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
        kernel = layer.kernel.numpy()
        if x not in self._rounded:  # the queries, keys and values share it
            self._rounded[x] = self._round(x, smoothing(self.in_int8[id(layer.kernel)], kernel))
        integers, token_scales, channel_scales = self._rounded[x]
        values, scales = rounded(kernel.T * channel_scales)
        middle = np.uint8(128)
        # The zero is optional, but some runtimes abort without it when they make weights unsigned.
        weights, zero = (
            (values.view(np.uint8) ^ middle, middle) if overflows() else (values, np.int8(0))
        )
        product = self("MatMulIntegerToFloat", integers, weights.T, 1.0, scales[:, 0], middle, zero)
        return self("Mul", product, token_scales)

    def _round(self, x: Value, channel_scales: np.ndarray) -> tuple[Value, Value, np.ndarray]:
        """Each token has its own scale, so that no row's answer depends on the rest of its batch.

        With the runtime's one scale for a batch, BERT's outliers make the error ten times as large.
        """
        x = self("Mul", x, 1 / channel_scales)
        largest = self("ReduceMax", self("Abs", x), axes=[1], keepdims=0)
        scales = self("Add", self("Mul", largest, 1 / 127), 1e-12)
        zeros = self("Expand", np.uint8(128), self("Shape", scales))
        return (
            self("QuantizeLinear", x, scales, zeros, axis=0),
            self("Unsqueeze", scales, [1]),
            channel_scales,
        )

    def dense(self, x: Value, layer: Any, activation: str = "linear") -> Value:
        x = self.product(x, layer)
        if activation in PLAIN_ACTIVATIONS:
            return self(PLAIN_ACTIVATIONS[activation], self("Add", x, layer.bias))
        return self("BiasGelu" if activation == "gelu_erf" else "FastGelu", x, layer.bias)

    def norm(self, x: Value, layer: Any) -> Value:
        return self("LayerNormalization", x, layer.gamma, layer.beta, epsilon=float(layer.epsilon))

    def dense_add_norm(self, x: Value, dense: Any, residual: Value, norm: Any) -> Value:
        """On a CPU these are faster than SkipLayerNormalization, which does all three."""
        return self.norm(
            self("Add", self("Add", self.product(x, dense), dense.bias), residual), norm
        )

    def save(self, path: str, inputs: Axes, outputs: Mapping[str, Value], axes: Axes) -> None:
        graph = self.proto.graph
        graph.input.extend(helper.make_tensor_value_info(n, INT64, a) for n, a in inputs.items())
        for name, value in outputs.items():
            graph.node.append(helper.make_node("Identity", [value], [name], name))
            graph.output.append(helper.make_tensor_value_info(name, FLOAT, axes[name]))
        # Asked to do this itself, onnx.save refuses if the working folder has a file of that name.
        for tensor in graph.initializer if self.size > MOST_IN_ONE_FILE else ():
            if len(tensor.raw_data) >= 1024:
                external_data_helper.set_external_data(tensor, f"{os.path.basename(path)}_data")
        onnx.save(self.proto, path)


@functools.cache
def overflows() -> bool:
    """Whether this CPU needs unsigned weights. Signed ones are faster, but on x86 without VNNI the
    runtime adds their products in 16 bits."""
    g, rows, weights = Graph({}), np.full((8, 8), 255, np.uint8), np.full((8, 8), 127, np.int8)
    product = g("MatMulIntegerToFloat", rows, weights, 1.0, 1.0)
    g.proto.graph.output.append(helper.make_tensor_value_info(product, FLOAT, None))
    session = onnxruntime.InferenceSession(
        g.proto.SerializeToString(), providers=["CPUExecutionProvider"]
    )
    return bool((session.run(None, {})[0] != 8 * 255 * 127).any())
