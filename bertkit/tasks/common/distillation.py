"""Distillation (Hinton et al. 2015): a teacher's logits for the training rows, and unlabelled ones.

The teacher reads the text with its own tokenizer. Its logits are kept in the output folder, a part
at a time, so that no rerun computes them again.
"""

import hashlib
import io
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from ...data.io import files
from ...display.reporting import listed, log, progress
from ...errors import UsageError, flag
from ...export import loading, saved_model
from ...interface import Task
from ...options import TeacherOptions
from ...storage import migrations, run_info
from ...storage.output_folder import OutputFolder
from ...training import Setup

ROWS_IN_A_PART, ROWS_AT_ONCE = 2048, 32
Compute = Callable[[Sequence[Any]], list[np.ndarray]]  # for each row: [outputs, labels]
OptionsT = TypeVar("OptionsT", bound=TeacherOptions)


class Teacher:
    """`task` is the one that the teacher must have, and `does` says in words what that does."""

    def __init__(self, setup: Setup[OptionsT], task: type[Task], does: str) -> None:
        self.setup, self.name = setup, str(setup.options.teacher)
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

    def mismatch(self, noun: str, students: Sequence[str], teachers: Sequence[str]) -> UsageError:
        checkpoint = self.setup.checkpoint
        keeps_head = bool(checkpoint and checkpoint.labels(self.model.architecture))
        message = (
            f"The teacher {self.name} has the {noun} {listed(teachers)}, and the "
            f"{'student' if keeps_head else 'training set'} has {listed(students)}. They are "
            f"matched by name: rename them, or choose another {flag('teacher')}."
        )
        if keeps_head:
            message += (
                f" To drop those that only {flag('init_checkpoint')} has, give "
                f"{flag('keep_head', 'never')}."
            )
        return UsageError(message)

    def logits(self, rows: Sequence[Any], compute: Compute) -> np.ndarray:
        """Returns what `compute` gives for all rows, concatenated."""
        setup = self.setup
        parts = [rows[at : at + ROWS_IN_A_PART] for at in range(0, len(rows), ROWS_IN_A_PART)]
        paths = self._reserve_files(parts)
        logits: list[Any] = [_read(path) for path in paths] or [None] * len(parts)
        missing = [index for index, stored in enumerate(logits) if stored is None]
        if left := sum(len(parts[index]) for index in missing):
            log.info(f"The teacher has {left:,} of {len(rows):,} rows left to read.")
        else:
            log.info("The teacher's outputs are all stored.")
        with progress("Running the teacher", left, "row") as bar, setup.devices.here():
            for index in missing:
                logits[index] = self._computed(parts[index], compute, bar)
                if paths and setup.devices.is_chief:
                    np.save(content := io.BytesIO(), logits[index])
                    files.write_bytes(paths[index], content.getvalue())
        return np.concatenate(logits)

    def _reserve_files(self, parts: Sequence[Any]) -> list[str]:
        """Returns the path for each part's logits. There are none without an output folder."""
        setup, folder = self.setup, self.setup.output
        if not isinstance(folder, OutputFolder):
            return []
        existing = {
            f"{run_info.RECORDS}/{n}" for n in files.list_names(folder.path(run_info.RECORDS))
        }
        configs = migrations.teacher_configs(self.model.config_json(**self.settings))
        candidates = (self._file_names(config, parts) for config in configs)
        names = next(candidates)
        if existing and existing.isdisjoint(names):  # a begun run keeps the names that it has
            names = next(filter(existing.intersection, candidates), names)
        if folder.writes:
            folder.prepare_records(setup.options, setup.head.__name__, names)
        return list(map(folder.path, names))

    def _file_names(self, config: str, parts: Sequence[Any]) -> list[str]:
        """Each file is named by a digest of the teacher and of its rows."""
        teacher = hashlib.sha256(ascii([config, self.task.tokenizer.vocabulary.to_json()]).encode())
        for weight in self.model.weights:
            teacher.update(weight.numpy().tobytes())
        digests = (hashlib.sha256(teacher.digest() + ascii(part).encode()) for part in parts)
        return [f"{run_info.RECORDS}/teacher-{digest.hexdigest()[:16]}.npy" for digest in digests]

    def _computed(self, rows: Sequence[Any], compute: Compute, bar: Any) -> np.ndarray:
        """Batches rows of similar length. It starts in the middle, so early batches are typical."""
        order = sorted(range(len(rows)), key=lambda row: len(str(rows[row])))
        batches = [order[at : at + ROWS_AT_ONCE] for at in range(0, len(order), ROWS_AT_ONCE)]
        outputs = [len(row) if isinstance(row, list) else 1 for row in rows]
        by_row = [np.zeros((count, len(self.labels)), np.float32) for count in outputs]
        middle = len(batches) // 2
        for batch in self.setup.pacer.pace(batches[middle:] + batches[:middle]):
            for row, logits in zip(batch, compute([rows[row] for row in batch]), strict=True):
                by_row[row] = logits
            bar.update(len(batch))
        return np.concatenate(by_row)


def _read(path: str) -> np.ndarray | None:
    """Returns None if the file is missing or damaged."""
    try:
        return np.load(io.BytesIO(files.read_start(path, -1))) if files.is_file(path) else None
    except (ValueError, EOFError):
        return None


def shares(options: TeacherOptions, labelled: int, count: int) -> np.ndarray:
    """Returns the teacher's share of each row's loss. The `labelled` rows come first."""
    return np.where(np.arange(count) < labelled, options.teacher_weight, 1).astype(np.float32)
