"""CoNLL files: a word a line, its tag last, and a blank line after each sentence.

The same may be JSON Lines: {"tokens": ["Ann", "left"], "ner_tags": ["B-PER", "O"]}
"""

import collections
import dataclasses
import itertools
import logging
import re
import unicodedata
import zlib
from collections.abc import Iterator, Mapping, Sequence

from ..errors import DataError, flag
from ..io import files
from ..io.inputs import InMemory, Input, line_of
from . import dialects, label_names, tables
from .splits import Places

log = logging.getLogger("bertkit")
DOCUMENT_MARK = "-DOCSTART-"
TAG = re.compile(r"O|[BIESLUM]-\S+( (?!(O|[BIESLUM]-\S+)( |$))\S+)*")  # B-PER, B-Full name
NUMBER = re.compile(r"\d+([-.]\d+)?")  # of a token
NO_DATA = (
    "CoNLL-2003 cannot be "
    "downloaded, because its Reuters text is licensed: ask NIST for the Reuters corpus "
    "(https://trec.nist.gov/data/reuters/reuters.html), and build eng.train, eng.testa and "
    "eng.testb "
    "with the scripts at https://www.clips.uantwerpen.be/conll2003/ner/."
)
PLACES = Places(
    {
        "train": ["train.txt", "eng.train", ".*train.*"],
        "dev": ["valid.txt", "dev.txt", "eng.testa", ".*dev.*", ".*val.*", ".*testa.*"],
        "test": ["test.txt", "eng.testb", ".*testb.*", r".*test\..*", ".*test.*"],
    },
    advice=NO_DATA,
    has_forms=True,
)
WORD_KEYS, TAG_KEYS = ("tokens", "words"), ("ner_tags", "tags", "labels")  # of JSON Lines


@dataclasses.dataclass
class Sentence:
    words: list[str]
    tags: list[str]  # as in the file; empty if it has none
    lines: list[int]
    document: int
    source: tuple[str, list[int], list[int]] | None = None  # a text, and its words' offsets


@dataclasses.dataclass
class Tagged:
    path: Input
    sentences: list[Sentence]
    marks_documents: bool

    def __len__(self) -> int:
        return len(self.sentences)

    def where(self, rows: Sequence[int]) -> "Tagged":
        return dataclasses.replace(self, sentences=[self.sentences[row] for row in rows])

    @property
    def has_tags(self) -> bool:
        return any(sentence.tags for sentence in self.sentences)

    @property
    def checksum(self) -> int:
        return zlib.crc32(ascii([(s.words, s.tags) for s in self.sentences]).encode())

    def inputs(self) -> Iterator[tuple[str, ...]]:
        return ((" ".join(sentence.words),) for sentence in self.sentences if sentence.words)

    def parts(self, size: int) -> list[int]:
        """Where to cut it into parts of about `size` sentences. A document stays whole."""
        ends = [0]
        for end, (last, following) in enumerate(itertools.pairwise(self.sentences), 1):
            may_cut = not self.marks_documents or last.document != following.document
            if may_cut and end - ends[-1] >= size:
                ends.append(end)
        return [*ends[1:], len(self.sentences)]

    def all(self, name: str) -> list[str]:
        """The "words" or the "tags" of all sentences, end to end."""
        return [value for sentence in self.sentences for value in getattr(sentence, name)]


def read(
    path: Input,
    encoding: str = "utf-8",
    *,
    needs_tags: bool,
    names: Sequence[str] = (),
    column: int | None = None,
) -> Tagged:
    """`names` are those of numbered tags. `column` is the tags', from 1, if it is not the last."""
    if isinstance(path, InMemory) or tables.is_json(path):
        return from_json(
            tables.read_table(path, WORD_KEYS, encoding), needs_tags=needs_tags, names=names
        )
    name_of = label_names.namer(names)
    usual, is_numbered = _layout(path, encoding)
    if is_numbered:
        log.info(f"{path}: the first column holds numbers, so the words are read from the second.")
    if column and column > usual and not needs_tags:
        column = None
    if column and not 1 + is_numbered < column <= usual:
        raise DataError(
            f"{path} has {usual} columns, with its words in column {1 + is_numbered}, so "
            f"{flag('tag_column', column)} names no tags. Correct that."
        )
    after = usual - (column or usual)  # the columns that follow the tag
    beside: dict[int, set[str]] = collections.defaultdict(set)  # the other columns' cells
    sentences: list[Sentence] = []
    document, marks_documents = 0, False
    widths: dict[int, int] = {}  # a number of columns: the first line that has it
    for block in _blocks(path, encoding):
        for is_mark, rows in itertools.groupby(block, lambda row: _is_mark(row[1])):
            if is_mark:
                document, marks_documents = document + 1, True
                continue
            sentences.append(sentence := Sentence([], [], [], document))
            for number, text in rows:
                widths.setdefault(len(_cells(text)), number)
                word, *others = _mended(text, usual, is_numbered)
                others = others[: max(len(others) - after, 0)]
                for place, cell in enumerate(others[:-1], 2 + is_numbered):
                    beside[place].add(cell if TAG.fullmatch(cell) else "")
                sentence.words.append(word)
                sentence.tags.append(_tag(name_of(others[-1]) or others[-1]) if others else "")
                sentence.lines.append(number)

    data = Tagged(path, sentences, marks_documents)
    if not needs_tags and not any(map(TAG.fullmatch, data.all("tags"))):
        if len(widths) > 1 or max(widths) > 4:
            raise DataError(
                f"{line_of(path, widths[max(widths)])}: lines must have one word each, and the "
                "same columns. For running text, use `bertkit predict`."
            )
        if max(widths) > 1 + is_numbered:
            log.warning(
                f"{path} has no tags, so only its column of words is read. If it is running text, "
                "use `bertkit predict`."
            )
        for sentence in sentences:
            sentence.tags = []
    for sentence in sentences:
        for line, word, tag in zip(sentence.lines, sentence.words, sentence.tags, strict=False):
            if not TAG.fullmatch(tag):
                cause = f"{tag[:30]!r} is not a tag" if tag else f"{word[:30]!r} has no tag"
                raise DataError(
                    f"{line_of(path, line)}: {cause}. End each line with a space or tab and a tag "
                    "such as O, B-PER or I-PER, or name the tags' column with "
                    f"{flag('tag_column')}."
                )
    if not column and data.has_tags:
        _require_one_column_of_tags(path, {*data.all("tags")}, beside, usual, needs_tags)
    return data


def _require_one_column_of_tags(
    path: str, tags: set[str], beside: Mapping[int, set[str]], last: int, needs_tags: bool
) -> None:
    """Nested entities, or predicted ones, follow the true ones. Chunks have other types."""
    types = {tag[2:] for tag in tags} - {""}
    for column, cells in sorted(beside.items(), reverse=True):
        own = set() if "" in cells else {cell[2:] for cell in cells} - {""}
        if own & types or (own and not types and needs_tags):
            raise DataError(
                f"{path}: columns {column} and {last} could each be the tags. If the last has "
                f"nested or predicted entities, give {flag('tag_column', column)}; else give "
                f"{flag('tag_column', last)}."
            )


def has_words(table: tables.Table) -> bool:
    """Tokens may also stand beside a text with spans, as in Prodigy. They then have no tags."""
    first = next(filter(None, (row[c] for c in table.find(WORD_KEYS) for row in table.rows)), None)
    if not first or (isinstance(first, list) and isinstance(first[0], dict)):
        return False
    return bool(
        table.find(TAG_KEYS)
        or not (table.find(["text"]) and table.find(["spans", "entities", "label"]))
    )


def from_json(table: tables.Table, *, needs_tags: bool, names: Sequence[str] = ()) -> Tagged:
    """`names` are those of numbered tags."""
    keys, path = TAG_KEYS[:1] if table.find(TAG_KEYS[:1]) else TAG_KEYS, table.path
    columns = [table.column(WORD_KEYS, "Rename one.")]
    columns += [table.column(keys, "Rename one.")] if needs_tags or table.find(keys) else []
    sentences, name_of = [], label_names.namer(names)
    table = dialects.labelled_rows(table) if needs_tags else table
    for line, row in zip(table.lines, table.rows, strict=True):
        for column in columns:
            if not isinstance(row[column], list) or not {*map(type, row[column])} <= {str, int}:
                raise DataError(
                    f"{line_of(path, line)}: {table.header[column]} must be a list of texts, one "
                    "for each word."
                )
        words = [str(word) or " " for word in row[columns[0]]]
        tags = [_tag(name_of(str(tag)) or str(tag)) for c in columns[1:] for tag in row[c]]
        if columns[1:] and len(tags) != len(words):
            raise DataError(
                f"{line_of(path, line)}: it has {len(words)} words and {len(tags)} tags. Give each "
                "word one."
            )
        for tag in (tag for tag in tags if not TAG.fullmatch(tag)):
            fix = "Use such as O, B-PER, I-PER."
            if tag.isdigit():
                fix = (
                    "For tags by number, give their names, one a line, as "
                    f"{flag('label_names_file')}."
                )
            raise DataError(f"{line_of(path, line)}: {tag[:30]!r} is not a tag. {fix}")
        if words:
            sentences.append(Sentence(words, tags, [line] * len(words), 0))
        table.left_out["rows with no words"] += not words
    if not sentences:
        raise DataError(f"{path} has no words. Check the file.")
    log.info(table.account(len(sentences), {"words": columns[0], "tags": columns[1:]}))
    return Tagged(path, sentences, marks_documents=False)


def _blocks(path: str, encoding: str) -> Iterator[list[tuple[int, str]]]:
    """The numbered lines between blank ones."""
    block: list[tuple[int, str]] = []
    for number, line in enumerate(itertools.chain(files.read_lines(path, encoding), [""]), 1):
        line = line.removeprefix("\ufeff")  # of files that were joined
        if not line.strip():
            if block:
                yield block
            block = []
        elif block or not re.match(r"\s*(# ?\w+ ?= |# newdoc)", line):  # a comment, as in CoNLL-U
            block.append((number, line))


def _cells(line: str) -> list[str]:
    """Between tabs, a cell may hold spaces."""
    cells = line.split("\t" if "\t" in line.strip(" \t") else " ")
    return [cell for cell in (cell.strip(" \t") for cell in cells) if cell]


def _is_mark(line: str) -> bool:
    return line.split(None, 1)[0] == DOCUMENT_MARK


def _layout(path: str, encoding: str) -> tuple[int, bool]:
    """The number of columns that a line should have, and whether the first numbers the tokens."""
    widths, outside = collections.Counter[int](), collections.Counter[int]()
    numbered, first_other = 0, 0
    for block in _blocks(path, encoding):
        for line, cells in ((n, _cells(text)) for n, text in block if not _is_mark(text)):
            widths[len(cells)] += 1
            if cells[-1] == "O":  # no type can have made it longer
                outside[len(cells)] += 1
            numbered += (has_number := len(cells) > 1 and bool(NUMBER.fullmatch(cells[0])))
            if not first_other and not has_number:
                first_other = line
    if not widths:
        raise DataError(f"{path} is empty. It needs a word and its tag on each line.")
    usual = max(outside or widths, key=lambda width: ((outside or widths)[width], width))
    is_numbered = numbered > max(0.9 * widths.total(), 1) and usual > 1 + bool(outside)
    if is_numbered and first_other:
        raise DataError(
            f"{line_of(path, first_other)}: the other lines start with their token's number, and "
            "this one does not. Give it one, or remove it."
        )
    return usual, is_numbered


def _mended(line: str, usual: int, is_numbered: bool) -> list[str]:
    """A line's cells from its word on. A space may be the word, or be inside it or the tag."""
    cells, first = _cells(line), int(is_numbered)
    if len(cells) == usual - 1 and (is_numbered or line[0] in " \t") and TAG.fullmatch(cells[-1]):
        cells.insert(first, " ")
    elif len(cells) > usual > 1 and "\t" not in line:
        if TAG.fullmatch(tag := _tag(" ".join(cells[usual - 1 :]))):
            cells[usual - 1 :] = [tag]
        elif usual == first + 2 and not any(map(TAG.fullmatch, cells[first + 1 : -1])):
            cells[first:-1] = [" ".join(cells[first:-1])]
    return cells[first:]


def _tag(cell: str) -> str:
    """o and b-PER are O and B-PER."""
    return unicodedata.normalize("NFC", cell[:1].upper() + cell[1:])


def prediction_lines(data: Tagged, predicted: Sequence[str]) -> Iterator[str]:
    """Each word, its tag if it has one, and the predicted tag: the form that conlleval reads."""
    tags, document = iter(predicted), 0
    for sentence in data.sentences:
        if sentence.document != document:
            yield "\t".join([DOCUMENT_MARK, *(["O", "O"] if data.has_tags else ["O"])]) + "\n\n"
            document = sentence.document
        for index, word in enumerate(sentence.words):
            yield "\t".join([word, *sentence.tags[index : index + 1], next(tags)]) + "\n"
        if sentence.words:
            yield "\n"
