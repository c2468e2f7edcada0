"""`Run`, which has all the steps of a run, and changes the options that it is given.

It passes each call on to the step that does the work: see `bertkit.training`.
"""

import dataclasses
import functools
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from ..data import Vocabulary
from ..data.features.entity_words import Rules
from ..data.features.sequences import Features
from ..flags import DeviceOptions, RunOptions
from ..modeling import Pretrained
from ..modeling.base import Bert
from ..training import Built, Setup, Task, Trained, make_plan, strategy
from ..training.batches import Examples
from ..training.plan import DEFAULT_CHECKPOINT
from ..training.start import Start, fit_length, open_start
from ..training.steps import Loss
from ..training.trained import Metrics


def adopt(options: Any, resolved: Any) -> None:
    """Gives mutable options the values of frozen ones."""
    for name, value in resolved.values().items():
        setattr(options, name, value)


def choose(options: DeviceOptions) -> strategy.Devices:
    devices, resolved = strategy.resolve(options)
    adopt(options, resolved)
    return devices


def find_start(
    options: DeviceOptions,
    checkpoint: Pretrained | None,
    *,
    size: str | None = None,
    of_records: Vocabulary | None = None,
) -> Start:
    start = open_start(options, checkpoint, size=size, of_records=of_records)
    adopt(options, fit_length(options, start.config))
    return start


class Run:
    model: Bert

    def __init__(
        self,
        options: RunOptions,
        task_name: str,
        head: type[Bert],
        default_checkpoint: str | None = DEFAULT_CHECKPOINT,
    ) -> None:
        self._plan = plan = make_plan(
            options.but(recipe="paper"), task_name, head, default_checkpoint
        )
        adopt(options, plan.options)
        self.options, self.head, self.devices, self.folder = (
            options,
            head,
            plan.devices,
            plan.folder,
        )
        self.settings = dict(plan.settings)
        self.step: int = self.settings.get("step", 0)

    @functools.cached_property
    def checkpoint(self) -> Pretrained | None:
        return self._plan.checkpoint

    @functools.cached_property
    def start(self) -> Start:
        return find_start(self.options, self.checkpoint)

    def scratch(self) -> str:
        return self.folder.scratch(self.devices)

    def describe(
        self, split: str, features: Features, cut: Any = None, texts: Iterable[str] = ()
    ) -> None:
        self.start.describe(split, features, cut, texts)

    def build(self, training_set: Examples | None = None, **arguments: Any) -> Any:
        start = self.start  # which may still change the options
        setup = Setup(
            self.options.but(), self.head, self.devices, self.folder, self.settings, start
        )
        self._built = setup.build(training_set, **arguments)
        self.model = self._built.model
        return self.model

    def _current(self) -> Built:
        """A script may have changed the options and the settings since the last call."""
        built, options = self._built, self.options.but()
        kept = () if options.do_train else ("seed", "holdout_seed")
        remembered = options.values(n for n in options.remembered() if n not in kept)
        settings = {**built.product.settings, **self.settings, **remembered, "step": self.step}
        version = built.product.format_version
        if rules := settings.get("word_rules"):  # stored as today's run_ner.py stores them
            settings["word_rules"] = Rules(**rules).to_json()
            version = 2 if rules.get("by_character") else version
        built.options, built.product = (
            options,
            dataclasses.replace(built.product, settings=settings, format_version=version),
        )
        return built

    def _trained(self) -> Trained:
        return self._current().train(None)

    def fine_tune(
        self, examples: Examples, loss: Loss, score: Callable[[], Metrics], best_by: str
    ) -> None:
        self._built.examples = examples
        self.step = self._current().fine_tune(loss, score, best_by).step

    def train(self, task: Task, before: Callable[[], object] | None = None) -> None:
        self.step = self._current().train(task, before).step

    def predict(
        self, examples: Examples, batch_size: int, keep: Loss | None = None
    ) -> dict[str, np.ndarray]:
        return self._built.predict(examples, batch_size, keep)

    def report(self, metrics: Metrics, googles: Metrics | None = None) -> None:
        self._trained().report(metrics, googles)

    def report_test(self, metrics: Metrics | None) -> None:
        self._trained().report_test(metrics)

    def write(self, results: dict[str, Any]) -> None:
        self._trained().write(results)

    def finish(self) -> None:
        self._trained().finish()
