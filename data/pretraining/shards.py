"""The two steps of making pre-training records that run in parallel.

Each step reads and writes files, depends only on its arguments, and does nothing if its result
exists. So any number of workers can run the steps in any order, and a job can be restarted.

A file of tokens is a stream of int32: ids, with a mark after each sentence and each document.
"""

import array
import collections
import concurrent.futures
import dataclasses
import functools
import itertools
import random
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from ..features.sequences import Spans, frame
from ..io import files, tfrecords
from ..tokenization.tokenizer import Tokenizer, count_pieces
from ..tokenization.vocabulary import Vocabulary
from . import masked_lm
from .sentence_pairs import (
    Pair,
    TokenizedCorpus,
    full_rows,
    in_short_sentences,
    packed,
    sentence_pairs,
)

SENTENCE_END, DOCUMENT_END = -1, -2
BUNDLE_TOKENS = 2**14
TOKENS_AT_ONCE = 2**19


@dataclasses.dataclass(frozen=True)
class Recipe:
    """Everything besides the text that determines the records. Fields are named after flags."""

    vocabulary: Vocabulary
    max_seq_length: int = 128
    max_predictions_per_seq: int = 20
    masked_lm_prob: float = 0.15
    short_seq_prob: float = 0.1
    do_whole_word_mask: bool = False
    dupe_factor: int = 10
    seed: int = 12345
    objective: str = "masked_lm"
    next_sentence: bool = True
    mask_rate: float = masked_lm.RATES[0]
    keep_rate: float = masked_lm.RATES[1]
    random_rate: float = masked_lm.RATES[2]
    dynamic_masking: bool = False
    pack_documents: bool = False
    trim_pairs: bool = True

    @classmethod
    def of(cls, vocabulary: Vocabulary, options: object) -> "Recipe":
        """Copies each field that `options` has a value for. The others keep their defaults."""
        values = {f.name: getattr(options, f.name, None) for f in dataclasses.fields(cls)}
        return cls(vocabulary, **{name: v for name, v in values.items() if v is not None})

    @property
    def left_to_right(self) -> bool:
        return self.objective == "left_to_right"

    @property
    def has_next_sentence(self) -> bool:
        return self.next_sentence and not self.left_to_right

    @property
    def predictions(self) -> int:
        """The length of the `masked_lm_*` features. Records without masks have none."""
        if self.dynamic_masking:
            return 0
        return self.max_seq_length - 1 if self.left_to_right else self.max_predictions_per_seq


class Bundle(NamedTuple):
    """Consecutive documents in a token file, large enough to be worth a separate read."""

    path: str
    start: int
    size: int


class Shard(NamedTuple):
    path: str
    bundles: list[Bundle]
    passes: int
    seed: int


_tokenizer = functools.lru_cache(maxsize=1)(Tokenizer)


def tokenize_piece(recipe: Recipe, path: str) -> None:
    """Tokenizes the documents in `path`.text. Writes `path`.tokens, then its index `path`.json."""
    if files.is_file(f"{path}.json"):
        return
    documents = files.read_json(f"{path}.text")
    gap = recipe.vocabulary.gap
    sentences = [gap + s if i else s for document in documents for i, s in enumerate(document)]
    ids = _tokenizer(recipe.vocabulary)(sentences).ids
    tokens, bounds = ids.values.numpy(), ids.row_splits.numpy()
    # An empty sentence or document ends where the previous one does, so it is dropped here.
    sentence_ends = np.setdiff1d(bounds, [0])
    document_ends = np.setdiff1d(bounds[np.cumsum([len(d) for d in documents])], [0])
    marks = np.where(np.isin(sentence_ends, document_ends), DOCUMENT_END, SENTENCE_END)
    stream = np.insert(tokens, sentence_ends, marks)

    cuts = [0]
    for end in (np.flatnonzero(stream == DOCUMENT_END) + 1).tolist():
        if end - cuts[-1] >= BUNDLE_TOKENS or end == len(stream):
            cuts.append(end)
    counts = {"documents": len(document_ends), "sentences": len(sentence_ends)}
    counts |= count_pieces(recipe.vocabulary, tokens, len(documents))
    files.write_bytes(f"{path}.tokens", stream.astype("<i4").tobytes())
    files.write_json(f"{path}.json", {"cuts": cuts, "counts": counts})


def read_bundles(path: str) -> tuple[list[Bundle], dict[str, int]]:
    """Returns the bundles and the counts of a tokenized piece."""
    index = files.read_json(f"{path}.json")
    spans = itertools.pairwise(index["cuts"])
    return [Bundle(f"{path}.tokens", start, end - start) for start, end in spans], index["counts"]


def write_shard(recipe: Recipe, shard: Shard) -> None:
    """Writes one file of shuffled records, and then its index and counts, as `.json`."""
    shard = Shard(*shard)  # it may have been serialized as JSON
    if files.is_file(f"{shard.path}.json"):
        return
    corpus, rng = _load([*itertools.starmap(Bundle, shard.bundles)]), random.Random(shard.seed)
    ids, vocabulary = corpus.ids, recipe.vocabulary
    room = recipe.max_seq_length - vocabulary.template.framing
    if recipe.pack_documents:
        ids = packed(corpus, separator := vocabulary.special.separator, shard.passes, rng)
        pairs = full_rows(ids == separator, vocabulary.joins(ids), recipe.max_seq_length - 2)
    else:
        longest = None if recipe.trim_pairs else max(room * 3 // 4, 1)  # leaves room for a B
        if longest:
            corpus = in_short_sentences(corpus, vocabulary.joins(ids), longest)
        pairs = sentence_pairs(
            corpus,
            room,
            recipe.short_seq_prob,
            shard.passes,
            rng,
            recipe.has_next_sentence,
            longest,
        )
    table = _draw_examples(ids, pairs, recipe, rng)
    order = list(range(len(table)))
    rng.shuffle(order)
    counts = collections.Counter(
        dealt=len(corpus.ids), unused=0 if recipe.pack_documents else _unused(table, len(ids))
    )
    rows = -(-TOKENS_AT_ONCE // recipe.max_seq_length)

    def encode(first: int) -> tuple[list[bytes], dict[str, int]]:
        features = _features(ids, table[order[first : first + rows]], recipe)
        return tfrecords.serialize(features), _tally(features, recipe.vocabulary)

    def examples() -> Iterator[bytes]:
        with concurrent.futures.ThreadPoolExecutor(2) as pool:
            begun = (pool.submit(encode, first) for first in range(0, len(order), rows))
            # A batch is awaited only after the next one is submitted, so two are encoded at a time.
            for batch, _ in itertools.pairwise(itertools.chain(begun, [None])):
                serialized, tally = batch.result()  # type: ignore[union-attr]
                counts.update(tally)
                yield from serialized

    index = tfrecords.write(shard.path, examples())
    files.write_json(f"{shard.path}.json", {"index": vars(index), "counts": counts})


def _draw_examples(
    ids: np.ndarray, pairs: Iterable[Pair], recipe: Recipe, rng: random.Random
) -> np.ndarray:
    """Returns one row per example.

    A row holds A's start and length, B's start and length, the next-sentence label, and then a
    (position, replacement id) pair for each prediction.
    """
    if recipe.left_to_right or recipe.dynamic_masking:
        rows = ((a.start, len(a), b.start, len(b), is_random) for a, b, is_random in pairs)
        return np.fromiter(rows, np.dtype((np.intc, 5)))
    vocabulary, most = recipe.vocabulary, recipe.max_predictions_per_seq
    continues, framing = vocabulary.joins(ids), vocabulary.template.framing
    singles = [(position,) for position in range(recipe.max_seq_length)]
    table, rates = array.array("i"), (recipe.mask_rate, recipe.keep_rate, recipe.random_rate)
    for a, b, is_random in pairs:
        length = len(a) + len(b) + framing
        words: list[Any] = singles[1 : len(a) + 1] + singles[len(a) + framing - 1 : length - 1]
        if recipe.do_whole_word_mask:
            joins = continues[a.start : a.stop].tolist() + continues[b.start : b.stop].tolist()
            words = masked_lm.whole_words([position for (position,) in words], joins)
        if recipe.pack_documents:
            length = len(a) + 2  # it has no B
            words = [w for w in words if ids[a.start + w[0] - 1] != vocabulary.special.separator]
        quota = min(most, max(1, round(length * recipe.masked_lm_prob)))
        chosen = masked_lm.choose_predictions(words, quota, vocabulary, rng, rates)
        table.extend((a.start, len(a), b.start, len(b), is_random))
        table.extend(itertools.chain(*chosen, (0, 0) * (most - len(chosen))))
    return np.frombuffer(table, np.intc).reshape(-1, 5 + 2 * most)


def _unused(table: np.ndarray, tokens: int) -> int:
    """Counts the tokens that are in no example, because their pair was trimmed to fit."""
    starts, lengths = table[:, [0, 2]].ravel(), table[:, [1, 3]].ravel()
    order = np.argsort(starts)
    reached = np.maximum.accumulate((starts + lengths)[order])
    return int(np.maximum(np.append(starts[order], tokens) - np.append(0, reached), 0).sum())


def _features(ids: np.ndarray, rows: np.ndarray, recipe: Recipe) -> dict[str, np.ndarray]:
    a, b = Spans(ids, rows[:, 0], rows[:, 1]), Spans(ids, rows[:, 2], rows[:, 3])
    features = {
        n: v.numpy() for n, v in frame(recipe.vocabulary, a, b, recipe.max_seq_length).items()
    }
    if recipe.left_to_right:
        return features | masked_lm.next_tokens(features["input_ids"], features["input_mask"])
    if not recipe.dynamic_masking:
        features |= masked_lm.apply_predictions(features["input_ids"], rows[:, 5::2], rows[:, 6::2])
    return features | ({"next_sentence_labels": rows[:, 4]} if recipe.next_sentence else {})


def _load(bundles: list[Bundle]) -> TokenizedCorpus:
    parts = []
    for path, group in itertools.groupby(sorted(bundles), key=lambda bundle: bundle.path):
        with files.gfile.GFile(path, "rb") as file:
            for bundle in group:
                file.seek(4 * bundle.start)
                parts.append(np.frombuffer(file.read(4 * bundle.size), "<i4"))
    stream = np.concatenate(parts)
    marks = np.flatnonzero(stream < 0)
    sentence_ends = marks - np.arange(len(marks))
    document_ends = np.flatnonzero(stream[marks] == DOCUMENT_END) + 1
    return TokenizedCorpus(
        stream[stream >= 0], [0, *sentence_ends.tolist()], [0, *document_ends.tolist()]
    )


def _tally(features: dict[str, np.ndarray], vocabulary: Vocabulary) -> dict[str, int]:
    counts = {
        "records": len(features["input_mask"]),
        "positions": int(features["input_mask"].sum()),
        "full": int(features["input_mask"][:, -1].sum()),
        "random_next": int(np.sum(features.get("next_sentence_labels", 0))),
    }
    if "masked_lm_weights" not in features:
        return counts
    chosen = features["masked_lm_weights"] > 0
    shown = np.take_along_axis(features["input_ids"], features["masked_lm_positions"], 1)[chosen]
    return counts | {
        "chosen": len(shown),
        "masked": int((shown == vocabulary.special.mask).sum()),
        "unchanged": int((shown == features["masked_lm_ids"][chosen]).sum()),
    }
