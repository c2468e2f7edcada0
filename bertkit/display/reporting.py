"""What a run tells its user: the log, progress bars, and how well a vocabulary suits a text."""

import contextlib
import contextvars
import logging
import sys
import threading
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from tqdm import tqdm

from ..errors import flag

log = logging.getLogger("bertkit")
MULTILINGUAL = "such as multilingual BERT: google-bert/bert-base-multilingual-cased"


class Printer(logging.Handler):
    """Prints between the redraws of a progress bar."""

    def __init__(self) -> None:
        super().__init__()
        self.warned: set[str] = set()  # each split of a data set may have the same fault

    def emit(self, record: logging.LogRecord) -> None:
        message = record.getMessage()
        if record.levelno < logging.WARNING:
            tqdm.write(message, file=sys.stdout)
            sys.stdout.flush()
        elif message not in self.warned:
            self.warned.add(message)
            tqdm.write(f"Warning: {message}", file=sys.stderr)


class _Router(logging.Handler):
    """Hands each record to the printer of the call that made it, since calls may overlap."""

    def __init__(self) -> None:
        super().__init__()
        self.printers: list[Printer] = []
        self.own = contextvars.ContextVar[Printer | None]("printer", default=None)
        self.before = log.level, log.propagate

    def emit(self, record: logging.LogRecord) -> None:
        for printer in [own] if (own := self.own.get()) else self.printers[-1:]:
            if record.levelno >= printer.level:
                printer.emit(record)


_router, _changing = _Router(), threading.Lock()


@contextlib.contextmanager
def printing(printer: Printer, level: int = logging.INFO) -> Iterator[None]:
    """The first call to begin changes the logger, and the last to end puts it back."""
    printer.setLevel(level)
    with _changing:
        if not _router.printers:
            _router.before = log.level, log.propagate
            log.addHandler(_router)
            log.setLevel(logging.INFO)
            log.propagate = False
        _router.printers.append(printer)
    token = _router.own.set(printer)
    try:
        yield
    finally:
        _router.own.reset(token)
        with _changing:
            _router.printers.remove(printer)
            if not _router.printers:
                log.removeHandler(_router)
                log.setLevel(_router.before[0])
                log.propagate = _router.before[1]


def set_level(level: int) -> int:
    """Of what this call prints. Returns the one that it had."""
    own = _router.own.get() or log
    before = own.level
    own.setLevel(level)
    return before


def progress(label: str, total: int, unit: str, **settings: Any) -> Any:
    """A progress bar, shown once the work has taken a while. In a log file it is rarely redrawn."""
    is_watched = sys.stderr.isatty() or "ipykernel" in sys.modules
    interval = 0.5 if is_watched else 30
    defaults = {"delay": min(4 * interval, 30), "leave": False, "dynamic_ncols": True}
    return tqdm(
        desc=label,
        total=total,
        unit=unit,
        mininterval=interval,
        maxinterval=60,
        **defaults
        | settings
        | ({"disable": True} if (_router.own.get() or log).level > logging.INFO else {}),
    )


def describe(values: Mapping[str, Any]) -> str:
    """accuracy 0.7451, f1 0.8312. Those named "PART:score" follow, on a line for each part."""
    lines: dict[str, list[str]] = {}
    for key, value in values.items():
        part, _, name = key.rpartition(":")
        text = f"{name} {value:.4f}" if isinstance(value, float) else f"{name} {value}"
        lines.setdefault(part, []).append(text)
    return "\n".join(
        (f"  {part}: " if part else "") + ", ".join(own) for part, own in lines.items()
    )


def as_cell(value: object) -> str:
    return f"{value:.4f}" if isinstance(value, float) else str(value)


def aligned(rows: Sequence[Sequence[object]]) -> str:
    """A table for the terminal: the first column to the left, the others to the right."""
    cells = [[*map(as_cell, row)] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join(
        "  " + "  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])])
        for row in cells
    )


def listed(names: Sequence[str]) -> str:
    return ", ".join(names[:20]) + (", …" if len(names) > 20 else "")


def duration(seconds: float) -> str:
    units = {"days": 86400, "h": 3600, "min": 60, "s": 1, "ms": 0.001}
    unit = next((name for name, size in units.items() if seconds >= 2 * size), "ms")
    return f"{seconds / units[unit]:,.1f} {unit}"


def amount(size: float) -> str:
    units = {"TB": 1e12, "GB": 1e9, "MB": 1e6}
    unit = next((name for name, least in units.items() if size >= least), "MB")
    return f"{size / units[unit]:,.1f} {unit}"


def report_fit(what: str, counts: Mapping[str, int], is_new: bool = False) -> None:
    """Says how well the vocabulary suits a text, from what `count_pieces` counted."""
    unknown = counts["unknown"] / max(counts["tokens"], 1)
    per_word = counts["tokens"] / max(counts["words"], 1)
    log.info(f"{what}: {counts['tokens']:,} tokens, {per_word:.2f} a word, {unknown:.2%} [UNK].")
    if unknown > 0.02 or per_word > 2:
        fault = "cannot spell much of" if unknown > 0.02 else "makes very short pieces of"
        fix = (
            f"Raise {flag('vocab_size')}"
            if is_new
            else (
                "Check that it is the text that you meant. If so, use a model for its language, "
                f"{MULTILINGUAL}"
            )
        )
        log.warning(f"The vocabulary {fault} this text. {fix}.")
    if counts.get("underscores", 0) > 0.05 * counts["words"]:
        log.warning(
            "This text looks word-segmented (con_chó), but the vocabulary splits at underscores. "
            f"Put spaces in their place, or make the vocabulary with {flag('keep_underscores')}."
        )


def report_accents(share_stripped: float) -> None:
    if share_stripped > 0.05:
        log.warning(
            "This vocabulary strips accents, and many of these words have them: ma, má and mà "
            f"become one word. Use a model that keeps them, {MULTILINGUAL}."
        )
