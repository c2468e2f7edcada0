"""The formats, and opening a folder that holds one of them."""

import importlib
import importlib.util
import os
import types
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from .. import migrations, staging
from ..data import Tokenizer, Vocabulary
from ..data.io import files
from ..errors import UsageError
from ..interface import Forward, Predictor, Run, Task
from ..interface.forward import in_order_of_length
from ..interface.predictor import Origin
from ..interface.task import known_tasks
from ..modeling import BertConfig, SentenceModules
from ..modeling.checkpoints import sentence_modules
from . import tensors
from .saved_model import trace_all

ABOUT_FILE, FORMAT_VERSION = "bertkit.json", 2
Runner = Callable[[Mapping[str, np.ndarray]], dict[str, np.ndarray]]


class Format(NamedTuple):
    """Its module has a `writer` and a `runner`."""

    name: str  # and that of its extra
    file: str
    module: str
    packages: tuple[str, ...]
    has_fixed_length: bool = False

    def load(self) -> Any:
        if not all(map(importlib.util.find_spec, self.packages)):
            names = " ".join(package.replace("_", "-") for package in self.packages)
            raise UsageError(
                f"{self.file} needs {names.replace(' ', ' and ')}. Run `pip install {names}`, or "
                f'in the checkout `pip install ".[{self.name}]"`, which is bertkit[{self.name}].'
            )
        return importlib.import_module(f"{__package__}.{self.module}")


FORMATS = {
    "onnx": Format("onnx", "model.onnx", "onnx_graph", ("onnx", "onnxruntime")),
    "litert": Format("litert", "model.tflite", "litert", ("ai_edge_litert",), True),
}


def read_about(folder: str) -> dict[str, Any]:
    """Empty if the folder holds no export."""
    path = os.path.join(folder, ABOUT_FILE)
    about = files.read_json(path) if files.is_file(path) and not files.is_link(path) else None
    if not isinstance(about, dict) or not isinstance(about.get("export_version"), int):
        return {}
    if about["export_version"] > FORMAT_VERSION:
        raise UsageError(f"{folder} was written by a newer bertkit. Upgrade bertkit to open it.")
    return about


def open_folder(folder: str, about: Mapping[str, Any], batch_size: int) -> Predictor[Any]:
    damaged = UsageError(
        f"The export {folder} is damaged or unfinished. Copy it again, or export it again."
    )
    if not about.get("is_whole") or not (vocabulary := Vocabulary.find(folder)):
        raise damaged
    kind = FORMATS[about["format"]]
    module, local = kind.load(), folder
    if files.is_remote(folder):
        local = staging.scratch()
        for name in [name for name in about["files"] if name.startswith(kind.file)]:
            files.gfile.copy(os.path.join(folder, name), os.path.join(local, name))
    try:
        run = module.runner(
            migrations.exported_file(os.path.join(local, kind.file), about), about["outputs"]
        )
    except MemoryError:
        raise
    except Exception:  # each runtime has errors of its own
        raise damaged from None
    task = task_of_file(about, folder, vocabulary)
    predictor = _predictor(run, about, task, batch_size)
    weights = (name for name in about["files"] if name.startswith(kind.file))
    size = sum(files.gfile.stat(os.path.join(folder, name)).length for name in weights)
    predictor.origin = Origin(folder, size, lambda: task)
    return predictor


def as_run(runner: Runner, about: Mapping[str, Any], batch_size: int) -> Run:
    ours = {name: tensors.OUR_OUTPUTS.get(name, name) for name in about["outputs"]}
    axes = {ours[n]: own.index("length") for n, own in about["outputs"].items() if "length" in own}

    def compute(rows: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        found = runner({theirs: rows[name] for name, theirs in about["inputs"].items()})
        return {ours[name]: found[name] for name in ours}

    return lambda features: in_order_of_length(compute, features, batch_size, axes)


def task_of_file(about: Mapping[str, Any], folder: str, vocabulary: Vocabulary) -> Task:
    """With a stand-in for its model, from the config in that folder."""
    if about["model"] not in known_tasks():
        raise UsageError(f"This export is of a {about['model']}. Import its task first.")
    fields = files.read_json(os.path.join(folder, "config.json"))
    modules = fields.get(sentence_modules.KEY)
    stand_in = types.SimpleNamespace(
        **about["head"],
        config=BertConfig.from_dict(fields),
        modules=modules and SentenceModules(**modules),
    )
    return known_tasks()[about["model"]](Tokenizer(vocabulary), about, stand_in)


def _predictor(
    runner: Runner,
    about: Mapping[str, Any],
    task: Task,
    batch_size: int,
) -> Predictor[Any]:
    """The SavedModel's own steps, around the runtime in place of the model."""
    names, outputs = about["inputs"], about["outputs"]

    def with_arrays(*arrays: np.ndarray) -> list[np.ndarray]:
        found = runner(dict(zip(names.values(), arrays, strict=True)))
        return [found[name] for name in outputs]

    def compute(inputs: Mapping[str, tf.Tensor]) -> dict[str, tf.Tensor]:
        given = [inputs[ours] for ours in names]
        values = tf.nest.flatten(tf.numpy_function(with_arrays, given, [tf.float32] * len(outputs)))
        return {
            tensors.OUR_OUTPUTS.get(name, name): tf.ensure_shape(
                value, [size if isinstance(size, int) else None for size in axes]
            )
            for (name, axes), value in zip(outputs.items(), values, strict=True)
        }

    forward, signatures = Forward(compute, task.head.input_rank), task.signatures()
    if "last_hidden_state" not in outputs:  # the tokens' vectors
        signatures.pop("embed", None)
    return task.predictor(about, trace_all(forward, signatures), batch_size, task, forward)
