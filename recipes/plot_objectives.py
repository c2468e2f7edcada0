"""Plots the comparison of pre-training objectives that objectives.sh runs.

    python recipes/plot_objectives.py output/objectives objectives.png [TASK ...]

The folder has one for each objective, which holds the run `pretrained`, its first phase `short` if
it had one, and for each task a sweep or the runs `seed-N`. With no TASK, all that it has are drawn.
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
    "ltr_bilstm": ("the same,\n+ BiLSTM", ""),
    "none": ("Not\npre-trained", ""),
}
TASKS = {
    "conll": ("CoNLL-2003 F1", "f1"),
    "squad": ("SQuAD F1", "f1"),
    "sst2": ("SST-2 accuracy", "accuracy"),
    "wnut": ("WNUT-17 F1", "f1"),
}


def read(path: Path) -> dict:
    if not path.is_file():
        sys.exit(f"Error: there is no {path}. Finish the runs in docs/results.md first.")
    return json.loads(path.read_text("utf-8"))


def read_scores(path: Path, metric: str) -> list[float]:
    if not path.exists() and (seeds := sorted(path.parent.glob("seed-*"))):
        return [read(seed / "metrics.json")[metric] for seed in seeds]
    runs = read(path)["runs"]
    if unscored := [name for name, run in runs.items() if not run["metrics"]]:
        sys.exit(f"Error: {unscored[0]} has no score in {path}. Rerun that sweep first.")
    return [run["metrics"][metric] for run in runs.values()]


def draw(folder: Path, *chosen: str) -> Figure:
    if unknown := [task for task in chosen if task not in TASKS]:
        sys.exit(f"Error: there is no task {unknown[0]}. Choose from {', '.join(TASKS)}.")
    from bertkit.cli.process import import_tensorflow

    import_tensorflow()
    from bertkit.storage.curves import read_curves

    curves = {}
    for name, (_, loss) in OBJECTIVES.items():
        if loss:
            read(folder / name / "pretrained" / "metrics.json")  # so it has finished
            curves[name] = {
                step: value
                for phase in ("short", "pretrained")
                if (run := folder / name / phase).exists()
                for step, value in read_curves(str(run), "dev").get(loss, {}).items()
            }
    rows = {name: label for name, (label, _) in OBJECTIVES.items()}
    if not (folder / "ltr_bilstm").exists():  # the one row that a comparison may lack
        del rows["ltr_bilstm"]
    found = [task for task in TASKS if any(folder.glob(f"*/{task}"))]
    tasks = {task: TASKS[task] for task in chosen or found or TASKS}

    figure = Figure(figsize=(12, 3.8), layout="constrained")
    panels = [*figure.subplots(1, all(curves.values()) + len(tasks), squeeze=False)[0]]
    if all(curves.values()):
        losses = panels.pop(0)
        for name, curve in curves.items():
            losses.plot([*curve], [*curve.values()], "o-", label=" ".join(rows[name].split()))
        losses.set(title="Held-out loss of each word task", xlabel="pre-training step")
        losses.legend()
    for panel, (task, (title, metric)) in zip(panels, tasks.items(), strict=True):
        for place, name in enumerate(rows):
            scores = read_scores(folder / name / task / "sweep.json", metric)
            panel.plot([place] * len(scores), scores, "o", c=f"C{place}", alpha=0.7)
            panel.hlines(statistics.mean(scores), place - 0.25, place + 0.25, f"C{place}")
        panel.set_title(f"{title}: seeds and mean")
        panel.set_xticks(range(len(rows)), rows.values())
    for axes in figure.axes:
        axes.grid(alpha=0.3, axis="y")
    return figure


if __name__ == "__main__":
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    draw(Path(sys.argv[1]), *sys.argv[3:]).savefig(sys.argv[2], dpi=100)
