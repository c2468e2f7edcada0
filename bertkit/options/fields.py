"""How an option is declared: its help, its limits, and how it is stored and inherited.

To change only a default, a subclass declares the field again with a plain value.
"""

import copy
import dataclasses
import enum
import inspect
import math
import os
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Literal, NamedTuple, Self

from ..errors import UsageError, flag

PATH_ENDINGS = ("_file", "_dir", "_checkpoint", "_from", "_tokens", "teacher")


class Inherit(enum.Enum):
    """When a run takes an option's value from the run that --resume_from names."""

    ALWAYS = enum.auto()
    WITH_DATA = enum.auto()  # only if the new command names no training data
    WITH_DEV_SET = enum.auto()  # only if the new run has a dev set
    NEVER = enum.auto()


class About(NamedTuple):
    """The keyword arguments of `option`.

    By default, an option is written to run.json, must be the same when a command is run again to
    continue its run, and is inherited by --resume_from.

    Attributes:
        least, above, most, below, choices: the valid values.
        alias: a second name for the flag.
        auto: --recipe=auto may choose the value, so --help does not show it as a fixed default.
        free: the value may change when the command is run again. Such an option is not inherited,
            unless `inherit` says so.
        kept_on_rerun: if the option is left out of a rerun, it keeps its stored value.
        remembered: it is also stored in model/, and is the default when that model is used.
        inherit: when --resume_from inherits it.
        replaced_by: it is not inherited if one of these options is given.
        path: what it is the path of. run.json stores the absolute path of a "model". Other paths
            are relative to the run's working folder.
        is_flag: false for a value that only runs of earlier releases have.
    """

    help: str
    least: float | None = None
    above: float | None = None
    most: float | None = None
    below: float | None = None
    choices: tuple[str, ...] = ()
    alias: str | None = None
    required: bool = False
    auto: bool = False
    free: bool = False
    kept_on_rerun: bool = False
    remembered: bool = False
    inherit: Inherit = Inherit.ALWAYS
    replaced_by: tuple[str, ...] = ()
    path: Literal["model", "training data", "other data"] | None = None
    is_flag: bool = True


def option(default: Any, help: str, **about: Any) -> Any:
    """Declares a field of an `Options` class. See `About` for the keyword arguments."""
    if about.get("free"):
        about.setdefault("inherit", Inherit.NEVER)
    return dataclasses.field(default=default, metadata={"about": About(help, **about)})


def data_option(default: Any, help: str, **about: Any) -> Any:
    """Declares an option that describes the training data, and is inherited only with that data."""
    return option(default, help, inherit=Inherit.WITH_DATA, **about)


@dataclasses.dataclass
class Options:
    """The options of a command. `given` has the names of those that the user set."""

    given: frozenset[str] = dataclasses.field(default=frozenset(), repr=False)

    def __post_init__(self) -> None:
        for name, about in self.about().items():
            value = getattr(self, name)
            if value == "":
                value = None
            if isinstance(value, str) and name.endswith(PATH_ENDINGS):
                # A shell does not expand the ~ in --flag=~/path.
                setattr(self, name, _with_home_expanded(value))
            elif value is None:
                setattr(self, name, None)
            if value is None and about.required:
                raise UsageError(f"{flag(name)} is required: {about.help}")
            if value is not None and (requirement := _unmet_requirement(value, about)):
                raise UsageError(f"{flag(name)} must be {requirement}, not {value}.")

    def __setattr__(self, name: str, value: Any) -> None:
        if vars(self).get("_is_frozen"):
            raise dataclasses.FrozenInstanceError(
                f"These options are resolved. Use .but({name}=…)."
            )
        super().__setattr__(name, value)

    def but(self, **changes: Any) -> Self:
        """Returns a frozen copy with these changes."""
        if unknown := changes.keys() - self.__dataclass_fields__.keys():
            raise TypeError(f"There is no option {min(unknown)}.")
        changed = copy.copy(self)
        vars(changed).update(changes, _is_frozen=True)
        return changed

    def filled(self, values: Mapping[str, Any]) -> Self:
        """Returns a frozen copy with these values for the options that are not `is_given`."""
        names = values.keys() & self.__dataclass_fields__.keys()
        return self.but(**{name: values[name] for name in names if not self.is_given(name)})

    @property
    def needs_tensorflow(self) -> bool:
        """Whether the command must import TensorFlow, which takes seconds."""
        return True

    def is_given(self, name: str) -> bool:
        """Whether the user gave the option, or it has been resolved to other than its default."""
        return name in self.given or getattr(self, name) != self.default(name)

    @classmethod
    def default(cls, name: str) -> Any:
        return cls.__dataclass_fields__[name].default

    @classmethod
    def about(cls) -> dict[str, About]:
        """Returns every option's declaration, with those of the subclass first."""
        declarations: dict[str, About] = {}
        for owner in cls.__mro__:
            for name in inspect.get_annotations(owner):
                field = getattr(owner, "__dataclass_fields__", {}).get(name)
                if field and "about" in field.metadata:
                    declarations.setdefault(name, field.metadata["about"])
        return declarations

    @classmethod
    def flags(cls) -> dict[str, About]:
        """Returns the declarations of the options that a user can set."""
        return {name: about for name, about in cls.about().items() if about.is_flag}

    @classmethod
    def names(cls, **declared: object) -> list[str]:
        """Returns the options that were declared with these arguments, such as `free=True`."""
        return [
            name
            for name, about in cls.about().items()
            if all(getattr(about, key) == value for key, value in declared.items())
        ]

    @classmethod
    def help(cls, name: str) -> str:
        """Returns an option's help text, with its choices and its default."""
        about, default = cls.about()[name], cls.default(name)
        text = about.help
        if about.choices:
            text += f" One of {', '.join(about.choices)}."
        if default is None or default == "" or "Default:" in text:
            return text
        shown = str(default).lower() if isinstance(default, bool) else default
        if about.auto:
            return f"{text} Default: chosen by --recipe=auto, or {shown} with --recipe=paper."
        return f"{text} Default: {shown}."

    def values(self, names: Iterable[str] | None = None) -> dict[str, Any]:
        return {name: getattr(self, name) for name in (self.about() if names is None else names)}

    def numbers(self, name: str, kind: Callable[[str], Any], example: str) -> list[Any]:
        """Parses an option that is a comma-separated list of numbers."""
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


def _with_home_expanded(paths: str) -> str:
    return ",".join(map(os.path.expanduser, paths.split(",")))


def _unmet_requirement(value: Any, about: About) -> str | None:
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
