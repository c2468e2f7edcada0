"""CoNLL files: a word and its tag on each line, and a blank line after each sentence."""

import collections
import dataclasses
import functools
import itertools
import logging
import zlib
from collections.abc import Callable, Iterator, Sequence

from ..errors import DataError, flag
from ..io.inputs import Input, line_of
from . import conll_layout, label_names, tables
from .conll_layout import DOCUMENT_MARK, TAG, Block, Layout, as_tag, cells, is_document_mark
from .splits import Places

log = logging.getLogger("bertkit")
NO_DATA = (
    "CoNLL-2003 cannot be downloaded, because its Reuters text is licensed: ask NIST for the "
    "Reuters corpus (https://trec.nist.gov/data/reuters/reuters.html), and build eng.train, "
    "eng.testa and eng.testb with the scripts at https://www.clips.uantwerpen.be/conll2003/ner/."
)
PLACES = Places(
    {
        "train": ["train.txt", "eng.train", ".*train.*"],
        "dev": ["valid.txt", "dev.txt", "eng.testa", ".*dev.*", ".*val.*", ".*testa.*"],
        "test": ["test.txt", "eng.testb", ".*testb.*", r".*test\..*", ".*test.*"],
    },
    advice=NO_DATA,
    allows_json_copies=True,
)


@dataclasses.dataclass
class Sentence:
    words: list[str]
    tags: list[str]  # in the file's tagging scheme; empty if the file has no tags
    lines: list[int]  # the line number of each word
    document: int
    source: tuple[str, list[int], list[int]] | None = None  # a text, and its words' starts and ends


@dataclasses.dataclass
class Tagged:
    """The sentences of a file, with any tags."""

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
        """Returns the end of each part of about `size` sentences. Documents are never split."""
        ends = [0]
        for end, (last, following) in enumerate(itertools.pairwise(self.sentences), 1):
            may_cut = not self.marks_documents or last.document != following.document
            if may_cut and end - ends[-1] >= size:
                ends.append(end)
        return [*ends[1:], len(self.sentences)]

    def all(self, name: str) -> list[str]:
        """Returns the "words" or the "tags" of all sentences as one list."""
        return [value for sentence in self.sentences for value in getattr(sentence, name)]


def read(
    path: str,
    encoding: str = "utf-8",
    *,
    needs_tags: bool,
    names: Sequence[str] = (),
    column: int | None = None,
) -> Tagged:
    """Reads a CoNLL file. `names` are the names of numbered tags, and `column` is --tag_column."""
    name_of = label_names.namer(names)
    tag_of = functools.cache(lambda cell: as_tag(name_of(cell) or cell))
    left_out = collections.Counter[str]()
    blocks = list(conll_layout.read_blocks(path, encoding, left_out))
    lines = itertools.chain.from_iterable(blocks)
    numbered_rows = [(number, cells(line)) for number, line in lines if not is_document_mark(line)]
    rows = [row for _, row in numbered_rows]

    layout = conll_layout.detect(path, numbered_rows)
    if len(blocks) == 1 and not layout.has_sentence_ids:
        conll_layout.require_no_id_column(path, rows)
    column = _checked_tag_column(path, column, layout, needs_tags)
    column = column or conll_layout.detect_tag_column(path, rows, layout, tag_of)
    _log_layout(path, layout, column, left_out)

    data = _read_sentences(path, blocks, layout, column, tag_of)
    if needs_tags or any(map(TAG.fullmatch, data.all("tags"))):
        _require_valid_tags(data)
    else:
        _require_one_word_per_line(path, numbered_rows, layout)
        for sentence in data.sentences:
            sentence.tags = []
    return data


def _checked_tag_column(
    path: str, column: int | None, layout: Layout, needs_tags: bool
) -> int | None:
    """Validates --tag_column. A file that needs no tags may lack that column."""
    if not column or (column > layout.width and not needs_tags):
        return None
    if not layout.word_column < column <= layout.width:
        raise DataError(
            f"{path} has {layout.width} columns, with the words in column {layout.word_column}, so "
            f"{flag('tag_column', column)} is not a column of tags. Choose one after the words."
        )
    return column


def _log_layout(
    path: str, layout: Layout, tag_column: int, left_out: collections.Counter[str]
) -> None:
    if layout.is_numbered:
        what = "sentence ids" if layout.has_sentence_ids else "numbers"
        log.info(f"{path}: the first column holds {what}, so the words are read from the second.")
    if tag_column < layout.width:
        log.info(f"{path}: the tags are read from column {tag_column} of {layout.width}.")
    if counts := tables.format_counts(left_out):
        log.info(f"{path}: left out {counts}.")


def _read_sentences(
    path: str, blocks: list[Block], layout: Layout, tag_column: int, tag_of: Callable[[str], str]
) -> Tagged:
    sentences, document = [], 0
    for block in blocks:
        for lines in _split_sentences(block, layout):
            if is_document_mark(lines[0][1]):
                document += 1
                continue
            sentence = Sentence([], [], [], document)
            for number, line in lines:
                word, tag = _word_and_tag(path, number, line, layout, tag_column)
                if not _is_multiword_token(line, tag, layout):
                    sentence.words.append(word)
                    sentence.tags.append(tag_of(tag) if tag else "")
                    sentence.lines.append(number)
            sentences.append(sentence)
    return Tagged(path, sentences, marks_documents=document > 0)


def _split_sentences(block: Block, layout: Layout) -> Iterator[Block]:
    """Splits a block at document marks, and wherever the first column shows a new sentence."""
    for are_marks, group in itertools.groupby(block, lambda row: is_document_mark(row[1])):
        lines = list(group)
        if are_marks or not layout.is_numbered:
            yield lines
            continue
        first_cells = [cells(line)[0] for _, line in lines]
        start = 0
        for index, cell in enumerate(first_cells[1:], 1):
            if layout.has_sentence_ids:
                is_new_sentence = cell != first_cells[start]
            else:
                is_new_sentence = cell == first_cells[start] and cell in ("0", "1")
            if is_new_sentence:
                yield lines[start:index]
                start = index
        yield lines[start:]


def _word_and_tag(
    path: str, number: int, line: str, layout: Layout, tag_column: int
) -> tuple[str, str]:
    """Returns a line's word, and the cell of its tag, which is "" if the line has only a word."""
    word, *annotations = _cells_from_word(line, layout)
    if tag_column == layout.width:
        return word, annotations[-1] if annotations else ""
    if layout.word_column + len(annotations) != layout.width:
        raise DataError(
            f"{line_of(path, number)}: the line has {len(cells(line))} columns, but the other "
            f"lines have {layout.width}. Use the same columns on every line."
        )
    return word, annotations[tag_column - layout.word_column - 1]


def _cells_from_word(line: str, layout: Layout) -> list[str]:
    """Returns a line's cells from the word on. Restores spaces that were taken for separators."""
    row, width, word = cells(line), layout.width, layout.word_column - 1
    could_lack_word = layout.is_numbered or line[0] in " \t"
    if len(row) == width - 1 and could_lack_word and TAG.fullmatch(row[-1]):
        row.insert(word, " ")  # the word is a space
    elif len(row) > width > 1 and "\t" not in line:
        if TAG.fullmatch(tag := as_tag(" ".join(row[width - 1 :]))):
            row[width - 1 :] = [tag]  # as in "Ann B-Full name"
        elif width == word + 2 and not any(map(TAG.fullmatch, row[word + 1 : -1])):
            row[word:-1] = [" ".join(row[word:-1])]  # as in "New York B-LOC"
    return row[word:] or row


def _is_multiword_token(line: str, tag: str, layout: Layout) -> bool:
    """In CoNLL-U, an untagged token with a number like 1-2 repeats the words that follow it."""
    return layout.is_numbered and tag in ("_", "*") and not cells(line)[0].isdigit()


def _require_valid_tags(data: Tagged) -> None:
    for sentence in data.sentences:
        for line, word, tag in zip(sentence.lines, sentence.words, sentence.tags, strict=True):
            if not TAG.fullmatch(tag):
                cause = f"{tag[:30]!r} is not a tag" if tag else f"{word[:30]!r} has no tag"
                raise DataError(
                    f"{line_of(data.path, line)}: {cause}. End each line with a space or tab and a "
                    "tag such as O, B-PER or I-PER, or select the column of tags with "
                    f"{flag('tag_column')}."
                )


def _require_one_word_per_line(
    path: str, numbered_rows: list[tuple[int, list[str]]], layout: Layout
) -> None:
    """Raises if a file with no tags looks like running text."""
    widest_line, widest_row = max(numbered_rows, key=lambda numbered_row: len(numbered_row[1]))
    if len(widest_row) > 4 or any(len(row) < len(widest_row) for _, row in numbered_rows):
        raise DataError(
            f"{line_of(path, widest_line)}: lines must have one word each, and the same number of "
            "columns. For running text, use `bertkit predict`."
        )
    if len(widest_row) > layout.word_column:
        log.warning(
            f"{path} has no tags, so only its column of words is read. If it is running text, "
            "use `bertkit predict`."
        )


def prediction_lines(data: Tagged, predicted: Sequence[str]) -> Iterator[str]:
    """Yields lines in conlleval's format: the word, any gold tag, and the predicted tag."""
    tags, document = iter(predicted), 0
    for sentence in data.sentences:
        if sentence.document != document:
            yield "\t".join([DOCUMENT_MARK, *(["O", "O"] if data.has_tags else ["O"])]) + "\n\n"
            document = sentence.document
        for index, word in enumerate(sentence.words):
            yield "\t".join([word, *sentence.tags[index : index + 1], next(tags)]) + "\n"
        if sentence.words:
            yield "\n"
