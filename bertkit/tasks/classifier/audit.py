"""The rows whose label is probably wrong, by heads that were fitted without them."""

import collections
import itertools
from typing import Any

import numpy as np
import scipy.special

from ...analysis.suspects import Suspect, Suspects
from ...data.io.inputs import InMemory, Input
from ...data.readers import label_doubts, label_names, labelled, repeats, stratifying
from ...data.readers.labelled import Labelled
from ...data.readers.tables import Hints
from ...display.reporting import listed, log
from ...errors import UsageError
from ...export import loading
from ..common import starting_models
from .frozen_head import FrozenHead

FOLDS = 10
FEWEST_TEXTS = 3  # of a class whose rows are judged, so that each has two others to go by
SMALL_CLASS = (
    10  # rows. A smaller class gets the weight of that many, or its rows would look wrong.
)


def judge(data: Labelled, options: Any) -> Suspects:
    names = labelled.class_names(data)
    gold = labelled.indicators(data, names) if data.sets else labelled.class_ids(data, names)
    start = options.init_checkpoint
    if not start:
        start, reason = starting_models.best("a text's class from few rows", data.texts)
        log.info(f"The vectors are those of {start}, {reason}.")
    embedder = loading.load(start, options.batch_size, {})
    if not hasattr(embedder, "encode"):
        raise UsageError(f"{start} is fine-tuned, and may have learned these labels. Name another.")
    vectors = embedder.encode(data.texts, show_progress_bar=True)
    units = stratifying.units_of([*map(repeats.copy_key, data.texts)])
    folds = stratifying.folds_of(data, units, FOLDS)
    has = gold > 0 if data.sets else gold[:, None] == np.arange(len(names))  # [rows, labels]
    is_rare = np.sum([has[unit].any(0) for unit in units], 0) < FEWEST_TEXTS
    if rare := [*itertools.compress(names, is_rare & has.any(0))]:
        log.info(f"Too few rows to judge, so none is suspected: {listed(rare)}.")
    counts = np.maximum(has.sum(0), 1)
    factors = np.where(is_rare, 1, min(SMALL_CLASS, counts.max()) / counts)
    weights = np.max(has * factors, 1, initial=1).astype(np.float32)
    is_kept = np.ones(len(data), bool)
    for _ in range(2):  # the second time, without the rows that were most in doubt
        logits = FrozenHead(vectors, gold, len(names), weights * is_kept).out_of_fold(folds)
        logits = np.where(is_rare, np.where(has, 1e4, -1e4), logits)  # such labels stand as given
        doubts, differs, suggested = _judged(logits, gold, names)
        is_kept = ~differs | (doubts <= np.log(19))

    def suspect(row: int) -> Suspect:
        own, score = (
            [*data.sets[row]] if data.sets else names[gold[row]],
            scipy.special.expit(doubts[row]),
        )
        line = None if isinstance(data.path, InMemory) else data.table.lines[row]
        return Suspect(
            data.table.number(row),
            own,
            suggested[row],
            float(score),
            text=data.texts[row],
            line=line,
        )

    found = Suspects(
        suspect(row) for row in np.argsort(-doubts, kind="stable").tolist() if differs[row]
    )
    copies = collections.defaultdict(list)
    for row, text in enumerate(data.texts):
        copies[repeats.bare(text)].append(row)
    groups = (rows for rows in copies.values() if (gold[rows] != gold[rows[0]]).any())
    found.conflicts = [[*map(suspect, rows)] for rows in groups]
    return found


def read(path: Input, options: Any) -> Labelled:
    named = options.text_column, options.text_pair_column, options.label_column
    header, separator = (
        options.columns.split(",") if options.columns else (),
        options.label_separator,
    )
    are_sets, skips = True if separator else options.multi_label, options.skip_unlabelled
    columns = labelled.Columns(
        *named, header, are_sets, separator, options.literal_labels, bool(skips)
    )
    hints = Hints(**options.hints())
    data = labelled.read_labelled(path, columns, options.encoding, needs_labels=True, hints=hints)
    if data.pairs or labelled.has_scores(data):
        raise UsageError(
            f"{path} has pairs or scores, and an audit is for the classes of single texts."
        )
    data = label_doubts.without_unlabelled(data, skips=False if options.literal_labels else skips)
    if not options.literal_labels and not data.sets:
        label_doubts.require_one_spelling(data)
    if len({*map(repeats.copy_key, data.texts)}) < 2 * FOLDS:
        raise UsageError(
            f"{path} has too few texts to judge each by the others. It needs {2 * FOLDS}."
        )
    names = label_names.read(options.label_names_file, options.encoding)
    return labelled.with_names(data, names, options.label_names_file) if names else data


def _judged(
    logits: np.ndarray, gold: np.ndarray, names: tuple[str, ...]
) -> tuple[np.ndarray, np.ndarray, list[Any]]:
    """The log-odds against each row's label, whether the head's answer differs, and that answer."""
    if gold.ndim == 2:
        doubts = np.where(gold > 0, -logits, logits).max(1)
        return doubts, doubts > 0, [[*itertools.compress(names, own > 0)] for own in logits]
    is_own, best = np.arange(len(names)) == gold[:, None], logits.argmax(1)
    doubts = scipy.special.logsumexp(np.where(is_own, -np.inf, logits), 1) - logits[is_own]
    return doubts, best != gold, [names[index] for index in best]
