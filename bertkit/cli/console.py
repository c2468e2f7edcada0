"""A command's output: its log, and one-line errors instead of tracebacks."""

import contextlib
import logging
from collections.abc import Iterator

from ..display import reporting
from ..errors import explain
from ..runtime.process import discard_output, without_tracebacks
from ..runtime.process import show as show


class _Printer(reporting.Printer):
    def emit(self, record: logging.LogRecord) -> None:
        try:
            super().emit(record)
        except BrokenPipeError:  # a reader such as `head` has exited, but the work continues
            discard_output()


@contextlib.contextmanager
def messages() -> Iterator[None]:
    """Prints the log, and exits with a one-line message on any failure that is not a bug."""
    with without_tracebacks(explain), reporting.printing(_Printer()):
        yield
