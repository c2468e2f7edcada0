"""--dry_run: the whole run, in a folder that is then removed, with its long loops cut short.

Each loop is timed for a few iterations. Its other iterations are skipped, and added to the clock.
"""

import dataclasses
import importlib
import logging
import os
import shutil
import statistics
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TypeVar

import tensorflow as tf

from ..data.io import files
from ..display.reporting import amount, duration, log, set_level
from ..errors import flag
from ..storage import scope, staging
from .strategy import Devices

Item = TypeVar("Item")
STEP_SECONDS = 8  # of training steps to time


@dataclasses.dataclass(frozen=True)
class Estimate:
    seconds: float
    memory_bytes: int | None  # at the peak. Windows does not say.
    disk_bytes: int
    passes: float  # over the training examples
    gpu_memory_bytes: int | None = None


class DryRun:
    def __init__(self, output_dir: str, devices: Devices) -> None:
        self.output_dir, self.devices = output_dir, devices
        self.skipped_seconds, self.skipped_bytes = 0.0, 0
        self.steps, self.step_seconds, self.passes = 0, 0.0, 0.0
        self.scales: dict[str, float] = {}  # of each source of which only a sample was read
        self.examples: float | None = None  # to train on, if those at hand are such a sample
        self._level: int | None = None  # of the log, while it is silent
        if files.is_remote(output_dir):  # where a TPU's hosts can read it
            self.folder = os.path.join(output_dir, ".bertkit-dry-run")
            scope.defer(lambda: files.remove(self.folder))
        else:
            self.folder = os.path.join(staging.scratch(), "run")

    def clock(self) -> float:
        """The seconds that the real run would have taken by now."""
        return scope.seconds() + self.skipped_seconds

    def pace(
        self, iterations: Sequence[Item], least: int = 2, seconds: float = 1, warm_up: int = 1
    ) -> Iterator[Item]:
        """Yields the first iterations. Those of the `warm_up` compile, and are not timed."""
        timed: list[float] = []
        for done, iteration in enumerate(iterations, 1):
            began = self.clock()
            yield iteration
            if done > warm_up:
                timed.append(self.clock() - began)
            if len(timed) >= least and self.devices.agree(sum(timed) >= seconds):
                # The median, since a batch of a new shape may be compiled for.
                self.skipped_seconds += (len(iterations) - done) * statistics.median(timed)
                return

    def fall_silent(self) -> None:
        """From here on the scores mean nothing, so they are not printed."""
        self._level = set_level(logging.ERROR)

    def report(self) -> Estimate:
        if self._level is not None:
            set_level(self._level)
        has_gpu = self.devices.kind == "GPU"
        gpu = tf.config.experimental.get_memory_info("GPU:0")["peak"] if has_gpu else None
        disk = size_of(self.folder) + self.skipped_bytes
        found = Estimate(self.clock(), _peak_memory(), disk, self.passes, gpu)
        memory = amount(found.memory_bytes) if found.memory_bytes else "not known on this system"
        log.info(
            "This was a dry run, which wrote nothing. The real one needs about:\n"
            f"  Time:   {duration(found.seconds)}, with {self.steps:,} steps of "
            f"{duration(self.step_seconds)}\n"
            f"  Memory: {memory}{f', and {amount(gpu)} on each GPU' if gpu else ''}\n"
            f"  Disk:   {amount(disk)} in {self.output_dir}\n"
            f"  Passes: {self.passes:,.2f} over the training examples"
        )
        if not files.is_remote(self.output_dir):
            path = Path(self.output_dir).absolute()
            free = shutil.disk_usage(next(filter(Path.exists, (path, *path.parents)))).free
            if free < disk:
                log.warning(
                    f"That disk has only {amount(free)} free. Choose another {flag('output_dir')}, "
                    f"or lower {flag('keep_checkpoint_max')}."
                )
        if files.is_file(os.path.join(self.output_dir, "run.json")):
            log.info(f"{self.output_dir} holds a run already. These figures are for a whole one.")
        return found


def size_of(folder: str) -> int:
    walked = files.gfile.walk(folder) if files.gfile.isdir(folder) else ()
    return sum(files.version(os.path.join(at, n))[0] for at, _, names in walked for n in names)


def _peak_memory() -> int | None:
    if sys.platform == "win32":
        return None
    resource = importlib.import_module("resource")
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return int(peak if sys.platform == "darwin" else peak * 1024)
