"""Plots the held-out loss of the runs of efficiency.sh against time.

    python recipes/plot_efficiency.py output/efficiency docs/efficiency.png

Each language has a folder there, with a run for each recipe and budget, such as paper-40.
"""

import sys
from pathlib import Path

from matplotlib.figure import Figure

sys.path.insert(0, str(Path(__file__).parents[1]))

RECIPES = {"paper": "The paper's recipe", "efficient": "efficient.flags"}


def draw(folder: Path) -> Figure:
    from bertkit.cli.process import import_tensorflow

    import_tensorflow()
    from bertkit.storage.curves import read_curves

    runs = [path.parent for name in RECIPES for path in folder.glob(f"*/{name}-*/metrics.json")]
    if not (languages := sorted({run.parent for run in runs})):
        sys.exit(f"Error: {folder} has no finished run. Run recipes/efficiency.sh first.")
    figure = Figure(figsize=(6 * len(languages), 3.8), layout="constrained")
    panels = dict(zip(languages, figure.subplots(1, len(languages), squeeze=False)[0], strict=True))
    for run in runs:
        recipe, minutes = run.name.split("-")
        curve = dict(sorted(read_curves(str(run), "dev")["masked_lm_loss"].items()))
        times = [float(minutes) * step / max(curve) for step in curve]
        label = f"{RECIPES[recipe]}, {minutes} minutes"
        panels[run.parent].plot(times, [*curve.values()], ".-", label=label)
    for language, panel in panels.items():
        panel.set(title=language.name.title(), xlabel="minutes", ylabel="held-out masked-LM loss")
        panel.set_ylim(top=7)
        panel.grid(alpha=0.3)
        panel.legend()
    return figure


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    draw(Path(sys.argv[1])).savefig(sys.argv[2], dpi=100)
