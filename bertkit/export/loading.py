"""`bertkit.load`: from a folder or a Hugging Face name to a predictor."""

import math
import numbers
import os
import weakref
from collections.abc import Callable, Mapping
from typing import Any

import tensorflow as tf

from ..data import Tokenizer, Vocabulary
from ..data.io import files
from ..errors import UsageError
from ..interface import Predictor, Task, traces
from ..interface.forward import TimedRun
from ..interface.task import known_tasks
from ..interface.vocabulary_checks import require_fit
from ..modeling import Pretrained
from ..runtime import checksums
from ..runtime.export import Export
from ..storage import staging, transaction
from . import formats, serving
from .saved_model import ABOUT_FILE, FORMAT_VERSION, WITH_TRUNCATED, describe, make_signatures


def load(source: str, batch_size: int, settings: dict[str, Any]) -> Predictor[Any]:
    if batch_size < 1:
        raise UsageError(f"batch_size must be at least 1, not {batch_size}.")
    transaction.recover(source)
    if about := formats.read_about(source):
        if settings:
            raise UsageError(
                f"An export's settings are fixed. To change {', '.join(settings)}, export it again."
            )
        return formats.open_folder(source, about, batch_size)
    config = os.path.join(source, "model", "config.json")
    has_weights = files.is_file(config)
    if has_weights:  # only its SavedModel can compute a head whose class is not at hand
        fields = files.read_json(config)
        name = fields.get("own_head") or fields.get("bertkit", {}).get("task_head")
        has_weights = not name or name in _tasks_with_own_heads()
    for folder in [] if has_weights else [source, os.path.join(source, "saved_model")]:
        if files.is_file(os.path.join(folder, "saved_model.pb")):
            if settings:
                raise UsageError(
                    f"A SavedModel's settings are fixed. To change {', '.join(settings)}, load its "
                    "model/ folder."
                )
            return _from_saved_model(folder, batch_size)
    return predictor_of(open_checkpoint(source, settings), batch_size, source)


def open_checkpoint(source: str, given: Mapping[str, Any], may_adapt: bool = False) -> Task:
    """Its task, with its model and tokenizer, and with these settings in place of its own."""
    if formats.is_export(source):
        raise UsageError(f"{source} is an export. Name the model that it was made from.")
    checkpoint = staging.open_pretrained(source)
    task = _task_in(checkpoint, source)
    vocabulary = Vocabulary.find(checkpoint.folder)
    if vocabulary is None:
        raise UsageError(_no_vocabulary(source))
    require_fit(vocabulary, checkpoint.config())
    model = task.open_model(checkpoint)
    positions = model.config.max_position_embeddings
    defaults = task.defaults(min(vocabulary.max_length or positions, positions))
    if unknown := given.keys() - defaults.keys():
        raise UsageError(f"This model has no setting {min(unknown)}. It has {', '.join(defaults)}.")
    for name, value in given.items():
        _require_valid(name, value, defaults[name])
    settings = {**defaults, **task.stored_settings(checkpoint, model), **given}
    if vocabulary.template.has_segments and not model.config.takes_pairs:
        if settings.get("pairs") or task.needs_pairs:
            raise UsageError(
                f"{source} has a type_vocab_size of 1, and its input has two segments, A and B. "
                "Use a model with 2."
            )
        settings["pairs"] = False
    if not 5 <= settings["max_seq_length"] <= positions:
        raise UsageError(f"max_seq_length must be from 5 to {positions}, the model's positions.")
    return task(Tokenizer(vocabulary), settings, model).checked(may_adapt=may_adapt)


def _tasks_with_own_heads() -> dict[str, type[Task]]:
    return {name: task for name, task in known_tasks().items() if not task.head.is_stock()}


def _task_in(checkpoint: Pretrained, source: str) -> type[Task]:
    if not (name := checkpoint.field("own_head") or checkpoint.settings.get("task_head")):
        found = (t for t in known_tasks().values() if t.head.is_stock() and t.is_in(checkpoint))
        return max(found, key=lambda task: task.precedence)
    if name not in _tasks_with_own_heads():
        raise UsageError(
            f"{source} has a head of its own, which only its class can compute. Open it with "
            f"{name}.from_pretrained, or load its saved_model folder."
        )
    return known_tasks()[name]


def predictor_of(task: Task, batch_size: int, name: str | None = None) -> Predictor[Any]:
    earlier = traces.registered()
    signatures = make_signatures(task)
    origin = serving.Origin(name, 4 * task.model.count_params(), lambda: task, _timing(signatures))
    predictor = task.predictor(describe(task), serving.of_traced(signatures), batch_size, origin)
    weakref.finalize(predictor, traces.forget, traces.registered() - earlier)
    return predictor


def origin_of(predictor: Predictor[Any]) -> serving.Origin:
    origin = predictor.origin
    return formats.origin_of(origin) if isinstance(origin, Export) else origin


def _timing(signatures: Mapping[str, Any]) -> Callable[[str, int], TimedRun]:
    return lambda name, batch_size: TimedRun.of_traced(signatures[name], batch_size)


def _require_valid(name: str, value: Any, default: Any) -> None:
    if isinstance(default, bool):
        is_valid, needed = value in (True, False, None), "True or False"
    elif isinstance(default, int):
        is_valid, needed = isinstance(value, numbers.Integral) and int(value) > 0, "1 or more"
    else:
        is_valid, needed = isinstance(value, numbers.Real) and not math.isnan(value), "a number"
    if not is_valid:
        raise UsageError(f"{name} must be {needed}, not {value!r}.")


def _from_saved_model(folder: str, batch_size: int) -> Predictor[Any]:
    if not files.is_file(path := os.path.join(folder, ABOUT_FILE)):
        raise UsageError(
            f"{folder} is not one of bertkit's SavedModels. Open it with tf.saved_model.load."
        )
    about = files.read_json(path)
    damaged = f"The SavedModel {folder} is damaged. Copy it again, or export it with --do_export."
    if not isinstance(about, dict) or not isinstance(about.get("format_version"), int):
        raise UsageError(damaged)
    if about["format_version"] > FORMAT_VERSION:
        raise UsageError(f"{folder} was written by a newer bertkit. Upgrade bertkit to open it.")
    if about.get("takes_text") is False:
        raise UsageError(_no_vocabulary(folder))
    try:
        loaded = tf.saved_model.load(folder)
        fullest = {n.removesuffix(WITH_TRUNCATED): f for n, f in sorted(loaded.signatures.items())}
        kind = known_tasks().get(about["model"], Task).predictor
    except (MemoryError, tf.errors.ResourceExhaustedError, tf.errors.PermissionDeniedError):
        raise
    except Exception:  # the loader passes on whatever protobuf and the checkpoint's reader raise
        raise UsageError(damaged) from None

    def task() -> Task:
        extras = os.path.dirname(path)
        for name, digest in about.get("extras", {}).items():
            if not files.is_file(extra := os.path.join(extras, name)):
                raise checksums.damaged(folder, f"assets.extra/{name} is missing")
            if checksums.of_text(files.read_start(extra, -1)) != digest:
                raise checksums.damaged(folder, f"assets.extra/{name} {checksums.CHANGED}")
        if "head" not in about or not (vocabulary := Vocabulary.find(extras)):
            raise UsageError(
                f"{folder} lacks the vocabulary that scoring needs. Name its model/ folder, or "
                "export it again."
            )
        task = formats.task_of_file(about, extras, Tokenizer(vocabulary))
        require_fit(vocabulary, task.model.config)
        return task

    size = sum(4 * weight.shape.num_elements() for weight in loaded.weights)
    origin = serving.Origin(folder, size, task, _timing(fullest), loaded)
    return kind(about, serving.of_traced(fullest), batch_size, origin)


def _no_vocabulary(source: str) -> str:
    return (
        f"{source} has no vocabulary, so it cannot take text. Export it again, with --do_export "
        "and --vocab_file."
    )
