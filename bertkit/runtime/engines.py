"""ONNX Runtime and LiteRT, each as a function from padded arrays to the outputs that are wanted."""

import importlib
import os
import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from .cores import usable_cores
from .errors import UsageError

Arrays = Mapping[str, np.ndarray]
Engine = Callable[[Arrays, Sequence[str]], dict[str, np.ndarray]]
About = Mapping[str, Any]  # an export's bertkit.json


def library(module: str) -> Any:
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError:
        package = module.partition(".")[0].replace("_", "-")
        raise UsageError(f"This export needs {package}. Run `pip install {package}`.") from None


def onnx(model: str | bytes, about: About) -> Engine:
    runtime = library("onnxruntime")
    settings = runtime.SessionOptions()
    # With 0, it starts a thread for each of the host's cores, and pins it there.
    settings.intra_op_num_threads = usable_cores() or 0
    if about["export_version"] < 3:  # whose int8 weights overflow on x86 without VNNI
        settings.add_session_config_entry("session.x64quantprecision", "1")
    # The int8 graphs are for CPUs: CUDA's QAttention takes only symmetric int8.
    session = runtime.InferenceSession(model, settings, providers=["CPUExecutionProvider"])

    def compute(inputs: Arrays, names: Sequence[str]) -> dict[str, np.ndarray]:
        # Attention takes no empty batch, so that gets a row of zeros.
        count = len(inputs["input_ids"])
        rows = {
            n: np.asarray(v if count else v.sum(0, keepdims=True), np.int64)
            for n, v in inputs.items()
        }
        return {n: value[:count] for n, value in zip(names, session.run(names, rows), strict=True)}

    return compute


def litert(model: str | bytes, about: About) -> Engine:
    """The file takes one row of a fixed length. This takes any number, of up to that length."""
    interpreter = library("ai_edge_litert.interpreter").Interpreter
    threads = min(usable_cores() or os.cpu_count() or 1, 8)
    run = interpreter(model, num_threads=threads).get_signature_runner()
    shape = tuple(run.get_input_details()["input_ids"]["shape"])
    outputs = about["outputs"]
    lock = threading.Lock()  # an interpreter has one set of tensors

    def compute(inputs: Arrays, names: Sequence[str]) -> dict[str, np.ndarray]:
        *rows, length = inputs["input_ids"].shape
        padded = {
            n: np.pad(v.reshape(-1, length), [(0, 0), (0, shape[-1] - length)]).astype(np.int32)
            for n, v in inputs.items()
        }
        count, each = len(padded["input_ids"]), []
        for row in range(max(count, 1)):  # with no rows, one of zeros shows the outputs' shapes
            with lock:
                one = run(
                    **{
                        n: v[row : row + 1].sum(0, np.int32).reshape(shape)
                        for n, v in padded.items()
                    }
                )
            each.append(
                {n: one[n][:, :length] if "length" in outputs[n] else one[n] for n in names}
            )
        found = {name: np.concatenate([one[name] for one in each])[:count] for name in names}
        return {name: value.reshape(rows) if rows[1:] else value for name, value in found.items()}

    return compute


# By the format: its file, and what opens that.
ENGINES = {"onnx": ("model.onnx", onnx), "litert": ("model.tflite", litert)}
