"""Checkpoints hold the weights, Adam's state and the step, flat and by name, as Google's do.

So one reader continues both our runs and Google's, and --init_checkpoint takes either.
"""

import os
from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from ..data.io import files
from ..display.reporting import log
from ..errors import UsageError, flag
from ..modeling import ModelError
from ..modeling.checkpoints.sources import step_order
from ..modeling.checkpoints.weight_files import open_tf1, tf1_name
from ..modeling.checkpoints.weights import named_weights
from ..storage.output import Output
from ..storage.output_folder import OutputFolder
from ..storage.own_files import OwnFiles
from ..storage.run_info import CHECKPOINT_FILE, checkpoint_prefixes
from .backend import backend
from .optimizer import Adam, Variable
from .trained_weights import TrainedWeights

ENDINGS = (".index", ".data-00000-of-00001")


class State:
    """The variables of a checkpoint: the weights, the step, any `extras`, and Adam's `moments`."""

    def __init__(
        self, trained: TrainedWeights, optimizer: Adam, moments: bool = True, **extras: Variable
    ) -> None:
        self.step = optimizer.step
        self.extras = {"global_step": optimizer.step, **extras}
        self.weights = named_weights(trained.model)
        self.slots = {"": {n: backend.variable_of(w.variable) for n, w in self.weights.items()}}
        if moments:  # a frozen weight has none
            for slot, variables in {"/adam_m": optimizer.m, "/adam_v": optimizer.v}.items():
                pairs = zip(trained.variables, variables, strict=True)
                self.slots[slot] = {name: trained.for_checkpoint(name, v) for name, v in pairs}

    def by_stored_name(self) -> dict[str, Variable]:
        named = dict(self.extras)
        for slot, variables in self.slots.items():
            for name, variable in variables.items():
                named[tf1_name(name, self.weights[name].flipped) + slot] = variable
        return named

    def restore(self, prefix: str, only: Sequence[str] = ()) -> None:
        """Restores a checkpoint, or `only` those of its extras.

        It reads everything before it assigns anything, so a damaged file changes nothing.
        """
        stored = open_tf1(prefix, "")
        extras = [name for name in only or self.extras if name in stored]
        values = [(self.extras[name], stored[name].read()) for name in extras]
        if not only:
            values += [pair for slot in self.slots for pair in self._read_slot(prefix, slot)]
        for variable, value in values:
            variable.assign(value)

    def _read_slot(self, prefix: str, slot: str) -> list[tuple[Variable, Any]]:
        stored, values = open_tf1(prefix, slot), []
        for name, variable in self.slots[slot].items():
            if name not in stored:
                raise UsageError(
                    f"{prefix} has no {name}{slot}, so its run cannot be continued. To start from "
                    f"its weights, use {flag('init_checkpoint')}."
                )
            value = stored[name].read()
            values.append((variable, value.T if self.weights[name].flipped else value))
        return values


class Store:
    """Where a `State` is saved. This base class saves nothing, for a run without a folder."""

    is_on_disk = False

    def __init__(self, state: State) -> None:
        self.state = state

    def save(self) -> None:
        pass

    def restore_newest(self, only: Sequence[str] = ()) -> bool:
        """Restores the newest undamaged state, or `only` those extras. False if there is none."""
        return False

    def discard(self, step: int) -> str | None:
        """Removes the state of `step`, unless it is the only one. Returns the newest one left."""
        return None


class Snapshot(Store):
    """Keeps the last saved state in memory."""

    _values: Sequence[tuple[Variable, Any]] = ()

    def save(self) -> None:
        self._values = [(v, v.numpy()) for v in self.state.by_stored_name().values()]

    def restore_newest(self, only: Sequence[str] = ()) -> bool:
        for variable, value in self._values:
            variable.assign(value)
        return bool(self._values)


class Checkpoints(Store):
    """A folder with the newest `keep` checkpoints, and that of the step `pinned`.

    Only checkpoints that `own_files` lists are ever removed.
    """

    is_on_disk = True

    def __init__(
        self,
        state: State,
        folder: str,
        own_files: OwnFiles,
        *,
        keep: int,
        writes: bool = True,
        pinned: int = 0,
    ) -> None:
        super().__init__(state)
        self.folder, self.own_files = folder, own_files
        self.keep, self.writes, self.pinned = keep, writes, pinned

    def save(self) -> None:
        if not self.writes:
            return
        step = int(self.state.step.numpy())
        prefix = os.path.join(self.folder, f"model.ckpt-{step}")
        entries = [self._entry(prefix + ending) for ending in ENDINGS]
        self.own_files.require_free(entries)
        self.own_files.reserve(entries)
        files.gfile.makedirs(self.folder)
        variables = self.state.by_stored_name()
        try:
            tf.raw_ops.SaveV2(
                prefix=prefix,
                tensor_names=list(variables),
                shape_and_slices=[""] * len(variables),
                tensors=[*map(backend.copy_of, variables.values())],
            )
        finally:
            # Any later checkpoint is one that was skipped as damaged.
            saved = [p for p in checkpoint_prefixes(self.folder) if _step_of(p) <= step]
            pinned = [p for p in saved if self.pinned and _step_of(p) == self.pinned]
            self._keep_only(saved[: self.keep] + pinned)

    def restore_newest(self, only: Sequence[str] = ()) -> bool:
        for prefix in checkpoint_prefixes(self.folder):
            try:
                self.state.restore(prefix, only)
                return True
            except (ModelError, UsageError):
                log.warning(f"The checkpoint {prefix} is damaged, and is passed over.")
        return False

    def discard(self, step: int) -> str | None:
        saved = checkpoint_prefixes(self.folder)
        kept = [prefix for prefix in saved if _step_of(prefix) != step] or saved
        if self.writes:
            self._keep_only(kept)
        return kept[0] if kept else None

    def _keep_only(self, kept: list[str]) -> None:
        """Also removes whatever a killed or failed save left behind."""
        kept_names = {os.path.basename(prefix) + ending for prefix in kept for ending in ENDINGS}
        removed_entries = set()
        for name in sorted(files.list_names(self.folder), reverse=True):  # an index before its data
            match = CHECKPOINT_FILE.fullmatch(name)
            if not match or name in kept_names:
                continue
            path, entry = os.path.join(self.folder, name), self._entry(f"{self.folder}/{match[1]}")
            if entry in self.own_files.entries and not files.is_link(path):
                files.remove(path)
                if match[1] not in kept_names:
                    removed_entries.add(entry)
        for entry in removed_entries:
            del self.own_files.entries[entry]
        self.own_files.save()

    def _entry(self, path: str) -> str:
        return path.removeprefix(self.own_files.folder).replace(os.sep, "/").lstrip("/")


def stores_in(
    output: Output, latest: State, best: State, keep: int, pinned: int
) -> tuple[Store, Store]:
    """Returns where a run saves its `latest` state, and where its `best` weights."""
    if not isinstance(output, OutputFolder):
        return Store(latest), Snapshot(best)
    own_files, writes = output.own_files, output.writes
    return (
        Checkpoints(
            latest, output.path("checkpoints"), own_files, keep=keep, writes=writes, pinned=pinned
        ),
        Checkpoints(best, output.path("checkpoints", "best"), own_files, keep=1, writes=writes),
    )


def _step_of(prefix: str) -> int:
    return step_order(prefix)[-1]
