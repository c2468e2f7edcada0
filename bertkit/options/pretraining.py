"""The options of run_pretraining.py."""

import dataclasses

from ..errors import UsageError, flag
from .corpus import ExampleOptions, VocabularyOptions
from .fields import Inherit, data_option, option
from .running import RunOptions

SIZES = ("tiny", "mini", "small", "medium", "base", "large")


@dataclasses.dataclass
class PretrainingOptions(RunOptions, ExampleOptions, VocabularyOptions):
    input_file: str | None = data_option(
        None,
        "The text or TFRecords to train on: comma-separated files, folders or glob patterns.",
        free=True,
        path="training data",
    )
    eval_file: str | None = data_option(
        None,
        "The text or TFRecords to evaluate on. Each source is also scored separately. Default: "
        "documents held out of the text, or the first records of --input_file.",
        free=True,
        path="other data",
    )
    holdout_fraction: float | None = data_option(
        None,
        "The fraction of the text's documents to hold out. Default: 0.05, or a smaller fraction "
        "for a large source.",
        least=0,
        below=1,
        replaced_by=("eval_file",),
    )
    holdout_method: str | None = option(
        None,
        "How a run of an earlier release held documents out.",
        kept_on_rerun=True,
        is_flag=False,
    )
    record_order: str | None = option(
        None,
        "How to shuffle records: in small blocks, or in long streams, which read faster from cloud "
        "storage. Default: streams for large data in a bucket, and otherwise blocks.",
        choices=("blocks", "streams"),
    )

    model_size: str | None = option(
        None, "The size of a new model.", choices=SIZES, inherit=Inherit.NEVER
    )
    architecture: str | None = option(
        None,
        "The architecture of a new model. Default: bert.",
        choices=("bert", "modernbert"),
        inherit=Inherit.NEVER,
    )
    optimizer: str = option(
        "adam",
        "The optimizer. muon applies Muon to the encoder's matrices, and Adam to other weights.",
        choices=("adam", "muon"),
        required=True,
    )
    final_masked_lm_prob: float | None = option(
        None,
        "The fraction of the tokens to predict at the last step. The fraction changes linearly "
        "from --masked_lm_prob.",
        above=0,
        most=1,
    )
    max_predictions_per_seq: int = data_option(
        20,
        "The maximum number of tokens to predict in an example. Default: the value that the "
        "records were created with, or as many as the longest example needs.",
        least=1,
        replaced_by=("max_seq_length", "masked_lm_prob", "final_masked_lm_prob"),
    )

    num_train_steps: int = option(
        100_000, "The number of training steps.", least=1, replaced_by=("train_minutes",)
    )
    train_minutes: float | None = option(
        None,
        "Train for about this many minutes, instead of --num_train_steps. If no model is named, "
        "this also chooses --model_size.",
        above=0,
        most=10**6,
        inherit=Inherit.NEVER,
    )
    num_warmup_steps: int = option(
        10_000,
        "The number of warm-up steps. Default: 10000, limited to 10% of the steps when training "
        "from text.",
        least=0,
    )
    stop_at_step: int | None = option(
        None,
        "Stop at this step of the schedule. --resume_from can continue from there.",
        least=1,
        free=True,
    )
    max_eval_steps: int | None = option(
        None,
        "The number of batches to evaluate. Default: all of --eval_file, or 100 of --input_file.",
        least=1,
        free=True,
    )

    def __post_init__(self) -> None:
        for name in ("model_size", "architecture", "optimizer"):
            setattr(self, name, (getattr(self, name) or "").lower())
        super().__post_init__()
        if self.final_masked_lm_prob:
            if self.dynamic_masking is False or self.objective != "masked_lm" or not self.do_train:
                raise UsageError(
                    f"{flag('final_masked_lm_prob')} is for masks that are drawn in training, and "
                    "this run draws none. Leave it out."
                )
            self.dynamic_masking = True
        if self.train_minutes and (self.is_given("num_train_steps") or not self.do_train):
            raise UsageError(
                f"{flag('train_minutes')} sets the steps of a run that trains. Give it with "
                f"{flag('do_train')} and without {flag('num_train_steps')}, or leave it out."
            )
        self._require_one_model()

    def require_trainable(self, replicas: int) -> None:
        super().require_trainable(replicas)
        self.require_rates_of_one()

    def _require_one_model(self) -> None:
        model = self.init_checkpoint or self.resume_from or self.bert_config_file
        for name, what in {"model_size": "a size", "architecture": "an architecture"}.items():
            if getattr(self, name) and model:
                raise UsageError(
                    f"{flag(name)} is for a new model, but {model} has {what} of its own. "
                    "Leave one out."
                )
        has_model = model or self.model_size or self.train_minutes
        if self.do_train and self.input_file and not has_model:
            raise UsageError(
                f"Say which model to train: {flag('model_size')} (tiny to large), "
                f"{flag('bert_config_file')} or {flag('init_checkpoint')}. With "
                f"{flag('train_minutes')}, a size is chosen."
            )

    @property
    def highest_masked_share(self) -> float:
        return max(self.masked_lm_prob, self.final_masked_lm_prob or 0)

    @property
    def word_task(self) -> str:
        """The name of the token-level task in the losses and the scores."""
        return "next_token" if self.objective == "left_to_right" else "masked_lm"
