"""Finds the rows whose label is probably wrong, with heads that were fitted without them."""

import collections
import itertools
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.special

from ...analysis.suspects import Suspect, Suspects
from ...data.io.inputs import InMemory, Input
from ...data.readers import labelled, repeats, stratifying
from ...data.readers.labelled import Labelled
from ...display.reporting import listed, log
from ...errors import UsageError
from ...export import loading
from ...options import AuditOptions, auto
from ...runtime.language import is_english
from .frozen_head import FrozenHead
from .holdout import label_mask
from .reader import Reader

FOLDS = 10
MIN_TEXTS = 3  # in a class whose rows are judged, so that each has two others to go by
SMALL_CLASS = 10  # a smaller class is weighted up to this many rows, or its rows would look wrong
VERY_DOUBTFUL = np.log(19)  # log-odds, for a probability of 95%


def read(path: Input, options: AuditOptions) -> Labelled:
    reader = Reader.of(options, True if options.label_separator else options.multi_label)
    data, are_scores = reader.read_train(path, regression=None)
    if data.pairs or are_scores:
        raise UsageError(
            f"{path} has pairs or scores, and an audit is for the classes of single texts."
        )
    if len(set(map(repeats.copy_key, data.texts))) < 2 * FOLDS:
        raise UsageError(
            f"{path} has too few texts to judge each by the others. It needs {2 * FOLDS}."
        )
    return reader.with_names(data)


def judge(data: Labelled, options: AuditOptions) -> Suspects:
    names = labelled.class_names(data)
    gold = labelled.indicators(data, names) if data.sets else labelled.class_ids(data, names)
    logits = _out_of_fold_logits(data, _vectors(data, options), gold, names)
    doubts, differs, suggested = _doubts(logits, gold, names)

    def suspect(row: int) -> Suspect:
        label = list(data.sets[row]) if data.sets else names[gold[row]]
        score = float(scipy.special.expit(doubts[row]))
        line = None if isinstance(data.path, InMemory) else data.table.lines[row]
        return Suspect(
            data.table.number(row), label, suggested[row], score, text=data.texts[row], line=line
        )

    by_doubt = np.argsort(-doubts, kind="stable").tolist()
    suspects = Suspects(suspect(row) for row in by_doubt if differs[row])
    suspects.conflicts = _conflicts(data, gold, suspect)
    return suspects


def _vectors(data: Labelled, options: AuditOptions) -> np.ndarray:
    name = options.init_checkpoint
    if not name:
        name, reason, _ = auto.model_for(auto.Goal.FEW_SHOT_CLASSES, is_english(data.texts))
        log.info(f"The vectors are those of {name}, {reason}.")
    embedder = loading.load(name, options.batch_size, {})
    if not hasattr(embedder, "encode"):
        raise UsageError(f"{name} is fine-tuned, and may have learned these labels. Name another.")
    return np.asarray(embedder.encode(data.texts, show_progress_bar=True))


def _out_of_fold_logits(
    data: Labelled, vectors: np.ndarray, gold: np.ndarray, names: tuple[str, ...]
) -> np.ndarray:
    """Fits the heads twice: the second time, without the rows that the first doubted most."""
    units = stratifying.units_of(list(map(repeats.copy_key, data.texts)))
    folds = stratifying.folds_of(data, units, FOLDS)
    has_label = label_mask(gold, len(names))
    is_rare = np.sum([has_label[unit].any(0) for unit in units], 0) < MIN_TEXTS
    if rare := list(itertools.compress(names, is_rare & has_label.any(0))):
        log.info(f"Too few rows to judge, so none is suspected: {listed(rare)}.")
    counts = np.maximum(has_label.sum(0), 1)
    factors = np.where(is_rare, 1, min(SMALL_CLASS, counts.max()) / counts)
    weights = np.max(has_label * factors, 1, initial=1).astype(np.float32)

    def fit(row_weights: np.ndarray) -> np.ndarray:
        logits = FrozenHead(vectors, gold, len(names), row_weights).out_of_fold(folds)
        return np.where(is_rare, np.where(has_label, 1e4, -1e4), logits)  # rare labels are trusted

    doubts, differs, _ = _doubts(fit(weights), gold, names)
    return fit(weights * (~differs | (doubts <= VERY_DOUBTFUL)))


def _doubts(
    logits: np.ndarray, gold: np.ndarray, names: tuple[str, ...]
) -> tuple[np.ndarray, np.ndarray, list[Any]]:
    """Returns the log-odds against each row's label, whether the head disagrees, and its answer."""
    if gold.ndim == 2:
        doubts = np.where(gold > 0, -logits, logits).max(1)
        return doubts, doubts > 0, [list(itertools.compress(names, row > 0)) for row in logits]
    is_gold, best = label_mask(gold, len(names)), logits.argmax(1)
    doubts = scipy.special.logsumexp(np.where(is_gold, -np.inf, logits), 1) - logits[is_gold]
    return doubts, best != gold, [names[index] for index in best]


def _conflicts(
    data: Labelled, gold: np.ndarray, suspect: Callable[[int], Suspect]
) -> list[list[Suspect]]:
    """Returns the copies of each text that appears with different labels."""
    copies = collections.defaultdict(list)
    for row, text in enumerate(data.texts):
        copies[repeats.bare(text)].append(row)
    groups = (rows for rows in copies.values() if (gold[rows] != gold[rows[0]]).any())
    return [list(map(suspect, rows)) for rows in groups]
