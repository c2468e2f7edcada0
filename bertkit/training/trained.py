"""A run's last step: the weights are final, and the script reports on them and exports them."""

import contextlib
import dataclasses
import os
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from ..data.io import files
from ..display.reporting import describe, log
from ..errors import flag
from ..export import card
from ..export.bundle import ModelBundle
from ..interface import Baseline, Predictions
from ..options import RunOptions
from . import overlap, recipes, run_info
from .dry_run import Estimate
from .folder import OutputFolder
from .loop import require_finite
from .strategy import Devices

Metrics = Mapping[str, float]
SHAPING = (
    "patience",
    "calibrate",
    "tune_thresholds",
    "min_precision",
)  # the model, though a rerun may change them


class Outcome(NamedTuple):
    """What a script returns."""

    options: RunOptions
    bundle: ModelBundle
    results: dict[str, str]  # the path of each file that it wrote, by name
    estimate: Estimate | None = None  # of a dry run, which has no results


@dataclasses.dataclass
class Trained:
    options: RunOptions  # frozen
    devices: Devices
    folder: OutputFolder
    bundle: ModelBundle
    splits: Mapping[str, Any] = dataclasses.field(default_factory=dict)

    @property
    def step(self) -> int:
        return int(self.bundle.settings["step"])

    def report_on(
        self,
        split: str,
        found: Predictions,
        files: Mapping[str, Any] | None = None,
        more_scores: Metrics | None = None,
    ) -> None:
        """Reports a split's scores, and writes its files, or these `files` in their place."""
        files = dict(found.files(split) if files is None else files)
        scores = {**found.scores(), **(more_scores or {})}
        if split == "dev":
            if table := found.table():
                log.info(f"\n{table}\n")
            for note in found.notes():
                log.info(note)
            baseline = found.baseline(self.splits.get("train")) or self._start(found.best_by)
            self.report(scores, found.googles_scores(scores), baseline)
        elif split == "test":
            self.report_test(scores, {n: files.pop(n) for n in run_info.TEST_DETAILS if n in files})
        if files:
            self.write(files)

    def report(
        self, metrics: Metrics, googles: Metrics | None = None, baseline: Baseline | None = None
    ) -> None:
        """Writes and prints the dev set's scores. `googles` are those for eval_results.txt."""
        require_finite(metrics)
        results = {**(googles or metrics), "global_step": self.step}
        if self.options.do_train:
            self.folder.plot("dev", self.step, metrics)
        self.folder.write("metrics.json", metrics := self._with_overlap("dev", metrics))
        lines = (f"{name} = {results[name]:.8g}\n" for name in sorted(results))
        self.folder.write("eval_results.txt", lines)
        log.info(f"Dev set: {describe(metrics)}")
        if baseline:
            baseline.report(metrics, recipes.likely_cause(self.options, self.step))

    def _start(self, name: str) -> Baseline | None:
        """That score of the dev set, if this run took it before training."""
        value = self.folder.points("dev").get(name, {}).get(0) if self.options.do_train else None
        what = "The model that it started from"
        return None if value is None else Baseline(what, name, value, is_trivial=False)

    def report_test(
        self, metrics: Metrics | None, details: Mapping[str, Any] | None = None
    ) -> None:
        """Writes and prints the test set's scores, and writes the files of their `details`.

        With no labels there are none, old or new.
        """
        metrics = metrics and self._with_overlap("test", metrics)
        results = {"test_metrics.json": metrics, **(details or {})} if metrics else {}
        for name in {"test_metrics.json", *run_info.TEST_DETAILS} - results.keys():
            self.folder.remove(name)
        if metrics:
            require_finite(metrics)
            log.info(f"Test set: {describe(metrics)}")
        for name, content in results.items():
            self.folder.write(name, content)

    def _with_overlap(self, split: str, metrics: Metrics) -> Metrics:
        if split in self.splits:
            metrics = {**metrics, **overlap.count(self.splits[split], self.bundle.trained_rows)}
            overlap.describe(self.splits[split].path, metrics)
        return metrics

    def remember(self, **settings: Any) -> None:
        """Adds to what is stored with the model."""
        self.bundle = dataclasses.replace(
            self.bundle, settings={**self.bundle.settings, **settings}
        )

    def write(self, results: Mapping[str, Any]) -> None:
        """Writes results by name: text, bytes and streams as they are, and the rest as JSON."""
        for name, content in results.items():
            self.folder.write(name, content)
        if not self.options.is_temporary:
            log.info(f"Wrote {', '.join(results)} in {self.folder.name}.")

    def finish(self) -> Outcome:
        """Exports the model, if this run is to, and lets go of the folder."""
        if self.folder.writes:
            self.bundle = dataclasses.replace(self.bundle, card=self._card())
        if self.options.do_export and self.folder.writes:
            with self.devices.here():
                export(self.bundle, self.folder, self.folder.filling(run_info.MAY_BE_EXPORTED))
        if self.devices.is_remote and files.is_remote(self.folder.name):
            files.remove(self.folder.scratch(self.devices))
        self.folder.close()
        self.devices.agree()
        if self.folder.dry_run:
            return Outcome(self.options, self.bundle, {}, self.folder.dry_run.report())
        results = {name: self.folder.path(name) for name in self.folder.written}
        return Outcome(self.options, self.bundle, results)

    def _card(self) -> str:
        """From the folder's run.json, so that a later export still tells how the model was made."""
        folder, fields = self.folder, self.options.__dataclass_fields__
        scores = {
            title: files.read_json(folder.path(name))
            for title, name in {"Dev set": "metrics.json", "Test set": "test_metrics.json"}.items()
            if folder.own_files.owns(name)
        }
        defaults = {
            n: fields[n].default
            for n, about in self.options.about().items()
            if not about.free or n in SHAPING
        }
        return card.compose(self.bundle.task, folder.run_info, defaults, scores)


def export(
    bundle: ModelBundle,
    folder: OutputFolder,
    filling: contextlib.AbstractContextManager[str],
    results: Mapping[str, str | bytes] | None = None,
) -> None:
    """Writes model/, saved_model/ and any `results` to the draft that `filling` gives."""
    name = f"model/{card.NAME}"
    is_users = files.gfile.exists(folder.path(name)) or files.is_link(folder.path(name))
    is_users = is_users and not folder.own_files.owns(name)
    with filling as draft:
        bundle.write_weights(os.path.join(draft, "model"))
        os.mkdir(saved_model := os.path.join(draft, "saved_model"))
        bundle.write_saved_model(saved_model)
        if bundle.card and not is_users:
            files.write_text(os.path.join(draft, name), bundle.card)
        if bundle.trained_rows is not None:
            np.save(os.path.join(draft, run_info.TRAINED_ROWS), bundle.trained_rows)
        for own, content in (results or {}).items():
            files.write_parts(os.path.join(draft, own), [content])
    if is_users:
        log.info(f"{folder.path(name)} is yours, so no model card is written.")
    if bundle.tokenizer is None:
        log.warning(
            "No vocabulary is known, so model/ has no tokenizer and the SavedModel takes ids only. "
            f"{flag('vocab_file')} adds them."
        )
    log.info(f"Saved the model to {folder.path('model')} and {folder.path('saved_model')}.")
