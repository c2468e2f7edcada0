"""How many of a file's texts a model reads only in part.

Entities and the contexts of questions are read in windows, and records are made to fit, so none of
those is ever cut.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ..data.features import classification, long_texts
from ..data.io import ragged
from ..data.readers.labelled import Labelled
from ..data.readers.squad import Questions
from ..data.readers.swag import Choices
from ..data.readers.text_pairs import Pairs
from ..display.reporting import log
from ..interface import Task
from ..runtime.embedding import prompt_name

SCORE = "truncated"  # its name among a report's metrics
TEXTS_AT_ONCE = 256  # all of whose windows are in memory together


class Cut(NamedTuple):
    which: np.ndarray  # whether each text is cut
    unit: str = "texts"
    limit: str = "max_seq_length"  # the setting that cuts them


def report(task: Task, data: Any, model: str, path: object) -> dict[str, int]:
    """Warns if any text is cut, and returns the count as an entry of the scores."""
    which, unit, limit = find(data, task)
    if not (count := int(which.sum())):
        return {}
    log.warning(
        f"{model}: {count:,} of {len(which):,} {unit} in {path} did not fit its {limit} and were "
        "cut, so only a part of each was read."
    )
    return {SCORE: count}


@functools.singledispatch
def find(data: Any, task: Task) -> Cut:
    return Cut(np.zeros(0, bool))


@find.register
def _of_texts(data: Labelled, task: Task) -> Cut:
    names = task.settings.keys() & long_texts.Reading._fields
    reading = long_texts.Reading(**{name: task.settings[name] for name in names})

    def are_cut(some: slice) -> Any:
        pairs = data.pairs and data.pairs[some]
        return long_texts.encode(task.tokenizer, data.texts[some], pairs, reading).lost > 0

    limit = "max_windows" if reading.long_texts == "windows" else "max_seq_length"
    return Cut(_in_chunks(len(data), are_cut), "pairs of texts" if data.pairs else "texts", limit)


@find.register
def _of_choices(data: Choices, task: Task) -> Cut:
    """A row is cut if it is with any of its endings."""
    contexts = [text for text, own in zip(data.texts, data.endings, strict=True) for _ in own]
    endings = [ending for own in data.endings for ending in own]
    by_ending = _are_too_long(task, contexts, endings).reshape(len(data), -1)
    return Cut(np.asarray(by_ending.any(1)), "rows")


@find.register
def _of_questions(data: Questions, task: Task) -> Cut:
    def are_cut(some: slice) -> Any:
        ids = task.tokenizer([question.text for question in data.questions[some]]).ids
        return ragged.differences(ids.row_splits) > task.settings["max_query_length"]

    return Cut(_in_chunks(len(data), are_cut), "questions", "max_query_length")


@find.register
def _of_embedded(data: Pairs, task: Task) -> Cut:
    """Each distinct text is counted once, with its prompt."""
    queries = [row.query for row in data.rows]
    passages = [*data.corpus, *(t for row in data.rows for t in (row.passage, *row.negatives))]
    by_role = {"query": queries, "passage": passages}
    if data.has_scores:
        by_role = {"text": queries + passages}
    modules, texts = getattr(task.model, "modules", None), list[str]()
    for role, own in by_role.items():
        prompt = modules.prompt(prompt_name(modules.prompts, role)) if modules else ""
        texts += [prompt + text for text in dict.fromkeys(own)]
    return Cut(_are_too_long(task, texts, None))


def _are_too_long(task: Task, texts: list[str], pairs: list[str] | None) -> np.ndarray:
    def are_cut(some: slice) -> Any:
        second = pairs[some] if pairs else None
        return classification.encode(task.tokenizer, texts[some], second, task.length)[1]

    return _in_chunks(len(texts), are_cut)


def _in_chunks(count: int, compute: Callable[[slice], Any]) -> np.ndarray:
    firsts = range(0, count, TEXTS_AT_ONCE)
    return np.concatenate([compute(slice(first, first + TEXTS_AT_ONCE)) for first in firsts])
