"""Process-wide settings that make a command faster and quieter. The library changes none."""

import contextlib
import ctypes
import gc
import importlib
import logging
import os
import platform
import signal
import sys
import tempfile
import threading
import warnings
from collections.abc import Iterator
from typing import Any

from ..errors import UsageError, require_jax
from ..runtime.imports import hiding

MOST_CORES_ON_ONE_HEAP = 16  # all threads share the heap's lock


def import_tensorflow(
    tpu: str | None = None, *, to_train: bool = False, backend: str = "tensorflow"
) -> None:
    """Imports TensorFlow without its start-up log. Set TF_CPP_MIN_LOG_LEVEL=0 to see it.

    It reads the data for either `backend` of Keras.
    """
    if backend == "jax":
        require_jax()
    if to_train and (sys.platform, platform.machine()) == ("linux", "x86_64"):
        os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")  # otherwise on only for newer CPUs
    if "keras" not in sys.modules:
        os.environ["KERAS_BACKEND"] = backend
    if tpu and os.environ.get("KERAS_BACKEND") != "jax":
        _prepare_tpu(tpu)
    if "tensorflow" in sys.modules or os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3") != "3":
        importlib.import_module("tensorflow")
        return
    os.environ.setdefault("HF_HUB_VERBOSITY", "error")
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    # TensorFlow's first messages ignore TF_CPP_MIN_LOG_LEVEL, and go straight to standard error.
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
def lasting_imports(backend: str = "tensorflow") -> Iterator[None]:
    """Speeds up the import of TensorFlow by several seconds.

    The import creates many permanent objects, so they are hidden from the garbage collector. On
    its own backend, Keras also imports large optional libraries that no command needs, so they are
    blocked.
    """
    is_first = "tensorflow" not in sys.modules
    unneeded = set() if backend == "jax" else {"jax", "matplotlib", "pandas", "scipy", "sklearn"}
    gc.disable()
    try:
        with hiding(unneeded - sys.modules.keys()):
            yield
    finally:
        if is_first:
            gc.freeze()
            # A large file's rows are many live objects, so make full collections rare.
            gc.set_threshold(*gc.get_threshold()[:2], 1000)
        gc.enable()


def _prepare_tpu(tpu: str) -> None:
    """Sets the environment variables that TensorFlow reads when it is imported."""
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


def reuse_freed_memory() -> None:
    """Makes glibc keep freed memory, in a single heap.

    By default, glibc returns each large tensor's pages to the kernel, and the next step faults them
    in again. That takes a fifth of a small model's time on a CPU.
    """
    trim_threshold, mmap_max, arena_max = -1, -4, -8  # from malloc.h
    if sys.modules["tensorflow"].config.list_physical_devices("GPU"):
        return
    if platform.libc_ver()[0] == "glibc" and (os.cpu_count() or 1) <= MOST_CORES_ON_ONE_HEAP:
        for setting, value in ((trim_threshold, -1), (mmap_max, 0), (arena_max, 1)):
            ctypes.CDLL(None).mallopt(setting, value)


@contextlib.contextmanager
def stop_requests() -> Iterator[list[int]]:
    """Defers SIGTERM and Ctrl-C, so that training can save first. A second Ctrl-C acts at once."""
    received: list[int] = []
    in_main = threading.current_thread() is threading.main_thread()
    previous = {
        number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM) if in_main
    }

    def record(number: int, _: Any) -> None:
        received.append(number)
        signal.signal(signal.SIGINT, previous[signal.SIGINT])

    for number in previous:
        signal.signal(number, record)
    try:
        yield received
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
