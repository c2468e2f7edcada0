"""An output folder's curves, as TensorBoard event files."""

import contextlib
import os
from collections.abc import Mapping
from typing import Any

import tensorflow as tf

from ..data.io import files
from .output import Curves
from .own_files import OwnFiles


class CurveWriters:
    def __init__(self) -> None:
        self._writers: dict[str, Any] = {}

    def write(
        self, own_files: OwnFiles, curve: str, step: int, values: Mapping[str, float]
    ) -> None:
        if curve not in self._writers:
            path = own_files.path(f"tensorboard/{curve}")
            earlier = set(files.list_names(path))
            self._writers[curve] = tf.summary.create_file_writer(
                path, max_queue=1000, flush_millis=20_000
            )
            new = set(files.list_names(path)) - earlier
            own_files.reserve(f"tensorboard/{curve}/{name}" for name in new)
        with self._writers[curve].as_default(step):
            for name, value in values.items():
                tf.summary.scalar(name, value)
        if curve == "dev":  # later scores are compared with these, even after a kill
            self.flush()

    def flush(self) -> None:
        for writer in self._writers.values():
            writer.flush()

    def close(self) -> None:
        while self._writers:
            self._writers.popitem()[1].close()


def read_curves(folder: str, curve: str) -> Curves:
    """Reads the "train" or "dev" curves. Where a resumed run repeated a step, the last one wins."""
    curves: Curves = {}
    place = os.path.join(folder, "tensorboard", curve)
    for name in files.list_names(place):
        if ".tfevents." not in name:
            continue
        with contextlib.suppress(tf.errors.DataLossError):  # a killed run's file ends abruptly
            for event in tf.compat.v1.train.summary_iterator(os.path.join(place, name)):
                for value in filter(_is_scalar, event.summary.value):
                    points = curves.setdefault(value.tag, {})
                    points[event.step] = float(tf.make_ndarray(value.tensor))
    return curves


def _is_scalar(value: Any) -> bool:
    return bool(value.metadata.plugin_data.plugin_name == "scalars")
