"""Splitting a labelled table so that related rows stay on one side.

A unit is a list of the numbers of rows that must stay together: the copies of a text, and the rows
of a group.
"""

import collections
import random
from collections.abc import Collection, Hashable, Sequence

import numpy as np

from . import label_sets, labelled, repeats
from .labelled import Labelled

SHARE = 0.1
BANDS = 10  # of scores, which stand for their classes
Units = list[list[int]]


class HeldOut:
    """The rows held out so far. The last training rows of a label are never added."""

    def __init__(self, labels: Sequence[Collection[str]]) -> None:
        self.labels, self.rows = labels, set[int]()
        self._left = collections.Counter(label for row in labels for label in row)

    def add(self, unit: list[int]) -> bool:
        needed = collections.Counter(label for row in unit for label in self.labels[row])
        takes_all = len(self.rows) + len(unit) == len(self.labels)
        if takes_all or any(self._left[label] <= count for label, count in needed.items()):
            return False
        self._left.subtract(needed)
        self.rows.update(unit)
        return True


def units_of(keys: Sequence[Hashable], groups: Sequence[str] = ()) -> Units:
    """Rows are in one unit if they are joined by equal keys or equal, non-empty groups."""
    links = [((0, key), (1, group)) for key, group in zip(keys, groups, strict=False) if group]
    leader = repeats.leaders(links)
    units = collections.defaultdict(list)
    for row, key in enumerate(keys):
        units[leader((0, key))].append(row)
    return [*units.values()]


def rows_to_hold(
    data: Labelled, units: Units, seed: int, *, are_scores: bool, by_class: bool = True
) -> set[int]:
    """A random tenth of each class, or of all rows. It is empty if no unit can be spared.

    A row with several labels counts for its rarest.
    """
    held = HeldOut(_labels(data, are_scores))
    if not by_class:
        strata = [""] * len(data)
    elif are_scores:
        ranks = np.argsort(np.argsort(labelled.scores(data), kind="stable"))
        strata = [str(rank * BANDS // len(data)) for rank in ranks]
    else:
        strata = label_sets.rarest(_labels(data))
    by_stratum = collections.defaultdict(list)
    for unit in random.Random(seed).sample(units, len(units)):
        by_stratum[strata[unit[0]]].append(unit)

    owed = 0.5  # what is under a whole row is carried over to the next class
    for candidates in (by_stratum[stratum] for stratum in sorted(by_stratum)):
        quota, owed = divmod(owed + SHARE * sum(map(len, candidates)), 1)
        wanted = quota
        for unit in candidates:
            quota -= len(unit) if len(unit) <= quota and held.add(unit) else 0
        if quota == wanted > 0:  # each of its units is larger than that
            any(map(held.add, sorted(candidates, key=len)))
    if not held.rows:
        any(held.add(unit) for candidates in by_stratum.values() for unit in candidates)
    return held.rows


def latest_rows(data: Labelled, units: Units, times: np.ndarray, *, are_scores: bool) -> set[int]:
    """The latest tenth. A unit has the time of its first row, and units of one time go together."""
    by_time = collections.defaultdict(list)
    for unit in units:
        by_time[times[unit].min()].append(unit)
    held = HeldOut(_labels(data, are_scores))
    for time in sorted(by_time, reverse=True)[:-1]:
        if len(held.rows) >= SHARE * len(data):
            break
        for unit in by_time[time]:
            held.add(unit)
    return held.rows


def folds_of(data: Labelled, units: Units, count: int) -> np.ndarray:
    """Each row's fold. The units of each class are dealt among the folds in turn."""
    strata = label_sets.rarest(_labels(data))
    folds = np.zeros(len(data), np.int32)
    for turn, unit in enumerate(sorted(units, key=lambda unit: strata[unit[0]].casefold())):
        folds[unit] = turn % count
    return folds


def _labels(data: Labelled, are_scores: bool = False) -> list[tuple[str, ...]]:
    return [() if are_scores else (*map(labelled.plain, row),) for row in data.each()]
