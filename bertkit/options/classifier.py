"""The options of run_classifier.py. Under --recipe=paper, their defaults give the model of §4.1."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from ..errors import UsageError, flag
from .devices import DeviceOptions
from .fields import Inherit, data_option, option
from .fine_tuning import LabelOptions, TeacherOptions

ROW_FACT_COLUMNS = ("group_column", "time_column", "weight_column")


@dataclasses.dataclass
class ClassifierOptions(LabelOptions, TeacherOptions):
    task_name: str | None = data_option(
        None,
        "A GLUE task (CoLA, SST-2, MRPC, STS-B, QQP, MNLI, QNLI, RTE or WNLI) or XNLI. Leave it "
        "out for your own data.",
    )
    xnli_language: str = option("zh", "XNLI only: the language to train and evaluate on.")

    text_column: str | None = option(
        None,
        "The name of the text column, or the comma-separated names of several columns to "
        "concatenate. Default: a common name, such as text.",
        remembered=True,
    )
    text_pair_column: str | None = option(
        None, "For text pairs, the name of the second text's column.", remembered=True
    )
    label_column: str | None = option(
        None,
        "The name of the label column, or the comma-separated names of one 0/1 column per label. "
        "Default: a common name, such as label.",
        remembered=True,
    )
    group_column: str | None = data_option(
        None,
        "The column of each row's group, such as a customer ID. A group is never split between "
        "training and held-out rows.",
        remembered=True,
    )
    time_column: str | None = data_option(
        None,
        "The column of each row's time, as a number or an ISO date. The latest rows are held out.",
        remembered=True,
    )
    weight_column: str | None = data_option(None, "The column of each row's sample weight.")

    classes: str | None = option(
        None,
        "The names of the classes: comma-separated, or a file that may also describe each. With no "
        "training set, the model learns from these and from --unlabelled_file. In Python, a list "
        "of names or a dict of descriptions.",
        free=True,
    )
    learn_class_names: bool | None = option(
        None,
        "Use each class's name and description as training rows. Default: true with --recipe=auto, "
        "for few rows or with --classes.",
        inherit=Inherit.NEVER,
    )
    labelling_checkpoint: str | None = option(
        None,
        "A second embedding model, which helps to label --unlabelled_file and is not trained. "
        "Default: MPNet for English, unless you give --init_checkpoint. Empty for none.",
        inherit=Inherit.NEVER,
        path="model",
    )
    regression: bool | None = option(
        None, "Treat the labels as numeric scores. Default: true if the labels have decimals."
    )
    multi_label: bool | None = option(
        None,
        "Whether a row can have several labels. Default: true if the labels are lists, or with "
        "--label_separator or several --label_column names.",
    )
    label_separator: str | None = data_option(
        None,
        "Multi-label only: the separator between the labels in one cell.",
        free=True,
        remembered=True,
    )
    literal_labels: bool = data_option(
        False,
        "Read every label as a class name, including ambiguous ones such as `food#price`, `0,1` "
        "and `-`.",
        free=True,
        remembered=True,
    )
    decimal_mark: str | None = data_option(
        None,
        "The decimal separator of numeric labels. The other character is read as the thousands "
        "separator. Default: detected.",
        choices=("point", "comma"),
        free=True,
        remembered=True,
    )
    positive_label: str | None = option(
        None,
        "Binary classification only: the class that f1, precision and recall refer to. Default: "
        "the second class if the data defines an order. Otherwise the class named 1, true, yes, "
        "pos or positive, or else the rarer class.",
        free=True,
        remembered=True,
    )
    holdout_method: str | None = option(
        None,
        "How to hold out a tenth of the rows when there is no dev file: stratified by class, "
        "by_query (by the first text of a pair), or the latest by --time_column. Default: chosen "
        "from the data.",
        choices=("stratified", "by_query", "latest"),
        free=True,
    )

    max_seq_length: int = option(
        128, DeviceOptions.about()["max_seq_length"].help, least=5, remembered=True, auto=True
    )
    long_texts: str = option(
        "head",
        "How to read a text that is longer than --max_seq_length: its start, its start and end, "
        "or all of it in sliding windows.",
        choices=("head", "head_and_tail", "windows"),
        required=True,
        remembered=True,
        auto=True,
    )
    max_windows: int = option(
        64,
        "The maximum number of windows per text. If a text needs more, this many are spread "
        "evenly over it.",
        least=2,
        most=2**12,
        remembered=True,
    )
    window_pooling: str | None = option(
        None,
        "How to combine the logits of a text's windows. Default: mean for regression and for a "
        "new head under --recipe=auto, and otherwise max.",
        choices=("max", "mean"),
        remembered=True,
    )
    class_weights: str | None = option(
        None,
        "For imbalanced data: balanced gives every class the same total weight in the loss. "
        "Default: chosen by --recipe=auto, or none with --recipe=paper.",
        choices=("balanced", "none"),
        kept_on_rerun=True,
    )

    threshold: float | None = option(
        None,
        "Multi-label only: the probability above which a label is predicted. Default: 0.3 with "
        "--recipe=auto, or 0.5 with --recipe=paper.",
        above=0,
        below=1,
    )
    tune_thresholds: bool = option(
        False,
        "Multi-label only: give each label the threshold with the best dev F1.",
        free=True,
        inherit=Inherit.WITH_DEV_SET,
    )
    calibrate: bool | None = option(
        None,
        "Calibrate the probabilities by temperature scaling on the dev set. Default: true with "
        "--recipe=auto.",
        free=True,
        inherit=Inherit.WITH_DEV_SET,
    )
    min_precision: float | None = option(
        None,
        "Mark a prediction as sure (is_sure) above a probability threshold. The threshold is "
        "chosen on held-out rows so that, with 90% confidence, at least this fraction of the sure "
        "predictions is correct.",
        above=0,
        below=1,
        free=True,
        inherit=Inherit.WITH_DEV_SET,
    )

    def __post_init__(self) -> None:
        for name in ("holdout_method", "long_texts", "window_pooling", "class_weights"):
            setattr(self, name, (getattr(self, name) or "").lower().replace("-", "_"))
        super().__post_init__()
        if self.fits_on_dev and not (self.do_train or self.in_memory):
            # Fitting changes the model, so its scores and its export must change with it.
            for name in {"do_eval", "do_export"} - self.given:
                setattr(self, name, True)
        self.require_training_for("class_weights", "weight_column", "classes", "learn_class_names")
        self._require_no_contradiction()

    def require_trainable(self, replicas: int) -> None:
        super().require_trainable(replicas)
        self._require_no_contradiction()

    @property
    def can_self_train(self) -> bool:
        return True

    def _require_no_contradiction(self) -> None:
        for name in ("task_name", "regression", "label_names_file"):
            if self.classes and getattr(self, name):
                raise UsageError(
                    f"{flag('classes')} does not work with {flag(name)}. Leave one out."
                )
        if self.labelling_checkpoint and (self.teacher or not self.unlabelled_file):
            raise UsageError(
                f"{flag('labelling_checkpoint')} needs {flag('unlabelled_file')}, and no teacher. "
                "Leave it out."
            )
        if self.has_only_classes:
            self._require_no_use_of_rows()
        if self.label_separator and self.multi_label is False:
            raise UsageError(
                f"{flag('label_separator')} contradicts {flag('multi_label', False)}. Leave one "
                "out."
            )
        if self.holdout_method == "latest" and self.do_train and not self.time_column:
            raise UsageError(
                f"{flag('holdout_method', 'latest')} needs {flag('time_column')}. Add that."
            )
        if self.time_column and "holdout_method" in self.given and self.holdout_method != "latest":
            raise UsageError(
                f"{flag('time_column')} does not work with {flag('holdout_method')}. Leave one out."
            )

    def _require_no_use_of_rows(self) -> None:
        of_train = (
            *ROW_FACT_COLUMNS,
            "holdout_method",
            "multi_label",
            "label_separator",
            "learn_class_names",
        )
        of_dev = ("keep_best", "best_by", "patience", "eval_steps", "calibrate", "min_precision")
        for names, source in ((of_train, "train_file"), (of_dev, "eval_file")):
            given = [name for name in names if name in self.given and getattr(self, name)]
            if given and not getattr(self, source):
                raise UsageError(
                    f"{flag(given[0])} needs labelled rows. Give {flag(source)}, or leave it out."
                )

    @property
    def has_only_classes(self) -> bool:
        """Whether the run trains with no labelled rows."""
        return bool(self.classes and self.do_train and not (self.train_file or self.data_dir))

    @property
    def fits_on_dev(self) -> bool:
        """Whether the user asked for a temperature or thresholds, which need held-out rows."""
        return bool(self.calibrate or self.tune_thresholds or self.min_precision)

    @property
    def needs_dev(self) -> bool:
        return super().needs_dev or self.fits_on_dev

    @property
    def is_papers_task(self) -> bool:
        return bool(self.task_name)

    @property
    def names_training_data(self) -> bool:
        return super().names_training_data or bool(self.task_name or self.classes)

    def implied_by_export(self, settings: Mapping[str, Any]) -> dict[str, Any]:
        untuned_values = 1 if self.threshold else 0  # --threshold gives all labels the same one
        was_asked_to_calibrate = "temperature" in settings and self.recipe != "auto"
        return {
            "tune_thresholds": len(set(settings.get("thresholds", ()))) > untuned_values,
            "min_precision": settings.get("min_precision"),
            "calibrate": was_asked_to_calibrate or None,
        }
