"""A tagger's predictions, scored as conlleval does: an entity's span and type must both match."""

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

CONTEXT_WORDS = 30  # shown on each side of an entity in errors.tsv


class Comparison(WithClasses):
    """Predicted entities compared with the gold ones.

    An entity is (start, end, type), where words are counted from the start of the file.
    """

    best_by, unit, agreement = "f1", "sentences", "all the same tags"

    def __init__(
        self, data: Tagged, predicted_tags: Sequence[str], optional: Sequence[str] = ()
    ) -> None:
        """The entity types in `optional` are scored only if the data has entities of that type."""
        self.data, self.tags = data, predicted_tags
        self.lengths = [len(sentence.words) for sentence in data.sentences]
        self.gold = set(entities.in_file(data) if data.has_tags else ())
        self.unscored = {*optional} - {kind for *_, kind in self.gold}
        self.predicted = {
            (start, end, kind)
            for start, end, kind in entities.find(predicted_tags, self.lengths)
            if kind not in self.unscored
        }
        self.types = sorted({kind for *_, kind in self.gold | self.predicted})
        # The right, the predicted and the gold entities, and their counts as [3, types].
        self._groups = self.gold & self.predicted, self.predicted, self.gold
        counters = [collections.Counter(kind for *_, kind in group) for group in self._groups]
        self.counts = np.array([[counter[kind] for kind in self.types] for counter in counters])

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
        for sentence_counts, group in zip(counts, self._groups, strict=True):
            sentences = np.searchsorted(ends, [start for start, *_ in group], "right")
            np.add.at(sentence_counts, sentences, 1)

        def scores(rows: np.ndarray) -> dict[str, float]:
            values = precision_recall_f1(*counts[:, rows].sum(1)).tolist()
            return dict(zip(("precision", "recall", "f1"), values, strict=True))

        return Resampler(len(self.lengths), scores)

    def baseline(self, train: Tagged | None) -> Baseline:
        if train is None:
            return Baseline("Predicting no entities", "f1", 0.0)
        counts = collections.Counter(zip(train.all("words"), train.all("tags"), strict=True))
        usual = {word: tag for (word, tag), _ in reversed(counts.most_common())}
        tags = [usual.get(word, "O") for word in self.data.all("words")]
        what = "Tagging each word with its most frequent tag in the training set"
        return Baseline(what, "f1", Comparison(self.data, tags).scores()["f1"])

    def table(self) -> str:
        return by_class_table(self.types, *self.counts)

    def files(self, split: str) -> dict[str, Any]:
        lines = conll.prediction_lines(self.data, self.tags)
        contents: dict[str, Any]
        if split == "dev":
            contents = {"eval_predictions.conll": lines} | self.errors_file()
        else:
            contents = {"predictions.conll": lines}
            if has_texts(self.data):
                contents["predictions.jsonl"] = _span_lines(self.data, self.tags)
        if self.data.has_tags:
            contents |= self.by_class.files(split)
        return contents

    @functools.cached_property
    def by_class(self) -> ByClass:
        """The counts by type. Two types count as confused only if their spans are identical."""
        type_ids = {kind: index for index, kind in enumerate(self.types)}
        gold_ids = {(start, end): type_ids[kind] for start, end, kind in self.gold}
        predicted_ids = {(start, end): type_ids[kind] for start, end, kind in self.predicted}
        matrix = np.zeros((len(type_ids) + 1,) * 2, np.int64)  # the last index is "no entity"
        for span in gold_ids.keys() | predicted_ids.keys():
            matrix[gold_ids.get(span, -1), predicted_ids.get(span, -1)] += 1
        right, predicted, gold = self.counts
        return ByClass(self.types, right, predicted, gold, matrix)

    def notes(self) -> list[str]:
        if not self.unscored:
            return []
        names = ", ".join(sorted(self.unscored))
        return [f"These entity types are not scored, because no row has them: {names}."]

    def errors(self) -> Errors:
        """Returns the missed and the spurious entities, in the order of the file."""
        offsets = [0, *itertools.accumulate(self.lengths)]
        rows = []
        for entity in sorted(self.gold ^ self.predicted):
            start, end, kind = entity
            index = bisect.bisect(offsets, start) - 1
            sentence = self.data.sentences[index]
            start, end = start - offsets[index], end - offsets[index]
            text = " ".join(sentence.words[start:end])
            context = " ".join(sentence.words[max(start - CONTEXT_WORDS, 0) : end + CONTEXT_WORDS])
            error = "missed" if entity in self.gold else "spurious"
            rows.append([sentence.lines[start], error, kind, text, context])
        return ["line", "error", "type", "text", "sentence"], rows


def has_texts(data: Tagged) -> bool:
    """Returns whether the data was read as raw texts, and not as lists of words."""
    return data.sentences[0].source is not None


def _span_lines(data: Tagged, tags: Sequence[str]) -> Iterator[str]:
    """Yields each text with its predicted spans as a JSON line, which bertkit can read back."""
    lengths = [len(sentence.words) for sentence in data.sentences]
    predicted = entities.find(tags, lengths)  # sorted by start
    bounds = itertools.pairwise([0, *itertools.accumulate(lengths)])
    for sentence, (first, last) in zip(data.sentences, bounds, strict=True):
        assert sentence.source
        text, word_starts, word_ends = sentence.source
        low, high = bisect.bisect_left(predicted, (first,)), bisect.bisect_left(predicted, (last,))
        spans = []
        for start_word, end_word, kind in predicted[low:high]:
            start, end = word_starts[start_word - first], word_ends[end_word - first - 1]
            spans.append({"start": start, "end": end, "label": kind, "text": text[start:end]})
        yield json.dumps({"text": text, "spans": spans}, ensure_ascii=False) + "\n"
