"""Reading a whole source, or a sample from which the cost of the whole is estimated."""

import bisect
import itertools
import time
from collections.abc import Iterator

from ...data.io import files
from ...data.io.inputs import Input
from ...data.readers import repeats
from ...data.readers.corpus import Document, Source

SAMPLE_CHARACTERS = 2**24  # of each source


class Reading:
    """A source's documents. With `samples`, only some, and the whole is `scale` times as large."""

    def __init__(
        self, source: Source, samples: bool, once: repeats.Deduplicator | None = None
    ) -> None:
        self.source, self.samples, self.once, self.scale = source, samples, once, 1.0
        self.seconds_after = 0.0  # spent on counting the rest

    def __iter__(self) -> Iterator[Document]:
        if not self.samples:
            yield from self.source.documents(self.once)
            return
        sizes = {path: files.version(path)[0] for path in self.source.paths}
        paths = _spread(sizes, SAMPLE_CHARACTERS)
        documents, kept = self.source._replace(paths=paths).documents(self.once), 0
        for document in documents:
            yield document
            if (kept := kept + sum(map(len, document))) > SAMPLE_CHARACTERS:
                break
        began = time.monotonic()
        remaining = sum(len(sentence) for document in documents for sentence in document)
        self.seconds_after = time.monotonic() - began
        self.scale = (
            (1 + remaining / max(kept, 1))
            * sum(sizes.values())
            / sum(map(sizes.__getitem__, paths))
        )


def _spread(sizes: dict[Input, int], wanted: int) -> list[Input]:
    """Returns files of about `wanted` bytes in all, evenly spread over the source."""
    paths, ends = [*sizes], [*itertools.accumulate(sizes.values())]
    if ends[-1] <= 2 * wanted:
        return paths
    count = max(len(paths) * wanted // ends[-1], 1)
    places = (bisect.bisect(ends, (i + 0.5) * ends[-1] / count) for i in range(count))
    return [paths[place] for place in dict.fromkeys(places)]
