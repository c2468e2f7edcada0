"""Adding a domain's words to a vocabulary. They go at its end, so old ids keep their meaning."""

import dataclasses
import logging
from collections.abc import Sequence

import tensorflow as tf

from ..errors import DataError
from ..io import files, ragged
from .tokenizer import Tokenizer, as_tensor
from .tokenizer_settings import CONTINUATION
from .vocabulary import Vocabulary
from .wordpiece import MAX_WORD

log = logging.getLogger("bertkit")


def add_tokens(vocabulary: Vocabulary, path: str, encoding: str = "utf-8") -> Vocabulary:
    """Adds a file's words, one a line, cased as the vocabulary is. ## marks a later piece."""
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
