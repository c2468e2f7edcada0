"""Fitting a classifier's novelty: a text's distance to the nearest group of training rows.

The nearest single row would serve as well, but a published model must not hold any row's vector.
"""

import dataclasses
import math
import warnings

import numpy as np
import scipy.cluster.vq

from ...display.reporting import log
from ...modeling.novelty import Novelty
from ...options import ClassifierOptions
from ...training import Arrays, Built, Trained
from . import label_kinds, scoring
from .data import Data
from .examples import sample
from .predictions import Labels

MIN_GROUP, USUAL_GROUP = 5, 8  # different rows
MIN_GROUP_IN_A_FOLD = 3  # which has fewer rows, and is never published
MAX_ROWS = 3000
MIN_HELD_OUT, MAX_HELD_OUT = 10, 256  # rows, which set the scale
# Half of the held-out rows get a novelty under 0.1, and 95% of them under 0.5.
TYPICAL_NOVELTY, FAMILIAR_SHARE = 0.1, 0.95

BuiltClassifier = Built[ClassifierOptions]


def is_fitted(options: ClassifierOptions, data: Data) -> bool:
    """Not if the training set lacks some of the model's labels, whose texts would all be novel."""
    has_classes = not data.kind.is_score and not label_kinds.is_reranked(data.settings)
    return options.recipe == "auto" and bool(options.do_train) and has_classes and not data.untaught


def of_left_out_rows(built: BuiltClassifier, rows: np.ndarray, left_out: np.ndarray) -> np.ndarray:
    """Returns the distances of a fold's `left_out` examples to the `rows` that it trained on."""
    novelty = _of_examples(built, rows, MIN_GROUP_IN_A_FOLD)
    if novelty is None:
        return np.full(len(left_out), np.nan)
    return np.asarray(novelty.distances(_example_vectors(built, left_out)))


def fit(
    built: BuiltClassifier,
    trained: Trained[ClassifierOptions],
    rows: np.ndarray,
    dev: Labels | None,
    fold_distances: np.ndarray | None,
) -> Novelty | None:
    """Gives the model its novelty, from the examples at `rows`. Returns None if they are too few.

    Rows that were trained on lie nearer than new ones will, so held-out rows set the scale.
    """
    if not (novelty := _of_examples(built, rows, MIN_GROUP)):
        return None
    if fold_distances is not None and len(fold_distances) >= MIN_HELD_OUT:
        distances = fold_distances
    elif dev and len(dev.data) >= MIN_HELD_OUT:
        distances = novelty.distances(_dev_vectors(built, dev))
    else:
        distances = novelty.distances(_example_vectors(built, rows[sample(len(rows), MAX_ROWS)]))
    typical, limit = np.quantile(distances, [0.5, FAMILIAR_SHARE]).tolist()
    slope = math.log(1 / TYPICAL_NOVELTY - 1) / max(limit - typical, 0.01 * limit)
    built.model.novelty = dataclasses.replace(novelty, slope=slope, offset=-slope * limit)
    built.forget_traces()
    arguments = {**trained.bundle.arguments, "novelty": built.model.novelty}
    trained.bundle = dataclasses.replace(trained.bundle, arguments=arguments)
    trained.remember(has_novelty=True)
    log.info(f"Novelty is measured from {len(novelty.centres):,} groups of training rows.")
    return built.model.novelty


def centres(vectors: np.ndarray, classes: np.ndarray, min_rows: int) -> np.ndarray:
    """Returns the means of groups of similar vectors, each with at least `min_rows` of them."""
    groups = [
        group for index in np.unique(classes) for group in _clusters(vectors[classes == index])
    ]
    means = [group.mean(0) for group in groups]
    while len(groups[smallest := int(np.argmin([*map(len, groups)]))]) < min_rows:
        group, mean = groups.pop(smallest), means.pop(smallest)
        nearest = int(np.linalg.norm(np.stack(means) - mean, axis=1).argmin())
        groups[nearest] = np.concatenate([groups[nearest], group])
        means[nearest] = groups[nearest].mean(0)
    return np.stack(means)


def _clusters(vectors: np.ndarray) -> list[np.ndarray]:
    if (count := len(vectors) // USUAL_GROUP) < 2:
        return [vectors]
    with warnings.catch_warnings(action="ignore"):  # about clusters that end up empty
        _, numbers = scipy.cluster.vq.kmeans2(vectors, count, minit="points", seed=0)
    return [vectors[numbers == number] for number in np.unique(numbers)]


def _of_examples(built: BuiltClassifier, rows: np.ndarray, min_group: int) -> Novelty | None:
    rows = rows[sample(len(rows), MAX_ROWS)]
    inputs = _first_windows(built, rows)
    _, distinct = np.unique(inputs.features["input_ids"], axis=0, return_index=True)
    if len(distinct) < 2 * min_group:
        return None
    vectors = _vectors(built, inputs.subset(distinct))
    kernel, bias = built.model.classifier.get_weights()
    return Novelty(centres(vectors, (vectors @ kernel + bias).argmax(1), min_group))


def _first_windows(built: BuiltClassifier, rows: np.ndarray) -> Arrays:
    assert isinstance(built.examples, Arrays)
    windows, counts = built.examples.model_rows(rows)
    return windows.subset(np.cumsum(counts) - counts)


def _example_vectors(built: BuiltClassifier, rows: np.ndarray) -> np.ndarray:
    return _vectors(built, _first_windows(built, rows))


def _dev_vectors(built: BuiltClassifier, dev: Labels) -> np.ndarray:
    texts = dev.data.where(sample(len(dev.data), MAX_HELD_OUT).tolist())
    rows = scoring.task_of(built.bundle).encode(texts.texts, texts.pairs, pad=True)
    return _vectors(built, Arrays(rows.features).subset(rows.first_rows))


def _vectors(built: BuiltClassifier, inputs: Arrays) -> np.ndarray:
    batch_size = built.options.eval_batch_size
    return built.predict(inputs, batch_size, method=built.model.vectors)["vectors"]
