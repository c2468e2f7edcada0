"""BERT on TensorFlow and Keras 3. Importing this package does not import TensorFlow."""

import importlib
import os
import sys
from typing import TYPE_CHECKING, Any

from . import importing

if TYPE_CHECKING:
    from .serving.predictors import Predictor

__version__ = "0.1.0"

sys.meta_path.insert(0, importing.Finder)


def load(
    source: str | os.PathLike[str], *, batch_size: int = 32, **settings: Any
) -> "Predictor[Any]":
    """Opens an output folder, a SavedModel, a checkpoint or a Hugging Face name, to predict with.

    `settings` replace those that the model was saved with: `max_seq_length` and, for SQuAD, the
    flags of run_squad.py that shape an answer, such as `version_2_with_negative`.
    """
    from .cli.console import import_tensorflow

    import_tensorflow()
    from .serving import loading

    return loading.load(os.path.expanduser(source), batch_size, settings)


def __getattr__(name: str) -> Any:
    """So that `bertkit.modeling` and `bertkit.data` work after a plain `import bertkit`."""
    if name in importing.IN_ROOT:
        return importlib.import_module(f"{__name__}.{name}")
    return importing.moved_name(__name__, name)
