"""Converting the classes in a labelling tool's export to a plain label column.

spaCy            {"text": …, "cats": {"praise": 1.0, "fault": 0.0}}
Prodigy          {"text": …, "accept": ["praise"], "answer": "accept"}
Prodigy, binary  {"text": …, "label": "praise", "answer": "reject"}
Label Studio     {"data": {"text": …}, "annotations": [{"result": [{"value": {"choices": […]}}]}]}

doccano's exports, and Label Studio's JSON-MIN and CSV exports, already have a label column.
"""

import dataclasses
import unicodedata
from collections.abc import Collection, Sequence
from typing import Any

from ..errors import DataError, flag
from . import labelling_tools
from .tables import Table, key
from .values import as_text

STUDIO_METADATA = (
    *("id", "annotator", "annotation_id"),
    *("created_at", "updated_at", "lead_time", "agreement"),
)
# A control is an input field in Label Studio. These types of control label a whole text.
STUDIO_CONTROLS = ("choices", "rating", "number")
PRODIGY_BINARY = "Prodigy's answers"
Text = tuple[str, ...]  # the cells of a row's text columns
Answers = dict[str, str]  # the last answer that a text received for each label


def with_label_column(
    table: Table, usual_names: Sequence[str], user_name: str | None, needs_labels: bool
) -> tuple[Table, Sequence[str]]:
    """Returns the converted table, and the names under which to look for its label column."""
    if (column := labelling_tools.annotations_column(table)) is not None:
        return _flatten_studio_tasks(table, column)
    if key(user_name or "cats") == "cats":
        for column in table.find(["cats"]):
            if any(isinstance(cell, dict | list) for cell in table.parse(column)):
                _convert_spacy_cats(table, column, needs_labels)
                return table, ["cats", *usual_names]
    for column in table.find(["accept"]):
        if any(isinstance(cell, list) for cell in table.parse(column)):
            table.form = "Prodigy's choices"
            return table, ["accept", *usual_names]
    return table, usual_names


def _convert_spacy_cats(table: Table, column: int, needs_labels: bool) -> None:
    """Replaces each dict with a list of its true labels, or with 0 or 1 if there is one label."""
    table.form = "spaCy's format"
    cats_by_row = {
        row: cells[column]
        for row, cells in enumerate(table.rows)
        if isinstance(cells[column], dict)
    }
    if needs_labels:
        _require_valid_cats(table, cats_by_row)
    is_binary = len(set().union(*cats_by_row.values())) == 1
    for row, cats in cats_by_row.items():
        labels = [name for name, value in cats.items() if value]
        if _invalid_cats(cats):
            table.rows[row][column] = None
        elif is_binary and cats:
            table.rows[row][column] = len(labels)
        else:
            table.rows[row][column] = labels


def _invalid_cats(cats: dict[str, Any]) -> list[str]:
    return [name for name, value in cats.items() if value not in (0, 1, None)]


def _require_valid_cats(table: Table, cats_by_row: dict[int, dict[str, Any]]) -> None:
    all_cats = [cats for cats in cats_by_row.values() if cats]
    # If the classes are exclusive, a 1 implies that the others are 0. If not, they are unknown.
    are_exclusive = all(list(cats.values()).count(1) == 1 for cats in all_cats)
    negated_names = {name for cats in all_cats for name, value in cats.items() if value == 0}
    for row, cats in cats_by_row.items():
        missing = sorted(name for name in negated_names if cats.get(name) is None)
        if missing and cats and not are_exclusive:
            raise DataError(
                f"{table.place(row)}: cats has no value for {missing[0]!r}. Other rows set it to "
                "0, so this row may not have been annotated for it. Set it to 1 or 0, or remove "
                "the row."
            )
        if invalid := _invalid_cats(cats):
            raise DataError(
                f"{table.place(row)}: {invalid[0]!r} is {cats[invalid[0]]!r:.30}. Set each value "
                f"in cats to 1 or 0, or name another column with {flag('label_column')}."
            )


def _flatten_studio_tasks(table: Table, column: int) -> tuple[Table, list[str]]:
    """Converts Label Studio's full JSON to columns: the tasks' data, and one for each control."""
    data_cells = table.parse(table.column(["data"], "Export the project as JSON."))
    task_data = [cell if isinstance(cell, dict) else {} for cell in data_cells]
    all_results = labelling_tools.annotation_results(table, column)
    task_labels = [_labels_by_control(results or []) for results in all_results]
    controls = _all_keys(task_labels)
    if not controls:
        raise DataError(
            f"{table.path} is a Label Studio export with no choices or ratings of whole texts. If "
            "it has entities, use it for NER."
        )
    # An imported "id" is dropped, because it would be mistaken for the task's id.
    fields = [name for name in _all_keys(task_data) if name not in controls and key(name) != "id"]
    rows = []
    for row, (data, labels) in enumerate(zip(task_data, task_labels, strict=True)):
        annotation_id = None if all_results[row] is None else row + 1
        rows.append([*map(data.get, fields), *map(labels.get, controls), annotation_id])
    header = [*fields, *controls, "annotation_id"]
    table = dataclasses.replace(table, header=header, rows=rows, form="Label Studio's JSON")
    return table, controls


def _labels_by_control(results: labelling_tools.Results) -> dict[str, Any]:
    labels = {}
    for result in results:
        value = result["value"]
        for control_type in STUDIO_CONTROLS:
            if control_type in value and "start" not in value:  # "start" marks a span's label
                labels[str(result.get("from_name", "label"))] = value[control_type]
    return labels


def _all_keys(objects: list[dict[str, Any]]) -> list[str]:
    return list(dict.fromkeys(name for fields in objects for name in fields))


def _other_studio_columns(table: Table, used_columns: Collection[int]) -> set[int]:
    return set(range(len(table.header))) - {*used_columns, *table.find(STUDIO_METADATA)}


def find_studio_control(table: Table, used_columns: Collection[int]) -> list[int]:
    """Returns the label column of a JSON-MIN or CSV export, if only one column is left for it.

    That column is named after the project's control, so it can have any name.
    """
    columns = _other_studio_columns(table, used_columns)
    is_export = table.find(["annotation_id", "annotator"])
    return list(columns) if is_export and len(columns) == 1 else []


def find_studio_rivals(
    table: Table, label: int, used_columns: Collection[int], suspects: Collection[int]
) -> list[int]:
    """Returns the columns other than `label` that could be a JSON-MIN or CSV export's annotation.

    These exports mix imported columns with controls. JSON-MIN writes the controls between `id` and
    `annotator`. A CSV export may sort its columns, so any of the `suspects` could be a control.
    """
    annotation_ids = table.find(["annotation_id"])
    if table.form or not annotation_ids:
        return []
    candidates = _other_studio_columns(table, used_columns)
    ids, annotators = table.find(["id"]), table.find(["annotator"])
    if ids and annotators and min(used_columns) < ids[0] < annotators[0]:
        controls = candidates & set(range(ids[0], annotators[0]))
        if controls and label not in controls:
            return sorted(controls)
        candidates = controls or candidates
    candidates.discard(label)
    return [
        column
        for column in suspects
        if column in candidates and _could_be_control(table, column, annotation_ids[0])
    ]


def _could_be_control(table: Table, column: int, annotation_id: int) -> bool:
    """A control is filled only in annotated rows, and has a few values that repeat."""
    filled_rows = [row for row in table.rows if as_text(row[column])]
    distinct_values = {as_text(row[column]) for row in filled_rows}
    are_annotated = all(as_text(row[annotation_id]) for row in filled_rows)
    return are_annotated and 1 < len(distinct_values) <= len(filled_rows) / 2


def apply_binary_answers(
    table: Table,
    text_columns: Sequence[int],
    label: int,
    *,
    multi_label: bool | None,
    skip_unlabelled: bool,
    needs_labels: bool,
) -> tuple[Table, bool | None]:
    """Folds Prodigy's yes-or-no answers into the labels. "reject" means no, and "ignore" unknown.

    Questions about one label become two classes. Questions about several labels become multi-label
    rows, if each text was asked about each label. Otherwise a no does not identify the right class,
    so the table is unchanged.

    Returns the table, and `multi_label` as far as the answers determine it.
    """
    answer_column = _binary_answer_column(table, text_columns, label)
    if answer_column is None:
        return table, multi_label
    answers = labelling_tools.read_answers(table, answer_column)
    labels = [unicodedata.normalize("NFC", cell) for cell in table.cells(label)]
    names = sorted({labels[row] for row, answer in enumerate(answers) if answer != "ignore"})
    if "" in names:
        return table, multi_label
    if len(names) == 1 and not multi_label:
        return _as_two_classes(table, label, answer_column, names[0], answers), False

    texts = [tuple(as_text(row[column]) for column in text_columns) for row in table.rows]
    answers_by_text: dict[Text, Answers] = {}
    for text, name, answer in zip(texts, labels, answers, strict=True):
        answers_by_text.setdefault(text, {})[name] = answer or "accept"
    if multi_label is False or not (multi_label or _looks_multi_label(answers_by_text, names)):
        return table, multi_label

    row_answers = [answers_by_text[text] for text in texts]
    if needs_labels and not skip_unlabelled:
        _require_all_answers(table, row_answers, names)
    _store_label_sets(table, label, answer_column, row_answers, names)
    # A file to predict keeps all its rows, so that each row gets a prediction.
    return (_one_row_per_text(table, texts) if needs_labels else table), True


def _binary_answer_column(table: Table, text_columns: Sequence[int], label: int) -> int | None:
    """Returns the column of Prodigy's answers, if each row has one label and any is rejected."""
    columns = [column for column in table.find(["answer"]) if column not in [*text_columns, label]]
    if len(columns) != 1 or not all(isinstance(row[label], str | int) for row in table.rows):
        return None
    answers = set(labelling_tools.read_answers(table, columns[0])) - {""}
    is_binary = "reject" in answers and answers <= labelling_tools.PRODIGY_ANSWERS
    return columns[0] if is_binary else None


def _as_two_classes(
    table: Table, label: int, answer_column: int, name: str, answers: list[str]
) -> Table:
    negative = f"not_{name}"
    for row, answer in zip(table.rows, answers, strict=True):
        if answer == "reject":
            row[label], row[answer_column] = negative, "accept"
    class_names = {table.header[label]: (negative, name)}
    return dataclasses.replace(table, form=PRODIGY_BINARY, class_names=class_names)


def _looks_multi_label(answers_by_text: dict[Text, Answers], names: list[str]) -> bool:
    """Returns whether a text has several accepted labels, or most texts were asked about all."""
    all_answers = answers_by_text.values()
    if any(list(answers.values()).count("accept") > 1 for answers in all_answers):
        return True
    complete_count = sum(answers.keys() >= set(names) for answers in all_answers)
    return 2 * complete_count > len(all_answers)


def _require_all_answers(table: Table, row_answers: list[Answers], names: list[str]) -> None:
    for row, answers in enumerate(row_answers):
        missing = [name for name in names if name not in answers]
        if missing and "ignore" not in answers.values():
            raise DataError(
                f"{table.place(row)}: the text has no answer for {missing[0]!r}, and this file "
                "allows several labels per text. Annotate the text for every label, or leave such "
                f"texts out with {flag('skip_unlabelled')}. For one class per text, give "
                f"{flag('multi_label', False)}."
            )


def _store_label_sets(
    table: Table, label: int, answer_column: int, row_answers: list[Answers], names: list[str]
) -> None:
    """Stores each text's accepted labels, and marks the texts that lack an answer as ignored."""
    for row, answers in zip(table.rows, row_answers, strict=True):
        is_complete = answers.keys() >= set(names) and "ignore" not in answers.values()
        row[label] = [name for name in names if answers.get(name) == "accept"]
        row[answer_column] = "accept" if is_complete else "ignore"
    table.form = PRODIGY_BINARY


def _one_row_per_text(table: Table, texts: list[Text]) -> Table:
    first_rows: dict[Text, int] = {}
    for row, text in enumerate(texts):
        first_rows.setdefault(text, row)
    table.left_out["rows merged into another row of the same text"] = len(texts) - len(first_rows)
    return table.where(list(first_rows.values()))
