"""`bertkit.evaluate` and `bertkit.audit`: their commands, with Python's values."""

from collections.abc import Mapping
from typing import Any

from ..analysis import evaluation, suspects
from ..options.analysis import AuditOptions, EvaluationOptions
from . import arguments, rows


def evaluate(models: Any, split: Any, given: Mapping[str, Any], verbose: bool) -> Any:
    with arguments.as_a_call(EvaluationOptions, verbose):
        options, path = _options(EvaluationOptions, given), rows.as_input("rows", split)
        if isinstance(models, list | tuple):
            return evaluation.evaluate(models, path, options)
        return evaluation.evaluate([models], path, options)[0]


def audit(split: Any, given: Mapping[str, Any], verbose: bool) -> Any:
    with arguments.as_a_call(AuditOptions, verbose):
        options = _options(AuditOptions, given)
        return suspects.audit(rows.as_input("rows", split), options)


def _options(kind: Any, given: Mapping[str, Any]) -> Any:
    values = arguments.checked(given, kind)
    return kind(**values, given=frozenset(values))
