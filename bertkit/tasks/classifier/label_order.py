"""Whether labels 0, 1, … are a model's in its order. Only its answers on the rows can show that."""

from collections.abc import Sequence

import numpy as np

from ...data import DataError
from ...data.readers.labelled import INTEGER, Labelled, plain
from ...display.reporting import listed, log
from ...errors import flag

SHOWN = 2  # standard deviations over chance, at which the order is taken to be right
FAR_BETTER = 3  # and those by which another order must lead


class WrongOrder(DataError):
    """Another order fits far better."""


def is_numbered(data: Labelled) -> bool:
    labels = {label for own in data.each() for label in own}
    return bool(labels) and all(INTEGER.fullmatch(plain(label)) for label in labels)


def is_by_place(data: Labelled, names: Sequence[str]) -> bool:
    """The file has numbers, and the model has names."""
    return is_numbered(data) and not any(map(INTEGER.fullmatch, names))


def require_own(
    data: Labelled, gold: np.ndarray, answers: np.ndarray, names: Sequence[str]
) -> None:
    """For a file that is scored. Its numbers may not be the model's numbers either."""
    if is_numbered(data) and not data.names:
        by_place = is_by_place(data, names)
        numbers = [*map(str, range(len(names)))] if by_place else names
        require_fit(data.path, gold, answers, numbers, names, needs_proof=by_place)


def is_own(data: Labelled, gold: np.ndarray, answers: np.ndarray, names: Sequence[str]) -> bool:
    """The same, for a file that is of use without its scores."""
    try:
        require_own(data, gold, answers, names)
    except DataError as error:
        log.warning(f"{error} Until then there are no scores.")
        return False
    return True


def require_fit(
    path: object,
    gold: np.ndarray,
    answers: np.ndarray,
    ours: Sequence[str],
    theirs: Sequence[str],
    *,
    needs_proof: bool = False,
    fix: str = "",
) -> None:
    """The file's label `ours[i]` is being taken for the model's `theirs[i]`.

    `gold` is [rows] of ids or [rows, labels] of 0 and 1, and `answers` are the model's best ids.
    """
    fix = fix or (
        "Give the model's name for each number, one a line and 0 first, as "
        f"{flag('label_names_file')}."
    )
    rows, ids = np.nonzero(gold) if gold.ndim == 2 else (np.arange(len(gold)), gold)
    counts = np.zeros((len(theirs), len(theirs)))  # [the file's label, the model's answer]
    np.add.at(counts, (ids, answers[rows]), 1)
    right, total = np.trace(counts), counts.sum()

    def reading(pairs: dict[int, int]) -> str:
        return listed([f"{ours[i]} = {theirs[j]}" for i, j in sorted(pairs.items())])

    if better := _better_order(counts):
        gain = sum(counts[i, j] - counts[i, i] for i, j in better.items())
        raise WrongOrder(
            f"{path}: in the model's order ({reading({i: i for i in better})}) it agrees with "
            f"{right / total:.0%} of the labels, and with {(right + gain) / total:.0%} if "
            f"{reading(better)}. {fix}"
        )
    if needs_proof:
        order = reading({i: i for i in range(len(theirs))})
        chance = counts.sum(0) @ counts.sum(1) / total**2
        if right - total * chance <= SHOWN * np.sqrt(total * chance * (1 - chance)):
            raise DataError(
                f"{path} numbers its labels, and its {len(gold):,} rows do not show that they are "
                f"in the model's order ({order}). {fix}"
            )
        log.info(
            f"{path} numbers its labels. They are read as {order}, and the model agrees with "
            f"{right / total:.0%} of them."
        )


def _better_order(counts: np.ndarray) -> dict[int, int]:
    """The labels that should change places. Each label counts the same, however many rows it has,
    so a model that only mistakes a common one for a rare one gives none."""
    recalls = counts / np.maximum(counts.sum(1, keepdims=True), 1)
    partner: dict[int, int] = {}
    free = np.ones(len(counts), bool)
    # Greedily, and on a tie by the order that they have.
    for place in np.argsort(-(recalls + 1e-9 * np.eye(len(counts))), None, kind="stable").tolist():
        label, answer = divmod(place, len(counts))
        if label not in partner and free[answer]:
            partner[label], free[answer] = answer, False
            if len(partner) == len(counts):
                break
    better: dict[int, int] = {}
    while partner:
        cycle, label = {}, next(iter(partner))
        while label in partner:
            cycle[label] = partner.pop(label)
            label = cycle[label]
        moved, kept = ([*cycle], [*cycle.values()]), ([*cycle], [*cycle])
        gained, lost = counts[moved].sum(), counts[kept].sum()
        is_sure = gained - lost > FAR_BETTER * np.sqrt(gained + lost)
        if is_sure and recalls[moved].sum() > 1.5 * recalls[kept].sum():
            better |= cycle
    return better
