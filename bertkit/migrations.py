"""What an earlier release stored, in today's form."""

import os
from collections.abc import Mapping
from typing import Any

import numpy as np

from . import staging
from .data.features.entity_words import is_abbreviation

# By the kind of model: what a run did before it had these options.
EARLIER_OPTIONS: dict[str, dict[str, Any]] = {
    "BertClassifier": {"keep_head": "same_labels", "holdout_method": "random"},
    "BertTokenClassifier": {"keep_head": "same_labels"},
    "BertEmbedder": {"holdout_method": "by_passage"},
    "BertPretrainer": {"trim_pairs": True, "holdout_method": "any"},
}


def run_record(record: dict[str, Any]) -> dict[str, Any]:
    """run.json. A run goes on as it began."""
    earlier = {"recipe": "paper", **EARLIER_OPTIONS.get(record["model"], {})}
    return record | {"options": earlier | record["options"]}


def for_publishing(settings: Mapping[str, Any]) -> dict[str, Any]:
    """A tagger's settings once held any training word that ends in a mark. An export drops them."""
    if not (rules := settings.get("word_rules", {})).get("whole"):
        return dict(settings)
    return {**settings, "word_rules": rules | {"whole": [*filter(is_abbreviation, rules["whole"])]}}


def with_zero_points(path: str) -> str:
    """An int8 model.onnx of version 1 may lack them, which aborts ONNX Runtime 1.23 to 1.29."""
    import onnx

    model = onnx.load(path)
    products = [node for node in model.graph.node if node.op_type == "MatMulIntegerToFloat"]
    if not (lacking := [node for node in products if len(node.input) < 6]):
        return path
    for node in lacking:
        zero = onnx.numpy_helper.from_array(np.array(0, np.int8), f"{node.name}_zero")
        model.graph.initializer.append(zero)
        node.input.append(zero.name)
    onnx.save(model, copy := os.path.join(staging.scratch(), os.path.basename(path)))
    return copy
