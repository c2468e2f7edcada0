"""The label audit: its results, and the choice of the task that performs it."""

import dataclasses
import itertools
import re
from collections.abc import Sequence
from typing import Any

from ..data import DataError
from ..data.io.inputs import Input
from ..display import notebook
from ..display.reporting import aligned
from ..interface.task import known_tasks
from ..options import AuditOptions

ROWS_SHOWN = 10  # in a terminal. A notebook shows twice as many.
MAX_TEXT_LENGTH = 2000  # characters in the table, so that a text fits in a spreadsheet cell


@dataclasses.dataclass(frozen=True)
class Suspect:
    """A label that may be wrong, as reported by `bertkit.audit`.

    Attributes:
        row: The index of the row, counted from 0. In a file of entities, the sentence's index.
        label: The label in the data: a class, a list of classes for multi-label data, or an
            entity type. "O" means that the data marks no entity at these words.
        suggested: The label predicted by a model that was not trained on this row, in the same
            form as `label`.
        score: That model's probability that `label` is wrong, from 0 to 1.
        text: The row's text. For an entity, the surrounding words with the entity in brackets.
        line: The line in the file, counted from 1, or None for rows in memory.
    """

    row: int
    label: Any
    suggested: Any
    score: float
    _: dataclasses.KW_ONLY
    text: str = ""
    line: int | None = None


class Suspects(list[Suspect]):
    """A list with one `Suspect` per doubtful label, as returned by `bertkit.audit`.

    The list is sorted by `score`, so the most likely error comes first. Print it to see the first
    rows, or call `table` to get all of them.

    Attributes:
        conflicts: The texts that occur more than once with different labels. Each item is a list
            with one `Suspect` for every occurrence of the text. For entities, its `label` holds
            the sentence's tags, and its `suggested` and `score` are not used.
    """

    conflicts: Sequence[list[Suspect]] = ()

    def table(self) -> list[list[Any]]:
        """Returns the table that `bertkit audit` writes, as a list of rows with the header first.

        The columns are `line` (or `row`, for rows in memory), `label`, `suggested`, `score`, `why`
        and `text`. `why` is "doubtful" for the suspects, and "conflict" for the conflicts that
        follow them. Multiple labels are joined with "|", and texts are cut to 2,000 characters.
        """
        conflicts = list(itertools.chain.from_iterable(self.conflicts))
        position = "line" if any(suspect.line for suspect in [*self, *conflicts]) else "row"
        return [
            [position, "label", "suggested", "score", "why", "text"],
            *(_table_row(suspect, "doubtful") for suspect in self),
            *(_table_row(suspect, "conflict") for suspect in conflicts),
        ]

    def __repr__(self) -> str:
        if not self and not self.conflicts:
            return self._summary()
        rows = [
            [*cells, " ".join(text.split())[:60]]
            for *cells, _why, text in self.table()[: ROWS_SHOWN + 1]
        ]
        return f"{self._summary()}\n\n{aligned(rows)}"

    def _repr_html_(self) -> str:
        rows = self.table()[: 2 * ROWS_SHOWN + 1]
        return notebook.paragraph(self._summary()) + notebook.table(rows)

    def _summary(self) -> str:
        return (
            f"{len(self):,} labels are doubtful, and {len(self.conflicts):,} texts occur more than "
            "once with different labels."
        )


def _table_row(suspect: Suspect, why: str) -> list[Any]:
    return [
        suspect.line or suspect.row,
        _join_labels(suspect.label),
        _join_labels(suspect.suggested),
        round(suspect.score, 4),
        why,
        suspect.text[:MAX_TEXT_LENGTH],
    ]


def _join_labels(label: Any) -> Any:
    return "|".join(label) if isinstance(label, list) else label


def audit(path: Input, options: AuditOptions) -> Suspects:
    """Audits the labels with the first task that can read the rows."""
    # The classifier comes last, because it would read a sentence's tags as multi-label data.
    tasks = [task for task in known_tasks().values() if task.audit]
    errors = []
    for task in sorted(tasks, key=lambda task: task.precedence):
        try:
            data = task.audit.read(path, options)
        except DataError as error:
            errors.append(error)
        else:
            return task.audit.judge(data, options)
    # An error that names a row comes from a reader that recognized the format, so prefer it.
    errors_in_rows = [error for error in errors if re.search(r", (line|row) \d", str(error))]
    raise (errors_in_rows or errors)[-1]
