"""Finding the columns of a table that hold a classifier's texts and labels."""

from collections.abc import Sequence
from typing import NamedTuple

from ...runtime.columns import PAIR_NAMES as PAIR_NAMES
from ...runtime.columns import TEXT_NAMES as TEXT_NAMES
from ..errors import DataError, flag
from . import class_exports
from .tables import Table, key

LABEL_NAMES = ("label", "labels", "gold_label")  # preferred to all the names below
CLASS_NAMES = ("class", "category", "target", "sentiment", "topic", "intent")
SCORE_NAMES = ("score", "rating", "similarity", "quality")
OTHER_LABEL_NAMES = (*CLASS_NAMES, *SCORE_NAMES, "is_duplicate")
EXPORTED_LABEL_NAMES = ("cats", "accept", "choice", "choices")  # used by labelling tools
ALL_LABEL_NAMES = (*LABEL_NAMES, *OTHER_LABEL_NAMES, *EXPORTED_LABEL_NAMES)
EXAMPLE_ROW = 'Example row: {"text": "A lovely film.", "label": "good"}.'


class Columns(NamedTuple):
    """The user's description of a table. Columns that are not named here are found by name.

    `text`, `text_pair` and `label` may each be a comma-separated list of names.
    """

    text: str | None = None
    text_pair: str | None = None
    label: str | None = None
    all: Sequence[str] = ()  # the column names of a file that has no header
    are_sets: bool | None = False  # whether the rows are multi-label; None to detect it
    separator: str | None = None  # between the labels in one cell
    is_literal: bool = False  # read a label that looks like a list as one class
    skips: bool = False  # leave out the rows that have no label
    reserved: tuple[str, ...] = ()  # columns that are never detected as the text or the label


def text_headers(columns: Columns) -> list[str]:
    """Returns the names that identify the text column in a header."""
    if columns.text:
        return [columns.text, *columns.text.split(",")]
    return [*TEXT_NAMES, *(first for first, _ in PAIR_NAMES)]


def label_headers(columns: Columns) -> list[str]:
    """Returns the names that identify the label column in a header."""
    if columns.label:
        return [columns.label, *columns.label.split(",")]
    return [*LABEL_NAMES, *OTHER_LABEL_NAMES]


def _unreserved(names: Sequence[str], columns: Columns) -> list[str]:
    reserved = set(map(key, columns.reserved))
    return [name for name in names if key(name) not in reserved]


def find_texts(table: Table, columns: Columns) -> tuple[list[int], list[int]]:
    """Returns the columns of the first text, and those of the second if the rows are pairs."""
    text, pair = columns.text, columns.text_pair
    if not text and not pair:
        for names in PAIR_NAMES:
            if all(table.find(_unreserved([name], columns)) for name in names):
                text, pair = names
                break
    fix = (
        f"Name the text column with {flag('text_column')}, which also accepts several columns to "
        f"join. If the file has no header, give {flag('columns')}. {EXAMPLE_ROW}"
    )
    if text:
        first = table.columns(text, fix)
    else:
        first = [table.column(_usual_text_names(table, columns, pair), fix)]
    if not pair:
        return first, []
    fix = f"Name the second text column with {flag('text_pair_column')}."
    return first, table.columns(pair, fix)


def _usual_text_names(table: Table, columns: Columns, pair: str | None) -> list[str]:
    names = [name for name in _unreserved(TEXT_NAMES, columns) if key(name) != key(pair or "")]
    if not table.find(names) and table.find(_unreserved(["data"], columns)):
        return ["data"]  # early versions of doccano used this name
    return names


def find_labels(
    table: Table,
    columns: Columns,
    preferred_names: Sequence[str],
    text_columns: list[int],
    needs_labels: bool,
) -> list[int]:
    """Returns one label column, or a 0/1 column per label, or [] for a file with no labels."""
    preferred_names = _unreserved(preferred_names, columns)
    other_names = _unreserved(OTHER_LABEL_NAMES, columns)
    used_columns = [*text_columns, *table.find(columns.reserved)]
    if not columns.label:
        if needs_labels:
            return _detect_label(table, preferred_names, other_names, used_columns)
        matches = table.find(preferred_names)
        return matches if len(matches) == 1 else []

    has_all_parts = all(table.find([name]) for name in columns.label.split(","))
    if needs_labels or has_all_parts or table.find([columns.label]):
        return table.columns(columns.label, f"Rename the column, or check {flag('label_column')}.")
    if key(columns.label) not in map(key, ALL_LABEL_NAMES):
        return []
    # The training file used one of the known names, and this file may use another.
    matches = table.find(preferred_names) or table.find(other_names)
    return matches if len(matches) == 1 and matches[0] not in used_columns else []


def _detect_label(
    table: Table, preferred_names: list[str], other_names: list[str], used_columns: list[int]
) -> list[int]:
    names = preferred_names if table.find(preferred_names) else preferred_names + other_names
    if not table.find(names) and (
        control := class_exports.find_studio_control(table, used_columns)
    ):
        return control
    label = table.column(
        names,
        f"Name the label column with {flag('label_column')}, which also accepts a comma-separated "
        f"list of 0/1 columns. {EXAMPLE_ROW}",
    )
    # If the column is named "label", only a column with another known name can compete with it.
    is_named_label = label in table.find(LABEL_NAMES)
    suspects = table.find(ALL_LABEL_NAMES) if is_named_label else range(len(table.header))
    if rivals := class_exports.find_studio_rivals(table, label, used_columns, suspects):
        raise DataError(
            f"{table.path} is a Label Studio export in which {table.names([label, *rivals])} could "
            "each be the annotation, or a column that was imported with the texts. Name the column "
            f"to train on with {flag('label_column')}."
        )
    return [label]
