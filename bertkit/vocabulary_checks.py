"""Warning of text that is not written as a vocabulary needs it."""

from collections.abc import Iterable

from .data import Vocabulary
from .data.tokenization.tokenizer import (
    looks_unsegmented,
    share_losing_accents,
    wants_segmented_words,
)
from .reporting import UNSEGMENTED, log, report_accents


def warn_of_unsuited(vocabulary: Vocabulary, texts: Iterable[str]) -> None:
    if not wants_segmented_words(vocabulary):
        report_accents(share_losing_accents(vocabulary, texts))
    elif looks_unsegmented(texts):
        log.warning(UNSEGMENTED)
