"""Child processes. They import this first, so it must leave TensorFlow for them to set up."""

import contextlib
import multiprocessing
import os
import signal
import threading
from collections.abc import Callable
from typing import Any


def end_with_parent() -> None:
    def follow() -> None:
        parent = multiprocessing.parent_process()
        assert parent
        parent.join()
        os.kill(os.getpid(), signal.SIGTERM)  # on which a training run saves first

    threading.Thread(target=follow, daemon=True).start()


def run_apart(main: Callable[[list[str]], None], arguments: list[str]) -> str | None:
    """Runs a script in a new process, which frees its devices at the end. Returns why it failed."""
    context = multiprocessing.get_context("spawn")
    causes, sender = context.Pipe(duplex=False)
    process = context.Process(target=_run_script, args=(main, arguments, sender))
    process.start()
    try:
        process.join()
    finally:
        process.join()  # after Ctrl-C, which it got too, it is saving
    if process.exitcode in (128 + signal.SIGINT, 128 + signal.SIGTERM):
        raise SystemExit(process.exitcode)
    if process.exitcode:
        return causes.recv() if causes.poll() else f"Its process ended with {process.exitcode}."
    return None


def _run_script(main: Callable[[list[str]], None], arguments: list[str], sender: Any) -> None:
    end_with_parent()
    try:
        main(arguments)
    except (SystemExit, Exception) as error:
        with contextlib.suppress(BrokenPipeError):  # the parent was killed
            sender.send(str(error.__context__ or error)[:1000])
        raise
