"""A head that is fitted to the frozen encoder's mean vectors, for all the weights to train from.

A random head sends noise back through the encoder, and a few rows cannot undo that.
"""

import collections
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import scipy.optimize
import scipy.special

from ...data.readers import repeats
from ...data.readers.labelled import Labelled
from ...errors import flag
from ...modeling.activations import ACTIVATIONS
from ...modeling.layers import Dropout
from ...reporting import log
from ...training import Arrays, Built, steps
from ...training.batches import Groups
from . import calibration

MOST_ROWS = 5000  # to fit on. More would not give a better start.
FOLDS = 5
C = 30.0  # the inverse of the L2 penalty, for centred vectors of length 1
SPREAD = 0.5  # of what goes into the pooler's tanh, which is then nearly a straight line
# A fitted head is already sure of its rows' classes, which would leave the encoder little to learn.
# So training starts from logits that are this much smaller, and `sharpen` ends it.
SOFTENING = 0.3
DOUBT = 0.01  # that is left of a training row's class
SHARPENING_ROWS = 256
Line = tuple[np.ndarray, np.ndarray]  # a kernel and a bias


def fit(built: Built, data: Labelled, gold: Any, *, in_folds: bool) -> Any:
    """Sets the head's weights. `in_folds`, it also gives each row's logits from a head that was
    fitted without it."""
    model: Any = built.model
    count = len(gold) if in_folds else min(len(gold), MOST_ROWS)
    rows = _sample(len(gold), count)
    means, gold = _means(built, rows), gold[rows]
    given = built.examples.features.get("example_weights")  # type: ignore[union-attr]
    weights = np.ones(count, np.float32) if given is None else np.asarray(given)[rows]

    x, size = _through_pooler(model, means), len(model.labels)
    factor = SOFTENING if _are_classes(gold) else 1
    model.classifier.set_weights([factor * own for own in _fitted(x, gold, size, weights)])
    log.info(f"The head is fitted to the frozen model's mean vectors of {count:,} rows.")
    if not in_folds:
        return None
    log.info(
        "With so few rows, all are trained on. The dev scores are of that head alone, by "
        f"{FOLDS}-fold cross-validation. To score the trained model, give {flag('eval_file')}."
    )
    return out_of_fold(x, gold, size, weights, folds_of(data, FOLDS))


def _through_pooler(model: Any, means: np.ndarray) -> np.ndarray:
    """Makes the layer that would pool [CLS] only centre and scale, if it has a bias to do it."""
    layer, activation = model.pooling_layer()
    if not layer.use_bias:
        return np.asarray(model.read_out(means), np.float32)
    scale = SPREAD / max(float(np.sqrt(means.var(0).mean())), 1e-6)
    # ReLU and GELU pass only what is above 0.
    shift = (0 if activation == "tanh" else 3 * SPREAD) - scale * means.mean(0)
    layer.set_weights([scale * np.eye(len(shift), dtype=np.float32), shift])
    return np.asarray(ACTIVATIONS[activation](scale * means + shift))


def out_of_fold(
    x: np.ndarray, gold: np.ndarray, size: int, weights: np.ndarray, folds: np.ndarray
) -> np.ndarray:
    """Each row's logits, from a head that was fitted to the vectors of the other folds."""
    logits = np.zeros((len(x), size), np.float32)
    for is_left_out in (folds == fold for fold in np.unique(folds)):
        kernel, bias = _fitted(x[~is_left_out], gold[~is_left_out], size, weights[~is_left_out])
        logits[is_left_out] = x[is_left_out] @ kernel + bias
    return logits


def sharpen(model: Any, gold: Any, predict: Callable[[list[int]], np.ndarray]) -> None:
    """Scales a trained head, so that it is nearly sure of the training rows that it gets right.

    No label changes. `predict` gives the logits of the training rows of those numbers.
    """
    if not _are_classes(gold):
        return
    rows = _sample(len(gold), SHARPENING_ROWS)
    logits = predict(rows.tolist())
    targets = np.full(logits.shape, DOUBT / logits.shape[1])
    targets[np.arange(len(rows)), gold[rows]] += 1 - DOUBT
    temperature = calibration.temperature(
        lambda t: -np.sum(targets * scipy.special.log_softmax(logits / t, 1))
    )
    calibration.apply(model, temperature)


def _are_classes(gold: np.ndarray) -> bool:
    return gold.ndim == 1 and gold.dtype.kind != "f"


def _sample(count: int, most: int) -> np.ndarray:
    return np.sort(np.random.default_rng(0).permutation(count)[:most])


def _means(built: Built, rows: np.ndarray) -> np.ndarray:
    """A text that is read in windows has the mean of theirs."""
    model: Any = built.model
    examples: Any = built.examples
    is_windowed = isinstance(examples, Groups)
    counts = np.asarray(examples.features["counts"])[rows] if is_windowed else np.ones_like(rows)
    if is_windowed:
        starts = np.asarray(examples.features["starts"])[rows]
        rows = np.concatenate([*map(np.arange, starts, starts + counts)])
    features = (examples.rows if is_windowed else examples).features

    def forward(batch: Any, real_tokens: Any) -> dict[str, Any]:
        return {"mean": model.mean(batch, dropout=Dropout(None), real_tokens=real_tokens)}

    predict = steps.make_predict(forward, built.devices.strategy, built.options)
    chosen = Arrays({name: np.asarray(value)[rows] for name, value in features.items()})
    means = predict(chosen, built.options.eval_batch_size)["mean"].astype(np.float32)
    return np.add.reduceat(means, np.cumsum(counts) - counts) / counts[:, None].astype(np.float32)


def _fitted(x: np.ndarray, gold: np.ndarray, size: int, row_weights: np.ndarray) -> Line:
    """Logistic regression for a class or for each label of a set, and ridge for a score."""
    centre = x.mean(0)
    length = max(float(np.linalg.norm(x - centre, axis=1).mean()), 1e-6)
    inputs = np.column_stack([(x - centre) / length, np.ones(len(x))]).astype(np.float32)
    is_class, is_score = _are_classes(gold), gold.dtype.kind == "f"
    targets = np.eye(size, dtype=np.float32)[gold] if is_class else gold.reshape(len(x), -1)
    # A score's squared error is not bounded as a probability's is, and needs the usual penalty.
    penalties = np.append(np.full(x.shape[1], 1 if is_score else 1 / C), 1e-4)

    def loss(flat: np.ndarray) -> tuple[float, np.ndarray]:
        weights = flat.reshape(-1, size)
        z = inputs @ weights.astype(np.float32)  # [rows, size]
        if is_class:
            total, values = scipy.special.logsumexp(z, 1), scipy.special.softmax(z, 1)
        elif is_score:
            total, values = z[:, 0] ** 2 / 2, z
        else:
            total, values = np.logaddexp(0, z).sum(1), scipy.special.expit(z)
        value = np.sum(row_weights * (total - (z * targets).sum(1)), dtype=float)
        errors = (row_weights[:, None] * (values - targets)).astype(np.float32)
        pull = penalties[:, None] * weights
        return value + np.sum(pull * weights) / 2, (inputs.T @ errors + pull).ravel()

    start, most = np.zeros(inputs.shape[1] * size), {"maxiter": 100, "ftol": 1e-6}
    found = scipy.optimize.minimize(loss, start, jac=True, method="L-BFGS-B", options=most).x
    weights = found.reshape(-1, size).astype(np.float32)
    return weights[:-1] / length, weights[-1] - centre @ weights[:-1] / length


def folds_of(data: Labelled, count: int) -> np.ndarray:
    """Each class is dealt among them in turn. Rows with the same text go together."""
    copies: dict[str, list[int]] = collections.defaultdict(list)
    for row, text in enumerate(data.texts):
        copies[repeats.bare(text)].append(row)
    labels: Sequence[Any] = data.each()
    folds = np.zeros(len(data), np.int32)
    for turn, rows in enumerate(sorted(copies.values(), key=lambda rows: labels[rows[0]])):
        folds[rows] = turn % count
    return folds
