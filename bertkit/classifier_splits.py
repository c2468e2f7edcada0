"""The splits that a run of the classifier needs, from GLUE's folders or the user's own tables."""

from typing import Any

from .console import log
from .data import glue, labelled
from .data.labelled import Labelled
from .errors import UsageError
from .flags import SPLIT_FLAGS

OWN_DATA_FLAGS = {"text_column", "text_pair_column", "label_column", "regression"}


def read_glue(options: Any, task: glue.Task) -> dict[str, Labelled]:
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


def read_own(options: Any, settings: dict[str, Any]) -> dict[str, Labelled]:
    """`settings` are the model's. They note what its training held out, and its label column."""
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
        splits["train"], splits["dev"] = labelled.hold_out(
            splits["train"], options.seed, keep_classes=not options.regression
        )
        log.info(f"With no --eval_file, a random tenth of {train_file} is held out as the dev set.")
        settings["held_out"] = True
    return {split: splits[split] for split in options.splits()}


def note_pairs(
    splits: dict[str, Labelled], task: glue.Task | None, settings: dict[str, Any]
) -> None:
    """Notes in `settings` whether the model takes pairs. All of its data must agree."""
    kinds = {settings.get("pairs"), bool(task.pair) if task else None} - {None}
    kinds |= {data.pairs is not None for data in splits.values()}
    if len(kinds) > 1:
        raise UsageError(
            "Some of the data, or the model's own, is pairs of texts, and some single texts. Check "
            "the headers, and --text_pair_column."
        )
    if kinds:
        settings["pairs"] = kinds.pop()
