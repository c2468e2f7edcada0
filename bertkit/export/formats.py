"""The formats, and opening a folder that holds one of them."""

import functools
import importlib
import importlib.util
import os
import types
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from ..data import Tokenizer, Vocabulary
from ..data.features.sequences import Features
from ..data.io import files, ragged
from ..data.tokenization.tokenizer import Tokens, as_tensor
from ..errors import UsageError
from ..interface import Predictor, Run, Task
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
    """Its module has a `writer`. bertkit/runtime/ runs what that writes."""

    name: str  # and that of its extra
    file: str
    module: str
    packages: tuple[str, ...]
    has_fixed_length: bool = False
    can_fix_scales: bool = False  # of the inputs of its int8 layers

    def load(self) -> Any:
        if not all(map(importlib.util.find_spec, self.packages)):
            names = " ".join(package.replace("_", "-") for package in self.packages)
            raise UsageError(
                f"{self.file} needs {names.replace(' ', ' and ')}. Run `pip install {names}`, or "
                f'in the checkout `pip install ".[{self.name}]"`, which is bertkit[{self.name}].'
            )
        return importlib.import_module(f"{__package__}.{self.module}")


FORMATS = {
    "onnx": Format(
        "onnx", "model.onnx", "onnx_graph", ("onnx", "onnxruntime"), can_fix_scales=True
    ),
    "litert": Format("litert", "model.tflite", "litert", ("ai_edge_litert",), True),
}


def read_about(folder: str) -> dict[str, Any]:
    """Empty if the folder, which may be remote, holds no export."""
    path = os.path.join(folder, ABOUT_FILE)
    about = files.read_json(path) if files.is_file(path) and not files.is_link(path) else None
    return checked_about(about, folder)


def is_export(folder: str) -> bool:
    """Whether it holds one of these formats or a SavedModel, and so no checkpoint."""
    return bool(read_about(folder)) or files.is_file(os.path.join(folder, "saved_model.pb"))


def open_folder(folder: str, about: Mapping[str, Any], batch_size: int) -> Predictor[Any]:
    local = staging.scratch() if files.is_remote(folder) else folder
    for name in [ABOUT_FILE, *about.get("files", ())] if local != folder else ():
        if files.is_file(path := os.path.join(folder, name)) and transaction.is_inside(name):
            os.makedirs(os.path.dirname(copy := os.path.join(local, name)), exist_ok=True)
            files.gfile.copy(path, copy)
    export = Export.open(local, folder)
    if not heads.has_own_steps(about):
        return heads.predictor_of(export, batch_size)
    return with_steps_of(origin_of(export).task(), export, batch_size)


class FileForward:
    """An export's file in the place of a model, for a task's own steps to call outside a graph."""

    def __init__(self, export: Export, batch_size: int) -> None:
        self.run = as_run(export.engine, export.about, batch_size)

    def __call__(self, features: Features) -> Features:
        return {name: tf.constant(value) for name, value in self.run(features).items()}

    def in_chunks(self, *wanted: str) -> Run:
        return self


def with_steps_of(task: Task, export: Export, batch_size: int) -> Predictor[Any]:
    """For a task that the runtime does not know, and to check those that it does."""
    forward = FileForward(export, batch_size)
    served = {
        name: Served(own.ranks, serving.by_rows(functools.partial(own.function, forward)))
        for name, own in task.signatures().items()
    }
    return task.predictor(export.about, served, batch_size, export)


class ServedTokenizer(Tokenizer):
    """Gives a task the tokens that the runtime serves, in place of TensorFlow's. Eager only."""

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
        if heads.has_own_steps(export.about):  # which are served by TensorFlow's tokenizer
            return task_of_file(export.about, export.name, Tokenizer(vocabulary))
        return task_of_file(export.about, export.name, ServedTokenizer(vocabulary, export))

    def timed(name: str, batch_size: int) -> TimedRun:
        forward, own = FileForward(export, batch_size), task().signatures().get(name)
        return TimedRun(
            forward.run
            if own is None
            else lambda rows: own.function(forward, **{n: rows[n] for n in own.ranks})
        )

    return serving.Origin(export.name, export.size, task, timed)


def as_run(engine: Engine, about: Mapping[str, Any], batch_size: int) -> Run:
    outputs = dict(about["outputs"])
    if "sentence_embedding" in outputs:  # beside which the tokens' vectors are not wanted
        outputs.pop("last_hidden_state", None)
    ours = {name: tensors.OUR_OUTPUTS.get(name, name) for name in outputs}
    axes = {ours[name]: own.index("length") for name, own in outputs.items() if "length" in own}

    def compute(rows: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        found = engine({theirs: rows[name] for name, theirs in about["inputs"].items()}, [*ours])
        return {ours[name]: found[name] for name in ours}

    return lambda features: in_order_of_length(compute, features, batch_size, axes)


def task_of_file(about: Mapping[str, Any], folder: str, tokenizer: Tokenizer) -> Task:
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
    return known_tasks()[about["model"]](tokenizer, about, stand_in)
