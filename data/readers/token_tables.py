"""Reading tagged words from a table that has one sentence per row, or one word per row.

{"tokens": ["Ann", "left"], "ner_tags": ["B-PER", "O"]}
{"sentence_id": 0, "word": "Ann", "tag": "B-PER"}
"""

import itertools
import logging
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from ...runtime.columns import WORD_NAMES
from ..errors import DataError, flag
from ..io import files
from ..io.inputs import InMemory, Input, line_of
from . import label_names, labelling_tools, shards, span_exports, tables, values
from .conll import Sentence, Tagged
from .conll_layout import TAG, as_tag
from .headers import HEADER_WITHIN
from .tables import Hints, Table, key

log = logging.getLogger("bertkit")
WORD_KEYS = (*WORD_NAMES, "token", "word")
TAG_LIST_KEYS = ("ner_tags", "tags", "labels")
TAG_KEYS = (*TAG_LIST_KEYS, "ner_tag", "ner", "tag", "label")
ID_KEYS = ("sentence_id", "sent_id", "sentence #", "sentence_idx", "sentence", "sent")
# The header of a table for NER names a column from each of these lists.
INPUT_KEYS = (*WORD_KEYS, "text")
ANNOTATION_KEYS = (*TAG_KEYS, *ID_KEYS, *span_exports.SPAN_KEYS)
RawSentence = tuple[list[int], list[Any], list[Any]]  # the line, word and tag of each token


def open_if_table(path: Input, encoding: str, hints: Hints) -> Table | None:
    """Reads a table. Returns None for a text file with no header, such as a CoNLL file."""
    if _could_be_conll(path, hints) and not _starts_like_table(str(path), encoding):
        return None
    return tables.read_table(
        path,
        INPUT_KEYS,
        encoding,
        labels=ANNOTATION_KEYS,
        needs_labels=True,
        has_offsets=True,
        hints=hints,
    )


def _could_be_conll(path: Input, hints: Hints) -> bool:
    if isinstance(path, InMemory) or hints.columns or hints.header_line:
        return False
    if shards.is_pattern(path) or shards.pattern_of_folder(path):
        return False
    return not tables.is_table(path) or files.plain_name(path).endswith((".csv", ".tsv"))


def _starts_like_table(path: str, encoding: str) -> bool:
    filled_lines = filter(str.strip, files.read_lines(path, encoding))
    lines = [line[:1000] for line in itertools.islice(filled_lines, HEADER_WITHIN)]
    rows = [{key(cell.strip('"')) for cell in re.split("[\t,;|]", line)} for line in lines]
    annotation_keys = set(map(key, ANNOTATION_KEYS))
    if any(row.intersection(INPUT_KEYS) and row & annotation_keys for row in rows):
        return True
    if not lines or not tables.is_table(path):
        return False
    # A file named .csv or .tsv may also have no column of tags, or no header.
    if rows[0].intersection(INPUT_KEYS) and not any(map(TAG.fullmatch, lines[0].split())):
        return True
    return 2 * sum("," in line and "\t" not in line for line in lines) > len(lines)


def has_words(table: Table) -> bool:
    """Returns whether the table has words to tag, as opposed to texts with spans.

    An export with spans may also list the tokens of each text, as Prodigy's does, but without tags.
    """
    cells = (row[column] for column in table.find(WORD_KEYS) for row in table.rows)
    first_cell = values.parse_printed(next(filter(None, cells), None))
    if not first_cell or (isinstance(first_cell, list) and isinstance(first_cell[0], dict)):
        return False
    has_spans = table.find(["text"]) and table.find(["spans", "entities", "label"])
    return bool(table.find(TAG_LIST_KEYS) or not has_spans)


def read(
    table: Table, *, needs_tags: bool, names: Sequence[str] = (), reads_tags: bool = True
) -> Tagged:
    """Reads the sentences of a table. `names` are the names of numbered tags."""
    columns = [_find_column(table, WORD_NAMES, WORD_KEYS)]
    if needs_tags or (reads_tags and table.find(TAG_KEYS)):
        columns.append(_find_column(table, ["ner_tags"], TAG_LIST_KEYS, TAG_KEYS))
    raw_sentences: Iterable[RawSentence]
    if _has_lists(table, columns[0]):
        if needs_tags:
            table = labelling_tools.keep_labelled_rows(table, columns[:1])
        raw_sentences = _read_sentence_rows(table, columns)
    else:
        raw_sentences = _read_word_rows(table, columns)

    sentences, name_of = [], label_names.namer(names)
    for lines, words, cells in raw_sentences:
        tags = _parse_tags(table.path, lines, cells, name_of)
        if words:
            sentences.append(Sentence([str(word) or " " for word in words], tags, lines, 0))
        else:
            table.left_out["rows with no words"] += 1
    if not sentences:
        raise DataError(f"{table.path} has no words. Check the file.")
    log.info(table.summary(len(sentences), {"words": columns[0], "tags": columns[1:]}))
    return Tagged(table.path, sentences, marks_documents=False)


def _find_column(table: Table, *name_groups: Sequence[str]) -> int:
    """Returns the column from the first group of names that matches any."""
    names = next((names for names in name_groups if table.find(names)), name_groups[-1])
    return table.column(names, f"Rename a column. {span_exports.EXAMPLE_ROWS}")


def _has_lists(table: Table, column: int) -> bool:
    sample = [values.parse_printed(row[column]) for row in table.rows[:100]]
    return 2 * sum(isinstance(cell, list) for cell in sample) >= len(sample)


def _parse_tags(
    path: Input, lines: list[int], cells: list[Any], name_of: Callable[[str], str | None]
) -> list[str]:
    tags = [as_tag(name_of(str(cell)) or str(cell)) for cell in cells]
    for line, tag in zip(lines, tags, strict=False):
        if TAG.fullmatch(tag):
            continue
        if tag.isdigit():
            fix = f"For numbered tags, list one name per line in {flag('label_names_file')}."
        else:
            fix = "Use tags such as O, B-PER and I-PER."
        raise DataError(f"{line_of(path, line)}: {tag[:30]!r} is not a tag. {fix}")
    return tags


def _read_sentence_rows(table: Table, columns: list[int]) -> Iterator[RawSentence]:
    """`columns` are the column of word lists, and the column of tag lists if there is one."""
    has_tags = len(columns) > 1
    for line, *lists in zip(table.lines, *map(table.parse, columns), strict=True):
        for column, cell in zip(columns, lists, strict=True):
            if not isinstance(cell, list) or not set(map(type, cell)) <= {str, int}:
                raise DataError(
                    f"{line_of(table.path, line)}: {table.header[column]} must be a list with one "
                    "string per word."
                )
        words, tags = lists[0], lists[1] if has_tags else []
        if has_tags and len(tags) != len(words):
            raise DataError(
                f"{line_of(table.path, line)}: it has {len(words)} words and {len(tags)} "
                "tags. Each word needs exactly one tag."
            )
        yield [line] * len(words), words, tags


def _read_word_rows(table: Table, columns: list[int]) -> list[RawSentence]:
    """`columns` are the column of words, and the column of tags if there is one."""
    words = table.cells(columns[0])
    tags = table.cells(columns[1]) if len(columns) > 1 else []
    tags = [tag.removesuffix(".0") for tag in tags]  # pandas may write numbered tags as floats
    id_columns, ids = _sentence_ids(table)
    starts = _sentence_starts(table, ids)
    if not any(ids) and len(starts) == 1:
        raise DataError(
            f"{table.path} seems to have one word per row, but nothing shows where a sentence "
            f"ends. Its columns are {table.names()}. Add a sentence_id column. "
            f"{span_exports.EXAMPLE_ROWS}"
        )
    id_count = len(set(ids))
    if any(ids) and 2 * len(starts) > len(words) > id_count and len(starts) > 2 * id_count:
        raise DataError(
            f"{table.path}: the rows of a sentence are not together. Sort the rows by "
            f"{table.names(id_columns)}, and keep the words of each sentence in order."
        )
    table.form = f"sentences, built from {len(words):,} rows of words"
    return [
        (table.lines[start:end], words[start:end], tags[start:end])
        for start, end in itertools.pairwise([*starts, len(words)])
    ]


def _sentence_starts(table: Table, ids: list[str]) -> list[int]:
    """A sentence starts at each new id, which may appear only in the sentence's first row.

    In a CSV or TSV file without ids, a sentence starts after each empty row.
    """
    splits_at_gaps = table.separator and not ids[0]
    starts, current_id = [0], ids[0]
    for row in range(1, len(ids)):
        is_after_gap = table.lines[row] > table.lines[row - 1] + 1
        if (splits_at_gaps and is_after_gap) or ids[row] not in ("", current_id):
            starts.append(row)
        current_id = ids[row] or current_id
    return starts


def _sentence_ids(table: Table) -> tuple[list[int], list[str]]:
    """Returns the columns that identify a sentence, and each row's id, which may be empty."""
    for name in ID_KEYS:
        if matches := table.find([name]):
            columns = table.find(["doc_id", "document_id"])[:1] + matches[:1]
            rows = zip(*map(table.cells, columns), strict=True)
            return columns, ["/".join(cells) if cells[-1] else "" for cells in rows]

    # A column named "id" may number the sentences, the rows, or the words within each sentence.
    columns = table.find(["id"])
    ids = table.cells(columns[0]) if columns else []
    if len(set(ids)) == len(ids):
        return columns, [""] * len(table.rows)
    counts_up = [a.isdecimal() and b == str(int(a[:18]) + 1) for a, b in itertools.pairwise(ids)]
    if 2 * sum(counts_up) > len(counts_up):
        restarts = itertools.accumulate((not is_next for is_next in counts_up), initial=0)
        ids = list(map(str, restarts))
    return columns, ids
