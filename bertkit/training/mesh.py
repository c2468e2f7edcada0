"""Connecting to the devices with JAX. This must come before JAX's first op."""

import contextlib

import jax
from jax.sharding import Mesh

from ..errors import UsageError, flag
from ..interface import hardware
from ..options import DeviceOptions
from .devices import Devices, read_cluster, too_late
from .on_jax import AXIS
from .precision import FIRST_GPU


def connect(options: DeviceOptions) -> Devices:
    hardware.leave_gpus_to_jax()
    if options.device == "cpu":
        jax.config.update("jax_platforms", "cpu")
    _join_workers(options)
    if options.num_replicas:
        with contextlib.suppress(RuntimeError):  # once JAX has started, which is checked below
            jax.config.update("jax_num_cpu_devices", options.num_replicas)

    kind = _kind()
    _require_asked_for(options, kind)
    devices = jax.devices()
    if jax.process_count() == 1 and kind != "TPU":
        devices = devices[: options.replicas_among(len(devices) if kind == "GPU" else 0)]
    return Devices(
        Mesh(devices, (AXIS,)),
        kind,
        len(devices),
        workers=jax.process_count(),
        is_chief=jax.process_index() == 0,
        is_fast_in_bfloat16=kind == "TPU" or all(map(_is_recent_gpu, jax.local_devices())),
    )


def _kind() -> str:
    """Starts JAX."""
    return str(jax.default_backend()).upper()


def _join_workers(options: DeviceOptions) -> None:
    """The hosts of a TPU find each other. Other workers are listed in TF_CONFIG."""
    cluster = read_cluster(options.num_replicas)
    if jax.distributed.is_initialized() or not (cluster or options.tpu):
        return
    jax.config.update("jax_enable_preemption_service", False)  # the trainer handles SIGTERM
    try:
        if cluster:
            addresses, index = cluster
            jax.distributed.initialize(
                addresses[0], len(addresses), index, cluster_detection_method="deactivate"
            )
        elif hardware.has_tpu():
            with contextlib.suppress(ValueError):  # JAX finds no other host, or no TPU at all
                jax.distributed.initialize()
    except RuntimeError as error:
        raise UsageError(f"The workers cannot connect: {str(error).splitlines()[0]}") from None


def _require_asked_for(options: DeviceOptions, kind: str) -> None:
    if options.tpu and kind != "TPU":
        raise UsageError(
            'JAX finds no TPU. Run this on a TPU VM, after `pip install "jax[tpu]"`, or leave out '
            f"{flag('tpu')}."
        )
    is_hidden_too_late = options.device == "cpu" and kind != "CPU"
    is_split_too_late = kind == "CPU" and (options.num_replicas or 0) > jax.device_count()
    if is_hidden_too_late or is_split_too_late:
        option = flag("device", "cpu") if is_hidden_too_late else flag("num_replicas")
        raise too_late(f"{option} cannot change the devices", "JAX")


def _is_recent_gpu(device: jax.Device) -> bool:
    major = str(getattr(device, "compute_capability", "")).partition(".")[0]
    return major.isdigit() and int(major) >= FIRST_GPU[0]
