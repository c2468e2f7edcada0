"""Reading corpora for pre-training. A document is a list of sentences."""

import collections
import dataclasses
import logging
import os
import re
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from ...runtime.columns import TEXT_NAMES
from ..errors import DataError, flag
from ..io import files
from ..io.inputs import Input, line_of
from . import parquet, prose, tables
from .repeats import Deduplicator

log = logging.getLogger("bertkit")
Document = list[str]
MAX_DOCUMENT = 2**25  # characters, about thirty times "Moby-Dick"
# A file that is detected as prose may hold many articles, so it is split into documents at the
# first blank line after every PROSE_PART characters. If a source is a single file, the parts are at
# most 1/PARTS_OF_ONE_FILE of the file, unless it has WikiText or Markdown titles to split at.
PROSE_PART, PARTS_OF_ONE_FILE = 2**20, 40
TITLE = re.compile(r"= [^=]+ =|# \S.*")
LINE_BREAK = re.compile(r"\r\n?|\n")
SMALLER_DOCUMENTS = {  # how to split a document, by input format
    "sentences": "Put a blank line between documents.",
    "raw": "Put each document in a file of its own.",
    "jsonl": "Put each document on a line of its own.",
    "table": "Put each document in a row of its own.",
    "parquet": "Put each document in a row of its own.",
}
FORMAT_BY_EXTENSION = {
    **dict.fromkeys(["jsonl", "ndjson"], "jsonl"),
    **dict.fromkeys(["csv", "tsv", "xlsx"], "table"),
    **dict.fromkeys(["parquet", "arrow"], "parquet"),
}


@dataclasses.dataclass(frozen=True)
class Form:
    """The format of a corpus. All fields but the last two are flags of the same name."""

    input_format: str = "sentences"
    language: str = "en"
    text_key: str = "text"
    wikipedia: bool = False
    header_line: int | None = None
    quotes: bool | None = None
    part_size: int | None = None  # characters per document of prose; None for one per file
    by_titles: bool = False  # start a new document at each title

    def of(self, path: Input) -> "Form":
        """Returns the format of one file. An extension such as .jsonl overrides `input_format`."""
        extension = os.path.splitext(files.plain_name(path))[1][1:]
        input_format = FORMAT_BY_EXTENSION.get(extension, self.input_format)
        return dataclasses.replace(self, input_format=input_format)


class Source(NamedTuple):
    """One of the comma-separated entries of --input_file."""

    name: str
    paths: Sequence[Input]
    form: Form
    encoding: str = "utf-8"
    is_guessed: bool = False  # whether the format was detected

    def recognized(self) -> "Source":
        """Replaces the format "auto" with the format that the plain text files appear to have."""
        if self.form.input_format != "auto":
            return self
        paths = [str(path) for path in self.paths if self.form.of(path).input_format == "auto"]
        if paths and (self.form.wikipedia or prose.is_running(_sample_lines(paths, self.encoding))):
            form = _prose_form(self.form, paths)
            log.info(
                f"{self.name} is read as prose, because its lines are not single sentences. If "
                f"they are, give {flag('input_format', 'sentences')}."
            )
        else:
            form = dataclasses.replace(self.form, input_format="sentences")
        return self._replace(form=form, is_guessed=True)

    @property
    def input_format(self) -> str:
        return self.form.of(self.paths[0]).input_format

    def documents(self, once: Deduplicator | None = None) -> Iterator[Document]:
        return read_sources([self], once)


def _sample_lines(paths: list[str], encoding: str) -> Iterator[str]:
    """Yields the first lines of up to 20 files, about 2**18 characters in total."""
    sample = paths[:: len(paths) // 20 + 1]
    for path in sample:
        remaining = 2**18 // len(sample)
        for line in files.read_lines(path, encoding):
            yield line[:remaining]
            remaining -= len(line) + 1
            if remaining <= 0:
                break


def _prose_form(form: Form, paths: list[str]) -> Form:
    if len(paths) > 1:
        return dataclasses.replace(form, input_format="raw", part_size=PROSE_PART, by_titles=False)
    file_size, _ = files.version(paths[0])
    part_size = min(max(file_size // PARTS_OF_ONE_FILE, 1), PROSE_PART)
    return dataclasses.replace(form, input_format="raw", part_size=part_size, by_titles=True)


def require_usable(sources: Sequence[Source]) -> None:
    """Raises if --text_key or --wikipedia would have no effect on any file."""
    forms = [source.form.of(path) for source in sources for path in source.paths]
    keyed_forms = [form for form in forms if form.text_key != Form.text_key]
    if keyed_forms and not any(f.input_format in FORMAT_BY_EXTENSION.values() for f in keyed_forms):
        raise DataError(
            f"{flag('text_key', keyed_forms[0].text_key)} is for JSON Lines or a table, but "
            f"{sources[0].paths[0]} would be read as plain text. Give "
            f"{flag('input_format', 'jsonl')} or table."
        )
    if all(form.wikipedia and form.input_format == "sentences" for form in forms):
        raise DataError(
            f"{flag('wikipedia')} is for prose. Give {flag('input_format', 'raw')} or jsonl."
        )


def read_sources(sources: Sequence[Source], once: Deduplicator | None = None) -> Iterator[Document]:
    """Streams the documents of all sources in order. If `once` is given, it drops repeated text."""
    inputs = [(path, source.form.of(path)) for source in sources for path in source.paths]
    counts, empty_paths = collections.Counter[str](), []
    for path, form in inputs:
        is_empty = True
        for lines in _read_file(path, sources[0].encoding, form):
            is_empty = False
            if document := _make_document(lines, form, once or list, counts):
                yield document
        if is_empty:
            empty_paths.append(path)
    if empty_paths and len(empty_paths) == len(inputs):
        raise DataError(f"{empty_paths[0]} is empty. Add text to it, or leave it out.")
    if empty_paths:
        log.warning(f"Skipped {len(empty_paths):,} empty files, such as {empty_paths[0]}.")
    if "characters" in counts:
        log.info(
            f"Dropped {counts['dropped lines']:,} lines as headings, lists or tables: "
            f"{counts['dropped characters'] / max(counts['characters'], 1):.1%} of the text."
        )
    if counts["empty documents"]:
        log.info(f"Skipped {counts['empty documents']:,} documents with no text.")


def _make_document(
    lines: list[str],
    form: Form,
    drop_repeats: Callable[[list[str]], list[str]],
    counts: collections.Counter[str],
) -> Document:
    """Converts the lines of one document to sentences. The result may be empty."""
    if form.input_format == "sentences":
        return drop_repeats(lines)
    paragraphs = (
        _wikipedia_prose(lines, counts) if form.wikipedia else list(prose.paragraphs(lines))
    )
    if not paragraphs:
        counts["empty documents"] += 1
        return []
    paragraphs = drop_repeats(paragraphs)
    return [sentence for text in paragraphs for sentence in prose.sentences(text, form.language)]


def _wikipedia_prose(lines: list[str], counts: collections.Counter[str]) -> list[str]:
    """Returns the paragraphs of an article, in which each paragraph is a single line."""
    paragraphs = list(filter(prose.is_article_prose, lines))
    size = sum(map(len, lines))
    counts["characters"] += size
    counts["dropped characters"] += size - sum(map(len, paragraphs))
    counts["dropped lines"] += sum(map(bool, lines)) - len(paragraphs)
    return paragraphs


def _read_file(path: Input, encoding: str, form: Form) -> Iterator[list[str]]:
    """Yields the lines of each document in a file."""
    if form.input_format == "jsonl":
        return map(LINE_BREAK.split, _read_json_texts(path, encoding, form.text_key))
    if form.input_format == "table":
        return map(LINE_BREAK.split, _read_table_texts(path, encoding, form))
    if form.input_format == "parquet":
        return map(LINE_BREAK.split, _read_parquet_texts(str(path), form))
    return filter(None, _read_plain_text(str(path), encoding, form))


def _too_long_error(path: Input, line: int, input_format: str) -> DataError:
    return DataError(
        f"{line_of(path, line)}: a document may have at most {MAX_DOCUMENT:,} characters. "
        + SMALLER_DOCUMENTS[input_format]
    )


def _read_plain_text(path: str, encoding: str, form: Form) -> Iterator[list[str]]:
    """Yields the lines of each document. Some of the lists may be empty."""
    lines: list[str] = []
    size, part_size = 0, form.part_size
    for number, line in enumerate(files.read_lines(path, encoding), 1):
        line = line.strip()
        is_title = form.by_titles and not any(lines[-1:]) and TITLE.fullmatch(line)
        if is_title:  # from now on the titles split the file, and only a huge article is cut
            part_size = 2 * PROSE_PART
        if is_title or _ends_document(line, size, part_size, form):
            yield lines
            lines, size = [], 0
        if line or lines:
            lines.append(line)
            size += len(line) or 1
        if size > MAX_DOCUMENT:
            raise _too_long_error(path, number, form.input_format)
    yield lines


def _ends_document(line: str, size: int, part_size: int | None, form: Form) -> bool:
    """Returns whether a document that has `size` characters so far ends before this line."""
    if not line and form.input_format != "raw":
        return True
    if not part_size:
        return False
    return size >= (2 * PROSE_PART if line else part_size)  # prefer to cut at a blank line


def _read_json_texts(path: Input, encoding: str, text_key: str) -> Iterator[str]:
    if isinstance(path, str):
        _require_json_objects(path, encoding, text_key)
    for line, value in files.read_json_lines(path, encoding):
        fields = value if isinstance(value, dict) else {}
        if text_key in fields:
            keys = [text_key]
        else:
            keys = [name for name in fields if tables.key(name) == tables.key(text_key)]
        if len(keys) != 1 or not isinstance(fields[keys[0]], str | None):
            raise DataError(
                f"{line_of(path, line)}: the object has no text under {text_key!r}. Its keys are "
                f"{', '.join(map(repr, fields))[:200] or 'none'}. Name the key of the text with "
                f"{flag('text_key')}."
            )
        text = fields[keys[0]] or ""
        if len(text) > MAX_DOCUMENT:
            raise _too_long_error(path, line, "jsonl")
        yield text


def _require_json_objects(path: str, encoding: str, text_key: str) -> None:
    lines = enumerate(map(str.strip, files.read_lines(path, encoding)), 1)
    number, first_line = next(((number, line) for number, line in lines if line), (0, "{"))
    if not first_line.startswith("{"):
        raise DataError(
            f"{line_of(path, number)}: each line must be a JSON object, such as "
            f'{{"{text_key}": "…"}}. For plain text, give {flag("input_format", "raw")}.'
        )


def _read_table_texts(path: Input, encoding: str, form: Form) -> Iterator[str]:
    names, hints = _text_names(form), tables.Hints(form.header_line, form.quotes)
    table, rows = tables.open_table(path, names, encoding, hints=hints)
    count, column = 0, None
    for line, cells in rows:
        if column is None:  # the header of a JSON file is known only after its first row
            column = _text_column(table, names)
        count += 1
        yield table.text(line, cells[column], column)
    log.info(table.summary(count, {"text": _text_column(table, names)}))


def _read_parquet_texts(path: str, form: Form) -> Iterator[str]:
    table = tables.Table(path, parquet.column_names(path))
    count, column = 0, _text_column(table, _text_names(form))
    for count, text in enumerate(parquet.read_texts(path, table.header[column]), 1):
        if len(text) > MAX_DOCUMENT:
            raise _too_long_error(path, count, "parquet")
        yield text
    log.info(table.summary(count, {"text": column}))


def _text_names(form: Form) -> Sequence[str]:
    return TEXT_NAMES if form.text_key == Form.text_key else (form.text_key,)


def _text_column(table: tables.Table, names: Sequence[str]) -> int:
    """Prefers the first of the names."""
    fix = (
        f"Name the text column with {flag('text_key')}. If the file is plain text, change its "
        "extension to .txt."
    )
    return table.column(names[:1] if table.find(names[:1]) else names, fix)


def embedded_documents() -> dict[str, Document]:
    """Returns real text that needs no download: the topics of Python's `help()`, by name."""
    from pydoc_data.topics import topics

    def sentences(text: str) -> Iterator[str]:
        text = re.sub(r"[-=*+|~]{3,}", " ", text)  # heading underlines and table borders
        for paragraph in re.split(r"\n\s*\n", text):
            yield from filter(None, re.split(r"(?<=[.?!]) (?=[A-Z])", " ".join(paragraph.split())))

    return {name: list(sentences(text)) for name, text in sorted(topics.items())}


def write_documents(path: str, documents: Sequence[Document]) -> None:
    """Writes one sentence per line, with a blank line between documents."""
    files.write_text(path, "\n".join("\n".join(document) + "\n" for document in documents))
