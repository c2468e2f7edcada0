"""Choosing the devices. This must come before TensorFlow's first op."""

import contextlib
import dataclasses
import functools
import importlib.metadata
import json
import os
import socket
import urllib.parse
from collections.abc import Iterable
from typing import TypeVar

import tensorflow as tf

from ..data.io import files
from ..errors import UsageError, flag
from ..options import DeviceOptions
from ..options.resolve import for_devices
from ..storage import staging
from ..storage.output import Output
from ..storage.output_folder import OutputFolder
from . import precision

CONNECT_SECONDS = 15
SHARED_SCRATCH = ".bertkit-scratch"  # in the output folder
OptionsT = TypeVar("OptionsT", bound=DeviceOptions)


@dataclasses.dataclass
class Devices:
    strategy: tf.distribute.Strategy
    kind: str = "CPU"
    workers: int = 1  # processes that run the script
    is_chief: bool = True  # whether this is the process that writes
    is_remote: bool = (
        False  # whether the devices are on other machines, which do not run the script
    )

    @property
    def replicas(self) -> int:
        return int(self.strategy.num_replicas_in_sync)

    def __str__(self) -> str:
        text = f"the {self.kind}" if self.replicas == 1 else f"{self.replicas} {self.kind} replicas"
        return text + (f" on {self.workers} workers" if self.workers > 1 else "")

    @functools.cached_property
    def has_fast_bfloat16(self) -> bool:
        """All workers must first ask at the same point of the run."""
        return not self.agree(not precision.has_fast_bfloat16(self.kind))

    def agree(self, is_set: bool = False) -> bool:
        """Waits for all workers, and returns whether `is_set` is true for any of them."""
        return self.mean(float(is_set)) > 0

    def mean(self, value: float) -> float:
        """Waits for all workers, and returns the mean of their values."""
        if self.workers == 1:
            return value
        votes = self.strategy.run(lambda: tf.constant(value))
        return float(self.strategy.reduce("MEAN", votes, axis=None))

    def here(self) -> contextlib.AbstractContextManager[object]:
        """For ops that touch this machine's files. Otherwise they would run on a TPU's host."""
        return (
            tf.device("/job:localhost/device:CPU:0") if self.is_remote else contextlib.nullcontext()
        )

    def require_shared(self, paths: Iterable[str]) -> None:
        for path in paths:
            if self.is_remote and (path.startswith("file://") or "://" not in path):
                raise UsageError(
                    f"The TPU's hosts cannot read {path}, on this machine. Use a gs:// path."
                )

    def scratch(self, output: Output) -> str:
        """Returns a temporary folder. For remote devices it is in the output folder's bucket."""
        if not self.is_remote:
            return staging.scratch()
        if not isinstance(output, OutputFolder):
            raise UsageError(
                "The TPU's hosts cannot read this machine's files. Give a gs:// path as "
                f"{flag('output_dir')}."
            )
        self.require_shared([output.name])
        return output.path(SHARED_SCRATCH)

    def remove_scratch(self, output: Output) -> None:
        if self.is_remote and isinstance(output, OutputFolder) and files.is_remote(output.name):
            files.remove(self.scratch(output))


def resolve(options: OptionsT) -> tuple[Devices, OptionsT]:
    """Connects to the devices. Returns them, and the options with what they decide."""
    devices = _connect(options)
    if options.static_shapes and devices.kind == "CPU" and not has_xla():
        raise UsageError(
            f"{flag('static_shapes')} needs XLA, and this build of TensorFlow has none for the "
            f"CPU. Leave the flag out, or give {flag('tpu')}."
        )
    return devices, for_devices(options, devices.kind)


def _connect(options: DeviceOptions) -> Devices:
    if options.deterministic:
        tf.config.experimental.enable_op_determinism()
    if options.tpu:
        return _tpu(options)
    gpus = tf.config.list_physical_devices("GPU")
    count = options.num_replicas or max(len(gpus), 1)
    if gpus and count > len(gpus):
        raise UsageError(
            f"{flag('num_replicas')} is {count}, but {len(gpus)} GPUs are visible. Lower it."
        )
    kind = "GPU" if gpus else "CPU"
    if workers := _cluster_tasks():
        return _on_several_workers(options, kind, workers)
    if not gpus and count == 1:
        return Devices(tf.distribute.get_strategy())
    if not gpus:
        _split_cpu(count)
    return Devices(mirrored(kind, count), kind)


def _on_several_workers(options: DeviceOptions, kind: str, workers: int) -> Devices:
    if options.num_replicas:
        raise UsageError(
            "With TF_CONFIG each worker uses all its GPUs, or its CPU. Leave out "
            f"{flag('num_replicas')}."
        )
    try:
        strategy = tf.distribute.MultiWorkerMirroredStrategy()
    except RuntimeError:
        raise UsageError(
            "TF_CONFIG's workers cannot connect once TensorFlow has started. It needs a fresh "
            "process."
        ) from None
    # All workers have equally many full batches. Allowing for partial ones would hide their size.
    strategy.extended.experimental_enable_get_next_as_optional = False
    return Devices(strategy, kind, workers, is_chief=strategy.extended.should_checkpoint)


def _split_cpu(count: int) -> None:
    if len(tf.config.get_logical_device_configuration(_cpu()) or []) >= count:
        return
    try:
        tf.config.set_logical_device_configuration(
            _cpu(), [tf.config.LogicalDeviceConfiguration()] * count
        )
    except RuntimeError:
        raise UsageError(
            f"{flag('num_replicas')} cannot split the CPU once TensorFlow has started. It needs a "
            "fresh process: restart Python, and train before any other use of TensorFlow."
        ) from None


@functools.cache  # two strategies in one process would give their collective ops the same keys
def mirrored(kind: str, count: int) -> tf.distribute.Strategy:
    class Mirrored(tf.distribute.MirroredStrategy):
        _collective_key_base = 1000 * count  # nor may two of different sizes share a group's key

    return Mirrored([f"/{kind}:{i}" for i in range(count)])


def has_xla() -> bool:
    """TensorFlow's TPU build cannot compile for the CPU."""
    return not any(importlib.metadata.distributions(name="tensorflow-tpu"))


def _cpu() -> tf.config.PhysicalDevice:
    return tf.config.list_physical_devices("CPU")[0]


def _cluster_tasks() -> int:
    """The number of workers that TF_CONFIG describes."""
    try:
        config = json.loads(os.environ.get("TF_CONFIG") or "{}")
        if not (cluster := config.get("cluster")):
            return 0
        _ = cluster[config["task"]["type"]][int(config["task"]["index"])]
        return len(cluster.get("chief", [])) + len(cluster.get("worker", []))
    except (ValueError, LookupError, AttributeError, TypeError):
        raise UsageError(
            "TF_CONFIG must be JSON that lists the workers and says which this is: "
            '{"cluster": {"worker": ["a:2222", "b:2222"]}, "task": {"type": "worker", "index": 0}}'
        ) from None


def _tpu(options: DeviceOptions) -> Devices:
    assert options.tpu
    try:
        resolver = tf.distribute.cluster_resolver.TPUClusterResolver(
            options.tpu, zone=options.tpu_zone, project=options.gcp_project
        )
        # The connect call would wait for ever for a host that is not there.
        for address in resolver.cluster_spec().as_dict().get("worker", []):
            host = urllib.parse.urlsplit(f"//{address}")
            socket.create_connection((host.hostname, host.port or 8470), CONNECT_SECONDS).close()
        tf.config.experimental_connect_to_cluster(resolver)
        tf.tpu.experimental.initialize_tpu_system(resolver)
        strategy = tf.distribute.TPUStrategy(resolver)
    except (tf.errors.OpError, OSError, ImportError, RuntimeError, ValueError) as error:
        cause = (
            getattr(error, "message", None) or str(error) or type(error).__name__
        ).splitlines()[0]
        raise UsageError(
            f"Cannot use the TPU {options.tpu!r}: {cause.rstrip('.')}. Check that it is running, "
            f"and that requirements-tpu.txt is installed. On a TPU VM use {flag('tpu', 'local')}; "
            f"a name may need {flag('tpu_zone')} and {flag('gcp_project')}."
        ) from None
    devices = Devices(strategy, "TPU", is_remote=options.tpu != "local")
    for name, count in options.values(["num_tpu_cores", "num_replicas"]).items():
        if count not in (None, devices.replicas):
            raise UsageError(
                f"{flag(name)} is {count}, but this TPU has {devices.replicas} cores. Leave it out."
            )
    return devices
