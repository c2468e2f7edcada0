"""Adding a domain's words to a vocabulary. They go at its end, so old ids keep their meaning."""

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
LEAST_USES = 3  # of a word to propose: a rarer one's embedding could not be learned
UNKNOWN_COST = 4  # in pieces, of a word that becomes [UNK] and so loses all its meaning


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
    """Adds a file's words, one a line, cased as the vocabulary is. ## marks a later piece."""
    _require_wordpiece(vocabulary)
    numbered = enumerate(map(str.strip, files.read_lines(path, encoding)), 1)
    lines = {number: line for number, line in numbered if line}
    if not lines:
        raise DataError(f"{path} is empty. It needs a word on each line.")
    bare = [line.removeprefix(CONTINUATION) for line in lines.values()]
    words = Tokenizer(dataclasses.replace(vocabulary, added=())).split_words(as_tensor(bare))
    split = ragged.rows(words.text, tf.searchsorted(words.word_splits, words.text_splits)).to_list()
    tokens: dict[str, None] = {}
    for (number, line), parts in zip(lines.items(), split, strict=True):
        if len(parts) != 1 or len(parts[0].decode()) > MAX_WORD:
            raise DataError(
                f"{path}, line {number}: no text can give the token {line[:40]!r}. A token is one "
                f"word of up to {MAX_WORD} characters, with no space or punctuation, or one CJK "
                "character. Put each part on a line of its own."
            )
        tokens[CONTINUATION * line.startswith(CONTINUATION) + parts[0].decode()] = None
    new = [token for token in tokens if token not in vocabulary.ids]
    log.info(f"Of the {len(lines):,} words in {path}, {len(new):,} are new to the vocabulary.")
    return dataclasses.replace(vocabulary, tokens=(*vocabulary.tokens, *new))


def spell(vocabulary: Vocabulary, tokens: Sequence[str]) -> list[list[int]]:
    """The ids of the pieces that the vocabulary makes of each token."""
    rows = Tokenizer(vocabulary)(
        [token.removeprefix(CONTINUATION) for token in tokens]
    ).ids.to_list()
    return [row or [vocabulary.special.unknown] for row in rows]


def worst_split(vocabulary: Vocabulary, sentences: Iterable[str]) -> tuple[list[Word], int]:
    """The words that would save the most pieces as tokens of their own, and the text's tokens."""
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
