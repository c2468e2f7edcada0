"""More training for a fine-tuned model: which rows of its head are kept, and which are added."""

from collections.abc import Sequence
from typing import Any

from ...data.readers.labelled import INTEGER
from ...display.reporting import listed, log
from ...errors import flag
from ...modeling.checkpoints import weights

FEW_NUMBERS = 10


def are_mostly_its_own(names: Sequence[str], stored: Sequence[str]) -> bool:
    """Any two tasks share their first numbers, so a few of those show nothing."""
    ours, theirs = ({name.casefold() for name in own} for own in (names, stored))
    shared = len(ours & theirs)
    if shared == len(theirs):
        return True
    if all(map(INTEGER.fullmatch, names)):
        numbers = {*map(float, (name.replace(",", ".") for name in names))}
        has_gaps = max(numbers) - min(numbers) >= len(numbers)
        return 2 * shared > max(len(ours), len(theirs)) and (has_gaps or shared >= FEW_NUMBERS)
    return 2 * shared > len(ours)


def extend(step: Any, names: Sequence[str], stored: Sequence[str], what: str) -> list[str] | None:
    """The `names` that the checkpoint lacks, if it is to keep all those that are `stored`."""
    how = step.options.keep_head
    is_wanted = how == "always" or step.options.resume_from  # whose head is this run's own
    if not stored or how == "same_labels" or not (is_wanted or are_mostly_its_own(names, stored)):
        return None
    ours, theirs = ({name.casefold() for name in own} for own in (names, stored))
    added = [name for name in names if name.casefold() not in theirs]
    absent = [name for name in stored if name.casefold() not in ours]
    if added or absent:
        log.info(
            f"The head of {step.checkpoint} is kept, with its {len(stored):,} {what}."
            + (f" No training row has {listed(absent)}." if absent else "")
            + (f" It gains {listed(added)}." if added else "")
            + f" For a new head, give {flag('keep_head', 'never')}."
        )
    return added


def add_rows(step: Any, labels: Sequence[str]) -> tuple[str, ...]:
    """Gives the opened checkpoint these further labels. Returns all that it has."""
    architecture = step.head.architecture
    weights.add_labels(step.checkpoint, step.checkpoint.labels(architecture), labels)
    return tuple(step.checkpoint.labels(architecture))
