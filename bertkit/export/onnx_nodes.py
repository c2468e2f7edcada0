"""Writing an ONNX graph as if it were being computed, with some of its weights in int8."""

import functools
import hashlib
import os
from collections.abc import Callable, Mapping, Sequence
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
FUSED = {"BiasGelu", "FastGelu", "Gelu", "MatMulIntegerToFloat", "MultiHeadAttention"}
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
        self.in_int8, self.size = in_int8, 0
        self._made: dict[Any, Any] = {}  # so that what is asked for twice is there once
        self._restorers: dict[int, Callable[[], Value]] = {}  # of int8 kernels to float

    def _once(self, key: Any, make: Callable[[], Any]) -> Any:
        if key not in self._made:
            self._made[key] = make()
        return self._made[key]

    def __call__(self, op: str, *inputs: Any, **attributes: Any) -> Value:
        """An input is a value, a weight or a constant. "" leaves an optional one out."""
        nodes, names = self.proto.graph.node, [*map(self._value, inputs)]

        def add() -> Value:
            name, domain = f"{op}_{len(nodes)}", "com.microsoft" if op in FUSED else ""
            nodes.append(helper.make_node(op, names, [name], name, domain=domain, **attributes))
            return name

        return str(self._once(repr((op, names, attributes)), add))

    def _value(self, given: Any) -> Value:
        if isinstance(given, str):
            return given
        array = np.asarray(given)
        array = array.astype(np.float32) if array.dtype == np.float64 else array
        key = array.dtype, array.shape, hashlib.sha1(array.tobytes()).digest()
        return str(self._once(key, lambda: self._store(array)))

    def _store(self, array: np.ndarray) -> Value:
        stored = self.proto.graph.initializer
        stored.append(numpy_helper.from_array(array, name := f"constant_{len(stored)}"))
        self.size += array.nbytes
        return name

    def look_up(self, table: Any, ids: Value) -> Value:
        if id(table) not in self.in_int8:
            return self("Gather", table, ids)
        values, scales = rounded(table.numpy())
        return self(
            "Mul", self("Cast", self("Gather", values, ids), to=FLOAT), self("Gather", scales, ids)
        )

    def product(self, x: Any, kernel: Any) -> Value:
        if id(kernel) not in self.in_int8:
            return self("MatMul", x, kernel)
        x, matrix = self._value(x), kernel.numpy()
        if id(kernel) in self._restorers:  # no two products may share their integers
            return self("MatMul", x, self._restorers[id(kernel)]())
        # The queries, keys and values share their input, and so its rounding.
        channel_scales = self._once((x,), lambda: smoothing(self.in_int8[id(kernel)], matrix))
        integers, token_scales = self._round(x, channel_scales)
        values, scales = rounded(matrix.T * channel_scales)
        middle = np.uint8(128)
        # The zero is optional, but some runtimes abort without it when they make weights unsigned.
        values, zero = (
            (values.view(np.uint8) ^ middle, middle) if overflows() else (values, np.int8(0))
        )
        weights = self._store(values.T)

        def restore() -> Value:
            signed = self("Sub", self("Cast", weights, to=FLOAT), float(zero))
            return self("Div", self("Mul", signed, scales[:, 0]), channel_scales[:, None])

        self._restorers[id(kernel)] = restore
        inputs = integers, weights, 1.0, scales[:, 0], middle, self._store(np.asarray(zero))
        return self("Mul", self("MatMulIntegerToFloat", *inputs), token_scales)

    def _round(self, x: Value, channel_scales: np.ndarray) -> tuple[Value, Value]:
        """Each token has its own scale, so that no row's answer depends on the rest of its batch.

        With the runtime's one scale for a batch, BERT's outliers make the error ten times as large.
        """
        x = self("Mul", x, 1 / channel_scales)
        largest = self("ReduceMax", self("Abs", x), axes=[1], keepdims=0)
        scales = self("Add", self("Mul", largest, 1 / 127), 1e-12)
        zeros = self("Expand", np.uint8(128), self("Shape", scales))
        return (self("QuantizeLinear", x, scales, zeros, axis=0), self("Unsqueeze", scales, [1]))

    def save(self, path: str, inputs: Axes, outputs: Mapping[str, Value], axes: Axes) -> None:
        graph = self.proto.graph
        graph.input.extend(helper.make_tensor_value_info(n, INT64, a) for n, a in inputs.items())
        for name, value in outputs.items():
            graph.node.append(
                helper.make_node("Cast", [self._value(value)], [name], name, to=FLOAT)
            )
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
