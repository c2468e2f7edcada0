"""A model's signatures as Python: strings in, dataclasses out.

Each predictor takes one input and gives one result, or takes lists and gives a list.
"""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Generic, TypeVar, overload

import numpy as np
import tensorflow as tf

from ..errors import UsageError
from .export import MAX_TEXT_BYTES, TOO_LONG

Result = TypeVar("Result")
Row = dict[str, Any]


@dataclasses.dataclass(frozen=True)
class Classification:
    label: str
    probability: float
    probabilities: dict[str, float]


@dataclasses.dataclass(frozen=True)
class Score:
    score: float


@dataclasses.dataclass(frozen=True)
class Answer:
    """`answer` is context[start:end], or "" for no answer."""

    answer: str
    score: float
    start: int
    end: int


@dataclasses.dataclass(frozen=True)
class Entity:
    text: str
    type: str
    start: int
    end: int
    score: float


@dataclasses.dataclass(frozen=True)
class Choice:
    choice: int
    probabilities: list[float]


@dataclasses.dataclass(frozen=True)
class Filling:
    """The likeliest tokens for one [MASK], the best first."""

    tokens: list[str]
    probabilities: list[float]


@dataclasses.dataclass(frozen=True)
class Embedding:
    tokens: list[str]
    token_vectors: np.ndarray
    mean: np.ndarray
    pooled: np.ndarray | None  # if the model has a pooler


class Predictor(Generic[Result]):
    inputs: tuple[str, ...] = ("text",)  # the names of its arguments
    needed = 1  # how many of them must be given

    def __init__(self, signatures: Mapping[str, Any], batch_size: int, *owners: object) -> None:
        self.signatures, self.batch_size = signatures, batch_size
        self._owners = owners  # a traced function does not keep its variables alive

    @overload
    def __call__(self, text: str, other: str | Sequence[str] | None = None, /) -> Result: ...  # type: ignore[overload-overlap]
    @overload
    def __call__(
        self, texts: Sequence[str], others: Sequence[Any] | None = None, /
    ) -> list[Result]: ...
    @overload
    def __call__(self, **inputs: Any) -> Any: ...
    def __call__(self, *values: Any, **named: Any) -> Any:
        given = {
            n: v
            for n, v in (dict(zip(self.inputs, values, strict=False)) | named).items()
            if v is not None
        }
        if len(values) > len(self.inputs) or not {*self.inputs[: self.needed]} <= {*given} <= {
            *self.inputs
        }:
            raise UsageError(f"This model takes {' and '.join(self.inputs)}.")
        given = {name: given[name] for name in self.inputs if name in given}
        return self._run(self._signature(given), self._result, given)

    predict = __call__

    def _signature(self, given: Row) -> str:
        return "serving_default"

    def _result(self, row: Row) -> Result:
        raise NotImplementedError

    def _run(self, signature: str, result: Callable[[Row], Any], inputs: Row) -> Any:
        """Runs inputs of similar length together, and gives the results in the order asked."""
        function = self.signatures[signature]
        ranks = {
            name: spec.shape.rank - 1
            for name, spec in function.structured_input_signature[1].items()
        }
        inputs = {name: _encoded(value) for name, value in inputs.items()}
        single = {
            name: _depth(value) <= ranks[name] and value != [] for name, value in inputs.items()
        }
        count = max((len(value) for name, value in inputs.items() if not single[name]), default=1)
        # One context may serve a list of questions.
        columns = {
            name: [value] * count if single[name] else value for name, value in inputs.items()
        }
        for name, column in columns.items():
            if len(column) != count or any(_depth(value) != ranks[name] for value in column):
                raise UsageError(
                    f"{name} must give each of the {count} inputs "
                    f"{'a list of texts' if ranks[name] else 'one text'}."
                )

        def size(row: int) -> tuple[int, int]:
            values = [column[row] for column in columns.values()]
            return sum(len(v) for v in values if isinstance(v, list)), sum(
                map(len, tf.nest.flatten(values))
            )

        results: list[Any] = [None] * count
        for rows in self._batches(sorted(range(count), key=size), lambda row: size(row)[0]):
            batch = {
                name: tf.ragged.constant([c[row] for row in rows], tf.string)
                for name, c in columns.items()
            }
            outputs = function(**{n: v.to_tensor() if ranks[n] else v for n, v in batch.items()})
            arrays = {name: value.numpy() for name, value in outputs.items()}
            for index, row in enumerate(rows):
                results[row] = result(
                    {name: _decoded(array[index]) for name, array in arrays.items()}
                )
        return results[0] if all(single.values()) else results

    def _batches(self, rows: list[int], width: Callable[[int], int]) -> list[list[int]]:
        return [
            rows[first : first + self.batch_size] for first in range(0, len(rows), self.batch_size)
        ]


def _encoded(value: Any) -> Any:
    if isinstance(value, str | bytes):
        text = value.encode("utf-8", "replace") if isinstance(value, str) else value
        if len(text) > MAX_TEXT_BYTES:
            raise UsageError(TOO_LONG)
        return text
    if isinstance(value, Mapping) or not hasattr(value, "__iter__"):
        raise UsageError(f"Give texts, or lists of them, not {value!r:.40}.")
    return [_encoded(item) for item in value]


def _depth(value: Any) -> int:
    return 1 + max(map(_depth, value), default=0) if isinstance(value, list) else 0


def _decoded(value: Any) -> Any:
    if isinstance(value, bytes):
        return value.decode()
    if isinstance(value, np.ndarray) and value.dtype == object:
        return [_decoded(item) for item in value]
    return value.item() if isinstance(value, np.generic) else value


class Classifier(Predictor[Classification | Score]):
    inputs = ("text", "text_pair")

    def _signature(self, given: Row) -> str:
        for name in ("serving_default", "pair"):
            if name in self.signatures and {
                *self.signatures[name].structured_input_signature[1]
            } == {*given}:
                return name
        raise UsageError(
            "This model was trained on "
            f"{'single texts' if len(given) == 2 else 'pairs: give text and text_pair'}."
        )

    def _result(self, row: Row) -> Classification | Score:
        if "score" in row:
            return Score(row["score"])
        probabilities = dict(zip(row["labels"], row["probabilities"].tolist(), strict=True))
        return Classification(row["label"], probabilities[row["label"]], probabilities)


class QuestionAnswerer(Predictor[Answer]):
    inputs, needed = ("question", "context"), 2

    def _result(self, row: Row) -> Answer:
        return Answer(row["answer"], row["score"], row["start"], row["end"])


class EntityFinder(Predictor[list[Entity]]):
    def _result(self, row: Row) -> list[Entity]:
        columns = (
            np.asarray(row[f.name], object)[: row["count"]].tolist()
            for f in dataclasses.fields(Entity)
        )
        return [Entity(*values) for values in zip(*columns, strict=True)]

    def tag(self, words: Sequence[str] | Sequence[Sequence[str]]) -> Any:
        """The tags of one sentence that is already split into words, or of each of a list."""
        return self._run("words", lambda row: [tag for tag in row["tags"] if tag], {"words": words})


class Chooser(Predictor[Choice]):
    inputs, needed = ("context", "endings"), 2

    def _batches(self, rows: list[int], width: Callable[[int], int]) -> list[list[int]]:
        """The rows of a batch must have the same number of endings."""
        if rows and not width(rows[0]):
            raise UsageError("Each context needs endings to choose from.")
        groups = [
            [row for row in rows if width(row) == count] for count in sorted(set(map(width, rows)))
        ]
        return [batch for group in groups for batch in Predictor._batches(self, group, width)]

    def _result(self, row: Row) -> Choice:
        return Choice(row["choice"], row["probabilities"].tolist())


class Embedder(Predictor[Any]):
    def _result(self, row: Row) -> Any:
        return self._embedding(row)

    def embed(self, text: str | Sequence[str]) -> Any:
        """The `Embedding` of a text, or of each of a list."""
        return self._run("embed", self._embedding, {"text": text})

    def _embedding(self, row: Row) -> Embedding:
        count = row["count"]
        return Embedding(
            row["tokens"][:count],
            row["token_vectors"][:count].copy(),
            row["mean"],
            row.get("pooled"),
        )


class MaskFiller(Embedder):
    def _result(self, row: Row) -> list[Filling]:
        return [
            Filling(row["tokens"][i], row["probabilities"][i].tolist()) for i in range(row["count"])
        ]


BY_MODEL: dict[str, type[Predictor[Any]]] = {
    "BertClassifier": Classifier,
    "BertSpanLabeler": QuestionAnswerer,
    "BertTokenClassifier": EntityFinder,
    "BertMultipleChoice": Chooser,
    "BertPretrainer": MaskFiller,
    "BertModel": Embedder,
}
