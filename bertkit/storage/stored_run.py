"""What an output folder already holds, and so how a command starts there."""

import enum
import os
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from ..data.io import files
from ..display.reporting import log
from ..options import RunOptions
from . import run_info
from .own_files import OwnFiles, remove_if_empty
from .run_info import EXPORT_FOLDERS, TRAINING_FOLDERS, UNFINISHED


class RunStart(enum.Enum):
    """The four ways in which a run starts. --resume_from is a NEW run from another's checkpoint."""

    NEW = enum.auto()  # it begins a run here, and discards any earlier one
    CONTINUE = enum.auto()  # the command that began the folder's run is run again
    REUSE_MODEL = enum.auto()  # it only evaluates, predicts with or exports the folder's model
    OTHER_MODEL = enum.auto()  # the same with a model from elsewhere, and the folder has none


class BegunRun(NamedTuple):
    """The training that a rerun continues.

    Attributes:
        info: its run.json.
        config: the config.json of its weights. Empty if it has not written one yet.
        exported_settings: those of the model that it has exported, if it got that far.
    """

    info: run_info.RunInfo
    config: Mapping[str, Any]
    exported_settings: Mapping[str, Any]

    @property
    def options(self) -> Mapping[str, Any]:
        return dict(self.info["options"])


def start_of(folder: str, options: RunOptions) -> RunStart:
    checkpoint = options.init_checkpoint
    if not options.do_train and (not checkpoint or contains(folder, checkpoint)):
        return RunStart.REUSE_MODEL
    if has_weights(folder) and run_info.read(folder):
        return RunStart.NEW if options.overwrite else RunStart.CONTINUE
    return RunStart.NEW if options.do_train else RunStart.OTHER_MODEL


def begun_run(folder: str, options: RunOptions) -> BegunRun | None:
    """Returns the training that this command continues, if it continues one."""
    if not options.do_train or start_of(folder, options) is not RunStart.CONTINUE:
        return None
    # While a run is overwriting another, model/ is still the other's.
    exported = {} if UNFINISHED in run_info.of_model(folder) else _config(folder, "model")
    config = _config(folder, "checkpoints") or exported
    settings = exported.get("bertkit", {}) if options.do_export else {}
    return BegunRun(run_info.read(folder), config, settings)


def _config(folder: str, name: str) -> dict[str, Any]:
    path = os.path.join(folder, name, "config.json")
    return dict(files.read_json(path)) if files.is_file(path) else {}


def has_model(folder: str) -> bool:
    return files.is_file(os.path.join(folder, "model", "config.json"))


def has_weights(folder: str) -> bool:
    """Whether the folder has a model or a checkpoint, which a rerun continues from."""
    checkpoints = os.path.join(folder, "checkpoints")
    return has_model(folder) or bool(run_info.checkpoint_prefixes(checkpoints))


def contains(folder: str, checkpoint: str) -> bool:
    """Whether a checkpoint is this output folder, or is one that its run wrote."""
    inner = os.path.relpath(files.resolved(checkpoint), files.resolved(folder))
    if not files.is_remote(checkpoint) and inner.startswith(".."):  # checkpoints/ may be a link
        inner = os.path.relpath(checkpoint, folder)
    return inner.split(os.sep)[0] in (".", *TRAINING_FOLDERS, *EXPORT_FOLDERS)


def discard(own_files: OwnFiles, inputs: Iterable[str] = (), but: Collection[str] = ()) -> None:
    """Removes what a run wrote, except its run.json, any `inputs`, and the files in `but`."""
    for name in run_info.checkpoint_files(own_files.folder):  # including half-written ones
        if name.partition(".tempstate")[0] in own_files.entries:
            own_files.entries.setdefault(name, [])
    had_export = "saved_model/saved_model.pb" in own_files.entries
    kept = own_files.remove([name for name in own_files.entries if name not in but], inputs)
    warn_of_kept_files(own_files.folder, kept)
    if had_export:
        remove_empty_saved_model(own_files.folder)


def warn_of_kept_files(folder: str, kept: Sequence[str]) -> None:
    if kept:
        log.warning(
            f"{len(kept):,} files of the earlier run are kept, such as "
            f"{os.path.join(folder, kept[0])}: they were edited, are inputs of this run, or are "
            "reached through a link."
        )


def remove_empty_saved_model(folder: str) -> None:
    if not files.is_link(os.path.join(folder, "saved_model")):
        for name in ("saved_model/assets", "saved_model"):  # TensorFlow makes an empty assets/
            remove_if_empty(os.path.join(folder, name))
