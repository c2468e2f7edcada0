"""What `bertkit.train` returns."""

import functools
import json
import os
from typing import Any

import tensorflow as tf

from ..data.io import files
from ..errors import UsageError, spelling
from ..export.bundle import ModelBundle
from ..export.loading import predictor_of
from ..runtime.predictor import Predictor
from ..storage import scope
from ..storage.own_files import OwnFiles
from ..training import Outcome, checkpoints, run_info
from ..training.folder import OutputFolder
from ..training.strategy import Devices
from ..training.trained import export


class Result:
    """A trained model, with its scores.

    Attributes:
        metrics, test_metrics: as in metrics.json and test_metrics.json, or None.
        files: the results that the script wrote, such as errors.tsv, as text (or bytes) by name.
        options: as they were resolved.
        estimate: what a dry run found. Such a run has no scores and no model.
    """

    def __init__(self, outcome: Outcome) -> None:
        self.options = outcome.options.but(**run_info.without_rows(outcome.options))
        self._trained, self.estimate = outcome.bundle, outcome.estimate
        self.files = {name: _read(path) for name, path in outcome.results.items()}
        self.metrics, self.test_metrics = (
            json.loads(self.files[name]) if name in self.files else None
            for name in ("metrics.json", "test_metrics.json")
        )
        is_exported = self.options.do_export and not self.estimate
        written = run_info.read(self.options.output_dir or "")["files"] if is_exported else {}
        self._exported = {n: written[n] for n in run_info.MAY_BE_EXPORTED if n in written}

    @property
    def _bundle(self) -> ModelBundle:
        if self.estimate:
            raise UsageError("A dry run trains no model. Leave out dry_run.")
        return self._trained

    def __repr__(self) -> str:
        if self.estimate:
            return f"Result(estimate={self.estimate})"
        return f"Result(metrics={self.metrics}, test_metrics={self.test_metrics})"

    @functools.cached_property
    def model(self) -> Predictor[Any]:
        """The predictor that `bertkit.load` would give."""
        bundle = self._bundle.plain()
        if bundle.tokenizer is None:
            raise UsageError("This model has no vocabulary, so it takes no text. Give vocab_file.")
        return predictor_of(bundle.task, batch_size=32)

    def save(self, folder: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Writes an output folder, which `bertkit.load` and `init_checkpoint` open.

        It replaces an earlier result that was saved there, once the new one is whole. A run that
        could be continued is discarded only with `overwrite`.
        """
        name, bundle = os.path.expanduser(folder), self._bundle
        if self._exported and all(map(OwnFiles(name, self._exported).owns, self._exported)):
            return  # it is there already
        if checkpoints.prefixes(os.path.join(name, "checkpoints")) and not overwrite:
            raise UsageError(
                f"{name} holds a run with checkpoints. Choose another folder, or give "
                "overwrite=True to discard that run."
            )
        actions = {"do_train": False, "do_export": True, "overwrite": True, "resume_from": None}
        # No command has this start, so none takes the folder for a run of its own to continue.
        options = self.options.but(**actions, output_dir=name, init_checkpoint="(in memory)")
        with scope.opened(), spelling(_as_argument):
            output = OutputFolder(name, Devices(tf.distribute.get_strategy()))
            filling = output.replacing_run(options, type(bundle.model).__name__, [*self.files])
            export(bundle, output, filling, self.files)


def _as_argument(option: str, value: object) -> str:
    """Of `save`."""
    name = option.replace("output_dir", "folder")
    return name if value is None else f"{name}={value!r}"


def _read(path: str) -> str | bytes:
    with files.gfile.GFile(path, "rb") as file:
        content = bytes(file.read())
    return content if path.endswith((".xlsx", ".png")) else content.decode("utf-8", "replace")
