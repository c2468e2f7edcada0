"""What an earlier release stored, in today's form."""

from collections.abc import Mapping
from typing import Any

from .data.features.entity_words import is_abbreviation

# By the kind of model: what a run did before it had these options.
EARLIER_OPTIONS: dict[str, dict[str, Any]] = {
    "BertClassifier": {"keep_head": "same_labels"},
    "BertTokenClassifier": {"keep_head": "same_labels"},
    "BertEmbedder": {"holdout_method": "by_passage"},
    "BertPretrainer": {"trim_pairs": True, "holdout_method": "any"},
}


def run_record(record: dict[str, Any]) -> dict[str, Any]:
    """run.json. A run goes on as it began."""
    return record | {"options": EARLIER_OPTIONS.get(record["model"], {}) | record["options"]}


def for_publishing(settings: Mapping[str, Any]) -> dict[str, Any]:
    """A tagger's settings once held any training word that ends in a mark. An export drops them."""
    if not (rules := settings.get("word_rules", {})).get("whole"):
        return dict(settings)
    return {**settings, "word_rules": rules | {"whole": [*filter(is_abbreviation, rules["whole"])]}}
