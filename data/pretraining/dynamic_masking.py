"""Task #1, masked LM (§3.1): masks a whole batch during training, in core TensorFlow ops.

The rule is the same as in `masked_lm`, but the random numbers depend only on a key of two integers.
The axes are batch, length and predictions.
"""

from typing import NamedTuple

import numpy as np
import tensorflow as tf

from ..features.sequences import Features
from ..tokenization.vocabulary import Vocabulary
from .masked_lm import RATES


class Masking(NamedTuple):
    """How masks are drawn. The fields have the names of the flags."""

    max_predictions_per_seq: int = 20
    masked_lm_prob: float = 0.15
    do_whole_word_mask: bool = False
    mask_rate: float = RATES[0]
    keep_rate: float = RATES[1]


def draw_masks(
    batch: Features, key: tf.Tensor, masking: Masking, vocabulary: Vocabulary
) -> Features:
    """Returns the batch with its `input_ids` masked, and with the `masked_lm_*` features."""
    ids = unmasked(batch)
    length, most = ids.shape[1], masking.max_predictions_per_seq
    is_ordinary = np.ones(len(vocabulary), bool)
    is_ordinary[[*vocabulary.special]] = False
    is_ordinary[[vocabulary.ids[t.content] for t in vocabulary.added if t.special]] = False
    # A row's random numbers do not depend on how many rows follow it.
    noise = tf.random.stateless_uniform([tf.shape(ids)[0], 3, length], key, alg="philox")
    order, action_noise, id_noise = tf.unstack(noise, 3, axis=1)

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
    random_ids = tf.gather(ordinary, tf.cast(id_noise * len(ordinary), tf.int32) % len(ordinary))
    shown = tf.where(action_noise < masking.mask_rate + masking.keep_rate, ids, random_ids)
    shown = tf.where(action_noise < masking.mask_rate, vocabulary.special.mask, shown)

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
    """Like `draw_masks`, but the masked fraction moves linearly to `final` at the last step.

    The second integer of `key` is the step.
    """
    done = tf.minimum(tf.cast(key[1], tf.float64) / max(steps - 1, 1), 1)
    share = masking.masked_lm_prob + done * (final - masking.masked_lm_prob)
    return draw_masks(batch, key, masking._replace(masked_lm_prob=share), vocabulary)


def _choose(
    is_free: tf.Tensor, starts_word: tf.Tensor, order: tf.Tensor, quota: tf.Tensor
) -> tf.Tensor:
    """Chooses words in a random order, skipping any that would exceed the quota of tokens.

    With sizes 2 3 1 1 in that order and a quota of 4, the first round takes the 2 and stops at the
    3. The second round no longer considers the 3, and takes both 1s.
    """
    rows, length = tf.shape(is_free)[0], is_free.shape[1]
    # Each token's word, within its row.
    word = tf.cumsum(tf.cast(starts_word, tf.int32), 1) % length
    turn = tf.gather(tf.argsort(order), word, batch_dims=1) + tf.range(rows)[:, None] * length
    sizes = tf.math.unsorted_segment_sum(tf.cast(is_free, tf.int32), turn, rows * length)
    sizes = tf.reshape(sizes, [-1, length])  # the words' sizes, in the random order

    def fitting(chosen: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        left = quota[:, None] - tf.reduce_sum(chosen, 1, keepdims=True)
        return tf.where(sizes <= left, sizes - chosen, 0), left

    def take(chosen: tf.Tensor) -> list[tf.Tensor]:
        offered, left = fitting(chosen)
        return [chosen + tf.where(tf.cumsum(offered, 1) <= left, offered, 0)]

    (chosen,) = tf.while_loop(
        lambda chosen: tf.reduce_any(fitting(chosen)[0] > 0), take, [tf.zeros_like(sizes)]
    )
    return is_free & (tf.gather(tf.reshape(chosen, [-1]), turn) > 0)


def unmasked(batch: Features) -> tf.Tensor:
    """Returns the `input_ids` with any masks that are stored in the records undone."""
    ids = tf.convert_to_tensor(batch["input_ids"])
    if "masked_lm_positions" not in batch:
        return ids
    slots = tf.where(batch["masked_lm_weights"] > 0)
    positions = tf.cast(tf.gather_nd(batch["masked_lm_positions"], slots), tf.int64)
    answers = tf.gather_nd(batch["masked_lm_ids"], slots)
    return tf.tensor_scatter_nd_update(ids, tf.stack([slots[:, 0], positions], 1), answers)
