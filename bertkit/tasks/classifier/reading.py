"""A classifier's splits and labels, from GLUE's folders or the user's own tables."""

import dataclasses
import itertools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from ...data.io import files
from ...data.readers import glue, label_doubts, labelled, row_facts, splits
from ...data.readers.labelled import Labelled
from ...data.readers.tables import Hints
from ...display.reporting import listed, log
from ...errors import UsageError, flag
from ...modeling import Pretrained
from ...runtime.classifying import are_no_and_yes
from ...training import Plan
from . import cross_validation, decisions, holdout, label_choice, label_kinds, label_order, recipe
from .label_kinds import LabelKind
from .own_splits import RESERVED_COLUMNS, read_own_splits
from .task import Classifier

OWN_DATA_FLAGS = {
    "text_column",
    "text_pair_column",
    "label_column",
    "regression",
    "columns",
    "multi_label",
    "label_separator",
    "label_names_file",
    *RESERVED_COLUMNS,
}


class Found(NamedTuple):
    splits: dict[str, Labelled]
    options: Any  # with what the data has decided
    settings: dict[str, Any]  # what the model must remember of the data


class Data(NamedTuple):
    plan: Plan[Any]  # with what the data has decided
    splits: dict[str, Labelled]
    labels: tuple[str, ...]
    kind: LabelKind
    keeps_labels: bool = False  # all those of the checkpoint's head
    fits_head: bool = False  # on frozen vectors, before training
    folds: np.ndarray | None = None  # of each training row, if the run cross-validates
    known_labels: int = 0  # how many of the labels, at their start, the checkpoint has learned

    def gold(self, split: str) -> Any:
        return self.kind.gold(self.splits[split], self.labels)

    @property
    def head(self) -> dict[str, Any]:
        """The arguments of its constructor."""
        is_reranker = label_kinds.is_reranked(self.plan.settings)
        found: dict[str, Any] = {"labels": self.labels}
        if is_reranker and self.plan.checkpoint:  # whose one logit may have a name
            found = {
                "num_labels": 1,
                "labels": self.plan.checkpoint.labels(Classifier.head.architecture),
            }
        if (is_reranker or not self.plan.options.do_train) and self.plan.checkpoint:
            activation = Classifier.head.score_activation_of(self.plan.checkpoint)
            found |= {"score_activation": activation} if activation else {}
        checkpoint = self.plan.checkpoint
        if self.fits_head or (checkpoint and checkpoint.has_mean_pooling):
            found["mean_pooling"] = True
        return found | {"multi_label": self.kind.problem_type == label_kinds.SET.problem_type}

    @property
    def has_added_labels(self) -> bool:
        return self.keeps_labels and 0 < self.known_labels < len(self.labels)

    @property
    def untaught(self) -> tuple[int, ...]:
        """The labels that a kept head has and the training set says nothing of."""
        train = self.splits.get("train")
        if not train or not self.keeps_labels:
            return ()
        stated = train.names if train.sets else ()
        present = {labelled.plain(x).casefold() for x in stated or itertools.chain(*train.each())}
        return tuple(i for i, name in enumerate(self.labels) if name.casefold() not in present)


def prepare(plan: Plan[Any], task: glue.Task | None) -> Data:
    plan = decisions.as_exported(plan)
    trained = None if plan.options.do_train else plan.checkpoint
    found = _read(plan.options, task, plan.settings, trained, lambda: _is_reranker(plan))
    plan, whole = dataclasses.replace(plan, options=found.options), found.splits.get("train")
    whole = whole if plan.options.do_train and not task else None
    _check_row_facts(whole, plan.options)
    plan = recipe.choose_start(plan, whole) if whole else plan
    found = found._replace(options=plan.options)
    if not (whole and recipe.scores_in_folds(plan, whole)):
        if plan.options.needs_dev and "dev" not in found.splits:
            recipe.require_unseen_rows(plan)
        found = _with_held_out(found, trained, lambda: _is_reranker(plan))
    plan = dataclasses.replace(plan, options=found.options, settings=found.settings)
    fits_head = bool(whole and recipe.fits_head(plan, whole))
    known = plan.checkpoint and plan.checkpoint.labels(Classifier.head.architecture)
    labels = label_choice.choose_labels(plan, task, found.splits.get("train"))
    train, several = found.splits.get("train"), label_kinds.SET.problem_type
    problem = trained.problem_type() if trained else several if train and train.sets else None
    is_binary = not problem and plan.settings.get("pairs") and are_no_and_yes(labels)
    if is_binary and _is_reranker(plan):
        plan = dataclasses.replace(plan, settings={**plan.settings, "classes": list(labels)})
    plan = decisions.with_threshold(plan, len(labels)) if problem == several else plan
    kind = label_kinds.of_model(len(labels), problem, plan.settings)
    if train and label_kinds.is_reranked(plan.settings):
        log.info(
            f"{plan.checkpoint} is a reranker. Its one logit is kept, and trained by binary "
            "cross-entropy."
        )
    if plan.checkpoint and plan.checkpoint.field("problem_type") == several != kind.problem_type:
        log.info(f"{plan.checkpoint} gives a row several labels. This run trains it to give one.")
    decisions.require_suited(plan.options, kind)
    for split, data in found.splits.items():
        is_class = kind.problem_type == label_kinds.CLASS.problem_type
        if is_class and not split.startswith("test"):  # all of that is predicted
            found.splits[split] = label_doubts.without_unlabelled(data, labels)
    dev = found.splits.get("dev")
    if train and dev and not kind.is_score and label_order.is_by_place(dev, labels):
        raise UsageError(
            f"{dev.path} numbers its labels, and {train.path} names them. Give the name of each "
            f"number, one a line and 0 first, as {flag('label_names_file')}."
        )
    own = plan.checkpoint and plan.checkpoint.labels(Classifier.head.architecture)
    keeps = not task and own == labels and plan.options.keep_head != "same_labels"
    plan = _with_positive_label(plan, labels, kind, found.splits.get("train"), bool(task))
    prepared = Data(plan, found.splits, labels, kind, keeps, fits_head, None, len(known or ()))
    return _with_folds(prepared) if whole else prepared


def _check_row_facts(train: Labelled | None, options: Any) -> None:
    """Reads them now, so that a fault is reported before a model is downloaded."""
    readers = row_facts.groups, row_facts.times, row_facts.weights
    for name, read in zip(RESERVED_COLUMNS, readers, strict=True):
        if train and (column := getattr(options, name)):
            read(train, column)


def _with_positive_label(
    plan: Plan[Any], labels: tuple[str, ...], kind: LabelKind, train: Labelled | None, is_glue: bool
) -> Plan[Any]:
    given = plan.options.positive_label
    if len(labels) != 2 or kind.problem_type != label_kinds.CLASS.problem_type:
        if given:
            raise UsageError(f"{flag('positive_label')} is for two classes. Leave it out.")
        return plan
    if not given and not train and not is_glue:  # each file that is scored decides
        return plan
    earlier = plan.checkpoint and plan.checkpoint.settings.get("positive_label")
    given = given or (labels[1] if is_glue else earlier if earlier in labels else None)
    positive = labels[label_choice.positive_class(labels, given, train)]
    log.info(f"The positive class is {positive!r}: f1, precision and recall are its scores.")
    return plan.but(positive_label=positive)


def _with_folds(data: Data) -> Data:
    """Also names the classes that cross-validation cannot score."""
    train, dev, options = data.splits["train"], data.splits.get("dev"), data.plan.options
    if (folds := recipe.choose_folds(data.plan, train, dev)) is None:
        return data
    gold = data.gold("train")
    judged = cross_validation.can_judge(gold, folds)
    if not judged.any():
        unit = "group" if options.group_column else "row"
        log.info(
            f"A class of one {unit} cannot be cross-validated, so {train.path} gives no score. "
            f"Add {unit}s, or give {flag('eval_file')}."
        )
        if options.fits_on_dev and not dev:
            raise UsageError(f"{train.path} has too few rows to calibrate on. Add rows.")
        return data
    has = gold > 0 if gold.ndim == 2 else gold[:, None] == np.arange(len(data.labels))
    rare = [*itertools.compress(data.labels, has.any(0) & ~has[judged].any(0))]
    if rare and not data.kind.is_score:
        log.info(f"Too few rows to cross-validate, so trained on but not scored: {listed(rare)}.")
    return data._replace(folds=folds)


def _is_reranker(plan: Plan[Any]) -> bool:
    """Whether this run trains a cross-encoder, and keeps its one logit."""
    options, begun = plan.options, plan.folder.path("checkpoints", "config.json")
    if not options.do_train or plan.may_choose_start or options.keep_head == "never":
        return False
    if files.is_file(begun) and not options.overwrite and "problem_type" in files.read_json(begun):
        return False  # it goes on with the head that it has
    return bool(plan.checkpoint and Classifier.head.score_activation_of(plan.checkpoint))


def read_splits(
    options: Any,
    task: glue.Task | None,
    stored: Mapping[str, Any],
    trained: Pretrained | None = None,
    is_reranker: Callable[[], bool] = lambda: False,
) -> Found:
    """The splits that this run needs. `stored` are the settings of the `trained` model, if any."""
    return _with_held_out(_read(options, task, stored, trained, is_reranker), trained, is_reranker)


def _with_held_out(
    found: Found, trained: Pretrained | None, is_reranker: Callable[[], bool]
) -> Found:
    """A dev set that is needed and has no file is a part of the training file."""
    own, options, settings = dict(found.splits), found.options, found.settings
    if "dev" in own or "dev" not in options.splits():
        return found
    method = holdout.method_of(own["train"], options, settings, is_reranker)
    own["train"], own["dev"], drawn = holdout.split(
        own["train"], method, options, settings, trained
    )
    if options.do_train:
        options = options.filled({"holdout_method": method})
        settings |= drawn
    return Found({split: own[split] for split in options.splits()}, options, settings)


def _read(
    options: Any,
    task: glue.Task | None,
    stored: Mapping[str, Any],
    trained: Pretrained | None,
    is_reranker: Callable[[], bool],
) -> Found:
    settings = dict(stored)
    if task:
        if options.do_train:
            settings["glue_task"] = task.name
            settings |= options.values(["xnli_language"] if task.name == "XNLI" else [])
        found = Found(_read_glue(options, task), options, settings)
    else:
        found = Found(*read_own_splits(options, settings, trained, is_reranker), settings)
    kinds = {settings.get("pairs"), bool(task.pair) if task else None} - {None}
    kinds |= {data.pairs is not None for data in found.splits.values()}
    if len(kinds) > 1:
        raise UsageError(
            "Some of the data, or the model's own, is pairs of texts, and some single texts. Check "
            f"the headers, and {flag('text_pair_column')}."
        )
    if kinds:
        settings["pairs"] = kinds.pop()
    return found


def _read_glue(options: Any, task: glue.Task) -> dict[str, Labelled]:
    if given := options.given & OWN_DATA_FLAGS:
        raise UsageError(
            f"{flag(min(given))} is for data of your own. Leave it out, or leave out "
            f"{flag('task_name')}."
        )
    named, language, found = options.splits(), options.xnli_language, {}
    for split in task.files:
        kind, _, extra = split.partition(" ")
        if kind not in named or (extra and named[kind]):
            continue
        find = splits.locate if extra else splits.require
        if not (path := named[kind] or find(glue.places(task, language), split, options.data_dir)):
            log.info(f"{options.data_dir} has no {task.files[split]}, so that set is left out.")
            continue
        how: dict[str, Any] = {"needs_labels": kind != "test", "hints": Hints(**options.hints())}
        found[split] = glue.read(task, path, options.encoding, language, **how)
        if mark := options.decimal_mark:
            found[split] = label_doubts.with_decimal_mark(found[split], mark)
    return found
