"""Texts with classes, as labelling tools export them. Each becomes a column of labels.

spaCy          {"text": …, "cats": {"praise": 1.0, "fault": 0.0}}
Prodigy        {"text": …, "accept": ["praise"], "answer": "accept"}
Label Studio   {"data": {"text": …}, "annotations": [{"result": [{"value": {"choices": […]}}]}]}

doccano, and Label Studio's JSON-MIN and CSV, have such a column already.
"""

import collections
import dataclasses
from collections.abc import Collection, Sequence
from typing import Any

from ..errors import DataError, flag
from ..io.inputs import line_of
from . import dialects, tables
from .tables import Table, as_text

STUDIOS_OWN = "id annotator annotation_id created_at updated_at lead_time agreement"
CONTROLS = ("choices", "rating", "number")  # of Label Studio, that label a whole text


def with_labels(
    table: Table, usual: Sequence[str], given: str | None, needs_labels: bool
) -> tuple[Table, Sequence[str]]:
    """The table, and the names that its label's column may have if none is `given`."""
    if (column := dialects.annotations_column(table)) is not None:
        return _of_studio(table, column)
    for column in table.find(["cats"]) if tables.key(given or "cats") == "cats" else ():
        if any(isinstance(cell, dict | list) for cell in table.parse(column)):
            _of_cats(table, column, needs_labels)
            return table, ["cats", *usual]
    for column in table.find(["accept"]):
        if any(isinstance(cell, list) for cell in table.parse(column)):
            table.form = "Prodigy's choices"
            return table, ["accept", *usual]
    return table, usual


def studios_control(table: Table, texts: Collection[int]) -> list[int]:
    """JSON-MIN and CSV name the label after the project's own control. It is the column left."""
    left = {*range(len(table.header))} - {*texts, *table.find(STUDIOS_OWN.split())}
    return [*left] if len(left) == 1 and table.find(["annotation_id", "annotator"]) else []


def studios_rivals(
    table: Table, label: int, taken: Collection[int], suspects: Collection[int]
) -> list[int]:
    """The other columns of a JSON-MIN or CSV export that may be the annotation, and not `label`.

    These exports mix the imported columns with the controls. JSON-MIN writes the controls between
    `id` and `annotator`. A CSV's columns may be sorted, so any of the `suspects` may be one.
    """
    if table.form or not (annotation := table.find(["annotation_id"])):
        return []
    candidates = {*range(len(table.header))} - {*taken, *table.find(STUDIOS_OWN.split())}
    starts, ends = table.find(["id"]), table.find(["annotator"])
    if starts and ends and min(taken) < starts[0] < ends[0]:
        controls = candidates & {*range(starts[0], ends[0])}
        if label not in controls and controls:
            return sorted(controls)
        candidates = controls or candidates

    def could_be_control(column: int) -> bool:
        cells = [(as_text(row[column]), as_text(row[annotation[0]])) for row in table.rows]
        values = [cell for cell, _ in cells if cell]
        is_imported = any(cell and not annotated for cell, annotated in cells)
        return not is_imported and 1 < len(set(values)) <= len(values) / 2

    return [
        column for column in suspects if column in candidates - {label} and could_be_control(column)
    ]


def _of_cats(table: Table, column: int, needs_labels: bool) -> None:
    table.form = "spaCy's form"
    objects = [row[column] for row in table.rows if isinstance(row[column], dict)]
    is_binary = len({name for cats in objects for name in cats}) == 1
    # Of exclusive classes, a 1 says that the others are 0. Otherwise a missing one is unknown.
    are_exclusive = all([*cats.values()].count(1) == 1 for cats in objects if cats)
    denied = {name for cats in objects for name, value in cats.items() if value == 0}
    for line, row in zip(table.lines, table.rows, strict=True):
        if not isinstance(cats := row[column], dict):
            continue
        unjudged = sorted(name for name in denied if cats.get(name) is None)
        if unjudged and cats and needs_labels and not are_exclusive:
            raise DataError(
                f"{line_of(table.path, line)}: its cats have no value for {unjudged[0]!r}, which "
                "other rows give as 0, so it may not have been judged. Give it 1 or 0, or remove "
                "the row."
            )
        odd = [name for name, value in cats.items() if value not in (0, 1, None)]
        if odd and needs_labels:
            raise DataError(
                f"{line_of(table.path, line)}: its {odd[0]!r} is {cats[odd[0]]!r:.30}. Give each "
                f"of the cats 1 or 0, or name another column with {flag('label_column')}."
            )
        chosen = [name for name, value in cats.items() if value]
        row[column] = None if odd else len(chosen) if is_binary and cats else chosen


def _of_studio(table: Table, column: int) -> tuple[Table, list[str]]:
    """In the form of its JSON-MIN: the task's data, and a column for each control."""
    notes, controls, rows = collections.Counter[str](), dict[str, None](), []
    datas = table.parse(table.column(["data"], "Export it as JSON."))
    for number, (line, row) in enumerate(zip(table.lines, table.rows, strict=True), 1):
        results = dialects.results_of(row[column], notes, line_of(table.path, line))
        labels: dict[str, Any] = {
            str(result.get("from_name", "label")): value[kind]
            for result in results or ()
            for kind in CONTROLS
            if kind in (value := result["value"]) and "start" not in value
        }
        controls |= dict.fromkeys(labels)
        data = datas[number - 1] if isinstance(datas[number - 1], dict) else {}
        rows.append((data, labels, None if results is None else number))
    if not controls:
        raise DataError(
            f"{table.path} is Label Studio's, but has no choices or ratings of whole texts. If it "
            "has entities, it is for NER."
        )
    dialects.warn_of_twice(table, notes)
    keys = [*{key: None for data, *_ in rows for key in data if key not in controls}]
    keys = [
        name for name in keys if tables.key(name) != "id"
    ]  # which would be taken for the task's
    flat = [[*map(data.get, keys), *map(labels.get, controls), n] for data, labels, n in rows]
    header = [*keys, *controls, "annotation_id"]
    table = dataclasses.replace(table, header=header, rows=flat, form="Label Studio's JSON")
    return table, [*controls]
