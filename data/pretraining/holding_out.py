"""Which documents of a corpus are set aside, to score a model on text that it has not seen."""

import itertools
import random
from collections.abc import Iterable, Iterator

from ..readers import repeats
from ..readers.corpus import Document

Sided = Iterator[tuple[int, Document]]  # 0 to train on, 1 held out
BITS = 2**28  # that remember the training documents, however many there are: 32 MB


class Seen:
    """The documents so far, of all sources. A copy must not fall on the other side."""

    def __init__(self) -> None:
        self.held_out: set[int] = set()
        self.copies = 0  # of held-out documents, which are left out
        self._trained = bytearray(BITS // 8)

    def is_new(self, digest: int) -> bool:
        """A Bloom filter. Where it errs, a new document is only passed over for holding out."""
        places = [divmod(part % BITS, 8) for part in divmod(digest, BITS)]
        is_new = not all(self._trained[byte] >> bit & 1 for byte, bit in places)
        for byte, bit in places:
            self._trained[byte] |= 1 << bit
        return is_new


def digest(document: Document) -> int:
    return repeats.digest([" ".join(document)])


def evenly(
    documents: Iterable[Document],
    fraction: float,
    seed: int,
    seen: Seen | None = None,
    *,
    never_none: bool = False,
) -> Sided:
    """They are evenly spaced from a random start, which gives the exact fraction.

    With `seen`, only the first of a document's copies counts. With `never_none`, a corpus of too
    few documents gives the end of its last one, up to that fraction of the whole.
    """
    phase, index, size, has_some = random.Random(seed).random(), 0, 0, False
    # Until one is held out, the newest distinct document waits with its copies, for it may be cut.
    waiting: list[Document] = []
    last = 0
    for document in documents:
        key = digest(document) if seen and fraction else 0
        size += sum(map(len, document))
        if seen and key in seen.held_out:
            seen.copies += 1
        elif seen and fraction and not seen.is_new(key):
            if waiting and key == last:
                waiting.append(waiting[0])
            else:
                yield 0, document
        else:
            yield from zip(itertools.repeat(0), waiting)
            side = int(phase + (index + 1) * fraction) - int(phase + index * fraction)
            index, has_some, last = index + 1, has_some or bool(side), key
            waiting = [document] * (never_none and fraction > 0 and not has_some)
            if side and seen:
                seen.held_out.add(key)
            if not waiting:
                yield side, document
    if waiting:
        tails = itertools.accumulate(map(len, reversed(document := waiting[0])))
        count = max(sum(tail <= size * fraction for tail in tails), 1)
        yield from [(0, document[:-count])] * (len(waiting) * (count < len(document)))
        yield 1, document[-count:]
        if seen:
            seen.held_out.add(last)
