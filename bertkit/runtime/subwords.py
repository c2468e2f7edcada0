"""The other tokenizers: where their words begin, and then BPE or Unigram on each word."""

import heapq
import itertools
from collections.abc import Iterator

import regex

from . import characters
from .characters import Character
from .vocabulary import (
    BYTE_LETTERS,
    BYTES,
    GOES_ON,
    LETTERS,
    UNIGRAM,
    WORD_END,
    WORD_MARK,
    WORDS,
    Vocabulary,
)

Piece = tuple[int, int, int]  # its id, and its first and its last character in the word
MAX_RUN = 2000  # characters. A longer word is cut, so that time grows no faster than the text.
UNKNOWN_PENALTY = 10.0  # below Unigram's lowest score
SPACE = r"\p{White_Space}"
WORD = {
    BYTES: regex.compile(
        rf"'(?:[stmd]|re|ve|ll)| ?\pL+| ?\pN+| ?[^{SPACE}\pL\pN]+|{SPACE}+(?![^{SPACE}])|{SPACE}+"
    ),
    LETTERS: regex.compile("▁[^▁]*"),
    UNIGRAM: regex.compile(rf"[^{SPACE}][^{SPACE}▁]*"),
    WORDS: regex.compile(rf"[^{SPACE}\x1c-\x1f]+\n?"),
}


class Subwords:
    def __init__(self, vocabulary: Vocabulary) -> None:
        self.vocabulary, self.kind = vocabulary, vocabulary.kind
        normalizer = vocabulary.whole.get("normalizer") or {}
        table = normalizer.get("precompiled_charsmap")
        self.is_nfc, self.charsmap = (
            normalizer.get("type") == "NFC",
            table and characters.Charsmap(table),
        )
        self.as_typed = characters.finding(t for t in vocabulary.added if not t["normalized"])
        spell = self.charsmap.spell if self.charsmap else str
        self.normalized = characters.finding(
            (t for t in vocabulary.added if t["normalized"]), spell
        )
        self.ranks = {merge: rank for rank, merge in enumerate(vocabulary.merges)}
        if self.kind == UNIGRAM:
            self.scores = [score for _, score in vocabulary.whole["model"]["vocab"]]
            self.scores[vocabulary.special["unk"]] = min(self.scores) - UNKNOWN_PENALTY
            self.longest = max(map(len, vocabulary.pieces))

    def __call__(self, text: str) -> list[tuple[int, int, int]]:
        letters = self.as_typed(characters.composed(text, self.is_nfc))
        tokens = []
        for part, spelled in characters.runs(
            self.normalized(self.charsmap(letters) if self.charsmap else letters)
        ):
            if spelled is None:
                tokens.append(self._trimmed((part[0][0], 0, 0), part))
            for word in self._words(part) if spelled else ():
                split = self._unigram if self.kind == UNIGRAM else self._byte_pairs
                tokens += [self._trimmed(own, word) for own in split("".join(c[0] for c in word))]
        return tokens

    def _words(self, letters: list[Character]) -> Iterator[list[Character]]:
        space = WORD_MARK if self.kind == LETTERS else " "
        if self.kind == LETTERS:
            letters = [(space if own == " " else own, a, b) for own, a, b in letters]
        has_prefix = self.kind == LETTERS or self.vocabulary.settings.get("add_prefix_space")
        if has_prefix and letters[0][0] != space:
            letters = [(space, letters[0][1], letters[0][1]), *letters]
        for match in WORD[self.kind].finditer("".join(own[0] for own in letters)):
            word = letters[slice(*match.span())]
            if self.kind == UNIGRAM and word[0][0] != WORD_MARK:
                word = [(WORD_MARK, word[0][1], word[0][2]), *word]
            begin = word[0][2] if word[0][0] == space else word[0][1]
            parts = [(max(own[1] - begin, 0) // MAX_RUN, own) for own in word]
            for _, run in itertools.groupby(parts, lambda pair: pair[0]):
                yield [own for _, own in run]

    def _trimmed(self, piece: Piece, word: list[Character]) -> tuple[int, int, int]:
        """Its span leaves out the spaces at its ends."""
        index, first, last = piece
        token, space = (
            self.vocabulary.tokens[index],
            {BYTES: BYTE_LETTERS[32], LETTERS: WORD_MARK}.get(self.kind, ""),
        )
        first, end = first + len(token) - len(token.lstrip(space)), word[last][2]
        start = end if first > last else word[first][1]
        return index, start, max(end - len(token) + len(token.rstrip(space)), start)

    def _units(self, word: str) -> list[tuple[str, int]]:
        """What BPE starts from, each with its character."""
        if self.kind == WORDS:
            return [*zip([*word[:-1], word[-1] + WORD_END], itertools.count())]
        units = []
        for at, own in enumerate(word):
            if self.kind == BYTES:
                units += [(BYTE_LETTERS[byte], at) for byte in own.encode()]
            elif own in self.vocabulary.pieces:
                units.append((own, at))
            else:
                units += [(f"<0x{byte:02X}>", at) for byte in own.encode()]
        return units

    def _byte_pairs(self, word: str) -> list[Piece]:
        """Makes the earliest merge, and of those the leftmost, until there is none."""
        units = self._units(word)
        symbols = ["", *(symbol for symbol, _ in units), ""]  # "" is the edge, or was merged away
        before, after = [*range(-1, len(units) + 1)], [*range(1, len(units) + 3)]

        def rank(at: int) -> int | None:
            return self.ranks.get(f"{symbols[at]} {symbols[after[at]]}") if symbols[at] else None

        waiting = sorted((own, at) for at in range(len(units)) if (own := rank(at)) is not None)
        while waiting:
            own, at = heapq.heappop(waiting)
            if rank(at) != own:
                continue
            symbols[at], symbols[after[at]] = symbols[at] + symbols[after[at]], ""
            after[at] = after[after[at]]
            before[after[at]] = at
            for place in (before[at], at):
                if (new := rank(place)) is not None:
                    heapq.heappush(waiting, (new, place))

        pieces, unknown = self.vocabulary.pieces, self.vocabulary.special["unk"]
        return [
            (pieces.get(self._token(own), unknown), units[at - 1][1], units[after[at] - 2][1])
            for at, own in enumerate(symbols)
            if own
        ]

    def _token(self, symbol: str) -> str:
        """PhoBERT's lo is lo@@, and its w</w> is w."""
        if self.kind != WORDS:
            return symbol
        return symbol.removesuffix(WORD_END) if symbol.endswith(WORD_END) else symbol + GOES_ON

    def _unigram(self, word: str) -> list[Piece]:
        """Viterbi: the best split up to each character. On a tie, its last token is the longer."""
        pieces, unknown = self.vocabulary.pieces, self.vocabulary.special["unk"]
        best = [(0.0, 0, 0)]  # a total, and the last token's id and first character
        for end in range(1, len(word) + 1):
            offers = (
                (best[first][0] + self.scores[index], index, first)
                for first in range(max(end - self.longest, 0), end)
                if (index := pieces.get(word[first:end], unknown)) != unknown or first == end - 1
            )
            best.append(max(offers, key=lambda offer: offer[0]))
        found, end = list[Piece](), len(word)
        while end:
            _, index, first = best[end]
            is_fused = found and index == unknown == found[-1][0]
            last = found.pop()[2] if is_fused else end - 1
            found.append((index, first, last))
            end = first
        return found[::-1]
