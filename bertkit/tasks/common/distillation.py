"""Distillation (Hinton et al. 2015): a teacher's logits for the training rows, and unlabelled ones.

The teacher reads the text with its own tokenizer. Its logits are kept in the output folder, a part
at a time, so that no rerun computes them again.
"""

import hashlib
import io
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ...data.io import files
from ...display.reporting import listed, log, progress
from ...errors import UsageError, flag
from ...export import loading, saved_model
from ...interface import Task
from ...storage import migrations
from ...training import Setup, run_info

ROWS_IN_A_PART, ROWS_AT_ONCE = 2048, 32


class Teacher:
    def __init__(self, setup: Setup[Any], task: type[Task], does: str) -> None:
        self.setup, self.name = setup, setup.options.teacher
        with setup.devices.here():
            self.task: Any = loading.open_checkpoint(self.name, {})
        if not isinstance(self.task, task):
            raise UsageError(
                f"The teacher {self.name} is no model that {does}. Name one that is fine-tuned for "
                "this task."
            )
        self.model, self.settings = self.task.model, self.task.settings
        self.forward = saved_model.forward_of(self.task)
        self.labels = tuple(self.settings.get("classes") or self.model.labels)

    def mismatch(self, what: str, ours: Sequence[str], theirs: Sequence[str]) -> UsageError:
        is_kept = bool(
            self.setup.checkpoint and self.setup.checkpoint.labels(self.model.architecture)
        )
        return UsageError(
            f"The teacher {self.name} has the {what} {listed(theirs)}, and the "
            f"{'student' if is_kept else 'training set'} has {listed(ours)}. They are matched by "
            f"name: rename them, or choose another {flag('teacher')}."
            + (
                f" Those that only {flag('init_checkpoint')} has go with "
                f"{flag('keep_head', 'never')}."
                if is_kept
                else ""
            )
        )

    def logits(
        self, rows: Sequence[Any], compute: Callable[[Sequence[Any]], list[np.ndarray]]
    ) -> np.ndarray:
        """`compute` gives [outputs, labels] for each of some rows. They are joined end to end."""
        setup, folder = self.setup, self.setup.folder
        parts = [rows[at : at + ROWS_IN_A_PART] for at in range(0, len(rows), ROWS_IN_A_PART)]
        names = self._file_names(parts)
        if folder.writes:
            folder.prepare(setup.options, setup.head.__name__, names)
            folder.reserve(names)
        found: list[Any] = [_read(folder.path(name)) for name in names]
        left = sum(len(part) for part, known in zip(parts, found, strict=True) if known is None)
        log.info(
            f"The teacher has {left:,} of {len(rows):,} rows left to read."
            if left
            else "The teacher's outputs are all stored."
        )
        missing = [index for index, known in enumerate(found) if known is None]
        with progress("Running the teacher", left, "row") as bar, setup.devices.here():
            for index in missing:
                found[index] = self._computed(parts[index], compute, bar)
                if folder.writes:
                    np.save(content := io.BytesIO(), found[index])
                    files.write_bytes(folder.path(names[index]), content.getvalue())
        return np.concatenate(found)

    def _file_names(self, parts: Sequence[Any]) -> list[str]:
        """By the digest of the teacher and the rows. A run that has begun keeps its own."""

        def names(config: str) -> list[str]:
            key = [config, self.task.tokenizer.vocabulary.to_json()]
            known = hashlib.sha256(ascii(key).encode())
            for weight in self.model.weights:
                known.update(weight.numpy().tobytes())
            digests = (hashlib.sha256(known.digest() + ascii(part).encode()) for part in parts)
            return [f"{run_info.RECORDS}/teacher-{own.hexdigest()[:16]}.npy" for own in digests]

        configs = migrations.teacher_configs(self.model.config_json(**self.settings))
        stored = {
            f"{run_info.RECORDS}/{n}"
            for n in files.list_names(self.setup.folder.path(run_info.RECORDS))
        }
        found = (own for own in map(names, configs if stored else ()) if stored.intersection(own))
        return next(found, None) or names(configs[0])

    def _computed(
        self, rows: Sequence[Any], compute: Callable[[Sequence[Any]], list[np.ndarray]], bar: Any
    ) -> np.ndarray:
        """Rows of like length go together. A dry run computes a few batches, for their time."""
        order = sorted(range(len(rows)), key=lambda row: len(str(rows[row])))
        dry_run = self.setup.folder.dry_run
        batches = [order[at : at + ROWS_AT_ONCE] for at in range(0, len(order), ROWS_AT_ONCE)]
        found = [
            np.zeros((len(row) if isinstance(row, list) else 1, len(self.labels)), np.float32)
            for row in rows
        ]
        for batch in (
            dry_run.pace(batches[len(batches) // 2 :] + batches[: len(batches) // 2])
            if dry_run
            else batches
        ):
            for row, logits in zip(batch, compute([rows[row] for row in batch]), strict=True):
                found[row] = logits
            bar.update(len(batch))
        return np.concatenate(found)


def _read(path: str) -> np.ndarray | None:
    """None if it is not there, or is damaged."""
    try:
        return np.load(io.BytesIO(files.read_start(path, -1))) if files.is_file(path) else None
    except (ValueError, EOFError):
        return None


def shares(options: Any, labelled: int, count: int) -> np.ndarray:
    """Of each row's loss, what is the teacher's."""
    return np.where(np.arange(count) < labelled, options.teacher_weight, 1).astype(np.float32)
