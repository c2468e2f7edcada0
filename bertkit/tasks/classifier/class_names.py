"""A class's name as a training row: "card_not_working" is a text of that class."""

import math
import re
from collections.abc import Mapping, Sequence

import numpy as np
import regex

from ...data.io.inputs import InMemory
from ...data.readers.labelled import Labelled
from ...data.readers.tables import Table
from ...display.reporting import listed
from ...errors import UsageError, flag
from ...runtime.vectors import unit

ROWS = 2  # for each class: its name, and its description or its name again
# Three letters, or any in a script whose words are shorter.
WORD = regex.compile(r"\p{L}[\p{L}\p{M}]{2}|[^\P{L}\p{ASCII}]")
# Words that do not say what a text is about.
EMPTY_WORDS = re.compile(r"(?i)\b(label|class|category|cluster|group|type|true|false|yes)\b")
NEAREST_SHARE = 0.1  # of the classes, among which a name's own class must be


def in_words(name: str) -> str:
    """Returns "card lost" for card_lost or cardLost, and "" for a name such as Q7 or LABEL_1."""
    spaced = regex.sub(r"[_\s]+|(?<=\p{Ll})(?=\p{Lu})|(?<=\p{L})(?=\d)", " ", name).strip()
    return spaced if WORD.search(EMPTY_WORDS.sub("", spaced)) else ""


def texts_of(labels: Sequence[str], descriptions: Mapping[str, str]) -> list[tuple[str, int]]:
    """Returns the rows of the classes that have a meaningful name or a description."""
    by_key = {name.casefold(): description for name, description in descriptions.items()}
    rows = []
    for index, label in enumerate(labels):
        texts = [text for text in (in_words(label), by_key.get(label.casefold())) if text]
        rows += [(text, index) for text in (texts * ROWS)[:ROWS]]
    return rows


def require_meaning(labels: Sequence[str], descriptions: Mapping[str, str]) -> None:
    """For classes that have no labelled rows."""
    if unclear := [name for name in labels if not texts_of([name], descriptions)]:
        raise UsageError(
            f"Nothing shows what {listed(unclear)} means: no row has that label, and its name has "
            f"no word to go by. Describe it in {flag('classes')}, or label some rows."
        )


def as_training_set(descriptions: Mapping[str, str]) -> Labelled:
    """Returns the training set of a run that has no labelled rows."""
    names = tuple(descriptions)
    require_meaning(names, descriptions)
    rows = [{"text": text, "label": names[index]} for text, index in texts_of(names, descriptions)]
    table = Table(InMemory(flag("classes"), rows), ["text", "label"])
    table.rows, table.lines = [[*row.values()] for row in rows], [*range(len(rows))]
    return Labelled(table, table.cells(0), None, table.cells(1), names=names)


def centred_units(vectors: np.ndarray) -> np.ndarray:
    return unit(vectors - vectors.mean(0))


def agree_with_rows(
    names: np.ndarray, classes: np.ndarray, vectors: np.ndarray, gold: np.ndarray
) -> np.ndarray:
    """Whether each name lies near the labelled rows of its class. If not, it would mislead.

    Args:
        names, classes: the vectors of the name rows, and their classes.
        vectors, gold: the same for the labelled rows. A class that has none keeps its name.
    """
    present = np.unique(gold)
    if len(present) < 2 or len(np.unique(classes)) < 2:
        return ~np.isin(classes, present)
    centres = centred_units(np.stack([vectors[gold == index].mean(0) for index in present]))
    cosines = centred_units(names) @ centres.T  # [names, present]
    to_its_class = np.where(classes[:, None] == present, cosines, np.inf).min(1)
    agrees = (cosines > to_its_class[:, None]).sum(1) < math.ceil(NEAREST_SHARE * len(present))
    has_rows = np.isin(classes, present)
    if 2 * np.sum(agrees & has_rows) <= np.sum(has_rows):  # then the rest may agree by chance
        return ~has_rows
    return np.asarray(agrees)
