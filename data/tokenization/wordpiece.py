"""The tokenizer's second half: greedy longest-match WordPiece, on all words at once.

The result has one slot per character. A piece's id goes in the slot of its first character:

    word     u   n  a  f    f  o     r  d
    slots    una -  -  ##ff -  ##ord -  -
"""

import tensorflow as tf

from ..io import ragged
from . import added_token_matching
from .pretokenizer import Words
from .tokenizer_settings import CONTINUATION
from .vocabulary import Vocabulary

MAX_WORD = 200  # characters; a longer word is [UNK]
EMPTY = -1


class WordPiece(tf.Module):
    def __init__(self, vocabulary: Vocabulary) -> None:
        super().__init__()
        apart = {token.content for token in vocabulary.added if not token.is_piece}
        ids = {token: index for token, index in vocabulary.ids.items() if token not in apart}
        for index, token in enumerate(vocabulary.added):
            ids[added_token_matching.stand_in(index)] = vocabulary.ids[token.content]
        self.unknown = vocabulary.special.unknown
        self.longest = max(map(len, ids))
        self.table = tf.lookup.StaticHashTable(
            tf.lookup.KeyValueTensorInitializer(list(ids), list(ids.values())), default_value=EMPTY
        )

    def __call__(self, words: Words) -> tf.Tensor:
        firsts, lengths = words.word_splits[:-1], ragged.differences(words.word_splits)

        def take_one_piece(
            slots: tf.Tensor,
            failed: tf.Tensor,
            active: tf.Tensor,
            done: tf.Tensor,
            prefix: tf.Tensor,
        ) -> list[tf.Tensor]:
            """Matches the next piece of each active word, after its first `done` characters."""
            left = tf.gather(lengths, active) - done
            tries = tf.minimum(left, self.longest)
            owner, sizes = ragged.row_of_each(tries), ragged.ranges(tf.ones_like(tries), tries)
            text = tf.gather(words.text, tf.gather(active, owner))
            pieces = tf.strings.substr(text, tf.gather(done, owner), sizes, unit="UTF8_CHAR")
            ids = self.table.lookup(prefix + pieces)
            size = tf.math.segment_max(tf.where(ids == EMPTY, 0, sizes), owner)
            best = tf.gather(ids, tf.cumsum(tries, exclusive=True) + tf.maximum(size - 1, 0))
            places = tf.gather(firsts, active) + done
            going = ragged.where((size > 0) & (size < left))
            return [
                tf.tensor_scatter_nd_update(slots, places[:, None], best),
                tf.concat([failed, tf.gather(active, ragged.where(size == 0))], 0),
                tf.gather(active, going),
                tf.gather(done + size, going),
                tf.constant(CONTINUATION),
            ]

        whole = self.table.lookup(words.text)  # most words are one piece
        slots = tf.tensor_scatter_nd_update(
            tf.fill(tf.shape(words.starts), EMPTY), firsts[:, None], whole
        )
        active = ragged.where((whole == EMPTY) & (lengths <= MAX_WORD))
        slots, failed, *_ = tf.while_loop(
            lambda slots, failed, active, *_: tf.size(active) > 0,
            take_one_piece,
            [
                slots,
                ragged.where(lengths > MAX_WORD),
                active,
                tf.zeros_like(active),
                tf.constant(""),
            ],
            shape_invariants=[tf.TensorShape([None])] * 4 + [tf.TensorShape([])],
        )

        # A word that cannot be matched to its end becomes a single [UNK].
        sizes = tf.gather(lengths, failed)
        places = ragged.ranges(tf.gather(firsts, failed), sizes)
        ids = tf.where(ragged.ranges(tf.zeros_like(sizes), sizes) == 0, self.unknown, EMPTY)
        return tf.tensor_scatter_nd_update(slots, places[:, None], ids)
