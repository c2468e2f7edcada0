"""BERT on TensorFlow and Keras 3. Importing this package does not import TensorFlow."""

import importlib
import os
import random
import sys
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

from . import runtime
from .errors import UsageError
from .storage import scope

if TYPE_CHECKING:
    from .library.result import Result
    from .runtime.predictor import Predictor

__version__ = "0.1.0"

# A checkout has the scripts, data/ and modeling/ in its root. A wheel has the scripts in scripts/.
_PACKAGE = Path(__file__).resolve().parent
SCRIPTS = _PACKAGE / "scripts" if (_PACKAGE / "scripts").is_dir() else _PACKAGE.parent
__path__.append(str(SCRIPTS))


def load(
    source: str | os.PathLike[str], *, batch_size: int = 32, **settings: Any
) -> "Predictor[Any]":
    """Opens an output folder, an export, a checkpoint or a Hugging Face name, to predict with.

    `settings` replace those that the model was saved with: `max_seq_length` and, for SQuAD, the
    flags of run_squad.py that shape an answer, such as `version_2_with_negative`.
    """
    source = os.path.expanduser(source)
    if not settings and _runs_without_tensorflow(source):
        return runtime.load(source, batch_size=batch_size)
    _import_keras()
    with scope.opened():
        from .export import loading

        return loading.load(source, batch_size, settings)


def _runs_without_tensorflow(source: str) -> bool:
    """A local export does, unless its task is the user's own, or its files are being replaced."""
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
    **options: Any,
) -> "Result":
    """Runs a training script in this process.

    Args:
        task: "classifier", "squad", "ner", "swag", "embedding" or "pretraining"; or a script of
            your own, as a module.
        train, dev, test: each a path, a list of dicts, a pandas DataFrame or a Hugging Face
            Dataset, with the fields that the task's JSON has.
        verbose: whether to print the log and a progress bar. Warnings are always printed.
        options: the script's flags, such as `learning_rate=3e-5`. Without `output_dir`, no file is
            left behind.

    Raises:
        ValueError: for bad input. It names the argument and the row.
    """
    _import_keras()
    from .library import training

    return training.train(task, {"train": train, "dev": dev, "test": test}, options, verbose)


def evaluate(model: Any, rows: Any, *, verbose: bool = False, **options: Any) -> Any:
    """Scores a model on labelled rows, and gives a report. For a list of models, it gives a list.

    Args:
        model: a predictor, or whatever `load` opens.
        rows: as for `train`.
        options: the flags of `bertkit evaluate`. Without `output_dir`, nothing is written.
    """
    _import_keras()
    from .library import analysis

    return analysis.evaluate(model, rows, options, verbose)


def audit(rows: Any, *, verbose: bool = True, **options: Any) -> Any:
    """Gives the rows whose class or entity is probably wrong, the likeliest first.

    `rows` are as for `train`, and `options` are the flags of `bertkit audit`.
    """
    _import_keras()
    from .library import analysis

    return analysis.audit(rows, options, verbose)


def _import_keras() -> None:
    """Keras has one backend in a process, and which one is the user's to choose."""
    backend = os.environ.get("KERAS_BACKEND") or "tensorflow"
    if "keras" not in sys.modules and backend == "tensorflow":
        state = random.getstate()  # Keras draws from it as it is imported
        importlib.import_module("keras")
        random.setstate(state)
    if "keras" in sys.modules:
        backend = importlib.import_module("keras").backend.backend()
    if backend != "tensorflow":
        raise UsageError(
            f"bertkit.load and bertkit.train need Keras on TensorFlow, and its backend is "
            f"{backend}. Start a fresh process with KERAS_BACKEND=tensorflow. Only "
            "bertkit.modeling runs on any backend."
        )


def __getattr__(name: str) -> Any:
    """So that `bertkit.modeling` and `bertkit.data` work after a plain `import bertkit`."""
    if name in ("data", "modeling"):
        return importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
