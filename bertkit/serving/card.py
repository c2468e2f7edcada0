"""The model card, model/README.md.

It may be published, so it names no file or folder. The names of labels and columns in it are always
code, never markup.
"""

import json
import re
from collections.abc import Mapping
from typing import Any

from ..flags.fields import PATH_ENDINGS
from ..modeling.checkpoints import hub
from ..scoring.label_kinds import is_reranked
from .signatures import kind_of

NAME = "README.md"
# What it does, Hugging Face's name for that, and a call.
KINDS = {
    "BertClassifier": ("classifies texts", "text-classification", '"Some text."'),
    "BertTokenClassifier": ("finds named entities", "token-classification", '"Ann lives in Hue."'),
    "BertSpanLabeler": ("answers questions", "question-answering", '"Who?", "It was Ann."'),
    "BertMultipleChoice": ("chooses among endings", None, '"She sat down and", ["ate.", "flew."]'),
    "BertPretrainer": ("is pre-trained, and fills masks", "fill-mask", '"Some [MASK] text."'),
    "BertModel": ("encodes texts", "feature-extraction", '"Some text."'),
    "BertEmbedder": ("gives each text one vector", "sentence-similarity", '["Some text."]'),
    "Head": ("has a head of its own", None, '"Some text."'),
}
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
    model: Any,
    settings: Mapping[str, Any],
    run: Mapping[str, Any],
    defaults: Mapping[str, Any],
    scores: Mapping[str, Mapping[str, float]],
) -> str:
    """`run` is run.json, `defaults` are those of the options that shape a model, and `scores` are
    by the name of the set."""
    options, config, kind = run["options"], model.config, kind_of(model)
    does, pipeline, call = KINDS[kind]
    labels = getattr(model, "labels", ())
    if kind == "BertClassifier":
        does = (
            "gives a text any number of labels"
            if model.multi_label
            else does
            if labels[1:]
            else "scores texts"
        )
    call = "(" + call + (', "Another."' if settings.get("pairs") else "") + ")"
    if kind == "BertEmbedder":
        call = f".encode{call}"
    elif is_reranked(settings):
        does, pipeline, call = (
            "reranks passages",
            "text-ranking",
            '.rank("Who?", ["It was Ann.", "No."])',
        )
    base = options.get("init_checkpoint") or options.get("resume_from")
    is_public = bool(base and run.get("revision") and hub.NAME.fullmatch(base))
    front = {"pipeline_tag": pipeline, "base_model": is_public and base.partition("@")[0]}
    origin = "a local checkpoint" if base else "random weights"
    origin = f"{code(base)}, at commit {code(run['revision'][:12])}" if is_public else origin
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
        f'model = bertkit.load("{"../saved_model" if kind == "Head" else "."}")  # in this folder',
        f"print(model{call})\n```",
        *_notes(settings),
    ]
    if len(labels) > 1 or getattr(model, "multi_label", False):
        over = [f" (over {t:.3g})" for t in settings.get("thresholds", ())] or [""] * len(labels)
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


def _notes(settings: Mapping[str, Any]) -> list[str]:
    notes = []
    if columns := settings.get("text_columns"):
        notes += [f"Its text is {', '.join(map(code, columns))}, joined with spaces."]
    if settings.get("long_texts", "head") != "head":
        how = "in windows" if settings["long_texts"] == "windows" else "at its start and its end"
        notes += [
            f"It reads a text of over {settings['max_seq_length']} tokens {how}. Transformers does "
            "not, and so agrees only on texts that fit."
        ]
    if "temperature" in settings:
        notes += [
            f"A temperature of {settings['temperature']:.3f} from the dev set is in its weights."
        ]
    if "thresholds" in settings:
        notes += [
            "Its thresholds were chosen on the dev set, whose scores are therefore optimistic. "
            "Transformers gives the same probabilities, but does not apply them."
        ]
    return [f"\n{note}" for note in notes]
