"""The options of every script that trains."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from ..errors import UsageError, flag
from .devices import DeviceOptions
from .fields import Inherit, option

ACTIONS = ("do_train", "do_eval", "do_predict", "do_export")


@dataclasses.dataclass
class RunOptions(DeviceOptions):
    """Besides the flags, this has four fields that users do not set.

    Attributes:
        reasons: why bertkit set an option, by the option's name.
        chosen: those of the `reasons` that are stored. A rerun takes their options as given.
        begun_with: for a rerun, the values that its run began with.
        in_memory: whether the run has no output folder. `bertkit.train` sets it.
    """

    output_dir: str | None = option(
        None, "The folder for the model and the results. Default: output/<task>.", free=True
    )
    overwrite: bool = option(
        False,
        "Replace the run in --output_dir. The old model is kept until the new one is complete.",
        free=True,
    )
    do_train: bool | None = option(
        None, "Train. Without any --do_* flag, the script trains and then evaluates.", free=True
    )
    do_eval: bool | None = option(None, "Evaluate on the dev (validation) set.", free=True)
    do_export: bool | None = option(
        None, "Write model/ and saved_model/. Default: true when training.", free=True
    )
    recipe: str | None = option(
        None,
        "How to set the options that you leave out: auto chooses them for the model and the data, "
        "and paper uses the BERT paper's values. Default: auto, except with --learning_rate, the "
        "paper's data sets or TFRecords.",
        choices=("auto", "paper"),
        kept_on_rerun=True,
    )

    train_batch_size: int = option(
        32, "The batch size of one update, summed over all replicas and micro-batches.", least=1
    )
    eval_batch_size: int = option(32, "The batch size for evaluation.", least=1, free=True)
    learning_rate: float = option(5e-5, "The peak learning rate.", above=0, auto=True)
    adam_bias_correction: bool = option(
        False, "Use Adam's bias correction, which the original BERT omits.", auto=True
    )
    dropout: float | None = option(
        None, "The dropout probability of every layer. Default: the config's.", least=0, below=1
    )
    seed: int = option(
        12345,
        "The random seed for the initial weights, the order of the examples and dropout.",
        least=0,
        below=2**31,
        alias="random_seed",
        remembered=True,
    )
    gradient_accumulation_steps: int | None = option(
        None,
        "Split each update into this many micro-batches, to save memory. Default: 1, or on a CPU "
        "as many as are needed.",
        least=1,
        free=True,
    )
    learning_rate_schedule: str = option(
        "linear",
        "The learning rate schedule after warm-up. linear starts to decay immediately, as in the "
        "paper. level stays constant until the last steps, so that --resume_from can extend the "
        "run.",
        choices=("linear", "level"),
        required=True,
    )
    decay_proportion: float = option(
        0.2,
        "With --learning_rate_schedule=level, the final fraction of the steps over which the "
        "learning rate decays.",
        least=0,
        most=1,
    )
    final_learning_rate: float = option(0.0, "The learning rate at the last step.", least=0)
    adam_beta1: float = option(0.9, "Adam's decay rate for the first moment.", least=0, below=1)
    adam_beta2: float = option(0.999, "Adam's decay rate for the second moment.", least=0, below=1)
    adam_epsilon: float = option(1e-6, "The constant in Adam's denominator.", above=0)
    weight_decay: float = option(
        0.01, "The weight decay of all weights except biases and LayerNorm.", least=0
    )
    max_grad_norm: float = option(
        1.0, "Clip gradients to this global norm. 0 turns clipping off.", least=0
    )

    eval_steps: int | None = option(
        None,
        "Evaluate every this many steps. Default: chosen by --recipe=auto, or after each epoch.",
        least=1,
        free=True,
    )
    keep_best: bool = option(
        False,
        "Export the weights with the best dev score instead of the last ones. Default: true for "
        "pre-training from text, and for long runs with --recipe=auto.",
        inherit=Inherit.WITH_DEV_SET,
    )
    best_by: str | None = option(
        None,
        "The dev metric that selects the best weights, and a sweep's best run. Implies "
        "--keep_best. Default: the task's main metric.",
        inherit=Inherit.WITH_DEV_SET,
        replaced_by=("keep_best",),
    )
    patience: int | None = option(
        None,
        "Early stopping: stop after this many evaluations without improvement. Implies "
        "--keep_best.",
        least=1,
        free=True,
        inherit=Inherit.WITH_DEV_SET,
        replaced_by=("keep_best",),
    )
    save_checkpoints_steps: int = option(
        1000, "Save a checkpoint every this many steps, and every ten minutes.", least=1, free=True
    )
    keep_checkpoint_max: int = option(3, "The number of checkpoints to keep.", least=1, free=True)
    iterations_per_loop: int | None = option(
        None,
        "The number of training steps per call to the device. Default: 1, or 100 on a TPU.",
        least=1,
        free=True,
    )
    resume_from: str | None = option(
        None,
        "Another run to continue, from bertkit or Google's code. Its weights, Adam state and step "
        "are restored.",
        path="model",
        inherit=Inherit.NEVER,
    )
    add_tokens: str | None = option(
        None,
        "A file of words, one per line, to add to the checkpoint's vocabulary and embeddings.",
        path="model",
        inherit=Inherit.NEVER,
    )
    dry_run: bool = option(
        False,
        "Estimate the time, memory and disk space of the run from a few steps, and write nothing.",
        free=True,
    )
    reasons: Mapping[str, str] = dataclasses.field(default_factory=dict)
    chosen: Mapping[str, str] = dataclasses.field(default_factory=dict)
    begun_with: Mapping[str, Any] = dataclasses.field(default_factory=dict, repr=False)
    in_memory: bool = False

    def __post_init__(self) -> None:
        self.learning_rate_schedule = (self.learning_rate_schedule or "").lower()
        super().__post_init__()
        self._choose_actions()
        self.best_by = self.best_by and self.best_by.lower()
        if self.patience and "keep_best" in self.given and not self.keep_best:
            raise UsageError(
                f"{flag('patience')} ends with the best weights. Leave out "
                f"{flag('keep_best', False)}."
            )
        if not self.is_given("keep_best"):
            self.keep_best = bool(self.best_by or self.patience)
        self.require_training_for("dry_run", "best_by", "patience")
        self._require_one_start()

    def _choose_actions(self) -> None:
        """Turns the --do_* flags into booleans. With none of them, a run trains and evaluates."""
        actions = [name for name in ACTIONS if hasattr(self, name)]
        if not any(self.values(actions).values()):
            self.do_train, self.do_eval = self.do_train is None, self.do_eval is None
            if getattr(self, "predict_file", None) and not self.is_given("do_predict"):
                self.do_predict: bool | None = True
        if self.do_export is None:
            self.do_export = self.do_train
        for name in actions:
            setattr(self, name, bool(getattr(self, name)))
        if not any(self.values(actions).values()):
            raise UsageError(
                f"There is nothing to do. Give one of {', '.join(map(flag, actions))}."
            )

    def _require_one_start(self) -> None:
        if self.add_tokens and (self.resume_from or not self.do_train):
            raise UsageError(
                f"{flag('add_tokens')} is for a new run from {flag('init_checkpoint')}: the words "
                "need training."
            )
        if self.resume_from and self.init_checkpoint:
            raise UsageError(
                f"{flag('resume_from')} continues training, in place of {flag('init_checkpoint')}. "
                "Give only one of them."
            )
        self.require_training_for("resume_from")

    def require_training_for(self, *names: str) -> None:
        for name in names:
            if self.is_given(name) and not self.do_train:
                raise UsageError(
                    f"{flag(name)} is for training. Add {flag('do_train')}, or leave it out."
                )

    def require_trainable(self, replicas: int) -> None:
        """Checks what cannot be checked until the inherited options and the devices are known."""
        if self.is_given("learning_rate"):  # otherwise the recipe may yet choose it
            self.require_falling_rate()
        if "decay_proportion" in self.given and self.learning_rate_schedule != "level":
            raise UsageError(
                f"{flag('decay_proportion')} needs {flag('learning_rate_schedule', 'level')}. Add "
                "that."
            )
        if self.train_batch_size % replicas:
            raise UsageError(
                f"{flag('train_batch_size')} is {self.train_batch_size}, which {replicas} "
                "replicas cannot share evenly. Use a multiple."
            )
        replica_batch = self.train_batch_size // replicas
        if (self.gradient_accumulation_steps or 1) > replica_batch:
            raise UsageError(
                f"{flag('gradient_accumulation_steps')} is {self.gradient_accumulation_steps}, but "
                f"a replica's batch has only {replica_batch} examples. Lower it."
            )

    def require_falling_rate(self) -> None:
        if self.do_train and self.final_learning_rate > self.learning_rate:
            raise UsageError(
                f"{flag('final_learning_rate')} is {self.final_learning_rate:g}, above the peak "
                f"{flag('learning_rate')} of {self.learning_rate:g}. Lower it."
            )

    @property
    def prediction_precision(self) -> str:
        """A training is scored in float32, as its exported model computes."""
        return "float32" if self.do_train else self.precision

    @property
    def needs_dev(self) -> bool:
        return bool(self.do_eval or (self.do_train and (self.keep_best or self.eval_steps)))

    @property
    def names_training_data(self) -> bool:
        return any(self.values(self.names(path="training data")).values())

    def implied_by_export(self, settings: Mapping[str, Any]) -> dict[str, Any]:
        """Returns the options that a rerun needs in order to export the same model again."""
        return {}
