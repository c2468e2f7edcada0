"""Python's arguments as a script's options, and a script's messages in the arguments' names."""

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
ACCEPTED: dict[type, tuple[Any, str]] = {
    bool: (bool | np.bool_, "True or False"),
    int: (numbers.Integral, "a whole number"),
    float: (numbers.Real, "a number"),
    str: (str, "a text or a path"),
}


@contextlib.contextmanager
def as_a_call(options: type[Options], verbose: bool) -> Iterator[None]:
    """Within it, a command's code prints as the library does, and names options as arguments."""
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
    """The type of each option."""
    fields: dict[str, Any] = {n: options.__dataclass_fields__[n].type for n in options.about()}
    return {name: (typing.get_args(kind) or [kind])[0] for name, kind in fields.items()}


def checked(given: Mapping[str, Any], options: type[Options]) -> dict[str, Any]:
    """Each value as its flag would have given it. None leaves an option out."""
    kinds = kinds_of(options)
    aliases = {about.alias: name for name, about in options.about().items()}
    values = {}
    for name, value in given.items():
        name = aliases.get(name, name)
        if name not in kinds:
            raise UsageError(f"There is no option {name!r}. {_suggestion(name, [*kinds])}")
        if value is None:
            continue
        if kinds[name] is str and isinstance(value, list | tuple):
            value = ",".join(map(str, value))
        value = os.fspath(value) if isinstance(value, os.PathLike) else value
        accepted, needed = ACCEPTED[kinds[name]]
        if not isinstance(value, accepted) or (isinstance(value, bool) and kinds[name] is not bool):
            raise UsageError(f"{name} must be {needed}, not {value!r:.60}.")
        values[name] = kinds[name](value)
    return values


def _suggestion(name: str, known: list[str]) -> str:
    elsewhere = {
        "lr": "learning_rate",
        "model": "init_checkpoint",
        "batch_size": "train_batch_size",
    }
    known = [*known, "train", "dev", "test", "verbose"]
    close = (
        [elsewhere[name]] if name in elsewhere else difflib.get_close_matches(name, known, 1, 0.7)
    )
    close = close or [other for other in known if name in other]
    close = close or difflib.get_close_matches(name, known, 1, 0.5)
    return f"Did you mean {close[0]!r}?" if close else f"The options are {', '.join(known)}."


def as_argument(kinds: Mapping[str, type], name: str, value: object) -> str:
    """--quotes=false is quotes=False. An option of another command stays a flag."""
    if name not in kinds and name not in SPLIT_OF_FLAG:
        return as_flag(name, value)
    value = True if value is None and kinds.get(name) is bool else value
    name = SPLIT_OF_FLAG.get(name, name)
    return name if value is None else f"{name}={value!r}"
