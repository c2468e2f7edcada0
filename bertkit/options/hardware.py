"""The accelerators that the machine has, whether or not a backend can use them."""

import functools
import os
import shutil
import subprocess
from pathlib import Path
from typing import NamedTuple

from ..errors import flag

PCI_DEVICES = Path("/sys/bus/pci/devices")
GOOGLE = "0x1ae0"  # as a PCI vendor. It also makes network and disk controllers.
TPU_CHIPS = {"0x0027", "0x0056", "0x005e", "0x0062", "0x0063", "0x006f", "0x0076"}  # v2 to TPU7x


class Idle(NamedTuple):
    """An accelerator that a run on the CPU leaves unused, in words for a message."""

    fact: str
    fix: str

    def __str__(self) -> str:
        return f"{self.fact}, so this runs on the CPU. {self.fix}"


def idle_accelerator(backend: str) -> Idle | None:
    """For a backend that computes on the CPU. None if the environment asks for the CPU."""
    hides_gpus = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
    if hides_gpus or (backend == "jax" and os.environ.get("JAX_PLATFORMS") == "cpu"):
        return None
    on_jax = flag("backend", "jax")
    if has_tpu():
        device, for_jax = "TPU", '`pip install "jax[tpu]"`'
        for_tensorflow = f"install requirements-tpu.txt and give {flag('tpu', 'local')}"
    elif name := gpu_name():
        device, for_jax = f"GPU ({name})", '`pip install "jax[cuda13]"`'
        for_tensorflow = 'run `pip install "tensorflow[and-cuda]"`'
    else:
        return None
    if backend == "jax":
        return Idle(f"JAX cannot use this machine's {device}", f"To use it, run {for_jax}.")
    fix = f"To use it, {for_tensorflow}, or run {for_jax} and train with {on_jax}."
    return Idle(f"TensorFlow is not using this machine's {device}", fix)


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
