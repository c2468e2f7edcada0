"""Times BERT-base's training step on JAX and in Transformers, on the batches that pack.py stored.

    KERAS_BACKEND=jax python benchmarks/gpu/compare.py output/gpu [--only=mrpc]

Each side has a process of its own. They compile at the same time, and then take turns.
"""

import argparse
import contextlib
import importlib
import multiprocessing
import statistics
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

TASKS = {"mrpc": "MRPC", "pretraining": "Pre-training at length 128"}
SIDES = "jax_step", "peer_step"
LAYERS, HIDDEN, VOCABULARY = 12, 768, 30522
ON_A_CPU = np.s_[:3, :32]  # the steps and the rows that it gets
_passes: list[Callable[[], object]] = []  # in a side's process


def prepare(side: str, batches: dict[str, np.ndarray]) -> float:
    """Returns the seconds of the first pass, which compiles."""
    _passes.append(importlib.import_module(side).one_pass(batches))
    return timed(_passes[0])


def time_a_pass() -> float:
    return timed(_passes[0])


def timed(function: Callable[[], object]) -> float:
    began = time.perf_counter()
    function()
    return time.perf_counter() - began


def device() -> tuple[str, float]:
    """Returns the device's name, and its operations a second in a large bfloat16 matmul."""
    jax = importlib.import_module("jax")
    size = 2048 if jax.default_backend() == "cpu" else 8192
    x = jax.random.normal(jax.random.key(0), (size, size), "bfloat16")
    seconds = min(timed(lambda: (x @ x).block_until_ready()) for _ in range(10))
    return jax.devices()[0].device_kind, 2 * size**3 / seconds


def operations(batches: dict[str, np.ndarray]) -> float:
    """Counts the matmuls of all steps, forward and backward, for real tokens only.

    The last layer computes only the positions that a head reads.
    """
    lengths = batches["input_mask"].sum(-1).astype(float)
    masked = (batches.get("masked_lm_weights", np.zeros((1, 1, 1))) > 0).sum(-1)

    def layer(queries: np.ndarray) -> float:
        of_queries = queries * (10 * HIDDEN**2 + 2 * HIDDEN * lengths)
        return float(np.sum(of_queries + 2 * HIDDEN**2 * lengths))

    words = float(masked.sum()) * HIDDEN * (HIDDEN + VOCABULARY)
    return 6 * ((LAYERS - 1) * layer(lengths) + layer(masked + 1) + words)


def compare(batches: dict[str, np.ndarray], rounds: int, rate: float) -> list[str]:
    with contextlib.ExitStack() as stack:
        processes = [stack.enter_context(new_process()) for _ in SIDES]
        pairs = zip(processes, SIDES, strict=True)
        starts = [process.submit(prepare, side, batches) for process, side in pairs]
        first = [f"{start.result():.0f} s" for start in starts]
        seconds = np.array(
            [[process.submit(time_a_pass).result() for process in processes] for _ in range(rounds)]
        )
    steps, rows = batches["input_ids"].shape[:2]
    ours, theirs = np.median(seconds, 0)
    return [
        f"{steps} × {rows}",
        *(f"{1000 * of_pass / steps:,.1f} ms" for of_pass in (ours, theirs)),
        f"{statistics.median(seconds[:, 1] / seconds[:, 0]):.2f}×",
        f"{operations(batches) / ours / rate:.0%}",
        ", ".join(first),
    ]


def new_process() -> ProcessPoolExecutor:
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only", choices=TASKS)
    parser.add_argument("--rounds", type=int, default=3)
    given = parser.parse_args()
    with new_process() as process:  # which gives the device's memory back
        name, rate = process.submit(device).result()
    print(f"On {name}, whose bfloat16 matmuls make {rate / 1e12:.2f} TFLOP/s:\n")
    print("| Task | Steps × rows | bertkit | Transformers | Speed-up | Of that rate | First pass |")
    print("| --- " * 7 + "|")
    for task in [given.only] if given.only else TASKS:
        stored = np.load(given.folder / f"{task}.npz").items()
        batches = {n: value[ON_A_CPU] if name == "cpu" else value for n, value in stored}
        print(f"| {' | '.join([TASKS[task], *compare(batches, given.rounds, rate)])} |")


if __name__ == "__main__":
    main()
