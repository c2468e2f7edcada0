"""A run's second step: the script encodes its data with the tokenizer, and builds its model."""

import dataclasses
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Generic, Literal, Protocol, Self, TypeVar

from ..data import Tokenizer
from ..data.features.sequences import Features
from ..data.io import files
from ..data.io.inputs import InMemory, Input
from ..display.reporting import log
from ..errors import UsageError, flag
from ..export.bundle import ModelBundle
from ..interface import chunks, task_of
from ..modeling import Pretrained
from ..modeling.base import Bert
from ..modeling.checkpoints.sources import FORMAT_VERSION
from ..modeling.checkpoints.weight_files import open_tf1
from ..options import RunOptions, resolve
from ..options.auto import TrainingFacts
from ..options.choices import Rule, apply_rules
from ..options.resolve import ScheduleRule
from ..storage import migrations, own_files, stored_run
from ..storage.earlier_results import Origin
from ..storage.output import Claim, Output
from ..storage.run_info import USUAL_RESULTS
from . import batches, overlap, placement
from .built import Built
from .devices import Devices
from .estimating import Pacer
from .start import Start

OptionsT = TypeVar("OptionsT", bound=RunOptions)


class Split(Protocol):
    """What any reader returns."""

    @property
    def path(self) -> Input: ...

    @property
    def checksum(self) -> int: ...


def announce_choices(before: RunOptions, after: RunOptions) -> None:
    """Logs each option that a stage of resolving has set, with its reason."""
    for name, reason in after.reasons.items():
        if before.reasons.get(name) != reason:
            log.info(f"Chose {flag(name, getattr(after, name))}, {reason}.")


@dataclasses.dataclass(frozen=True)
class Setup(Generic[OptionsT]):
    """In `options`, all is resolved but the schedule."""

    options: OptionsT
    head: type[Bert]
    devices: Devices
    output: Output
    pacer: Pacer
    settings: Mapping[str, Any]
    start: Start

    @property
    def checkpoint(self) -> Pretrained | None:
        return self.start.checkpoint

    @property
    def tokenizer(self) -> Tokenizer:
        return self.start.tokenizer

    @property
    def stored(self) -> dict[str, Any]:
        """The settings that will be stored with the model, as far as they are known."""
        return {**self.settings, **self.options.values(self.options.names(remembered=True))}

    def scratch(self) -> str:
        """Returns a temporary folder, which a TPU's hosts can read too."""
        return self.devices.scratch(self.output)

    def describe(
        self, split: str, features: Features, cut: Any = None, texts: Iterable[str] = ()
    ) -> None:
        self.start.describe(split, features, cut, texts)

    def first_chunk(self, split: str, count: int) -> tuple[str, slice]:
        """Returns a name for the rows to encode before the model is built, and those rows.

        A training set is encoded whole. Other splits are predicted one chunk at a time.
        """
        if split != "train" and count > chunks.ROWS_AT_ONCE:
            return f"{split}, at its start", slice(chunks.ROWS_AT_ONCE)
        return split, slice(count)

    def survey(
        self, split: str, texts: Sequence[str], encode: Callable[[slice], tuple[Features, Any]]
    ) -> Features:
        """Encodes the `first_chunk`, and logs how it fits the model."""
        name, rows = self.first_chunk(split, len(texts))
        features, cut = encode(rows)
        self.describe(name, features, cut, texts)
        return features

    def with_schedule(self, rules: Iterable[Rule[OptionsT]]) -> Self:
        """Resolves the schedule before `build` does, for a task whose examples depend on it."""
        options = apply_rules(self.options, rules)
        announce_choices(self.options, options)
        return dataclasses.replace(self, options=options)

    def build(
        self,
        examples: batches.Examples | None = None,
        *,
        splits: Mapping[str, Split] | None = None,
        results: Mapping[str, Sequence[str]] | None = None,
        settings: Mapping[str, Any] | None = None,
        format_version: int = 1,
        fits_head: bool = False,
        epoch_size: int | None = None,
        schedule_rules: Sequence[ScheduleRule[OptionsT]] = (),
        **arguments: Any,
    ) -> Built[OptionsT]:
        """Makes the model and loads its weights, resolves the schedule, and claims the output.

        Args:
            examples: the training set, if this run trains.
            splits: what was read, so that no result replaces it, and a rerun knows its dev set.
            results: for each split, the files that the script will write about it.
            settings: to store with the model, beside the remembered options.
            format_version: the lowest version of model/ that can hold those settings.
            fits_head: whether the script sets the head's weights itself before it trains.
            epoch_size: how many of the examples make an epoch, if not all of them.
            schedule_rules: the task's rules, which take precedence over the general schedule.
            arguments: those of the head's constructor.
        """
        if format_version > FORMAT_VERSION:
            raise UsageError(
                f"This script needs version {format_version} of model/. Upgrade bertkit."
            )
        options, start, devices, splits = self.options, self.start, self.devices, splits or {}
        if options.dropout is not None:
            start = start.with_config(start.config.with_dropout(options.dropout))
        if self.checkpoint and (options.resume_from or not options.do_train):
            arguments |= self.head.own_arguments(self.checkpoint)  # which its weights need
        model, untrained = start.build(
            self.head,
            self.devices,
            options.prediction_precision,
            seed=options.seed,
            **arguments,
        )
        self._require_weights(untrained)

        if examples:
            facts = TrainingFacts(
                epoch_size or examples.count,
                start.config.hidden_size,
                _head_state(fits_head, untrained),
                "dev" in splits,
                devices.replicas,
                devices.has_fast_bfloat16,
                start.config.num_hidden_layers,
            )
            options = resolve.schedule(options, facts, schedule_rules)
            announce_choices(self.options, options)
        options.require_falling_rate()
        if examples and not self.pacer.skips_work:
            placement.require_short_on_cpu(options, devices, start.config, examples)

        start_checksum = start.checksum(model, untrained) if options.do_train else None
        self.output.claim(options, self._claim(options, examples, splits, results, start_checksum))
        if examples:
            self.output.note(examples=examples.count)
        self.devices.agree()

        self._introduce(options, model, [] if fits_head else untrained)
        bundle = self._bundle(model, arguments, settings or {}, splits.get("train"))
        return Built(
            options,
            self.devices,
            self.output,
            self.pacer,
            self.checkpoint,
            bundle,
            examples,
            splits,
        )

    def _require_weights(self, untrained: Sequence[str]) -> None:
        """Only a new training may start with parts that the checkpoint has no weights for."""
        options, missing = self.options, " or ".join(untrained)
        if missing and not options.do_train:
            raise UsageError(
                f"{self.checkpoint} has no {missing} for this task, and a random one would give "
                f"meaningless results. {self.output.how_to_get_a_head(self.head.__name__)}"
            )
        if missing and options.resume_from:
            raise UsageError(
                f"{options.resume_from} has no {missing} like this run's, so it cannot be "
                f"continued. To start from its weights, use {flag('init_checkpoint')}."
            )
        if options.resume_from and not (self.checkpoint and self.checkpoint.tf1_prefix):
            raise UsageError(
                f"{options.resume_from} has no checkpoint with Adam's state. To start from its "
                f"weights, use {flag('init_checkpoint')}."
            )

    def _claim(
        self,
        options: OptionsT,
        examples: batches.Examples | None,
        splits: Mapping[str, Split],
        results: Mapping[str, Sequence[str]] | None,
        start_checksum: int | None,
    ) -> Claim:
        dev = splits.get("dev") if options.keep_best else None
        facts = {
            "data_checksum": examples.checksum if examples else None,
            "revision": self.checkpoint and self.checkpoint.revision,
            "start_checksum": start_checksum,
            "dev_checksum": None if dev is None else dev.checksum,
        }
        inputs = [v for name, v in options.values().items() if name.endswith(("_file", "_tokens"))]
        inputs += [data.path for data in splits.values()]
        vocabulary_files = self.start.vocabulary.file_names if self.start.vocabulary else ()
        return Claim(
            self.head.__name__,
            facts,
            self._planned_results(splits, results or {}),
            [path for path in inputs if isinstance(path, str)],
            [*vocabulary_files, "tokenizer.json", *self.head.other_files],
        )

    def _planned_results(
        self, splits: Mapping[str, Split], results: Mapping[str, Sequence[str]]
    ) -> dict[str, Origin | None]:
        options = self.options
        is_written = {"dev": options.do_eval, "test": getattr(options, "do_predict", False)}
        origins = {
            name: self._origin(name, data) for name, data in splits.items() if name != "train"
        }
        planned: dict[str, Origin | None] = {}
        for split, names in (*USUAL_RESULTS.items(), *results.items()):
            if is_written[split.split()[0]]:  # MNLI also has "dev mismatched"
                planned |= dict.fromkeys(names, origins.get(split))
        return planned

    def _origin(self, split: str, data: Split) -> Origin:
        """Predictions repeat a test set's other columns too, so its whole file counts."""
        rows: object = data.checksum
        if split.startswith("test") and isinstance(data.path, InMemory):
            rows = f"{data.path.version[1]:032x}"
        elif split.startswith("test") and files.is_file(str(data.path)):
            rows = own_files.digest(str(data.path))
        model, folder = self.options.init_checkpoint, self.options.output_dir
        if self.options.do_export or not model or not folder or stored_run.contains(folder, model):
            return Origin(data.path, f"{rows}")
        return Origin(data.path, f"{rows} {model}")

    def _bundle(
        self,
        model: Bert,
        arguments: Mapping[str, Any],
        settings: Mapping[str, Any],
        train: Split | None,
    ) -> ModelBundle:
        options, devices = self.options, self.devices
        remembered = options.values(options.names(remembered=True))
        stored = migrations.for_publishing({**self.settings, **settings, **remembered})
        if options.do_train:
            trained_rows = overlap.trained_rows(train, None)
        else:
            trained_rows = overlap.trained_rows(
                None, self.checkpoint.name if self.checkpoint else None
            )
            # These say how the model was trained, so using it does not change them.
            stored |= {n: v for n, v in self.settings.items() if n in ("seed", "holdout_seed")}
        stored.setdefault("step", 0)
        if not (declared := task_of(self.head).head).is_stock():
            stored["task_head"] = declared.__name__
        if "own_head" in model.transformers_config():
            stored["head_arguments"] = {n: v for n, v in arguments.items() if _is_json(v)}
        tokenizer = self.start.tokenizer if self.start.vocabulary else None
        is_plain = devices.is_one_cpu and model.compute_dtype == "float32"
        return ModelBundle(model, arguments, tokenizer, stored, is_plain, trained_rows=trained_rows)

    def _introduce(self, options: OptionsT, model: Bert, untrained: list[str]) -> None:
        config = model.config
        origin = f"from {self.checkpoint}" if self.checkpoint else "all from random weights"
        log.info(
            f"Model: {config.num_hidden_layers} layers, {config.hidden_size} wide, "
            f"{model.count_params():,} parameters, {origin}."
        )
        if untrained:
            log.info(f"Starting from random weights: the {' and the '.join(untrained)}.")
        if config.left_to_right:
            log.info("It reads left to right: no position of the encoder sees a later one.")
        if options.do_train and getattr(options, "freeze_encoder", False):
            trained = self._freeze(model, "pooler" in untrained)
            log.info(f"The encoder is frozen, which leaves {trained:,} parameters to train.")
        compiled = ", compiled by XLA" if options.static_shapes else ""
        backend = " with JAX" if options.backend == "jax" else ""
        log.info(f"Running on {self.devices}{backend}, in {options.precision}{compiled}.")

    def _freeze(self, model: Bert, has_new_pooler: bool) -> int:
        """Freezes the encoder, and returns the number of parameters that are left to train.

        A pooler that is new, here or in the run of --resume_from, counts as part of the head.
        """
        if self.options.resume_from and self.checkpoint and self.checkpoint.tf1_prefix:
            trained = open_tf1(self.checkpoint.tf1_prefix, "/adam_m")
            parts = {name.split(".")[1] for name in trained if name.startswith("bert.")}
            has_new_pooler = parts == {"pooler"}
        model.freeze_encoder()
        if has_new_pooler:
            model.encoder.pooler.trainable = True
        return sum(math.prod(weight.shape) for weight in model.trainable_weights)


def _head_state(fits_head: bool, untrained: Sequence[str]) -> Literal["random", "fitted", "kept"]:
    if fits_head:
        return "fitted"
    return "random" if untrained else "kept"


def _is_json(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return all(map(_is_json, value))
    return isinstance(value, str | int | float | None)
