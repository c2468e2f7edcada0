"""Reads texts to try a trained model on, as `bertkit export` does. Labels are optional."""

from collections.abc import Mapping
from typing import Any

from ...data.io.inputs import Input
from ...data.readers import labelled, unlabelled
from ...data.readers.tables import Hints, key
from ...errors import UsageError, flag
from ...options import FileOptions


def read(
    path: Input,
    options: FileOptions,
    settings: Mapping[str, Any],
    pairs: bool | None = None,
    are_sets: bool = False,
) -> labelled.Labelled:
    """A column that the options do not name is the one that the model was trained on."""
    columns = labelled.Columns(
        options.text_column or settings.get("text_column"),
        options.text_pair_column or settings.get("text_pair_column"),
        options.label_column or settings.get("label_column") or settings.get("label_name"),
        options.header(),
        are_sets,
        settings.get("label_separator"),
        bool(settings.get("literal_labels")),
    )
    hints = Hints(**options.hints())
    data = unlabelled.read_texts(path, columns, options.encoding, pairs=pairs, hints=hints)
    if options.label_column and _keys(data.label_name or "") != _keys(options.label_column):
        raise UsageError(
            f"{path} has no column {options.label_column!r}. Check {flag('label_column')}."
        )
    return data


def _keys(names: str) -> set[str]:
    return set(map(key, names.split(",")))
