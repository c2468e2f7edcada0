"""The rules for splitting raw text into words like those that a tagger was trained on."""

import unicodedata
from collections.abc import Callable
from typing import NamedTuple

import regex

JOINERS = "-_/.'’&@+"
SPACES, POSSESSIVE = r"[\pZ\p{Cc}]", r"([\pL\pM\pN.])(['’]s)\b"
CUT = "\x01"
# Character ranges of the scripts that some data sets tag one character at a time, like Chinese.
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
    """The defaults match CoNLL-2003."""

    joiners: str = JOINERS  # marks that stay inside a word
    prefixes: str = ""  # marks that stay at the start of a word, as in tweets
    whole: tuple[str, ...] = ("Mr.", "Mrs.", "Ms.", "Dr.", "St.", "Inc.", "Corp.", "Co.", "Ltd.")
    splits_possessives: bool = True
    by_character: tuple[str, ...] = ()  # the SCRIPTS in which each character is a word
    marks_apart: bool = False  # whether their vowel signs and tone marks are words too

    def pattern(self) -> str:
        """Returns an RE2 pattern that matches one word, or else any single character."""

        def literal(text: str) -> str:
            return "".join(rf"\x{{{ord(character):x}}}" for character in text)

        # Chinese is tagged a character at a time.
        apart = "".join(SCRIPTS[name] for name in self.by_character)
        digit, mark = rf"[^\PN{apart}]", rf"[^\PM{apart}]"
        letters = rf"(?:{digit}(?:[.,:/]{digit})*|[^\PL\p{{Han}}{apart}]|{mark}|\p{{Cf}})+"
        # Kana's two marks are always a part of their letter.
        attached_marks = r"[\x{3099}\x{309a}]*" if self.marks_apart else r"\pM*"
        word = letters + (f"(?:[{literal(self.joiners)}]+{letters})*" if self.joiners else "")
        forms = {*self.whole, *(unicodedata.normalize("NFD", known) for known in self.whole)}
        abbreviations = [
            r"(?:\pL\pM*\.){2,}",
            *map(literal, sorted(forms, key=lambda form: (-len(form), form))),
        ]
        return "|".join(
            [
                *([f"[{apart}]{attached_marks}"] if apart else []),
                r"https?://[^ \x01]*[\pL\pN\pM/]",
                f"(?:{'|'.join(abbreviations)})(?:-?{word})?",
                f"[{literal(self.prefixes)}]?{word}" if self.prefixes else word,
                r"['’]s\b",
                r"[^\x01]",
            ]
        )

    def splitter(self) -> Callable[[str], list[tuple[int, int]]]:
        """Returns a function from a text to the spans of its words."""
        spaces, possessive, word = map(_compiled, (SPACES, POSSESSIVE, self.pattern()))

        def split(text: str) -> list[tuple[int, int]]:
            text = spaces.sub(" ", text)
            if self.splits_possessives:
                text = possessive.sub(rf"\1{CUT}\2", text)
            spans, start = [], 0
            for match in word.findall(text):
                if match != " ":
                    spans.append((start, start + len(match)))
                start += len(match)
            return spans

        return split


def _compiled(pattern: str) -> "regex.Pattern[str]":
    """Compiles a pattern in RE2's syntax, in which word boundaries are ASCII-only."""
    pattern = regex.sub(r"\\x\{(\w+)}", lambda match: rf"\U{match[1]:0>8}", pattern)
    return regex.compile(pattern.replace(r"\b", "(?![0-9A-Za-z_])"))
