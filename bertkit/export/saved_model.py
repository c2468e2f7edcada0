"""Writes a SavedModel that needs nothing but `import tensorflow`."""

import functools
import os
import re
from collections.abc import Mapping
from typing import Any

import tensorflow as tf

from ..data.features.sequences import Features
from ..data.io import files
from ..data.tokenization.tokenizer import wants_segmented_words
from ..interface import Forward, Signature, Task, bridge
from ..runtime import checksums
from ..runtime.predictor import MAX_TEXT_BYTES, TOO_LONG

FORMAT_VERSION = 3
ABOUT_FILE = os.path.join("assets.extra", "bertkit.json")
ADDED_OUTPUTS = ("truncated", "novelty")
WITH_ADDED = re.compile(f"_with_({'|'.join(ADDED_OUTPUTS)})$")  # ends the name of a signature


def forward_of(task: Task) -> Forward:
    return Forward(bridge.forward_pass(task.compute, task.model), task.model.input_rank)


def make_signatures(task: Task) -> dict[str, Any]:
    """Returns the traced signatures by name. Without a tokenizer, the model takes only ids."""
    forward = forward_of(task)
    if task.tokenizer is None:
        return {"ids": forward.traced, "serving_default": forward.traced}

    @functools.cache  # a signature with two names is traced once
    def trace(function: Any, ranks: tuple[tuple[str, int], ...], takes_ids: bool) -> Any:
        return _trace(forward, Signature(function, dict(ranks), takes_ids))

    traced = {"ids": forward.traced}
    for name, (function, ranks, takes_ids) in task.signatures().items():
        traced[name] = trace(function, tuple(ranks.items()), takes_ids)
    return traced


def _trace(forward: Forward, signature: Signature) -> Any:
    function, ranks, takes_ids = signature
    kind = tf.int32 if takes_ids else tf.string

    def checked(**texts: tf.Tensor) -> Features:
        if takes_ids:
            return function(forward, **texts)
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
        return function(forward, **texts)

    checked.__name__ = function.__name__
    specs = {name: tf.TensorSpec([None] * rank, kind, name) for name, rank in ranks.items()}
    return tf.function(checked, autograph=False).get_concrete_function(**specs)


def _as_served(signatures: Mapping[str, Any]) -> dict[str, Any]:
    """Splits each signature that has one output besides one of ADDED_OUTPUTS into two signatures.

    TensorFlow Serving returns a single output without its name, so adding another would change the
    response's format. The version with both gets a suffix, such as "_with_truncated".
    """

    @functools.cache
    def only_output(function: Any, output: str) -> Any:
        bare = tf.function(lambda **texts: {output: function(**texts)[output]}, autograph=False)
        specs = tf.nest.flatten(function.structured_input_signature)
        return bare.get_concrete_function(**{spec.name: spec for spec in specs})

    served = dict(signatures)
    for name, function in signatures.items():
        outputs = function.structured_outputs.keys()
        added = outputs & ADDED_OUTPUTS
        if len(outputs) == 2 and len(added) == 1:
            served[name] = only_output(function, *outputs - added)
            served[f"{name}_with_{min(added)}"] = function
    return served


def export(task: Task, folder: str) -> None:
    # Only the variables and the table are tracked. Keras's objects would only add size.
    root = tf.Module()
    root.weights = [weight.value for weight in task.model.weights]
    root.vocabulary = task.tokenizer.table if task.tokenizer else None
    tf.saved_model.save(root, folder, _as_served(make_signatures(task)))
    extras, about_name = os.path.split(os.path.join(folder, ABOUT_FILE))
    digests = {  # of the config and the vocabulary, if they have been written there
        name: checksums.of_text(files.read_start(os.path.join(extras, name), -1))
        for name in sorted({*files.list_names(extras)} - {about_name})
    }
    files.write_json(os.path.join(folder, ABOUT_FILE), describe(task) | {"extras": digests})


def describe(task: Task) -> dict[str, Any]:
    """Returns the metadata that a predictor needs in addition to the signatures."""
    about: dict[str, Any] = {
        "format_version": FORMAT_VERSION,
        "model": task.head.__name__,
        "takes_text": bool(task.tokenizer),
        "head": {
            name: getattr(task.model, name, None)
            for name in ("labels", "problem_type", "score_activation")
        },
    }
    if task.tokenizer and wants_segmented_words(task.tokenizer.vocabulary):
        about["segmented_words"] = True
    if not task.head.is_stock():  # the model may be opened without its task being imported
        about["takes"] = [*task.signatures()["serving_default"].ranks]
    return about | task.about() | dict(task.settings)
