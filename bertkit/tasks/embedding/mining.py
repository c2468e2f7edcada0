"""Finds hard negatives: passages that rank high for a query, but clearly below its right one."""

import collections
import dataclasses

import numpy as np

from ...data.readers.text_pairs import Pairs
from ...display.reporting import log
from ...errors import UsageError, flag
from ...options import EmbeddingOptions
from ...options.choices import Choice, Choices
from ...runtime.search.index import KEYWORD_WEIGHT, Index, highest
from .predictions import Embed

MARGIN = 0.05  # A passage that scores within this share of the right one may be right too.


def rule(options: EmbeddingOptions, train: Pairs) -> Choices:
    if not train.has_scores and not any(row.negatives for row in train.rows):
        return {"mined_negatives": Choice(1, "since no row has a hard negative")}
    if options.mined_negatives:
        raise UsageError(
            f"{flag('mined_negatives')} is for queries and passages, and {train.path} has "
            f"{'scores' if train.has_scores else 'negatives already'}. Leave it out."
        )
    return {}


def with_negatives(train: Pairs, embed: Embed, count: int) -> Pairs:
    """Gives each row up to `count` negatives. The rows of one query get different ones."""
    passages, rows = train.passages(), train.rows.copy()
    numbers = {text: number for number, text in enumerate(passages)}
    rows_of = collections.defaultdict(list)
    for at, row in enumerate(rows):
        rows_of[row.query].append(at)
    queries, index = [*rows_of], Index(passages, embed(passages, "passage"))
    for block, scores in index.scores(queries, embed(queries, "query")):
        for query, mixed in zip(queries[block], scores.mixed(KEYWORD_WEIGHT), strict=True):
            right = [numbers[rows[at].passage] for at in rows_of[query]]
            limits = mixed[right] - MARGIN * np.abs(mixed[right])
            mixed[right] = -np.inf
            for at, limit in zip(rows_of[query], limits, strict=True):
                allowed = np.where(mixed < limit, mixed, -np.inf)
                chosen = [n for n in highest(allowed, count) if allowed[n] > -np.inf]
                rows[at] = rows[at]._replace(negatives=tuple(passages[n] for n in chosen))
                mixed[chosen] = -np.inf
    total = sum(len(row.negatives) for row in rows)
    log.info(f"Found {total:,} hard negatives among {len(passages):,} passages.")
    return dataclasses.replace(train, rows=rows)
