"""A classifier's options beyond the paper's. With none of them it is the classifier of §4.1."""

import dataclasses

from ..errors import UsageError, flag
from .fields import option
from .shared import ColumnsOptions, FineTuningOptions, LabelOptions, TeacherOptions


@dataclasses.dataclass
class ClassifierOptions(FineTuningOptions, ColumnsOptions, LabelOptions, TeacherOptions):
    multi_label: bool | None = option(
        None,
        "A row has any number of labels. Default: if it has lists of them, a --label_separator, or "
        "several --label_column names.",
    )
    label_separator: str | None = option(
        None, "What stands between the labels in one cell.", free=True, remembered=True
    )
    holdout_method: str | None = option(
        None,
        "Hold out a tenth of each class, and no text that is trained on; or of the pairs' first "
        "texts; or any tenth. Default: one of the first two, or what the folder's run did.",
        choices=("stratified", "by_query", "random"),
        free=True,
    )
    long_texts: str = option(
        "head",
        "What to read of a text that does not fit --max_seq_length.",
        choices=("head", "head_and_tail", "windows"),
        required=True,
        remembered=True,
    )
    max_windows: int = option(
        64, "Of one text. They are spread over a longer one.", least=2, most=2**12, remembered=True
    )
    window_pooling: str | None = option(
        None,
        "Of the windows' logits. Default: max, or mean for scores.",
        choices=("max", "mean"),
        remembered=True,
    )
    class_weights: str | None = option(
        None, "Give every class the same weight in the loss.", choices=("balanced",)
    )
    threshold: float | None = option(
        None,
        "Of several labels a row, give those whose probability is over this. Default: 0.5, or as "
        "the recipe chooses.",
        above=0,
        below=1,
    )
    calibrate: bool = option(
        False, "Fit a temperature on the dev set, and fold it into the head.", free=True
    )
    tune_thresholds: bool = option(
        False, "Of several labels a row, give each the threshold of its best dev F1.", free=True
    )
    min_precision: float | None = option(
        None,
        "Mark an answer as sure where, on the dev set, at least this share of such are right.",
        above=0,
        below=1,
        free=True,
    )

    def __post_init__(self) -> None:
        for name in ("holdout_method", "long_texts", "window_pooling", "class_weights"):
            setattr(self, name, (getattr(self, name) or "").lower().replace("-", "_"))
        super().__post_init__()
        if self.fits_on_dev and not (self.do_train or self.is_temporary):
            # They change the model, so its scores and its export must change together.
            for name in {"do_eval", "do_export"} - self.given:
                setattr(self, name, True)
        if self.label_separator and self.multi_label is False:
            raise UsageError(
                f"{flag('label_separator')} contradicts {flag('multi_label', False)}. Leave one "
                "out."
            )
        if self.class_weights and not self.do_train:
            raise UsageError(f"{flag('class_weights')} is for training. Leave it out.")

    @property
    def fits_on_dev(self) -> bool:
        return bool(self.calibrate or self.tune_thresholds or self.min_precision)

    @property
    def needs_dev(self) -> bool:
        return super().needs_dev or self.fits_on_dev
