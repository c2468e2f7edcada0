"""Frees the memory of traced functions.

Each time that GELU is traced, TensorFlow registers its gradient for the life of the process. The
entry keeps the whole graph alive, including the weights and Adam's state. TensorFlow has no public
way to remove an entry, so this module edits its private registry.
"""

import threading
from collections.abc import Callable, Iterable

from tensorflow.python.framework import ops

_lock = threading.RLock()
_runs: list[object] = []  # a token for each run in progress, in any thread
_finished: set[str] = set()  # gradients that are waiting to be removed


def registered() -> set[str]:
    """Returns the names of the custom gradients that are registered."""
    return {name for name in ops._gradient_registry.list() if name.startswith("CustomGradient-")}


def begin_run() -> Callable[[], None]:
    """Starts a run. Returns a function that ends the run and frees the graphs traced during it."""
    with _lock:
        _runs.append(run := object())
    earlier = registered()

    def end() -> None:
        with _lock:
            _runs.remove(run)
            forget(registered() - earlier)

    return end


def forget(names: Iterable[str]) -> None:
    """Unregisters these gradients, after which their graphs can no longer be differentiated.

    Some of them may belong to another thread's run, so removal waits until no run is in progress.
    """
    with _lock:
        _finished.update(names)
        while _finished and not _runs:
            ops._gradient_registry._registry.pop(_finished.pop(), None)
