"""`bertkit.evaluate`, `bertkit.audit` and `bertkit.suggest`: the commands, as functions."""

from collections.abc import Mapping
from typing import Any, TypeVar

from ..analysis import evaluation, suggestions, suspects
from ..analysis.report import Comparison, Report
from ..options import AuditOptions, EvaluationOptions, SuggestOptions
from . import arguments, rows

CommandOptions = TypeVar("CommandOptions", EvaluationOptions, AuditOptions, SuggestOptions)


def evaluate(
    models: Any, split: Any, given: Mapping[str, Any], verbose: bool
) -> Report | Comparison:
    with arguments.as_a_call(EvaluationOptions, verbose):
        options = _make_options(EvaluationOptions, given)
        path = rows.as_input("rows", split)
        if isinstance(models, list | tuple):
            return evaluation.evaluate(models, path, options)
        return evaluation.evaluate([models], path, options)[0]


def audit(split: Any, given: Mapping[str, Any], verbose: bool) -> suspects.Suspects:
    with arguments.as_a_call(AuditOptions, verbose):
        options = _make_options(AuditOptions, given)
        return suspects.audit(rows.as_input("rows", split), options)


def suggest(model: Any, texts: Any, given: Mapping[str, Any], verbose: bool) -> list[int]:
    with arguments.as_a_call(SuggestOptions, verbose):
        options = _make_options(SuggestOptions, given)
        return suggestions.suggest(model, rows.as_input("texts", texts), options).rows


def _make_options(options_class: type[CommandOptions], given: Mapping[str, Any]) -> CommandOptions:
    values = arguments.checked(given, options_class)
    return options_class(**values, given=frozenset(values))
