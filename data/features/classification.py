"""Encodes texts and pairs for classification (§4.1), and decodes the logits."""

from collections.abc import Sequence
from typing import TypeAlias

import numpy as np
import tensorflow as tf

from ..tokenization.tokenizer import Tokenizer
from .sequences import Features, Spans, cut_and_frame

Texts: TypeAlias = Sequence[str] | tf.Tensor


def encode(
    tokenizer: Tokenizer, texts: Texts, pairs: Texts | None, max_length: int, *, pad: bool = False
) -> tuple[Features, tf.Tensor]:
    """Returns the features, and which rows were truncated.

    Rows are padded to the longest row or, with `pad`, to `max_length`.
    """
    first = Spans.of(tokenizer(texts).ids)
    second = None if pairs is None else Spans.of(tokenizer(pairs).ids)
    return cut_and_frame(tokenizer.vocabulary, first, second, max_length, pad=pad)


def decode_score(logits: tf.Tensor) -> Features:
    return {"score": logits[:, 0]}


def decode_class(logits: tf.Tensor, labels: Sequence[str]) -> Features:
    names = tf.constant(labels)
    return {
        "label": tf.gather(names, tf.argmax(logits, 1)),
        "probabilities": tf.nn.softmax(logits),
        "labels": tf.broadcast_to(names, tf.shape(logits)),
    }


def decode_set(
    logits: tf.Tensor, labels: Sequence[str], thresholds: Sequence[float] | float = 0.5
) -> Features:
    """Decodes multi-label logits. A label is `chosen` if its probability exceeds its threshold."""
    probabilities, chosen = tf.sigmoid(logits), tf.greater(logits, cutoffs(thresholds))
    return decode_class(logits, labels) | {"probabilities": probabilities, "chosen": chosen}


def cutoffs(thresholds: Sequence[float] | float) -> np.ndarray:
    """Converts probability thresholds to logits."""
    return np.asarray(np.log(thresholds) - np.log1p(-np.array(thresholds)), np.float32)
