"""Removes the tokens that a corpus does not use, without changing how the corpus is split."""

import collections
import dataclasses
from collections.abc import Iterable

import numpy as np

from .schemes import BYTE_TOKENS, GOES_ON, WORD_END, WORDS, Scheme
from .tokenizer import Tokenizer, batches
from .tokenizer_settings import CONTINUATION
from .vocabulary import Vocabulary

FIXED_IDS = 4  # these ids must not move: RoBERTa numbers positions from its padding id, one of them


def count_uses(tokenizer: Tokenizer, texts: Iterable[str]) -> np.ndarray:
    """Counts the uses of each token.

    If a leading space changes a text's first word, both forms are counted.
    """
    vocabulary = tokenizer.vocabulary
    uses = np.zeros(len(vocabulary), np.int64)
    for batch in batches(gap + text for text in texts for gap in {"", vocabulary.gap}):
        uses += np.bincount(tokenizer(batch).ids.values.numpy(), minlength=len(uses))
    return uses


def shrunk(vocabulary: Vocabulary, is_used: np.ndarray) -> tuple[Vocabulary, np.ndarray]:
    """Returns the smaller vocabulary, and the old id of each of its tokens.

    Single characters are kept, so that any text that could be spelled still can be.
    """
    tokens, scheme = vocabulary.tokens, vocabulary.scheme
    always = {*vocabulary.roles, *(token.content for token in vocabulary.added), *BYTE_TOKENS}
    is_kept = is_used | [token in always or len(_bare(token, scheme)) == 1 for token in tokens]
    is_kept[:FIXED_IDS] = True
    if scheme and scheme.merges:
        symbols = [_symbol(token, scheme) for token in tokens]
        needed = _with_parts({symbols[index] for index in np.flatnonzero(is_kept)}, scheme)
        is_kept |= [symbol in needed for symbol in symbols]
        scheme = scheme._replace(
            merges=(*(m for m in scheme.merges if m.replace(" ", "") in needed),)
        )
    ids = np.flatnonzero(is_kept)
    if scheme:
        piece_ids = ids[ids < scheme.size]
        scores = (*(scheme.scores[index] for index in piece_ids),) if scheme.scores else ()
        scheme = scheme._replace(size=len(piece_ids), scores=scores)
    return dataclasses.replace(vocabulary, tokens=(*(tokens[i] for i in ids),), scheme=scheme), ids


def _bare(token: str, scheme: Scheme | None) -> str:
    """Returns the token without its word-position marker, unless that is a token by itself."""
    if not scheme:
        return token.removeprefix(CONTINUATION)
    return token.removesuffix(GOES_ON) if scheme.kind == WORDS else token


def _symbol(token: str, scheme: Scheme) -> str:
    """Returns the token as it is written in the merges."""
    if scheme.kind != WORDS:
        return token
    return token.removesuffix(GOES_ON) if token.endswith(GOES_ON) else token + WORD_END


def _with_parts(symbols: set[str], scheme: Scheme) -> set[str]:
    """Returns the symbols, and every intermediate symbol that BPE may merge to reach them."""
    parts = collections.defaultdict[str, list[str]](list)
    for merge in scheme.merges:
        parts[merge.replace(" ", "")] += merge.split(" ")
    needed, new = set[str](), symbols
    while new:
        needed |= new
        new = {part for symbol in new for part in parts.get(symbol, ())} - needed
    return needed
