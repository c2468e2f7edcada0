"""Runs work in other processes: a whole script, or a function over many items.

A child process imports this module first, so the module must not import TensorFlow.
"""

import concurrent.futures
import contextlib
import json
import multiprocessing
import os
import shlex
import signal
import threading
from collections.abc import Callable, Sequence
from typing import Any

from ..display.reporting import progress
from ..errors import UsageError, flag
from . import process

Mapper = Callable[[Callable[[Any], None], Sequence[Any], str], None]
MIN_ITEMS_FOR_PROCESSES = 3  # starting a process takes about as long as handling one item


def run_in_child(main: Callable[[list[str]], None], arguments: list[str]) -> str | None:
    """Runs a script in a new process, so that its devices are freed when it ends.

    Returns the error message if the script fails, and otherwise None.
    """
    context = multiprocessing.get_context("spawn")
    errors, sender = context.Pipe(duplex=False)
    child = context.Process(target=_run_script, args=(main, arguments, sender))
    child.start()
    try:
        child.join()
    finally:
        child.join()  # the child receives Ctrl-C too, and needs time to save
    if child.exitcode in (128 + signal.SIGINT, 128 + signal.SIGTERM):
        raise SystemExit(child.exitcode)
    if child.exitcode:
        return errors.recv() if errors.poll() else f"Its process exited with code {child.exitcode}."
    return None


def _run_script(main: Callable[[list[str]], None], arguments: list[str], sender: Any) -> None:
    _end_with_parent()
    try:
        main(arguments)
    except (SystemExit, Exception) as error:
        with contextlib.suppress(BrokenPipeError):  # the parent was killed
            sender.send(str(error.__context__ or error)[:1000])
        raise


def _end_with_parent() -> None:
    def wait_for_parent() -> None:
        parent = multiprocessing.parent_process()
        assert parent
        parent.join()
        os.kill(os.getpid(), signal.SIGTERM)  # on SIGTERM, a training run saves before it exits

    threading.Thread(target=wait_for_parent, daemon=True).start()


def on_cores(workers: int | None) -> Mapper:
    """Returns a mapper that uses `workers` local processes. The default is one for each core."""

    def mapper(function: Callable[[Any], None], items: Sequence[Any], label: str) -> None:
        count = min(workers or _cores(), len(items))
        pool: concurrent.futures.Executor
        if count > 1 and len(items) >= MIN_ITEMS_FOR_PROCESSES:
            pool = concurrent.futures.ProcessPoolExecutor(
                count, multiprocessing.get_context("spawn"), _start_worker
            )
        else:
            pool = concurrent.futures.ThreadPoolExecutor(max(count, 1))
        try:
            with progress(label, len(items), "file") as bar:
                for _ in pool.map(function, items):
                    bar.update()
        except concurrent.futures.BrokenExecutor:
            raise UsageError(
                "A worker was killed, perhaps for lack of memory. Rerun the command to continue, "
                f"with a lower {flag('num_workers')}."
            ) from None
        finally:
            pool.shutdown(cancel_futures=True)

    return mapper


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _start_worker() -> None:
    """Limits a worker to one core. It leaves Ctrl-C to its parent, and exits with the parent."""
    _end_with_parent()
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    os.environ.update(
        TF_NUM_INTRAOP_THREADS="1", TF_NUM_INTEROP_THREADS="1", CUDA_VISIBLE_DEVICES=""
    )
    with process.lasting_imports():
        process.import_tensorflow()


def on_beam(beam_options: str, work: str | None = None) -> Mapper:
    """Returns a mapper that uses Apache Beam.

    Runners limit the size of a pipeline, so the items are passed in a file in the folder `work`.
    """
    try:
        import apache_beam as beam
    except ImportError:
        raise UsageError(
            '--beam_options needs Apache Beam. In the checkout, run `pip install ".[beam]"`.'
        ) from None
    from ..data.io import files

    def mapper(function: Callable[[Any], None], items: Sequence[Any], label: str) -> None:
        path = os.path.join(work or "", f"shard-{'0' * 16}.items")
        if work:
            files.write_text(path, "".join(json.dumps(item) + "\n" for item in items))
        with beam.Pipeline(argv=shlex.split(beam_options)) as pipeline:
            if work:
                lines = pipeline | beam.Create([path]) | beam.FlatMap(files.read_lines)
                elements = lines | beam.Reshuffle() | beam.Map(json.loads)
            else:
                elements = pipeline | beam.Create(items)
            _ = elements | label >> beam.Map(function)

    return mapper
