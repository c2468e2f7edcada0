"""Reading a classifier's splits from the user's own tables, and checking their labels."""

from collections.abc import Callable
from typing import Any

from ...data import DataError
from ...data.readers import label_doubts, label_names, labelled, splits, tables
from ...data.readers.labelled import Labelled
from ...data.readers.tables import Hints
from ...errors import UsageError, flag
from ...modeling import Pretrained
from ...runtime.classifying import are_no_and_yes
from ...storage import migrations
from . import holdout, label_kinds
from .task import Classifier

RESERVED_COLUMNS = ("group_column", "time_column", "weight_column")


def read_own_splits(
    options: Any,
    settings: dict[str, Any],
    trained: Pretrained | None,
    is_reranker: Callable[[], bool],
) -> tuple[dict[str, Labelled], Any]:
    """Also gives the options with what the labels have decided, and adds to the `settings`."""
    paths = {
        split: path or splits.locate(splits.CLASSES, split, options.data_dir)
        for split, path in options.splits().items()
    }
    train_file = options.train_file or paths.get("train")
    holds_out = "dev" in paths and not paths["dev"] and bool(train_file)
    if holds_out:
        if not options.do_train and not settings.keys() & {*holdout.KEYS.values()}:
            raise UsageError(
                f"This model was trained with no rows held out, so a part of {flag('train_file')} "
                f"cannot score it. Give {flag('eval_file')}."
            )
        del paths["dev"]
        paths = {"train": train_file} | paths

    is_earlier = migrations.took_labels_literally(settings)  # and is scored as it learned
    options = options.filled({"literal_labels": True} if is_earlier else {})
    columns = _columns(options, trained)
    names = label_names.read(options.label_names_file, options.encoding)
    if names and options.do_train:
        settings["numbered"] = True
    elif trained and settings.get("numbered") and not names:  # its labels are that file's
        names = trained.labels(Classifier.head.architecture) or ()
    found, skips = {}, options.skip_unlabelled
    for split, path in paths.items():
        if not path:
            raise UsageError(
                f"There is no {split} set. Give {flag(splits.FLAGS[split])}, or a GLUE task as "
                f"{flag('task_name')}."
            )
        if split == "test":  # a column such as "rating" is its label only if it was in training
            columns = columns._replace(label=columns.label or settings.get("label_name"))
        found[split] = labelled.read_labelled(
            path,
            columns,
            options.encoding,
            needs_labels=split != "test",
            hints=Hints(**options.hints()),
        )
        found[split] = label_doubts.without_unlabelled_end(found[split], skips, split != "test")
        settings.setdefault("label_name", found[split].label_name)
        if split == "train":
            columns = columns._replace(are_sets=bool(found[split].sets))
            settings |= {"text_columns": found[split].text_names} if found[split].text_names else {}
        if found[split].sets and not columns.are_sets:
            raise UsageError(
                f"{path} has several labels a row, and the model gives one. Check "
                f"{flag('label_column')}."
            )
        if mark := options.decimal_mark:
            found[split] = label_doubts.with_decimal_mark(found[split], mark)
        elif split != "test" and not is_earlier:
            label_doubts.require_clear_numbers(found[split])
        if split != "test" and not options.literal_labels:
            label_doubts.require_no_header(found[split])
            label_doubts.require_no_total(found[split], fewest=2 if split == "train" else 4)
        if split == "train":
            may_be_grades = not names and "regression" not in options.given
            if trained and options.regression is None:
                is_score = trained.head_size(Classifier.head.architecture) == 1
                options = options.but(regression=is_score and "classes" not in settings)
            found[split], options = _settle_labels(found[split], options)
            if may_be_grades and _are_grades(found[split], options) and is_reranker():
                scores = labelled.scores(found[split])
                low, high = float(scores.min()), float(scores.max())
                settings["grades"] = [0.0, 1.0] if low >= 0 and high <= 1 else [low, high]
                options = options.but(regression=True)
        if names:
            found[split] = _named(found[split], split, names, options)
    if "train" in found and "dev" in found and not options.regression:
        classes = set(map(labelled.plain, found["train"].labels or []))
        found["dev"] = label_doubts.without_unlabelled(found["dev"], classes)
    return found, options


def _columns(options: Any, trained: Pretrained | None) -> labelled.Columns:
    named = labelled.Columns(options.text_column, options.text_pair_column, options.label_column)
    are_sets = True if options.label_separator else options.multi_label
    if options.regression and are_sets:
        raise UsageError(
            f"{flag('regression')} takes one score a row, and not several labels. Leave it out."
        )
    if trained:
        own = trained.problem_type() == label_kinds.SET.problem_type
        if are_sets not in (None, own):
            raise UsageError(
                f"{trained} gives a row {'several labels' if own else 'one label'}. Leave out "
                f"{flag('multi_label')} and {flag('label_separator')}, or train another model."
            )
        are_sets = own
    header = [name.strip() for name in options.columns.split(",")] if options.columns else []
    how = {"is_literal": options.literal_labels, "skips": bool(options.skip_unlabelled)}
    how["reserved"] = tuple(filter(None, options.values(RESERVED_COLUMNS).values()))
    return named._replace(all=header, are_sets=are_sets, separator=options.label_separator, **how)


def _named(data: Labelled, split: str, names: tuple[str, ...], options: Any) -> Labelled:
    if options.regression:
        raise UsageError(f"{flag('label_names_file')} is for classes, and these labels are scores.")
    if split == "dev":
        data = label_doubts.without_unlabelled(data, [*map(str, range(len(names)))])
    try:
        return labelled.with_names(data, names, options.label_names_file or "The model")
    except DataError:
        if split != "test":
            raise
        return data  # which is predicted all the same, and says why it is not scored


def _settle_labels(train: Labelled, options: Any) -> tuple[Labelled, Any]:
    """Decides whether they are classes or scores, and refuses what could be either."""
    is_literal = options.literal_labels
    if train.sets:
        if options.regression or options.multi_label is False:
            raise UsageError(
                f"{train.path} has several labels a row. Name one column as "
                f"{flag('label_column')}, or leave out {flag('regression')} and "
                f"{flag('multi_label')}."
            )
        if not is_literal and not train.names:
            label_doubts.require_single_labels(train)
            label_doubts.require_one_spelling(train)
        return train, options.but(regression=False)
    if not is_literal:
        label_doubts.require_no_gaps(train)
        if not options.regression:
            label_doubts.require_no_id_lists(train)
    if options.regression is None:
        are_scores = labelled.has_scores(train) and not (is_literal and options.do_train)
        options = options.but(regression=are_scores)
    if options.regression or is_literal:
        return train, options
    label_doubts.require_single_labels(train)
    label_doubts.require_one_spelling(train)
    skips = options.skip_unlabelled
    return label_doubts.without_unlabelled(train, skips=skips), options


def _are_grades(train: Labelled, options: Any) -> bool:
    """Whether these could be degrees of relevance. NLI's classes are numbers too."""
    if not train.pairs or not train.labels or train.table.find(["premise", "hypothesis"]):
        return False
    labels = sorted(set(map(labelled.plain, train.labels)))
    is_literal = options.literal_labels
    are_numbers = all(map(tables.NUMBER.fullmatch, labels)) and not is_literal
    return are_numbers and len(labels) > 1 and not are_no_and_yes(labels)
