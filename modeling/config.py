"""The sizes of a BERT (§3), read and written in Google's and Transformers' JSON formats."""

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

# bertkit's name: Transformers' name. As in Google's code, bertkit's "gelu" is the tanh
# approximation. Transformers' "gelu" is the exact erf form.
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

OWN_MODEL_TYPE = "bertkit"  # for models that Transformers' BERT would compute incorrectly
# Transformers only warns about an unknown model_type, so those models use another weight file too.
WEIGHT_FILE, OWN_WEIGHT_FILE = "model.safetensors", "model-bertkit.safetensors"
FAMILY_KEY = "bertkit_family"  # a key of config.json, needed if the model_type is OWN_MODEL_TYPE
MEAN_LAYER = "bertkit_mean_layer"  # a key of config.json: the last layer only averages the tokens
MEAN_POOLING = "bertkit_mean_pooling"  # a key of config.json: mean pooling without such a layer
PROBLEM_TYPES = ("regression", "single_label_classification", "multi_label_classification")

# Every key that Transformers' BERT reads from config.json. Each family adds rules for its own keys.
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
    "auto_map": (None, {}),  # otherwise the model is custom code
    "embedding_size": HARMLESS,  # it only disables a check
    "label2id": HARMLESS,
    "num_labels": HARMLESS,  # taken from the weights' shape
    "pad_token_id": HONOURED,  # in families that offset positions by it. Padding itself is masked.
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
# Models to suggest in place of an unsupported one, by the suffix of its class name.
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
    """The fields of Google's `bert_config.json`. The defaults are those of BERT-base.

    With `left_to_right` (§5.1), attention is causal, and the pooled vector comes from the last
    token. `max_position_embeddings` is the maximum sequence length. The position embedding table
    has `position_offset` additional rows, which are unused. `own` holds the family-specific
    settings, under Transformers' names.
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
    # Before a head's last layer; None means hidden_dropout_prob.
    classifier_dropout: float | None = None
    family: str = "bert"
    position_offset: int = 0
    # Saved .keras models store this name.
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
            if field.name not in ("position_offset", *self.traits.fixed):
                _require_valid_field(field, getattr(self, field.name))
        object.__setattr__(self, "own", {**self.traits.extras, **self.own})
        for name, value in self.own.items():
            _require_valid_family_setting(self.family, name, value)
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
        """Returns the config of a released size, from "tiny" to "large"."""
        if name.lower() not in PRESETS:
            raise ModelError(f"There is no model size {name!r}. Choose from {', '.join(PRESETS)}.")
        layers, hidden = PRESETS[name.lower()]
        sizes: dict[str, Any] = {
            "num_hidden_layers": layers,
            "hidden_size": hidden,
            "num_attention_heads": hidden // 64,
            "intermediate_size": 4 * hidden,
        }
        # `__post_init__` refuses an unknown family.
        family = FAMILIES.get(changes.get("family", "bert"))
        return cls(**{**sizes, **(family.preset(hidden) if family else {}), **changes})

    @classmethod
    def from_dict(cls, fields: Mapping[str, Any], source: str = "config") -> Self:
        """Reads Transformers' format if there is a `model_type`, and otherwise Google's."""
        require_bert(fields, source)
        fields = _with_bert_keys(fields, source)
        for name in ("vocab_size", "hidden_size", "num_hidden_layers", "num_attention_heads"):
            if name not in fields:
                raise ModelError(f"{source} is not a BERT config: it has no {name}.")
        known = {f.name: fields[f.name] for f in dataclasses.fields(cls) if f.name in fields}
        known["own"] = {
            name: fields[name] for name in FAMILIES[fields["family"]].extras if name in fields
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
        """Returns the fields of a `config.json`.

        Float fields are converted explicitly, because Transformers refuses an integer for them.
        """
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
        """Whether the family's classifier reads the mean of the tokens instead of [CLS]."""
        return self.own.get("classifier_pooling") == "mean"

    @property
    def takes_pairs(self) -> bool:
        return self.type_vocab_size > 1 or not self.traits.has_next_sentence

    @property
    def head_dropout(self) -> float:
        rate = self.classifier_dropout
        return self.hidden_dropout_prob if rate is None else rate

    def with_dropout(self, rate: float) -> Self:
        return dataclasses.replace(
            self,
            hidden_dropout_prob=rate,
            attention_probs_dropout_prob=rate,
            classifier_dropout=None,
            own={n: rate if n.endswith("_dropout") else value for n, value in self.own.items()},
        )


def _require_valid_field(field: dataclasses.Field[Any], value: Any) -> None:
    if field.type is int and not (type(value) is int and value > 0):
        raise ModelError(f"{field.name} must be a whole number above 0, not {value!r}.")
    if field.type is float or (field.type == float | None and value is not None):
        _require_rate(field.name, value)
    if field.type is bool and type(value) is not bool:
        raise ModelError(f"{field.name} must be true or false, not {value!r}.")


def _require_rate(name: str, value: Any) -> None:
    if not (isinstance(value, int | float) and 0 <= value < 1):
        raise ModelError(f"{name} must be at least 0 and under 1, not {value!r}.")


def _require_valid_family_setting(family: str, name: str, value: Any) -> None:
    """Checks a value of `BertConfig.own` against the type of its default."""
    traits = FAMILIES[family]
    if name not in traits.extras:
        raise ModelError(f"A {family} has no setting {name}.")
    default = traits.extras[name]
    if default is None:
        return
    if isinstance(default, str):
        if value not in traits.settings[name]:
            raise ModelError(f"{name} must be {' or '.join(traits.settings[name])}, not {value!r}.")
    elif name.endswith("_dropout"):
        _require_rate(name, value)
    # If the default is -1, a value of 0 or less disables the setting.
    elif not (type(value) in (int, type(default)) and (value > 0 or default < 0)):
        needed = "a whole number above 0" if isinstance(default, int) else "above 0"
        raise ModelError(f"{name} must be {needed}, not {value!r}.")


def weight_file(fields: Mapping[str, Any]) -> str:
    return OWN_WEIGHT_FILE if fields.get("model_type") == OWN_MODEL_TYPE else WEIGHT_FILE


def family_of(fields: Mapping[str, Any]) -> str:
    """Returns the name of the family that a config file describes."""
    kind = fields.get("model_type", "bert")
    return str(fields.get(FAMILY_KEY, "bert") if kind == OWN_MODEL_TYPE else kind)


def _with_bert_keys(fields: Mapping[str, Any], source: str) -> dict[str, Any]:
    """Translates a family's config to BERT's keys, and fills in the family's defaults."""
    family = FAMILIES[name := family_of(fields)]
    values = {**family.defaults, **fields, **family.fixed, "family": name, "position_offset": 0}
    values |= {ours: values[theirs] for ours, theirs in family.keys.items() if theirs in values}
    values |= family.read(values)
    if values.get(MEAN_LAYER) and type(values.get("num_hidden_layers")) is int:
        values["num_hidden_layers"] -= 1
    if family.counts_from_padding:
        padding, rows = values["pad_token_id"], values.get("max_position_embeddings", 512)
        if type(padding) is not int or type(rows) is not int or padding < 0:
            raise ModelError(
                f"{source}: pad_token_id and max_position_embeddings must be whole numbers."
            )
        values |= {"position_offset": padding + 1, "max_position_embeddings": rows - padding - 1}
    return values


def require_bert(
    fields: Mapping[str, Any], source: str, has_file: Callable[[str], bool] = lambda name: False
) -> None:
    """Raises if the model is unsupported, and suggests a supported one for the same task."""
    if not (cause := _why_unsupported(fields)):
        return
    classes = str(fields.get("architectures"))
    advice = next((models for ending, models in SUBSTITUTES.items() if ending in classes), ENCODERS)
    if "ForSequenceClassification" in classes and len(fields.get("id2label") or ()) == 1:
        advice = RERANKERS
    elif has_file("modules.json"):  # a sentence-transformers model
        advice = EMBEDDERS
    raise ModelError(f"{source} is not a BERT: {cause}. Use {advice}.")


def _why_unsupported(fields: Mapping[str, Any]) -> str | None:
    if (kind := family_of(fields)) not in FAMILIES:
        return f"its model_type is {kind!r:.60}, and the supported types are {', '.join(FAMILIES)}"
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
    """Reads the JSON object in a config file."""
    try:
        fields = json.loads(path.read_bytes())
    except OSError as error:
        raise ModelError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    except ValueError as error:
        raise ModelError(f"{path} is not valid JSON: {error}.") from None
    if not isinstance(fields, dict):
        raise ModelError(f"{path} must hold one JSON object, with the model's sizes.")
    return fields
