"""What lasts for one command, or for one call of the library: scratch folders, locks, stopping."""

import atexit
import contextlib
import contextvars
import time
from collections.abc import Callable, Iterator
from typing import NamedTuple

# Within it, the list gains the number of each signal that asks training to stop.
Listener = Callable[[], contextlib.AbstractContextManager[list[int]]]


class _Scope(NamedTuple):
    cleanup: contextlib.ExitStack
    listen: Listener | None
    began: float


_current = contextvars.ContextVar[_Scope | None]("scope", default=None)
_IMPORTED = time.monotonic()


@contextlib.contextmanager
def opened(listen: Listener | None = None) -> Iterator[None]:
    with contextlib.ExitStack() as cleanup:
        cleanup.callback(_current.reset, _current.set(_Scope(cleanup, listen, time.monotonic())))
        yield


def defer(action: Callable[[], object]) -> None:
    """Does this when the scope ends, however it ends; outside of one, when the process does."""
    scope = _current.get()
    (scope.cleanup.callback if scope else atexit.register)(action)


def seconds() -> float:
    """Since the scope began; outside of one, since bertkit was imported."""
    scope = _current.get()
    return time.monotonic() - (scope.began if scope else _IMPORTED)


def stop_requests() -> contextlib.AbstractContextManager[list[int]]:
    """Only a command listens for signals. The library sees Ctrl-C as a KeyboardInterrupt."""
    scope = _current.get()
    return scope.listen() if scope and scope.listen else contextlib.nullcontext([])
