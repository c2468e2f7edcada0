"""Unicode normalization and added tokens, on characters that keep their offsets in the text."""

import base64
import itertools
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import regex

# (character, start, end), with offsets into the original text. An added token is (id, start, end).
Character = tuple[Any, int, int]
Step = Callable[[list[Character]], list[Character]]
WORD_CHARACTER = regex.compile(r"[\pL\pN\pM\p{Pc}]")
CONTROL = r"\p{GCB=Control}\r\n"
GRAPHEME = regex.compile(
    rf"\r\n|[{CONTROL}]|\p{{GCB=Prepend}}*[^{CONTROL}]"
    r"[\p{GCB=Extend}\p{GCB=ZWJ}\p{GCB=SpacingMark}]*"
)
MAX_GRAPHEME_BYTES = 5  # SentencePiece replaces a longer grapheme one character at a time


def with_spans(letters: Sequence[Any], starts: Sequence[int], size: int) -> list[Character]:
    """Attaches spans to characters. Each character ends where the next one starts."""
    return [*zip(letters, starts, [*starts[1:], size], strict=False)]


def from_text(text: str) -> list[Character]:
    return with_spans(text, range(len(text)), len(text))


def composed(text: str, full_nfc: bool = False) -> list[Character]:
    """Joins letters with their combining marks. `full_nfc` first decomposes and reorders them."""
    if unicodedata.is_normalized("NFC", text):
        return from_text(text)
    letters = [*zip(text, itertools.count())]  # (character, offset)
    if full_nfc:
        letters = _in_canonical_order(
            [(part, offset) for letter, offset in letters for part in _decomposed(letter)]
        )
    for _ in range(3):  # a precomposed letter has at most three marks
        letters = _compose_one_mark(letters)
    starts = sorted(offset for _, offset in letters)
    return with_spans([letter for letter, _ in letters], starts, len(text))


def _decomposed(letter: str) -> str:
    is_canonical = unicodedata.decomposition(letter)[:1] not in ("", "<")
    return unicodedata.normalize("NFD", letter) if is_canonical else letter


def _in_canonical_order(letters: list[tuple[str, int]]) -> list[tuple[str, int]]:
    """Sorts the marks after each base letter by their combining class."""
    classes = [unicodedata.combining(letter) for letter, _ in letters]
    bases = itertools.accumulate(combining_class == 0 for combining_class in classes)
    keys = [*zip(bases, classes, strict=True)]
    return [letters[index] for index in sorted(range(len(letters)), key=keys.__getitem__)]


def _compose_one_mark(letters: list[tuple[str, int]]) -> list[tuple[str, int]]:
    """Joins at most one mark to each base letter. A mark can skip marks of a lower class."""
    output: list[tuple[str, int]] = []
    base, previous_class = None, 0  # `base` is the index in `output` of the last base letter
    for letter, offset in letters:
        combining_class = unicodedata.combining(letter)
        is_unblocked = previous_class == 0 or previous_class < combining_class
        previous_class = combining_class
        if base is not None and letter >= "\u0300" and is_unblocked:
            base_letter, base_offset = output[base]
            joined = unicodedata.normalize("NFC", base_letter + letter)
            if len(joined) == 1 and unicodedata.is_normalized("NFC", base_letter):
                output[base], base = (joined, base_offset), None
                continue
        output.append((letter, offset))
        if combining_class == 0:
            base = len(output) - 1
    return output


def spelling(letters: Iterable[Character]) -> str:
    return "".join([letter[0] for letter in letters])


def split_at_added(text: Iterable[Character]) -> Iterator[tuple[list[Character], str | None]]:
    """Yields each run of ordinary characters with its spelling, and each added token with None."""
    for is_added, run in itertools.groupby(text, lambda letter: isinstance(letter[0], int)):
        if is_added:
            yield from (([token], None) for token in run)
        else:
            letters = [*run]
            yield letters, spelling(letters)


def added_token_matcher(
    added: Iterable[dict[str, Any]], normalize: Callable[[str], str] = str
) -> Step:
    """Returns a step that replaces added tokens with their ids. The leftmost longest match wins."""
    tokens = {content: token for token in added if (content := normalize(token["content"]))}
    if not tokens:
        return lambda text: text
    pattern = regex.compile("|".join(map(regex.escape, sorted(tokens, key=len, reverse=True))))

    def replace(text: list[Character]) -> list[Character]:
        output: list[Character] = []
        for letters, spelled in split_at_added(text):
            done = 0
            for match in pattern.finditer(spelled or ""):
                (first, end), token = match.span(), tokens[match[0]]
                neighbours = match.string[max(first - 1, 0) : first] + match.string[end : end + 1]
                if token["single_word"] and WORD_CHARACTER.search(neighbours):
                    continue
                output += letters[done:first]
                output.append((token["id"], letters[first][1], letters[end - 1][2]))
                done = end
            output += letters[done:]
        return output

    return replace


class Charsmap:
    """SentencePiece's normalization table: a size, a Darts trie, and the replacement strings."""

    def __init__(self, table: str) -> None:
        content = base64.b64decode(table)
        size = 4 + int.from_bytes(content[:4], "little")
        self.units, self.texts = memoryview(content[4:size]).cast("I"), content[size:]

    def _replacement(self, text: str) -> str | None:
        """Returns the replacement for the shortest prefix of the text that is in the table."""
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

    def normalize(self, text: str) -> str:
        """Replaces each character separately."""
        return "".join(old if (new := self._replacement(old)) is None else new for old in text)

    def __call__(self, text: list[Character]) -> list[Character]:
        output: list[Character] = []
        for letters, spelled in split_at_added(text):
            if spelled is None:
                output += letters
                continue
            for match in GRAPHEME.finditer(spelled):
                output += self._replace_grapheme(match[0], letters[slice(*match.span())])
        return output

    def _replace_grapheme(self, grapheme: str, letters: list[Character]) -> list[Character]:
        if len(grapheme.encode()) <= MAX_GRAPHEME_BYTES:
            replacement = self._replacement(grapheme)
            if replacement is not None:
                return [(new, letters[0][1], letters[-1][2]) for new in replacement]
        return [(new, start, end) for old, start, end in letters for new in self.normalize(old)]
