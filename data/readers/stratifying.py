"""Stratified splits of labelled data that keep related rows on the same side.

A unit is a list of row indices that must stay together: the copies of a text, and the rows of a
group.
"""

import collections
import random
from collections.abc import Collection, Hashable, Iterable, Sequence

import numpy as np

from . import label_sets, labelled_data, repeats
from .labelled_data import Labelled

SHARE = 0.1  # of the rows that are held out
SCORE_BINS = 10  # scores are stratified by decile
Units = list[list[int]]


class HeldOut:
    """A growing set of held-out rows, which always leaves a training row for every label."""

    def __init__(self, labels: Sequence[Collection[str]]) -> None:
        self.labels, self.rows = labels, set[int]()
        self._training_counts = collections.Counter(label for row in labels for label in row)

    def add(self, unit: list[int]) -> bool:
        """Holds out the unit if training can spare it. Returns whether it was added."""
        counts = collections.Counter(label for row in unit for label in self.labels[row])
        if len(self.rows) + len(unit) == len(self.labels):
            return False
        if any(self._training_counts[label] <= count for label, count in counts.items()):
            return False
        self._training_counts.subtract(counts)
        self.rows.update(unit)
        return True

    def add_first(self, units: Iterable[list[int]]) -> None:
        """Holds out the first of these units that training can spare, if there is one."""
        for unit in units:
            if self.add(unit):
                return


def units_of(keys: Sequence[Hashable], groups: Sequence[str] = ()) -> Units:
    """Puts rows in one unit if they are connected by equal keys or by equal, non-empty groups."""
    links = [((0, key), (1, group)) for key, group in zip(keys, groups, strict=False) if group]
    leader = repeats.leaders(links)
    units = collections.defaultdict(list)
    for row, key in enumerate(keys):
        units[leader((0, key))].append(row)
    return list(units.values())


def rows_to_hold(
    data: Labelled, units: Units, seed: int, *, are_scores: bool, by_class: bool = True
) -> set[int]:
    """Returns a random tenth of each class, or of all rows. It is empty if none can be spared."""
    strata = _strata(data, are_scores) if by_class else [""] * len(data)
    units_by_stratum = collections.defaultdict(list)
    for unit in random.Random(seed).sample(units, len(units)):
        units_by_stratum[strata[unit[0]]].append(unit)

    held_out = HeldOut(_labels(data, are_scores))
    remainder = 0.5  # the fraction of a row that carries over to the next stratum
    for stratum in sorted(units_by_stratum):
        candidates = units_by_stratum[stratum]
        quota, remainder = divmod(remainder + SHARE * sum(map(len, candidates)), 1)
        count = 0
        for unit in candidates:
            if count + len(unit) <= quota and held_out.add(unit):
                count += len(unit)
        if quota and not count:  # every unit is larger than the quota
            held_out.add_first(sorted(candidates, key=len))
    if not held_out.rows:
        held_out.add_first(unit for candidates in units_by_stratum.values() for unit in candidates)
    return held_out.rows


def latest_rows(data: Labelled, units: Units, times: np.ndarray, *, are_scores: bool) -> set[int]:
    """Returns the latest tenth of the rows.

    A unit has the time of its earliest row, and units with the same time are held out together.
    """
    units_by_time = collections.defaultdict(list)
    for unit in units:
        units_by_time[times[unit].min()].append(unit)
    held_out = HeldOut(_labels(data, are_scores))
    for time in sorted(units_by_time, reverse=True)[:-1]:
        if len(held_out.rows) >= SHARE * len(data):
            break
        for unit in units_by_time[time]:
            held_out.add(unit)
    return held_out.rows


def folds_of(data: Labelled, units: Units, count: int) -> np.ndarray:
    """Returns each row's fold. The units of each class are assigned to the folds round-robin."""
    strata = _strata(data)
    folds = np.zeros(len(data), np.int32)
    for index, unit in enumerate(sorted(units, key=lambda unit: strata[unit[0]].casefold())):
        folds[unit] = index % count
    return folds


def _strata(data: Labelled, are_scores: bool = False) -> list[str]:
    """Returns each row's score bin, or its class. A multi-label row uses its rarest label."""
    if not are_scores:
        return label_sets.rarest(_labels(data))
    ranks = np.argsort(np.argsort(labelled_data.scores(data), kind="stable"))
    return [str(rank * SCORE_BINS // len(data)) for rank in ranks]


def _labels(data: Labelled, are_scores: bool = False) -> list[tuple[str, ...]]:
    return [
        () if are_scores else tuple(map(labelled_data.plain, row)) for row in data.labels_by_row()
    ]
