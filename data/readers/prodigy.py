"""Prodigy's yes-or-no questions, in which "reject" is a no and only "ignore" is no answer.

{"text": …, "label": "PRAISE", "answer": "reject"}
"""

import dataclasses
import unicodedata
from collections.abc import Sequence

from ..errors import DataError, flag
from ..io.inputs import line_of
from . import dialects
from .tables import Table, as_text

FORM = "Prodigy's answers"
Text = tuple[str, ...]


def with_answers(
    table: Table,
    texts: Sequence[int],
    label: int,
    are_sets: bool | None,
    skips: bool,
    needs_labels: bool,
) -> tuple[Table, bool | None]:
    """The table with the answers folded into its labels, and whether a row now has a set of them.

    One label becomes two classes. Several become sets if the texts were judged for each. Otherwise
    a no does not say which class is right, and the table is returned as it is.
    """
    found = [column for column in table.find(["answer"]) if column not in [*texts, label]]
    if len(found) != 1 or not all(isinstance(row[label], str | int) for row in table.rows):
        return table, are_sets
    answers = [as_text(row[found[0]]).strip().casefold() for row in table.rows]
    if "reject" not in answers or not {*answers} <= {*dialects.ANSWERS, ""}:
        return table, are_sets
    labels = [unicodedata.normalize("NFC", cell) for cell in table.cells(label)]
    names = sorted(
        {name for name, answer in zip(labels, answers, strict=True) if answer != "ignore"}
    )
    if "" in names:
        return table, are_sets
    if len(names) == 1 and not are_sets:
        return _as_two_classes(table, label, found[0], names[0], answers), False

    keys = [tuple(as_text(row[column]) for column in texts) for row in table.rows]
    judged: dict[Text, dict[str, str]] = {}  # each text's last answer for each label
    for text, name, answer in zip(keys, labels, answers, strict=True):
        judged.setdefault(text, {})[name] = answer or "accept"
    unasked = {text: [name for name in names if name not in judged[text]] for text in judged}
    if are_sets is None:
        has_several = any([*said.values()].count("accept") > 1 for said in judged.values())
        has_all = 2 * sum(map(bool, unasked.values())) < len(judged)
        if not has_several and not has_all:
            return table, None
    elif not are_sets:
        return table, False

    first_rows: dict[Text, int] = {}
    for number, (row, text) in enumerate(zip(table.rows, keys, strict=True)):
        first_rows.setdefault(text, number)
        is_ignored = "ignore" in judged[text].values()
        if unasked[text] and not is_ignored and needs_labels and not skips:
            raise DataError(
                f"{line_of(table.path, table.lines[number])}: the text has no answer for "
                f"{unasked[text][0]!r}, and texts here may have several labels. Judge it for each, "
                f"or leave such texts out with {flag('skip_unlabelled')}. For one class a text, "
                f"give {flag('multi_label', False)}."
            )
        row[label] = [name for name in names if judged[text].get(name) == "accept"]
        row[found[0]] = "ignore" if is_ignored or unasked[text] else "accept"
    table.form = FORM
    if not needs_labels:  # every row gets its prediction
        return table, True
    table.left_out["rows that joined another of the same text"] = len(keys) - len(first_rows)
    return table.where([*first_rows.values()]), True


def _as_two_classes(table: Table, label: int, answer: int, name: str, answers: list[str]) -> Table:
    classes = f"not_{name}", name
    for row, said in zip(table.rows, answers, strict=True):
        if said == "reject":
            row[label], row[answer] = classes[0], "accept"
    return dataclasses.replace(table, form=FORM, class_names={table.header[label]: classes})
