"""Runs the jobs of lower.py in JAX's runtime, on a GPU if there is one.

    python benchmarks/gpu/replay.py jobs results [--at_once=4]

JAX only compiles and launches them: the programs are TensorFlow's. Each job leaves NAME.json, with
its losses and times. A whole run also leaves NAME.npz, with its dev set's outputs or else its
weights, in float16.
"""

import argparse
import functools
import json
import os
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import jax
import numpy as np
import store
from jax.extend import backend

jax.config.update("jax_enable_x64", True)  # the step and dropout's seeds are int64
TIMED_PASSES = 10
Values = dict[str, Any]


@functools.cache
def compiled(folder: Path, text: str) -> tuple[Any, float]:
    """The executable, and the seconds that it took."""
    began, client = time.perf_counter(), backend.get_backend()
    options = backend.get_compile_options(1, 1)
    executable = client.compile_and_load(
        store.get_bytes(folder, text), client.devices()[:1], options
    )
    return executable, time.perf_counter() - began


@jax.jit
def take(rows: Values, order: Any, step: Any) -> Values:
    return {name: value[order[step]] for name, value in rows.items()}


class Replay:
    """One job on the device. Its programs read and write `values`, by name."""

    def __init__(self, path: Path) -> None:
        self.folder, self.job = path.parent, json.loads(path.read_text("utf-8"))
        self.values, self.rows = self.load(self.job["state"]), self.load(self.job["rows"])
        self.order = jax.device_put(store.get(self.folder, self.job["order"]))
        self.layouts = [self.load(step["layout"]) for step in self.job["by_step"]]

    def load(self, references: Values) -> Values:
        return {
            name: jax.device_put(store.get(self.folder, reference))
            for name, reference in references.items()
        }

    def call(self, name: str) -> Values:
        program = self.job["programs"][name]
        executable, _ = compiled(self.folder, program["text"])
        arrays = executable.execute([self.values[key] for key in program["inputs"]])
        outputs = dict(zip(program["outputs"], arrays, strict=True))
        self.values.update(outputs)
        return outputs

    def step(self, index: int) -> Values:
        """Makes one update, and returns the terms of its loss."""
        layout = index % len(self.layouts)
        self.values.update(take(self.rows, self.order, index) | self.layouts[layout])
        for name in ("prepare", self.job["by_step"][layout]["program"], "update"):
            self.call(name)
        return {n.removeprefix("term "): v for n, v in self.values.items() if n.startswith("term ")}

    def mean_step_seconds(self) -> float:
        began = time.perf_counter()
        for index in range(len(self.order)):
            jax.block_until_ready(self.step(index))  # as the trainer does, to read the loss
        return (time.perf_counter() - began) / len(self.order)

    def dev_outputs(self) -> Values:
        dev, size = self.load(self.job["dev"]), self.job["dev_batch_size"]
        count, parts = len(dev["input_ids"]), []
        batches = jax.device_put(np.arange(count + -count % size).reshape(-1, size) % count)
        for index in range(len(batches)):
            self.values.update(take(dev, batches, index))
            parts.append(self.call("predict"))
        return {name: np.concatenate([part[name] for part in parts])[:count] for name in parts[0]}

    def save(self, path: Path) -> None:
        """Writes the dev set's outputs, or else the weights, in float16."""
        if "dev" in self.job:
            arrays = self.dev_outputs()
        else:
            arrays = {n: value for n, value in self.values.items() if n.startswith("weight ")}
        halves: Values = {name: np.asarray(value, np.float16) for name, value in arrays.items()}
        np.savez_compressed(path, step=self.values["step"], **halves)


def differences(terms: Values, on_cpu: list[Values]) -> Values:
    """Returns the largest relative difference of each term from its value on the CPU."""
    largest = {}
    for name in terms.keys() & on_cpu[0].keys():
        ratios = np.divide(terms[name], [step[name] for step in on_cpu])
        largest[f"{name}, most relative difference from the CPU's"] = np.abs(ratios - 1).max()
    return largest


def replay(path: Path, results: Path) -> None:
    run = Replay(path)
    began = time.perf_counter()
    job, steps = run.job, jax.device_get([run.step(index) for index in range(len(run.order))])
    terms = {name: [float(step[name]) for step in steps] for name in steps[0]}
    report: Values = {
        "device": jax.devices()[0].device_kind,
        "seconds": time.perf_counter() - began,
        "compiling": {n: compiled(run.folder, p["text"])[1] for n, p in job["programs"].items()},
        "whole run": job.get("whole run"),
    }
    if job["is_timed"]:
        report["ms a step"] = [1000 * run.mean_step_seconds() for _ in range(TIMED_PASSES)]
    else:
        run.save(results / f"{path.stem}.npz")
    if "on the CPU" in job:
        report |= differences(terms, job["on the CPU"])
    (results / path.name).write_text(json.dumps(report | {"terms": terms}), "utf-8")
    last = {name: round(np.mean(series[-100:]), 4) for name, series in terms.items()}
    rounded = json.loads(json.dumps(report | last), parse_float=lambda x: float(f"{float(x):.3g}"))
    print(path.stem, rounded, flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", type=Path)
    parser.add_argument("results", type=Path)
    parser.add_argument("--at_once", type=int, default=1, help="more than 1 spoils the times")
    given = parser.parse_args()
    given.results.mkdir(parents=True, exist_ok=True)
    paths = sorted(given.jobs.glob("*.json"))
    programs = (json.loads(path.read_text("utf-8"))["programs"].values() for path in paths)
    texts = {program["text"] for of_job in programs for program in of_job}
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        [*pool.map(functools.partial(compiled, given.jobs), texts)]
    with ThreadPoolExecutor(given.at_once) as pool:
        [*pool.map(functools.partial(replay, results=given.results), paths)]


if __name__ == "__main__":
    main()
