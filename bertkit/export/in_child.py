"""Writes a SavedModel from a child process, for a process whose Keras is not on TensorFlow.

A process has one backend, and only TensorFlow's turns the model into a graph of its own ops.
"""

import importlib
import os
import pickle
import subprocess
import sys
from collections.abc import Mapping
from typing import Any

from ..data import Tokenizer
from ..errors import UsageError
from ..interface import Task
from ..modeling.checkpoints.weights import named_weights
from ..modeling.layers import loading
from . import saved_model

# The child needs no accelerator, and is no worker of a cluster.
ENVIRONMENT = {"KERAS_BACKEND": "tensorflow", "CUDA_VISIBLE_DEVICES": "", "TF_CONFIG": ""}
PROGRAM = """
from bertkit.cli import process
with process.lasting_imports():
    process.import_tensorflow()
    from bertkit.export import in_child
in_child.main()
"""


def export(task: Task, arguments: Mapping[str, Any], folder: str) -> None:
    """`arguments` are those of the model's constructor."""
    model, vocabulary = task.model, task.tokenizer and task.tokenizer.vocabulary
    weights = {name: weight.variable.numpy() for name, weight in named_weights(model).items()}
    of_model = type(model), model.config, arguments, weights
    # Unlike pickle, it copies the classes that a script or a notebook defines.
    request = importlib.import_module("cloudpickle").dumps(
        (of_model, type(task), vocabulary, task.settings, folder)
    )
    environment = os.environ | ENVIRONMENT | {"PYTHONPATH": os.pathsep.join(sys.path)}
    command = [sys.executable, "-P", "-c", PROGRAM]
    child = subprocess.run(command, input=request, env=environment, capture_output=True)
    if child.returncode:
        lines = child.stderr.decode(errors="replace").strip().splitlines()
        cause = lines[-1] if lines else f"its process ended with code {child.returncode}"
        raise UsageError(f"The SavedModel could not be written: {cause}")


def main() -> None:
    of_model, task_class, vocabulary, settings, folder = pickle.load(sys.stdin.buffer)
    head, config, arguments, weights = of_model
    with loading():
        model = head(config, dtype="float32", **arguments)
        model.make_weights()
    for name, weight in named_weights(model).items():
        weight.variable.assign(weights[name])
    saved_model.export(task_class(vocabulary and Tokenizer(vocabulary), settings, model), folder)
