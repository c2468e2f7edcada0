"""A model's signatures as Python: strings in, dataclasses out.

Each predictor takes one input and gives one result, or takes lists or rows and gives a list. A
result's `truncated` is whether some of the text was too long to be read, or None if a SavedModel
does not say.
"""

import contextlib
import dataclasses
import itertools
import logging
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, Generic, NamedTuple, TypeVar, cast, overload

import numpy as np

from .columns import Columns, Table, as_table, find_inputs, is_gap
from .errors import BadInput, UsageError

log = logging.getLogger("bertkit")
Result = TypeVar("Result")
Row = dict[str, Any]
ROWS_AT_ONCE = 2**12  # encoded, and sorted by length
BYTES_AT_ONCE = 2**22  # in a batch, unless it is one text
MAX_TEXT_BYTES = 2_000_000
TOO_LONG = f"A text may have {MAX_TEXT_BYTES:,} bytes at most. Split it."
UNSEGMENTED = (
    "This model was trained on text whose words are joined by underscores (Hà_Nội là thủ_đô), and "
    "this text has next to none. Segment it first, with VnCoreNLP's RDRSegmenter, or use a model "
    "that takes plain text, such as FacebookAI/xlm-roberta-base."
)


class Served(NamedTuple):
    """One way to call a model: it takes a list for each input, and gives each row's outputs."""

    ranks: Mapping[str, int]  # of each input: 1 if a row is a text, and 2 if it is a list of them
    call: Callable[..., Iterable[Row]]
    traced: Any = None  # the signature of TensorFlow's that it calls, if there is one


def for_texts_or_pairs(
    about: Mapping[str, Any], call: Callable[..., Iterable[Row]]
) -> dict[str, Served]:
    """Someone else's checkpoint does not say whether it takes pairs, so it is offered both."""
    texts, pairs = Served({"text": 1}, call), Served({"text": 1, "text_pair": 1}, call)
    if about.get("pairs") is None:
        return {"serving_default": texts, "pair": pairs}
    return {"serving_default": pairs if about["pairs"] else texts}


class Predictor(Generic[Result]):
    """As it is, it gives the signature's outputs by name."""

    inputs: Sequence[str] = ("text", "text_pair")  # the names of its arguments
    needed = 1  # how many of them must be given
    shows_progress = False

    def __init__(
        self,
        about: Mapping[str, Any],
        served: Mapping[str, Served],
        batch_size: int,
        origin: Any,
    ) -> None:
        """`about` has the model's settings. `origin` is for scoring it."""
        if batch_size < 1:
            raise UsageError(f"batch_size must be at least 1, not {batch_size}.")
        self.about, self.served, self.batch_size, self.origin = about, served, batch_size, origin
        self.text_columns = about.get("text_columns", ())  # that were joined, to train it
        self.columns = about.get("text_column"), about.get("text_pair_column")  # if it was told
        self.prompts = about.get("prompts", {})
        self.wants_segmented_words = about.get("segmented_words", False)  # until it has warned
        if "takes" in about:
            self.inputs, self.needed = about["takes"], len(about["takes"])

    @overload
    def __call__(self, text: str, other: str | Sequence[str] | None = None, /) -> Result: ...  # type: ignore[overload-overlap]
    @overload
    def __call__(
        self, texts: Sequence[str], others: Sequence[Any] | None = None, /
    ) -> list[Result]: ...
    @overload
    def __call__(self, row: Mapping[str, Any], /) -> Result: ...
    @overload
    def __call__(self, rows: Iterable[Mapping[str, Any]], /) -> list[Result]: ...
    @overload
    def __call__(self, **inputs: Any) -> Any: ...
    def __call__(self, *values: Any, **named: Any) -> Any:
        if len(values) == 1 and not named:
            values = ([*values[0]],) if isinstance(values[0], Iterator) else values
            if table := as_table(values[0]):
                results = self._run_table(table)
                return results[0] if isinstance(values[0], Mapping) else results
        named = self.joined(named)
        given = {
            n: v
            for n, v in (dict(zip(self.inputs, values, strict=False)) | named).items()
            if v is not None
        }
        if len(values) > len(self.inputs) or not {*self.inputs[: self.needed]} <= {*given} <= {
            *self.inputs
        }:
            raise UsageError(f"This model takes {' and '.join(self.inputs)}.")
        given = {name: given[name] for name in self.inputs if name in given}
        return self._run(self._signature(given), self.result_of, given)

    predict = __call__

    def joined(self, named: Row) -> Row:
        """The same arguments, with `text` in place of the `text_columns` if they are all there."""
        missing = [name for name in self.text_columns if name not in named]
        if len(missing) == len(self.text_columns) or (missing and "text" in named):
            return named
        if missing:
            takes = " and ".join(self.text_columns)
            raise UsageError(f"This model takes {takes}, and {missing[0]!r} is missing.")

        def join(*cells: Any) -> Any:
            if not any(np.iterable(cell) and not isinstance(cell, str) for cell in cells):
                return " ".join(str(cell) for cell in cells if not is_gap(cell))
            if any(isinstance(cell, str) or len(cell) != len(cells[0]) for cell in cells):
                raise UsageError(f"{' and '.join(self.text_columns)} must be lists of one length.")
            return [*map(join, *cells)]

        others = {name: value for name, value in named.items() if name not in self.text_columns}
        return others | {"text": join(*(named[name] for name in self.text_columns))}

    def inputs_in(self, table: Table) -> Columns:
        """The model's inputs, from the columns that training would read."""
        first, second = map(table.split, self.columns)
        pairs = bool(self.about.get("pairs"))
        return find_inputs(table, self.inputs, self.text_columns or first, second, pairs)

    def _run_table(self, table: Table) -> list[Any]:
        return cast(list[Any], self(**self.inputs_in(table)))

    def _signature(self, given: Row) -> str:
        for name in ("serving_default", "pair"):
            if name in self.served and self.served[name].ranks.keys() == given.keys():
                return name
        kind = "single texts" if len(given) == 2 else "pairs: give text and text_pair"
        raise UsageError(f"This model was trained on {kind}.")

    def result_of(self, row: Row) -> Result:
        """From one row of the signature's outputs."""
        return cast(Result, row)

    def _run(self, signature: str, result: Callable[[Row], Any], inputs: Row) -> Any:
        """Runs inputs of similar length together, and gives the results in the order asked."""
        ranks = {name: rank - 1 for name, rank in self.served[signature].ranks.items()}
        inputs = {name: checked_texts(value, name) for name, value in inputs.items()}
        single = {
            name: _depth(value) <= ranks[name] and value != [] for name, value in inputs.items()
        }
        count = max((len(value) for name, value in inputs.items() if not single[name]), default=1)
        # One context may serve a list of questions.
        columns = {
            name: [value] * count if single[name] else value for name, value in inputs.items()
        }
        for name, column in columns.items():
            needed = "a list of texts" if ranks[name] else "one text"
            if len(column) != count:
                raise UsageError(f"{name} must give each of the {count} inputs {needed}.")
            for row in (row for row, value in enumerate(column) if _depth(value) != ranks[name]):
                raise BadInput(name, row, f"It must give each of the {count} inputs {needed}.")

        if self.wants_segmented_words and looks_unsegmented(
            _flattened([c[:1000] for c in columns.values()])
        ):
            self.wants_segmented_words = False
            log.warning(UNSEGMENTED)

        def size(row: int) -> tuple[int, int]:
            values = [column[row] for column in columns.values()]
            return sum(len(v) for v in values if isinstance(v, list)), sum(
                map(len, _flattened(values))
            )

        results: list[Any] = [None] * count
        unsaid = 0  # texts that were cut, and whose results have no place to say so
        with _progress(count, self.shows_progress) as advance:
            for rows in self._in_order_of_size(signature, count, size):
                given = {name: [column[row] for row in rows] for name, column in columns.items()}
                for row, values in zip(rows, self.served[signature].call(**given), strict=True):
                    _require_numbers(values)
                    is_cut, results[row] = values.pop("truncated", None), result(values)
                    if hasattr(results[row], "truncated"):
                        results[row] = dataclasses.replace(results[row], truncated=is_cut)
                    else:
                        unsaid += bool(is_cut)
                advance(len(rows))
        if unsaid:
            log.warning(
                f"{unsaid:,} of {count:,} texts did not fit the model's max_seq_length, and only a "
                "part of each was read. Split them, or load the model with a larger one."
            )
        return results[0] if all(single.values()) else results

    def _in_order_of_size(
        self, signature: str, count: int, size: Callable[[int], tuple[int, int]]
    ) -> Iterator[list[int]]:
        """The rows of each call. `size` gives a row's texts in lists, and its bytes."""
        if count == 1:
            yield from self._batches(signature, [0], lambda row: size(row)[0])
            return
        for first in range(0, count, ROWS_AT_ONCE):
            sizes = {row: size(row) for row in range(first, min(first + ROWS_AT_ONCE, count))}
            ordered = sorted(sizes, key=sizes.__getitem__)
            for batch in self._batches(signature, ordered, lambda row: size(row)[0]):
                yield from in_batches(batch, max(BYTES_AT_ONCE // max(sizes[batch[-1]][1], 1), 1))

    def _batches(
        self, signature: str, rows: list[int], width: Callable[[int], int]
    ) -> list[list[int]]:
        """`width` gives the length of a row's list, if one of its inputs is a list of texts."""
        return in_batches(rows, self.batch_size)


def in_batches(rows: list[int], size: int) -> list[list[int]]:
    return [rows[first : first + size] for first in range(0, len(rows), size)]


@contextlib.contextmanager
def _progress(count: int, is_shown: bool) -> Iterator[Callable[[int], object]]:
    if not is_shown:
        yield lambda done: None
        return
    import tqdm

    with tqdm.tqdm(desc="Predicting", total=count, unit="text", leave=False) as bar:
        yield bar.update


def _require_numbers(row: Row) -> None:
    numbers = (value for value in row.values() if isinstance(value, float | np.ndarray))
    if any(np.isnan(value).any() for value in numbers):
        raise UsageError(
            "The model's outputs are NaN. Its weights have diverged: train it with a lower "
            "learning rate."
        )


def looks_unsegmented(texts: Iterable[str]) -> bool:
    """By their first words. In segmented Vietnamese, many have an underscore."""
    words = [*itertools.islice((word for text in texts for word in text.split(None, 1000)), 20_000)]
    return len(words) >= 8 and sum("_" in word.strip("_") for word in words) < len(words) / 100


def _flattened(value: Any) -> list[Any]:
    return (
        [own for item in value for own in _flattened(item)] if isinstance(value, list) else [value]
    )


def checked_texts(value: Any, name: str, row: int | None = None) -> Any:
    """A text, or lists of them, from any ordered collection."""
    if isinstance(value, str | bytes):
        # Half of a surrogate pair, which JSON can hold and UTF-8 cannot, becomes one "?".
        encoded = value.encode("utf-8", "replace") if isinstance(value, str) else value
        if len(encoded) > MAX_TEXT_BYTES:
            raise BadInput(name, row, TOO_LONG)
        return encoded.decode("utf-8", "replace")
    if hasattr(value, "columns"):  # iterating would give its columns' names
        raise UsageError("Give one column of this table, and not all of it.")
    if isinstance(value, Mapping) or not np.iterable(value):
        cause = "It is missing. " if is_gap(value) else ""
        raise BadInput(name, row, f"{cause}Give texts, or lists of them, not {value!r:.40}.")
    return [checked_texts(item, name, at if row is None else row) for at, item in enumerate(value)]


def _depth(value: Any) -> int:
    return 1 + max(map(_depth, value), default=0) if isinstance(value, list) else 0
