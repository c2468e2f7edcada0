"""The processes that are measured. Each side has its own environment."""

import collections
import contextlib
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from common import ANSWER

HERE = Path(__file__).resolve().parent
PEERS = HERE.parent / ".venv-benchmark" / "bin" / "python"
IN_PEERS = {
    "peers",
    "baselines",
    "recipe",
}  # the scripts and functions that run in that environment
Results = dict[str, Any]


class Process:
    def __init__(self, work: str, side: str, function: str, *arguments: Any) -> None:
        python = PEERS if IN_PEERS & {side, function} else sys.executable
        command = list(map(str, [python, HERE / f"{side}.py", function, work, *arguments]))
        environment = os.environ | {
            "NVIDIA_TF32_OVERRIDE": "0",  # float32 against float32
            "OPENVINO_TELEMETRY_OPTOUT": "1",
        }
        self.name, self.started = f"{function} in {side}.py", time.perf_counter()
        self.log = tempfile.TemporaryFile("w+")  # noqa: SIM115
        pipes: dict[str, Any] = {
            "stdin": subprocess.PIPE,
            "stdout": subprocess.PIPE,
            "stderr": self.log,
        }
        self.process: Any = subprocess.Popen(command, env=environment, text=True, **pipes)

    def answer(self) -> Any:
        for line in self.process.stdout:
            if line.startswith(ANSWER):
                return json.loads(line.removeprefix(ANSWER))
        self.log.seek(0)
        sys.exit(f"{self.log.read()[-3000:]}\nError: {self.name} failed.")

    def ask(self, task: str, turn: int = 0) -> Results:
        time.sleep(0.1)  # for the threads of the one before it to stop spinning
        print(json.dumps([task, turn]), file=self.process.stdin, flush=True)
        return dict(self.answer())

    def finish(self) -> Results:
        """What its function returns, with the whole process's time and its peak memory."""
        self.process.stdin.close()
        returned = self.answer() or {}
        peak = os.wait4(self.process.pid, 0)[2].ru_maxrss * (
            1 if sys.platform == "darwin" else 1024
        )
        return {"whole": time.perf_counter() - self.started, "memory": peak, **returned}


def whole_runs(work: str, jobs: Mapping[str, Sequence[Any]], rounds: int) -> Results:
    """Each job is a side, a function and its arguments, and gets a new process in each round."""
    results = collections.defaultdict(list)
    for _ in range(rounds):
        for name, job in jobs.items():
            results[name].append(Process(work, *job).finish())
    return results


@contextlib.contextmanager
def waiting(
    work: str, jobs: Mapping[str, Sequence[Any]], results: Results
) -> Iterator[dict[str, Process]]:
    """Processes that do a task when asked. `results` gets their peak memory."""
    processes = {}
    for name, job in jobs.items():
        processes[name] = Process(work, *job)
        processes[name].answer()
    yield processes
    results["memory"] = {name: process.finish()["memory"] for name, process in processes.items()}


def in_turns(
    processes: Mapping[str, Process], tasks: Sequence[tuple[str, str]], rounds: int
) -> Results:
    """Each task is a process and what to ask of it. A round of warm-up comes first."""
    turns = [
        {f"{p} {task}": processes[p].ask(task, turn) for p, task in tasks}
        for turn in range(rounds + 1)
    ]
    return {name: [one[name] for one in turns[1:]] for name in turns[0]}
