"""A run's first step: its devices, its output, and what it takes from stored runs."""

import dataclasses
import functools
import os
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, Generic, TypeVar

from ..data import Vocabulary
from ..data.readers import splits
from ..display.reporting import log
from ..errors import UsageError, flag
from ..interface import traces
from ..modeling import Pretrained
from ..modeling.base import Bert
from ..options import FineTuningOptions, RunOptions, inheritance, resolve
from ..options.choices import Choices
from ..options.resolve import DataFacts
from ..storage import scope, staging, stored_run, transaction
from ..storage.output import Output
from ..storage.output_folder import OutputFolder, require_no_file
from ..storage.stored_run import BegunRun
from . import continuing
from .devices import Devices
from .estimating import Estimator, Pacer
from .placement import choose_devices
from .setup import Setup, announce_choices
from .start import Start, open_start

DEFAULT_CHECKPOINT = "google-bert/bert-base-uncased"
OptionsT = TypeVar("OptionsT", bound=RunOptions)
Split = TypeVar("Split")


@dataclasses.dataclass(frozen=True)
class TaskData(Generic[Split, OptionsT]):
    """What a task has read.

    Attributes:
        splits: the rows of "train", "dev" and "test", as far as the run needs them.
        facts: what the options are resolved from.
        settings: what the model must remember about the data.
    """

    splits: dict[str, Split]
    facts: DataFacts[OptionsT] = dataclasses.field(default_factory=DataFacts)
    settings: Mapping[str, Any] = dataclasses.field(default_factory=dict)


@dataclasses.dataclass(frozen=True)
class Plan(Generic[OptionsT]):
    """No data has been read yet, so `options` lacks what the data decides.

    Attributes:
        begun: the training in the output folder that this run continues, if any.
        settings: those stored with the model, if this run uses a trained one.
    """

    options: OptionsT
    head: type[Bert]
    devices: Devices
    output: Output = dataclasses.field(default_factory=Output)
    pacer: Pacer = dataclasses.field(default_factory=Pacer)
    begun: BegunRun | None = None
    settings: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    default_checkpoint: str | None = None
    open_checkpoint: Callable[[str | None], Pretrained | None] = lambda name: None

    @property
    def may_choose_model(self) -> bool:
        return resolve.may_choose_model(self.options)

    @property
    def checkpoint(self) -> Pretrained | None:
        """The weights to start from. It may be a long download, so it is opened on first use.

        None if the auto recipe has yet to choose the model. Its models have no task head.
        """
        if self.may_choose_model:
            return None
        options = resolve.start_model(self.options, DataFacts(), self.default_checkpoint)
        return self.open_checkpoint(options.init_checkpoint)

    @property
    def earlier_settings(self) -> Mapping[str, Any] | None:
        """The settings of the model that this run uses or continues. None for a new training."""
        if not self.options.do_train:
            return self.settings
        if self.options.resume_from and self.checkpoint:
            return self.checkpoint.settings
        if self.begun and self.begun.config:
            return dict(self.begun.config.get("bertkit", {}))
        return None

    def paths(
        self, places: splits.Places | None = None, skip: Collection[str] = ()
    ) -> dict[str, str]:
        """Returns the file of each split that the run needs: named, in --data_dir or downloaded."""
        options = self.options
        assert isinstance(options, FineTuningOptions)
        places = places or splits.TABLES
        if options.train_file:  # a public dev set would not match it
            places = places._replace(download=None, advice="")
        return {
            split: path or splits.require(places, split, options.data_dir)
            for split, path in options.splits().items()
            if split not in skip
        }

    def open(
        self,
        data: TaskData[Any, OptionsT] | None = None,
        rules: Sequence[Callable[[OptionsT, Start], Choices]] = (),
        size: str | None = None,
        vocabulary: Callable[[OptionsT], Vocabulary | None] = lambda options: None,
    ) -> Setup[OptionsT]:
        """Resolves the start of the run, and opens its checkpoint, config and vocabulary.

        Args:
            data: what the task has read.
            rules: the task's rules that need the opened model.
            size: the preset of a model that starts from random weights.
            vocabulary: gives the vocabulary of pre-training's records, which the model must match.
        """
        data = data or TaskData({})
        with_model = resolve.start_model(self.options, data.facts, self.default_checkpoint)
        announce_choices(self.options, with_model)  # before any download

        checkpoint = self.open_checkpoint(with_model.init_checkpoint)
        start = open_start(with_model, checkpoint, size=size, of_records=vocabulary(with_model))
        positions = start.config.max_position_embeddings
        options = resolve.start_length(with_model, positions, start, rules)
        announce_choices(with_model, options)

        settings = {**self.settings, **data.settings}
        return Setup(options, self.head, self.devices, self.output, self.pacer, settings, start)


def make_plan(
    given: OptionsT,
    task_name: str,
    head: type[Bert],
    default_checkpoint: str | None = DEFAULT_CHECKPOINT,
) -> Plan[OptionsT]:
    """Begins a run. Call it first, since it must choose the devices before TensorFlow starts."""
    devices, options = choose_devices(given)
    scope.defer(traces.begin_run())
    options = resolve.with_output_dir(options, os.path.join("output", task_name.lower()))
    folder, kind = options.output_dir, head.__name__

    begun = None
    if folder:
        require_no_file(folder)
        if devices.is_chief and not options.dry_run:
            transaction.recover(folder, writes=True)
        begun = stored_run.begun_run(folder, options)
    if begun and options.dry_run:  # it estimates a whole run, which has no weights yet
        begun = begun._replace(config={}, exported_settings={})
    if options.resume_from:
        options = continuing.inherit_options(options, kind)
    if begun and begun.info["model"] == kind and begun.options["do_train"]:
        options = inheritance.from_begun_run(options, begun.options, begun.info.get("chosen", {}))
    if begun and begun.exported_settings:
        options = inheritance.from_exported_model(options, begun.exported_settings)
    _require_possible(options, devices)
    _warn_of_unread_files(options)

    open_checkpoint = _checkpoint_opener(options)
    settings: Mapping[str, Any] = {}
    trained = None if options.do_train else open_checkpoint(options.init_checkpoint)
    if trained and trained.may_be(head.architecture):
        settings = trained.settings
        options = inheritance.from_trained_model(options, settings)

    pacer = Estimator(folder, devices) if options.dry_run else Pacer()
    output = Output()
    if folder:
        output = OutputFolder(pacer.place_for(folder), devices.is_chief, devices.here)
    return Plan(
        options, head, devices, output, pacer, begun, settings, default_checkpoint, open_checkpoint
    )


def _checkpoint_opener(options: RunOptions) -> Callable[[str | None], Pretrained | None]:
    """Without --init_checkpoint, a run starts from --resume_from or uses its folder's model."""
    fallback = None if options.do_train else options.output_dir
    if options.resume_from:
        fallback = continuing.checkpoint_of(options)

    @functools.cache
    def open_checkpoint(init_checkpoint: str | None) -> Pretrained | None:
        source = init_checkpoint or fallback
        return staging.open_pretrained(source) if source else None

    return open_checkpoint


def _require_possible(options: RunOptions, devices: Devices) -> None:
    folder = options.output_dir
    if not options.do_train:
        if not options.init_checkpoint and not (folder and stored_run.has_model(folder)):
            lack = f"{folder} holds no model" if folder else "There is no model to use"
            raise UsageError(
                f"{lack}. Train one with {flag('do_train')}, or name one with "
                f"{flag('init_checkpoint')}."
            )
        return
    options.require_trainable(devices.replicas)
    for name in ("init_checkpoint", "resume_from", "teacher"):
        path = getattr(options, name, None)
        if folder and path and stored_run.contains(folder, path):
            raise UsageError(
                f"{flag(name)} is in {flag('output_dir')}, which training would replace. Choose "
                f"another {flag('output_dir')}; to continue a run, rerun its command."
            )


def _warn_of_unread_files(options: RunOptions) -> None:
    if not isinstance(options, FineTuningOptions):
        return
    for name, action, use in (
        ("eval_file", "do_eval", "score"),
        ("predict_file", "do_predict", "predict"),
    ):
        if getattr(options, name) and name not in options.split_flags().values():
            log.warning(f"{flag(name)} is not read without {flag(action)}. Add that to {use} it.")
