"""The lifetime of one command or one library call: its cleanup, its clock and its signals."""

import atexit
import contextlib
import contextvars
import time
from collections.abc import Callable, Iterator
from typing import NamedTuple

# A context that yields a list, and appends the number of each signal that asks training to stop.
Listener = Callable[[], contextlib.AbstractContextManager[list[int]]]
Callback = Callable[[int, dict[str, float]], object]


class _Scope(NamedTuple):
    cleanup: contextlib.ExitStack
    listen: Listener | None
    began: float
    callbacks: list[Callback]


_current = contextvars.ContextVar[_Scope | None]("scope", default=None)
_IMPORTED = time.monotonic()


@contextlib.contextmanager
def opened(listen: Listener | None = None) -> Iterator[None]:
    with contextlib.ExitStack() as cleanup:
        scope = _Scope(cleanup, listen, time.monotonic(), [])
        cleanup.callback(_current.reset, _current.set(scope))
        yield


def defer(action: Callable[[], object]) -> None:
    """Runs `action` when the scope ends, even on an error. Without a scope, it runs at exit."""
    scope = _current.get()
    (scope.cleanup.callback if scope else atexit.register)(action)


def callbacks() -> list[Callback]:
    """Returns the scope's own list of the functions that are given each logged step's metrics."""
    scope = _current.get()
    return scope.callbacks if scope else []


def seconds() -> float:
    """Returns the seconds since the scope began, or without a scope since bertkit's import."""
    scope = _current.get()
    return time.monotonic() - (scope.began if scope else _IMPORTED)


def stop_requests() -> contextlib.AbstractContextManager[list[int]]:
    """Collects stop signals in a command. In the library, Ctrl-C raises KeyboardInterrupt."""
    scope = _current.get()
    return scope.listen() if scope and scope.listen else contextlib.nullcontext([])
