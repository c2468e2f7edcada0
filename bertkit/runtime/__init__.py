"""Predicting from an ONNX or LiteRT export, without TensorFlow.

It imports nothing else of bertkit's, and is also installed alone, as `bertkit_runtime`. It is the
one second description of tokenizing and decoding: a SavedModel's is in TensorFlow's ops.
"""

import os
from typing import TYPE_CHECKING, Any

from .errors import UsageError

if TYPE_CHECKING:
    from .predictor import Predictor

__all__ = ["UsageError", "load"]


def load(folder: str | os.PathLike[str], *, batch_size: int = 32) -> "Predictor[Any]":
    """Opens what `bertkit export` wrote. Several threads may call the predictor at once."""
    from .export import Export
    from .heads import predictor_of

    return predictor_of(Export.open(os.path.expanduser(folder)), batch_size)
