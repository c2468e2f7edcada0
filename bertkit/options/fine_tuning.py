"""The options of the fine-tuning scripts. A script sets the paper's defaults for its task."""

import dataclasses

from ..errors import UsageError, flag
from .fields import Options, data_option, option
from .reading import CORPUS_HELP, ColumnsOptions, LabelNamesOptions, TagFileOptions, TextOptions
from .running import RunOptions

SPLIT_FLAGS = {"train": "train_file", "dev": "eval_file", "test": "predict_file"}
MIN_DEPTH_TO_FREEZE = 6  # a smaller model needs all its layers, and is quick to train anyway


@dataclasses.dataclass
class FineTuningOptions(RunOptions, TextOptions):
    data_dir: str | None = data_option(
        None,
        "The folder with the task's data. Default: a folder under $BERTKIT_DATA.",
        free=True,
        path="training data",
    )
    train_file: str | None = data_option(
        None, "The training set. Default: the one in --data_dir.", free=True, path="training data"
    )
    eval_file: str | None = data_option(
        None,
        "The dev (validation) set. Default: the one in --data_dir, or rows held out of the "
        "training set.",
        free=True,
        path="other data",
    )
    predict_file: str | None = option(
        None, "The test set to predict. Default: the one in --data_dir.", free=True
    )
    do_predict: bool | None = option(None, "Predict the test set.", free=True)
    train_batch_size: int = option(
        32, RunOptions.about()["train_batch_size"].help, least=1, auto=True
    )
    predict_batch_size: int = option(32, "The batch size for prediction.", least=1, free=True)
    num_train_epochs: float = option(3.0, "The number of training epochs.", above=0, auto=True)
    warmup_proportion: float = option(
        0.1, "The fraction of the steps used for learning-rate warm-up.", least=0, most=1
    )
    freeze_encoder: bool = option(False, "Freeze the encoder, and train only the head.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.freeze_encoder and self.add_tokens:
            raise UsageError(
                f"{flag('freeze_encoder')} would leave {flag('add_tokens')} untrained. Leave one "
                "out."
            )

    @property
    def is_papers_task(self) -> bool:
        """Whether the options select one of the BERT paper's data sets."""
        return False

    def batch_size(self, split: str) -> int:
        return self.eval_batch_size if split.startswith("dev") else self.predict_batch_size

    def split_flags(self) -> dict[str, str]:
        """Returns the splits that this run reads, each with the flag that names its file."""
        is_needed = {"train": self.do_train, "dev": self.needs_dev, "test": self.do_predict}
        return {split: name for split, name in SPLIT_FLAGS.items() if is_needed[split]}

    def splits(self) -> dict[str, str | None]:
        """Returns the splits that this run reads, each with its file if one was named."""
        return {split: getattr(self, name) for split, name in self.split_flags().items()}


@dataclasses.dataclass
class HoldoutOptions(FineTuningOptions, ColumnsOptions):
    """For a task that holds rows out of the training file when it has no dev file."""

    holdout_seed: int | None = option(
        None,
        "The random seed for the rows that are held out when there is no dev file. Default: "
        "--seed.",
        remembered=True,
    )


@dataclasses.dataclass
class LabelOptions(HoldoutOptions, LabelNamesOptions):
    """For a task that trains a head on the user's labels."""

    keep_head: str | None = option(
        None,
        "Whether to keep the head and labels of a fine-tuned checkpoint, and add any new labels to "
        "it. Default: keep it if it knows most of the training set's labels.",
        choices=("always", "never"),
        kept_on_rerun=True,
    )
    skip_unlabelled: bool | None = data_option(
        None,
        "Skip the rows that appear not to be labelled yet. Default: skip rows that are clearly "
        "unlabelled, and fail on ambiguous ones.",
        free=True,
    )
    frozen_layers: int | None = option(
        None,
        "Freeze the embeddings and this many lower layers. 0 trains everything. Default: chosen by "
        "--recipe=auto, or 0 with --recipe=paper.",
        least=0,
        kept_on_rerun=True,
    )
    retype_rows: bool | None = option(
        None,
        "Also train on copies of the rows as people may type them: without accents, in another "
        "letter case, or with Vietnamese tone marks in their other place. Default: true with "
        "--recipe=auto, if the tokenizer tells those apart.",
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require_training_for("frozen_layers", "retype_rows")
        self._require_layers_to_freeze()

    def require_trainable(self, replicas: int) -> None:
        super().require_trainable(replicas)
        self._require_layers_to_freeze()  # --resume_from may have brought either option

    def _require_layers_to_freeze(self) -> None:
        for name in ("freeze_encoder", "add_tokens"):
            if self.frozen_layers and getattr(self, name):
                raise UsageError(
                    f"{flag('frozen_layers')} does not work with {flag(name)}. Leave one out."
                )

    def require_layers_to_train(self, depth: int) -> None:
        if (self.frozen_layers or 0) >= depth:
            raise UsageError(
                f"{flag('frozen_layers')} is {self.frozen_layers}, but the model has {depth} "
                f"layers. Use fewer, or {flag('freeze_encoder')}."
            )

    def may_freeze_layers(self, depth: int) -> bool:
        """Whether --recipe=auto may leave the lower layers of a model this deep untrained."""
        needs_all = self.add_tokens or getattr(self, "teacher", None)
        return not needs_all and not self.freeze_encoder and depth >= MIN_DEPTH_TO_FREEZE


@dataclasses.dataclass
class TeacherOptions(RunOptions):
    teacher: str | None = option(
        None, "The fine-tuned teacher model for knowledge distillation.", path="model"
    )
    unlabelled_file: str | None = data_option(
        None,
        "Text without labels: a table, or one text per line. The --teacher labels it. With no "
        "teacher, a classifier uses it for self-training.",
        free=True,
        path="other data",
    )
    teacher_weight: float = option(
        0.5, "The teacher's weight in the loss of a labelled row.", least=0, most=1
    )
    teacher_temperature: float = option(
        2.0, "The distillation temperature, which divides both models' logits.", above=0
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require_training_for("teacher", "unlabelled_file")
        if not self.resume_from:  # which may bring a teacher
            self._require_teacher()

    def require_trainable(self, replicas: int) -> None:
        super().require_trainable(replicas)
        self._require_teacher()

    @property
    def can_self_train(self) -> bool:
        """Whether the task can use --unlabelled_file with no teacher."""
        return False

    def _require_teacher(self) -> None:
        names = ["teacher_weight", "teacher_temperature"]
        for name in names if self.can_self_train else ["unlabelled_file", *names]:
            if self.is_given(name) and not self.teacher:
                raise UsageError(
                    f"{flag(name)} needs a {flag('teacher')}. Name one, or leave it out."
                )


@dataclasses.dataclass
class BiLSTMOptions(Options):
    bilstm: bool = option(
        False, "Add a new BiLSTM between the encoder and the head, and train all three."
    )
    lstm_size: int = option(768, "The number of BiLSTM units in each direction.", least=1)


@dataclasses.dataclass
class NerOptions(LabelOptions, TagFileOptions, TeacherOptions, BiLSTMOptions):
    document_context: bool = option(
        True,
        "Give the model the surrounding sentences too, in files that mark documents with "
        "-DOCSTART-.",
        remembered=True,
    )
    feature_layers: str | None = option(
        None,
        "The paper's feature-based approach: freeze the encoder, and feed these layers to a "
        "BiLSTM. Comma-separated numbers (0 is the first, -1 the last), `all` or `embeddings`.",
    )
    feature_mix: str = option(
        "concat", "How to combine the --feature_layers.", choices=("concat", "weighted")
    )

    def __post_init__(self) -> None:
        if self.feature_layers:
            self._freeze_for_features()
        elif self.is_given("feature_mix"):
            raise UsageError(
                f"{flag('feature_mix')} needs {flag('feature_layers')}, such as -1,-2,-3,-4."
            )
        elif self.is_given("lstm_size") and not self.bilstm:
            raise UsageError(
                f"{flag('lstm_size')} needs {flag('feature_layers')}, such as -1,-2, or "
                f"{flag('bilstm')}."
            )
        super().__post_init__()

    def _freeze_for_features(self) -> None:
        if "freeze_encoder" in self.given and not self.freeze_encoder:
            raise UsageError(
                f"{flag('feature_layers')} needs a frozen encoder. Leave out "
                f"{flag('freeze_encoder', False)}."
            )
        if self.bilstm:
            raise UsageError(
                f"{flag('feature_layers')} has a BiLSTM of its own. Leave out {flag('bilstm')}."
            )
        self.freeze_encoder = True


@dataclasses.dataclass
class SquadOptions(HoldoutOptions, BiLSTMOptions):
    version_2_with_negative: bool | None = option(
        None,
        "Allow questions that have no answer, as in SQuAD 2.0. Default: detected from the files.",
        remembered=True,
    )
    doc_stride: int = option(
        128,
        "The stride, in tokens, between the sliding windows of a long passage.",
        least=1,
        remembered=True,
    )
    max_query_length: int = option(
        64,
        "The maximum number of tokens in a question. Longer ones are truncated.",
        least=1,
        remembered=True,
    )
    n_best_size: int = option(
        20,
        "How many of the best start and end positions to consider, and how many answers to list.",
        least=1,
        most=512,
        free=True,
        remembered=True,
    )
    max_answer_length: int = option(
        30, "The maximum number of tokens in an answer.", least=1, free=True, remembered=True
    )
    null_score_diff_threshold: float = option(
        0.0,
        "Predict no answer if the null score exceeds the best span's score by more than this.",
        free=True,
        remembered=True,
    )
    verbose_logging: bool = option(
        False, "Has no effect. Accepted for compatibility with Google's scripts.", free=True
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.is_given("lstm_size") and not self.bilstm:
            raise UsageError(
                f"{flag('lstm_size')} needs {flag('bilstm')}. Add that, or leave it out."
            )

    def split_flags(self) -> dict[str, str]:
        """Either file can serve as the other, since Google's script has only --predict_file."""
        other = {"eval_file": "predict_file", "predict_file": "eval_file"}
        return {
            split: name if getattr(self, name) else other.get(name, name)
            for split, name in super().split_flags().items()
        }

    @property
    def is_papers_task(self) -> bool:
        return not self.train_file


@dataclasses.dataclass
class EmbeddingOptions(HoldoutOptions, LabelNamesOptions):
    query_column: str | None = data_option(
        None, "The column of the query, or of the first text. Default: detected.", remembered=True
    )
    passage_column: str | None = data_option(
        None,
        "The column of the passage, or of the second text. Default: detected.",
        remembered=True,
    )
    negative_column: str | None = data_option(
        None,
        "The column of the hard negative, or several comma-separated columns. Default: detected.",
        remembered=True,
    )
    score_column: str | None = data_option(
        None, "The column of the similarity score. Default: detected.", remembered=True
    )
    corpus_file: str | None = data_option(None, CORPUS_HELP, path="other data")
    mined_negatives: int | None = data_option(
        None,
        "The number of hard negatives to find for each row, if no row has any. Default: chosen by "
        "--recipe=auto, or 0 with --recipe=paper.",
        least=0,
        most=64,
    )
    fall_back: bool = option(
        True,
        "Export the starting model, or the mean of its weights and the trained ones, if that "
        "scores better on the dev set than the trained model.",
        kept_on_rerun=True,
    )
    matryoshka_dims: str | None = option(
        None,
        "Comma-separated sizes to which the vectors can be truncated with little loss, such as "
        "192,96.",
        remembered=True,
    )
    holdout_method: str | None = option(
        None, "How a run of an earlier release held rows out.", kept_on_rerun=True, is_flag=False
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require_training_for("mined_negatives", "matryoshka_dims")
        vector_sizes(self.matryoshka_dims)


def vector_sizes(matryoshka_dims: str | None) -> list[int]:
    """Returns the sizes, with the largest first."""
    sizes = matryoshka_dims.split(",") if matryoshka_dims else []
    if not all(size.strip().isdecimal() and int(size) for size in sizes):
        raise UsageError(
            f"{flag('matryoshka_dims')} must be whole numbers above 0, such as 192,96, not "
            f"{matryoshka_dims}."
        )
    return sorted({*map(int, sizes)}, reverse=True)
