"""What the user sees: progress, warnings, and errors as messages."""

import contextlib
import gc
import importlib
import logging
import os
import platform
import re
import sys
import tempfile
import warnings
from collections.abc import Iterator, Mapping
from typing import Any

from tqdm import tqdm

from ..errors import UsageError

log = logging.getLogger("bertkit")
MULTILINGUAL = "such as multilingual BERT: google-bert/bert-base-multilingual-cased"


class _Printer(logging.Handler):
    def __init__(self) -> None:
        super().__init__()
        self.warned: set[str] = set()  # each split of a data set may have the same fault

    def emit(self, record: logging.LogRecord) -> None:
        if record.levelno >= logging.WARNING:
            if (message := record.getMessage()) not in self.warned:
                self.warned.add(message)
                tqdm.write(f"Warning: {message}", file=sys.stderr)
            return
        try:
            tqdm.write(record.getMessage(), file=sys.stdout)
            sys.stdout.flush()
        except BrokenPipeError:  # a reader such as `head` has left; the work goes on
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


@contextlib.contextmanager
def messages() -> Iterator[None]:
    """Prints the log, and ends the process with one line on a failure that is not a bug."""
    printer = _Printer()
    log.addHandler(printer)
    log.setLevel(logging.INFO)
    log.propagate = False
    try:
        yield
    except KeyboardInterrupt:
        sys.exit(130)
    except Exception as error:
        if (message := _explain(error)) is None:
            raise
        print(f"Error: {message}", file=sys.stderr)
        sys.exit(1)
    finally:
        log.removeHandler(printer)
        log.propagate = True


def _explain(error: Exception) -> str | None:
    if isinstance(error, ValueError) and type(error).__module__.startswith("bertkit."):
        return str(error)
    # TensorFlow's errors are told apart by name, since it may not have been imported.
    kind, text = type(error).__name__, getattr(error, "message", str(error))
    text = re.sub(r"\{\{.*?\}\} ?|\s*\[\[.*|\s*\[Op:.*", "", text, flags=re.DOTALL).strip()
    cause = text.splitlines()[-1] if text else kind
    if re.search("No space left|quota exceeded|File too large", text):
        return f"The disk is full ({cause}). Free some space, and rerun the command to continue."
    if kind in ("ResourceExhaustedError", "MemoryError"):
        return (
            "The device ran out of memory. Raise --gradient_accumulation_steps, which computes the "
            "same update in smaller parts, or lower --eval_batch_size."
        )
    if kind == "DataLossError":
        return f"A file is damaged ({cause}). Create or copy it again."
    if kind == "UnimplementedError" and "File system scheme" in text:
        return f"{cause}. Paths may be local or gs://."
    if kind in ("UnavailableError", "DeadlineExceededError"):
        return (
            f"A worker or a remote file cannot be reached ({cause}). Rerun the command to continue."
        )
    about_a_path = kind in (
        "NotFoundError",
        "FailedPreconditionError",
        "AlreadyExistsError",
    ) and re.search("No such file|a directory|File exists|Read-only", text)
    if isinstance(error, OSError) or kind == "PermissionDeniedError" or about_a_path:
        return f"{cause}. Check the path and its permissions."
    return None


def import_tensorflow(tpu: str | None = None, *, to_train: bool = False) -> None:
    """Imports TensorFlow without its start-up noise. Set TF_CPP_MIN_LOG_LEVEL=0 to see it."""
    if to_train and (sys.platform, platform.machine()) == ("linux", "x86_64"):
        os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")  # its own default only on newer CPUs
    if "keras" not in sys.modules:
        os.environ["KERAS_BACKEND"] = "tensorflow"
    if tpu:
        _prepare_tpu(tpu)
    if "tensorflow" in sys.modules or os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3") != "3":
        return
    os.environ.setdefault("HF_HUB_VERBOSITY", "error")
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    # Its first lines ignore that variable, and go straight to the process's standard error.
    with tempfile.TemporaryFile() as noise:
        original = os.dup(2)
        os.dup2(noise.fileno(), 2)
        try:
            importlib.import_module("tensorflow")
        finally:
            os.dup2(original, 2)
            os.close(original)
    for name in ("tensorflow", "absl"):
        logging.getLogger(name).setLevel(logging.ERROR)
    warnings.filterwarnings("ignore", "Converting sparse IndexedSlices")


@contextlib.contextmanager
def lasting_imports() -> Iterator[None]:
    """Takes seconds off a command's import of TensorFlow.

    That makes objects that live for ever, and need not be searched for garbage. It also imports,
    if they are installed, some large libraries for parts of Keras that no command uses.
    """
    is_first = "tensorflow" not in sys.modules
    hidden = {"matplotlib", "pandas", "scipy", "sklearn"} - sys.modules.keys()
    sys.modules.update(dict.fromkeys(hidden))  # type: ignore[arg-type]
    gc.disable()
    try:
        yield
    finally:
        for name in hidden:
            del sys.modules[name]
        if is_first:
            gc.freeze()
        gc.enable()


def _prepare_tpu(tpu: str) -> None:
    """TensorFlow reads these variables as it is imported."""
    if tpu != "local":
        os.environ.setdefault("TPU_LOAD_LIBRARY", "0")  # the TPU's own hosts load it
        return
    if "TF_PLUGGABLE_DEVICE_LIBRARY_PATH" not in os.environ:
        try:
            library = importlib.import_module("libtpu").get_library_path()
        except ImportError:
            raise UsageError(
                "--tpu=local needs TensorFlow's TPU build. In a new environment on the TPU VM, run "
                "`pip install -r requirements-tpu.txt`."
            ) from None
        os.environ["TF_PLUGGABLE_DEVICE_LIBRARY_PATH"] = library
    os.environ.setdefault("NEXT_PLUGGABLE_DEVICE_USE_C_API", "true")
    os.environ.setdefault("PJRT_DEVICE", "TPU")


def progress(label: str, total: int, unit: str, **settings: Any) -> Any:
    """A progress bar, shown once the work has taken a while. In a log file it is rarely redrawn."""
    interval = 0.5 if sys.stderr.isatty() else 30
    defaults = {"delay": min(4 * interval, 30), "leave": False, "dynamic_ncols": True}
    return tqdm(
        desc=label,
        total=total,
        unit=unit,
        mininterval=interval,
        maxinterval=60,
        **defaults | settings,
    )


def describe(values: Mapping[str, Any]) -> str:
    """accuracy 0.7451, f1 0.8312"""
    return ", ".join(
        f"{n} {v:.4f}" if isinstance(v, float) else f"{n} {v}" for n, v in values.items()
    )


def report_fit(what: str, counts: Mapping[str, int], is_new: bool = False) -> None:
    """Says how well the vocabulary suits a text, from what `count_pieces` counted."""
    unknown = counts["unknown"] / max(counts["tokens"], 1)
    per_word = counts["tokens"] / max(counts["words"], 1)
    log.info(f"{what}: {counts['tokens']:,} tokens, {per_word:.2f} a word, {unknown:.2%} [UNK].")
    if unknown > 0.02 or per_word > 2:
        fault = "cannot spell much of" if unknown > 0.02 else "makes very short pieces of"
        fix = "Raise --vocab_size" if is_new else f"Use a model for its language, {MULTILINGUAL}"
        log.warning(f"The vocabulary {fault} this text. {fix}.")
    if counts.get("underscores", 0) > 0.05 * counts["words"]:
        log.warning(
            "This text looks word-segmented (con_chó), but the vocabulary splits at underscores. "
            "Put spaces in their place, or make the vocabulary with --keep_underscores."
        )


def report_accents(share_stripped: float) -> None:
    if share_stripped > 0.05:
        log.warning(
            "This vocabulary strips accents, and many of these words have them: ma, má and mà "
            f"become one word. Use a model that keeps them, {MULTILINGUAL}."
        )
