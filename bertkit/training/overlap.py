"""How many of the rows that are scored were also trained on.

An output folder keeps a digest of each training row, for the files that are scored later. A digest
can confirm a guess at its text, so they lie beside model/ and not in it.
"""

import io
import os
import re
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from ..data.io import files
from ..data.readers import repeats
from ..display.reporting import log
from ..storage import migrations
from .run_info import TRAINED_ROWS

SCORE = "also_in_training"  # its name in metrics.json


def _digests(split: Any, key: Callable[[str], str] = repeats.copy_key) -> np.ndarray:
    return np.fromiter((repeats.digest(texts, key) for texts in split.inputs()), np.uint64)


def trained_rows(train: Any, checkpoint: str | None) -> np.ndarray | None:
    """Of this run's training set; or with none, of the run that made the checkpoint.

    A reader's result takes part if it has `inputs`: the texts of each row.
    """
    if train is not None:
        return np.unique(_digests(train)) if hasattr(train, "inputs") else None
    path = os.path.join(re.sub(r"/+(saved_)?model/*$", "", checkpoint or ""), TRAINED_ROWS)
    if not checkpoint or not files.is_file(path):
        return None
    try:
        return np.asarray(np.load(io.BytesIO(files.read_start(path, -1))))
    except (ValueError, EOFError):
        log.warning(f"{path} is damaged, so rows that were trained on cannot be counted.")
        return None


def count(split: Any, trained: np.ndarray | None) -> dict[str, int]:
    """As an entry of the scores, if it can be known."""
    if trained is None or not hasattr(split, "inputs"):
        return {}
    return as_score(int(np.sum(~are_unseen(split, trained))))


def are_unseen(split: Any, *trained: np.ndarray | None) -> np.ndarray:
    """Whether each row is in none of those."""
    known = np.concatenate([np.empty(0, np.uint64), *(own for own in trained if own is not None)])
    keys = (repeats.copy_key, migrations.EARLIER_COPY_KEY)
    return ~np.any([np.isin(_digests(split, key), known) for key in keys], 0)


def as_score(shared: int | None) -> dict[str, int]:
    return {} if shared is None else {SCORE: shared}


def describe(path: object, scores: Mapping[str, Any]) -> None:
    if shared := scores.get(SCORE):
        log.info(
            f"{shared:,} of the rows that are scored from {path} are also in the training set, so "
            "new text will score lower."
        )
