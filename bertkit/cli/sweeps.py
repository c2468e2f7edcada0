"""Compares the runs of a sweep: picks the best, and makes a table and a plot."""

import dataclasses
import io
import os
import statistics
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from ..data.io import files
from ..display.reporting import log
from ..errors import UsageError, flag
from ..storage.curves import read_curves
from ..training.monitoring import goodness

SMOOTHED_POINTS = 40  # the training loss is averaged down to this many points


@dataclasses.dataclass
class Run:
    rate: float
    seed: int
    folder: str
    metrics: dict[str, float] | None = None
    failure: str | None = None
    start: str = ""  # the starting checkpoint, if the sweep compares several

    @property
    def group(self) -> tuple[str, float]:
        """Identifies the runs that differ from this one only by their seed."""
        return self.start, self.rate


def _run_info(run: Run) -> Any:
    return files.read_json(os.path.join(run.folder, "run.json"))


def warn_of_other_data(runs: Sequence[Run]) -> None:
    # The checksum covers token ids, so it is comparable only between runs of the same checkpoint.
    checksums = {(run.start, _run_info(run)["data_checksum"]) for run in runs if run.metrics}
    if len(checksums) > len({start for start, _ in checksums}):
        log.warning(
            f"These runs were not all trained on the same data. Use {flag('overwrite')} to start "
            "the sweep again."
        )


def choose_metric(finished: Run, given: str | None) -> str:
    assert finished.metrics
    metric = given or _run_info(finished)["best_by"]
    if metric not in finished.metrics:
        raise UsageError(
            f"{flag('metric')} is {metric}, but this task has {', '.join(finished.metrics)}. Rerun "
            "with one of those. The finished runs are kept."
        )
    return metric


def best(runs: Sequence[Run], metric: str) -> Run:
    return max(runs, key=lambda run: goodness(run.metrics, metric) if run.metrics else -np.inf)


def table(runs: Sequence[Run], metric: str) -> str:
    """Returns a Markdown table with a row for each checkpoint and rate, and a column per seed."""
    seeds = list(dict.fromkeys(run.seed for run in runs))
    rows = [["Learning rate", f"Mean {metric}", "Deviation", *(f"Seed {seed}" for seed in seeds)]]
    if runs[0].start:
        rows[0].insert(0, "Checkpoint")
    for group in dict.fromkeys(run.group for run in runs):
        rows.append(_table_row([run for run in runs if run.group == group], metric))
    lines = _markdown_lines(rows)

    winner = best(runs, metric)
    assert winner.metrics
    lines += ["", f"The best run is {winner.folder}, with {metric} {winner.metrics[metric]:.4f}."]
    lines += [f"\n{run.folder} failed. {run.failure}" for run in runs if run.failure]
    return "\n".join(lines) + "\n"


def _table_row(group: Sequence[Run], metric: str) -> list[str]:
    scores = [run.metrics[metric] for run in group if run.metrics]
    mean = f"{statistics.mean(scores):.4f}" if scores else ""
    deviation = f"{statistics.stdev(scores):.4f}" if len(scores) > 1 else ""
    by_seed = [f"{run.metrics[metric]:.4f}" if run.metrics else "failed" for run in group]
    start, rate = group[0].group
    cells = [f"{rate:g}", mean, deviation, *by_seed]
    return [f"`{start}`", *cells] if start else cells


def _markdown_lines(rows: list[list[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    rule = ["-" * width for width in widths]
    return [f"| {' | '.join(map(str.ljust, row, widths))} |" for row in [rows[0], rule, *rows[1:]]]


def plot(runs: Sequence[Run], metric: str) -> bytes:
    """Returns a PNG of each run's training loss and dev score. A group's runs share a colour."""
    figure = Figure(figsize=(11, 4.2), layout="constrained")
    train, dev = figure.subplots(1, 2, sharex=True)
    groups, lines = list(dict.fromkeys(run.group for run in runs)), {}
    for run in runs:
        if not run.metrics:
            continue
        colour = f"C{groups.index(run.group)}"
        label = f"{run.rate:g}"
        if run.start:
            label += f", {run.start[-40:]}".replace("$", r"\$")
        if losses := sorted(read_curves(run.folder, "train").get("loss", {}).items()):
            parts = np.array_split(losses, min(len(losses), SMOOTHED_POINTS))
            train.plot(*np.transpose([part.mean(0) for part in parts]), c=colour, lw=1.2)
        if scores := sorted(read_curves(run.folder, "dev").get(metric, {}).items()):
            (lines[label],) = dev.plot(*np.transpose(scores), "o-", c=colour, lw=1.2)
    train.set(title="Training loss", xlabel="step")
    dev.set(title=f"Dev {metric}", xlabel="step")
    for axes in (train, dev):
        axes.grid(alpha=0.3)
    figure.legend(lines.values(), lines.keys(), title="Learning rate", loc="outside right upper")
    figure.savefig(image := io.BytesIO(), format="png", dpi=110)
    return image.getvalue()
