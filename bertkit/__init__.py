"""BERT on TensorFlow and Keras 3. Importing this package does not import TensorFlow."""

import importlib
import os
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .serving.predictors import Predictor

__version__ = "0.1.0"

# The scripts are modules of this package: `bertkit.run_classifier`. A wheel has them in scripts/.
# A checkout has them in its root, along with modeling/ and data/.
_scripts = os.path.join(__path__[0], "scripts")
__path__.append(_scripts if os.path.isdir(_scripts) else os.path.dirname(__path__[0]))


def load(
    source: str | os.PathLike[str], *, batch_size: int = 32, **settings: Any
) -> "Predictor[Any]":
    """Opens an output folder, a SavedModel, a checkpoint or a Hugging Face name, to predict with.

    `settings` replace those that the model was saved with: `max_seq_length` and, for SQuAD, the
    flags of run_squad.py that shape an answer, such as `version_2_with_negative`.
    """
    from .console import import_tensorflow

    import_tensorflow()
    from .serving import loading

    return loading.load(os.path.expanduser(source), batch_size, settings)


def __getattr__(name: str) -> Any:
    """So that `bertkit.modeling` and `bertkit.data` work after a plain `import bertkit`."""
    if name in ("modeling", "data"):
        return importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
