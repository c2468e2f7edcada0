"""Splits raw text into the words that an NER model tags, the way its training data was split.

On 31/7, the U.S. Bộ Y_tế's view.   →   On | 31/7 | , | the | U.S. | Bộ | Y_tế | 's | view | .
"""

import collections
import re
import unicodedata
from collections.abc import Iterable, Mapping
from typing import NamedTuple, Self

import tensorflow as tf

from ...runtime import word_parts, word_rules
from ...runtime.word_rules import CUT, JOINERS, POSSESSIVE, SCRIPTS, SPACES
from ..io import ragged

# The rules are published with the model, so they must not leak words of the training data. Of the
# words that end in a period, they keep only initials and these abbreviations.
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

        # A mark splits words only if it often stands alone in the data, and is rarely inside a
        # word.
        joiners = [
            c for c in JOINERS if counts[c] < 10 or 100 * total(rf"\w{re.escape(c)}\w") > counts[c]
        ]
        # An abbreviation keeps its final period if it has one more often than not.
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
    """All texts' words, concatenated. Offsets count characters from the start of each text."""

    words: tf.Tensor
    text_splits: tf.Tensor
    starts: tf.Tensor
    ends: tf.Tensor


def split(texts: tf.Tensor, rules: Rules) -> RawWords:
    # These steps replace one character by one character, so offsets stay valid.
    text = tf.strings.unicode_transcode(texts, "UTF-8", "UTF-8")
    text = tf.strings.regex_replace(text, f"{SPACES}|{word_parts.BLANKS}", " ")
    if rules.splits_possessives:
        text = tf.strings.regex_replace(text, POSSESSIVE, rf"\1{CUT}\2")
    matches = _matches(text, rules.pattern())

    words = tf.strings.regex_replace(matches.words, f"^{word_parts.INVISIBLE}", "")
    starts = matches.ends - _length(words)
    words = tf.strings.regex_replace(words, f"{word_parts.INVISIBLE}$", "")
    return _without_blanks(RawWords(words, matches.text_splits, starts, starts + _length(words)))


class Parts(NamedTuple):
    """The parts of all texts' words, concatenated. `runtime.word_parts` defines a part."""

    words: RawWords
    word: tf.Tensor  # [parts]: the index of the part's word
    offsets: tf.Tensor  # [parts]: where the part starts in its word
    starts: tf.Tensor  # [parts]: where the part starts in its text
    ends: tf.Tensor  # [parts]
    is_mark: tf.Tensor  # [parts]
    is_connector: tf.Tensor  # [parts]
    text_splits: tf.Tensor  # [texts + 1], counted in parts
    paragraph_splits: tf.Tensor  # [paragraphs + 1], counted in words
    word_splits: tf.Tensor  # [words + 1], counted in parts


def split_parts(texts: tf.Tensor, rules: Rules) -> Parts:
    words = split(texts, rules)
    parts = _without_blanks(_matches(words.words, word_parts.pattern(rules)))
    word = ragged.row_of_each(ragged.differences(parts.text_splits))
    origins, is_inner = tf.gather(words.starts, word), parts.starts > 0

    owners = ragged.row_of_each(ragged.differences(words.text_splits))
    is_first = tf.gather(words.text_splits, owners) == tf.range(tf.size(owners))
    previous_ends = tf.where(is_first, words.starts, tf.pad(words.ends, [[1, 0]])[:-1])
    gaps = ragged.characters(texts, owners, previous_ends, words.starts)
    follows_blank_line = tf.strings.regex_full_match(gaps, f"(?s).*(?:{word_parts.BLANK_LINE}).*")
    return Parts(
        words,
        word,
        offsets=parts.starts,
        starts=origins + parts.starts,
        ends=origins + parts.ends,
        is_mark=is_inner & tf.strings.regex_full_match(parts.words, word_parts.MARK),
        is_connector=is_inner & tf.strings.regex_full_match(parts.words, word_parts.CONNECTOR),
        text_splits=tf.gather(parts.text_splits, words.text_splits),
        paragraph_splits=tf.concat(
            [ragged.where(is_first | follows_blank_line), [tf.size(owners)]], 0
        ),
        word_splits=parts.text_splits,
    )


def _length(texts: tf.Tensor) -> tf.Tensor:
    return tf.strings.length(texts, unit="UTF8_CHAR")


def _matches(texts: tf.Tensor, pattern: str) -> RawWords:
    """Splits each text into the matches of `pattern`, which must cover every character."""
    pieces = tf.strings.split(tf.strings.regex_replace(texts, pattern, rf"\0{CUT}"), CUT)
    bounds, lengths = tf.cast(pieces.row_splits, tf.int32), _length(pieces.values)
    places = ragged.splits(lengths)
    starts = places[:-1] - tf.gather(
        tf.gather(places, bounds), ragged.row_of_each(ragged.differences(bounds))
    )
    return RawWords(pieces.values, bounds, starts, starts + lengths)


def _without_blanks(matches: RawWords) -> RawWords:
    is_word = (matches.words != "") & (matches.words != " ")
    words, starts, ends = (
        tf.gather(x, ragged.where(is_word)) for x in (matches.words, matches.starts, matches.ends)
    )
    return RawWords(words, ragged.count_before(is_word, matches.text_splits), starts, ends)
