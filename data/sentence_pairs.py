"""Task #2, next-sentence prediction (§3.1): choosing the spans A and B of each example."""

import bisect
import itertools
import random
from typing import NamedTuple

import numpy as np

from .sequences import share_room


class TokenizedCorpus(NamedTuple):
    ids: np.ndarray  # [tokens]
    sentences: list[int]  # the token at which each sentence begins, and then the end
    documents: list[int]  # the sentence at which each document begins, and then the end


class Pairs(NamedTuple):
    """Places in a corpus's `ids`. The arrays are [pairs, 2], for A and B."""

    starts: np.ndarray
    lengths: np.ndarray
    is_random_next: np.ndarray  # [pairs]


def choose_pairs(
    corpus: TokenizedCorpus, room: int, short_seq_prob: float, passes: int, seed: int
) -> Pairs:
    """Goes through every document `passes` times. A and B together have at most `room` tokens."""
    rng = random.Random(seed)
    bounds, documents = corpus.sentences, list(itertools.pairwise(corpus.documents))

    def reach(first: int, tokens: int, limit: int) -> int:
        """The end of the fewest sentences from `first`, one at least, that have so many tokens."""
        return bisect.bisect_left(bounds, bounds[first] + tokens, first + 1, limit)

    rows = []
    for index, (a, last) in [*enumerate(documents)] * passes:
        # Some examples are short, as they will be in fine-tuning.
        target = rng.randint(2, room) if rng.random() < short_seq_prob else room
        while a < last:
            end = reach(a, target, last)
            middle = rng.randrange(a + 1, end) if end > a + 1 else end
            b, b_end = middle, end
            is_random = middle == end or rng.random() < 0.5
            if is_random:
                other = (index + rng.randint(1, max(len(documents) - 1, 1))) % len(documents)
                b = rng.randrange(*documents[other])
                b_end = reach(b, target - (bounds[middle] - bounds[a]), documents[other][1])
            rows.append((bounds[a], bounds[b], bounds[middle], bounds[b_end], is_random))
            a = middle if is_random else end  # the true B, if unused, opens the next example

    table = np.array(rows, np.int32)
    starts, lengths = table[:, :2], table[:, 2:4] - table[:, :2]
    kept = np.stack(share_room(lengths[:, 0], lengths[:, 1], room), axis=1)
    # Each token that has to go is taken from the front or the back, at random.
    from_front = np.random.default_rng(rng.getrandbits(64)).binomial(lengths - kept, 0.5)
    return Pairs((starts + from_front).astype(np.int32), kept, table[:, 4])
