"""Writing a SavedModel that needs nothing but `import tensorflow`."""

import functools
import os
from collections.abc import Mapping
from typing import Any

import tensorflow as tf

from ..data import Tokenizer
from ..data.features.sequences import INPUTS, Features
from ..data.io import files
from ..data.tokenization.tokenizer import wants_segmented_words
from ..modeling import BertEmbedder, BertPretrainer, find_real_tokens
from ..modeling.base import Bert
from ..modeling.derivatives import predicting
from .signatures import Parts, Signature, kind_of, text_signatures

FORMAT_VERSION = 3
ABOUT_FILE = os.path.join("assets.extra", "bertkit.json")
WITH_TRUNCATED = "_with_truncated"
MAX_TEXT_BYTES = 2_000_000
TOO_LONG = f"A text may have {MAX_TEXT_BYTES:,} bytes at most. Split it."


def make_signatures(
    model: Bert, tokenizer: Tokenizer | None, settings: Mapping[str, Any]
) -> dict[str, Any]:
    """Functions by name. They all call one trace of the model, which keeps the SavedModel small."""
    called = model.encoder if isinstance(model, BertPretrainer | BertEmbedder) else model
    shape = [None] * model.input_rank

    @tf.function(autograph=False)
    @predicting()
    def ids(input_ids: tf.Tensor, input_mask: tf.Tensor, segment_ids: tf.Tensor) -> Features:
        inputs = dict(zip(INPUTS, (input_ids, input_mask, segment_ids), strict=True))
        outputs = dict(called(inputs, real_tokens=find_real_tokens(input_mask)))
        if isinstance(model, BertEmbedder):
            outputs["sentence_embedding"] = model.pool(outputs["sequence_output"], input_mask)
        return outputs

    forward = ids.get_concrete_function(*(tf.TensorSpec(shape, tf.int32, name) for name in INPUTS))
    if tokenizer is None:
        return {"ids": forward, "serving_default": forward}
    parts = Parts(model, forward, tokenizer, settings)
    has = [getattr(model, name, None) is not None for name in ("next_sentence", "score_activation")]
    return {"ids": forward} | trace_all(parts, text_signatures(kind_of(model), settings, *has))


def trace_all(parts: Parts, signatures: Mapping[str, Signature]) -> dict[str, Any]:
    """A signature that has two names is traced once."""
    trace = functools.cache(lambda function, ranks: _trace(parts, (function, dict(ranks))))
    return {
        name: trace(function, tuple(ranks.items()))
        for name, (function, ranks) in signatures.items()
    }


def _trace(parts: Parts, signature: Signature) -> Any:
    function, ranks = signature

    def checked(**texts: tf.Tensor) -> Features:
        rows = tf.stack([tf.shape(value)[0] for value in texts.values()])
        longest = tf.reduce_max(
            [tf.reduce_max(tf.strings.length(value)) for value in texts.values()]
        )
        checks = [
            tf.raw_ops.Assert(condition=longest <= MAX_TEXT_BYTES, data=[TOO_LONG]),
            tf.raw_ops.Assert(
                condition=tf.reduce_all(rows == rows[0]),
                data=["The inputs must have the same number of rows."],
            ),
        ]
        with tf.control_dependencies(checks):
            texts = {name: tf.identity(value) for name, value in texts.items()}
        return function(parts, **texts)

    checked.__name__ = function.__name__
    specs = {name: tf.TensorSpec([None] * rank, tf.string, name) for name, rank in ranks.items()}
    return tf.function(checked, autograph=False).get_concrete_function(**specs)


def _as_served(signatures: Mapping[str, Any]) -> dict[str, Any]:
    """TensorFlow Serving gives a lone output bare, so `truncated` joins one under another name."""

    @functools.cache
    def alone(function: Any, output: str) -> Any:
        bare = tf.function(lambda **texts: {output: function(**texts)[output]}, autograph=False)
        return bare.get_concrete_function(**function.structured_input_signature[1])

    served = dict(signatures)
    for name, function in signatures.items():
        others = function.structured_outputs.keys() - {"truncated"}
        if len(others) == 1 < len(function.structured_outputs):
            served |= {name: alone(function, *others), name + WITH_TRUNCATED: function}
    return served


def export(
    model: Bert, tokenizer: Tokenizer | None, settings: Mapping[str, Any], folder: str
) -> None:
    # Only the variables and the table are tracked. Keras's objects would add nothing but size.
    root = tf.Module()
    root.weights = [weight.value for weight in model.weights]
    root.vocabulary = tokenizer.table if tokenizer else None
    tf.saved_model.save(root, folder, _as_served(make_signatures(model, tokenizer, settings)))
    files.write_json(os.path.join(folder, ABOUT_FILE), describe(model, tokenizer, settings))


def describe(
    model: Bert, tokenizer: Tokenizer | None, settings: Mapping[str, Any]
) -> dict[str, Any]:
    """What a predictor must know beside the signatures."""
    about = {
        "format_version": FORMAT_VERSION,
        "model": kind_of(model),
        "takes_text": bool(tokenizer),
    }
    if tokenizer and wants_segmented_words(tokenizer.vocabulary):
        about["segmented_words"] = True
    if isinstance(model, BertEmbedder):
        about["prompts"] = dict(model.modules.prompts)
    return about | dict(settings)
