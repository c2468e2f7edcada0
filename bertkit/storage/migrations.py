"""Converts what earlier releases stored to today's form. No other module knows old formats."""

import os
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from ..data.features.entity_words import is_abbreviation
from ..data.io import files
from ..data.readers import repeats
from ..errors import flag
from .own_files import OwnFiles

# A value of --keep_head that only stored runs have: the head is kept if the labels are the same.
SAME_LABELS = "same_labels"
# For each kind of model: what a run did before these options existed.
EARLIER_OPTIONS: dict[str, dict[str, Any]] = {
    "BertClassifier": {
        "keep_head": SAME_LABELS,
        "holdout_method": "random",
        "learn_class_names": None,
        "retype_rows": None,
    },
    "BertTokenClassifier": {"keep_head": SAME_LABELS, "frozen_layers": None, "retype_rows": None},
    "BertEmbedder": {"holdout_method": "by_passage", "mined_negatives": None, "fall_back": False},
    "BertPretrainer": {"trim_pairs": True, "keep_repeats": True, "holdout_method": "any"},
}
# Before version 6 of output folders, punctuation made a text another text. A holdout method of that
# time has this suffix, so that its rows are found again.
EXACT, EARLIER_COPY_KEY = "_exact", repeats.bare
FIRST_FILES = [  # of an output folder that lists none
    *(
        f"{place}/{name}"
        for place in ("model", "checkpoints", "checkpoints/best")
        for name in ("config.json", "vocab.txt", "tokenizer_config.json")
    ),
    *("model/model.safetensors", "model/model-bertkit.safetensors"),
    *("saved_model/saved_model.pb", "saved_model/fingerprint.pb"),
    "saved_model/variables/variables.index",
    "saved_model/variables/variables.data-00000-of-00001",
    "saved_model/assets.extra/bertkit.json",
]


def run_info(info: dict[str, Any]) -> dict[str, Any]:
    """Converts run.json. An option that did not exist gets the value that the run behaved as."""
    earlier = {"recipe": "paper", **EARLIER_OPTIONS.get(info["model"], {})}
    info = info | {"options": earlier | info["options"]}
    if info["format_version"] < 6:
        info["options"] |= _before_version_6(info["model"], info["options"])
    if info["format_version"] == 1 and (schedule := _first_schedule(info)):
        info.setdefault("schedule", schedule | {"rewarming": []})
    return info


def _before_version_6(model: str, stored: Mapping[str, Any]) -> dict[str, Any]:
    """A classifier trained all its layers, and weighted its classes only if asked to."""
    method = stored.get("holdout_method") or ("by_query" if model == "BertEmbedder" else "")
    options_then: dict[str, Any] = {}
    if model in ("BertClassifier", "BertEmbedder") and method in ("stratified", "by_query"):
        options_then["holdout_method"] = method + EXACT
    if stored.get("calibrate") is False:  # which then meant that it was left out
        options_then["calibrate"] = None
    if model == "BertClassifier" and stored["recipe"] == "auto":
        options_then |= {
            "frozen_layers": 0,
            "class_weights": stored.get("class_weights") or "none",
        }
    return options_then


def holdout_rule(
    method: str, trained: Mapping[str, Any] | None
) -> tuple[str, Callable[[str], str]]:
    """Returns a holdout method's name without its suffix, and its key for finding duplicate texts.

    `trained` are the settings of a model whose held-out rows are to be found again.
    """
    is_exact = method.endswith(EXACT) if trained is None else not trained.get("held_out_copies")
    return method.removesuffix(EXACT), EARLIER_COPY_KEY if is_exact else repeats.copy_key


def _first_schedule(info: dict[str, Any]) -> dict[str, Any]:
    """Version 1 stored no schedule. For fine-tuning, all that is known is that it ended at 0."""
    options = info["options"]
    if "num_train_steps" in options:
        names = ("learning_rate", "num_train_steps", "num_warmup_steps")
        return dict(zip(("peak", "steps", "warmup_steps"), map(options.get, names), strict=True))
    has_ended = "metrics.json" in info.get("results", [])
    return {"peak": 0.0, "steps": 1, "warmup_steps": 0} if has_ended else {}


def adopt_run_files(
    own_files: OwnFiles, info: Mapping[str, Any], checkpoints: Sequence[str]
) -> None:
    """Version 1 listed only its folders. In those, the files with the usual names are bertkit's."""
    if "files" in info:
        return
    results = info.get("results", [])
    curves = [
        f"tensorboard/{curve}/{name}"
        for curve in ("train", "dev")
        for name in files.list_names(own_files.path(f"tensorboard/{curve}"))
        if name.startswith("events.out.tfevents.")
    ]
    own_files.adopt(name for name in [*results, *FIRST_FILES] if name.split("/")[0] in results)
    own_files.reserve(name for name in [*checkpoints, *curves] if name.split("/")[0] in results)


def adopt_sweep_files(own_files: OwnFiles, sweep: Mapping[str, Any]) -> None:
    if "files" not in sweep and "best" in sweep:
        own_files.adopt(["results.md", "curves.png"])


def why_examples_differ(folder: str, info: Mapping[str, Any]) -> str:
    """Version 1 read some tables wrongly. Returns that explanation, or "" for a later run."""
    if "start_checksum" in info:
        return ""
    return (
        "An earlier bertkit began it. If the files have not changed, they are now read more "
        f"correctly than then, and training cannot go on with other examples. {flag('do_eval')} "
        f"and {flag('do_export')} still use its model; if it has none yet, add "
        f"{flag('init_checkpoint', os.path.join(folder, 'checkpoints'))}. "
    )


def took_labels_literally(settings: Mapping[str, Any]) -> bool:
    """Whether these are of a classifier from before --literal_labels."""
    return "step" in settings and "literal_labels" not in settings


def teacher_configs(config: str) -> list[str]:
    """A teacher's stored logits are named after its config, whose version once depended on it."""
    return [
        re.sub(r'"format_version": \d+', f'"format_version": {version}', config, count=1)
        for version in range(1, 6)
    ]


def for_publishing(settings: Mapping[str, Any]) -> dict[str, Any]:
    """A tagger's settings once held any training word that ends in a mark. An export drops them."""
    if not (rules := settings.get("word_rules", {})).get("whole"):
        return dict(settings)
    return {**settings, "word_rules": rules | {"whole": [*filter(is_abbreviation, rules["whole"])]}}
