"""Checks for ambiguous labels. Each error names the flag that resolves the ambiguity."""

import collections
import dataclasses
import logging
import math
import re
import unicodedata
from collections.abc import Callable, Collection

from ..errors import DataError, flag
from . import class_exports, labelling_tools
from .labelled_data import NO_GOLD_LABEL, Labelled, plain
from .values import NUMBER

log = logging.getLogger("bertkit")
# For each character that may join labels: must any part be a class to indicate that, or all parts?
JOINERS: dict[str, Callable[..., bool]] = dict.fromkeys("#|;", any) | dict.fromkeys(",+/&", all)
# For each value of --decimal_mark: the decimal mark and the thousands separator.
NUMBER_MARKS = {"point": (".", ","), "comma": (",", ".")}
DIGITS_AND_MARKS = re.compile(r"[-+]?[\d.,]+")
ID_LIST = re.compile(r"(0|[1-9]\d{0,3})(,(0|[1-9]\d{0,3}))*")
NUMBER_LIST = re.compile(r"\[ *(-?[\d.]+|nan|None|null)([\s,]+(-?[\d.]+|nan|None|null))+ *\]")
TONE_BEFORE_VOWELS = re.compile(r"([\u0300\u0301\u0303\u0309\u0323])([aeiouy\u0302\u0306\u031b]+)")
LOOKALIKES = str.maketrans("ðʼ’‘‐–—", "đ'''---")
MISSING_NUMBER = re.compile(r"(?i)nan|-?inf(inity)?|n/?a|null|#[\w/]+[!?]?")


def _distinct_single_labels(data: Labelled) -> list[str]:
    return list(dict.fromkeys(data.labels or []))


def _distinct_labels(data: Labelled) -> list[str]:
    """Returns the labels in order of first use, including those of multi-label rows."""
    return list(dict.fromkeys(label for labels in data.labels_by_row() for label in labels))


def _first_place(data: Labelled, label: str) -> str:
    return data.place(
        next(row for row, labels in enumerate(data.labels_by_row()) if label in labels)
    )


def _label_error(data: Labelled, label: str, problem: str) -> DataError:
    return DataError(f"{_first_place(data, label)}: the label {label[:40]!r} {problem}")


def _could_group_thousands(label: str, mark: str) -> bool:
    return bool(re.fullmatch(rf"[-+]?[1-9]\d{{0,2}}(\{mark}\d{{3}})+([^\d{mark}]\d+)?", label))


def with_decimal_mark(data: Labelled, name: str) -> Labelled:
    """Rewrites numbers with a decimal point and no thousands separator: 1.234,5 → 1234.5"""
    decimal, thousands = NUMBER_MARKS[name]
    rewritten = {}
    for label in _distinct_single_labels(data):
        number = label.replace(thousands, "") if _could_group_thousands(label, thousands) else label
        if not DIGITS_AND_MARKS.fullmatch(number):
            continue
        if thousands in number:
            raise _label_error(data, label, f"is not a number with a decimal {name}. Correct it.")
        rewritten[label] = number.replace(decimal, ".")
    labels = data.labels and [rewritten.get(label, label) for label in data.labels]
    return dataclasses.replace(data, labels=labels)


def require_clear_numbers(data: Labelled) -> None:
    """Raises at 1,000, which could be one or a thousand, and at 1.000 among labels like 500."""
    labels = _distinct_single_labels(data)
    has_hundreds = any(re.fullmatch(r"[-+]?[1-9]\d\d", label) for label in labels)
    # Locales that separate columns with semicolons use a decimal comma.
    usual_mark = "," if data.table.separator == ";" else "."
    for mark, name, other_name in ((",", "comma", "point"), (".", "point", "comma")):
        if mark == usual_mark and not has_hundreds:
            continue
        marked = [label for label in labels if mark in label and DIGITS_AND_MARKS.fullmatch(label)]
        if marked and all(_could_group_thousands(label, mark) for label in marked):
            raise _label_error(
                data,
                marked[0],
                f"has a {name} that may mark decimals or thousands. Give "
                f"{flag('decimal_mark', name)} for decimals, or "
                f"{flag('decimal_mark', other_name)} for thousands.",
            )


def require_no_id_lists(data: Labelled) -> None:
    """Raises at a label such as 0,1, which could be a score or the classes 0 and 1."""
    labels = _distinct_single_labels(data)
    lists = [label for label in labels if "," in label]
    if not lists or not all(map(ID_LIST.fullmatch, labels)):
        return
    single_ids = {int(label) for label in labels if "," not in label}
    id_lists = [list(map(int, label.split(","))) for label in lists]
    if _could_be_class_ids(id_lists, single_ids):
        raise _label_error(
            data,
            lists[0],
            "could be a decimal score, or a list of class numbers. For scores, give "
            f"{flag('decimal_mark', 'comma')}. For several labels per row, give "
            f"{flag('label_separator', ',')} (a comma). To read each list as one class, give "
            f"{flag('literal_labels')}.",
        )


def _could_be_class_ids(id_lists: list[list[int]], single_ids: set[int]) -> bool:
    if any(len(ids) > 2 for ids in id_lists):
        return True
    if not single_ids or any(first == second for first, second in id_lists):
        return False
    if all(second == 5 for _, second in id_lists):  # ratings in half stars, such as 3,5
        return False
    all_ids = single_ids.union(*id_lists)
    return all_ids == single_ids or max(all_ids) <= len(all_ids) + 1  # class ids are consecutive


def require_single_labels(data: Labelled) -> None:
    """Raises at a label that looks like several labels.

    For example, food#price is suspicious if food is also a class, or if price#food also occurs.
    """
    labels = _distinct_labels(data)
    if number_list := next(filter(NUMBER_LIST.fullmatch, labels), None):
        raise _label_error(
            data,
            number_list,
            f"looks like a list. For several labels per row, give {flag('multi_label')}. If it is "
            f"one class, give {flag('literal_labels')}.",
        )
    classes = set(map(_strip_list_syntax, labels))
    for joiner, any_or_all in JOINERS.items():
        first_orders: dict[frozenset[str], list[str]] = {}
        for label in labels:
            parts = [part for part in map(_strip_list_syntax, label.split(joiner)) if part]
            if len(parts) < 2:
                continue
            is_reordered = first_orders.setdefault(frozenset(parts), parts) != parts
            if is_reordered or any_or_all(part in classes for part in parts):
                raise _label_error(
                    data,
                    label,
                    f"looks like several labels joined by {joiner!r}. If it is, give "
                    f"{flag('label_separator', joiner)}. If it is one class, give "
                    f"{flag('literal_labels')}.",
                )


def _strip_list_syntax(label: str) -> str:
    return label.strip(" []{}()'\"").casefold()  # pandas writes a list as ['food', 'price']


def require_no_gaps(data: Labelled) -> None:
    """Raises if numeric labels include a placeholder for a missing value, like NaN or #DIV/0!"""
    words = [label for label in _distinct_single_labels(data) if not NUMBER.fullmatch(label)]
    if words and all(map(MISSING_NUMBER.fullmatch, words)):
        raise DataError(
            f"{_first_place(data, words[0])}: the row has no label, only {words[0]}. Add a label, "
            f"or remove the row. If {words[0]} is a class, give {flag('literal_labels')}."
        )


def require_no_total(data: Labelled, fewest: int = 2) -> None:
    """Raises if the first or last row looks like a spreadsheet's row of totals.

    The last row counts as a total only if it sums at least `fewest` non-zero labels.
    """
    labels = data.labels or []
    last_row = len(labels) - 1
    numeric_rows = [row for row, label in enumerate(labels) if NUMBER.fullmatch(label)]
    if numeric_rows == [last_row] and len(labels) > 4 and plain(labels[-1]) != "-1":
        raise _total_error(data, last_row, "the only label that is a number")
    if not labels or len(numeric_rows) < len(labels):
        return
    values = [float(label.replace(",", ".")) for label in labels]
    if all(map(float.is_integer, values)):
        fewest = max(fewest, 4)  # among a few class ids, one is often the sum of the others
    for row, min_count in ((last_row, fewest), (0, 4)):
        if evidence := _total_evidence(values[row], values[:row] + values[row + 1 :], min_count):
            raise _total_error(data, row, evidence)


def _total_evidence(value: float, others: list[float], min_count: int) -> str | None:
    """Returns how `value` summarizes the other values, or None if it does not."""
    count, total = sum(map(bool, others)), sum(others)
    if count < min_count or value in others:
        return None
    # If the sheet has subtotals, the other rows add up to twice the total.
    totals = [total, total / 2] if count > 8 else [total]
    # The tolerance allows for a sheet that shows rounded numbers.
    is_sum = any(math.isclose(value, candidate, rel_tol=0.005) for candidate in totals)
    if is_sum and abs(value) > max(map(abs, others)):
        return "the sum of the other labels"
    if count > 8 and math.isclose(value, total / len(others), rel_tol=1e-6):
        return "the mean of the other labels"
    return None


def _total_error(data: Labelled, row: int, evidence: str) -> DataError:
    return DataError(
        f"{data.place(row)}: this looks like a row of totals, because "
        f"{data.labels_by_row()[row][0]} is "
        f"{evidence}. Remove the row. If it is an example, give {flag('literal_labels')}."
    )


def require_no_header(data: Labelled) -> None:
    """Raises if a file read with --columns starts with a header, in any language.

    The evidence is that no other row has the first row's label.
    """
    if data.table.has_header:
        return
    label_rows = data.labels_by_row()
    if len(label_rows) < 2 or len(label_rows[0]) != 1:
        return
    (first,) = label_rows[0]
    counts = collections.Counter(label for labels in label_rows for label in labels)
    if counts[first] > 1 or NUMBER.fullmatch(first):
        return
    others_are_numbers = all(NUMBER.fullmatch(label) for label in counts if label != first)
    unique_labels_are_rare = 10 * list(counts.values()).count(1) <= len(data)
    if others_are_numbers or unique_labels_are_rare:
        raise DataError(
            f"{data.place(0)}: only this row has the label {first[:40]!r}, so it looks like a "
            f"header. Remove {flag('columns')}, and give the header's names as "
            f"{flag('text_column')} and {flag('label_column')}. If the row is an example, give "
            f"{flag('literal_labels')}."
        )


def _spelling_key(label: str) -> str:
    """Returns the same key for labels that look alike, such as Văn hóa and Văn hoá."""
    letters = unicodedata.normalize("NFKD", label).casefold().translate(LOOKALIKES)
    visible = "".join(letter for letter in letters if unicodedata.category(letter) != "Cf")
    return TONE_BEFORE_VOWELS.sub(r"\2\1", " ".join(visible.split())).rstrip(".")


def require_one_spelling(data: Labelled) -> None:
    """Raises if two labels look like different spellings of one class."""
    spellings: dict[str, str] = {}
    for label in _distinct_labels(data):
        first_spelling = spellings.setdefault(_spelling_key(label), label)
        if first_spelling.casefold() != label.casefold():  # `class_names` checks the case
            raise _label_error(
                data,
                label,
                f"is nearly the same as {first_spelling[:40]!r}. Use one spelling for each class. "
                f"If these are two classes, give {flag('literal_labels')}.",
            )


def without_unlabelled_end(data: Labelled, skips: bool | None, needs_labels: bool) -> Labelled:
    """Handles a long run of rows with no labels at the end of multi-label data.

    Those rows have probably not been annotated yet. `skips` is --skip_unlabelled.
    """
    if skips is False or data.table.form == class_exports.PRODIGY_BINARY:  # every row has an answer
        return data
    count = labelling_tools.count_unlabelled_tail([bool(labels) for labels in data.sets or ()])
    if not count:
        return data
    line = data.table.lines[-count]
    error = labelling_tools.unlabelled_tail_error(data.path, line, count, "label")
    if not needs_labels:
        log.warning(f"{error} Otherwise this file is predicted but not scored.")
        return dataclasses.replace(data, sets=None)
    if not skips:
        raise error
    log.info(f"{data.path}: the last {count:,} rows have no label, and are left out.")
    return data.where(range(len(data) - count))


def without_unlabelled(
    data: Labelled, classes: Collection[str] | None = None, skips: bool | None = None
) -> Labelled:
    """Drops the rows that have no gold label, which SNLI marks with - and Hugging Face with -1.

    `classes` are the model's classes, or None for a training set. `skips` is --skip_unlabelled.
    """
    if skips is False:
        return data
    labels = [plain(label) for label in data.labels or []]
    for marker in NO_GOLD_LABEL:
        if marker not in labels or not _means_no_label(marker, labels, classes, bool(skips)):
            continue
        if classes is None and not skips:
            _require_rare(data, labels, marker)
        if kept := [row for row, label in enumerate(labels) if label != marker]:
            log.warning(
                f"{data.path}: {len(data) - len(kept):,} rows with the label {marker!r} have no "
                f"gold label, and are left out. If it is a class, give {flag('literal_labels')}."
            )
            return data.where(kept)
    return data


def _means_no_label(
    marker: str, labels: list[str], classes: Collection[str] | None, skip_unlabelled: bool
) -> bool:
    """Returns whether - or -1 marks a missing label. Among +/- or -1/0/1, it is a class."""
    others = set(labels) - {marker} if classes is None else set(classes)
    if len(others) < 2:
        return False
    if skip_unlabelled:
        return True
    if marker == "-":
        return not any(set(label) <= {"+", "-"} for label in others)
    if classes is None:
        return len(others) > 2 and others == set(map(str, range(len(others))))
    return len(others) > 2 and marker not in others


def _require_rare(data: Labelled, labels: list[str], marker: str) -> None:
    """Raises if the marker is more than half as common as the average class."""
    count, class_count = labels.count(marker), len(set(labels)) - 1
    if count > 1 and 2 * count * class_count > len(labels) - count:
        raise DataError(
            f"{data.place(labels.index(marker))}: {count:,} of {len(data):,} rows have the label "
            f"{marker!r}, which could be a class or could mean that the row has no label. If it is "
            f"a class, give {flag('literal_labels')}. To leave those rows out, give "
            f"{flag('skip_unlabelled')}."
        )
