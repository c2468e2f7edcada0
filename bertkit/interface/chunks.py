"""Predicting a large set a chunk at a time, so that its features are never all in memory."""

import contextvars
import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np

from ..display.reporting import progress

ROWS_AT_ONCE = 2**14
Result = TypeVar("Result")
has_bar = contextvars.ContextVar("has_bar", default=False)  # so that a chunk shows none of its own


def ends_of(count: int, size: int | None = None) -> list[int]:
    return [*range(size or ROWS_AT_ONCE, count, size or ROWS_AT_ONCE), count]


def each(ends: Sequence[int], compute: Callable[[slice], Result]) -> list[Result]:
    """What `compute` gives for each of the chunks that end at these rows."""
    results, token = [], has_bar.set(len(ends) > 1)
    try:
        with progress("Predicting", ends[-1], "example", disable=len(ends) == 1) as bar:
            for start, end in itertools.pairwise([0, *ends]):
                results.append(compute(slice(start, end)))
                bar.update(end - start)
    finally:
        has_bar.reset(token)
    return results


def joined(count: int, compute: Callable[[slice], Any], size: int | None = None) -> np.ndarray:
    """One array for `count` rows, from those that `compute` gives for each chunk."""
    outputs: dict[str, np.ndarray] = {}
    each(ends_of(count, size), lambda rows: fill_rows(outputs, {"": compute(rows)}, rows, count))
    return outputs[""]


def fill_rows(
    outputs: dict[str, np.ndarray], values: Mapping[str, Any], rows: slice | np.ndarray, count: int
) -> None:
    """Puts some rows in their place among `count`. Joining them later would hold them twice."""
    size = rows.stop - rows.start if isinstance(rows, slice) else len(rows)
    for name, value in values.items():
        array = np.asarray(value)
        if name not in outputs:
            outputs[name] = np.empty((count, *array.shape[1:]), array.dtype)
        outputs[name][rows] = array[:size]
