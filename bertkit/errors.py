"""The errors that bertkit raises, option names in messages, and other libraries' failures."""

import contextlib
import contextvars
import importlib.util
import re
import shlex
import signal
from collections.abc import Callable, Iterator

from .runtime.errors import UsageError as UsageError

Speller = Callable[[str, object], str]  # formats an option from its name, and its value or None


def as_flag(name: str, value: object) -> str:
    if value is None:
        return f"--{name}"
    text = str(value).lower() if isinstance(value, bool) else str(value)
    return f"--{name}={text and shlex.quote(text)}"


_speller = contextvars.ContextVar[Speller]("speller", default=as_flag)


def flag(name: str, value: object = None) -> str:
    """Formats an option as the user would type it: --quotes=false, or in Python quotes=False."""
    return _speller.get()(name, value)


@contextlib.contextmanager
def spelling(speller: Speller) -> Iterator[None]:
    """Changes how `flag` formats options in this thread, for callers that are not a command."""
    token = _speller.set(speller)
    try:
        yield
    finally:
        _speller.reset(token)


def require_jax() -> None:
    if not all(map(importlib.util.find_spec, ("jax", "cloudpickle"))):
        raise UsageError(
            'The JAX backend is not installed. Run `pip install "bertkit[jax]"`, and for an '
            'accelerator also install "jax[cuda13]" or "jax[tpu]".'
        )


class Stopped(KeyboardInterrupt):
    """Raised when training has saved its state and stopped in response to a signal."""

    def __init__(self, number: int = signal.SIGTERM) -> None:
        super().__init__()
        self.number = number


def explain(error: Exception) -> str | None:
    """Returns a one-line message for a failure that the user can fix, or None for a bug."""
    if isinstance(error, ValueError) and type(error).__module__.startswith("bertkit."):
        return str(error)
    # TensorFlow's errors are recognized by name, because TensorFlow may not have been imported.
    kind, text = type(error).__name__, getattr(error, "message", str(error))
    text = re.sub(r"\{\{.*?\}\} ?|\s*\[\[.*|\s*\[Op:.*", "", text, flags=re.DOTALL).strip()
    cause = text.splitlines()[-1] if text else kind
    if re.search("No space left|quota exceeded|File too large", text):
        return f"The disk is full ({cause}). Free some space, and rerun the command to continue."
    if is_out_of_memory(error):
        return (
            f"The device ran out of memory. Raise {flag('gradient_accumulation_steps')}, which "
            "computes the same update in smaller micro-batches, or lower "
            f"{flag('eval_batch_size')}."
        )
    if kind == "DataLossError":
        return f"A file is damaged ({cause}). Create or copy it again."
    if kind == "UnimplementedError" and "File system scheme" in text:
        return f"{cause}. Paths may be local or gs://."
    if kind in ("UnavailableError", "DeadlineExceededError"):
        return (
            f"A worker or a remote file cannot be reached ({cause}). Rerun the command to continue."
        )
    if isinstance(error, OSError) or _is_tensorflow_path_error(kind, text):
        return f"{cause}. Check the path and its permissions."
    return None


def is_out_of_memory(error: Exception) -> bool:
    """JAX has one class for all errors of a device."""
    is_of_jax = str(error).startswith("RESOURCE_EXHAUSTED")
    return is_of_jax or type(error).__name__ in ("ResourceExhaustedError", "MemoryError")


def _is_tensorflow_path_error(kind: str, text: str) -> bool:
    if kind in ("NotFoundError", "FailedPreconditionError", "AlreadyExistsError"):
        return bool(re.search("No such file|a directory|File exists|Read-only", text))
    return kind == "PermissionDeniedError"
