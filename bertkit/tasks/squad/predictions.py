"""A SQuAD model's answers, with their scores and the result files of Google's BERT code."""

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

SENTENCE_END = re.compile(r"(?<=[.!?。])\s")


class Answers(Predictions):
    best_by, unit = "f1", "questions"

    def __init__(
        self,
        data: Questions,
        chunks: Sequence[tuple[Candidates, Features]],
        version_2: bool,
        n_best_size: int,
    ) -> None:
        """`chunks` holds the candidate spans and the best answers for each chunk of questions."""
        self.data, self.version_2, self.n_best_size = data, version_2, n_best_size
        self.candidates = _concatenate([candidates for candidates, _ in chunks])
        best = {name: tf.concat([best[name] for _, best in chunks], 0) for name in chunks[0][1]}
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
        """Yields a question's candidate answers, best first, without repeating a text."""
        candidates, seen = self.candidates, set()
        for row in range(candidates.splits[index], candidates.splits[index + 1]):
            text = question.context[candidates.start[row] : candidates.end[row]]
            if text not in seen:
                seen.add(text)
                yield {
                    "text": text,
                    "start_logit": float(candidates.start_logit[row]),
                    "end_logit": float(candidates.end_logit[row]),
                }

    def scores(self) -> dict[str, float]:
        questions = self.data.questions
        if not self.data.has_answers:
            return {}
        metrics = self._scores_of(questions)
        if self.version_2:
            best_spans = {
                question.id: next(self._spans(index, question), {"text": ""})["text"]
                for index, question in enumerate(questions)
            }
            metrics |= scores.best_threshold(questions, best_spans, self.null_odds)
        return metrics

    def _scores_of(self, questions: Sequence[Question]) -> dict[str, float]:
        metrics = scores.score(questions, self.predictions, self.version_2)
        return metrics | {"character_f1": scores.character_f1(questions, self.predictions)}

    @functools.cached_property
    def _question_scores(self) -> list[dict[str, float]]:
        return [self._scores_of([question]) for question in self.data.questions]

    def resampler(self) -> Resampler:
        return Resampler.of_means(self._question_scores, {"exact_match": 100})

    def errors(self) -> Errors:
        """Returns the questions whose answer is not an exact match, lowest F1 first."""
        scored = zip(self.data.questions, self._question_scores, strict=True)
        rows = []
        for question, metrics in sorted(scored, key=lambda pair: pair[1]["f1"]):
            if not metrics["exact_match"]:
                gold = question.answers[0] if question.answers else ""
                predicted = self.predictions[question.id]
                rows.append([question.id, question.text, gold, predicted, round(metrics["f1"], 1)])
        return ["id", "question", "gold", "predicted", "f1"], rows

    def baseline(self, train: Any) -> Baseline:
        questions = self.data.questions
        first_sentences = {
            question.id: SENTENCE_END.split(question.context, maxsplit=1)[0]
            for question in questions
        }
        strategies = {"Always answering with the first sentence": first_sentences}
        if self.version_2:
            strategies["Never answering"] = dict.fromkeys(first_sentences, "")
        baselines = [
            Baseline(what, "f1", scores.score(questions, answers, self.version_2)["f1"], 100.0)
            for what, answers in strategies.items()
        ]
        return max(baselines, key=lambda baseline: baseline.value)

    def files(self, split: str) -> dict[str, Any]:
        n_best = {
            question.id: self._n_best(index, question)
            for index, question in enumerate(self.data.questions)
        }
        files = {"predictions.json": self.predictions, "nbest_predictions.json": n_best}
        return files | ({"null_odds.json": self.null_odds} if self.version_2 else {})

    def _n_best(self, index: int, question: Question) -> list[dict[str, Any]]:
        def total(entry: dict[str, Any]) -> float:
            return float(entry["start_logit"] + entry["end_logit"])

        entries = list(itertools.islice(self._spans(index, question), self.n_best_size))
        if self.version_2 or not entries:
            start, end = self.candidates.null_logits[index].tolist()
            null = {"text": "", "start_logit": start, "end_logit": end}
            entries = sorted([*entries, null], key=total, reverse=True)
            if entries[-1] is not null:  # "No answer" is listed even if it is not among the best.
                entries = entries[: self.n_best_size]
        weights = np.exp(np.array([total(entry) for entry in entries]) - total(entries[0]))
        probabilities = (weights / weights.sum()).tolist()
        return [
            {"text": entry["text"], "probability": probability} | entry
            for entry, probability in zip(entries, probabilities, strict=True)
        ]


def _concatenate(chunks: Sequence[Candidates]) -> Candidates:
    """Joins the candidates of several chunks of questions, as NumPy arrays."""
    splits, *columns = zip(*chunks, strict=True)
    counts = tf.concat([ragged.differences(part) for part in splits], 0)  # [questions]
    tensors = [ragged.splits(counts), *(tf.concat(parts, 0) for parts in columns)]
    return Candidates(*(tensor.numpy() for tensor in tensors))
