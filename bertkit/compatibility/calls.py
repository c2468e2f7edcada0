"""Released functions whose work is now done by others, with their released arguments."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from ..data.features.sequences import Features
from ..data.pretraining.record_opening import PretrainingRecords
from ..data.readers import conll, glue, splits, squad, swag
from ..data.readers.labelled import Labelled
from ..data.tokenization.characters import composition_tables
from ..scoring import label_kinds
from ..tasks import classifier_data, pretraining_data, squad_data, trial
from .run import Run, adopt

SPLIT_NAMES = {"train": "train", "dev": "dev|val|valid|validation", "test": "test"}
CONLL_FILE_NAMES = {
    split: [pattern.replace(".*", "*").replace("\\", "") for pattern in patterns]
    for split, patterns in conll.PLACES.patterns.items()
}
HUB_FILES = ["model.safetensors", "model-*.safetensors", "vocab.txt", "tokenizer*.json"]


def locate_table(split: str, data_dir: str | None) -> str | None:
    return splits.locate(splits.TABLES, split, data_dir)


def locate_conll(split: str, data_dir: str | None) -> str:
    return splits.require(conll.PLACES, split, data_dir)


def _usual(places: splits.Places, split: str, data_dir: str | None) -> str:
    return splits.locate(places, split, data_dir) or f"{data_dir}/{places.patterns[split][0]}"


def locate_swag(split: str, data_dir: str | None) -> str:
    return _usual(swag.PLACES, split, data_dir)


def locate_squad(split: str, data_dir: str | None, version_2: bool | None) -> str:
    return _usual(squad.places(version_2), split, data_dir)


def locate_glue(task: glue.Task, split: str, data_dir: str | None, language: str) -> str | None:
    return (splits.locate if " " in split else _usual)(glue.places(task, language), split, data_dir)


def targets(data: Labelled, names: Sequence[str], optional: bool = False) -> np.ndarray | None:
    return label_kinds.of_head(len(names)).gold(data, names, optional)


def decode(logits: tf.Tensor, labels: Sequence[str]) -> Features:
    return label_kinds.of_head(len(labels)).decode(logits, labels)


def compositions() -> tuple[np.ndarray, np.ndarray]:
    """Of Latin letters: sorted keys, letter × 1024 + mark, and the character that each makes."""
    marks, _, keys, composed = composition_tables()
    letter, mark = keys // len(marks), marks[keys % len(marks)]
    is_latin = (letter < 0x250) | ((letter >= 0x1E00) & (letter < 0x1F00))
    return (letter * 1024 + mark)[is_latin], composed[is_latin]


def read_classifier_splits(
    options: Any, task: glue.Task | None, settings: dict[str, Any]
) -> dict[str, Labelled]:
    found = classifier_data.read_splits(options.but(), task, settings)
    adopt(options, found.options)
    settings.update(found.settings)
    return found.splits


def read_squad_splits(options: Any) -> dict[str, Any]:
    found, options.version_2_with_negative = squad_data.read_splits(options)
    return found


def read_records(options: Any, train_name: str | None, dev_name: str | None) -> tuple[Any, Any]:
    train, dev, resolved = pretraining_data.read_splits(options.but(), train_name, dev_name)
    adopt(options, resolved)
    return train, dev


def settle_objective(job: Run, opened: Sequence[PretrainingRecords]) -> None:
    resolved, job.start = pretraining_data.choose_objective(job.options.but(), job.start, opened)
    adopt(job.options, resolved)


def prepare_trial(job: Run) -> tuple[str, str]:
    resolved, train, held_out = trial.make_records(job.options.but(), job.checkpoint)
    adopt(job.options, resolved)
    return train, held_out
