"""What `bertkit.train` returns."""

import dataclasses
import functools
import json
import os
from typing import Any

from ..errors import UsageError, spelling
from ..export.bundle import ModelBundle
from ..export.loading import predictor_of
from ..options import resolve
from ..runtime.predictor import Predictor
from ..storage import run_info, scope
from ..storage.output_folder import OutputFolder
from ..storage.own_files import OwnFiles
from ..training import Outcome
from ..training.trained import export


class Result:
    """A trained model and its scores, as `bertkit.train` returns them. It can be pickled.

    Attributes:
        metrics: the scores on the dev set, as in metrics.json. None if nothing was evaluated.
        test_metrics: the scores on the test set. None unless it has labels.
        files: the contents of the result files, such as errors.tsv, by name. Pictures and
            workbooks are bytes, and all others are text.
        options: the options that the run used. `options.chosen` has the reason for each one that
            bertkit chose.
        estimate: for a dry run, the time, memory and disk space that the real run needs. A dry run
            has no scores and no model.
    """

    def __init__(self, outcome: Outcome) -> None:
        options, output = outcome.options, outcome.output
        self.options = options.but(**run_info.without_rows(options))
        self._trained, self.estimate = outcome.bundle, outcome.estimate
        written = [] if self.estimate else output.written
        self.files = {name: _decoded(name, output.read(name) or b"") for name in written}
        self.metrics, self.test_metrics = (
            json.loads(self.files[name]) if name in self.files else None
            for name in ("metrics.json", "test_metrics.json")
        )
        digests = output.run_info.get("files", {}) if options.do_export else {}
        self._exported = {n: digests[n] for n in run_info.MAY_BE_EXPORTED if n in digests}

    @property
    def _bundle(self) -> ModelBundle:
        if self.estimate:
            raise UsageError("A dry run trains no model. Leave out dry_run.")
        if self._trained.model is None:  # it was unpickled
            task = self.model.origin.task()
            parts = {"model": task.model, "tokenizer": task.tokenizer}
            self._trained = dataclasses.replace(self._trained, **parts)
        return self._trained

    def __getstate__(self) -> dict[str, Any]:
        """The predictor carries the weights."""
        if self.estimate:
            return vars(self) | {"_trained": None}
        parts: dict[str, Any] = {"model": None, "tokenizer": None, "is_plain": True}
        bundle = dataclasses.replace(self._trained, **parts)
        return vars(self) | {"model": self.model, "_trained": bundle}

    def __repr__(self) -> str:
        if self.estimate:
            return f"Result(estimate={self.estimate})"
        return f"Result(metrics={self.metrics}, test_metrics={self.test_metrics})"

    @functools.cached_property
    def model(self) -> Predictor[Any]:
        """The trained model, as the predictor that `bertkit.load` would return."""
        bundle = self._bundle.plain()
        if bundle.tokenizer is None:
            raise UsageError("This model has no vocabulary, so it takes no text. Give vocab_file.")
        return predictor_of(bundle.task, batch_size=32, trained_rows=bundle.trained_rows)

    def save(self, folder: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Saves the model and its results as an output folder.

        `bertkit.load` and `init_checkpoint` can open the folder. An earlier result that was saved
        there is replaced, but only once the new one is complete.

        Args:
            folder: where to save.
            overwrite: whether to replace a resumable run (one with checkpoints) in that folder.
        """
        name, bundle = os.path.expanduser(folder), self._bundle
        if self._exported and all(map(OwnFiles(name, self._exported).owns, self._exported)):
            return  # it is there already
        if run_info.checkpoint_prefixes(os.path.join(name, "checkpoints")) and not overwrite:
            raise UsageError(
                f"{name} holds a run with checkpoints. Choose another folder, or give "
                "overwrite=True to discard that run."
            )
        options = resolve.for_saving(self.options, name)
        with scope.opened(), spelling(_as_argument):
            output = OutputFolder(name)
            filling = output.replacing_run(options, type(bundle.model).__name__, [*self.files])
            export(bundle, output, filling, self.files)


def _as_argument(option: str, value: object) -> str:
    """Names an option as an argument of `save`."""
    name = option.replace("output_dir", "folder")
    return name if value is None else f"{name}={value!r}"


def _decoded(name: str, content: bytes) -> str | bytes:
    return content if name.endswith((".xlsx", ".png")) else content.decode("utf-8", "replace")
