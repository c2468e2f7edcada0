"""`bertkit.evaluate` and `bertkit.audit`: the two commands, called with Python values."""

from collections.abc import Mapping
from typing import Any, TypeVar

from ..analysis import evaluation, suspects
from ..analysis.report import Comparison, Report
from ..options import AuditOptions, EvaluationOptions
from . import arguments, rows

CommandOptions = TypeVar("CommandOptions", EvaluationOptions, AuditOptions)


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


def _make_options(options_class: type[CommandOptions], given: Mapping[str, Any]) -> CommandOptions:
    values = arguments.checked(given, options_class)
    return options_class(**values, given=frozenset(values))
