"""Detecting the layout of a CoNLL file: which lines are words, and what each column holds."""

import collections
import itertools
import re
import unicodedata
from collections.abc import Callable, Iterator
from typing import NamedTuple

from ..errors import DataError, flag
from ..io import files

DOCUMENT_MARK = "-DOCSTART-"
TAG = re.compile(r"O|[BIESLUM]-\S+( (?!(O|[BIESLUM]-\S+)( |$))\S+)*")  # B-PER, B-Full name
TOKEN_NUMBER = re.compile(r"\d+([-.]\d+)?")
CONLLU_COMMENT = re.compile(r"\s*(# ?[\w.]+ ?= |# newdoc)")
MARKUP = re.compile(r"\s*</?(s|p|doc|titles?|editor)\b[^>]*>")  # as in VLSP 2016
Block = list[tuple[int, str]]  # consecutive lines, with their line numbers


class Layout(NamedTuple):
    width: int  # the usual number of columns
    is_numbered: bool  # the first column has numbers or ids, and the second has the words
    has_sentence_ids: bool  # the first column identifies the sentence, and not the token

    @property
    def word_column(self) -> int:
        """The column of the words, counted from 1."""
        return 2 if self.is_numbered else 1


def cells(line: str) -> list[str]:
    """Splits a line at tabs, or at spaces if it has no tabs."""
    parts = line.split("\t" if "\t" in line.strip(" \t") else " ")
    return [cell for part in parts if (cell := part.strip(" \t"))]


def is_document_mark(line: str) -> bool:
    return line.split(None, 1)[0] == DOCUMENT_MARK


def as_tag(cell: str) -> str:
    """Capitalizes a tag's prefix: o → O, b-PER → B-PER"""
    return unicodedata.normalize("NFC", cell[:1].upper() + cell[1:])


def read_blocks(path: str, encoding: str, left_out: collections.Counter[str]) -> Iterator[Block]:
    """Yields the groups of lines between blank lines and markup, without their leading comments."""
    word_row: list[str] = []  # a recent line that is certainly not a comment
    for block in _split_at_gaps(path, encoding, left_out):
        word_row = next((cells(line) for _, line in block if not _has_hash(line)), word_row)
        start = 0
        while start < len(block) and _is_comment(block[start][1], word_row):
            start += 1
        left_out["comments"] += start
        if start < len(block):
            yield block[start:]


def _split_at_gaps(path: str, encoding: str, left_out: collections.Counter[str]) -> Iterator[Block]:
    block: Block = []
    for number, line in enumerate(files.read_lines(path, encoding), 1):
        has_markup, text = _strip_markup(line.removeprefix("\ufeff"))  # joined files have many BOMs
        if block and (has_markup or not text.strip()):
            yield block
            block = []
        if has_markup and _annotation_kind(cells(text)) != "tag":
            left_out["lines of markup"] += 1
        elif text.strip():
            block.append((number, text))
    if block:
        yield block


def _strip_markup(line: str) -> tuple[bool, str]:
    """Returns whether the line starts with markup such as <s>, and the text after the markup."""
    markup = MARKUP.match(line)
    if not markup:
        return False, line
    text = line[markup.end() :]
    if text[:1].isspace() and _annotation_kind(cells(line)) == "tag":  # <s> is a tagged word here
        return False, line
    return True, text


def _annotation_kind(row: list[str]) -> str:
    """Returns what follows the word on a line: "tag", "number", or "" for neither."""
    if any(TAG.fullmatch(as_tag(cell)) for cell in row[1:]):
        return "tag"
    return "number" if row[1:] and row[-1].isdigit() else ""


def _has_hash(line: str) -> bool:
    return line.lstrip().startswith("#")


def _is_comment(line: str, word_row: list[str]) -> bool:
    """A line that starts with # is a hashtag, not a comment, if it has `word_row`'s columns."""
    if not _has_hash(line) or len(row := cells(line)) == 1:
        return False
    if CONLLU_COMMENT.match(line):
        return True
    has_same_columns = len(row) == len(word_row) and _annotation_kind(row) == _annotation_kind(
        word_row
    )
    return not has_same_columns and not TAG.fullmatch(row[1])


def detect(path: str, rows: list[tuple[int, list[str]]]) -> Layout:
    """Detects the layout from the line number and cells of every word."""
    if not rows:
        raise DataError(f"{path} is empty. It needs a word and its tag on each line.")
    # Lines tagged O are the best evidence, because an entity type with a space adds a cell.
    outside_widths = collections.Counter(len(row) for _, row in rows if row[-1] == "O")
    widths = outside_widths or collections.Counter(len(row) for _, row in rows)
    width = max(widths, key=lambda width: (widths[width], width))
    if width <= (2 if outside_widths else 1):
        return Layout(width, is_numbered=False, has_sentence_ids=False)
    repeats = sum(a[0] == b[0] for (_, a), (_, b) in itertools.pairwise(rows))
    if repeats > max(len(rows) / 2, 1):
        return Layout(width, is_numbered=True, has_sentence_ids=True)
    return Layout(width, is_numbered=_has_token_numbers(path, rows), has_sentence_ids=False)


def _has_token_numbers(path: str, rows: list[tuple[int, list[str]]]) -> bool:
    unnumbered = [line for line, row in rows if len(row) == 1 or not TOKEN_NUMBER.fullmatch(row[0])]
    is_numbered = len(rows) - len(unnumbered) > max(0.9 * len(rows), 1)
    if is_numbered and unnumbered:
        raise DataError(
            f"{path}, line {unnumbered[0]}: the other lines start with a token number, but this "
            "line does not. Add the number, or remove the line."
        )
    return is_numbered


def detect_tag_column(
    path: str, rows: list[list[str]], layout: Layout, tag_of: Callable[[str], str]
) -> int:
    """Returns the column of the tags, counted from 1.

    This is the last column that holds tags, unless its entities are nested in an earlier column's.
    """
    rows = [row for row in rows if len(row) == layout.width]
    types = _entity_types_by_column(rows, layout, tag_of)
    *earlier_columns, chosen = types or [layout.width]
    for earlier in reversed(earlier_columns):
        counts = collections.Counter(
            (tag_of(row[earlier - 1]) != "O", tag_of(row[chosen - 1]) != "O") for row in rows
        )
        both, only_earlier, only_chosen = (
            counts[True, True],
            counts[True, False],
            counts[False, True],
        )
        shares_types = types[earlier] & (types[chosen] or types[earlier])
        encloses = only_earlier and both > only_chosen
        if shares_types and only_earlier > both >= 9 * only_chosen:
            chosen = earlier
        elif shares_types or encloses:  # with other types, it could hold phrases and not entities
            raise DataError(
                f"{path}: columns {earlier} and {chosen} could each be the tags. If column "
                f"{chosen} has nested or predicted entities, give {flag('tag_column', earlier)}. "
                f"Otherwise give {flag('tag_column', chosen)}."
            )
    return chosen


def _entity_types_by_column(
    rows: list[list[str]], layout: Layout, tag_of: Callable[[str], str]
) -> dict[int, set[str]]:
    """Returns the entity types of each column that holds tags, except for syntactic chunks."""
    types_by_column = {}
    for column in range(layout.word_column + 1, layout.width + 1):
        counts = collections.Counter(row[column - 1] for row in rows)
        tag_cells = [cell for cell in counts if TAG.fullmatch(tag_of(cell))]
        types = {tag_of(cell)[2:] for cell in tag_cells} - {""}
        is_chunks = column < layout.width and types & {"NP", "VP"}
        if sum(counts[cell] for cell in tag_cells) > 0.9 * len(rows) and not is_chunks:
            types_by_column[column] = types
    return types_by_column


def require_no_id_column(path: str, rows: list[list[str]]) -> None:
    """Raises if a column after the first numbers the sentences of a file with no blank lines."""
    columns = list(zip(*rows, strict=False))
    for number, column in enumerate(columns[1:], 2):
        ids = [int(cell) for cell in column if cell.isdecimal() and len(cell) < 20]
        if len(ids) == len(rows) > 2 * len(set(ids)) > 2 and ids == sorted(ids):
            raise DataError(
                f"{path}: column {number} seems to number the sentences. Name the columns, as in "
                f"{flag('columns', 'word,tag,sentence_id')}."
            )
