"""Holding out a tenth of a table so that it is like the rest, and shares no text with it."""

import collections
import random

import numpy as np

from . import label_sets, labelled, repeats
from .labelled import Labelled

SHARE = 0.1
BANDS = 10  # of scores, which stand for their classes


def rows_to_hold(
    data: Labelled, seed: int, *, are_scores: bool, by_query: bool = False
) -> set[int]:
    """A tenth of each class. Rows with one text go together, and a label's last ones never go.

    A row with several labels counts for its rarest. It is empty if no text can be spared.
    `by_query` takes a tenth of all, and pairs go together if their first text is the same.
    """
    each = [tuple(map(labelled.plain, labels)) for labels in data.each()]
    if are_scores:
        ranks = np.argsort(np.argsort(labelled.scores(data), kind="stable"))
        strata, each = [str(rank * BANDS // len(data)) for rank in ranks], [()] * len(data)
    else:
        strata = label_sets.rarest(each)
    strata = [""] * len(data) if by_query else strata
    copies: dict[tuple[str, ...], list[int]] = collections.defaultdict(list)
    for row, texts in enumerate(data.inputs()):
        copies[tuple(map(repeats.bare, texts[: 1 if by_query else 2]))].append(row)
    groups = collections.defaultdict(list)
    for rows in random.Random(seed).sample([*copies.values()], len(copies)):
        groups[strata[rows[0]]].append(rows)

    held, left = set[int](), collections.Counter(label for labels in each for label in labels)

    def hold(rows: list[int]) -> bool:
        needed = collections.Counter(label for row in rows for label in each[row])
        if len(held) + len(rows) == len(data) or any(left[x] <= n for x, n in needed.items()):
            return False
        left.subtract(needed)
        held.update(rows)
        return True

    owed = 0.5  # what is under a whole row is carried over to the next class
    for own in (groups[stratum] for stratum in sorted(groups)):
        quota, owed = divmod(owed + SHARE * sum(map(len, own)), 1)
        wanted = quota
        for rows in own:
            quota -= len(rows) if len(rows) <= quota and hold(rows) else 0
        if quota == wanted > 0:  # each of its texts has more copies than that
            any(map(hold, sorted(own, key=len)))
    if not held:
        any(hold(rows) for own in groups.values() for rows in own)
    return held
