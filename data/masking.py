"""Task #1, masked LM (§3.1): choosing the tokens to predict, and hiding them."""

import numpy as np

from .vocabulary import Vocabulary

MASK_RATE, KEEP_RATE = 0.8, 0.1  # the other tenth become a random token


def mask_tokens(
    input_ids: np.ndarray,
    input_mask: np.ndarray,
    vocabulary: Vocabulary,
    rng: np.random.Generator,
    *,
    masked_lm_prob: float,
    max_predictions: int,
    whole_words: bool,
) -> dict[str, np.ndarray]:
    """The masked `input_ids` [rows, length], and the `masked_lm_*` features [rows, predictions]."""
    special = [vocabulary.ids["[CLS]"], vocabulary.ids["[SEP]"]]
    allowed = (input_mask == 1) & ~np.isin(input_ids, special)
    quota = np.clip(np.round(input_mask.sum(1) * masked_lm_prob), 1, max_predictions).astype(int)
    opens_word = allowed.copy()
    if whole_words:
        continues = np.array([token.startswith("##") for token in vocabulary.tokens])
        opens_word[:, 1:] &= ~(continues[input_ids[:, 1:]] & allowed[:, :-1])
    chosen = _choose_words(allowed, opens_word, quota, rng)

    rows, positions = np.nonzero(chosen)
    slots = (np.cumsum(chosen, axis=1) - 1)[rows, positions]
    originals = input_ids[rows, positions]
    draw = rng.random(len(rows))
    masked = input_ids.copy()
    masked[rows, positions] = np.select(
        [draw < MASK_RATE, draw < MASK_RATE + KEEP_RATE],
        [vocabulary.ids["[MASK]"], originals],
        rng.integers(len(vocabulary), size=len(rows)),
    )

    def padded(values: np.ndarray | float, dtype: type) -> np.ndarray:
        result: np.ndarray = np.zeros((len(input_ids), max_predictions), dtype)
        result[rows, slots] = values
        return result

    return {
        "input_ids": masked,
        "masked_lm_positions": padded(positions, np.int32),
        "masked_lm_ids": padded(originals, np.int32),
        "masked_lm_weights": padded(1.0, np.float32),
    }


def _choose_words(
    allowed: np.ndarray, opens_word: np.ndarray, quota: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """In each row, takes words in a random order, but for those that would exceed the quota."""
    count, length = allowed.shape
    word_of = np.cumsum(opens_word, axis=1) + length * np.arange(count)[:, None]
    sizes = np.bincount(word_of[allowed], minlength=count * length)
    order = np.argsort(rng.random((count, length)) + (sizes == 0).reshape(count, length), axis=1)
    taken = np.zeros(count * length, bool)
    left, rows = quota.copy(), np.arange(count)
    for turn in range(length):
        words = rows * length + order[rows, turn]
        fits = sizes[words] <= left[rows]
        taken[words] = fits
        left[rows] -= sizes[words] * fits
        rows = rows[(left[rows] > 0) & (sizes[words] > 0)]
        if not len(rows):
            break
    return taken[word_of] & allowed
