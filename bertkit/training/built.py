"""A run's third step: a model that can predict and be trained."""

import dataclasses
import math
import os
from collections.abc import Callable, Mapping
from fractions import Fraction
from typing import Any, Generic, TypeVar

import numpy as np

from ..data.features.sequences import Features
from ..data.io import files
from ..display.reporting import log
from ..errors import UsageError, flag
from ..export.bundle import ModelBundle
from ..interface import Predictions, Run, chunks
from ..modeling import BertConfig, Pretrained
from ..options import FineTuningOptions, RunOptions
from ..storage import run_info
from ..storage.output import Output
from ..storage.output_folder import OutputFolder
from . import batches, continuing, frozen_layers, precision, predicting, used_rows
from .devices import Devices
from .estimating import Pacer
from .frozen_layers import FrozenLayers
from .loop import Job, Trainer
from .optimizer import Schedule
from .trained import Trained
from .trained_weights import Loss, TrainedWeights
from .used_rows import NeedsAllRows

Arrays = dict[str, np.ndarray]
OptionsT = TypeVar("OptionsT", bound=RunOptions)


@dataclasses.dataclass
class Built(Generic[OptionsT]):
    """In `options`, everything is resolved.

    Attributes:
        examples: the training set.
        repeats: how many times `examples` holds each training row, and so how many epochs one
            pass over them counts as.
    """

    options: OptionsT
    devices: Devices
    output: Output
    pacer: Pacer
    checkpoint: Pretrained | None
    bundle: ModelBundle
    examples: batches.Examples | None
    splits: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    repeats: int = 1

    def __post_init__(self) -> None:
        self.model = self.bundle.model
        self._predictors: dict[tuple[Any, Any], Callable[..., Arrays]] = {}
        self._frozen: FrozenLayers | None = None
        self._pace: predicting.Pace | None = self.pacer.pace if self.pacer.skips_work else None

    def predict(
        self,
        examples: batches.Examples,
        batch_size: int,
        keep: Loss | None = None,
        method: Callable[..., Features] | None = None,
    ) -> Arrays:
        """Returns the outputs of the model, or of one `method` of it, for every example in order.

        With `keep`, returns what that function makes of each batch's outputs instead.
        """
        if (keep, method) not in self._predictors:
            step = predicting.make_step(self.model, self.devices, self.options, method, keep)
            if self._frozen and not keep:
                step = self._frozen.before(step)
            self._predictors[keep, method] = predicting.in_batches(step, self.devices, self.options)
        predictor = self._predictors[keep, method]
        return predictor(examples, batch_size, chunks.has_bar.get(), self._pace)

    def forget_traces(self) -> None:
        """Call it when the model's outputs have changed in any way but through its weights."""
        self._predictors.clear()

    def runner(self, split: str) -> Run:
        """Returns the model as a function on the devices, with that split's batch size."""
        options = self.options
        assert isinstance(options, FineTuningOptions)
        return lambda features: self.predict(batches.Arrays(features), options.batch_size(split))

    def predictions(self, split: str) -> Predictions:
        """Returns the task's predictions for a split, with the current weights."""
        return self.bundle.task.predict(self.splits[split], self.runner(split))

    def freeze_lower_layers(self, count: int | None) -> None:
        """Freezes the embeddings and `count` layers. Call it once the examples are final."""
        if not count or self.examples is None:
            return
        encoder = self.model.encoder
        encoder.freeze_lower_layers(count)
        if frozen_layers.is_worth_keeping(self.examples, encoder, self.devices):
            assert isinstance(self.examples, batches.Arrays)
            self._frozen = FrozenLayers(encoder, self.devices, self.options)
            self.examples = self._frozen.added_to(self.examples)

    def fine_tune(
        self,
        loss: Loss,
        score: Callable[[], Mapping[str, float]] | None,
        best_by: str,
        unpack: Callable[[Features], Features] = dict,
        **job_fields: Any,
    ) -> Trained[OptionsT]:
        """Trains for --num_train_epochs, with --warmup_proportion of the updates as warm-up."""
        if self.examples is None:
            return self.train(None)
        score = score if self.options.needs_dev else None
        schedule = self.schedule_for(self.examples.count)
        job = Job(self.examples, loss, schedule, score, best_by, unpack=unpack)
        return self.train(dataclasses.replace(job, **job_fields))

    def schedule_for(self, count: int, more_updates: int = 0) -> Schedule:
        """Returns the schedule of fine-tuning on this many examples."""
        options = self.options
        assert isinstance(options, FineTuningOptions)
        epochs = Fraction(str(options.num_train_epochs / self.repeats))
        total = math.ceil(count * epochs / options.train_batch_size) + more_updates
        return self._shaped(
            Schedule(options.learning_rate, total, int(total * options.warmup_proportion))
        )

    def train(self, job: Job | None) -> Trained[OptionsT]:
        """Trains, or continues training. Without a job, the model stays as it is."""
        bundle = self.bundle
        if job:
            job = self._with_options(job)
            weights = self._weights_to_train(job)
            try:
                step = self._run(job, weights)
            except NeedsAllRows:
                step = self._run(job, TrainedWeights(self.model, weights.precision))
            bundle = bundle.at(step)
        return Trained(self.options, self.devices, self.output, self.pacer, bundle, self.splits)

    @property
    def _resumed_checkpoint(self) -> str | None:
        return self.checkpoint.tf1_prefix if self.options.resume_from and self.checkpoint else None

    def _shaped(self, schedule: Schedule) -> Schedule:
        """Applies --learning_rate_schedule and --final_learning_rate."""
        options = self.options
        if options.learning_rate_schedule == "level":
            until = schedule.steps - round(schedule.steps * options.decay_proportion)
            schedule = schedule._replace(
                level_until=max(until, min(schedule.warmup_steps, schedule.steps))
            )
        return schedule._replace(final=options.final_learning_rate or schedule.final)

    def _with_options(self, job: Job) -> Job:
        """Applies the options that concern any script's schedule, and --best_by."""
        options, schedule = self.options, self._shaped(job.schedule)
        if resumed := self._resumed_checkpoint:
            schedule = continuing.with_rewarming(schedule, resumed, self.output.stored_schedule())
        if options.best_by and job.score and ("best_by" in options.given or options.resume_from):
            self._require_score(job.score, options.best_by)
        return dataclasses.replace(job, schedule=schedule, best_by=options.best_by or job.best_by)

    def _weights_to_train(self, job: Job) -> TrainedWeights:
        of_updates = precision.of_updates(self.options, self.devices.has_fast_bfloat16)
        with self.devices.scope():
            return used_rows.choose(
                self.model,
                job.examples,
                job.schedule,
                self.options,
                precision=of_updates,
                may_change_ids=job.unpack is not dict
                and not isinstance(job.examples, batches.Groups),
                resumed=self._resumed_checkpoint,
            )

    def _run(self, job: Job, weights: TrainedWeights) -> int:
        """Returns the step of the final weights."""
        options = self.options
        replica_batch = options.train_batch_size // self.devices.replicas
        micro_batches = options.gradient_accumulation_steps or self._micro_batches_that_fit(
            replica_batch, job.examples
        )
        log.info(_describe_job(job, options.train_batch_size, replica_batch, micro_batches))
        self.output.note(best_by=job.best_by, schedule=job.schedule._asdict())
        trainer = Trainer(weights, job, self.devices, self.output, options, micro_batches)
        if job.before:
            job.before(trainer)
        trainer.resume(self._resumed_checkpoint)
        self._write_checkpoint_companions()
        try:
            self.pacer.train(trainer)
        finally:
            self.output.flush()
        return trainer.step

    def _write_checkpoint_companions(self) -> None:
        """With a config and a vocabulary beside it, a checkpoint can be opened by itself."""
        if not isinstance(self.output, OutputFolder) or not self.output.writes:
            return
        with self.output.filling(stale=()) as draft:
            for name in run_info.checkpoint_folders(self.options):
                place = os.path.join(draft, name)
                files.write_text(os.path.join(place, "config.json"), self.bundle.config_json())
                self.bundle.write_vocabulary(place)

    def _require_score(self, score: Callable[[], Mapping[str, float]], name: str) -> None:
        """Learns the metrics' names from one batch, so that a wrong name fails before training."""
        pace, self._pace = self._pace, lambda starts: starts[:1]
        names = [name for name, value in score().items() if isinstance(value, float)]
        self._pace = pace
        if name not in names:
            raise UsageError(
                f"{flag('best_by')} is {name}, but this task has {', '.join(names)}. Give one of "
                "those."
            )

    def _micro_batches_that_fit(self, rows: int, examples: batches.Examples) -> int:
        """On a CPU, a micro-batch may need the memory of 8 rows of 384 tokens in BERT-base: 5 GB.

        Each further micro-batch costs a pass over all gradients, so skipped padding is not counted.
        """
        if self.devices.kind != "CPU":
            return 1
        config, shape = self.model.config, examples.shapes["input_ids"]
        tokens = math.prod(shape)
        if isinstance(examples, batches.Arrays) and self.options.skip_padding:
            tokens = max(int(examples.tokens().max()), 1)
        floats_per_row = _activation_floats(config, tokens, min(tokens, shape[-1]))
        if config.left_to_right and self.model.ties_words:
            floats_per_row += 4 * shape[-1] * config.vocab_size  # every position has logits
        rows_that_fit = _activation_floats(BertConfig(), 8 * 384, 384) // floats_per_row
        return math.ceil(rows / max(rows_that_fit, 1))


def _activation_floats(config: BertConfig, tokens: int, length: int) -> int:
    """Estimates how many floats the forward pass keeps for the backward pass."""
    per_token_and_layer = 27 * config.hidden_size + 3 * config.num_attention_heads * length
    return tokens * config.num_hidden_layers * per_token_and_layer


def _describe_job(job: Job, batch_size: int, replica_batch: int, micro_batches: int) -> str:
    schedule = job.schedule
    divided = f", in {micro_batches} micro-batches" if micro_batches > 1 else ""
    message = (
        f"Training on {job.examples.count:,} examples: {schedule.steps:,} steps of {batch_size} "
        f"({replica_batch} a replica{divided}). The learning rate peaks at {schedule.peak:g}, "
        f"after {schedule.warmup_steps:,} warm-up steps."
    )
    if schedule.level_until:
        message += f" It stays level until step {schedule.level_until:,}."
    if job.last_step < schedule.steps:
        message += f" It stops at step {job.last_step:,}."
    return message
