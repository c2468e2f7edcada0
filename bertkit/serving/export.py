"""Writing a SavedModel that needs nothing but `import tensorflow`."""

from collections.abc import Mapping
from typing import Any

import tensorflow as tf

from ..data import Tokenizer
from ..data.sequences import INPUTS, Features
from ..modeling import BertMultipleChoice, BertPretrainer, find_real_tokens
from ..modeling.base import Bert


def export(model: Bert, tokenizer: Tokenizer | None, settings: Mapping[str, Any], folder: str) -> None:
    called = model.encoder if isinstance(model, BertPretrainer) else model
    shape = [None] * (3 if isinstance(model, BertMultipleChoice) else 2)

    @tf.function(input_signature=[tf.TensorSpec(shape, tf.int32, name) for name in INPUTS], autograph=False)
    def ids(input_ids: tf.Tensor, input_mask: tf.Tensor, segment_ids: tf.Tensor) -> Features:
        inputs = dict(zip(INPUTS, (input_ids, input_mask, segment_ids), strict=True))
        return called(inputs, real_tokens=find_real_tokens(input_mask))

    root = tf.Module()
    root.weights = [weight.value for weight in model.weights]
    tf.saved_model.save(root, folder, {"ids": ids})
