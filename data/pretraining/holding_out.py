"""Which documents of a corpus are set aside, to score a model on text that it has not seen."""

import itertools
import random
from collections.abc import Iterable, Iterator, Sequence

from ..io import files
from ..readers import repeats
from ..readers.corpus import Document, Source

Sided = Iterator[tuple[int, Document]]  # 0 to train on, 1 held out
BITS = 2**28  # that remember the training documents, however many there are: 32 MB
SHORTEST_COPY = 20  # characters. A shorter sentence may be said twice by chance.


class Seen:
    """The documents so far, of all sources. A copy must not fall on the other side."""

    def __init__(self) -> None:
        self.held_out: set[int] = set()
        self.copies = 0  # of held-out documents or sentences, which are left out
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


def sides(
    documents: Iterable[Document],
    sources: Sequence[Source],
    fraction: float,
    seed: int,
    seen: Seen | None,
    *,
    never_none: bool = False,
) -> Sided:
    """Prose that was only recognized has no sure documents. So copies are sought by the sentence,
    and one file gives its start: a single cut can part only one article."""
    if not (seen and fraction and any(source.form.part_size for source in sources)):
        return evenly(documents, fraction, seed, seen, never_none=never_none)
    rest, paths = iter(documents), [path for source in sources for path in source.paths]
    first, wanted = [*itertools.islice(rest, 1)], fraction * files.version(paths[0])[0]
    documents = itertools.chain(first, rest)
    if paths[1:] or sum(len(sentence) for own in first for sentence in own) > 4 * wanted:
        return _apart(evenly(documents, fraction, seed, seen, never_none=True), seen)
    return _apart(_from_start(documents, wanted), seen)


def _from_start(documents: Iterable[Document], wanted: float) -> Sided:
    size = 0
    for document in documents:
        own = sum(len(sentence.encode("utf-8", "replace")) for sentence in document)
        yield int(not size or size + own / 2 < wanted), document
        size += own


def _apart(sided: Sided, seen: Seen) -> Sided:
    """Each sentence stays on the side where it was first met."""
    for side, document in sided:
        parts: tuple[Document, Document] = [], []
        for sentence in document:
            key = repeats.digest(["", sentence]) if len(sentence) >= SHORTEST_COPY else None
            if key in seen.held_out:
                seen.copies += 1
            elif key is None or seen.is_new(key):
                parts[side].append(sentence)
                seen.held_out.update([key] if side and key else [])
            else:
                parts[0].append(sentence)
        yield from filter(lambda part: part[1], enumerate(parts))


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
            waiting = [document] if never_none and fraction > 0 and not has_some else []
            if side and seen:
                seen.held_out.add(key)
            if not waiting:
                yield side, document
    if waiting:
        tails = itertools.accumulate(map(len, reversed(document := waiting[0])))
        count = max(sum(tail <= size * fraction for tail in tails), 1)
        head, tail = document[:-count], document[-count:]
        if seen:
            seen.held_out.add(last)
            held = {sentence for sentence in tail if len(sentence) >= SHORTEST_COPY}
            head = [sentence for sentence in head if sentence not in held]
            seen.copies += len(document) - count - len(head)
        if head:
            yield from [(0, head)] * len(waiting)
        yield 1, tail
