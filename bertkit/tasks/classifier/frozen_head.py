"""A head that is fitted to the frozen encoder's mean vectors, for fine-tuning to start from.

A random head sends noise back through the encoder, and a few rows cannot undo that.
"""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import scipy.optimize
import scipy.special
import threadpoolctl

from ...modeling.activations import ACTIVATIONS
from ...modeling.layers import Dropout
from ...options import ClassifierOptions
from ...training import Arrays, Built

C = 30.0  # the inverse of the L2 penalty, for centred vectors of length 1
ADDED_C = 3.0  # for a kept head's new labels, which with a weaker penalty take absent labels' rows
SPREAD = 0.5  # of what goes into the pooler's tanh, which is then nearly a straight line
# A fitted head is already sure of its rows' classes, which would leave the encoder little to learn.
# So training starts from logits that are this much smaller. Calibration scales them back.
SOFTENING = 0.3
Line = tuple[np.ndarray, np.ndarray]  # a kernel and a bias


@dataclasses.dataclass
class FrozenHead:
    """Logistic regression for a class or for each label of a set, and ridge for a score."""

    vectors: np.ndarray  # [rows, hidden]
    gold: np.ndarray
    size: int  # the number of logits
    weights: np.ndarray  # [rows]

    def fit(self, rows: Any = slice(None)) -> Line:
        x, gold, weights = self.vectors[rows], self.gold[rows], self.weights[rows]
        if gold.dtype.kind != "f":
            return _fitted(x, gold, self.size, weights)
        mean, deviation = gold.mean(), gold.std() or 1
        kernel, bias = _fitted(x, (gold - mean) / deviation, self.size, weights)
        return kernel * deviation, bias * deviation + mean

    def with_rows(self, vectors: np.ndarray, gold: np.ndarray, weights: np.ndarray) -> "FrozenHead":
        pairs = (self.vectors, vectors), (self.gold, gold), (self.weights, weights)
        vectors, gold, weights = map(np.concatenate, pairs)
        return FrozenHead(vectors, gold, self.size, weights)

    def logits(self, line: Line, rows: Any = slice(None)) -> np.ndarray:
        return np.asarray(self.vectors[rows] @ line[0] + line[1], np.float32)

    def start_from(self, line: Line, model: Any) -> None:
        """Sets the model's last layer."""
        factor = SOFTENING if _are_classes(self.gold) else 1
        model.classifier.set_weights([factor * weight for weight in line])

    def out_of_fold(self, folds: np.ndarray) -> np.ndarray:
        """Returns each row's logits from a head that was fitted to the other folds."""
        logits = np.zeros((len(folds), self.size), np.float32)
        for is_left_out in (folds == fold for fold in np.unique(folds)):
            logits[is_left_out] = self.logits(self.fit(~is_left_out), is_left_out)
        return logits


def head_inputs(built: Built[ClassifierOptions], rows: np.ndarray) -> np.ndarray:
    """Sets the pooler, and returns the input of the model's last layer for these training rows."""

    def means(batch: Any, real_tokens: Any) -> dict[str, Any]:
        return {"vectors": built.model.mean(batch, dropout=Dropout(None), real_tokens=real_tokens)}

    return _through_pooler(built.model, _vectors(built, rows, means))


def current_head_inputs(built: Built[ClassifierOptions], rows: np.ndarray) -> np.ndarray:
    """Returns the last layer's input for these training rows, and changes no weight."""
    return _vectors(built, rows, built.model.vectors)


def fit_added_labels(
    built: Built[ClassifierOptions],
    gold: np.ndarray,
    weights: np.ndarray,
    known: int,
    absent: Sequence[int],
) -> None:
    """Fits a kept head's weights for the labels after the `known` ones, which stay fixed."""
    layer = built.model.classifier
    kernel, bias = layer.get_weights()
    x = current_head_inputs(built, np.arange(len(gold)))
    if absent and _are_classes(gold):  # whose texts a new class would otherwise take
        old = x[gold < known] if np.any(gold < known) else x
        classes = np.resize(absent, max(len(old), len(absent)))
        stand_ins = _mirrored(np.resize(old, (len(classes), x.shape[1])), classes, kernel, bias)
        x, gold = np.concatenate([x, stand_ins]), np.concatenate([gold, classes])
        weights = np.pad(weights, (0, len(classes)), constant_values=1)
    change = _fitted(x, gold, len(bias), weights, x @ kernel + bias, known, ADDED_C)
    layer.set_weights([kernel + change[0], bias + change[1]])


def _mirrored(
    x: np.ndarray, classes: np.ndarray, kernel: np.ndarray, bias: np.ndarray
) -> np.ndarray:
    """Invents vectors for `classes`: each row of `x`, mirrored across the decision boundary."""
    logits, rows = x @ kernel + bias, np.arange(len(x))
    best = logits.argmax(1)
    normals = (kernel[:, classes] - kernel[:, best]).T  # [rows, hidden]
    gaps = logits[rows, best] - logits[rows, classes]
    return x + 2 * (gaps / np.maximum(np.square(normals).sum(1), 1e-12))[:, None] * normals


def _through_pooler(model: Any, means: np.ndarray) -> np.ndarray:
    """Sets the pooling layer to only centre and scale, if it has a bias, and returns its output."""
    layer, activation = model.pooling_layer()
    if not layer.use_bias:
        return np.asarray(model.read_out(means), np.float32)
    scale = SPREAD / max(float(np.sqrt(means.var(0).mean())), 1e-6)
    # ReLU and GELU pass only what is above 0.
    shift = (0 if activation == "tanh" else 3 * SPREAD) - scale * means.mean(0)
    layer.set_weights([scale * np.eye(len(shift), dtype=np.float32), shift])
    return np.asarray(ACTIVATIONS[activation](scale * means + shift))


def _are_classes(gold: np.ndarray) -> bool:
    return gold.ndim == 1 and gold.dtype.kind != "f"


def _vectors(
    built: Built[ClassifierOptions], rows: np.ndarray, method: Callable[..., Any]
) -> np.ndarray:
    """Applies a method of the model to training rows. A text gets the mean over its windows."""
    assert isinstance(built.examples, Arrays)
    inputs, counts = built.examples.model_rows(rows)
    vectors = built.predict(inputs, built.options.eval_batch_size, method=method)["vectors"]
    totals = np.add.reduceat(vectors.astype(np.float32), np.cumsum(counts) - counts)
    return totals / counts[:, None].astype(np.float32)


@functools.cache
def _thread_pools() -> threadpoolctl.ThreadpoolController:
    return threadpoolctl.ThreadpoolController()


def _fitted(
    x: np.ndarray,
    gold: np.ndarray,
    size: int,
    row_weights: np.ndarray,
    offsets: Any = 0,
    fixed: int = 0,
    c: float = C,
) -> Line:
    """The `offsets` are added to the logits, and the first `fixed` columns stay 0."""
    centre = x.mean(0)
    length = max(float(np.linalg.norm(x - centre, axis=1).mean()), 1e-6)
    inputs = np.column_stack([(x - centre) / length, np.ones(len(x))]).astype(np.float32)
    is_class, is_score = _are_classes(gold), gold.dtype.kind == "f"
    targets = np.eye(size, dtype=np.float32)[gold] if is_class else gold.reshape(len(x), -1)
    # A score's squared error is not bounded as a probability's is, and needs the usual penalty.
    penalties = np.append(np.full(x.shape[1], 1 if is_score else 1 / c), 1e-4)

    def loss(flat: np.ndarray) -> tuple[float, np.ndarray]:
        weights = flat.reshape(-1, size)
        z = inputs @ weights.astype(np.float32) + offsets  # [rows, size]
        if is_class:
            total, values = scipy.special.logsumexp(z, 1), scipy.special.softmax(z, 1)
        elif is_score:
            total, values = z[:, 0] ** 2 / 2, z
        else:
            total, values = np.logaddexp(0, z).sum(1), scipy.special.expit(z)
        value = np.sum(row_weights * (total - (z * targets).sum(1)), dtype=float)
        errors = (row_weights[:, None] * (values - targets)).astype(np.float32)
        errors[:, :fixed] = 0
        pull = penalties[:, None] * weights
        return value + np.sum(pull * weights) / 2, (inputs.T @ errors + pull).ravel()

    start, most = np.zeros(inputs.shape[1] * size), {"maxiter": 100, "ftol": 1e-6}
    # These products are small, and on a busy machine BLAS's threads only wait for each other.
    with _thread_pools().limit(limits=1, user_api="blas"):
        optimum = scipy.optimize.minimize(loss, start, jac=True, method="L-BFGS-B", options=most).x
    weights = optimum.reshape(-1, size).astype(np.float32)
    return weights[:-1] / length, weights[-1] - centre @ weights[:-1] / length
