"""BERT's relatives. Each is the same encoder, under other names and with a few other settings."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

CLASSES, CHOICES = "BertForSequenceClassification", "BertForMultipleChoice"


class Readout(NamedTuple):
    """A classifier's own hidden layer, which takes the place of the pooler."""

    activation: str
    drops_input: bool = False
    weights: Mapping[str, str] = {}


class Family(NamedTuple):
    """In each table of names, BERT's comes first and the family's second."""

    classes: str  # how the names of its classes begin in Transformers
    weights: Mapping[str, str] = {}
    keys: Mapping[str, str] = {}  # of config.json
    defaults: Mapping[str, Any] = {}  # for keys that config.json leaves out
    fixed: Mapping[str, Any] = {}  # the settings that it has no key for
    readouts: Mapping[str, Readout] = {}  # by the head
    counts_from_padding: bool = False  # the first position's row is the one after pad_token_id
    has_pooler: bool = True
    has_next_sentence: bool = False  # and so needs two segments to tell A from B
    transform_activation: str | None = None  # of the masked-LM head, if not the encoder's

    def readout(self, architecture: str) -> Readout | None:
        return self.readouts.get(architecture, None if self.has_pooler else self.readouts[CLASSES])

    def their_weight(self, name: str, readout: Readout | None) -> str:
        return _renamed(name, {**self.weights, **(readout.weights if readout else {})})

    def our_weight(self, name: str) -> str:
        tables = [self.weights, *(readout.weights for readout in self.readouts.values())]
        return _renamed(name, {theirs: ours for table in tables for ours, theirs in table.items()})

    def their_class(self, name: str) -> str:
        return re.sub("^Bert(?=Model$|For)", self.classes, name)

    def our_class(self, name: str) -> str:
        return re.sub(f"^({self.classes}|Roberta)(?=Model$|For)", "Bert", name)


def _renamed(name: str, table: Mapping[str, str]) -> str:
    """Replaces whole parts between dots, the longest first."""
    parts = "|".join(map(re.escape, sorted(table, key=len, reverse=True)))
    return re.sub(rf"\b({parts})\b", lambda found: table[found[0]], name) if table else name


ROBERTA = Family(
    "Roberta",
    weights={
        "bert": "roberta",
        "cls.predictions": "lm_head",
        "cls.predictions.transform.dense": "lm_head.dense",
        "cls.predictions.transform.LayerNorm": "lm_head.layer_norm",
    },
    defaults={"pad_token_id": 1},
    readouts={
        CLASSES: Readout(
            "tanh",
            drops_input=True,
            weights={"pre_classifier": "classifier.dense", "classifier": "classifier.out_proj"},
        )
    },
    counts_from_padding=True,
    transform_activation="gelu_erf",
)

DISTILBERT = Family(
    "DistilBert",
    weights={
        "bert": "distilbert",
        "encoder.layer": "transformer.layer",
        "attention.self.query": "attention.q_lin",
        "attention.self.key": "attention.k_lin",
        "attention.self.value": "attention.v_lin",
        "attention.output.dense": "attention.out_lin",
        "attention.output.LayerNorm": "sa_layer_norm",
        "intermediate.dense": "ffn.lin1",
        "output.dense": "ffn.lin2",
        "output.LayerNorm": "output_layer_norm",
        "cls.predictions": "vocab_projector",
        "cls.predictions.transform.dense": "vocab_transform",
        "cls.predictions.transform.LayerNorm": "vocab_layer_norm",
    },
    keys={
        "hidden_size": "dim",
        "num_hidden_layers": "n_layers",
        "num_attention_heads": "n_heads",
        "intermediate_size": "hidden_dim",
        "hidden_act": "activation",
        "hidden_dropout_prob": "dropout",
        "attention_probs_dropout_prob": "attention_dropout",
        "classifier_dropout": "seq_classif_dropout",
    },
    defaults={"seq_classif_dropout": 0.2},
    fixed={"type_vocab_size": 0, "layer_norm_eps": 1e-12},
    readouts=dict.fromkeys([CLASSES, CHOICES], Readout("relu")),
    has_pooler=False,
)

# By model_type. PhoBERT is a RoBERTa.
FAMILIES = {
    "bert": Family("Bert", has_next_sentence=True),
    "distilbert": DISTILBERT,
    "roberta": ROBERTA,
    "xlm-roberta": ROBERTA._replace(classes="XLMRoberta"),
}
