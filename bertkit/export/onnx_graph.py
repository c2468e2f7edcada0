"""Writes a model as an ONNX file, by tracing its Keras layers and translating each op.

Attention, LayerNorm, GELU and the BiLSTM are `fusable`, and each becomes one of ONNX Runtime's
ops. The code that skips padding is traced like any other.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from ..errors import UsageError
from ..modeling import find_real_tokens, layers, lstm
from ..modeling.activations import ACTIVATIONS
from ..modeling.attention import attend
from ..modeling.derivatives import predicting
from ..modeling.fusing import Function, fusing
from ..modeling.padding import Layout
from ..modeling.visibility import Visibility
from . import onnx_ops, tensors
from .int8 import InInt8
from .onnx_nodes import INT32, Graph, Value

Write = Callable[..., Any]  # adds ONNX nodes, given a `Graph` and the values of an op's inputs


class Fused:
    """Replacements for the fusable functions. Each leaves a placeholder op in the trace."""

    def __init__(self) -> None:
        self.nodes: dict[tf.Operation, tuple[Write, Sequence[tf.Tensor]]] = {}

    def forms(self) -> dict[Function, Function]:
        return {
            attend: self.attend,
            layers.normalize: self.normalize,
            lstm.read_both_ways: self.read_both_ways,
            ACTIVATIONS["gelu"]: lambda x: self.gelu(x, "FastGelu", "FastGelu"),
            ACTIVATIONS["gelu_erf"]: lambda x: self.gelu(x, "Gelu", "BiasGelu"),
        }

    def node(self, write: Write, inputs: Sequence[tf.Tensor], like: tf.Tensor) -> tf.Tensor:
        """Returns a placeholder with the shape of `like`, which `write` will translate."""
        output = tf.identity(like)
        self.nodes[output.op] = write, inputs
        return output

    def gelu(self, x: tf.Tensor, plain: str, with_bias: str) -> tf.Tensor:
        def write(g: Graph, *inputs: Value) -> Value:
            if g.in_int8:  # FastGelu is faster, and differs by far less than int8's rounding
                return g("FastGelu", *inputs)
            return g(with_bias if len(inputs) > 1 else plain, *inputs)

        return self.node(write, _product_and_bias(x) or [x], x)

    def normalize(self, epsilon: float, *inputs: tf.Tensor) -> tf.Tensor:
        """On a CPU, Add followed by LayerNormalization is faster than SkipLayerNormalization."""

        def write(g: Graph, *values: Value) -> Value:
            return g("LayerNormalization", *values, epsilon=float(epsilon))

        return self.node(write, inputs, inputs[0])

    def attend(
        self,
        q: tf.Tensor,
        k: tf.Tensor,
        v: tf.Tensor,
        sees: Visibility,
        heads: int,
        scale: float,
        _: None,
    ) -> tf.Tensor:
        op = _Attention(heads, scale, sees.hides_only_padding)
        biases = []
        if all(parts := [*map(_product_and_bias, (q, k, v))]):  # the fused op adds the biases
            q, k, v = (product for product, _ in parts)
            biases = [tf.concat([bias for _, bias in parts], 0)]
        queries, keys = sees.queries.layout, sees.keys.layout
        grids = queries.spread(q), keys.spread(k), keys.spread(v)
        if sees.hides_only_padding:
            mask = tf.not_equal(sees.keys.input_mask, 0)
        else:
            mask = sees.bias + tf.zeros([queries.length, 1])  # a row for each query

        x = _shared_input(q, k, v)
        if x is not None and queries is keys and biases and sees.hides_only_padding:
            kernels = [product.op.inputs[1] for product in (q, k, v)]
            inputs = [x, keys.gathers().rows, mask, *biases, *kernels]
            return queries.pack(self.node(op.write_with_projections, inputs, grids[0]))
        return queries.pack(self.node(op.write, [*grids, mask, *biases], grids[0]))

    def read_both_ways(
        self, both: Any, tokens: tf.Tensor, input_mask: tf.Tensor, layout: Layout
    ) -> tf.Tensor:
        size = both.forward_layer.units

        def write(g: Graph, x: Value, lengths: Value) -> Value:
            directions = both.forward_layer.get_weights(), both.backward_layer.get_weights()
            # Keras's gates are input, forget, cell, output; ONNX's input, output, forget, cell.
            order = np.arange(4 * size).reshape(4, -1)[[0, 3, 1, 2]].ravel()
            kernel, recurrent, bias = (
                np.stack([weights[i].T[order] for weights in directions]) for i in range(3)
            )
            inputs = (
                g("Transpose", x, perm=[1, 0, 2]),
                kernel,
                recurrent,
                np.hstack([bias, 0 * bias]),
            )
            lengths = g("Cast", lengths, to=INT32)
            # [length, 2, batch, size]
            x = g("LSTM", *inputs, lengths, direction="bidirectional", hidden_size=size)
            return g("Reshape", g("Transpose", x, perm=[2, 0, 1, 3]), [0, 0, -1])

        lengths = tf.reduce_sum(tf.cast(input_mask != 0, tf.int32), 1)
        like = tf.zeros([layout.batch, layout.length, 2 * size])
        return self.node(write, [layout.spread(tokens), lengths], like)


class _Attention(NamedTuple):
    """Writes one attention op."""

    heads: int
    scale: float
    hides_only_padding: bool  # then the mask is over the keys; otherwise it is added to the scores

    def write(self, g: Graph, q: Value, k: Value, v: Value, mask: Value, bias: Value = "") -> Value:
        masks = [g("Cast", mask, to=INT32)] if self.hides_only_padding else ["", mask]
        return g(
            "MultiHeadAttention", q, k, v, bias, *masks, num_heads=self.heads, scale=self.scale
        )

    def write_with_projections(
        self, g: Graph, x: Value, rows: Value, mask: Value, bias: Value, *kernels: Any
    ) -> Value:
        """Starts from the layer's input, so that int8 can fuse the three projections as well."""
        if g.has_fixed_scales(kernels):
            mask = g("Cast", mask, to=INT32)
            return g.attention_in_int8(
                x, rows, kernels, bias, mask, num_heads=self.heads, scale=self.scale
            )
        q, k, v = (g("Gather", g.product(x, kernel), rows) for kernel in kernels)
        return self.write(g, q, k, v, mask, bias)


def _shared_input(*products: tf.Tensor) -> tf.Tensor | None:
    """Returns the left factor if all of these are plain matrix products that share it."""
    first, *others = (next(iter(onnx_ops.factors(product)), None) for product in products)
    return first if all(other is first for other in others) else None


def _product_and_bias(x: tf.Tensor) -> list[tf.Tensor]:
    """Splits a dense layer's output into [product, bias], for a fused op to add. Otherwise []."""
    if x.op.type not in ("BiasAdd", "AddV2", "Sub"):
        return []
    product, row = x.op.inputs
    if not row.shape == product.shape[-1:] == x.shape[-1:]:
        return []
    return [product, -row if x.op.type == "Sub" else row]


def writer(model: Any, inputs: dict[str, str], length: int) -> Callable[[str, InInt8], None]:
    """Traces the model once, and returns a function that writes it with chosen weights in int8.

    `inputs` maps bertkit's input names to the file's. The file takes any length.
    """

    def forward(*arrays: tf.Tensor) -> dict[str, tf.Tensor]:
        features = dict(zip(inputs, arrays, strict=True))
        real_tokens = find_real_tokens(features["input_mask"])
        return tensors.compute(model, features, real_tokens=real_tokens)

    fused, spec = Fused(), tf.TensorSpec([None] * model.input_rank, tf.int32)
    with predicting(), fusing(fused.forms()):
        traced = tf.function(forward, autograph=False).get_concrete_function(*[spec] * len(inputs))
    outputs, axes = traced.structured_outputs, tensors.outputs(model)
    steps = _needed(traced.graph, [*outputs.values()], fused)
    # `traced.inputs` has the arguments first, and then the captures.
    arguments = zip(traced.inputs, inputs.values(), strict=False)
    leaves = {tensor.name: name for tensor, name in arguments} | _captures(model, traced.graph)

    def write(path: str, in_int8: InInt8) -> None:
        g, values = Graph(in_int8), dict(leaves)
        for op, (write_op, sources) in steps.items():
            result = write_op(g, *(values[tensor.name] for tensor in sources))
            results = result if isinstance(result, tuple) else (result,)
            values |= zip((tensor.name for tensor in op.outputs), results, strict=True)
        input_axes = dict.fromkeys(inputs.values(), tensors.input_axes(model))
        g.save(path, input_axes, {name: values[outputs[name].name] for name in axes}, axes)

    return write


def _captures(model: Any, graph: Any) -> dict[str, Any]:
    """Returns the float32 weight or the constant behind each captured tensor, by its name."""
    weights = {id(weight.value.handle): weight for weight in model.weights}
    captures = {}
    for outside, inside in graph.captures:
        weight = weights.get(id(outside))
        if weight is None:
            captures[inside.name] = _constant(outside)
        elif weight.dtype == "float32":
            captures[inside.name] = weight
        else:
            captures[inside.name] = onnx_ops.widened(weight.numpy())
    return captures


def _constant(captured: tf.Tensor) -> np.ndarray:
    if captured.dtype == tf.resource:
        raise UsageError(
            "This model's head reads a table or a variable that is not among its weights, so it "
            "cannot be exported to ONNX. Serve its SavedModel."
        )
    return onnx_ops.widened(captured.numpy())


def _needed(
    graph: tf.Graph, outputs: Sequence[tf.Tensor], fused: Fused
) -> dict[tf.Operation, tuple[Write, Sequence[tf.Tensor]]]:
    """Returns the writer and the inputs of each op that the outputs depend on, in graph order."""
    needed, waiting = {}, [tensor.op for tensor in outputs]
    while waiting:
        if (op := waiting.pop()) not in needed and op.type != "Placeholder":
            needed[op] = fused.nodes.get(op) or onnx_ops.translation(op)
            waiting += [tensor.op for tensor in needed[op][1]]
    return {op: needed[op] for op in graph.get_operations() if op in needed}
