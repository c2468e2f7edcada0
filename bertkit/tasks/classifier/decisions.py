"""What a trained classifier learns from its dev set: a temperature, and then thresholds."""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np

from ...data.features.classification import cutoffs
from ...data.io import files
from ...errors import UsageError, flag
from ...reporting import log
from ...training import Plan, Trained, overlap, run_info
from ...training.recipes import Choice
from . import calibration, label_kinds
from .label_kinds import LabelKind
from .predictions import Labels


def require_suited(options: Any, kind: LabelKind) -> None:
    """Refuses the flags that would do nothing for this kind of label."""
    if kind.is_score:
        for name in filter(options.is_given, ("calibrate", "class_weights")):
            raise UsageError(
                f"{flag(name)} is for classes, and these labels are scores. Leave it out."
            )
    if kind.problem_type != label_kinds.SET.problem_type:
        for name in (name for name in ("threshold", "tune_thresholds") if getattr(options, name)):
            raise UsageError(f"{flag(name)} is for rows with several labels. Leave it out.")
    if options.min_precision and kind.problem_type != label_kinds.CLASS.problem_type:
        raise UsageError(f"{flag('min_precision')} is for rows with one class each. Leave it out.")
    if options.long_texts != "windows":
        for name in options.given & {"max_windows", "window_pooling"}:
            raise UsageError(f"{flag(name)} needs {flag('long_texts', 'windows')}. Add that.")


def as_exported(plan: Plan[Any]) -> Plan[Any]:
    """A rerun exports its model again, which must not lose what the dev set gave it."""
    options = plan.options
    is_rerun = options.do_train and not options.overwrite and run_info.read(plan.folder.name)
    if not (is_rerun and options.do_export and plan.folder.has_model):
        return plan
    earlier = files.read_json(plan.folder.path("model", "config.json")).get("bertkit", {})
    is_tuned = len({*earlier.get("thresholds", ())}) > bool(options.threshold)
    again = {"calibrate": "temperature" in earlier, "tune_thresholds": is_tuned}
    again["min_precision"] = earlier.get("min_precision")
    return dataclasses.replace(plan, options=options.filled(again))


def with_threshold(plan: Plan[Any], labels: int) -> Plan[Any]:
    """For rows with several labels. F1 is highest at a threshold of half that F1 (Lipton et al.
    2014), which is never over 0.5."""
    if not plan.options.tune_thresholds:
        plan = plan.chosen({"threshold": Choice(0.3, "since at 0.5 too few labels are given")})
    own = {"thresholds": [plan.options.threshold] * labels} if plan.options.threshold else {}
    return dataclasses.replace(plan, settings={**plan.settings, **own})


def fit(trained: Trained, predict_dev: Callable[[], Labels]) -> None:
    """Changes the model in memory, whose checkpoints are all saved by now, and its settings."""
    options: Any = trained.options
    if not options.fits_on_dev:
        return
    dev, thresholds = predict_dev(), trained.bundle.settings.get("thresholds")
    temperature = _temperature(dev) if options.calibrate else 1.0
    calibration.apply(trained.bundle.model, temperature)
    if options.calibrate:
        trained.remember(temperature=temperature * trained.bundle.settings.get("temperature", 1))
    if options.tune_thresholds:
        thresholds = calibration.thresholds(dev.gold, dev.logits / temperature)
        log.info(
            f"The thresholds lie from {min(thresholds):.3f} to {max(thresholds):.3f}. They were "
            "chosen on the dev set, so its scores are optimistic."
        )
    elif thresholds:  # the same rows must pass them
        thresholds = calibration.probabilities(cutoffs(thresholds) / temperature)
    if thresholds:
        trained.remember(thresholds=thresholds)
    if precision := options.min_precision or trained.bundle.settings.get("min_precision"):
        earlier = overlap.trained_rows(None, options.init_checkpoint)
        unseen = overlap.are_unseen(dev.data, trained.bundle.trained_rows, earlier)
        threshold = _sure_above(dev, unseen, temperature, precision)
        trained.remember(min_precision=precision, sure_above=threshold)


def _sure_above(dev: Labels, unseen: np.ndarray, temperature: float, precision: float) -> float:
    confidence = np.max(dev.kind.values(dev.logits / temperature), 1)[unseen]
    is_right = (dev.logits.argmax(1) == dev.gold)[unseen]
    threshold = calibration.sure_above(confidence, is_right, precision) if unseen.any() else None
    if threshold is None:
        log.warning(
            f"The {len(confidence):,} dev rows that were not trained on show no threshold over "
            f"which {precision:.1%} of the answers are right, so none is sure. Lower "
            f"{flag('min_precision')}, or give more rows."
        )
        return 1.0
    log.info(
        f"An answer is sure if its probability is over {threshold:.4f}, as "
        f"{np.mean(confidence > threshold):.1%} of the dev set's are."
    )
    return threshold


def _temperature(dev: Labels) -> float:
    how, before = dev.kind.supervision, dev.scores()
    found = calibration.temperature(lambda t: float(np.mean(how.losses(dev.logits / t, dev.gold))))
    if (
        before["accuracy"] == 1
        or not 1.01 < found * calibration.MOST_TEMPERATURE < 0.99 * calibration.MOST_TEMPERATURE**2
    ):
        log.warning(
            "No temperature fits the dev set: the model is right on all of it, or no better than "
            f"chance. The probabilities stay as they are. Give a larger {flag('eval_file')}."
        )
        return 1.0
    after = how.scores(dev.gold, dev.logits / found)["calibration_error"]
    log.info(
        f"The temperature is {found:.3f}. On the dev set, to which it was fitted, the calibration "
        f"error goes from {before['calibration_error']:.4f} to {after:.4f}."
    )
    return found
