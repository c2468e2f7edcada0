"""Keyword scores for a query, by BM25 (Robertson et al. 1994)."""

import itertools
import logging
import unicodedata
from collections.abc import Sequence

import numpy as np
import regex
import Stemmer

from ..imports import hiding
from ..language import is_english

with hiding(["jax.lax"]):  # or the import would start JAX, which takes most of a GPU's memory
    import bm25s

logging.getLogger("bm25s").setLevel(logging.NOTSET)  # it sets its own level to DEBUG

STOP_WORDS = frozenset(bm25s.stopwords.STOPWORDS_EN_PLUS)
ACRONYM = regex.compile(r"\b(?:[A-Z]{2,}|[B-HJ-Z])\b")  # or a letter, as in vitamin D
# In a script that is written without spaces, each character counts as a word.
UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Line_Break=SA}]"
WORD = regex.compile(rf"{UNSPACED}\p{{M}}*|[\w--{UNSPACED}]+", regex.VERSION1)
WITHOUT_ACCENTS = dict.fromkeys(range(0x300, 0x370)) | {ord("đ"): "d"}


def english_terms(text: str) -> list[str]:
    """Returns the stems of the words. A stop word counts only as an acronym, such as IT or WHO."""
    acronyms = {*map(str.lower, ACRONYM.findall(text))}
    kept = [word for word in words(text) if word not in STOP_WORDS or word in acronyms]
    return list(Stemmer.Stemmer("english", 0).stemWords(kept))  # threads cannot share a stemmer


def terms_in_any_language(text: str) -> list[str]:
    """Returns the words, and the pairs of neighbouring words.

    A pair is often one real word, as in Vietnamese and Chinese. Pairs lose their accents, so that
    they also match a query that was typed without any.
    """
    singles = words(text)
    bare = unicodedata.normalize("NFD", " ".join(singles)).translate(WITHOUT_ACCENTS).split()
    return [*singles, *map(" ".join, itertools.pairwise(bare))]


def words(text: str) -> list[str]:
    return list(WORD.findall(unicodedata.normalize("NFKC", text).casefold()))


class Keywords:
    def __init__(self, passages: Sequence[str]) -> None:
        self.terms = english_terms if is_english(passages) else terms_in_any_language
        self.ids: dict[str, int] = {}
        self.count, self.bm25 = len(passages), bm25s.BM25()
        rows = [
            [self.ids.setdefault(term, len(self.ids)) for term in self.terms(passage)]
            for passage in passages
        ]
        if self.ids:
            self.bm25.index((rows, self.ids), create_empty_token=False, show_progress=False)

    def scores(self, query: str) -> np.ndarray:
        """Returns [passages]."""
        ids = [self.ids[term] for term in self.terms(query) if term in self.ids]
        if not ids:
            return np.zeros(self.count, np.float32)
        return np.asarray(self.bm25.get_scores_from_ids(ids))
