"""What a trained classifier learns from held-out rows: a temperature, and then thresholds."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ...data.features.classification import cutoffs
from ...display.reporting import log
from ...errors import UsageError, flag
from ...options import ClassifierOptions
from ...runtime.classifying import NOVEL
from ...training import Trained, overlap
from . import calibration, label_kinds
from .label_kinds import LabelKind
from .predictions import Labels

FEWEST_ROWS = 10  # to which `auto` fits a temperature


def require_suited(options: ClassifierOptions, kind: LabelKind) -> None:
    """Refuses the flags that would do nothing for this kind of label."""
    if kind.is_score and (options.calibrate or options.class_weights == "balanced"):
        name = "calibrate" if options.calibrate else "class_weights"
        raise UsageError(f"{flag(name)} is for classes, and these labels are scores. Leave it out.")
    is_multi_label = kind.problem_type == label_kinds.SET.problem_type
    if not is_multi_label and (options.threshold or options.tune_thresholds):
        name = "threshold" if options.threshold else "tune_thresholds"
        raise UsageError(f"{flag(name)} is for rows with several labels. Leave it out.")
    if options.min_precision and kind.problem_type != label_kinds.CLASS.problem_type:
        raise UsageError(f"{flag('min_precision')} is for rows with one class each. Leave it out.")
    if options.long_texts != "windows" and (
        unused := options.given & {"max_windows", "window_pooling"}
    ):
        raise UsageError(f"{flag(min(unused))} needs {flag('long_texts', 'windows')}. Add that.")


def fit(
    trained: Trained[ClassifierOptions],
    dev: Labels | None,
    out_of_fold: Labels | None,
    exported_settings: Mapping[str, Any],
) -> float:
    """Fits the temperature and the thresholds, to the out-of-fold predictions if there are any.

    It changes the model in memory and its settings, but no checkpoint. Returns the temperature.
    """
    options, rows = trained.options, out_of_fold or dev
    is_automatic = _calibrates_automatically(trained)
    if not (options.fits_on_dev or is_automatic):
        return 1.0
    unseen = _unseen_rows(trained, rows, is_out_of_fold=bool(out_of_fold))
    temperature = None
    if is_automatic:
        temperature = _automatic_temperature(rows, unseen, exported_settings.get("temperature"))
    elif rows and options.calibrate:
        temperature = _temperature(rows)
        if thresholds := trained.bundle.settings.get("thresholds"):  # the same rows must pass them
            trained.remember(
                thresholds=calibration.probabilities(cutoffs(thresholds) / temperature)
            )
    if temperature:
        calibration.apply(trained.bundle.model, temperature)
        trained.remember(temperature=temperature * trained.bundle.settings.get("temperature", 1))
    if rows:
        _fit_thresholds(trained, rows, unseen, temperature or 1.0)
    return temperature or 1.0


def _calibrates_automatically(trained: Trained[ClassifierOptions]) -> bool:
    options, bundle = trained.options, trained.bundle
    has_classes = bundle.model.problem_type != "regression" or "classes" in bundle.settings
    is_declined = options.calibrate is False
    return options.recipe == "auto" and bool(options.do_train) and has_classes and not is_declined


def _unseen_rows(
    trained: Trained[ClassifierOptions], rows: Labels | None, is_out_of_fold: bool
) -> np.ndarray:
    """Whether each row is new to the model that predicted it, and to the starting checkpoint."""
    if not rows:
        return np.zeros(0, bool)
    of_checkpoint = overlap.trained_rows(None, trained.options.init_checkpoint)
    of_this_run = None if is_out_of_fold else trained.bundle.trained_rows
    return overlap.are_unseen(rows.data, of_checkpoint, of_this_run)


def _automatic_temperature(
    rows: Labels | None, unseen: np.ndarray, exported: float | None
) -> float | None:
    """A rerun that has no rows to fit it to keeps the temperature that it `exported` before."""
    if rows and unseen.sum() >= FEWEST_ROWS:
        temperature = calibration.smoothed_temperature(rows.gold[unseen], rows.logits[unseen])
        log.info(f"The temperature is {temperature:.3f}, fitted to {unseen.sum():,} held-out rows.")
        return temperature
    if not exported:
        log.info(
            f"The probabilities are not calibrated: that takes {FEWEST_ROWS} rows that are scored "
            "and not trained on."
        )
    return exported


def _fit_thresholds(
    trained: Trained[ClassifierOptions], rows: Labels, unseen: np.ndarray, temperature: float
) -> None:
    if trained.options.tune_thresholds:
        thresholds = calibration.thresholds(rows.gold, rows.logits / temperature)
        trained.remember(thresholds=thresholds)
        log.info(
            f"The thresholds lie from {min(thresholds):.3f} to {max(thresholds):.3f}. They were "
            "chosen on the dev set, so its scores are optimistic."
        )
    if precision := trained.options.min_precision or trained.bundle.settings.get("min_precision"):
        threshold = _sure_above(rows, unseen, temperature, precision)
        trained.remember(min_precision=precision, sure_above=threshold)


def _sure_above(dev: Labels, unseen: np.ndarray, temperature: float, precision: float) -> float:
    if dev.novelty is not None:  # a novel row is not answered, whatever the threshold
        unseen = unseen & (dev.novelty <= NOVEL)
    confidence = np.max(dev.kind.values(dev.logits / temperature), 1)[unseen]
    is_right = (dev.logits.argmax(1) == dev.gold)[unseen]
    threshold = calibration.sure_above(confidence, is_right, precision) if unseen.any() else None
    if threshold is None:
        log.warning(
            f"The {len(confidence):,} dev rows that were not trained on show no threshold over "
            f"which {precision:.1%} of the answers are right, so none is sure. That takes at least "
            f"{calibration.fewest_rows(precision):,} right answers. Lower {flag('min_precision')}, "
            "or give more rows."
        )
        return 1.0
    log.info(
        f"An answer is sure if its probability is over {threshold:.4f}"
        + ("." if dev.novelty is None else f", and its novelty is not over {NOVEL}.")
    )
    return threshold


def _temperature(dev: Labels) -> float:
    how, before = dev.kind.supervision, dev.scores()
    temperature = calibration.temperature(
        lambda t: float(np.mean(how.losses(dev.logits / t, dev.gold)))
    )
    limit = calibration.MOST_TEMPERATURE
    is_at_a_limit = not 1.01 / limit < temperature < 0.99 * limit
    if before["accuracy"] == 1 or is_at_a_limit:
        log.warning(
            "No temperature fits the dev set: the model is right on all of it, or no better than "
            f"chance. The probabilities stay as they are. Give a larger {flag('eval_file')}."
        )
        return 1.0
    after = how.scores(dev.gold, dev.logits / temperature)["calibration_error"]
    log.info(
        f"The temperature is {temperature:.3f}. On the dev set, to which it was fitted, the "
        f"calibration error goes from {before['calibration_error']:.4f} to {after:.4f}."
    )
    return temperature
