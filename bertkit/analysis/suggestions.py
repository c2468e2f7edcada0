"""Choosing the texts to label next: those that a classifier is unsure of, and that differ.

The least certain texts alone are often much alike, and labelling them makes the classes lopsided.
So they are clustered, and one text is taken from each cluster (Zhdanov 2019).
"""

import dataclasses
import re
import warnings
import zlib
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import scipy.cluster.vq
import scipy.spatial.distance

from ..data.io.inputs import Input
from ..data.readers import repeats
from ..data.readers.labelled import Labelled
from ..display.reporting import log
from ..errors import UsageError, flag
from ..export import loading
from ..options import FileOptions, InputOptions, LabelledFileOptions, SuggestOptions
from ..runtime.vectors import unit
from ..training import overlap
from .evaluation import open_model

UNCERTAIN_SHARE = 0.4  # of the texts, among which the varied ones are chosen
CANDIDATES_EACH = 20  # the most, for each text that is asked for
WORD_BUCKETS = 256
WORD_WEIGHT = 0.3  # beside the probabilities, which with few classes say little about a text


class Suggestions(NamedTuple):
    rows: list[int]  # their indices in the file
    guesses: list[Any]  # for those rows: a class, or a list of labels
    inputs: list[Sequence[str]]  # their texts, or pairs of texts
    labelled: Labelled | None  # the rows that have their labels already

    def table(self) -> list[list[str]]:
        """Returns a training set to fill in, with its header. Several labels are joined with |."""
        rows = []
        if self.labelled:
            pairs = zip(self.labelled.inputs(), self.labelled.labels_by_row(), strict=True)
            rows = [[*texts, "", "|".join(labels)] for texts, labels in pairs]
        for texts, guess in zip(self.inputs, self.guesses, strict=True):
            rows.append([*texts, guess if isinstance(guess, str) else "|".join(guess), ""])
        return [[*["text", "text_pair"][: len(self.inputs[0])], "guess", "label"], *rows]


def suggest(
    model: Any, path: Input, options: SuggestOptions, labelled_path: Input | None = None
) -> Suggestions:
    """Leaves out empty and repeated texts, and those of the training set or of `labelled_path`."""
    origin = loading.origin_of(open_model(model, options.batch_size))
    task: Any = origin.task()
    if not task.predicts_classes:
        raise UsageError(
            f"{origin.name or 'This model'} does not predict classes. Give a text classifier."
        )
    reading = FileOptions(**options.values(InputOptions.flags()))
    data = dataclasses.replace(task.read(path, reading), labels=None, sets=None)
    labelled = (
        task.read(
            labelled_path, LabelledFileOptions(encoding=options.encoding, skip_unlabelled=True)
        )
        if labelled_path
        else None
    )
    known = [origin.trained_rows, overlap.trained_rows(None, origin.name)]
    known.append(overlap.trained_rows(labelled, None))
    rows = _new_rows(data, known)
    if not rows:
        raise UsageError(f"Every text of {data.path} is labelled already. Give new texts.")
    if len(rows) < options.count:
        log.warning(
            f"{data.path} has only {len(rows):,} different texts that are not labelled yet, which "
            f"is fewer than {flag('count', options.count)}."
        )
    new = data.where(rows)
    predictions = task.predict(new, origin.timed(task.scored_by, options.batch_size))
    inputs, guesses = [*new.inputs()], predictions.answers
    texts = [*map(" ".join, inputs)]
    chosen = uncertain_and_varied(predictions.values, _margins(predictions), texts, options.count)
    return Suggestions(
        [rows[index] for index in chosen],
        [guesses[index] for index in chosen],
        [inputs[index] for index in chosen],
        labelled,
    )


def _new_rows(data: Labelled, known: Sequence[np.ndarray | None]) -> list[int]:
    first_rows: dict[int, int] = {}
    is_unseen = overlap.are_unseen(data, *known)
    for row, texts in enumerate(data.inputs()):
        if is_unseen[row] and any(map(str.strip, texts)):
            first_rows.setdefault(repeats.copy_digest(texts), row)
    return list(first_rows.values())


def _margins(predictions: Any) -> np.ndarray:
    """Returns how far each row is from getting another answer."""
    values = predictions.values
    if predictions.kind.problem_type == "multi_label_classification":
        return np.asarray(np.abs(2 * values - 1).min(1))
    best_two = np.partition(values, -2, axis=1)[:, -2:]
    return np.asarray(best_two[:, 1] - best_two[:, 0])


def uncertain_and_varied(
    probabilities: np.ndarray, margins: np.ndarray, texts: Sequence[str], count: int
) -> list[int]:
    """Returns the indices of at most `count` texts, with the least certain first."""
    size = int(np.clip(UNCERTAIN_SHARE * len(texts), count, CANDIDATES_EACH * count))
    rows = np.argsort(margins, kind="stable")[:size]
    if len(rows) <= count:
        return rows.tolist()
    words = _word_vectors([texts[row] for row in rows])
    features = np.hstack([np.sqrt(probabilities[rows]), WORD_WEIGHT * words])
    with warnings.catch_warnings(action="ignore"):  # about clusters that end up empty
        centres, _ = scipy.cluster.vq.kmeans2(features, count, minit="points", seed=0)
    is_chosen = np.zeros(len(rows), bool)
    for centre in centres:
        distances = scipy.spatial.distance.cdist([centre], features)[0]
        is_chosen[np.where(is_chosen, np.inf, distances).argmin()] = True
    return rows[is_chosen].tolist()


def _word_vectors(texts: Sequence[str]) -> np.ndarray:
    """Returns hashed TF-IDF vectors of length 1."""
    has_word = np.zeros((len(texts), WORD_BUCKETS))
    for row, text in enumerate(texts):
        words = re.findall(r"\w+", text.casefold())
        has_word[row, [zlib.crc32(word.encode()) % WORD_BUCKETS for word in words]] = 1
    vectors = has_word * np.log((1 + len(texts)) / (1 + has_word.sum(0)))
    return unit(vectors)
