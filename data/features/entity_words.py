"""Splitting raw text into the words that an NER model tags, the way its training data was split.

On 31/7, the U.S. Bộ Y_tế's view.   →   On | 31/7 | , | the | U.S. | Bộ | Y_tế | 's | view | .
"""

import collections
import re
import unicodedata
from collections.abc import Iterable, Mapping
from typing import NamedTuple, Self

import tensorflow as tf

from ...runtime import word_rules
from ...runtime.word_rules import CUT, JOINERS, POSSESSIVE, SCRIPTS, SPACES
from ..io import ragged

# A model is published with its rules, and so must not hold its user's words. Of those that end in a
# mark, it keeps only initials and these.
ABBREVIATIONS = frozenset(
    f"{word}."
    for word in """
        adm approx apr ariz assn aug ave blvd bros bs bzw ca calif capt co col colo conn corp dec
        dept dr dra eq esq est etc feb fig fla fr ft ga gen gov gs hon hr ill inc jan jr jul jun ks
        kts ky lt ltd ls maj mar mass md messrs mich minn mlle mme mr mrs ms mt no nov nr nxb oct
        okla pa pgs pp pres prof rd rep rev sen sep sept sgt sr sra srta st tenn tex ths tp tr ts
        tskh tt tx univ usw va vol vs vt wash wis
    """.split()  # noqa: SIM905
)


class Rules(word_rules.Rules):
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
        whole = [w for w, n in counts.most_common() if is_abbreviation(w) and n > counts[w[:-1]]]
        by_character = _tagged_by_character(counts)
        return cls(
            "".join(joiners),
            "".join(c for c in "@#$" if total(rf"^\{c}\w") > counts[c]),
            tuple(whole),
            total("^['’]s$") >= total(r"\w['’]s$"),
            by_character,
            bool(by_character) and any(len(word) == 1 and not _letters(word) for word in counts),
        )


def is_abbreviation(word: str) -> bool:
    return word.casefold() in ABBREVIATIONS or bool(re.fullmatch(r"[^\W\d_]\.", word))


def _letters(word: str) -> int:
    return sum(unicodedata.category(character)[0] != "M" for character in word)


def _tagged_by_character(counts: Mapping[str, int]) -> tuple[str, ...]:
    def are_single(pattern: str) -> bool:
        words = list(filter(re.compile(pattern).search, counts))
        single = sum(counts[word] for word in words if _letters(word) <= 1)
        return single > 0.9 * sum(counts[word] for word in words)

    # In text with spaces, a few digits or letters may all stand alone by chance.
    names = [name for name in SCRIPTS if name not in ("latin", "digits") or are_single(r"\w")]
    return tuple(name for name in names if are_single(f"[{SCRIPTS[name]}]"))


class RawWords(NamedTuple):
    """All texts' words, end to end. Offsets count characters from the start of each text."""

    words: tf.Tensor
    text_splits: tf.Tensor
    starts: tf.Tensor
    ends: tf.Tensor


def split(texts: tf.Tensor, rules: Rules) -> RawWords:
    # These two steps turn one character into one, so offsets still hold.
    text = tf.strings.unicode_transcode(texts, "UTF-8", "UTF-8")
    text = tf.strings.regex_replace(text, SPACES, " ")
    if rules.splits_possessives:
        text = tf.strings.regex_replace(text, POSSESSIVE, rf"\1{CUT}\2")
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
