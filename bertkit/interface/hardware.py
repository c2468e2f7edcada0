"""The accelerators that the machine has, whether or not a backend can use them."""

import functools
import importlib
import os
import shutil
import subprocess
from pathlib import Path
from typing import NamedTuple

import tensorflow as tf

from ..display.reporting import log
from ..errors import flag
from .bridge import is_on_tensorflow

PCI_DEVICES = Path("/sys/bus/pci/devices")
GOOGLE = "0x1ae0"  # as a PCI vendor. It also makes network and disk controllers.
TPU_CHIPS = {"0x0027", "0x0056", "0x005e", "0x0062", "0x0063", "0x006f", "0x0076"}  # v2 to TPU7x


class Idle(NamedTuple):
    """An accelerator that a run on the CPU leaves unused, in words for a message."""

    fact: str
    fix: str

    def __str__(self) -> str:
        return f"{self.fact}, so this runs on the CPU. {self.fix}"


def idle_accelerator() -> Idle | None:
    """Returns None if the backend has an accelerator, or if the process has asked for the CPU."""
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1") or not _finds_only_the_cpu():
        return None
    if has_tpu():
        device, for_jax = "TPU", '`pip install "jax[tpu]"`'
        newest = "TPU7x"
        for_tensorflow = f"install requirements-tpu.txt and give {flag('tpu', 'local')}"
    elif name := gpu_name():
        device, for_jax = f"GPU ({name})", '`pip install "jax[cuda13]"`'
        newest, for_tensorflow = "Blackwell", 'run `pip install "tensorflow[and-cuda]"`'
    else:
        return None
    if not is_on_tensorflow():
        return Idle(f"JAX cannot use this machine's {device}", f"To use it, run {for_jax}.")
    fix = (
        f"To use it, run {for_jax} and train with {flag('backend', 'jax')}. If it is older than "
        f"{newest}, you can instead {for_tensorflow}."
    )
    return Idle(f"TensorFlow is not using this machine's {device}", fix)


def _finds_only_the_cpu() -> bool:
    """False if the backend was told to ignore what it would find."""
    if is_on_tensorflow():
        return not tf.config.list_physical_devices("GPU")
    jax = importlib.import_module("jax")
    return bool(jax.default_backend() == "cpu" and jax.config.jax_platforms != "cpu")


def leave_gpus_to_jax() -> None:
    """TensorFlow then only handles data. It would otherwise reserve all of a GPU's memory."""
    try:
        tf.config.set_visible_devices([], "GPU")
    except RuntimeError:
        log.warning(
            "TensorFlow has already started on the GPU, so JAX may run out of memory. Call bertkit "
            "before any other use of TensorFlow."
        )


def has_tpu() -> bool:
    def read(path: Path) -> str:
        return path.read_text("ascii").strip()

    vendors = PCI_DEVICES.glob("*/vendor")
    return any(read(v) == GOOGLE and read(v.with_name("device")) in TPU_CHIPS for v in vendors)


@functools.cache
def gpu_name() -> str:
    """Returns the name of the first NVIDIA GPU that the driver lists, or ""."""
    if not (program := shutil.which("nvidia-smi")):
        return ""
    command = [program, "--query-gpu=name", "--format=csv,noheader"]
    listing = subprocess.run(command, capture_output=True, text=True, check=False)
    return "" if listing.returncode else listing.stdout.strip().partition("\n")[0]
