"""A file of texts for a trained model to be tried on, by the options of `bertkit export`."""

from collections.abc import Mapping
from typing import Any

from ...data.readers import labelled, unlabelled
from ...data.readers.tables import Hints, key
from ...errors import UsageError, flag


def read(
    path: str,
    options: Any,
    settings: Mapping[str, Any],
    pairs: bool | None = None,
    are_sets: bool = False,
    needs_labels: bool = False,
) -> labelled.Labelled:
    """A column that the options do not name is the one that the model was trained on."""
    text, pair, label = (
        getattr(options, name) or settings.get(name)
        for name in ("text_column", "text_pair_column", "label_column")
    )
    label = label or (None if needs_labels else settings.get("label_name"))
    separator = settings.get("label_separator")
    header = options.columns.split(",") if options.columns else ()
    is_literal = bool(settings.get("literal_labels"))
    columns = labelled.Columns(text, pair, label, header, are_sets, separator, is_literal)
    hints = Hints(**options.hints())
    if needs_labels:
        columns = columns._replace(skips=bool(options.skip_unlabelled))
    data = unlabelled.read_texts(
        path, columns, options.encoding, pairs=pairs, hints=hints, needs_labels=needs_labels
    )
    found = {key(name) for name in (data.label_name or "").split(",")}
    if options.label_column and found != {*map(key, options.label_column.split(","))}:
        raise UsageError(
            f"{path} has no column {options.label_column!r}. Check {flag('label_column')}."
        )
    return data
