"""The rules by which running text is split into the words that a tagger was trained on."""

import unicodedata
from collections.abc import Callable
from typing import NamedTuple

import regex

JOINERS = "-_/.'’&@+"
SPACES, POSSESSIVE = r"[\pZ\p{Cc}]", r"([\pL\pM\pN.])(['’]s)\b"
CUT = "\x01"
# Scripts that some data sets tag a character at a time, as all tag Chinese. Ranges for a pattern.
SCRIPTS = {
    "kana": "\u3041-\u30ff\u31f0-\u31ff\uff66-\uff9f",
    "thai": "\u0e01-\u0e5b",
    "lao": "\u0e81-\u0edf",
    "tibetan": "\u0f00-\u0fda",
    "myanmar": "\u1000-\u109f",
    "khmer": "\u1780-\u17f9",
    "hangul": "\uac00-\ud7a3",
    "latin": "A-Za-z\uff21-\uff3a\uff41-\uff5a",
    "digits": "0-9\uff10-\uff19",
}


class Rules(NamedTuple):
    """The defaults are CoNLL-2003's."""

    joiners: str = JOINERS  # marks that stay inside a word
    prefixes: str = ""  # marks that stay at its front, as in tweets
    whole: tuple[str, ...] = ("Mr.", "Mrs.", "Ms.", "Dr.", "St.", "Inc.", "Corp.", "Co.", "Ltd.")
    splits_possessives: bool = True
    by_character: tuple[str, ...] = ()  # the SCRIPTS in which each character is a word
    marks_apart: bool = False  # and so is each of their vowel signs and tone marks

    def pattern(self) -> str:
        """Matches one word, or any other one character. In RE2's syntax."""

        def literal(text: str) -> str:
            return "".join(rf"\x{{{ord(character):x}}}" for character in text)

        # Chinese is tagged a character at a time.
        apart = "".join(SCRIPTS[name] for name in self.by_character)
        digit, mark = rf"[^\PN{apart}]", rf"[^\PM{apart}]"
        letters = rf"(?:{digit}(?:[.,:/]{digit})*|[^\PL\p{{Han}}{apart}]|{mark}|\p{{Cf}})+"
        # Kana's two marks are always a part of their letter.
        own_marks = r"[\x{3099}\x{309a}]*" if self.marks_apart else r"\pM*"
        word = letters + (f"(?:[{literal(self.joiners)}]+{letters})*" if self.joiners else "")
        forms = {*self.whole, *(unicodedata.normalize("NFD", known) for known in self.whole)}
        abbreviations = [
            r"(?:\pL\pM*\.){2,}",
            *map(literal, sorted(forms, key=lambda form: (-len(form), form))),
        ]
        return "|".join(
            [
                *([f"[{apart}]{own_marks}"] if apart else []),
                r"https?://[^ \x01]*[\pL\pN\pM/]",
                f"(?:{'|'.join(abbreviations)})(?:-?{word})?",
                f"[{literal(self.prefixes)}]?{word}" if self.prefixes else word,
                r"['’]s\b",
                r"[^\x01]",
            ]
        )

    def splitter(self) -> Callable[[str], list[tuple[int, int]]]:
        """Gives the span of each word of a text."""
        spaces, possessive, word = map(_compiled, (SPACES, POSSESSIVE, self.pattern()))

        def split(text: str) -> list[tuple[int, int]]:
            text, spans, at = spaces.sub(" ", text), [], 0
            for own in word.findall(
                possessive.sub(rf"\1{CUT}\2", text) if self.splits_possessives else text
            ):
                if own != " ":
                    spans.append((at, at + len(own)))
                at += len(own)
            return spans

        return split


def _compiled(pattern: str) -> "regex.Pattern[str]":
    """One in RE2's syntax, whose word boundary is ASCII's."""
    pattern = regex.sub(r"\\x\{(\w+)}", lambda found: rf"\U{found[1]:0>8}", pattern)
    return regex.compile(pattern.replace(r"\b", "(?![0-9A-Za-z_])"))
