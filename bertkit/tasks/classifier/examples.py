"""A classifier's training examples, and how its splits fit the model."""

import numpy as np

from ...data.features import long_texts
from ...data.readers import row_facts
from ...data.readers.labelled import Labelled
from ...display.reporting import log
from ...errors import flag
from ...options import ClassifierOptions
from ...training import Arrays, Setup
from ...training.batches import Groups
from . import distillation
from .data import Data
from .rules import MUCH_CUT


def encode(setup: Setup[ClassifierOptions], data: Data) -> Arrays | None:
    """Logs how each split fits the model, and returns the training set if there is one."""
    examples = _training_examples(setup, data) if setup.options.do_train else None
    for split, rows in data.splits.items():
        if split != "train":
            _survey(setup, split, rows)
    return examples


def _training_examples(setup: Setup[ClassifierOptions], data: Data) -> Arrays:
    options, texts, gold = setup.options, data.splits["train"], data.gold
    weights = _row_weights(data, options)
    features: dict[str, np.ndarray] = {}
    if options.teacher:
        texts, features = distillation.teach(setup, texts, data.labels, data.kind)
    rows = _survey(setup, "train", texts)

    unlabelled = len(texts) - len(gold)  # these rows come last, and only the teacher labels them
    features["label_ids"] = np.concatenate(
        [gold, np.zeros((unlabelled, *gold.shape[1:]), gold.dtype)]
    )
    if weights is not None:
        features["example_weights"] = np.pad(weights, (0, unlabelled), constant_values=1)
        log.info(f"The examples' weights lie from {weights.min():.2f} to {weights.max():.2f}.")
    if options.long_texts == "windows":
        return Groups(rows.features, rows.counts, features)
    return Arrays(rows.features | features)


def _row_weights(data: Data, options: ClassifierOptions) -> np.ndarray | None:
    """Returns each row's weight in the loss, or None if all are equal."""
    factors = []
    if options.weight_column:
        factors.append(row_facts.weights(data.splits["train"], options.weight_column))
    if options.class_weights == "balanced" and data.kind.supervision.balanced:
        factors.append(data.kind.supervision.balanced(data.gold))
    return np.prod(factors, 0) if factors else None


def _survey(setup: Setup[ClassifierOptions], split: str, data: Labelled) -> long_texts.Rows:
    """Encodes the rows that are needed before the model is built, and logs how they fit it."""
    name, chunk = setup.first_chunk(split, len(data))
    options = setup.options
    reading = long_texts.Reading(**options.values(long_texts.Reading._fields))
    pairs = data.pairs and data.pairs[chunk]
    rows = long_texts.encode(setup.tokenizer, data.texts[chunk], pairs, reading, pad=True)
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
