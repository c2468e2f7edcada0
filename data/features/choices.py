"""Multiple choice (§4.4): encodes one sequence per ending, and decodes the chosen ending."""

import tensorflow as tf

from ..tokenization.tokenizer import Tokenizer
from . import classification
from .sequences import Features


def encode(
    tokenizer: Tokenizer,
    contexts: tf.Tensor,
    endings: tf.Tensor,
    max_length: int,
    *,
    pad: bool = False,
) -> tuple[Features, tf.Tensor]:
    """Encodes [rows] contexts and [rows, choices] endings as [rows, choices, length] features.

    Also returns which rows were truncated.
    """
    rows, choices = tf.shape(endings)[0], tf.shape(endings)[1]
    flat, cut = classification.encode(
        tokenizer, tf.repeat(contexts, choices), tf.reshape(endings, [-1]), max_length, pad=pad
    )
    features = {
        name: tf.reshape(value, [rows, choices, tf.shape(value)[1]]) for name, value in flat.items()
    }
    return features, tf.reduce_any(tf.reshape(cut, [rows, choices]), 1)


def decode(logits: tf.Tensor) -> Features:
    return {
        "choice": tf.argmax(logits, 1, output_type=tf.int32),
        "probabilities": tf.nn.softmax(logits),
    }
