"""TensorFlow's threads do not survive a fork, so a child that used it would wait for ever."""

import os

from .errors import UsageError

_users: list[int] = []  # the process that used TensorFlow first. A forked child inherits this.


class Forked(UsageError):
    pass


def require_own_tensorflow() -> None:
    """Call this before using TensorFlow."""
    if not _users:
        _users.append(os.getpid())
    if _users[0] != os.getpid():
        raise Forked(
            "TensorFlow cannot run in a process that was forked after it started. Use "
            'multiprocessing.get_context("spawn") or joblib, or load an ONNX export.'
        )
