"""A tag for each word, from a window around it, and the entities that the tags make."""

import dataclasses
import itertools
import re
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from .export import Export, Framed
from .functions import softmax
from .predictor import Predictor, Row, Served, checked_texts
from .vocabulary import BYTES
from .word_rules import Rules


@dataclasses.dataclass(frozen=True)
class Entity:
    text: str
    type: str
    start: int
    end: int
    score: float


class EntityFinder(Predictor[list[Entity]]):
    inputs = ("text",)

    def result_of(self, row: Row) -> list[Entity]:
        columns = (
            np.asarray(row[f.name], object)[: row["count"]].tolist()
            for f in dataclasses.fields(Entity)
        )
        return [Entity(*values) for values in zip(*columns, strict=True)]

    def tag(self, words: Sequence[str] | Sequence[Sequence[str]]) -> Any:
        """The tags of one sentence that is already split into words, or of each of a list."""
        # To the signature "" is padding. A space gets a tag, as an empty word does in training.
        spaced = _spaced(checked_texts(words, "words"))
        return self._run("words", lambda row: [*filter(None, row["tags"])], {"words": spaced})


def _spaced(words: Any) -> Any:
    return [*map(_spaced, words)] if isinstance(words, list) else words or " "


def logits_at(
    export: Export, texts: Sequence[tuple[list[int], list[int]]], shift: int = 0
) -> Iterator[list[np.ndarray]]:
    """A text is its ids, and the places in them that are wanted. Each is read `shift` earlier."""
    each = [[*_windows(export, *text)] for text in texts]
    outputs = export.run((row for own in each for row, _ in own), "logits")
    for own in each:
        yield [
            logits
            for _, places in own
            for logits in next(outputs)["logits"][np.subtract(places, shift)]
        ]


def _windows(
    export: Export, ids: list[int], wanted: list[int]
) -> Iterator[tuple[Framed, list[int]]]:
    """A text that is too long for one is cut into parts, each with the text around it."""
    room = export.length - 2
    size = room if len(ids) <= room else (room + 1) // 2
    for number, places in itertools.groupby(wanted, lambda place: place // size):
        first, last = number * size, min((number + 1) * size, len(ids))
        start = max(min((first + last - room + 1) // 2, len(ids) - room), 0)
        yield export.frame(ids[start : start + room]), [place - start + 1 for place in places]


def served(export: Export) -> dict[str, Served]:
    labels, vocabulary = export.about["head"]["labels"], export.vocabulary
    split = Rules(**export.about.get("word_rules", {})).splitter()

    def tagged(sentences: Sequence[Sequence[str]]) -> Iterator[tuple[list[str], np.ndarray]]:
        """Each word's tag and its probability. One that the tokenizer drops is read as [UNK]."""
        gap, texts = " " if vocabulary.kind == BYTES else "", []
        for words in sentences:
            pieces = [
                export.tokenize.ids(gap + word) or [vocabulary.special["unk"]] for word in words
            ]
            firsts = [*itertools.accumulate(map(len, pieces), initial=0)][:-1]
            texts.append(([*itertools.chain.from_iterable(pieces)], firsts))
        for logits in logits_at(export, texts):
            probabilities = softmax(np.reshape(logits, (-1, len(labels))))
            yield [labels[index] for index in probabilities.argmax(1)], probabilities.max(1)

    def tag_words(words: Sequence[Sequence[str]]) -> Iterator[Row]:
        return ({"tags": tags, "scores": scores} for tags, scores in tagged(words))

    def find_entities(text: Sequence[str]) -> Iterator[Row]:
        spans = [*map(split, text)]
        sentences = [[own[a:b] for a, b in words] for own, words in zip(text, spans, strict=True)]
        for own, words, (tags, scores) in zip(text, spans, tagged(sentences), strict=True):
            found = [*_entities(tags)]
            starts, ends = (
                [words[a][0] for a, _, _ in found],
                [words[b - 1][1] for _, b, _ in found],
            )
            yield {
                "text": [own[a:b] for a, b in zip(starts, ends, strict=True)],
                "type": [kind for *_, kind in found],
                "start": starts,
                "end": ends,
                "score": np.array([scores[a:b].mean() for a, b, _ in found]),
                "count": len(found),
                "scores": scores,  # all of them, in which a NaN shows
            }

    return {
        "serving_default": Served({"text": 1}, find_entities),
        "words": Served({"words": 2}, tag_words),
    }


def _entities(tags: Sequence[str]) -> Iterator[tuple[int, int, str]]:
    """As conlleval finds them, in any scheme. An I- tag with no entity to continue opens one."""
    start, before, kind = 0, "O", ""
    for at, tag in enumerate([*tags, "O"]):
        own = "" if tag == "O" else re.sub("^[BIESLUM]-", "", tag)
        if own != kind or tag[:2] in ("B-", "S-", "U-") or before[:2] in ("E-", "S-", "L-", "U-"):
            if kind:
                yield start, at, kind
            start = at
        before, kind = tag, own
