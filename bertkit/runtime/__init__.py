"""Predicting from an ONNX or LiteRT export, without TensorFlow.

This package imports nothing else from bertkit, and can be installed alone as `bertkit_runtime`.
It implements tokenizing and decoding in Python. A SavedModel does the same with TensorFlow ops.
"""

import os
from typing import TYPE_CHECKING, Any

from .errors import UsageError

if TYPE_CHECKING:
    from .predictor import Predictor
    from .search.retriever import Retriever

__all__ = ["Retriever", "UsageError", "load"]


def load(folder: str | os.PathLike[str], *, batch_size: int = 32) -> "Predictor[Any]":
    """Opens an ONNX or LiteRT export for prediction, without importing TensorFlow.

    Args:
        folder: A local folder that `bertkit export` wrote.
        batch_size: The number of inputs that are passed to the model together.

    Returns:
        The `Predictor` for the model's task. Several threads may call it at once.

    Raises:
        ValueError: If the folder has no export, or the export is damaged or needs a newer release.
    """
    from .export import Export
    from .heads import predictor_of

    return predictor_of(Export.open(os.path.expanduser(folder)), batch_size)


def __getattr__(name: str) -> Any:
    """Imports the search libraries only when they are used."""
    if name != "Retriever":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from .search import require_extra

    require_extra()
    from .search.retriever import Retriever

    return Retriever
