"""Which weights are stored in int8, and which of them would suffer most."""

from collections.abc import Collection, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from ..data.features.sequences import Features
from ..modeling import find_real_tokens
from ..modeling.checkpoints.weights import LAYER
from . import tensors

WORDS = "the word table"
FEWEST_TO_FIX = 256  # tokens that a layer must have seen, to fix its scales by them
HEADROOM = 1.3  # of a fixed range, for text with larger values than theirs


class Surveyed(NamedTuple):
    """Of a dense layer, on some of the user's text."""

    spread: np.ndarray  # [inputs]: the usual size of each, beside its token's largest
    bounds: np.ndarray | None  # [2, inputs]: the least and most of each, to fix its scale by
    harm: float  # how far its rounding moves the model's outputs


InInt8 = Mapping[int, Any]  # by the id of each weight to store that way: its layer's `Surveyed`


def rounded(rows: np.ndarray, in_pairs: bool = False) -> tuple[np.ndarray, np.ndarray]:
    """Each row as integers from -127 to 127, and the [rows, 1] scales that restore it.

    An x86 CPU without VNNI adds the products of two neighbours in 16 bits. `in_pairs` keeps their
    sum within 128, so that it cannot overflow. That costs less than giving each weight 7 bits.
    """
    sizes = np.abs(rows)
    if in_pairs:
        sums = np.add.reduceat(rows, np.arange(0, rows.shape[-1], 2), -1)
        sizes = np.concatenate([sizes, np.abs(sums)], -1)
    scales = np.maximum(sizes.max(-1, keepdims=True), 1e-12) / np.float32(127)
    return np.rint(rows / scales).astype(np.int8), scales


def smoothing(sizes: np.ndarray, kernel: np.ndarray, strength: float = 0.5) -> np.ndarray:
    """A scale to move from each input to its weights, which then share the outliers between them.

    This is SmoothQuant (Xiao et al. 2023). The inputs' `sizes` are at most 1.
    """
    largest = np.abs(kernel).max(1)
    largest = np.maximum(largest, 0.01 * largest.max() + 1e-12)
    return np.asarray(np.maximum(sizes, 0.005) ** strength / largest ** (1 - strength))


def fixed_steps(bounds: np.ndarray, kernel: np.ndarray) -> tuple[np.ndarray, np.uint8]:
    """What one of 255 steps is for each input, and the step that means zero.

    One range serves all tokens here, so more of the outliers are left to the weights.
    """
    # An input that the sample left quiet may not stay so, and gets at least the median range.
    usual = np.median(bounds, 1)
    bounds = np.stack([np.minimum(bounds[0], usual[0]), np.maximum(bounds[1], usual[1])])
    sizes = np.abs(bounds).max(0)
    scales = smoothing(sizes / (sizes.max() + 1e-12), kernel, 0.7)
    low, high = (bounds / scales).min(), (bounds / scales).max(initial=1e-12)
    return scales * (HEADROOM * (high - low) / 255), np.uint8(round(255 * -low / (high - low)))


def _dense_layers(model: Any) -> dict[str, tuple[Any, str]]:
    """By name: the layer that has each, and its attribute there."""
    encoder = getattr(model, "encoder", model)
    paths = [path.rpartition(".") for path in (LAYER | encoder.config.traits.in_layer).values()]
    places = {
        f"layer {number}'s {name}": (layer.attention if inner else layer, name)
        for number, layer in enumerate(encoder.stack, 1)
        for inner, _, name in paths
    }
    return {n: place for n, place in places.items() if hasattr(getattr(*place, None), "kernel")}


def weights(model: Any) -> dict[str, Any]:
    """By name. A head is small, and stays in float, as does a table that is also its output."""
    table = {} if model.ties_words else {WORDS: getattr(model, "encoder", model).embeddings.words}
    return table | {name: getattr(*place).kernel for name, place in _dense_layers(model).items()}


class _Probe:
    """A dense layer that keeps a batch's first input and output, which are the tokens'."""

    x: Any
    y: Any

    def __init__(self, dense: Any) -> None:
        self.dense, self.x, self.y, self.tokens = dense, None, None, 0
        self.bounds = np.zeros((2, dense.kernel.shape[0]), np.float32)

    def __call__(self, x: tf.Tensor) -> tf.Tensor:
        y = self.dense(x)
        if self.x is None:
            self.x, self.y, self.tokens = x, y, self.tokens + len(x)
            seen = np.vstack([self.bounds, x.numpy()])
            self.bounds = np.stack([seen.min(0), seen.max(0)])
        return y


def survey(spare: Any, features: Features, *more: Features) -> dict[str, Surveyed]:
    """A layer's harm is its own error, weighted by the gradient there. One pass gives them all.

    Give it a `spare` copy of the model, whose dense layers become probes. The bounds are of `more`
    batches too.
    """
    probes, places = {}, _dense_layers(spare)
    for name, (owner, attribute) in places.items():
        probes[name] = _Probe(getattr(owner, attribute))
        setattr(owner, attribute, probes[name])

    def compute(batch: Features) -> Iterable[tf.Tensor]:
        for probe in probes.values():
            probe.x = None
        real_tokens = find_real_tokens(batch["input_mask"])
        return tensors.compute(spare, batch, real_tokens=real_tokens).values()

    for batch in more:
        compute(batch)
    with tf.GradientTape() as tape:
        tape.watch(getattr(spare, "encoder", spare).embeddings.words.value)  # even if it is frozen
        outputs = compute(features)
        total = sum(tf.reduce_sum(x * tf.random.stateless_normal(x.shape, [0, 0])) for x in outputs)
    watched = {name: probe.y for name, probe in probes.items()}
    slopes = tape.gradient(total, watched, unconnected_gradients="zero")

    def of(name: str) -> Surveyed:
        x, kernel = probes[name].x.numpy(), probes[name].dense.kernel.numpy()
        error = np.multiply(*rounded(x)) @ np.multiply(*rounded(kernel.T)).T - x @ kernel
        moved = np.sum(error * tf.convert_to_tensor(slopes[name]).numpy(), 1)
        shares = x / np.maximum(np.abs(x).max(1, keepdims=True), 1e-12)
        # Behind a gate an input is a product, whose size differs too much between tokens.
        owner, attribute = places[name]
        is_gated = attribute == "contract" and hasattr(owner, "gate")
        is_fixed = probes[name].tokens >= FEWEST_TO_FIX and not is_gated
        bounds = probes[name].bounds if is_fixed else None
        return Surveyed(np.sqrt(np.square(shares).mean(0)), bounds, float(moved @ moved))

    return {name: of(name) for name in probes}


def chosen(
    model: Any,
    surveyed: Mapping[str, Surveyed],
    in_float: Collection[str] = (),
    fixes_scales: bool = False,
) -> InInt8:
    if not fixes_scales:
        surveyed = {name: own._replace(bounds=None) for name, own in surveyed.items()}
    return {id(w): surveyed.get(name) for name, w in weights(model).items() if name not in in_float}
