"""The runtime's threads keep to the process's affinity and to its cgroup's quota."""

import os

import onnxruntime
import pytest

from bertkit.runtime import cores, engines


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """Writes the system files of a host, of whose CPUs the process may use eight."""
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {*range(8)}, raising=False)
    for name in ("OWN_GROUPS", "GROUPS", "CPUS"):
        monkeypatch.setattr(cores, name, tmp_path / name)

    def write(contents):
        for name, text in contents.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n")

    return write


V1 = {"OWN_GROUPS": "3:cpuset:/\n2:cpu,cpuacct:/docker/a", "GROUPS/cpu/cpu.cfs_period_us": 100000}
CASES = {
    "no cgroups": ({}, 8),
    "no quota": ({"OWN_GROUPS": "0::/", "GROUPS/cpu.max": "max 100000"}, 8),
    "a container": ({"OWN_GROUPS": "0::/", "GROUPS/cpu.max": "150000 100000"}, 2),
    "under one core": ({"OWN_GROUPS": "0::/", "GROUPS/cpu.max": "5000 50000"}, 1),
    "over the affinity": ({"OWN_GROUPS": "0::/", "GROUPS/cpu.max": "6400000 100000"}, 8),
    "a parent's quota": (
        {
            "OWN_GROUPS": "0::/a/b",
            "GROUPS/a/b/cpu.max": "600000 100000",
            "GROUPS/a/cpu.max": "300000 100000",
        },
        3,
    ),
    "version 1": (V1 | {"GROUPS/cpu/cpu.cfs_quota_us": 400000}, 4),
    "version 1 with no quota": (V1 | {"GROUPS/cpu/cpu.cfs_quota_us": -1}, 8),
    "two threads a core": (
        {f"CPUS/cpu{n}/topology/thread_siblings_list": f"{n % 4},{n % 4 + 4}" for n in range(8)},
        4,
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_the_cores_that_a_process_can_use(name, machine):
    contents, expected = CASES[name]
    machine(contents)
    assert cores.usable_cores() == expected


def test_onnx_runtime_is_given_that_number_and_the_cpu(machine, monkeypatch):
    machine(CASES["a parent's quota"][0])
    given = []

    class Session:
        def __init__(self, _, settings, providers):
            given.extend([settings.intra_op_num_threads, providers])

    monkeypatch.setattr(onnxruntime, "InferenceSession", Session)
    engines.onnx("model.onnx", {"export_version": 3})
    assert given == [3, ["CPUExecutionProvider"]]
