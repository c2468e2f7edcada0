"""Whether a data set is in English, judged row by row."""

import re
from collections.abc import Iterable, Sequence

# English's function words, except those that are SHARED with other languages.
ENGLISH = frozenset(
    """about after all and any are at be because been before but by can could did does for from get
    had has have he her him his how if into it its just like more much my new not of one only or
    other our out over said she should some than that the their them there they this to too up very
    was we were what when where which who why will with would you your""".split()  # noqa: SIM905
)
SHARED = frozenset(["a", "an", "as", "in", "is", "on"])
WORD = re.compile(r"[^\W\d]+|[\u0300-\u036f\u2600-\u27bf\U0001f300-\U0001faff]")  # or accent, emoji
SAMPLE_TEXTS, SAMPLE_CHARACTERS = 2000, 2000
MIN_WORDS = 5  # in lower case. A shorter row, or a list of names, may have no function word.
MIN_FUNCTION_WORDS = 0.06  # as a share of the words. English prose has about a third.
MAX_FOREIGN_ROWS = 0.2  # as a share of the rows that can be judged


def is_english(texts: Iterable[str]) -> bool:
    """True if the sample as a whole is English, and so are nearly all of its rows."""
    texts = [*texts]
    sample = texts[:: len(texts) // SAMPLE_TEXTS + 1]
    rows = [WORD.findall(text[:SAMPLE_CHARACTERS]) for text in sample]
    words = [word for row in rows for word in row]
    if _non_ascii_share(words) >= 0.03 or not _has_function_words(words):
        return False
    verdicts = [verdict for verdict in map(_is_english_row, rows) if verdict is not None]
    return verdicts.count(False) <= MAX_FOREIGN_ROWS * len(verdicts)


def _is_english_row(words: Sequence[str]) -> bool | None:
    """None if the row is too short to tell, or is such as "A man is playing a guitar"."""
    if _has_function_words(words):
        return True
    is_short = sum(word.islower() for word in words) < MIN_WORDS
    return None if is_short or len(SHARED.intersection(map(str.lower, words))) > 1 else False


def _has_function_words(words: Sequence[str]) -> bool:
    return sum(word.lower() in ENGLISH for word in words) > MIN_FUNCTION_WORDS * len(words)


def _non_ascii_share(words: Sequence[str]) -> float:
    return sum(len(word) for word in words if not word.isascii()) / max(sum(map(len, words)), 1)
