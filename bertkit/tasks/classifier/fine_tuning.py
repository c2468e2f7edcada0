"""The steps around the trainer that give a classifier its starting head and its final weights.

Under the paper's recipe this only trains. Under `auto` it may also:

1. freeze the lower layers, and compute their output once;
2. fit the head to the frozen model, or give it the scale of the scores;
3. cross-validate that same recipe, if no rows are held out;
4. go back to the frozen model if training made it clearly worse.
"""

import dataclasses
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ...data.features import long_texts
from ...data.readers.labelled import Labelled
from ...display.reporting import log
from ...modeling.encoder import FROZEN_OUTPUT
from ...modeling.layers import Dropout
from ...training import Arrays, Built, Trained, overlap, steps
from ...training.loop import Trainer
from . import cross_validation, decisions, frozen_head, label_kinds
from .frozen_head import FrozenHead
from .label_kinds import LabelKind
from .predictions import Labels
from .reading import Data
from .task import Classifier

MAX_CACHE_BYTES = 2**30
MAX_HEAD_ROWS = 5000  # to fit the head on. More would not give a better start.
MAX_COMPARED_ROWS = 512  # on which the trained model is compared with the frozen one
CLEAR_LEAD = 1.5  # standard errors
BOOTSTRAP_SAMPLES = 100
HEAD_WEIGHTS = ("classifier.weight", "classifier.bias")


class FineTuned(NamedTuple):
    trained: Trained
    out_of_fold: Labels | None = None  # of the model that is delivered


def run(
    built: Built,
    task: Classifier,
    data: Data,
    loss: Any,
    predict: Callable[[str], Labels],
    best_by: str,
) -> FineTuned:
    """`loss` is the script's, and `predict` gives the model's predictions for a split."""
    options: Any = built.options
    if built.examples is None:
        return FineTuned(built.train(None))
    if options.frozen_layers:
        built.model.encoder.freeze_lower_layers(options.frozen_layers)
        built.examples = _with_frozen_output(built)

    kind, units = _adapt(built, task, data) if options.recipe == "auto" else (data.kind, {})
    pooling = options.window_pooling if task.has_windows else None
    how = {"pooling": pooling, "temperature": options.teacher_temperature}
    train = partial(
        built.fine_tune,
        partial(loss, kind=kind, untaught=data.untaught, **how),
        (lambda: predict("dev").scores()) if "dev" in data.splits else None,
        best_by,
        partial(long_texts.as_rows, drop_empty=not options.static_shapes) if pooling else dict,
        units=units,
    )
    return _from_frozen_head(built, task, data, train) if data.fits_head else FineTuned(train())


def _adapt(built: Built, task: Classifier, data: Data) -> tuple[LabelKind, dict[str, float]]:
    """Prepares a head that is new or kept. Returns the kind to train by, and the weights' units."""
    options: Any = built.options
    kind, gold = data.kind, data.gold("train")
    if kind is label_kinds.SCORE:
        deviation = _scale_head(built, gold)
        return label_kinds.standardized(deviation), dict.fromkeys(HEAD_WEIGHTS, deviation)
    if data.has_added_labels:
        weights = _weights(built, data)
        frozen_head.fit_added_labels(built, gold, weights, data.known_labels, data.untaught)
    if data.untaught and not options.teacher:
        built.examples = _with_start_logits(built, task, data)
    if options.class_weights == "balanced" and gold.ndim == 1:
        kind = label_kinds.with_margins(kind, np.bincount(gold, minlength=len(data.labels)))
    return kind, {}


def _with_frozen_output(built: Built) -> Any:
    """The examples with the frozen layers' output, where that is worth its memory."""
    examples: Any = built.examples
    encoder, length = built.model.encoder, examples.shapes["input_ids"][-1]
    size = 4 * examples.count * length * encoder.config.hidden_size
    if type(examples) is not Arrays or built.devices.kind != "CPU" or size > MAX_CACHE_BYTES:
        return examples

    def forward(batch: Any, real_tokens: Any) -> dict[str, Any]:
        outputs = encoder(batch, dropout=Dropout(None), real_tokens=real_tokens, all_layers=True)
        return {FROZEN_OUTPUT: outputs["hidden_states"][encoder.frozen_layers]}

    predict = steps.make_predict(forward, built.devices.strategy, built.options)
    return examples.with_features(predict(examples, built.options.eval_batch_size))


def _scale_head(built: Built, gold: np.ndarray) -> float:
    """Makes a new head give scores of the training set's size. Returns their deviation."""
    layer = built.model.classifier
    mean, deviation = float(gold.mean(dtype=np.float64)), float(gold.std(dtype=np.float64)) or 1.0
    if not built.checkpoint or "classifier" in built.model.foreign_heads(built.checkpoint):
        kernel, bias = layer.get_weights()
        layer.set_weights([kernel * deviation, bias * deviation + mean])
    return deviation


def _with_start_logits(built: Built, task: Classifier, data: Data) -> Any:
    """The examples with the starting model's logits."""
    examples: Any = built.examples
    log.info("Training stays close to the starting model's outputs, to keep the absent labels.")
    logits = _training_logits(built, task, data, np.arange(examples.count))
    return examples.with_features({"start_logits": logits})


def _weights(built: Built, data: Data) -> np.ndarray:
    """Of each labelled training row in the loss."""
    examples: Any = built.examples
    weights = examples.features.get("example_weights", np.ones(examples.count))
    return np.asarray(weights, np.float32)[: len(data.splits["train"])]


def _training_logits(built: Built, task: Classifier, data: Data, rows: np.ndarray) -> np.ndarray:
    examples: Any = built.examples
    if task.has_windows:
        return task.logits(data.splits["train"].where(rows.tolist()), built.runner("dev"))
    return built.predict(examples.subset(rows), built.options.eval_batch_size)["logits"]


def _from_frozen_head(
    built: Built, task: Classifier, data: Data, train: Callable[..., Trained]
) -> FineTuned:
    options: Any = built.options
    model, gold, folds = built.model, data.gold("train"), data.folds
    rows = _sample(len(gold), MAX_HEAD_ROWS if folds is None else len(gold))
    vectors = frozen_head.head_inputs(built, rows)
    head = FrozenHead(vectors, gold[rows], len(model.labels), _weights(built, data)[rows])
    head.start_from(head.fit(), model)
    log.info(f"The head is fitted to the frozen model's mean vectors of {len(rows):,} rows.")

    predict = partial(_training_logits, built, task, data)

    def labelled(rows: np.ndarray, logits: np.ndarray) -> Labels:
        return task.labelled(data.splits["train"].where(rows.tolist()), gold[rows], logits)

    def judge() -> list[Labels]:
        """The model as it is now, on dev rows or else on training rows."""
        if dev := _unseen_dev_rows(built, data):
            return [task.predict(dev, built.runner("dev"), confirm=lambda *_: True)]
        some = _sample(len(gold), MAX_COMPARED_ROWS)
        # A student may rightly follow its teacher against its training labels.
        return [] if options.teacher else [labelled(some, predict(some))]

    frozen = judge()
    frozen_weights = [weight.numpy() for weight in model.trainable_weights]
    fold_logits: list[np.ndarray] = []

    def cross_validate(trainer: Trainer) -> None:
        if folds is not None:
            fold_logits[:] = cross_validation.out_of_fold(built, trainer, head, folds, predict)

    trained = train(before=cross_validate)
    tuned = judge()
    if folds is not None:
        judged = np.flatnonzero(cross_validation.can_judge(gold, folds))
        for results, logits in zip((tuned, frozen), fold_logits, strict=True):
            results.append(labelled(judged, logits[judged]))

    was_undone = decisions.exported_settings(options, built.folder).get("step") == 0
    if was_undone or any(map(is_clearly_worse, tuned, frozen)):
        log.info("Fine-tuning made the model worse, so the frozen model and its head are kept.")
        for weight, value in zip(model.trainable_weights, frozen_weights, strict=True):
            weight.assign(value)
        trained, tuned = dataclasses.replace(trained, bundle=trained.bundle.at(0)), frozen
    if folds is not None and "dev" not in data.splits:
        trained.remember(folds=len(np.unique(folds)))
    return FineTuned(trained, None if folds is None else tuned[-1])


def _unseen_dev_rows(built: Built, data: Data) -> Labelled | None:
    """A sample of them, unless they are so few that the run cross-validates."""
    if data.folds is not None or not (dev := data.splits.get("dev")):
        return None
    unseen = np.flatnonzero(overlap.are_unseen(dev, built.bundle.trained_rows))
    return dev.where(unseen[_sample(len(unseen), MAX_COMPARED_ROWS)].tolist())


def is_clearly_worse(first: Labels, second: Labels) -> bool:
    """By the main score or by macro F1, on the same rows, and beyond the chance of those rows."""
    count, generator = len(first.gold), np.random.default_rng(0)
    score_first, score_second = first.resampler().scores, second.resampler().scores

    def leads(rows: np.ndarray) -> np.ndarray:
        ours, theirs = score_first(rows), score_second(rows)
        return np.array([theirs[n] - ours[n] for n in (first.best_by, "macro_f1") if n in ours])

    if np.all((lead := leads(np.arange(count))) <= 0):
        return False
    samples = [leads(generator.integers(count, size=count)) for _ in range(BOOTSTRAP_SAMPLES)]
    # Few rows that differ have more doubt than their samples show.
    error = np.hypot(np.std(samples, 0), max(1 / count, 0.005))
    return bool(np.any(lead > CLEAR_LEAD * error))


def _sample(count: int, most: int) -> np.ndarray:
    return np.sort(np.random.default_rng(0).permutation(count)[:most])
