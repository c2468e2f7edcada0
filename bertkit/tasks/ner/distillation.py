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
from ...options import NerOptions
from ...training import Setup
from ..common.distillation import Teacher, shares
from . import reading

PREFIXES = {"S": "B", "U": "B", "E": "I", "L": "I", "M": "I"}  # of other schemes, in IOB2


def teach(
    setup: Setup[NerOptions], task: Any, train: Tagged, examples: Features, rows: tagging.Rows
) -> Features:
    """Adds the unlabelled sentences and the teacher's logits to the `examples` of those `rows`."""
    options, labels = setup.options, task.info.labels
    sets, encoded = [train], [(rows, examples)]
    if options.unlabelled_file:
        more = reading.read_for_model(
            options.unlabelled_file, options, task.rules, needs_tags=False
        )
        if more.has_tags:
            log.info(f"The tags of {more.path} are not used: the teacher gives its own.")
        more_rows = task.survey(setup, "unlabelled", more, whole=True)
        sets.append(more)
        encoded.append(
            (more_rows, tagging.with_labels(more_rows, tf.zeros_like(more_rows.places[:, 0])))
        )
    teacher = Teacher(setup, type(task), "tags words")
    merged = _tags(teacher, labels)

    @tf.function(
        input_signature=[tf.TensorSpec([None], tf.string), tf.TensorSpec([None], tf.int32)],
        autograph=False,
    )
    def read(words: tf.Tensor, lengths: tf.Tensor) -> tf.Tensor:
        teachers_rows, logits = teacher.task.served_logits(
            teacher.forward, words, ragged.splits(lengths)
        )
        return tf.gather_nd(logits, teachers_rows.places)

    def compute(sentences: Sequence[list[str]]) -> list[np.ndarray]:
        lengths = [*map(len, sentences)]
        logits = read(as_tensor([word for words in sentences for word in words]), lengths).numpy()
        return np.split(logits, np.cumsum(lengths)[:-1])

    logits = teacher.logits([s.words for data in sets for s in data.sentences if s.words], compute)
    logits = np.log(np.maximum(tf.nn.softmax(logits).numpy() @ merged, 1e-30))
    for (set_rows, features), by_word in zip(
        encoded, np.split(logits, [len(rows.places)]), strict=False
    ):
        features["teacher_logits"] = tf.scatter_nd(
            set_rows.places, by_word, [*features["input_ids"].shape, len(labels)]
        )
    joined = {name: tf.concat([features[name] for _, features in encoded], 0) for name in examples}
    share = shares(options, len(examples["input_ids"]), len(joined["input_ids"]))
    return joined | {"teacher_share": share[:, None]}


def _tags(teacher: Teacher, labels: Sequence[str]) -> np.ndarray:
    """[teacher's tags, student's tags]: 1 where two tags mean the same, in any tagging scheme."""

    def types(tags: Sequence[str]) -> list[str]:
        return sorted({tag[2:] for tag in tags if tag != "O"})

    if {*map(str.casefold, types(labels))} != {*map(str.casefold, types(teacher.labels))}:
        raise teacher.mismatch("types", types(labels), types(teacher.labels))
    places = {tag.casefold(): i for i, tag in enumerate(labels)}
    merged = np.zeros((len(teacher.labels), len(labels)), np.float32)
    for index, tag in enumerate(teacher.labels):
        candidates = [tag, *(prefix + tag[1:] for prefix in (PREFIXES.get(tag[0], "I"), "I", "B"))]
        merged[index, next(places[w.casefold()] for w in candidates if w.casefold() in places)] = 1
    return merged
