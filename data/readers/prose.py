"""Splitting running text into paragraphs, and paragraphs into sentences with sentencex."""

import re
import unicodedata
from collections.abc import Iterable, Iterator

import sentencex

from ...runtime.language import ABBREVIATION

WIDEST_WRAP = 200  # characters. A longer line is a whole paragraph, not a part of one.
AT_ONCE = 2**15  # characters that are passed to sentencex in one call
WIKI_MARKUP = re.compile(r"[=*#;:|!•]|\{\||- ")
SENTENCE_END = re.compile(r"[.!?…。！？।؟][\"'”’»)\] ]*(?:\[\d+\])*$")
INNER_END = re.compile(r"(?:\w{3}|[ )\]\"”’])[.!?…।؟][\"'”’»)]* +\S|[。！？][^”’」）]")
SHORTEST_PROSE = 40  # characters. This excludes headings, which WikiExtractor ends with a period.


def is_running(lines: Iterable[str]) -> bool:
    """Returns whether many sentences end inside a line, as in paragraphs or hard-wrapped text."""
    filled = [line for line in map(str.strip, lines) if line]
    inner_ends = sum(len(INNER_END.findall(line)) for line in filled)
    line_ends = sum(bool(SENTENCE_END.search(line[-SHORTEST_PROSE:])) for line in filled)
    return inner_ends > max(line_ends / 2, len(filled) / 10, 4)


def paragraphs(lines: Iterable[str]) -> Iterator[str]:
    """Joins hard-wrapped lines. A blank line ends a paragraph, and a long line is one by itself."""
    wrapped: list[str] = []
    for line in map(str.strip, lines):
        if 0 < len(line) <= WIDEST_WRAP:
            wrapped.append(line)
        else:
            yield from filter(None, (" ".join(wrapped), line))
            wrapped = []
    if wrapped:
        yield " ".join(wrapped)


def is_article_prose(line: str) -> bool:
    """Returns whether a Wikipedia line is a paragraph, not a heading, list item or table row."""
    line = unicodedata.normalize("NFC", line.strip())
    is_whole = len(line) >= SHORTEST_PROSE and SENTENCE_END.search(line[-SHORTEST_PROSE:])
    return bool(is_whole and not WIKI_MARKUP.match(line))


def sentences(paragraph: str, language: str = "en") -> Iterator[str]:
    parts: list[str] = []
    for chunk in _chunks(unicodedata.normalize("NFC", " ".join(paragraph.split()))):
        for part in sentencex.segment(language, chunk):
            parts.append(part)
            if not ABBREVIATION.search(part[-10:].rstrip()):
                yield from filter(None, ["".join(parts).strip()])
                parts = []
    yield from filter(None, ["".join(parts).strip()])


def _chunks(text: str) -> Iterator[str]:
    """Splits a very long paragraph at a period, or else at a space, to keep the time linear."""
    start = 0
    while start < len(text):
        limit = start + AT_ONCE
        stop = text.rfind(". ", start, limit) + 1 if limit < len(text) else 0
        end = text.find(" ", stop or limit) + 1 or len(text)
        yield text[start:end]
        start = end
