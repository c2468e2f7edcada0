"""The model card, model/README.md.

It may be published, so it names no file or folder. The names of labels and columns in it are always
code, never markup.
"""

import json
import re
from collections.abc import Mapping
from typing import Any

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
A_PATH = "…"


def code(text: object) -> str:
    line = " ".join(str(text).split())
    fence = "`" * (max(map(len, re.findall("`+", line)), default=0) + 1)
    return f"{fence} {line} {fence}" if "`" in line else f"`{line}`"


def compose(
    task: Task,
    run: Mapping[str, Any],
    defaults: Mapping[str, Any],
    scores: Mapping[str, Mapping[str, float]],
) -> str:
    """`run` is run.json, `defaults` are those of the options that shape a model, and `scores` are
    by the name of the set."""
    options, model, settings = run["options"], task.model, task.settings
    does, call, pipeline, notes, thresholds = task.card()
    config, labels = model.config, getattr(model, "labels", ())
    base = options.get("init_checkpoint") or options.get("resume_from")
    is_public = bool(base and run.get("revision") and hub.NAME.fullmatch(base))
    front = {"pipeline_tag": pipeline, "base_model": is_public and base.partition("@")[0]}
    origin = "a local checkpoint" if base else "random weights"
    origin = f"{code(base)}, at commit {code(run['revision'][:12])}" if is_public else origin
    path = "." if model.is_stock() else "../saved_model"
    lines = [
        "---",
        *(f"{name}: {json.dumps(value)}" for name, value in front.items() if value),
        f'tags: ["{config.family}", "bertkit"]',
        "---",
        f"\n# A BERT that {does}\n",
        f"It has {config.num_hidden_layers} layers, {config.hidden_size} wide, and "
        f"{model.count_params():,} parameters. bertkit "
        + (f"trained it for {settings['step']:,} steps" if options["do_train"] else "exported it")
        + (f" on {run.get('examples', 0):,} examples" if "examples" in run else "")
        + f" from {origin}.",
        "\n## Use\n",
        "```python\nimport bertkit",
        f'model = bertkit.load("{path}")  # in this folder',
        f"print(model{call})\n```",
        *(f"\n{note}" for note in notes),
    ]
    if len(labels) > 1 or getattr(model, "multi_label", False):
        over = [f" (over {t:.3g})" for t in thresholds] or [""] * len(labels)
        shown = [code(label) + limit for label, limit in zip(labels, over, strict=True)]
        lines += [
            "\n## Labels\n",
            ", ".join(shown[:MOST_LABELS]) + (", …" if len(shown) > MOST_LABELS else ""),
        ]
    if scores:
        names = dict.fromkeys(name for own in scores.values() for name in own if ":" not in name)
        lines += [
            "\n## Scores\n",
            f"| | {' | '.join(scores)} |",
            "| --- " * (len(scores) + 1) + "|",
        ]
        for name in names:
            values = (own.get(name, "") for own in scores.values())
            cells = (f"{value:.4f}" if isinstance(value, float) else str(value) for value in values)
            lines += [f"| {name} | {' | '.join(cells)} |"]
        if "also_in_training" in names:
            lines += ["\n`also_in_training` counts the rows of a set that were also trained on."]
    if options["do_train"]:
        lines += ["\n## Options\n"] + [
            f"- {code(f'--{name}={A_PATH if name.endswith(PATH_ENDINGS) else value}')}"
            for name, default in defaults.items()
            if (value := options.get(name, default)) != default or name in ALWAYS_SHOWN
            if name not in ("init_checkpoint", "resume_from") and (value or name != "regression")
        ]
    return "\n".join(lines) + "\n"
