"""Entity precision, recall and F1, as conlleval counts them: span and type must both be right."""

import bisect
import itertools
from collections.abc import Sequence

import numpy as np

from ..data.features import entities
from ..data.readers.conll import Tagged
from ..data.readers.tables import format_table
from .classes import ByClass, by_class_table, precision_recall_f1


class Comparison:
    def __init__(self, data: Tagged, predicted_tags: Sequence[str]) -> None:
        self.data = data
        self.lengths = [len(sentence.words) for sentence in data.sentences]
        self.gold = set(entities.in_file(data))
        self.predicted = set(entities.find(predicted_tags, self.lengths))
        self.types = sorted({kind for *_, kind in self.gold | self.predicted})
        found = [
            [kind for *_, kind in group]
            for group in (self.gold & self.predicted, self.predicted, self.gold)
        ]
        self.counts = np.array([[kinds.count(kind) for kind in self.types] for kinds in found])

    def scores(self) -> dict[str, float]:
        precision, recall, f1 = precision_recall_f1(*self.counts.sum(1)).tolist()
        return {
            "f1": f1,
            "precision": precision,
            "recall": recall,
            "eval_examples": len(self.lengths),
        }

    def by_type(self) -> str:
        return by_class_table(self.types, *self.counts)

    def class_files(self, prefix: str = "") -> dict[str, str | bytes]:
        """Each type's scores and confusions. Other words than the gold ones are a miss."""
        places = {kind: index for index, kind in enumerate(self.types)}
        gold, found = (
            {(a, b): places[kind] for a, b, kind in s} for s in (self.gold, self.predicted)
        )
        matrix = np.zeros((len(places) + 1,) * 2, np.int64)
        for span in gold.keys() | found.keys():
            matrix[gold.get(span, -1), found.get(span, -1)] += 1
        right, predicted, wanted = self.counts
        return ByClass(self.types, right, predicted, wanted, matrix).files(prefix)

    def errors(self) -> str:
        """The missed and the spurious entities, as a table in the order of the file."""
        firsts = [0, *itertools.accumulate(self.lengths)]
        rows = []
        for entity in sorted(self.gold ^ self.predicted):
            index = bisect.bisect(firsts, entity[0]) - 1
            sentence, start, end = (
                self.data.sentences[index],
                entity[0] - firsts[index],
                entity[1] - firsts[index],
            )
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
        return format_table(["line", "error", "type", "text", "sentence"], rows)
