"""Encodes texts that contain [MASK], for a pre-trained model to fill in.

This is the only place where a typed [MASK] becomes a control token.
"""

import re

import tensorflow as tf

from ..io import ragged
from ..tokenization.tokenizer import Tokenizer, as_tensor
from ..tokenization.tokenizer_settings import SPECIAL_TOKENS
from . import tagging
from .sequences import Features, Spans, frame

TOP_TOKENS = 5
MASK = SPECIAL_TOKENS.mask


def _tokenize(
    tokenizer: Tokenizer, texts: tf.Tensor
) -> tuple[tf.RaggedTensor, tf.Tensor, tf.Tensor]:
    """Returns each text's ids, the masks' indices among all ids, and the mask splits by text."""
    mask = tokenizer.vocabulary.special.mask
    # Every model accepts [MASK] as well as its own mask token. A mask absorbs the spaces before it.
    model_mask = re.escape(tokenizer.vocabulary.roles.mask)
    texts = tf.strings.regex_replace(texts, rf"\s*(?:{re.escape(MASK)}|{model_mask})", MASK)
    parts = tf.strings.split(texts, MASK).with_row_splits_dtype(tf.int32)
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
    mask_splits = parts.row_splits - tf.range(tf.size(parts.row_splits))
    return ragged.rows(ids, tf.gather(bounds, parts.row_splits)), masks, mask_splits


def encode(
    tokenizer: Tokenizer, texts: tf.Tensor, max_length: int
) -> tuple[tagging.Rows, tf.Tensor]:
    """Returns the windows that hold a mask, with the masks' places, and the mask splits by text."""
    ids, masks, mask_splits = _tokenize(tokenizer, texts)
    rows = tagging.cover(tokenizer.vocabulary, ids, masks, max_length)
    used, row = tf.unique(rows.places[:, 0])
    features = {name: tf.gather(value, used) for name, value in rows.features.items()}
    return tagging.Rows(features, tf.stack([row, rows.places[:, 1]], 1)), mask_splits


def frame_whole(tokenizer: Tokenizer, text: str, text_pair: str = "") -> Features:
    """Encodes one text or pair as a single row, without truncation."""
    first, second = (Spans.of(_tokenize(tokenizer, as_tensor([t]))[0]) for t in (text, text_pair))
    return frame(tokenizer.vocabulary, first, second)


def decode(logits: tf.Tensor, mask_splits: tf.Tensor, tokens: tf.Tensor) -> dict[str, tf.Tensor]:
    """Returns the best tokens for each mask: [masks, vocabulary] → [texts, masks, TOP_TOKENS]."""
    known = tf.nn.softmax(logits)[:, : tokens.shape[0]]  # a config may have spare rows
    probabilities, ids = tf.math.top_k(known, min(TOP_TOKENS, tokens.shape[0]))
    return {
        "tokens": ragged.padded(tf.gather(tokens, ids), mask_splits),
        "probabilities": ragged.padded(probabilities, mask_splits),
        "count": ragged.differences(mask_splits),
    }
