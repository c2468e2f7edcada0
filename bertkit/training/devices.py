"""The devices of a run, and the workers that share it."""

import contextlib
import dataclasses
import functools
import json
import os
from collections.abc import Iterable
from typing import Any, NamedTuple

import tensorflow as tf

from ..data.io import files
from ..errors import UsageError, flag
from ..storage import staging
from ..storage.output import Output
from ..storage.output_folder import OutputFolder
from .backend import backend

SHARED_SCRATCH = ".bertkit-scratch"  # in the output folder


@dataclasses.dataclass
class Devices:
    """Where a run computes.

    Attributes:
        strategy: what the backend runs a step on: a tf.distribute.Strategy, or a mesh of JAX.
        workers: the number of processes that run the script.
        is_chief: whether this is the process that writes.
        is_remote: whether the devices are on other machines, which do not run the script.
        is_fast_in_bfloat16: for this worker's devices.
    """

    strategy: Any
    kind: str = "CPU"
    replicas: int = 1
    workers: int = 1
    is_chief: bool = True
    is_remote: bool = False
    is_fast_in_bfloat16: bool = False

    @property
    def is_one_cpu(self) -> bool:
        return self.kind == "CPU" and self.replicas == 1

    def __str__(self) -> str:
        text = f"the {self.kind}" if self.replicas == 1 else f"{self.replicas} {self.kind} replicas"
        return text + (f" on {self.workers} workers" if self.workers > 1 else "")

    @functools.cached_property
    def has_fast_bfloat16(self) -> bool:
        """All workers must first ask at the same point of the run."""
        return not self.agree(not self.is_fast_in_bfloat16)

    def agree(self, is_set: bool = False) -> bool:
        """Waits for all workers, and returns whether `is_set` is true for any of them."""
        return self.mean(float(is_set)) > 0

    def mean(self, value: float) -> float:
        """Waits for all workers, and returns the mean of their values."""
        return value if self.workers == 1 else backend.mean_of_workers(self.strategy, value)

    def scope(self) -> contextlib.AbstractContextManager[object]:
        """For making the variables that the replicas use."""
        return backend.scope(self.strategy)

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


class Cluster(NamedTuple):
    """The workers that TF_CONFIG describes, for either backend. The chief is first."""

    addresses: list[str]
    this_worker: int


def read_cluster(num_replicas: int | None) -> Cluster | None:
    try:
        config = json.loads(os.environ.get("TF_CONFIG") or "{}")
        if not (jobs := config.get("cluster")):
            return None
        addresses = [*jobs.get("chief", []), *jobs.get("worker", [])]
        this_worker = addresses.index(jobs[config["task"]["type"]][int(config["task"]["index"])])
    except (ValueError, LookupError, AttributeError, TypeError):
        raise UsageError(
            "TF_CONFIG must be JSON that lists the workers and says which this is: "
            '{"cluster": {"worker": ["a:2222", "b:2222"]}, "task": {"type": "worker", "index": 0}}'
        ) from None
    if num_replicas:
        raise UsageError(
            "With TF_CONFIG each worker uses all its GPUs, or its CPU. Leave out "
            f"{flag('num_replicas')}."
        )
    return Cluster(addresses, this_worker)


def too_late(what: str, library: str) -> UsageError:
    """For a setting that the library refuses once it has run its first op."""
    return UsageError(
        f"{what} once {library} has started. It needs a fresh process: restart Python, and train "
        f"before any other use of {library}."
    )
