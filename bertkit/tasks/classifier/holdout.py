"""The rows that stand in for a classifier's dev set. A trained model is scored on its own."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from ...data import Tokenizer, Vocabulary
from ...data.features import classification
from ...data.io import files
from ...data.readers import glue, labelled, repeats, row_facts, stratifying
from ...data.readers.labelled import Labelled
from ...display.reporting import log
from ...errors import UsageError, flag
from ...modeling import Pretrained
from ...storage import migrations
from ...training import Arrays, run_info
from ...training.checkpoints import prefixes
from ..common.holdout import seed_of
from . import label_kinds
from .task import Classifier

# In a model's settings. Each has its own, so that no release draws the rows by the wrong method.
KEYS = {
    "stratified": "stratified",
    "by_query": "held_out_queries",
    "latest": "held_out_latest",
    "random": "held_out",
}
FEWEST_QUERIES = 10  # or else the first texts of pairs may be topics, all of which are needed


def units(
    data: Labelled,
    group_column: str | None = None,
    by_query: bool = False,
    key: Callable[[str], str] = repeats.copy_key,
) -> stratifying.Units:
    """The rows that must stay on one side of a split."""
    keys = [tuple(map(key, texts[: 1 if by_query else 2])) for texts in data.inputs()]
    return stratifying.units_of(keys, row_facts.groups(data, group_column) if group_column else ())


def split(
    data: Labelled, method: str, options: Any, stored: Mapping[str, Any], trained: Pretrained | None
) -> tuple[Labelled, Labelled, dict[str, Any]]:
    """The training rows, the held-out rows, and the settings by which to find those again.

    `stored` are the settings of the `trained` model. They decide, whatever --seed is now.
    """
    seed = seed_of(options, stored)
    are_scores = bool(_kind(trained).is_score if trained else options.regression)
    method, key = migrations.holdout_rule(method, stored if trained else None)
    together = units(data, options.group_column, method == "by_query", key)
    if held := _rows_to_hold(data, together, method, options, seed, are_scores):
        train, dev = labelled.parted(data, held)
    else:
        train, dev = labelled.hold_out(data, seed, keep_classes=not are_scores)
    if method == "stratified" and not held:
        log.warning(
            f"Each class of {data.path} has one text, so the held-out rows repeat training rows, "
            "and their scores say nothing of new text. Add other texts, or give "
            f"{flag('eval_file')}."
        )
    if stored.get("held_out_checksum", dev.checksum) != dev.checksum:
        raise UsageError(
            f"{data.path} is not the file that this model was trained on, so the rows that were "
            f"held out cannot be found in it. Give that file, or {flag('eval_file')}."
        )
    if trained and "held_out_checksum" not in stored and _was_trained_otherwise(trained, train):
        log.warning(
            f"{data.path} does not give the rows that it gave when this model was trained: it has "
            "changed, or is now read more correctly. So the model may have seen the rows that are "
            f"scored, and its scores may be too high. Give {flag('eval_file')} for scores to rely "
            "on."
        )
    how = ", by class, and with no text that is trained on" if held and not are_scores else ""
    how = ", with no first text of a pair that is trained on" if method == "by_query" else how
    how = ", with no group that is trained on" if options.group_column else how
    log.info(
        f"With no {flag('eval_file')}, {'the latest' if method == 'latest' else 'a random'} tenth "
        f"of {data.path} is held out as the dev set{how}."
    )
    settings = {KEYS[method]: True, "held_out_checksum": dev.checksum}
    return train, dev, settings | {"held_out_copies": key is repeats.copy_key}


def _rows_to_hold(
    data: Labelled,
    together: stratifying.Units,
    method: str,
    options: Any,
    seed: int,
    are_scores: bool,
) -> set[int]:
    """Empty if any rows may be held out, whatever they repeat."""
    if method == "random":
        return set()
    by_class = method == "stratified" and not options.group_column
    if method == "latest":
        times = row_facts.times(data, options.time_column)
        held = stratifying.latest_rows(data, together, times, are_scores=are_scores)
    else:
        held = stratifying.rows_to_hold(
            data, together, seed, are_scores=are_scores, by_class=by_class
        )
    if not held and not by_class:
        what = "times" if method == "latest" else "groups" if options.group_column else "queries"
        raise UsageError(
            f"{data.path} has too few {what} to hold some out. Add others, or give "
            f"{flag('eval_file')}."
        )
    return held


def folds(data: Labelled, group_column: str | None, count: int) -> np.ndarray:
    """Each row's fold."""
    return stratifying.folds_of(data, units(data, group_column), count)


def begun_run(options: Any) -> run_info.RunInfo:
    """The run in the output folder that this one continues. Empty if there is none."""
    folder = options.output_dir
    has_begun = files.is_file(f"{folder}/model/config.json") or prefixes(f"{folder}/checkpoints")
    return run_info.read(folder) if has_begun and not options.overwrite else {}


def method_of(
    data: Labelled, options: Any, stored: Mapping[str, Any], is_reranker: Callable[[], bool]
) -> str:
    """A run that goes on, and a trained model, keep the rows that they had."""
    if not options.do_train:
        own = next((method for method, key in KEYS.items() if stored.get(key)), "random")
        if options.holdout_method not in (None, own):
            raise UsageError(
                f"This model's held-out rows are {own}. Leave out {flag('holdout_method')}."
            )
        return own
    if options.time_column:
        return "latest"
    if options.holdout_method:
        return str(options.holdout_method)
    if earlier := begun_run(options) or (
        options.resume_from and run_info.near(options.resume_from)
    ):
        method = earlier["options"].get("holdout_method") or "random"
        return "stratified" if method == "latest" else method  # these rows have no times
    queries = len({*map(repeats.copy_key, data.texts)}) if data.pairs else 0
    if not 1 < queries < len(data):
        return "stratified"
    are_queries = queries >= FEWEST_QUERIES or data.table.find(["query"]) or is_reranker()
    return "by_query" if are_queries else "stratified"


def _kind(trained: Pretrained) -> label_kinds.LabelKind:
    size = trained.head_size(Classifier.head.architecture) or 0
    return label_kinds.of_model(size, trained.problem_type(), trained.settings)


def _was_trained_otherwise(trained: Pretrained, train: Labelled) -> bool:
    """For a model that has no checksum of its held-out rows, but whose run has one of the rest."""
    checksum = run_info.near(trained.name).get("data_checksum")
    if not checksum or not (vocabulary := Vocabulary.find(trained.folder)):
        return False
    length = trained.settings["max_seq_length"]
    features, _ = classification.encode(
        Tokenizer(vocabulary), train.texts, train.pairs, length, pad=True
    )
    gold = _kind(trained).gold(
        train, trained.labels(Classifier.head.architecture) or glue.REGRESSION
    )
    return bool(Arrays(features | {"label_ids": gold}).checksum != checksum)
