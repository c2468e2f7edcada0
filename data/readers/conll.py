"""CoNLL files: a word and its tag on each line, and a blank line after each sentence."""

import collections
import dataclasses
import functools
import itertools
import logging
import zlib
from collections.abc import Iterator, Sequence

from ..errors import DataError, flag
from ..io.inputs import Input, line_of
from . import conll_layout, label_names
from .conll_layout import DOCUMENT_MARK, TAG, Block, Layout, as_tag, cells, is_mark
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
    has_forms=True,
)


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
    path: str,
    encoding: str = "utf-8",
    *,
    needs_tags: bool,
    names: Sequence[str] = (),
    column: int | None = None,
) -> Tagged:
    """`names` are those of numbered tags. `column` is the tags', from 1."""
    name_of, left_out = label_names.namer(names), collections.Counter[str]()
    tag_of = functools.cache(lambda cell: as_tag(name_of(cell) or cell))
    blocks = [*conll_layout.blocks(path, encoding, left_out)]
    rows = [(n, cells(line)) for block in blocks for n, line in block if not is_mark(line)]
    usual, is_numbered, _ = layout = conll_layout.find(path, rows)
    if len(blocks) == 1 and not layout.has_ids:
        conll_layout.require_no_later_ids(path, [row for _, row in rows])
    if is_numbered:
        what = "the sentences' ids" if layout.has_ids else "numbers"
        log.info(f"{path}: the first column holds {what}, so the words are read from the second.")
    if column and column > usual and not needs_tags:
        column = None
    if column and not 1 + is_numbered < column <= usual:
        raise DataError(
            f"{path} has {usual} columns, with its words in column {1 + is_numbered}, so "
            f"{flag('tag_column', column)} names no tags. Correct that."
        )
    column = column or conll_layout.tag_column(path, [row for _, row in rows], layout, tag_of)
    if column < usual:
        log.info(f"{path}: the tags are read from column {column} of {usual}.")
    if skipped := ", ".join(f"{count:,} {what}" for what, count in left_out.items() if count):
        log.info(f"{path}: left out {skipped}.")
    widths = {len(row): line for line, row in reversed(rows)}  # the first line that has each
    sentences: list[Sentence] = []
    document, marks_documents = 0, False
    for lines in (lines for block in blocks for lines in _sentences(block, layout)):
        if is_mark(lines[0][1]):
            document, marks_documents = document + 1, True
            continue
        sentences.append(sentence := Sentence([], [], [], document))
        for number, text in lines:
            word, *others = _mended(text, usual, is_numbered)
            if column < usual != 1 + is_numbered + len(others):
                raise DataError(
                    f"{line_of(path, number)}: it has {len(cells(text))} columns, where the others "
                    f"have {usual}. Give it the same."
                )
            others = others[: max(len(others) - (usual - column), 0)]
            if is_numbered and others[-1:] in (["_"], ["*"]) and not cells(text)[0].isdigit():
                continue  # CoNLL-U's 1-2 stands for the two words that follow it
            sentence.words.append(word)
            sentence.tags.append(tag_of(others[-1]) if others else "")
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
    return data


def _sentences(block: Block, layout: Layout) -> list[Block]:
    """A file may lack its blank lines, if its first column shows where sentences start."""
    found: list[Block] = []
    for are_marks, lines in itertools.groupby(block, lambda row: is_mark(row[1])):
        first = None
        for row in lines:
            own = cells(row[1])[0] if layout.is_numbered and not are_marks else ""
            is_new = own != first if layout.has_ids else own == first and own in ("0", "1")
            if first is None or is_new:
                found.append([])
                first = own
            found[-1].append(row)
    return found


def _mended(line: str, usual: int, is_numbered: bool) -> list[str]:
    """A line's cells from its word on. A space may be the word, or be inside it or the tag."""
    row, first = cells(line), int(is_numbered)
    if len(row) == usual - 1 and (is_numbered or line[0] in " \t") and TAG.fullmatch(row[-1]):
        row.insert(first, " ")
    elif len(row) > usual > 1 and "\t" not in line:
        if TAG.fullmatch(tag := as_tag(" ".join(row[usual - 1 :]))):
            row[usual - 1 :] = [tag]
        elif usual == first + 2 and not any(map(TAG.fullmatch, row[first + 1 : -1])):
            row[first:-1] = [" ".join(row[first:-1])]
    return row[first:] or row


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
