"""Reading texts with character spans from a labelling tool's export.

doccano        {"text": …, "label": [[0, 3, "PER"]]}, or "entities" with start_offset and end_offset
Prodigy        {"text": …, "spans": [{"start": 0, "end": 3, "label": "PER"}], "answer": "accept"}
Label Studio   {"data": {"text": …}, "annotations": [{"result": [{"value": {"start": 0, …}}]}]}
its JSON-MIN   {"text": …, "label": [{"start": 0, "end": 3, "text": "Ann", "labels": ["PER"]}]}
"""

import bisect
import logging
import re
import unicodedata
from typing import Any, NamedTuple

from ..errors import DataError, flag
from ..io.inputs import Input, line_of
from . import labelling_tools
from .tables import Table
from .values import as_text

log = logging.getLogger("bertkit")
SPAN_KEYS = ("spans", "entities", "label", "labels")
FILE_ADDRESS = re.compile(r"(\w+://|/)\S+\.\w{2,5}(\?\S*)?")
EXAMPLE_ROWS = (
    'Example row: {"tokens": ["Ann", "left"], "ner_tags": ["B-PER", "O"]}, or '
    '{"text": "Ann left", "spans": [[0, 3, "PER"]]}.'
)
EXAMPLE_SPANS = 'Write a span as [0, 3, "PER"] or {"start": 0, "end": 3, "label": "PER"}.'


class OffsetUnit(NamedTuple):
    """A way to count offsets. Tools that run in a browser may differ from Python."""

    pattern: str  # matches what is counted differently
    description: str


EMOJI, CRLF = "[\U00010000-\U0010ffff]", "\r\n"  # EMOJI: any character of two UTF-16 code units
OFFSET_UNITS = {  # by the value of --offset_units
    "characters": OffsetUnit("(?!)", "each character as one"),
    "utf16": OffsetUnit(EMOJI, "an emoji as two characters"),
    "crlf": OffsetUnit(CRLF, "a CRLF as one character"),
    "utf16_crlf": OffsetUnit(f"{EMOJI}|{CRLF}", "an emoji as two characters and a CRLF as one"),
}


class Span(NamedTuple):
    start: int
    end: int
    type: str
    quote: str | None = None  # the span's text, if the file includes it


class Text(NamedTuple):
    text: str
    spans: list[Span]
    line: int


class Spanned(NamedTuple):
    path: Input
    texts: list[Text]
    is_labelled: bool  # whether every text is labelled, so that the file can be scored


def read(
    table: Table, *, needs_spans: bool, skips: bool | None = None, units: str | None = None
) -> Spanned:
    """Reads texts and their spans. `skips` is --skip_unlabelled, and `units` is --offset_units."""
    text_column = _find_text_column(table)
    _parse_printed_cells(table, text_column)
    task_column = labelling_tools.annotations_column(table)
    span_column = _find_span_column(table) if task_column is None else task_column
    if needs_spans:
        if span_column is None:
            raise DataError(
                f"{table.path} has no entities. Its columns are {table.names()}. {EXAMPLE_ROWS}"
            )
        table = labelling_tools.keep_labelled_rows(table, [text_column])
    unlabelled_count = len(labelling_tools.unlabelled_rows(table))

    if task_column is not None:
        texts, skipped_count = _read_studio_tasks(table, text_column, task_column, needs_spans)
        unlabelled_count += skipped_count
    else:
        texts = _read_rows(table, text_column, span_column, needs_spans)
    _require_real_texts(table.path, texts)
    # Of these tools, only doccano does not record which texts have been labelled.
    if task_column is None and not table.find(["answer", "annotation_id"]) and skips is not False:
        texts, tail_count = _handle_unlabelled_tail(table, texts, needs_spans, bool(skips))
        unlabelled_count += tail_count

    log.info(table.summary(len(texts), {"text": text_column, "spans": span_column}))
    if unlabelled_count and span_column is not None:
        log.warning(
            f"{table.path}: {unlabelled_count:,} texts are not labelled, so the file is not scored."
        )
    texts = _with_character_offsets(table.path, texts, units)
    return Spanned(table.path, texts, span_column is not None and not unlabelled_count)


def _find_text_column(table: Table) -> int:
    names = ["text"] if table.find(["text"]) else ["text", "data"]
    return table.column(names, f"If the file has no header, give {flag('columns')}. {EXAMPLE_ROWS}")


def _parse_printed_cells(table: Table, text_column: int) -> None:
    """Parses every column but the text. In a CSV, a "data" column may be a printed object."""
    is_printed_data = table.separator and not table.find(["text"])
    for column in range(len(table.header)):
        if column != text_column or is_printed_data:
            table.parse(column)


def _find_span_column(table: Table) -> int | None:
    """Finds the spans by name, or by content, because in JSON-MIN they can have any name."""
    named_columns = table.find(SPAN_KEYS)
    matches = []
    for column in range(len(table.header)):
        cells = [row[column] for row in table.rows]
        has_lists = any(isinstance(cell, list) for cell in cells) and any(cells)
        if (column in named_columns and has_lists) or _has_studio_spans(cells):
            matches.append(column)
    if len(matches) > 1:
        raise DataError(
            f"{table.path}: {table.names(matches)} could each be the spans. Remove all but one."
        )
    return matches[0] if matches else None


def _has_studio_spans(cells: list[Any]) -> bool:
    return all(labelling_tools.has_objects_with(cells, key) for key in ("start", "labels"))


def _read_rows(
    table: Table, text_column: int, span_column: int | None, needs_spans: bool
) -> list[Text]:
    """Reads a table that has a list of spans in each row."""
    texts = [
        _read_text(table, row, text_column, None if span_column is None else cells[span_column])
        for row, cells in enumerate(table.rows)
    ]
    hash_columns = table.find(["_input_hash"])
    if not needs_spans or not hash_columns:
        return texts
    # Prodigy may ask about the same text once for each span or type.
    merged: dict[tuple[str, ...], Text] = {}
    for text, cells in zip(texts, table.rows, strict=True):
        identity = (text.text, *(as_text(cells[column]) for column in hash_columns))
        first = merged.setdefault(identity, text)
        if first is not text:
            first.spans.extend(span for span in text.spans if span not in first.spans)
            table.left_out["rows merged into another row of the same text"] += 1
    return list(merged.values())


def _read_studio_tasks(
    table: Table, text_column: int, task_column: int, needs_spans: bool
) -> tuple[list[Text], int]:
    """Reads Label Studio's full JSON. Returns the texts, and how many of those are unlabelled."""
    texts, unlabelled_count, ignored_count = [], 0, 0
    for row, results in enumerate(labelling_tools.annotation_results(table, task_column)):
        if results is None and needs_spans:
            table.left_out["texts that were skipped or not labelled"] += 1
            continue
        unlabelled_count += results is None
        spans, other_count = _studio_spans(results or [])
        ignored_count += other_count
        texts.append(_read_text(table, row, text_column, spans))
    if ignored_count:
        log.warning(
            f"{table.path}: {ignored_count:,} spans are not from a Labels control, and are left "
            "out."
        )
    return texts, unlabelled_count


def _studio_spans(results: labelling_tools.Results) -> tuple[list[Any], int]:
    """Returns the spans from Labels controls, and the number that only other controls marked."""
    spans: list[Any] = []
    others: list[Any] = []
    for result in results:
        if "start" in result["value"]:  # relations and choices have no offsets
            (spans if result.get("type", "labels") == "labels" else others).append(result["value"])
    offsets = {repr([span["start"], span.get("end")]) for span in spans}
    return spans, sum(repr([span["start"], span.get("end")]) not in offsets for span in others)


def _read_text(table: Table, row: int, text_column: int, items: Any) -> Text:
    """Reads one row's text, and parses `items` as its spans."""
    place = table.place(row)
    if items and not isinstance(items, list):
        raise DataError(f"{place}: the spans must be a list. {EXAMPLE_SPANS}")
    spans = []
    for item in items or []:
        if isinstance(item, dict) and item.get("answer") in ("reject", "ignore"):  # from Prodigy
            table.left_out["rejected spans"] += 1
        else:
            spans += _parse_span(item, place)
    return Text(_parse_text(table.rows[row][text_column], place), spans, table.lines[row])


def _parse_text(cell: Any, place: str) -> str:
    if isinstance(cell, dict):  # Label Studio's "data", in which the user chooses the text's key
        strings = [value for value in cell.values() if isinstance(value, str)]
        cell = cell.get("text", strings[0] if len(strings) == 1 else None)
    if not isinstance(cell, str):
        raise DataError(f'{place}: the row has no text. Put the text under the key "text".')
    return cell


def _parse_span(item: Any, place: str) -> list[Span]:
    """Returns one Span for each of the item's types."""
    start = end = quote = None
    types: Any = []
    if isinstance(item, list) and len(item) == 3:
        start, end, *types = item
    elif isinstance(item, dict):
        start = item.get("start", item.get("start_offset"))
        end = item.get("end", item.get("end_offset"))
        types = item.get("labels", [item.get("label")])
        quote = item["text"] if isinstance(item.get("text"), str) else None
    if type(start) is not int or type(end) is not int or not _are_type_names(types):
        raise DataError(f"{place}: {as_text(item)[:60]} is not a span. {EXAMPLE_SPANS}")
    names = (unicodedata.normalize("NFC", " ".join(str(name).split())) for name in types)
    return [Span(start, end, name, quote) for name in names]


def _are_type_names(types: Any) -> bool:
    if not isinstance(types, list) or not types:
        return False
    return all(isinstance(name, str | int) and str(name).strip() for name in types)


def _require_real_texts(path: Input, texts: list[Text]) -> None:
    def is_address(text: Text) -> bool:
        patterns = FILE_ADDRESS, labelling_tools.UPLOAD_PATH
        return any(pattern.fullmatch(text.text) for pattern in patterns)

    if texts and all(map(is_address, texts)):
        raise labelling_tools.missing_texts_error(path, texts[0].line, texts[0].text)


def _handle_unlabelled_tail(
    table: Table, texts: list[Text], needs_spans: bool, skip_unlabelled: bool
) -> tuple[list[Text], int]:
    """Returns the texts to keep, and how many of those are probably not labelled yet."""
    count = labelling_tools.count_unlabelled_tail([bool(text.spans) for text in texts])
    if not count or not needs_spans:
        return texts, count
    if not skip_unlabelled:
        raise labelling_tools.unlabelled_tail_error(table.path, texts[-count].line, count, "spans")
    table.left_out["texts at the end that are not labelled"] = count
    return texts[:-count], 0


def _with_character_offsets(path: Input, texts: list[Text], units: str | None) -> list[Text]:
    """Converts the offsets to Python's, and validates them.

    Unless `units` is given, it uses the unit under which the spans fit their texts best.
    """
    conversions: dict[str, list[Text]] = {}
    candidates = [units] if units else list(OFFSET_UNITS)
    for name in candidates:
        converted = [_convert_offsets(text, OFFSET_UNITS[name].pattern) for text in texts]
        if converted not in conversions.values():
            conversions[name] = converted
    best, *ties = _best_units(conversions)
    texts = conversions[best]
    if best != "characters" and not ties:
        log.info(f"{path}: the offsets count {OFFSET_UNITS[best].description}, as browsers do.")
    _require_valid_spans(path, texts)
    if ties:
        line = next(a.line for a, b in zip(texts, conversions[ties[0]], strict=True) if a != b)
        raise DataError(
            f"{line_of(path, line)}: the offsets may count {OFFSET_UNITS[best].description}, or "
            f"{OFFSET_UNITS[ties[0]].description}. Give {flag('offset_units', best)} or {ties[0]}."
        )
    return texts


def _best_units(conversions: dict[str, list[Text]]) -> list[str]:
    if len(conversions) == 1:
        return list(conversions)
    fits = {
        name: sum(_fit(text.text, span) for text in texts for span in text.spans)
        for name, texts in conversions.items()
    }
    return [name for name, fit in fits.items() if fit == max(fits.values())]


def _convert_offsets(text: Text, pattern: str) -> Text:
    """Converts from offsets that count each match of `pattern` as 2 (emoji) or 1 (CRLF)."""
    if not text.spans:
        return text
    ends = []  # of each match, in the file's units
    shifts = [0]  # to add to an offset that is after that many matches
    for match in re.finditer(pattern, text.text):
        shifts.append(shifts[-1] + (1 if match[0] == CRLF else -1))
        ends.append(match.end() - shifts[-1])
    if not ends:
        return text

    def convert(offset: int) -> int:
        return offset + shifts[bisect.bisect_right(ends, offset)]

    spans = [span._replace(start=convert(span.start), end=convert(span.end)) for span in text.spans]
    return text._replace(spans=spans)


def _fit(text: str, span: Span) -> int:
    """Scores whether a span matches its quote, or else how many of its ends are word boundaries."""
    if span.quote:
        return _matches_quote(text, span)
    if not _is_in_range(text, span):
        return 0
    before, after = text[span.start - 1 : span.start], text[span.end : span.end + 1]
    return _is_boundary(text[span.start], before) + _is_boundary(text[span.end - 1], after)


def _is_boundary(inside: str, outside: str) -> bool:
    return not inside.isspace() and not (inside.isalnum() and outside.isalnum())


def _is_in_range(text: str, span: Span) -> bool:
    return 0 <= span.start < span.end <= len(text)


def _matches_quote(text: str, span: Span) -> bool:
    def without_spaces(words: str) -> str:
        return re.sub(r"\s|\\n", "", words)  # Label Studio quotes a line break as backslash and n

    return not span.quote or without_spaces(text[span.start : span.end]) == without_spaces(
        span.quote
    )


def _require_valid_spans(path: Input, texts: list[Text]) -> None:
    for text, spans, line in texts:
        for span in spans:
            if not _is_in_range(text, span):
                problem = f"is not within the text's {len(text):,} characters"
            elif not _matches_quote(text, span):
                problem = f"is {text[span.start : span.end][:40]!r}, not {span.quote!r:.40}"
            else:
                continue
            raise DataError(
                f"{line_of(path, line)}: the span from {span.start} to {span.end} {problem}. "
                "Export the file again, and do not edit its texts."
            )
