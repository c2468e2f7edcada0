"""A SQuAD model's answers beside its questions: their scores, and Google's three files."""

import functools
import itertools
import re
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from ...data.features.sequences import Features
from ...data.features.spans import Candidates
from ...data.io import ragged
from ...data.readers.squad import Question, Questions
from ...interface import Baseline, Predictions
from ...interface.predictions import Errors, Resampler
from . import scores


class Answers(Predictions):
    best_by, unit = "f1", "questions"

    def __init__(
        self,
        data: Questions,
        chunks: Sequence[tuple[Candidates, Features]],
        version_2: bool,
        n_best_size: int,
    ) -> None:
        """From the candidates and the best answers of each chunk of the questions."""
        self.data, self.version_2, self.n_best_size = data, version_2, n_best_size
        splits, *columns = zip(*(candidates for candidates, _ in chunks), strict=True)
        counts = tf.concat([ragged.differences(part) for part in splits], 0)
        candidates = [ragged.splits(counts), *(tf.concat(parts, 0) for parts in columns)]
        best = {name: tf.concat([best[name] for _, best in chunks], 0) for name in chunks[0][1]}
        self.candidates = Candidates(*(column.numpy() for column in candidates))
        spans = zip(data.questions, best["start"].numpy(), best["end"].numpy(), strict=True)
        self.predictions = {
            question.id: question.context[start:end] for question, start, end in spans
        }
        self.null_odds = dict(
            zip(self.predictions, best["null_odds"].numpy().tolist(), strict=True)
        )

    @functools.cached_property
    def answers(self) -> list[str]:
        return [*self.predictions.values()]

    def _spans(self, index: int, question: Question) -> Iterator[dict[str, Any]]:
        """Each different text once, the best first."""
        c, seen = self.candidates, set()
        for row in range(c.splits[index], c.splits[index + 1]):
            if (text := question.context[c.start[row] : c.end[row]]) not in seen:
                seen.add(text)
                yield {
                    "text": text,
                    "start_logit": float(c.start_logit[row]),
                    "end_logit": float(c.end_logit[row]),
                }

    def scores(self) -> dict[str, float]:
        questions = self.data.questions
        if not self.data.has_answers:
            return {}
        metrics = scores.score(questions, self.predictions, self.version_2)
        metrics["character_f1"] = scores.character_f1(questions, self.predictions)
        if self.version_2:
            spans = {
                q.id: next(self._spans(i, q), {"text": ""})["text"] for i, q in enumerate(questions)
            }
            metrics |= scores.best_threshold(questions, spans, self.null_odds)
        return metrics

    @functools.cached_property
    def _each(self) -> list[dict[str, float]]:
        """Each question's scores."""
        return [
            scores.score([one], self.predictions, self.version_2)
            | {"character_f1": scores.character_f1([one], self.predictions)}
            for one in self.data.questions
        ]

    def resampler(self) -> Resampler:
        return Resampler.of_means(self._each, {"exact_match": 100})

    def errors(self) -> Errors:
        """The questions whose answer is not exact, the worst first."""
        pairs = sorted(zip(self.data.questions, self._each, strict=True), key=lambda x: x[1]["f1"])
        return ["id", "question", "gold", "predicted", "f1"], (
            [
                one.id,
                one.text,
                [*(one.answers or ()), ""][0],
                self.predictions[one.id],
                round(own["f1"], 1),
            ]
            for one, own in pairs
            if not own["exact_match"]
        )

    def baseline(self, train: Any) -> Baseline:
        questions = self.data.questions
        firsts = {q.id: re.split(r"(?<=[.!?。])\s", q.context, maxsplit=1)[0] for q in questions}
        tries = {"Always answering with the first sentence": firsts}
        if self.version_2:
            tries["Never answering"] = dict.fromkeys(firsts, "")
        f1 = {
            what: scores.score(questions, own, self.version_2)["f1"] for what, own in tries.items()
        }
        return Baseline(best := max(f1, key=f1.__getitem__), "f1", f1[best], 100.0)

    def files(self, split: str) -> dict[str, Any]:
        n_best = {
            q.id: self._n_best(index, q, self.n_best_size)
            for index, q in enumerate(self.data.questions)
        }
        files = {"predictions.json": self.predictions, "nbest_predictions.json": n_best}
        return files | ({"null_odds.json": self.null_odds} if self.version_2 else {})

    def _n_best(self, index: int, question: Question, size: int) -> list[dict[str, Any]]:
        def total(entry: dict[str, Any]) -> float:
            return float(entry["start_logit"] + entry["end_logit"])

        entries = list(itertools.islice(self._spans(index, question), size))
        if self.version_2 or not entries:  # "no answer" is listed even if it is not among the best
            start, end = self.candidates.null_logits[index].tolist()
            null = {"text": "", "start_logit": start, "end_logit": end}
            entries = sorted([*entries, null], key=total, reverse=True)
            entries = entries if entries[-1] is null else entries[:size]
        weights = np.exp(np.array([total(entry) for entry in entries]) - total(entries[0]))
        shares = (weights / weights.sum()).tolist()
        return [
            {"text": e["text"], "probability": p} | e for e, p in zip(entries, shares, strict=True)
        ]
