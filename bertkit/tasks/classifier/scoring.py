"""Predicting the splits of a classifier's run."""

from collections.abc import Sequence

import numpy as np

from ...data import DataError
from ...data.readers.labelled import Labelled
from ...display.reporting import log
from ...errors import flag
from ...export.bundle import ModelBundle
from ...modeling import BertClassifier
from ...options import ClassifierOptions
from ...training import Arrays, Built
from . import label_order
from .data import Data
from .predictions import Labels
from .task import Classifier

NAME_THEM = "Write their names as id2label in a copy of the model's config.json."


def task_of(bundle: ModelBundle) -> Classifier:
    assert isinstance(bundle.task, Classifier)
    return bundle.task


def predict(built: Built[ClassifierOptions], bundle: ModelBundle, split: str) -> Labels:
    """`bundle` has the settings to predict with, such as the thresholds."""

    def confirm(
        data: Labelled, gold: np.ndarray, answers: np.ndarray, labels: Sequence[str]
    ) -> bool:
        return _confirm_label_order(built, split, data, gold, answers, labels)

    return task_of(bundle).predict(built.splits[split], built.runner(split), confirm)


def training_logits(built: Built[ClassifierOptions], data: Data, rows: np.ndarray) -> np.ndarray:
    """Returns the current model's logits for these rows of the training set."""
    task = task_of(built.bundle)
    if task.has_windows:
        texts = data.splits["train"].where(rows.tolist())
        return task.outputs(texts, built.runner("dev"))["logits"]
    assert isinstance(built.examples, Arrays)
    return built.predict(built.examples.subset(rows), built.options.eval_batch_size)["logits"]


def of_training_rows(
    built: Built[ClassifierOptions], data: Data, rows: np.ndarray, logits: np.ndarray
) -> Labels:
    texts = data.splits["train"].where(rows.tolist())
    return task_of(built.bundle).labelled(texts, data.gold[rows], logits)


def mismatched_scores(built: Built[ClassifierOptions], bundle: ModelBundle) -> dict[str, float]:
    """Returns the scores of MNLI's second dev set."""
    if "dev mismatched" not in built.splits:
        return {}
    scores = predict(built, bundle, "dev mismatched").scores()
    return {f"mismatched_{name}": scores[name] for name in ("accuracy", "eval_examples") if scores}


def _confirm_label_order(
    built: Built[ClassifierOptions],
    split: str,
    data: Labelled,
    gold: np.ndarray,
    answers: np.ndarray,
    labels: Sequence[str],
) -> bool:
    """Whether the model's answers bear out the order in which the file's labels were matched.

    A test set's labels may be placeholders, so it is still predicted if they do not.
    """
    trains, checkpoint = built.options.do_train, built.checkpoint
    if trains and not label_order.is_by_place(data, labels):
        return True
    try:
        label_order.require_same_order(data, gold, answers, labels)
        is_unnamed = checkpoint and not checkpoint.labels(BertClassifier.architecture)
        if is_unnamed and not trains and not label_order.is_numbered(data):
            outputs = [f"LABEL_{index}" for index in range(len(labels))]
            label_order.require_fit(data.path, gold, answers, labels, outputs, fix=NAME_THEM)
    except DataError as error:
        if split.startswith("dev") or (isinstance(error, label_order.WrongOrder) and not trains):
            if built.options.task_name and NAME_THEM not in str(error):
                raise DataError(f"{error} Leave out {flag('task_name')} for that.") from None
            raise DataError(str(error)) from None
        log.warning(f"{error} Until then this file is predicted, but not scored.")
        return False
    return True
