"""Finding the labelled rows in an export from Label Studio, Prodigy or doccano.

`class_exports` then reads the classes in those rows, and `span_exports` reads the entities.
"""

import logging
import re
from collections.abc import Iterable, Sequence
from typing import Any

from ..errors import DataError, flag
from ..io.inputs import Input, line_of
from .tables import Table
from .values import as_text

log = logging.getLogger("bertkit")
PRODIGY_ANSWERS = {"accept", "reject", "ignore"}
UPLOAD_PATH = re.compile(r"/data/(upload|local-files)/\S.*")  # of a file in Label Studio
MIN_UNLABELLED_TAIL = 5  # rows
Results = list[dict[str, Any]]  # the content of one Label Studio annotation


def read_answers(table: Table, column: int) -> list[str]:
    """Returns Prodigy's answers in lower case."""
    return [as_text(row[column]).strip().casefold() for row in table.rows]


def unlabelled_rows(table: Table, data_columns: Sequence[int] = ()) -> dict[int, str]:
    """Returns the rows that the tool marks as rejected or unlabelled, each with the reason.

    The `data_columns` hold texts or labels, so they are never read as Prodigy's answers.
    """
    reasons: dict[int, str] = {}
    for column in table.find(["answer"]):
        if column not in data_columns:
            rejected = _rejected_rows(table, column)
            reasons |= dict.fromkeys(rejected, "rows that were rejected or ignored")
    for column in table.find(["annotation_id"]):  # Label Studio's JSON-MIN and CSV
        empty = [row for row, cells in enumerate(table.rows) if not as_text(cells[column]).strip()]
        if len(empty) < len(table.rows):
            reasons |= dict.fromkeys(empty, "rows that nobody labelled")
    return reasons


def _rejected_rows(table: Table, column: int) -> list[int]:
    answers = {row: answer for row, answer in enumerate(read_answers(table, column)) if answer}
    unknown = [row for row, answer in answers.items() if answer not in PRODIGY_ANSWERS]
    if 2 * len(unknown) >= len(answers):  # an ordinary column that happens to be named "answer"
        return []
    if unknown:
        raise DataError(
            f"{table.place(unknown[0])}: the answer is {answers[unknown[0]]!r:.40}, but most "
            "answers are accept, reject or ignore. Change it to one of those."
        )
    return [row for row, answer in answers.items() if answer != "accept"]


def keep_labelled_rows(
    table: Table, text_columns: Sequence[int], label_columns: Sequence[int] = ()
) -> Table:
    """Drops and counts the unlabelled rows, and all but the last annotation of each task."""
    reasons = unlabelled_rows(table, [*text_columns, *label_columns])
    id_column = _task_id_column(table)
    if id_column is not None:
        latest_rows: dict[tuple[str, ...], int] = {}
        for row, cells in enumerate(table.rows):
            if row in reasons or not as_text(cells[id_column]):
                continue
            # Ids repeat in concatenated exports, so the text is part of a task's identity.
            task = tuple(as_text(cells[column]) for column in [id_column, *text_columns])
            if task in latest_rows:
                reasons[latest_rows[task]] = "earlier annotations of the same text"
            latest_rows[task] = row
    if len(reasons) == len(table.rows):
        raise DataError(f"{table.path} has only {reasons[0]}. Label some, and export it again.")
    table.left_out.update(reasons.values())
    return table.where([row for row in range(len(table.rows)) if row not in reasons])


def _task_id_column(table: Table) -> int | None:
    studio_ids = table.find(["id"]) if table.find(["annotation_id"]) else []
    columns = studio_ids or table.find(["_task_hash"]) or table.find(["_input_hash"])
    return columns[0] if columns else None


def annotations_column(table: Table) -> int | None:
    """Returns the column of annotations, if the table is Label Studio's full JSON export."""
    for column in table.find(["annotations", "completions"]):
        if has_objects_with(table.parse(column), "result"):
            return column
    return None


def has_objects_with(cells: Iterable[Any], key: str) -> bool:
    """Returns whether any cell is a list that contains an object with this key."""
    items = (item for cell in cells if isinstance(cell, list) for item in cell)
    return any(isinstance(item, dict) and key in item for item in items)


def annotation_results(table: Table, column: int) -> list[Results | None]:
    """Returns the results of each Label Studio task, or None for a task that nobody labelled.

    If a task has several annotations, the ground truth is used, or else the last one.
    """
    all_results, repeat_count = [], 0
    for row, cells in enumerate(table.rows):
        try:
            annotations = [item for item in cells[column] or [] if not item.get("was_cancelled")]
            all_results.append(_best_results(annotations))
        except (AttributeError, KeyError, TypeError):
            raise DataError(
                f"{table.place(row)}: the annotations are not in Label Studio's format. Export "
                "the project as JSON."
            ) from None
        repeat_count += len(annotations) > 1
    if repeat_count:
        log.warning(
            f"{table.path}: {repeat_count:,} texts were labelled more than once. The ground truth "
            "is used if there is one, and otherwise the last annotation."
        )
    return all_results


def _best_results(annotations: list[dict[str, Any]]) -> Results | None:
    if not annotations:
        return None
    best = max(reversed(annotations), key=lambda annotation: bool(annotation.get("ground_truth")))
    results = best["result"] if best else []
    return [{**result, "value": {**(result.get("value") or {})}} for result in results]


def missing_texts_error(path: Input, line: int, text: str) -> DataError:
    return DataError(
        f"{line_of(path, line)}: the export has no texts, only file addresses such as "
        f"{text[:60]!r}. Replace each address with the text of its file."
    )


def count_unlabelled_tail(has_labels: Sequence[bool]) -> int:
    """Returns the number of unlabelled rows at the end, or 0 if that many could be chance.

    doccano exports a text that nobody has opened exactly like a text that has no labels.
    """
    head = max((row + 1 for row, has_label in enumerate(has_labels) if has_label), default=0)
    tail = len(has_labels) - head
    unlabelled_rate = (head - sum(has_labels) + 1) / (head + 2)  # with Laplace smoothing
    is_unlikely = head and tail >= MIN_UNLABELLED_TAIL and unlabelled_rate**tail < 1e-3
    return tail if is_unlikely else 0


def unlabelled_tail_error(path: Input, line: int, count: int, what: str) -> DataError:
    return DataError(
        f"{line_of(path, line)}: the last {count:,} texts have no {what}, so they are probably not "
        f"labelled yet. To leave them out, give {flag('skip_unlabelled')}. If they really have "
        f"no {what}, give {flag('skip_unlabelled', False)}."
    )
