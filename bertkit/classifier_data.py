"""A classifier's splits and labels, from GLUE's folders or the user's own tables."""

from typing import Any

from .console import log
from .data import glue, labelled
from .data.labelled import Labelled
from .errors import UsageError
from .flags import SPLIT_FLAGS
from .training import Run

OWN_DATA_FLAGS = {"text_column", "text_pair_column", "label_column", "regression"}


def read(options: Any, task: glue.Task | None, settings: dict[str, Any]) -> dict[str, Labelled]:
    """The splits that this run needs. What the model must remember of them goes in `settings`."""
    splits = _read_glue(options, task) if task else _read_own(options, settings)
    kinds = {settings.get("pairs"), bool(task.pair) if task else None} - {None}
    kinds |= {data.pairs is not None for data in splits.values()}
    if len(kinds) > 1:
        raise UsageError(
            "Some of the data, or the model's own, is pairs of texts, and some single texts. Check "
            "the headers, and --text_pair_column."
        )
    if kinds:
        settings["pairs"] = kinds.pop()
    return splits


def _read_glue(options: Any, task: glue.Task) -> dict[str, Labelled]:
    if given := options.given & OWN_DATA_FLAGS:
        raise UsageError(
            f"--{min(given)} is for data of your own. Leave it out, or leave out --task_name."
        )
    named, language, splits = options.splits(), options.xnli_language, {}
    for split in task.files:
        kind, _, extra = split.partition(" ")
        if kind not in named or (extra and named[kind]):
            continue
        if path := named[kind] or glue.locate(task, split, options.data_dir, language):
            splits[split] = glue.read(
                task, path, options.encoding, language, needs_labels=kind != "test"
            )
        else:
            log.info(f"{options.data_dir} has no {task.files[split]}, so that set is left out.")
    return splits


def _read_own(options: Any, settings: dict[str, Any]) -> dict[str, Labelled]:
    named = options.splits().items()
    paths = {split: path or labelled.locate(split, options.data_dir) for split, path in named}
    train_file = options.train_file or paths.get("train")
    holds_out = "dev" in paths and not paths["dev"] and bool(train_file)
    if holds_out:
        if not options.do_train and not settings.get("held_out"):
            raise UsageError(
                "This model was trained with no rows held out, so a part of --train_file cannot "
                "score it. Give --eval_file."
            )
        del paths["dev"]
        paths = {"train": train_file} | paths

    columns = labelled.Columns(options.text_column, options.text_pair_column, options.label_column)
    splits = {}
    for split, path in paths.items():
        if not path:
            raise UsageError(
                f"There is no {split} set. Give --{SPLIT_FLAGS[split]}, or a GLUE task as "
                "--task_name."
            )
        if (
            split == "test"
        ):  # here a column such as "rating" is the label only if it was in training
            columns = columns._replace(label=columns.label or settings.get("label_name"))
        splits[split] = labelled.read_labelled(
            path, columns, options.encoding, needs_labels=split != "test"
        )
        settings.setdefault("label_name", splits[split].label_name)
    if "train" in splits and options.regression is None:
        options.regression = labelled.has_scores(splits["train"])
    if holds_out:
        seed = options.seed if options.holdout_seed is None else options.holdout_seed
        splits["train"], splits["dev"] = labelled.hold_out(
            splits["train"], seed, keep_classes=not options.regression
        )
        log.info(f"With no --eval_file, a random tenth of {train_file} is held out as the dev set.")
        settings["held_out"] = True
    return {split: splits[split] for split in options.splits()}


def choose_labels(job: Run, task: glue.Task | None, train: Labelled | None) -> tuple[str, ...]:
    """The task's or the training set's labels. If the checkpoint has the same, its order wins."""
    options: Any = job.options
    assert job.checkpoint
    size = job.checkpoint.head_size(job.head.architecture)
    stored = job.checkpoint.labels(job.head.architecture)
    if task:
        labels = task.labels
    elif train:
        labels = glue.REGRESSION if options.regression else labelled.class_names(train)
    else:
        labels = glue.REGRESSION if size == 1 else tuple(map(str, range(size or 2)))

    if size == len(labels):
        if stored and (not train or {*map(str.casefold, stored)} == {*map(str.casefold, labels)}):
            labels = stored
        elif train and not stored:
            log.info(f"{job.checkpoint} has a head of this size with no label names. It is kept.")
    shown = ", ".join(labels[:20]) + ", …" * (len(labels) > 20)
    log.info("The labels are scores." if len(labels) == 1 else f"Labels: {shown}.")
    return labels
