"""Which devices train faster in bfloat16, and the precision that a run's updates then use."""

import os
from pathlib import Path

import tensorflow as tf

from ..display.reporting import log
from ..options import RunOptions

CPU_INFO = Path("/proc/cpuinfo")
CPU_FLAGS = {"avx512_bf16", "amx_bf16"}
OLDER_INSTRUCTIONS = {"SSE41", "AVX", "AVX2", "AVX2_VNNI", "AVX512_CORE", "AVX512_CORE_VNNI"}
FIRST_GPU = (8, 0)  # the compute capability of Ampere


def has_fast_bfloat16(device_kind: str) -> bool:
    if device_kind == "TPU":
        return True
    if device_kind == "GPU":
        gpus = map(tf.config.experimental.get_device_details, tf.config.get_visible_devices("GPU"))
        return all(gpu.get("compute_capability", (0, 0)) >= FIRST_GPU for gpu in gpus)
    # Only oneDNN uses these instructions. On Linux, it is on by default for CPUs that have them.
    is_off = os.environ.get("TF_ENABLE_ONEDNN_OPTS", "").lower() in ("0", "false")
    if is_off or os.environ.get("ONEDNN_MAX_CPU_ISA", "").upper() in OLDER_INSTRUCTIONS:
        return False
    return CPU_INFO.exists() and not CPU_FLAGS.isdisjoint(CPU_INFO.read_text("ascii").split())


def of_updates(options: RunOptions, is_fast: bool) -> str:
    """A stored bfloat16 that this command did not ask for gives way on a device that is slow in it.

    Checkpoints are float32 at any precision, so the run continues from them all the same.
    """
    is_asked_for = "precision" in options.given and "precision" not in options.chosen
    if options.precision != "bfloat16" or is_asked_for or is_fast:
        return options.precision
    log.info("The run began in bfloat16, which is slow on this device. It continues in float32.")
    return "float32"
