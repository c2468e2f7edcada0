"""Files that need no labels: those of the task's own form, or plain text with one text a line."""

import itertools
import logging
import re

import regex

from ..errors import DataError
from ..io import files
from ..io.inputs import InMemory, Input, line_of
from . import label_columns, labelled, loose_texts
from .conll_layout import MARKUP, TAG
from .labelled import Columns, Labelled
from .tables import HEADER_WITHIN, Hints, Table, is_json, key

log = logging.getLogger("bertkit")
NO_SPACES = regex.compile(r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Line_Break=SA}]{7}")  # over a word
COLUMN = re.compile(r"\d+|[A-Z$]{2,5}")  # a numbered tag, or a part of speech


def _top(path: str, encoding: str) -> list[str]:
    return [*itertools.islice(filter(str.strip, files.read_lines(path, encoding)), HEADER_WITHIN)]


def is_plain(path: Input, encoding: str, *own_names: str | None) -> bool:
    """Whether it is a .txt file with no header that names a text's column."""
    if isinstance(path, InMemory) or not files.plain_name(path).endswith(".txt"):
        return False
    names = [
        *label_columns.TEXT_NAMES,
        *itertools.chain(*label_columns.PAIR_NAMES),
        *filter(None, own_names),
    ]
    if (top := _top(path, encoding)) and loose_texts.are_fasttexts(top):
        return False
    first = [*top, ""][0]
    cells = {key(cell.strip('"')) for cell in re.split("[\t,;]", first)}
    return not cells & {key(part) for name in names for part in name.split(",")}


def is_running_text(path: str, encoding: str) -> bool:
    """As against CoNLL, whose lines have one word, or a few columns that end in a tag."""

    def is_text(words: list[str]) -> bool:
        if len(words) == 1:
            return bool(NO_SPACES.search(words[0]))
        has_tag = any(map(TAG.fullmatch, words[-1:] if len(words) > 10 else words[1:]))
        return not has_tag and not (len(words) <= 5 and COLUMN.fullmatch(words[-1]))

    top = [] if is_json(path) else _top(path, encoding)
    lines = [line.split() for line in top if not line.startswith("# ") and not MARKUP.match(line)]
    return sum(map(is_text, lines)) > len(lines) / 2


def read_lines(path: str, encoding: str, *, pairs: bool = False) -> Labelled:
    """A pair has ||| between its texts."""
    numbered = [
        (n, line) for n, line in enumerate(files.read_lines(path, encoding), 1) if line.strip()
    ]
    if not numbered:
        raise DataError(f"{path} is empty. It needs a text on each line.")
    rows = [[part.strip() for part in line.split("|||", pairs)] for _, line in numbered]
    for (number, _), row in zip(numbered, rows, strict=True):
        if len(row) != 1 + pairs:
            raise DataError(
                f"{line_of(path, number)}: the model takes pairs. Put ||| between the texts."
            )
    log.info(f"{path}: {len(rows):,} lines, each read as one {'pair' if pairs else 'text'}.")
    table = Table(path, ["text", "text_pair"][: 1 + pairs], rows, [n for n, _ in numbered], "\t")
    return Labelled(
        table, [row[0] for row in rows], [row[1] for row in rows] if pairs else None, None
    )


def read_texts(
    path: Input,
    columns: Columns,
    encoding: str,
    *,
    pairs: bool | None,
    hints: Hints | None = None,
    needs_labels: bool = False,
) -> Labelled:
    """`pairs` says what the model takes, if that is known."""
    if not needs_labels and isinstance(path, str) and is_plain(path, encoding, columns.text):
        top = _top(path, encoding)
        if not (columns.all and top and "\t" in top[0]):
            has_bars = all("|||" in line for line in top)
            return read_lines(path, encoding, pairs=has_bars if pairs is None else pairs)
    data = labelled.read_labelled(path, columns, encoding, needs_labels=needs_labels, hints=hints)
    if pairs not in (None, data.pairs is not None):
        kinds = "pairs of texts", "single texts"
        raise DataError(
            f"{path} has {kinds[bool(pairs)]}, and the model takes {kinds[not pairs]}. Check its "
            "header."
        )
    return data
