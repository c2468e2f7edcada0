"""Corpora for pre-training. A document is a list of sentences."""

import collections
import dataclasses
import logging
import os
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from ..errors import DataError, flag
from ..io import files
from ..io.inputs import Input, line_of
from . import label_columns, parquet, prose, tables
from .repeats import Once

log = logging.getLogger("bertkit")
Document = list[str]
MAX_DOCUMENT = 2**25  # characters: some thirty times "Moby-Dick"
# Prose that was not named as such may have any number of articles in a file. So it is cut at the
# first blank line after so many characters. A source of one file is cut after this share of it, or
# at its titles if it has those of WikiText or Markdown.
TITLE = re.compile(r"= [^=]+ =|# \S.*")
PROSE_PART, PARTS_OF_ONE_FILE = 2**20, 40
SMALLER_DOCUMENTS = {
    "sentences": "Put a blank line between documents.",
    "raw": "Put each document in a file of its own.",
    "jsonl": "Put each document on a line of its own.",
    "table": "Put each document in a row of its own.",
    "parquet": "Put each document in a row of its own.",
}

BY_ENDING = {
    **dict.fromkeys(["jsonl", "ndjson"], "jsonl"),
    **dict.fromkeys(["csv", "tsv", "xlsx"], "table"),
    **dict.fromkeys(["parquet", "arrow"], "parquet"),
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
    part_size: int | None = None  # of raw prose, if a file is not taken for one document
    by_titles: bool = False

    def of(self, path: Input) -> "Form":
        """A file whose name says that it is JSON Lines, a table or Parquet is read as that."""
        ending = os.path.splitext(files.plain_name(path))[1][1:]
        return dataclasses.replace(self, input_format=BY_ENDING.get(ending, self.input_format))


class Source(NamedTuple):
    """One of the names between the commas of --input_file."""

    name: str
    paths: Sequence[Input]
    form: Form
    encoding: str = "utf-8"
    is_guessed: bool = False  # its format

    def recognized(self) -> "Source":
        """With the format "auto" replaced by the one that its plain files show."""
        if self.form.input_format != "auto":
            return self
        plain = [str(path) for path in self.paths if self.form.of(path).input_format == "auto"]
        some = plain[:: len(plain) // 20 + 1]
        lines = [line for path in some for line in _start(path, self.encoding, 2**18 // len(some))]
        form = dataclasses.replace(self.form, input_format="sentences")
        if plain and (self.form.wikipedia or prose.is_running(lines)):
            size = PROSE_PART if plain[1:] else files.version(plain[0])[0] // PARTS_OF_ONE_FILE
            size = min(max(size, 1), PROSE_PART)
            form = dataclasses.replace(
                form, input_format="raw", part_size=size, by_titles=not plain[1:]
            )
            log.info(
                f"{self.name} is read as prose, since its lines are not sentences. If they are, "
                f"give {flag('input_format', 'sentences')}."
            )
        return self._replace(form=form, is_guessed=True)

    @property
    def input_format(self) -> str:
        return self.form.of(self.paths[0]).input_format

    def documents(self, once: Once | None = None) -> Iterator[Document]:
        return read_sources([self], once)


def _start(path: str, encoding: str, size: int) -> Iterator[str]:
    for line in files.read_lines(path, encoding):
        yield line[:size]
        if (size := size - len(line) - 1) <= 0:
            return


def read_sources(sources: Sequence[Source], once: Once | None = None) -> Iterator[Document]:
    """One after another. An empty one is passed over, as an empty file is."""
    named = [(path, source.form) for source in sources for path in source.paths]
    return _read(named, sources[0].encoding, once or list)


def require_usable(sources: Sequence[Source]) -> None:
    """Fails if a flag would do nothing to any of the files."""
    forms = [source.form.of(path) for source in sources for path in source.paths]
    keyed = [form for form in forms if form.text_key != Form.text_key]
    if keyed and not any(form.input_format in BY_ENDING.values() for form in keyed):
        raise DataError(
            f"{flag('text_key', keyed[0].text_key)} is for JSON Lines or a table, and "
            f"{sources[0].paths[0]} would be read as plain text. Give "
            f"{flag('input_format', 'jsonl')} or table."
        )
    if all(form.wikipedia and form.input_format == "sentences" for form in forms):
        raise DataError(
            f"{flag('wikipedia')} is for prose. Give {flag('input_format', 'raw')} or jsonl."
        )


def read_documents(
    paths: Sequence[str], encoding: str = "utf-8", form: Form | None = None
) -> Iterator[Document]:
    """Streams a corpus. By default it has a sentence a line, and blank lines between documents."""
    source = Source("", paths, form or Form(), encoding)
    if paths:
        require_usable([source._replace(form=dataclasses.replace(source.form, wikipedia=False))])
    yield from source.documents()


def _read(
    named: Sequence[tuple[Input, Form]], encoding: str, keep: Callable[[list[str]], list[str]]
) -> Iterator[Document]:
    counts, empty = collections.Counter[str](), []
    readers: dict[str, Callable[..., Iterator[list[str]]]]
    readers = {"jsonl": _lines_of_json, "table": _lines_of_rows, "parquet": _lines_of_parquet}
    for path, form in named:
        own, found = form.of(path), False
        reader: Any = readers.get(own.input_format, _lines_of_documents)
        for lines in reader(path, encoding, own):
            found = True
            is_prose = own.input_format != "sentences"  # or else each line counts as a paragraph
            if not (paragraphs := _paragraphs(lines, own, counts) if is_prose else lines):
                counts["empty"] += 1
            elif kept := keep(paragraphs):
                yield _sentences(kept, own.language) if is_prose else kept
        if not found:
            empty.append(path)
    if empty and len(empty) == len(named):
        raise DataError(f"{empty[0]} is empty. It needs text; or leave it out.")
    if empty:
        log.warning(f"Passed over {len(empty):,} empty files, such as {empty[0]}.")
    if "characters" in counts:
        log.info(
            f"Dropped {counts['dropped lines']:,} lines as headings, lists or tables: "
            f"{counts['dropped'] / max(counts['characters'], 1):.1%} of the text."
        )
    if counts["empty"]:
        log.info(f"Passed over {counts['empty']:,} documents with no text.")


def _lines_of_documents(path: str, encoding: str, form: Form) -> Iterator[list[str]]:
    lines: list[str] = []
    size, part_size = 0, form.part_size
    for number, line in enumerate(files.read_lines(path, encoding), 1):
        line = line.strip()
        if form.by_titles and not any(lines[-1:]) and TITLE.fullmatch(line):
            yield from filter(None, [lines])
            lines, size, part_size = [line], len(line), 2 * PROSE_PART
        elif part_size and size >= (2 * PROSE_PART if line else part_size):
            yield lines
            lines, size = [line] if line else [], len(line)
        elif line or (lines and form.input_format == "raw"):
            lines.append(line)
            size += len(line) or 1
        elif lines:
            yield lines
            lines, size = [], 0
        if size > MAX_DOCUMENT:
            raise DataError(
                f"{line_of(path, number)}: a document may have {MAX_DOCUMENT:,} characters. "
                + SMALLER_DOCUMENTS[form.input_format]
            )
    if lines:
        yield lines


def _lines_of_json(path: Input, encoding: str, form: Form) -> Iterator[list[str]]:
    name = form.text_key
    if isinstance(path, str):
        _require_objects(path, encoding, name)
    for line, fields in files.read_json_lines(path, encoding):
        known = fields if isinstance(fields, dict) else {}
        keys = [name] if name in known else [k for k in known if tables.key(k) == tables.key(name)]
        if len(keys) != 1 or not isinstance(text := fields[keys[0]], str | None):
            raise DataError(
                f"{line_of(path, line)}: it has no text under {name!r}. Its keys are "
                f"{', '.join(map(repr, known))[:200] or 'none'}. Name the text's with "
                f"{flag('text_key')}."
            )
        if len(text or "") > MAX_DOCUMENT:
            raise DataError(
                f"{line_of(path, line)}: a document may have {MAX_DOCUMENT:,} characters. "
                + SMALLER_DOCUMENTS["jsonl"]
            )
        yield re.split(r"\r\n?|\n", text or "")


def _require_objects(path: str, encoding: str, name: str) -> None:
    numbered = enumerate(map(str.strip, files.read_lines(path, encoding)), 1)
    number, first = next(((n, line) for n, line in numbered if line), (0, "{"))
    if not first.startswith("{"):
        raise DataError(
            f'{line_of(path, number)}: each line must be a JSON object, such as {{"{name}": "…"}}. '
            f"For plain text, give {flag('input_format', 'raw')}."
        )


def _lines_of_rows(path: str, encoding: str, form: Form) -> Iterator[list[str]]:
    names, hints = _text_names(form), tables.Hints(form.header_line, form.quotes)
    table, rows = tables.open_table(path, names, encoding, hints=hints)
    count, column = 0, None
    for count, (line, cells) in enumerate(rows, 1):  # noqa: B007
        column = _text_column(table, names) if column is None else column
        yield re.split(r"\r\n?|\n", table.text(line, cells, column))
    log.info(table.account(count, {"text": _text_column(table, names)}))


def _lines_of_parquet(path: str, encoding: str, form: Form) -> Iterator[list[str]]:
    table = tables.Table(path, parquet.column_names(path), [], [], None)
    count, column = 0, _text_column(table, _text_names(form))
    for count, text in enumerate(parquet.read_texts(path, table.header[column]), 1):
        if len(text) > MAX_DOCUMENT:
            raise DataError(
                f"{path}, row {count}: a document may have {MAX_DOCUMENT:,} characters. "
                + SMALLER_DOCUMENTS["parquet"]
            )
        yield re.split(r"\r\n?|\n", text)
    log.info(table.account(count, {"text": column}))


def _text_names(form: Form) -> Sequence[str]:
    return label_columns.TEXT_NAMES if form.text_key == Form.text_key else (form.text_key,)


def _text_column(table: tables.Table, names: Sequence[str]) -> int:
    fix = f"Name the text's with {flag('text_key')}. If it is plain text, rename it to end in .txt."
    return table.column(names[:1] if table.find(names[:1]) else names, fix)


def _paragraphs(lines: list[str], form: Form, counts: collections.Counter[str]) -> list[str]:
    if not form.wikipedia:
        return list(prose.paragraphs(lines))
    kept = list(filter(prose.is_article_prose, lines))  # there a line is a whole paragraph
    size = sum(map(len, lines))
    counts.update({"characters": size, "dropped": size - sum(map(len, kept))})
    counts["dropped lines"] += sum(map(bool, lines)) - len(kept)
    return kept


def _sentences(paragraphs: list[str], language: str) -> Document:
    return [sentence for text in paragraphs for sentence in prose.sentences(text, language)]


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
