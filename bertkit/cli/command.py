"""A script's entry point: flags in; on bad input, one message and a non-zero exit."""

import dataclasses
import importlib
import inspect
import os
import sys
import typing
from collections.abc import Callable, Mapping, Sequence
from typing import TypeVar

from absl import flags

from ..display.reporting import log
from ..errors import UsageError
from ..options import Options
from ..storage import scope
from . import console, flag_groups, process

OptionsT = TypeVar("OptionsT", bound=Options)
DEFINERS: dict[object, Callable[..., object]] = {
    bool: flags.DEFINE_bool,
    int: flags.DEFINE_integer,
    float: flags.DEFINE_float,
    str: flags.DEFINE_string,
}
HELP = {"-h", "-help", "--help", "--helpshort", "--helpfull"}


def main(
    options_class: type[OptionsT],
    run: Callable[[OptionsT], object],
    argv: Sequence[str] | None = None,
    stored: Mapping[str, object] | None = None,
) -> None:
    """Parses the flags, sets the process up for TensorFlow, and calls `run` with the options.

    `stored` are a stored run's values for options that are left out. They need not be valid flags.
    """
    arguments = list(sys.argv[1:] if argv is None else argv)
    with console.messages(), scope.opened(process.stop_requests):
        if HELP.intersection(arguments):
            console.show(_help(options_class, run.__module__))
            return
        options = parse(options_class, arguments)
        if stored:
            options = options.filled(stored)
        if options.needs_tensorflow:
            _start_tensorflow(options)
        run(options)


def _start_tensorflow(options: Options) -> None:
    tpu, to_train = getattr(options, "tpu", None), bool(getattr(options, "do_train", False))
    backend = getattr(options, "backend", None) or "tensorflow"
    is_overridden = os.environ.get("KERAS_BACKEND") == "jax" and "keras" not in sys.modules
    if is_overridden and getattr(options, "backend", "") is None:
        log.info("This runs on TensorFlow despite KERAS_BACKEND. For JAX, give --backend=jax.")
    with process.lasting_imports(backend):
        process.import_tensorflow(tpu, to_train=to_train, backend=backend)
    if hasattr(options, "num_replicas") and not tpu and backend == "tensorflow":
        process.reuse_freed_memory()
    if to_train:  # for any random numbers that a user's script draws
        importlib.import_module("keras").utils.set_random_seed(getattr(options, "seed", 0))


def _help(options_class: type[Options], module: str) -> str:
    values = define_flags(options_class)
    titles = dict.fromkeys(flag_groups.titles(options_class.flags()).values())
    return "\n".join([inspect.getdoc(sys.modules[module]) or "", *map(values.module_help, titles)])


def parse(options_class: type[OptionsT], arguments: Sequence[str]) -> OptionsT:
    values = define_flags(options_class)
    try:
        # absl keeps the BOM of a --flagfile, and so takes a first line of comment for an argument.
        lines = [line for line in values.read_flags_from_files([*arguments]) if line != "\ufeff"]
        words = [line.removeprefix("\ufeff") for line in lines if not line.startswith("\ufeff#")]
        _, *rest = values(["bertkit", *words], known_only=hasattr(options_class, "passes_flags_on"))
    except UnicodeError:
        raise UsageError("The --flagfile is not UTF-8 text. Save it as that.") from None
    except flags.Error as error:
        raise UsageError(f"{str(error).rstrip('.')}. --help lists the flags.") from None
    if rest and not hasattr(options_class, "arguments"):
        raise UsageError(
            f"{rest[0]!r} belongs to no flag. Write flags as --name=value, with no spaces."
        )
    given = {name: values[name].value for name in options_class.flags() if values[name].present}
    return options_class(**given, **({"arguments": rest} if rest else {}), given=frozenset(given))


def define_flags(options_class: type[Options]) -> flags.FlagValues:
    """The flags are not absl's global ones, so any number of scripts can share a process."""
    values = flags.FlagValues()
    values.set_gnu_getopt(True)
    fields = {field.name: field for field in dataclasses.fields(options_class)}
    titles = flag_groups.titles(options_class.flags())
    for name, about in options_class.flags().items():
        kind = (typing.get_args(fields[name].type) or [fields[name].type])[0]
        # The help text has the default. The value of a flag that is left out is never read.
        DEFINERS[kind](
            name, None, options_class.help(name), flag_values=values, module_name=titles[name]
        )
        if about.alias:
            flags.DEFINE_alias(about.alias, name, flag_values=values, module_name=titles[name])
    return values
