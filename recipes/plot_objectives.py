"""Plots the comparison of pre-training objectives whose commands are in docs/results.md.

    python recipes/plot_objectives.py output/objectives objectives.png

The folder has one for each objective, which holds the run `pretrained` and a sweep for each task.
"""

import json
import statistics
import sys
from pathlib import Path

from matplotlib.figure import Figure

sys.path.insert(0, str(Path(__file__).parents[1]))

OBJECTIVES = {  # folder: label, and the loss of its word task
    "nsp": ("Masked LM\nand NSP", "masked_lm_loss"),
    "no_nsp": ("Masked LM", "masked_lm_loss"),
    "ltr": ("Left to right", "next_token_loss"),
    "none": ("Not\npre-trained", ""),
}
TASKS = {"sst2": ("SST-2 accuracy", "accuracy"), "wnut": ("WNUT-17 F1", "f1")}


def read(path: Path) -> dict:
    if not path.is_file():
        sys.exit(f"Error: there is no {path}. Finish the runs in docs/results.md first.")
    return json.loads(path.read_text("utf-8"))


def read_scores(path: Path, metric: str) -> list[float]:
    runs = read(path)["runs"]
    if unscored := [name for name, run in runs.items() if not run["metrics"]]:
        sys.exit(f"Error: {unscored[0]} has no score in {path}. Rerun that sweep first.")
    return [run["metrics"][metric] for run in runs.values()]


def draw(folder: Path) -> Figure:
    from bertkit.cli.process import import_tensorflow

    import_tensorflow()
    from bertkit.training.folder import read_curves

    figure = Figure(figsize=(12, 3.8), layout="constrained")
    losses, *panels = figure.subplots(1, 1 + len(TASKS))
    for place, (name, (label, loss)) in enumerate(OBJECTIVES.items()):
        if loss:
            read(folder / name / "pretrained" / "metrics.json")  # so it has finished
            curve = read_curves(str(folder / name / "pretrained"), "dev")[loss]
            losses.plot(list(curve), list(curve.values()), "o-", label=" ".join(label.split()))
        for panel, (task, (_, metric)) in zip(panels, TASKS.items(), strict=True):
            scores = read_scores(folder / name / task / "sweep.json", metric)
            panel.plot([place] * len(scores), scores, "o", c=f"C{place}", alpha=0.7)
            panel.hlines(statistics.mean(scores), place - 0.25, place + 0.25, f"C{place}")

    losses.set(title="Held-out loss of each word task", xlabel="pre-training step")
    losses.legend()
    for panel, (title, _) in zip(panels, TASKS.values(), strict=True):
        panel.set_title(f"{title}: seeds and mean")
        panel.set_xticks(range(len(OBJECTIVES)), [label for label, _ in OBJECTIVES.values()])
    for axes in figure.axes:
        axes.grid(alpha=0.3, axis="y")
    return figure


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    draw(Path(sys.argv[1])).savefig(sys.argv[2], dpi=100)
