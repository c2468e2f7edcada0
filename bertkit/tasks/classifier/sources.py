"""Which files a classifier's run reads: the folder of a GLUE task, or the user's own tables."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from ...data.io.inputs import Input
from ...data.readers import glue, label_doubts, labelled, row_facts, splits, tables, unlabelled
from ...data.readers.labelled import Labelled
from ...display.reporting import log
from ...errors import UsageError, flag
from ...modeling import BertClassifier, Pretrained
from ...options import ClassifierOptions
from ...options.classifier import ROW_FACT_COLUMNS
from ...runtime.classifying import are_no_and_yes
from ...storage import migrations
from . import holdout, label_kinds
from .reader import Reader

OWN_DATA_FLAGS = {
    *("text_column", "text_pair_column", "label_column", "columns", *ROW_FACT_COLUMNS),
    *("regression", "multi_label", "label_separator", "label_names_file", "classes"),
}


class Files(NamedTuple):
    """The splits as they were read. If rows are to be held out, there is no "dev" yet.

    Attributes:
        settings: what the model must remember about the data.
        regression: whether the labels are scores, if the training file or the user has said so.
    """

    splits: dict[str, Labelled]
    settings: dict[str, Any]
    regression: bool | None = None


def read_glue(options: ClassifierOptions, task: glue.Task) -> Files:
    if given := options.given & OWN_DATA_FLAGS:
        raise UsageError(
            f"{flag(min(given))} is for data of your own. Leave it out, or leave out "
            f"{flag('task_name')}."
        )
    language, hints, by_split = options.xnli_language, tables.Hints(**options.hints()), {}
    for split, path in _glue_paths(options, task).items():
        needs_labels = not split.startswith("test")
        data = glue.read(
            task, path, options.encoding, language, needs_labels=needs_labels, hints=hints
        )
        if options.decimal_mark:
            data = label_doubts.with_decimal_mark(data, options.decimal_mark)
        by_split[split] = data
    settings: dict[str, Any] = {"pairs": bool(task.pair)}
    if options.do_train:
        settings["glue_task"] = task.name
        if task.name == "XNLI":
            settings["xnli_language"] = language
    return Files(by_split, settings)


def _glue_paths(options: ClassifierOptions, task: glue.Task) -> dict[str, str]:
    """MNLI has further splits, such as "dev mismatched". They are read unless a file is named."""
    named, places, paths = options.splits(), glue.places(task, options.xnli_language), {}
    for split, file_name in task.files.items():
        main_split = split.partition(" ")[0]
        if split in named:
            paths[split] = named[split] or splits.require(places, split, options.data_dir)
        elif main_split in named and not named[main_split]:
            if path := splits.locate(places, split, options.data_dir):
                paths[split] = path
            else:
                log.info(f"{options.data_dir} has no {file_name}, so that set is left out.")
    return paths


def read_tables(
    options: ClassifierOptions,
    trained: Pretrained | None,
    stored: Mapping[str, Any],
    is_reranker: Callable[[], bool],
) -> Files:
    """`stored` are the settings of the `trained` model, for a run that only uses one."""
    paths, reader = _table_paths(options, stored), _reader(options, trained, stored)
    files = Files({}, {}, options.regression)
    if options.label_names_file and options.do_train:
        files.settings["numbered"] = True
    if "train" in paths:
        train, regression, grades = _read_train(
            paths["train"], reader, options, trained, is_reranker
        )
        files = Files({"train": train}, files.settings | grades, regression)
        files.settings.update({"text_columns": train.text_names} if train.text_names else {})
        reader = reader.with_columns(are_sets=bool(train.sets))
    if reader.names and files.regression:
        raise UsageError(f"{flag('label_names_file')} is for classes, and these labels are scores.")
    if "dev" in paths:
        files.splits["dev"] = reader.read_dev(paths["dev"])

    # In a test set, a column such as "rating" is the label only if it was the label in training.
    label_names = [data.label_name for data in files.splits.values()]
    label_name = stored.get("label_name", label_names[0] if label_names else None)
    if "test" in paths:
        test_reader = reader.with_columns(label=reader.columns.label or label_name)
        files.splits["test"] = test_reader.read_test(paths["test"])
    if files.splits and "label_name" not in stored:
        files.settings["label_name"] = next(iter(files.splits.values())).label_name
    return files


def _table_paths(options: ClassifierOptions, stored: Mapping[str, Any]) -> dict[str, Input]:
    if options.has_only_classes:  # there is nothing to hold out
        paths = {split: path for split, path in options.splits().items() if path or split == "test"}
    else:
        paths = {
            split: path or splits.locate(splits.CLASSES, split, options.data_dir)
            for split, path in options.splits().items()
        }
    train_file = options.train_file or paths.get("train")
    if "dev" in paths and not paths["dev"] and train_file:
        if not options.do_train and not holdout.method_in(stored):
            raise UsageError(
                f"This model was trained with no rows held out, so a part of {flag('train_file')} "
                f"cannot score it. Give {flag('eval_file')}."
            )
        del paths["dev"]
        paths["train"] = train_file
    if missing := [split for split, path in paths.items() if not path]:
        raise UsageError(
            f"There is no {missing[0]} set. Give {flag(splits.FLAGS[missing[0]])}, or a GLUE task "
            f"as {flag('task_name')}."
        )
    return {split: path for split, path in paths.items() if path}


def _reader(
    options: ClassifierOptions, trained: Pretrained | None, stored: Mapping[str, Any]
) -> Reader:
    are_sets = True if options.label_separator else options.multi_label
    if options.regression and are_sets:
        raise UsageError(
            f"{flag('regression')} takes one score a row, so it cannot be used with "
            f"{flag('multi_label')} or {flag('label_separator')}. Leave one out."
        )
    if trained:
        is_multi_label = trained.problem_type() == label_kinds.SET.problem_type
        if are_sets not in (None, is_multi_label):
            raise UsageError(
                f"{trained} gives a row {'several labels' if is_multi_label else 'one label'}. "
                f"Leave out {flag('multi_label')} and {flag('label_separator')}, or train another "
                "model."
            )
        are_sets = is_multi_label
    reserved = tuple(filter(None, options.values(ROW_FACT_COLUMNS).values()))
    reader = Reader.of(options, are_sets).with_columns(reserved=reserved)
    if trained and stored.get("numbered") and not reader.names:
        reader = dataclasses.replace(
            reader, names=trained.labels(BertClassifier.architecture) or ()
        )
    if migrations.took_labels_literally(stored):  # so it is scored as it was trained
        reader = dataclasses.replace(reader, checks_numbers=False)
        reader = reader.with_columns(
            is_literal=options.literal_labels or not options.is_given("literal_labels")
        )
    return reader


def _read_train(
    path: Input,
    reader: Reader,
    options: ClassifierOptions,
    trained: Pretrained | None,
    is_reranker: Callable[[], bool],
) -> tuple[Labelled, bool, dict[str, Any]]:
    """Returns the rows, whether their labels are scores, and a reranker's range of grades."""
    regression = options.regression
    if trained and regression is None:
        has_one_output = trained.head_size(BertClassifier.architecture) == 1
        regression = has_one_output and "classes" not in trained.settings
    train, are_scores = reader.read_train(path, regression)
    if train.sets and regression:
        raise UsageError(
            f"{train.path} has several labels a row. Name one column as {flag('label_column')}, "
            f"or leave out {flag('regression')}."
        )
    if options.do_train:
        _check_row_facts(train, options)
    may_be_grades = not (reader.names or reader.columns.is_literal or "regression" in options.given)
    if may_be_grades and _look_like_grades(train) and is_reranker():
        scores = labelled.scores(train)
        low, high = float(scores.min()), float(scores.max())
        return train, True, {"grades": [0.0, 1.0] if low >= 0 and high <= 1 else [low, high]}
    return train if are_scores else reader.with_names(train), are_scores, {}


def _check_row_facts(train: Labelled, options: ClassifierOptions) -> None:
    """Reads groups, times and weights now, so that a fault shows before a model is downloaded."""
    readers = row_facts.groups, row_facts.times, row_facts.weights
    for column, read in zip(options.values(ROW_FACT_COLUMNS).values(), readers, strict=True):
        if column:
            read(train, column)


def _look_like_grades(train: Labelled) -> bool:
    """Whether the labels could be degrees of relevance. NLI's classes are numbers too."""
    if not train.pairs or not train.labels or train.table.find(["premise", "hypothesis"]):
        return False
    labels = sorted(set(map(labelled.plain, train.labels)))
    are_numbers = all(map(tables.NUMBER.fullmatch, labels))
    return are_numbers and len(labels) > 1 and not are_no_and_yes(labels)


def read_unlabelled(options: ClassifierOptions, has_pairs: bool) -> Labelled:
    assert options.unlabelled_file
    columns = labelled.Columns(
        options.text_column, options.text_pair_column, options.label_column, options.header()
    )
    hints = tables.Hints(None, options.quotes)
    data = unlabelled.read_texts(
        options.unlabelled_file, columns, options.encoding, pairs=has_pairs, hints=hints
    )
    if data.labels:
        log.info(f"The labels of {data.path} are not used.")
    return data
