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


def main(folder: Path, image: Path) -> None:
    from bertkit.training.folder import read_curves

    figure = Figure(figsize=(12, 3.8), layout="constrained")
    losses, *panels = figure.subplots(1, 1 + len(TASKS))
    for place, (name, (label, loss)) in enumerate(OBJECTIVES.items()):
        if loss:
            read(folder / name / "pretrained" / "metrics.json")  # so it has finished
            curve = read_curves(str(folder / name / "pretrained"), "dev")[loss]
            losses.plot(list(curve), list(curve.values()), "o-", label=" ".join(label.split()))
        for panel, (task, (_, metric)) in zip(panels, TASKS.items(), strict=True):
            runs = read(folder / name / task / "sweep.json")["runs"].values()
            scores = [each["metrics"][metric] for each in runs if each["metrics"]]
            panel.plot([place] * len(scores), scores, "o", c=f"C{place}", alpha=0.7)
            panel.hlines(statistics.mean(scores), place - 0.25, place + 0.25, f"C{place}")

    losses.set(title="Held-out loss of each word task", xlabel="pre-training step")
    losses.legend()
    for panel, (title, _) in zip(panels, TASKS.values(), strict=True):
        panel.set_title(f"{title}: seeds and mean")
        panel.set_xticks(range(len(OBJECTIVES)), [label for label, _ in OBJECTIVES.values()])
    for axes in figure.axes:
        axes.grid(alpha=0.3, axis="y")
    figure.savefig(image, dpi=100)


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    main(*map(Path, sys.argv[1:]))
