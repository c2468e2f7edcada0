"""Running a script's own code for `bertkit.train`."""

import gc
import importlib
import logging
import os
from collections.abc import Mapping
from types import ModuleType
from typing import Any

import tensorflow as tf

from .. import importing, reporting, scope, staging
from ..data.io import files
from ..data.pretraining import manifest, record_making
from ..errors import UsageError, explain
from ..flags import SPLIT_FLAGS
from ..training import record
from . import arguments, rows
from .result import Result


def train(
    task: str | ModuleType, splits: Mapping[str, Any], given: Mapping[str, Any], verbose: bool
) -> Result:
    script = _script(task)
    # Pre-training reads records. Text becomes those first, by the scripts that do so.
    reads_records = "input_file" in script.Options.about()
    helpers = [_import("create_pretraining_data"), _import("create_vocab")] * reads_records
    classes = [module.Options for module in (script, *helpers)]
    kinds = arguments.kinds_of(classes)
    printer = reporting.Printer(lambda message: arguments.reworded(message, kinds))
    try:
        with (
            scope.opened(),
            reporting.printing(printer, logging.INFO if verbose else logging.WARNING),
        ):
            _hide_retracing()
            values = _with_splits(arguments.checked(given, classes), splits, script.Options)
            if reads_records:
                values = _with_records(values, script.Options, *helpers)
            return Result(script.run(_options(script.Options, values)))
    except Exception as error:
        if isinstance(error, OSError) or (message := explain(error)) is None:
            raise
        raise UsageError(arguments.reworded(message, kinds)) from None
    finally:
        gc.collect()  # traced functions are in cycles, and hold Adam's state


def _hide_retracing() -> None:
    """Each call traces a new model, and TensorFlow would warn of that as a mistake."""

    def keep(record: logging.LogRecord) -> bool:
        return "tf.function retracing" not in record.getMessage()

    tf.get_logger().addFilter(keep)
    scope.defer(lambda: tf.get_logger().removeFilter(keep))


def _import(name: str) -> Any:
    return importlib.import_module(f"bertkit.{name}")


def _script(task: str | ModuleType) -> Any:
    if hasattr(task, "Options") and hasattr(task, "run"):
        return task
    tasks = sorted(path.stem.removeprefix("run_") for path in importing.SCRIPTS.glob("run_*.py"))
    if task not in tasks:
        raise UsageError(
            f"There is no task {task!r:.60}. Choose from {', '.join(tasks)}, or give a module that "
            "has Options and run. A GLUE task is 'classifier' with a task_name."
        )
    return _import(f"run_{task}")


def _with_splits(values: dict[str, Any], splits: Mapping[str, Any], options: Any) -> dict[str, Any]:
    known = options.about()
    flags = SPLIT_FLAGS | ({"train": "input_file"} if "input_file" in known else {})
    for name, split in splits.items():
        if split is not None:
            if flags[name] not in known:
                raise UsageError(f"This task takes no {name} set. Leave it out.")
            if flags[name] in values:
                raise UsageError(f"Give {name} or {flags[name]}, not both.")
            if isinstance(split, list | tuple) and any(isinstance(p, os.PathLike) for p in split):
                if "input_file" not in known:
                    raise UsageError(f"{name} takes one path, and not several. Join the files.")
                split = ",".join(map(str, split))
            values[flags[name]] = rows.as_path(name, split)
    return values


def _options(options: Any, values: dict[str, Any]) -> Any:
    """What is not said follows the splits that are given."""
    known = options.about()
    on_tpu_vm = values.get("tpu") == "local" or (values.get("use_tpu") and "tpu_name" not in values)
    if on_tpu_vm and "TF_PLUGGABLE_DEVICE_LIBRARY_PATH" not in os.environ:
        raise UsageError(
            "A local TPU needs a fresh process, with variables that are set before TensorFlow is "
            "imported. Run the script as a command, or set those that docs/accelerators.md names."
        )
    # With a training set alone, only a task that can hold rows out has anything to score.
    lacks_dev = "train_file" in values and not values.keys() & {"eval_file", "data_dir"}
    can_score = not lacks_dev or ("holdout_seed" in known and "task_name" not in values)
    defaults = {"do_train": True, "do_eval": can_score, "do_predict": "predict_file" in values}
    if values.get("do_train") is False:
        defaults["do_eval"] = bool(values.keys() & {"eval_file", "data_dir", "task_name"})
    if is_temporary := "output_dir" not in values:
        defaults |= {"output_dir": os.path.join(staging.scratch(), "run"), "do_export": False}  # type: ignore[dict-item]
        if values.pop("do_export", False):
            raise UsageError("do_export needs an output_dir. Or call .save on the result.")
    chosen = {name: value for name, value in defaults.items() if name in known} | values
    return options(**chosen, given=frozenset(values), is_temporary=is_temporary)


def _with_records(
    values: dict[str, Any], options: Any, making: Any, learning: Any
) -> dict[str, Any]:
    """Replaces each split that is text with its records."""
    texts = [n for n in ("input_file", "eval_file") if n in values and not _is_records(values[n])]
    own = {name: value for name, value in values.items() if name in options.about()}
    if not texts:
        if unused := values.keys() - own.keys():
            raise UsageError(f"{min(unused)} is for text, and these are records. Leave it out.")
        return own
    if unused := values.keys() & {"output_file", "beam_options"}:
        raise UsageError(f"{min(unused)} is for create_pretraining_data.py. Leave it out.")

    if earlier := values.get("resume_from") and record.near(values["resume_from"]).get("options"):
        shape = ("max_seq_length", "max_predictions_per_seq", "objective", "next_sentence", "seed")
        values = {name: earlier[name] for name in shape if name in earlier} | values

    def run(script: Any, **more: Any) -> None:
        chosen = {n: v for n, v in values.items() if n in script.Options.about()} | more
        script.run(script.Options(**chosen, given=frozenset(chosen)))

    folder, start = staging.scratch(), values.get("init_checkpoint") or values.get("resume_from")
    vocabulary = {"vocab_file": values.get("vocab_file"), "init_checkpoint": None}
    if vocabulary["vocab_file"] or start:
        if unused := values.keys() & {"vocab_size", "strip_accents", "keep_underscores"}:
            raise UsageError(
                f"{min(unused)} is for a new vocabulary, and one is given. Leave it out."
            )
        vocabulary["init_checkpoint"] = None if vocabulary["vocab_file"] else start
    else:
        vocabulary["vocab_file"] = os.path.join(folder, "vocab.txt")
        run(learning, input_file=values[texts[0]], output_file=vocabulary["vocab_file"])
        vocabulary["do_lower_case"] = None  # the vocabulary now says it, and says more
    for name in texts:
        own[name] = os.path.join(folder, arguments.SPLIT_OF_FLAG[name])
        more = {"num_workers": values.get("num_workers", 1), **vocabulary}
        more |= {"holdout_fraction": 0.0} if "eval_file" in values else {}
        run(making, input_file=values[name], output_file=own[name], **more)
    if values.get("holdout_fraction") and "eval_file" not in values:
        own["eval_file"] = record_making.holdout_name(own["input_file"])
    return {n: v for n, v in own.items() if n not in ("add_tokens", "max_predictions_per_seq")}


def _is_records(names: str) -> bool:
    first = names.split(",")[0].strip()
    if files.is_file(first + manifest.SUFFIX) or files.gfile.isdir(
        first + manifest.UNFINISHED_SUFFIX
    ):
        return True
    path = files.find_files(first)[0]
    return path.endswith(manifest.SUFFIX) or record_making.holds_records(path)
