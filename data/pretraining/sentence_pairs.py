"""Task #2, next-sentence prediction (§3.1): chooses the spans A and B of each example.

Here and in `masked_lm`, random numbers are drawn in the order in which Google's script draws them,
so that the same seed gives the same examples.
"""

import bisect
import itertools
import math
import random
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np


class TokenizedCorpus(NamedTuple):
    ids: np.ndarray  # [tokens]
    sentences: list[int]  # the token at which each sentence starts, plus the total
    documents: list[int]  # the sentence at which each document starts, plus the total


class Pair(NamedTuple):
    a: range  # indices into the corpus's `ids`
    b: range
    is_random_next: bool


def sentence_pairs(
    corpus: TokenizedCorpus,
    room: int,
    short_seq_prob: float,
    passes: int,
    rng: random.Random,
    next_sentence: bool = True,
    longest_a: int | None = None,
) -> Iterator[Pair]:
    """Goes through every document `passes` times. A and B together have at most `room` tokens.

    Without `next_sentence`, B always follows A, and is empty in an example of one sentence.

    As in Google's script, a pair is trimmed to fit, and the trimmed tokens are lost for that pass.
    If `longest_a` is given, no sentence may be longer than it. Then only B is trimmed, and the
    sentence that was cut starts the next example:

        s1 s2 | s3 s4 s5…     then     s5 s6 | …
    """
    bounds, documents = corpus.sentences, list(itertools.pairwise(corpus.documents))
    rng.shuffle(documents)

    def reach(first: int, tokens: int, limit: int) -> int:
        """Returns the end of the shortest non-empty run of sentences that reaches `tokens`."""
        return bisect.bisect_left(bounds, bounds[first] + tokens, first + 1, limit)

    def other_than(document: tuple[int, int]) -> tuple[int, int]:
        draws = (rng.choice(documents) for _ in range(10))
        return next((other for other in draws if other != document), document)

    for document in documents * passes:
        a, last = document
        # Some examples are short, as they will be in fine-tuning.
        target = rng.randint(min(2, room), room) if rng.random() < short_seq_prob else room
        while a < last:
            end = reach(a, target, last)
            limit = bisect.bisect(bounds, bounds[a] + longest_a, a + 1, end) if longest_a else end
            middle = rng.randrange(a + 1, limit) if end > a + 1 else end
            first, b = range(bounds[a], bounds[middle]), middle
            is_random = next_sentence and (middle == end or rng.random() < 0.5)
            if is_random:
                other = other_than(document)
                b = rng.randrange(*other)
                end = reach(b, target - len(first), other[1])
            second = range(bounds[b], bounds[end])
            if longest_a:
                yield Pair(first, second[: room - len(first)], is_random)
                end -= len(first) + len(second) > room
            else:
                yield Pair(*_trim(first, second, room, rng), is_random)
            a = middle if is_random else end  # an unused true B starts the next example


def in_short_sentences(
    corpus: TokenizedCorpus, continues: np.ndarray, most: int
) -> TokenizedCorpus:
    """Cuts each sentence longer than `most` tokens into roughly equal parts, between words."""
    bounds, cuts = np.array(corpus.sentences), []
    for sentence in np.flatnonzero(np.diff(bounds) > most).tolist():
        start, end = corpus.sentences[sentence : sentence + 2]
        while end - start > most:
            aim = start + math.ceil((end - start) / math.ceil((end - start) / most))
            start = next((place for place in range(aim, start, -1) if not continues[place]), aim)
            cuts.append(start)
    sentences = np.union1d(bounds, cuts).astype(np.int64)
    documents = np.searchsorted(sentences, bounds[corpus.documents])
    return TokenizedCorpus(corpus.ids, sentences.tolist(), documents.tolist())


def _trim(a: range, b: range, room: int, rng: random.Random) -> tuple[range, range]:
    """Removes one token at a time from the longer span, from its front or its back at random."""
    starts, lengths = [a.start, b.start], [len(a), len(b)]
    for _ in range(len(a) + len(b) - room):
        longer = lengths[1] >= lengths[0]
        starts[longer] += rng.random() < 0.5
        lengths[longer] -= 1
    return range(starts[0], starts[0] + lengths[0]), range(starts[1], starts[1] + lengths[1])


def packed(corpus: TokenizedCorpus, separator: int, passes: int, rng: random.Random) -> np.ndarray:
    """Concatenates the documents `passes` times in random order, each followed by a [SEP]."""
    bounds = [corpus.sentences[sentence] for sentence in corpus.documents]
    documents, end = list(itertools.pairwise(bounds)), np.array([separator], corpus.ids.dtype)
    order = (span for _ in range(passes) for span in rng.sample(documents, len(documents)))
    return np.concatenate([part for a, b in order for part in (corpus.ids[a:b], end)])


def full_rows(is_separator: np.ndarray, continues: np.ndarray, room: int) -> Iterator[Pair]:
    """Cuts packed documents between words into rows of up to `room` tokens. No token is lost.

    With room for 4, `a b | c ##d e | f |` gives `a b`, `c ##d e` and `f`.
    """
    start, total = 0, len(is_separator) - 1
    while start < total:
        end = min(start + room, total)
        end = next((place for place in range(end, start, -1) if not continues[place]), end)
        end -= int(is_separator[end - 1])  # the row's closing [SEP] replaces it
        yield Pair(range(start, end), range(0), False)
        start = end + int(is_separator[end])
