"""The examples that one training of a classifier uses, and the head that it starts from.

A run may train several times: once for each fold, and both without and with unlabelled text.
"""

import dataclasses
from typing import NamedTuple

import numpy as np

from ...display.reporting import listed, log
from ...errors import UsageError, flag
from ...export import loading
from ...options import ClassifierOptions
from ...training import Arrays, Built, Schedule
from . import class_names, frozen_head, rules, self_training
from .data import Data
from .examples import NAME, UNLABELLED, added_rows, origins_of, sample
from .frozen_head import FrozenHead

MAX_HEAD_ROWS = 5000  # to fit the head on. More would not give a better start.
MIN_TUNING_ROWS = 100  # Fine-tuning on fewer does not give better vectors to label texts with.


class TrainingSet(NamedTuple):
    rows: np.ndarray  # indices of the run's examples
    gold: np.ndarray


class TrainingSets:
    """Making this sets the model's pooler, and computes the frozen encoder's vectors."""

    def __init__(self, built: Built[ClassifierOptions], data: Data) -> None:
        assert isinstance(built.examples, Arrays)
        self._built, self._examples, self._labels = built, built.examples, data.labels
        features, count = built.examples.features, len(data.gold)
        self._origins, self._gold = origins_of(built.examples), np.asarray(features["label_ids"])
        self._weights = np.asarray(features.get("example_weights", [1] * len(self._gold)), "f4")
        self.pool = np.flatnonzero(self._origins == UNLABELLED)

        labelled = sample(count, MAX_HEAD_ROWS if data.folds is None else count)
        self._with_vectors = np.flatnonzero(np.isin(self._origins, labelled) | (self._origins < 0))
        self._vectors = frozen_head.head_inputs(built, self._with_vectors)
        log.info(f"The head is fitted to the frozen model's vectors of {len(labelled):,} rows.")
        self._second_vectors = _labelling_vectors(built, data, self._with_vectors)

    def of(self, rows: np.ndarray | None = None) -> TrainingSet:
        """Returns these training rows or all, with their copies and the names that suit them."""
        is_chosen = self._origins >= 0 if rows is None else np.isin(self._origins, rows)
        names = np.flatnonzero(self._origins == NAME)
        if len(names):
            head = self._head(TrainingSet(np.flatnonzero(is_chosen), self._gold[is_chosen]))
            vectors, classes = self._vectors_of(names), self._gold[names]
            agrees = class_names.agree_with_rows(vectors, classes, head.vectors, head.gold)
            is_chosen[names[agrees]] = True
            if rows is None:
                self._report_names(classes, agrees)
        return TrainingSet(np.flatnonzero(is_chosen), self._gold[is_chosen])

    def with_pool(self, labelled: TrainingSet) -> TrainingSet:
        """Adds the unlabelled texts, with the classes that self-training gives them.

        Call it while the model is trained on `labelled`.
        """
        rows = np.append(np.intersect1d(labelled.rows, self._with_vectors), self.pool)
        if len(self.texts_in(labelled)) < MIN_TUNING_ROWS:
            vectors = self._vectors_of(rows)
        else:
            vectors = frozen_head.current_head_inputs(self._built, rows)
        if self._second_vectors is not None:
            second = self._second_vectors[np.searchsorted(self._with_vectors, rows)]
            vectors = self_training.side_by_side(vectors, second)
        of_labelled, of_pool = np.split(vectors, [-len(self.pool)])
        head = dataclasses.replace(self._head(labelled), vectors=of_labelled)
        chosen, classes = self_training.label(head, of_pool)
        return TrainingSet(
            np.append(labelled.rows, self.pool[chosen]), np.append(labelled.gold, classes)
        )

    def with_whole_pool(self, labelled: TrainingSet) -> TrainingSet:
        """Returns all that `with_pool` may choose from. The unlabelled texts have no class yet."""
        rows = np.append(labelled.rows, self.pool)
        return TrainingSet(rows, self._gold[rows])

    def texts_in(self, chosen: TrainingSet) -> np.ndarray:
        """Returns the rows of a set that are the user's texts, and not copies or class names."""
        origins = self._origins[chosen.rows]
        is_own = (origins == chosen.rows) & (not self._built.options.has_only_classes)
        return np.asarray(chosen.rows[is_own | (origins == UNLABELLED)])

    def start(self, chosen: TrainingSet) -> None:
        """Fits the model's head to a set."""
        head = self._head(chosen)
        head.start_from(head.fit(), self._built.model)

    def examples(self, chosen: TrainingSet) -> Arrays:
        if len(chosen.rows) == self._examples.count and not len(self.pool):
            return self._examples
        return self._examples.subset(chosen.rows).with_features({"label_ids": chosen.gold})

    def schedule(self, chosen: TrainingSet, with_pool: bool = False) -> Schedule:
        """Names add no updates, and the unlabelled texts have a number of epochs of their own."""
        count = int(np.sum(self._origins[chosen.rows] >= 0))
        batch_size = self._built.options.train_batch_size
        more = rules.pool_updates(len(self.pool), batch_size) if with_pool else 0
        return self._built.schedule_for(count, more)

    def _head(self, chosen: TrainingSet) -> FrozenHead:
        has_vector = np.isin(chosen.rows, self._with_vectors)
        rows, gold = chosen.rows[has_vector], chosen.gold[has_vector]
        return FrozenHead(self._vectors_of(rows), gold, len(self._labels), self._weights[rows])

    def _vectors_of(self, rows: np.ndarray) -> np.ndarray:
        return self._vectors[np.searchsorted(self._with_vectors, rows)]

    def _report_names(self, classes: np.ndarray, agrees: np.ndarray) -> None:
        kept = np.unique(classes[agrees])
        if not len(kept):
            log.info("The names of the classes are not learned, since most are unlike their rows.")
            return
        message = f"The names or descriptions of {len(kept):,} classes are learned as rows."
        if others := [self._labels[index] for index in np.setdiff1d(classes, kept)]:
            message += f" These are not, since they are unlike their rows: {listed(others)}."
        log.info(message)


def _labelling_vectors(
    built: Built[ClassifierOptions], data: Data, rows: np.ndarray
) -> np.ndarray | None:
    if not (name := built.options.labelling_checkpoint):
        return None
    embedder = loading.load(name, built.options.eval_batch_size, {})
    if not hasattr(embedder, "encode"):
        raise UsageError(f"{name} is not an embedding model. Check {flag('labelling_checkpoint')}.")
    added = added_rows(built.options, built.bundle.task.tokenizer, data)
    texts = [*data.splits["train"].texts, *(row.text for row in added)]
    return np.asarray(embedder.encode([texts[row] for row in rows], show_progress_bar=False))
