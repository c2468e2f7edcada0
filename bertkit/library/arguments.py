"""Python's arguments as a script's options, and a script's messages in the arguments' names."""

import difflib
import numbers
import os
import re
import typing
from collections.abc import Mapping
from typing import Any

import numpy as np

from ..errors import UsageError
from ..options import Options
from .rows import PLACE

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


def reworded(message: str, kinds: Mapping[str, type]) -> str:
    """`--quotes=false` becomes `quotes=False`, and a line of rows in memory becomes its row."""

    def argument(flag: re.Match[str]) -> str:
        name, value = flag[1], flag[2]
        if name not in kinds and name not in SPLIT_OF_FLAG:
            return flag[0]
        if kinds.get(name) is bool:
            value = "False" if value == "false" else "True" if value in (None, "true") else value
        elif value and kinds.get(name) is str:
            value = repr(value)
        return SPLIT_OF_FLAG.get(name, name) + (f"={value}" if value else "")

    def row(place: re.Match[str]) -> str:
        return place[1] + (f", row {int(place[2]) - 1}" if place[2] else "")

    message = re.sub(rf"{PLACE}/\w+/(\w+)\.jsonl(?:, line (\d+))?", row, message)
    return re.sub(r"(?<![\w-])--([a-z]\w*)(?:=([^\s,;]*[^\s,;.)]))?", argument, message)
