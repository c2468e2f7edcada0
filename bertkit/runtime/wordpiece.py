"""Google's tokenizer: clean, lower-case, strip accents, split at punctuation, match the longest."""

import itertools
import unicodedata

from . import characters
from .characters import Character
from .vocabulary import Vocabulary

LETTER, ALONE, SPACE, CONTROL = range(4)  # an ALONE is a word by itself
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
    def __init__(self, vocabulary: Vocabulary) -> None:
        settings = vocabulary.settings
        self.lowers, self.strips = settings["do_lower_case"], settings["strip_accents"]
        self.keeps_underscores = settings.get("bertkit_keep_underscores", False)
        self.splits_ideographs = settings.get("tokenize_chinese_chars", True)
        self.pieces, self.unknown = vocabulary.pieces, vocabulary.special["unk"]
        self.longest = max(map(len, self.pieces))
        self.as_typed = characters.finding(t for t in vocabulary.added if not t["normalized"])
        self.normalized = characters.finding(
            (t for t in vocabulary.added if t["normalized"]), self._changed
        )

    def __call__(self, text: str) -> list[tuple[int, int, int]]:
        letters = self.as_typed(
            characters.as_given(text) if self.strips else characters.composed(text)
        )
        if self.lowers and "Σ" in text:
            letters = self._with_final_sigmas(letters)
        letters = [own for own in letters if isinstance(own[0], int) or self._changed(own[0])]
        # An accent that is dropped counts as a part of the letter before it.
        letters = characters.spanned(
            [own[0] for own in letters], [own[1] for own in letters], len(text)
        )
        cleaned = [
            (" " if self._kind(new) == SPACE else new, start, end)
            for own, start, end in letters
            if self._kind(own) != CONTROL
            for new in ([own] if isinstance(own, int) else self._changed(own))
        ]
        tokens = []
        for kind, part in itertools.groupby(
            self.normalized(cleaned), lambda own: self._kind(own[0])
        ):
            if kind == LETTER:
                tokens += self._pieces([*part])
            elif kind != SPACE:
                tokens += [
                    t
                    for own in part
                    for t in ([own] if isinstance(own[0], int) else self._pieces([own]))
                ]
        return tokens

    def _changed(self, text: str) -> str:
        text = text.lower() if self.lowers else text
        if not self.strips or text.isascii():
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
        is_ideograph = self.splits_ideographs and any(
            own[0] <= letter <= own[1] for own in IDEOGRAPHS
        )
        # Google counts ASCII's symbols, such as $ and ^, as punctuation.
        return ALONE if category[0] == "P" or letter.isascii() or is_ideograph else LETTER

    def _with_final_sigmas(self, letters: list[Character]) -> list[Character]:
        """Σ is the one letter whose lower case depends on its neighbours."""
        seen = (
            " " if isinstance(own, int) else own
            for own, *_ in letters
            if self._kind(own) != CONTROL
        )
        sigmas = (own for own in "".join(seen).lower() if own in "σς")
        return [(next(sigmas) if own in ("Σ", "σ", "ς") else own, a, b) for own, a, b in letters]

    def _pieces(self, letters: list[Character]) -> list[tuple[int, int, int]]:
        """A word that cannot be matched to its end is one [UNK]."""
        word, tokens, done = "".join(own[0] for own in letters), [], 0
        while done < len(word):
            prefix, ends = (
                "##" if done else "",
                range(min(len(word), done + self.longest), done, -1),
            )
            end = next((at for at in ends if prefix + word[done:at] in self.pieces), None)
            if end is None or len(word) > MAX_WORD:
                return [(self.unknown, letters[0][1], letters[-1][2])]
            tokens.append(
                (self.pieces[prefix + word[done:end]], letters[done][1], letters[end - 1][2])
            )
            done = end
        return tokens
