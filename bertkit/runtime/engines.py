"""Wraps ONNX Runtime and LiteRT as functions from padded inputs to the requested outputs."""

import importlib
import os
import threading
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from .cores import usable_cores
from .errors import UsageError

Arrays = Mapping[str, np.ndarray]
Engine = Callable[[Arrays, Sequence[str]], dict[str, np.ndarray]]
About = Mapping[str, Any]  # an export's bertkit.json


_sessions = weakref.WeakSet[Any]()
_inherited: list[Any] = []
# Freeing a session joins its threads. A forked child does not have them, and would wait for ever.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: _inherited.extend(_sessions))


def library(module: str, user: str = "This export") -> Any:
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError:
        package = module.partition(".")[0].replace("_", "-")
        raise UsageError(f"{user} needs {package}. Run `pip install {package}`.") from None


def onnx(model: str | bytes, about: About) -> Engine:
    runtime = library("onnxruntime")
    settings = runtime.SessionOptions()
    # With 0, it starts a thread for each of the host's cores, and pins it there.
    settings.intra_op_num_threads = usable_cores() or 0
    if about["export_version"] < 3:  # older int8 weights overflow on x86 without VNNI
        settings.add_session_config_entry("session.x64quantprecision", "1")
    # The int8 graphs are for CPUs: CUDA's QAttention takes only symmetric int8.
    session = runtime.InferenceSession(model, settings, providers=["CPUExecutionProvider"])
    _sessions.add(session)

    def compute(inputs: Arrays, names: Sequence[str]) -> dict[str, np.ndarray]:
        # The attention op rejects an empty batch, so replace that with one row of zeros.
        count = len(inputs["input_ids"])
        rows = {
            name: np.asarray(value if count else value.sum(0, keepdims=True), np.int64)
            for name, value in inputs.items()
        }
        outputs = zip(names, session.run(names, rows), strict=True)
        return {name: value[:count] for name, value in outputs}

    return compute


def litert(model: str | bytes, about: About) -> Engine:
    """The file takes one row of a fixed length. The engine pads rows, and runs them one by one."""
    interpreter = library("ai_edge_litert.interpreter").Interpreter
    threads = min(usable_cores() or os.cpu_count() or 1, 8)
    run = interpreter(model, num_threads=threads).get_signature_runner()
    shape = tuple(run.get_input_details()["input_ids"]["shape"])
    axes = about["outputs"]
    lock = threading.Lock()  # an interpreter has one set of tensors

    def run_row(padded: Arrays, row: int) -> Arrays:
        # The sum of an empty slice is a row of zeros.
        inputs = {
            name: value[row : row + 1].sum(0, np.int32).reshape(shape)
            for name, value in padded.items()
        }
        with lock:
            return dict(run(**inputs))

    def compute(inputs: Arrays, names: Sequence[str]) -> dict[str, np.ndarray]:
        *batch_shape, length = inputs["input_ids"].shape  # [batch] or [batch, choices]
        padding = [(0, 0), (0, shape[-1] - length)]
        padded = {
            name: np.pad(value.reshape(-1, length), padding).astype(np.int32)
            for name, value in inputs.items()
        }
        count = len(padded["input_ids"])
        columns: dict[str, list[np.ndarray]] = {name: [] for name in names}
        for row in range(max(count, 1)):  # an empty batch runs once, to learn the output shapes
            outputs = run_row(padded, row)
            for name, column in columns.items():
                value = outputs[name]
                column.append(value[:, :length] if "length" in axes[name] else value)
        results = {name: np.concatenate(column)[:count] for name, column in columns.items()}
        if len(batch_shape) > 1:
            return {name: value.reshape(batch_shape) for name, value in results.items()}
        return results

    return compute


# For each format: the model's file, and the function that opens it.
ENGINES = {"onnx": ("model.onnx", onnx), "litert": ("model.tflite", litert)}
