"""The rows that a classifier holds out of its training file when it has no dev file.

A trained model stores how they were chosen, so that it can be scored on the same rows later.
"""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from ...data import Tokenizer, Vocabulary
from ...data.features import classification
from ...data.readers import glue, labelled, repeats, row_facts, stratifying
from ...data.readers.labelled import Labelled
from ...display.reporting import log
from ...errors import UsageError, flag
from ...modeling import BertClassifier, Pretrained
from ...options import ClassifierOptions
from ...storage import migrations, run_info
from ...training import Arrays, Plan
from ..common.holdout import seed_of
from . import label_kinds

# The setting that marks each method in a model. Each has a key of its own, so that no release can
# mistake a method that it does not know for another.
KEYS = {
    "stratified": "stratified",
    "by_query": "held_out_queries",
    "latest": "held_out_latest",
    "random": "held_out",
}
MIN_QUERIES = 10  # with fewer, the first texts of pairs may be topics, all of which are needed


def units(
    data: Labelled,
    group_column: str | None = None,
    by_query: bool = False,
    key: Callable[[str], str] = repeats.copy_key,
) -> stratifying.Units:
    """Groups the rows that must stay on the same side of a split."""
    keys = [tuple(map(key, texts[: 1 if by_query else 2])) for texts in data.inputs()]
    return stratifying.units_of(keys, row_facts.groups(data, group_column) if group_column else ())


def method_in(settings: Mapping[str, Any]) -> str | None:
    """Returns the method by which a trained model held rows out, if it did."""
    return next((method for method, key in KEYS.items() if settings.get(key)), None)


def method_of(
    plan: Plan[ClassifierOptions], data: Labelled, is_reranker: Callable[[], bool]
) -> str:
    """A trained model, a rerun and a resumed run all keep the method that they had."""
    options = plan.options
    if not options.do_train:
        method = method_in(plan.settings) or "random"
        if options.holdout_method not in (None, method):
            raise UsageError(
                f"This model's held-out rows are {method}. Leave out {flag('holdout_method')}."
            )
        return method
    if options.time_column:
        return "latest"
    earlier = (
        plan.begun.info
        if plan.begun
        else options.resume_from and run_info.near(options.resume_from)
    )
    earlier_method = (earlier["options"].get("holdout_method") or "random") if earlier else ""
    if options.holdout_method not in (None, earlier_method.removesuffix(migrations.EXACT)):
        return str(options.holdout_method)
    if earlier_method:
        return "stratified" if earlier_method == "latest" else earlier_method  # no times now
    return "by_query" if _has_queries(data, is_reranker) else "stratified"


def _has_queries(data: Labelled, is_reranker: Callable[[], bool]) -> bool:
    """Whether the first texts of the pairs are queries, some of which have several rows."""
    queries = len(set(map(repeats.copy_key, data.texts))) if data.pairs else 0
    if not 1 < queries < len(data):
        return False
    return queries >= MIN_QUERIES or bool(data.table.find(["query"])) or is_reranker()


def require_unseen_rows(plan: Plan[ClassifierOptions]) -> None:
    """A run that resumes one which trained on all its rows has none to hold out."""
    options = plan.options
    if not (options.resume_from and options.recipe == "auto" and plan.checkpoint):
        return
    if not method_in(plan.checkpoint.settings):
        raise UsageError(
            f"{options.resume_from} held no rows out, so a part of its training set cannot score "
            f"it. Give {flag('eval_file')}, or {flag('do_train')} alone."
        )


def split(
    data: Labelled,
    method: str,
    options: ClassifierOptions,
    trained: Pretrained | None,
    are_scores: bool,
) -> tuple[Labelled, Labelled, dict[str, Any]]:
    """Returns the training rows, the held-out rows, and the settings that find those again.

    For a `trained` model its own settings decide, whatever --seed is now.
    """
    stored = trained.settings if trained else {}
    seed = seed_of(options, stored)
    are_scores = _kind(trained).is_score if trained else are_scores
    method, key = migrations.holdout_rule(method, stored if trained else None)
    together = units(data, options.group_column, method == "by_query", key)
    if held_out := _rows_to_hold(data, together, method, options, seed, are_scores):
        train, dev = labelled.split_rows(data, held_out)
    else:
        train, dev = labelled.hold_out(data, seed, keep_classes=not are_scores)
    if method == "stratified" and not held_out:
        log.warning(
            f"Each class of {data.path} has one text, so the held-out rows repeat training rows, "
            "and their scores say nothing of new text. Add other texts, or give "
            f"{flag('eval_file')}."
        )
    if trained:
        _require_same_rows(trained, train, dev)
    how = _describe(method, options, by_class=bool(held_out) and not are_scores)
    log.info(
        f"With no {flag('eval_file')}, {'the latest' if method == 'latest' else 'a random'} tenth "
        f"of {data.path} is held out as the dev set{how}."
    )
    settings = {KEYS[method]: True, "held_out_checksum": dev.checksum}
    return train, dev, settings | {"held_out_copies": key is repeats.copy_key}


def _describe(method: str, options: ClassifierOptions, by_class: bool) -> str:
    if options.group_column:
        return ", with no group that is trained on"
    if method == "by_query":
        return ", with no first text of a pair that is trained on"
    return ", by class, and with no text that is trained on" if by_class else ""


def _require_same_rows(trained: Pretrained, train: Labelled, dev: Labelled) -> None:
    if trained.settings.get("held_out_checksum", dev.checksum) != dev.checksum:
        raise UsageError(
            f"{dev.path} is not the file that this model was trained on, so the rows that were "
            f"held out cannot be found in it. Give that file, or {flag('eval_file')}."
        )
    if "held_out_checksum" not in trained.settings and _was_trained_otherwise(trained, train):
        log.warning(
            f"{dev.path} does not give the rows that it gave when this model was trained: it has "
            "changed, or is now read more correctly. So the model may have seen the rows that are "
            f"scored, and its scores may be too high. Give {flag('eval_file')} for scores to rely "
            "on."
        )


def _rows_to_hold(
    data: Labelled,
    together: stratifying.Units,
    method: str,
    options: ClassifierOptions,
    seed: int,
    are_scores: bool,
) -> set[int]:
    """An empty result means that any rows may be held out, even duplicates of training rows."""
    if method == "random":
        return set()
    by_class = method == "stratified" and not options.group_column
    if method == "latest":
        times = row_facts.times(data, options.time_column or "")
        rows, unit = stratifying.latest_rows(data, together, times, are_scores=are_scores), "times"
    else:
        rows = stratifying.rows_to_hold(
            data, together, seed, are_scores=are_scores, by_class=by_class
        )
        unit = "groups" if options.group_column else "queries"
    if not rows and not by_class:
        raise UsageError(
            f"{data.path} has too few {unit} to hold some out. Add others, or give "
            f"{flag('eval_file')}."
        )
    return rows


def folds(data: Labelled, group_column: str | None, count: int) -> np.ndarray:
    """Returns each row's fold."""
    return stratifying.folds_of(data, units(data, group_column), count)


def _kind(trained: Pretrained) -> label_kinds.LabelKind:
    size = trained.head_size(BertClassifier.architecture) or 0
    return label_kinds.of_model(size, trained.problem_type(), trained.settings)


def _was_trained_otherwise(trained: Pretrained, train: Labelled) -> bool:
    """For a model with no checksum of its held-out rows, compares that of its training rows."""
    checksum = run_info.near(trained.name).get("data_checksum")
    if not checksum or not (vocabulary := Vocabulary.find(trained.folder)):
        return False
    length = trained.settings["max_seq_length"]
    features, _ = classification.encode(
        Tokenizer(vocabulary), train.texts, train.pairs, length, pad=True
    )
    gold = _kind(trained).gold(
        train, trained.labels(BertClassifier.architecture) or glue.REGRESSION
    )
    return bool(Arrays(features | {"label_ids": gold}).checksum != checksum)


def label_mask(gold: np.ndarray, labels: int) -> np.ndarray:
    """[rows, labels]: whether each row has each label."""
    return gold > 0 if gold.ndim == 2 else np.asarray(gold[:, None] == np.arange(labels))


def can_judge(gold: np.ndarray, folds: np.ndarray) -> np.ndarray:
    """Whether the other folds have each row's labels. If not, no model could get the row right."""
    judged = np.zeros(len(gold), bool)
    for is_left_out in (folds == fold for fold in np.unique(folds)):
        others, rows = gold[~is_left_out], gold[is_left_out]
        if gold.ndim == 2:
            judged[is_left_out] = ~rows[:, ~others.any(0)].any(1) & bool(len(others))
        else:
            judged[is_left_out] = len(others) if gold.dtype.kind == "f" else np.isin(rows, others)
    return judged
