"""Checks that a file's numeric labels 0, 1, … are in the same order as a model's classes.

The file does not say what its numbers mean, so the evidence is how the model predicts its rows.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from ...data import DataError
from ...data.readers.labelled import INTEGER, Labelled, plain
from ...display.reporting import listed, log
from ...errors import flag

# Both are in standard deviations.
MIN_LEAD_OVER_CHANCE = 2  # by which the agreement must exceed chance, to confirm an order
MIN_LEAD_OF_OTHER_ORDER = 3  # by which another order must be better, to reject an order
Order = dict[int, int]  # maps a label's index in the file to a class's index in the model


class WrongOrder(DataError):
    """The model's predictions fit another order of the labels far better."""


def is_numbered(data: Labelled) -> bool:
    """Returns whether the data has labels, and all of them are integers."""
    labels = {label for row_labels in data.labels_by_row() for label in row_labels}
    return bool(labels) and all(INTEGER.fullmatch(plain(label)) for label in labels)


def is_by_place(data: Labelled, names: Sequence[str]) -> bool:
    """Returns whether labels are matched by position: the file has numbers, the model has names."""
    return is_numbered(data) and not any(map(INTEGER.fullmatch, names))


def require_same_order(
    data: Labelled, gold: np.ndarray, answers: np.ndarray, names: Sequence[str]
) -> None:
    """Raises a `DataError` if a file to be scored may number its labels unlike the model.

    The check also runs if the model's labels are numbers, since they may mean something else.
    """
    if is_numbered(data) and not data.names:
        by_place = is_by_place(data, names)
        numbers = [str(index) for index in range(len(names))] if by_place else names
        require_fit(data.path, gold, answers, numbers, names, needs_proof=by_place)


def has_same_order(
    data: Labelled, gold: np.ndarray, answers: np.ndarray, names: Sequence[str]
) -> bool:
    """Like `require_same_order`, but only warns, for a file that is useful without scores."""
    try:
        require_same_order(data, gold, answers, names)
    except DataError as error:
        log.warning(f"{error} This file is not scored.")
        return False
    return True


def require_fit(
    path: object,
    gold: np.ndarray,
    answers: np.ndarray,
    file_labels: Sequence[str],
    model_labels: Sequence[str],
    *,
    needs_proof: bool = False,
    fix: str = "",
) -> None:
    """Checks the assumption that `file_labels[i]` means `model_labels[i]`.

    Args:
        gold: The file's labels, as [rows] of ids or [rows, labels] of 0 and 1.
        answers: The id of the model's top class for each row.
        needs_proof: Whether to also require that the model agrees more often than by chance.
        fix: The advice at the end of an error message.

    Raises:
        WrongOrder: If another order fits far better.
        DataError: If proof is needed and the rows do not provide it.
    """
    fix = fix or (
        "List the model's label for each number in a file, one per line starting with 0, and pass "
        f"that file as {flag('label_names_file')}."
    )
    rows, ids = np.nonzero(gold) if gold.ndim == 2 else (np.arange(len(gold)), gold)
    counts = np.zeros((len(model_labels),) * 2)  # [the file's label, the model's answer]
    np.add.at(counts, (ids, answers[rows]), 1)
    right, total = np.trace(counts), counts.sum()

    def describe(order: Order) -> str:
        return listed([f"{file_labels[i]} = {model_labels[j]}" for i, j in sorted(order.items())])

    if better := _better_order(counts):
        gain = sum(counts[i, j] - counts[i, i] for i, j in better.items())
        raise WrongOrder(
            f"{path} seems to order its labels differently from the model. The model agrees with "
            f"{right / total:.0%} of the labels if {describe({i: i for i in better})}, but with "
            f"{(right + gain) / total:.0%} if {describe(better)}. {fix}"
        )
    if not needs_proof:
        return
    assumed = describe({i: i for i in range(len(model_labels))})
    chance = counts.sum(0) @ counts.sum(1) / total**2
    if right - total * chance <= MIN_LEAD_OVER_CHANCE * np.sqrt(total * chance * (1 - chance)):
        raise DataError(
            f"{path} has numbers as labels, and its {len(gold):,} rows do not show that they are "
            f"in the model's order ({assumed}). {fix}"
        )
    log.info(
        f"{path} has numbers as labels. They are read as {assumed}, and the model agrees with "
        f"{right / total:.0%} of them."
    )


def _better_order(counts: np.ndarray) -> Order:
    """Returns the labels that clearly belong to another class, or an empty dict.

    Labels are compared by recall, so each counts equally however many rows it has. A model that
    merely mistakes a common label for a rare one therefore does not suggest a new order.
    """
    recalls = counts / np.maximum(counts.sum(1, keepdims=True), 1)
    better: Order = {}
    for cycle in _cycles(_match_greedily(recalls)):
        labels, partners = list(cycle), list(cycle.values())
        gained, lost = counts[labels, partners].sum(), counts[labels, labels].sum()
        is_significant = gained - lost > MIN_LEAD_OF_OTHER_ORDER * np.sqrt(gained + lost)
        if is_significant and recalls[labels, partners].sum() > 1.5 * recalls[labels, labels].sum():
            better |= cycle
    return better


def _match_greedily(recalls: np.ndarray) -> Order:
    """Pairs each label with a distinct class, highest recall first. A tie keeps a label's place."""
    size = len(recalls)
    order: Order = {}
    is_free = np.ones(size, bool)
    for cell in np.argsort(-(recalls + 1e-9 * np.eye(size)), axis=None, kind="stable").tolist():
        label, answer = divmod(cell, size)
        if label not in order and is_free[answer]:
            order[label], is_free[answer] = answer, False
            if len(order) == size:
                break
    return order


def _cycles(order: Order) -> Iterator[Order]:
    """Splits a permutation into its cycles, each of which can be applied independently."""
    remaining = dict(order)
    while remaining:
        cycle, label = {}, next(iter(remaining))
        while label in remaining:
            cycle[label] = remaining.pop(label)
            label = cycle[label]
        yield cycle
