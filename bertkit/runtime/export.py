"""Opens an export's folder: its settings, its tokenizer and its model."""

import functools
import importlib
import json
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Self, TypeVar

import numpy as np

from . import checksums, migrations, vocabulary
from .engines import ENGINES
from .errors import UsageError
from .pickling import Packed
from .tokenizer import Tokenizer

ABOUT_FILE, FORMAT_VERSION = "bertkit.json", 4
TOKENS_AT_ONCE = 4096  # sorted by length together, with their outputs in memory at once
TOKENS_IN_A_BATCH = 1024  # including padding. Larger batches do not fit in the CPU's cache.
INPUTS = ("input_ids", "input_mask", "segment_ids")
T = TypeVar("T")


class Framed(NamedTuple):
    """One row of the model's input."""

    ids: list[int]
    second: int  # where segment B begins


def read_about(folder: str) -> dict[str, Any]:
    """Returns the folder's bertkit.json, or an empty dict if the folder holds no export."""
    try:
        about = json.loads(Path(folder, ABOUT_FILE).read_bytes())
    except (FileNotFoundError, NotADirectoryError):
        return {}
    except ValueError:
        raise checksums.damaged(folder, f"{ABOUT_FILE} is cut short, or is not JSON") from None
    return checked_about(about, folder)


def checked_about(about: Any, folder: str) -> dict[str, Any]:
    """Returns a parsed bertkit.json, or an empty dict if it does not describe an export."""
    if not isinstance(about, dict) or not isinstance(about.get("export_version"), int):
        if isinstance(about, dict) and "is_whole" in about:
            raise checksums.damaged(folder, f"{ABOUT_FILE} has no export_version")
        return {}
    if about["export_version"] > FORMAT_VERSION:
        raise UsageError(f"{folder} was written by a newer bertkit. Upgrade bertkit to open it.")
    return about


class Export:
    """An opened export. `about` is its bertkit.json, which includes the model's settings."""

    def __init__(self, folder: str, about: Mapping[str, Any]) -> None:
        self.name, self.folder, self.about = folder, os.path.abspath(folder), about
        file, engine = ENGINES[about["format"]]
        self.config = json.loads(Path(folder, "config.json").read_bytes())
        self.vocabulary = vocabulary.read(Path(folder))
        self.tokenize = Tokenizer(self.vocabulary)
        self.length: int = about["max_seq_length"]
        self.size = sum(path.stat().st_size for path in Path(folder).glob(f"{file}*"))
        self.engine = engine(migrations.model_file(os.path.join(folder, file), about), about)

    def pack(self) -> Packed:
        if read_about(self.folder) != self.about:
            raise UsageError(
                f"{self.name} has changed, or is remote. Load a local copy to pickle it."
            )
        # bertkit's own `load` also opens the exports of custom tasks.
        package = importlib.import_module(__name__.partition(".")[0])
        return Packed.of(self.folder, package.load, [ABOUT_FILE, *self.about.get("files", ())])

    def count_tokens(self, texts: Sequence[str]) -> list[int]:
        return [len(self.encode(text)[0].ids) for text in texts]

    @classmethod
    def open(cls, folder: str, name: str | None = None) -> Self:
        """Verifies and opens a folder. If it is a local copy, `name` is the original's path."""
        if not (about := read_about(folder)):
            raise UsageError(
                f"{name or folder} holds no export: it has no {ABOUT_FILE}. Check the path, or "
                "make one with `bertkit export`."
            )
        checksums.require_intact(folder, about, name or folder)
        try:
            export = cls(folder, about)
        except (MemoryError, UsageError):
            raise
        except Exception as error:  # each runtime raises its own exception types
            if isinstance(error.__cause__, KeyboardInterrupt):  # during the runtime's import
                raise error.__cause__ from None
            cause = " ".join(str(error).split())
            raise UsageError(
                f"The export {name or folder} cannot be opened ({cause:.200}). Upgrade its "
                "runtime, or export the model again."
            ) from None
        export.name = name or folder
        return export

    def frame(self, first: Sequence[int], second: Sequence[int] = ()) -> Framed:
        """Returns [CLS] A [SEP] B [SEP], or [CLS] A [SEP] if B is empty."""
        special, between = self.vocabulary.special, self.vocabulary.separators
        ids = [special["cls"], *first, special["sep"]]
        if not second:
            return Framed(ids, len(ids))
        ids += [special["sep"]] * (between - 1)
        return Framed([*ids, *second, special["sep"]], len(ids))

    def shares(self, first: int, second: int) -> tuple[int, int]:
        """Returns the lengths of A and B after truncating the longer one first, and B on a tie."""
        room = self.length - 2 - (self.vocabulary.separators if second else 0)
        first = min(first, max(room - second, (room + 1) // 2))
        return first, min(second, room - first)

    def encode(self, text: str, pair: str = "") -> tuple[Framed, bool]:
        """Returns the input row, and whether it was truncated."""
        a, b = self.tokenize.ids(text), self.tokenize.ids(pair) if pair else []
        first, second = self.shares(len(a), len(b))
        return self.frame(a[:first], b[:second]), first + second < len(a) + len(b)

    def run(self, rows: Iterable[Framed], *names: str) -> Iterator[dict[str, np.ndarray]]:
        """Yields the named outputs for each row, in order and without padding."""
        for chunk in _token_batches(rows, TOKENS_AT_ONCE, lambda row: len(row.ids)):
            lengths = [len(row.ids) for row in chunk]
            order = sorted(range(len(chunk)), key=lengths.__getitem__)
            results: dict[int, dict[str, np.ndarray]] = {}
            for batch in _token_batches(order, TOKENS_IN_A_BATCH, lengths.__getitem__):
                outputs = self._run_batch([chunk[i] for i in batch], lengths[batch[-1]], names)
                results.update(zip(batch, outputs, strict=True))
            yield from map(results.pop, range(len(chunk)))

    def _run_batch(
        self, rows: Sequence[Framed], longest: int, names: Sequence[str]
    ) -> Iterator[dict[str, np.ndarray]]:
        padded = np.zeros((len(INPUTS), len(rows), longest), np.int64)  # [inputs, batch, length]
        padded[0] = self.vocabulary.special["pad"]
        for number, (ids, second) in enumerate(rows):
            padded[0, number, : len(ids)] = ids
            padded[1, number, : len(ids)] = padded[2, number, second : len(ids)] = 1
        if self._takes_choices:
            padded = padded[:, :, None]
        inputs = {
            theirs: padded[INPUTS.index(ours)] for ours, theirs in self.about["inputs"].items()
        }
        outputs, axes = self.engine(inputs, [*names]), self.about["outputs"]
        for number, row in enumerate(rows):
            yield {
                name: value[number, : len(row.ids)] if "length" in axes[name] else value[number]
                for name, value in outputs.items()
            }

    @functools.cached_property
    def _takes_choices(self) -> bool:
        """Whether inputs have a choices axis. Choices are scored separately, so its size is 1."""
        return any("choices" in axes for axes in self.about["outputs"].values())


def _token_batches(rows: Iterable[T], tokens: int, length: Callable[[T], int]) -> Iterator[list[T]]:
    """Yields batches of at most `tokens` tokens with padding. A longer row is its own batch."""
    batch, longest = list[T](), 0
    for row in rows:
        if batch and (len(batch) + 1) * max(longest, length(row)) > tokens:
            yield batch
            batch, longest = [], 0
        batch.append(row)
        longest = max(longest, length(row))
    if batch:
        yield batch
