"""A task: all that depends on what a model is for."""

import dataclasses
import functools
import importlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Self

import tensorflow as tf

from ..data import Tokenizer, Vocabulary
from ..data.features import classification
from ..data.features.sequences import Features
from ..data.io.inputs import Input, line_of
from ..data.readers import labelled, tables
from ..errors import UsageError, flag
from ..modeling import BertConfig, Pretrained, SentenceModules
from ..modeling.base import Bert
from ..modeling.layers import loading, seeded
from ..options import FileOptions, InputOptions
from ..runtime.predictor import Predictor, Row
from .forward import Forward, Run
from .predictions import Predictions

TEXT, PAIR = {"text": 1}, {"text": 1, "text_pair": 1}
_by_head: dict[str, type["Task"]] = {}


class Signature(NamedTuple):
    """Its outputs are dense, with a row for each row of input, as TensorFlow Serving requires."""

    function: Callable[..., Features]  # of a `Forward` and the inputs, by their names
    ranks: Mapping[str, int]  # of each input
    takes_ids: bool = False  # or else strings


class Card(NamedTuple):
    """A task's part of the model card."""

    does: str  # ends "A BERT that …"
    call: str  # follows the name of a loaded model
    pipeline: str | None = None  # Hugging Face's name for the task
    notes: Sequence[str] = ()
    thresholds: Sequence[float] = ()  # of its labels


class HeadInfo(NamedTuple):
    """What a task needs to know about its model, even where it does not have the model itself."""

    labels: Sequence[str] = ()
    problem_type: str | None = None
    score_activation: str | None = None
    modules: SentenceModules = SentenceModules()
    config: BertConfig = BertConfig()

    @classmethod
    def of(cls, source: object) -> Self:
        """Takes the fields from the attributes of a model."""
        values = {name: getattr(source, name, None) for name in cls._fields}
        return cls(**{name: value for name, value in values.items() if value is not None})


@dataclasses.dataclass(frozen=True, eq=False)
class Task:
    """Reads, encodes, decodes and scores rows. A stored model finds its task by its `head`'s class.

    Attributes:
        settings: those that are stored with the model.
        model: None before the model is built, and for an exported file.
        head_info: what `info` is when there is no `model`.
    """

    tokenizer: Tokenizer
    settings: Mapping[str, Any]
    model: Any = None
    head_info: HeadInfo = HeadInfo()

    head: ClassVar[type[Bert]]

    def __init_subclass__(cls) -> None:
        if "head" not in vars(cls):
            return
        other = _by_head.get(cls.head.__name__, cls)  # a notebook may define the same task again
        is_taken = cls.head.is_stock() and not cls.__module__.startswith("bertkit.tasks.")
        if is_taken or (other.__module__, other.__name__) != (cls.__module__, cls.__name__):
            raise TypeError(
                f"Another task than {cls.__name__} has a head named {cls.head.__name__}. Give this "
                "one a subclass of its own."
            )
        _by_head[cls.head.__name__] = cls

    @property
    def length(self) -> int:
        return int(self.settings["max_seq_length"])

    @functools.cached_property
    def info(self) -> HeadInfo:
        return self.head_info if self.model is None else HeadInfo.of(self.model)

    def count_tokens(self, texts: Sequence[str]) -> list[int]:
        """Returns the length of each text as an input row, which is at most `length`."""
        lengths = self.tokenizer(texts).ids.row_lengths().numpy() + 2  # for [CLS] and [SEP]
        return [*lengths.clip(max=self.length).tolist()]

    # Steps such as `examples` and `results` differ by task, and only its script calls them.

    # Scoring. Training, a teacher and an exported file differ only in the `run` that they give.

    def read(self, path: Input, options: FileOptions) -> Any:
        """Reads a file for a trained model. Labels are optional unless `options.needs_labels`.

        The result must have a length, and a method `where(rows)` that selects rows.
        """
        raise UsageError(f"This model's task reads no files. Leave out {flag('eval_file')}.")

    def predict(self, data: Any, run: Run) -> Predictions:
        """Encodes the data at the full length, runs the model, and decodes its outputs."""
        raise NotImplementedError

    scored_by: ClassVar[str] = "ids"  # the signature that `evaluate` is given

    def evaluate(self, data: Any, run: Run) -> tuple[Predictions, Mapping[str, int]]:
        """Like `predict`, but a label that the model lacks is an error. Also counts such labels."""
        return self.predict(data, run), {}

    audit: ClassVar[Any] = None  # a module that can `read` a training set, and `judge` its labels

    @property
    def predicts_classes(self) -> bool:
        """Whether each row gets a probability for each class, as `bertkit suggest` needs."""
        return False

    # Serving.

    predictor: ClassVar[type[Predictor[Any]]] = Predictor

    @classmethod
    def read_inputs(
        cls, predictor: Any, path: str, options: InputOptions
    ) -> Iterator[tuple[str, Row]]:
        """Reads a table for `bertkit predict`. Yields each row's location and its inputs."""
        hints = tables.Hints(**options.hints())
        if predictor.inputs[0] != "text":
            table = tables.read_table(path, predictor.inputs, options.encoding, hints=hints)
            columns = {name: table.cells(table.column([name])) for name in predictor.inputs}
        else:
            given = options.text_column, options.text_pair_column
            named = labelled.Columns(*(given if any(given) else predictor.columns))
            data = labelled.read_labelled(
                path, named, options.encoding, needs_labels=False, hints=hints
            )
            if data.pairs and "text_pair" not in predictor.inputs:
                raise UsageError(
                    f"{path} has pairs of texts, and the model takes single ones. Name one column "
                    f"with {flag('text_column')}."
                )
            table, columns = data.table, {"text": data.texts}
            columns |= {"text_pair": data.pairs} if data.pairs else {}
        for row, line in enumerate(table.lines):
            yield line_of(table.path, line), {name: cells[row] for name, cells in columns.items()}

    def signatures(self) -> dict[str, Signature]:
        ranks = PAIR if self.settings.get("pairs") else TEXT
        return {"serving_default": Signature(self.serve, ranks)}

    def pair_if_in_doubt(self) -> dict[str, Signature]:
        """Someone else's checkpoint does not say whether it takes pairs, so it is offered both."""
        return {"pair": Signature(self.serve, PAIR)} if self.settings.get("pairs") is None else {}

    def serve(self, forward: Forward, text: tf.Tensor, text_pair: tf.Tensor = None) -> Features:
        features, cut = classification.encode(self.tokenizer, text, text_pair, self.length)
        return forward(features) | {"truncated": cut}

    def compute(self, inputs: Features, **how: Any) -> Features:
        """Returns the outputs of the `ids` signature, which the other signatures call."""
        return dict(self.model(inputs, **how))

    @classmethod
    def exported(cls, model: Any, inputs: Features, **how: Any) -> Features:
        """Returns the outputs of an ONNX or LiteRT file."""
        return dict(model(inputs, **how))

    def about(self) -> dict[str, Any]:
        """Returns what the predictor must know besides the settings."""
        return {}

    def card(self) -> Card:
        second = ', "Another."' if self.settings.get("pairs") else ""
        return Card("has a head of its own", f'("Some text."{second})')

    def stored_vocabulary(self, vocabulary: Vocabulary) -> Vocabulary:
        """Returns the vocabulary as Transformers must use it for this task."""
        return vocabulary

    # Opening a checkpoint.

    precedence: ClassVar[int] = 0  # among the tasks whose heads a checkpoint seems to have
    needs_pairs: ClassVar[bool] = False

    @classmethod
    def is_in(cls, checkpoint: Pretrained) -> bool:
        """Whether a checkpoint, which may be anyone's, has this head."""
        return bool(checkpoint.head_size(cls.head.architecture))

    @classmethod
    def open_model(cls, checkpoint: Pretrained, **arguments: Any) -> Bert:
        """Returns the checkpoint's model. It fails if any weight that is used would be random."""
        model, untrained = cls.build(checkpoint, **arguments)
        if untrained:
            raise UsageError(
                f"{checkpoint} has no {' or '.join(untrained)}, so it cannot predict. Fine-tune it "
                "first."
            )
        return model

    @classmethod
    def build(cls, checkpoint: Pretrained, **given: Any) -> tuple[Any, list[str]]:
        """Returns the model, and the names of its parts that the checkpoint has no weights for."""
        head = cls.head
        arguments = head.arguments_for(checkpoint, head.own_arguments(checkpoint) | given)
        with seeded(0), loading(head.is_stock()):
            model = head(checkpoint.config(), dtype="float32", **arguments)
            return model, model.load_pretrained(checkpoint)

    @classmethod
    def defaults(cls, length: int) -> dict[str, Any]:
        """Returns the settings that `bertkit.load` accepts, for a model of this maximum length."""
        return {"max_seq_length": length}

    @classmethod
    def stored_settings(cls, checkpoint: Pretrained, model: Any) -> Mapping[str, Any]:
        return checkpoint.settings

    def checked(self, *, may_adapt: bool = False) -> Self:
        """Refuses contradictory settings. With `may_adapt`, it fits them to the length instead."""
        return self


@functools.cache
def _import_tasks() -> None:
    """Each registers itself as it is defined."""
    folder = Path(__file__).parents[1] / "tasks"
    for path in sorted([*folder.glob("[!_]*.py"), *folder.glob("*/task.py")]):
        importlib.import_module(
            ".".join(("bertkit.tasks", *path.relative_to(folder).with_suffix("").parts))
        )


def known_tasks() -> Mapping[str, type[Task]]:
    """Returns every task by the name of its head, which is how stored files name it."""
    _import_tasks()
    return _by_head


def task_of(head: type) -> type[Task]:
    """A head that no task declares gets the task of the class that it extends."""
    by_class = {task.head: task for task in known_tasks().values()}
    return next(by_class[kind] for kind in head.__mro__ if kind in by_class)
