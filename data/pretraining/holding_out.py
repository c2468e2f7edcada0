"""Holds out documents of a corpus, to evaluate a model on text that it was not trained on."""

import itertools
import random
from collections.abc import Iterable, Iterator, Sequence

from ..io import files
from ..readers import repeats
from ..readers.corpus import Document, Source

Sided = Iterator[tuple[int, Document]]  # each document with its side: TRAIN or HELD_OUT
TRAIN, HELD_OUT = 0, 1
BITS = 2**28  # in the Bloom filter of training documents: 32 MB for a corpus of any size
SHORTEST_COPY = 20  # characters. A shorter sentence can repeat by chance.


class Seen:
    """The documents seen so far in all sources, to keep duplicates from landing on both sides."""

    def __init__(self) -> None:
        self.held_out: set[int] = set()
        self.copies = 0  # the number of dropped duplicates of held-out documents or sentences
        self._trained = bytearray(BITS // 8)

    def is_new(self, digest: int) -> bool:
        """Adds a digest to the Bloom filter, and returns whether it was absent.

        A false positive only makes a new document ineligible for holding out.
        """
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
    """Assigns each document to a side.

    In text that was auto-detected as prose, the document boundaries are guesses. Duplicates are
    then found sentence by sentence. If the text is a single file, its start is held out, because a
    single cut splits at most one article.
    """
    if not (seen and fraction and any(source.form.part_size for source in sources)):
        return evenly(documents, fraction, seed, seen, never_none=never_none)
    paths = [path for source in sources for path in source.paths]
    remaining = iter(documents)
    first = [*itertools.islice(remaining, 1)]
    documents = itertools.chain(first, remaining)
    wanted_bytes = fraction * files.version(paths[0])[0]
    first_size = sum(len(sentence) for document in first for sentence in document)
    if len(paths) > 1 or first_size > 4 * wanted_bytes:
        return _separate_sentences(evenly(documents, fraction, seed, seen, never_none=True), seen)
    return _separate_sentences(_from_start(documents, wanted_bytes), seen)


def _from_start(documents: Iterable[Document], wanted_bytes: float) -> Sided:
    """Holds out the first documents: about `wanted_bytes` of them, and at least one."""
    total = 0
    for document in documents:
        size = sum(len(sentence.encode("utf-8", "replace")) for sentence in document)
        yield int(not total or total + size / 2 < wanted_bytes), document
        total += size


def _separate_sentences(sided: Sided, seen: Seen) -> Sided:
    """Keeps each sentence on the side where it first occurred."""
    for side, document in sided:
        parts: tuple[Document, Document] = [], []
        for sentence in document:
            key = repeats.digest(["", sentence]) if len(sentence) >= SHORTEST_COPY else None
            if key in seen.held_out:
                seen.copies += 1
            elif key is None or seen.is_new(key):
                parts[side].append(sentence)
                if side == HELD_OUT and key:
                    seen.held_out.add(key)
            else:
                parts[TRAIN].append(sentence)
        yield from filter(lambda part: part[1], enumerate(parts))


def evenly(
    documents: Iterable[Document],
    fraction: float,
    seed: int,
    seen: Seen | None = None,
    *,
    never_none: bool = False,
) -> Sided:
    """Holds out evenly spaced documents from a random start, which gives the exact fraction.

    With `seen`, only the first copy of a document can be held out. With `never_none`, if the corpus
    has too few documents to hold one out, the end of its last document is held out instead, up to
    `fraction` of the corpus.
    """
    if not fraction:
        yield from zip(itertools.repeat(TRAIN), documents)
        return
    next_sides, size, needs_one = _spaced_sides(fraction, seed), 0, never_none
    # While `needs_one`, the newest distinct document may turn out to be the last, and then has to
    # be cut. So it waits here, with its copies.
    waiting: list[Document] = []
    waiting_key = None
    for document in documents:
        key = digest(document) if seen else 0
        size += sum(map(len, document))
        if seen and key in seen.held_out:
            seen.copies += 1
            continue
        if seen and not seen.is_new(key):
            if key == waiting_key:
                waiting.append(waiting[0])
            else:
                yield TRAIN, document
            continue
        yield from zip(itertools.repeat(TRAIN), waiting)
        waiting, waiting_key = [], None
        side = next(next_sides)
        if side == HELD_OUT:
            needs_one = False
            if seen:
                seen.held_out.add(key)
        if needs_one:
            waiting, waiting_key = [document], key
        else:
            yield side, document
    if waiting:
        yield from _hold_out_end(waiting, size * fraction, seen)


def _spaced_sides(fraction: float, seed: int) -> Iterator[int]:
    phase = random.Random(seed).random()
    for index in itertools.count():
        yield int(phase + (index + 1) * fraction) - int(phase + index * fraction)


def _hold_out_end(copies: list[Document], most_characters: float, seen: Seen | None) -> Sided:
    """Holds out a document's last sentences, at least one. Each copy trains on the others."""
    document = copies[0]
    tail_sizes = itertools.accumulate(map(len, reversed(document)))
    count = max(sum(size <= most_characters for size in tail_sizes), 1)
    head, tail = document[:-count], document[-count:]
    if seen:
        seen.held_out.add(digest(document))
        held_out = {sentence for sentence in tail if len(sentence) >= SHORTEST_COPY}
        head = [sentence for sentence in head if sentence not in held_out]
        seen.copies += len(document) - count - len(head)
    if head:
        yield from [(TRAIN, head)] * len(copies)
    yield HELD_OUT, tail
