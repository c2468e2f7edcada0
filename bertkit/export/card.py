"""The model card, model/README.md.

The card may be published, so it contains no local paths. Names of labels and columns are always
formatted as code, so that they cannot inject markup.
"""

import json
import re
from collections.abc import Mapping, Sequence
from typing import Any

from ..display.reporting import as_cell
from ..interface import Task
from ..modeling.checkpoints import hub
from ..options.fields import PATH_ENDINGS

NAME = "README.md"
ALWAYS_SHOWN = (
    "learning_rate",
    "train_batch_size",
    "num_train_epochs",
    "num_train_steps",
    "max_seq_length",
    "seed",
)
MOST_LABELS = 200
HIDDEN_PATH = "…"


def code(text: object) -> str:
    """Formats any text as inline code in Markdown."""
    line = " ".join(str(text).split())
    fence = "`" * (max(map(len, re.findall("`+", line)), default=0) + 1)
    return f"{fence} {line} {fence}" if "`" in line else f"`{line}`"


def compose(
    task: Task,
    run: Mapping[str, Any],
    defaults: Mapping[str, Any],
    scores: Mapping[str, Mapping[str, float]],
) -> str:
    """Returns the card as Markdown.

    Args:
        task: The task, with its model and settings.
        run: The contents of run.json.
        defaults: The default of each option that affects the model.
        scores: The scores on each data set, by the name of the set.
    """
    card, model = task.card(), task.model
    path = "." if model.is_stock() else "../saved_model"
    lines = [
        *_metadata(card.pipeline, _hub_model(run), model.config.family),
        f"\n# A BERT that {card.does}\n",
        _summary(task, run),
        "\n## Use\n",
        "```python\nimport bertkit",
        f'model = bertkit.load("{path}")  # in this folder',
        f"print(model{card.call})\n```",
        *(f"\n{note}" for note in card.notes),
    ]
    labels = getattr(model, "labels", ())
    if len(labels) > 1 or getattr(model, "multi_label", False):
        lines += _labels_section(labels, card.thresholds)
    if scores:
        lines += _scores_section(scores)
    if run["options"]["do_train"]:
        lines += _options_section(run["options"], defaults)
    return "\n".join(lines) + "\n"


def _base_model(run: Mapping[str, Any]) -> str:
    return str(run["options"].get("init_checkpoint") or run["options"].get("resume_from") or "")


def _hub_model(run: Mapping[str, Any]) -> str:
    """Returns the base model's name if it came from Hugging Face, or an empty string."""
    base = _base_model(run)
    return base if run.get("revision") and hub.NAME.fullmatch(base) else ""


def _metadata(pipeline: str | None, hub_model: str, family: str) -> list[str]:
    """Returns the YAML header that Hugging Face reads."""
    fields = {"pipeline_tag": pipeline, "base_model": hub_model.partition("@")[0]}
    return [
        "---",
        *(f"{name}: {json.dumps(value)}" for name, value in fields.items() if value),
        f'tags: ["{family}", "bertkit"]',
        "---",
    ]


def _summary(task: Task, run: Mapping[str, Any]) -> str:
    if hub_model := _hub_model(run):
        origin = f"{code(hub_model)}, at commit {code(run['revision'][:12])}"
    else:
        origin = "a local checkpoint" if _base_model(run) else "random weights"
    action = "exported it"
    if run["options"]["do_train"]:
        action = f"trained it for {task.settings['step']:,} steps"
    if "examples" in run:
        action += f" on {run['examples']:,} examples"
    config = task.model.config
    return (
        f"The model has {config.num_hidden_layers} layers, a hidden size of {config.hidden_size}, "
        f"and {task.model.count_params():,} parameters. bertkit {action} from {origin}."
    )


def _labels_section(labels: Sequence[str], thresholds: Sequence[float]) -> list[str]:
    names = [code(label) for label in labels]
    if thresholds:
        pairs = zip(names, thresholds, strict=True)
        names = [f"{name} (over {threshold:.3g})" for name, threshold in pairs]
    if len(names) > MOST_LABELS:
        names[MOST_LABELS:] = ["…"]
    return ["\n## Labels\n", ", ".join(names)]


def _scores_section(scores: Mapping[str, Mapping[str, float]]) -> list[str]:
    names = dict.fromkeys(name for column in scores.values() for name in column if ":" not in name)
    lines = ["\n## Scores\n", f"| | {' | '.join(scores)} |", "| --- " * (len(scores) + 1) + "|"]
    for name in names:
        cells = (as_cell(column.get(name, "")) for column in scores.values())
        lines.append(f"| {name} | {' | '.join(cells)} |")
    if "also_in_training" in names:
        lines.append("\n`also_in_training` counts the rows that are also in the training set.")
    return lines


def _options_section(values: Mapping[str, Any], defaults: Mapping[str, Any]) -> list[str]:
    lines = ["\n## Options\n"]
    for name, default in defaults.items():
        value = values.get(name, default)
        if name in ("init_checkpoint", "resume_from") or (name == "regression" and not value):
            continue
        if value != default or name in ALWAYS_SHOWN:
            shown = HIDDEN_PATH if name.endswith(PATH_ENDINGS) else value
            lines.append(f"- {code(f'--{name}={shown}')}")
    return lines
