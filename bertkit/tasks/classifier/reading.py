"""From a classifier's files to its `Data`: read, hold out, and choose the labels and folds."""

import dataclasses
import functools
import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ...data.readers import class_lists, glue, label_doubts
from ...data.readers.labelled import Labelled
from ...display.reporting import listed, log
from ...errors import UsageError, flag
from ...modeling import BertClassifier
from ...options import ClassifierOptions
from ...options.choices import Choice, defaults, facts
from ...options.resolve import DataFacts
from ...runtime.classifying import are_no_and_yes
from ...runtime.language import is_english
from ...storage import migrations
from ...training import Plan, overlap
from . import (
    class_names,
    decisions,
    few_labels,
    holdout,
    label_choice,
    label_kinds,
    label_order,
    rules,
    sources,
)
from .data import Data
from .label_kinds import LabelKind
from .rules import RowFacts

ClassifierPlan = Plan[ClassifierOptions]
MULTI_LABEL, SINGLE_LABEL = label_kinds.SET.problem_type, label_kinds.CLASS.problem_type


def run_name(options: ClassifierOptions) -> str:
    """Returns the name of the default output folder."""
    return glue.find_task(options.task_name).name if options.task_name else "classifier"


def read_splits(plan: ClassifierPlan) -> Data:
    options = plan.options
    task = glue.find_task(options.task_name) if options.task_name else None
    descriptions = class_lists.read(options.classes, options.encoding) if options.classes else {}
    splits, settings, regression = _read_files(plan, task, descriptions)
    choices = facts(task_name=task and task.name, regression=regression)
    if migrations.took_labels_literally(plan.settings) and not task:
        choices |= defaults(literal_labels=True)

    unsplit = splits["train"] if options.do_train and not task else None
    unsplit_facts = RowFacts.of(unsplit, bool(regression)) if unsplit else None
    fits_head = bool(unsplit_facts and _fits_head(plan, unsplit_facts))
    pool = few_labels.read_pool(options, splits, fits_head, bool(regression))
    if _holds_rows_out(plan, splits, unsplit_facts if fits_head else None):
        choices |= _hold_out(plan, splits, settings, bool(regression))

    known_labels = _labels_of_checkpoint(plan)
    labels = label_choice.choose_labels(plan, task, splits.get("train"), bool(regression), settings)
    has_heads_labels = _labels_of_checkpoint(plan) == labels  # now that it may have been extended
    kind = _choose_kind(plan, splits.get("train"), labels, settings)
    splits = _checked_against_labels(splits, labels, kind)
    choices |= _positive_label(plan, labels, kind, splits.get("train"), bool(task))

    row_facts = RowFacts.of(splits["train"], bool(regression)) if unsplit else None
    may_learn_names = fits_head and not (options.has_only_classes or options.teacher)
    if row_facts and may_learn_names and kind is label_kinds.CLASS:
        has_names = bool(class_names.texts_of(labels, descriptions))
        choices |= rules.class_names(row_facts, has_names=has_names, are_listed=bool(descriptions))
    data = Data(
        splits,
        _data_facts(choices, kind, unsplit, row_facts, pool),
        settings,
        labels=labels,
        kind=kind,
        glue_task=task,
        row_facts=row_facts,
        keeps_head=has_heads_labels and not task and options.keep_head != migrations.SAME_LABELS,
        known_labels=len(known_labels),
        fits_head=fits_head,
        descriptions=descriptions,
        pool=pool,
        exported_settings=plan.begun.exported_settings if plan.begun else {},
    )
    return dataclasses.replace(data, folds=_choose_folds(options, data)) if fits_head else data


def _read_files(
    plan: ClassifierPlan, task: glue.Task | None, descriptions: Mapping[str, str]
) -> sources.Files:
    """The result's settings include those of the model, if the run uses a trained one."""
    options = plan.options
    if task:
        files = sources.read_glue(options, task)
    else:
        trained = None if options.do_train else plan.checkpoint
        files = sources.read_tables(
            options, trained, plan.settings, functools.partial(_is_reranker, plan)
        )
    if descriptions:
        train = few_labels.with_classes(files.splits.pop("train", None), descriptions)
        files = files._replace(splits={"train": train, **files.splits}, regression=False)
    has_pairs = {plan.settings.get("pairs"), files.settings.get("pairs")} - {None}
    has_pairs |= {data.pairs is not None for data in files.splits.values()}
    if len(has_pairs) > 1:
        raise UsageError(
            "The splits, and the model if it is trained, must all have pairs of texts or all have "
            f"single texts. Check the headers, and {flag('text_pair_column')}."
        )
    pairs = {"pairs": has_pairs.pop()} if has_pairs else {}
    return files._replace(settings={**plan.settings, **files.settings, **pairs})


def _data_facts(
    choices: Mapping[str, Choice],
    kind: LabelKind,
    unsplit: Labelled | None,
    row_facts: RowFacts | None,
    pool: Sequence[str],
) -> DataFacts[ClassifierOptions]:
    """`unsplit` is the user's training file, before any rows were held out."""
    data_rules = [lambda options: choices]
    if kind.problem_type == MULTI_LABEL:
        data_rules.append(rules.threshold)
    if not unsplit or not row_facts:
        return DataFacts(rules=data_rules)
    data_rules.append(lambda options: rules.class_weights(row_facts))
    if pool:
        data_rules.append(rules.labelling_model)
    goal = rules.goal(row_facts._replace(rows=len(unsplit)))
    return DataFacts(goal, is_english([*unsplit.texts, *pool]), rules=data_rules)


def _labels_of_checkpoint(plan: ClassifierPlan) -> tuple[str, ...]:
    return (
        tuple(plan.checkpoint.labels(BertClassifier.architecture) or ()) if plan.checkpoint else ()
    )


def _is_reranker(plan: ClassifierPlan) -> bool:
    """Whether this run trains a cross-encoder, and keeps its one logit."""
    if not plan.options.do_train or plan.options.keep_head == "never":
        return False
    if plan.begun and "problem_type" in plan.begun.config:
        return False  # it continues with the head that it has
    return bool(plan.checkpoint and BertClassifier.score_activation_of(plan.checkpoint))


def _fits_head(plan: ClassifierPlan, row_facts: RowFacts) -> bool:
    """Whether to fit a new head first. That needs a pre-trained bidirectional encoder."""
    options = plan.options
    if not rules.may_fit_head(options, row_facts):
        return False
    if not (checkpoint := plan.checkpoint):
        return plan.may_choose_model
    keeps_head = checkpoint.head_size(BertClassifier.architecture) and options.keep_head != "never"
    return not keeps_head and not checkpoint.config().left_to_right


def _holds_rows_out(
    plan: ClassifierPlan, splits: Mapping[str, Labelled], for_fitted_head: RowFacts | None
) -> bool:
    if "dev" in splits or not plan.options.needs_dev or plan.options.has_only_classes:
        return False
    begun_options = plan.begun.options if plan.begun else None
    return not (
        for_fitted_head and rules.trains_on_all_rows(plan.options, for_fitted_head, begun_options)
    )


def _hold_out(
    plan: ClassifierPlan, splits: dict[str, Labelled], settings: dict[str, Any], are_scores: bool
) -> dict[str, Choice]:
    """Moves rows from "train" to "dev", and records the split in `settings`."""
    options, unsplit = plan.options, splits.pop("train")
    holdout.require_unseen_rows(plan)
    method = holdout.method_of(plan, unsplit, functools.partial(_is_reranker, plan))
    trained = None if options.do_train else plan.checkpoint
    train, dev, how = holdout.split(unsplit, method, options, trained, are_scores)
    others = {split: splits.pop(split) for split in list(splits)}
    splits.update({"train": train} if options.do_train else {}, dev=dev, **others)
    if not options.do_train:
        return {}
    settings.update(how)
    return facts(holdout_method=method)


def _choose_kind(
    plan: ClassifierPlan, train: Labelled | None, labels: tuple[str, ...], settings: dict[str, Any]
) -> LabelKind:
    """A reranker's two classes are added to the `settings`."""
    checkpoint, problem_type = plan.checkpoint, None
    if checkpoint and not plan.options.do_train:
        problem_type = checkpoint.problem_type()
    elif train and train.sets:
        problem_type = MULTI_LABEL
    is_relevance = not problem_type and settings.get("pairs") and are_no_and_yes(labels)
    if is_relevance and _is_reranker(plan):
        settings["classes"] = list(labels)
    kind = label_kinds.of_model(len(labels), problem_type, settings)
    if train and label_kinds.is_reranked(settings):
        log.info(
            f"{checkpoint} is a reranker. Its one logit is kept, and trained by binary "
            "cross-entropy."
        )
    was_multi_label = checkpoint and checkpoint.field("problem_type") == MULTI_LABEL
    if was_multi_label and kind.problem_type != MULTI_LABEL:
        log.info(f"{checkpoint} gives a row several labels. This run trains it to give one.")
    decisions.require_suited(plan.options, kind)
    return kind


def _checked_against_labels(
    splits: Mapping[str, Labelled], labels: tuple[str, ...], kind: LabelKind
) -> dict[str, Labelled]:
    """Drops rows that are marked as unlabelled, and refuses unknown labels before any long work."""
    checked = dict(splits)
    for split, data in splits.items():
        if kind.problem_type == SINGLE_LABEL and not split.startswith("test"):
            checked[split] = label_doubts.without_unlabelled(data, labels)
    train, dev = checked.get("train"), checked.get("dev")
    if train and dev and not kind.is_score and label_order.is_by_place(dev, labels):
        raise UsageError(
            f"{dev.path} numbers its labels, and {train.path} names them. Give the name of each "
            f"number, one a line and 0 first, as {flag('label_names_file')}."
        )
    for split, data in checked.items():
        kind.gold(data, labels, optional=split.startswith("test"))
    return checked


def _positive_label(
    plan: ClassifierPlan,
    labels: tuple[str, ...],
    kind: LabelKind,
    train: Labelled | None,
    is_glue: bool,
) -> dict[str, Choice]:
    given = plan.options.positive_label
    if len(labels) != 2 or kind.problem_type != SINGLE_LABEL:
        if given:
            raise UsageError(f"{flag('positive_label')} is for two classes. Leave it out.")
        return {}
    if not (given or train or is_glue):  # each file that is scored decides for itself
        return {}
    earlier = plan.checkpoint and plan.checkpoint.settings.get("positive_label")
    if not given and is_glue:
        given = labels[1]
    elif not given and earlier in labels:
        given = str(earlier)
    positive = labels[label_choice.positive_class(labels, given, train)]
    log.info(f"The positive class is {positive!r}: f1, precision and recall are its scores.")
    return facts(positive_label=positive)


def _choose_folds(options: ClassifierOptions, data: Data) -> np.ndarray | None:
    """Returns each training row's fold, if there are too few other rows to judge the model by."""
    train, dev, row_facts = data.splits["train"], data.splits.get("dev"), data.row_facts
    if options.has_only_classes:
        if not dev:
            log.info(
                f"No rows are labelled, so there is no dev score. {flag('eval_file')} gives one."
            )
        return None
    if not row_facts or not rules.suits_folds(options, row_facts):
        return None
    unseen = int(overlap.are_unseen(dev, overlap.trained_rows(train, None)).sum()) if dev else None
    if not rules.needs_folds(options, row_facts, unseen):
        return None
    folds = holdout.folds(train, options.group_column, rules.FOLDS)
    can_judge = holdout.can_judge(data.gold, folds)
    if can_judge.any():
        _name_unscored_classes(data, can_judge)
        return folds
    unit = "group" if options.group_column else "row"
    log.info(
        f"A class of one {unit} cannot be cross-validated, so {train.path} gives no score. Add "
        f"{unit}s, or give {flag('eval_file')}."
    )
    if options.fits_on_dev and not dev:
        raise UsageError(
            f"{train.path} has too few rows to calibrate on, or to choose thresholds on. Add rows, "
            f"or give {flag('eval_file')}."
        )
    return None


def _name_unscored_classes(data: Data, can_judge: np.ndarray) -> None:
    if data.kind.is_score:
        return
    has_label = holdout.label_mask(data.gold, len(data.labels))
    is_unscored = has_label.any(0) & ~has_label[can_judge].any(0)
    if names := list(itertools.compress(data.labels, is_unscored)):
        log.info(f"Too few rows to cross-validate, so trained on but not scored: {listed(names)}.")
