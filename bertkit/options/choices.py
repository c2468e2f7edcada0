"""What a rule returns: values for options, each with its reason and with when it applies."""

import enum
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple, TypeVar

from .running import RunOptions

RunOptionsT = TypeVar("RunOptionsT", bound=RunOptions)


class When(enum.Enum):
    AUTO = enum.auto()  # with --recipe=auto, if the option was left out. Not for --resume_from.
    ANY_RECIPE = enum.auto()  # if the option was left out
    DEFAULT = enum.auto()  # the same, but not listed in `chosen`, so a rerun computes it again
    ALWAYS = enum.auto()  # a fact of the data or the model, which the rule has checked


class Choice(NamedTuple):
    """The `reason` continues the sentence "Chose --name=value, …" in the log."""

    value: Any
    reason: str = ""
    when: When = When.AUTO


Choices = Mapping[str, Choice]
Rule = Callable[[RunOptionsT], Choices]


def defaults(**values: Any) -> dict[str, Choice]:
    return {name: Choice(value, when=When.DEFAULT) for name, value in values.items()}


def facts(**values: Any) -> dict[str, Choice]:
    return {name: Choice(value, when=When.ALWAYS) for name, value in values.items()}


def apply(options: RunOptionsT, choices: Choices) -> RunOptionsT:
    """Returns a frozen copy of the options, with those of the choices that apply."""
    applied = {name: c for name, c in choices.items() if _applies(options, name, c)}
    reasons = {name: choice.reason for name, choice in applied.items() if choice.reason}
    stored = {
        n: why for n, why in reasons.items() if applied[n].when in (When.AUTO, When.ANY_RECIPE)
    }
    return options.but(
        **{name: choice.value for name, choice in applied.items()},
        reasons={**options.reasons, **reasons},
        chosen={**options.chosen, **stored},
    )


def apply_rules(options: RunOptionsT, rules: Iterable[Rule[RunOptionsT]]) -> RunOptionsT:
    """Applies the rules in order. Each rule sees what the earlier ones decided."""
    for rule in rules:
        options = apply(options, rule(options))
    return options


def _applies(options: RunOptions, name: str, choice: Choice) -> bool:
    if choice.when is When.ALWAYS:
        return True
    if options.is_given(name) or name in options.chosen:
        return False
    if choice.when is not When.AUTO:
        return True
    # What the recipe left alone when a run began, it must not choose when that run continues.
    changes_the_run = options.begun_with.get(name, choice.value) != choice.value
    is_training = bool(options.do_train) and not options.resume_from
    return options.recipe == "auto" and is_training and not changes_the_run
