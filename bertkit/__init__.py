"""BERT on TensorFlow and Keras 3. Importing this package does not import TensorFlow."""

import importlib
import os
import random
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

from . import runtime
from .errors import UsageError, require_jax
from .runtime.forks import require_own_tensorflow
from .storage import scope

if TYPE_CHECKING:
    from .analysis.suspects import Suspects
    from .library.result import Result
    from .runtime.predictor import Predictor
    from .runtime.search.retriever import Retriever as Retriever

__version__ = "0.1.0"
BACKENDS = ("tensorflow", "jax")

# A checkout has the scripts, data/ and modeling/ in its root. A wheel has the scripts in scripts/.
_PACKAGE = Path(__file__).resolve().parent
SCRIPTS = _PACKAGE / "scripts" if (_PACKAGE / "scripts").is_dir() else _PACKAGE.parent
__path__.append(str(SCRIPTS))


def load(
    source: str | os.PathLike[str], *, batch_size: int = 32, **settings: Any
) -> "Predictor[Any]":
    """Opens a model for prediction.

    Args:
        source: an output folder, an export, a SavedModel, a checkpoint or a Hugging Face name.
        batch_size: the number of inputs to compute at a time.
        settings: values that override those that the model was saved with: `max_seq_length` and,
            for question answering, the answer-decoding flags of run_squad.py, such as
            `version_2_with_negative`.

    Returns:
        The predictor of the model's task. Call it with one input or with a list of inputs.
    """
    source = os.path.expanduser(source)
    if not settings and runs_without_tensorflow(source):
        return runtime.load(source, batch_size=batch_size)
    _import_keras()
    with scope.opened():
        from .export import loading

        return loading.load(source, batch_size, settings)


def runs_without_tensorflow(source: str) -> bool:
    """True for a local export, unless it has a custom task or its files are being replaced."""
    from .runtime.export import read_about
    from .runtime.heads import has_own_steps

    about = read_about(source)
    return (
        bool(about) and not has_own_steps(about) and not Path(source, ".bertkit-journal").exists()
    )


def train(
    task: str | ModuleType,
    train: Any = None,
    dev: Any = None,
    test: Any = None,
    *,
    verbose: bool = True,
    callbacks: Sequence[Callable[[int, dict[str, float]], object]] = (),
    **options: Any,
) -> "Result":
    """Trains a model in this process, as the task's script would.

    Args:
        task: "classifier", "squad", "ner", "swag", "embedding" or "pretraining", or the module of
            your own script.
        train: the training set: a path, a list of dicts, a pandas DataFrame or a Hugging Face
            Dataset. Rows have the same fields as the task's JSON files.
        dev: the dev (validation) set, in any of those forms. Without it, most tasks evaluate on
            held-out or cross-validated training rows.
        test: rows to predict, in any of those forms. They are also scored if they have labels.
        verbose: whether to print the log and a progress bar. Warnings are always printed.
        callbacks: functions that are called with the step and a dict of metrics, at each logged
            step of training and after each evaluation.
        options: the script's flags, such as `learning_rate=3e-5`. Without `output_dir`, the result
            is only in memory.

    Returns:
        A `Result` with the model and its scores.

    Raises:
        ValueError: for bad input. The message names the argument and the row.
    """
    _import_keras()
    from .library import training

    return training.train(
        task, {"train": train, "dev": dev, "test": test}, options, verbose, callbacks
    )


def evaluate(model: Any, rows: Any, *, verbose: bool = False, **options: Any) -> Any:
    """Evaluates a model on labelled rows, or compares several models.

    Args:
        model: a predictor, a `Result`, anything that `load` opens, or a list of those.
        rows: the labelled rows, in any form that `train` takes.
        verbose: whether to print the log.
        options: the flags of `bertkit evaluate`. Without `output_dir`, nothing is written.

    Returns:
        A `Report`, or for a list of models a `Comparison`, which is a list of reports.
    """
    _import_keras()
    from .library import analysis

    return analysis.evaluate(model, rows, options, verbose)


def audit(rows: Any, *, verbose: bool = True, **options: Any) -> "Suspects":
    """Finds the rows of a training set whose class or entities are probably mislabelled.

    Args:
        rows: the labelled rows, in any form that `train` takes.
        verbose: whether to print the log.
        options: the flags of `bertkit audit`.

    Returns:
        The `Suspects`: a list with the likeliest error first.
    """
    _import_keras()
    from .library import analysis

    return analysis.audit(rows, options, verbose)


def suggest(
    model: Any, texts: Any, count: int = 50, *, verbose: bool = False, **options: Any
) -> list[int]:
    """Chooses the texts to label next: ones that the model is unsure of, and that are not alike.

    Empty and repeated texts are never chosen. Nor are the model's training rows, unless it is an
    export or a published model, which does not know them.

    Args:
        model: a classifier, as a predictor, a `Result` or anything that `load` opens.
        texts: the unlabelled texts: a list of strings, or any form of rows that `train` takes.
        count: how many texts to choose.
        verbose: whether to print the log.
        options: the flags of `bertkit suggest` that say how to read the texts.

    Returns:
        The indices of the chosen texts, with the least certain first.
    """
    _import_keras()
    from .library import analysis

    return analysis.suggest(model, texts, options | {"count": count}, verbose)


def _import_keras() -> None:
    """A process can use only one Keras backend, so this never overrides the user's choice."""
    require_own_tensorflow()
    backend = os.environ.get("KERAS_BACKEND") or "tensorflow"
    if "keras" not in sys.modules and backend in BACKENDS:
        if backend == "jax":
            require_jax()
        state = random.getstate()  # Keras draws from it as it is imported
        importlib.import_module("keras")
        random.setstate(state)
    if "keras" in sys.modules:
        backend = importlib.import_module("keras").backend.backend()
    if backend not in BACKENDS:
        raise UsageError(
            f"bertkit.load and bertkit.train need Keras on TensorFlow or JAX, and its backend is "
            f"{backend}. Start a fresh process with KERAS_BACKEND=tensorflow. Only "
            "bertkit.modeling runs on any backend."
        )
    if backend == "jax":
        importlib.import_module(".interface.hardware", __name__).leave_gpus_to_jax()


def __getattr__(name: str) -> Any:
    """So that `bertkit.modeling` and these others work after a plain `import bertkit`."""
    if name in ("data", "modeling", "sklearn"):
        return importlib.import_module(f"{__name__}.{name}")
    if name == "Retriever":
        return runtime.Retriever
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
