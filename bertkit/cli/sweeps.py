"""The runs of a sweep, compared: the best, a table and a plot."""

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
from ..errors import UsageError
from ..training.folder import read_curves
from ..training.loop import goodness

SMOOTHED_POINTS = 40  # on a curve of the training loss


@dataclasses.dataclass
class Run:
    rate: float
    seed: int
    folder: str
    metrics: dict[str, float] | None = None
    failure: str | None = None
    start: str = ""  # its checkpoint, in a sweep over several

    @property
    def group(self) -> tuple[str, float]:
        """What it has in common with the runs of other seeds."""
        return self.start, self.rate


def _run_info(run: Run) -> Any:
    return files.read_json(os.path.join(run.folder, "run.json"))


def warn_of_other_data(runs: Sequence[Run]) -> None:
    # The checksum is of the ids, and each checkpoint may have a vocabulary of its own.
    found = {(t.start, _run_info(t)["data_checksum"]) for t in runs if t.metrics}
    if len(found) > len(dict(found)):
        log.warning("These runs were not all trained on the same data. --overwrite starts again.")


def choose_metric(finished: Run, given: str | None) -> str:
    assert finished.metrics
    metric = given or _run_info(finished)["best_by"]
    if metric not in finished.metrics:
        raise UsageError(
            f"--metric is {metric}, but this task has {', '.join(finished.metrics)}. Rerun with "
            "one of those: the finished runs are kept."
        )
    return metric


def best(runs: Sequence[Run], metric: str) -> Run:
    return max(runs, key=lambda t: goodness(t.metrics, metric) if t.metrics else -np.inf)


def table(runs: Sequence[Run], metric: str) -> str:
    """Markdown: a row for each checkpoint and rate, with the mean and deviation of its seeds."""
    seeds = list(dict.fromkeys(run.seed for run in runs))
    rows = [["Learning rate", f"Mean {metric}", "Deviation", *(f"Seed {seed}" for seed in seeds)]]
    if runs[0].start:
        rows[0].insert(0, "Checkpoint")
    for start, rate in dict.fromkeys(run.group for run in runs):
        own = [run.metrics for run in runs if run.group == (start, rate)]
        scores = [metrics[metric] for metrics in own if metrics]
        mean = f"{statistics.mean(scores):.4f}" if scores else ""
        deviation = f"{statistics.stdev(scores):.4f}" if len(scores) > 1 else ""
        each = [f"{metrics[metric]:.4f}" if metrics else "failed" for metrics in own]
        rows.append([*([f"`{start}`"] if start else []), f"{rate:g}", mean, deviation, *each])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    rows.insert(1, ["-" * width for width in widths])
    lines = [f"| {' | '.join(map(str.ljust, row, widths))} |" for row in rows]

    winner = best(runs, metric)
    assert winner.metrics
    lines += ["", f"The best run is {winner.folder}, with {metric} {winner.metrics[metric]:.4f}."]
    lines += [f"\n{run.folder} failed. {run.failure}" for run in runs if run.failure]
    return "\n".join(lines) + "\n"


def plot(runs: Sequence[Run], metric: str) -> bytes:
    """A PNG of the training loss and the dev score: a colour for each row, a line for each run."""
    figure = Figure(figsize=(11, 4.2), layout="constrained")
    train, dev = figure.subplots(1, 2, sharex=True)
    groups, lines = list(dict.fromkeys(run.group for run in runs)), {}
    for run in (run for run in runs if run.metrics):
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
