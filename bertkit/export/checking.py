"""Checks that an exported float32 file computes the same results as the model."""

import contextlib
import dataclasses
import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from ..data.features import classification
from ..display.reporting import log
from ..errors import UsageError
from ..interface import Task
from ..runtime import heads
from ..runtime.export import Export
from . import formats, tensors

# The largest difference allowed in a probability. A raw output may differ by ten times this much,
# relative to its largest value.
TOLERANCE = 1e-4
PROBES = [
    "Yes.",
    "The ferry crosses the river at dawn, and Ann Lee sells bread on Mill Street.",
    "Hà Nội là thủ đô của Việt Nam.",
]
MAX_PROBE_TOKENS = 1024
BATCH_SIZE = 8


def require_same_results(task: Task, export: Export) -> None:
    """Raises a `UsageError` if the export differs from the model, given token ids or text."""
    with _in_full_precision():
        short_pairs = _encode(task, export, PROBES, ["", *PROBES[:2]])
        long_text = _encode(task, export, [" ".join(PROBES * task.length)], None)
        largest = max(_compare_outputs(task, export, batch) for batch in (short_pairs, long_text))
        if not heads.has_own_steps(export.about):
            _compare_from_text(task, export)
    log.info(f"In float32, the export's outputs match the model's to within {largest:.1e}.")


def as_model_inputs(
    model: Any, features: Mapping[str, Any], names: Iterable[str]
) -> dict[str, np.ndarray]:
    """Selects these [rows, length] features. For multiple choice, the rows become one example."""
    new_axes = list(range(model.input_rank - 2))
    return {name: np.expand_dims(features[name], new_axes) for name in names}


@contextlib.contextmanager
def _in_full_precision() -> Iterator[None]:
    """Disables TensorFloat-32, with which newer GPUs round matmuls by more than the tolerance."""
    was_enabled = tf.config.experimental.tensor_float_32_execution_enabled()
    tf.config.experimental.enable_tensor_float_32_execution(False)
    try:
        yield
    finally:
        tf.config.experimental.enable_tensor_float_32_execution(was_enabled)


def _encode(
    task: Task, export: Export, texts: Sequence[str], pairs: Sequence[str] | None
) -> dict[str, np.ndarray]:
    if not task.model.config.takes_pairs:
        pairs = None
    length = min(task.length, MAX_PROBE_TOKENS)
    features, _ = classification.encode(task.tokenizer, texts, pairs, length)
    return as_model_inputs(task.model, features, export.about["inputs"])


def _compare_outputs(task: Task, export: Export, features: Mapping[str, np.ndarray]) -> float:
    """Checks every output on one batch, and returns the largest absolute difference."""
    inputs = {export.about["inputs"][name]: value for name, value in features.items()}
    exported = export.engine(inputs, list(export.about["outputs"]))
    is_real = features["input_mask"] == 1
    largest = 0.0
    for name, output in tensors.compute(task.model, features).items():
        expected, actual = np.asarray(output), np.asarray(exported[name])
        if expected.ndim == 3:  # [batch, length, ...], whose values at padding are arbitrary
            expected, actual = expected[is_real], actual[is_real]
        error = _error(expected, actual, are_logits=name.endswith("logits"))
        if np.isnan(error) or error > TOLERANCE:
            raise UsageError(
                f"The exported model's output {name} differs from the model's by {error:.2g}, so "
                "nothing was written. Install the runtime version that is listed in "
                "requirements-dev.txt, or serve the SavedModel instead."
            )
        largest = max(largest, float(np.abs(expected - actual).max()))
    return largest


def _error(expected: np.ndarray, actual: np.ndarray, are_logits: bool) -> float:
    """Returns the difference between two outputs, on the scale of TOLERANCE."""
    scale = np.abs(expected[expected > -9999]).max(initial=1)  # ignores masked logits
    errors = [np.abs(expected - actual).max() / scale / 10]
    if are_logits:
        errors.append(np.abs(tf.nn.softmax(expected) - tf.nn.softmax(actual)).max())
    return float(np.max(errors))


def _compare_from_text(task: Task, export: Export) -> None:
    """Compares the runtime's tokenizing and decoding with the task's, which a SavedModel uses."""
    reference = formats.with_steps_of(task, export, BATCH_SIZE)
    runtime = heads.predictor_of(export, BATCH_SIZE)
    texts = [*PROBES, f"{PROBES[1]} [MASK] {unicodedata.normalize('NFD', PROBES[2])} " * 40]
    inputs = {
        name: texts if rank == 1 else [PROBES] * len(texts)
        for name, rank in runtime.served["serving_default"].ranks.items()
    }
    expected_rows = reference.served["serving_default"].call(**inputs)
    actual_rows = runtime.served["serving_default"].call(**inputs)
    for expected, actual in zip(expected_rows, actual_rows, strict=True):
        if not _are_close(reference.result_of(expected), runtime.result_of(actual)):
            raise UsageError(
                "From text, the export gives different results than the model, so nothing was "
                "written. Serve the SavedModel instead."
            )


def _are_close(a: Any, b: Any) -> bool:
    """Compares two nested results: floats within the tolerance, and everything else exactly."""
    if dataclasses.is_dataclass(a):
        return _are_close(vars(a), vars(b))
    if isinstance(a, dict):
        return a.keys() == b.keys() and all(_are_close(a[name], b[name]) for name in a)
    if isinstance(a, list):
        return len(a) == len(b) and all(map(_are_close, a, b))
    if isinstance(a, float | np.ndarray):
        return bool(np.allclose(a, b, rtol=TOLERANCE, atol=TOLERANCE))
    return bool(a == b)
