"""A teacher's logits for each word, matched to a tagger's tags."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from ...data.features import tagging
from ...data.features.sequences import Features
from ...data.io import ragged
from ...data.readers.conll import Tagged
from ...data.tokenization.tokenizer import as_tensor
from ...display.reporting import log
from ...training import Setup
from ..common.distillation import Teacher, shares
from . import reading

PREFIXES = {"S": "B", "U": "B", "E": "I", "L": "I", "M": "I"}  # of other schemes, in IOB2


def teach(
    setup: Setup[Any], task: Any, train: Tagged, examples: Features, rows: tagging.Rows
) -> Features:
    """Adds the unlabelled sentences to the `examples` of those `rows`, and the teacher's logits."""
    options, labels, sets, each = setup.options, task.model.labels, [train], [(rows, examples)]
    if options.unlabelled_file:
        sets.append(more := reading.read_any(options.unlabelled_file, options, task.rules))
        if more.has_tags:
            log.info(f"The tags of {more.path} are not used: the teacher gives its own.")
        own = task.survey(setup, "unlabelled", more, whole=True)
        each.append((own, tagging.with_labels(own, tf.zeros_like(own.places[:, 0]))))
    teacher = Teacher(setup, type(task), "tags words")
    merged = _tags(teacher, labels)

    @tf.function(
        input_signature=[tf.TensorSpec([None], tf.string), tf.TensorSpec([None], tf.int32)],
        autograph=False,
    )
    def read(words: tf.Tensor, lengths: tf.Tensor) -> tf.Tensor:
        own, logits = teacher.task.served_logits(teacher.forward, words, ragged.splits(lengths))
        return tf.gather_nd(logits, own.places)

    def compute(sentences: Sequence[list[str]]) -> list[np.ndarray]:
        lengths = [*map(len, sentences)]
        logits = read(as_tensor([word for words in sentences for word in words]), lengths).numpy()
        return np.split(logits, np.cumsum(lengths)[:-1])

    logits = teacher.logits([s.words for data in sets for s in data.sentences if s.words], compute)
    logits = np.log(np.maximum(tf.nn.softmax(logits).numpy() @ merged, 1e-30))
    for (own, features), by_word in zip(each, np.split(logits, [len(rows.places)]), strict=False):
        features["teacher_logits"] = tf.scatter_nd(
            own.places, by_word, [*features["input_ids"].shape, len(labels)]
        )
    joined = {name: tf.concat([features[name] for _, features in each], 0) for name in examples}
    share = shares(options, len(examples["input_ids"]), len(joined["input_ids"]))
    return joined | {"teacher_share": share[:, None]}


def _tags(teacher: Teacher, labels: Sequence[str]) -> np.ndarray:
    """[the teacher's tags, ours]: 1 where they mean the same, in whichever scheme."""

    def types(tags: Sequence[str]) -> list[str]:
        return sorted({tag[2:] for tag in tags if tag != "O"})

    if {*map(str.casefold, types(labels))} != {*map(str.casefold, types(teacher.labels))}:
        raise teacher.mismatch("types", types(labels), types(teacher.labels))
    places = {tag.casefold(): i for i, tag in enumerate(labels)}
    merged = np.zeros((len(teacher.labels), len(labels)), np.float32)
    for index, tag in enumerate(teacher.labels):
        wishes = [tag, *(prefix + tag[1:] for prefix in (PREFIXES.get(tag[0], "I"), "I", "B"))]
        merged[index, next(places[w.casefold()] for w in wishes if w.casefold() in places)] = 1
    return merged
