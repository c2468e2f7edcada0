"""A run's first step: its options, resolved once, and its devices. No data has been read yet."""

import dataclasses
import functools
import os
from collections.abc import Callable, Mapping
from typing import Any, Generic, Self, TypeVar

from ..data import Vocabulary
from ..data.io import files
from ..data.readers import splits
from ..display.reporting import log
from ..errors import UsageError, flag
from ..interface import task_of, traces
from ..modeling import Pretrained
from ..modeling.base import Bert
from ..options import FineTuningOptions, RunOptions, TeacherOptions
from ..storage import scope, staging, transaction
from . import continuing, recipes, run_info, strategy
from .dry_run import DryRun
from .folder import OutputFolder
from .setup import Setup
from .start import fit_length, open_start

DEFAULT_CHECKPOINT = "google-bert/bert-base-uncased"
Given = TypeVar("Given", bound=RunOptions)


@dataclasses.dataclass(frozen=True)
class Plan(Generic[Given]):
    options: Given  # frozen
    head: type[Bert]
    devices: strategy.Devices
    folder: OutputFolder
    settings: Mapping[str, Any]  # those of the model, if this run uses a trained one
    _open_checkpoint: Callable[[str | None], Pretrained | None]
    left_open: frozenset[str] = frozenset()  # by the user: of init_checkpoint and recipe

    @property
    def checkpoint(self) -> Pretrained | None:
        """The weights to start from. Opened on first use, since that may be a long download."""
        return self._open_checkpoint(self.options.init_checkpoint)

    @property
    def may_choose_start(self) -> bool:
        return "init_checkpoint" in self.left_open and self.options.recipe == "auto"

    @property
    def earlier_settings(self) -> Mapping[str, Any] | None:
        """Those of the model that this run uses or continues. None for a new training."""
        if not self.options.do_train:
            return self.settings
        if self.options.resume_from and self.checkpoint:
            return self.checkpoint.settings
        if self.folder.has_begun and not self.options.overwrite:
            for name in ("checkpoints", "model"):
                if files.is_file(path := self.folder.path(name, "config.json")):
                    return dict(files.read_json(path).get("bertkit", {}))
        return None

    def for_examples(self, count: int) -> Self:
        """The paper's training sets get its recipe, wherever they are kept."""
        is_papers = count in task_of(self.head).papers_sizes
        return self.but(recipe="paper") if is_papers and "recipe" in self.left_open else self

    def but(self, **decided: Any) -> Self:
        """With the options that the data has decided."""
        return dataclasses.replace(self, options=self.options.but(**decided))

    def chosen(self, choices: Mapping[str, recipes.Choice]) -> Self:
        """With those that the user left out, if the recipe is auto."""
        return dataclasses.replace(self, options=recipes.apply(self.options, choices))

    def paths(self, places: splits.Places | None = None) -> dict[str, str]:
        """The file of each split that this run needs: named, in --data_dir, or downloaded."""
        options = self.options
        assert isinstance(options, FineTuningOptions)
        places = places or splits.TABLES
        if options.train_file:  # no public dev set goes with it
            places = places._replace(download=None, advice="")
        return {
            split: path or splits.require(places, split, options.data_dir)
            for split, path in options.splits().items()
        }

    def open(self, size: str | None = None, of_records: Vocabulary | None = None) -> Setup[Given]:
        """Opens the config and the vocabulary. With no checkpoint, the model is of this `size`."""
        start = open_start(self.options, self.checkpoint, size=size, of_records=of_records)
        options = fit_length(self.options, start.config)
        return Setup(options, self.head, self.devices, self.folder, self.settings, start)


def make_plan(
    given: Given,
    task_name: str,
    head: type[Bert],
    default_checkpoint: str | None = DEFAULT_CHECKPOINT,
) -> Plan[Given]:
    """Call it first: it chooses the devices, before TensorFlow does anything else."""
    devices, options = strategy.resolve(given)
    scope.defer(traces.begin_run())
    name = options.output_dir or os.path.join("output", task_name.lower())
    if devices.is_chief and not options.dry_run:
        transaction.recover(name, writes=True)
    folder = OutputFolder(name, devices, options.is_temporary)
    options = options.but(output_dir=name)
    if options.resume_from:
        options = run_info.inherit(options, head.__name__, run_info.read(name))
    if options.do_train and not options.overwrite and folder.has_begun:
        options = run_info.as_begun(options, head.__name__, run_info.read(name))
    left_open = set()
    if options.do_train and not (options.init_checkpoint or options.resume_from):
        if not (options.bert_config_file or options.vocab_file):
            left_open.add("init_checkpoint")
        # As in Google's scripts, a config and a vocabulary with no checkpoint mean random weights.
        if not (options.bert_config_file and options.vocab_file):
            options = options.but(init_checkpoint=default_checkpoint)
    if isinstance(options, FineTuningOptions) and not options.recipe:
        left_open.add("recipe")
        is_papers = options.is_papers_task or options.is_given("learning_rate")
        options = options.but(recipe="paper" if is_papers or options.resume_from else "auto")
    _require_possible(options, devices, folder)
    if isinstance(options, FineTuningOptions):
        _warn_of_unread_files(options)
    if options.dry_run:
        dry_run = DryRun(name, devices)
        folder = OutputFolder(dry_run.folder, devices, options.is_temporary, dry_run)

    source = None if options.do_train else name
    if options.resume_from:
        source = continuing.checkpoint_of(options)

    @functools.cache
    def opened(start: str | None) -> Pretrained | None:
        return staging.open_pretrained(own) if (own := start or source) else None

    settings: dict[str, Any] = {}
    if (
        not options.do_train
        and (trained := opened(options.init_checkpoint))
        and trained.may_be(head.architecture)
    ):
        settings = trained.settings
        options = options.filled({n: settings[n] for n in options.remembered() if n in settings})
    return Plan(options, head, devices, folder, settings, opened, frozenset(left_open))


def _warn_of_unread_files(options: FineTuningOptions) -> None:
    for name, action, use in (
        ("eval_file", "do_eval", "score"),
        ("predict_file", "do_predict", "predict"),
    ):
        if getattr(options, name) and name not in options.split_flags().values():
            log.warning(f"{flag(name)} is not read without {flag(action)}. Add that to {use} it.")


def _require_possible(options: RunOptions, devices: strategy.Devices, folder: OutputFolder) -> None:
    if not options.do_train:
        if not options.init_checkpoint and not folder.has_model:
            raise UsageError(
                f"{folder.name} holds no model. Train one with {flag('do_train')}, or name one "
                f"with {flag('init_checkpoint')}."
            )
        return
    continuing.require_possible(options)
    if isinstance(options, TeacherOptions):
        options.require_teacher()  # which --resume_from may have named
    if options.train_batch_size % devices.replicas:
        raise UsageError(
            f"{flag('train_batch_size')} is {options.train_batch_size}, which {devices.replicas} "
            "replicas cannot share evenly. Use a multiple."
        )
    if (options.gradient_accumulation_steps or 1) > (
        share := options.train_batch_size // devices.replicas
    ):
        raise UsageError(
            f"{flag('gradient_accumulation_steps')} is {options.gradient_accumulation_steps}, but "
            f"a replica's batch has only {share} examples. Lower it."
        )
    for name in ("init_checkpoint", "resume_from", "teacher"):
        if folder.owns(getattr(options, name, None)):
            raise UsageError(
                f"{flag(name)} is in {flag('output_dir')}, which training would replace. Choose "
                f"another {flag('output_dir')}; to continue a run, rerun its command."
            )
