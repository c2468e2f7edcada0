"""Checks that a vocabulary suits the text and matches the model."""

from collections.abc import Iterable

from ..data import Vocabulary
from ..data.tokenization.tokenizer import share_losing_accents, wants_segmented_words
from ..display.reporting import log, report_accents
from ..errors import UsageError
from ..modeling import BertConfig
from ..runtime.predictor import UNSEGMENTED, looks_unsegmented


def warn_of_unsuited(vocabulary: Vocabulary, texts: Iterable[str]) -> None:
    """Warns if the tokenizer strips the texts' accents, or expects them to be word-segmented."""
    if not wants_segmented_words(vocabulary):
        report_accents(share_losing_accents(vocabulary, texts))
    elif looks_unsegmented(texts):
        log.warning(UNSEGMENTED)


def require_fit(vocabulary: Vocabulary, config: BertConfig) -> None:
    """Refuses a vocabulary larger than the model's embedding table, and warns of a smaller one."""
    unused_rows = config.vocab_size - len(vocabulary)
    if unused_rows == 0:
        return
    sizes = (
        f"The vocabulary has {len(vocabulary):,} tokens, and the config's vocab_size is "
        f"{config.vocab_size:,}."
    )
    if unused_rows < 0:
        raise UsageError(f"{sizes} Use a vocabulary and a config that belong together.")
    # An embedding table is often padded with a few extra rows. That is the only explanation for a
    # tokenizer.json, which would not parse if it were truncated. A vocab.txt may have lost lines.
    is_padded = vocabulary.scheme and unused_rows <= max(128, config.vocab_size / 100)
    if not is_padded:
        log.warning(f"{sizes} Check that they belong together.")
