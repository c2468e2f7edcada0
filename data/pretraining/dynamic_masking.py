"""Task #1, masked LM (§3.1), for a whole batch at once and in core ops, as training needs it.

The rule is that of `masked_lm`, but the random numbers depend only on a key of two integers.
The axes are batch, length and predictions.
"""

from typing import NamedTuple

import numpy as np
import tensorflow as tf

from ..features.sequences import Features
from ..tokenization.vocabulary import Vocabulary
from .masked_lm import RATES


class Masking(NamedTuple):
    """The names are the flags."""

    max_predictions_per_seq: int = 20
    masked_lm_prob: float = 0.15
    do_whole_word_mask: bool = False
    mask_rate: float = RATES[0]
    keep_rate: float = RATES[1]


def draw_masks(
    batch: Features, key: tf.Tensor, masking: Masking, vocabulary: Vocabulary
) -> Features:
    """The batch with its `input_ids` masked, and the `masked_lm_*` features."""
    ids = unmasked(batch)
    length, most = ids.shape[1], masking.max_predictions_per_seq
    is_ordinary = np.ones(len(vocabulary), bool)
    is_ordinary[[*vocabulary.special]] = False
    is_ordinary[[vocabulary.ids[t.content] for t in vocabulary.added if t.special]] = False
    # A row's numbers do not depend on how many rows follow it.
    noise = tf.random.stateless_uniform([tf.shape(ids)[0], 3, length], key, alg="philox")
    order, fate, stray = tf.unstack(noise, 3, axis=1)

    is_free = (batch["input_mask"] == 1) & tf.gather(is_ordinary, ids)
    starts_word = is_free
    if masking.do_whole_word_mask:
        follows_free = tf.pad(is_free[:, :-1], [[0, 0], [1, 0]])
        is_continued = tf.pad(tf.gather(vocabulary.is_continued, ids[:, :-1]), [[0, 0], [1, 0]])
        starts_word &= ~(follows_free & (tf.gather(vocabulary.continues, ids) | is_continued))
    tokens = tf.cast(tf.reduce_sum(batch["input_mask"], 1), tf.float64)
    quota = tf.clip_by_value(tf.cast(tf.round(tokens * masking.masked_lm_prob), tf.int32), 1, most)
    is_chosen = _choose(is_free, starts_word, order, quota)

    ordinary = np.flatnonzero(is_ordinary).astype(np.int32)
    random_ids = tf.gather(ordinary, tf.cast(stray * len(ordinary), tf.int32) % len(ordinary))
    shown = tf.where(fate < masking.mask_rate + masking.keep_rate, ids, random_ids)
    shown = tf.where(fate < masking.mask_rate, vocabulary.special.mask, shown)

    places = tf.pad(
        tf.where(is_chosen, tf.range(length), length), [[0, 0], [0, most]], constant_values=length
    )
    places = tf.sort(places)[:, :most]  # [batch, predictions]
    is_used = places < length
    places = tf.where(is_used, places, 0)
    return batch | {
        "input_ids": tf.where(is_chosen, shown, ids),
        "masked_lm_positions": places,
        "masked_lm_ids": tf.where(is_used, tf.gather(ids, places, batch_dims=1), 0),
        "masked_lm_weights": tf.cast(is_used, tf.float32),
    }


def draw_changing_masks(
    batch: Features,
    key: tf.Tensor,
    masking: Masking,
    vocabulary: Vocabulary,
    final: float,
    steps: int,
) -> Features:
    """Their share moves in a line to `final` at the last step. The key ends with the step."""
    done = tf.minimum(tf.cast(key[1], tf.float64) / max(steps - 1, 1), 1)
    share = masking.masked_lm_prob + done * (final - masking.masked_lm_prob)
    return draw_masks(batch, key, masking._replace(masked_lm_prob=share), vocabulary)


def _choose(
    is_free: tf.Tensor, starts_word: tf.Tensor, order: tf.Tensor, quota: tf.Tensor
) -> tf.Tensor:
    """Takes words in a random order, but for those that would exceed the quota of tokens.

    With sizes 2 3 1 1 in that order and a quota of 4, the first round takes the 2 and stops at the
    3. The second no longer considers the 3, and takes both 1s.
    """
    rows, length = tf.shape(is_free)[0], is_free.shape[1]
    word = tf.cumsum(tf.cast(starts_word, tf.int32), 1) % length  # of each token, in its row
    turn = tf.gather(tf.argsort(order), word, batch_dims=1) + tf.range(rows)[:, None] * length
    sizes = tf.math.unsorted_segment_sum(tf.cast(is_free, tf.int32), turn, rows * length)
    sizes = tf.reshape(sizes, [-1, length])  # of the words, by their turn

    def fitting(taken: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        left = quota[:, None] - tf.reduce_sum(taken, 1, keepdims=True)
        return tf.where(sizes <= left, sizes - taken, 0), left

    def take(taken: tf.Tensor) -> list[tf.Tensor]:
        offered, left = fitting(taken)
        return [taken + tf.where(tf.cumsum(offered, 1) <= left, offered, 0)]

    (taken,) = tf.while_loop(
        lambda taken: tf.reduce_any(fitting(taken)[0] > 0), take, [tf.zeros_like(sizes)]
    )
    return is_free & (tf.gather(tf.reshape(taken, [-1]), turn) > 0)


def unmasked(batch: Features) -> tf.Tensor:
    """The ids of records that have masks of their own, as they were before those."""
    ids = tf.convert_to_tensor(batch["input_ids"])
    if "masked_lm_positions" not in batch:
        return ids
    slots = tf.where(batch["masked_lm_weights"] > 0)
    positions = tf.cast(tf.gather_nd(batch["masked_lm_positions"], slots), tf.int64)
    answers = tf.gather_nd(batch["masked_lm_ids"], slots)
    return tf.tensor_scatter_nd_update(ids, tf.stack([slots[:, 0], positions], 1), answers)
