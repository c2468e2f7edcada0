"""How a CoNLL file is laid out: which of its lines are words, and what each column holds."""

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
NUMBER = re.compile(r"\d+([-.]\d+)?")  # of a token
KEYED_COMMENT = re.compile(r"\s*(# ?[\w.]+ ?= |# newdoc)")  # as in CoNLL-U
MARKUP = re.compile(r"\s*</?(s|p|doc|titles?|editor)\b[^>]*>")  # as in VLSP 2016
Block = list[tuple[int, str]]  # lines, with their numbers


class Layout(NamedTuple):
    width: int
    is_numbered: bool  # the words are in the second column
    has_ids: bool  # the first is then each sentence's id, and not each token's number


def blocks(path: str, encoding: str, left_out: collections.Counter[str]) -> Iterator[Block]:
    """The lines between blank ones and markup, without the comments above them."""
    block, beside = Block(), list[str]()
    for number, line in enumerate(itertools.chain(files.read_lines(path, encoding), [""]), 1):
        line = line.removeprefix("\ufeff")  # of files that were joined
        markup = MARKUP.match(line)
        rest = line[markup.end() :] if markup else line
        if markup and rest[:1].isspace() and _kind(cells(line)) == "tag":  # it is a word
            markup, rest = None, line
        if block and (markup or not line.strip()):
            beside = next((cells(x) for _, x in block if not x.lstrip().startswith("#")), beside)
            words = [*itertools.dropwhile(lambda row: _is_comment(row[1], beside), block)]  # noqa: B023
            left_out["comments"] += len(block) - len(words)
            yield from filter(None, [words])
            block = []
        if markup and _kind(cells(rest)) != "tag":
            left_out["lines of markup"] += 1
        elif rest.strip():
            block.append((number, rest))


def _kind(row: list[str]) -> str:
    """Of what follows a line's word."""
    if any(TAG.fullmatch(as_tag(cell)) for cell in row[1:]):
        return "tag"
    return "number" if row[1:] and row[-1].isdigit() else ""


def _is_comment(line: str, beside: list[str]) -> bool:
    """A hashtag is a word, if the rest of its line is like the line `beside` it."""
    if not line.lstrip().startswith("#") or len(own := cells(line)) == 1:
        return False
    is_alike = _kind(own) == _kind(beside or own) and len(own) == len(beside)
    return bool(KEYED_COMMENT.match(line)) or not (is_alike or TAG.fullmatch(own[1]))


def cells(line: str) -> list[str]:
    """Between tabs, a cell may hold spaces."""
    parts = line.split("\t" if "\t" in line.strip(" \t") else " ")
    return [cell for cell in (cell.strip(" \t") for cell in parts) if cell]


def is_mark(line: str) -> bool:
    return line.split(None, 1)[0] == DOCUMENT_MARK


def as_tag(cell: str) -> str:
    """o and b-PER are O and B-PER."""
    return unicodedata.normalize("NFC", cell[:1].upper() + cell[1:])


def find(path: str, rows: list[tuple[int, list[str]]]) -> Layout:
    """From the cells of each line of words."""
    if not rows:
        raise DataError(f"{path} is empty. It needs a word and its tag on each line.")
    widths = collections.Counter(len(row) for _, row in rows)
    # No type can have made a line longer that ends in O.
    outside = collections.Counter(len(row) for _, row in rows if row[-1] == "O")
    width = max(outside or widths, key=lambda width: ((outside or widths)[width], width))
    if width <= 1 + bool(outside):
        return Layout(width, False, False)
    repeats = sum(a[0] == b[0] for (_, a), (_, b) in itertools.pairwise(rows))
    if repeats > max(len(rows) / 2, 1):
        return Layout(width, True, True)
    others = [line for line, row in rows if len(row) == 1 or not NUMBER.fullmatch(row[0])]
    is_numbered = len(rows) - len(others) > max(0.9 * len(rows), 1)
    if is_numbered and others:
        raise DataError(
            f"{path}, line {others[0]}: the other lines start with their token's number, and this "
            "one does not. Give it one, or remove it."
        )
    return Layout(width, is_numbered, False)


def tag_column(
    path: str, rows: list[list[str]], layout: Layout, tag_of: Callable[[str], str]
) -> int:
    """From 1: the last that holds tags, unless it has the entities within another's."""
    whole, types = [row for row in rows if len(row) == layout.width], dict[int, set[str]]()
    for column in range(2 + layout.is_numbered, layout.width + 1):
        counts = collections.Counter(row[column - 1] for row in whole)
        tags = [cell for cell in counts if TAG.fullmatch(tag_of(cell))]
        own = {tag_of(cell)[2:] for cell in tags} - {""}
        is_chunks = column < layout.width and own & {"NP", "VP"}
        if sum(counts[cell] for cell in tags) > 0.9 * len(whole) and not is_chunks:
            types[column] = own
    *earlier, last = types or [layout.width]
    for rival in reversed(earlier):
        pairs = [(tag_of(row[rival - 1]) != "O", tag_of(row[last - 1]) != "O") for row in whole]
        tagged = collections.Counter(pairs)  # by whether each of the two has an entity
        shares_types = types[rival] & (types[last] or types[rival])
        encloses = tagged[True, False] and tagged[True, True] > tagged[False, True]
        if not shares_types and not encloses:
            continue
        # With other types, the enclosing column may hold the outer entities, or phrases.
        is_outer = tagged[True, False] > tagged[True, True] >= 9 * tagged[False, True]
        if not (shares_types and is_outer):
            raise DataError(
                f"{path}: columns {rival} and {last} could each be the tags. If the last has "
                f"nested or predicted entities, give {flag('tag_column', rival)}; else give "
                f"{flag('tag_column', last)}."
            )
        last = rival
    return last


def require_no_later_ids(path: str, rows: list[list[str]]) -> None:
    """Of a file with no blank line, whose sentences a column other than the first may number."""
    for number, column in enumerate([*zip(*rows, strict=False)][1:], 2):
        ids = [int(cell) for cell in column if cell.isdecimal() and len(cell) < 20]
        if len(ids) == len(rows) > 2 * len({*ids}) > 2 and ids == sorted(ids):
            raise DataError(
                f"{path}: column {number} seems to number the sentences. Name the columns, as in "
                f"{flag('columns', 'word,tag,sentence_id')}."
            )
