"""Splitting raw text into the words that an NER model tags, the way its training data was split.

On 31/7, the U.S. Bộ Y_tế's view.   →   On | 31/7 | , | the | U.S. | Bộ | Y_tế | 's | view | .
"""

import collections
import re
import unicodedata
from collections.abc import Iterable
from typing import NamedTuple, Self

import tensorflow as tf

from . import ragged

JOINERS = "-_/.'’&@+"
MOST_WHOLE_WORDS = 500
CUT = "\x01"


class Rules(NamedTuple):
    """The defaults are CoNLL-2003's."""

    joiners: str = JOINERS  # marks that stay inside a word
    prefixes: str = ""  # marks that stay at its front, as in tweets
    whole: tuple[str, ...] = ("Mr.", "Mrs.", "Ms.", "Dr.", "St.", "Inc.", "Corp.", "Co.", "Ltd.")
    splits_possessives: bool = True

    @classmethod
    def learn(cls, words: Iterable[str]) -> Self:
        counts = collections.Counter(unicodedata.normalize("NFC", word) for word in words)

        def total(pattern: str) -> int:
            search = re.compile(pattern).search
            return sum(count for word, count in counts.items() if search(word))

        # A mark splits words only if the data shows it: often alone, and hardly ever inside one.
        joiners = [
            c for c in JOINERS if counts[c] < 10 or 100 * total(rf"\w{re.escape(c)}\w") > counts[c]
        ]
        # A word keeps a last mark that it has more often than not: "Mr.", but no stray "said.".
        matches = (
            re.fullmatch(r"([^\W\d_]{1,20})[^\w\s]{1,2}", word) for word, _ in counts.most_common()
        )
        whole = [match[0] for match in matches if match and counts[match[0]] > counts[match[1]]]
        return cls(
            "".join(joiners),
            "".join(c for c in "@#$" if total(rf"^\{c}\w") > counts[c]),
            tuple(whole[:MOST_WHOLE_WORDS]),
            total("^['’]s$") >= total(r"\w['’]s$"),
        )

    def pattern(self) -> str:
        """Matches one word, or any other one character. In RE2's syntax."""

        def literal(text: str) -> str:
            return "".join(rf"\x{{{ord(character):x}}}" for character in text)

        # Chinese is tagged a character at a time.
        letters = r"(?:\pN+(?:[.,:/]\pN+)+|[^\PL\p{Han}]|[\pN\pM\p{Cf}])+"
        word = letters + (f"(?:[{literal(self.joiners)}]+{letters})*" if self.joiners else "")
        forms = {*self.whole, *(unicodedata.normalize("NFD", known) for known in self.whole)}
        abbreviations = [
            r"(?:\pL\pM*\.){2,}",
            *map(literal, sorted(forms, key=lambda form: (-len(form), form))),
        ]
        return "|".join(
            [
                r"https?://[^ \x01]*[\pL\pN\pM/]",
                f"(?:{'|'.join(abbreviations)})(?:-?{word})?",
                f"[{literal(self.prefixes)}]?{word}" if self.prefixes else word,
                r"['’]s\b",
                r"[^\x01]",
            ]
        )


class RawWords(NamedTuple):
    """All texts' words, end to end. Offsets count characters from the start of each text."""

    words: tf.Tensor
    text_splits: tf.Tensor
    starts: tf.Tensor
    ends: tf.Tensor


def split(texts: tf.Tensor, rules: Rules) -> RawWords:
    # These two steps turn one character into one, so offsets still hold.
    text = tf.strings.unicode_transcode(texts, "UTF-8", "UTF-8")
    text = tf.strings.regex_replace(text, r"[\pZ\p{Cc}]", " ")
    if rules.splits_possessives:
        text = tf.strings.regex_replace(text, r"([\pL\pM\pN.])(['’]s)\b", rf"\1{CUT}\2")
    parts = tf.strings.split(tf.strings.regex_replace(text, rules.pattern(), rf"\0{CUT}"), CUT)
    values, bounds = parts.values, tf.cast(parts.row_splits, tf.int32)

    lengths = tf.strings.length(values, unit="UTF8_CHAR")
    places = ragged.splits(lengths)
    starts = places[:-1] - tf.gather(
        tf.gather(places, bounds), ragged.row_of_each(ragged.differences(bounds))
    )
    is_word = (lengths > 0) & (values != " ")
    words, starts, lengths = (
        tf.gather(x, ragged.where(is_word)) for x in (values, starts, lengths)
    )
    return RawWords(words, ragged.count_before(is_word, bounds), starts, starts + lengths)
