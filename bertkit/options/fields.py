"""Declaring options. A subclass changes a default by declaring the field again, plainly."""

import copy
import dataclasses
import inspect
import math
import os
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple, Self

from ..errors import UsageError, flag

PATH_ENDINGS = ("_file", "_dir", "_checkpoint", "_from", "_tokens", "teacher")


class About(NamedTuple):
    help: str
    least: float | None = None
    above: float | None = None
    most: float | None = None
    below: float | None = None
    choices: tuple[str, ...] = ()
    alias: str | None = None
    required: bool = False
    free: bool = False  # a rerun may change it and still continue the same run
    remembered: bool = False  # stored in model/, and the default when that model is used again
    kept: bool = False  # if it is left out, a run that has begun goes on with the value it had


def option(default: Any, help: str, **about: Any) -> Any:
    return dataclasses.field(default=default, metadata={"about": About(help, **about)})


@dataclasses.dataclass
class Options:
    """What the user asked for. A run reads only the frozen copies that `but` and `filled` give."""

    given: frozenset[str] = dataclasses.field(default=frozenset(), repr=False)

    def __setattr__(self, name: str, value: Any) -> None:
        if vars(self).get("_is_frozen"):
            raise dataclasses.FrozenInstanceError(
                f"These options are resolved. Use .but({name}=…)."
            )
        super().__setattr__(name, value)

    def but(self, **changes: Any) -> Self:
        """A frozen copy, with these changes."""
        if unknown := changes.keys() - self.__dataclass_fields__.keys():
            raise TypeError(f"There is no option {min(unknown)}.")
        resolved = copy.copy(self)
        vars(resolved).update(changes, _is_frozen=True)
        return resolved

    def filled(self, values: Mapping[str, Any]) -> Self:
        """A frozen copy, with these values for the options that the user left out."""
        known = self.__dataclass_fields__
        return self.but(**{n: v for n, v in values.items() if n in known and not self.is_given(n)})

    @classmethod
    def remembered(cls) -> list[str]:
        return [name for name, about in cls.about().items() if about.remembered]

    @classmethod
    def about(cls) -> dict[str, About]:
        """Every option, the script's own first."""
        found: dict[str, About] = {}
        for owner in cls.__mro__:
            for name in inspect.get_annotations(owner):
                field = owner.__dataclass_fields__.get(name)  # type: ignore[attr-defined]
                about = field and field.metadata.get("about")
                if about and name not in found:
                    found[name] = about
        return found

    def __post_init__(self) -> None:
        for name, about in self.about().items():
            value = getattr(self, name)
            if value == "":
                value = None
                setattr(self, name, None)
            if isinstance(value, str) and name.endswith(PATH_ENDINGS):
                # A shell leaves the ~ of --flag=~/path alone.
                setattr(self, name, ",".join(map(os.path.expanduser, value.split(","))))
            if value is None and about.required:
                raise UsageError(f"{flag(name)} is required: {about.help}")
            if value is not None and (needed := _unmet(value, about)):
                raise UsageError(f"{flag(name)} must be {needed}, not {value}.")

    def is_given(self, name: str) -> bool:
        return name in self.given or getattr(self, name) != self.__dataclass_fields__[name].default

    def fill(self, values: Mapping[str, Any]) -> None:
        """Sets those of the options that the user left out."""
        for name, value in values.items():
            if name in self.__dataclass_fields__ and not self.is_given(name):
                setattr(self, name, value)

    def numbers(self, name: str, kind: Callable[[str], Any], example: str) -> list[Any]:
        """An option that is a list, with commas between."""
        try:
            return [kind(part) for part in getattr(self, name).split(",")]
        except ValueError:
            raise UsageError(
                f"{flag(name)} must be {'' if kind is float else 'whole '}numbers with commas "
                f"between, such as {example}, not {getattr(self, name)}."
            ) from None

    def require_layers(self, name: str, layers: Iterable[int], depth: int) -> None:
        if wrong := [index for index in layers if not -depth <= index < depth]:
            raise UsageError(
                f"{flag(name)} has {wrong[0]}, but the model has {depth} layers. Use {-depth} to "
                f"{depth - 1}."
            )

    def values(self, names: Iterable[str] | None = None) -> dict[str, Any]:
        return {name: getattr(self, name) for name in (self.about() if names is None else names)}


def _unmet(value: Any, about: About) -> str | None:
    if isinstance(value, float) and not math.isfinite(value):
        return "a finite number"
    if about.choices and value not in about.choices:
        return f"one of {', '.join(about.choices)}"
    if about.least is not None and value < about.least:
        return f"at least {about.least}"
    if about.above is not None and value <= about.above:
        return f"above {about.above}"
    if about.most is not None and value > about.most:
        return f"at most {about.most}"
    if about.below is not None and value >= about.below:
        return f"under {about.below}"
    return None
