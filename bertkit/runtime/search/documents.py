"""Reads a folder of documents, and splits them into passages that fit a model."""

import logging
import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import sentencex

from ..errors import UsageError
from ..language import ABBREVIATION

log = logging.getLogger("bertkit")
SUFFIXES = (".txt", ".md", ".markdown", ".rst")
MAX_TOKENS = 256  # A model may read more, but a longer passage mixes topics and is slow to skim.
MAX_CHARACTERS_PER_TOKEN = 12  # A longer text is split without counting its tokens.
REACH = 4000  # characters on each side of a text's middle, in which to look for a place to cut
BLANK = " \t\n\r\f\v\xa0\u3000\ufeff"
HEADING = re.compile(r"^#{1,6} .{0,200}$\s*", re.MULTILINE)
CountTokens = Callable[[list[str]], Sequence[int]]


class Passage(NamedTuple):
    """A passage of a collection.

    Attributes:
        text: The passage's text.
        source: The path of its file, or None if it was given as a string.
        start: The offset of its first character in the file, as `Path.read_text` returns it.
        end: The offset after its last character.
    """

    text: str
    source: str | None
    start: int
    end: int


def read(folder: str, encoding: str) -> dict[str, str]:
    """Returns the text of each document by its path. `folder` may also be a single document."""
    if not os.path.exists(folder):
        raise UsageError(f"There is no folder {folder!r:.200}. Check the path.")
    paths = [folder] if os.path.isfile(folder) else _visible_files(folder)
    texts = {
        path: _read_text(path, encoding)
        for path in paths
        if path.lower().endswith(SUFFIXES) and os.path.isfile(path)
    }
    others = [path for path in paths if path not in texts]
    if not any(text.strip(BLANK) for text in texts.values()):
        raise UsageError(
            f"{folder} has no text in a file that ends in {', '.join(SUFFIXES)}. Convert other "
            "formats to plain text first."
        )
    if others:
        log.warning(
            f"Skipped {len(others):,} of {len(paths):,} files that are not text or Markdown, such "
            f"as {others[0]}."
        )
    return texts


def _visible_files(folder: str) -> list[str]:
    def fail(error: OSError) -> None:
        raise error

    paths = []
    for parent, folders, names in os.walk(folder, onerror=fail):
        folders[:] = [name for name in folders if not name.startswith(".")]
        paths += [os.path.join(parent, name) for name in names if not name.startswith(".")]
        paths += filter(os.path.islink, (os.path.join(parent, name) for name in folders))
    return sorted(paths)


def _read_text(path: str, encoding: str) -> str:
    fix = "Save it as UTF-8, or give its encoding."
    try:
        text = Path(path).read_text(encoding)
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise UsageError(f"{path}, line {line}: the text is not {encoding}. {fix}") from None
    except UnicodeError:
        raise UsageError(f"{path} is not {encoding} text. {fix}") from None
    except LookupError:
        raise UsageError(f"There is no encoding {encoding!r}. Try utf-8 or cp1252.") from None
    if "\0" in text:
        raise UsageError(f"{path} is not {encoding} text. {fix}")
    return text


def split(documents: Mapping[str, str], count_tokens: CountTokens, length: int) -> list[Passage]:
    """Halves each document until its parts have under `length` tokens, and under `MAX_TOKENS`."""
    limit, passages = min(length, MAX_TOKENS), []
    parts = [_trimmed(text, source, 0) for source, text in documents.items()]
    while parts := [part for part in parts if part.text]:
        short = [part for part in parts if len(part.text) <= MAX_CHARACTERS_PER_TOKEN * limit]
        counts = dict(zip(short, _counts(short, count_tokens), strict=True))
        halves = []
        for part in parts:
            if counts.get(part, limit) < limit or len(part.text) == 1:
                passages.append(part)
                continue
            text, source, start, _ = part
            cut = _place_to_cut(text)
            halves += [
                _trimmed(text[:cut], source, start),
                _trimmed(text[cut:], source, start + cut),
            ]
        parts = halves
    return sorted(passages, key=lambda passage: (passage.source, passage.start))


def _counts(parts: Sequence[Passage], count_tokens: CountTokens) -> Iterable[int]:
    for first in range(0, len(parts), 1024):
        yield from count_tokens([part.text for part in parts[first : first + 1024]])


def _trimmed(text: str, source: str | None, start: int) -> Passage:
    start += len(text) - len(text.lstrip(BLANK))
    text = text.strip(BLANK)
    return Passage(text, source, start, start + len(text))


def _sentence_ends(text: str) -> list[int]:
    return [
        sentence["end_index"]
        for sentence in sentencex.get_sentence_boundaries("en", text)
        if not ABBREVIATION.search(sentence["text"][-10:].rstrip())
    ]


def _after(pattern: str) -> Callable[[str], list[int]]:
    return lambda text: [match.end() for match in re.finditer(pattern, text)]


# The kinds of place to cut, best first. Each has the share of the text that both halves must get.
PLACES = (
    (_after(r"\n(?=#{1,6} )"), 0.1),  # before a Markdown heading
    (_after(r"\n[ \t]*\n"), 0.2),  # between paragraphs
    (_sentence_ends, 0.0),
    (_after(r"\n"), 0.2),
    (_after(r"\s"), 0.2),
)


def _place_to_cut(text: str) -> int:
    middle = len(text) // 2
    first = max(middle - REACH, 0)
    window = text[first : middle + REACH]
    # A heading stays with the text that follows it.
    in_headings = {at + 1 for match in HEADING.finditer(window) for at in range(*match.span())}
    for find, share in PLACES:
        margin = share * len(window)
        places = {at for at in find(window) if margin < at < len(window) - margin} - in_headings
        if places:
            return first + min(sorted(places), key=lambda at: abs(first + at - middle))
    return middle
