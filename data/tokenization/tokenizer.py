"""A batched tokenizer with character offsets, in core TensorFlow ops.

Its WordPiece gives the same tokens as Google's tokenizer.
"""

import itertools
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from ..io import files, ragged
from .characters import without_accents
from .pretokenizer import WordSplitter
from .schemes import WORDS
from .subwords import Subwords
from .vocabulary import Vocabulary
from .wordpiece import EMPTY, MAX_WORD, WordPiece

BATCH_CHARACTERS = 2**20  # tokenized at a time, to bound memory use


class Tokens(NamedTuple):
    """Each field is [texts, (tokens)]. Token i of a text came from text[starts[i]:ends[i]]."""

    ids: tf.RaggedTensor
    starts: tf.RaggedTensor
    ends: tf.RaggedTensor


class Tokenizer(tf.Module):
    """Splits text into tokens.

    Args:
        vocab_file: the path of a `vocab.txt` or `tokenizer.json`, or a `Vocabulary`. A `Vocabulary`
            keeps its own casing.
        do_lower_case: whether to lower-case the text. By default, read from the
            `tokenizer_config.json` beside the file, or else inferred from the tokens.
        strip_accents: whether to remove accents. By default, read from the same file, or else the
            same as `do_lower_case`. If neither is set, inferred from the tokens.
        normalize: whether to compose decomposed letters, as NFC does.
    """

    def __init__(
        self,
        vocab_file: files.PathLike | Vocabulary,
        do_lower_case: bool | None = None,
        *,
        strip_accents: bool | None = None,
        normalize: bool = True,
    ) -> None:
        super().__init__()
        if not isinstance(vocab_file, Vocabulary):
            vocab_file = Vocabulary.read(vocab_file, do_lower_case, strip_accents)
        self.vocabulary = vocab_file
        self.do_lower_case = vocab_file.do_lower_case
        self.strip_accents = vocab_file.strip_accents
        if vocab_file.scheme:
            function: Any = Subwords(vocab_file, normalize)
            self.table = function.model.table  # a SavedModel must track the lookup table
        else:
            self.split_words = WordSplitter(
                self.do_lower_case,
                self.strip_accents,
                normalize,
                vocab_file.keep_underscores,
                vocab_file.tokenize_chinese_chars,
                vocab_file.added,
            )
            self.match_pieces = WordPiece(vocab_file)
            function, self.table = self._tokenize, self.match_pieces.table
        signature = [tf.TensorSpec([None], tf.string)]
        self._graph = tf.function(function, input_signature=signature, autograph=False)

    def tokenize(self, text: str) -> list[str]:
        return [self.vocabulary.tokens[index] for index in self([text]).ids.values.numpy()]

    def __call__(self, texts: Sequence[str] | tf.Tensor) -> Tokens:
        """Tokenizes a list of strings, or a [texts] tensor. Works eagerly and inside a graph."""
        if isinstance(texts, tf.Tensor):
            *values, lengths = self._graph(texts)
        else:
            results = [self._graph(as_tensor(batch)) for batch in batches([*texts])]
            *values, lengths = (tf.concat(parts, 0) for parts in zip(*results, strict=True))
        row_splits = ragged.splits(lengths)
        return Tokens(*(ragged.rows(column, row_splits) for column in values))

    def _tokenize(self, texts: tf.Tensor) -> tuple[tf.Tensor, ...]:
        # A chunk between two spaces is always tokenized the same way, and most chunks repeat. So
        # each distinct chunk is tokenized once, and its tokens are copied into place.
        if any(" " in token.content for token in self.vocabulary.added):
            chunks = ragged.rows(texts, tf.range(tf.size(texts) + 1))  # a token may span a space
        else:
            chunks = tf.strings.split(texts, " ").with_row_splits_dtype(tf.int32)
        distinct, which = tf.unique(chunks.values)
        words = self.split_words(distinct)
        slots = self.match_pieces(words)
        firsts = ragged.where(slots != EMPTY)
        lasts = tf.concat([firsts, [tf.size(slots)]], 0)[1:] - 1
        distinct_splits = ragged.count_before(slots != EMPTY, words.text_splits)

        counts = tf.gather(ragged.differences(distinct_splits), which)  # [chunks]
        copied = ragged.ranges(tf.gather(distinct_splits, which), counts)  # [tokens]
        places = ragged.splits(tf.gather(words.text_lengths + 1, which))
        text_of_chunk = ragged.row_of_each(ragged.differences(chunks.row_splits))
        places = places[:-1] - tf.gather(tf.gather(places, chunks.row_splits), text_of_chunk)
        shifts = tf.gather(places, ragged.row_of_each(counts))
        return (
            tf.gather(tf.gather(slots, firsts), copied),
            tf.gather(tf.gather(words.starts, firsts), copied) + shifts,
            tf.gather(tf.gather(words.ends, lasts), copied) + shifts,
            ragged.differences(tf.gather(ragged.splits(counts), chunks.row_splits)),
        )


def as_tensor(texts: Sequence[str]) -> tf.Tensor:
    """Converts texts to a tensor. A lone surrogate (valid in JSON, not in UTF-8) becomes "?"."""
    return tf.constant([text.encode("utf-8", "replace") for text in texts], tf.string)


def batches(texts: Iterable[str]) -> Iterator[list[str]]:
    """Groups texts into at least one batch, of about BATCH_CHARACTERS each."""
    batch: list[str] = []
    size = 0
    for text in texts:
        if size >= BATCH_CHARACTERS:
            yield batch
            batch, size = [], 0
        batch.append(text)
        size += len(text) + 1
    yield batch


def count_pieces(vocabulary: Vocabulary, ids: np.ndarray, texts: int = 0) -> dict[str, int]:
    """Returns counts that show how well a vocabulary fits the `ids` of `texts` texts."""
    uses = np.bincount(ids, minlength=len(vocabulary))[: len(vocabulary)]  # a config may have more
    continuing = uses[vocabulary.continues | vocabulary.is_continued].sum()
    # The first word of a text has no leading space, so it looks like a continuation.
    continuing -= min(texts * len(vocabulary.gap), continuing)
    unknown = uses[vocabulary.special.unknown]
    # Word segmenters put a single underscore between syllables. A run of them is code or a blank.
    marks = np.pad(ids == vocabulary.ids.get("_", -1), 1)
    underscores = np.count_nonzero(marks[1:-1] & ~marks[:-2] & ~marks[2:])
    return {
        "tokens": len(ids),
        "words": int(len(ids) - continuing),
        "unknown": int(unknown),
        "underscores": int(underscores),
    }


def _first_words(texts: Iterable[str]) -> list[str]:
    return list(itertools.islice((w for text in texts for w in text.split(None, 1000)), 20_000))


def share_losing_accents(vocabulary: Vocabulary, texts: Iterable[str]) -> float:
    """Returns the fraction of words that lose an accent, measured on the start of `texts`."""
    if not vocabulary.strip_accents:
        return 0.0
    words = _first_words(texts)
    decomposed = (unicodedata.normalize("NFD", word[:MAX_WORD]) for word in words)
    return sum(without_accents(word) != word for word in decomposed) / max(len(words), 1)


def wants_segmented_words(vocabulary: Vocabulary) -> bool:
    return bool(vocabulary.scheme and vocabulary.scheme.kind == WORDS)
