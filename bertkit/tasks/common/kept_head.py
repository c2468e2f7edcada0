"""More training for a fine-tuned model: which rows of its head are kept, and which are added."""

from collections.abc import Sequence

from ...data.readers.labelled import INTEGER
from ...display.reporting import listed, log
from ...errors import flag
from ...modeling import Pretrained
from ...modeling.checkpoints import weights
from ...options import LabelOptions
from ...storage.migrations import SAME_LABELS

FEW_NUMBERS = 10


def are_mostly_known(names: Sequence[str], stored: Sequence[str]) -> bool:
    """Whether the new data's labels are mostly those that the checkpoint has `stored`.

    Any two tasks with numbered labels share their first numbers, so a few of those prove nothing.
    """
    new, known = _folded(names), _folded(stored)
    shared = len(new & known)
    if shared == len(known):
        return True
    if all(map(INTEGER.fullmatch, names)):
        numbers = {float(name.replace(",", ".")) for name in names}
        has_gaps = max(numbers) - min(numbers) >= len(numbers)
        return 2 * shared > max(len(new), len(known)) and (has_gaps or shared >= FEW_NUMBERS)
    return 2 * shared > len(new)


def labels_to_add(
    options: LabelOptions,
    checkpoint: Pretrained,
    names: Sequence[str],
    stored: Sequence[str],
    noun: str,
) -> list[str] | None:
    """Returns those of the `names` that the head lacks, or None if it is not to be extended."""
    if not stored or options.keep_head == SAME_LABELS:
        return None
    is_wanted = options.keep_head == "always" or options.resume_from  # whose head is this run's
    if not (is_wanted or are_mostly_known(names, stored)):
        return None
    new, known = _folded(names), _folded(stored)
    added = [name for name in names if name.casefold() not in known]
    absent = [name for name in stored if name.casefold() not in new]
    if added or absent:
        log.info(
            f"The head of {checkpoint} is kept, with its {len(stored):,} {noun}."
            + (f" No training row has {listed(absent)}." if absent else "")
            + (f" It gains {listed(added)}." if added else "")
            + f" For a new head, give {flag('keep_head', 'never')}."
        )
    return added


def add_labels(checkpoint: Pretrained, architecture: str, labels: Sequence[str]) -> tuple[str, ...]:
    """Adds outputs to the opened checkpoint's head. Returns all its labels."""
    weights.add_labels(checkpoint, checkpoint.labels(architecture) or (), labels)
    return tuple(checkpoint.labels(architecture) or ())


def _folded(names: Sequence[str]) -> set[str]:
    return {name.casefold() for name in names}
