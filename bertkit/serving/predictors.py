"""A model's signatures as Python: strings in, dataclasses out.

Each predictor takes one input and gives one result, or takes lists and gives a list.
"""

import dataclasses
import itertools
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Generic, TypeVar, overload

import numpy as np
import tensorflow as tf

from ..data.tokenization.tokenizer import looks_unsegmented
from ..errors import UsageError
from ..reporting import UNSEGMENTED, log
from ..scoring.label_kinds import are_no_and_yes
from .export import MAX_TEXT_BYTES, TOO_LONG
from .results import (
    Answer,
    Choice,
    Classification,
    Embedding,
    Entity,
    Filling,
    MultiLabel,
    Ranked,
    Score,
    SentenceEmbedding,
    Vector,
)

Result = TypeVar("Result")
Row = dict[str, Any]
ROWS_AT_ONCE = 2**12  # encoded, and sorted by length
BYTES_AT_ONCE = 2**22  # in a batch, unless it is one text
ENCODED_TOGETHER = 8  # batches. That signature makes chunks by tokens, which suits short texts.


class BadInput(UsageError):
    """It knows its row, so that a command can name the line."""

    def __init__(self, name: str, row: int | None, cause: str) -> None:
        super().__init__(f"{name}{'' if row is None else f', row {row}'}: {cause}")
        self.name, self.row, self.cause = name, row, cause


class Predictor(Generic[Result]):
    inputs: tuple[str, ...] = ("text",)  # the names of its arguments
    needed = 1  # how many of them must be given
    text_columns: Sequence[str] = ()  # that were joined to make the text that it was trained on
    wants_segmented_words = False  # until it has warned once
    prompts: Mapping[str, str] = {}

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
        if len(values) == 1 and not named and hasattr(values[0], "columns"):
            return self(**self._columns_of(values[0]))
        named = self.joined(named)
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

    def joined(self, named: Row) -> Row:
        """The same arguments, with `text` in place of the `text_columns` if they are all there."""
        if not self.text_columns or not named.keys() >= {*self.text_columns}:
            return named

        def join(*cells: Any) -> Any:
            if not any(np.iterable(cell) and not isinstance(cell, str) for cell in cells):
                return " ".join(str(cell) for cell in cells if not _is_gap(cell))
            if any(isinstance(cell, str) or len(cell) != len(cells[0]) for cell in cells):
                raise UsageError(f"{' and '.join(self.text_columns)} must be lists of one length.")
            return [*map(join, *cells)]

        others = {name: value for name, value in named.items() if name not in self.text_columns}
        return others | {"text": join(*(named[name] for name in self.text_columns))}

    def _columns_of(self, table: Any) -> Row:
        """A DataFrame's inputs are its columns of those names."""
        if self.text_columns and {*table.columns} >= {*self.text_columns}:
            return {n: table[n] for n in (*self.text_columns, "text_pair") if n in table.columns}
        if missing := [name for name in self.inputs[: self.needed] if name not in table.columns]:
            raise UsageError(
                f"This table has no column {missing[0]!r}. Rename one, or give the column itself."
            )
        return {name: table[name] for name in self.inputs if name in table.columns}

    def _signature(self, given: Row) -> str:
        return "serving_default"

    def _result(self, row: Row) -> Result:
        raise NotImplementedError

    def _run(self, signature: str, result: Callable[[Row], Any], inputs: Row) -> Any:
        """Runs inputs of similar length together, and gives the results in the order asked."""
        if signature not in self.signatures:
            raise UsageError(
                "This export gives no vectors for tokens. Load the model that it was made from."
            )
        function = self.signatures[signature]
        ranks = {
            name: spec.shape.rank - 1
            for name, spec in function.structured_input_signature[1].items()
        }
        inputs = {name: _checked(value, name) for name, value in inputs.items()}
        single = {
            name: _depth(value) <= ranks[name] and value != [] for name, value in inputs.items()
        }
        count = max((len(value) for name, value in inputs.items() if not single[name]), default=1)
        # One context may serve a list of questions.
        columns = {
            name: [value] * count if single[name] else value for name, value in inputs.items()
        }
        for name, column in columns.items():
            needed = "a list of texts" if ranks[name] else "one text"
            if len(column) != count:
                raise UsageError(f"{name} must give each of the {count} inputs {needed}.")
            for row in (row for row, value in enumerate(column) if _depth(value) != ranks[name]):
                raise BadInput(name, row, f"It must give each of the {count} inputs {needed}.")

        if self.wants_segmented_words and looks_unsegmented(
            tf.nest.flatten([c[:1000] for c in columns.values()])
        ):
            self.wants_segmented_words = False
            log.warning(UNSEGMENTED)

        def size(row: int) -> tuple[int, int]:
            values = [column[row] for column in columns.values()]
            return sum(len(v) for v in values if isinstance(v, list)), sum(
                map(len, tf.nest.flatten(values))
            )

        results: list[Any] = [None] * count
        unsaid = 0  # texts that were cut, and whose results have no place to say so
        batch_size = self.batch_size * (
            ENCODED_TOGETHER if signature in ("encode", "prompted") else 1
        )
        for first in range(0, count, ROWS_AT_ONCE):
            sizes = {row: size(row) for row in range(first, min(first + ROWS_AT_ONCE, count))}
            ordered = sorted(sizes, key=sizes.__getitem__)
            for batch in self._batches(ordered, lambda row: size(row)[0], batch_size):
                step = max(BYTES_AT_ONCE // max(sizes[batch[-1]][1], 1), 1)
                for rows in (batch[at : at + step] for at in range(0, len(batch), step)):
                    outputs = _call(function, {n: [c[r] for r in rows] for n, c in columns.items()})
                    for index, row in enumerate(rows):
                        values = {name: _decoded(array[index]) for name, array in outputs.items()}
                        is_cut, results[row] = values.pop("truncated", None), result(values)
                        if hasattr(results[row], "truncated"):
                            results[row] = dataclasses.replace(results[row], truncated=is_cut)
                        else:
                            unsaid += bool(is_cut)
        if unsaid:
            log.warning(
                f"{unsaid:,} of {count:,} texts did not fit the model's max_seq_length, and only a "
                "part of each was read. Split them, or load the model with a larger one."
            )
        return results[0] if all(single.values()) else results

    def _batches(self, rows: list[int], width: Callable[[int], int], size: int) -> list[list[int]]:
        return [rows[first : first + size] for first in range(0, len(rows), size)]


def _call(function: Any, columns: Mapping[str, list[Any]]) -> dict[str, np.ndarray]:
    def tensor(values: list[Any]) -> tf.Tensor:
        if not isinstance(values[0], list):
            return tf.constant([*map(_encoded, values)], tf.string)
        width = max(map(len, values))
        rows = [[*map(_encoded, row), *[b""] * (width - len(row))] for row in values]
        return tf.constant(rows, tf.string, [len(rows), width])

    outputs = function(**{name: tensor(values) for name, values in columns.items()})
    arrays = {name: value.numpy() for name, value in outputs.items()}
    if any(array.dtype.kind == "f" and np.isnan(array).any() for array in arrays.values()):
        raise UsageError(
            "The model's outputs are NaN. Its weights have diverged: train it with a lower "
            "learning rate."
        )
    return arrays


def _is_gap(cell: Any) -> bool:
    """None, or one of pandas's marks for an empty cell."""
    return cell is None or type(cell).__name__ == "NAType" or cell != cell


def _encoded(text: str | bytes) -> bytes:
    return text.encode("utf-8", "replace") if isinstance(text, str) else text


def _checked(value: Any, name: str, row: int | None = None) -> Any:
    """A text, or lists of them, from any ordered collection."""
    if isinstance(value, str | bytes):
        if 4 * len(value) > MAX_TEXT_BYTES and len(_encoded(value)) > MAX_TEXT_BYTES:
            raise BadInput(name, row, TOO_LONG)
        return value
    if hasattr(value, "columns"):  # iterating would give its columns' names
        raise UsageError("Give one column of this table, and not all of it.")
    if isinstance(value, Mapping) or not np.iterable(value):
        cause = "It is missing. " if _is_gap(value) else ""
        raise BadInput(name, row, f"{cause}Give texts, or lists of them, not {value!r:.40}.")
    return [_checked(item, name, at if row is None else row) for at, item in enumerate(value)]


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
        names = map(sys.intern, row["labels"])  # one copy, however many results there are
        probabilities = dict(zip(names, row["probabilities"].tolist(), strict=True))
        best = row["label"], probabilities[row["label"]], probabilities
        if "chosen" in row:
            return MultiLabel(*best, list(itertools.compress(row["labels"], row["chosen"])))
        return Classification(*best)

    def rank(self, query: str, passages: Sequence[str]) -> list[Ranked]:
        """Each passage's index and score, the best first. It takes a model of pairs."""
        passages = _checked(passages, "passages")
        if not isinstance(query, str) or not isinstance(passages, list):
            raise UsageError("rank takes one query, and a list of passages.")
        if "relevance" in self.signatures:
            scores = self._run("relevance", _relevance, {"query": query, "passage": passages})
        else:
            inputs = {"text": query, "text_pair": passages}
            scores = self._run(self._signature(inputs), _relevance, inputs)
        return sorted(itertools.starmap(Ranked, enumerate(scores)), key=lambda one: -one.score)


def _relevance(row: Row) -> float:
    if "score" in row:
        return float(row["score"])
    if "chosen" in row or not are_no_and_yes(row.get("labels", ())):
        raise UsageError("rank needs a model that gives one score, or whose labels are 0 and 1.")
    return float(row["probabilities"][1])


class OwnHead(Classifier):
    def _result(self, row: Row) -> Any:
        """The head's outputs, by name."""
        return row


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
        # To the signature "" is padding. A space gets a tag, as an empty word does in training.
        spaced = tf.nest.map_structure(lambda word: word or " ", _checked(words, "words"))
        return self._run("words", lambda row: [*filter(None, row["tags"])], {"words": spaced})


class Chooser(Predictor[Choice]):
    inputs, needed = ("context", "endings"), 2

    def _batches(self, rows: list[int], width: Callable[[int], int], size: int) -> list[list[int]]:
        """The rows of a batch must have the same number of endings."""
        if rows and not width(rows[0]):
            raise UsageError("Each context needs endings to choose from.")
        groups = [
            [row for row in rows if width(row) == count] for count in sorted(set(map(width, rows)))
        ]
        return [batch for group in groups for batch in Predictor._batches(self, group, width, size)]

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
        own = (
            row["tokens"][:count],
            row["token_vectors"][:count].copy(),
            row["mean"],
            row.get("pooled"),
        )
        return SentenceEmbedding(*own, row["vector"]) if "vector" in row else Embedding(*own)

    def encode(self, texts: str | Sequence[str], prompt_name: str | None = None) -> np.ndarray:
        """[texts, size] in float32, or one text's [size].

        A model that is not an embedding model gives the mean of its tokens.
        """
        if prompt_name not in (None, *self.prompts):
            known = f"It has {', '.join(self.prompts)}." if self.prompts else "Leave it out."
            raise UsageError(f"This model has no prompt {prompt_name!r}. {known}")
        signature, name = ("encode", "sentence_embedding") if self.prompts else ("embed", "mean")
        named = {"prompt_name": prompt_name} if prompt_name else {}
        vectors = self._run(
            "prompted" if named else signature, lambda row: row[name], {"text": texts} | named
        )
        size = self.signatures[signature].structured_outputs[name].shape[-1]
        return np.array(vectors, np.float32) if len(vectors) else np.empty((0, size), np.float32)


class SentenceEmbedder(Embedder):
    def _signature(self, given: Row) -> str:
        return "embed" if "embed" in self.signatures else "encode"

    def _result(self, row: Row) -> Any:
        return self._embedding(row) if "vector" in row else Vector(row["sentence_embedding"])


class MaskFiller(Embedder):
    def _run(self, signature: str, result: Callable[[Row], Any], inputs: Row) -> Any:
        counts: list[int] = []

        def counted(row: Row) -> Any:
            counts.append(row.get("count", 1))
            return result(row)

        results = super()._run(signature, counted, inputs)
        if bare := counts.count(0):
            which = f"{bare:,} of the {len(counts):,} texts have" if counts[1:] else "The text has"
            log.warning(
                f"{which} no [MASK], so there is nothing to fill. Write [MASK], in capitals, for "
                "the word to predict. For vectors, use .embed, or --embed."
            )
        return results

    def follows(self, text: str | Sequence[str], text_pair: str | Sequence[str]) -> Any:
        """The probability that the second text follows the first, or that of each pair."""
        if "next_sentence" not in self.signatures:
            raise UsageError(
                "This model has no next-sentence head. If it was trained with one, load its model/ "
                "folder, or export it again."
            )
        inputs = {"text": text, "text_pair": text_pair}
        return self._run("next_sentence", lambda row: row["probability"], inputs)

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
    "BertEmbedder": SentenceEmbedder,
    "Head": OwnHead,
}


def make_predictor(
    about: Mapping[str, Any], signatures: Mapping[str, Any], batch_size: int, *owners: object
) -> Predictor[Any]:
    """`about` is what `export.describe` gives."""
    predictor = BY_MODEL[about["model"]](signatures, batch_size, *owners)
    predictor.text_columns, predictor.prompts = (
        about.get("text_columns", ()),
        about.get("prompts", {}),
    )
    predictor.wants_segmented_words = about.get("segmented_words", False)
    return predictor
