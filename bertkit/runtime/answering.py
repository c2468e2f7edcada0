"""Question answering: finds the best span over all the windows that cover a context."""

import dataclasses
import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from .export import Export, Framed
from .functions import softmax
from .predictor import Predictor, Row, Served
from .tokenizer import Token


@dataclasses.dataclass(frozen=True)
class Answer:
    """The result of a `QuestionAnswerer`.

    Attributes:
        answer: The answer, which is `context[start:end]`. It is "" if the model finds no answer.
        score: The probability of this answer among the candidate spans, from 0 to 1.
        start: The offset of the answer's first character in the context.
        end: The offset just after the answer's last character.
    """

    answer: str
    score: float
    start: int
    end: int


class QuestionAnswerer(Predictor[Answer]):
    """Extracts the answer to a question from a context, as in SQuAD.

    `model(question, context)` returns an `Answer`. With a list of questions, a list of contexts or
    both, it returns a list. A long context is read in overlapping windows, and is never truncated.
    """

    inputs, needed = ("question", "context"), 2

    def result_of(self, row: Row) -> Answer:
        return Answer(row["answer"], row["score"], row["start"], row["end"])


class Window(NamedTuple):
    row: Framed
    first: int  # the index of its first token in the context
    size: int  # the number of context tokens in it


def served(export: Export) -> dict[str, Served]:
    def answer(question: Sequence[str], context: Sequence[str]) -> Iterator[Row]:
        tokens = {text: export.tokenize(text) for text in {*context}}
        examples = [
            _windows(export, query, tokens[text])
            for query, text in zip(question, context, strict=True)
        ]
        rows = (window.row for windows in examples for window in windows)
        outputs = export.run(rows, "start_logits", "end_logits")
        for text, windows in zip(context, examples, strict=True):
            logits = [*itertools.islice(outputs, len(windows))]
            score, start, end = _best_span(export.about, windows, logits, tokens[text])
            yield {"score": score, "start": start, "end": end, "answer": text[start:end]}

    return {"serving_default": Served({"question": 1, "context": 1}, answer)}


def _windows(export: Export, question: str, tokens: Sequence[Token]) -> list[Window]:
    query = export.tokenize.ids(question)[: export.about["max_query_length"]]
    stride = export.about["doc_stride"]
    room = export.length - 2 - export.vocabulary.separators - len(query)
    windows = []
    for first in range(0, max(len(tokens) - room, 0) + stride, stride):
        ids = [token[0] for token in tokens[first : first + room]]
        windows.append(Window(export.frame(query, ids), first, len(ids)))
    return windows


def _max_context_windows(windows: Sequence[Window], num_tokens: int) -> np.ndarray:
    """Returns the window in which each token has the most context, as Google's code scores it.

    The first window wins a tie.
    """
    best_scores, best_windows = np.full(num_tokens, -1), np.zeros(num_tokens, int)
    for number, (_, first, size) in enumerate(windows):
        scores = 100 * np.minimum(np.arange(size), np.arange(size)[::-1]) + size
        covered = slice(first, first + size)
        best_windows[covered][scores > best_scores[covered]] = number
        best_scores[covered] = np.maximum(best_scores[covered], scores)
    return best_windows


def _top_tokens(window: Window, logits: np.ndarray, count: int) -> list[tuple[int, Any]]:
    """Returns (token index, logit) for those of the `count` best positions in the context."""
    offset = window.row.second
    return [
        (window.first + position - offset, logits[position])
        for position in np.argsort(-logits, kind="stable")[:count].tolist()
        if 0 <= position - offset < window.size
    ]


def _best_span(
    about: Mapping[str, Any],
    windows: Sequence[Window],
    outputs: Sequence[Row],
    tokens: Sequence[Token],
) -> tuple[float, int, int]:
    """Returns the score and the character offsets of the answer.

    Like Google's code, this pairs the `n_best_size` best starts and ends of each window.
    """
    best_windows = _max_context_windows(windows, len(tokens))
    spans, scores = [], []
    for number, (window, logits) in enumerate(zip(windows, outputs, strict=True)):
        starts = _top_tokens(window, logits["start_logits"], about["n_best_size"])
        ends = _top_tokens(window, logits["end_logits"], about["n_best_size"])
        for (start, start_logit), (end, end_logit) in itertools.product(starts, ends):
            if best_windows[start] == number and 0 <= end - start < about["max_answer_length"]:
                spans.append((tokens[start][1], tokens[end][2]))
                scores.append(start_logit + end_logit)

    best = int(np.argmax(scores)) if spans else None
    if about["version_2_with_negative"]:  # the null answer takes its lowest score of any window
        scores.append(min(row["start_logits"][0] + row["end_logits"][0] for row in outputs))
        spans.append((0, 0))
        if best is None or scores[-1] - scores[best] > about["null_score_diff_threshold"]:
            best = -1
    if best is None:
        return 0.0, 0, 0
    return float(softmax(np.array(scores))[best]), *spans[best]
