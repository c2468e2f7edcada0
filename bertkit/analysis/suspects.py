"""What `bertkit.audit` gives, and which task it asks."""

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

SHOWN = 10
MOST_TEXT = 2000  # characters in the table, which must fit a workbook's cell


@dataclasses.dataclass(frozen=True)
class Suspect:
    """`row` counts from 0. `score` is the probability of any other label."""

    row: int
    label: Any
    suggested: Any
    score: float
    _: dataclasses.KW_ONLY
    text: str = ""
    line: int | None = None  # of a file


class Suspects(list[Suspect]):
    """The likeliest error first. `conflicts` has the rows of each text that has several labels."""

    conflicts: Sequence[list[Suspect]] = ()

    def table(self) -> list[list[Any]]:
        """With its header. The conflicts follow the suspects."""

        def cells(one: Suspect, why: str) -> list[Any]:
            names = ("|".join(x) if isinstance(x, list) else x for x in (one.label, one.suggested))
            return [one.line or one.row, *names, round(one.score, 4), why, one.text[:MOST_TEXT]]

        rows = [cells(one, "doubtful") for one in self]
        rows += [cells(one, "conflict") for group in self.conflicts for one in group]
        place = "line" if any(one.line for one in itertools.chain(self, *self.conflicts)) else "row"
        return [[place, "label", "suggested", "score", "why", "text"], *rows]

    def _summary(self) -> str:
        return (
            f"{len(self):,} labels are doubtful, and {len(self.conflicts):,} texts stand "
            "under more than one."
        )

    def __repr__(self) -> str:
        rows = [[*row[:4], " ".join(row[5].split())[:60]] for row in self.table()[: SHOWN + 1]]
        return self._summary() + (f"\n\n{aligned(rows)}" if rows[1:] else "")

    def _repr_html_(self) -> str:
        return notebook.paragraph(self._summary()) + notebook.table(self.table()[: 2 * SHOWN + 1])


def audit(path: Input, options: Any) -> Suspects:
    """By the first task that can read the rows."""
    refusals = []
    # Tags would also pass for a row's several labels, so the classifier comes last.
    for task in sorted((t for t in known_tasks().values() if t.audit), key=lambda t: t.precedence):
        try:
            data = task.audit.read(path, options)
        except DataError as error:
            refusals.append(error)
        else:
            return task.audit.judge(data, options)
    # The task whose reader got as far as a row is the one that was meant.
    raise max(refusals[::-1], key=lambda error: bool(re.search(r", (line|row) \d", str(error))))
