"""Counts the cores that this process can use. In a container, the host may have many more."""

import contextlib
import math
import os
from collections.abc import Iterator
from pathlib import Path

OWN_GROUPS, GROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
CPUS = Path("/sys/devices/system/cpu")
# The files with the quota and the period, by cgroup controller. In version 2, it has no name.
QUOTA_FILES = {"": ["cpu.max"], "cpu": ["cpu.cfs_quota_us", "cpu.cfs_period_us"]}


def usable_cores() -> int | None:
    """Counts the physical cores in the affinity mask, up to the CPU quota. None if not on Linux."""
    if not hasattr(os, "sched_getaffinity"):
        return None
    cores = {
        _read(CPUS / f"cpu{cpu}" / "topology" / "thread_siblings_list") or cpu
        for cpu in os.sched_getaffinity(0)
    }
    return min([len(cores), *_quotas()])


def _quotas() -> Iterator[int]:
    """Yields the CPU quotas of this process's cgroups and their parents, in cores, rounded up."""
    for line in _read(OWN_GROUPS).splitlines():
        _, controllers, group = line.split(":", 2)
        cgroup = Path(group.lstrip("/"))
        for controller in QUOTA_FILES.keys() & controllers.split(","):
            for folder in (cgroup, *cgroup.parents):
                paths = (GROUPS / controller / folder / name for name in QUOTA_FILES[controller])
                match " ".join(map(_read, paths)).split():
                    case [quota, period] if quota.isdigit():  # "max" and -1 mean no limit
                        yield math.ceil(int(quota) / int(period))


def _read(path: Path) -> str:
    """Returns the file's text, or an empty string if this system has no such file."""
    with contextlib.suppress(OSError):
        return os.fsdecode(path.read_bytes())
    return ""
