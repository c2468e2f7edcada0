"""The two steps of making pre-training records that run in parallel.

Each reads files and writes files, depends on nothing but its arguments, and does nothing if its
result is already there. So any number of workers can run them, in any order, and start again.

A file of tokens is a stream of int32: ids, with a mark after each sentence and each document.
"""

import dataclasses
import functools
import itertools
from typing import NamedTuple

import numpy as np

from . import files, records
from .masking import mask_tokens
from .sentence_pairs import TokenizedCorpus, choose_pairs
from .sequences import Spans, frame
from .tokenizer import Tokenizer, count_pieces
from .vocabulary import Vocabulary

SENTENCE_END, DOCUMENT_END = -1, -2
BUNDLE_TOKENS = 2**14
ROWS_AT_ONCE_TOKENS = 2**19


@dataclasses.dataclass(frozen=True)
class Recipe:
    """All that decides the records, but for the text. The names are Google's flags."""

    vocabulary: Vocabulary
    max_seq_length: int = 128
    max_predictions_per_seq: int = 20
    masked_lm_prob: float = 0.15
    short_seq_prob: float = 0.1
    do_whole_word_mask: bool = False
    dupe_factor: int = 10
    seed: int = 12345


class Bundle(NamedTuple):
    """Neighbouring documents in a file of tokens, enough to be worth a read of their own."""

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
    """From the documents in `path`.text, writes `path`.tokens and then its index, `path`.json."""
    if files.is_file(f"{path}.json"):
        return
    documents = files.read_json(f"{path}.text")
    ids = _tokenizer(recipe.vocabulary)([s for document in documents for s in document]).ids
    tokens, bounds = ids.values.numpy(), ids.row_splits.numpy()
    # A sentence or document with no tokens ends where the one before it does, and so is no more.
    sentence_ends = np.setdiff1d(bounds, [0])
    document_ends = np.setdiff1d(bounds[np.cumsum([len(d) for d in documents])], [0])
    marks = np.where(np.isin(sentence_ends, document_ends), DOCUMENT_END, SENTENCE_END)
    stream = np.insert(tokens, sentence_ends, marks)

    cuts = [0]
    for end in (np.flatnonzero(stream == DOCUMENT_END) + 1).tolist():
        if end - cuts[-1] >= BUNDLE_TOKENS or end == len(stream):
            cuts.append(end)
    counts = {"documents": len(document_ends), "sentences": len(sentence_ends)}
    counts |= count_pieces(recipe.vocabulary, tokens)
    files.write_bytes(f"{path}.tokens", stream.astype("<i4").tobytes())
    files.write_json(f"{path}.json", {"cuts": cuts, "counts": counts})


def read_bundles(path: str) -> tuple[list[Bundle], dict[str, int]]:
    """The bundles and the counts of a tokenized piece."""
    index = files.read_json(f"{path}.json")
    spans = itertools.pairwise(index["cuts"])
    return [Bundle(f"{path}.tokens", start, end - start) for start, end in spans], index["counts"]


def write_shard(recipe: Recipe, shard: Shard) -> None:
    """Writes one file of shuffled records, and then its index and counts, as `.json`."""
    if files.is_file(f"{shard.path}.json"):
        return
    corpus, vocabulary = _load(shard.bundles), recipe.vocabulary
    length = recipe.max_seq_length
    pairs = choose_pairs(corpus, length - 3, recipe.short_seq_prob, shard.passes, shard.seed)
    rng = np.random.default_rng(shard.seed)
    order = rng.permutation(len(pairs.starts))
    examples, tallies = [], []
    for rows in np.array_split(order, -(-len(order) * length // ROWS_AT_ONCE_TOKENS)):
        a, b = (Spans(corpus.ids, pairs.starts[rows, i], pairs.lengths[rows, i]) for i in (0, 1))
        features = {name: value.numpy() for name, value in frame(vocabulary, a, b, length).items()}
        features |= mask_tokens(
            features["input_ids"],
            features["input_mask"],
            vocabulary,
            rng,
            masked_lm_prob=recipe.masked_lm_prob,
            max_predictions=recipe.max_predictions_per_seq,
            whole_words=recipe.do_whole_word_mask,
        )
        features["next_sentence_labels"] = pairs.is_random_next[rows]
        examples += records.serialize(features)
        tallies.append(_tally(features, vocabulary))
    counts = {name: sum(tally[name] for tally in tallies) for name in tallies[0]}
    index = records.write(shard.path, examples)
    files.write_json(f"{shard.path}.json", {"index": vars(index), "counts": counts})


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
    return TokenizedCorpus(stream[stream >= 0], [0, *sentence_ends.tolist()], [0, *document_ends.tolist()])


def _tally(features: dict[str, np.ndarray], vocabulary: Vocabulary) -> dict[str, int]:
    chosen = features["masked_lm_weights"] > 0
    shown = np.take_along_axis(features["input_ids"], features["masked_lm_positions"], 1)[chosen]
    return {
        "records": len(chosen),
        "positions": int(features["input_mask"].sum()),
        "full": int(features["input_mask"][:, -1].sum()),
        "random_next": int(features["next_sentence_labels"].sum()),
        "chosen": len(shown),
        "masked": int((shown == vocabulary.ids["[MASK]"]).sum()),
        "unchanged": int((shown == features["masked_lm_ids"][chosen]).sum()),
    }
