"""A classifier's splits and labels, from GLUE's folders or the user's own tables."""

from collections.abc import Sequence
from typing import Any

from ..cli.console import log
from ..data.features import classification
from ..data.readers import glue, label_doubts, labelled
from ..data.readers.labelled import Labelled
from ..data.readers.tables import Hints
from ..errors import UsageError
from ..flags import SPLIT_FLAGS
from ..training import Arrays, Run, record

OWN_DATA_FLAGS = {"text_column", "text_pair_column", "label_column", "regression"}


def read(
    options: Any, task: glue.Task | None, settings: dict[str, Any], job: Run | None = None
) -> dict[str, Labelled]:
    """The splits that this run needs. What the model must remember of them goes in `settings`."""
    splits = _read_glue(options, task) if task else _read_own(options, settings, job)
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
    hints = _hints(options)
    for split in task.files:
        kind, _, extra = split.partition(" ")
        if kind not in named or (extra and named[kind]):
            continue
        if path := named[kind] or glue.locate(task, split, options.data_dir, language):
            splits[split] = glue.read(
                task, path, options.encoding, language, needs_labels=kind != "test", hints=hints
            )
            if mark := getattr(options, "decimal_mark", None):
                splits[split] = label_doubts.with_decimal_mark(splits[split], mark)
        else:
            log.info(f"{options.data_dir} has no {task.files[split]}, so that set is left out.")
    return splits


def _hints(options: Any) -> Hints:
    return Hints(*(getattr(options, name, None) for name in Hints._fields))


def _read_own(options: Any, settings: dict[str, Any], job: Run | None) -> dict[str, Labelled]:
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

    # A model from before --literal_labels took its labels literally, and is scored as it learned.
    is_earlier = "step" in settings and "literal_labels" not in settings
    options.fill({"literal_labels": True} if is_earlier else {})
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
        data = labelled.read_labelled(
            path, columns, options.encoding, needs_labels=split != "test", hints=_hints(options)
        )
        settings.setdefault("label_name", data.label_name)
        if mark := getattr(options, "decimal_mark", None):
            data = label_doubts.with_decimal_mark(data, mark)
        elif split != "test" and not is_earlier:
            label_doubts.require_clear_numbers(data)
        splits[split] = _settle_labels(options, data) if split == "train" else data
    if "train" in splits and "dev" in splits and not options.regression:
        classes = set(map(labelled.plain, splits["train"].labels or []))
        splits["dev"] = label_doubts.without_unlabelled(splits["dev"], classes)
    if holds_out:
        splits["train"], splits["dev"] = _hold_out(options, splits["train"], settings, job)
    return {split: splits[split] for split in options.splits()}


def _settle_labels(options: Any, train: Labelled) -> Labelled:
    """Decides whether they are classes or scores, and refuses what could be either."""
    is_literal = getattr(options, "literal_labels", False)
    if not is_literal:
        label_doubts.require_no_gaps(train)
        label_doubts.require_no_total(train)
        if not options.regression:
            label_doubts.require_no_id_lists(train)
    if options.regression is None:
        options.regression = labelled.has_scores(train) and not (is_literal and options.do_train)
    if options.regression or is_literal:
        return train
    label_doubts.require_single_labels(train)
    label_doubts.require_one_spelling(train)
    return label_doubts.without_unlabelled(train)


def _hold_out(
    options: Any, data: Labelled, settings: dict[str, Any], job: Run | None
) -> tuple[Labelled, Labelled]:
    """A trained model is scored on the rows that were held out from it, whatever --seed is now."""
    seeds = options.values(["seed", "holdout_seed"]) | ({} if options.do_train else settings)
    seed = seeds["seed"] if seeds["holdout_seed"] is None else seeds["holdout_seed"]
    if options.holdout_seed not in (None, seed):
        raise UsageError(
            f"This model's rows were held out by the seed {seed}, and it was trained on those that "
            f"--holdout_seed={options.holdout_seed} would choose. Leave the flag out."
        )
    trained = None if options.do_train or not job else job.checkpoint
    has_classes = trained.head_size(job.head.architecture) != 1 if job and trained else None
    train, dev = labelled.hold_out(
        data, seed, keep_classes=not options.regression if has_classes is None else has_classes
    )
    if options.do_train:
        settings |= {"held_out": True, "held_out_checksum": dev.checksum}
    elif settings.get("held_out_checksum", dev.checksum) != dev.checksum:
        raise UsageError(
            f"{data.path} is not the file that this model was trained on, so the rows that were "
            "held out cannot be found in it. Give that file, or --eval_file."
        )
    elif job and "held_out_checksum" not in settings and _was_trained_otherwise(job, train):
        log.warning(
            f"{data.path} does not give the rows that it gave when this model was trained: it has "
            "changed, or is now read more correctly. So the model may have seen the rows that are "
            "scored, and its scores may be too high. Give --eval_file for scores to rely on."
        )
    log.info(f"With no --eval_file, a random tenth of {data.path} is held out as the dev set.")
    return train, dev


def _was_trained_otherwise(job: Run, train: Labelled) -> bool:
    """For a model that has no checksum of its held-out rows, but whose run has one of the rest."""
    assert job.checkpoint
    if not (checksum := record.near(job.checkpoint.name).get("data_checksum")):
        return False
    length = job.settings["max_seq_length"]
    features, _ = classification.encode(
        job.start.tokenizer, train.texts, train.pairs, length, pad=True
    )
    labels = labelled.targets(train, job.checkpoint.labels(job.head.architecture) or ("score",))
    return bool(Arrays(features | {"label_ids": labels}).checksum != checksum)


def to_score(split: str, data: Labelled, labels: Sequence[str]) -> Labelled:
    """A set without the rows that have no gold label. A test set keeps all, to predict them."""
    if split.startswith("test") or len(labels) == 1:
        return data
    return label_doubts.without_unlabelled(data, labels)


def is_multi_label(job: Run) -> bool:
    """Such a checkpoint predicts and is exported as it is. Training gives a row one label."""
    assert job.checkpoint
    if job.options.do_train:
        if job.checkpoint.field("problem_type") == "multi_label_classification":
            log.info(
                f"{job.checkpoint} gives a row several labels. This run trains it to give one."
            )
        return False
    is_multi = job.checkpoint.problem_type() == "multi_label_classification"
    if is_multi and job.options.do_eval:
        raise UsageError(
            f"{job.checkpoint} has the problem_type 'multi_label_classification', and --do_eval "
            "scores one label a row. Use --do_predict, which gives each label's probability."
        )
    return is_multi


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
