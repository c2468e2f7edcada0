"""A classifier's texts as rows of the model's input, and the rows' logits as the texts'."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..data import DataError
from ..data.features import long_texts
from ..data.readers.labelled import Labelled
from ..reporting import log
from ..scoring import label_order
from ..scoring.label_kinds import LabelKind
from ..training import Arrays, Built, Setup
from ..training.batches import Groups
from ..training.built import ROWS_AT_ONCE
from ..training.steps import fill_rows
from . import distillation

MUCH_CUT = 0.2  # of the tokens
NAME_THEM = "Write their names as id2label in a copy of the model's config.json."


def encode(setup: Setup[Any], data: Labelled, rows: slice) -> long_texts.Rows:
    reading = long_texts.Reading(**setup.options.values(long_texts.Reading._fields))
    pairs = data.pairs and data.pairs[rows]
    return long_texts.encode(setup.tokenizer, data.texts[rows], pairs, reading, pad=True)


def survey(setup: Setup[Any], split: str, data: Labelled) -> long_texts.Rows:
    """Encodes the rows that are needed before the model is built, and says how they fit."""
    name, some = setup.first_chunk(split, len(data))
    rows, options = encode(setup, data, some), setup.options
    lost, is_windowed = rows.lost.numpy(), options.long_texts == "windows"
    setup.describe(name, rows.features, None if is_windowed else lost > 0, data.texts)
    if is_windowed:
        most = int(np.max(rows.counts))
        log.info(f"  Those are the windows of {len(lost):,} texts, which have up to {most} each.")
    if lost.any():
        share = lost.sum() / np.sum(rows.tokens)
        fix = "Raise --max_windows" if is_windowed else "--long_texts=windows reads all of each"
        said = f"{np.mean(lost > 0):.2%} of the {split} texts are cut, "
        said += f"which leaves out {share:.2%} of the tokens."
        if share > MUCH_CUT and (is_windowed or not options.is_given("long_texts")):
            log.warning(f"{said} {fix}; or raise --max_seq_length.")
        else:
            log.info(f"  {said}")
    return rows


def training_set(
    setup: Setup[Any], train: Labelled, gold: Any, labels: Sequence[str], kind: LabelKind
) -> Arrays:
    train, taught = (
        distillation.for_classifier(setup, train, labels, kind)
        if setup.options.teacher
        else (train, {})
    )
    return examples_of(survey(setup, "train", train), gold, kind, setup.options, **taught)


def examples_of(
    rows: long_texts.Rows, gold: Any, kind: LabelKind, options: Any, **features: np.ndarray
) -> Arrays:
    """Texts past the end of `gold` have only a teacher."""
    unlabelled = len(rows.counts) - len(gold)
    features["label_ids"] = np.concatenate(
        [gold, np.zeros((unlabelled, *gold.shape[1:]), gold.dtype)]
    )
    if options.class_weights and kind.supervision.balanced:
        weights = kind.supervision.balanced(gold)
        features["example_weights"] = np.pad(weights, (0, unlabelled), constant_values=1)
        log.info(f"The examples' weights lie from {weights.min():.2f} to {weights.max():.2f}.")
    if options.long_texts == "windows":
        return Groups(rows.features, rows.counts, features)
    return Arrays(rows.features | features)


def predict(setup: Setup[Any], built: Built, data: Labelled, batch_size: int) -> np.ndarray:
    """Each text's logits."""
    options, outputs = setup.options, dict[str, np.ndarray]()
    # A text's windows take as much memory as so many texts.
    most = max(ROWS_AT_ONCE // options.max_windows, 1) if options.long_texts == "windows" else 0
    for some in built.chunks([*range(most, len(data), most), len(data)] if most else len(data)):
        rows = encode(setup, data, some)
        logits = built.predict(Arrays(rows.features), batch_size)["logits"]
        if most:
            logits = long_texts.pool(
                logits, rows.text_of_row, len(rows.counts), options.window_pooling
            )
        fill_rows(outputs, {"logits": logits}, some, len(data))
    return outputs["logits"]


def confirmed(
    setup: Setup[Any],
    split: str,
    data: Labelled,
    gold: np.ndarray | None,
    logits: np.ndarray,
    labels: Sequence[str],
) -> np.ndarray | None:
    """The `gold`, if the model's answers bear out the order that its labels are taken in.

    A test set's may be placeholders, so it is predicted all the same.
    """
    trains, checkpoint = setup.options.do_train, setup.checkpoint
    if gold is None or len(labels) < 2 or (trains and not label_order.is_by_place(data, labels)):
        return gold
    try:
        label_order.require_own(data, gold, logits.argmax(1), labels)
        is_unnamed = checkpoint and not checkpoint.labels(setup.head.architecture)
        if is_unnamed and not trains and not label_order.is_numbered(data):
            outputs = [f"LABEL_{index}" for index in range(len(labels))]
            label_order.require_fit(
                data.path, gold, logits.argmax(1), labels, outputs, fix=NAME_THEM
            )
    except DataError as error:
        if split.startswith("dev") or (isinstance(error, label_order.WrongOrder) and not trains):
            if setup.options.task_name and NAME_THEM not in str(error):
                raise DataError(f"{error} Leave out --task_name for that.") from None
            raise DataError(str(error)) from None
        log.warning(f"{error} Until then this file is predicted, but not scored.")
        return None
    return gold
