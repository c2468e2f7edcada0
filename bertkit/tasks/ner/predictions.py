"""Entity precision, recall and F1, as conlleval counts them: span and type must both be right."""

import bisect
import collections
import functools
import itertools
import json
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ...data.features import entities
from ...data.readers import conll
from ...data.readers.conll import Tagged
from ...interface import Baseline
from ...interface.predictions import Errors, Resampler
from ..common.classes import ByClass, WithClasses, by_class_table, precision_recall_f1


class Comparison(WithClasses):
    best_by, unit, agreement = "f1", "sentences", "all the same tags"

    def __init__(
        self, data: Tagged, predicted_tags: Sequence[str], optional: Sequence[str] = ()
    ) -> None:
        """The `optional` types are scored only if the data marks some entities of them."""
        self.data, self.tags = data, predicted_tags
        self.lengths = [len(sentence.words) for sentence in data.sentences]
        self.gold = set(entities.in_file(data) if data.has_tags else ())
        self.unscored = {*optional} - {kind for *_, kind in self.gold}
        found_entities = entities.find(predicted_tags, self.lengths)
        self.predicted = {entity for entity in found_entities if entity[2] not in self.unscored}
        self.types = sorted({kind for *_, kind in self.gold | self.predicted})
        found = [
            [kind for *_, kind in group]
            for group in (self.gold & self.predicted, self.predicted, self.gold)
        ]
        self.counts = np.array([[kinds.count(kind) for kind in self.types] for kinds in found])

    @functools.cached_property
    def answers(self) -> list[Sequence[str]]:
        bounds = itertools.pairwise([0, *itertools.accumulate(self.lengths)])
        return [self.tags[start:end] for start, end in bounds if start < end]

    def scores(self) -> dict[str, float]:
        if not self.data.has_tags:
            return {}
        precision, recall, f1 = precision_recall_f1(*self.counts.sum(1)).tolist()
        return {
            "f1": f1,
            "precision": precision,
            "recall": recall,
            "eval_examples": len(self.lengths),
        }

    def resampler(self) -> Resampler:
        ends, counts = np.cumsum(self.lengths), np.zeros((3, len(self.lengths)))
        for own, group in zip(
            counts, (self.gold & self.predicted, self.predicted, self.gold), strict=True
        ):
            np.add.at(own, np.searchsorted(ends, [start for start, *_ in group], "right"), 1)

        def scores(rows: np.ndarray) -> dict[str, float]:
            values = precision_recall_f1(*counts[:, rows].sum(1)).tolist()
            return dict(zip(("precision", "recall", "f1"), values, strict=True))

        return Resampler(len(self.lengths), scores)

    def baseline(self, train: Tagged | None) -> Baseline:
        if train is None:
            return Baseline("Finding nothing", "f1", 0.0)
        counts = collections.Counter(zip(train.all("words"), train.all("tags"), strict=True))
        usual = {word: tag for (word, tag), _ in reversed(counts.most_common())}
        found = Comparison(self.data, [usual.get(word, "O") for word in self.data.all("words")])
        what = "Giving each word its commonest tag in training"
        return Baseline(what, "f1", found.scores()["f1"])

    def table(self) -> str:
        return by_class_table(self.types, *self.counts)

    def files(self, split: str) -> dict[str, Any]:
        lines = conll.prediction_lines(self.data, self.tags)
        if split == "dev":
            found: dict[str, Any] = {"eval_predictions.conll": lines} | self.errors_file()
        else:
            found = {"predictions.conll": lines}
            if has_texts(self.data):
                found["predictions.jsonl"] = _span_lines(self.data, self.tags)
        return found | (self.by_class.files(split) if self.data.has_tags else {})

    @functools.cached_property
    def by_class(self) -> ByClass:
        """Each type's scores and confusions. Other words than the gold ones are a miss."""
        places = {kind: index for index, kind in enumerate(self.types)}
        gold, found = (
            {(a, b): places[kind] for a, b, kind in s} for s in (self.gold, self.predicted)
        )
        matrix = np.zeros((len(places) + 1,) * 2, np.int64)
        for span in gold.keys() | found.keys():
            matrix[gold.get(span, -1), found.get(span, -1)] += 1
        right, predicted, wanted = self.counts
        return ByClass(self.types, right, predicted, wanted, matrix)

    def notes(self) -> list[str]:
        names = ", ".join(sorted(self.unscored))
        return [f"Not scored, since these rows mark none of them: {names}."] if names else []

    def errors(self) -> Errors:
        """The missed and the spurious entities, in the order of the file."""
        firsts = [0, *itertools.accumulate(self.lengths)]
        rows = []
        for entity in sorted(self.gold ^ self.predicted):
            index = bisect.bisect(firsts, entity[0]) - 1
            sentence = self.data.sentences[index]
            start = entity[0] - firsts[index]
            end = entity[1] - firsts[index]
            around = " ".join(sentence.words[max(start - 30, 0) : end + 30])
            error = "missed" if entity in self.gold else "spurious"
            rows.append(
                [
                    sentence.lines[start],
                    error,
                    entity[2],
                    " ".join(sentence.words[start:end]),
                    around,
                ]
            )
        return ["line", "error", "type", "text", "sentence"], rows


def has_texts(data: Tagged) -> bool:
    return data.sentences[0].source is not None


def _span_lines(data: Tagged, tags: Sequence[str]) -> Iterator[str]:
    """Each text with its predicted spans, in a form that is read here too."""
    lengths = [len(sentence.words) for sentence in data.sentences]
    found, firsts = entities.find(tags, lengths), [0, *itertools.accumulate(lengths)]
    for sentence, (first, last) in zip(data.sentences, itertools.pairwise(firsts), strict=True):
        assert sentence.source
        text, starts, ends = sentence.source
        own = found[bisect.bisect_left(found, (first,)) : bisect.bisect_left(found, (last,))]
        spans = [
            {
                "start": (a := starts[start - first]),
                "end": (b := ends[end - first - 1]),
                "label": kind,
                "text": text[a:b],
            }
            for start, end, kind in own
        ]
        yield json.dumps({"text": text, "spans": spans}, ensure_ascii=False) + "\n"
