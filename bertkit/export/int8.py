"""int8 quantization: chooses the weights and their scales, and finds the most sensitive layers."""

from collections.abc import Collection, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from ..data.features.sequences import Features
from ..modeling import find_real_tokens
from ..modeling.checkpoints.weights import LAYER
from . import tensors

WORDS = "the word table"
FEWEST_TO_FIX = 256  # a layer must see this many sample tokens before its scales can be fixed
HEADROOM = 1.3  # widens a fixed range, for text with larger values than the sample's


class Surveyed(NamedTuple):
    """Statistics of one dense layer, on a sample of the user's text."""

    spread: np.ndarray  # [inputs]: each input's RMS, relative to its token's largest input
    bounds: np.ndarray | None  # [2, inputs]: each input's min and max, for fixed scales
    harm: float  # how much quantizing this layer changes the model's outputs


# Maps the id() of each weight to quantize to its layer's `Surveyed`, or None for the word table.
InInt8 = Mapping[int, Any]


def rounded(rows: np.ndarray, in_pairs: bool = False) -> tuple[np.ndarray, np.ndarray]:
    """Returns each row as integers from -127 to 127, and the [rows, 1] scales that restore it.

    An x86 CPU without VNNI adds the products of two neighbours in 16 bits. `in_pairs` keeps their
    sum within 128, so that it cannot overflow. That is more accurate than 7-bit weights.
    """
    sizes = np.abs(rows)
    if in_pairs:
        sums = np.add.reduceat(rows, np.arange(0, rows.shape[-1], 2), -1)
        sizes = np.concatenate([sizes, np.abs(sums)], -1)
    scales = np.maximum(sizes.max(-1, keepdims=True), 1e-12) / np.float32(127)
    return np.rint(rows / scales).astype(np.int8), scales


def smoothing(sizes: np.ndarray, kernel: np.ndarray, strength: float = 0.5) -> np.ndarray:
    """Returns a scale to move from each input to its weights, so that the two share outliers.

    This is SmoothQuant (Xiao et al. 2023). The inputs' `sizes` are at most 1.
    """
    largest = np.abs(kernel).max(1)
    largest = np.maximum(largest, 0.01 * largest.max() + 1e-12)
    return np.asarray(np.maximum(sizes, 0.005) ** strength / largest ** (1 - strength))


def fixed_steps(bounds: np.ndarray, kernel: np.ndarray) -> tuple[np.ndarray, np.uint8]:
    """Returns each input's step size for 255 steps, and the zero point.

    All tokens share one range here, so a larger share of the outliers is moved to the weights.
    """
    # An input that is small in the sample may be larger later, so use at least the median range.
    usual = np.median(bounds, 1)
    bounds = np.stack([np.minimum(bounds[0], usual[0]), np.maximum(bounds[1], usual[1])])
    sizes = np.abs(bounds).max(0)
    scales = smoothing(sizes / (sizes.max() + 1e-12), kernel, 0.7)
    low, high = (bounds / scales).min(), (bounds / scales).max(initial=1e-12)
    return scales * (HEADROOM * (high - low) / 255), np.uint8(round(255 * -low / (high - low)))


def _dense_layers(model: Any) -> dict[str, tuple[Any, str]]:
    """Returns (owning layer, attribute name) for each dense layer of the encoder, by its name."""
    encoder = getattr(model, "encoder", model)
    paths = [path.rpartition(".") for path in (LAYER | encoder.config.traits.in_layer).values()]
    places = {
        f"layer {number}'s {name}": (layer.attention if inner else layer, name)
        for number, layer in enumerate(encoder.stack, 1)
        for inner, _, name in paths
    }
    return {
        name: (owner, attribute)
        for name, (owner, attribute) in places.items()
        if hasattr(getattr(owner, attribute, None), "kernel")
    }


def weights(model: Any) -> dict[str, Any]:
    """Returns the weights to quantize, by name. The head and a tied word table stay in float."""
    table = {} if model.ties_words else {WORDS: getattr(model, "encoder", model).embeddings.words}
    return table | {name: getattr(*place).kernel for name, place in _dense_layers(model).items()}


class _Probe:
    """Wraps a dense layer, and records its first call in each batch, which is for the tokens."""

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

    def summary(self, gradient: tf.Tensor, is_gated: bool) -> Surveyed:
        x, kernel = self.x.numpy(), self.dense.kernel.numpy()
        error = np.multiply(*rounded(x)) @ np.multiply(*rounded(kernel.T)).T - x @ kernel
        effects = np.sum(error * tf.convert_to_tensor(gradient).numpy(), 1)  # [tokens]
        relative = x / np.maximum(np.abs(x).max(1, keepdims=True), 1e-12)
        # After a gate, the input is a product, whose size varies too much for a fixed scale.
        bounds = self.bounds if self.tokens >= FEWEST_TO_FIX and not is_gated else None
        return Surveyed(np.sqrt(np.square(relative).mean(0)), bounds, float(effects @ effects))


def survey(spare: Any, features: Features, *more: Features) -> dict[str, Surveyed]:
    """Measures every dense layer on a batch. The `more` batches only extend the bounds.

    A layer's harm is its rounding error, weighted by the gradient at its output, so one backward
    pass ranks all layers. `spare` must be a copy of the model, because its layers are replaced.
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
    gradients = tape.gradient(total, watched, unconnected_gradients="zero")
    surveyed = {}
    for name, (owner, attribute) in places.items():
        is_gated = attribute == "contract" and hasattr(owner, "gate")
        surveyed[name] = probes[name].summary(gradients[name], is_gated)
    return surveyed


def chosen(
    model: Any,
    surveyed: Mapping[str, Surveyed],
    in_float: Collection[str] = (),
    fixes_scales: bool = False,
) -> InInt8:
    """Selects all weights for quantization, except for the layers named in `in_float`."""
    if not fixes_scales:
        surveyed = {name: layer._replace(bounds=None) for name, layer in surveyed.items()}
    return {
        id(weight): surveyed.get(name)
        for name, weight in weights(model).items()
        if name not in in_float
    }
