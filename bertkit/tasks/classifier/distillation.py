"""A teacher's logits for a classifier's texts, matched to its labels."""

import dataclasses
import random
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from ...data.readers import labelled
from ...data.readers.labelled import Labelled
from ...data.tokenization.tokenizer import as_tensor
from ...errors import UsageError, flag
from ...modeling.activations import ACTIVATIONS
from ...options import ClassifierOptions
from ...runtime.classifying import are_no_and_yes
from ...training import Setup
from ..common.distillation import ROWS_AT_ONCE, Compute, Teacher, shares
from . import label_kinds, label_order, sources
from .task import Classifier

ROWS_TO_CHECK = 1024  # on which the order of numbered labels is checked


def teach(
    setup: Setup[ClassifierOptions],
    train: Labelled,
    labels: Sequence[str],
    kind: label_kinds.LabelKind,
) -> tuple[Labelled, dict[str, np.ndarray]]:
    """Returns the training texts followed by the unlabelled ones, and the teacher's features."""
    has_pairs = train.pairs is not None
    texts = _with_unlabelled(setup.options, train)
    teacher = Teacher(setup, Classifier, "classifies texts")
    if teacher.settings.get("pairs") not in (None, has_pairs):
        raise UsageError(
            f"The teacher {teacher.name} {'takes no' if has_pairs else 'needs'} pairs of texts. "
            f"Choose another {flag('teacher')}."
        )
    columns = _columns(teacher, labels, kind)
    compute, rows = _logits_function(teacher, has_pairs), list(texts.inputs())

    if not kind.is_score and label_order.is_numbered(train) and not train.names:
        # Only the teacher's answers can show that the numbers mean the same to both models.
        sample = sorted(random.Random(0).sample(range(len(train)), min(len(train), ROWS_TO_CHECK)))
        with setup.devices.here():
            answers = _best_labels(compute, [rows[row] for row in sample], columns)
        gold = kind.supervision.targets(train, labels)[sample]
        names = [teacher.labels[column] for column in columns]
        label_order.require_fit(
            train.path, gold, answers, labels, names, needs_proof=not _has_numbers(teacher)
        )

    logits = teacher.logits(rows, compute)
    logits = _on_our_scale(teacher, logits, kind) if kind.is_score else logits[:, columns]
    share = shares(setup.options, len(train), len(texts))
    return texts, {"teacher_logits": logits, "teacher_share": share}


def _with_unlabelled(options: ClassifierOptions, train: Labelled) -> Labelled:
    if not options.unlabelled_file:
        return train
    more = sources.read_unlabelled(options, train.pairs is not None)
    pairs = train.pairs and train.pairs + (more.pairs or [])
    return dataclasses.replace(train, texts=train.texts + more.texts, pairs=pairs)


def _logits_function(teacher: Teacher, has_pairs: bool) -> Compute:
    @tf.function(input_signature=[tf.TensorSpec([None, 1 + has_pairs], tf.string)], autograph=False)
    def read(rows: tf.Tensor) -> tf.Tensor:
        pairs = rows[:, 1] if has_pairs else None
        logits = teacher.task.served_outputs(teacher.forward, rows[:, 0], pairs)["logits"]
        is_reranker = len(teacher.labels) > logits.shape[1]
        return label_kinds.RELEVANCE.widen(logits) if is_reranker else logits

    def compute(rows: Sequence[Any]) -> list[np.ndarray]:
        texts = tf.reshape(as_tensor([text for row in rows for text in row]), [len(rows), -1])
        return list(read(texts).numpy()[:, None])

    return compute


def _best_labels(compute: Compute, rows: Sequence[Any], columns: Sequence[int]) -> np.ndarray:
    batches = (rows[start : start + ROWS_AT_ONCE] for start in range(0, len(rows), ROWS_AT_ONCE))
    logits = np.concatenate([row for batch in batches for row in compute(batch)])
    return np.asarray(logits[:, columns].argmax(1))


def _on_our_scale(teacher: Teacher, logits: np.ndarray, kind: label_kinds.LabelKind) -> np.ndarray:
    """A regression learns the scores that its teacher gives, and a reranker a reranker's logits."""
    activation, grades = teacher.model.score_activation, teacher.settings.get("grades")
    if kind is not label_kinds.SCORE:
        return logits
    scores = label_kinds.graded(*grades).values if grades else ACTIVATIONS[activation or "linear"]
    return np.asarray(scores(logits))


def _plain_labels(teacher: Teacher) -> list[str]:
    return [re.sub(r"^LABEL_(?=\d+$)", "", label) for label in teacher.labels]


def _has_numbers(teacher: Teacher) -> bool:
    return any(map(labelled.INTEGER.fullmatch, _plain_labels(teacher)))


def _columns(teacher: Teacher, labels: Sequence[str], kind: label_kinds.LabelKind) -> list[int]:
    """Returns the teacher's output for each of the student's labels."""
    if teacher.model.score_activation and not kind.is_score and len(teacher.labels) == 1:
        teacher.labels = tuple(labels) if are_no_and_yes(labels) else ("0", "1")
    _require_same_kind(teacher, kind)
    if kind.is_score:
        return [0]
    students = [labelled.plain(name).casefold() for name in labels]
    teachers = [labelled.plain(name).casefold() for name in _plain_labels(teacher)]
    if sorted(students) == sorted(teachers):
        return list(map(teachers.index, students))
    # As in any file: if no class is named by a number, 0, 1, … are the positions of the classes.
    if sorted(students) == sorted(map(str, range(len(teachers)))) and not _has_numbers(teacher):
        return list(map(int, students))
    raise teacher.mismatch("labels", labels, teacher.labels)


def _require_same_kind(teacher: Teacher, kind: label_kinds.LabelKind) -> None:
    model = teacher.model
    teachers = label_kinds.of_head(
        len(teacher.labels), model.problem_type if model.multi_label else None
    )
    if teachers.problem_type != kind.problem_type:
        raise UsageError(
            f"The teacher {teacher.name} is for {teachers.problem_type}, and the training set for "
            f"{kind.problem_type}. Choose another {flag('teacher')}."
        )
    if kind.is_score and kind is not label_kinds.SCORE and not model.score_activation:
        raise UsageError(
            f"The student is a reranker, and the teacher {teacher.name} is a regression. Give "
            f"{flag('regression')}, to make the student one too."
        )
