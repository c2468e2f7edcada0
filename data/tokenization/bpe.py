"""Byte-pair encoding of all words at once. In each round, each word applies its best-ranked merge.

merges    l o,  lo w,  e r
rounds    l o w e r   →   lo w e r   →   low e r   →   low er
"""

import collections
import itertools

import tensorflow as tf

from ..io import ragged
from . import code_points
from .code_points import after, before, keep, marked
from .schemes import BYTE_LETTERS, BYTE_TOKENS, BYTES, GOES_ON, LETTERS, WORD_END, WORDS
from .vocabulary import Vocabulary

NONE = 2**31 - 1  # the rank of a pair that is never merged
# Each piece's id, first character and last character.
Pieces = tuple[tf.Tensor, tf.Tensor, tf.Tensor]


class BytePairs(tf.Module):
    """BPE over bytes or characters.

    PhoBERT marks the last character of a word. Gemma spells an unknown character in bytes.
    """

    def __init__(self, vocabulary: Vocabulary) -> None:
        super().__init__()
        assert vocabulary.scheme
        self.kind, pieces = vocabulary.scheme.kind, vocabulary.pieces()
        # Symbol 0 is any unknown unit. The byte symbols, if any, come next.
        numbers = collections.defaultdict[str, int](itertools.count().__next__)
        for symbol in ["", *_units(self.kind, pieces)]:
            numbers[symbol]  # noqa: B018
        ranks, merged = {-(2**62): NONE}, []  # a lookup table cannot be empty
        for rank, (a, b) in enumerate(merge.split(" ") for merge in vocabulary.scheme.merges):
            ranks[numbers[a] << 32 | numbers[b]] = rank
            merged.append(numbers[a + b])
            # Negative keys record the pairs of units that some merge can join.
            head = b if self.kind == WORDS and b[1:] == WORD_END else b[0]
            ranks[-(numbers[a[-1]] << 32 | numbers[head]) - 1] = 0
        self.table = tf.lookup.StaticHashTable(
            tf.lookup.KeyValueTensorInitializer([*ranks], [*ranks.values()], tf.int64, tf.int32),
            NONE,
        )
        self.merged = tf.constant(merged, tf.int32)
        tokens = map(_as_phoberts_token, numbers) if self.kind == WORDS else numbers
        self.ids = tf.constant([pieces.get(token, vocabulary.special.unknown) for token in tokens])
        if self.kind != BYTES:
            units = {-1: 0} | {
                2 * ord(symbol[0]) + len(symbol[1:2]): number
                for symbol, number in numbers.items()
                if symbol
                and symbol[1:] in ("", WORD_END)
                and (self.kind == WORDS or symbol in pieces)
            }
            self.units = tf.constant(sorted(units.items()))

    def __call__(self, words: tf.Tensor) -> Pieces:
        """Splits the words. Character positions count through all the words, end to end."""
        spell = {BYTES: self._bytes, WORDS: self._letters, LETTERS: self._letters_or_bytes}
        symbols, bounds, character = spell[self.kind](words)
        size = tf.size(symbols)
        # No token spans two units that no merge joins, so long words are first cut into short runs.
        is_apart = self.table.lookup(-_pairs(symbols) - 1) == NONE
        opens = marked(bounds[:-1], size) | before(is_apart, True)
        slots, *_ = tf.while_loop(
            lambda _, symbols, *__: tf.size(symbols) > 0,
            self._merge_once,
            [tf.fill([size], -1), symbols, tf.range(size), opens],
            shape_invariants=[tf.TensorShape([None])] * 4,
        )
        firsts = ragged.where(slots >= 0)
        ids = tf.gather(self.ids, tf.gather(slots, firsts))
        return ids, tf.gather(character, firsts), tf.gather(character, after(firsts, size) - 1)

    def _merge_once(
        self, slots: tf.Tensor, symbols: tf.Tensor, places: tf.Tensor, opens: tf.Tensor
    ) -> list[tf.Tensor]:
        """Applies one round of merges to every run.

        A run with no merge left writes each symbol to the slot of its first unit, and drops out.
        """
        ranks = tf.where(after(opens, True), NONE, self.table.lookup(_pairs(symbols)))
        run = tf.cumsum(tf.cast(opens, tf.int32)) - 1
        best = tf.gather(tf.math.segment_min(ranks, run), run)
        done, finished = keep(best == NONE, places, symbols)
        slots = tf.tensor_scatter_nd_update(slots, done[:, None], finished)

        chosen = ragged.where((ranks == best) & (best != NONE))
        if self.kind == LETTERS:
            # Here a merge can enable a better-ranked one, so each run merges only one pair a round.
            chosen_runs = tf.gather(run, chosen)
            (chosen,) = keep(chosen_runs != before(chosen_runs, -1), chosen)
        is_first = chosen != before(chosen, -2) + 1  # in a a a, only the first pair is merged
        firsts = tf.gather(keep(is_first, chosen)[0], tf.cumsum(tf.cast(is_first, tf.int32)) - 1)
        (chosen,) = keep((chosen - firsts) % 2 == 0, chosen)
        merged = tf.gather(self.merged, tf.gather(ranks, chosen))
        symbols = tf.tensor_scatter_nd_update(symbols, chosen[:, None], merged)
        stays = (best != NONE) & ~marked(chosen + 1, tf.size(symbols))
        return [slots, *keep(stays, symbols, places, opens)]

    def _bytes(self, words: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        """Returns each unit's symbol, the word boundaries, and each unit's character index."""
        values = tf.cast(tf.io.decode_raw(tf.strings.reduce_join(words), tf.uint8), tf.int32)
        character = tf.cumsum(tf.cast(values & 0xC0 != 0x80, tf.int32)) - 1
        return values + 1, ragged.splits(tf.strings.length(words)), character

    def _letters(self, words: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        bounds, points = code_points.decode(words)
        keys = 2 * points + tf.cast(marked(bounds[1:] - 1, tf.size(points)), tf.int32)
        return self._symbols(keys), bounds, tf.range(tf.size(points))

    def _letters_or_bytes(self, words: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        as_bytes, bounds, character = self._bytes(words)
        letters = tf.gather(self._symbols(2 * code_points.decode(words)[1]), character)
        is_kept = (letters == 0) | (character != before(character, -1))
        symbols, character = keep(is_kept, tf.where(letters == 0, as_bytes, letters), character)
        return symbols, ragged.count_before(is_kept, bounds), character

    def _symbols(self, keys: tf.Tensor) -> tf.Tensor:
        nearest = tf.gather(self.units, tf.searchsorted(self.units[:, 0], keys, side="right") - 1)
        return tf.where(nearest[:, 0] == keys, nearest[:, 1], 0)


def _pairs(symbols: tf.Tensor) -> tf.Tensor:
    """Packs each symbol and the next one into one key."""
    return tf.cast(symbols, tf.int64) * 2**32 + tf.cast(after(symbols, 0), tf.int64)


def _units(kind: str, pieces: dict[str, int]) -> list[str]:
    if kind == BYTES:
        return BYTE_LETTERS
    if kind == LETTERS:
        return [*BYTE_TOKENS, *(piece for piece in pieces if len(piece) == 1)]
    letters = dict.fromkeys("".join(pieces))
    return [letter + ending for letter in letters for ending in ("", WORD_END)]


def _as_phoberts_token(symbol: str) -> str:
    """lo → lo@@, and w</w> → w"""
    if symbol.endswith(WORD_END):
        return symbol.removesuffix(WORD_END)
    return symbol + GOES_ON if symbol else ""
