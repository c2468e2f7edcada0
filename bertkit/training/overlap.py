"""Counts the evaluation rows that also occur in the training set.

An output folder stores a digest of each training row, so that files evaluated later can be checked.
A digest can confirm a guess at a row's text, so the digests are kept outside model/, which may be
published.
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
from ..storage.run_info import TRAINED_ROWS

SCORE = "also_in_training"  # the name of the count in metrics.json


def _digests(split: Any, key: Callable[[str], str] = repeats.copy_key) -> np.ndarray:
    return np.fromiter((repeats.digest(texts, key) for texts in split.inputs()), np.uint64)


def trained_rows(train: Any, checkpoint: str | None) -> np.ndarray | None:
    """Returns the digests of `train`, or if it is None, those stored beside the checkpoint.

    Returns None if the digests are unknown. A data set has digests only if it has an `inputs`
    method, which yields the texts of each row.
    """
    if train is not None:
        return np.unique(_digests(train)) if hasattr(train, "inputs") else None
    if not checkpoint:
        return None
    output_folder = re.sub(r"/+(saved_)?model/*$", "", checkpoint)
    path = os.path.join(output_folder, TRAINED_ROWS)
    if not files.is_file(path):
        return None
    try:
        return np.asarray(np.load(io.BytesIO(files.read_start(path, -1))))
    except (ValueError, EOFError):
        log.warning(f"{path} is damaged, so the overlap with the training set cannot be counted.")
        return None


def count(split: Any, trained: np.ndarray | None) -> dict[str, int]:
    """Returns the overlap as an entry for the scores, or an empty dict if it is unknown."""
    if trained is None or not hasattr(split, "inputs"):
        return {}
    return as_score(int(np.sum(~are_unseen(split, trained))))


def are_unseen(split: Any, *trained: np.ndarray | None) -> np.ndarray:
    """Returns, for each row of `split`, whether its digest is absent from all of `trained`."""
    arrays = [digests for digests in trained if digests is not None]
    known = np.concatenate([np.empty(0, np.uint64), *arrays])
    # Stored digests may come from an earlier release, which normalized texts differently.
    keys = (repeats.copy_key, migrations.EARLIER_COPY_KEY)
    return ~np.any([np.isin(_digests(split, key), known) for key in keys], 0)


def as_score(shared: int | None) -> dict[str, int]:
    return {} if shared is None else {SCORE: shared}


def describe(path: object, scores: Mapping[str, Any]) -> None:
    """Logs the overlap, if the scores record any."""
    if shared := scores.get(SCORE):
        log.info(
            f"{shared:,} of the rows scored in {path} are also in the training set, so expect "
            "lower scores on new text."
        )
