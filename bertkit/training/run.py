"""One run of a script: the steps that every task takes, in the order that a script calls them."""

import functools
import itertools
import math
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from fractions import Fraction
from typing import Any, Protocol

import keras
import numpy as np

from .. import serving, staging
from ..cli.console import describe, log, progress
from ..data import Tokenizer
from ..data.features.sequences import Features
from ..data.io import files
from ..errors import UsageError
from ..flags import FineTuningOptions, RunOptions
from ..modeling import BertConfig, BertPretrainer, Pretrained
from ..modeling.base import Bert
from ..modeling.checkpoints.weight_files import open_tf1
from . import batches, checkpoints, record, steps, strategy
from .folder import OutputFolder
from .loop import Task, Trainer, require_finite
from .optimizer import Schedule
from .start import Start, find_start

Metrics = Mapping[str, float]
DEFAULT_CHECKPOINT = "google-bert/bert-base-uncased"
ROWS_AT_ONCE = 2**14  # of a set to predict, which bounds the memory


class Split(Protocol):
    """What any reader gives."""

    @property
    def path(self) -> str: ...

    @property
    def checksum(self) -> int: ...


class Run:
    """Create it first: it chooses the devices, before TensorFlow does anything else."""

    model: Bert

    def __init__(
        self,
        options: RunOptions,
        task_name: str,
        head: type[Bert],
        default_checkpoint: str | None = DEFAULT_CHECKPOINT,
    ) -> None:
        self.options, self.head = options, head
        self.devices = strategy.choose(options)
        options.output_dir = options.output_dir or os.path.join("output", task_name.lower())
        self.folder = OutputFolder(options.output_dir, self.devices)
        self.step = 0  # of the weights in the model
        self.settings: dict[str, Any] = {}  # to store with the model, beside the remembered options
        self._predictors: dict[Any, Callable[..., dict[str, np.ndarray]]] = {}
        self.format_version = 1  # of model/: raise it for a setting that older releases misread
        self._in_turns = False

        if options.resume_from:
            record.inherit(options, head.__name__, record.read(options.output_dir))
        if options.do_train:
            if options.train_batch_size % self.devices.replicas:
                raise UsageError(
                    f"--train_batch_size is {options.train_batch_size}, which "
                    f"{self.devices.replicas} replicas cannot share evenly. Use a multiple."
                )
            if not options.resume_from:
                options.init_checkpoint = options.init_checkpoint or default_checkpoint
            for name in ("init_checkpoint", "resume_from"):
                if self.folder.owns(getattr(options, name)):
                    raise UsageError(
                        f"--{name} is in --output_dir, which training would replace. Choose "
                        "another --output_dir; to continue a run, rerun its command."
                    )
        elif not options.init_checkpoint and not self.folder.has_model:
            raise UsageError(
                f"{options.output_dir} holds no model. Train one with --do_train, or name one with "
                "--init_checkpoint."
            )
        elif self.checkpoint and self.checkpoint.may_be(head.architecture):
            self.settings = dict(self.checkpoint.settings)
            options.fill({n: v for n, v in self.settings.items() if n in self._remembered()})
            self.step = self.settings.get("step", 0)

    def _remembered(self) -> list[str]:
        return [name for name, about in self.options.about().items() if about.remembered]

    @functools.cached_property
    def checkpoint(self) -> Pretrained | None:
        """The weights to start from. Opened on first use, since that may be a long download."""
        options = self.options
        source = options.init_checkpoint or (None if options.do_train else options.output_dir)
        if options.resume_from:
            source = (
                checkpoints.prefixes(os.path.join(options.resume_from, "checkpoints"))
                or [options.resume_from]
            )[0]
        return staging.open_pretrained(source) if source else None

    @functools.cached_property
    def start(self) -> Start:
        return find_start(self.options, self.checkpoint)

    def scratch(self) -> str:
        """A folder for this run's own use, which a TPU's hosts can read too."""
        self.devices.require_shared([self.folder.name])
        return self.folder.path(".bertkit-scratch") if self.devices.is_remote else staging.scratch()

    def describe(
        self, split: str, features: Features, cut: Any = None, texts: Iterable[str] = ()
    ) -> None:
        self.start.describe(split, features, cut, texts)

    def build(
        self,
        training_set: batches.Examples | None = None,
        *,
        splits: Mapping[str, Split] | None = None,
        results: Mapping[str, Sequence[str]] | None = None,
        **arguments: Any,
    ) -> Any:
        """Makes the model and gives it its weights, and then claims the output folder.

        `results` names, for each of the `splits`, the files that the script will write of it.
        """
        options, (checkpoint, config) = self.options, (self.start.checkpoint, self.start.config)
        if options.dropout is not None:
            self.start.config = config.with_dropout(options.dropout)
        keras.utils.set_random_seed(options.seed)
        self.model, fresh = self.start.build(
            self.head, self.devices.strategy, options.precision, **arguments
        )
        if fresh and not options.do_train:
            raise UsageError(
                f"{checkpoint} has no {' or '.join(fresh)} for this task, and a random one would "
                "give meaningless results. Train it with --do_train, or name a trained model."
            )
        if fresh and options.resume_from:
            raise UsageError(
                f"{options.resume_from} has no {' or '.join(fresh)} like this run's, so it cannot "
                "be continued. To start from its weights, use --init_checkpoint."
            )
        self._claim(training_set, splits or {}, results or {}, fresh)
        self.devices.agree()

        shape = (
            f"{config.num_hidden_layers} layers, {config.hidden_size} wide, "
            f"{self.model.count_params():,} parameters"
        )
        log.info(
            f"Model: {shape}, {f'from {checkpoint}' if checkpoint else 'all from random weights'}."
        )
        if fresh:
            log.info(f"Starting from random weights: the {' and the '.join(fresh)}.")
        if config.left_to_right:
            log.info("It reads left to right: no position of the encoder sees a later one.")
        if options.do_train and getattr(options, "freeze_encoder", False):
            self._freeze(fresh)
        log.info(
            f"Running on {self.devices}, in "
            f"{options.precision}{', compiled by XLA' if options.static_shapes else ''}."
        )
        return self.model

    def _claim(
        self,
        training_set: batches.Examples | None,
        splits: Mapping[str, Split],
        results: Mapping[str, Sequence[str]],
        fresh: list[str],
    ) -> None:
        options = self.options
        usual = {"dev": ["metrics.json", "eval_results.txt"], "test": ["test_metrics.json"]}
        planned = {
            name: splits[split].path if split in splits else None
            for names in (usual, results)
            for split in names
            if (
                options.do_eval
                if split.startswith("dev")
                else getattr(options, "do_predict", False)
            )
            for name in names[split]
        }
        named = [v for n, v in options.values().items() if n.endswith(("_file", "_tokens")) and v]
        self.folder.claim(
            options,
            self.head.__name__,
            training_set.checksum if training_set else None,
            planned,
            [*named, *(split.path for split in splits.values())],
            revision=self.checkpoint and self.checkpoint.revision,
            start_checksum=self.start.checksum(self.model, fresh) if options.do_train else None,
            dev_checksum=splits["dev"].checksum if options.keep_best and "dev" in splits else None,
        )

    def _freeze(self, fresh: list[str]) -> None:
        model: Any = self.model
        model.freeze_encoder()
        if "pooler" in fresh or self._continues_a_new_pooler():
            model.encoder.pooler.trainable = True
        trained = sum(math.prod(weight.shape) for weight in model.trainable_weights)
        log.info(f"The encoder is frozen, which leaves {trained:,} parameters to train.")

    def _continues_a_new_pooler(self) -> bool:
        """Whether the run of --resume_from trained no other part of its encoder."""
        if not (self.options.resume_from and self.checkpoint and self.checkpoint.tf1_prefix):
            return False
        trained = open_tf1(self.checkpoint.tf1_prefix, "/adam_m")
        return {name.split(".")[1] for name in trained if name.startswith("bert.")} == {"pooler"}

    def fine_tune(
        self,
        examples: batches.Examples,
        loss: steps.Loss,
        score: Callable[[], Metrics],
        best_by: str,
    ) -> None:
        """Trains for --num_train_epochs, with --warmup_proportion of the updates as warm-up."""
        options = self.options
        assert isinstance(options, FineTuningOptions)
        total = math.ceil(
            examples.count * Fraction(str(options.num_train_epochs)) / options.train_batch_size
        )
        schedule = Schedule(options.learning_rate, total, int(total * options.warmup_proportion))
        self.train(Task(examples, loss, schedule, score if options.needs_dev else None, best_by))

    def train(self, task: Task, before: Callable[[], object] | None = None) -> None:
        """Trains, or continues to. `before` is called if no update has been made yet."""
        options = self.options
        share = options.train_batch_size // self.devices.replicas
        parts = options.gradient_accumulation_steps or self._parts_that_fit(
            share, task.examples.shapes["input_ids"]
        )
        if parts > share:
            raise UsageError(
                f"--gradient_accumulation_steps is {parts}, but a replica's batch has only {share} "
                "examples. Lower it."
            )
        in_parts = f", in {parts} parts" if parts > 1 else ""
        log.info(
            f"Training on {task.examples.count:,} examples: {task.schedule.steps:,} steps of "
            f"{options.train_batch_size} ({share} a replica{in_parts}), "
            f"peak rate {task.schedule.peak:g} after {task.schedule.warmup_steps:,} warm-up steps."
            + f" It stops at step {task.last_step:,}."
            * (task.last_step < task.schedule.steps)
        )
        self.folder.note(best_by=task.best_by)
        trainer = Trainer(self.model, task, self.devices, self.folder, options, parts)
        if options.resume_from and not (self.checkpoint and self.checkpoint.tf1_prefix):
            raise UsageError(
                f"{options.resume_from} has no checkpoint with Adam's state. To start from its "
                "weights, use --init_checkpoint."
            )
        trainer.resume(
            self.checkpoint.tf1_prefix if options.resume_from and self.checkpoint else None
        )
        if self.folder.writes:  # so that a checkpoint can be opened by itself
            config = self.model.config_json(**self._stored(), **self._version())
            for place in record.CHECKPOINT_FOLDERS[: 1 + options.keep_best]:
                with self.folder.filling(place, "config.json") as draft:
                    files.write_text(os.path.join(draft, "config.json"), config)
                    self._write_vocabulary(draft)
        if before and trainer.step == 0:
            before()
        try:
            trainer.train()
        finally:
            self.folder.flush()
        self.step = trainer.step

    def _parts_that_fit(self, rows: int, shape: tuple[int, ...]) -> int:
        """On a CPU, no part may need more memory than 8 rows of 384 tokens do in BASE: 5 GB."""

        def floats_kept(config: BertConfig, tokens: int, length: int) -> int:
            return (
                tokens
                * config.num_hidden_layers
                * (27 * config.hidden_size + 3 * config.num_attention_heads * length)
            )

        if self.devices.kind != "CPU":
            return 1
        config, tokens = self.model.config, math.prod(shape)
        each = floats_kept(config, tokens, shape[-1])
        if config.left_to_right and isinstance(self.model, BertPretrainer):
            each += 4 * tokens * config.vocab_size  # every position has logits
        fit = floats_kept(BertConfig(), 8 * 384, 384) // each
        return math.ceil(rows / max(fit, 1))

    def predict(
        self, examples: batches.Examples, batch_size: int, keep: steps.Loss | None = None
    ) -> dict[str, np.ndarray]:
        """The model's outputs for every example, in order; or what `keep` makes of each batch's."""
        if keep not in self._predictors:
            self._predictors[keep] = steps.make_predict(
                self.model, self.devices.strategy, self.options, keep
            )
        return self._predictors[keep](examples, batch_size, quiet=self._in_turns)

    def turns(self, ends: int | Sequence[int]) -> Iterator[slice]:
        """Cuts a set into turns to encode and predict. `ends` is its size, or where turns end."""
        if isinstance(ends, int):
            ends = [*range(ROWS_AT_ONCE, ends, ROWS_AT_ONCE), ends]
        self._in_turns = len(ends) > 1
        try:
            with progress("Predicting", ends[-1], "example", disable=not self._in_turns) as bar:
                for start, end in itertools.pairwise([0, *ends]):
                    yield slice(start, end)
                    bar.update(end - start)
        finally:
            self._in_turns = False

    def predict_in_turns(
        self, count: int, encode: Callable[[slice], Features], batch_size: int
    ) -> dict[str, np.ndarray]:
        """The outputs for `count` rows, of which only a turn's features are in memory at a time."""
        outputs: dict[str, np.ndarray] = {}
        for rows in self.turns(count):
            values = self.predict(batches.Arrays(encode(rows)), batch_size)
            steps.fill_rows(outputs, values, rows, count)
        return outputs

    def report(self, metrics: Metrics, googles: Metrics | None = None) -> None:
        """Writes and prints the dev set's scores. `googles` are those for eval_results.txt."""
        require_finite(metrics)
        self.folder.write("metrics.json", metrics)
        results = {**(googles or metrics), "global_step": self.step}
        self.folder.write(
            "eval_results.txt", "".join(f"{n} = {results[n]:.8g}\n" for n in sorted(results))
        )
        if self.options.do_train:
            self.folder.plot("dev", self.step, metrics)
        log.info(f"Dev set: {describe(metrics)}")

    def report_test(self, metrics: Metrics | None) -> None:
        """Writes and prints the test set's scores. With no labels there are none, old or new."""
        if metrics:
            require_finite(metrics)
            self.folder.write("test_metrics.json", metrics)
            log.info(f"Test set: {describe(metrics)}")
        else:
            self.folder.remove("test_metrics.json")

    def write(self, results: Mapping[str, Any]) -> None:
        """Writes results: text, bytes and streams as they are, the rest as JSON."""
        for name, content in results.items():
            self.folder.write(name, content)
        log.info(f"Wrote {', '.join(results)} in {self.folder.name}.")

    def finish(self) -> None:
        """Exports the model, if this run is to, and lets go of the folder."""
        if self.options.do_export and self.folder.writes:
            with self.devices.here():
                self._export()
        if self.devices.is_remote and files.is_remote(self.folder.name):
            files.remove(self.scratch())
        self.folder.close()
        self.devices.agree()

    def _export(self) -> None:
        weights, served = self.folder.path("model"), self.folder.path("saved_model")
        # A SavedModel is plain float32, for one local device, whatever the model was trained on.
        plain = (self.devices.kind, self.devices.replicas, self.options.precision) == (
            "CPU",
            1,
            "float32",
        )
        with self.folder.filling("model", "config.json") as draft:
            self.model.save_pretrained(draft, **self._stored(), **self._version())
            self._write_vocabulary(draft)
            model = self.model if plain else self.head.from_pretrained(draft)
        tokenizer = None
        if self.start.vocabulary:
            tokenizer = self.start.tokenizer if plain else Tokenizer(self.start.vocabulary)
        else:
            log.warning(
                "No vocabulary is known, so model/ has no tokenizer and the SavedModel takes ids "
                "only. --vocab_file adds them."
            )
        with self.folder.filling("saved_model", "saved_model.pb") as draft:
            serving.export(model, tokenizer, self._stored(), draft)
        log.info(f"Saved the model to {weights} and {served}.")

    def _stored(self) -> dict[str, Any]:
        settings = self.settings | self.options.values(self._remembered()) | {"step": self.step}
        if not self.options.do_train:  # these say how the model was trained, not how it is used
            settings |= {n: v for n, v in self.settings.items() if n in ("seed", "holdout_seed")}
        return settings

    def _version(self) -> dict[str, int]:
        vocabulary = self.start.vocabulary
        version = max(self.format_version, vocabulary.format_version if vocabulary else 1)
        return {"format_version": version} if version > 1 else {}

    def _write_vocabulary(self, folder: str) -> None:
        if self.start.vocabulary:
            self.start.vocabulary.write(
                os.path.join(folder, "vocab.txt"), self.model.config.max_position_embeddings
            )
