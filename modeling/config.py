"""The sizes of a BERT (§3), and the two JSON dialects that store them."""

import dataclasses
import json
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Self

from .errors import ModelError
from .family import FAMILIES, HARMLESS, HONOURED, Family, Rules

# name: (layers, hidden). Every released size has heads 64 wide and a feed-forward of 4 × hidden.
PRESETS = {
    "tiny": (2, 128),
    "mini": (4, 256),
    "small": (4, 512),
    "medium": (8, 512),
    "base": (12, 768),
    "large": (24, 1024),
}

# ours: Transformers'. As in Google's code, our "gelu" is the tanh form; theirs is the erf form.
ACTIVATION_NAMES = {
    "gelu": "gelu_pytorch_tanh",
    "gelu_erf": "gelu",
    "relu": "relu",
    "silu": "silu",
    "tanh": "tanh",
    "linear": "linear",
}
FROM_TRANSFORMERS = {"gelu_new": "gelu", "swish": "silu"} | {
    v: k for k, v in ACTIVATION_NAMES.items()
}

OWN_MODEL_TYPE = "bertkit"  # of the models that Transformers' BERT would compute wrongly
# Transformers' classes only warn of another type, so the weights of those models are hidden too.
WEIGHT_FILE, OWN_WEIGHT_FILE = "model.safetensors", "model-bertkit.safetensors"
FAMILY_KEY = "bertkit_family"  # in config.json, where the model_type may be our own
MEAN_LAYER = "bertkit_mean_layer"  # there too: the last layer only takes the tokens' mean
MEAN_POOLING = "bertkit_mean_pooling"  # the same head, in a family that needs no such layer
PROBLEM_TYPES = ("regression", "single_label_classification", "multi_label_classification")

# Every key that Transformers' BERT reads from config.json. A family has rules for its own.
SETTINGS: Rules = {
    "vocab_size": HONOURED,
    "hidden_size": HONOURED,
    "num_hidden_layers": HONOURED,
    "num_attention_heads": HONOURED,
    "intermediate_size": HONOURED,
    "hidden_act": HONOURED,
    "hidden_dropout_prob": HONOURED,
    "attention_probs_dropout_prob": HONOURED,
    "classifier_dropout": HONOURED,
    "max_position_embeddings": HONOURED,
    "type_vocab_size": HONOURED,
    "initializer_range": HONOURED,
    "layer_norm_eps": HONOURED,
    "architectures": HONOURED,
    "id2label": HONOURED,
    "tokenizer_class": HONOURED,  # along with the vocabulary
    "model_type": HONOURED,
    "problem_type": (None, *PROBLEM_TYPES),
    "position_embedding_type": ("absolute", None),
    "is_decoder": (False, None),
    "is_causal": (False, None),
    "is_encoder_decoder": (False, None),
    "add_cross_attention": (False, None),
    "tie_word_embeddings": (True,),
    "pruned_heads": ({}, None),
    "per_layer_config": (None, {}),
    "quantization_config": (None,),
    "auto_map": (None, {}),  # the model is code of its own
    "embedding_size": HARMLESS,  # it turns a check off
    "label2id": HARMLESS,
    "num_labels": HARMLESS,  # the weights show it
    "pad_token_id": HONOURED,  # where it moves the positions. Padding itself is masked.
    "bos_token_id": HARMLESS,
    "eos_token_id": HARMLESS,
    "dtype": HARMLESS,  # weights are read as float32
    "torch_dtype": HARMLESS,
    "attn_implementation": HARMLESS,
    "chunk_size_feed_forward": HARMLESS,
    "gradient_checkpointing": HARMLESS,
    "use_cache": HARMLESS,
    "output_attentions": HARMLESS,
    "output_hidden_states": HARMLESS,
    "return_dict": HARMLESS,
    "transformers_version": HARMLESS,
}
# Models to use in place of one that is refused, by how the name of its class ends.
EMBEDDERS = (
    "an embedding model such as sentence-transformers/all-mpnet-base-v2 or, for other languages, "
    "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
)
RERANKERS = "a reranker such as cross-encoder/ms-marco-MiniLM-L6-v2"
ENCODERS = (
    "an encoder such as answerdotai/ModernBERT-base, google-bert/bert-base-uncased or, for other "
    "languages, FacebookAI/xlm-roberta-base"
)
SUBSTITUTES = {
    "ForTokenClassification": f"a tagger such as dslim/bert-base-NER, or train one from {ENCODERS}",
    "ForQuestionAnswering": "a model such as distilbert/distilbert-base-cased-distilled-squad",
    "ForSequenceClassification": f"a classifier of your own, trained from {ENCODERS}",
}


@dataclasses.dataclass(frozen=True)
class BertConfig:
    """The fields of Google's `bert_config.json`. The defaults are BASE.

    With `left_to_right` (§5.1), no position attends to a later one, and C is the last token's.
    `max_position_embeddings` is the longest row. Its table has `position_offset` more, unused.
    `own` has the settings of its family that BERT lacks, by Transformers' names.
    """

    vocab_size: int = 30522
    hidden_size: int = 768
    num_hidden_layers: int = 12
    num_attention_heads: int = 12
    intermediate_size: int = 3072
    hidden_act: str = "gelu"
    hidden_dropout_prob: float = 0.1
    attention_probs_dropout_prob: float = 0.1
    max_position_embeddings: int = 512
    type_vocab_size: int = 2
    initializer_range: float = 0.02
    layer_norm_eps: float = 1e-12
    left_to_right: bool = False
    classifier_dropout: float | None = None  # before a head's last layer; None for the hidden one
    family: str = "bert"
    position_offset: int = 0
    own: Mapping[str, Any] = dataclasses.field(default_factory=dict, hash=False)

    def __post_init__(self) -> None:
        if self.family not in list(FAMILIES):
            raise ModelError(f"family must be one of {', '.join(FAMILIES)}, not {self.family!r}.")
        for name, value in self.traits.fixed.items():
            if getattr(self, name) != value:
                raise ModelError(f"{name} must be {value} in a {self.family}.")
        if (self.position_offset > 0) != self.traits.counts_from_padding:
            raise ModelError(f"A {self.family} has no position_offset of {self.position_offset}.")
        for field in dataclasses.fields(self):
            value = getattr(self, field.name)
            if field.name in ("position_offset", *self.traits.fixed):
                continue
            if field.type is int and not (type(value) is int and value > 0):
                raise ModelError(f"{field.name} must be a whole number above 0, not {value!r}.")
            is_rate = field.type is float or (field.type == float | None and value is not None)
            if is_rate and not (isinstance(value, int | float) and 0 <= value < 1):
                raise ModelError(f"{field.name} must be at least 0 and under 1, not {value!r}.")
            if field.type is bool and type(value) is not bool:
                raise ModelError(f"{field.name} must be true or false, not {value!r}.")
        object.__setattr__(self, "own", {**self.traits.own, **self.own})
        for name, value in self.own.items():
            _require_own(self.family, name, value)
        if self.hidden_act not in list(ACTIVATION_NAMES):
            known = ", ".join(ACTIVATION_NAMES)
            raise ModelError(f"hidden_act must be one of {known}, not {self.hidden_act!r}.")
        if self.hidden_size % self.num_attention_heads:
            raise ModelError(
                f"hidden_size ({self.hidden_size}) must be a multiple of num_attention_heads "
                f"({self.num_attention_heads})."
            )

    @classmethod
    def from_preset(cls, name: str, **changes: Any) -> Self:
        """One of the released sizes, from "tiny" to "large"."""
        if name.lower() not in PRESETS:
            raise ModelError(f"There is no model size {name!r}. Choose from {', '.join(PRESETS)}.")
        layers, hidden = PRESETS[name.lower()]
        sizes: dict[str, Any] = {
            "num_hidden_layers": layers,
            "hidden_size": hidden,
            "num_attention_heads": hidden // 64,
            "intermediate_size": 4 * hidden,
        }
        family = FAMILIES.get(changes.get("family", "bert"))  # the config refuses an unknown one
        return cls(**{**sizes, **(family.preset(hidden) if family else {}), **changes})

    @classmethod
    def from_dict(cls, fields: Mapping[str, Any], source: str = "config") -> Self:
        """Reads Transformers' dialect if there is a `model_type`, else Google's."""
        require_bert(fields, source)
        fields = _in_berts_words(fields, source)
        for name in ("vocab_size", "hidden_size", "num_hidden_layers", "num_attention_heads"):
            if name not in fields:
                raise ModelError(f"{source} is not a BERT config: it has no {name}.")
        known = {f.name: fields[f.name] for f in dataclasses.fields(cls) if f.name in fields}
        known["own"] = {
            name: fields[name] for name in FAMILIES[fields["family"]].own if name in fields
        }
        if "model_type" in fields:
            activation = str(known.get("hidden_act", "gelu"))
            known["hidden_act"] = FROM_TRANSFORMERS.get(activation, activation)
        try:
            return cls(**known)
        except ModelError as error:
            raise ModelError(f"{source}: {error}") from None

    @classmethod
    def from_json_file(cls, path: str | os.PathLike[str]) -> Self:
        """Reads Google's `bert_config.json` or Transformers' `config.json`."""
        return cls.from_dict(read_fields(Path(path)), str(path))

    def to_transformers(self) -> dict[str, Any]:
        """The fields of a `config.json`. Transformers refuses an integer for a float."""
        fields = dataclasses.asdict(self)
        fields |= {
            f.name: float(fields[f.name]) for f in dataclasses.fields(self) if f.type is float
        }
        del fields["family"], fields["position_offset"], fields["own"]
        if not self.left_to_right:
            del fields["left_to_right"]
        keys, fixed, defaults = self.traits.keys, self.traits.fixed, self.traits.defaults
        if keys.get("classifier_dropout", "classifier_dropout") in defaults:
            fields["classifier_dropout"] = float(self.head_dropout)
        elif self.classifier_dropout is None:
            del fields["classifier_dropout"]
        if self.position_offset:
            fields["max_position_embeddings"] += self.position_offset
            fields["pad_token_id"] = self.position_offset - 1
        if self.family != "bert":
            fields[FAMILY_KEY] = self.family
        fields["hidden_act"] = ACTIVATION_NAMES[self.hidden_act]
        theirs = {keys.get(name, name): v for name, v in fields.items() if name not in fixed}
        theirs |= {n: rule[0] for n, rule in self.traits.settings.items() if n in defaults}
        theirs |= self.own
        return {"model_type": OWN_MODEL_TYPE if self.left_to_right else self.family, **theirs}

    @property
    def traits(self) -> Family:
        return FAMILIES[self.family]

    @property
    def embedding_size(self) -> int:
        return int(self.own.get("embedding_size", self.hidden_size))

    @property
    def pools_mean(self) -> bool:
        """Whether its family's classifier reads the mean of the tokens, in place of [CLS]."""
        return self.own.get("classifier_pooling") == "mean"

    @property
    def takes_pairs(self) -> bool:
        return self.type_vocab_size > 1 or not self.traits.has_next_sentence

    @property
    def head_dropout(self) -> float:
        own = self.classifier_dropout
        return self.hidden_dropout_prob if own is None else own

    def with_dropout(self, rate: float) -> Self:
        return dataclasses.replace(
            self,
            hidden_dropout_prob=rate,
            attention_probs_dropout_prob=rate,
            classifier_dropout=None,
            own={n: rate if n.endswith("_dropout") else value for n, value in self.own.items()},
        )


def _require_own(family: str, name: str, value: Any) -> None:
    traits = FAMILIES[family]
    if name not in traits.own:
        raise ModelError(f"A {family} has no setting {name}.")
    default = traits.own[name]
    if isinstance(default, str):
        is_valid, needed = value in traits.settings[name], " or ".join(traits.settings[name])
    elif name.endswith("_dropout"):
        is_valid = isinstance(value, int | float) and 0 <= value < 1
        needed = "at least 0 and under 1"
    elif default is not None:  # whose -1 means none
        is_valid = type(value) in (int, type(default)) and (value > 0 or default < 0)
        needed = "a whole number above 0" if isinstance(default, int) else "above 0"
    if default is not None and not is_valid:
        raise ModelError(f"{name} must be {needed}, not {value!r}.")


def weight_file(fields: Mapping[str, Any]) -> str:
    return OWN_WEIGHT_FILE if fields.get("model_type") == OWN_MODEL_TYPE else WEIGHT_FILE


def family_of(fields: Mapping[str, Any]) -> str:
    """Of a config that `require_bert` has passed."""
    kind = fields.get("model_type", "bert")
    return str(fields.get(FAMILY_KEY, "bert") if kind == OWN_MODEL_TYPE else kind)


def _in_berts_words(fields: Mapping[str, Any], source: str) -> dict[str, Any]:
    family = FAMILIES[name := family_of(fields)]
    found = {**family.defaults, **fields, **family.fixed, "family": name, "position_offset": 0}
    found |= {ours: found[theirs] for ours, theirs in family.keys.items() if theirs in found}
    found |= family.read(found)
    if found.get(MEAN_LAYER) and type(found.get("num_hidden_layers")) is int:
        found["num_hidden_layers"] -= 1
    if family.counts_from_padding:
        padding, rows = found["pad_token_id"], found.get("max_position_embeddings", 512)
        if type(padding) is not int or type(rows) is not int or padding < 0:
            raise ModelError(f"{source}: pad_token_id and its positions must be whole numbers.")
        found |= {"position_offset": padding + 1, "max_position_embeddings": rows - padding - 1}
    return found


def require_bert(
    fields: Mapping[str, Any], source: str, has_file: Callable[[str], bool] = lambda name: False
) -> None:
    """Refuses what we would compute wrongly, and points to a model of the same kind."""
    if not (cause := _why_unsupported(fields)):
        return
    classes = str(fields.get("architectures"))
    advice = next((own for ending, own in SUBSTITUTES.items() if ending in classes), ENCODERS)
    if "ForSequenceClassification" in classes and len(fields.get("id2label") or ()) == 1:
        advice = RERANKERS
    elif has_file("modules.json"):  # sentence-transformers' list
        advice = EMBEDDERS
    raise ModelError(f"{source} is not a BERT: {cause}. Use {advice}.")


def _why_unsupported(fields: Mapping[str, Any]) -> str | None:
    if (kind := family_of(fields)) not in FAMILIES:
        return f"its model_type is {kind!r:.60}, and those that work are {', '.join(FAMILIES)}"
    family = FAMILIES[kind]
    fields = {**family.defaults, **fields}
    for name, rule in {**SETTINGS, **family.settings}.items():
        if isinstance(rule, tuple) and fields.get(name, rule[0]) not in rule:
            return f"its {name} is {fields[name]!r:.60}, not {rule[0]!r}"
    try:
        family.read(fields)
    except ModelError as error:
        return str(error)
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError):
        return "its sizes are missing, or one of its settings is damaged"
    return None


def read_fields(path: Path) -> dict[str, Any]:
    """The JSON object in a config file."""
    try:
        fields = json.loads(path.read_bytes())
    except OSError as error:
        raise ModelError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    except ValueError as error:
        raise ModelError(f"{path} is not valid JSON: {error}.") from None
    if not isinstance(fields, dict):
        raise ModelError(f"{path} must hold one JSON object, with the model's sizes.")
    return fields
