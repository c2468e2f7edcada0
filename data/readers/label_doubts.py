"""Labels that could mean two things. Each doubt is settled by a rule or a flag, or is refused."""

import collections
import dataclasses
import logging
import math
import re
import unicodedata
from collections.abc import Callable, Collection

from ..errors import DataError, flag
from . import dialects, prodigy
from .labelled import NO_GOLD_LABEL, Labelled, plain
from .tables import NUMBER

log = logging.getLogger("bertkit")
# What joins labels, and how many of a label's parts must be classes themselves to show it.
JOINERS: dict[str, Callable[..., bool]] = dict.fromkeys("#|;", any) | dict.fromkeys(",+/&", all)
MARKS = {"point": (".", ","), "comma": (",", ".")}  # for decimals, and for thousands
NUMBERS_IN_A_LIST = r"\[ *(-?[\d.]+|nan|None|null)([\s,]+(-?[\d.]+|nan|None|null))+ *\]"
TONE_IN_VOWELS = re.compile(r"([\u0300\u0301\u0303\u0309\u0323])([aeiouy\u0302\u0306\u031b]+)")
LOOKALIKES = str.maketrans("ðʼ’‘‐–—", "đ'''---")
GAP = re.compile(r"(?i)nan|-?inf(inity)?|n/?a|null|#[\w/]+[!?]?")


def _in_thousands(label: str, mark: str) -> bool:
    return bool(re.fullmatch(rf"[-+]?[1-9]\d{{0,2}}(\{mark}\d{{3}})+([^\d{mark}]\d+)?", label))


def with_decimal_mark(data: Labelled, name: str) -> Labelled:
    """Writes the numbers with a decimal point and nothing else: 1.234,5 → 1234.5"""
    decimal, thousands = MARKS[name]
    written = {}
    for label in dict.fromkeys(data.labels or []):
        number = label.replace(thousands, "") if _in_thousands(label, thousands) else label
        if re.fullmatch(r"[-+]?[\d.,]+", number):
            if thousands in number:
                raise _doubt(data, label, f"is no number with a decimal {name}. Correct it.")
            written[label] = number.replace(decimal, ".")
    return dataclasses.replace(
        data, labels=data.labels and [written.get(x, x) for x in data.labels]
    )


def require_clear_numbers(data: Labelled) -> None:
    """1,000 is one or a thousand. So is 1.000, where other labels are in the hundreds."""
    labels = list(dict.fromkeys(data.labels or []))
    has_hundreds = any(re.fullmatch(r"[-+]?[1-9]\d\d", label) for label in labels)
    for mark, name, other in ((",", "comma", "point"), (".", "point", "comma")):
        marked = [x for x in labels if mark in x and re.fullmatch(r"[-+]?[\d.,]+", x)]
        # Files with semicolons come from places that write decimals with a comma.
        is_usual = mark == ("," if data.table.separator == ";" else ".")
        if (
            marked
            and all(_in_thousands(x, mark) for x in marked)
            and (has_hundreds or not is_usual)
        ):
            raise _doubt(
                data,
                marked[0],
                f"has a {name} that may mark decimals or thousands. Give "
                f"{flag('decimal_mark', name)} for decimals, or {flag('decimal_mark', other)} for "
                "thousands.",
            )


def require_no_id_lists(data: Labelled) -> None:
    """0,1 is a score, or the classes 0 and 1. It is a score if no class could be the second."""
    labels = list(dict.fromkeys(data.labels or []))
    if not all(re.fullmatch(r"(0|[1-9]\d{0,3})(,(0|[1-9]\d{0,3}))*", label) for label in labels):
        return
    parts = [[int(part) for part in label.split(",")] for label in labels]
    lists = [ids for ids in parts if len(ids) > 1]
    every, alone = {part for ids in parts for part in ids}, {p[0] for p in parts if len(p) == 1}
    later = {part for ids in lists for part in ids[1:]}
    # Class numbers are few and close together, and none is in a list twice. 3,5 is half a star.
    are_classes = every == alone or max(every, default=0) <= len(every) + 1
    could_be_ids = alone and are_classes and all(len(set(ids)) == len(ids) for ids in lists)
    if any(len(ids) > 2 for ids in lists) or (lists and could_be_ids and later != {5}):
        raise _doubt(
            data,
            ",".join(map(str, lists[0])),
            "may be a decimal score, or a list of class numbers. For scores, give "
            f"{flag('decimal_mark', 'comma')}. For several labels a row, give "
            f"{flag('label_separator', ',')} (a comma); {flag('literal_labels')} makes each list "
            "a class.",
        )


def require_single_labels(data: Labelled) -> None:
    """food#price is two labels if its parts are classes too, or if price#food is there."""
    labels = list(dict.fromkeys(label for labels in data.each() for label in labels))

    def bare(label: str) -> str:
        return label.strip(" []{}()'\"").casefold()  # pandas writes a list as ['food', 'price']

    for label in (label for label in labels if re.fullmatch(NUMBERS_IN_A_LIST, label)):
        raise _doubt(
            data,
            label,
            f"looks like a list. For several labels a row, give {flag('multi_label')}; if it is "
            f"one class, give {flag('literal_labels')}.",
        )
    classes = set(map(bare, labels))
    for joiner, enough in JOINERS.items():
        orders: dict[frozenset[str], list[str]] = {}
        for label in labels:
            parts = [part for part in map(bare, label.split(joiner)) if part]
            if len(parts) > 1 and (
                enough(part in classes for part in parts)
                or orders.setdefault(frozenset(parts), parts) != parts
            ):
                raise _doubt(
                    data,
                    label,
                    f"looks like several labels joined by {joiner!r}. If it is, give "
                    f"{flag('label_separator', joiner)}; if it is one class, give "
                    f"{flag('literal_labels')}.",
                )


def require_no_gaps(data: Labelled) -> None:
    """Among numbers, NaN or #DIV/0! is what a program wrote for a missing one."""
    others = [x for x in dict.fromkeys(data.labels or []) if not NUMBER.fullmatch(x)]
    if others and all(map(GAP.fullmatch, others)):
        raise DataError(
            f"{_place(data, others[0])}: the row has no label, only {others[0]}. Give it one, or "
            f"remove it; or, if that is a class, give {flag('literal_labels')}."
        )


def require_no_total(data: Labelled, fewest: int = 2) -> None:
    """A spreadsheet's last row may sum up the others, at least `fewest` of them; or its first."""
    labels = data.labels or []
    numbers = [row for row, label in enumerate(labels) if NUMBER.fullmatch(label)]
    if numbers == [len(labels) - 1] and len(labels) > 4 and plain(labels[-1]) != "-1":
        raise _total(data, numbers[0], "the only label that is a number")
    if not labels or len(numbers) < len(labels):
        return
    values = [float(label.replace(",", ".")) for label in labels]
    # Among a few class numbers, one is often the sum of the others by chance.
    fewest = max(fewest, 4 * all(map(float.is_integer, values)))
    for row, least in ((len(values) - 1, fewest), (0, 4)):
        others = values[:row] + values[row + 1 :]
        count, total = sum(map(bool, others)), sum(others)
        if count < least or values[row] in others:
            continue
        # A sheet shows its numbers rounded. Subtotals make the others add up to twice the total.
        sums = [total, total / 2] if count > 8 else [total]
        is_largest = abs(values[row]) > max(map(abs, others))
        if is_largest and any(math.isclose(values[row], own, rel_tol=0.005) for own in sums):
            raise _total(data, row, "the sum of the other labels")
        if count > 8 and math.isclose(values[row], total / len(others), rel_tol=1e-6):
            raise _total(data, row, "the mean of the other labels")


def _total(data: Labelled, row: int, sign: str) -> DataError:
    return DataError(
        f"{data.place(row)}: this looks like a row of totals, since {data.each()[row][0]} is "
        f"{sign}. Remove it; or, if it is an example, give {flag('literal_labels')}."
    )


def require_no_header(data: Labelled) -> None:
    """A file that is said to have none may have one in any language. Its label is like no other."""
    if data.table.has_header or len(each := data.each()) < 2 or len(each[0]) != 1:
        return
    (first,), counts = each[0], collections.Counter(label for own in each for label in own)
    is_only_word = [label for label in counts if not NUMBER.fullmatch(label)] == [first]
    is_odd = not NUMBER.fullmatch(first) and 10 * [*counts.values()].count(1) <= len(data)
    if counts[first] == 1 and (is_only_word or is_odd):
        raise DataError(
            f"{data.place(0)}: only this row has the label {first[:40]!r}, so it looks like a "
            f"header. Leave out {flag('columns')}, and give its names as {flag('text_column')} and "
            f"{flag('label_column')}; or, if it is a row, give {flag('literal_labels')}."
        )


def _spelling_key(label: str) -> str:
    """The same for labels that a reader takes for one, such as Văn hóa and Văn hoá."""
    letters = unicodedata.normalize("NFKD", label).casefold().translate(LOOKALIKES)
    visible = "".join(letter for letter in letters if unicodedata.category(letter) != "Cf")
    return TONE_IN_VOWELS.sub(r"\2\1", " ".join(visible.split())).rstrip(".")


def require_one_spelling(data: Labelled) -> None:
    spellings: dict[str, str] = {}
    for label in dict.fromkeys(label for labels in data.each() for label in labels):
        other = spellings.setdefault(_spelling_key(label), label)
        if other.casefold() != label.casefold():  # `class_names` refuses another case
            raise _doubt(
                data,
                label,
                f"is nearly {other[:40]!r}. Write each class one way; or, if they are two, give "
                f"{flag('literal_labels')}.",
            )


def without_unlabelled_end(data: Labelled, skips: bool | None, needs_labels: bool) -> Labelled:
    """Where a row may have no label, one that nobody has read yet looks the same."""
    run = dialects.unlabelled_end([*map(bool, data.sets or ())]) if skips is not False else 0
    if not run or data.table.form == prodigy.FORM:  # there each row was judged
        return data
    doubt = dialects.doubt_of_end(data.path, data.table.lines[-run], run, "label")
    if not needs_labels:
        log.warning(f"{doubt} Without that, this file is predicted, but not scored.")
        return dataclasses.replace(data, sets=None)
    if not skips:
        raise doubt
    log.info(f"{data.path}: the last {run:,} rows have no label, and are left out.")
    return data.where(range(len(data) - run))


def without_unlabelled(
    data: Labelled, classes: Collection[str] | None = None, skips: bool | None = None
) -> Labelled:
    """Leaves out the rows that SNLI marks with - and Hugging Face with -1: they have no gold label.

    `classes` are the model's. A training set's own are its labels but for that mark, if it is
    rare: under half as common as the usual class.
    """
    labels = collections.Counter(map(plain, data.labels or []))
    for mark in sorted(labels.keys() & NO_GOLD_LABEL) if skips is not False else ():
        others = labels.keys() - {mark} if classes is None else set(classes)
        if mark == "-":
            is_mark = len(others) > 1 and not any(set(other) <= {"+", "-"} for other in others)
        elif classes is None:
            is_mark = len(others) > 2 and others == set(map(str, range(len(others))))
        else:
            is_mark = len(others) > 2 and mark not in others
        kept = [row for row, label in enumerate(data.labels or []) if plain(label) != mark]
        is_mark = is_mark or (bool(skips) and len(others) > 1)
        is_common = labels[mark] > 1 and 2 * labels[mark] * len(others) > len(kept)
        if is_mark and classes is None and not skips and is_common:
            raise DataError(
                f"{data.place([*map(plain, data.labels or [])].index(mark))}: {labels[mark]:,} of "
                f"{len(data):,} rows have the label {mark!r}, which may be a class, or may mark "
                f"rows with no label. For a class, give {flag('literal_labels')}; to leave those "
                f"rows out, give {flag('skip_unlabelled')}."
            )
        if is_mark and kept:
            log.warning(
                f"{data.table.path}: {len(data) - len(kept):,} rows with the label {mark!r} have "
                f"no gold label, and are left out. If it is a class, give {flag('literal_labels')}."
            )
            return data.where(kept)
    return data


def _place(data: Labelled, label: str) -> str:
    return data.place(next(row for row, labels in enumerate(data.each()) if label in labels))


def _doubt(data: Labelled, label: str, cause: str) -> DataError:
    return DataError(f"{_place(data, label)}: the label {label[:40]!r} {cause}")
