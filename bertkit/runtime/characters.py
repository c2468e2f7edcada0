"""Text as characters that remember where they came from, and its normal forms."""

import base64
import itertools
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import regex

# A character and its span in the text as it was given. An added token is its id, in that place.
Character = tuple[Any, int, int]
Step = Callable[[list[Character]], list[Character]]
WORD_CHARACTER = regex.compile(r"[\pL\pN\pM\p{Pc}]")
CONTROL = r"\p{GCB=Control}\r\n"
GRAPHEME = regex.compile(
    rf"\r\n|[{CONTROL}]|\p{{GCB=Prepend}}*[^{CONTROL}]"
    r"[\p{GCB=Extend}\p{GCB=ZWJ}\p{GCB=SpacingMark}]*"
)
SHORT = 5  # bytes, of a grapheme that SentencePiece's table replaces whole


def spanned(letters: Sequence[Any], starts: Sequence[int], size: int) -> list[Character]:
    """Each ends where the next begins."""
    return [*zip(letters, starts, [*starts[1:], size], strict=False)]


def as_given(text: str) -> list[Character]:
    return spanned(text, range(len(text)), len(text))


def composed(text: str, in_full: bool = False) -> list[Character]:
    """Joins letters to their marks. `in_full` it is NFC, which also orders and replaces some."""
    if unicodedata.is_normalized("NFC", text):
        return as_given(text)
    found = [*zip(text, itertools.count())]
    if in_full:
        found = [(part, at) for own, at in found for part in _decomposed(own)]
        classes = [unicodedata.combining(part) for part, _ in found]
        keys = [*zip(itertools.accumulate(own == 0 for own in classes), classes, strict=True)]
        order = sorted(range(len(found)), key=keys.__getitem__)
        found = [found[place] for place in order]
    for _ in range(3):
        found = _with_one_mark_more(found)
    return spanned([own for own, _ in found], sorted(at for _, at in found), len(text))


def _decomposed(letter: str) -> str:
    is_canonical = unicodedata.decomposition(letter)[:1] not in ("", "<")
    return unicodedata.normalize("NFD", letter) if is_canonical else letter


def _with_one_mark_more(letters: list[tuple[str, int]]) -> list[tuple[str, int]]:
    """A mark reaches its letter past marks of a lower class."""
    found, base, before = list[tuple[str, int]](), None, 0
    for own, at in letters:
        order, letter = unicodedata.combining(own), "" if base is None else found[base][0]
        may_join = letter and own >= "\u0300" and (before == 0 or before < order)
        before = order
        if may_join and base is not None and unicodedata.is_normalized("NFC", letter):
            joined = unicodedata.normalize("NFC", letter + own)
            if len(joined) == 1:
                found[base], base = (joined, found[base][1]), None
                continue
        found.append((own, at))
        base = base if order else len(found) - 1
    return found


def runs(text: Iterable[Character]) -> Iterator[tuple[list[Character], str | None]]:
    """The parts between added tokens, each with its spelling; and each added token, with None."""
    for is_added, part in itertools.groupby(text, lambda own: isinstance(own[0], int)):
        if is_added:
            yield from (([own], None) for own in part)
        else:
            letters = [*part]
            yield letters, "".join(own[0] for own in letters)


def finding(added: Iterable[dict[str, Any]], spell: Callable[[str], str] = str) -> Step:
    """Replaces those tokens by their ids. The leftmost match wins, and of those the longest."""
    tokens = {spell(own["content"]): own for own in added if spell(own["content"])}
    if not tokens:
        return lambda text: text
    pattern = regex.compile("|".join(map(regex.escape, sorted(tokens, key=len, reverse=True))))

    def find(text: list[Character]) -> list[Character]:
        found = list[Character]()
        for letters, spelled in runs(text):
            done = 0
            for match in pattern.finditer(spelled or ""):
                (first, end), token = match.span(), tokens[match[0]]
                around = match.string[max(first - 1, 0) : first] + match.string[end : end + 1]
                if not (token["single_word"] and WORD_CHARACTER.search(around)):
                    found += [
                        *letters[done:first],
                        (token["id"], letters[first][1], letters[end - 1][2]),
                    ]
                    done = end
            found += letters[done:]
        return found

    return find


class Charsmap:
    """SentencePiece's table: a trie's size, that trie as Darts has it, and the replacements."""

    def __init__(self, table: str) -> None:
        content = base64.b64decode(table)
        size = 4 + int.from_bytes(content[:4], "little")
        self.units, self.texts = memoryview(content[4:size]).cast("I"), content[size:]

    def _replacement(self, text: str) -> str | None:
        """Of its shortest start that the table has."""
        node = self._offset(0)
        for byte in text.encode():
            node ^= byte
            if not byte or node >= len(self.units) or self.units[node] & 0x800000FF != byte:
                return None
            is_leaf, node = self.units[node] & 256, node ^ self._offset(node)
            if is_leaf:
                start = self.units[node] & 0x7FFFFFFF
                return self.texts[start : self.texts.index(0, start)].decode()
        return None

    def _offset(self, node: int) -> int:
        return int(self.units[node] >> 10 << ((self.units[node] & 512) >> 6))

    def spell(self, text: str) -> str:
        return "".join(own if (new := self._replacement(own)) is None else new for own in text)

    def __call__(self, text: list[Character]) -> list[Character]:
        found = list[Character]()
        for letters, spelled in runs(text):
            found += letters if spelled is None else []
            for match in GRAPHEME.finditer(spelled or ""):
                parts = letters[slice(*match.span())]
                whole = self._replacement(match[0]) if len(match[0].encode()) <= SHORT else None
                if whole is None:
                    found += [(new, *span) for own, *span in parts for new in self.spell(own)]  # type: ignore[misc]
                else:
                    found += [(new, parts[0][1], parts[-1][2]) for new in whole]
        return found
