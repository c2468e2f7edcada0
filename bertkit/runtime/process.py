"""How the commands print and exit. bertkit's own use it too, so it must import quickly."""

import contextlib
import errno
import os
import signal
import sys
from collections.abc import Callable, Iterator

from .errors import UsageError


def show(text: str) -> None:
    """Prints a result. Exits quietly if the pipe is closed, as `head` closes it."""
    try:
        print(text, flush=True)
    except BrokenPipeError:
        sys.exit(0)


def discard_output() -> None:
    """Discards all further standard output, including what is still in the buffer."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def exit_quietly_on_sigterm() -> None:
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))


def _explain(error: Exception) -> str | None:
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        return f"The disk is full ({error}). Free some space, and rerun the command."
    return str(error) if isinstance(error, UsageError | OSError) else None


@contextlib.contextmanager
def without_tracebacks(explain: Callable[[Exception], str | None] = _explain) -> Iterator[None]:
    """Exits quietly on Ctrl-C, and with one line for an error that `explain` recognizes."""
    try:
        yield
    except KeyboardInterrupt as stop:
        sys.exit(128 + getattr(stop, "number", signal.SIGINT))
    except Exception as error:
        if isinstance(error.__cause__, KeyboardInterrupt):  # during an extension module's import
            sys.exit(128 + signal.SIGINT)
        if (message := explain(error)) is None:
            raise
        print(f"Error: {message}", file=sys.stderr)
        sys.exit(1)
    finally:
        try:
            print(end="", flush=True)
        except OSError:  # Python would flush again at exit, and print that error
            discard_output()
