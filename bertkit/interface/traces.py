"""Letting go of traced functions.

Each time that GELU is traced, TensorFlow registers its gradient for the life of the process. That
holds the whole graph, and so the weights and Adam's state. There is no public way to undo it.
"""

import threading
from collections.abc import Callable, Iterable

from tensorflow.python.framework import ops

_lock = threading.RLock()
_runs: list[object] = []
_finished: set[str] = set()


def registered() -> set[str]:
    return {name for name in ops._gradient_registry.list() if name.startswith("CustomGradient-")}


def begin_run() -> Callable[[], None]:
    """Gives the function that ends it, and forgets what was traced meanwhile."""
    with _lock:
        _runs.append(run := object())
    earlier = registered()

    def end() -> None:
        with _lock:
            _runs.remove(run)
            forget(registered() - earlier)

    return end


def forget(names: Iterable[str]) -> None:
    """No gradient can be taken through their graphs afterwards. Some may be another thread's, so
    they wait until no run is under way."""
    with _lock:
        _finished.update(names)
        while _finished and not _runs:
            ops._gradient_registry._registry.pop(_finished.pop(), None)
