"""Task #1, masked LM (§3.1): chooses the tokens to predict, and what replaces them."""

import functools
import random
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..tokenization.vocabulary import Vocabulary

RATES = (0.8, 0.1, 0.1)  # the fractions of chosen tokens that are masked, kept, and made random
UNCHANGED = -1


def whole_words(positions: Sequence[int], continues: Sequence[bool]) -> list[list[int]]:
    """Groups each piece with those that continue it: [1, 2, 3], [F, T, F] → [[1, 2], [3]]"""
    words: list[list[int]] = []
    for position, joins in zip(positions, continues, strict=True):
        if joins and words:
            words[-1].append(position)
        else:
            words.append([position])
    return words


def shuffle(items: list[Any], rng: random.Random) -> None:
    """Equivalent to `rng.shuffle(items)`, draw for draw, but without two Python calls per item."""
    draw = rng.getrandbits
    for last, bits in _swaps(len(items)):
        while (other := draw(bits)) > last:
            pass
        items[last], items[other] = items[other], items[last]


@functools.lru_cache(512)
def _swaps(count: int) -> list[tuple[int, int]]:
    return [(last, (last + 1).bit_length()) for last in range(count - 1, 0, -1)]


def choose_predictions(
    words: list[Sequence[int]],
    quota: int,
    vocabulary: Vocabulary,
    rng: random.Random,
    rates: Sequence[float] = RATES,
) -> list[tuple[int, int]]:
    """Chooses words in a random order, skipping any that would exceed the quota of tokens.

    Returns each chosen position, in order, with its replacement id or UNCHANGED.
    """
    shuffle(words, rng)
    chosen: list[int] = []
    for word in words:
        if len(chosen) + len(word) <= quota:
            chosen += word
        if len(chosen) == quota:
            break
    mask, size, draw = vocabulary.special.mask, len(vocabulary), rng.random
    mask_rate = rates[0]
    keep_rate = rates[1] / (rates[1] + rates[2] or 1)  # among the tokens that are not masked
    shown = []
    for _ in chosen:
        if draw() < mask_rate:
            shown.append(mask)
        elif draw() < keep_rate:
            shown.append(UNCHANGED)
        else:
            shown.append(rng.randrange(size))
    return sorted(zip(chosen, shown, strict=True))


def apply_predictions(
    input_ids: np.ndarray, positions: np.ndarray, shown: np.ndarray
) -> dict[str, np.ndarray]:
    """Returns the masked `input_ids` and the `masked_lm_*` features.

    Position 0 marks an unused slot.
    """
    used = positions > 0
    originals = np.take_along_axis(input_ids, positions, axis=1)
    masked = input_ids.copy()
    np.put_along_axis(
        masked, positions, np.where(used & (shown != UNCHANGED), shown, originals), axis=1
    )
    return {
        "input_ids": masked,
        "masked_lm_positions": positions,
        "masked_lm_ids": originals * used,
        "masked_lm_weights": used.astype(np.float32),
    }


def next_tokens(input_ids: np.ndarray, input_mask: np.ndarray) -> dict[str, np.ndarray]:
    """Returns those features for a left-to-right model (§5.1): each token predicts the next."""
    used = input_mask[:, 1:]
    return {
        "masked_lm_positions": np.arange(used.shape[1]) * used,
        "masked_lm_ids": input_ids[:, 1:] * used,
        "masked_lm_weights": used.astype(np.float32),
    }
