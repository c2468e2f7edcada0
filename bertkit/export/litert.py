"""Writes a model as a LiteRT file that uses only built-in ops, for one row of a fixed length."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.tools import flatbuffer_utils

from ..errors import UsageError, flag
from ..modeling.derivatives import predicting
from . import int8, tensors
from .int8 import InInt8

MOST_BYTES = 2**31 - 2**24
OPS = schema.BuiltinOperator
# For each op with weights: the index of that input, and the op and version that accept int8.
IN_INT8 = {
    OPS.FULLY_CONNECTED: (1, OPS.FULLY_CONNECTED, 12),
    OPS.GATHER: (0, OPS.EMBEDDING_LOOKUP, 4),
}


def writer(model: Any, inputs: dict[str, str], length: int) -> Callable[[str, InInt8], None]:
    """Converts the model once, and returns a function that writes it with chosen weights in int8.

    `inputs` maps bertkit's input names to the file's. For multiple choice, a row is one ending.
    """
    if 4 * model.count_params() > MOST_BYTES:
        raise UsageError(
            f"This model exceeds LiteRT's limit of 2 GB. Use {flag('format', 'onnx')}."
        )

    def forward(**features: tf.Tensor) -> dict[str, tf.Tensor]:
        return tensors.compute(model, {ours: features[name] for ours, name in inputs.items()})

    shape, owner = [*[1] * (model.input_rank - 1), length], tf.Module()
    owner.weights = [weight.value for weight in model.weights]
    with predicting():
        traced = tf.function(forward, autograph=False).get_concrete_function(
            **{name: tf.TensorSpec(shape, tf.int32, name) for name in inputs.values()}
        )
    content = tf.lite.TFLiteConverter.from_concrete_functions([traced], owner).convert()

    def write(path: str, in_int8: InInt8) -> None:
        matrices = [
            weight.numpy() if name == int8.WORDS else weight.numpy().T
            for name, weight in int8.weights(model).items()
            if id(weight) in in_int8
        ]
        Path(path).write_bytes(_with_int8(content, matrices) if matrices else content)

    return write


def _with_int8(content: bytes, matrices: list[np.ndarray]) -> bytes:
    """Quantizes these matrices in a converted file. The converter cannot skip chosen layers."""
    model = flatbuffer_utils.convert_bytearray_to_object(bytearray(content))
    wanted = {*map(_fingerprint, matrices)}
    graph = model.subgraphs[0]
    int8_opcodes: dict[int, int] = {}  # by the float op's code
    for operator in graph.operators:
        kind = model.operatorCodes[operator.opcodeIndex].builtinCode
        if kind not in IN_INT8:
            continue
        weights_index, int8_kind, version = IN_INT8[kind]
        tensor = graph.tensors[operator.inputs[weights_index]]
        matrix = _float_constant(model, tensor)
        if matrix is None or _fingerprint(matrix) not in wanted:
            continue
        _quantize_tensor(model, tensor, matrix)
        if kind not in int8_opcodes:
            int8_opcodes[kind] = _add_opcode(model, int8_kind, version)
        operator.opcodeIndex = int8_opcodes[kind]
        if kind == OPS.GATHER:  # EMBEDDING_LOOKUP takes the ids first, and has no options
            operator.inputs = operator.inputs[::-1].copy()
            operator.builtinOptions, operator.builtinOptionsType = None, 0
        else:
            operator.builtinOptions.asymmetricQuantizeInputs = True
    _clear_unused_buffers(model)
    return bytes(flatbuffer_utils.convert_object_to_bytearray(model))


def _fingerprint(matrix: np.ndarray) -> tuple[Any, ...]:
    """Identifies a matrix by its signs, because the converter may have folded a scale into it."""
    return matrix.shape, np.packbits(matrix > 0).tobytes()


def _float_constant(model: schema.ModelT, tensor: schema.TensorT) -> np.ndarray | None:
    data = model.buffers[tensor.buffer].data
    if data is None or tensor.type != schema.TensorType.FLOAT32:
        return None
    return np.frombuffer(data, np.float32).reshape(tensor.shape)


def _quantize_tensor(model: schema.ModelT, tensor: schema.TensorT, matrix: np.ndarray) -> None:
    values, scales = int8.rounded(matrix)
    buffer = schema.BufferT()
    buffer.data = values.ravel().view(np.uint8)
    model.buffers.append(buffer)
    tensor.buffer, tensor.type = len(model.buffers) - 1, schema.TensorType.INT8
    tensor.quantization = schema.QuantizationParametersT()
    tensor.quantization.scale = scales.ravel()
    tensor.quantization.zeroPoint = np.zeros(len(scales), np.int64)


def _add_opcode(model: schema.ModelT, kind: int, version: int) -> int:
    code = schema.OperatorCodeT()
    code.builtinCode, code.deprecatedBuiltinCode, code.version = kind, kind, version
    model.operatorCodes.append(code)
    return len(model.operatorCodes) - 1


def _clear_unused_buffers(model: schema.ModelT) -> None:
    used = {tensor.buffer for graph in model.subgraphs for tensor in graph.tensors}
    used |= {entry.buffer for entry in model.metadata or ()}
    model.buffers = [
        buffer if index in used else schema.BufferT() for index, buffer in enumerate(model.buffers)
    ]
