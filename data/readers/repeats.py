"""Knowing a text again, whatever its case and spacing."""

import hashlib
import unicodedata
from collections.abc import Iterable


def bare(text: str) -> str:
    return " ".join(unicodedata.normalize("NFC", text).casefold().split())


def digest(texts: Iterable[str]) -> int:
    """64 bits, which are the same in any process."""
    joined = "\n".join(map(bare, texts)).encode("utf-8", "replace")
    return int.from_bytes(hashlib.blake2b(joined, digest_size=8).digest())
