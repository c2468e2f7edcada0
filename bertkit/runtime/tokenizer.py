"""Splits a text into the same tokens and spans as bertkit's TensorFlow tokenizer.

The `tokenizers` library cannot be used here. Its WordPiece differs slightly from Google's, it does
not support PhoBERT, and from version 1.0 it returns no spans.
"""

import functools
import re
from collections.abc import Callable

from .subwords import Subwords
from .vocabulary import WORDPIECE, Vocabulary
from .wordpiece import WordPiece

Token = tuple[int, int, int]  # (id, start, end), with offsets into the text
# A word with its leading spaces is tokenized the same in any context, so words can be cached.
BOUNDARY = re.compile(r"(?<=\S)(?= )")
CACHED_WORDS, MAX_CACHED_LENGTH = 2**16, 64


class Tokenizer:
    def __init__(self, vocabulary: Vocabulary) -> None:
        self._split: Callable[[str], list[Token]]
        self._split = (WordPiece if vocabulary.kind == WORDPIECE else Subwords)(vocabulary)
        self._cached_split = functools.lru_cache(CACHED_WORDS)(self._split)
        self._has_phrases = any(BOUNDARY.search(token["content"]) for token in vocabulary.added)

    def _words(self, text: str) -> list[str]:
        return [text] if self._has_phrases else BOUNDARY.split(text)

    def _of_word(self, word: str) -> list[Token]:
        return self._cached_split(word) if len(word) <= MAX_CACHED_LENGTH else self._split(word)

    def ids(self, text: str) -> list[int]:
        return [token[0] for word in self._words(text) for token in self._of_word(word)]

    def __call__(self, text: str) -> list[Token]:
        tokens, at = [], 0
        for word in self._words(text):
            tokens += [(index, at + start, at + end) for index, start, end in self._of_word(word)]
            at += len(word)
        return tokens
