"""A run's last step: the weights are final, and the script reports on them and exports them."""

import contextlib
import dataclasses
import json
import os
from collections.abc import Mapping
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from ..data.io import files
from ..display.reporting import describe, log
from ..errors import flag
from ..export import card
from ..export.bundle import ModelBundle
from ..interface import Baseline, Predictions
from ..options import Inherit, RunOptions, auto
from ..storage import run_info
from ..storage.output import Output
from ..storage.output_folder import OutputFolder
from . import overlap
from .devices import Devices
from .estimating import Estimate, Pacer
from .monitoring import require_finite

Metrics = Mapping[str, float]
OptionsT = TypeVar("OptionsT", bound=RunOptions)


class Outcome(NamedTuple):
    """What a script returns. If there is an `estimate`, the model and the results mean nothing."""

    options: RunOptions
    bundle: ModelBundle
    output: Output
    estimate: Estimate | None = None


@dataclasses.dataclass
class Trained(Generic[OptionsT]):
    options: OptionsT
    devices: Devices
    output: Output
    pacer: Pacer
    bundle: ModelBundle
    splits: Mapping[str, Any] = dataclasses.field(default_factory=dict)

    @property
    def step(self) -> int:
        return int(self.bundle.settings["step"])

    def report_on(
        self,
        split: str,
        predictions: Predictions,
        files: Mapping[str, Any] | None = None,
        more_scores: Metrics | None = None,
    ) -> None:
        """Reports a split's scores, and writes its files, or these `files` instead."""
        files = dict(predictions.files(split) if files is None else files)
        scores = {**predictions.scores(), **(more_scores or {})}
        if split == "dev":
            if table := predictions.table():
                log.info(f"\n{table}\n")
            for note in predictions.notes():
                log.info(note)
            baseline = predictions.baseline(self.splits.get("train"))
            self.report(scores, predictions.googles_scores(scores), baseline)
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
            self.output.plot("dev", self.step, metrics)
        metrics = self._with_overlap("dev", metrics)
        self.output.write("metrics.json", metrics)
        lines = (f"{name} = {results[name]:.8g}\n" for name in sorted(results))
        self.output.write("eval_results.txt", lines)
        log.info(f"Dev set: {describe(metrics)}")
        if baseline:
            baseline.report(metrics, auto.advice_for_poor_model(self.options, self.step))

    def report_test(
        self, metrics: Metrics | None, details: Mapping[str, Any] | None = None
    ) -> None:
        """Writes and prints the test set's scores, and writes the files in `details`.

        A test set without labels has no scores, so any from an earlier test set are removed.
        """
        metrics = metrics and self._with_overlap("test", metrics)
        results = {"test_metrics.json": metrics, **(details or {})} if metrics else {}
        for name in {"test_metrics.json", *run_info.TEST_DETAILS} - results.keys():
            self.output.remove(name)
        if metrics:
            require_finite(metrics)
            log.info(f"Test set: {describe(metrics)}")
        for name, content in results.items():
            self.output.write(name, content)

    def _with_overlap(self, split: str, metrics: Metrics) -> Metrics:
        if split in self.splits:
            metrics = {**metrics, **overlap.count(self.splits[split], self.bundle.trained_rows)}
            overlap.describe(self.splits[split].path, metrics)
        return metrics

    def remember(self, **settings: Any) -> None:
        """Adds to the settings that are stored with the model."""
        self.bundle = dataclasses.replace(
            self.bundle, settings={**self.bundle.settings, **settings}
        )

    def write(self, results: Mapping[str, Any]) -> None:
        """Writes results by name. Text, bytes and streams stay as they are. All else is JSON."""
        for name, content in results.items():
            self.output.write(name, content)
        self.output.announce(list(results))

    def finish(self) -> Outcome:
        """Exports the model if the run is to, and releases the output folder."""
        output = self.output
        if self.devices.is_chief:
            self.bundle = dataclasses.replace(self.bundle, card=self._card())
        if self.options.do_export and isinstance(output, OutputFolder) and output.writes:
            with self.devices.here():
                export(self.bundle, output, output.filling(run_info.MAY_BE_EXPORTED))
        self.devices.remove_scratch(output)
        output.close()
        self.devices.agree()
        return Outcome(self.options, self.bundle, output, self.pacer.finish())

    def _card(self) -> str:
        """Uses the stored run.json, so that a later export still says how the model was made."""
        scores = {}
        for title, name in {"Dev set": "metrics.json", "Test set": "test_metrics.json"}.items():
            if content := self.output.read(name):
                scores[title] = json.loads(content)
        defaults = {
            name: self.options.default(name)
            for name, about in self.options.flags().items()
            if not about.free or about.inherit is Inherit.WITH_DEV_SET  # those that shape the model
        }
        return card.compose(self.bundle.task, self.output.run_info, defaults, scores)


def export(
    bundle: ModelBundle,
    folder: OutputFolder,
    filling: contextlib.AbstractContextManager[str],
    results: Mapping[str, str | bytes] | None = None,
) -> None:
    """Writes model/, saved_model/ and any `results` to the draft folder that `filling` yields."""
    card_name = f"model/{card.NAME}"
    card_exists = files.gfile.exists(folder.path(card_name)) or files.is_link(
        folder.path(card_name)
    )
    is_users_card = card_exists and not folder.own_files.owns(card_name)
    with filling as draft:
        bundle.write_weights(os.path.join(draft, "model"))
        os.mkdir(saved_model := os.path.join(draft, "saved_model"))
        bundle.write_saved_model(saved_model)
        if bundle.card and not is_users_card:
            files.write_text(os.path.join(draft, card_name), bundle.card)
        if bundle.trained_rows is not None:
            np.save(os.path.join(draft, run_info.TRAINED_ROWS), bundle.trained_rows)
        for name, content in (results or {}).items():
            files.write_parts(os.path.join(draft, name), [content])
    if is_users_card:
        log.info(f"{folder.path(card_name)} is yours, so no model card is written.")
    if bundle.tokenizer is None:
        log.warning(
            "No vocabulary is known, so model/ has no tokenizer and the SavedModel takes ids only. "
            f"{flag('vocab_file')} adds them."
        )
    log.info(f"Saved the model to {folder.path('model')} and {folder.path('saved_model')}.")
