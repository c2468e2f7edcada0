"""Checkpoints: the weights, Adam's state and the step, flat and by name, as Google's are.

So one reader continues our runs and Google's, and `--init_checkpoint` takes either.
"""

import os
import re
from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from ..data.io import files
from ..display.reporting import log
from ..errors import UsageError, flag
from ..modeling import ModelError
from ..modeling.base import Bert
from ..modeling.checkpoints.sources import step_order
from ..modeling.checkpoints.weight_files import open_tf1, tf1_name
from ..modeling.checkpoints.weights import named_weights
from ..storage.own_files import OwnFiles
from .optimizer import Adam
from .run_info import CHECKPOINT_FILE
from .used_rows import NAME, UsedRows, WholeState

ENDINGS = (".index", ".data-00000-of-00001")


def prefixes(folder: str) -> list[str]:
    """The newest first. A checkpoint's index is written last, so only whole ones are listed."""
    names = files.list_names(folder)
    found = [
        name.removesuffix(".index")
        for name in names
        if re.fullmatch(r"model\.ckpt-\d+\.index", name)
    ]
    return [os.path.join(folder, name) for name in sorted(found, key=step_order, reverse=True)]


def trained_variables(model: Bert) -> dict[str, tf.Variable]:
    """By name, in the order in which the optimizer has them."""
    named = named_weights(model).items()
    return {name: weight.variable.value for name, weight in named if weight.variable.trainable}


class Checkpoints:
    """A folder of checkpoints. Without `slots` they hold the weights, the step and the `extras`.

    Only those that are noted in the `own_files` are ever removed, and never that of step `pinned`.
    """

    def __init__(
        self,
        folder: str,
        model: Bert,
        optimizer: Adam,
        *,
        keep: int,
        writes: bool,
        slots: bool = True,
        own_files: OwnFiles | None = None,
        pinned: int = 0,
        rows: UsedRows | None = None,
        **extras: tf.Variable,
    ) -> None:
        self.folder, self.keep, self.writes, self.pinned = folder, keep, writes, pinned
        self.own_files = own_files or OwnFiles(folder, dict.fromkeys(files.list_names(folder), []))
        self.step = optimizer.step
        self.extras = {"global_step": optimizer.step, **extras}
        self.weights = named_weights(model)
        self.slots = {"": {name: weight.variable.value for name, weight in self.weights.items()}}
        if slots:  # a frozen weight has none
            trained = list(trained_variables(model))
            for slot, variables in {"/adam_m": optimizer.m, "/adam_v": optimizer.v}.items():
                self.slots[slot] = dict(zip(trained, variables, strict=True))
                if rows:
                    self.slots[slot][NAME] = WholeState(rows, self.slots[slot][NAME])

    def save(self) -> str:
        prefix = os.path.join(self.folder, f"model.ckpt-{int(self.step.numpy())}")
        if not self.writes:
            return prefix
        values = dict(self.extras)
        for slot, variables in self.slots.items():
            for name, variable in variables.items():
                values[tf1_name(name, self.weights[name].flipped) + slot] = variable
        names = [self._entry(prefix + ending) for ending in ENDINGS]
        self.own_files.require_free(names)
        self.own_files.reserve(names)
        files.gfile.makedirs(self.folder)
        try:
            tensors = [variable.value() for variable in values.values()]
            tf.raw_ops.SaveV2(
                prefix=prefix,
                tensor_names=list(values),
                shape_and_slices=[""] * len(values),
                tensors=tensors,
            )
        finally:
            # Any later ones were passed over as damaged.
            found = [p for p in prefixes(self.folder) if step_order(p) <= step_order(prefix)]
            pinned = [p for p in found if self.pinned and step_order(p)[-1] == self.pinned]
            self._keep_only(found[: self.keep] + pinned)
        return prefix

    def discard(self, step: int) -> str | None:
        """Removes the checkpoint of `step`, unless it is the only one. Returns the newest left."""
        found = prefixes(self.folder)
        kept = [prefix for prefix in found if step_order(prefix)[-1] != step] or found
        if self.writes:
            self._keep_only(kept)
        return kept[0] if kept else None

    def _keep_only(self, kept: list[str]) -> None:
        """Also removes what a killed or failed save left behind."""
        whole = {os.path.basename(prefix) + ending for prefix in kept for ending in ENDINGS}
        removed = []
        for name in sorted(files.list_names(self.folder), reverse=True):  # an index before its data
            path = os.path.join(self.folder, name)
            if (parts := CHECKPOINT_FILE.fullmatch(name)) and name not in whole:
                entry = self._entry(os.path.join(self.folder, parts[1]))
                if entry in self.own_files.entries and not files.is_link(path):
                    files.remove(path)
                    if parts[1] not in whole:
                        removed.append(entry)
        for entry in set(removed):
            del self.own_files.entries[entry]
        self.own_files.save()

    def _entry(self, path: str) -> str:
        return path.removeprefix(self.own_files.folder).replace(os.sep, "/").lstrip("/")

    def restore_newest(self, only: Sequence[str] = ()) -> bool:
        """Restores the newest sound checkpoint, or `only` some of its extras, if there is one."""
        for prefix in prefixes(self.folder):
            try:
                self.restore(prefix, only)
                return True
            except (ModelError, UsageError):
                log.warning(f"The checkpoint {prefix} is damaged, and is passed over.")
        return False

    def restore(self, prefix: str, only: Sequence[str] = ()) -> None:
        """Reads everything before it assigns anything, so a damaged file changes nothing."""
        values: list[tuple[tf.Variable, Any]] = []
        for slot, variables in self.slots.items():
            stored = open_tf1(prefix, slot)
            for name, variable in () if only else variables.items():
                if name not in stored:
                    raise UsageError(
                        f"{prefix} has no {name}{slot}, so its run cannot be continued. To start "
                        f"from its weights, use {flag('init_checkpoint')}."
                    )
                value = stored[name].read()
                values.append((variable, value.T if self.weights[name].flipped else value))
            if not slot:
                extras = [name for name in only or self.extras if name in stored]
                values += [(self.extras[name], stored[name].read()) for name in extras]
        for variable, value in values:
            variable.assign(value)
