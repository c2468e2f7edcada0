"""--recipe=auto: the model to start from, by the task and by the language of its text."""

import itertools
import re
from collections.abc import Iterable
from typing import Any

from ..training import Plan
from ..training.recipes import Choice

MULTILINGUAL_VECTORS = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
# By what the model must give: for English, and for any other language. The second keep accents.
MODELS = {
    "a text's class": ("intfloat/e5-small-v2", MULTILINGUAL_VECTORS),
    "a text's vector": ("sentence-transformers/all-MiniLM-L6-v2", MULTILINGUAL_VECTORS),
    "each word's tag": ("google-bert/bert-base-cased", "google-bert/bert-base-multilingual-cased"),
    "how texts relate": (
        "google-bert/bert-base-uncased",
        "google-bert/bert-base-multilingual-cased",
    ),
}
MEGABYTES = {
    "intfloat/e5-small-v2": 133,
    "sentence-transformers/all-MiniLM-L6-v2": 91,
    MULTILINGUAL_VECTORS: 471,
    "google-bert/bert-base-cased": 436,
    "google-bert/bert-base-uncased": 440,
    "google-bert/bert-base-multilingual-cased": 714,
}
# A fifth or more of English prose. Other languages hardly have them, so not "a", "in" or "is".
ENGLISH = frozenset(
    "the and of to you that it for with my this are not have what how be at by from".split()  # noqa: SIM905
)
SAMPLE_TEXTS = 2000


def is_english(texts: Iterable[str]) -> bool:
    """Few words have a letter beyond ASCII, and some are English's commonest."""
    some = [*texts]
    sample = (text[:2000].lower() for text in some[:: len(some) // SAMPLE_TEXTS + 1])
    words = [*itertools.chain.from_iterable(re.findall(r"\w+|[\u0300-\u036f]", t) for t in sample)]
    beyond = sum(len(word) for word in words if not word.isascii())
    is_ascii = beyond < 0.03 * sum(map(len, words))
    return is_ascii and sum(word in ENGLISH for word in words) > 0.04 * len(words)


def choose(plan: Plan[Any], need: str, texts: Iterable[str]) -> Plan[Any]:
    """`need` is a key of MODELS."""
    if not plan.may_choose_start:
        return plan
    english = is_english(texts)
    name, language = MODELS[need][not english], "English" if english else "other text than English"
    reason = f"for {need} in {language} (a download of {MEGABYTES[name]} MB, the first time)"
    return plan.but(init_checkpoint=None).chosen({"init_checkpoint": Choice(name, reason)})
