"""A model's signatures as Python: strings in, dataclasses out.

Each predictor takes one input and gives one result, or takes lists and gives a list. A result's
`truncated` is whether some of the text was too long to be read, or None if a SavedModel does not
say.
"""

import dataclasses
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Generic, NamedTuple, TypeVar, cast, overload

import numpy as np
import tensorflow as tf

from ..data.io.inputs import line_of
from ..data.readers import labelled, tables
from ..data.tokenization.tokenizer import looks_unsegmented
from ..errors import UsageError, flag
from ..reporting import UNSEGMENTED, log, progress

Result = TypeVar("Result")
Row = dict[str, Any]
ROWS_AT_ONCE = 2**12  # encoded, and sorted by length
BYTES_AT_ONCE = 2**22  # in a batch, unless it is one text
MAX_TEXT_BYTES = 2_000_000
TOO_LONG = f"A text may have {MAX_TEXT_BYTES:,} bytes at most. Split it."


class BadInput(UsageError):
    """It knows its row, so that a command can name the line."""

    def __init__(self, name: str, row: int | None, cause: str) -> None:
        super().__init__(f"{name}{'' if row is None else f', row {row}'}: {cause}")
        self.name, self.row, self.cause = name, row, cause


class Origin(NamedTuple):
    """What it takes to score a predictor, and to tell it from others."""

    name: str | None  # of its folder, or on the hub
    size: int  # of its weights, in bytes
    task: Callable[[], Any]


class Predictor(Generic[Result]):
    """As it is, it gives the signature's outputs by name."""

    inputs: Sequence[str] = ("text", "text_pair")  # the names of its arguments
    needed = 1  # how many of them must be given
    shows_progress = False
    origin: Origin

    def __init__(
        self,
        about: Mapping[str, Any],
        signatures: Mapping[str, Any],
        batch_size: int,
        *owners: object,
    ) -> None:
        """`about` is what `saved_model.describe` gives."""
        self.signatures, self.batch_size = signatures, batch_size
        self._owners = owners  # a traced function does not keep its variables alive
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
    def __call__(self, **inputs: Any) -> Any: ...
    def __call__(self, *values: Any, **named: Any) -> Any:
        if len(values) == 1 and not named and hasattr(values[0], "columns"):
            return self(**self._columns_of(values[0]))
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
        if not self.text_columns or not named.keys() >= {*self.text_columns}:
            return named

        def join(*cells: Any) -> Any:
            if not any(np.iterable(cell) and not isinstance(cell, str) for cell in cells):
                return " ".join(str(cell) for cell in cells if not _is_gap(cell))
            if any(isinstance(cell, str) or len(cell) != len(cells[0]) for cell in cells):
                raise UsageError(f"{' and '.join(self.text_columns)} must be lists of one length.")
            return [*map(join, *cells)]

        others = {name: value for name, value in named.items() if name not in self.text_columns}
        return others | {"text": join(*(named[name] for name in self.text_columns))}

    def read(self, path: str, options: Any) -> Iterator[tuple[str, Row]]:
        """Each row of a table, as its place and its inputs, by the options of `bertkit predict`."""
        hints = tables.Hints(**options.hints())
        if self.inputs[0] != "text":
            table = tables.read_table(path, self.inputs, options.encoding, hints=hints)
            columns = {name: table.cells(table.column([name])) for name in self.inputs}
        else:
            given = options.text_column, options.text_pair_column
            named = labelled.Columns(*(given if any(given) else self.columns))
            data = labelled.read_labelled(
                path, named, options.encoding, needs_labels=False, hints=hints
            )
            if data.pairs and "text_pair" not in self.inputs:
                raise UsageError(
                    f"{path} has pairs of texts, and the model takes single ones. Name one column "
                    f"with {flag('text_column')}."
                )
            table, columns = data.table, {"text": data.texts}
            columns |= {"text_pair": data.pairs} if data.pairs else {}
        for row, line in enumerate(table.lines):
            yield line_of(table.path, line), {name: cells[row] for name, cells in columns.items()}

    def _columns_of(self, table: Any) -> Row:
        """A DataFrame's inputs are its columns of those names."""
        if self.text_columns and {*table.columns} >= {*self.text_columns}:
            return {n: table[n] for n in (*self.text_columns, "text_pair") if n in table.columns}
        if missing := [name for name in self.inputs[: self.needed] if name not in table.columns]:
            raise UsageError(
                f"This table has no column {missing[0]!r}. Rename one, or give the column itself."
            )
        return {name: table[name] for name in self.inputs if name in table.columns}

    def _signature(self, given: Row) -> str:
        for name in ("serving_default", "pair"):
            function = self.signatures.get(name)
            if function and function.structured_input_signature[1].keys() == given.keys():
                return name
        kind = "single texts" if len(given) == 2 else "pairs: give text and text_pair"
        raise UsageError(f"This model was trained on {kind}.")

    def result_of(self, row: Row) -> Result:
        """From one row of the signature's outputs."""
        return cast(Result, row)

    def _run(self, signature: str, result: Callable[[Row], Any], inputs: Row) -> Any:
        """Runs inputs of similar length together, and gives the results in the order asked."""
        function = self.signatures[signature]
        ranks = {
            name: spec.shape.rank - 1
            for name, spec in function.structured_input_signature[1].items()
        }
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
            tf.nest.flatten([c[:1000] for c in columns.values()])
        ):
            self.wants_segmented_words = False
            log.warning(UNSEGMENTED)

        def size(row: int) -> tuple[int, int]:
            values = [column[row] for column in columns.values()]
            return sum(len(v) for v in values if isinstance(v, list)), sum(
                map(len, tf.nest.flatten(values))
            )

        results: list[Any] = [None] * count
        unsaid = 0  # texts that were cut, and whose results have no place to say so
        with progress("Predicting", count, "text", disable=not self.shows_progress, delay=0) as bar:
            for rows in self._in_order_of_size(signature, count, size):
                outputs = _call(function, {n: [c[r] for r in rows] for n, c in columns.items()})
                for index, row in enumerate(rows):
                    values = {name: _decoded(array[index]) for name, array in outputs.items()}
                    is_cut, results[row] = values.pop("truncated", None), result(values)
                    if hasattr(results[row], "truncated"):
                        results[row] = dataclasses.replace(results[row], truncated=is_cut)
                    else:
                        unsaid += bool(is_cut)
                bar.update(len(rows))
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


def _call(function: Any, columns: Mapping[str, list[Any]]) -> dict[str, np.ndarray]:
    def tensor(values: list[Any]) -> tf.Tensor:
        if not isinstance(values[0], list):
            return tf.constant([*map(_encoded, values)], tf.string)
        width = max(map(len, values))
        rows = [[*map(_encoded, row), *[b""] * (width - len(row))] for row in values]
        return tf.constant(rows, tf.string, [len(rows), width])

    outputs = function(**{name: tensor(values) for name, values in columns.items()})
    arrays = {name: value.numpy() for name, value in outputs.items()}
    if any(array.dtype.kind == "f" and np.isnan(array).any() for array in arrays.values()):
        raise UsageError(
            "The model's outputs are NaN. Its weights have diverged: train it with a lower "
            "learning rate."
        )
    return arrays


def _is_gap(cell: Any) -> bool:
    """None, or one of pandas's marks for an empty cell."""
    return cell is None or type(cell).__name__ == "NAType" or cell != cell


def _encoded(text: str | bytes) -> bytes:
    return text.encode("utf-8", "replace") if isinstance(text, str) else text


def checked_texts(value: Any, name: str, row: int | None = None) -> Any:
    """A text, or lists of them, from any ordered collection."""
    if isinstance(value, str | bytes):
        if 4 * len(value) > MAX_TEXT_BYTES and len(_encoded(value)) > MAX_TEXT_BYTES:
            raise BadInput(name, row, TOO_LONG)
        return value
    if hasattr(value, "columns"):  # iterating would give its columns' names
        raise UsageError("Give one column of this table, and not all of it.")
    if isinstance(value, Mapping) or not np.iterable(value):
        cause = "It is missing. " if _is_gap(value) else ""
        raise BadInput(name, row, f"{cause}Give texts, or lists of them, not {value!r:.40}.")
    return [checked_texts(item, name, at if row is None else row) for at, item in enumerate(value)]


def _depth(value: Any) -> int:
    return 1 + max(map(_depth, value), default=0) if isinstance(value, list) else 0


def _decoded(value: Any) -> Any:
    if isinstance(value, bytes):
        return value.decode()
    if isinstance(value, np.ndarray) and value.dtype == object:
        return [_decoded(item) for item in value]
    return value.item() if isinstance(value, np.generic) else value
