"""NER's input (§5.3): each sentence in a window of its document, labelled at first pieces.

    document   it rained . | ann ##a left . | so did bo .
    window        rained .   ANN ##a LEFT .   so             (the capitals are labelled)

A sentence that is too long for one window is cut into parts, each with its neighbours as context.
"""

from typing import NamedTuple

import tensorflow as tf

from ..io import ragged
from ..tokenization.tokenizer import Tokenizer
from ..tokenization.vocabulary import Vocabulary
from .sequences import Features, Spans, frame


class Rows(NamedTuple):
    features: Features  # [rows, length]
    places: tf.Tensor  # [words, 2]: the row and the position that tag each word
    sentences: tf.Tensor = None  # [words]: the index of each word's sentence


def encode(
    tokenizer: Tokenizer,
    words: tf.Tensor,
    sentence_splits: tf.Tensor,
    max_length: int,
    documents: tf.Tensor | None = None,
    *,
    pad: bool = False,
    parts: tuple[tf.Tensor, tf.Tensor] | None = None,
) -> Rows:
    """Encodes sentences as windows, and locates the position that tags each word.

    `words` holds all sentences, concatenated. `documents` is each sentence's document number, from
    0 upward. If `parts` is given, parts of words are tagged instead of words: it holds each part's
    word index and its offset in that word.
    """
    gap = tokenizer.vocabulary.gap
    tokens = tokenizer(tf.add(gap, words) if gap else words)
    pieces = Spans.of(tokens.ids)
    # A word that the tokenizer drops, such as a zero-width space, still needs a tag.
    sizes = tf.maximum(pieces.lengths, 1)
    sources = ragged.ranges(tf.where(pieces.lengths > 0, pieces.starts + 1, 0), sizes)
    ids = tf.gather(tf.concat([[tokenizer.vocabulary.special.unknown], pieces.values], 0), sources)
    firsts = ragged.splits(sizes)
    sentences = ragged.rows(ids, tf.gather(firsts, sentence_splits))
    wanted = firsts[:-1]
    if parts is not None:
        word, offsets = parts
        # Offsets are into the concatenated words. A part is tagged at the first piece that ends
        # after the part starts.
        origins = ragged.splits(tf.strings.length(words, unit="UTF8_CHAR") + len(gap) + 1)
        ends = tokens.ends.values + tf.gather(origins, ragged.row_of_each(pieces.lengths))
        piece = tf.searchsorted(ends, tf.gather(origins, word) + len(gap) + offsets, side="right")
        within = tf.minimum(piece - tf.gather(pieces.starts, word), tf.gather(sizes, word) - 1)
        wanted = tf.gather(firsts, word) + tf.where(offsets > 0, within, 0)
    return cover(tokenizer.vocabulary, sentences, wanted, max_length, documents, pad=pad)


def cover(
    vocabulary: Vocabulary,
    sentences: tf.RaggedTensor,
    wanted: tf.Tensor,
    max_length: int,
    documents: tf.Tensor | None = None,
    *,
    pad: bool = False,
) -> Rows:
    """Covers all tokens with windows, and returns the place of each `wanted` token."""
    ids, bounds = sentences.values, sentences.row_splits
    starts, ends, room = bounds[:-1], bounds[1:], max_length - 2
    left, right = starts, ends
    if documents is not None:
        left = tf.gather(tf.math.segment_min(starts, documents), documents)
        right = tf.gather(tf.math.segment_max(ends, documents), documents)

    part_size = tf.where(ends - starts <= room, room, (room + 1) // 2)
    counts = (ends - starts + part_size - 1) // part_size
    sentence, number = ragged.row_of_each(counts), ragged.ranges(tf.zeros_like(counts), counts)
    starts, ends, left, right, part_size = (
        tf.gather(x, sentence) for x in (starts, ends, left, right, part_size)
    )
    first = starts + number * part_size
    last = tf.minimum(first + part_size, ends)
    # Centred on the part, then moved to lie within the document.
    window = tf.maximum(tf.minimum((first + last - room + 1) // 2, right - room), left)
    features = frame(
        vocabulary,
        Spans(ids, window, right - window).at_most(room),
        None,
        max_length if pad else None,
    )

    row = tf.searchsorted(first, wanted, side="right") - 1
    places = tf.stack([row, wanted - tf.gather(window, row) + 1], 1)
    return Rows(features, places, tf.gather(sentence, row))


def with_labels(rows: Rows, tag_ids: tf.Tensor) -> Features:
    shape = tf.shape(rows.features["input_ids"])
    return rows.features | {
        "label_ids": tf.scatter_nd(rows.places, tag_ids, shape),
        "label_weights": tf.scatter_nd(rows.places, tf.ones_like(tag_ids, tf.float32), shape),
    }


def decode(rows: Rows, logits: tf.Tensor, by_span: bool = False) -> tuple[tf.Tensor, tf.Tensor]:
    """Returns each word's label id and its probability. See runtime/tagging.py for `by_span`."""
    probabilities = tf.nn.softmax(tf.gather_nd(logits, rows.places))
    if not by_span:
        return tf.argmax(probabilities, 1, output_type=tf.int32), tf.reduce_max(probabilities, 1)
    outside, begins, inside = probabilities[:, 0], probabilities[:, 1::2], probabilities[:, 2::2]
    by_prefix = tf.stack([outside, tf.reduce_sum(begins, 1), tf.reduce_sum(inside, 1)], 1)
    prefixes = tf.argmax(by_prefix, 1, output_type=tf.int32)
    follows_entity = tf.concat([[0], prefixes], 0)[:-1] > 0
    is_same_sentence = tf.concat([[-1], rows.sentences], 0)[:-1] == rows.sentences
    continues = tf.cast((prefixes == 2) & follows_entity & is_same_sentence, tf.int32)
    spans = tf.cumsum(1 - continues) - 1
    types = tf.argmax(tf.math.segment_sum(begins + inside, spans), 1, output_type=tf.int32)
    tag_ids = tf.where(prefixes > 0, 1 + 2 * tf.gather(types, spans) + continues, 0)
    return tag_ids, tf.gather(probabilities, tag_ids, batch_dims=1)
