"""Which labels a classifier gets, in which order, and which of two is the positive one."""

import collections
from collections.abc import Mapping, Sequence
from typing import Any

from ...data.readers import glue, labelled
from ...data.readers.labelled import Labelled
from ...display.reporting import listed, log
from ...errors import UsageError, flag
from ...modeling import BertClassifier, Pretrained
from ...modeling.checkpoints import weights
from ...options import ClassifierOptions
from ...storage.migrations import SAME_LABELS
from ...training import Plan
from ..common import kept_head
from . import label_order

ARCHITECTURE = BertClassifier.architecture
POSITIVE_NAMES = ("1", "true", "yes", "pos", "positive")


def choose_labels(
    plan: Plan[ClassifierOptions],
    task: glue.Task | None,
    train: Labelled | None,
    are_scores: bool,
    settings: Mapping[str, Any],
) -> tuple[str, ...]:
    """Returns the labels of the task or the training set, in the checkpoint's order if it has them.

    This may also drop the opened checkpoint's head, or add labels to it.
    """
    checkpoint = plan.checkpoint
    if task:
        labels = task.labels
    elif train and plan.options.classes:  # some of which may have no rows
        labels = train.names
    elif train:
        labels = glue.REGRESSION if are_scores else labelled.class_names(train)
    else:
        labels = _labels_by_head_size(checkpoint, settings)
    if train and plan.begun:  # a rerun keeps the order of its labels
        begun = tuple(plan.begun.config.get("id2label", {}).values())
        labels = begun if sorted(begun) == sorted(labels) else labels

    chosen = tuple(labels)
    if checkpoint and train:
        chosen = _with_checkpoints_head(
            plan.options, checkpoint, chosen, train, bool(task), settings
        )
    elif checkpoint and checkpoint.head_size(ARCHITECTURE) == len(labels):
        chosen = tuple(checkpoint.labels(ARCHITECTURE) or labels)
    log.info(
        "The labels are scores." if labels == glue.REGRESSION else f"Labels: {listed(chosen)}."
    )
    return chosen


def _labels_by_head_size(
    checkpoint: Pretrained | None, settings: Mapping[str, Any]
) -> tuple[str, ...]:
    if "classes" in settings:  # a reranker has one logit for both
        return tuple(settings["classes"])
    size = checkpoint.head_size(ARCHITECTURE) if checkpoint else None
    return glue.REGRESSION if size == 1 else tuple(map(str, range(size or 2)))


def _with_checkpoints_head(
    options: ClassifierOptions,
    checkpoint: Pretrained,
    labels: tuple[str, ...],
    train: Labelled,
    is_glue: bool,
    settings: Mapping[str, Any],
) -> tuple[str, ...]:
    """Drops, extends or keeps the checkpoint's head. Returns the labels to train with."""
    has_same_size = checkpoint.head_size(ARCHITECTURE) == len(labels)
    stored = checkpoint.labels(ARCHITECTURE)
    are_own_classes = not is_glue and labels != glue.REGRESSION
    # If the head has no names, nothing shows which of the user's names belongs to which output.
    cannot_match = (
        are_own_classes and not stored and not all(map(labelled.INTEGER.fullmatch, labels))
    )
    is_dropped = options.keep_head == "never" or (
        not options.keep_head and cannot_match and has_same_size
    )
    if is_dropped and not options.resume_from:
        weights.drop_head(checkpoint)
        return labels
    if stored and are_own_classes and options.keep_head != SAME_LABELS:
        if not options.keep_head:
            _require_names_for_numbers(checkpoint, train, stored)
        added = kept_head.labels_to_add(options, checkpoint, labels, stored, "labels")
        if added is not None:
            return kept_head.add_labels(checkpoint, ARCHITECTURE, added)
    if has_same_size and stored and {*map(str.casefold, stored)} == {*map(str.casefold, labels)}:
        return tuple(stored)
    if has_same_size and not stored and "grades" not in settings:
        log.info(f"{checkpoint} has a head of this size with no label names. It is kept.")
    return labels


def _require_names_for_numbers(
    checkpoint: Pretrained, train: Labelled, stored: Sequence[str]
) -> None:
    if checkpoint.settings.get("numbered") and label_order.is_by_place(train, stored):
        raise UsageError(
            f"{train.path} numbers its labels, and {checkpoint} was given names for such numbers. "
            f"To keep what it has learned, give that {flag('label_names_file')}; else "
            f"{flag('keep_head', 'never')}."
        )


def positive_class(labels: Sequence[str], given: str | None, data: Labelled | None) -> int:
    """Returns the index of the one of two classes that `f1`, `precision` and `recall` refer to."""
    names = [labelled.plain(label).casefold() for label in labels]
    if given is not None:
        if (name := labelled.plain(given.strip()).casefold()) not in names:
            raise UsageError(
                f"{flag('positive_label', given)} is not a class. Give one of {listed(labels)}."
            )
        return names.index(name)
    if data and data.names and (name := labelled.plain(data.names[-1]).casefold()) in names:
        return names.index(name)
    if len(usual := [name for name in names if name.lstrip("+") in POSITIVE_NAMES]) == 1:
        return names.index(usual[0])
    is_by_place = data and label_order.is_by_place(data, labels)
    rows = (data.labels or ()) if data and not is_by_place else ()
    counts = collections.Counter(labelled.plain(label).casefold() for label in rows)
    return int(counts[names[1]] <= counts[names[0]])
