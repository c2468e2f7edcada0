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
        "texts; or the latest by --time_column; or any tenth. Default: one of the first three, or "
        "what the folder's run did.",
        choices=("stratified", "by_query", "latest", "random"),
        free=True,
    )
    group_column: str | None = option(
        None,
        "The column of each row's group, such as a customer. Held-out rows and folds then share no "
        "group with the rows that are trained on.",
        remembered=True,
    )
    time_column: str | None = option(
        None,
        "The column of each row's time, as a number or an ISO date. The latest rows are held out.",
        remembered=True,
    )
    weight_column: str | None = option(None, "The column of each row's weight in the loss.")
    positive_label: str | None = option(
        None,
        "Of two classes, the one that f1, precision and recall are for. Default: the second of a "
        "stated order, else 1, true, yes, pos or positive, else the rarer.",
        free=True,
        remembered=True,
    )
    frozen_layers: int | None = option(
        None,
        "Do not train the embeddings or this many lower layers. 0 trains everything. Default: 0, "
        "or as the recipe chooses.",
        least=0,
        kept=True,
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
        None,
        "Whether every class has the same weight in the loss. Default: none, or as the recipe "
        "chooses.",
        choices=("balanced", "none"),
        kept=True,
    )
    threshold: float | None = option(
        None,
        "Of several labels a row, give those whose probability is over this. Default: 0.5, or as "
        "the recipe chooses.",
        above=0,
        below=1,
    )
    calibrate: bool = option(
        False,
        "Fit a temperature on the dev set, and fold it into the head. --recipe=auto does so "
        "unless this is false.",
        free=True,
    )
    tune_thresholds: bool = option(
        False, "Of several labels a row, give each the threshold of its best dev F1.", free=True
    )
    min_precision: float | None = option(
        None,
        "Mark an answer as sure above a probability at which held-out rows show, with 90% "
        "confidence, that this share of the answers is right.",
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
        for name in ("class_weights", "weight_column", "frozen_layers"):
            if self.is_given(name) and not self.do_train:
                raise UsageError(f"{flag(name)} is for training. Leave it out.")
        if self.holdout_method == "latest" and self.do_train and not self.time_column:
            raise UsageError(
                f"{flag('holdout_method', 'latest')} needs {flag('time_column')}. Add that."
            )
        contradictions = {
            ("frozen_layers", "freeze_encoder"): self.frozen_layers and self.freeze_encoder,
            ("frozen_layers", "add_tokens"): self.frozen_layers and self.add_tokens,
            ("time_column", "holdout_method"): self.time_column
            and self.holdout_method not in (None, "latest"),
            ("group_column", "holdout_method"): self.group_column
            and self.holdout_method == "random",
        }
        for first, second in (names for names, is_true in contradictions.items() if is_true):
            raise UsageError(f"{flag(first)} does not work with {flag(second)}. Leave one out.")

    @property
    def fits_on_dev(self) -> bool:
        return bool(self.calibrate or self.tune_thresholds or self.min_precision)

    @property
    def needs_dev(self) -> bool:
        return super().needs_dev or self.fits_on_dev
