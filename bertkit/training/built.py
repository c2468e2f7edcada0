"""A run's third step: a model that can predict, and be trained."""

import dataclasses
import math
import os
from collections.abc import Callable, Iterable, Mapping
from fractions import Fraction
from typing import Any

import numpy as np

from ..data.features.sequences import Features
from ..data.io import files
from ..display.reporting import log
from ..errors import UsageError, flag
from ..export.bundle import ModelBundle
from ..interface import Predictions, Run, chunks
from ..modeling import BertConfig, Pretrained
from ..options import FineTuningOptions, RunOptions
from . import batches, continuing, run_info, steps, used_rows
from .folder import OutputFolder
from .loop import Job, Trainer
from .optimizer import Schedule
from .strategy import Devices
from .trained import Trained

Arrays = dict[str, np.ndarray]


@dataclasses.dataclass
class Built:
    options: RunOptions  # frozen
    devices: Devices
    folder: OutputFolder
    checkpoint: Pretrained | None
    bundle: ModelBundle
    examples: batches.Examples | None  # to train on
    splits: Mapping[str, Any] = dataclasses.field(default_factory=dict)

    def __post_init__(self) -> None:
        self.model = self.bundle.model
        self._predictors: dict[steps.Loss | None, Callable[..., Arrays]] = {}
        self.pace: Callable[[range], Iterable[int]] = iter  # gives the batches that are computed
        if self.folder.dry_run:
            self.pace = self.folder.dry_run.pace

    def predict(
        self, examples: batches.Examples, batch_size: int, keep: steps.Loss | None = None
    ) -> Arrays:
        """The model's outputs for every example, in order; or what `keep` makes of each batch's."""
        if keep not in self._predictors:
            self._predictors[keep] = steps.make_predict(
                self.model, self.devices.strategy, self.options, keep
            )
        return self._predictors[keep](examples, batch_size, chunks.has_bar.get(), self.pace)

    def runner(self, split: str) -> Run:
        """The model on this run's devices, with the batch size of that split."""
        options = self.options
        assert isinstance(options, FineTuningOptions)
        return lambda features: self.predict(batches.Arrays(features), options.batch_size(split))

    def predictions(self, split: str) -> Predictions:
        """What the model's task makes of a split, with the weights as they are now."""
        return self.bundle.task.predict(self.splits[split], self.runner(split))

    def fine_tune(
        self,
        loss: steps.Loss,
        score: Callable[[], Mapping[str, float]] | None,
        best_by: str,
        unpack: Callable[[Features], Features] = dict,
        **more: Any,
    ) -> Trained:
        """Trains for --num_train_epochs, with --warmup_proportion of the updates as warm-up.

        `more` are other fields of the `Job`.
        """
        options, examples = self.options, self.examples
        assert isinstance(options, FineTuningOptions)
        if examples is None:
            return self.train(None)
        scores, schedule = score if options.needs_dev else None, self.schedule_for(examples.count)
        return self.train(Job(examples, loss, schedule, scores, best_by, unpack=unpack, **more))

    def schedule_for(self, count: int) -> Schedule:
        """Of fine-tuning on this many examples."""
        options = self.options
        assert isinstance(options, FineTuningOptions)
        epochs = Fraction(str(options.num_train_epochs))
        total = math.ceil(count * epochs / options.train_batch_size)
        return Schedule(options.learning_rate, total, int(total * options.warmup_proportion))

    def train(self, job: Job | None) -> Trained:
        """Trains, or continues to. With no job the model stays as it is."""
        bundle, dry_run = self.bundle, self.folder.dry_run
        if job:
            trainer = self._trainer(job)
            if (job.watch or job.scores_start) and job.score and trainer.is_new:
                trainer.score_start()
            go = (lambda own: own.time_steps(dry_run)) if dry_run else Trainer.train
            try:
                go(trainer)
            except used_rows.NeedsAllRows:
                go(trainer := self._trainer(job, all_rows=True))
            finally:
                self.folder.flush()
            bundle = bundle.at(trainer.step)
        return Trained(self.options, self.devices, self.folder, bundle, self.splits)

    def _trainer(self, job: Job, all_rows: bool = False) -> Trainer:
        options = self.options
        other_run = self.checkpoint.tf1_prefix if options.resume_from and self.checkpoint else None
        schedule = continuing.resolve(job.schedule, options, other_run)
        job = dataclasses.replace(job, schedule=schedule, best_by=options.best_by or job.best_by)
        if options.best_by and job.score:
            self._require_score(job.score, options.best_by)
        share = options.train_batch_size // self.devices.replicas
        micro_batches = options.gradient_accumulation_steps or self._micro_batches_that_fit(
            share, job.examples
        )
        divided = f", in {micro_batches} micro-batches" if micro_batches > 1 else ""
        message = (
            f"Training on {job.examples.count:,} examples: {schedule.steps:,} steps of "
            f"{options.train_batch_size} ({share} a replica{divided}). The learning rate peaks at "
            f"{schedule.peak:g}, after {schedule.warmup_steps:,} warm-up steps."
        )
        if schedule.level_until:
            message += f" It stays level until step {schedule.level_until:,}."
        if job.last_step < schedule.steps:
            message += f" It stops at step {job.last_step:,}."
        log.info(message)
        self.folder.note(best_by=job.best_by, schedule=schedule._asdict())
        rows = None if all_rows else self._used_rows(job, other_run)
        trainer = Trainer(self.model, job, self.devices, self.folder, options, micro_batches, rows)
        if job.before:
            job.before(trainer)
        trainer.resume(other_run)
        if self.folder.writes:  # so that a checkpoint can be opened by itself
            with self.folder.filling(stale=()) as draft:
                for name in run_info.CHECKPOINT_FOLDERS[: 1 + options.keep_best]:
                    place = os.path.join(draft, name)
                    files.write_text(os.path.join(place, "config.json"), self.bundle.config_json())
                    self.bundle.write_vocabulary(place)
        return trainer

    def _used_rows(self, job: Job, other_run: str | None) -> used_rows.UsedRows | None:
        """Not in float16, whose skipped updates do not decay, nor if `unpack` may change ids."""
        keeps_ids = job.unpack is dict or isinstance(job.examples, batches.Groups)
        if not keeps_ids or self.options.precision == "float16" or self.devices.kind == "TPU":
            return None
        if (ids := used_rows.find(self.model, job.examples, other_run)) is None:
            return None
        with self.devices.strategy.scope():
            return used_rows.UsedRows(
                self.model, ids, job.schedule, self.options.weight_decay, other_run
            )

    def _require_score(self, score: Callable[[], Mapping[str, float]], name: str) -> None:
        """Learns the scores' names now, from one batch, and not after the first epoch."""
        pace, self.pace = self.pace, lambda batches: batches[:1]
        names = [name for name, value in score().items() if isinstance(value, float)]
        self.pace = pace
        if name not in names:
            raise UsageError(
                f"{flag('best_by')} is {name}, but this task has {', '.join(names)}. Give one of "
                "those."
            )

    def _micro_batches_that_fit(self, rows: int, examples: batches.Examples) -> int:
        """On a CPU, none may need more memory than 8 rows of 384 tokens do in BASE: 5 GB.

        Each one more costs a pass over all gradients, so padding that is skipped does not count.
        """

        def floats_kept(config: BertConfig, tokens: int, length: int) -> int:
            each = 27 * config.hidden_size + 3 * config.num_attention_heads * length
            return tokens * config.num_hidden_layers * each

        if self.devices.kind != "CPU":
            return 1
        config, shape = self.model.config, examples.shapes["input_ids"]
        tokens = math.prod(shape)
        if isinstance(examples, batches.Arrays) and self.options.skip_padding:
            tokens = max(int(examples.tokens().max()), 1)
        each = floats_kept(config, tokens, min(tokens, shape[-1]))
        if config.left_to_right and self.model.ties_words:
            each += 4 * shape[-1] * config.vocab_size  # every position has logits
        fit = floats_kept(BertConfig(), 8 * 384, 384) // each
        return math.ceil(rows / max(fit, 1))
