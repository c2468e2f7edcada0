"""Corpora for pre-training. A document is a list of sentences."""

import re
from collections.abc import Iterator, Sequence

from . import files
from .errors import DataError

Document = list[str]
MAX_DOCUMENT = 2**25  # characters: some thirty times "Moby-Dick"


def read_documents(paths: Sequence[str], encoding: str = "utf-8") -> Iterator[Document]:
    """Streams Google's format: one sentence a line, and a blank line between documents."""
    for path in paths:
        document: Document = []
        size, empty = 0, True
        for number, line in enumerate(files.read_lines(path, encoding), 1):
            if sentence := line.strip():
                document.append(sentence)
                size, empty = size + len(sentence), False
                if size > MAX_DOCUMENT:
                    raise DataError(
                        f"{path}, line {number}: a document may have {MAX_DOCUMENT:,} characters. "
                        "Put a blank line between documents."
                    )
            elif document:
                yield document
                document, size = [], 0
        if empty:
            raise DataError(
                f"{path} is empty. It needs text, one sentence a line; or leave it out."
            )
        if document:
            yield document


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
