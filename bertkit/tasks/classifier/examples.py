"""A classifier's training examples, and how its splits fit the model.

The rows of the training set come first. The recipe may add others after them, and then the feature
"origin" tells them apart: it is the index of a training row, also for a retyped copy of that row,
or NAME or UNLABELLED.
"""

import itertools
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from ...data import Tokenizer
from ...data.features import long_texts
from ...data.readers import row_facts
from ...data.readers.labelled import Labelled
from ...display.reporting import log
from ...errors import flag
from ...options import ClassifierOptions
from ...training import Arrays, Setup
from ...training.batches import Groups
from ..common import retyping
from . import class_names, distillation, few_labels
from .data import Data
from .rules import MUCH_CUT, POOL_WEIGHT

NAME, UNLABELLED = -1, -2


class Added(NamedTuple):
    """A row that the recipe adds to the training set."""

    text: str
    origin: int
    label: Any = 0
    pair: str = ""


def origins_of(examples: Arrays) -> np.ndarray:
    return np.asarray(examples.features.get("origin", np.arange(examples.count)))


def epoch_size(examples: Arrays | None) -> int | None:
    return int(np.sum(origins_of(examples) >= 0)) if examples else None


def sample(count: int, most: int) -> np.ndarray:
    return np.sort(np.random.default_rng(0).permutation(count)[:most])


def encode(setup: Setup[ClassifierOptions], data: Data) -> Arrays | None:
    """Logs how each split fits the model, and returns the training set if there is one."""
    examples = _training_examples(setup, data) if setup.options.do_train else None
    for split, rows in data.splits.items():
        if split != "train":
            _survey(setup, split, rows)
    return examples


def _training_examples(setup: Setup[ClassifierOptions], data: Data) -> Arrays:
    options, texts, gold = setup.options, data.splits["train"], data.gold
    few_labels.require_learnable(options, data)
    features: dict[str, np.ndarray] = {}
    if options.teacher:
        texts, features = distillation.teach(setup, texts, data.labels, data.kind)
    rows = _survey(setup, "train", texts)

    origins = np.arange(len(gold))
    if added := added_rows(options, setup.tokenizer, data):
        pairs = texts.pairs and [row.pair for row in added]
        more = _encode(setup, [row.text for row in added], pairs)
        rows = tf.nest.map_structure(lambda *parts: tf.concat(parts, 0), rows, more)
        origins = features["origin"] = np.append(origins, [row.origin for row in added])
        gold = np.concatenate([gold, np.array([row.label for row in added], gold.dtype)])

    unlabelled = len(rows.counts) - len(gold)  # these come last, and only the teacher labels them
    features["label_ids"] = np.concatenate(
        [gold, np.zeros((unlabelled, *gold.shape[1:]), gold.dtype)]
    )
    if (weights := _weights(data, options, gold, origins)) is not None:
        features["example_weights"] = np.pad(weights, (0, unlabelled), constant_values=1)
    if options.long_texts == "windows":
        return Groups(rows.features, rows.counts, features)
    return Arrays(rows.features | features)


def added_rows(options: ClassifierOptions, tokenizer: Tokenizer, data: Data) -> list[Added]:
    inputs = list(data.splits["train"].inputs())
    copies = data.retyped_copies(tokenizer) if options.retype_rows else []
    names = (
        class_names.texts_of(data.labels, data.descriptions) if options.learn_class_names else []
    )

    def retyped(row: int, way: retyping.Way) -> Added:
        text, *pair = map(way.retype, inputs[row])
        return Added(text, row, data.gold[row], *pair)

    return [
        *itertools.starmap(retyped, copies),
        *(Added(text, NAME, label) for text, label in names),
        *(Added(text, UNLABELLED) for text in data.pool),
    ]


def _weights(
    data: Data, options: ClassifierOptions, gold: np.ndarray, origins: np.ndarray
) -> np.ndarray | None:
    """Returns each example's weight in the loss, or None if all are equal."""
    weights, is_labelled = np.ones(len(gold), np.float32), origins != UNLABELLED
    balanced = data.kind.supervision.balanced if options.class_weights == "balanced" else None
    if options.weight_column:
        of_rows = row_facts.weights(data.splits["train"], options.weight_column)
        weights[origins >= 0] = of_rows[origins[origins >= 0]]
    if balanced:
        weights[is_labelled] *= balanced(gold[is_labelled])
    if options.weight_column or balanced:
        log.info(f"The examples' weights lie from {weights.min():.2f} to {weights.max():.2f}.")
    elif not data.pool:
        return None
    weights[~is_labelled] = POOL_WEIGHT
    return weights


def _encode(
    setup: Setup[ClassifierOptions], texts: list[str], pairs: list[str] | None
) -> long_texts.Rows:
    reading = long_texts.Reading(**setup.options.values(long_texts.Reading._fields))
    return long_texts.encode(setup.tokenizer, texts, pairs, reading, pad=True)


def _survey(setup: Setup[ClassifierOptions], split: str, data: Labelled) -> long_texts.Rows:
    """Encodes the rows that are needed before the model is built, and logs how they fit it."""
    name, chunk = setup.first_chunk(split, len(data))
    options = setup.options
    rows = _encode(setup, data.texts[chunk], data.pairs and data.pairs[chunk])
    lost, has_windows = rows.lost.numpy(), options.long_texts == "windows"
    setup.describe(name, rows.features, None if has_windows else lost > 0, data.texts)
    if has_windows:
        most = int(np.max(rows.counts))
        log.info(f"  Those are the windows of {len(lost):,} texts, which have up to {most} each.")
    if lost.any():
        _report_cut_texts(
            options, split, float(np.mean(lost > 0)), lost.sum() / np.sum(rows.tokens)
        )
    return rows


def _report_cut_texts(
    options: ClassifierOptions, split: str, of_texts: float, of_tokens: float
) -> None:
    fact = (
        f"{of_texts:.2%} of the {split} texts are cut, which leaves out {of_tokens:.2%} of the "
        "tokens."
    )
    longer = f"or raise {flag('max_seq_length')}."
    if of_tokens > MUCH_CUT and options.long_texts == "windows":
        log.warning(f"{fact} Raise {flag('max_windows')}; {longer}")
    elif of_tokens > MUCH_CUT and not options.is_given("long_texts"):
        log.warning(f"{fact} {flag('long_texts', 'windows')} reads all of each; {longer}")
    else:
        log.info(f"  {fact}")
