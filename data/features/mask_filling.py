"""Texts with [MASK] in them, for a pre-trained model to fill. Only here is it a control token."""

import tensorflow as tf

from ..io import ragged
from ..tokenization.tokenizer import Tokenizer
from . import tagging

TOP_TOKENS = 5


def encode(
    tokenizer: Tokenizer, texts: tf.Tensor, max_length: int
) -> tuple[tagging.Rows, tf.Tensor]:
    """The windows that hold a mask, with each mask's place; and where each text's masks begin."""
    mask = tokenizer.vocabulary.special.mask
    parts = tf.strings.split(texts + " ", tokenizer.vocabulary.tokens[mask]).with_row_splits_dtype(
        tf.int32
    )
    pieces = tokenizer(parts.values).ids
    # A mask goes between each two parts of a text.
    first_parts = tf.gather(
        parts.row_splits, ragged.row_of_each(ragged.differences(parts.row_splits))
    )
    led_by_mask = tf.cast(tf.range(tf.size(parts.values)) > first_parts, tf.int32)
    lengths = ragged.differences(pieces.row_splits)
    bounds = ragged.splits(lengths + led_by_mask)
    places = ragged.ranges(bounds[:-1] + led_by_mask, lengths)
    ids = tf.tensor_scatter_nd_update(tf.fill(bounds[-1:], mask), places[:, None], pieces.values)

    masks = tf.gather(bounds, ragged.where(led_by_mask > 0))
    rows = tagging.cover(
        tokenizer.vocabulary,
        ragged.rows(ids, tf.gather(bounds, parts.row_splits)),
        masks,
        max_length,
    )
    used, row = tf.unique(rows.places[:, 0])
    features = {name: tf.gather(value, used) for name, value in rows.features.items()}
    return tagging.Rows(
        features, tf.stack([row, rows.places[:, 1]], 1)
    ), parts.row_splits - tf.range(tf.size(parts.row_splits))


def decode(logits: tf.Tensor, mask_splits: tf.Tensor, tokens: tf.Tensor) -> dict[str, tf.Tensor]:
    """[masks, vocabulary] → the best tokens of each text's masks, [texts, masks, TOP_TOKENS]."""
    known = tf.nn.softmax(logits)[:, : tokens.shape[0]]  # a config may have spare rows
    probabilities, ids = tf.math.top_k(known, min(TOP_TOKENS, tokens.shape[0]))
    return {
        "tokens": ragged.padded(tf.gather(tokens, ids), mask_splits),
        "probabilities": ragged.padded(probabilities, mask_splits),
        "count": ragged.differences(mask_splits),
    }
