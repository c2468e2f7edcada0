"""Builds an ONNX graph node by node, with chosen weights in int8."""

import functools
import hashlib
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import external_data_helper, helper, numpy_helper

from .. import __version__
from .int8 import InInt8, Surveyed, fixed_steps, rounded, smoothing

OPSETS = {"": 17, "com.microsoft": 1}
IR_VERSION = 8
# Ops of ONNX Runtime that are not in the ONNX standard.
FUSED = {"BiasGelu", "FastGelu", "Gelu", "MatMulIntegerToFloat", "MultiHeadAttention", "QAttention"}
MOST_IN_ONE_FILE = 2_000_000_000  # bytes
FLOAT, INT32, INT64 = onnx.TensorProto.FLOAT, onnx.TensorProto.INT32, onnx.TensorProto.INT64
Value = str  # the name of a node's output
Axes = Mapping[str, Sequence[int | str]]


class Rounded(NamedTuple):
    """A dense layer's input, which is (integers - zero) × channel_scales × token_scales."""

    integers: Value
    zero: np.uint8
    channel_scales: np.ndarray
    token_scales: Value | None


class Graph:
    """An ONNX graph under construction. `graph("Add", x, 1)` adds a node and returns its value."""

    def __init__(self, in_int8: InInt8) -> None:
        self.proto = helper.make_model(
            onnx.GraphProto(name="bert"),
            ir_version=IR_VERSION,
            opset_imports=[helper.make_opsetid(*opset) for opset in OPSETS.items()],
            producer_name="bertkit",
            producer_version=__version__,
        )
        self.in_int8, self.size = in_int8, 0
        self._made: dict[Any, Any] = {}  # deduplicates nodes and constants
        # For each kernel that is already stored in int8: adds nodes that convert it back to float.
        self._restorers: dict[int, Callable[[], Value]] = {}

    def _once(self, key: Any, make: Callable[[], Any]) -> Any:
        if key not in self._made:
            self._made[key] = make()
        return self._made[key]

    def __call__(self, op: str, *inputs: Any, **attributes: Any) -> Value:
        """Adds a node. An input is a value, a weight, a constant, or "" to omit an optional one."""
        nodes, names = self.proto.graph.node, [*map(self._value, inputs)]

        def add() -> Value:
            name, domain = f"{op}_{len(nodes)}", "com.microsoft" if op in FUSED else ""
            nodes.append(helper.make_node(op, names, [name], name, domain=domain, **attributes))
            return name

        return str(self._once(repr((op, names, attributes)), add))

    def _value(self, operand: Any) -> Value:
        if isinstance(operand, str):
            return operand
        array = np.asarray(operand)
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

    def product(self, x: Any, kernel: Any, bias: Any = None) -> Value:
        if id(kernel) in self._restorers:  # two int8 products must not share their weights
            y = self("MatMul", x, self._restorers[id(kernel)]())
        elif id(kernel) in self.in_int8:
            return self._product_in_int8(self._value(x), kernel, bias)
        else:
            y = self("MatMul", x, kernel)
        return y if bias is None else self("Add", y, bias)

    def has_fixed_scales(self, kernels: Sequence[Any]) -> bool:
        """Whether all kernels are yet to be written in int8, with fixed scales for their input."""
        if any(id(kernel) in self._restorers for kernel in kernels):
            return False
        layers = (self.in_int8.get(id(kernel)) for kernel in kernels)
        return all(layer and layer.bounds is not None for layer in layers)

    def attention_in_int8(
        self,
        x: Value,
        rows: Value,
        kernels: Sequence[Any],
        bias: Any,
        mask: Value,
        **attributes: Any,
    ) -> Value:
        """Adds one op that projects the `rows` of x with three kernels, and applies attention."""
        x_int8, (weights, scales, zero) = self._factors(x, kernels)
        grid = self("Gather", x_int8.integers, rows)
        return self(
            "QAttention", grid, weights, bias, 1.0, scales, mask, x_int8.zero, zero, **attributes
        )

    def _product_in_int8(self, x: Value, kernel: Any, bias: Any) -> Value:
        x_int8, (weights, scales, zero) = self._factors(x, [kernel])
        inputs = x_int8.integers, weights, 1.0, scales, x_int8.zero, zero
        if not x_int8.token_scales:
            return self("MatMulIntegerToFloat", *inputs, *([] if bias is None else [bias]))
        y = self("Mul", self("MatMulIntegerToFloat", *inputs), x_int8.token_scales)
        return y if bias is None else self("Add", y, bias)

    def _factors(self, x: Value, kernels: Sequence[Any]) -> tuple[Rounded, tuple[Any, ...]]:
        """Quantizes x and the concatenated kernels. Returns x, and (integers, scales, zero)."""
        matrix = np.hstack([kernel.numpy() for kernel in kernels])
        # Products that share their input also share its rounding.
        x_int8 = self._once((x,), lambda: self._round(x, self.in_int8[id(kernels[0])], matrix))
        values, scales = rounded(matrix.T * x_int8.channel_scales, in_pairs=True)
        weights, scales = self._store(values.T), scales[:, 0]

        def restore(columns: np.ndarray) -> Value:
            floats = self("Cast", self("Gather", weights, columns, axis=1), to=FLOAT)
            return self("Div", self("Mul", floats, scales[columns]), x_int8.channel_scales[:, None])

        column_ranges = np.split(np.arange(len(scales)), len(kernels))
        for kernel, columns in zip(kernels, column_ranges, strict=True):
            self._restorers[id(kernel)] = functools.partial(restore, columns)
        # The zero is optional, but without it some runtimes abort under `x64quantprecision`.
        return x_int8, (weights, scales, self._store(np.zeros((), "i1")))

    def _round(self, x: Value, layer: Surveyed, kernel: np.ndarray) -> Rounded:
        """Quantizes a layer's input, with fixed scales or with a scale for each token.

        ONNX Runtime's default is one scale for the batch, which would make a row's output depend
        on the other rows.
        """
        if layer.bounds is not None:
            steps, zero = fixed_steps(layer.bounds, kernel)
            integers = self("QuantizeLinear", self("Mul", x, 1 / steps), 1.0, zero)
            return Rounded(integers, zero, steps, None)
        channel_scales, zero = smoothing(layer.spread, kernel), np.uint8(128)
        x = self("Mul", x, 1 / channel_scales)
        largest = self("ReduceMax", self("Abs", x), axes=[1], keepdims=0)
        scales = self("Add", self("Mul", largest, 1 / 127), 1e-12)
        zeros = self("Expand", zero, self("Shape", scales))
        integers = self("QuantizeLinear", x, scales, zeros, axis=0)
        return Rounded(integers, zero, channel_scales, self("Unsqueeze", scales, [1]))

    def save(self, path: str, inputs: Axes, outputs: Mapping[str, Value], axes: Axes) -> None:
        graph = self.proto.graph
        for name, shape in inputs.items():
            graph.input.append(helper.make_tensor_value_info(name, INT64, shape))
        for name, value in outputs.items():
            graph.node.append(
                helper.make_node("Cast", [self._value(value)], [name], name, to=FLOAT)
            )
            graph.output.append(helper.make_tensor_value_info(name, FLOAT, axes[name]))
        if self.size > MOST_IN_ONE_FILE:
            self._use_external_data(f"{os.path.basename(path)}_data")
        onnx.save(self.proto, path)

    def _use_external_data(self, name: str) -> None:
        """onnx.save can do this too, but it fails if the working folder has a file of that name."""
        for tensor in self.proto.graph.initializer:
            if len(tensor.raw_data) >= 1024:
                external_data_helper.set_external_data(tensor, name)
