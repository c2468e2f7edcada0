"""An output folder: whose run it holds, and writing results to it."""

import contextlib
import importlib.metadata
import os
from collections.abc import Mapping
from typing import Any

import filelock
import keras
import tensorflow as tf

from .. import __version__
from ..data import files
from ..errors import UsageError
from ..flags import RunOptions
from .checkpoints import prefixes
from .strategy import Devices

FORMAT_VERSION = 1
TRAINING_FOLDERS, EXPORT_FOLDERS = ["checkpoints", "tensorboard"], ["model", "saved_model"]
PATH_OPTIONS = ["init_checkpoint", "resume_from", "bert_config_file", "vocab_file", "add_tokens"]
DATA_OPTIONS = ["input_file", "data_dir", "train_file"]


class OutputFolder:
    """With several workers, only the chief `writes`."""

    def __init__(self, name: str, devices: Devices) -> None:
        self.name, self.writes, self._here = name, devices.is_chief, devices.here
        self._record: dict[str, Any] = {}
        self._lock: filelock.BaseFileLock | None = None
        self._curves: dict[str, Any] = {}
        if files.is_file(name):
            raise UsageError(f"--output_dir={name} is a file. Name a folder.")

    def path(self, *names: str) -> str:
        return os.path.join(self.name, *names)

    def owns(self, checkpoint: str | None) -> bool:
        """Whether a checkpoint is this folder, or one that its run wrote."""
        inner = os.path.relpath(_resolved(checkpoint), _resolved(self.name)) if checkpoint else ".."
        return inner.split(os.sep)[0] in (".", *TRAINING_FOLDERS, *EXPORT_FOLDERS)

    @property
    def has_model(self) -> bool:
        return files.is_file(self.path("model", "config.json"))

    def claim(self, options: RunOptions, kind: str, data_checksum: int | None) -> None:
        """Makes the folder this run's. It refuses to mix two runs, or to lose one."""
        if not self.writes:
            return
        files.gfile.makedirs(self.name)
        self._lock = take_lock(self.name)
        stored = self._read_record()
        values = options.values()
        for name in PATH_OPTIONS:  # the same from any folder, unless it is a Hugging Face name
            if values[name] and (
                os.path.exists(values[name]) or os.path.exists(f"{values[name]}.index")
            ):
                values[name] = _resolved(values[name])
        record = {
            "format_version": FORMAT_VERSION,
            "model": kind,
            "data_checksum": data_checksum,
            "options": values,
            "versions": {
                "bertkit": __version__,
                "tensorflow": tf.__version__,
                "keras": keras.__version__,
                "numpy": importlib.metadata.version("numpy"),
            },
        }
        made = stored.get("results", [])  # all that bertkit has written here, folders too
        needed = [
            *TRAINING_FOLDERS * bool(options.do_train),
            *EXPORT_FOLDERS * bool(options.do_export),
        ]
        foreign = [
            name for name in needed if name not in made and files.list_names(self.path(name))
        ]
        if foreign and not options.overwrite:
            raise UsageError(
                f"{self.path(foreign[0])} is not bertkit's, and this run would replace it. Choose "
                "another --output_dir, or add --overwrite."
            )
        holds_run = bool(stored) and (self.has_model or prefixes(self.path("checkpoints")))
        if not options.do_train and (
            not options.init_checkpoint or self.owns(options.init_checkpoint)
        ):
            record = stored or record  # the folder's own model, used again
        elif holds_run and not options.overwrite:
            if differences := _differences(stored, record, options):
                raise UsageError(
                    f"{self.name} holds another run: {'; '.join(differences)}. Choose another "
                    "--output_dir, or add --overwrite to discard that run."
                )
        elif holds_run or options.do_train:
            for name in {*made, *foreign} & {*files.list_names(self.name)}:
                files.remove(self.path(name))
            made = []
        self._record = record | {"results": list(dict.fromkeys([*made, *needed]))}
        files.write_json(self.path("run.json"), self._record)

    def _read_record(self) -> dict[str, Any]:
        path = self.path("run.json")
        record = files.read_json(path) if files.is_file(path) else {}
        if not isinstance(record, dict) or (record and "format_version" not in record):
            raise UsageError(f"{path} is not bertkit's. Choose another --output_dir.")
        if record.get("format_version", 0) > FORMAT_VERSION:
            raise UsageError(
                f"{self.name} was written by a newer bertkit. Upgrade bertkit to use it."
            )
        return record

    def note(self, **facts: Any) -> None:
        """Adds to run.json."""
        if self.writes:
            self._record |= facts
            files.write_json(self.path("run.json"), self._record)

    def write(self, name: str, content: Any) -> None:
        """Writes a result, and notes its name so that --overwrite removes it and nothing else."""
        if not self.writes:
            return
        if name not in self._record["results"]:
            self.note(results=[*self._record["results"], name])
        writers: dict[type, Any] = {str: files.write_text, bytes: files.write_bytes}
        writers.get(type(content), files.write_json)(self.path(name), content)

    def plot(self, curve: str, step: int, values: Mapping[str, float]) -> None:
        if not self.writes:
            return
        with self._here():
            if curve not in self._curves:
                path = self.path("tensorboard", curve)
                self._curves[curve] = tf.summary.create_file_writer(
                    path, max_queue=1000, flush_millis=20_000
                )
            with self._curves[curve].as_default(step):
                for name, value in values.items():
                    tf.summary.scalar(name, value)

    def flush(self) -> None:
        for writer in self._curves.values():
            writer.flush()

    def close(self) -> None:
        self.flush()
        if self._lock:
            self._lock.release(force=True)


def take_lock(folder: str) -> filelock.BaseFileLock | None:
    if files.is_remote(folder):
        return None
    lock = filelock.FileLock(os.path.join(folder, ".lock"), blocking=False, is_singleton=True)
    try:
        lock.acquire()
    except filelock.Timeout:
        raise UsageError(
            f"Another process is using {folder}. Wait for it, or choose another --output_dir."
        ) from None
    return lock


def read_curves(folder: str, curve: str) -> dict[str, dict[int, float]]:
    """What `plot` wrote, by name and step. Where a resumed run repeats steps, it wins."""
    found: dict[str, dict[int, float]] = {}
    place = os.path.join(folder, "tensorboard", curve)
    for name in sorted(files.list_names(place)):
        with contextlib.suppress(tf.errors.DataLossError):  # the end of a killed run's file
            for event in tf.compat.v1.train.summary_iterator(os.path.join(place, name)):
                for value in event.summary.value:
                    points = found.setdefault(value.tag, {})
                    points[event.step] = float(tf.make_ndarray(value.tensor))
    return found


def _resolved(path: Any) -> str:
    return path.rstrip("/") if files.is_remote(path) else os.path.realpath(path)


def _differences(stored: dict[str, Any], wanted: dict[str, Any], options: RunOptions) -> list[str]:
    if stored["model"] != wanted["model"]:
        return [f"it is of a {stored['model']}"]
    before, now = stored["options"], wanted["options"]
    if before["do_train"] != now["do_train"]:
        return [
            "it trained a model (to use that, leave out --init_checkpoint)"
            if before["do_train"]
            else "it exported a model"
        ]
    fixed = (
        [name for name, about in options.about().items() if not about.free]
        if options.do_train
        else ["init_checkpoint"]
    )
    # An option that the stored run did not know had its default.
    before = {name: field.default for name, field in options.__dataclass_fields__.items()} | before
    found = [
        f"--{name} was {before[name]} and is now {now[name]}"
        for name in fixed
        if before[name] != now[name]
    ]
    if not found and stored["data_checksum"] != wanted["data_checksum"]:
        source = ", ".join(f"--{name}={before[name]}" for name in DATA_OPTIONS if before.get(name))
        found.append(f"its training data ({source or 'the default'}) differed from these")
    return found
