"""A run's last step: the weights are final, and the script reports on them and exports them."""

import dataclasses
from collections.abc import Mapping
from typing import Any, NamedTuple

from ..data.io import files
from ..flags import RunOptions
from ..reporting import describe, log
from ..serving.product import Product
from .folder import OutputFolder
from .loop import require_finite
from .rehearsal import Estimate
from .strategy import Devices

Metrics = Mapping[str, float]


class Outcome(NamedTuple):
    """What a script returns."""

    options: RunOptions
    product: Product
    results: dict[str, str]  # the path of each file that it wrote, by name
    estimate: Estimate | None = None  # of a dry run, which has no results


@dataclasses.dataclass
class Trained:
    options: RunOptions  # frozen
    devices: Devices
    folder: OutputFolder
    product: Product

    @property
    def step(self) -> int:
        return int(self.product.settings["step"])

    def report(self, metrics: Metrics, googles: Metrics | None = None) -> None:
        """Writes and prints the dev set's scores. `googles` are those for eval_results.txt."""
        require_finite(metrics)
        self.folder.write("metrics.json", metrics)
        results = {**(googles or metrics), "global_step": self.step}
        lines = (f"{name} = {results[name]:.8g}\n" for name in sorted(results))
        self.folder.write("eval_results.txt", lines)
        if self.options.do_train:
            self.folder.plot("dev", self.step, metrics)
        log.info(f"Dev set: {describe(metrics)}")

    def report_test(self, metrics: Metrics | None) -> None:
        """Writes and prints the test set's scores. With no labels there are none, old or new."""
        if metrics:
            require_finite(metrics)
            self.folder.write("test_metrics.json", metrics)
            log.info(f"Test set: {describe(metrics)}")
        else:
            self.folder.remove("test_metrics.json")

    def write(self, results: Mapping[str, Any]) -> None:
        """Writes results by name: text, bytes and streams as they are, and the rest as JSON."""
        for name, content in results.items():
            self.folder.write(name, content)
        if not self.options.is_temporary:
            log.info(f"Wrote {', '.join(results)} in {self.folder.name}.")

    def finish(self) -> Outcome:
        """Exports the model, if this run is to, and lets go of the folder."""
        if self.options.do_export and self.folder.writes:
            with self.devices.here():
                export(self.product, self.folder)
        if self.devices.is_remote and files.is_remote(self.folder.name):
            files.remove(self.folder.scratch(self.devices))
        self.folder.close()
        self.devices.agree()
        if self.folder.rehearsal:
            return Outcome(self.options, self.product, {}, self.folder.rehearsal.report())
        results = {name: self.folder.path(name) for name in self.folder.written}
        return Outcome(self.options, self.product, results)


def export(product: Product, folder: OutputFolder) -> None:
    with folder.filling("model", "config.json") as draft:
        product.write_weights(draft)
    if product.tokenizer is None:
        log.warning(
            "No vocabulary is known, so model/ has no tokenizer and the SavedModel takes ids only. "
            "--vocab_file adds them."
        )
    with folder.filling("saved_model", "saved_model.pb") as draft:
        product.write_saved_model(draft)
    log.info(f"Saved the model to {folder.path('model')} and {folder.path('saved_model')}.")
