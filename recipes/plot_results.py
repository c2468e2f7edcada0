"""Draws the table that opens docs/results.md: our scores against the paper's.

python recipes/plot_results.py docs/results.md docs/results.png
"""

import re
import sys
from pathlib import Path

from matplotlib.figure import Figure

# A task, the paper's score, and ours in bold.
ROW = re.compile(r"^\| ([^|]+) \| (dev|test) ([\d.]+) \| \*\*([\d.]+)\*\*", re.MULTILINE)


def draw(page: str) -> Figure:
    tasks, splits, papers, ours = zip(*ROW.findall(page), strict=True)
    figure = Figure(figsize=(8, 1 + 0.4 * len(tasks)), layout="constrained")
    axes = figure.subplots()
    axes.plot([*map(float, papers)], tasks, "o", mfc="none", ms=10, label="the paper")
    axes.plot([*map(float, ours)], tasks, "o", label="bertkit")
    axes.set_yticks(tasks, [f"{t} (the paper's: {s})" for t, s in zip(tasks, splits, strict=True)])
    axes.set(title="BERT-base", xlabel="score", ylim=(len(tasks) - 0.5, -0.5))
    axes.grid(alpha=0.3)
    figure.legend(loc="outside lower center", ncols=2)
    return figure


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    draw(Path(sys.argv[1]).read_text("utf-8")).savefig(sys.argv[2], dpi=100)
