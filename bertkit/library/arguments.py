"""Converts keyword arguments to a script's options, and spells options as arguments in messages."""

import contextlib
import difflib
import functools
import logging
import numbers
import os
import typing
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from ..display import reporting
from ..errors import UsageError, as_flag, explain, spelling
from ..options import Options
from ..storage import scope

SPLIT_OF_FLAG = {
    "train_file": "train",
    "input_file": "train",
    "eval_file": "dev",
    "predict_file": "test",
}
# For each type of option: the Python types that are accepted, and how a message describes them.
ACCEPTED: dict[type, tuple[Any, str]] = {
    bool: (bool | np.bool_, "True or False"),
    int: (numbers.Integral, "an integer"),
    float: (numbers.Real, "a number"),
    str: (str, "a string or a path"),
}
# Names from other libraries that are too unlike ours to be matched by spelling.
OTHER_NAMES = {"lr": "learning_rate", "model": "init_checkpoint", "batch_size": "train_batch_size"}


@contextlib.contextmanager
def as_a_call(options: type[Options], verbose: bool) -> Iterator[None]:
    """Runs a command's code as a library call.

    Messages are printed, options are spelled as keyword arguments, and scratch folders and locks
    are released at the end. A failure that the user can fix is raised as a `UsageError`.
    """
    level = logging.INFO if verbose else logging.WARNING
    with spelling(functools.partial(as_argument, kinds_of(options))):
        try:
            with scope.opened(), reporting.printing(reporting.Printer(), level):
                yield
        except Exception as error:
            if isinstance(error, OSError) or (message := explain(error)) is None:
                raise
            raise UsageError(message) from None


def kinds_of(options: type[Options]) -> dict[str, type]:
    """Returns the type of each option. The type of an `int | None` is `int`."""
    kinds = {}
    for name in options.flags():
        annotation: Any = options.__dataclass_fields__[name].type
        members = typing.get_args(annotation)
        kinds[name] = members[0] if members else annotation
    return kinds


def checked(given: Mapping[str, Any], options: type[Options]) -> dict[str, Any]:
    """Validates keyword arguments, and converts them to the values that flags would produce.

    An argument that is None counts as not given.
    """
    kinds = kinds_of(options)
    aliases = {about.alias: name for name, about in options.flags().items()}
    values = {}
    for keyword, value in given.items():
        name = aliases.get(keyword, keyword)
        if name not in kinds:
            raise UsageError(f"There is no option {name!r}. {_suggestion(name, list(kinds))}")
        if value is not None:
            values[name] = _convert(name, value, kinds[name])
    return values


def _convert(name: str, value: Any, kind: type) -> Any:
    if kind is str and isinstance(value, list | tuple):
        value = ",".join(map(str, value))
    if isinstance(value, os.PathLike):
        value = os.fspath(value)
    accepted, description = ACCEPTED[kind]
    is_misplaced_bool = isinstance(value, bool) and kind is not bool  # Python's bool is an int
    if is_misplaced_bool or not isinstance(value, accepted):
        raise UsageError(f"{name} must be {description}, not {value!r:.60}.")
    return kind(value)


def _suggestion(name: str, option_names: list[str]) -> str:
    if OTHER_NAMES.get(name) in option_names:
        return f"Did you mean {OTHER_NAMES[name]!r}?"
    known = [*option_names, "train", "dev", "test", "verbose"]
    matches = (
        difflib.get_close_matches(name, known, n=1, cutoff=0.7)
        or [other for other in known if name in other]
        or difflib.get_close_matches(name, known, n=1, cutoff=0.5)
    )
    return f"Did you mean {matches[0]!r}?" if matches else f"The options are {', '.join(known)}."


def as_argument(kinds: Mapping[str, type], name: str, value: object) -> str:
    """Spells --quotes=false as quotes=False. An option of another command remains a flag."""
    if name not in kinds and name not in SPLIT_OF_FLAG:
        return as_flag(name, value)
    if value is None and kinds.get(name) is bool:
        value = True
    name = SPLIT_OF_FLAG.get(name, name)
    return name if value is None else f"{name}={value!r}"
