"""Corpora for pre-training. A document is a list of sentences."""

import collections
import dataclasses
import logging
import re
from collections.abc import Iterable, Iterator, Sequence

from ..errors import DataError
from ..io import files
from . import labelled, prose, tables

log = logging.getLogger("bertkit")
Document = list[str]
MAX_DOCUMENT = 2**25  # characters: some thirty times "Moby-Dick"
SMALLER_DOCUMENTS = {
    "sentences": "Put a blank line between documents.",
    "raw": "Put each document in a file of its own.",
    "jsonl": "Put each document on a line of its own.",
    "table": "Put each document in a row of its own.",
}


@dataclasses.dataclass(frozen=True)
class Form:
    """How a corpus is written. The names are the scripts' flags."""

    input_format: str = "sentences"
    language: str = "en"
    text_key: str = "text"
    wikipedia: bool = False
    header_line: int | None = None
    quotes: bool | None = None

    def of(self, path: str) -> "Form":
        """A file whose name says that it is JSON Lines or a table is read as that."""
        name = path.lower().removesuffix(".gz")
        if name.endswith((".jsonl", ".ndjson")):
            return dataclasses.replace(self, input_format="jsonl")
        is_table = name.endswith((".csv", ".tsv", ".xlsx"))
        return dataclasses.replace(self, input_format="table") if is_table else self


def read_documents(
    paths: Sequence[str], encoding: str = "utf-8", form: Form | None = None
) -> Iterator[Document]:
    """Streams a corpus. By default it has a sentence a line, and blank lines between documents."""
    form, counts, empty = form or Form(), collections.Counter[str](), []
    if form.text_key != Form.text_key and not any(
        form.of(path).input_format in ("jsonl", "table") for path in paths
    ):
        raise DataError(
            f"--text_key={form.text_key} is for JSON Lines or a table, and {paths[0]} would be "
            "read as plain text. Give --input_format=jsonl or table."
        )
    for path in paths:
        own, found = form.of(path), False
        read = _lines_of_rows if own.input_format == "table" else _lines_of_documents
        for lines in read(path, encoding, own):
            found = True
            if document := lines if own.input_format == "sentences" else _split(lines, own, counts):
                yield document
            else:
                counts["empty"] += 1
        empty += [path] * (not found)
    if empty and len(empty) == len(paths):
        raise DataError(f"{empty[0]} is empty. It needs text; or leave it out.")
    if empty:
        log.warning(f"Passed over {len(empty):,} empty files, such as {empty[0]}.")
    if form.wikipedia:
        log.info(
            f"Dropped {counts['dropped lines']:,} lines as headings, lists or tables: "
            f"{counts['dropped'] / max(counts['characters'], 1):.1%} of the text."
        )
    if counts["empty"]:
        log.info(f"Passed over {counts['empty']:,} documents with no text.")


def _lines_of_documents(path: str, encoding: str, form: Form) -> Iterator[list[str]]:
    lines: list[str] = []
    size = 0
    for number, line in enumerate(files.read_lines(path, encoding), 1):
        line = line.strip()
        if line and form.input_format == "jsonl":
            line = _text_of(line, path, number, form.text_key)
            size = len(line)
            if size <= MAX_DOCUMENT:
                yield re.split(r"\r\n?|\n", line)
        elif line or (lines and form.input_format == "raw"):
            lines.append(line)
            size += len(line) or 1
        elif lines:
            yield lines
            lines, size = [], 0
        if size > MAX_DOCUMENT:
            raise DataError(
                f"{path}, line {number}: a document may have {MAX_DOCUMENT:,} characters. "
                + SMALLER_DOCUMENTS[form.input_format]
            )
    if lines:
        yield lines


def _lines_of_rows(path: str, encoding: str, form: Form) -> Iterator[list[str]]:
    names = labelled.TEXT_NAMES if form.text_key == Form.text_key else (form.text_key,)
    hints = tables.Hints(form.header_line, form.quotes)
    table, rows = tables.open_table(path, names, encoding, hints=hints)
    count, column = 0, None
    for count, (line, cells) in enumerate(rows, 1):  # noqa: B007
        column = _text_column(table, names) if column is None else column
        yield re.split(r"\r\n?|\n", table.text(line, cells, column))
    log.info(table.account(count, {"text": _text_column(table, names)}))


def _text_column(table: tables.Table, names: Sequence[str]) -> int:
    fix = "Name the text's with --text_key. If it is plain text, rename it to end in .txt."
    return table.column(names[:1] if table.find(names[:1]) else names, fix)


def _text_of(line: str, path: str, number: int, name: str) -> str:
    if not line.startswith("{"):
        raise DataError(
            f'{path}, line {number}: each line must be a JSON object, such as {{"{name}": "…"}}. '
            "For plain text, give --input_format=raw."
        )
    fields = files.parse_json(line, path, number)
    keys = [name] if name in fields else [k for k in fields if tables.key(k) == tables.key(name)]
    if len(keys) != 1 or not isinstance(fields[keys[0]], str | None):
        raise DataError(
            f"{path}, line {number}: it has no text under {name!r}. Its keys are "
            f"{', '.join(map(repr, fields))[:200]}. Name the text's with --text_key."
        )
    return fields[keys[0]] or ""


def _split(lines: list[str], form: Form, counts: collections.Counter[str]) -> Document:
    paragraphs: Iterable[str] = prose.paragraphs(lines)
    if form.wikipedia:  # where a line is always a whole paragraph
        paragraphs = kept = list(filter(prose.is_article_prose, lines))
        size = sum(map(len, lines))
        counts.update({"characters": size, "dropped": size - sum(map(len, kept))})
        counts["dropped lines"] += sum(map(bool, lines)) - len(kept)
    return [sentence for text in paragraphs for sentence in prose.sentences(text, form.language)]


def embedded_documents() -> dict[str, Document]:
    """Real text that is on every machine: the topics of Python's `help()`, by name."""
    from pydoc_data.topics import topics

    def sentences(text: str) -> Iterator[str]:
        unruled = re.sub(r"[-=*+|~]{3,}", " ", text)  # underlined headings, and tables
        for paragraph in re.split(r"\n\s*\n", unruled):
            yield from filter(None, re.split(r"(?<=[.?!]) (?=[A-Z])", " ".join(paragraph.split())))

    return {name: list(sentences(text)) for name, text in sorted(topics.items())}


def write_documents(path: str, documents: Sequence[Document]) -> None:
    files.write_text(path, "\n".join("\n".join(document) + "\n" for document in documents))
