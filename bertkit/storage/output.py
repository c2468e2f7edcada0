"""Where a run's results go. This class keeps them in memory, and `OutputFolder` writes them."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from ..data.io import files
from ..errors import flag
from ..options import RunOptions
from . import run_info, scope
from .earlier_results import Origin

Curves = dict[str, dict[int, float]]  # by metric, then by step


class Claim(NamedTuple):
    """What a run is about to write.

    Attributes:
        kind: the name of its model's class.
        facts: further entries of run.json, such as the checksum of the training data.
        results: the files that it will write, each with the input that it comes from.
        inputs: the paths that it reads, none of which may be replaced.
        tokenizer_files: the files that are written beside each vocab.txt.
    """

    kind: str
    facts: Mapping[str, Any]
    results: Mapping[str, Origin | None] = {}
    inputs: Sequence[str] = ()
    tokenizer_files: Sequence[str] = ()


class Output:
    """Results, curves and run.json, in memory. It touches no file."""

    def __init__(self) -> None:
        self.run_info: run_info.RunInfo = {}
        self.written: list[str] = []  # the names of this run's results
        self._contents: dict[str, bytes] = {}
        self._curves: dict[str, Curves] = {}

    def claim(self, options: RunOptions, claim: Claim) -> None:
        """Begins the run. Call it before writing anything."""
        self.run_info = run_info.make(options, claim.kind, claim.facts)

    def note(self, **facts: Any) -> None:
        """Adds entries to run.json."""
        self.run_info |= facts

    def stored_schedule(self) -> Mapping[str, Any] | None:
        """Returns the learning-rate schedule with which this run began, if it began earlier."""
        return None

    def write(self, name: str, content: Any) -> None:
        """Writes a result. Text, bytes and streams of them stay as they are. All else is JSON."""
        parts = (
            p.encode("utf-8", "replace") if isinstance(p, str) else p
            for p in files.parts_of(content)
        )
        self._contents[name] = b"".join(parts)
        self.written.append(name)

    def read(self, name: str) -> bytes | None:
        """Returns a file that bertkit has written here, or None if there is none."""
        return self._contents.get(name)

    def remove(self, name: str) -> None:
        """Removes a result that is out of date."""
        self._contents.pop(name, None)

    def save_progress(self, name: str, content: bytes) -> None:
        """Keeps finished work for a rerun to `read`. A run in memory has no rerun."""

    def plot(self, curve: str, step: int, values: Mapping[str, float]) -> None:
        """Adds a step to the "train" or the "dev" curves."""
        for name, value in values.items():
            self.points(curve).setdefault(name, {})[step] = value
        prefix = "" if curve == "train" else f"{curve}_"
        for callback in scope.callbacks():
            callback(step, {prefix + name: float(value) for name, value in values.items()})

    def points(self, curve: str) -> Curves:
        return self._curves.setdefault(curve, {})

    def announce(self, names: Sequence[str]) -> None:
        """Tells the user where these results are."""

    def how_to_get_a_head(self, kind: str) -> str:
        return f"Train it with {flag('do_train')}, or name a trained model."

    def flush(self) -> None:
        """Makes sure that the curves are stored."""

    def close(self) -> None:
        """Ends a run that has succeeded."""
