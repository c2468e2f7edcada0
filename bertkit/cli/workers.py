"""Running the steps of record making on all cores, or on a cluster."""

import concurrent.futures
import json
import multiprocessing
import os
import shlex
import signal
from collections.abc import Callable, Sequence
from typing import Any

from ..display.reporting import progress
from ..errors import UsageError
from . import process
from .children import end_with_parent

Mapper = Callable[[Callable[[Any], None], Sequence[Any], str], None]
WORTH_PROCESSES = 3  # items. A new process takes about as long to start as one takes to do.


def on_cores(workers: int | None) -> Mapper:
    def mapper(function: Callable[[Any], None], items: Sequence[Any], label: str) -> None:
        count = min(workers or _cores(), len(items))
        pool: concurrent.futures.Executor
        if count > 1 and len(items) >= WORTH_PROCESSES:
            pool = concurrent.futures.ProcessPoolExecutor(
                count, multiprocessing.get_context("spawn"), _start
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
                "with a lower --num_workers."
            ) from None
        finally:
            pool.shutdown(cancel_futures=True)

    return mapper


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _start() -> None:
    """A worker keeps to one core, leaves Ctrl-C to its parent, and does not outlive it."""
    end_with_parent()
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    os.environ.update(
        TF_NUM_INTRAOP_THREADS="1", TF_NUM_INTEROP_THREADS="1", CUDA_VISIBLE_DEVICES=""
    )
    with process.lasting_imports():
        process.import_tensorflow()


def on_beam(beam_options: str, work: str | None = None) -> Mapper:
    """The items go by a file in the folder `work`: runners limit the size of a pipeline."""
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
            each = pipeline | beam.Create([path] if work else items)
            if work:
                each = (
                    each | beam.FlatMap(files.read_lines) | beam.Reshuffle() | beam.Map(json.loads)
                )
            _ = each | label >> beam.Map(function)

    return mapper
