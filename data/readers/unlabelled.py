"""Reading files that need no labels: a table, or plain text with one text per line."""

import itertools
import logging
import re

import regex

from ..errors import DataError
from ..io import files
from ..io.inputs import InMemory, Input, line_of
from . import label_columns, labelled, loose_texts
from .conll_layout import MARKUP, TAG
from .headers import HEADER_WITHIN
from .labelled import Columns, Labelled
from .tables import Hints, Table, is_json, key

log = logging.getLogger("bertkit")
# More characters than one word would have, in a script that is written without spaces.
UNSPACED_TEXT = regex.compile(r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Line_Break=SA}]{7}")
CONLL_CELL = re.compile(r"\d+|[A-Z$]{2,5}")  # a numbered tag, or a part of speech


def _top_lines(path: str, encoding: str) -> list[str]:
    lines = filter(str.strip, files.read_lines(path, encoding))
    return list(itertools.islice(lines, HEADER_WITHIN))


def is_plain_text(path: Input, encoding: str, text_column: str | None) -> bool:
    """Returns whether this is a .txt file with no header that names a text column."""
    if isinstance(path, InMemory) or not files.plain_name(path).endswith(".txt"):
        return False
    top_lines = _top_lines(path, encoding)
    if not top_lines:
        return True
    if loose_texts.are_fasttexts(top_lines):
        return False
    names = [*label_columns.TEXT_NAMES, *itertools.chain(*label_columns.PAIR_NAMES)]
    if text_column:
        names += text_column.split(",")
    first_row = {key(cell.strip('"')) for cell in re.split("[\t,;]", top_lines[0])}
    return first_row.isdisjoint(map(key, names))


def is_running_text(path: str, encoding: str) -> bool:
    """Returns whether most of the first lines look like sentences, and not like CoNLL."""
    if is_json(path):
        return False
    lines = [
        line
        for line in _top_lines(path, encoding)
        if not line.startswith("# ") and not MARKUP.match(line)
    ]
    return sum(_is_sentence(line.split()) for line in lines) > len(lines) / 2


def _is_sentence(words: list[str]) -> bool:
    """A line of CoNLL has one word, or a few columns that end in a tag."""
    if len(words) == 1:
        return bool(UNSPACED_TEXT.search(words[0]))
    has_tag = any(map(TAG.fullmatch, words[-1:] if len(words) > 10 else words[1:]))
    return not has_tag and not (len(words) <= 5 and CONLL_CELL.fullmatch(words[-1]))


def read_lines(path: str, encoding: str, *, pairs: bool = False) -> Labelled:
    """Reads one text per line, or if `pairs`, two texts separated by |||."""
    table = Table(path, ["text", "text_pair"] if pairs else ["text"], separator="\t")
    for number, line in enumerate(files.read_lines(path, encoding), 1):
        if not line.strip():
            continue
        if pairs and "|||" not in line:
            raise DataError(
                f"{line_of(path, number)}: the model takes pairs. Put ||| between the texts."
            )
        texts = line.split("|||", 1) if pairs else [line]
        table.rows.append([text.strip() for text in texts])
        table.lines.append(number)
    if not table.rows:
        raise DataError(f"{path} is empty. It needs one text per line.")
    log.info(f"{path}: {len(table.rows):,} lines, each read as one {'pair' if pairs else 'text'}.")
    second_texts = [row[1] for row in table.rows] if pairs else None
    return Labelled(table, [row[0] for row in table.rows], second_texts, None)


def read_texts(
    path: Input,
    columns: Columns,
    encoding: str,
    *,
    pairs: bool | None,
    hints: Hints | None = None,
    needs_labels: bool = False,
) -> Labelled:
    """Reads a table or plain text. `pairs` is whether the model takes pairs, or None if unknown."""
    if not needs_labels and isinstance(path, str) and is_plain_text(path, encoding, columns.text):
        top_lines = _top_lines(path, encoding)
        is_headless_table = columns.all and top_lines and "\t" in top_lines[0]
        if not is_headless_table:
            if pairs is None:
                pairs = all("|||" in line for line in top_lines)
            return read_lines(path, encoding, pairs=pairs)
    data = labelled.read_labelled(path, columns, encoding, needs_labels=needs_labels, hints=hints)
    has_pairs = data.pairs is not None
    if pairs is not None and pairs != has_pairs:
        kinds = {True: "pairs of texts", False: "single texts"}
        raise DataError(
            f"{path} has {kinds[has_pairs]}, and the model takes {kinds[pairs]}. Check the header."
        )
    return data
