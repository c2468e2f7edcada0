"""Counts the texts that are truncated because they are too long for a model.

Sentences with entities and the contexts of questions are read in sliding windows, and pre-training
records are created at the right length, so none of those is ever truncated.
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
from ..runtime.embedding import prompt_name, without_prompt

SCORE = "truncated"  # the name of the count in a report's metrics
TEXTS_AT_ONCE = 256  # limits memory, since all windows of these texts are encoded together


class Cut(NamedTuple):
    which: np.ndarray  # [texts] of bool: whether the text is truncated
    unit: str = "texts"  # what the warning calls them
    limit: str = "max_seq_length"  # the setting that truncates them


def report(task: Task, data: Any, model: str, path: object) -> dict[str, int]:
    """Warns if any text is truncated, and returns the count as an entry for the scores."""
    is_cut, unit, limit = find(data, task)
    count = int(is_cut.sum())
    if not count:
        return {}
    log.warning(
        f"{model}: {count:,} of {len(is_cut):,} {unit} in {path} did not fit the model's {limit} "
        "and were truncated, so the model read only part of them."
    )
    return {SCORE: count}


@functools.singledispatch
def find(data: Any, task: Task) -> Cut:
    """Finds the truncated texts. Each kind of data that can be truncated registers a function."""
    return Cut(np.zeros(0, bool))


@find.register
def _find_in_labelled(data: Labelled, task: Task) -> Cut:
    names = task.settings.keys() & long_texts.Reading._fields
    reading = long_texts.Reading(**{name: task.settings[name] for name in names})

    def are_cut(rows: slice) -> Any:
        pairs = data.pairs and data.pairs[rows]
        return long_texts.encode(task.tokenizer, data.texts[rows], pairs, reading).lost > 0

    limit = "max_windows" if reading.long_texts == "windows" else "max_seq_length"
    return Cut(_in_chunks(len(data), are_cut), "pairs of texts" if data.pairs else "texts", limit)


@find.register
def _find_in_choices(data: Choices, task: Task) -> Cut:
    """A row counts as truncated if its context is too long together with any of its endings."""
    contexts, endings = [], []
    for context, choices in zip(data.texts, data.endings, strict=True):
        contexts += [context] * len(choices)
        endings += list(choices)
    is_cut = _are_too_long(task, contexts, endings).reshape(len(data), -1)  # [rows, endings]
    return Cut(np.asarray(is_cut.any(1)), "rows")


@find.register
def _find_in_questions(data: Questions, task: Task) -> Cut:
    def are_cut(rows: slice) -> Any:
        ids = task.tokenizer([question.text for question in data.questions[rows]]).ids
        return ragged.differences(ids.row_splits) > task.settings["max_query_length"]

    return Cut(_in_chunks(len(data), are_cut), "questions", "max_query_length")


@find.register
def _find_in_pairs(data: Pairs, task: Task) -> Cut:
    """Counts each distinct text once. Its length includes the embedding model's prompt."""
    queries = [row.query for row in data.rows]
    passages = data.passages()
    if data.has_scores:
        texts_by_role = {"text": queries + passages}
    else:
        texts_by_role = {"query": queries, "passage": passages}
    modules = task.info.modules
    prompted: list[str] = []
    for role, texts in texts_by_role.items():
        prompt = modules.prompt(prompt_name(modules.prompts, role))
        prompted += [
            prompt + t for t in without_prompt(dict.fromkeys(texts), modules.prompts, role)
        ]
    return Cut(_are_too_long(task, prompted, None))


def _are_too_long(task: Task, texts: list[str], pairs: list[str] | None) -> np.ndarray:
    def are_cut(rows: slice) -> Any:
        second_texts = pairs[rows] if pairs else None
        _, is_cut = classification.encode(task.tokenizer, texts[rows], second_texts, task.length)
        return is_cut

    return _in_chunks(len(texts), are_cut)


def _in_chunks(count: int, compute: Callable[[slice], Any]) -> np.ndarray:
    starts = range(0, count, TEXTS_AT_ONCE)
    return np.concatenate([compute(slice(start, start + TEXTS_AT_ONCE)) for start in starts])
