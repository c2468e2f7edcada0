"""The exports of labelling tools: which of their rows are labelled, and where the labels are."""

import logging
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

from ..errors import DataError, flag
from ..io.inputs import Input, line_of
from .tables import Table, as_text

log = logging.getLogger("bertkit")
ANSWERS = {"accept", "reject", "ignore"}  # Prodigy's
UPLOAD = re.compile(r"/data/(upload|local-files)/\S.*")  # Label Studio's name for a file
SHORTEST_RUN = 5


def without_labels(table: Table, is_label: Sequence[int] = ()) -> dict[int, str]:
    """The rows whose label is not to be believed, and what they are."""
    found: dict[int, str] = {}
    for column in {*table.find(["answer"])} - {*is_label}:
        answers = [as_text(row[column]).strip().casefold() for row in table.rows]
        odd = [row for row, answer in enumerate(answers) if answer and answer not in ANSWERS]
        if 2 * len(odd) >= sum(map(bool, answers)):  # a column of that name, with other answers
            continue
        if odd:
            raise DataError(
                f"{line_of(table.path, table.lines[odd[0]])}: the answer is "
                f"{answers[odd[0]]!r:.40}, where most are accept, reject or ignore. Make it one of "
                "those."
            )
        refused = (row for row, answer in enumerate(answers) if answer not in ("accept", ""))
        found |= dict.fromkeys(refused, "rows that were rejected or ignored")
    for column in table.find(["annotation_id"]):  # Label Studio's JSON-MIN and CSV
        empty = [row for row, cells in enumerate(table.rows) if not as_text(cells[column]).strip()]
        if len(empty) < len(table.rows):
            found |= dict.fromkeys(empty, "rows that nobody labelled")
    return found


def labelled_rows(table: Table, texts: Sequence[int], is_label: Sequence[int] = ()) -> Table:
    """Leaves out and counts the others. Of the annotations of one task, the last is read.

    A task is known by its id and its `texts` columns, since ids repeat in exports that were joined.
    """
    left_out, latest = without_labels(table, [*texts, *is_label]), dict[tuple[str, ...], int]()
    keys = table.find(["id"]) if table.find(["annotation_id"]) else []
    keys = keys or table.find(["_task_hash"]) or table.find(["_input_hash"])
    for row, cells in enumerate(table.rows) if keys else ():
        if row not in left_out and as_text(cells[keys[0]]):
            task = tuple(as_text(cells[column]) for column in [keys[0], *texts])
            if task in latest:
                left_out[latest[task]] = "earlier annotations of the same text"
            latest[task] = row
    if len(left_out) == len(table.rows):
        raise DataError(f"{table.path} has only {left_out[0]}. Export it once some are labelled.")
    table.left_out.update(left_out.values())
    return table.where([row for row in range(len(table.rows)) if row not in left_out])


def annotations_column(table: Table) -> int | None:
    """Of Label Studio's full JSON, in which each row is a task."""
    columns = table.find(["annotations", "completions"])
    return next((column for column in columns if holds(table.parse(column), "result")), None)


def holds(cells: Iterable[Any], key: str) -> bool:
    """Whether some cell is a list of objects that have this key."""
    items = (item for cell in cells if isinstance(cell, list) for item in cell)
    return any(isinstance(item, dict) and key in item for item in items)


def results_of(annotations: Any, notes: Counter[str], place: str) -> list[dict[str, Any]] | None:
    """Of a task's ground truth, or else of its last annotation. None if nobody has labelled it."""
    try:
        done = [one for one in annotations or [] if not one.get("was_cancelled")]
        notes["twice"] += len(done) > 1
        chosen = max(reversed(done), key=lambda one: bool(one.get("ground_truth")), default=None)
        return chosen and [{**r, "value": {**(r.get("value") or {})}} for r in chosen["result"]]
    except (AttributeError, KeyError, TypeError):
        raise DataError(
            f"{place}: these are not Label Studio's annotations. Export them as JSON."
        ) from None


def warn_of_twice(table: Table, notes: Counter[str]) -> None:
    if notes["twice"]:
        log.warning(
            f"{table.path}: {notes['twice']:,} texts were labelled more than once. Of each, the "
            "ground truth is read, or else the last."
        )


def require_texts(path: Input, lines: Sequence[int], texts: Sequence[str]) -> None:
    if texts and all(map(UPLOAD.fullmatch, texts)):
        raise no_texts(path, lines[0], texts[0])


def no_texts(path: Input, line: int, text: str) -> DataError:
    return DataError(
        f"{line_of(path, line)}: the export has no texts, only the addresses of files, such as "
        f"{text[:60]!r}. Put each file's text in the place of its address."
    )


def unlabelled_end(has_labels: Sequence[bool]) -> int:
    """How many rows at the end have no label, if the rows before make that too many for chance.

    doccano exports the texts that nobody has opened just as those in which nothing was found.
    """
    before = max((row + 1 for row, has in enumerate(has_labels) if has), default=0)
    run, share = len(has_labels) - before, (before - sum(has_labels) + 1) / (before + 2)
    return run if before and run >= SHORTEST_RUN and share**run < 1e-3 else 0


def doubt_of_end(path: Input, line: int, run: int, what: str) -> DataError:
    return DataError(
        f"{line_of(path, line)}: the last {run:,} texts have no {what}, so they are probably not "
        f"labelled yet. To leave them out, give {flag('skip_unlabelled')}; if they truly have "
        f"none, give {flag('skip_unlabelled', False)}."
    )
