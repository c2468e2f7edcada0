"""Splits words at the punctuation inside them. An entity may start or end at any such part.

text     Ask sales/Maria Garcia.
words    Ask | sales/Maria | Garcia | .
parts    Ask | sales | / | Maria | Garcia | .

The model reads whole words, as in training, and each part is tagged at its first token. The
patterns here are shared with the TensorFlow ops, so they must mean the same in RE2 and in `regex`.
"""

import unicodedata
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import regex

from .word_rules import Rules

# Variation selectors, keycaps and fillers. They count as letters, but belong to no word.
BLANKS = (
    "[\ufe00-\ufe0f\U000e0100-\U000e01ef\u034f\u20dd-\u20e4\u115f\u1160\u2800\u3164\uffa0\ufffc]"
)
# Inside a word, these are part of its spelling, like a soft hyphen or Persian's non-joiner.
INVISIBLE = r"\p{Cf}+"
BLANK_LINE = "\n[^\n]*\n|\r[^\r\n]*\r|[\f\u2029]|[\x85\u2028].*[\x85\u2028]"  # between two words
MARK = r"[^\pL\pM\pN]+"
CONNECTOR = "[-_'’&@+]"  # one of these between two parts usually makes them one name
PUNCTUATION = "[-.,:;/]+"  # never an entity by itself
# A connector may separate two places or organizations, as in "Paris-London". In a person's name
# or an adjective, it nearly always joins the parts, as in "Farr-Jones" and "German-Israeli".
DIVISIBLE = regex.compile("loc|gpe|city|country|org|corp|company", regex.IGNORECASE)


class Part(NamedTuple):
    start: int
    end: int
    word: int  # the index of its word in the text
    is_mark: bool  # inside a word, and without any letter or digit
    is_connector: bool
    starts_paragraph: bool


def pattern(rules: Rules) -> str:
    """Returns a pattern for one part. Numbers, abbreviations and a prefix such as # stay whole."""
    forms = {*rules.whole, *(unicodedata.normalize("NFD", word) for word in rules.whole)}
    abbreviations = [
        regex.sub(r"[[:punct:]]", r"\\\g<0>", form, flags=regex.ASCII)
        for form in sorted(forms, key=lambda form: (-len(form), form))
    ]
    letters = r"(?:\pN(?:[.,:/]\pN)*|[\pL\pM])+"
    choices = [r"(?:\pL\pM*\.){2,}", *abbreviations, f"{letters}(?:{INVISIBLE}{letters})*"]
    return f"(?:^{MARK})?(?:{'|'.join(choices)})|{MARK}"


def splits_paragraphs(settings: Mapping[str, Any]) -> bool:
    """Whether to read each paragraph separately, which suits a model trained on sentences."""
    return bool(settings.get("splits_paragraphs", "word_rules" not in settings))


def splitter(rules: Rules) -> Callable[[str], tuple[list[tuple[int, int]], list[Part]]]:
    """Returns a function from a text to the spans of its words, and their parts."""
    split_words = rules.splitter()
    blanks, blank_line, mark, connector, part = map(
        regex.compile, (BLANKS, BLANK_LINE, MARK, CONNECTOR, pattern(rules))
    )
    leading, trailing = regex.compile(f"^{INVISIBLE}"), regex.compile(f"(?r){INVISIBLE}$")

    def split(text: str) -> tuple[list[tuple[int, int]], list[Part]]:
        words: list[tuple[int, int]] = []
        parts: list[Part] = []
        for start, end in split_words(blanks.sub(" ", text)):
            word = leading.sub("", text[start:end])
            start, word = end - len(word), trailing.sub("", word)
            if not word:
                continue
            starts_paragraph = not words or bool(blank_line.search(text, words[-1][1], start))
            for match in part.finditer(word):
                is_inner = match.start() > 0
                parts.append(
                    Part(
                        start + match.start(),
                        start + match.end(),
                        len(words),
                        is_mark=is_inner and bool(mark.fullmatch(match[0])),
                        is_connector=is_inner and bool(connector.fullmatch(match[0])),
                        starts_paragraph=starts_paragraph and not is_inner,
                    )
                )
            words.append((start, start + len(word)))
        return words, parts

    return split
