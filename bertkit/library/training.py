"""Running a script's own code for `bertkit.train`."""

import gc
import importlib
import logging
import os
from collections.abc import Mapping
from types import ModuleType
from typing import Any

import tensorflow as tf

from .. import SCRIPTS
from ..errors import UsageError
from ..interface.bridge import is_on_tensorflow
from ..options import SPLIT_FLAGS, RunOptions
from ..storage import scope
from . import arguments, rows
from .result import Result


def train(
    task: str | ModuleType,
    splits: Mapping[str, Any],
    given: Mapping[str, Any],
    verbose: bool,
    callbacks: Any = (),
) -> Result:
    if not isinstance(callbacks, list | tuple) or not all(map(callable, callbacks)):
        raise UsageError("callbacks must be a list of functions that take (step, metrics).")
    script = _script(task)
    try:
        with arguments.as_a_call(script.Options, verbose):
            _hide_retracing()
            scope.callbacks().extend(callbacks)
            return Result(script.run(_options(script.Options, _values(script, splits, given))))
    finally:
        gc.collect()  # traced functions are in cycles, and hold Adam's state


def _hide_retracing() -> None:
    """Each call traces a new model, and TensorFlow would warn of that as a mistake."""

    def keep(record: logging.LogRecord) -> bool:
        return "tf.function retracing" not in record.getMessage()

    tf.get_logger().addFilter(keep)
    scope.defer(lambda: tf.get_logger().removeFilter(keep))


def _script(task: str | ModuleType) -> Any:
    if hasattr(task, "Options") and hasattr(task, "run"):
        return task
    tasks = sorted(path.stem.removeprefix("run_") for path in SCRIPTS.glob("run_*.py"))
    if task not in tasks:
        raise UsageError(
            f"There is no task {task!r:.60}. Choose from {', '.join(tasks)}, or give a module that "
            "has Options and run. A GLUE task is 'classifier' with a task_name."
        )
    return importlib.import_module(f"bertkit.run_{task}")


def _values(script: Any, splits: Mapping[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the given options, with each split as the option that would name its file."""
    known, given = script.Options.flags(), dict(given)
    if "classes" in known and not isinstance(given.get("classes"), str | os.PathLike | None):
        given["classes"] = rows.as_json("classes", given["classes"])
    names = [name for name in ("unlabelled", "unlabelled_file") if "unlabelled_file" in known]
    pools = {name: pool for name in names if (pool := given.pop(name, None)) is not None}
    if len(pools) > 1:
        raise UsageError("Give unlabelled or unlabelled_file, not both.")
    values = arguments.checked(given, script.Options)
    if pools:
        values["unlabelled_file"] = rows.as_input(*pools.popitem())
    flags = SPLIT_FLAGS | ({"train": "input_file"} if "input_file" in known else {})
    for name, split in splits.items():
        if split is not None:
            if flags[name] not in known:
                raise UsageError(f"This task takes no {name} set. Leave it out.")
            if flags[name] in values:
                raise UsageError(f"Give {name} or {flags[name]}, not both.")
            values[flags[name]] = rows.as_input(name, split, takes_several="input_file" in known)
    return values


def _options(options_class: type[RunOptions], values: dict[str, Any]) -> RunOptions:
    _require_usable_tpu(values)
    in_memory = "output_dir" not in values
    defaults = _default_actions(values, can_hold_out="holdout_seed" in options_class.about())
    defaults["num_workers"] = 1  # new processes would import the caller's script again
    if in_memory:
        defaults["do_export"] = False
        if values.pop("do_export", False):
            raise UsageError("do_export needs an output_dir. Or call .save on the result.")
    defaults = {name: value for name, value in defaults.items() if name in options_class.about()}
    return options_class(**(defaults | values), given=frozenset(values), in_memory=in_memory)


def _default_actions(values: Mapping[str, Any], can_hold_out: bool) -> dict[str, Any]:
    """Trains, and evaluates and predicts whatever the given splits allow."""
    if values.get("do_train") is False:
        can_evaluate = bool(values.keys() & {"eval_file", "data_dir", "task_name"})
    elif "train_file" in values and not values.keys() & {"eval_file", "data_dir"}:
        can_evaluate = can_hold_out and "task_name" not in values
    else:
        can_evaluate = True
    return {"do_train": True, "do_eval": can_evaluate, "do_predict": "predict_file" in values}


def _require_usable_tpu(values: Mapping[str, Any]) -> None:
    on_tpu_vm = values.get("tpu") == "local" or (values.get("use_tpu") and "tpu_name" not in values)
    if on_tpu_vm and is_on_tensorflow() and "TF_PLUGGABLE_DEVICE_LIBRARY_PATH" not in os.environ:
        raise UsageError(
            "A local TPU needs a fresh process, with variables that are set before TensorFlow is "
            "imported. Run the script as a command, or set those that docs/accelerators.md names."
        )
