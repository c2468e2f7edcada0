"""Learns a WordPiece vocabulary of an exact size, with tensorflow-text's learner."""

import collections
from collections.abc import Iterable

import tensorflow as tf

from ..errors import DataError, flag
from .pretokenizer import WordSplitter
from .tokenizer import as_tensor, batches
from .tokenizer_settings import CONTINUATION
from .vocabulary import SPECIAL_TOKENS, Vocabulary

MAX_PIECE = 50  # characters; longer words contribute their characters, but no pieces


def count_words(sentences: Iterable[str], splitter: WordSplitter) -> collections.Counter[str]:
    counts: collections.Counter[str] = collections.Counter()
    for batch in batches(sentences):
        words, _, numbers = tf.unique_with_counts(splitter(as_tensor(batch)).text)
        counts.update(
            dict(zip(map(bytes.decode, words.numpy()), numbers.numpy().tolist(), strict=True))
        )
    return counts


def learn_vocabulary(
    sentences: Iterable[str],
    size: int,
    do_lower_case: bool = False,
    strip_accents: bool = False,
    keep_underscores: bool = False,
) -> Vocabulary:
    """Learns `size` tokens, or fewer if every word of the text is then already one piece."""
    try:
        from tensorflow_text.tools.wordpiece_vocab import wordpiece_tokenizer_learner_lib as learner
    except ImportError:
        raise DataError(
            "Learning a vocabulary needs tensorflow-text, which is not installed. It has no build "
            "for Windows: use WSL there, or start from a model's own vocabulary."
        ) from None

    splitter = WordSplitter(do_lower_case, strip_accents, keep_underscores=keep_underscores)
    counts = count_words(sentences, splitter)
    if not counts:
        raise DataError(
            "The corpus has no words, only spaces or control characters. Check the files."
        )
    alphabet = _alphabet(counts, size)
    letters = {piece.removeprefix(CONTINUATION) for piece in alphabet}
    words = [(w, n) for w, n in counts.most_common() if len(w) <= MAX_PIECE and letters >= set(w)]
    settings = learner.Params(
        **dict.fromkeys(learner.Params._fields)
        | {"num_iterations": 4, "max_token_length": MAX_PIECE, "reserved_tokens": []}
        | {"include_joiner_token": True, "joiner": CONTINUATION}
    )

    def pieces(threshold: int) -> list[str]:
        """Returns the multi-character pieces that reach `threshold`, most frequent first."""
        learned = learner.learn_with_thresh(words, threshold, settings)
        return [piece for piece in learned if len(piece.removeprefix(CONTINUATION)) > 1]

    # The learner's own search can stop 25% short of the size. Instead, find the highest threshold
    # that gives enough pieces, to within 10%, and drop the rarest pieces.
    wanted = size - len(SPECIAL_TOKENS) - len(alphabet)
    low, high, best = 1, max(counts.values()) + 1, None
    while high > max(low + 1, low * 1.1):
        middle = max(low + 1, int((low * high) ** 0.5))
        if len(candidates := pieces(middle)) >= wanted:
            low, best = middle, candidates
        else:
            high = middle
    chosen = (pieces(1) if best is None else best)[:wanted]
    tokens = (*SPECIAL_TOKENS, *alphabet, *chosen)
    return Vocabulary(tokens, do_lower_case, strip_accents, keep_underscores)


def _alphabet(counts: collections.Counter[str], size: int) -> list[str]:
    """Returns the one-character pieces, which can spell any word.

    Rare characters are added only until the alphabet fills half of `size`.
    """
    seen: collections.Counter[str] = collections.Counter()
    inner: set[str] = set()
    for word, count in counts.items():
        seen.update(dict.fromkeys(word, count))
        if len(word) > 1:
            inner.update(word)
    alphabet: list[str] = []
    left = total = seen.total()
    for character, count in seen.most_common():
        if len(alphabet) >= size // 2 and left < total / 1000:
            break
        alphabet += [character, CONTINUATION + character] if character in inner else [character]
        left -= count
    if (least := len(alphabet) + len(SPECIAL_TOKENS)) > size:
        raise DataError(
            f"{size} tokens cannot spell this corpus: its characters alone take {least} tokens. "
            f"Increase {flag('vocab_size')}."
        )
    return sorted(alphabet, key=lambda piece: (len(piece), piece))
