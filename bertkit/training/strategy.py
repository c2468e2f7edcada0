"""Connecting to the devices with TensorFlow. This must come before TensorFlow's first op."""

import contextlib
import functools
import socket
import urllib.parse
from collections.abc import Iterator
from typing import Any

import tensorflow as tf

from ..errors import UsageError, flag
from ..options import DeviceOptions
from . import precision
from .devices import Devices, read_cluster, too_late
from .on_tensorflow import has_xla

CONNECT_SECONDS = 15


def connect(options: DeviceOptions) -> Devices:
    if options.deterministic:
        tf.config.experimental.enable_op_determinism()
    if options.tpu:
        return _tpu(options)
    gpus = tf.config.get_visible_devices("GPU")
    if gpus and options.device == "cpu":
        with _before_start(f"{flag('device', 'cpu')} cannot hide the GPUs"):
            tf.config.set_visible_devices(gpus := [], "GPU")
    if options.static_shapes and not gpus and not has_xla():
        raise UsageError(
            f"{flag('static_shapes')} needs XLA, and this build of TensorFlow has none for the "
            f"CPU. Leave the flag out, or give {flag('tpu')}."
        )
    kind = "GPU" if gpus else "CPU"
    if cluster := read_cluster(options.num_replicas):
        return _on_several_workers(kind, len(cluster.addresses))
    count = options.replicas_among(len(gpus))
    if not gpus and count == 1:
        return _devices(tf.distribute.get_strategy(), kind)
    if not gpus:
        _split_cpu(count)
    return _devices(mirrored(kind, count), kind)


def _devices(strategy: tf.distribute.Strategy, kind: str, **more: Any) -> Devices:
    is_fast = precision.has_fast_bfloat16(kind)
    return Devices(
        strategy, kind, strategy.num_replicas_in_sync, is_fast_in_bfloat16=is_fast, **more
    )


def _on_several_workers(kind: str, workers: int) -> Devices:
    with _before_start("TF_CONFIG's workers cannot connect"):
        strategy = tf.distribute.MultiWorkerMirroredStrategy()
    # All workers have equally many full batches. Allowing for partial ones would hide their size.
    strategy.extended.experimental_enable_get_next_as_optional = False
    return _devices(strategy, kind, workers=workers, is_chief=strategy.extended.should_checkpoint)


def _split_cpu(count: int) -> None:
    if len(tf.config.get_logical_device_configuration(_cpu()) or []) >= count:
        return
    with _before_start(f"{flag('num_replicas')} cannot split the CPU"):
        tf.config.set_logical_device_configuration(
            _cpu(), [tf.config.LogicalDeviceConfiguration()] * count
        )


@functools.cache  # two strategies in one process would give their collective ops the same keys
def mirrored(kind: str, count: int) -> tf.distribute.Strategy:
    class Mirrored(tf.distribute.MirroredStrategy):
        _collective_key_base = 1000 * count  # nor may two of different sizes share a group's key

    return Mirrored([f"/{kind}:{i}" for i in range(count)])


@contextlib.contextmanager
def _before_start(failure: str) -> Iterator[None]:
    try:
        yield
    except RuntimeError:
        raise too_late(failure, "TensorFlow") from None


def _cpu() -> tf.config.PhysicalDevice:
    return tf.config.list_physical_devices("CPU")[0]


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
    return _devices(strategy, "TPU", is_remote=options.tpu != "local")
