"""What an exported file takes and gives. The names are those of Transformers."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ..data import Vocabulary
from ..interface import task_of

INPUTS = {"input_ids": "input_ids", "input_mask": "attention_mask", "segment_ids": "token_type_ids"}
OUR_OUTPUTS = {"last_hidden_state": "sequence_output", "pooler_output": "pooled_output"}
THEIR_OUTPUTS = {ours: name for name, ours in OUR_OUTPUTS.items()}


def inputs(vocabulary: Vocabulary) -> dict[str, str]:
    """By our names."""
    return {
        n: v for n, v in INPUTS.items() if n != "segment_ids" or vocabulary.template.has_segments
    }


def input_axes(model: Any) -> list[str]:
    return ["batch", "choices", "length"] if model.input_rank == 3 else ["batch", "length"]


def outputs(model: Any) -> dict[str, list[int | str]]:
    """The axes of each. One that changes with the size of the input is the input's own."""
    small, large = (
        compute(model, dict.fromkeys(["input_ids", "input_mask"], ones))
        for ones in (np.ones([size] * model.input_rank, np.int32) for size in (2, 3))
    )
    return {
        name: [
            size
            if size == large[name].shape[axis]
            else input_axes(model)[min(axis, model.input_rank - 1)]
            for axis, size in enumerate(value.shape)
        ]
        for name, value in small.items()
    }


def compute(model: Any, features: Mapping[str, Any], **how: Any) -> dict[str, Any]:
    """Those outputs, from the model itself."""
    found = task_of(type(model)).exported(model, dict(features), **how)
    return {THEIR_OUTPUTS.get(name, name): value for name, value in found.items()}
