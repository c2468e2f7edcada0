"""The base class of the predictors, which take strings and return dataclasses."""

import contextlib
import dataclasses
import itertools
import logging
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, Generic, NamedTuple, Self, TypeVar, cast, overload

import numpy as np

from . import pickling
from .columns import Columns, Table, as_table, find_inputs, is_gap
from .errors import BadInput, UsageError

log = logging.getLogger("bertkit")
Result = TypeVar("Result")
Row = dict[str, Any]
ROWS_AT_ONCE = 2**12  # this many rows are sorted by length together
BYTES_AT_ONCE = 2**22  # the limit for a batch of more than one text
MAX_TEXT_BYTES = 2_000_000
TOO_LONG = f"A text may have {MAX_TEXT_BYTES:,} bytes at most. Split it into shorter texts."
UNSEGMENTED = (
    "This model was trained on text whose words are joined by underscores (Hà_Nội là thủ_đô), but "
    "this text has almost none. Segment it first, with VnCoreNLP's RDRSegmenter, or use a model "
    "that takes plain text, such as FacebookAI/xlm-roberta-base."
)


class Served(NamedTuple):
    """One signature of a model. `call` takes a list for each input, and yields rows of outputs."""

    ranks: Mapping[str, int]  # for each input: 1 if a row is a text, 2 if it is a list of texts
    call: Callable[..., Iterable[Row]]
    traced: Any = None  # the TensorFlow signature behind `call`, if there is one


def for_texts_or_pairs(
    about: Mapping[str, Any], call: Callable[..., Iterable[Row]]
) -> dict[str, Served]:
    """Returns the signature for single texts or for pairs, depending on how the model was trained.

    A third-party checkpoint does not record which it takes, so it gets both signatures.
    """
    texts, pairs = Served({"text": 1}, call), Served({"text": 1, "text_pair": 1}, call)
    if about.get("pairs") is None:
        return {"serving_default": texts, "pair": pairs}
    return {"serving_default": pairs if about["pairs"] else texts}


class Predictor(Generic[Result]):
    """A model that is ready to predict. `bertkit.load` returns the subclass for the model's task.

    Call it with one input to get one result, or with a list or a table to get a list of results.
    Several threads may call a predictor at once, and it can be pickled. The base class is used for
    custom heads, and its result is a dict of the model's outputs by name.

    Attributes:
        inputs: The names of the arguments, in positional order.
        about: The settings that the model was saved with, such as `max_seq_length`.
        batch_size: The number of inputs that are passed to the model together.
    """

    inputs: Sequence[str] = ("text", "text_pair")
    needed = 1  # how many of `inputs` are required
    shows_progress = False
    packed: pickling.Packed | None = None  # what it was unpickled from

    def __init__(
        self,
        about: Mapping[str, Any],
        served: Mapping[str, Served],
        batch_size: int,
        origin: Any,
    ) -> None:
        """`served` has the signatures by name. `bertkit.evaluate` scores the model via `origin`."""
        require_batch_size(batch_size)
        self.about, self.served, self.batch_size, self.origin = about, served, batch_size, origin
        self.text_columns = about.get("text_columns", ())  # joined into one text for training
        # The columns that were named for training, or None where they were detected.
        self.columns = about.get("text_column"), about.get("text_pair_column")
        self.prompts = about.get("prompts", {})
        self.wants_segmented_words = about.get("segmented_words", False)  # reset by the warning
        if "takes" in about:
            self.inputs, self.needed = about["takes"], len(about["takes"])

    def __reduce__(self) -> tuple[Any, ...]:
        return pickling.reduce(self)

    def __copy__(self) -> Self:
        copied = object.__new__(type(self))
        vars(copied).update(vars(self))
        return copied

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
        """Runs the model. `predict` is another name for this method.

        Args:
            *values: The model's inputs, in the order of `inputs`. Each is a string, or a sequence
                of strings such as a list or a pandas Series. A single string that is passed with
                a sequence is used for every item. Alternatively, pass one row as a dict, or a
                table as a list of dicts, a pandas DataFrame or a Hugging Face Dataset. The model
                then reads the same columns as in training.
            **named: The same inputs by name. A model that was trained on several joined columns
                also accepts each of those columns by name.

        Returns:
            One result for a single input or a dict. Otherwise, a list of results in input order.

        Raises:
            ValueError: If an input is missing, is not text, or is longer than 2,000,000 bytes.
        """
        if len(values) == 1 and not named:
            if isinstance(values[0], Iterator):
                values = (list(values[0]),)
            if table := as_table(values[0]):
                results = self._run_table(table)
                return results[0] if isinstance(values[0], Mapping) else results
        inputs = self._bind(values, self._join_text_columns(named))
        return self._run(self._signature(inputs), self.result_of, inputs)

    predict = __call__

    def result_of(self, row: Row) -> Result:
        """Converts the model's outputs for one input to a result. Override it in a custom task.

        Args:
            row: The signature's outputs for that input, by name.

        Returns:
            The result. If it is a dataclass with a `truncated` field, that field is set for you.
        """
        return cast(Result, row)

    def inputs_in(self, table: Table) -> Columns:
        """Selects the model's inputs from a table, using the columns that training would read.

        Args:
            table: The rows, as a `bertkit.runtime.columns.Table`.

        Returns:
            A list of cells for each input, by the input's name.
        """
        first, second = map(table.split, self.columns)
        pairs = bool(self.about.get("pairs"))
        return find_inputs(table, self.inputs, self.text_columns or first, second, pairs)

    def _bind(self, values: Sequence[Any], named: Row) -> Row:
        """Returns the arguments by name, in the order of `inputs`, without those that are None."""
        arguments = dict(zip(self.inputs, values, strict=False)) | named
        names = {name for name, value in arguments.items() if value is not None}
        is_complete = names.issuperset(self.inputs[: self.needed])
        if len(values) > len(self.inputs) or not is_complete or not names.issubset(self.inputs):
            raise UsageError(f"This model takes {' and '.join(self.inputs)}.")
        return {name: arguments[name] for name in self.inputs if name in names}

    def _join_text_columns(self, named: Row) -> Row:
        """Replaces the arguments that are named in `text_columns` with a single `text`."""
        missing = [name for name in self.text_columns if name not in named]
        if len(missing) == len(self.text_columns) or (missing and "text" in named):
            return named
        if missing:
            expected = " and ".join(self.text_columns)
            raise UsageError(f"This model takes {expected}, but {missing[0]!r} is missing.")
        others = {name: value for name, value in named.items() if name not in self.text_columns}
        return others | {"text": self._join(*(named[name] for name in self.text_columns))}

    def _join(self, *cells: Any) -> Any:
        """Joins cells with spaces. Lists of cells are joined item by item."""
        if not any(np.iterable(cell) and not isinstance(cell, str) for cell in cells):
            return " ".join(str(cell) for cell in cells if not is_gap(cell))
        if any(isinstance(cell, str) or len(cell) != len(cells[0]) for cell in cells):
            raise UsageError(f"{' and '.join(self.text_columns)} must be lists of equal length.")
        return [*map(self._join, *cells)]

    def _run_table(self, table: Table) -> list[Any]:
        return cast(list[Any], self(**self.inputs_in(table)))

    def _signature(self, inputs: Row) -> str:
        """Returns the name of the signature that takes exactly these inputs."""
        for name in ("serving_default", "pair"):
            if name in self.served and self.served[name].ranks.keys() == inputs.keys():
                return name
        if len(inputs) == 2:
            raise UsageError("This model was trained on single texts. Pass only one text.")
        raise UsageError("This model was trained on pairs. Pass both text and text_pair.")

    def _run(self, signature: str, to_result: Callable[[Row], Any], inputs: Row) -> Any:
        """Runs inputs of similar length together, and returns the results in input order."""
        served = self.served[signature]
        columns, count, is_single = _as_columns(inputs, served.ranks)
        if self.wants_segmented_words:
            self._warn_if_unsegmented(columns)

        results: list[Any] = [None] * count
        unreported = 0  # truncated texts whose results have no `truncated` field
        with _progress(count, self.shows_progress) as advance:
            for rows in self._sorted_batches(signature, columns, count):
                batch = {name: [column[row] for row in rows] for name, column in columns.items()}
                for row, outputs in zip(rows, served.call(**batch), strict=True):
                    _require_no_nan(outputs)
                    truncated = outputs.pop("truncated", None)
                    result = to_result(outputs)
                    if hasattr(result, "truncated"):
                        result = dataclasses.replace(result, truncated=truncated)
                    elif truncated:
                        unreported += 1
                    results[row] = result
                advance(len(rows))
        if unreported:
            log.warning(
                f"{unreported:,} of {count:,} texts did not fit the model's max_seq_length, and "
                "were truncated. Split them, or load the model with a larger max_seq_length."
            )
        return results[0] if is_single else results

    def _warn_if_unsegmented(self, columns: Columns) -> None:
        if looks_unsegmented(_flattened([column[:1000] for column in columns.values()])):
            self.wants_segmented_words = False
            log.warning(UNSEGMENTED)

    def _sorted_batches(self, signature: str, columns: Columns, count: int) -> Iterator[list[int]]:
        """Yields the row numbers of each batch. Rows of similar size share a batch."""

        def width(row: int) -> int:
            cells = (column[row] for column in columns.values())
            return sum(len(cell) for cell in cells if isinstance(cell, list))

        def length(row: int) -> int:
            return sum(map(len, _flattened([column[row] for column in columns.values()])))

        if count == 1:
            yield from self._batches(signature, [0], width)
            return
        for first in range(0, count, ROWS_AT_ONCE):
            rows = range(first, min(first + ROWS_AT_ONCE, count))
            sizes = {row: (width(row), length(row)) for row in rows}
            for batch in self._batches(signature, sorted(rows, key=sizes.__getitem__), width):
                _, longest = sizes[batch[-1]]
                yield from in_batches(batch, max(BYTES_AT_ONCE // max(longest, 1), 1))

    def _batches(
        self, signature: str, rows: list[int], width: Callable[[int], int]
    ) -> list[list[int]]:
        """Splits sorted rows into batches. `width` counts the texts in a row's list inputs."""
        return in_batches(rows, self.batch_size)


def require_batch_size(batch_size: int) -> None:
    if batch_size < 1:
        raise UsageError(f"batch_size must be at least 1, not {batch_size}.")


def in_batches(rows: list[int], size: int) -> list[list[int]]:
    return [rows[first : first + size] for first in range(0, len(rows), size)]


def _as_columns(inputs: Row, ranks: Mapping[str, int]) -> tuple[Columns, int, bool]:
    """Returns a list for each input, the number of rows, and whether no input was a batch.

    A single value is repeated for every row, so one context can serve a list of questions.
    """
    values = {name: checked_texts(value, name) for name, value in inputs.items()}
    batched = {name for name, value in values.items() if value == [] or _rank(value) >= ranks[name]}
    count = max((len(values[name]) for name in batched), default=1)
    columns = {}
    for name, value in values.items():
        columns[name] = value if name in batched else [value] * count
        _require_shape(name, columns[name], count, ranks[name] - 1)
    return columns, count, not batched


def _require_shape(name: str, column: list[Any], count: int, cell_rank: int) -> None:
    expected = "a list of texts" if cell_rank else "one text"
    if len(column) != count:
        raise UsageError(f"{name} must have {expected} for each of the {count} inputs.")
    for row, cell in enumerate(column):
        if _rank(cell) != cell_rank:
            raise BadInput(name, row, f"Expected {expected} for each of the {count} inputs.")


@contextlib.contextmanager
def _progress(count: int, is_shown: bool) -> Iterator[Callable[[int], object]]:
    if not is_shown:
        yield lambda done: None
        return
    import tqdm

    with tqdm.tqdm(desc="Predicting", total=count, unit="text", leave=False) as bar:
        yield bar.update


def _require_no_nan(outputs: Row) -> None:
    numbers = (value for value in outputs.values() if isinstance(value, float | np.ndarray))
    if any(np.isnan(value).any() for value in numbers):
        raise UsageError(
            "The model's outputs are NaN, because its training diverged. Train it again with a "
            "lower learning rate."
        )


def looks_unsegmented(texts: Iterable[str]) -> bool:
    """Whether under 1% of the first words have an underscore. Segmented Vietnamese has many."""
    words = [*itertools.islice((word for text in texts for word in text.split(None, 1000)), 20_000)]
    return len(words) >= 8 and sum("_" in word.strip("_") for word in words) < len(words) / 100


def _flattened(value: Any) -> list[Any]:
    if not isinstance(value, list):
        return [value]
    return [text for item in value for text in _flattened(item)]


def checked_texts(value: Any, name: str, row: int | None = None) -> Any:
    """Converts a text to `str`, and any ordered collection of texts to nested lists of `str`."""
    if isinstance(value, str | bytes):
        # A lone surrogate, which JSON can hold but UTF-8 cannot, becomes one "?".
        encoded = value.encode("utf-8", "replace") if isinstance(value, str) else value
        if len(encoded) > MAX_TEXT_BYTES:
            raise BadInput(name, row, TOO_LONG)
        return encoded.decode("utf-8", "replace")
    if hasattr(value, "columns"):  # iterating over a DataFrame would yield its column names
        raise UsageError("Pass one column of this table, not the whole table.")
    if isinstance(value, Mapping) or not np.iterable(value):
        cause = "It is missing. " if is_gap(value) else ""
        raise BadInput(name, row, f"{cause}Pass a text or a list of texts, not {value!r:.40}.")
    return [checked_texts(item, name, i if row is None else row) for i, item in enumerate(value)]


def _rank(value: Any) -> int:
    """Returns 0 for a text, 1 for a list of texts, and so on."""
    return 1 + max(map(_rank, value), default=0) if isinstance(value, list) else 0
