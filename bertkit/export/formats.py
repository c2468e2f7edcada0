"""Lists the export formats, and opens an export for scoring or for a custom task."""

import functools
import importlib
import importlib.util
import os
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from ..data import Tokenizer, Vocabulary
from ..data.features.sequences import Features
from ..data.io import files, ragged
from ..data.tokenization.tokenizer import Tokens, as_tensor
from ..errors import UsageError
from ..interface import HeadInfo, Predictor, Run, Task
from ..interface.forward import TimedRun, in_order_of_length
from ..interface.task import known_tasks
from ..modeling import BertConfig, SentenceModules
from ..modeling.checkpoints import sentence_modules
from ..runtime import heads
from ..runtime.engines import Engine
from ..runtime.export import ABOUT_FILE, Export, checked_about
from ..runtime.predictor import Served
from ..storage import staging, transaction
from . import serving, tensors


class Format(NamedTuple):
    """An export format. Its module has a `writer`, whose files bertkit/runtime/ can run."""

    name: str  # also the name of the pip extra
    file: str
    module: str
    packages: tuple[str, ...]
    has_fixed_length: bool = False
    can_fix_scales: bool = False  # whether the inputs of int8 layers can have fixed scales

    def load(self) -> Any:
        if not all(map(importlib.util.find_spec, self.packages)):
            names = " ".join(package.replace("_", "-") for package in self.packages)
            raise UsageError(
                f"{self.file} needs {names.replace(' ', ' and ')}. Run `pip install {names}`, or "
                f'install the extra bertkit[{self.name}] with `pip install ".[{self.name}]"` in '
                "the checkout."
            )
        return importlib.import_module(f"{__package__}.{self.module}")


FORMATS = {
    "onnx": Format(
        "onnx", "model.onnx", "onnx_graph", ("onnx", "onnxruntime"), can_fix_scales=True
    ),
    "litert": Format("litert", "model.tflite", "litert", ("ai_edge_litert",), True),
}


def read_about(folder: str) -> dict[str, Any]:
    """Returns the bertkit.json of a local or remote folder, or an empty dict for no export."""
    path = os.path.join(folder, ABOUT_FILE)
    about = files.read_json(path) if files.is_file(path) and not files.is_link(path) else None
    return checked_about(about, folder)


def is_export(folder: str) -> bool:
    """Whether a folder holds one of FORMATS or a SavedModel, rather than a checkpoint."""
    return bool(read_about(folder)) or files.is_file(os.path.join(folder, "saved_model.pb"))


def open_folder(folder: str, about: Mapping[str, Any], batch_size: int) -> Predictor[Any]:
    local = _local_copy(folder, about) if files.is_remote(folder) else folder
    export = Export.open(local, folder)
    if not heads.has_own_steps(about):
        return heads.predictor_of(export, batch_size)
    return with_steps_of(origin_of(export).task(), export, batch_size)


def _local_copy(folder: str, about: Mapping[str, Any]) -> str:
    local = staging.scratch()
    for name in [ABOUT_FILE, *about.get("files", ())]:
        source, copy = os.path.join(folder, name), os.path.join(local, name)
        if files.is_file(source) and transaction.is_inside(name):
            os.makedirs(os.path.dirname(copy), exist_ok=True)
            files.gfile.copy(source, copy)
    return local


class FileForward:
    """Runs an exported file in place of the model, for a task's signatures to call eagerly."""

    def __init__(self, export: Export, batch_size: int) -> None:
        self.run = as_run(export.engine, export.about, batch_size)

    def __call__(self, features: Features) -> Features:
        return {name: tf.constant(value) for name, value in self.run(features).items()}

    def in_chunks(self, *wanted: str) -> Run:
        return self


def with_steps_of(task: Task, export: Export, batch_size: int) -> Predictor[Any]:
    """Returns a predictor that encodes and decodes with the task's code instead of the runtime's.

    It serves custom tasks. For the other tasks, it is the reference that the runtime must match.
    """
    forward = FileForward(export, batch_size)
    served = {
        name: Served(ranks, serving.by_rows(functools.partial(function, forward)))
        for name, (function, ranks, _) in task.signatures().items()
    }
    return task.predictor(export.about, served, batch_size, export)


class ServedTokenizer(Tokenizer):
    """Wraps the runtime's tokenizer, so that scoring uses the served tokens. Eager only."""

    def __init__(self, vocabulary: Vocabulary, export: Export) -> None:
        super().__init__(vocabulary)
        self._served = export.tokenize

    def __call__(self, texts: Sequence[str] | tf.Tensor) -> Tokens:
        encoded = (texts if isinstance(texts, tf.Tensor) else as_tensor(texts)).numpy()
        rows = [
            np.array(self._served(text.decode("utf-8", "replace")), np.int32).reshape(-1, 3)
            for text in encoded
        ]
        columns = np.concatenate([np.empty((0, 3), np.int32), *rows]).T  # [3, tokens]
        row_splits = ragged.splits(tf.constant([*map(len, rows)], tf.int32))
        return Tokens(*(ragged.rows(tf.constant(column), row_splits) for column in columns))


def origin_of(export: Export) -> serving.Origin:
    @functools.cache
    def task() -> Task:
        vocabulary = Vocabulary.find(export.name)
        assert vocabulary
        if heads.has_own_steps(export.about):  # custom tasks are served with TensorFlow's tokenizer
            return task_of_file(export.about, export.name, Tokenizer(vocabulary))
        return task_of_file(export.about, export.name, ServedTokenizer(vocabulary, export))

    def timed(name: str, batch_size: int) -> TimedRun:
        forward, signature = FileForward(export, batch_size), task().signatures().get(name)
        if signature is None:
            return TimedRun(forward.run)
        return TimedRun(
            lambda rows: signature.function(forward, **{key: rows[key] for key in signature.ranks})
        )

    return serving.Origin(export.name, export.size, task, timed)


def as_run(engine: Engine, about: Mapping[str, Any], batch_size: int) -> Run:
    """Wraps an engine as a function from features to outputs, both with bertkit's names."""
    outputs = dict(about["outputs"])
    if "sentence_embedding" in outputs:  # scoring then needs no token vectors
        outputs.pop("last_hidden_state", None)
    ours = {name: tensors.OUR_OUTPUTS.get(name, name) for name in outputs}
    axes = {
        ours[name]: shape.index("length") for name, shape in outputs.items() if "length" in shape
    }

    def compute(rows: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        arrays = engine({theirs: rows[name] for name, theirs in about["inputs"].items()}, [*ours])
        return {ours[name]: arrays[name] for name in ours}

    return lambda features: in_order_of_length(compute, features, batch_size, axes)


def task_of_file(about: Mapping[str, Any], folder: str, tokenizer: Tokenizer) -> Task:
    """Builds the task of an export without loading weights, from the config in `folder`."""
    if about["model"] not in known_tasks():
        raise UsageError(f"This export is of a {about['model']}. Import its task first.")
    fields = files.read_json(os.path.join(folder, "config.json"))
    modules = SentenceModules(**(fields.get(sentence_modules.KEY) or {}))
    head = {name: value for name, value in about["head"].items() if value is not None}
    info = HeadInfo(**head, modules=modules, config=BertConfig.from_dict(fields))
    return known_tasks()[about["model"]](tokenizer, about, head_info=info)
