"""A classifier's training examples, and how its splits fit the model."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ...data import DataError
from ...data.features import long_texts
from ...data.readers import row_facts
from ...data.readers.labelled import Labelled
from ...display.reporting import log
from ...errors import flag
from ...training import Arrays, Setup
from ...training.batches import Groups
from . import distillation, label_order
from .label_kinds import LabelKind
from .reading import Data
from .recipe import MUCH_CUT
from .task import Classifier

NAME_THEM = "Write their names as id2label in a copy of the model's config.json."


def prepare(setup: Setup[Any], task: Classifier, data: Data) -> Arrays | None:
    """Says how each split fits the model, and gives the training set."""
    examples = None
    if setup.options.do_train:
        train, taught = data.splits["train"], dict[str, np.ndarray]()
        gold = data.gold("train")
        weights = _weights(train, gold, data.kind, setup.options)
        if setup.options.teacher:
            train, taught = distillation.teach(setup, train, data.labels, data.kind)
        rows = _survey(setup, task, "train", train)
        examples = _examples(rows, gold, weights, setup.options, **taught)
    for split in (split for split in data.splits if split != "train"):
        _survey(setup, task, split, data.splits[split])
    return examples


def _survey(setup: Setup[Any], task: Classifier, split: str, data: Labelled) -> long_texts.Rows:
    """Encodes the rows that are needed before the model is built, and says how they fit."""
    name, some = setup.first_chunk(split, len(data))
    options = setup.options
    rows = task.encode(data.texts[some], data.pairs and data.pairs[some], pad=True)
    lost, is_windowed = rows.lost.numpy(), task.has_windows
    setup.describe(name, rows.features, None if is_windowed else lost > 0, data.texts)
    if is_windowed:
        most = int(np.max(rows.counts))
        log.info(f"  Those are the windows of {len(lost):,} texts, which have up to {most} each.")
    if lost.any():
        share = lost.sum() / np.sum(rows.tokens)
        fix = (
            f"Raise {flag('max_windows')}"
            if is_windowed
            else f"{flag('long_texts', 'windows')} reads all of each"
        )
        said = f"{np.mean(lost > 0):.2%} of the {split} texts are cut, "
        said += f"which leaves out {share:.2%} of the tokens."
        if share > MUCH_CUT and (is_windowed or not options.is_given("long_texts")):
            log.warning(f"{said} {fix}; or raise {flag('max_seq_length')}.")
        else:
            log.info(f"  {said}")
    return rows


def _weights(train: Labelled, gold: Any, kind: LabelKind, options: Any) -> np.ndarray | None:
    """Of each row in the loss. None if all count the same."""
    factors = [row_facts.weights(train, options.weight_column)] if options.weight_column else []
    if options.class_weights == "balanced" and kind.supervision.balanced:
        factors.append(kind.supervision.balanced(gold))
    return np.prod(factors, 0) if factors else None


def _examples(
    rows: long_texts.Rows,
    gold: Any,
    weights: np.ndarray | None,
    options: Any,
    **features: np.ndarray,
) -> Arrays:
    """Texts past the end of `gold` have only a teacher."""
    unlabelled = len(rows.counts) - len(gold)
    features["label_ids"] = np.concatenate(
        [gold, np.zeros((unlabelled, *gold.shape[1:]), gold.dtype)]
    )
    if weights is not None:
        features["example_weights"] = np.pad(weights, (0, unlabelled), constant_values=1)
        log.info(f"The examples' weights lie from {weights.min():.2f} to {weights.max():.2f}.")
    if options.long_texts == "windows":
        return Groups(rows.features, rows.counts, features)
    return Arrays(rows.features | features)


def confirm(
    setup: Setup[Any],
    split: str,
    data: Labelled,
    gold: np.ndarray,
    answers: np.ndarray,
    labels: Sequence[str],
) -> bool:
    """Whether the model's answers bear out the order that the labels are taken in.

    A test set's may be placeholders, so it is predicted all the same.
    """
    trains, checkpoint = setup.options.do_train, setup.checkpoint
    if trains and not label_order.is_by_place(data, labels):
        return True
    try:
        label_order.require_own(data, gold, answers, labels)
        is_unnamed = checkpoint and not checkpoint.labels(setup.head.architecture)
        if is_unnamed and not trains and not label_order.is_numbered(data):
            outputs = [f"LABEL_{index}" for index in range(len(labels))]
            label_order.require_fit(data.path, gold, answers, labels, outputs, fix=NAME_THEM)
    except DataError as error:
        if split.startswith("dev") or (isinstance(error, label_order.WrongOrder) and not trains):
            if setup.options.task_name and NAME_THEM not in str(error):
                raise DataError(f"{error} Leave out {flag('task_name')} for that.") from None
            raise DataError(str(error)) from None
        log.warning(f"{error} Until then this file is predicted, but not scored.")
        return False
    return True
