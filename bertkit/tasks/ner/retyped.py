"""A tagger's retyped copies of its training sentences. See common/retyping.py."""

import numpy as np
import tensorflow as tf

from ...data import Tokenizer
from ...data.features import tagging
from ...data.features.sequences import Features
from ...data.io import ragged
from ...data.readers.conll import Tagged
from ...data.tokenization.tokenizer import as_tensor
from ...options import NerOptions
from ...options.choices import Choices
from ...training import Setup
from ..common import retyping
from .head import TagHead


def copies(train: Tagged | None, tokenizer: Tokenizer) -> list[retyping.Copy]:
    sentences = train.sentences if train else []
    return retyping.copies([" ".join(sentence.words) for sentence in sentences], tokenizer)


def rule(
    options: NerOptions, setup: Setup[NerOptions], train: Tagged | None, head: TagHead
) -> Choices:
    return retyping.rule(
        options,
        lambda: copies(train, setup.tokenizer),
        has_own_rows=bool(train),
        lacks_labels=bool(head.untaught),
    )


def features(tokenizer: Tokenizer, train: Tagged, tag_ids: np.ndarray, length: int) -> Features:
    """Encodes the copies, each without its document. `tag_ids` are those of all `train`'s words."""
    starts = np.cumsum([0, *(len(sentence.words) for sentence in train.sentences)])
    chosen = copies(train, tokenizer)
    words = [way.retype(word) for row, way in chosen for word in train.sentences[row].words]
    tags = [tag_ids[starts[row] : starts[row + 1]] for row, _ in chosen]
    splits = ragged.splits(tf.constant([*map(len, tags)], tf.int32))
    rows = tagging.encode(tokenizer, as_tensor(words), splits, length, pad=True)
    return tagging.with_labels(rows, np.concatenate([tag_ids[:0], *tags]))
