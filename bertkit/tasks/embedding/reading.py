"""An embedding model's splits."""

import dataclasses
import functools
import random
from collections.abc import Mapping
from typing import Any

from ...data.io.inputs import Input
from ...data.readers import label_names, repeats, splits, text_pairs
from ...data.readers.tables import Hints
from ...data.readers.text_pairs import Pairs
from ...display.reporting import log
from ...errors import UsageError, flag
from ...options import EmbeddingOptions
from ...options.auto import Goal
from ...options.resolve import DataFacts
from ...runtime.language import is_english
from ...storage import migrations
from ...training import Plan, TaskData
from ..common.holdout import seed_of
from . import mining

MOST_NEGATIVES = 64  # of one row, which bounds the number of texts in an update


def read_splits(plan: Plan[EmbeddingOptions]) -> TaskData[Pairs, EmbeddingOptions]:
    options = plan.options
    columns = text_pairs.Columns(**options.values(text_pairs.Columns._fields))
    hints, names = (
        Hints(**options.hints()),
        label_names.read(options.label_names_file, options.encoding),
    )
    by_split = {
        split: text_pairs.read(path, columns, options.encoding, hints, names)
        for split, path in _paths(options).items()
    }
    settings: dict[str, Any] = {}
    if options.needs_dev and "dev" not in by_split:
        by_split["train"], by_split["dev"], settings = _hold_out(
            by_split["train"], options, plan.settings
        )
    known = [text for data in by_split.values() if not data.has_scores for text in data.passages()]
    for split in by_split.keys() - {"train"}:
        if not by_split[split].has_scores:
            by_split[split].distractors = known
    facts = DataFacts[EmbeddingOptions]()
    if options.do_train:
        _require_trainable(by_split["train"], options)
        train = by_split["train"] = _with_fewer_negatives(by_split["train"])
        settings["has_scores"] = train.has_scores
        goal = Goal.EMBEDDINGS if train.has_scores else Goal.SEARCH
        rules = [functools.partial(mining.rule, train=train)]
        facts = DataFacts(goal, is_english(row.passage for row in train.rows), rules=rules)
    if "test" in by_split:
        by_split["test"].wants_cosines = bool({**plan.settings, **settings}.get("has_scores"))
    return TaskData({split: by_split[split] for split in options.splits()}, facts, settings)


def _paths(options: EmbeddingOptions) -> dict[str, Input]:
    """If rows will be held out, the result has the training file and no dev file."""
    paths = {
        split: path or splits.locate(splits.SEARCH, split, options.data_dir)
        for split, path in options.splits().items()
    }
    train_file = options.train_file or paths.get("train")
    if "dev" in paths and not paths["dev"] and train_file:
        del paths["dev"]
        paths = {"train": train_file} | paths
    if options.train_file:  # even a run that does not train ranks its passages
        paths = {"train": options.train_file} | paths
    return {
        split: path or splits.require(splits.SEARCH, split, options.data_dir)
        for split, path in paths.items()
    }


def _hold_out(
    whole: Pairs, options: EmbeddingOptions, stored: Mapping[str, Any]
) -> tuple[Pairs, Pairs, dict[str, Any]]:
    """Returns the training rows, the held-out rows, and the settings that find those again."""
    if options.do_train:
        method, key = migrations.holdout_rule(options.holdout_method or "by_query", None)
    else:
        stored_method = "by_query" if stored.get("held_out_queries") else "by_passage"
        method, key = migrations.holdout_rule(stored_method, stored)
    by_query = method == "by_query"
    train, dev = text_pairs.hold_out(
        whole, seed_of(options, stored), by_passage=not by_query, key=key
    )
    if not options.do_train and stored.get("held_out_checksum") != dev.checksum:
        raise UsageError(
            f"This model had no rows of {dev.path} held out, so a part of it cannot score it. Give "
            f"{flag('eval_file')}."
        )
    log.info(
        f"With no {flag('eval_file')}, {len(dev.rows):,} rows of {dev.path} are held out as the "
        f"dev set{', with no query that is trained on' if by_query else ''}."
    )
    settings = {"held_out_queries": by_query, "held_out_copies": key is repeats.copy_key}
    return train, dev, {**settings, "held_out_checksum": dev.checksum}


def _with_fewer_negatives(train: Pairs) -> Pairs:
    draw, rows = random.Random(0), train.rows.copy()
    crowded = [index for index, row in enumerate(rows) if len(row.negatives) > MOST_NEGATIVES]
    for index in crowded:
        sample = draw.sample(rows[index].negatives, MOST_NEGATIVES)
        rows[index] = rows[index]._replace(negatives=tuple(sample))
    if crowded:
        log.info(f"{len(crowded):,} rows train on a random {MOST_NEGATIVES} of their negatives.")
    return dataclasses.replace(train, rows=rows)


def _require_trainable(train: Pairs, options: EmbeddingOptions) -> None:
    has_negatives = any(row.negatives for row in train.rows)
    if options.negative_column and not has_negatives:
        raise UsageError(
            f"{train.path} has no text in a column {options.negative_column!r}. Check "
            f"{flag('negative_column')}."
        )
    if options.score_column and not train.has_scores:
        raise UsageError(
            f"{train.path} has no column {options.score_column!r}. Check {flag('score_column')}."
        )
    if train.has_scores or has_negatives:
        return
    if options.train_batch_size < 2:
        raise UsageError(
            "A batch's other passages are each query's negatives, and "
            f"{flag('train_batch_size', 1)} leaves none. Raise it."
        )
    if len({row.passage for row in train.rows}) < 2 or len({row.query for row in train.rows}) < 2:
        raise UsageError(
            f"{train.path} has only one query or one passage, so there is nothing to tell apart. "
            "Add others."
        )
