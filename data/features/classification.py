"""Texts and pairs as BERT's input, for GLUE and users' own tables alike (§4.1)."""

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
    """The features, padded to the longest row or with `pad` to `max_length`; and which were cut."""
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
    """Each label has its own probability, and those over their thresholds are `chosen`."""
    own = {"probabilities": tf.sigmoid(logits), "chosen": tf.greater(logits, cutoffs(thresholds))}
    return decode_class(logits, labels) | own


def cutoffs(thresholds: Sequence[float] | float) -> np.ndarray:
    """The logits of those probabilities."""
    return np.asarray(np.log(thresholds) - np.log1p(-np.array(thresholds)), np.float32)
