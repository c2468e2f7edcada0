"""Facts about languages: whether texts are English, and which periods end no sentence."""

import re
from collections.abc import Iterable, Sequence

# English function words. Those that are also common in other languages are in SHARED instead.
ENGLISH = frozenset(
    """about after all and any are at be because been before but by can could did does for from get
    had has have he her him his how if into it its just like more much my new not of one only or
    other our out over said she should some than that the their them there they this to too up very
    was we were what when where which who why will with would you your""".split()  # noqa: SIM905
)
SHARED = frozenset(["a", "an", "as", "in", "is", "on"])
# A run of letters, a combining accent or an emoji.
WORD = re.compile(r"[^\W\d]+|[\u0300-\u036f\u2600-\u27bf\U0001f300-\U0001faff]")
SAMPLE_TEXTS, SAMPLE_CHARACTERS = 2000, 2000
# A row with fewer lowercase words, such as a list of names, may be English without a function word.
MIN_WORDS = 5
MIN_FUNCTION_WORDS = 0.06  # as a share of the words. English prose has about a third.
MAX_NON_ASCII = 0.03  # as a share of the characters in words
MAX_FOREIGN_ROWS = 0.2  # as a share of the rows that can be judged
# Vietnamese abbreviations that sentencex mistakes for the end of a sentence: TP. Hồ Chí Minh.
ABBREVIATION = re.compile(
    r"\b(?:TP|Tp|TX|TT|GS|PGS|TS|TSKH|ThS|Th\.S|BS|KS|KTS|LS|NXB|Nxb|P|Q|tr)\.$"
)


def is_english(texts: Iterable[str]) -> bool:
    """Returns whether a sample of the texts is English as a whole, and in most of its rows."""
    texts = list(texts)
    sample = texts[:: len(texts) // SAMPLE_TEXTS + 1]
    rows = [WORD.findall(text[:SAMPLE_CHARACTERS]) for text in sample]
    words = [word for row in rows for word in row]
    if _non_ascii_share(words) >= MAX_NON_ASCII or not _has_function_words(words):
        return False
    verdicts = [verdict for verdict in map(_is_english_row, rows) if verdict is not None]
    return verdicts.count(False) <= MAX_FOREIGN_ROWS * len(verdicts)


def _is_english_row(words: Sequence[str]) -> bool | None:
    """Returns None if the row is inconclusive.

    That is a row that is too short, or one like "A man is playing a guitar", whose function words
    all occur in other languages too.
    """
    if _has_function_words(words):
        return True
    is_short = sum(word.islower() for word in words) < MIN_WORDS
    return None if is_short or len(SHARED.intersection(map(str.lower, words))) > 1 else False


def _has_function_words(words: Sequence[str]) -> bool:
    return sum(word.lower() in ENGLISH for word in words) > MIN_FUNCTION_WORDS * len(words)


def _non_ascii_share(words: Sequence[str]) -> float:
    return sum(len(word) for word in words if not word.isascii()) / max(sum(map(len, words)), 1)
