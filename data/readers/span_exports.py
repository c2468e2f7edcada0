"""Texts with character spans, as labelling tools export them.

doccano        {"text": …, "label": [[0, 3, "PER"]]}, or "entities" with start_offset and end_offset
Prodigy        {"text": …, "spans": [{"start": 0, "end": 3, "label": "PER"}], "answer": "accept"}
Label Studio   {"data": {"text": …}, "annotations": [{"result": [{"value": {"start": 0, …}}]}]}
its JSON-MIN   {"text": …, "label": [{"start": 0, "end": 3, "text": "Ann", "labels": ["PER"]}]}
"""

import bisect
import collections
import logging
import re
import unicodedata
from typing import Any, NamedTuple

from ..errors import DataError, flag
from ..io.inputs import Input, line_of
from . import dialects
from .tables import Table, as_text

log = logging.getLogger("bertkit")
TEXT_KEYS, SPAN_KEYS = ("text", "data"), ("spans", "entities", "label", "labels")
REFUSED = ("reject", "ignore")  # as an answer in Prodigy
EMOJI, CRLF = "[\U00010000-\U0010ffff]", "\r\n"
# By the name of --offset_units: what a tool may count otherwise than Python, and how to say it.
UNITS = {
    "characters": ("(?!)", "each character as one"),
    "utf16": (EMOJI, "an emoji as two characters"),
    "crlf": (CRLF, "a line's end as one character"),
    "utf16_crlf": (f"{EMOJI}|{CRLF}", "an emoji as two characters and a line's end as one"),
}
ADDRESS = re.compile(r"(\w+://|/)\S+\.\w{2,5}(\?\S*)?")
ROWS = (
    'A row is such as {"tokens": ["Ann", "left"], "ner_tags": ["B-PER", "O"]}, or '
    '{"text": "Ann left", "spans": [[0, 3, "PER"]]}.'
)
FORM = 'Each must be such as [0, 3, "PER"] or {"start": 0, "end": 3, "label": "PER"}.'


class Span(NamedTuple):
    start: int
    end: int
    type: str
    quote: str | None = None  # its text, if the file has that too


class Text(NamedTuple):
    text: str
    spans: list[Span]
    line: int


class Spanned(NamedTuple):
    path: Input
    texts: list[Text]
    is_labelled: bool


def read(
    table: Table, *, needs_spans: bool, skips: bool | None = None, units: str | None = None
) -> Spanned:
    """`skips` and `units` are --skip_unlabelled and --offset_units."""
    text_column = _text_column(table)
    for other in {*range(len(table.header))} - {*table.find(TEXT_KEYS[:1])}:
        if table.separator or other != text_column:
            table.parse(other)
    of_tasks = dialects.annotations_column(table)
    column, tasks = _span_column(table) if of_tasks is None else of_tasks, of_tasks is not None
    if column is None and needs_spans:
        raise DataError(f"{table.path} has no entities. Its columns are {table.names()}. {ROWS}")
    table = dialects.labelled_rows(table, [text_column]) if needs_spans else table
    texts, notes = list[Text](), collections.Counter(open=len(dialects.without_labels(table)))
    firsts, hashes = dict[Any, Text](), table.find(["_input_hash"]) * needs_spans
    for line, row in zip(table.lines, table.rows, strict=True):
        place, items = line_of(table.path, line), None if column is None else row[column]
        if tasks:
            items = _of_task(items, notes, place)
        is_open = tasks and items is None
        if needs_spans and is_open:
            table.left_out["texts that were skipped or not labelled"] += 1
            continue
        if not isinstance(items or [], list):
            raise DataError(f"{place}: its spans must be a list. {FORM}")
        notes["open"] += is_open
        kept = [i for i in items or [] if not isinstance(i, dict) or i.get("answer") not in REFUSED]
        table.left_out["rejected spans"] += len(items or []) - len(kept)
        spans = [span for item in kept for span in _spans(item, place)]
        text = Text(_text(row[text_column], place), spans, line)
        # Prodigy may ask of one text once for each span or type.
        key = (text.text, *(as_text(row[c]) for c in hashes)) if hashes else len(texts)
        if (first := firsts.setdefault(key, text)) is text:
            texts.append(text)
        else:
            first.spans.extend(span for span in spans if span not in first.spans)
            table.left_out["rows whose spans joined those of the same text"] += 1
    if texts and all(
        ADDRESS.fullmatch(one.text) or dialects.UPLOAD.fullmatch(one.text) for one in texts
    ):
        raise dialects.no_texts(table.path, texts[0].line, texts[0].text)
    # The other tools say which texts are labelled.
    may_be_open = not tasks and not table.find(["answer", "annotation_id"]) and skips is not False
    if may_be_open and (run := dialects.unlabelled_end([bool(one.spans) for one in texts])):
        if not needs_spans:
            notes["open"] += run
        elif skips:
            table.left_out["texts at the end that are not labelled"] = run
            del texts[-run:]
        else:
            raise dialects.doubt_of_end(table.path, texts[-run].line, run, "spans")
    log.info(table.account(len(texts), {"text": text_column, "spans": column}))
    dialects.warn_of_twice(table, notes)
    if notes["other"]:
        log.warning(
            f"{table.path}: {notes['other']:,} spans are not from a Labels control, and are "
            "left out."
        )
    if notes["open"] and column is not None:
        log.warning(f"{table.path}: {notes['open']:,} texts are not labelled, so it is not scored.")
    is_labelled = column is not None and not notes["open"]
    return Spanned(table.path, _in_characters(table.path, texts, units), is_labelled)


def _text_column(table: Table) -> int:
    fix = f"With no header, give {flag('columns')}. {ROWS}"
    return table.column(TEXT_KEYS[:1] if table.find(TEXT_KEYS[:1]) else TEXT_KEYS, fix)


def _span_column(table: Table) -> int | None:
    """JSON-MIN names it after the project's own control, so it is also known by what it holds."""
    shaped = [
        column
        for column in range(len(table.header))
        if all(dialects.holds((r[column] for r in table.rows), key) for key in ("start", "labels"))
    ]
    found = [
        c
        for c in sorted({*table.find(SPAN_KEYS), *shaped})
        if any(isinstance(row[c], list) for row in table.rows)
    ]
    filled = [column for column in found if any(row[column] for row in table.rows)]
    if len(filled) > 1:
        raise DataError(
            f"{table.path}: {table.names(filled)} could each be the spans. Remove all but one."
        )
    return filled[0] if filled else None


def _text(cell: Any, place: str) -> str:
    if isinstance(cell, dict):  # Label Studio's data, whose key is the project's own
        texts = [value for value in cell.values() if isinstance(value, str)]
        cell = cell["text"] if "text" in cell else texts[0] if len(texts) == 1 else None
    if not isinstance(cell, str):
        raise DataError(f'{place}: it has no text. Put that under the key "text".')
    return cell


def _of_task(annotations: Any, notes: collections.Counter[str], place: str) -> list[Any] | None:
    """Its spans, or None if nobody has labelled it. Relations and choices are no spans."""
    if (results := dialects.results_of(annotations, notes, place)) is None:
        return None
    marked = [result for result in results if "start" in result["value"]]
    spans = [result["value"] for result in marked if result.get("type", "labels") == "labels"]
    places = {repr([span["start"], span.get("end")]) for span in spans}
    others = (result["value"] for result in marked if result.get("type", "labels") != "labels")
    notes["other"] += sum(
        repr([value["start"], value.get("end")]) not in places for value in others
    )
    return spans


def _spans(item: Any, place: str) -> list[Span]:
    start = end = quote = None
    kinds: Any = []
    if isinstance(item, list) and len(item) == 3:
        start, end, *kinds = item
    elif isinstance(item, dict):
        start, end = (item.get(key, item.get(f"{key}_offset")) for key in ("start", "end"))
        kinds, quote = item.get("labels", [item.get("label")]), item.get("text")
    is_typed = (
        isinstance(kinds, list)
        and kinds
        and all(isinstance(k, str | int) and str(k).strip() for k in kinds)
    )
    if type(start) is not int or type(end) is not int or not is_typed:
        raise DataError(f"{place}: {as_text(item)[:60]} is not a span. {FORM}")
    names = (unicodedata.normalize("NFC", " ".join(str(kind).split())) for kind in kinds)
    return [Span(start, end, name, quote if isinstance(quote, str) else None) for name in names]


def _in_characters(path: Input, texts: list[Text], units: str | None) -> list[Text]:
    """Tools that run in a browser may count UTF-16's units, and may see a CRLF as a line feed.

    The reading is the one under which most spans are what they quote, or else whole words.
    """
    readings: dict[str, list[Text]] = {}
    for name in [units] if units else UNITS:
        reading = [_counted(text, UNITS[name][0]) for text in texts]
        if reading not in readings.values():
            readings[name] = reading
    fits = {
        name: sum(map(_fits, own)) if len(readings) > 1 else 0 for name, own in readings.items()
    }
    best, *others = (name for name in fits if fits[name] == max(fits.values()))
    texts = readings[best]
    if others and all(_is_right(text, span) for text, spans, _ in texts for span in spans):
        line = next(a.line for a, b in zip(texts, readings[others[0]], strict=True) if a != b)
        raise DataError(
            f"{line_of(path, line)}: its offsets may count {UNITS[best][1]}, or "
            f"{UNITS[others[0]][1]}. Give {flag('offset_units', best)} or {others[0]}."
        )
    if best != "characters":
        log.info(f"{path} counts {UNITS[best][1]}, as browsers do, and is read so.")
    for text, spans, line in texts:
        for span in spans:
            if not _is_right(text, span):
                cause = (
                    f"is {text[span.start : span.end][:40]!r}, not {span.quote!r:.40}"
                    if 0 <= span.start < span.end <= len(text)
                    else f"is not within its {len(text):,} characters"
                )
                raise DataError(
                    f"{line_of(path, line)}: the span from {span.start} to {span.end} {cause}. "
                    "Export the file again, and do not change its texts."
                )
    return texts


def _is_right(text: str, span: Span) -> bool:
    return 0 <= span.start < span.end <= len(text) and _is_quoted(text, span)


def _counted(text: Text, unusual: str) -> Text:
    """With its offsets in characters. Of the `unusual`, an emoji was two, and a CRLF one."""
    ends, gains = [], [0]  # where each ends, in the file's count; and the characters gained by then
    for found in re.finditer(unusual, text.text) if text.spans else ():
        gains.append(gains[-1] + (1 if found[0] == CRLF else -1))
        ends.append(found.end() - gains[-1])

    def place(offset: int) -> int:
        return offset + gains[bisect.bisect_right(ends, offset)]

    spans = [span._replace(start=place(span.start), end=place(span.end)) for span in text.spans]
    return text._replace(spans=spans) if ends else text


def _fits(text: Text) -> int:
    def is_edge(inside: str, outside: str) -> bool:
        return bool(inside.strip()) and not (inside.isalnum() and outside.isalnum())

    padded = f" {text.text} "
    return sum(
        _is_quoted(text.text, s)
        if s.quote
        else 0 <= s.start < s.end <= len(text.text)
        and is_edge(padded[s.start + 1], padded[s.start])
        + is_edge(padded[s.end], padded[s.end + 1])
        for s in text.spans
    )


def _is_quoted(text: str, span: Span) -> bool:
    def bare(words: str) -> str:  # Label Studio writes a line break as a backslash and an n
        return re.sub(r"\s|\\n", "", words)

    return not span.quote or bare(text[span.start : span.end]) == bare(span.quote)
