"""Scoring a file of any size into another file, in a job that can be killed and run again."""

import contextlib
import copy
import dataclasses
import hashlib
import itertools
import json
import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import filelock
import tqdm

from . import lines
from .columns import Table
from .embedding import SentenceEmbedder
from .errors import BadInput, UsageError
from .predictor import Predictor, Row
from .table_streams import SEPARATORS, Record, Source, format_rows

# Progress is saved after each chunk. A rerun forms the same chunks, and so gets the same numbers.
CHUNK_ROWS, CHUNK_CHARACTERS = 1024, 2**22
PROBED_ROWS = 64  # whose results show whether a rerun has the same model
ERROR = "error"
UNDECODED = re.compile("[\udc80-\udcff]")  # stands for a byte that the encoding does not allow
Outcome = Row | str  # a result's fields, or why there is none


@dataclasses.dataclass
class Progress:
    job: str  # a digest of the input, the model and the columns
    rows: int = 0
    size: int = 0  # of the output, in bytes
    errors: int = 0
    first_error: str = ""


def require_paths(input_file: str, output_file: str) -> None:
    """Call this before the model is loaded."""
    if not os.path.isfile(input_file):
        raise UsageError(f"{input_file} is not a local file. Check --input_file.")
    if Path(output_file).suffix.lower() not in SEPARATORS or "://" in output_file:
        raise UsageError(f"--output_file must be a local {' or '.join(SEPARATORS)} file.")
    if os.path.lexists(output_file):
        raise UsageError(
            f"{output_file} already exists. Remove it, or choose another --output_file."
        )


def score_file(
    predictor: Predictor[Any],
    input_file: str,
    output_file: str,
    predict: Callable[..., Sequence[Any]] | None = None,
    *,
    text_column: str | None = None,
    text_pair_column: str | None = None,
    **reading: Any,
) -> None:
    """Writes each row with its result. `predict` replaces a call of the predictor."""
    if text_column or text_pair_column:
        predictor = copy.copy(predictor)
        predictor.columns, predictor.text_columns = (text_column, text_pair_column), ()
    source = Source(input_file, predictor, **reading)
    usual = predictor.vectors if isinstance(predictor, SentenceEmbedder) else predictor
    scorer = _Scorer(source, predict or usual)
    table = Table(dict.fromkeys(scorer.header, ()), input_file)
    for name in [*table.split(text_column), *table.split(text_pair_column)]:
        table.cells(name)  # since a predictor would fall back on a column named "text"
    partial, saved = Path(f"{output_file}.partial"), Path(f"{output_file}.progress")
    separator = SEPARATORS[Path(output_file).suffix.lower()]
    partial.parent.mkdir(parents=True, exist_ok=True)
    with _alone(output_file):
        progress = _earlier_progress(saved, partial, scorer.digest)
        _save(progress, saved)
        with (
            partial.open("ab") as file,
            tqdm.tqdm(
                desc="Predicting",
                total=scorer.count,
                initial=progress.rows,
                unit="row",
                mininterval=0.1 if sys.stderr.isatty() else 30,
            ) as bar,
        ):
            file.truncate(progress.size)
            if separator and not progress.rows:
                names = {name: name for name in scorer.header}
                file.write(format_rows(scorer.header, [names], separator))
            for chunk in _chunks(itertools.islice(source.records(), progress.rows, None)):
                file.write(format_rows(scorer.header, scorer.rows(chunk, progress), separator))
                file.flush()
                os.fsync(file.fileno())
                progress.rows, progress.size = progress.rows + len(chunk), file.tell()
                _save(progress, saved)
                bar.update(len(chunk))
        partial.rename(output_file)
        saved.unlink()
    print(f"Wrote {progress.rows:,} rows to {output_file}.", file=sys.stderr)
    if progress.errors:
        print(
            f"Warning: {progress.errors:,} of them could not be scored, and the column "
            f"{scorer.names[ERROR]!r} says why. The first is {progress.first_error:.300}",
            file=sys.stderr,
        )


class _Scorer:
    """Making this reads the whole file once, so that a broken one is refused before the job."""

    def __init__(self, source: Source, predict: Callable[..., Sequence[Any]]) -> None:
        self._source, self._predict, self.count = source, predict, 0
        self._columns: dict[str, None] = {}
        for record in source.records():
            self._columns |= dict.fromkeys(record.cells)
            self.count += 1
        if not self.count:
            raise UsageError(f"{source.path} has no rows. Check --input_file.")
        source.predictor.inputs_in(Table(dict.fromkeys(self._columns, ()), source.path))
        first = self._first_result()
        self.names = {name: self._free_name(name) for name in [*first, ERROR]}
        self.header = [*self._columns, *self.names.values()]
        with open(source.path, "rb") as file:
            digest = hashlib.file_digest(file, "sha256")
        probe = self._outcomes([*itertools.islice(source.records(), PROBED_ROWS)])
        facts = source.encoding, source.quotes, source.predictor.about, self.header, first, probe
        digest.update(ascii(lines.as_json(facts)).encode())
        self.digest = digest.hexdigest()

    def _first_result(self) -> Row:
        errors: list[str] = []
        for record in self._source.records():
            (outcome,) = self._outcomes([record])
            if not isinstance(outcome, str):
                return outcome
            errors = errors or [f"line {record.line}: {outcome}"]
        raise UsageError(f"No row of {self._source.path} can be scored. The first is {errors[0]}")

    def _free_name(self, name: str) -> str:
        is_taken = Table(dict.fromkeys(self._columns, ())).find(name)
        return self._free_name(f"predicted_{name}") if is_taken else name

    def rows(self, records: Sequence[Record], progress: Progress) -> Iterator[Row]:
        """Yields the rows to write, and counts their errors in `progress`."""
        for record, outcome in zip(records, self._outcomes(records), strict=True):
            if isinstance(outcome, str):
                progress.errors += 1
                progress.first_error = progress.first_error or f"line {record.line}: {outcome}"
                outcome = {ERROR: outcome}
            yield record.cells | {self.names[name]: value for name, value in outcome.items()}

    def _outcomes(self, records: Sequence[Record]) -> list[Outcome]:
        """Rows that fail together are halved, until the bad ones are alone."""
        try:
            return [*map(_fields, self._predict(**self._inputs(records)))]
        except UsageError as error:
            if len(records) == 1:
                return [
                    f"{error.name}: {error.cause}" if isinstance(error, BadInput) else str(error)
                ]
        half = len(records) // 2
        return self._outcomes(records[:half]) + self._outcomes(records[half:])

    def _inputs(self, records: Sequence[Record]) -> dict[str, list[Any]]:
        if error := max(record.error for record in records):
            raise UsageError(error)
        names = dict.fromkeys(name for record in records for name in record.cells)
        columns = {name: [record.cells.get(name) for record in records] for name in names}
        for name, cells in columns.items():
            if any(isinstance(cell, str) and UNDECODED.search(cell) for cell in cells):
                raise BadInput(name, None, f"It is not {self._source.encoding}. Give --encoding.")
        inputs = self._source.predictor.inputs_in(Table(columns, "It"))
        for name, cells in inputs.items():
            if any(isinstance(cell, str) and not cell.strip() for cell in cells):
                raise BadInput(name, None, "It is empty.")
        return inputs


def _fields(result: Any) -> Row:
    if dataclasses.is_dataclass(result):
        return {name: value for name, value in vars(result).items() if value is not None}
    return result if isinstance(result, dict) else {"prediction": result}


def _chunks(records: Iterable[Record]) -> Iterator[list[Record]]:
    chunk, size = list[Record](), 0
    for record in records:
        chunk.append(record)
        size += sum(len(cell) for cell in record.cells.values() if isinstance(cell, str))
        if len(chunk) == CHUNK_ROWS or size > CHUNK_CHARACTERS:
            yield chunk
            chunk, size = [], 0
    if chunk:
        yield chunk


@contextlib.contextmanager
def _alone(output_file: str) -> Iterator[None]:
    lock = filelock.FileLock(f"{output_file}.lock", timeout=0)
    try:
        with lock:
            yield
    except filelock.Timeout:
        raise UsageError(
            f"Another job is writing {output_file}. Wait for it, or stop it."
        ) from None
    Path(lock.lock_file).unlink(missing_ok=True)


def _earlier_progress(saved: Path, partial: Path, job: str) -> Progress:
    if not saved.exists() and not partial.exists():
        return Progress(job)
    with contextlib.suppress(FileNotFoundError, TypeError, ValueError):
        progress = Progress(**json.loads(saved.read_bytes()))
        if progress.job == job and (not progress.size or partial.stat().st_size >= progress.size):
            print(f"Continuing after {progress.rows:,} rows.", file=sys.stderr)
            return progress
    raise UsageError(
        f"{partial} was begun with another input, model or processor, or is damaged. To start "
        f"again, remove it and {saved}."
    )


def _save(progress: Progress, path: Path) -> None:
    (draft := Path(f"{path}.new")).write_text(json.dumps(vars(progress)))
    draft.replace(path)
