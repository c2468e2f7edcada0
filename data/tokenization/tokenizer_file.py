"""Builds a self-contained `tokenizer.json` for the `tokenizers` library."""

from typing import Any

from . import scheme_writing
from .schemes import WORDS
from .tokenizer_settings import CONTINUATION, FROM_NORMALIZER
from .vocabulary import Vocabulary
from .wordpiece import MAX_WORD

MARKS_BUT_UNDERSCORE = r"[[\p{P}!-/:-@\[-`{-~]&&[^_]]"


def plain(vocabulary: Vocabulary) -> dict[str, Any] | None:
    """Returns the contents of the file, or None for PhoBERT's tokenizer.

    The library cannot express that tokenizer, whose merges pass through pieces that have no id.
    """
    if not vocabulary.scheme:
        return _wordpiece(vocabulary)
    if vocabulary.scheme.kind == WORDS:
        return None
    return scheme_writing.to_json(vocabulary.scheme, vocabulary.for_writing())


def compose(vocabulary: Vocabulary, length: int, *, is_fixed: bool) -> dict[str, Any] | None:
    """Like `plain`, but the tokenizer also truncates to `length` and pads."""
    if not (spec := plain(vocabulary)):
        return None
    padding = vocabulary.special.padding
    return spec | {
        "truncation": {
            "direction": "Right",
            "max_length": length,
            "strategy": "LongestFirst",
            "stride": 0,
        },
        "padding": {
            "strategy": {"Fixed": length} if is_fixed else "BatchLongest",
            "direction": "Right",
            "pad_to_multiple_of": None,
            "pad_id": padding,
            "pad_type_id": 0,
            "pad_token": vocabulary.tokens[padding],
        },
    }


def _wordpiece(vocabulary: Vocabulary) -> dict[str, Any]:
    tokens = vocabulary.for_writing()
    settings = {theirs: getattr(vocabulary, ours) for theirs, ours in FROM_NORMALIZER.items()}
    apart = {token.content for token in vocabulary.added if not token.is_piece}
    marks = {
        "type": "Split",
        "pattern": {"Regex": MARKS_BUT_UNDERSCORE},
        "behavior": "Isolated",
        "invert": False,
    }
    splitting = {"type": "Sequence", "pretokenizers": [{"type": "WhitespaceSplit"}, marks]}
    return {
        "version": "1.0",
        "added_tokens": [
            {"id": i, **entry, "lstrip": False} for i, entry in tokens.added_entries().items()
        ],
        "normalizer": {
            "type": "Sequence",
            "normalizers": [
                {"type": "NFC"},
                {"type": "BertNormalizer", "clean_text": True, **settings},
            ],
        },
        "pre_tokenizer": splitting if vocabulary.keep_underscores else {"type": "BertPreTokenizer"},
        "model": {
            "type": "WordPiece",
            "unk_token": vocabulary.roles.unknown,
            "continuing_subword_prefix": CONTINUATION,
            "max_input_chars_per_word": MAX_WORD,
            "vocab": {
                token: i for token, i in vocabulary.ids.items() if token and token not in apart
            },
        },
        "post_processor": tokens.post_processor(),
        "decoder": {"type": "WordPiece", "prefix": CONTINUATION, "cleanup": True},
    }
