"""The options that several scripts have."""

import dataclasses
import os
from collections.abc import Mapping
from typing import Any

from ..errors import UsageError, flag
from .fields import Options, option

SPLIT_FLAGS = {"train": "train_file", "dev": "eval_file", "test": "predict_file"}


@dataclasses.dataclass
class TextOptions(Options):
    encoding: str = option("utf-8", "The encoding of the input files.", free=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        try:
            "a".encode(self.encoding or "")
        except LookupError:
            raise UsageError(
                f"{flag('encoding', self.encoding)} is unknown. Try utf-8, utf-16 or cp1252."
            ) from None


@dataclasses.dataclass
class TableOptions(Options):
    """For a table that could be read in two ways."""

    header_line: int | None = option(
        None, "The line of a table's header. Default: found by its names.", least=1, free=True
    )
    quotes: bool | None = option(
        None, "Quotes enclose a table's cells, and are not text. Default: as it shows.", free=True
    )

    def hints(self) -> dict[str, Any]:
        return self.values(["header_line", "quotes"])


@dataclasses.dataclass
class ColumnsOptions(TableOptions):
    columns: str | None = option(
        None,
        "The names of the columns of a file that has no header, such as text,label,id.",
        free=True,
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.columns and self.header_line:
            raise UsageError(
                f"{flag('columns')} is for a file with no header. Leave out {flag('header_line')}."
            )

    def hints(self) -> dict[str, Any]:
        return super().hints() | {"columns": self.columns}


@dataclasses.dataclass
class TextColumnsOptions(ColumnsOptions):
    """For a command that gives a table to a trained model."""

    text_column: str | None = option(None, "The text's column, if its name is unusual.")
    text_pair_column: str | None = option(
        None, "The column of a pair's second text, if its name is unusual."
    )


@dataclasses.dataclass
class LabelNamesOptions(Options):
    label_names_file: str | None = option(
        None, "The names of numbered labels, one a line, label 0 first.", free=True
    )


@dataclasses.dataclass
class LabelOptions(LabelNamesOptions):
    """For the tasks that train a head on the user's labels."""

    keep_head: str | None = option(
        None,
        "Whether a fine-tuned checkpoint keeps its head and labels, and gains the new ones. "
        "Default: if most of the training set's labels are its own.",
        choices=("always", "never", "same_labels"),
        kept=True,
    )
    skip_unlabelled: bool | None = option(
        None,
        "Leave out the rows that seem to have no label yet. Default: unless that is in doubt.",
        free=True,
    )


@dataclasses.dataclass
class TagFileOptions(Options):
    """For a file of entities that could be read in two ways."""

    tag_column: int | None = option(
        None, "The column of a CoNLL file's tags, from 1. Default: as it shows.", least=2, free=True
    )
    offset_units: str | None = option(
        None,
        "What the offsets of spans count. In utf16 an emoji is two, and with crlf a line's end is "
        "one. Default: as the spans fit.",
        choices=("characters", "utf16", "crlf", "utf16_crlf"),
        free=True,
    )


@dataclasses.dataclass
class DeviceOptions(Options):
    """Which model to open, and where to run it."""

    init_checkpoint: str | None = option(
        None,
        "The weights to start from: a Hugging Face name or folder, a TF1 checkpoint (prefix, "
        "folder or zip), or an earlier --output_dir.",
    )
    bert_config_file: str | None = option(None, "The model's sizes, if the checkpoint has none.")
    vocab_file: str | None = option(None, "The vocabulary, if the checkpoint has none.")
    do_lower_case: bool | None = option(
        None, "Lower-case the text. Default: as the vocabulary needs.", free=True
    )
    max_seq_length: int = option(
        128, "The most tokens in a sequence, with [CLS] and [SEP].", least=5, remembered=True
    )

    precision: str = option(
        "float32",
        "The precision of the matmuls. Weights stay float32.",
        choices=("float32", "bfloat16", "float16"),
    )
    skip_padding: bool = option(
        True,
        "Do no arithmetic on padding. Off on a TPU, and on GPUs with --deterministic.",
        free=True,
    )
    static_shapes: bool | None = option(
        None, "Compile each step with XLA. Default: on a GPU or TPU.", free=True
    )
    num_replicas: int | None = option(
        None,
        "Use this many GPUs, or logical CPUs. Default: all GPUs, else the CPU.",
        least=1,
        free=True,
    )
    tpu: str | None = option(
        None, "A TPU: its name, `local` on a TPU VM, or grpc://host:port.", free=True
    )
    tpu_zone: str | None = option(None, "The zone of a named TPU.", free=True)
    gcp_project: str | None = option(None, "The project of a named TPU.", free=True)
    use_tpu: bool | None = option(None, "Google's switch for --tpu_name or --master.", free=True)
    tpu_name: str | None = option(None, "Google's name for --tpu.", free=True)
    master: str | None = option(None, "Google's name for --tpu=grpc://host:port.", free=True)
    num_tpu_cores: int | None = option(
        None, "Stop unless the TPU has this many cores.", least=1, free=True
    )
    deterministic: bool = option(
        False,
        "Make a run on GPUs repeat bit for bit, as one on a CPU does. It is slower.",
        free=True,
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.tpu and self.use_tpu is False:
            raise UsageError(f"{flag('tpu')} contradicts {flag('use_tpu', False)}. Leave one out.")
        if self.use_tpu is not False:
            self.tpu = self.tpu or self.tpu_name or self.master
        if self.use_tpu and not self.tpu:
            self.tpu = os.environ.get("TPU_NAME") or "local"
        if self.tpu:
            if self.skip_padding and "skip_padding" in self.given:
                raise UsageError(
                    f"A TPU needs one fixed shape, so it cannot {flag('skip_padding')}. Leave that "
                    "out."
                )
            if self.precision == "float16":
                raise UsageError(f"A TPU has no float16. Use {flag('precision', 'bfloat16')}.")
            self.static_shapes, self.skip_padding = True, False


@dataclasses.dataclass
class RunOptions(DeviceOptions):
    """What every script that trains has."""

    output_dir: str | None = option(None, "Where to write. Default: output/<task>.", free=True)
    overwrite: bool = option(
        False,
        "Replace the run that is in --output_dir. Its model stays until the new one is complete.",
        free=True,
    )
    do_train: bool | None = option(
        None, "Train. With no --do_* flag: train, then evaluate.", free=True
    )
    do_eval: bool | None = option(None, "Score the dev set.", free=True)
    do_export: bool | None = option(
        None, "Write model/ and saved_model/. Default: after training.", free=True
    )

    train_batch_size: int = option(
        32, "The batch size of one step, over all replicas and micro-batches.", least=1
    )
    eval_batch_size: int = option(32, "Examples scored at a time.", least=1, free=True)
    learning_rate: float = option(5e-5, "The peak learning rate.", above=0)
    adam_bias_correction: bool = option(
        False, "Use Adam's bias correction, which the original omits."
    )
    dropout: float | None = option(
        None, "The probability of every dropout. Default: the config's.", least=0, below=1
    )
    seed: int = option(
        12345,
        "Decides the initial weights, the order and dropout.",
        least=0,
        below=2**31,
        alias="random_seed",
        remembered=True,
    )
    gradient_accumulation_steps: int | None = option(
        None,
        "Compute each update in this many micro-batches, to save memory. Default: 1, or on a CPU "
        "as many as needed.",
        least=1,
        free=True,
    )

    eval_steps: int | None = option(
        None,
        "Score the dev set every this many steps. Default: after each epoch.",
        least=1,
        free=True,
    )
    keep_best: bool = option(
        False,
        "Export the weights with the best dev score, not the last. Default: in pre-training from "
        "text.",
    )
    save_checkpoints_steps: int = option(
        1000, "Save every this many steps, and every ten minutes.", least=1, free=True
    )
    keep_checkpoint_max: int = option(3, "Checkpoints to keep.", least=1, free=True)
    iterations_per_loop: int | None = option(
        None, "Steps in one call to the device. Default: 1, or 100 on a TPU.", least=1, free=True
    )
    resume_from: str | None = option(
        None, "Another run, ours or Google's, to continue: its weights, Adam state and step."
    )
    add_tokens: str | None = option(
        None, "A file of words, one a line, to add to the checkpoint's vocabulary and embeddings."
    )
    recipe: str | None = option(
        None,
        "Whether the options that you leave out are chosen for the model and the data, or are the "
        "paper's. Default: auto, but not with a --learning_rate, the paper's own data, or records.",
        choices=("auto", "paper"),
        kept=True,
    )
    best_by: str | None = option(
        None,
        "The dev score that chooses the best weights, and a sweep's best run. It turns on "
        "--keep_best. Default: the task's.",
    )
    patience: int | None = option(
        None,
        "Stop once this many dev scores in a row are no better. It turns on --keep_best.",
        least=1,
        free=True,
    )
    dry_run: bool = option(
        False,
        "Time a few steps, print the time, memory and disk that the run needs, and write nothing.",
        free=True,
    )
    learning_rate_schedule: str = option(
        "linear",
        "After warm-up the learning rate falls at once, as in the paper; or it stays level until "
        "the last steps, so that --resume_from can make the run longer.",
        choices=("linear", "level"),
        required=True,
    )
    decay_proportion: float = option(
        0.2, "The share of the steps in which a level learning rate falls.", least=0, most=1
    )
    final_learning_rate: float = option(0.0, "The learning rate at the end.", least=0)
    adam_beta1: float = option(0.9, "Adam's decay of the mean gradient.", least=0, below=1)
    adam_beta2: float = option(0.999, "Adam's decay of its square.", least=0, below=1)
    adam_epsilon: float = option(1e-6, "Adam adds it to the root of that.", above=0)
    weight_decay: float = option(0.01, "For all but biases and LayerNorm.", least=0)
    max_grad_norm: float = option(
        1.0, "Gradients are clipped to this global norm. 0 does not clip.", least=0
    )
    chosen: Mapping[str, str] = dataclasses.field(default_factory=dict)  # by the recipe, and why
    is_temporary: bool = False  # --output_dir is removed afterwards, so no checkpoint is saved

    def __post_init__(self) -> None:
        self.learning_rate_schedule = (self.learning_rate_schedule or "").lower()
        super().__post_init__()
        actions = [
            name
            for name in ("do_train", "do_eval", "do_predict", "do_export")
            if hasattr(self, name)
        ]
        if not any(getattr(self, name) for name in actions):
            self.do_train, self.do_eval = self.do_train is None, self.do_eval is None
            if getattr(self, "predict_file", None):
                self.fill({"do_predict": True})
        if self.do_export is None:
            self.do_export = self.do_train
        for name in actions:
            setattr(self, name, bool(getattr(self, name)))
        if not any(getattr(self, name) for name in actions):
            raise UsageError(
                f"There is nothing to do. Give one of {', '.join(map(flag, actions))}."
            )
        self.best_by = self.best_by and self.best_by.lower()
        if self.patience and "keep_best" in self.given and not self.keep_best:
            raise UsageError(
                f"{flag('patience')} ends with the best weights. Leave out "
                f"{flag('keep_best', False)}."
            )
        self.fill({"keep_best": bool(self.best_by or self.patience)})
        for name in ("dry_run", "best_by", "patience"):
            if self.is_given(name) and not self.do_train:
                raise UsageError(
                    f"{flag(name)} is for training. Add {flag('do_train')}, or leave it out."
                )
        if self.add_tokens and (self.resume_from or not self.do_train):
            raise UsageError(
                f"{flag('add_tokens')} is for a new run from {flag('init_checkpoint')}: the words "
                "need training."
            )
        if self.resume_from and (self.init_checkpoint or not self.do_train):
            raise UsageError(
                f"{flag('resume_from')} continues training, in place of {flag('init_checkpoint')}. "
                "Give only one, and train."
            )

    @property
    def needs_dev(self) -> bool:
        return bool(self.do_eval or (self.do_train and (self.keep_best or self.eval_steps)))


@dataclasses.dataclass
class FineTuningOptions(RunOptions, TextOptions):
    data_dir: str | None = option(
        None, "The task's folder. Default: under $BERTKIT_DATA.", free=True
    )
    train_file: str | None = option(
        None, "The training set, in place of the one in --data_dir.", free=True
    )
    eval_file: str | None = option(
        None, "The dev set, in place of the one in --data_dir.", free=True
    )
    predict_file: str | None = option(
        None, "The test set, in place of the one in --data_dir.", free=True
    )
    do_predict: bool | None = option(None, "Predict the test set.", free=True)
    predict_batch_size: int = option(32, "Examples predicted at a time.", least=1, free=True)
    num_train_epochs: float = option(3.0, "Passes over the training set.", above=0)
    warmup_proportion: float = option(
        0.1, "The share of the steps in which the learning rate rises.", least=0, most=1
    )
    freeze_encoder: bool = option(False, "Train the head alone, on the encoder's fixed features.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.freeze_encoder and self.add_tokens:
            raise UsageError(
                f"{flag('freeze_encoder')} would leave {flag('add_tokens')} untrained. Leave one "
                "out."
            )

    @property
    def is_papers_task(self) -> bool:
        """Whether the options name one of the paper's data sets, or leave a script to its own."""
        return False

    def batch_size(self, split: str) -> int:
        return self.eval_batch_size if split.startswith("dev") else self.predict_batch_size

    def split_flags(self) -> dict[str, str]:
        """The splits that this run reads, each with the flag that can name its file."""
        needed = {"train": self.do_train, "dev": self.needs_dev, "test": self.do_predict}
        return {split: name for split, name in SPLIT_FLAGS.items() if needed[split]}

    def splits(self) -> dict[str, str | None]:
        """The splits that this run reads, each with the file named for it, if one is."""
        return {split: getattr(self, name) for split, name in self.split_flags().items()}


@dataclasses.dataclass
class TeacherOptions(RunOptions):
    teacher: str | None = option(None, "A fine-tuned model whose outputs this one learns too.")
    unlabelled_file: str | None = option(
        None, "More text for the teacher to label: a table, or one text a line.", free=True
    )
    teacher_weight: float = option(
        0.5, "The teacher's share of the loss of a row that has a label.", least=0, most=1
    )
    teacher_temperature: float = option(
        2.0, "Both models' logits are divided by it before they are compared.", above=0
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.teacher and not self.do_train:
            raise UsageError(
                f"{flag('teacher')} is for training. Add {flag('do_train')}, or leave it out."
            )
        if not self.resume_from:
            self.require_teacher()

    def require_teacher(self) -> None:
        for name in ("unlabelled_file", "teacher_weight", "teacher_temperature"):
            if self.is_given(name) and not self.teacher:
                raise UsageError(
                    f"{flag(name)} needs a {flag('teacher')}. Name one, or leave it out."
                )


@dataclasses.dataclass
class BiLSTMOptions(Options):
    bilstm: bool = option(
        False, "Put a new BiLSTM between the encoder and the head, and train all three."
    )
