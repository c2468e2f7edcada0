"""A teacher's logits for a classifier's texts, matched to its labels."""

import dataclasses
import random
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from ...data.readers import labelled, unlabelled
from ...data.readers.labelled import Labelled
from ...data.readers.tables import Hints
from ...data.tokenization.tokenizer import as_tensor
from ...display.reporting import log
from ...errors import UsageError, flag
from ...modeling.activations import ACTIVATIONS
from ...runtime.classifying import are_no_and_yes
from ...training import Setup
from ..common.distillation import ROWS_AT_ONCE, Teacher, shares
from . import label_kinds, label_order
from .task import Classifier

ROWS_TO_CHECK = 1024  # on which the order of numbered labels is tried


def teach(
    setup: Setup[Any], train: Labelled, labels: Sequence[str], kind: label_kinds.LabelKind
) -> tuple[Labelled, dict[str, np.ndarray]]:
    """The training texts and then the unlabelled ones, and their further features."""
    options, has_pairs, texts = setup.options, train.pairs is not None, train
    if options.unlabelled_file:
        header = [name.strip() for name in options.columns.split(",")] if options.columns else []
        columns = labelled.Columns(
            options.text_column, options.text_pair_column, options.label_column, header
        )
        hints = Hints(None, options.quotes)
        more = unlabelled.read_texts(
            options.unlabelled_file, columns, options.encoding, pairs=has_pairs, hints=hints
        )
        if more.labels:
            log.info(f"The labels of {more.path} are not used: the teacher gives its own.")
        texts = dataclasses.replace(
            train,
            texts=train.texts + more.texts,
            pairs=train.pairs and train.pairs + (more.pairs or []),
        )
    teacher = Teacher(setup, Classifier, "classifies texts")
    if teacher.settings.get("pairs") not in (None, has_pairs):
        raise UsageError(
            f"The teacher {teacher.name} {'takes no' if has_pairs else 'needs'} pairs of texts. "
            f"Choose another {flag('teacher')}."
        )
    columns_of = _columns(teacher, labels, kind)

    @tf.function(input_signature=[tf.TensorSpec([None, 1 + has_pairs], tf.string)], autograph=False)
    def read(rows: tf.Tensor) -> tf.Tensor:
        pairs = rows[:, 1] if has_pairs else None
        logits, _ = teacher.task.served_logits(teacher.forward, rows[:, 0], pairs)
        return (
            label_kinds.RELEVANCE.widen(logits) if len(teacher.labels) > logits.shape[1] else logits
        )

    def compute(rows: Sequence[Any]) -> list[np.ndarray]:
        return [
            *read(
                tf.reshape(as_tensor([text for row in rows for text in row]), [len(rows), -1])
            ).numpy()[:, None]
        ]

    rows = [*texts.inputs()]
    if not kind.is_score and label_order.is_numbered(train) and not train.names:
        some = sorted(random.Random(0).sample(range(len(train)), min(len(train), ROWS_TO_CHECK)))
        with setup.devices.here():
            chunks = (some[at : at + ROWS_AT_ONCE] for at in range(0, len(some), ROWS_AT_ONCE))
            found = [x[0] for chunk in chunks for x in compute([rows[row] for row in chunk])]
        gold = kind.supervision.targets(train, labels)
        theirs = [teacher.labels[c] for c in columns_of]
        answers, by_place = np.array(found)[:, columns_of].argmax(1), not _has_numbers(teacher)
        label_order.require_fit(
            train.path, gold[some], answers, labels, theirs, needs_proof=by_place
        )
    logits = teacher.logits(rows, compute)
    return texts, {
        "teacher_logits": _on_our_scale(teacher, logits, kind)
        if kind.is_score
        else logits[:, columns_of],
        "teacher_share": shares(options, len(train), len(texts)),
    }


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
    """The teacher's output for each of our labels."""
    if teacher.model.score_activation and not kind.is_score and len(teacher.labels) == 1:
        teacher.labels = tuple(labels) if are_no_and_yes(labels) else ("0", "1")
    theirs = _plain_labels(teacher)
    own = label_kinds.of_head(
        len(theirs), teacher.model.problem_type if teacher.model.multi_label else None
    )
    if own.problem_type != kind.problem_type:
        raise UsageError(
            f"The teacher {teacher.name} is for {own.problem_type}, and the training set for "
            f"{kind.problem_type}. Choose another {flag('teacher')}."
        )
    ours, folded = (
        [labelled.plain(name).casefold() for name in names] for names in (labels, theirs)
    )
    if kind.is_score and kind is not label_kinds.SCORE and not teacher.model.score_activation:
        raise UsageError(
            f"The student is a reranker, and the teacher {teacher.name} is a regression. Give "
            f"{flag('regression')}, to make the student one too."
        )
    if kind.is_score or sorted(ours) == sorted(folded):
        return [0] if kind.is_score else [*map(folded.index, ours)]
    # As in any file: where no class is named by a number, 0, 1, … are places.
    if sorted(ours) == sorted(map(str, range(len(theirs)))) and not _has_numbers(teacher):
        return [*map(int, ours)]
    raise teacher.mismatch("labels", labels, teacher.labels)
