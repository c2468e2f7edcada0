"""CoNLL files: a word a line, its tag last, and a blank line after each sentence."""

import dataclasses
import itertools
import os
import re
import unicodedata
from collections.abc import Iterator, Sequence

from . import files
from .errors import DataError

FILE_NAMES = {  # patterns, in order of preference
    "train": ["train.txt", "eng.train", "*train*"],
    "dev": ["valid.txt", "dev.txt", "eng.testa", "*dev*", "*val*", "*testa*"],
    "test": ["test.txt", "eng.testb", "*testb*", "*test.*", "*test*"],
}
DOCUMENT_MARK = "-DOCSTART-"
TAG = re.compile(r"O|[BIESLU]-\S+")
NO_DATA = (
    "Name the data, with --data_dir or with --train_file and --eval_file. CoNLL-2003 cannot be "
    "downloaded, because its Reuters text is licensed: ask NIST for the Reuters corpus "
    "(https://trec.nist.gov/data/reuters/reuters.html), and build eng.train, eng.testa and "
    "eng.testb "
    "with the scripts at https://www.clips.uantwerpen.be/conll2003/ner/."
)


@dataclasses.dataclass
class Sentence:
    words: list[str]
    tags: list[str]  # as in the file; empty if it has none
    lines: list[int]
    document: int


@dataclasses.dataclass
class Tagged:
    path: str
    sentences: list[Sentence]
    marks_documents: bool

    @property
    def has_tags(self) -> bool:
        return bool(self.sentences[0].tags)

    def all(self, name: str) -> list[str]:
        """The "words" or the "tags" of all sentences, end to end."""
        return [value for sentence in self.sentences for value in getattr(sentence, name)]


def locate(split: str, data_dir: str | None) -> str:
    if not data_dir:
        raise DataError(NO_DATA)
    if not files.gfile.isdir(data_dir):
        raise DataError(f"{data_dir} is not a folder. Check --data_dir.")
    names = [name for name in files.list_names(data_dir) if not name.startswith(".")]
    for pattern in FILE_NAMES[split]:
        found = [
            name
            for name in names
            if re.fullmatch(re.escape(pattern).replace(r"\*", ".*"), name.lower())
        ]
        if len(found) == 1:
            return os.path.join(data_dir, found[0])
        if found:
            break
    flag = {"train": "train_file", "dev": "eval_file", "test": "predict_file"}[split]
    raise DataError(
        f"In {data_dir}, which has {', '.join(names[:10]) or 'no files'}, no one file is the "
        f"{split} set. Name it with --{flag}."
    )


def read(path: str, encoding: str = "utf-8", *, needs_tags: bool) -> Tagged:
    sentences: list[Sentence] = []
    document, marks_documents = 0, False
    widths: dict[int, int] = {}  # a number of columns: the first line that has it
    for block in _blocks(path, encoding):
        for is_mark, rows in itertools.groupby(block, lambda row: row[1][0] == DOCUMENT_MARK):
            if is_mark:
                document, marks_documents = document + 1, True
                continue
            lines, columns = zip(*rows, strict=True)
            widths = {
                len(cells): line for line, cells in zip(lines[::-1], columns[::-1], strict=True)
            } | widths
            tags = [_tag(cells[-1]) if len(cells) > 1 else "" for cells in columns]
            sentences.append(Sentence([cells[0] for cells in columns], tags, list(lines), document))
    if not sentences:
        raise DataError(f"{path} is empty. It needs a word and its tag on each line.")

    data = Tagged(path, sentences, marks_documents)
    if not needs_tags and not any(
        tag == "O" or tag.startswith(("B-", "I-")) for tag in data.all("tags")
    ):
        if len(widths) > 1 or max(widths) > 4:
            raise DataError(
                f"{path}, line {widths[max(widths)]}: lines must have one word each, and the same "
                "columns. For running text, use `bertkit predict`."
            )
        for sentence in sentences:
            sentence.tags = []
    for sentence in sentences:
        for line, word, tag in zip(sentence.lines, sentence.words, sentence.tags, strict=False):
            if not TAG.fullmatch(tag):
                cause = f"{tag[:30]!r} is not a tag" if tag else f"{word[:30]!r} has no tag"
                raise DataError(
                    f"{path}, line {line}: {cause}. End each line with a space or tab and a tag "
                    "such as O, B-PER or I-PER."
                )
    return data


def _blocks(path: str, encoding: str) -> Iterator[list[tuple[int, list[str]]]]:
    """The numbered, split lines between blank ones. Between tabs, a word may hold spaces."""
    block: list[tuple[int, list[str]]] = []
    for number, line in enumerate(itertools.chain(files.read_lines(path, encoding), [""]), 1):
        line = line.strip(" \t")
        if not line.strip():
            if block:
                yield block
            block = []
        elif block or not re.match(r"# ?\w+ ?= |# newdoc", line):  # a comment, as in CoNLL-U
            block.append((number, re.split(r" *\t[ \t]*" if "\t" in line else " +", line)))


def _tag(cell: str) -> str:
    """o and b-PER are O and B-PER."""
    return unicodedata.normalize("NFC", cell[:1].upper() + cell[1:])


def format_predictions(data: Tagged, predicted: Sequence[str]) -> str:
    """Each word, its tag if it has one, and the predicted tag: the form that conlleval reads."""
    tags, lines, document = iter(predicted), [], 0
    for sentence in data.sentences:
        if sentence.document != document:
            lines += ["\t".join([DOCUMENT_MARK, *"O" * (1 + data.has_tags)]), ""]
            document = sentence.document
        lines += [
            "\t".join([word, *sentence.tags[i : i + 1], next(tags)])
            for i, word in enumerate(sentence.words)
        ]
        lines.append("")
    return "\n".join(lines) + "\n"
