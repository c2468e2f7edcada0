"""An embedding model's splits."""

import random
from typing import Any

from ...data.readers import label_names, repeats, splits, text_pairs
from ...data.readers.tables import Hints
from ...data.readers.text_pairs import Pairs
from ...display.reporting import log
from ...errors import UsageError, flag
from ...storage import migrations
from ...training import Plan
from ..common.holdout import seed_of

MOST_NEGATIVES = 64  # of one row, which bounds an update's texts


def read_splits(plan: Plan[Any]) -> tuple[dict[str, Pairs], dict[str, Any]]:
    """Also what the model must remember of them."""
    options = plan.options
    columns = text_pairs.Columns(**options.values(text_pairs.Columns._fields))
    named = {
        s: p or splits.locate(splits.SEARCH, s, options.data_dir)
        for s, p in options.splits().items()
    }
    holds_out = (
        "dev" in named and not named["dev"] and bool(options.train_file or named.get("train"))
    )
    if holds_out:
        named = {"train": options.train_file} | {s: p for s, p in named.items() if s != "dev"}
    found = {
        split: text_pairs.read(
            path or splits.require(splits.SEARCH, split, options.data_dir),
            columns,
            options.encoding,
            Hints(**options.hints()),
            label_names.read(options.label_names_file, options.encoding),
        )
        for split, path in named.items()
    }
    settings: dict[str, Any] = {}
    if holds_out:
        seed = seed_of(options, plan.settings)
        method = options.holdout_method or "by_query"
        if not options.do_train:
            method = "by_query" if plan.settings.get("held_out_queries") else "by_passage"
        method, key = migrations.holdout_rule(method, None if options.do_train else plan.settings)
        settings["held_out_queries"] = method == "by_query"
        settings["held_out_copies"] = key is repeats.copy_key
        found["train"], found["dev"] = text_pairs.hold_out(
            found["train"], seed, by_passage=method == "by_passage", key=key
        )
        settings["held_out_checksum"] = found["dev"].checksum
        if not options.do_train and plan.settings.get("held_out_checksum") != found["dev"].checksum:
            raise UsageError(
                f"This model had no rows of {found['dev'].path} held out, so a part of it cannot "
                f"score it. Give {flag('eval_file')}."
            )
        log.info(
            f"With no {flag('eval_file')}, {len(found['dev'].rows):,} rows of {found['dev'].path} "
            "are held out as the dev set"
            + (", with no query that is trained on" if method == "by_query" else "")
            + "."
        )
    if options.do_train:
        _require_trainable(found["train"], options)
        found["train"] = _with_fewer_negatives(found["train"])
        settings["has_scores"] = found["train"].has_scores
    if "test" in found:
        found["test"].wants_cosines = bool({**plan.settings, **settings}.get("has_scores"))
    return {split: found[split] for split in options.splits()}, settings


def _with_fewer_negatives(train: Pairs) -> Pairs:
    draw, rows = random.Random(0), train.rows.copy()
    crowded = [index for index, row in enumerate(rows) if len(row.negatives) > MOST_NEGATIVES]
    for index in crowded:
        some = draw.sample(rows[index].negatives, MOST_NEGATIVES)
        rows[index] = rows[index]._replace(negatives=tuple(some))
    if crowded:
        log.info(f"{len(crowded):,} rows train on a random {MOST_NEGATIVES} of their negatives.")
    return Pairs(train.path, rows)


def _require_trainable(train: Pairs, options: Any) -> None:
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
