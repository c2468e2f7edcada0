"""Lookup tables for what Google's tokenizer does with each Unicode character.

Core TensorFlow has no Unicode categories, case mapping or normal forms that agree with Python's, so
the tables are computed with Python's `unicodedata` and stored in the graph.
"""

import functools
import itertools
import unicodedata
from typing import NamedTuple

import numpy as np

# The kinds of character.
LETTER = 0  # part of a word
ALONE = 1  # a word by itself: punctuation and CJK ideographs
SPACE = 2
CONTROL = 3  # dropped
ACCENT = 4  # dropped, but counted as part of the character before it
KIND = 7  # the bits of an entry that hold its kind
# Flags for Greek's final sigma rule: the character has case, or the rule skips over it.
CASED, TRANSPARENT = 8, 16
REPLACEMENT_SHIFT = 5  # the higher bits are a row of `replacements`, or 0 for no change

BLOCK_BITS = 7
MARKS = range(0x300, 0x370)  # Combining Diacritical Marks
CJK = [
    (0x3400, 0x4DBF),
    (0x4E00, 0x9FFF),
    (0xF900, 0xFAFF),
    (0x20000, 0x2A6DF),
    (0x2A700, 0x2CEAF),
    (0x2F800, 0x2FA1F),
]
# Outside these ranges there are only ideographs, private use and unassigned code points.
VARIED = [(0, 0x3400), (0x4DC0, 0x4E00), (0xA000, 0xD800), (0xF900, 0x1FC00), (0x2F800, 0x2FA20)]
TAGS = (0xE0000, 0xE01F0)


class Tables(NamedTuple):
    """The entry of code point c is entries[block_starts[c >> BLOCK_BITS] + its low bits]."""

    block_starts: np.ndarray
    entries: np.ndarray
    replacements: np.ndarray  # [rows, 3] code points, padded with 0


@functools.cache
def character_tables(
    lower_case: bool, strip_accents: bool, keep_underscores: bool = False, split_cjk: bool = True
) -> Tables:
    entries = np.zeros(0x110000, np.int32)
    replacements = [""]
    for point in itertools.chain(*(range(*span) for span in [*VARIED, TAGS])):
        character = chr(point)
        category = unicodedata.category(character)
        if category == "Cn":
            continue
        entry, changed = _kind(character, category), character
        if lower_case:
            changed = character.lower()
            if (character + "Σ").lower()[-1] == "ς":
                entry |= CASED
            elif entry == CONTROL or ("A" + character + "Σ").lower()[-1] == "ς":
                entry |= TRANSPARENT
        if strip_accents:
            changed = without_accents(changed)
        if not changed:
            entry |= ACCENT
        elif changed != character:
            entry |= len(replacements) << REPLACEMENT_SHIFT
            replacements.append(changed)
        entries[point] = entry
    for first, last in CJK * split_cjk:
        entries[first : last + 1] |= ALONE
    if keep_underscores:
        entries[ord("_")] = LETTER

    grid = np.array(replacements).view(np.int32).reshape(len(replacements), -1)
    return Tables(*in_blocks(entries), grid)


def in_blocks(entries: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Stores each distinct block once, which shrinks a table from 4 MB to 0.2 MB."""
    blocks: dict[bytes, int] = {}
    rows = entries.reshape(-1, 1 << BLOCK_BITS)
    starts = [blocks.setdefault(row.tobytes(), len(blocks)) << BLOCK_BITS for row in rows]
    return np.array(starts, np.int32), np.frombuffer(b"".join(blocks), np.int32)


def _kind(character: str, category: str) -> int:
    if character in "\t\n\r" or category[0] == "Z":
        return SPACE
    if character == "\ufffd" or category in ("Cc", "Cf"):
        return CONTROL
    # Google counts ASCII's symbols, such as $ and ^, as punctuation.
    if category[0] == "P" or (character.isascii() and not character.isalnum()):
        return ALONE
    return LETTER


def without_accents(text: str) -> str:
    if text.isascii():
        return text
    return "".join(c for c in unicodedata.normalize("NFD", text) if unicodedata.category(c) != "Mn")


@functools.cache
def decomposition_tables() -> tuple[np.ndarray, np.ndarray]:
    """Returns each code point's entry, and the rows of NFD decompositions (up to four points).

    An entry is its row × 512 + 256 if NFC never keeps it + its canonical combining class.
    """
    entries, rows = np.zeros(0x110000, np.int32), [""]
    for point in itertools.chain(*(range(*span) for span in VARIED)):
        entries[point] = unicodedata.combining(character := chr(point))
        if unicodedata.decomposition(character)[:1] not in ("", "<"):
            entries[point] += 512 * len(rows) + 256 * (
                not unicodedata.is_normalized("NFC", character)
            )
            rows.append(unicodedata.normalize("NFD", character))
    return entries, np.array(rows).view(np.int32).reshape(len(rows), -1)


class Compositions(NamedTuple):
    """The pairs that NFC composes, in every script.

    A mark is any character that can follow a letter and modify it.
    """

    marks: np.ndarray  # sorted code points
    classes: np.ndarray  # each one's canonical combining class
    keys: np.ndarray  # sorted: letter × len(marks) + the mark's index in `marks`
    composed: np.ndarray  # the character that NFC composes from each key


@functools.cache
def composition_tables() -> Compositions:
    """Lists every letter and mark that NFC composes into one character.

    Unicode's list of pairs is not enough: it has ẹ + circumflex, but not ê + dot below.
    """
    characters = [chr(point) for span in VARIED[:-1] for point in range(*span)]
    letters, joining, pairs = set(), {*map(chr, MARKS)}, {}
    for character in characters:
        if unicodedata.is_normalized("NFD", character):
            continue
        parts = unicodedata.normalize("NFD", character)
        if len(parts) > 1 and unicodedata.normalize("NFC", parts) == character:
            pairs[unicodedata.normalize("NFC", parts[:-1]), parts[-1]] = character
            if not unicodedata.name(character).startswith("HANGUL"):
                letters.update([character, parts[0]])
                joining.update(parts[1:])
    for pair in itertools.product(letters, joining):
        if len(composed := unicodedata.normalize("NFC", "".join(pair))) == 1:
            pairs[pair] = composed

    marks = sorted({mark for _, mark in pairs} | {*filter(unicodedata.combining, characters)})
    places = {mark: place for place, mark in enumerate(marks)}
    rows = sorted((ord(a) * len(marks) + places[b], ord(c)) for (a, b), c in pairs.items())
    return Compositions(
        np.array([*map(ord, marks)], np.int32),
        np.array([*map(unicodedata.combining, marks)], np.int32),
        *np.array(rows, np.int32).T,
    )
