"""A run's second step: a script has the tokenizer to encode its data, and builds its model."""

import dataclasses
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Generic, Protocol, TypeVar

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
from ..options import FineTuningOptions, RunOptions
from ..storage import migrations, own_files
from . import batches, built, overlap, recipes
from .folder import OutputFolder
from .results import Origin
from .run_info import USUAL_RESULTS
from .start import Start
from .strategy import Devices

Given = TypeVar("Given", bound=RunOptions)


class Split(Protocol):
    """What any reader gives."""

    @property
    def path(self) -> Input: ...

    @property
    def checksum(self) -> int: ...


@dataclasses.dataclass(frozen=True)
class Setup(Generic[Given]):
    options: Given  # frozen
    head: type[Bert]
    devices: Devices
    folder: OutputFolder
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
        """The settings that will be stored with the model, so far."""
        return {**self.settings, **self.options.values(self.options.remembered())}

    def scratch(self) -> str:
        """A folder for this run's own use, which a TPU's hosts can read too."""
        return self.folder.scratch(self.devices)

    def describe(
        self, split: str, features: Features, cut: Any = None, texts: Iterable[str] = ()
    ) -> None:
        self.start.describe(split, features, cut, texts)

    def first_chunk(self, split: str, count: int) -> tuple[str, slice]:
        """The rows to encode before the model is built, and what to call them.

        A training set is encoded whole. Any other is predicted a chunk at a time.
        """
        if split != "train" and count > chunks.ROWS_AT_ONCE:
            return f"{split}, at its start", slice(chunks.ROWS_AT_ONCE)
        return split, slice(count)

    def survey(
        self, split: str, texts: Sequence[str], encode: Callable[[slice], tuple[Features, Any]]
    ) -> Features:
        """Encodes those rows, and describes them."""
        name, rows = self.first_chunk(split, len(texts))
        features, cut = encode(rows)
        self.describe(name, features, cut, texts)
        return features

    def build(
        self,
        examples: batches.Examples | None = None,
        *,
        splits: Mapping[str, Split] | None = None,
        results: Mapping[str, Sequence[str]] | None = None,
        settings: Mapping[str, Any] | None = None,
        format_version: int = 1,
        fits_head: bool = False,
        **arguments: Any,
    ) -> built.Built:
        """Makes the model and gives it its weights, and then claims the output folder.

        Args:
            examples: the training set, if this run trains.
            splits: what was read, so that no result replaces it, and a rerun knows its dev set.
            results: for each split, the files that the script will write of it.
            settings: to store with the model, beside the remembered options.
            format_version: the least version of model/ that holds those settings.
            fits_head: whether the script gives the head its weights before it trains.
            arguments: those of the head's constructor.
        """
        if format_version > FORMAT_VERSION:
            raise UsageError(
                f"This script needs version {format_version} of model/. Upgrade bertkit."
            )
        options, start = self.options, self.start
        if options.dropout is not None:
            start = start.with_config(start.config.with_dropout(options.dropout))
        if self.checkpoint and (options.resume_from or not options.do_train):
            arguments |= self.head.own_arguments(self.checkpoint)  # which its weights need
        model, untrained = start.build(
            self.head, self.devices.strategy, options.precision, seed=options.seed, **arguments
        )
        if untrained and not options.do_train:
            raise UsageError(
                f"{self.checkpoint} has no {' or '.join(untrained)} for this task, and a random "
                "one would give meaningless results. "
                + self.folder.how_to_get_a_head(self.head.__name__)
            )
        if untrained and options.resume_from:
            raise UsageError(
                f"{options.resume_from} has no {' or '.join(untrained)} like this run's, so it "
                f"cannot be continued. To start from its weights, use {flag('init_checkpoint')}."
            )
        if options.resume_from and not (self.checkpoint and self.checkpoint.tf1_prefix):
            raise UsageError(
                f"{options.resume_from} has no checkpoint with Adam's state. To start from its "
                f"weights, use {flag('init_checkpoint')}."
            )
        origin = start.checksum(model, untrained) if options.do_train else None
        if examples and isinstance(options, FineTuningOptions):
            choices = recipes.for_fine_tuning(
                options,
                start.config,
                examples.count,
                self.devices.replicas,
                head="fitted" if fits_head else "random" if untrained else "kept",
                has_dev="dev" in (splits or {}),
            )
            self = dataclasses.replace(self, options=(options := recipes.apply(options, choices)))
        self._claim(examples, splits := splits or {}, results or {}, origin)
        self._introduce(model, [] if fits_head else untrained)

        stored = {**self.settings, **(settings or {}), **options.values(options.remembered())}
        stored = migrations.for_publishing(stored)
        if not options.do_train:  # these say how the model was trained, not how it is used
            stored |= {n: v for n, v in self.settings.items() if n in ("seed", "holdout_seed")}
        is_plain = (self.devices.kind, self.devices.replicas) == ("CPU", 1)
        is_plain = is_plain and options.precision == "float32"
        stored.setdefault("step", 0)
        if not (declared := task_of(self.head).head).is_stock():
            stored["task_head"] = declared.__name__
        if "own_head" in model.transformers_config():
            stored["head_arguments"] = {n: v for n, v in arguments.items() if _is_json(v)}
        tokenizer = start.tokenizer if start.vocabulary else None
        used = self.checkpoint.name if self.checkpoint and not options.do_train else None
        rows = overlap.trained_rows(splits.get("train") if options.do_train else None, used)
        bundle = ModelBundle(model, arguments, tokenizer, stored, is_plain, trained_rows=rows)
        return built.Built(
            options, self.devices, self.folder, self.checkpoint, bundle, examples, splits
        )

    def _origin(self, split: str, data: Split) -> Origin:
        """Predictions repeat a test set's other columns too, so all of its file counts."""
        rows: object = data.checksum
        if split.startswith("test") and isinstance(data.path, InMemory):
            rows = f"{data.path.version[1]:032x}"
        elif split.startswith("test") and files.is_file(str(data.path)):
            rows = own_files.digest(str(data.path))
        start = self.options.init_checkpoint
        is_own = self.options.do_export or not start or self.folder.owns(start)
        return Origin(data.path, f"{rows}" if is_own else f"{rows} {start}")

    def _claim(
        self,
        examples: batches.Examples | None,
        splits: Mapping[str, Split],
        results: Mapping[str, Sequence[str]],
        origin: int | None,
    ) -> None:
        options = self.options
        is_written = {"dev": options.do_eval, "test": getattr(options, "do_predict", False)}
        origins = {s: self._origin(s, data) for s, data in splits.items() if s != "train"}
        planned = {
            name: origins.get(split)
            for names in (USUAL_RESULTS, results)
            for split in names
            if is_written[split.split()[0]]
            for name in names[split]
        }
        named = [v for n, v in options.values().items() if n.endswith(("_file", "_tokens")) and v]
        self.folder.claim(
            options,
            self.head.__name__,
            examples.checksum if examples else None,
            planned,
            [
                path
                for path in (*named, *(s.path for s in splits.values()))
                if isinstance(path, str)
            ],
            [
                *(self.start.vocabulary.file_names if self.start.vocabulary else ()),
                "tokenizer.json",
                *self.head.other_files,
            ],
            revision=self.checkpoint and self.checkpoint.revision,
            start_checksum=origin,
            dev_checksum=splits["dev"].checksum if options.keep_best and "dev" in splits else None,
        )
        if examples:
            self.folder.note(examples=examples.count)
        self.devices.agree()

    def _introduce(self, model: Any, untrained: list[str]) -> None:
        options, config = self.options, model.config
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
        log.info(f"Running on {self.devices}, in {options.precision}{compiled}.")

    def _freeze(self, model: Any, has_new_pooler: bool) -> int:
        """A pooler that is new, here or in the run of --resume_from, is part of the head."""
        if self.options.resume_from and self.checkpoint and self.checkpoint.tf1_prefix:
            trained = open_tf1(self.checkpoint.tf1_prefix, "/adam_m")
            parts = {name.split(".")[1] for name in trained if name.startswith("bert.")}
            has_new_pooler = parts == {"pooler"}
        model.freeze_encoder()
        if has_new_pooler:
            model.encoder.pooler.trainable = True
        return sum(math.prod(weight.shape) for weight in model.trainable_weights)


def _is_json(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return all(map(_is_json, value))
    return isinstance(value, str | int | float | None)
