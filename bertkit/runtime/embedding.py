"""Embeddings: a vector for a text, and a vector for each of its tokens."""

import copy
import dataclasses
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from .columns import PAIR_NAMES, SEARCH_NAMES, TEXT_NAMES, Table
from .errors import UsageError
from .export import Export
from .predictor import Predictor, Row, Served, checked_texts, in_batches, require_batch_size
from .vectors import PRECISIONS, quantized, unit

# Outputs that only some models have, and their names in an exported file.
OPTIONAL_OUTPUTS = {"pooled": "pooler_output", "vector": "sentence_embedding"}
PROMPT_NAMES = {"query": ["query"], "passage": ["document", "passage", "corpus"], "text": []}


@dataclasses.dataclass(frozen=True)
class Embedding:
    """The result of a predictor's `embed` method. All arrays are float32.

    Attributes:
        tokens: The text's tokens, including special tokens such as [CLS] and [SEP].
        token_vectors: The last layer's output for each token, with shape [tokens, hidden size].
        mean: The mean of `token_vectors`, with shape [hidden size].
        pooled: The pooler's output, with shape [hidden size]. It is None without a pooler.
        truncated: Whether the text was cut to fit `max_seq_length`. It is None for a SavedModel
            that does not report truncation.
    """

    tokens: list[str]
    token_vectors: np.ndarray
    mean: np.ndarray
    pooled: np.ndarray | None
    truncated: bool | None = dataclasses.field(default=False, kw_only=True)


@dataclasses.dataclass(frozen=True)
class SentenceEmbedding(Embedding):
    """The result of a `SentenceEmbedder`. It also has the fields of `Embedding`.

    Attributes:
        vector: The sentence embedding, which is what `encode` returns for this text.
    """

    vector: np.ndarray


@dataclasses.dataclass(frozen=True)
class Vector:
    """The result of a `SentenceEmbedder` that was exported without token vectors.

    Attributes:
        vector: The sentence embedding, which is what `encode` returns for this text.
        truncated: Whether the text was cut to fit `max_seq_length`.
    """

    vector: np.ndarray
    truncated: bool | None = dataclasses.field(default=False, kw_only=True)


@dataclasses.dataclass(frozen=True)
class VectorPair:
    """The result of a `SentenceEmbedder` for a table row with two texts.

    Attributes:
        first: The embedding of the query or the first text, with shape [size].
        second: The embedding of the passage or the second text. If the row has a list of
            passages, its shape is [passages, size].
    """

    first: np.ndarray
    second: np.ndarray


def prompt_name(prompts: Mapping[str, str], role: str) -> str | None:
    """Returns the name of the prompt for a "query", a "passage" or a "text".

    None means the default prompt. It is used for all roles if the model has a prompt for none.
    """
    available = {
        kind: [name for name in names if prompts.get(name)] for kind, names in PROMPT_NAMES.items()
    }
    if not any(available.values()):
        return None
    return next(iter(available[role] or PROMPT_NAMES[role]), None)


def prompt_of(prompts: Mapping[str, str], role: str) -> str:
    """Returns the prompt that the model has for a role, if it is not just the default prompt."""
    return prompts.get(prompt_name(prompts, role) or "", "")


def without_prompt(texts: Any, prompts: Mapping[str, str], role: str) -> Any:
    """Removes the role's prompt from a text, or from each of a list, so that none gets it twice."""
    if isinstance(texts, str):
        return texts.removeprefix(prompt_of(prompts, role))
    return [without_prompt(text, prompts, role) for text in texts]


class Embedder(Predictor[Any]):
    """Computes vectors with an encoder that has no task head.

    `model(text)` returns an `Embedding`, as `embed` does. Use `encode` to get one vector for each
    text as a NumPy array.
    """

    inputs = ("text",)
    # `encode` passes this many batches to one call. They are split again by their number of
    # tokens, which is faster for short texts.
    batches_per_call = 8

    def embed(self, text: str | Sequence[str]) -> Any:
        """Computes the vector of every token, and their mean.

        Args:
            text: A text, or a list of texts.

        Returns:
            An `Embedding`, or a list of them. An embedding model returns `SentenceEmbedding`s.

        Raises:
            ValueError: If the model is an export that has no token vectors.
        """
        return self._run("embed", self._embedding, {"text": text})

    def encode(
        self,
        texts: str | Sequence[str],
        prompt_name: str | None = None,
        *,
        batch_size: int | None = None,
        normalize_embeddings: bool = False,
        show_progress_bar: bool | None = None,
        truncate_dim: int | None = None,
        precision: str = "float32",
    ) -> np.ndarray:
        """Computes one vector for each text. The arguments match those of sentence-transformers.

        An embedding model uses the pooling that it was trained with. Any other model returns the
        mean of the token vectors. A warning is logged if a text is truncated.

        Args:
            texts: A text, or a list of texts.
            prompt_name: The name of one of the model's prompts, such as "query", to put before
                each text. By default, the model's default prompt is used, if it has one.
            batch_size: The number of texts that are passed to the model together.
            normalize_embeddings: Whether to scale each vector to unit length.
            show_progress_bar: Whether to show a progress bar.
            truncate_dim: Keep only this many leading dimensions, before any normalization.
            precision: "float32", "int8", "uint8", "binary" or "ubinary". The 8-bit types divide
                the range that each dimension has in this call, so vectors from different calls
                cannot be compared. The binary types pack the signs of 8 dimensions into a byte.

        Returns:
            An array with shape [texts, size], or [size] for a single text.

        Raises:
            ValueError: If the model has no prompt with that name.
        """
        if precision not in PRECISIONS:
            raise UsageError(f"precision must be {', '.join(PRECISIONS)}, not {precision!r:.40}.")
        if truncate_dim is not None and not (
            isinstance(truncate_dim, int | np.integer) and truncate_dim > 0
        ):
            raise UsageError(f"truncate_dim must be at least 1, not {truncate_dim!r:.40}.")
        encoder = copy.copy(self)  # other threads may be using `self`
        encoder.shows_progress = bool(show_progress_bar)
        if batch_size is not None:
            require_batch_size(batch_size)
            encoder.batch_size, encoder.batches_per_call = batch_size, 1

        vectors = encoder._vectors(texts, prompt_name)
        if not len(vectors):  # encode one text, only to learn the vector size
            vectors = encoder._vectors([""], prompt_name)[:0]
        self.wants_segmented_words = encoder.wants_segmented_words
        vectors = np.ascontiguousarray(vectors[..., :truncate_dim])
        return quantized(unit(vectors) if normalize_embeddings else vectors, precision)

    def encode_query(self, texts: str | Sequence[str], **arguments: Any) -> np.ndarray:
        """Like `encode`, but adds the model's prompt for queries to each text that lacks it."""
        return self._encode_as("query", texts, **arguments)

    def encode_document(self, texts: str | Sequence[str], **arguments: Any) -> np.ndarray:
        """Like `encode`, but adds the model's prompt for passages to each text that lacks it."""
        return self._encode_as("passage", texts, **arguments)

    def _encode_as(self, role: str, texts: Any, **arguments: Any) -> np.ndarray:
        texts = without_prompt(checked_texts(texts, "text"), self.prompts, role)
        return self.encode(texts, prompt_name(self.prompts, role), **arguments)

    def vectors(self, text: str | Sequence[str], prompt_name: str | None = None) -> Any:
        """Like `encode`, but returns a `Vector` for each text, which says if it was truncated."""
        return self._encode(text, prompt_name, Vector)

    def result_of(self, row: Row) -> Any:
        return self._embedding(row)

    def _vectors(self, texts: str | Sequence[str], prompt_name: str | None) -> np.ndarray:
        return np.array(self._encode(texts, prompt_name, lambda vector: vector), np.float32)

    def _encode(
        self, texts: str | Sequence[str], prompt_name: str | None, to_result: Callable[[Any], Any]
    ) -> Any:
        if prompt_name not in (None, *self.prompts):
            fix = f"It has {', '.join(self.prompts)}." if self.prompts else "Omit prompt_name."
            raise UsageError(f"This model has no prompt {prompt_name!r}. {fix}")
        signature, output = ("encode", "sentence_embedding") if self.prompts else ("embed", "mean")
        inputs = {"text": texts}
        if prompt_name:
            signature, inputs["prompt_name"] = "prompted", prompt_name
        return self._run(signature, lambda row: to_result(row[output]), inputs)

    def _embedding(self, row: Row) -> Embedding:
        tokens, vectors = row["tokens"][: row["count"]], row["token_vectors"][: row["count"]].copy()
        fields = tokens, vectors, row["mean"], row.get("pooled")
        return SentenceEmbedding(*fields, row["vector"]) if "vector" in row else Embedding(*fields)

    def _run(self, signature: str, to_result: Callable[[Row], Any], inputs: Row) -> Any:
        if signature not in self.served:
            raise UsageError(
                "This export has no vectors for tokens. Load the model that it was exported from."
            )
        return super()._run(signature, to_result, inputs)

    def _batches(
        self, signature: str, rows: list[int], width: Callable[[int], int]
    ) -> list[list[int]]:
        count = self.batches_per_call if signature in ("encode", "prompted") else 1
        return in_batches(rows, count * self.batch_size)


class SentenceEmbedder(Embedder):
    """Computes sentence embeddings, for search and similarity.

    Most programs only need `encode`. `model(text)` returns a `SentenceEmbedding`, or a `Vector` if
    the model was exported without token vectors. A table whose rows have two texts, such as a query
    and a passage, returns a `VectorPair` for each row, with the prompts that training would use.
    """

    def result_of(self, row: Row) -> Any:
        return self._embedding(row) if "vector" in row else Vector(row["sentence_embedding"])

    def _signature(self, inputs: Row) -> str:
        return "embed" if "embed" in self.served else "encode"

    def _run_table(self, table: Table) -> list[Any]:
        names = self._pair_columns(table)
        if not names:
            return super()._run_table(table)
        has_scores = self.about.get("has_scores", not table.first_whole(SEARCH_NAMES))
        roles = ("text", "text") if has_scores else ("query", "passage")
        sides = map(self._encode_cells, [*map(table.cells, names)], names, roles)
        return [*map(VectorPair, *sides)]

    def _pair_columns(self, table: Table) -> Sequence[str]:
        """Returns the names of the table's two text columns, or nothing if it has single texts."""
        query, passage = self.about.get("query_column"), self.about.get("passage_column")
        layouts = [(query or a, passage or b) for a, b in [*SEARCH_NAMES, *PAIR_NAMES]]
        names = table.first_whole(layouts)
        if table.find("text") and not (query or passage):
            return ()
        if names or table.find(*TEXT_NAMES):
            return names
        # Choose a layout that is half present, so that the error names the missing column.
        return next((layout for layout in layouts if table.find(*layout)), ())

    def _encode_cells(self, cells: list[Any], name: str, role: str) -> list[np.ndarray]:
        """Returns [size] for a cell with one passage, and [passages, size] for a list."""
        cells = checked_texts(_passage_texts(cells), name)
        lists = [cell if isinstance(cell, list) else [cell] for cell in cells]
        vectors = self._encode_as(role, [*itertools.chain(*lists)])
        parts = np.split(vectors, np.cumsum([*map(len, lists)], dtype=int))[:-1]
        return [
            part if isinstance(cell, list) else part[0]
            for cell, part in zip(cells, parts, strict=True)
        ]


def _passage_texts(cell: Any) -> Any:
    """Replaces each passage that is a dict with its title and text."""
    if isinstance(cell, Mapping) and "text" in cell:
        return f"{cell.get('title') or ''} {cell['text']}".strip()
    if isinstance(cell, list | tuple | np.ndarray):
        return [*map(_passage_texts, cell)]
    return cell


def served(export: Export) -> dict[str, Served]:
    modules, names = export.config.get("bertkit_sentence_modules") or {}, export.about["outputs"]
    prompts = modules.get("prompts", {})
    default_prompt = prompts.get(modules.get("default_prompt_name"), "")
    optional = {ours: theirs for ours, theirs in OPTIONAL_OUTPUTS.items() if theirs in names}

    def encode(text: Sequence[str], prompt_name: Sequence[str] = ()) -> Iterator[Row]:
        prefixes = [prompts[name] for name in prompt_name] or [default_prompt] * len(text)
        rows, cuts = zip(*map(export.encode, map(str.__add__, prefixes, text)), strict=True)
        for outputs, truncated in zip(export.run(rows, "sentence_embedding"), cuts, strict=True):
            yield outputs | {"truncated": truncated}

    def embed(text: Sequence[str]) -> Iterator[Row]:
        rows, cuts = zip(*(export.encode(default_prompt + item) for item in text), strict=True)
        for row, outputs, truncated in zip(rows, export.run(rows, *names), cuts, strict=True):
            yield {
                "tokens": [export.vocabulary.tokens[index] for index in row.ids],
                "token_vectors": outputs["last_hidden_state"],
                "mean": outputs["last_hidden_state"].mean(0),
                "count": len(row.ids),
                "truncated": truncated,
                **{ours: outputs[theirs] for ours, theirs in optional.items()},
            }

    signatures = {}
    if "last_hidden_state" in names:
        signatures["serving_default"] = signatures["embed"] = Served({"text": 1}, embed)
    if "sentence_embedding" in names:
        signatures["serving_default"] = signatures["encode"] = Served({"text": 1}, encode)
        signatures["prompted"] = Served({"text": 1, "prompt_name": 1}, encode)
    return signatures
