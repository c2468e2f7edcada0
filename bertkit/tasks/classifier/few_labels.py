"""Reading what a classifier learns from besides labelled rows: its classes and unlabelled text."""

import dataclasses
import random
from collections.abc import Mapping

from ...data import DataError
from ...data.readers import labelled, repeats
from ...data.readers.labelled import Labelled
from ...display.reporting import listed, log
from ...errors import UsageError, flag
from ...options import ClassifierOptions, resolve
from . import class_names, label_kinds, sources
from .data import Data

MAX_POOL = 5000  # texts. Finding their neighbours takes time in the square of their number.
MIN_POOL = 10


def with_classes(train: Labelled | None, descriptions: Mapping[str, str]) -> Labelled:
    """Returns the training set with the classes of --classes. If there is none, they make one."""
    if train is None:
        return class_names.as_training_set(descriptions)
    known = {labelled.plain(name).casefold() for name in descriptions}
    for row, labels in enumerate(train.labels_by_row()):
        if unknown := [name for name in labels if labelled.plain(name).casefold() not in known]:
            raise DataError(
                f"{train.place(row)}: the label {unknown[0][:40]!r} is not one of "
                f"{flag('classes')} ({listed([*descriptions])}). Correct it, or add it to them."
            )
    return dataclasses.replace(train, names=tuple(descriptions))


def read_pool(
    options: ClassifierOptions, splits: Mapping[str, Labelled], fits_head: bool, are_scores: bool
) -> list[str]:
    """Returns the texts to self-train on: those of --unlabelled_file that have no label yet."""
    if options.has_only_classes:
        _require_fitted_head(f"{flag('classes')} with no training set", options, splits, fits_head)
    if not options.unlabelled_file or options.teacher:
        return []
    _require_fitted_head(
        f"{flag('unlabelled_file')}", options, splits, fits_head and not are_scores
    )
    pool = sources.read_unlabelled(options, has_pairs=False)
    by_key = {repeats.copy_key(text): text for text in pool.texts if text.strip()}
    for split in splits.keys() & {"train", "dev"}:
        for text in splits[split].texts:
            by_key.pop(repeats.copy_key(text), None)
    if len(texts := list(by_key.values())) < MIN_POOL:
        raise DataError(
            f"{pool.path} has {len(texts)} different texts that are not in the labelled files, and "
            f"self-training needs {MIN_POOL}. Add texts, or leave out {flag('unlabelled_file')}."
        )
    if left_out := len(pool) - len(texts):
        log.info(f"  {left_out:,} of those are empty, repeated or labelled, and are left out.")
    if len(texts) > MAX_POOL:
        log.info(f"Self-training uses a random {MAX_POOL:,} of the {len(texts):,} texts.")
        return random.Random(0).sample(texts, MAX_POOL)
    return texts


def _require_fitted_head(
    what: str, options: ClassifierOptions, splits: Mapping[str, Labelled], fits_head: bool
) -> None:
    train = splits["train"]
    if fits_head and not train.sets:
        return
    if options.resume_from:
        cause = f"does not work with {flag('resume_from')}. Start a new run"
    elif options.task_name or resolve.recipe_of(options) != "auto":
        cause = f"needs your own data and {flag('recipe', 'auto')}. Give those"
    elif train.pairs or train.sets or options.regression or labelled.has_scores(train):
        cause = "is for single texts of one class each. Leave it out"
    else:
        cause = (
            f"needs a pre-trained encoder and a new head. Give another {flag('init_checkpoint')} "
            f"or {flag('keep_head', 'never')}"
        )
    teacher = "" if options.has_only_classes else f", or name a {flag('teacher')}"
    raise UsageError(f"{what} {cause}{teacher}.")


def require_learnable(options: ClassifierOptions, data: Data) -> None:
    """Every listed class must be learned from something: rows, its name, or a kept head."""
    if options.has_only_classes:
        return
    is_suited = data.fits_head and data.kind is label_kinds.CLASS and not options.teacher
    if options.learn_class_names and not is_suited:
        raise UsageError(
            f"{flag('learn_class_names')} needs {flag('recipe', 'auto')}, a new head, no "
            "teacher, and single texts of one class each. Leave it out."
        )
    if not data.descriptions:
        return
    if any(data.descriptions.values()) and not options.learn_class_names:
        log.warning(
            f"The descriptions in {flag('classes')} are not used: this run learns no names."
        )
    has_rows = (data.gold > 0).any(0).nonzero()[0] if data.is_multi_label else data.gold
    learned = {*has_rows.tolist(), *range(data.known_labels if data.keeps_head else 0)}
    others = [name for index, name in enumerate(data.labels) if index not in learned]
    if options.learn_class_names:
        class_names.require_meaning(others, data.descriptions)
    elif others:
        raise UsageError(
            f"No training row has {listed(others)}, and this run cannot learn a class from its "
            f"name. Label some rows, or remove those from {flag('classes')}."
        )
