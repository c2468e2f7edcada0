"""A command's output: its log, and one line in place of a traceback."""

import contextlib
import logging
import os
import signal
import sys
from collections.abc import Iterator

from .. import reporting
from ..errors import explain


class _Printer(reporting.Printer):
    def emit(self, record: logging.LogRecord) -> None:
        try:
            super().emit(record)
        except BrokenPipeError:  # a reader such as `head` has left; the work goes on
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


@contextlib.contextmanager
def messages() -> Iterator[None]:
    """Prints the log, and ends the process with one line on a failure that is not a bug."""
    try:
        with reporting.printing(_Printer()):
            yield
    except KeyboardInterrupt as stop:
        sys.exit(128 + getattr(stop, "number", signal.SIGINT))
    except Exception as error:
        if (message := explain(error)) is None:
            raise
        print(f"Error: {message}", file=sys.stderr)
        sys.exit(1)
