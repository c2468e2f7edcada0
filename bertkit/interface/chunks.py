"""Predicts a large data set in chunks, so that its features are never all in memory."""

import contextvars
import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np

from ..display.reporting import progress

ROWS_AT_ONCE = 2**14
Result = TypeVar("Result")
# True while a progress bar covers all chunks, so that a single chunk does not show another.
has_bar = contextvars.ContextVar("has_bar", default=False)


def ends_of(count: int, size: int | None = None) -> list[int]:
    """Returns the end of each chunk, when `count` rows are split into chunks of `size`."""
    size = size or ROWS_AT_ONCE
    return [*range(size, count, size), count]


def map_chunks(ends: Sequence[int], compute: Callable[[slice], Result]) -> list[Result]:
    """Calls `compute` on each of the chunks that end at these rows, and returns the results."""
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
    """Calls `compute` on each chunk of `count` rows, and returns the results as one array."""
    outputs: dict[str, np.ndarray] = {}
    map_chunks(
        ends_of(count, size), lambda rows: fill_rows(outputs, {"": compute(rows)}, rows, count)
    )
    return outputs[""]


def fill_rows(
    outputs: dict[str, np.ndarray], values: Mapping[str, Any], rows: slice | np.ndarray, count: int
) -> None:
    """Writes `values` at `rows` of the `outputs`, which are allocated with `count` rows if needed.

    Concatenating the chunks at the end would take twice the memory.
    """
    size = rows.stop - rows.start if isinstance(rows, slice) else len(rows)
    for name, value in values.items():
        array = np.asarray(value)
        if name not in outputs:
            outputs[name] = np.empty((count, *array.shape[1:]), array.dtype)
        outputs[name][rows] = array[:size]
