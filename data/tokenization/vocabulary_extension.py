"""Adds domain words to a vocabulary. They are appended, so existing ids keep their meaning."""

import dataclasses
import logging
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import tensorflow as tf

from ..errors import DataError
from ..io import files, ragged
from .tokenizer import Tokenizer, as_tensor
from .tokenizer_settings import CONTINUATION
from .vocabulary import Vocabulary
from .vocabulary_learning import count_words
from .wordpiece import MAX_WORD

log = logging.getLogger("bertkit")
LEAST_USES = 3  # to propose a word: the embedding of a rarer one could not be learned
UNKNOWN_COST = 4  # the cost, in pieces, of a word that becomes [UNK] and loses its meaning


class Word(NamedTuple):
    text: str
    uses: int
    pieces: list[str]


def _require_wordpiece(vocabulary: Vocabulary) -> None:
    if vocabulary.scheme:
        raise DataError(
            f"Words can be added only to a WordPiece vocabulary, and this one is "
            f"{vocabulary.scheme.kind}. Pre-train on your text with the vocabulary as it is."
        )


def add_tokens(vocabulary: Vocabulary, path: str, encoding: str = "utf-8") -> Vocabulary:
    """Adds the words in a file, one per line, converted to the vocabulary's casing.

    A ## prefix marks a piece that continues a word.
    """
    _require_wordpiece(vocabulary)
    numbered = enumerate(map(str.strip, files.read_lines(path, encoding)), 1)
    lines = {number: line for number, line in numbered if line}
    if not lines:
        raise DataError(f"{path} is empty. It needs one word per line.")
    bare = [line.removeprefix(CONTINUATION) for line in lines.values()]
    words = Tokenizer(dataclasses.replace(vocabulary, added=())).split_words(as_tensor(bare))
    split = ragged.rows(words.text, tf.searchsorted(words.word_splits, words.text_splits)).to_list()
    tokens: dict[str, None] = {}
    for (number, line), parts in zip(lines.items(), split, strict=True):
        if len(parts) != 1 or len(parts[0].decode()) > MAX_WORD:
            raise DataError(
                f"{path}, line {number}: no text can give the token {line[:40]!r}. A token must be "
                f"one word of up to {MAX_WORD} characters, without spaces or punctuation, or one "
                "CJK character. Put each part on its own line."
            )
        tokens[CONTINUATION * line.startswith(CONTINUATION) + parts[0].decode()] = None
    new = [token for token in tokens if token not in vocabulary.ids]
    log.info(f"Of the {len(lines):,} words in {path}, {len(new):,} are new to the vocabulary.")
    return dataclasses.replace(vocabulary, tokens=(*vocabulary.tokens, *new))


def spell(vocabulary: Vocabulary, tokens: Sequence[str]) -> list[list[int]]:
    """Returns the ids of the pieces into which the vocabulary splits each token."""
    rows = Tokenizer(vocabulary)(
        [token.removeprefix(CONTINUATION) for token in tokens]
    ).ids.to_list()
    return [row or [vocabulary.special.unknown] for row in rows]


def worst_split(vocabulary: Vocabulary, sentences: Iterable[str]) -> tuple[list[Word], int]:
    """Ranks words by the pieces that adding them would save. Also returns the token count."""
    _require_wordpiece(vocabulary)
    tokenizer = Tokenizer(dataclasses.replace(vocabulary, added=()))
    counts = count_words(sentences, tokenizer.split_words)
    spelled = zip(counts.items(), tokenizer([*counts]).ids.to_list(), strict=True)
    words = [Word(text, uses, [vocabulary.tokens[i] for i in ids]) for (text, uses), ids in spelled]
    unknown = [vocabulary.tokens[vocabulary.special.unknown]]

    def saving(word: Word) -> int:
        is_word = len(word.text) <= MAX_WORD and any(map(str.isalpha, word.text))
        if not is_word or word.uses < LEAST_USES or word.text in vocabulary.ids:
            return 0
        return word.uses * ((UNKNOWN_COST if word.pieces == unknown else len(word.pieces)) - 1)

    ranked = sorted(
        (word for word in words if saving(word) > 0), key=lambda w: (-saving(w), w.text)
    )
    return ranked, sum(word.uses * len(word.pieces) for word in words)
