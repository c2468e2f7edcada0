"""The BPE and Unigram tokenizers: splits a text into words, and each word into subwords."""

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

Piece = tuple[int, int, int]  # (id, index of its first character in the word, index of its last)
MAX_RUN = 2000  # characters. A longer word is cut, which keeps the running time linear.
UNKNOWN_PENALTY = 10.0  # the unknown token scores this much below Unigram's lowest score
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
    """Splits a text into (id, start, end) tokens."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self.vocabulary, self.kind = vocabulary, vocabulary.kind
        normalizer = vocabulary.whole.get("normalizer") or {}
        table = normalizer.get("precompiled_charsmap")
        self.is_nfc = normalizer.get("type") == "NFC"
        self.charsmap = characters.Charsmap(table) if table else None
        self.match_raw = characters.added_token_matcher(
            token for token in vocabulary.added if not token["normalized"]
        )
        self.match_normalized = characters.added_token_matcher(
            (token for token in vocabulary.added if token["normalized"]),
            self.charsmap.normalize if self.charsmap else str,
        )
        self.has_prefix_space = self.kind == LETTERS or vocabulary.settings.get("add_prefix_space")
        self.space_in_tokens = {BYTES: BYTE_LETTERS[32], LETTERS: WORD_MARK}.get(self.kind, "")
        self.ranks = {merge: rank for rank, merge in enumerate(vocabulary.merges)}
        if self.kind == UNIGRAM:
            self.scores = [score for _, score in vocabulary.whole["model"]["vocab"]]
            self.scores[vocabulary.special["unk"]] = min(self.scores) - UNKNOWN_PENALTY
            self.longest = max(map(len, vocabulary.pieces))

    def __call__(self, text: str) -> list[tuple[int, int, int]]:
        letters = self.match_raw(characters.composed(text, self.is_nfc))
        if self.charsmap:
            letters = self.charsmap(letters)
        split = self._unigram if self.kind == UNIGRAM else self._byte_pairs
        tokens = []
        for run, spelled in characters.split_at_added(self.match_normalized(letters)):
            if spelled is None:
                tokens.append(self._trimmed((run[0][0], 0, 0), run))
                continue
            for word in self._words(run):
                tokens += [self._trimmed(piece, word) for piece in split(characters.spelling(word))]
        return tokens

    def _words(self, letters: list[Character]) -> Iterator[list[Character]]:
        space = " "
        if self.kind == LETTERS:
            space = WORD_MARK
            letters = [(space if old == " " else old, start, end) for old, start, end in letters]
        if self.has_prefix_space and letters[0][0] != space:
            letters = [(space, letters[0][1], letters[0][1]), *letters]
        for match in WORD[self.kind].finditer(characters.spelling(letters)):
            word = letters[slice(*match.span())]
            if self.kind == UNIGRAM and word[0][0] != WORD_MARK:
                word = [(WORD_MARK, word[0][1], word[0][2]), *word]
            yield from _cut_long_word(word, word[0][2] if word[0][0] == space else word[0][1])

    def _trimmed(self, piece: Piece, word: list[Character]) -> tuple[int, int, int]:
        """Returns the piece as a token whose span excludes leading and trailing spaces."""
        index, first, last = piece
        token, space = self.vocabulary.tokens[index], self.space_in_tokens
        first, end = first + len(token) - len(token.lstrip(space)), word[last][2]
        start = end if first > last else word[first][1]
        return index, start, max(end - len(token) + len(token.rstrip(space)), start)

    def _units(self, word: str) -> list[tuple[str, int]]:
        """Returns the symbols that BPE starts from, each with the index of its character."""
        if self.kind == WORDS:
            return [*zip([*word[:-1], word[-1] + WORD_END], itertools.count())]
        units = []
        for at, letter in enumerate(word):
            if self.kind == BYTES:
                units += [(BYTE_LETTERS[byte], at) for byte in letter.encode()]
            elif letter in self.vocabulary.pieces:
                units.append((letter, at))
            else:
                units += [(f"<0x{byte:02X}>", at) for byte in letter.encode()]
        return units

    def _byte_pairs(self, word: str) -> list[Piece]:
        """Applies the merge with the lowest rank, leftmost first, until no merge applies."""
        units = self._units(word)
        # A doubly linked list. "" marks either end, or a symbol that has been merged away.
        symbols = ["", *(symbol for symbol, _ in units), ""]
        before, after = [*range(-1, len(units) + 1)], [*range(1, len(units) + 3)]

        def rank(at: int) -> int | None:
            return self.ranks.get(f"{symbols[at]} {symbols[after[at]]}") if symbols[at] else None

        queue = sorted((new, at) for at in range(len(units)) if (new := rank(at)) is not None)
        while queue:
            queued_rank, at = heapq.heappop(queue)
            if rank(at) != queued_rank:  # one of the two symbols has been merged since
                continue
            symbols[at], symbols[after[at]] = symbols[at] + symbols[after[at]], ""
            after[at] = after[after[at]]
            before[after[at]] = at
            for place in (before[at], at):
                if (new := rank(place)) is not None:
                    heapq.heappush(queue, (new, place))

        pieces, unknown = self.vocabulary.pieces, self.vocabulary.special["unk"]
        return [
            (pieces.get(self._token(symbol), unknown), units[at - 1][1], units[after[at] - 2][1])
            for at, symbol in enumerate(symbols)
            if symbol
        ]

    def _token(self, symbol: str) -> str:
        """Returns a symbol's token. In PhoBERT, lo becomes lo@@, and w</w> becomes w."""
        if self.kind != WORDS:
            return symbol
        return symbol.removesuffix(WORD_END) if symbol.endswith(WORD_END) else symbol + GOES_ON

    def _unigram(self, word: str) -> list[Piece]:
        """Finds the best split with Viterbi's algorithm. On a tie, the longer last token wins."""
        pieces, unknown = self.vocabulary.pieces, self.vocabulary.special["unk"]
        best = [(0.0, 0, 0)]  # for each prefix: its score, and its last token's id and start
        for end in range(1, len(word) + 1):
            candidates = (
                (best[first][0] + self.scores[index], index, first)
                for first in range(max(end - self.longest, 0), end)
                if (index := pieces.get(word[first:end], unknown)) != unknown or first == end - 1
            )
            best.append(max(candidates, key=lambda candidate: candidate[0]))
        backwards, end = list[Piece](), len(word)
        while end:
            _, index, first = best[end]
            joins_unknown = backwards and index == unknown == backwards[-1][0]
            last = backwards.pop()[2] if joins_unknown else end - 1
            backwards.append((index, first, last))
            end = first
        return backwards[::-1]


def _cut_long_word(word: list[Character], start: int) -> Iterator[list[Character]]:
    """Cuts a word at every MAX_RUN characters of the original text, counted from `start`."""
    for _, run in itertools.groupby(word, lambda letter: max(letter[1] - start, 0) // MAX_RUN):
        yield [*run]
