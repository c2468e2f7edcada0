"""Frames tokens as BERT's input: [CLS] A [SEP], or [CLS] A [SEP] B [SEP] (§3).

The vocabulary defines the special tokens, and how many separators go between A and B.
"""

from typing import NamedTuple, Self

import tensorflow as tf

from ..io import ragged
from ..tokenization.vocabulary import Vocabulary

INPUTS = ("input_ids", "input_mask", "segment_ids")
Features = dict[str, tf.Tensor]


class Spans(NamedTuple):
    """Row i is values[starts[i] : starts[i] + lengths[i]]. Rows may overlap, as windows do."""

    values: tf.Tensor
    starts: tf.Tensor
    lengths: tf.Tensor

    @classmethod
    def of(cls, rows: tf.RaggedTensor) -> Self:
        return cls(rows.values, rows.row_splits[:-1], ragged.differences(rows.row_splits))

    def at_most(self, limit: tf.Tensor | int) -> Self:
        return self._replace(lengths=tf.minimum(self.lengths, limit))

    def take(self, rows: tf.Tensor) -> Self:
        return self._replace(
            starts=tf.gather(self.starts, rows), lengths=tf.gather(self.lengths, rows)
        )

    def placed_at(self, offsets: tf.Tensor) -> tf.Tensor:
        """Returns the values at [rows, width] offsets into each row, or 0 outside the row."""
        inside = (offsets >= 0) & (offsets < self.lengths[:, None])
        places = tf.where(inside, self.starts[:, None] + offsets + 1, 0)
        return tf.gather(tf.concat([[0], self.values], 0), places)


def share_room(
    first: tf.Tensor, second: tf.Tensor, room: tf.Tensor | int
) -> tuple[tf.Tensor, tf.Tensor]:
    """Returns the lengths after removing one token at a time from the longer side (B on a tie)."""
    first = tf.minimum(first, tf.maximum(room - second, (room + 1) // 2))
    return first, tf.minimum(second, room - first)


def frame(
    vocabulary: Vocabulary, first: Spans, second: Spans | None = None, width: int | None = None
) -> Features:
    """Pads to `width`, or to the longest row. A row whose B is empty is framed as A alone."""
    second = second or first.at_most(0)
    middle = first.lengths[:, None] + 1  # the first [SEP]
    begin = middle + vocabulary.template.separators  # where B starts
    # The last [SEP].
    end = tf.where(second.lengths[:, None] > 0, begin + second.lengths[:, None], middle)
    columns = tf.range(width or tf.maximum(tf.reduce_max(end), 1) + 1)[None, :]
    ids = first.placed_at(columns - 1) + second.placed_at(columns - begin)
    special = vocabulary.special
    ids = tf.where(
        ((columns >= middle) & (columns < begin)) | (columns == end), special.separator, ids
    )
    is_in_b = (columns >= begin) & (columns <= end) & vocabulary.template.has_segments
    return {
        "input_ids": tf.where(
            columns == 0, special.first, tf.where(columns > end, special.padding, ids)
        ),
        "input_mask": tf.cast(columns <= end, tf.int32),
        "segment_ids": tf.cast(is_in_b, tf.int32),
    }


def room_in(vocabulary: Vocabulary, max_length: int, second: Spans) -> tf.Tensor:
    """Returns how many tokens of A and B fit beside the special tokens."""
    return max_length - tf.where(second.lengths > 0, vocabulary.template.framing, 2)


def cut_and_frame(
    vocabulary: Vocabulary, first: Spans, second: Spans | None, max_length: int, *, pad: bool
) -> tuple[Features, tf.Tensor]:
    """Frames texts or pairs within `max_length`. Also returns which rows were truncated."""
    second = second or first.at_most(0)
    room = room_in(vocabulary, max_length, second)
    a, b = share_room(first.lengths, second.lengths, room)
    features = frame(vocabulary, first.at_most(a), second.at_most(b), max_length if pad else None)
    return features, first.lengths + second.lengths > room
