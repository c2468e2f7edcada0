"""What a family of encoders declares: its layers, and its names for BERT's weights and settings.

Each has a file in families/.
"""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

CLASSES, CHOICES = "BertForSequenceClassification", "BertForMultipleChoice"
TAGS, SPANS, MASKS = "BertForTokenClassification", "BertForQuestionAnswering", "BertForPreTraining"

# A key of config.json is honoured, or is harmless: it changes no output. Or it has a tuple of the
# values that we compute, and any other is refused.
HONOURED, HARMLESS = "honoured", "harmless"
Rules = Mapping[str, str | tuple[Any, ...]]


def head_dropout(config: Any) -> float:
    return float(config.head_dropout)


class Readout(NamedTuple):
    """A head's own hidden layer, which takes the place of the pooler."""

    activation: str
    weights: Mapping[str, str] = {}
    dropout_before: Callable[[Any], float] = lambda config: 0.0
    dropout_after: Callable[[Any], float] = head_dropout
    is_normalized: bool = False  # by a LayerNorm. Then neither has a bias.


class Family(NamedTuple):
    """In each table of names, BERT's comes first and the family's second."""

    classes: str  # how the names of its classes begin in Transformers
    embeddings: type
    layer: type

    # Its weights.
    weights: Mapping[str, str] = {}
    weights_by_head: Mapping[str, Mapping[str, str]] = {}
    joined: Mapping[str, Sequence[str]] = {}  # the matrices that its files stack in one
    in_encoder: Mapping[str, str] = {}  # the attribute of each weight that BERT lacks
    in_layer: Mapping[str, str] = {}

    # Its config.json.
    keys: Mapping[str, str] = {}
    defaults: Mapping[str, Any] = {}  # Transformers', where they are not BERT's
    fixed: Mapping[str, Any] = {}  # BERT's settings that it has no choice of
    own: Mapping[str, Any] = {}  # the settings that BERT lacks, with their defaults
    settings: Rules = {}  # for its other keys
    spelled_out: Mapping[str, Any] = {}  # defaults that text-embeddings-inference must be told
    read: Callable[[Mapping[str, Any]], Mapping[str, Any]] = lambda fields: {}  # says them anew
    preset: Callable[[int], Mapping[str, Any]] = lambda hidden: {}  # of a new model of that width

    readouts: Mapping[str, Readout] = {}  # by the head
    counts_from_padding: bool = False  # the first position's row is the one after pad_token_id
    has_pooler: bool = True
    has_next_sentence: bool = False  # and so needs two segments to tell A from B
    has_position_bias: bool = False  # in the scores of every layer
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
            *(self.weights_by_head.get(self.our_class(str(own)), {}) for own in architectures),
        ]
        return _renamed(name, {theirs: ours for table in tables for ours, theirs in table.items()})

    def their_class(self, name: str) -> str:
        return re.sub("^Bert(?=Model$|For)", self.classes, name)

    def our_class(self, name: str) -> str:
        return re.sub(f"^({self.classes}|Roberta)(?=Model$|For)", "Bert", name)


def _renamed(name: str, table: Mapping[str, str]) -> str:
    """Replaces whole parts between dots, the longest first."""
    parts = "|".join(map(re.escape, sorted(table, key=len, reverse=True)))
    return re.sub(rf"\b({parts})\b", lambda found: table[found[0]], name) if table else name


# By model_type. families/__init__.py fills it, since their layers need the config that reads it.
FAMILIES: dict[str, Family] = {}
