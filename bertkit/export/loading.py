"""`bertkit.load`: opens a folder or a Hugging Face name as a predictor."""

import contextlib
import functools
import math
import numbers
import os
import tempfile
import weakref
from collections.abc import Callable, Mapping
from typing import Any

import tensorflow as tf

import bertkit

from ..data import Tokenizer, Vocabulary
from ..data.io import files
from ..display.reporting import log
from ..errors import UsageError
from ..interface import Predictor, Task, hardware, traces
from ..interface.forward import TimedRun
from ..interface.task import known_tasks
from ..interface.vocabulary_checks import require_fit
from ..modeling import Pretrained
from ..runtime import checksums
from ..runtime.export import Export
from ..runtime.forks import require_own_tensorflow
from ..runtime.pickling import Packed
from ..storage import staging, transaction
from . import formats, serving
from .bundle import ModelBundle
from .saved_model import ABOUT_FILE, FORMAT_VERSION, WITH_ADDED, describe, make_signatures

MIN_SEQ_LENGTH = 5


def load(source: str, batch_size: int, settings: dict[str, Any]) -> Predictor[Any]:
    """Opens an ONNX or LiteRT export, a SavedModel, or a checkpoint."""
    if batch_size < 1:
        raise UsageError(f"batch_size must be at least 1, not {batch_size}.")
    transaction.recover(source)
    if about := formats.read_about(source):
        if settings:
            raise UsageError(
                f"{source} is an export, whose settings are fixed. To change "
                f"{', '.join(settings)}, export the model again."
            )
        return formats.open_folder(source, about, batch_size)
    _mention_idle_accelerator()
    if not _has_usable_weights(source) and (folder := _find_saved_model(source)):
        if settings:
            raise UsageError(
                f"{folder} is a SavedModel, whose settings are fixed. To change "
                f"{', '.join(settings)}, load the run's model/ folder instead."
            )
        return _from_saved_model(folder, batch_size)
    return predictor_of(open_checkpoint(source, settings), batch_size, source)


@functools.cache  # once in a process
def _mention_idle_accelerator() -> None:
    if idle := hardware.idle_accelerator():
        log.warning(str(idle))


def _has_usable_weights(source: str) -> bool:
    """Returns whether `source` has a model/ folder whose head this process can build.

    A custom head whose class has not been imported can only be run from its SavedModel.
    """
    config = os.path.join(source, "model", "config.json")
    if not files.is_file(config):
        return False
    fields = files.read_json(config)
    head = fields.get("own_head") or fields.get("bertkit", {}).get("task_head")
    return not head or head in _tasks_with_custom_heads()


def _find_saved_model(source: str) -> str | None:
    for folder in (source, os.path.join(source, "saved_model")):
        if files.is_file(os.path.join(folder, "saved_model.pb")):
            return folder
    return None


def open_checkpoint(source: str, given: Mapping[str, Any], may_adapt: bool = False) -> Task:
    """Returns the checkpoint's task, with its model and tokenizer.

    The `given` settings override the stored ones. If `may_adapt`, other settings are adjusted to
    fit the sequence length, instead of being refused.
    """
    if formats.is_export(source):
        raise UsageError(f"{source} is an export. Give the model that it was exported from.")
    checkpoint = staging.open_pretrained(source)
    task_class = _task_in(checkpoint, source)
    vocabulary = Vocabulary.find(checkpoint.folder)
    if vocabulary is None:
        raise UsageError(_no_vocabulary(source))
    require_fit(vocabulary, checkpoint.config())
    model = task_class.open_model(checkpoint)
    positions = model.config.max_position_embeddings
    defaults = task_class.defaults(min(vocabulary.max_length or positions, positions))
    _require_valid_settings(given, defaults)
    settings = {**defaults, **task_class.stored_settings(checkpoint, model), **given}
    if vocabulary.template.has_segments and not model.config.takes_pairs:
        if settings.get("pairs") or task_class.needs_pairs:
            raise UsageError(
                f"{source} has a type_vocab_size of 1, but its task reads pairs of texts, which "
                "need two segment types. Use a model with a type_vocab_size of 2."
            )
        settings["pairs"] = False
    if not MIN_SEQ_LENGTH <= settings["max_seq_length"] <= positions:
        raise UsageError(
            f"max_seq_length must be from {MIN_SEQ_LENGTH} to {positions}, which is the model's "
            f"max_position_embeddings, not {settings['max_seq_length']}."
        )
    return task_class(Tokenizer(vocabulary), settings, model).checked(may_adapt=may_adapt)


def _tasks_with_custom_heads() -> dict[str, type[Task]]:
    return {name: task for name, task in known_tasks().items() if not task.head.is_stock()}


def _task_in(checkpoint: Pretrained, source: str) -> type[Task]:
    """Returns the task that the checkpoint names, or else the one whose head it has weights for."""
    head = checkpoint.field("own_head") or checkpoint.settings.get("task_head")
    if not head:
        stock_tasks = [task for task in known_tasks().values() if task.head.is_stock()]
        matches = [task for task in stock_tasks if task.is_in(checkpoint)]
        return max(matches, key=lambda task: task.precedence)
    if head not in _tasks_with_custom_heads():
        raise UsageError(
            f"{source} has a custom head, {head}, and no task for that head has been imported. "
            f"Open the model with {head}.from_pretrained, or load its saved_model folder."
        )
    return known_tasks()[head]


def _require_valid_settings(given: Mapping[str, Any], defaults: Mapping[str, Any]) -> None:
    """Each setting must exist, and have the type of its default."""
    if unknown := given.keys() - defaults.keys():
        raise UsageError(
            f"This model has no setting {min(unknown)}. Its settings are {', '.join(defaults)}."
        )
    for name, value in given.items():
        if isinstance(defaults[name], bool):
            is_valid, needed = value in (True, False, None), "True or False"
        elif isinstance(defaults[name], int):
            is_valid, needed = isinstance(value, numbers.Integral) and int(value) > 0, "1 or more"
        else:
            is_valid, needed = isinstance(value, numbers.Real) and not math.isnan(value), "a number"
        if not is_valid:
            raise UsageError(f"{name} must be {needed}, not {value!r}.")


def predictor_of(
    task: Task, batch_size: int, name: str | None = None, trained_rows: Any = None
) -> Predictor[Any]:
    """Traces the task's signatures into a predictor. The traces are freed with the predictor."""
    earlier = traces.registered()
    signatures = make_signatures(task)
    origin = serving.Origin(
        name,
        4 * task.model.count_params(),
        lambda: task,
        _timing(signatures),
        trained_rows=trained_rows,
        pack=functools.partial(_pack, task),
    )
    predictor = task.predictor(describe(task), serving.of_traced(signatures), batch_size, origin)
    weakref.finalize(predictor, traces.forget, traces.registered() - earlier)
    return predictor


def _pack(task: Task) -> Packed:
    require_own_tensorflow()
    with tempfile.TemporaryDirectory() as folder:
        ModelBundle(task.model, {}, task.tokenizer, task.settings).write_weights(folder)
        return Packed.of(folder, functools.partial(_unpack, type(task)))


def _unpack(task_class: type[Task], folder: str) -> Predictor[Any]:
    """Unpickling `task_class` imports a custom task, which `load` needs."""
    predictor = bertkit.load(folder)
    with contextlib.suppress(UsageError):  # from an old SavedModel, which cannot be evaluated
        predictor.origin.task()  # while the folder exists
    predictor.origin = predictor.origin._replace(name=None)
    return predictor


def origin_of(predictor: Predictor[Any]) -> serving.Origin:
    """Returns what is needed to evaluate a predictor of any format."""
    origin = predictor.origin
    if not isinstance(origin, Export):
        return origin
    if not predictor.packed:
        return formats.origin_of(origin)
    with predictor.packed.unpacked() as folder:
        unpacked = formats.origin_of(Export.open(folder))
        unpacked.task()  # while the folder exists
    return unpacked._replace(name=None)


def _timing(signatures: Mapping[str, Any]) -> Callable[[str, int], TimedRun]:
    return lambda name, batch_size: TimedRun.of_traced(signatures[name], batch_size)


def _from_saved_model(folder: str, batch_size: int) -> Predictor[Any]:
    about = _read_saved_model_about(folder)
    try:
        loaded = tf.saved_model.load(folder)
        # A variant with a further output sorts after the plain signature, and replaces it.
        signatures = {
            WITH_ADDED.sub("", name): function
            for name, function in sorted(loaded.signatures.items())
        }
        predictor_class = known_tasks().get(about["model"], Task).predictor
    except (MemoryError, tf.errors.ResourceExhaustedError, tf.errors.PermissionDeniedError):
        raise
    except Exception:  # The loader passes on whatever protobuf and the checkpoint reader raise.
        raise UsageError(_damaged(folder)) from None
    size = sum(4 * weight.shape.num_elements() for weight in loaded.weights)
    open_task = functools.cache(functools.partial(_task_of_saved_model, folder, about))
    pack = functools.partial(_pack_saved_model, os.path.abspath(folder), about)
    origin = serving.Origin(folder, size, open_task, _timing(signatures), loaded, pack=pack)
    return predictor_class(about, serving.of_traced(signatures), batch_size, origin)


def _pack_saved_model(folder: str, about: Mapping[str, Any]) -> Packed:
    if not os.path.isdir(folder) or _read_saved_model_about(folder) != about:
        raise UsageError(f"{folder} has changed, or is remote. Load a local copy to pickle it.")
    return Packed.of(folder, functools.partial(_unpack, known_tasks().get(about["model"], Task)))


def _read_saved_model_about(folder: str) -> dict[str, Any]:
    path = os.path.join(folder, ABOUT_FILE)
    if not files.is_file(path):
        raise UsageError(
            f"The SavedModel {folder} was not written by bertkit. Open it with tf.saved_model.load."
        )
    about = files.read_json(path)
    if not isinstance(about, dict) or not isinstance(about.get("format_version"), int):
        raise UsageError(_damaged(folder))
    if about["format_version"] > FORMAT_VERSION:
        raise UsageError(f"{folder} was written by a newer bertkit. Upgrade bertkit to open it.")
    if about.get("takes_text") is False:
        raise UsageError(_no_vocabulary(folder))
    return about


def _task_of_saved_model(folder: str, about: Mapping[str, Any]) -> Task:
    """Builds the task from the config and vocabulary in assets.extra/. Only evaluation needs it."""
    extras = os.path.dirname(os.path.join(folder, ABOUT_FILE))
    for name, digest in about.get("extras", {}).items():
        path = os.path.join(extras, name)
        if not files.is_file(path):
            raise checksums.damaged(folder, f"assets.extra/{name} is missing")
        if checksums.of_text(files.read_start(path, -1)) != digest:
            raise checksums.damaged(folder, f"assets.extra/{name} {checksums.CHANGED}")
    vocabulary = Vocabulary.find(extras) if "head" in about else None
    if not vocabulary:
        raise UsageError(
            f"The SavedModel {folder} lacks the vocabulary that evaluation needs. Evaluate the "
            "run's model/ folder instead, or export the model again."
        )
    task = formats.task_of_file(about, extras, Tokenizer(vocabulary))
    require_fit(vocabulary, task.info.config)
    return task


def _damaged(folder: str) -> str:
    return f"The SavedModel {folder} is damaged. Copy it again, or export it with --do_export."


def _no_vocabulary(source: str) -> str:
    return (
        f"{source} has no vocabulary, so it cannot take text as input. Export the model again with "
        "--do_export and --vocab_file."
    )
