"""The options that a run takes from stored runs and models. Each field declares how: see `About`.

The arguments are the contents of run.json and of a model's settings, so nothing here reads a file.
"""

from collections.abc import Mapping
from typing import Any

from .choices import RunOptionsT
from .classifier import ClassifierOptions
from .fields import Inherit
from .reading import LabelledFileOptions
from .running import RunOptions

Values = Mapping[str, Any]


def from_begun_run(options: RunOptionsT, stored: Values, chosen: Mapping[str, str]) -> RunOptionsT:
    """A rerun keeps what bertkit decided when the run began, whatever it would decide today."""
    options = options.filled(
        {name: stored[name] for name in options.names(kept_on_rerun=True) if name in stored}
    )
    chosen = {name: reason for name, reason in chosen.items() if not options.is_given(name)}
    values = {name: stored[name] for name in chosen}
    return options.but(
        **values, chosen=chosen, given=options.given | chosen.keys(), begun_with=stored
    )


def from_exported_model(options: RunOptionsT, settings: Values) -> RunOptionsT:
    """A rerun exports its model again, and must not lose what was fitted to the dev set."""
    return options.filled(options.implied_by_export(settings))


def from_trained_model(options: RunOptionsT, settings: Values) -> RunOptionsT:
    """A run that only uses a model reads text as that model was trained to."""
    names = options.names(remembered=True)
    return options.filled({name: settings[name] for name in names if name in settings})


def for_reading(options: LabelledFileOptions, settings: Values) -> LabelledFileOptions:
    """A file is evaluated with the columns and the labels' format that the model was trained on."""
    names = [name for name in ClassifierOptions.names(remembered=True) if name in settings]
    return options.filled({name: settings[name] for name in names})


def from_resumed_run(options: RunOptionsT, stored: Values) -> RunOptionsT:
    """Gives the options that were left out their values in the run of --resume_from."""
    values = {name: stored[name] for name in inherited_names(options) if name in stored}
    return options.filled(values)


def inherited_names(options: RunOptions) -> list[str]:
    """Returns the options that this command takes from the run of --resume_from."""
    kinds = {Inherit.ALWAYS}
    if not options.names_training_data:
        kinds.add(Inherit.WITH_DATA)
    if options.needs_dev:
        kinds.add(Inherit.WITH_DEV_SET)
    names = [
        name
        for name, about in options.about().items()
        if about.inherit in kinds and options.given.isdisjoint(about.replaced_by)
    ]
    if options.tpu:  # which supports other precisions than a GPU
        names.remove("precision")
    return names


def with_holdout_seed(stored: Values, options: RunOptions) -> dict[str, Any]:
    """With a new --seed, a resumed run must still hold out the rows that it held out before."""
    if stored.get("holdout_seed", 0) is None and options.is_given("seed"):
        return {**stored, "holdout_seed": stored["seed"]}
    return dict(stored)
