"""A model as an ONNX file: its Keras layers are traced, and each op of that graph is translated.

Attention, LayerNorm, GELU and the BiLSTM are `fusable`, and each becomes one of ONNX Runtime's
ops. The skipping of padding is traced with the rest.
"""

from collections.abc import Callable, Sequence
from typing import Any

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

Write = Callable[..., Any]  # of a graph and the values of the inputs


class Fused:
    """The other forms of the fusable functions. Each leaves a stand-in in the trace."""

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
        """Its output has the shape of `like`."""
        output = tf.identity(like)
        self.nodes[output.op] = write, inputs
        return output

    def gelu(self, x: tf.Tensor, plain: str, with_bias: str) -> tf.Tensor:
        def write(g: Graph, *given: Value) -> Value:
            # The two GELUs differ by far less than int8's rounding, and the first is the faster.
            return g("FastGelu" if g.in_int8 else with_bias if given[1:] else plain, *given)

        return self.node(write, _product_and_bias(x) or [x], x)

    def normalize(self, epsilon: float, *given: tf.Tensor) -> tf.Tensor:
        """On a CPU, an addition and this are faster than SkipLayerNormalization."""
        return self.node(
            lambda g, *own: g("LayerNormalization", *own, epsilon=float(epsilon)), given, given[0]
        )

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
        def write(g: Graph, q: Value, k: Value, v: Value, hidden: Value, bias: Value = "") -> Value:
            # It takes a mask of the keys, or after that a bias of the scores.
            more = [g("Cast", hidden, to=INT32)] if sees.hides_only_padding else ["", hidden]
            return g("MultiHeadAttention", q, k, v, bias, *more, num_heads=heads, scale=scale)

        biases = []
        if all(parts := [*map(_product_and_bias, (q, k, v))]):
            (q, k, v), biases = (own[0] for own in parts), [tf.concat([own[1] for own in parts], 0)]
        queries, keys = sees.queries.layout, sees.keys.layout
        grids = queries.spread(q), keys.spread(k), keys.spread(v)
        if sees.hides_only_padding:
            hidden = tf.not_equal(sees.keys.input_mask, 0)
        else:
            hidden = sees.bias + tf.zeros([queries.length, 1])  # a row for each query
        x, *others = (next(iter(onnx_ops.factors(own)), None) for own in (q, k, v))
        is_alike = queries is keys and x is not None and all(own is x for own in others)
        if not (is_alike and biases and sees.hides_only_padding):
            return queries.pack(self.node(write, [*grids, hidden, *biases], grids[0]))

        def from_input(g: Graph, x: Value, rows: Value, *given: Any) -> Value:
            *kernels, hidden, bias = given
            if not g.has_fixed_scales(kernels):
                grids = (g("Gather", g.product(x, kernel), rows) for kernel in kernels)
                return write(g, *grids, hidden, bias)  # type: ignore[call-arg]
            mask = g("Cast", hidden, to=INT32)
            return g.attention_in_int8(x, rows, kernels, bias, mask, num_heads=heads, scale=scale)

        given = [x, keys.gathers().rows, *(own.op.inputs[1] for own in (q, k, v)), hidden, *biases]
        return queries.pack(self.node(from_input, given, grids[0]))

    def read_both_ways(
        self, both: Any, tokens: tf.Tensor, input_mask: tf.Tensor, layout: Layout
    ) -> tf.Tensor:
        size = both.forward_layer.units

        def write(g: Graph, x: Value, lengths: Value) -> Value:
            ways = [way.get_weights() for way in (both.forward_layer, both.backward_layer)]
            # Keras's gates are input, forget, cell, output; ONNX's input, output, forget, cell.
            order = np.arange(4 * size).reshape(4, -1)[[0, 3, 1, 2]].ravel()
            kernel, recurrent, bias = (np.stack([w[i].T[order] for w in ways]) for i in range(3))
            inputs = (
                g("Transpose", x, perm=[1, 0, 2]),
                kernel,
                recurrent,
                np.hstack([bias, 0 * bias]),
            )
            how = {"direction": "bidirectional", "hidden_size": size}
            x = g("LSTM", *inputs, g("Cast", lengths, to=INT32), **how)  # [length, 2, batch, size]
            return g("Reshape", g("Transpose", x, perm=[2, 0, 1, 3]), [0, 0, -1])

        lengths = tf.reduce_sum(tf.cast(input_mask != 0, tf.int32), 1)
        like = tf.zeros([layout.batch, layout.length, 2 * size])
        return self.node(write, [layout.spread(tokens), lengths], like)


def _product_and_bias(x: tf.Tensor) -> list[tf.Tensor]:
    """Of a dense layer's output, for a fused op to add them in passing. Else it is empty."""
    if x.op.type not in ("BiasAdd", "AddV2", "Sub"):
        return []
    product, row = x.op.inputs
    if not row.shape == product.shape[-1:] == x.shape[-1:]:
        return []
    return [product, -row if x.op.type == "Sub" else row]


def writer(model: Any, inputs: dict[str, str], length: int) -> Callable[[str, InInt8], None]:
    """It takes any length. `inputs` has the file's name for each of ours."""

    def forward(*given: tf.Tensor) -> dict[str, tf.Tensor]:
        features = dict(zip(inputs, given, strict=True))
        return tensors.compute(
            model, features, real_tokens=find_real_tokens(features["input_mask"])
        )

    fused, spec = Fused(), tf.TensorSpec([None] * model.input_rank, tf.int32)
    with predicting(), fusing(fused.forms()):
        traced = tf.function(forward, autograph=False).get_concrete_function(*[spec] * len(inputs))
    outputs, axes = traced.structured_outputs, tensors.outputs(model)
    steps = _needed(traced.graph, [*outputs.values()], fused)

    weights = {
        id(weight.value.handle): weight for weight in model.weights if weight.dtype == "float32"
    }
    others = {
        id(w.value.handle): tf.constant(w.numpy()) for w in model.weights if w.dtype != "float32"
    }
    given: dict[str, Any] = {
        t.name: name for t, name in zip(traced.inputs, inputs.values(), strict=False)
    }
    for outside, inside in traced.graph.captures:
        given[inside.name] = (
            weights[id(outside)]
            if id(outside) in weights
            else _constant(others.get(id(outside), outside))
        )

    def write(path: str, in_int8: InInt8) -> None:
        g, values = Graph(in_int8), dict(given)
        for op, (write_op, sources) in steps.items():
            made = write_op(g, *(values[tensor.name] for tensor in sources))
            each = made if isinstance(made, tuple) else (made,)
            values |= zip((tensor.name for tensor in op.outputs), each, strict=True)
        input_axes = dict.fromkeys(inputs.values(), tensors.input_axes(model))
        g.save(path, input_axes, {name: values[outputs[name].name] for name in axes}, axes)

    return write


def _constant(captured: tf.Tensor) -> np.ndarray:
    if captured.dtype == tf.resource:
        raise UsageError(
            "This model's head reads a table or a variable that is not among its weights, so it "
            "cannot be written as ONNX. Serve its SavedModel."
        )
    return onnx_ops.widened(captured.numpy())


def _needed(
    graph: tf.Graph, outputs: Sequence[tf.Tensor], fused: Fused
) -> dict[tf.Operation, tuple[Write, Sequence[tf.Tensor]]]:
    """The ops that the outputs depend on, in order: how to write each, and its inputs."""
    found, waiting = {}, [tensor.op for tensor in outputs]
    while waiting:
        if (op := waiting.pop()) not in found and op.type != "Placeholder":
            found[op] = fused.nodes.get(op) or onnx_ops.translation(op)
            waiting += [tensor.op for tensor in found[op][1]]
    return {op: found[op] for op in graph.get_operations() if op in found}
