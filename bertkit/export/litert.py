"""The model as a LiteRT file of built-in ops, for one row of a fixed length."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.tools import flatbuffer_utils

from ..errors import UsageError
from ..modeling.derivatives import predicting
from . import int8, tensors
from .int8 import InInt8

MOST_BYTES = 2**31 - 2**24
OPS = schema.BuiltinOperator
# The op that has the weights, their place among its inputs, and the op and version that take int8.
IN_INT8 = {
    OPS.FULLY_CONNECTED: (1, OPS.FULLY_CONNECTED, 12),
    OPS.GATHER: (0, OPS.EMBEDDING_LOOKUP, 4),
}


def writer(model: Any, inputs: dict[str, str], length: int) -> Callable[[str, InInt8], None]:
    """`inputs` has the file's name for each of ours. A multiple-choice row is one ending."""
    if 4 * model.count_params() > MOST_BYTES:
        raise UsageError("A LiteRT file holds 2 GB, and this model is larger. Use --format=onnx.")

    def forward(**given: tf.Tensor) -> dict[str, tf.Tensor]:
        return tensors.compute(model, {ours: given[name] for ours, name in inputs.items()})

    shape, owner = [*[1] * (model.input_rank - 1), length], tf.Module()
    owner.weights = [weight.value for weight in model.weights]
    with predicting():
        traced = tf.function(forward, autograph=False).get_concrete_function(
            **{name: tf.TensorSpec(shape, tf.int32, name) for name in inputs.values()}
        )
    content = tf.lite.TFLiteConverter.from_concrete_functions([traced], owner).convert()

    def write(path: str, in_int8: InInt8) -> None:
        chosen = {name: w.numpy() for name, w in int8.weights(model).items() if id(w) in in_int8}
        rows = [value if name == int8.WORDS else value.T for name, value in chosen.items()]
        Path(path).write_bytes(_with_int8(content, rows) if rows else content)

    return write


def _with_int8(content: bytes, matrices: list[np.ndarray]) -> bytes:
    """The converter cannot be told which layers to leave in float, so they are changed here.

    It may have folded a scale into a matrix, which is therefore known by its signs.
    """

    def signs(matrix: np.ndarray) -> tuple[Any, ...]:
        return matrix.shape, np.packbits(matrix > 0).tobytes()

    model = flatbuffer_utils.convert_bytearray_to_object(bytearray(content))
    wanted = {*map(signs, matrices)}
    graph, codes = model.subgraphs[0], model.operatorCodes
    new_codes: dict[int, int] = {}
    for operator in graph.operators:
        if (kind := codes[operator.opcodeIndex].builtinCode) not in IN_INT8:
            continue
        place, new_kind, version = IN_INT8[kind]
        tensor = graph.tensors[operator.inputs[place]]
        if (
            data := model.buffers[tensor.buffer].data
        ) is None or tensor.type != schema.TensorType.FLOAT32:
            continue
        if signs(matrix := np.frombuffer(data, np.float32).reshape(tensor.shape)) not in wanted:
            continue
        values, scales = int8.rounded(matrix)
        model.buffers.append(schema.BufferT())
        model.buffers[-1].data = values.ravel().view(np.uint8)
        tensor.buffer, tensor.type = len(model.buffers) - 1, schema.TensorType.INT8
        tensor.quantization = schema.QuantizationParametersT()
        tensor.quantization.scale = scales.ravel()
        tensor.quantization.zeroPoint = np.zeros(len(scales), np.int64)
        if kind not in new_codes:
            new_codes[kind] = len(codes)
            codes.append(code := schema.OperatorCodeT())
            code.builtinCode, code.deprecatedBuiltinCode, code.version = new_kind, new_kind, version
        operator.opcodeIndex = new_codes[kind]
        if kind == OPS.GATHER:
            operator.inputs = operator.inputs[::-1].copy()
            operator.builtinOptions = None
            operator.builtinOptionsType = 0
        else:
            operator.builtinOptions.asymmetricQuantizeInputs = True
    used = {t.buffer for g in model.subgraphs for t in g.tensors} | {
        m.buffer for m in model.metadata or ()
    }
    model.buffers = [
        buffer if index in used else schema.BufferT() for index, buffer in enumerate(model.buffers)
    ]
    return bytes(flatbuffer_utils.convert_object_to_bytearray(model))
