"""The training loop. The updates are compiled, and the bookkeeping around them is plain Python."""

import contextlib
import dataclasses
import math
import signal
import time
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import tensorflow as tf
from keras import ops

from ..data.features.sequences import Features
from ..display.reporting import describe, duration, log, progress
from ..errors import Stopped, UsageError, flag
from ..options import RunOptions
from ..storage import scope
from ..storage.output import Output
from . import batches, checkpoints, muon
from .backend import backend
from .checkpoints import State, Store
from .devices import Devices
from .gradients import Gradients
from .monitoring import TrainingMeter, goodness, is_best_when_lowest, require_finite
from .optimizer import Adam, Constants, Schedule, Terms
from .predicting import Pace
from .trained_weights import Loss, TrainedWeights

SAVE_SECONDS = 600
# Waiting for each step's loss would leave these devices idle. A signal is heeded between calls.
STEPS_PER_CALL: dict[tuple[str | None, str], int] = {
    ("tensorflow", "TPU"): 100,
    ("jax", "TPU"): 100,
    ("jax", "GPU"): 20,
}


@dataclasses.dataclass
class Job:
    """Everything that a script tells the trainer.

    Attributes:
        score: evaluates the dev set.
        best_by: the metric that --keep_best maximizes. A loss, or a -name, is minimized.
        epsilons: added to the totals of the loss's weights. See `batches.weigh`.
        stop_at: the last step, for a phase that ends before the schedule does.
        score_steps: the steps between evaluations, in place of an epoch. --eval_steps overrides it.
        watch: is given the step and the metrics of each evaluation after the first.
        unpack: turns a micro-batch into the model's inputs.
        is_joint: the loss is not a sum over examples, so it needs all of an update's outputs.
        uses_muon: update the matrices of the encoder's layers by Muon.
        units: the scale of a weight, by its name. See `Adam`.
        before: is given the trainer before training starts, and may run trials with it.
        true_count: the size of the training set, if `examples` are only a sample of it.
    """

    examples: batches.Examples
    loss: Loss
    schedule: Schedule
    score: Callable[[], Mapping[str, float]] | None = None
    best_by: str = "accuracy"
    epsilons: Mapping[str, float] = dataclasses.field(default_factory=dict)
    stop_at: int | None = None
    score_steps: int | None = None
    watch: Callable[[int, Mapping[str, float]], None] | None = None
    unpack: Callable[[Features], Features] = dict
    is_joint: bool = False
    uses_muon: bool = False
    units: Mapping[str, float] = dataclasses.field(default_factory=dict)
    before: Callable[["Trainer"], None] | None = None
    true_count: float | None = None

    @property
    def last_step(self) -> int:
        return min(self.stop_at or self.schedule.steps, self.schedule.steps)


class Trainer:
    """Call `resume`, `score_start` and then `train`."""

    def __init__(
        self,
        weights: TrainedWeights,
        job: Job,
        devices: Devices,
        output: Output,
        options: RunOptions,
        micro_batches: int,
    ) -> None:
        self.weights, self.job, self.options = weights, job, options
        self.devices, self.output = devices, output
        variables = weights.variables
        with devices.scope():
            self.optimizer = Adam(
                list(variables.values()),
                job.schedule,
                options.adam_bias_correction,
                options.precision == "float16",
                Constants(**options.values(Constants._fields)),
                [job.uses_muon and muon.suits(name, v) for name, v in variables.items()],
                [job.units.get(name) for name in variables],
            )
        self.gradients = Gradients(
            weights,
            job.loss,
            self.optimizer,
            options,
            options.seed,
            micro_batches,
            job.unpack,
            job.is_joint,
        )
        self._update = backend.make_update(self.gradients, devices.strategy)
        self._updates = backend.repeated(self._update)
        self._schedule_terms = job.schedule.terms()
        usual = STEPS_PER_CALL.get((options.backend, devices.kind), 1)
        self.steps_per_call = options.iterations_per_loop or usual

        self._is_new, self._best_step = True, 0
        self._best_score = tf.Variable(-math.inf, dtype=tf.float64)
        self.checkpoints, self.best = checkpoints.stores_in(
            output,
            State(weights, self.optimizer, log2_loss_scale=self.optimizer.log2_loss_scale),
            State(weights, self.optimizer, moments=False, score=self._best_score),
            keep=options.keep_checkpoint_max,
            pinned=job.schedule.level_until,
        )

    @property
    def step(self) -> int:
        return int(self.optimizer.step.numpy())

    def resume(self, other_run: str | None = None) -> None:
        """Continues from this run's newest undamaged checkpoint, or else from the other run's."""
        total = self.job.last_step
        if self.options.keep_best:
            self.best.restore_newest(only=["score", "global_step"])
            self._best_step = self.step
            self.optimizer.step.assign(0)
        self._is_new = not self.checkpoints.restore_newest()
        if not self._is_new and self.step == total:
            log.info(f"This run has finished its {total:,} steps.")
        elif not self._is_new:
            log.info(f"Continuing from step {self.step:,}.")
        elif other_run:
            self.checkpoints.state.restore(other_run)
            if self.step >= total:
                raise UsageError(
                    f"{self.options.resume_from} has done {self.step:,} steps, and this run ends "
                    f"at {total:,}. Raise the steps or epochs, which are the total of both runs."
                )
            log.info(f"Continuing {self.options.resume_from} from step {self.step:,}.")
        if self.step:
            self.weights.read_model()

    def score_start(self) -> None:
        """Evaluates before the first update, if the job compares later scores with that."""
        job = self.job
        if self._is_new and job.score and job.watch:
            metrics = job.score()
            log.info(f"Held out, before training: {describe(metrics)}")
            self.output.plot("dev", self.step, metrics)

    def train(self) -> None:
        """Makes the remaining updates. With --keep_best, the model ends with the best weights."""
        job = self.job
        if self.step < job.last_step and not self._is_out_of_patience(self.step):
            with scope.stop_requests() as signals, self._progress_bar() as bar:
                try:
                    self._loop(signals, bar)
                except KeyboardInterrupt:
                    if not signals:  # a command's second Ctrl-C does not wait for a save
                        self._save_interrupted()
                    raise
        metric = job.best_by.lstrip("-")
        if self.step < job.last_step:
            log.info(
                f"Training ends early, at step {self.step:,}: {self.options.patience} scores in a "
                f"row did not improve on the best {metric}."
            )
        if not self.options.keep_best:
            return
        if self.best.restore_newest():
            best = "lowest" if is_best_when_lowest(job.best_by) else "highest"
            log.info(f"Keeping the weights of step {self.step:,}, which had the {best} {metric}.")
        else:
            log.warning("The best checkpoint is lost, so the last weights are kept.")

    def _progress_bar(self) -> Any:
        style = {"delay": 0, "leave": True, "smoothing": 0.05, "disable": not self.devices.is_chief}
        return progress("Training", self.job.last_step, "step", initial=self.step, **style)

    def _loop(self, signals: list[int], bar: Any) -> None:
        done, total, iterator = self.step, self.job.last_step, self.batches()
        meter = TrainingMeter(self.output, self.job.schedule, bar, done, total, self.steps_per_call)
        saved_at = time.monotonic()
        while done < total:
            next_save, next_score = self.next_save(done), self.next_score(done)
            count = min(done + self.steps_per_call, next_save, next_score, total) - done
            called = time.monotonic()
            results = self.advance(iterator, count)
            seconds = time.monotonic() - called
            self._require_no_nan(results, done, count)
            done += count
            meter.add(done, count, results, seconds)

            # The script evaluates the last step itself, so here that is only for choosing the best.
            should_score = self.options.keep_best if done == total else done == next_score
            if should_score:
                self._score(done)
                if self._is_out_of_patience(done):
                    total = done
            must_stop = self.devices.agree(bool(signals)) and done < total
            is_overdue = time.monotonic() - saved_at > SAVE_SECONDS
            if must_stop or is_overdue or done in (next_save, total):
                self.save(self.checkpoints)
                saved_at = time.monotonic()
            if must_stop:
                self._say_stopped()
                signals[:] = signals or [signal.SIGTERM]  # another worker received the signal
                raise Stopped(signals[0])
        log.info(
            f"Made {total - meter.first_step:,} steps in {duration(meter.elapsed)}, at "
            f"{meter.speed}, not counting padding."
        )

    @contextlib.contextmanager
    def trial(
        self, examples: batches.Examples, schedule: Schedule, bar: Any, pace: Pace = iter
    ) -> Iterator[None]:
        """Trains on other examples with the same traced step. Leaving the block undoes that.

        Nothing is saved or plotted. Use it before `resume`.
        """
        state = self.optimizer.state()
        initial = [backend.copy_of(variable) for variable in state]
        iterator, terms = self.batches(examples), schedule.terms()
        for done in pace(range(0, schedule.steps, self.steps_per_call)):
            count = min(self.steps_per_call, schedule.steps - done)
            if not all(map(math.isfinite, self._make_updates(iterator, count, terms).values())):
                raise _nan_error(self.options, done + 1)
            bar.update(count)
        self.weights.update_model(self.step)
        yield
        for variable, value in zip(state, initial, strict=True):
            variable.assign(value)
        self.weights.update_model(self.step)

    def batches(self, examples: batches.Examples | None = None) -> Any:
        """Returns an iterator over these examples or the job's, from the next step's batch on."""
        options, job, done = self.options, self.job, self.step
        size = options.train_batch_size

        def stream() -> tf.data.Dataset:
            shuffled = (examples or job.examples).shuffled(size, options.seed, done * size)
            return shuffled.map(batches.plain(lambda batch: batches.weigh(batch, job.epsilons)))

        return iter(backend.training_batches(self.devices.strategy, stream, size, self.gradients))

    def advance(self, iterator: Any, count: int) -> dict[str, float]:
        """Makes `count` updates. Returns the mean loss terms, gradient norm and token count."""
        return self._make_updates(iterator, count, self._schedule_terms)

    def _make_updates(self, iterator: Any, count: int, schedule: Terms) -> dict[str, float]:
        if self.steps_per_call == 1:
            results = self._update(iterator, schedule)
        else:
            results = self._updates(iterator, schedule, tf.constant(count))
        return {name: float(value) for name, value in results.items()}

    def save(self, store: Store) -> None:
        self.weights.update_model(self.step)
        with self.devices.here():
            store.save()

    def next_save(self, done: int) -> int:
        """The last step before a level schedule decays is saved too, to extend the run from."""
        regular = _next_multiple(done, self.options.save_checkpoints_steps)
        level = self.job.schedule.level_until
        return level if done < level < regular else regular

    def next_score(self, done: int) -> int:
        if self.job.score is None:
            return self.job.last_step
        if period := self.options.eval_steps or self.job.score_steps:
            return _next_multiple(done, period)
        size = self.options.train_batch_size
        end_of_epoch = _next_multiple(done * size, self.job.examples.count)
        return -(-end_of_epoch // size)

    def _score(self, done: int) -> None:
        assert self.job.score
        self.weights.update_model(self.step)
        metrics = self.job.score()
        require_finite(metrics)
        self.output.plot("dev", done, metrics)
        shown = {name: value for name, value in metrics.items() if isinstance(value, float)}
        log.info(f"Step {done:,}, dev set: {describe(shown)}")
        if self.job.watch:
            self.job.watch(done, metrics)
        score = goodness(metrics, self.job.best_by)
        if self.options.keep_best and score > self._best_score:
            self._best_score.assign(score)
            self._best_step = done
            self.save(self.best)

    def _is_out_of_patience(self, done: int) -> bool:
        """This depends only on the best step, so a resumed run stops where a whole one would."""
        if not self.options.patience or not (step := self._best_step):
            return False
        for _ in range(min(self.options.patience, done + 1)):
            step = self.next_score(step)
        return step <= done

    def _save_interrupted(self) -> None:
        """Python raises between two updates, so the state is consistent. A step that still has to
        be checked or evaluated is not saved, so that a rerun makes it again."""
        step = self.step
        awaits_score = self.options.keep_best and step == self.next_score(step - 1)
        if 0 < step < self.job.last_step and not awaits_score and self.checkpoints.is_on_disk:
            self.save(self.checkpoints)
            self._say_stopped()

    def _say_stopped(self) -> None:
        how = f" without {flag('overwrite')}" if self.options.overwrite else ""
        log.warning(f"Stopped, and saved at step {self.step:,}. Run it again{how} to continue.")

    def _require_no_nan(self, results: Mapping[str, float], done: int, count: int) -> None:
        """Checks the `count` updates after step `done`."""
        if not all(map(math.isfinite, results.values())):
            # If the very first update after a checkpoint fails, that checkpoint is at fault.
            raise _nan_error(
                self.options, done + 1, self.checkpoints.discard(done if count == 1 else -1)
            )
        if done + count == self.job.last_step and not self._has_finite_loss():
            raise _nan_error(self.options, done + count, self.checkpoints.discard(-1))

    def _has_finite_loss(self) -> bool:
        """A bad update shows in the next step's loss. The last update has no next step."""
        self.weights.update_model(self.step)
        model, job = self.weights.model, self.job

        def totals(batch: Features) -> list[Any]:
            terms = job.loss(model(batch), batch)
            return [*terms.values(), *map(ops.sum, self.optimizer.variables)]

        with self.devices.here():
            batch = job.unpack(batches.weigh(next(iter(job.examples.in_order(2))), job.epsilons))
            batch = {name: ops.convert_to_tensor(value) for name, value in batch.items()}
            return all(map(math.isfinite, backend.outside_step(totals, model.weights)(batch)))


def _nan_error(options: RunOptions, step: int, last_good: str | None = None) -> UsageError:
    checkpoint = f"The last good checkpoint is {last_good}. " if last_good else ""
    keep_auto = ""
    if "learning_rate" in options.chosen:  # giving one would switch to the paper's recipe
        keep_auto = (
            f" It was {options.learning_rate:g}. With another, also give {flag('recipe', 'auto')}, "
            "to keep the other automatic choices."
        )
    return UsageError(
        f"The loss or its gradient became NaN at step {step:,}, so training stopped. {checkpoint}"
        f"Lower {flag('learning_rate')}, or warm up for longer.{keep_auto}"
    )


def _next_multiple(value: int, period: int) -> int:
    return (value // period + 1) * period
