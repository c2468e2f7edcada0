"""Google's tokenizer: cleaning, lower-casing, accent stripping, punctuation and WordPiece."""

import itertools
import unicodedata

from . import characters
from .characters import Character
from .vocabulary import Vocabulary

LETTER, ALONE, SPACE, CONTROL = range(4)  # an ALONE character is a word by itself
MAX_WORD = 200  # characters; a longer word is [UNK]
IDEOGRAPHS = (
    "\u3400\u4dbf",
    "\u4e00\u9fff",
    "\uf900\ufaff",
    "\U00020000\U0002a6df",
    "\U0002a700\U0002ceaf",
    "\U0002f800\U0002fa1f",
)


class WordPiece:
    """Splits a text into (id, start, end) tokens."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        settings = vocabulary.settings
        self.lower_case, self.strip_accents = settings["do_lower_case"], settings["strip_accents"]
        self.keeps_underscores = settings.get("bertkit_keep_underscores", False)
        self.splits_ideographs = settings.get("tokenize_chinese_chars", True)
        self.pieces, self.unknown = vocabulary.pieces, vocabulary.special["unk"]
        self.longest = max(map(len, self.pieces))
        self.match_raw = characters.added_token_matcher(
            token for token in vocabulary.added if not token["normalized"]
        )
        self.match_normalized = characters.added_token_matcher(
            (token for token in vocabulary.added if token["normalized"]), self._normalize
        )

    def __call__(self, text: str) -> list[tuple[int, int, int]]:
        letters = self.match_normalized(self._clean(text))
        tokens = []
        for kind, run in itertools.groupby(letters, lambda letter: self._kind(letter[0])):
            if kind == LETTER:
                tokens += self._split_word([*run])
            elif kind != SPACE:
                for letter in run:
                    is_added_token = isinstance(letter[0], int)
                    tokens += [letter] if is_added_token else self._split_word([letter])
        return tokens

    def _clean(self, text: str) -> list[Character]:
        """Normalizes the text, drops control characters, and turns all whitespace into spaces."""
        letters = characters.from_text(text) if self.strip_accents else characters.composed(text)
        letters = self.match_raw(letters)
        if self.lower_case and "Σ" in text:
            letters = self._with_final_sigmas(letters)

        # A stripped accent counts as part of the previous letter's span.
        kept, starts = [], []
        for letter, start, _ in letters:
            if isinstance(letter, int) or self._normalize(letter):
                kept.append(letter)
                starts.append(start)

        cleaned: list[Character] = []
        for letter, start, end in characters.with_spans(kept, starts, len(text)):
            if isinstance(letter, int):
                cleaned.append((letter, start, end))
            elif self._kind(letter) != CONTROL:
                for new in self._normalize(letter):
                    cleaned.append((" " if self._kind(new) == SPACE else new, start, end))
        return cleaned

    def _normalize(self, text: str) -> str:
        text = text.lower() if self.lower_case else text
        if not self.strip_accents or text.isascii():
            return text
        parts = unicodedata.normalize("NFD", text)
        return "".join(part for part in parts if unicodedata.category(part) != "Mn")

    def _kind(self, letter: str | int) -> int:
        if isinstance(letter, int):
            return ALONE
        if letter.isascii() and (letter.isalnum() or (letter == "_" and self.keeps_underscores)):
            return LETTER
        category = unicodedata.category(letter)
        if letter in "\t\n\r" or category[0] == "Z":
            return SPACE
        if letter == "\ufffd" or category in ("Cc", "Cf"):
            return CONTROL
        # Google counts ASCII symbols, such as $ and ^, as punctuation.
        if category[0] == "P" or letter.isascii():
            return ALONE
        return ALONE if self.splits_ideographs and _is_ideograph(letter) else LETTER

    def _with_final_sigmas(self, letters: list[Character]) -> list[Character]:
        """Lower-cases each Σ, the only letter whose lower case depends on its neighbours."""
        visible = (
            " " if isinstance(letter, int) else letter
            for letter, *_ in letters
            if self._kind(letter) != CONTROL
        )
        sigmas = (letter for letter in "".join(visible).lower() if letter in "σς")
        return [
            (next(sigmas) if letter in ("Σ", "σ", "ς") else letter, start, end)
            for letter, start, end in letters
        ]

    def _split_word(self, letters: list[Character]) -> list[tuple[int, int, int]]:
        """Matches the longest piece first. A word that cannot be fully matched is one [UNK]."""
        word = characters.spelling(letters)
        tokens, start = [], 0
        while start < len(word):
            prefix = "##" if start else ""
            ends = range(min(len(word), start + self.longest), start, -1)
            end = next((end for end in ends if prefix + word[start:end] in self.pieces), None)
            if end is None or len(word) > MAX_WORD:
                return [(self.unknown, letters[0][1], letters[-1][2])]
            index = self.pieces[prefix + word[start:end]]
            tokens.append((index, letters[start][1], letters[end - 1][2]))
            start = end
        return tokens


def _is_ideograph(letter: str) -> bool:
    return any(bounds[0] <= letter <= bounds[1] for bounds in IDEOGRAPHS)
