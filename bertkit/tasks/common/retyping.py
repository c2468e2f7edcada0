"""Copies of training rows as people really type them: without accents, or in capitals."""

import random
import unicodedata
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import regex

from ...data import Tokenizer
from ...errors import UsageError, flag
from ...options.choices import Choice, Choices
from ...options.fine_tuning import LabelOptions

# In other scripts, such marks are vowels or make other letters, and nobody leaves them out.
ACCENTS = regex.compile(r"(?<=[\p{Latin}\p{Greek}])\p{Mn}+")
STROKED = str.maketrans("đĐłŁı", "dDlLi")
TONE = "[\u0300\u0301\u0303\u0309\u0323]"
# In an open syllable that ends in oa, oe or uy, either vowel may carry the tone: hòa or hoà.
TWO_VOWELS = regex.compile(
    rf"(?i)(?<!q)(?=o{TONE}?[ae]|u{TONE}?y)(.)({TONE}?)(.)({TONE}?)(?![\p{{L}}\p{{M}}])"
)
VIETNAMESE = regex.compile("[\u0309\u0323\u031b]")  # a hook, a dot below or a horn

FULLY_COPIED, LATER_SHARE = 500, 0.2  # after that many rows, copies are made at this share
MIN_CHANGED_ROWS = 0.25  # for a language to count as one that has accents
MIN_CLASS, MAX_DIFFERENCE = 10, 0.8  # rows; and shares of two classes' rows that a way changes
PROBED_ROWS = 50


def without_accents(text: str) -> str:
    bare = ACCENTS.sub("", unicodedata.normalize("NFD", text)).translate(STROKED)
    return unicodedata.normalize("NFC", bare)


def with_tones_moved(text: str) -> str:
    decomposed = unicodedata.normalize("NFD", text)
    if not VIETNAMESE.search(decomposed):
        return text
    return unicodedata.normalize("NFC", TWO_VOWELS.sub(r"\1\4\3\2", decomposed))


class Way(NamedTuple):
    """A way to type a text. `share` of the rows are copied, if it changes `min_changed` of them."""

    name: str
    retype: Callable[[str], str]
    share: float
    min_changed: float = 0.0


WAYS = [
    Way("without accents", without_accents, 1.0, MIN_CHANGED_ROWS),
    Way("with tone marks in their other place", with_tones_moved, 1.0),
    Way("in capitals", str.upper, 0.5),
    Way("in lower case", str.lower, 0.25),
]
Copy = tuple[int, Way]  # a row's index, and how it is retyped


def copies(
    texts: Sequence[str], tokenizer: Tokenizer, classes: np.ndarray | None = None
) -> list[Copy]:
    """Chooses the copies to add. Their number grows more slowly than that of the rows."""
    texts = [unicodedata.normalize("NFC", text) for text in texts]
    budget = min(len(texts), FULLY_COPIED) + LATER_SHARE * max(len(texts) - FULLY_COPIED, 0)
    chosen: list[Copy] = []
    for way in WAYS:
        is_changed = np.array([way.retype(text) != text for text in texts])
        rows = np.flatnonzero(is_changed).tolist()
        rows = random.Random(way.name).sample(rows, min(round(way.share * budget), len(rows)))
        if not rows or is_changed.mean() < way.min_changed or _shows_class(is_changed, classes):
            continue
        if _changes_tokens(way, [texts[row] for row in rows[:PROBED_ROWS]], tokenizer):
            chosen += [(row, way) for row in sorted(rows)]
    return chosen


def _changes_tokens(way: Way, texts: list[str], tokenizer: Tokenizer) -> bool:
    ids = tokenizer([*texts, *map(way.retype, texts)]).ids.to_list()
    return 2 * sum(a != b for a, b in zip(ids, ids[len(texts) :], strict=False)) > len(texts)


def _shows_class(is_changed: np.ndarray, classes: np.ndarray | None) -> bool:
    """Whether one class is already typed this way and another is not, as shouting is in capitals.

    Copies would then contradict the labels.
    """
    if classes is None:
        return False
    sizes = np.bincount(classes)
    shares = np.bincount(classes, is_changed)[sizes >= MIN_CLASS] / sizes[sizes >= MIN_CLASS]
    return bool(len(shares) and np.ptp(shares) > MAX_DIFFERENCE)


def rule(
    options: LabelOptions,
    choose: Callable[[], Sequence[Copy]],
    *,
    has_own_rows: bool,
    lacks_labels: bool,
) -> Choices:
    """`lacks_labels` says that the checkpoint has learned labels which no training row has."""
    is_suited = has_own_rows and not lacks_labels and not getattr(options, "teacher", None)
    if options.retype_rows and not is_suited:
        raise UsageError(
            f"{flag('retype_rows')} needs your own labelled rows, with all of the model's labels, "
            "and no teacher. Leave it out."
        )
    is_open = options.do_train and options.recipe == "auto" and options.retype_rows is None
    if not (is_suited and is_open):
        return {}
    if not (ways := dict.fromkeys(way.name for _, way in choose())):
        return {}
    return {"retype_rows": Choice(True, f"to also learn text {', '.join(ways)}")}
