"""Whether a vocabulary suits a text, and fits a model."""

from collections.abc import Iterable

from ..data import Vocabulary
from ..data.tokenization.tokenizer import share_losing_accents, wants_segmented_words
from ..display.reporting import log, report_accents
from ..errors import UsageError
from ..modeling import BertConfig
from ..runtime.predictor import UNSEGMENTED, looks_unsegmented


def warn_of_unsuited(vocabulary: Vocabulary, texts: Iterable[str]) -> None:
    if not wants_segmented_words(vocabulary):
        report_accents(share_losing_accents(vocabulary, texts))
    elif looks_unsegmented(texts):
        log.warning(UNSEGMENTED)


def require_fit(vocabulary: Vocabulary, config: BertConfig) -> None:
    if len(vocabulary) != config.vocab_size:
        sizes = (
            f"The vocabulary has {len(vocabulary):,} tokens, and the config's vocab_size is "
            f"{config.vocab_size:,}."
        )
        if len(vocabulary) > config.vocab_size:
            raise UsageError(f"{sizes} Use the vocabulary and config that belong together.")
        # Tables are often a little larger than a tokenizer.json, which cannot have lost its end.
        if not vocabulary.scheme or config.vocab_size - len(vocabulary) > max(
            128, config.vocab_size / 100
        ):
            log.warning(f"{sizes} Check that they belong together.")
