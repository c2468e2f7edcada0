"""What a trained classifier learns from held-out rows: a temperature, and then thresholds."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np

from ...data.features.classification import cutoffs
from ...data.io import files
from ...display.reporting import log
from ...errors import UsageError, flag
from ...training import Plan, Trained, overlap, run_info
from ...training.folder import OutputFolder
from ...training.recipes import Choice
from . import calibration, label_kinds
from .label_kinds import LabelKind
from .predictions import Labels

FEWEST_ROWS = 10  # to which `auto` fits a temperature


def require_suited(options: Any, kind: LabelKind) -> None:
    """Refuses the flags that would do nothing for this kind of label."""
    if kind.is_score:
        given = {
            "calibrate": options.calibrate,
            "class_weights": options.class_weights == "balanced",
        }
        for name in filter(given.get, given):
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


def exported_settings(options: Any, folder: OutputFolder) -> Mapping[str, Any]:
    """Those of the model that this same run has exported before, if it has."""
    is_rerun = options.do_train and not options.overwrite and run_info.read(folder.name)
    if not (is_rerun and options.do_export and folder.has_latest_model):
        return {}
    return dict(files.read_json(folder.path("model", "config.json")).get("bertkit", {}))


def as_exported(plan: Plan[Any]) -> Plan[Any]:
    """A rerun exports its model again, which must not lose what the dev set gave it."""
    options = plan.options
    if not (earlier := exported_settings(options, plan.folder)):
        return plan
    is_tuned = len({*earlier.get("thresholds", ())}) > bool(options.threshold)
    again = {"tune_thresholds": is_tuned, "min_precision": earlier.get("min_precision")}
    again["calibrate"] = "temperature" in earlier and options.recipe != "auto"
    return dataclasses.replace(plan, options=options.filled(again))


def with_threshold(plan: Plan[Any], labels: int) -> Plan[Any]:
    """For rows with several labels. F1 is highest at a threshold of half that F1 (Lipton et al.
    2014), which is never over 0.5."""
    if not plan.options.tune_thresholds:
        plan = plan.chosen({"threshold": Choice(0.3, "since at 0.5 too few labels are given")})
    own = {"thresholds": [plan.options.threshold] * labels} if plan.options.threshold else {}
    return dataclasses.replace(plan, settings={**plan.settings, **own})


def fit(trained: Trained, dev: Labels | None, out_of_fold: Labels | None) -> float:
    """Changes the model in memory, whose checkpoints are all saved by now, and its settings.

    It fits to the out-of-fold predictions if there are any, and returns the temperature.
    """
    options: Any = trained.options
    settings, model = trained.bundle.settings, trained.bundle.model
    is_automatic = options.recipe == "auto" and options.do_train
    is_automatic &= model.problem_type != "regression" or "classes" in settings
    is_automatic &= options.calibrate or not options.is_given("calibrate")
    if not (options.fits_on_dev or is_automatic):
        return 1.0
    rows = out_of_fold or dev
    earlier = overlap.trained_rows(None, options.init_checkpoint)
    seen = [earlier] if out_of_fold else [earlier, trained.bundle.trained_rows]
    unseen = overlap.are_unseen(rows.data, *seen) if rows else np.zeros(0, bool)

    temperature = None
    if is_automatic:
        temperature = _automatic_temperature(trained, rows, unseen)
    elif rows and options.calibrate:
        temperature = _temperature(rows)
        if thresholds := settings.get("thresholds"):  # the same rows must pass them
            trained.remember(
                thresholds=calibration.probabilities(cutoffs(thresholds) / temperature)
            )
    if temperature:
        calibration.apply(model, temperature)
        trained.remember(temperature=temperature * settings.get("temperature", 1))
    temperature = temperature or 1.0

    if rows and options.tune_thresholds:
        thresholds = calibration.thresholds(rows.gold, rows.logits / temperature)
        trained.remember(thresholds=thresholds)
        log.info(
            f"The thresholds lie from {min(thresholds):.3f} to {max(thresholds):.3f}. They were "
            "chosen on the dev set, so its scores are optimistic."
        )
    if rows and (precision := options.min_precision or settings.get("min_precision")):
        threshold = _sure_above(rows, unseen, temperature, precision)
        trained.remember(min_precision=precision, sure_above=threshold)
    return temperature


def _automatic_temperature(
    trained: Trained, rows: Labels | None, unseen: np.ndarray
) -> float | None:
    if rows and unseen.sum() >= FEWEST_ROWS:
        found = calibration.smoothed_temperature(rows.gold[unseen], rows.logits[unseen])
        log.info(f"The temperature is {found:.3f}, fitted to {unseen.sum():,} held-out rows.")
        return found
    if found := exported_settings(trained.options, trained.folder).get("temperature", 0.0):
        return found
    log.info(
        f"The probabilities are not calibrated: that takes {FEWEST_ROWS} rows that are scored and "
        "not trained on."
    )
    return None


def _sure_above(dev: Labels, unseen: np.ndarray, temperature: float, precision: float) -> float:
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
