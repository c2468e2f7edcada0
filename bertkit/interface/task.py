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
from ..data.io.inputs import line_of
from ..data.readers import labelled, tables
from ..errors import UsageError, flag
from ..modeling import Pretrained
from ..modeling.base import Bert
from ..modeling.layers import loading, seeded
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


@dataclasses.dataclass(frozen=True, eq=False)
class Task:
    """A stored model is matched to its task by the class of its `head`.

    `settings` are those that are stored with the model. Before the `model` is built, and in an
    exported file, there is at most a stand-in with its attributes.
    """

    tokenizer: Tokenizer
    settings: Mapping[str, Any]
    model: Any = None

    head: ClassVar[type[Bert]]
    papers_sizes: ClassVar[Sequence[int]] = ()  # of its training sets, which get its recipe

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

    # A script's own steps, such as `read_splits`, `examples` and `results`, differ by task, and
    # nothing else calls them.

    # Scoring. Training, a teacher and an exported file differ only in the `run` that they give.

    def read(self, path: Any, options: Any) -> Any:
        """A file for a trained model, in which labels are optional.

        The result has a length, and `where(rows)` gives some of it.
        """
        raise UsageError(f"This model's task reads no files. Leave out {flag('eval_file')}.")

    def predict(self, data: Any, run: Run) -> Predictions:
        """Encodes the data at the full length, runs the model, and decodes its outputs."""
        raise NotImplementedError

    scored_by: ClassVar[str] = "ids"  # the signature that `evaluate` is given

    def evaluate(self, data: Any, run: Run) -> tuple[Predictions, Mapping[str, int]]:
        """The same, for scores alone. Also counts the labels that the model lacks, as errors."""
        return self.predict(data, run), {}

    audit: ClassVar[Any] = None  # a module that can `read` a training set, and `judge` its labels

    # Serving.

    predictor: ClassVar[type[Predictor[Any]]] = Predictor

    @classmethod
    def read_inputs(cls, predictor: Any, path: str, options: Any) -> Iterator[tuple[str, Row]]:
        """Each row of a table, as its place and its inputs, by the options of `bertkit predict`."""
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
        """The outputs of the `ids` signature, which the others call."""
        return dict(self.model(inputs, **how))

    @classmethod
    def exported(cls, model: Any, inputs: Features, **how: Any) -> Features:
        """The outputs of an ONNX or LiteRT file."""
        return dict(model(inputs, **how))

    def about(self) -> dict[str, Any]:
        """What its predictor must know beside the settings."""
        return {}

    def card(self) -> Card:
        second = ', "Another."' if self.settings.get("pairs") else ""
        return Card("has a head of its own", f'("Some text."{second})')

    def stored_vocabulary(self, vocabulary: Vocabulary) -> Vocabulary:
        """As Transformers must use it."""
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
        """No weight that it uses is random."""
        model, untrained = cls.build(checkpoint, **arguments)
        if untrained:
            raise UsageError(
                f"{checkpoint} has no {' or '.join(untrained)}, so it cannot predict. Fine-tune it "
                "first."
            )
        return model

    @classmethod
    def build(cls, checkpoint: Pretrained, **given: Any) -> tuple[Any, list[str]]:
        """The model, and those of its parts that the checkpoint has no weights for."""
        head = cls.head
        arguments = head.arguments_for(checkpoint, head.own_arguments(checkpoint) | given)
        with seeded(0), loading(head.is_stock()):
            model = head(checkpoint.config(), dtype="float32", **arguments)
            return model, model.load_pretrained(checkpoint)

    @classmethod
    def defaults(cls, length: int) -> dict[str, Any]:
        """The settings that `bertkit.load` takes, for a model that reads so many tokens."""
        return {"max_seq_length": length}

    @classmethod
    def stored_settings(cls, checkpoint: Pretrained, model: Any) -> Mapping[str, Any]:
        return checkpoint.settings

    def checked(self, *, may_adapt: bool = False) -> Self:
        """Refuses settings that contradict each other, or adapts the others to the length."""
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
    """By the name of the head, as stored files have it."""
    _import_tasks()
    return _by_head


def task_of(head: type) -> type[Task]:
    """A head that no task declares has that of the class which it extends."""
    by_class = {task.head: task for task in known_tasks().values()}
    return next(by_class[kind] for kind in head.__mro__ if kind in by_class)
