"""--recipe=auto: the few rules that choose what the user leaves out. The manual has them too."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

from ..display.reporting import log
from ..errors import flag
from ..modeling import BertConfig
from ..options import RunOptions

LONG_RUN = 3000  # updates
TOP_LAYERS_FACTOR = 3  # of the learning rate, where the lower layers are frozen


class Choice(NamedTuple):
    value: Any
    reason: str


def apply(options: Any, choices: Mapping[str, Choice]) -> Any:
    """Fills in those that the user left out, and says so."""
    if options.recipe != "auto" or not options.do_train or options.resume_from:
        return options
    return choose(options, choices)


def choose(options: Any, choices: Mapping[str, Choice]) -> Any:
    """The same whatever the recipe. They are stored, and a rerun takes them as given."""
    taken = {name: choice for name, choice in choices.items() if not options.is_given(name)}
    for name, (value, reason) in taken.items():
        log.info(f"Chose {flag(name, value)}, {reason}.")
    reasons = {**options.chosen, **{name: choice.reason for name, choice in taken.items()}}
    return options.but(**{name: choice.value for name, choice in taken.items()}, chosen=reasons)


def _rounded(rate: float) -> float:
    return float(f"{rate:.1e}")


BIAS_CORRECTION = Choice(True, "which keeps the first updates small")


def for_pretraining(config: BertConfig, is_new: bool) -> dict[str, Choice]:
    """Adam's best rate falls about as a model widens. BASE gets about Google's two rates.

    ModernBERT normalizes before each layer, and so bears a higher rate from the start.
    """
    at_128 = (5e-3 if config.family == "modernbert" else 1e-3) if is_new else 3e-4
    rate = at_128 * 128 / max(config.hidden_size, 128)
    start = "random weights" if is_new else "a checkpoint"
    return {
        "learning_rate": Choice(
            _rounded(rate), f"for a width of {config.hidden_size}, from {start}"
        ),
        "adam_bias_correction": BIAS_CORRECTION,
    }


def for_fine_tuning(
    options: Any, config: BertConfig, examples: int, replicas: int, *, head: str, has_dev: bool
) -> dict[str, Choice]:
    """The `head` is "random", "fitted" or "kept". A narrow model learns less from an update."""
    width, batch = max(config.hidden_size, 128), options.train_batch_size
    parts = replicas * (options.gradient_accumulation_steps or 1)
    if not options.is_given("train_batch_size") and examples < 10_000 and 16 % parts == 0:
        batch = 16
    least_updates = max(200 * 768 / width, 200) if head == "random" else max(50 * 768 / width, 100)
    least_epochs = 5 if width < 768 and head != "kept" else 3
    epochs = float(min(max(math.ceil(least_updates * batch / examples), least_epochs), 50))
    epochs = options.num_train_epochs if options.is_given("num_train_epochs") else epochs
    updates = math.ceil(epochs * examples / batch)
    choices = {
        "learning_rate": Choice(
            _rounded(5e-4 * (128 / width) ** 1.5), f"for a width of {config.hidden_size}"
        ),
        "adam_bias_correction": BIAS_CORRECTION,
        "train_batch_size": Choice(batch, f"for {examples:,} examples"),
        "num_train_epochs": Choice(epochs, f"which make {updates:,} updates"),
    }
    if getattr(options, "frozen_layers", None):
        rate, reason = choices["learning_rate"]
        choices["learning_rate"] = Choice(
            _rounded(TOP_LAYERS_FACTOR * rate), f"{reason}, with frozen layers"
        )
    if options.freeze_encoder or getattr(options, "feature_layers", None):
        choices["learning_rate"] = Choice(1e-3, "since only the head is trained")
    if has_dev and not options.keep_best and "keep_best" not in options.given:
        if updates < LONG_RUN:
            choices["eval_steps"] = Choice(updates, "since scoring would outlast so short a run")
        else:
            choices["eval_steps"] = Choice(updates // 10, "a tenth of the run")
            choices["patience"] = Choice(3, "to stop when more training does not help")
            choices["keep_best"] = Choice(True, "to export the weights that scored best")
    return choices


def likely_cause(options: RunOptions, steps: int) -> str:
    """Of a model that has learned next to nothing."""
    if not options.do_train:
        return "Check that it is a model for this data, and that the labels mean the same."
    if options.recipe == "paper":
        few = f"It made only {steps:,} updates, and the" if steps < 500 else "The"
        advice = (
            f"{few} paper's settings suit BERT-base on thousands of rows. Try "
            f"{flag('recipe', 'auto')}"
        )
        if options.is_given("learning_rate"):
            advice += f", with no {flag('learning_rate')}"
        return f"{advice}."
    return "The texts may not show the labels, or be too few. Read errors.tsv, and add rows."
