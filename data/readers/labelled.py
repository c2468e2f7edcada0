"""Reading texts or text pairs with their labels from a table.

This module also exports the functions of `labelled_data`, so that a task needs only one import.
"""

import dataclasses
import logging
import unicodedata
from collections.abc import Sequence

from ..errors import DataError, flag
from ..io.inputs import Input
from . import class_exports, label_columns, label_sets, labelling_tools, loose_texts, values
from .label_columns import LABEL_NAMES, OTHER_LABEL_NAMES, Columns
from .label_sets import Labels
from .labelled_data import (
    INTEGER,
    NO_GOLD_LABEL,
    Labelled,
    class_ids,
    class_names,
    has_scores,
    hold_out,
    indicators,
    plain,
    scores,
    split_rows,
    with_names,
)
from .tables import Hints, Table, key, read_table

__all__ = [
    "INTEGER",
    "OTHER_LABEL_NAMES",
    "Columns",
    "Labelled",
    "class_ids",
    "class_names",
    "from_table",
    "has_scores",
    "hold_out",
    "indicators",
    "split_rows",
    "plain",
    "read_labelled",
    "scores",
    "with_names",
]

log = logging.getLogger("bertkit")
NOT_SCORED = "Until this is fixed, the file is predicted but not scored."


def read_labelled(
    path: Input,
    columns: Columns,
    encoding: str = "utf-8",
    *,
    needs_labels: bool,
    hints: Hints | None = None,
) -> Labelled:
    """Reads texts and labels from a table, or from a labelling tool's export.

    Without `needs_labels`, every row is kept, and the labels are read only if all are usable.
    """
    table = read_table(
        path,
        label_columns.text_headers(columns),
        encoding,
        columns=columns.all,
        labels=label_columns.label_headers(columns),
        needs_labels=needs_labels,
        hints=hints,
    )
    if needs_labels:
        return _read_examples(table, columns, needs_labels=True)
    # Reading converts cells in place, but predictions are written beside the original cells.
    original = dataclasses.replace(table, rows=[list(row) for row in table.rows])
    data = _read_examples(table, columns, needs_labels=False)
    original.form = data.table.form
    return dataclasses.replace(data, table=original)


def _read_examples(table: Table, columns: Columns, needs_labels: bool) -> Labelled:
    table, label_names = class_exports.with_label_column(
        table, LABEL_NAMES, columns.label, needs_labels
    )
    _check_first_row(table, columns, needs_labels)
    first, second = label_columns.find_texts(table, columns)
    texts = first + second
    label = label_columns.find_labels(table, columns, label_names, texts, needs_labels)
    table.require_distinct(texts + label)

    table, is_multi_label = _parse_labels(table, columns, texts, label, needs_labels)
    if needs_labels:
        table = labelling_tools.keep_labelled_rows(table, texts, label)
    elif label and not _can_be_scored(table, label):
        label = []
    if label and is_multi_label is None:
        is_multi_label = label_sets.has_lists(table, label[0])
    # fastText itself ignores a line that has no label.
    if needs_labels and (columns.skips or table.form == loose_texts.FASTTEXT):
        table = _drop_unlabelled(table, label, bool(is_multi_label))
    roles = {"text": first, "second text": second, "label": label}
    roles["group, time or weight"] = table.find(columns.reserved)
    log.info(table.summary(len(table.rows), roles))

    single_label = label[0] if label and not is_multi_label else None
    data = from_table(table, first, second or None, single_label, needs_labels=needs_labels)
    _require_real_texts(data)
    if len(first) > 1:
        data.text_names = tuple(table.header[column] for column in first)
    if label and is_multi_label:
        _add_label_sets(data, label, columns, needs_labels)
    data.names = _listed_classes(data) or data.names
    return data


def _check_first_row(table: Table, columns: Columns, needs_labels: bool) -> None:
    """Checks that a file read with --columns does not start with a header or a title."""
    if len(columns.all) < 2 or table.header != list(columns.all) or table.lines[:1] != [1]:
        return
    known_names = [*label_columns.text_headers(Columns()), *LABEL_NAMES, *OTHER_LABEL_NAMES, "id"]
    known_keys = set(map(key, known_names))
    if all(isinstance(cell, str) and key(cell) in known_keys for cell in table.rows[0]):
        raise DataError(f"{table.place(0)}: this looks like a header. Remove {flag('columns')}.")
    if needs_labels and not any(map(values.as_text, table.rows[0][1:])):
        log.warning(
            f"{table.place(0)}: the line has only one cell, and is read as a row. If it is a "
            "title, remove it."
        )


def _parse_labels(
    table: Table, columns: Columns, texts: list[int], label: list[int], needs_labels: bool
) -> tuple[Table, bool | None]:
    """Returns the table with parsed label cells, and whether it is multi-label, if known yet."""
    if len(label) != 1:
        return table, len(label) > 1
    if not columns.is_literal:
        table.parse(label[0], values.parse_string_list)
    return class_exports.apply_binary_answers(
        table,
        texts,
        label[0],
        multi_label=columns.are_sets,
        skip_unlabelled=columns.skips,
        needs_labels=needs_labels,
    )


def _can_be_scored(table: Table, label: list[int]) -> bool:
    """Returns False, with a warning, if a labelling tool marks any row as unlabelled."""
    reasons = labelling_tools.unlabelled_rows(table, label)
    if reasons:
        row = min(reasons)
        log.warning(
            f"{table.place(row)}: this is one of {len(reasons):,} {reasons[row]}, so the file is "
            "predicted but not scored."
        )
    return not reasons


def _drop_unlabelled(table: Table, label: list[int], is_multi_label: bool) -> Table:
    """Drops and counts the rows that have no label, or an empty cell in a 0/1 column."""
    if len(label) > 1:
        dropped = {row for column in label for row in label_sets.unannotated_rows(table, column)}
        table.left_out["rows with an empty cell among their labels"] = len(dropped)
    elif is_multi_label:
        return table
    else:
        dropped = {row for row, cell in enumerate(table.cells(label[0])) if not cell}
        table.left_out["rows with no label"] = len(dropped)
    return table.where([row for row in range(len(table.rows)) if row not in dropped])


def _require_real_texts(data: Labelled) -> None:
    if all(map(labelling_tools.UPLOAD_PATH.fullmatch, data.texts)):
        raise labelling_tools.missing_texts_error(data.path, data.table.lines[0], data.texts[0])


def _listed_classes(data: Labelled) -> Labels:
    """Returns the classes that the file lists for its label column, if the rows use no others."""
    listed = data.table.class_names.get(data.label_name or "", ())
    names = tuple(unicodedata.normalize("NFC", name.strip()) for name in listed)
    if names == tuple(map(str, range(len(names)))):  # a ClassLabel with only a number of classes
        return ()
    used = {plain(label) for labels in data.labels_by_row() for label in labels}
    return names if used <= {*map(plain, names), *NO_GOLD_LABEL} else ()


def _add_label_sets(data: Labelled, label: list[int], columns: Columns, needs_labels: bool) -> None:
    table = data.table
    data.label_name = ",".join(table.header[column] for column in label)
    try:
        if len(label) > 1:
            sets, data.names = label_sets.from_columns(table, label)
        else:
            sets, data.names = label_sets.from_cells(
                table, label[0], columns.separator, columns.is_literal
            )
    except DataError as error:
        if needs_labels:
            raise
        log.warning(f"{error} {NOT_SCORED}")
        return
    if not any(sets):
        if needs_labels:
            raise DataError(f"{data.path}: no row has a label. Check {flag('label_column')}.")
        return
    data.sets = [tuple(dict.fromkeys(map(plain, labels))) for labels in sets]
    if needs_labels:
        _require_no_empty_rows(data)
    elif () in sets:
        log.info(f"{data.path}: {sets.count(()):,} rows have no label, and are scored as such.")


def _require_no_empty_rows(data: Labelled) -> None:
    for row, (texts, labels) in enumerate(zip(data.inputs(), data.labels_by_row(), strict=True)):
        if not any([*texts, *labels]):
            raise DataError(
                f"{data.place(row)}: the row has neither a text nor a label. Remove it."
            )


def from_table(
    table: Table,
    text: int | Sequence[int],
    pair: int | Sequence[int] | None,
    label: int | None,
    *,
    needs_labels: bool,
) -> Labelled:
    """Reads the given columns. If `text` or `pair` is several columns, their cells are joined."""
    labels = None if label is None else _read_labels(table, label, needs_labels)
    text_columns = _as_list(text)
    texts = _join_cells(table, text_columns)
    pairs = None if pair is None else _join_cells(table, _as_list(pair))
    if not any(texts):
        raise DataError(
            f"{table.path} has no text in its column {table.names(text_columns)}. Check the file."
        )
    if labels and not _are_usable(table, labels, needs_labels):
        labels = None
    for cells in (texts, pairs or []):
        if "" in cells:
            log.warning(
                f"{table.place(cells.index(''))}: a text is empty ({cells.count(''):,} in total). "
                "These rows are kept."
            )
    label_name = None if label is None else table.header[label]
    return Labelled(table, texts, pairs, labels, label_name=label_name)


def _as_list(columns: int | Sequence[int]) -> Sequence[int]:
    return [columns] if isinstance(columns, int) else columns


def _join_cells(table: Table, columns: Sequence[int]) -> list[str]:
    if len(columns) == 1:
        return table.cells(columns[0])
    rows = zip(*map(table.cells, columns), strict=True)
    return [" ".join(filter(None, cells)) for cells in rows]


def _read_labels(table: Table, column: int, needs_labels: bool) -> list[str] | None:
    try:
        return [unicodedata.normalize("NFC", cell) for cell in table.cells(column)]
    except DataError as error:
        if needs_labels:
            raise
        log.warning(f"{error} {NOT_SCORED}")
        return None


def _are_usable(table: Table, labels: list[str], needs_labels: bool) -> bool:
    """Returns False if labels are hidden or missing. Raises if a needed label is missing."""
    if not needs_labels and set(map(plain, labels)) in ({"-"}, {"-1"}):
        log.info(f"{table.path} hides its labels, so it is predicted but not scored.")
        return False
    if "" not in labels:
        return True
    place = table.place(labels.index(""))
    if needs_labels:
        raise DataError(
            f"{place}: the row has no label. Add one, or leave such rows out with "
            f"{flag('skip_unlabelled')}. If a row can have any number of labels, give "
            f"{flag('multi_label')}."
        )
    if any(labels):
        log.warning(f"{place}: the row has no label, so this file is not scored.")
    return False
