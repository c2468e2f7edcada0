"""The training loop. The updates are compiled; this bookkeeping around them is plain Python."""

import contextlib
import dataclasses
import math
import re
import signal
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import tensorflow as tf

from ..data.features.sequences import Features
from ..display.reporting import describe, duration, log, progress
from ..errors import Stopped, UsageError, flag
from ..options import RunOptions
from ..storage import scope
from . import batches, muon, steps
from .checkpoints import Checkpoints, trained_variables
from .dry_run import STEP_SECONDS, DryRun, size_of
from .folder import OutputFolder
from .optimizer import Adam, Constants, Schedule, Terms
from .strategy import Devices
from .used_rows import NAME as WORDS
from .used_rows import UsedRows

SAVE_SECONDS = 600
CURVE_POINTS = 500


@dataclasses.dataclass
class Job:
    """All that a script tells the trainer."""

    examples: batches.Examples
    loss: steps.Loss
    schedule: Schedule
    score: Callable[[], Mapping[str, float]] | None = None  # scores the dev set
    best_by: str = "accuracy"  # the score that --keep_best goes by
    epsilons: Mapping[str, float] = dataclasses.field(default_factory=dict)  # see batches.weigh
    stop_at: int | None = None  # for a phase that ends before the schedule does
    score_steps: int | None = None  # between scores, in place of an epoch. --eval_steps wins.
    watch: Callable[[int, Mapping[str, float]], None] | None = None  # sees each score but the first
    unpack: Callable[[Features], Features] = dict  # makes the model's inputs of a micro-batch
    is_joint: bool = False  # the loss is no sum over examples, and needs all of an update's outputs
    scores_start: bool = False  # the dev set is scored before training too
    uses_muon: bool = False  # for the matrices of the encoder's layers
    units: Mapping[str, float] = dataclasses.field(default_factory=dict)  # by weight; see Adam
    before: Callable[["Trainer"], None] | None = None  # is called first, and may make trials

    @property
    def last_step(self) -> int:
        return min(self.stop_at or self.schedule.steps, self.schedule.steps)


class Trainer:
    def __init__(
        self,
        model: Any,
        job: Job,
        devices: Devices,
        folder: OutputFolder,
        options: RunOptions,
        parts: int,
        rows: UsedRows | None = None,
    ) -> None:
        self.job, self.devices, self.folder, self.options = job, devices, folder, options
        self.model, self.is_new, self.rows = model, True, rows
        variables = trained_variables(model) | ({WORDS: rows.variable} if rows else {})
        with devices.strategy.scope():
            self.optimizer = Adam(
                list(variables.values()),
                job.schedule,
                options.adam_bias_correction,
                options.precision == "float16",
                Constants(**options.values(Constants._fields)),
                [job.uses_muon and muon.suits(name, v) for name, v in variables.items()],
                [job.units.get(name) for name in variables],
            )
        self.update = steps.make_update(
            model,
            job.loss,
            self.optimizer,
            devices.strategy,
            options,
            seed=options.seed,
            parts=parts,
            counts_tokens=True,
            unpack=job.unpack,
            is_joint=job.is_joint,
            rows=rows,
        )
        self.updates = steps.repeated(self.update)
        self._terms = job.schedule.terms()

        self.best_score = tf.Variable(-math.inf, dtype=tf.float64)
        self.best_step = 0
        common = {"model": model, "optimizer": self.optimizer, "writes": devices.is_chief}
        common["own_files"] = folder.own_files
        self.checkpoints = Checkpoints(
            folder.path("checkpoints"),
            keep=options.keep_checkpoint_max,
            pinned=job.schedule.level_until,
            rows=rows,
            log2_loss_scale=self.optimizer.log2_loss_scale,
            **common,
        )
        self.best = Checkpoints(
            folder.path("checkpoints", "best"), keep=1, slots=False, score=self.best_score, **common
        )

    @property
    def step(self) -> int:
        return int(self.optimizer.step.numpy())

    def resume(self, other_run: str | None = None) -> None:
        """Continues from this folder's newest sound checkpoint, or else from the other run's."""
        total = self.job.last_step
        if self.options.keep_best:
            self.best.restore_newest(only=["score", "global_step"])
            self.best_step = self.step
            self.optimizer.step.assign(0)
        self.is_new = not self.checkpoints.restore_newest()
        if not self.is_new:
            log.info(
                f"This run has finished its {total:,} steps."
                if self.step == total
                else f"Continuing from step {self.step:,}."
            )
        elif other_run:
            self.checkpoints.restore(other_run)
            if self.step >= total:
                raise UsageError(
                    f"{self.options.resume_from} has done {self.step:,} steps, and this run ends "
                    f"at {total:,}. Count its steps in the total."
                )
            log.info(f"Continuing {self.options.resume_from} from step {self.step:,}.")
        if self.rows and self.step:
            self.rows.read_table()

    def score_start(self) -> None:
        """So that later scores can be compared with the first."""
        assert self.job.score
        metrics = self.job.score()
        if not self.folder.dry_run:
            name = "Dev set" if self.job.scores_start else "Held out"
            log.info(f"{name}, before training: {describe(metrics)}")
        self.folder.plot("dev", self.step, metrics)

    def train(self) -> None:
        if self.step < self.job.last_step and not self._is_out_of_patience(self.step):
            with (
                scope.stop_requests() as signals,
                progress(
                    "Training",
                    self.job.last_step,
                    "step",
                    initial=self.step,
                    delay=0,
                    leave=True,
                    smoothing=0.05,
                    disable=not self.devices.is_chief,
                ) as bar,
            ):
                try:
                    self._loop(signals, bar)
                except KeyboardInterrupt:
                    if not signals:  # a second Ctrl-C to a command does not wait for a save
                        self._save_interrupted()
                    raise
        if self.step < self.job.last_step:
            log.info(
                f"Training ends early, at step {self.step:,}: {self.options.patience} scores in a "
                f"row did not improve on the best {self.job.best_by.lstrip('-')}."
            )
        if self.options.keep_best:
            if self.best.restore_newest():
                name = self.job.best_by
                best = f"{'lowest' if is_best_when_lowest(name) else 'highest'} {name.lstrip('-')}"
                log.info(f"Keeping the weights of step {self.step:,}, which had the {best}.")
            else:
                log.warning("The best checkpoint is lost, so the last weights are kept.")

    @contextlib.contextmanager
    def trial(
        self,
        examples: batches.Examples,
        schedule: Schedule,
        bar: Any,
        pace: Callable[[range], Iterable[int]] = iter,
    ) -> Iterator[None]:
        """Trains on other examples with the same traced step. Leaving the block undoes that.

        Nothing is saved or plotted. Use it before `resume`.
        """
        state = self.optimizer.state()
        start = [tf.identity(variable) for variable in state]
        iterator, terms = self._batches(examples), schedule.terms()
        for done in pace(range(0, schedule.steps, self._per_call)):
            count = min(self._per_call, schedule.steps - done)
            if not all(map(math.isfinite, self._make_updates(iterator, count, terms).values())):
                raise _nan_error(done + 1)
            bar.update(count)
        self._complete_model()
        yield
        for variable, value in zip(state, start, strict=True):
            variable.assign(value)
        self._complete_model()

    def _batches(self, examples: batches.Examples | None = None) -> Any:
        """An iterator over the job's examples or these, from the next step's on."""
        options, job, done = self.options, self.job, self.step
        size = options.train_batch_size

        def stream() -> tf.data.Dataset:
            shuffled = (examples or job.examples).shuffled(size, options.seed, done * size)
            return shuffled.map(batches.plain(lambda batch: batches.weigh(batch, job.epsilons)))

        return iter(batches.distribute(self.devices.strategy, stream, size))

    @property
    def _per_call(self) -> int:
        return self.options.iterations_per_loop or (100 if self.options.tpu else 1)

    def _advance(self, iterator: Any, count: int) -> dict[str, float]:
        return self._make_updates(iterator, count, self._terms)

    def _make_updates(self, iterator: Any, count: int, schedule: Terms) -> dict[str, float]:
        """Returns the means of their results."""
        if self._per_call == 1:
            results = self.update(iterator, schedule)
        else:
            results = self.updates(iterator, tf.constant(count), schedule)
        return {name: float(value) for name, value in results.items()}

    def _loop(self, signals: list[int], bar: Any) -> None:
        options, job, done = self.options, self.job, self.step
        first, total, per_call, iterator = done, job.last_step, self._per_call, self._batches()
        began = saved_at = time.monotonic()
        recent, tokens, seconds = [], 0.0, 0.0

        while done < total:
            next_save, next_score = self._next_save(done), self._next_score(done)
            count = min(done + per_call, next_save, next_score, total) - done
            called = time.monotonic()
            values = self._advance(iterator, count)
            tokens = tokens + count * values.pop("tokens")
            seconds = seconds + time.monotonic() - called
            speed = f"{tokens / max(seconds, 1e-9):,.0f} tokens a second"
            if done == first and done + count < total:  # that call was traced and compiled too
                tokens, seconds = 0.0, 0.0
            values["loss"] = sum(value for name, value in values.items() if name != "gradient_norm")
            if not all(map(math.isfinite, values.values())):
                raise self._diverged(done, count)
            done += count
            if done == total and not self._is_sound():
                raise self._diverged(done - 1, 0)

            recent.append(values)
            if len(recent) * per_call >= min(total // CURVE_POINTS, 100) or done == total:
                means = {name: sum(v[name] for v in recent) / len(recent) for name in values}
                self.folder.plot(
                    "train", done, means | {"learning_rate": float(job.schedule.rate(done - 1))}
                )
                bar.set_postfix_str(f"loss {means['loss']:.4f}, {speed}", refresh=False)
                recent = []
            bar.update(count)

            # The script scores the last step itself, so that is needed here only to compare it.
            if options.keep_best if done == total else done == next_score:
                self._score(done)
                if self._is_out_of_patience(done):
                    total = done
            stopping = self.devices.agree(bool(signals)) and done < total
            is_due = done in (next_save, total) or time.monotonic() - saved_at > SAVE_SECONDS
            if (stopping or is_due) and not options.is_temporary:
                self._save(self.checkpoints)
                saved_at = time.monotonic()
            if stopping:
                self._say_stopped()
                signals[:] = signals or [signal.SIGTERM]  # another worker had it
                raise Stopped(signals[0])
        took = duration(time.monotonic() - began)
        log.info(f"Made {total - first:,} steps in {took}, at {speed}, not counting padding.")

    def time_steps(self, dry_run: DryRun) -> None:
        """Times a few of the steps, scores and saves that `train` would make."""
        options, first, total = self.options, self.step, self.job.last_step
        iterator, calls = self._batches(), range(first, total, self._per_call)
        began = dry_run.clock()
        for index, done in enumerate(dry_run.pace(calls, 3, STEP_SECONDS, warm_up=2)):
            began = dry_run.clock() if index == 1 else began
            self._advance(iterator, min(self._per_call, total - done))
        seconds = dry_run.clock() - began
        dry_run.steps = total - first
        dry_run.step_seconds = seconds / (total - calls[min(len(calls) - 1, 1)])
        examples = dry_run.examples or self.job.examples.count
        dry_run.passes = dry_run.steps * options.train_batch_size / examples
        dry_run.fall_silent()

        def times(following: Callable[[int], int]) -> int:
            count, done = 0, first
            while (done := following(done)) < total:
                count += 1
            return count

        if self.job.score:
            for _ in dry_run.pace(range(times(self._next_score) + options.keep_best), 1, 0):
                self.job.score()
        if options.keep_best:
            self._save(self.best)
        if not options.is_temporary:
            saves = max(times(self._next_save) + 1, math.ceil(seconds / SAVE_SECONDS))
            before = size_of(self.folder.name)
            for _ in dry_run.pace(range(saves), 1, 0, warm_up=0):
                self._save(self.checkpoints)
            held = min(saves, options.keep_checkpoint_max + bool(self.checkpoints.pinned))
            dry_run.skipped_bytes += (held - 1) * (size_of(self.folder.name) - before)

    def _is_out_of_patience(self, done: int) -> bool:
        """It goes by the best score's step alone, so a resumed run stops where a whole one does."""
        if not self.options.patience or not (step := self.best_step):
            return False
        for _ in range(min(self.options.patience, done + 1)):
            step = self._next_score(step)
        return step <= done

    def _save_interrupted(self) -> None:
        """Python raises between two updates, so the state is whole. But a step may still have to
        be checked or scored, and is then left to be made again."""
        step, options = self.step, self.options
        is_scored = options.keep_best and step == self._next_score(step - 1)
        if 0 < step < self.job.last_step and not is_scored and not options.is_temporary:
            self._save(self.checkpoints)
            self._say_stopped()

    def _say_stopped(self) -> None:
        how = f" without {flag('overwrite')}" if self.options.overwrite else ""
        log.warning(f"Stopped, and saved at step {self.step:,}. Run it again{how} to continue.")

    def _is_sound(self) -> bool:
        """Each update's loss shows that the update before it was sound. This shows the last."""
        self._complete_model()
        with self.devices.here():
            batch = batches.weigh(next(iter(self.job.examples.in_order(2))), self.job.epsilons)
            batch = self.job.unpack(batch)
            terms = self.job.loss(self.model(batch), batch)
            sums = [tf.reduce_sum(variable) for variable in self.optimizer.variables]
            return all(math.isfinite(value) for value in (*terms.values(), *sums))

    def _complete_model(self) -> None:
        if self.rows:
            self.rows.write_table(self.step)

    def _save(self, checkpoints: Checkpoints) -> None:
        self._complete_model()
        with self.devices.here():
            checkpoints.save()

    def _next_save(self, done: int) -> int:
        """The last step before a level schedule decays is one to go on from."""
        regular = _next_multiple(done, self.options.save_checkpoints_steps)
        level = self.checkpoints.pinned
        return level if done < level < regular else regular

    def _next_score(self, done: int) -> int:
        if self.job.score is None:
            return self.job.last_step
        if period := self.options.eval_steps or self.job.score_steps:
            return _next_multiple(done, period)
        size = self.options.train_batch_size
        return -(-_next_multiple(done * size, self.job.examples.count) // size)

    def _score(self, done: int) -> None:
        assert self.job.score
        self._complete_model()
        metrics = self.job.score()
        require_finite(metrics)
        self.folder.plot("dev", done, metrics)
        log.info(
            f"Step {done:,}, dev set: "
            f"{describe({n: v for n, v in metrics.items() if isinstance(v, float)})}"
        )
        if self.job.watch:
            self.job.watch(done, metrics)
        score = goodness(metrics, self.job.best_by)
        if self.options.keep_best and score > self.best_score:
            self.best_score.assign(score)
            self.best_step = done
            self._save(self.best)

    def _diverged(self, done: int, count: int) -> UsageError:
        # If the very first update from a checkpoint fails, its weights are at fault.
        return _nan_error(done + 1, self.checkpoints.discard(done if count == 1 else -1))


def _nan_error(step: int, last_good: str | None = None) -> UsageError:
    return UsageError(
        f"The loss or its gradient became NaN at step {step:,}, so training stopped. "
        + (f"The last good checkpoint is {last_good}. " if last_good else "")
        + f"Lower {flag('learning_rate')}, or warm up for longer."
    )


def require_finite(metrics: Mapping[str, float]) -> None:
    if wrong := [name for name, value in metrics.items() if not math.isfinite(value)]:
        raise UsageError(
            f"The model's {wrong[0]} is {metrics[wrong[0]]}. Its weights have diverged: train it "
            f"with a lower {flag('learning_rate')}."
        )


def is_best_when_lowest(name: str) -> bool:
    return bool(re.search(r"^-|(loss|error|perplexity)$|(^|_)(r?mse|mae)$", name))


def goodness(metrics: Mapping[str, float], name: str) -> float:
    """A loss or an error is best when lowest, and so is a score whose name is given as -name."""
    if (key := name.removeprefix("-")) not in metrics:
        raise UsageError(f"best_by is {key!r}, but the scores are {', '.join(metrics)}.")
    return -metrics[key] if is_best_when_lowest(name) else metrics[key]


def _next_multiple(value: int, period: int) -> int:
    return (value // period + 1) * period
