"""The log, progress bars, text formatting, and reports on how well a vocabulary fits a text."""

import contextlib
import contextvars
import logging
import sys
import threading
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from ..errors import flag

log = logging.getLogger("bertkit")
MULTILINGUAL = "such as multilingual BERT: google-bert/bert-base-multilingual-cased"


class Printer(logging.Handler):
    """Prints log records without breaking a progress bar, and prints each warning only once."""

    def __init__(self) -> None:
        super().__init__()
        self.warned: set[str] = set()  # several splits may trigger the same warning

    def emit(self, record: logging.LogRecord) -> None:
        from tqdm import tqdm  # not at the top, since a short command may never need it

        message = record.getMessage()
        if record.levelno < logging.WARNING:
            tqdm.write(message, file=sys.stdout)
            sys.stdout.flush()
        elif message not in self.warned:
            self.warned.add(message)
            tqdm.write(f"Warning: {message}", file=sys.stderr)


class _Router(logging.Handler):
    """Sends each record to the printer of the call that logged it, because calls may overlap."""

    def __init__(self) -> None:
        super().__init__()
        self.printers: list[Printer] = []
        self.current = contextvars.ContextVar[Printer | None]("printer", default=None)
        self.logger_state = log.level, log.propagate

    def emit(self, record: logging.LogRecord) -> None:
        # A helper thread has no printer in its context, so it uses the most recent one.
        printer = self.current.get() or next(iter(self.printers[-1:]), None)
        if printer and record.levelno >= printer.level:
            printer.emit(record)


_router, _changing = _Router(), threading.Lock()


@contextlib.contextmanager
def printing(printer: Printer, level: int = logging.INFO) -> Iterator[None]:
    """Sends this call's log to `printer`. The logger is restored when the last call ends."""
    printer.setLevel(level)
    with _changing:
        if not _router.printers:
            _router.logger_state = log.level, log.propagate
            log.addHandler(_router)
            log.setLevel(logging.INFO)
            log.propagate = False
        _router.printers.append(printer)
    token = _router.current.set(printer)
    try:
        yield
    finally:
        _router.current.reset(token)
        with _changing:
            _router.printers.remove(printer)
            if not _router.printers:
                log.removeHandler(_router)
                original_level, log.propagate = _router.logger_state
                log.setLevel(original_level)


def set_level(level: int) -> int:
    """Sets the log level of the current call, and returns the previous level."""
    target = _router.current.get() or log
    previous = target.level
    target.setLevel(level)
    return previous


def progress(label: str, total: int, unit: str, **settings: Any) -> Any:
    """Returns a tqdm bar that appears after a short delay. In a log file it is rarely redrawn."""
    from tqdm import tqdm

    is_interactive = sys.stderr.isatty() or "ipykernel" in sys.modules
    interval = 0.5 if is_interactive else 30
    settings = {"delay": min(4 * interval, 30), "leave": False, "dynamic_ncols": True} | settings
    if (_router.current.get() or log).level > logging.INFO:
        settings["disable"] = True
    return tqdm(
        desc=label, total=total, unit=unit, mininterval=interval, maxinterval=60, **settings
    )


def describe(values: Mapping[str, Any]) -> str:
    """Formats scores as "accuracy 0.7451, f1 0.8312". Keys "PART:name" get a line per part."""
    parts: dict[str, list[str]] = {}
    for key, value in values.items():
        part, _, name = key.rpartition(":")
        text = f"{name} {value:.4f}" if isinstance(value, float) else f"{name} {value}"
        parts.setdefault(part, []).append(text)
    return "\n".join(
        (f"  {part}: " if part else "") + ", ".join(scores) for part, scores in parts.items()
    )


def as_cell(value: object) -> str:
    return f"{value:.4f}" if isinstance(value, float) else str(value)


def aligned(rows: Sequence[Sequence[object]]) -> str:
    """Formats a table for the terminal. The first column is left-aligned, the others right."""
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
    """Logs how well the vocabulary fits a text. `counts` is the result of `count_pieces`."""
    unknown = counts["unknown"] / max(counts["tokens"], 1)
    per_word = counts["tokens"] / max(counts["words"], 1)
    log.info(f"{what}: {counts['tokens']:,} tokens, {per_word:.2f} a word, {unknown:.2%} [UNK].")
    if is_new:
        fix = f"Raise {flag('vocab_size')}."
    else:
        fix = (
            "Check that this is the right text. If it is, use a model for its language, "
            f"{MULTILINGUAL}."
        )
    if unknown > 0.02:
        log.warning(f"The vocabulary cannot represent much of this text. {fix}")
    elif per_word > 2:
        log.warning(f"The vocabulary splits this text into very short pieces. {fix}")
    if counts.get("underscores", 0) > 0.05 * counts["words"]:
        log.warning(
            "This text looks word-segmented (con_chó), but the vocabulary splits at underscores. "
            f"Replace them with spaces, or create the vocabulary with {flag('keep_underscores')}."
        )


def report_accents(share_stripped: float) -> None:
    if share_stripped > 0.05:
        log.warning(
            "This vocabulary strips accents, and many of these words have them: ma, má and mà "
            f"become one word. Use a model that keeps them, {MULTILINGUAL}."
        )
