"""Describes a family of encoders: its layers, and its names for BERT's weights and settings.

Each family has a file in families/.
"""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

CLASSES, CHOICES = "BertForSequenceClassification", "BertForMultipleChoice"
TAGS, SPANS, MASKS = "BertForTokenClassification", "BertForQuestionAnswering", "BertForPreTraining"

# The rule for a key of config.json: it is honoured, or it is harmless (it changes no output), or a
# tuple lists its supported values and any other value is refused.
HONOURED, HARMLESS = "honoured", "harmless"
Rules = Mapping[str, str | tuple[Any, ...]]


def head_dropout(config: Any) -> float:
    return float(config.head_dropout)


class Readout(NamedTuple):
    """A hidden layer in a head, which replaces the pooler."""

    activation: str
    weights: Mapping[str, str] = {}
    dropout_before: Callable[[Any], float] = lambda config: 0.0
    dropout_after: Callable[[Any], float] = head_dropout
    is_normalized: bool = False  # followed by a LayerNorm, in which case neither has a bias


class Family(NamedTuple):
    """How a family differs from BERT. Tables of names map BERT's name to the family's."""

    classes: str  # the prefix of its class names in Transformers
    embeddings: type
    layer: type

    # Its weights.
    weights: Mapping[str, str] = {}
    weights_by_head: Mapping[str, Mapping[str, str]] = {}
    joined: Mapping[str, Sequence[str]] = {}  # matrices that its files concatenate
    in_encoder: Mapping[str, str] = {}  # the attribute of each weight that BERT lacks
    in_layer: Mapping[str, str] = {}

    # Its config.json.
    keys: Mapping[str, str] = {}
    defaults: Mapping[str, Any] = {}  # Transformers' defaults, where they differ from BERT's
    fixed: Mapping[str, Any] = {}  # BERT settings that have a fixed value in this family
    extras: Mapping[str, Any] = {}  # the settings that BERT lacks, with their defaults
    settings: Rules = {}  # the rules for its other keys
    spelled_out: Mapping[str, Any] = {}  # defaults that text-embeddings-inference needs stated
    # Checks and converts keys.
    read: Callable[[Mapping[str, Any]], Mapping[str, Any]] = lambda fields: {}
    # A new model's settings, by width.
    preset: Callable[[int], Mapping[str, Any]] = lambda hidden: {}

    readouts: Mapping[str, Readout] = {}  # by architecture
    counts_from_padding: bool = False  # position ids start at pad_token_id + 1
    has_pooler: bool = True
    has_next_sentence: bool = False  # such a family needs two segments to tell A from B
    has_position_bias: bool = False  # added to the attention scores of every layer
    transform_activation: str | None = None  # of the masked-LM head, if not the encoder's

    def readout(self, architecture: str) -> Readout | None:
        return self.readouts.get(architecture, None if self.has_pooler else self.readouts[CLASSES])

    def their_weight(self, name: str, architecture: str, readout: Readout | None) -> str:
        of_head = self.weights_by_head.get(architecture, {})
        return _renamed(name, {**self.weights, **of_head, **(readout.weights if readout else {})})

    def our_weight(self, name: str, architectures: Sequence[str]) -> str:
        tables = [
            self.weights,
            *(readout.weights for readout in self.readouts.values()),
            *(self.weights_by_head.get(self.our_class(str(head)), {}) for head in architectures),
        ]
        return _renamed(name, {theirs: ours for table in tables for ours, theirs in table.items()})

    def their_class(self, name: str) -> str:
        return re.sub("^Bert(?=Model$|For)", self.classes, name)

    def our_class(self, name: str) -> str:
        return re.sub(f"^({self.classes}|Roberta)(?=Model$|For)", "Bert", name)


def _renamed(name: str, table: Mapping[str, str]) -> str:
    """Replaces whole dot-separated parts of a name, trying the longest first."""
    parts = "|".join(map(re.escape, sorted(table, key=len, reverse=True)))
    return re.sub(rf"\b({parts})\b", lambda match: table[match[0]], name) if table else name


# By model_type. Filled by families/__init__.py, because the layers import config.py, which reads
# it.
FAMILIES: dict[str, Family] = {}
