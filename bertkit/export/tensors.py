"""The inputs and outputs of an exported file, which have the same names as in Transformers."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ..data import Vocabulary
from ..interface import task_of

INPUTS = {"input_ids": "input_ids", "input_mask": "attention_mask", "segment_ids": "token_type_ids"}
OUR_OUTPUTS = {"last_hidden_state": "sequence_output", "pooler_output": "pooled_output"}
THEIR_OUTPUTS = {ours: name for name, ours in OUR_OUTPUTS.items()}


def inputs(vocabulary: Vocabulary) -> dict[str, str]:
    """Maps bertkit's name for each input to its name in the file."""
    names = dict(INPUTS)
    if not vocabulary.template.has_segments:
        del names["segment_ids"]
    return names


def input_axes(model: Any) -> list[str]:
    return ["batch", "choices", "length"] if model.input_rank == 3 else ["batch", "length"]


def outputs(model: Any) -> dict[str, list[int | str]]:
    """Returns each output's shape. An axis that varies is named after the input's axis."""

    def shapes(size: int) -> dict[str, Any]:
        ones = np.ones([size] * model.input_rank, np.int32)
        arrays = compute(model, {"input_ids": ones, "input_mask": ones})
        return {name: array.shape for name, array in arrays.items()}

    small, large, axis_names = shapes(2), shapes(3), input_axes(model)
    return {
        name: [
            size if size == large[name][axis] else axis_names[min(axis, len(axis_names) - 1)]
            for axis, size in enumerate(shape)
        ]
        for name, shape in small.items()
    }


def compute(model: Any, features: Mapping[str, Any], **arguments: Any) -> dict[str, Any]:
    """Computes the file's outputs with the model itself."""
    arrays = task_of(type(model)).exported(model, dict(features), **arguments)
    return {THEIR_OUTPUTS.get(name, name): value for name, value in arrays.items()}
