"""Which documents of a corpus are set aside, to score a model on text that it has not seen."""

import itertools
import random
from collections.abc import Iterable, Iterator

from ..readers.corpus import Document

Sided = Iterator[tuple[int, Document]]  # 0 to train on, 1 held out


def evenly(documents: Iterable[Document], fraction: float, seed: int) -> Sided:
    """They are evenly spaced from a random start, which gives the exact fraction."""
    phase = random.Random(seed).random()
    for index, document in enumerate(documents):
        yield int(phase + (index + 1) * fraction) - int(phase + index * fraction), document


def never_none(sided: Sided, fraction: float) -> Sided:
    """A corpus of too few documents gives the end of its last one, up to that fraction of it."""
    has_some, size = False, 0
    for this, following in itertools.pairwise(itertools.chain(sided, [None])):
        assert this
        side, document = this
        has_some, size = has_some or bool(side), size + sum(map(len, document))
        if following or has_some:
            yield this
            continue
        tails = itertools.accumulate(map(len, reversed(document)))
        count = max(sum(tail <= size * fraction for tail in tails), 1)
        yield from filter(lambda part: part[1], [(0, document[:-count]), (1, document[-count:])])
