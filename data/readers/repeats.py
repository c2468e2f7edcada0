"""Detecting duplicate texts, and dropping them from a corpus."""

import collections
import hashlib
import sqlite3
import unicodedata
from collections.abc import Callable, Hashable, Iterable
from typing import TypeVar

import regex

MIN_PARAGRAPH = 40  # bytes. A shorter paragraph, such as a line of dialogue, may recur by chance.
# Spaces and punctuation, except inside a number: -5 differs from 5, and 1.5 from 15.
IGNORED = regex.compile(r"(?V1)(?!(?<=\d)[.,:/]\d|(?<!\w)-\d)[\p{P}\p{Cf}\s]")
Key = TypeVar("Key", bound=Hashable)


def bare(text: str) -> str:
    """Returns the text with its case, spacing and Unicode form normalized."""
    return " ".join(unicodedata.normalize("NFC", text).casefold().split())


def copy_key(text: str) -> str:
    """Returns the same key for texts that differ only in case, spaces or punctuation."""
    return IGNORED.sub("", unicodedata.normalize("NFKC", text).casefold()) or bare(text)


def digest(texts: Iterable[str], key: Callable[[str], str] = bare) -> int:
    """Returns a 64-bit hash of the normalized texts, which is the same in every process."""
    joined = "\n".join(map(key, texts)).encode("utf-8", "replace")
    return int.from_bytes(hashlib.blake2b(joined, digest_size=8).digest())


def copy_digest(texts: Iterable[str]) -> int:
    """Returns the same hash for rows whose texts have the same `copy_key`."""
    return digest(texts, copy_key)


def leaders(links: Iterable[tuple[Key, Key]]) -> Callable[[Key], Key]:
    """Union-find: returns a function that maps all connected keys to one representative."""
    parents: dict[Key, Key] = {}

    def leader(key: Key) -> Key:
        while (parent := parents.setdefault(key, key)) != key:
            parents[key] = parents[parent]  # path halving
            key = parents[key]
        return key

    for first, second in links:
        parents[leader(first)] = leader(second)
    return leader


class Deduplicator:
    """A filter that drops repeated documents and paragraphs. Call `close` when finished.

    The hashes are kept in a temporary file, at about 15 bytes each, so memory use does not grow.
    A Bloom filter would need no file, but would also drop some new text.
    """

    def __init__(self) -> None:
        # The "documents", "paragraphs" and "characters" dropped, and the characters "read".
        self.counts = collections.Counter[str]()
        self._met = sqlite3.connect("")
        self._met.execute("CREATE TABLE met (digest INTEGER PRIMARY KEY)")

    def __call__(self, paragraphs: list[str]) -> list[str]:
        """Returns the paragraphs of a document that have not been seen before."""
        if self._is_new("", *paragraphs):
            kept = [text for text in paragraphs if _is_short(text) or self._is_new(text)]
            self.counts["paragraphs"] += len(paragraphs) - len(kept)
        else:
            kept = []
            self.counts["documents"] += 1
        size = sum(map(len, paragraphs))
        self.counts.update(read=size, characters=size - sum(map(len, kept)))
        return kept

    def _is_new(self, *texts: str) -> bool:
        signed = digest(texts) - 2**63
        return bool(self._met.execute("INSERT OR IGNORE INTO met VALUES (?)", [signed]).rowcount)

    def close(self) -> None:
        self._met.close()


def _is_short(paragraph: str) -> bool:
    return len(paragraph.encode("utf-8", "replace")) < MIN_PARAGRAPH
