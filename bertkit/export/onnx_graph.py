"""`modeling` once more, in ONNX Runtime's fused ops. Every export checks that the two agree.

A converter would give neither fused ops nor the skipping of padding. As in modeling/padding.py,
all but attention works on one [tokens, hidden] matrix of real tokens.
"""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import onnxruntime

from ..interface import task_of
from . import tensors
from .int8 import InInt8
from .onnx_nodes import FLOAT, INT32, INT64, Graph, Value


class Encoder:
    """Each task adds its head to these, in its `to_onnx`."""

    def __init__(self, graph: Graph, model: Any, inputs: dict[str, Value]) -> None:
        self.graph, self.model, self.inputs = graph, getattr(model, "encoder", model), inputs
        g, mask = graph, inputs["input_mask"]
        self.length = g("Gather", g("Shape", mask), 1)
        positions = g("Range", 0, self.length, 1)
        self.is_real = g("Not", g("Equal", mask, 0))  # [batch, length]
        counted = g("Cast", g("Or", self.is_real, g("Equal", positions, 0)), to=INT64)
        flat = g("Reshape", counted, [-1])
        self.indices = g("Reshape", g("NonZero", flat), [-1])  # [tokens]
        self.rows = g("Reshape", g("Sub", g("CumSum", flat, 0), 1), g("Shape", mask))
        self.positions = g("Mod", self.indices, self.length)

        # Attention's grid ends with the longest row.
        longest = g("Add", g("ReduceMax", self.positions), 1)
        self.grid, visible = (g("Slice", x, [0], longest, [1]) for x in (self.rows, self.is_real))
        self.visible = g("Cast", visible, to=INT32)
        self.places = g(
            "Add", g("Mul", g("Div", self.indices, self.length), longest), self.positions
        )

    def spread(self, tokens: Value) -> Value:
        """[tokens, size] → [batch, length, size]. Padding repeats a real token."""
        return self.graph("Gather", tokens, self.rows)

    def where_real(self, grid: Value, otherwise: float) -> Value:
        return self.graph("Where", self.graph("Unsqueeze", self.is_real, [2]), grid, otherwise)

    def states(self, chosen: Value | None = None, depth: int | None = None) -> list[Value]:
        """The embeddings, then each layer's output. The last has only a row's `chosen` token."""
        states = [self._embeddings()]
        for layer in self.model.stack[:depth]:
            states.append(
                self._layer(layer, states[-1], chosen if layer is self.model.stack[-1] else None)
            )
        return states

    def summary_token(self) -> Value:
        """[batch]: the first or, left to right, the last."""
        return self.graph("Gather", self.rows, -int(self.model.config.left_to_right), axis=1)

    def summary(self) -> Value:
        """[batch, hidden]: the last layer, which computes only that token."""
        return self.states(self.summary_token())[-1]

    def last_layer(self, padding: float) -> Value:
        """[batch, length, hidden]"""
        return self.where_real(self.spread(self.states()[-1]), padding)

    def counts(self) -> Value:
        """[batch, 1]: each row's real tokens."""
        return self.graph("ReduceSum", self.graph("Cast", self.is_real, to=FLOAT), [1])

    def pooled(self, model: Any, token: Value) -> Value:
        """C, from a token's vector."""
        if not model.has_readout:
            return self.graph.dense(token, self.model.pooler, "tanh")
        activation = model.config.traits.readout(model.architecture).activation
        return self.graph.dense(token, model.family_readout, activation)

    def each_token(self, model: Any, last_layer: Any) -> Value:
        """[batch, length, outputs], through the model's BiLSTM if it has one."""
        g = self.graph
        if not model.reader:
            return self.spread(g.dense(self.states()[-1], last_layer))
        layers = [index % (model.config.num_hidden_layers + 1) for index in model.features.layers]
        states = self.states(depth=max(layers))
        if model.reader.mix is None:
            x = g("Concat", *(states[index] for index in layers), axis=1)
        else:
            shares = np.exp(model.reader.mix.numpy()) / np.exp(model.reader.mix.numpy()).sum()
            x = g(
                "Sum",
                *(g("Mul", states[i], share) for i, share in zip(layers, shares, strict=True)),
            )
        x = g("Transpose", self.spread(x), perm=[1, 0, 2])  # [length, batch, size]
        lengths = g("ReduceSum", g("Cast", self.is_real, to=INT32), [1], keepdims=0)
        for both in model.reader.lstms:
            ways = [lstm.get_weights() for lstm in (both.forward_layer, both.backward_layer)]
            # Keras's gates are input, forget, cell, output; ONNX's input, output, forget, cell.
            order = np.arange(4 * model.features.lstm_size).reshape(4, -1)[[0, 3, 1, 2]].ravel()
            inputs, recurrent, bias = (
                np.stack([way[i].T[order] for way in ways]) for i in range(3)
            )
            how = {"direction": "bidirectional", "hidden_size": model.features.lstm_size}
            x = g("LSTM", x, inputs, recurrent, np.hstack([bias, 0 * bias]), lengths, **how)
            x = g("Reshape", g("Transpose", x, perm=[0, 2, 1, 3]), [0, 0, -1])
        return g.dense(g("Transpose", x, perm=[1, 0, 2]), last_layer)

    def _embeddings(self) -> Value:
        g, tables, config = self.graph, self.model.embeddings, self.model.config

        def packed(name: str) -> Value:
            return g("Gather", g("Reshape", self.inputs[name], [-1]), self.indices)

        x = g.look_up(tables.words, packed("input_ids"))
        if config.type_vocab_size:
            x = g(
                "Add",
                x,
                g(
                    "Gather",
                    tables.segments,
                    packed("segment_ids") if "segment_ids" in self.inputs else 0,
                ),
            )
        places = g("Add", self.positions, config.position_offset)
        return g.norm(g("Add", x, g("Gather", tables.positions, places)), tables.norm)

    def _layer(self, layer: Any, tokens: Value, chosen: Value | None) -> Value:
        g, config, own = self.graph, self.model.config, layer.attention
        x = g("Gather", tokens, chosen) if chosen else tokens
        q = g.product(x, own.query)
        q = g("Unsqueeze", q, [1]) if chosen else g("Gather", q, self.grid)
        k, v = (g("Gather", g.product(tokens, dense), self.grid) for dense in (own.key, own.value))
        biases = np.concatenate([dense.bias.numpy() for dense in (own.query, own.key, own.value)])
        how = {
            "num_heads": config.num_attention_heads,
            "unidirectional": int(config.left_to_right and not chosen),
        }
        context = g(
            "Reshape",
            g("MultiHeadAttention", q, k, v, biases, self.visible, **how),
            [-1, config.hidden_size],
        )
        context = context if chosen else g("Gather", context, self.places)
        x = g.dense_add_norm(context, own.merge, x, layer.attention_norm)
        return g.dense_add_norm(
            g.dense(x, layer.expand, config.hidden_act), layer.contract, x, layer.output_norm
        )


def writer(model: Any, inputs: dict[str, str], length: int) -> Callable[[str, InInt8], None]:
    """It takes any length. `inputs` has the file's name for each of ours."""

    def write(path: str, in_int8: InInt8) -> None:
        g, rows = Graph(in_int8), dict(inputs)
        if model.input_rank == 3:
            shape = g("Concat", [-1], g("Shape", "input_ids", start=2), axis=0)
            rows = {ours: g("Reshape", name, shape) for ours, name in rows.items()}
        outputs = task_of(type(model)).to_onnx(model, Encoder(g, model, rows))
        input_axes = dict.fromkeys(inputs.values(), tensors.input_axes(model))
        g.save(path, input_axes, outputs, tensors.outputs(model))

    return write


def runner(
    path: str, outputs: Mapping[str, Any]
) -> Callable[[Mapping[str, np.ndarray]], dict[str, np.ndarray]]:
    settings = onnxruntime.SessionOptions()
    # A file from another machine may have signed weights where they would overflow.
    settings.add_session_config_entry("session.x64quantprecision", "1")
    session = onnxruntime.InferenceSession(path, settings, providers=["CPUExecutionProvider"])
    names = [*outputs]

    def compute(inputs: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        # Attention takes no empty batch, so that gets a row of zeros.
        count = len(inputs["input_ids"])
        rows = {
            n: (v if count else v.sum(0, keepdims=True)).astype(np.int64) for n, v in inputs.items()
        }
        return {
            name: value[:count] for name, value in zip(names, session.run(None, rows), strict=True)
        }

    return compute
