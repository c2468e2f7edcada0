"""Which labels a classifier gets, in which order, and which of two is the positive one."""

import collections
from collections.abc import Sequence
from typing import Any

from ...data.io import files
from ...data.readers import glue, labelled
from ...data.readers.labelled import Labelled
from ...display.reporting import listed, log
from ...errors import UsageError, flag
from ...modeling.checkpoints import weights
from ..common import kept_head
from . import label_order

POSITIVE_NAMES = ("1", "true", "yes", "pos", "positive")


def choose_labels(plan: Any, task: glue.Task | None, train: Labelled | None) -> tuple[str, ...]:
    """The task's or the training set's labels. If they are the checkpoint's, its order wins."""
    checkpoint, architecture = plan.checkpoint, plan.head.architecture
    how = plan.options.keep_head
    size = checkpoint and checkpoint.head_size(architecture)
    stored = checkpoint and checkpoint.labels(architecture)
    if task:
        labels = task.labels
    elif train:
        labels = glue.REGRESSION if plan.options.regression else labelled.class_names(train)
    elif "classes" in plan.settings:  # of a reranker, which has one logit for both
        labels = plan.settings["classes"]
    else:
        labels = glue.REGRESSION if size == 1 else tuple(map(str, range(size or 2)))

    if train and sorted(begun := _labels_of_begun_run(plan)) == sorted(labels):
        labels = begun

    are_scores = labels == glue.REGRESSION
    if train and checkpoint and not plan.options.resume_from:
        # Nothing shows which of the user's names is the first of a head that has none.
        is_unknown = not (
            task or stored or are_scores or all(map(labelled.INTEGER.fullmatch, labels))
        )
        if how == "never" or (how is None and is_unknown and size == len(labels)):
            weights.drop_head(checkpoint)
            size, stored = None, None
    has_names = stored and checkpoint.settings.get("numbered") and how is None
    if (
        train
        and has_names
        and not task
        and not are_scores
        and label_order.is_by_place(train, stored)
    ):
        raise UsageError(
            f"{train.path} numbers its labels, and {checkpoint} was given names for such numbers. "
            f"To keep what it has learned, give that {flag('label_names_file')}; else "
            f"{flag('keep_head', 'never')}."
        )
    may_grow = train and not task and not are_scores and how != "same_labels"
    if may_grow and (added := kept_head.extend(plan, labels, stored, "labels")) is not None:
        labels = kept_head.add_rows(plan, added)
    elif size == len(labels):
        if stored and (not train or {*map(str.casefold, stored)} == {*map(str.casefold, labels)}):
            labels = stored
        elif train and not stored and "grades" not in plan.settings:
            log.info(f"{checkpoint} has a head of this size with no label names. It is kept.")
    log.info("The labels are scores." if are_scores else f"Labels: {listed(labels)}.")
    return tuple(labels)


def _labels_of_begun_run(plan: Any) -> tuple[str, ...]:
    """A run that continues keeps the order of its labels."""
    path = plan.folder.path("checkpoints", "config.json")
    if plan.options.overwrite or not plan.folder.has_begun or not files.is_file(path):
        return ()
    return tuple(files.read_json(path).get("id2label", {}).values())


def positive_class(labels: Sequence[str], given: str | None, data: Labelled | None) -> int:
    """Of two classes, the index of the one that `f1`, `precision` and `recall` are for."""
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
    rows = data.labels or () if data and not is_by_place else ()
    counts = collections.Counter(labelled.plain(label).casefold() for label in rows)
    return int(counts[names[1]] <= counts[names[0]])
