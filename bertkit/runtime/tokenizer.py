"""From a text to its tokens and their spans, which are those of bertkit's own tokenizer.

The `tokenizers` library cannot give them. Its WordPiece is not quite Google's, it has no PhoBERT,
and from 1.0 on it gives no spans.
"""

import functools
import re
from collections.abc import Callable

from .subwords import Subwords
from .vocabulary import WORDPIECE, Vocabulary
from .wordpiece import WordPiece

Token = tuple[int, int, int]  # its id, and its start and its end in the text
# A word with the spaces before it is split alike everywhere, and most words repeat.
BOUNDARY = re.compile(r"(?<=\S)(?= )")
MOST_REMEMBERED, LONGEST_REMEMBERED = 2**16, 64  # words, and characters


class Tokenizer:
    def __init__(self, vocabulary: Vocabulary) -> None:
        self._split: Callable[[str], list[Token]]
        self._split = (WordPiece if vocabulary.kind == WORDPIECE else Subwords)(vocabulary)
        self._remembered = functools.lru_cache(MOST_REMEMBERED)(self._split)
        self._has_phrases = any(BOUNDARY.search(own["content"]) for own in vocabulary.added)

    def _words(self, text: str) -> list[str]:
        return [text] if self._has_phrases else BOUNDARY.split(text)

    def _of_word(self, word: str) -> list[Token]:
        return self._remembered(word) if len(word) <= LONGEST_REMEMBERED else self._split(word)

    def ids(self, text: str) -> list[int]:
        return [token[0] for word in self._words(text) for token in self._of_word(word)]

    def __call__(self, text: str) -> list[Token]:
        tokens, at = [], 0
        for word in self._words(text):
            tokens += [(index, at + start, at + end) for index, start, end in self._of_word(word)]
            at += len(word)
        return tokens
