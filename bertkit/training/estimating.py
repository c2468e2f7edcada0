"""Estimating what a run costs, for --dry_run and --train_minutes.

A run hands each of its long loops to a `Pacer`, which normally just runs it. An `Estimator` times a
few iterations of each loop instead, and adds the time of the others to its clock. So an estimate
comes from the real code, and that code has no second mode.
"""

import dataclasses
import importlib
import logging
import math
import os
import shutil
import statistics
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TypeVar

from ..data.io import files
from ..display.reporting import amount, duration, log, set_level
from ..errors import flag
from ..storage import scope, staging
from .backend import backend
from .devices import Devices
from .loop import SAVE_SECONDS, Trainer

Item = TypeVar("Item")
STEP_SECONDS = 8  # how long to time training steps for


@dataclasses.dataclass(frozen=True)
class Estimate:
    """What a dry run expects the real run to need.

    Attributes:
        seconds: the total time.
        memory_bytes: the peak memory of the process, or None on Windows.
        disk_bytes: the size of the output folder.
        passes: the number of passes over the training examples.
        gpu_memory_bytes: the peak memory of each GPU, if there are any.
    """

    seconds: float
    memory_bytes: int | None
    disk_bytes: int
    passes: float
    gpu_memory_bytes: int | None = None


class Pacer:
    """Runs every loop to its end."""

    skips_work = False

    def place_for(self, output_dir: str) -> str:
        """Returns the folder that the run really writes to."""
        return output_dir

    def pace(self, iterations: Sequence[Item]) -> Iterator[Item]:
        return iter(iterations)

    def train(self, trainer: Trainer) -> None:
        trainer.score_start()
        trainer.train()

    def count_skipped(self, seconds: float, disk_bytes: int) -> None:
        """Accounts for work that the caller left out because `skips_work` is set."""

    def finish(self) -> Estimate | None:
        return None


class Estimator(Pacer):
    """The run writes to a temporary folder. Its scores and its model mean nothing."""

    skips_work = True

    def __init__(
        self,
        output_dir: str | None,
        devices: Devices,
        on_iteration: Callable[[], object] = lambda: None,
    ) -> None:
        self.output_dir, self.devices, self.on_iteration = output_dir, devices, on_iteration
        self.skipped_seconds, self.skipped_bytes = 0.0, 0
        self.steps, self.step_seconds, self.passes = 0, 0.0, 0.0
        self.folder: str | None = None
        self._log_level: int | None = None  # to restore, while the log is silenced

    def place_for(self, output_dir: str) -> str:
        if not files.is_remote(output_dir):
            self.folder = os.path.join(staging.scratch(), "run")
            return self.folder
        self.folder = folder = os.path.join(output_dir, ".bertkit-dry-run")  # for a TPU's hosts
        scope.defer(lambda: files.remove(folder))
        return folder

    def clock(self) -> float:
        """Returns the seconds that the real run would have taken by now."""
        return scope.seconds() + self.skipped_seconds

    def count_skipped(self, seconds: float, disk_bytes: int) -> None:
        self.skipped_seconds += seconds
        self.skipped_bytes += disk_bytes

    def pace(
        self, iterations: Sequence[Item], least: int = 2, seconds: float = 1, warm_up: int = 1
    ) -> Iterator[Item]:
        """Yields iterations until at `least` so many have been timed, for at least so long.

        The first `warm_up` iterations compile, and are not timed.
        """
        timings: list[float] = []
        for done, iteration in enumerate(iterations, 1):
            began = self.clock()
            yield iteration
            self.on_iteration()
            if done > warm_up:
                timings.append(self.clock() - began)
            if len(timings) >= least and self.devices.agree(sum(timings) >= seconds):
                # The median ignores a batch whose new shape had to be compiled.
                self.skipped_seconds += (len(iterations) - done) * statistics.median(timings)
                return

    def train(self, trainer: Trainer) -> None:
        """Times a few of the steps, evaluations and saves that `Trainer.train` would make."""
        if self._log_level is None:
            self._log_level = set_level(logging.ERROR)
        trainer.score_start()
        first, options = trainer.step, trainer.options
        seconds = self._time_steps(trainer)

        def times_before_the_end(following: Callable[[int], int]) -> int:
            count, done = 0, first
            while (done := following(done)) < trainer.job.last_step:
                count += 1
            return count

        if score := trainer.job.score:
            for _ in self.pace(
                range(times_before_the_end(trainer.next_score) + options.keep_best), 1, 0
            ):
                score()
        if options.keep_best:
            trainer.save(trainer.best)
        saves = max(times_before_the_end(trainer.next_save) + 1, math.ceil(seconds / SAVE_SECONDS))
        self._time_saves(trainer, saves)

    def _time_steps(self, trainer: Trainer) -> float:
        """Returns the seconds of all steps after the first call."""
        job, per_call, iterator = trainer.job, trainer.steps_per_call, trainer.batches()
        calls = range(trainer.step, job.last_step, per_call)
        began = self.clock()
        for index, done in enumerate(self.pace(calls, 3, STEP_SECONDS, warm_up=2)):
            if index == 1:
                began = self.clock()
            trainer.advance(iterator, min(per_call, job.last_step - done))
        seconds = self.clock() - began
        self.steps = job.last_step - calls[0]
        self.step_seconds = seconds / (job.last_step - calls[min(len(calls) - 1, 1)])
        examples_seen = self.steps * trainer.options.train_batch_size
        self.passes = examples_seen / (job.true_count or job.examples.count)
        return seconds

    def _time_saves(self, trainer: Trainer, saves: int) -> None:
        before = size_of(self.folder)
        for _ in self.pace(range(saves), 1, 0, warm_up=0):
            trainer.save(trainer.checkpoints)
        has_pinned = bool(trainer.job.schedule.level_until)
        kept = min(saves, trainer.options.keep_checkpoint_max + has_pinned)
        self.skipped_bytes += (kept - 1) * (size_of(self.folder) - before)

    def finish(self) -> Estimate:
        """Logs the estimate, and returns it."""
        if self._log_level is not None:
            set_level(self._log_level)
        gpu = backend.peak_gpu_memory() if self.devices.kind == "GPU" else None
        disk = size_of(self.folder) + self.skipped_bytes
        estimate = Estimate(self.clock(), _peak_memory(), disk, self.passes, gpu)
        memory = (
            amount(estimate.memory_bytes) if estimate.memory_bytes else "not known on this system"
        )
        log.info(
            "This was a dry run, which wrote nothing. The real one needs about:\n"
            f"  Time:   {duration(estimate.seconds)}, with {self.steps:,} steps of "
            f"{duration(self.step_seconds)}\n"
            f"  Memory: {memory}{f', and {amount(gpu)} on each GPU' if gpu else ''}\n"
            f"  Disk:   {amount(disk)}{f' in {self.output_dir}' if self.output_dir else ''}\n"
            f"  Passes: {self.passes:,.2f} over the training examples"
        )
        if self.output_dir:
            _check_output_dir(self.output_dir, disk)
        return estimate


def _check_output_dir(folder: str, needed_bytes: int) -> None:
    if not files.is_remote(folder):
        path = Path(folder).absolute()
        free = shutil.disk_usage(next(filter(Path.exists, (path, *path.parents)))).free
        if free < needed_bytes:
            log.warning(
                f"That disk has only {amount(free)} free. Choose another {flag('output_dir')}, or "
                f"lower {flag('keep_checkpoint_max')}."
            )
    if files.is_file(os.path.join(folder, "run.json")):
        log.info(f"{folder} holds a run already. These figures are for a whole one.")


def size_of(folder: str | None) -> int:
    if not folder or not files.gfile.isdir(folder):
        return 0
    walked = files.gfile.walk(folder)
    return sum(files.version(os.path.join(at, n))[0] for at, _, names in walked for n in names)


def _peak_memory() -> int | None:
    if sys.platform == "win32":
        return None
    resource = importlib.import_module("resource")
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return int(peak if sys.platform == "darwin" else peak * 1024)
