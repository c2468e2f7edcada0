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


def replay(path: Path, results: Path) -> None:
    folder, job = path.parent, json.loads(path.read_text("utf-8"))

    def load(references: Values) -> Values:
        return {name: jax.device_put(store.get(folder, own)) for name, own in references.items()}

    def call(name: str) -> Values:
        program = job["programs"][name]
        outputs = compiled(folder, program["text"])[0].execute(
            [values[n] for n in program["inputs"]]
        )
        values.update(found := dict(zip(program["outputs"], outputs, strict=True)))
        return found

    def step(index: int) -> Values:
        own = index % len(layouts)
        values.update(take(rows, order, index) | layouts[own])
        for name in ("prepare", job["by_step"][own]["program"], "update"):
            call(name)
        return {n.removeprefix("term "): v for n, v in values.items() if n.startswith("term ")}

    def timed(index: int) -> float:
        began = time.perf_counter()
        jax.block_until_ready(step(index))  # as the trainer does, to read the loss
        return time.perf_counter() - began

    values, rows, (order,) = (
        load(job["state"]),
        load(job["rows"]),
        load({"": job["order"]}).values(),
    )
    layouts, began = [load(own["layout"]) for own in job["by_step"]], time.perf_counter()
    terms = jax.device_get([step(index) for index in range(len(order))])
    report: Values = {
        "device": jax.devices()[0].device_kind,
        "terms": {name: [float(own[name]) for own in terms] for name in terms[0]},
        "seconds": time.perf_counter() - began,
        "compiling": {n: compiled(folder, p["text"])[1] for n, p in job["programs"].items()},
    }
    if job["is_timed"]:
        seconds = [[*map(timed, range(len(order)))] for _ in range(TIMED_PASSES)]
        report["ms a step"] = (np.mean(seconds, 1) * 1000).tolist()
    else:
        kept = {name: value for name, value in values.items() if name.startswith("weight ")}
        if "dev" in job:
            dev, size, parts = load(job["dev"]), job["dev_batch_size"], []
            count = len(dev["input_ids"])
            turns = jax.device_put(np.arange(count + -count % size).reshape(-1, size) % count)
            for index in range(len(turns)):
                values.update(take(dev, turns, index))
                parts.append(call("predict"))
            kept = {n: np.concatenate([part[n] for part in parts])[:count] for n in parts[0]}
        narrow: Values = {name: np.asarray(value, np.float16) for name, value in kept.items()}
        np.savez_compressed(results / f"{path.stem}.npz", step=values["step"], **narrow)
    for name, expected in (job["on the CPU"][0] if "on the CPU" in job else {}).items():
        if name in report["terms"]:
            expected = [own[name] for own in job["on the CPU"]]
            error = np.abs(np.divide(report["terms"][name], expected) - 1).max()
            report[f"{name}, most relative difference from the CPU's"] = error
    report |= {"whole run": job.get("whole run")}
    (results / path.name).write_text(json.dumps(report), "utf-8")
    last = {name: round(np.mean(own[-100:]), 4) for name, own in report.pop("terms").items()}
    print(
        path.stem,
        json.loads(json.dumps(report | last), parse_float=lambda x: float(f"{float(x):.3g}")),
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", type=Path)
    parser.add_argument("results", type=Path)
    parser.add_argument("--at_once", type=int, default=1, help="more than 1 spoils the times")
    given = parser.parse_args()
    given.results.mkdir(parents=True, exist_ok=True)
    paths = sorted(given.jobs.glob("*.json"))
    programs = (json.loads(path.read_text("utf-8"))["programs"].values() for path in paths)
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        [
            *pool.map(
                functools.partial(compiled, given.jobs),
                {p["text"] for own in programs for p in own},
            )
        ]
    with ThreadPoolExecutor(given.at_once) as pool:
        [*pool.map(functools.partial(replay, results=given.results), paths)]


if __name__ == "__main__":
    main()
