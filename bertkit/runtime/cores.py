"""How many threads this process can keep busy, which in a container is not the host's cores."""

import contextlib
import math
import os
from collections.abc import Iterator
from pathlib import Path

OWN_GROUPS, GROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
CPUS = Path("/sys/devices/system/cpu")
# By a cgroup's controller, which in version 2 has no name: the files of its quota and its period.
QUOTA_FILES = {"": ["cpu.max"], "cpu": ["cpu.cfs_quota_us", "cpu.cfs_period_us"]}


def usable_cores() -> int | None:
    """The physical cores of the process's affinity, up to its CPU quota. None if not on Linux."""
    if not hasattr(os, "sched_getaffinity"):
        return None
    cores = {
        _read(CPUS / f"cpu{cpu}" / "topology" / "thread_siblings_list") or cpu
        for cpu in os.sched_getaffinity(0)
    }
    return min([len(cores), *_quotas()])


def _quotas() -> Iterator[int]:
    """In cores, rounded up. A cgroup is also limited by those above it."""
    for line in _read(OWN_GROUPS).splitlines():
        _, controllers, group = line.split(":", 2)
        own = Path(group.lstrip("/"))
        for controller in QUOTA_FILES.keys() & controllers.split(","):
            for folder in (own, *own.parents):
                paths = (GROUPS / controller / folder / name for name in QUOTA_FILES[controller])
                match " ".join(map(_read, paths)).split():
                    case [quota, period] if quota.isdigit():  # "max" and -1 mean no limit
                        yield math.ceil(int(quota) / int(period))


def _read(path: Path) -> str:
    """Empty if this system has no such file."""
    with contextlib.suppress(OSError):
        return os.fsdecode(path.read_bytes())
    return ""
