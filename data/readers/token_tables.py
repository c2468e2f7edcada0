"""Tagged words in a table: a sentence in each row, or a word in each row.

{"tokens": ["Ann", "left"], "ner_tags": ["B-PER", "O"]}
{"sentence_id": 0, "word": "Ann", "tag": "B-PER"}
"""

import itertools
import logging
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from ..errors import DataError, flag
from ..io import files
from ..io.inputs import Input, line_of
from . import dialects, label_names, printed_lists, shards, span_exports, tables
from .conll import Sentence, Tagged
from .conll_layout import TAG, as_tag
from .tables import Hints, Table, as_text, key

log = logging.getLogger("bertkit")
WORD_KEYS = ("tokens", "words", "token", "word")
TAG_KEYS = ("ner_tags", "tags", "labels", "ner_tag", "ner", "tag", "label")
ID_KEYS = ("sentence_id", "sent_id", "sentence #", "sentence_idx", "sentence", "sent")
Row = tuple[list[int], list[Any], list[Any]]  # a sentence's lines, words and tags


def open_if_table(path: Input, encoding: str, hints: Hints) -> Table | None:
    """None if it is a text file with no header, as CoNLL's are."""
    firsts, others = [*WORD_KEYS, "text"], [*TAG_KEYS, *ID_KEYS, *span_exports.SPAN_KEYS]
    is_text = not tables.is_table(path) or files.plain_name(path).endswith((".csv", ".tsv"))
    is_sharded = shards.is_pattern(str(path)) or shards.of_folder(str(path))
    is_text = is_text and not is_sharded
    if is_text and isinstance(path, str) and not (hints.columns or hints.header_line):
        filled = filter(str.strip, files.read_lines(path, encoding))
        lines = [line[:1000] for line in itertools.islice(filled, tables.HEADER_WITHIN)] or [""]
        top = [{key(cell.strip('"')) for cell in re.split("[\t,;|]", line)} for line in lines]
        has_header = any(row & {*map(key, firsts)} and row & {*map(key, others)} for row in top)
        if tables.is_table(path):  # it may lack tags, or a header
            has_header |= bool(top[0] & {*firsts}) and not any(map(TAG.fullmatch, lines[0].split()))
            has_header |= 2 * sum("," in x and "\t" not in x for x in lines) > len(lines)
        if not has_header:
            return None
    how: dict[str, Any] = {"needs_labels": True, "has_offsets": True, "hints": hints}
    return tables.read_table(path, firsts, encoding, labels=others, **how)


def has_words(table: Table) -> bool:
    """Tokens may also stand beside a text with spans, as in Prodigy. They then have no tags."""
    cells = (row[column] for column in table.find(WORD_KEYS) for row in table.rows)
    first = printed_lists.parse(next(filter(None, cells), None))
    if not first or (isinstance(first, list) and isinstance(first[0], dict)):
        return False
    has_spans = table.find(["text"]) and table.find(["spans", "entities", "label"])
    return bool(table.find(TAG_KEYS[:3]) or not has_spans)


def read(
    table: Table, *, needs_tags: bool, names: Sequence[str] = (), reads_tags: bool = True
) -> Tagged:
    """`names` are those of numbered tags."""
    path, fix = table.path, f"Rename one. {span_exports.ROWS}"
    keys = next((own for own in (TAG_KEYS[:1], TAG_KEYS[:3]) if table.find(own)), TAG_KEYS)
    columns = [table.column(WORD_KEYS[:2] if table.find(WORD_KEYS[:2]) else WORD_KEYS, fix)]
    columns += [table.column(keys, fix)] if needs_tags or (reads_tags and table.find(keys)) else []
    some = [printed_lists.parse(row[columns[0]]) for row in table.rows[:100]]
    if 2 * sum(isinstance(cell, list) for cell in some) >= len(some):
        table = dialects.labelled_rows(table, columns[:1]) if needs_tags else table
        rows: Iterable[Row] = _a_sentence_each(table, columns)
    else:
        rows = _a_word_each(table, columns)
    sentences, name_of = [], label_names.namer(names)
    for lines, words, cells in rows:
        tags = [as_tag(name_of(str(cell)) or str(cell)) for cell in cells]
        for line, tag in (x for x in zip(lines, tags, strict=False) if not TAG.fullmatch(x[1])):
            fix = "Use such as O, B-PER, I-PER."
            if tag.isdigit():
                fix = (
                    "For tags by number, give their names, one a line, as "
                    f"{flag('label_names_file')}."
                )
            raise DataError(f"{line_of(path, line)}: {tag[:30]!r} is not a tag. {fix}")
        if words:
            sentences.append(Sentence([str(word) or " " for word in words], tags, lines, 0))
        table.left_out["rows with no words"] += not words
    if not sentences:
        raise DataError(f"{path} has no words. Check the file.")
    log.info(table.account(len(sentences), {"words": columns[0], "tags": columns[1:]}))
    return Tagged(path, sentences, marks_documents=False)


def _a_sentence_each(table: Table, columns: list[int]) -> Iterator[Row]:
    for line, *lists in zip(table.lines, *map(table.parse, columns), strict=True):
        for column, cell in zip(columns, lists, strict=True):
            if not isinstance(cell, list) or not {*map(type, cell)} <= {str, int}:
                raise DataError(
                    f"{line_of(table.path, line)}: {table.header[column]} must be a list of texts, "
                    "one for each word."
                )
        words, tags = lists[0], lists[1] if lists[1:] else []
        if columns[1:] and len(tags) != len(words):
            raise DataError(
                f"{line_of(table.path, line)}: it has {len(words)} words and {len(tags)} tags. "
                "Give each word one."
            )
        yield [line] * len(words), words, tags


def _a_word_each(table: Table, columns: list[int]) -> list[Row]:
    """A sentence ends at another id, which may be in its first row alone, or at an empty row."""
    words, tags = [*map(table.cells, columns), []][:2]
    (ids, own), starts, last = _sentence_ids(table), list[int](), None
    for row, line in enumerate(table.lines):
        is_after_a_gap = table.separator and not any(own[:1]) and line > table.lines[row - 1] + 1
        if not row or is_after_a_gap or own[row] not in ("", last):
            starts.append(row)
        last = own[row] or last
    if not any(own) and len(starts) == 1:
        raise DataError(
            f"{table.path} seems to have a word in each row, and nothing shows where a sentence "
            f"ends. Its columns are {table.names()}. Add a sentence_id. {span_exports.ROWS}"
        )
    if any(own) and 2 * len(starts) > len(words) > len({*own}) and len(starts) > 2 * len({*own}):
        raise DataError(
            f"{table.path}: the rows of a sentence are not together. Sort them by "
            f"{table.names(ids)}, with each sentence's words in their order."
        )
    table.form = f"sentences, made of {len(words):,} rows of words"
    tags = [as_text(tag).removesuffix(".0") for tag in tags]
    parts = itertools.starmap(slice, itertools.pairwise([*starts, len(words)]))
    return [(table.lines[part], words[part], tags[part]) for part in parts]


def _sentence_ids(table: Table) -> tuple[list[int], list[str]]:
    """Their columns, and each row's. A plain `id` may number the rows, or a sentence's words."""
    if ids := next(filter(None, (table.find([name]) for name in ID_KEYS)), []):
        ids = table.find(["doc_id", "document_id"])[:1] + ids[:1]
        rows = zip(*map(table.cells, ids), strict=True)
        return ids, ["/".join(cells) if cells[-1] else "" for cells in rows]
    own = table.cells(ids[0]) if (ids := table.find(["id"])) else []
    if len({*own}) == len(own):
        return ids, [""] * len(table.rows)
    rises = [a.isdecimal() and b == str(int(a[:18]) + 1) for a, b in itertools.pairwise(own)]
    if 2 * sum(rises) > len(rises):
        own = [*map(str, itertools.accumulate((not rise for rise in rises), initial=0))]
    return ids, own
