"""Knowing a text again, whatever its case and spacing, and reading it only once."""

import collections
import hashlib
import sqlite3
import unicodedata
from collections.abc import Callable, Hashable, Iterable
from typing import TypeVar

import regex

SHORTEST_PARAGRAPH = 40  # bytes. A shorter one, such as a line of dialogue, may recur by chance.
# A sign or a separator in a number is part of it: -5 is not 5, and 1.5 is not 15.
IGNORED = regex.compile(r"(?V1)(?!(?<=\d)[.,:/]\d|(?<!\w)-\d)[\p{P}\p{Cf}\s]")
Key = TypeVar("Key", bound=Hashable)


def bare(text: str) -> str:
    return " ".join(unicodedata.normalize("NFC", text).casefold().split())


def copy_key(text: str) -> str:
    """Is the same for texts that differ only in case, spaces or punctuation."""
    return IGNORED.sub("", unicodedata.normalize("NFKC", text).casefold()) or bare(text)


def digest(texts: Iterable[str], key: Callable[[str], str] = bare) -> int:
    """64 bits, which are the same in any process."""
    joined = "\n".join(map(key, texts)).encode("utf-8", "replace")
    return int.from_bytes(hashlib.blake2b(joined, digest_size=8).digest())


def copy_digest(texts: Iterable[str]) -> int:
    """Is the same for rows whose texts are copies of each other."""
    return digest(texts, copy_key)


def leaders(links: Iterable[tuple[Key, Key]]) -> Callable[[Key], Key]:
    """A function that gives the same key for all keys that are joined through any links."""
    above: dict[Key, Key] = {}

    def leader(key: Key) -> Key:
        while (parent := above.setdefault(key, key)) != key:
            above[key] = above[parent]  # which halves the way for the next search
            key = above[key]
        return key

    for first, second in links:
        above[leader(first)] = leader(second)
    return leader


class Once:
    """Drops each document and paragraph that it has met before. Close it afterwards.

    The digests are in a temporary file, of about 15 bytes for each, so memory does not grow.
    A Bloom filter would need no file, but would drop some text that is new.
    """

    def __init__(self) -> None:
        self.counts = collections.Counter[str]()  # of what was dropped, and all that was "read"
        self._met = sqlite3.connect("")
        self._met.execute("CREATE TABLE met (digest INTEGER PRIMARY KEY)")

    def __call__(self, paragraphs: list[str]) -> list[str]:
        """Those of a document that are left."""
        if self._is_new("", *paragraphs):
            kept = [own for own in paragraphs if _is_short(own) or self._is_new(own)]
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
    return len(paragraph.encode("utf-8", "replace")) < SHORTEST_PARAGRAPH
