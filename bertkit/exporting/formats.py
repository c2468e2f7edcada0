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
from ..data.features.sequences import INPUTS
from ..data.io import files
from ..errors import UsageError
from ..modeling import BertConfig, SentenceModules
from ..modeling.checkpoints import sentence_modules
from ..serving.export import trace_all
from ..serving.predictors import Predictor, make_predictor
from ..serving.signatures import Parts, text_signatures
from . import interface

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
        run = module.runner(migrations.exported_file(os.path.join(local, kind.file), about))
    except MemoryError:
        raise
    except Exception:  # each runtime has errors of its own
        raise damaged from None
    fields = files.read_json(os.path.join(folder, "config.json"))
    return predictor_of(run, about, fields, Tokenizer(vocabulary), batch_size)


def predictor_of(
    run: Runner,
    about: Mapping[str, Any],
    fields: Mapping[str, Any],
    tokenizer: Tokenizer,
    batch_size: int,
) -> Predictor[Any]:
    """The SavedModel's own steps, around the runtime in place of the model."""
    kind, names, outputs = about["model"], about["inputs"], about["outputs"]
    ours = {
        **interface.OUR_OUTPUTS,
        **({"logits": "sequence_output"} if kind == "BertPretrainer" else {}),
    }

    def compute(*arrays: np.ndarray) -> list[np.ndarray]:
        given = dict(zip(INPUTS, arrays, strict=True))
        found = run({name: given[own] for own, name in names.items()})
        return [found[name] for name in outputs]

    @tf.function(autograph=False)
    def ids(
        input_ids: tf.Tensor, input_mask: tf.Tensor, segment_ids: tf.Tensor
    ) -> dict[str, tf.Tensor]:
        values = tf.numpy_function(
            compute, [input_ids, input_mask, segment_ids], [tf.float32] * len(outputs)
        )
        return {
            ours.get(name, name): tf.ensure_shape(
                value, [n if isinstance(n, int) else None for n in axes]
            )
            for (name, axes), value in zip(outputs.items(), tf.nest.flatten(values), strict=True)
        }

    shape = [None] * (3 if kind == "BertMultipleChoice" else 2)
    forward = ids.get_concrete_function(*(tf.TensorSpec(shape, tf.int32, name) for name in INPUTS))
    modules = fields.get(sentence_modules.KEY)
    head = types.SimpleNamespace(
        **about["head"],
        config=BertConfig.from_dict(fields),
        modules=modules and SentenceModules(**modules),
        word_logits=lambda logits: logits,  # the file has applied that head
    )
    signatures = text_signatures(kind, about, reranks=bool(head.score_activation))
    if kind != "BertModel":  # no other file gives its tokens' vectors
        signatures = {name: signature for name, signature in signatures.items() if name != "embed"}
    traced = {"ids": forward} | trace_all(Parts(head, forward, tokenizer, about), signatures)
    return make_predictor(about, traced, batch_size, tokenizer, ids)
