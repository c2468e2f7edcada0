"""The span of a context that answers a question, over all the windows that cover the context."""

import dataclasses
import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from .export import Export, Framed
from .functions import softmax
from .predictor import Predictor, Row, Served
from .tokenizer import Token


@dataclasses.dataclass(frozen=True)
class Answer:
    """`answer` is context[start:end], or "" for no answer."""

    answer: str
    score: float
    start: int
    end: int


class QuestionAnswerer(Predictor[Answer]):
    inputs, needed = ("question", "context"), 2

    def result_of(self, row: Row) -> Answer:
        return Answer(row["answer"], row["score"], row["start"], row["end"])


class Window(NamedTuple):
    row: Framed
    first: int  # of the context's tokens
    size: int


def served(export: Export) -> dict[str, Served]:
    def answer(question: Sequence[str], context: Sequence[str]) -> Iterator[Row]:
        tokens = {text: export.tokenize(text) for text in {*context}}
        each = [_windows(export, a, tokens[b]) for a, b in zip(question, context, strict=True)]
        outputs = export.run((w.row for own in each for w in own), "start_logits", "end_logits")
        for text, own in zip(context, each, strict=True):
            found = _best(export, own, [*itertools.islice(outputs, len(own))], tokens[text])
            yield found | {"answer": text[found["start"] : found["end"]]}

    return {"serving_default": Served({"question": 1, "context": 1}, answer)}


def _windows(export: Export, question: str, tokens: Sequence[Token]) -> list[Window]:
    query, stride = (
        export.tokenize.ids(question)[: export.about["max_query_length"]],
        export.about["doc_stride"],
    )
    room = export.length - 2 - export.vocabulary.separators - len(query)
    firsts = range(0, max(len(tokens) - room, 0) + stride, stride)
    parts = ([token[0] for token in tokens[first : first + room]] for first in firsts)
    return [
        Window(export.frame(query, ids), first, len(ids))
        for first, ids in zip(firsts, parts, strict=True)
    ]


def _owners(windows: Sequence[Window], count: int) -> np.ndarray:
    """The window that gives each token the most context, by Google's measure; else the first."""
    best, owners = np.full(count, -1), np.zeros(count, int)
    for number, (_, first, size) in enumerate(windows):
        merit = 100 * np.minimum(np.arange(size), np.arange(size)[::-1]) + size
        own = slice(first, first + size)
        owners[own][merit > best[own]] = number
        best[own] = np.maximum(best[own], merit)
    return owners


def _best(
    export: Export, windows: Sequence[Window], outputs: Sequence[Row], tokens: Sequence[Token]
) -> Row:
    """As Google's code does, it pairs the `n_best_size` best starts and ends of each window."""
    about, owners, spans, scores = export.about, _owners(windows, len(tokens)), [], []
    for number, ((row, first, size), logits) in enumerate(zip(windows, outputs, strict=True)):
        starts, ends = (
            [
                (first + at - row.second, own[at])
                for at in np.argsort(-own, kind="stable")[: about["n_best_size"]].tolist()
                if 0 <= at - row.second < size
            ]
            for own in (logits["start_logits"], logits["end_logits"])
        )
        for (start, a), (end, b) in itertools.product(starts, ends):
            if owners[start] == number and 0 <= end - start < about["max_answer_length"]:
                spans.append((tokens[start][1], tokens[end][2]))
                scores.append(a + b)

    best = int(np.argmax(scores)) if spans else None
    if about["version_2_with_negative"]:  # "no answer" is scored where it is believed least
        scores.append(min(own["start_logits"][0] + own["end_logits"][0] for own in outputs))
        spans.append((0, 0))
        if best is None or scores[-1] - scores[best] > about["null_score_diff_threshold"]:
            best = -1
    if best is None:
        return {"score": 0.0, "start": 0, "end": 0}
    return {
        "score": float(softmax(np.array(scores))[best]),
        "start": spans[best][0],
        "end": spans[best][1],
    }
