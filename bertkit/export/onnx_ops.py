"""Translates TensorFlow ops to ONNX ops.

All integers become int64, which ONNX requires for shapes, and all floats become float32.
"""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
import tensorflow as tf
from onnx import helper

from ..errors import UsageError, flag
from .onnx_nodes import Graph, Value

Op: TypeAlias = tf.Operation
END = np.iinfo(np.int64).max
PASSED_ON = ("Identity", "EnsureShape", "ReadVariableOp", "StopGradient")
RENAMED = {
    **{
        name: name
        for name in "Abs Ceil Cos Elu Equal Erf Exp Floor Greater Less Log LogSoftmax Mul Neg Pow "  # noqa: SIM905
        "Relu Reshape Round Selu Shape Sigmoid Sign Sin Size Softmax Softplus Softsign Sqrt Sub "
        "Tanh Tile Range".split()
    },
    **dict.fromkeys(["Add", "AddV2", "BiasAdd"], "Add"),
    "AddN": "Sum",
    "BroadcastTo": "Expand",
    "GreaterEqual": "GreaterOrEqual",
    "LessEqual": "LessOrEqual",
    "LogicalAnd": "And",
    "LogicalNot": "Not",
    "LogicalOr": "Or",
    "Maximum": "Max",
    "Minimum": "Min",
    "RealDiv": "Div",
}
FOLDED: dict[str, Callable[..., Any]] = {
    "AddV2": np.add,
    "Sub": np.subtract,
    "Range": np.arange,
    "Pack": lambda *parts: np.stack(parts),
    "ConcatV2": lambda *parts: np.concatenate(parts[:-1], parts[-1]),
}


def widened(value: Any) -> np.ndarray:
    """Converts integers to int64, and floats to float32."""
    array = np.asarray(value)
    return array.astype(
        {"i": np.int64, "u": np.int64, "f": np.float32}.get(array.dtype.kind, array.dtype)
    )


def _filled(op: Op, value: float) -> np.ndarray:
    """Returns a scalar with the dtype of the op's output."""
    return widened(np.array(value, op.outputs[0].dtype.as_numpy_dtype))


def _static(op: Op, index: int) -> Any:
    """Returns the value of an input that ONNX needs as a constant attribute."""
    if (value := _folded(op.inputs[index])) is None:
        raise _refusal(f"{op.type} with axes that depend on the data")
    return value.tolist()


def _folded(tensor: tf.Tensor) -> Any:
    """Returns a tensor's constant value, or None. FOLDED has the ops that move a softmax's axis."""
    if (value := tf.get_static_value(tensor)) is not None or tensor.op.type not in FOLDED:
        return value
    inputs = [*map(_folded, tensor.op.inputs)]
    if any(value is None for value in inputs):
        return None
    return np.asarray(FOLDED[tensor.op.type](*inputs))


def _refusal(what: str) -> UsageError:
    return UsageError(
        f"This model's head uses TensorFlow's {what}, which bertkit cannot export to ONNX. Use "
        f"{flag('format', 'litert')}, or serve its SavedModel."
    )


def _reduction(name: str) -> Callable[..., Value]:
    def write(g: Graph, op: Op, x: Value, _: Value) -> Value:
        axes, keeps = np.ravel(_static(op, 1)).tolist(), int(op.get_attr("keep_dims"))
        if not axes:
            return x
        if name == "ReduceSum":
            return g(name, x, axes, keepdims=keeps)
        return g(name, x, axes=axes, keepdims=keeps)

    return write


def _matmul(g: Graph, op: Op, a: Any, b: Any) -> Value:
    def flipped(x: Any, tensor: tf.Tensor, attribute: str) -> Any:
        *others, rows, columns = range(tensor.shape.rank)
        return g("Transpose", x, perm=[*others, columns, rows]) if op.get_attr(attribute) else x

    names = ("transpose_a", "transpose_b") if op.type == "MatMul" else ("adj_x", "adj_y")
    return g.product(*map(flipped, (a, b), op.inputs, names))


def _gather(g: Graph, op: Op, x: Any, indices: Any, *_: Any) -> Value:
    if op.get_attr("batch_dims"):
        raise _refusal("gather with batch_dims")
    axis = _static(op, 2) if op.type == "GatherV2" else 0
    return g("Gather", x, indices, axis=axis) if axis else g.look_up(x, indices)


def _strided_slice(g: Graph, op: Op, x: Any, *bounds: Any) -> Value:
    """Translates x[…]. `bounds` are the begins, ends and strides, with an entry for each index."""

    def has(mask: str, entry: int) -> bool:
        return bool(op.get_attr(f"{mask}_mask") >> entry & 1)

    def bound(which: int, entry: int | list[int]) -> Any:
        values = bounds[which]
        return values[entry] if isinstance(values, np.ndarray) else g("Gather", values, entry)

    steps = _static(op, 3)
    named = sum(not has("ellipsis", i) and not has("new_axis", i) for i in range(len(steps)))
    axis, new_axes = 0, list[int]()
    for i, step in enumerate(steps):
        if has("ellipsis", i):
            axis += op.inputs[0].shape.rank - named
        elif has("new_axis", i):
            new_axes.append(axis + len(new_axes))
        elif has("shrink_axis", i):
            x = g("Gather", x, bound(0, i), axis=axis)
        else:
            begin = None if has("begin", i) else bound(0, [i])
            end = None if has("end", i) else bound(1, [i])
            x = _slice(g, x, begin, end, step, axis)
            axis += 1
    return g("Unsqueeze", x, new_axes) if new_axes else x


def _slice(g: Graph, x: Any, begin: Any, end: Any, step: int, axis: int) -> Any:
    """Translates begin:end:step on one axis. As in Python, a bound may be None."""
    if begin is None and end is None and step == 1:
        return x
    if begin is None:
        begin = [0 if step > 0 else -1]
    if end is None:
        end = [END if step > 0 else -END]
    return g("Slice", x, begin, end, [axis], [step])


def _reverse(g: Graph, op: Op, x: Value, _: Any) -> Value:
    for axis in _static(op, 1):
        if size := op.inputs[0].shape[axis]:  # Gather copies whole rows, so it is faster than Slice
            x = g("Gather", x, np.arange(size)[::-1], axis=axis)
        else:
            x = g("Slice", x, [-1], [-END], [axis], [-1])
    return x


def _split(g: Graph, op: Op, _: Any, x: Value) -> tuple[Value, ...]:
    axis, count = _static(op, 0), len(op.outputs)
    size = g("Div", g("Gather", g("Shape", x), [axis]), count)
    return tuple(
        g("Slice", x, g("Mul", size, i), g("Mul", size, i + 1), [axis]) for i in range(count)
    )


def _floor_divide(g: Graph, op: Op, a: Any, b: Any) -> Value:
    if op.outputs[0].dtype.is_floating:
        return g("Floor", g("Div", a, b))
    return g("Div", g("Sub", a, g("Mod", a, b)), b)  # Div alone rounds toward zero


def _select(g: Graph, op: Op, test: Any, a: Any, b: Any) -> Value:
    if op.outputs[0].dtype == tf.bool:  # ONNX Runtime's Where does not support booleans
        return g("Or", g("And", test, a), g("And", g("Not", test), b))
    return g("Where", test, a, b)


def _cast(g: Graph, op: Op, x: Any) -> Value:
    return g("Cast", x, to=helper.np_dtype_to_tensor_dtype(_filled(op, 0).dtype))


def _pad(g: Graph, op: Op, x: Any, widths: Any, *filler: Any) -> Value:
    return g("Pad", x, g("Reshape", g("Transpose", widths), [-1]), *filler)


# Each takes the graph, the op, and the values of its inputs.
COMPOSED: dict[str, Callable[..., Any]] = {
    "ArgMax": lambda g, op, x, _: g("ArgMax", x, axis=_static(op, 1), keepdims=0),
    "BatchMatMulV2": _matmul,
    "Cast": _cast,
    "ConcatV2": lambda g, op, *xs: g("Concat", *xs[:-1], axis=_static(op, len(xs) - 1)),
    "Const": lambda g, op: widened(tf.make_ndarray(op.get_attr("value"))),
    "Cumsum": lambda g, op, x, axis: g(
        "CumSum", x, axis, **{name: int(op.get_attr(name)) for name in ("exclusive", "reverse")}
    ),
    "Einsum": lambda g, op, *xs: g("Einsum", *xs, equation=op.get_attr("equation")),
    "Erfc": lambda g, op, x: g("Sub", 1.0, g("Erf", x)),
    "ExpandDims": lambda g, op, x, _: g("Unsqueeze", x, np.ravel(_static(op, 1))),
    "Fill": lambda g, op, shape, value: g("Expand", value, shape),
    "FloorDiv": _floor_divide,
    "FloorMod": lambda g, op, a, b: g("Sub", a, g("Mul", _floor_divide(g, op, a, b), b)),
    "GatherV2": _gather,
    "LeakyRelu": lambda g, op, x: g("LeakyRelu", x, alpha=op.get_attr("alpha")),
    "Log1p": lambda g, op, x: g("Log", g("Add", x, 1.0)),
    "MatMul": _matmul,
    **{name: _reduction(f"Reduce{name}") for name in ("Max", "Mean", "Min", "Prod", "Sum")},
    "NotEqual": lambda g, op, a, b: g("Not", g("Equal", a, b)),
    "OnesLike": lambda g, op, x: g("Expand", _filled(op, 1), g("Shape", x)),
    "Pack": lambda g, op, *xs: g(
        "Concat", *(g("Unsqueeze", x, [op.get_attr("axis")]) for x in xs), axis=op.get_attr("axis")
    ),
    "Pad": _pad,
    "PadV2": _pad,
    "ResourceGather": _gather,
    "ReverseV2": _reverse,
    "Rsqrt": lambda g, op, x: g("Reciprocal", g("Sqrt", x)),
    "SelectV2": _select,
    "Split": _split,
    "Square": lambda g, op, x: g("Mul", x, x),
    "SquaredDifference": lambda g, op, a, b: g("Mul", *[g("Sub", a, b)] * 2),
    "Squeeze": lambda g, op, x: g("Squeeze", x, op.get_attr("squeeze_dims") or ""),
    "StridedSlice": _strided_slice,
    "Transpose": lambda g, op, x, _: g("Transpose", x, perm=_static(op, 1)),
    "Unpack": lambda g, op, x: tuple(
        g("Gather", x, i, axis=op.get_attr("axis")) for i in range(len(op.outputs))
    ),
    "Where": lambda g, op, x: g("Transpose", g("NonZero", x)),
    "ZerosLike": lambda g, op, x: g("Expand", _filled(op, 0), g("Shape", x)),
}


def translation(op: Op) -> tuple[Callable[..., Any], Sequence[tf.Tensor]]:
    """Returns a function that writes the op, and the tensors whose values it takes."""
    inputs = [*op.inputs]
    if op.type in PASSED_ON:
        return lambda g, x: x, inputs
    if op.type == "IdentityN":  # left in the graph by a custom gradient
        return lambda g, *values: values, inputs
    if op.type in ("AddV2", "BiasAdd") and _is_dense(*inputs):
        return Graph.product, [*inputs[0].op.inputs, inputs[1]]
    if op.type in RENAMED:
        return lambda g, *values: g(RENAMED[op.type], *values), inputs
    if op.type not in COMPOSED:
        raise _refusal(op.type)
    if op.type == "GatherV2":
        inputs[1] = _without_wrapping(inputs[1])
    return lambda g, *values: COMPOSED[op.type](g, op, *values), inputs


def factors(product: tf.Tensor) -> list[tf.Tensor]:
    """Returns the two matrices of a MatMul without transposes, or [] for any other op."""
    op = product.op
    is_plain = op.type == "MatMul" and not any(op.get_attr(f"transpose_{n}") for n in "ab")
    return [*op.inputs] if is_plain else []


def _is_dense(product: tf.Tensor, row: tf.Tensor) -> bool:
    """Whether the product's only use is to have this row added as a bias."""
    is_row = row.shape.is_fully_defined() and row.shape == product.shape[1:]
    return bool(factors(product)) and is_row and len(product.consumers()) == 1


def _without_wrapping(indices: tf.Tensor) -> tf.Tensor:
    """Undoes the where(i < 0, i + size, i) that Keras's `take` adds. ONNX accepts negative i."""
    if indices.op.type != "SelectV2":
        return indices
    test, moved, original = indices.op.inputs
    if (test.op.type, moved.op.type) != ("Less", "AddV2"):
        return indices
    is_same = test.op.inputs[0] is original is moved.op.inputs[0]
    is_size = moved.op.inputs[1].op.type == "StridedSlice"
    if is_same and is_size and tf.get_static_value(test.op.inputs[1]) == 0:
        return original
    return indices
