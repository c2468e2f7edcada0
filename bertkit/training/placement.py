"""Choosing the devices of a run, so that an accelerator is never left idle in silence."""

import importlib
import math
import os
from typing import TypeVar

import keras

from ..display.reporting import duration, log
from ..errors import UsageError, flag
from ..interface import hardware
from ..modeling import BertConfig
from ..modeling.checkpoints.sources import step_order
from ..options import DeviceOptions, RunOptions
from ..options.resolve import for_devices
from ..runtime import cores
from ..storage.run_info import checkpoint_prefixes
from .batches import Arrays, Examples
from .devices import Devices

CONNECTING_MODULES = {"tensorflow": ".strategy", "jax": ".mesh"}
LONG_SECONDS = 15 * 60
OPERATIONS_PER_CORE = 5e10  # in a second of training, on a server's CPU
OptionsT = TypeVar("OptionsT", bound=DeviceOptions)


def choose_devices(options: OptionsT) -> tuple[Devices, OptionsT]:
    """Connects to the devices. Returns them, and the options with what they decide."""
    backend = keras.backend.backend()
    options.require_backend(backend)
    devices = importlib.import_module(CONNECTING_MODULES[backend], __package__).connect(options)
    counts = options.values(["num_tpu_cores", "num_replicas"]) if devices.kind == "TPU" else {}
    for name, count in counts.items():
        if count not in (None, devices.replicas):
            raise UsageError(
                f"{flag(name)} is {count}, but this TPU has {devices.replicas} cores. Leave it out."
            )
    if idle := _idle_accelerator(options, devices):
        log.warning(str(idle))
    return devices, for_devices(options, devices.kind, backend)


def require_short_on_cpu(
    options: RunOptions, devices: Devices, config: BertConfig, examples: Examples
) -> None:
    """Refuses a training that would take long while an accelerator is idle."""
    if not (idle := _idle_accelerator(options, devices)):
        return
    tokens = math.prod(examples.shapes["input_ids"])
    if isinstance(examples, Arrays) and options.skip_padding:
        tokens = examples.tokens().mean()
    layer = config.hidden_size * (4 * config.hidden_size + 2 * config.intermediate_size)
    rows = _rows_left(options, examples)
    operations = 6 * rows * tokens * config.num_hidden_layers * layer  # forward and backward
    seconds = operations / (OPERATIONS_PER_CORE * (cores.usable_cores() or os.cpu_count() or 1))
    if seconds > LONG_SECONDS:
        raise UsageError(
            f"{idle.fact}, and on the CPU this training would take roughly {duration(seconds)}. "
            f"{idle.fix} To train on the CPU all the same, give {flag('device', 'cpu')}."
        )


def _rows_left(options: RunOptions, examples: Examples) -> float:
    given, size = options.values(), options.train_batch_size
    if "num_train_epochs" in given:
        rows = given["num_train_epochs"] * examples.count
    else:
        rows = (given.get("stop_at_step") or given["num_train_steps"]) * size
    continued = None if options.overwrite else options.output_dir
    folders = (
        os.path.join(folder, "checkpoints") for folder in (continued, options.resume_from) if folder
    )
    steps = [step_order(prefix)[-1] for folder in folders for prefix in checkpoint_prefixes(folder)]
    return float(rows - max(steps, default=0) * size)


def _idle_accelerator(options: DeviceOptions, devices: Devices) -> hardware.Idle | None:
    if devices.kind != "CPU" or options.device == "cpu":
        return None
    return hardware.idle_accelerator()
