"""Which columns of a table hold a classifier's texts and its labels."""

from collections.abc import Sequence
from typing import NamedTuple

from ..errors import DataError, flag
from . import class_exports
from .tables import Table, key

TEXT_NAMES = (
    "text",
    "sentence",
    "review",
    "comment",
    "content",
    "tweet",
    "message",
    "document",
    "body",
    "question",
)
PAIR_NAMES = [
    ("sentence1", "sentence2"),
    ("text1", "text2"),
    ("text_a", "text_b"),
    ("sentence_a", "sentence_b"),
    ("text", "text_pair"),
    ("premise", "hypothesis"),
    ("question1", "question2"),
    ("#1 String", "#2 String"),
    ("question", "sentence"),
    ("question", "passage"),
    ("query", "passage"),
]
LABEL_NAMES = ("label", "labels", "gold_label")  # these win over the other names
CLASS_NAMES = ("class", "category", "target", "sentiment", "topic", "intent")
SCORE_NAMES = ("score", "rating", "similarity", "quality")
OTHER_LABEL_NAMES = (*CLASS_NAMES, *SCORE_NAMES, "is_duplicate")
EXPORTED_LABEL_NAMES = ("cats", "accept", "choice", "choices")  # in labelling tools' files
ROW = 'A row is such as {"text": "A lovely film.", "label": "good"}.'


class Columns(NamedTuple):
    """The names that the user gave. The others are looked for among the usual ones.

    Each of the first three may be several names, with commas between.
    """

    text: str | None = None
    text_pair: str | None = None
    label: str | None = None
    all: Sequence[str] = ()  # of a file that has no header
    are_sets: bool | None = False  # a row has any number of labels. None: if the file shows it.
    separator: str | None = None  # between those
    is_literal: bool = False  # a label that looks like a list is one class
    skips: bool = False  # the rows with no label
    reserved: tuple[str, ...] = ()  # columns that are never detected as the text or the label


def text_headers(columns: Columns) -> list[str]:
    """The names by which the header's text column is recognized."""
    if columns.text:
        return [columns.text, *columns.text.split(",")]
    return [*TEXT_NAMES, *(first for first, _ in PAIR_NAMES)]


def label_headers(columns: Columns) -> list[str]:
    """The names by which the header's label column is recognized."""
    if columns.label:
        return [columns.label, *columns.label.split(",")]
    return [*LABEL_NAMES, *OTHER_LABEL_NAMES]


def _unreserved(names: Sequence[str], columns: Columns) -> list[str]:
    reserved = set(map(key, columns.reserved))
    return [name for name in names if key(name) not in reserved]


def find_texts(table: Table, columns: Columns) -> tuple[list[int], list[int]]:
    """The columns of the first text, and those of the second if the rows are pairs."""
    text, pair = columns.text, columns.text_pair
    if not text and not pair:
        for names in PAIR_NAMES:
            if all(table.find(_unreserved([name], columns)) for name in names):
                text, pair = names
                break
    fix = (
        f"Name the text's with {flag('text_column')}, or several to join. With no header, give "
        f"{flag('columns')}. {ROW}"
    )
    usual = [name for name in _unreserved(TEXT_NAMES, columns) if key(name) != key(pair or "")]
    if not table.find(usual) and table.find(_unreserved(["data"], columns)):  # as in early doccano
        usual = ["data"]
    first = table.columns(text, fix) if text else [table.column(usual, fix)]
    if not pair:
        return first, []
    return first, table.columns(pair, f"Name the second text's with {flag('text_pair_column')}.")


def find_labels(
    table: Table, columns: Columns, preferred: Sequence[str], texts: list[int], needs_labels: bool
) -> list[int]:
    """One label column, a 0/1 column for each label, or none if the file needs no labels.

    The `preferred` names win over the other known ones.
    """
    preferred, others = _unreserved(preferred, columns), _unreserved(OTHER_LABEL_NAMES, columns)
    taken = [*texts, *table.find(columns.reserved)]
    known = [*LABEL_NAMES, *OTHER_LABEL_NAMES, *EXPORTED_LABEL_NAMES]
    if given := columns.label:
        is_there = table.find([given]) or all(table.find([name]) for name in given.split(","))
        if is_there or needs_labels:
            return table.columns(given, "Make the names agree.")
        if key(given) not in map(key, known):
            return []
        # The training file had one of the known names, and this file may have another.
        found = table.find(preferred) or table.find(others)
        return found if len(found) == 1 and found[0] not in taken else []
    if not needs_labels:
        found = table.find(preferred)
        return found if len(found) == 1 else []

    names = preferred if table.find(preferred) else [*preferred, *others]
    if not table.find(names) and (control := class_exports.studios_control(table, taken)):
        return control
    label = table.column(
        names,
        f"Name the label's with {flag('label_column')}, or a 0/1 column for each, with commas "
        f"between. {ROW}",
    )
    # Beside a column that is called "label", only another known name raises a doubt.
    suspects = table.find(known) if label in table.find(LABEL_NAMES) else range(len(table.header))
    if rivals := class_exports.studios_rivals(table, label, taken, suspects):
        raise DataError(
            f"{table.path} is Label Studio's export, in which {table.names([label, *rivals])} "
            "could each be the annotation, or have been imported with the texts. Name the one to "
            f"learn with {flag('label_column')}."
        )
    return [label]
