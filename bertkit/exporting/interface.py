"""What an exported file takes and gives. The names are those of Transformers."""

from collections.abc import Mapping
from typing import Any

from ..data import Vocabulary
from ..serving.signatures import kind_of

INPUTS = {"input_ids": "input_ids", "input_mask": "attention_mask", "segment_ids": "token_type_ids"}
OUR_OUTPUTS = {"last_hidden_state": "sequence_output", "pooler_output": "pooled_output"}


def inputs(vocabulary: Vocabulary) -> dict[str, str]:
    """By our names."""
    return {
        n: v for n, v in INPUTS.items() if n != "segment_ids" or vocabulary.template.has_segments
    }


def outputs(model: Any) -> dict[str, list[int | str]]:
    """The axes of each."""
    kind, hidden = kind_of(model), model.config.hidden_size
    if kind == "BertEmbedder":
        size = model.modules.dense_size or hidden
        return {"sentence_embedding": ["batch", min(model.modules.truncate_dim or size, size)]}
    if kind == "BertSpanLabeler":
        return {"start_logits": ["batch", "length"], "end_logits": ["batch", "length"]}
    if kind == "BertModel":
        pooled = {} if model.pooler is None else {"pooler_output": ["batch", hidden]}
        return {"last_hidden_state": ["batch", "length", hidden], **pooled}
    labels = len(getattr(model, "labels", ()))
    axes: dict[str, list[Any]] = {
        "BertClassifier": [labels],
        "BertMultipleChoice": ["choices"],
        "BertTokenClassifier": ["length", labels],
        "BertPretrainer": ["length", model.config.vocab_size],
    }
    return {"logits": ["batch", *axes[kind]]}


def compute(model: Any, features: Mapping[str, Any], **how: Any) -> dict[str, Any]:
    """Those outputs, from the model itself."""
    found = model(features, **how)
    found |= {"logits": found["masked_lm_logits"]} if "masked_lm_logits" in found else {}
    return {name: found[OUR_OUTPUTS.get(name, name)] for name in outputs(model)}
