"""A model that gives vectors, in Python: what `bertkit.load` gives."""

import copy
import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ...errors import UsageError
from ...interface.predictor import Predictor, Row, in_batches


@dataclasses.dataclass(frozen=True)
class Embedding:
    tokens: list[str]
    token_vectors: np.ndarray
    mean: np.ndarray
    pooled: np.ndarray | None  # if the model has a pooler
    truncated: bool | None = dataclasses.field(default=False, kw_only=True)


@dataclasses.dataclass(frozen=True)
class SentenceEmbedding(Embedding):
    vector: np.ndarray  # the text's own, which `encode` gives


@dataclasses.dataclass(frozen=True)
class Vector:
    """All that an ONNX or LiteRT file gives of an embedding."""

    vector: np.ndarray
    truncated: bool | None = dataclasses.field(default=False, kw_only=True)


class Embedder(Predictor[Any]):
    inputs = ("text",)
    together = (
        8  # batches to encode. That signature makes chunks by tokens, which suits short texts.
    )

    def _run(self, signature: str, result: Callable[[Row], Any], inputs: Row) -> Any:
        if signature not in self.signatures:
            raise UsageError(
                "This export gives no vectors for tokens. Load the model that it was made from."
            )
        return super()._run(signature, result, inputs)

    def _batches(
        self, signature: str, rows: list[int], width: Callable[[int], int]
    ) -> list[list[int]]:
        together = self.together if signature in ("encode", "prompted") else 1
        return in_batches(rows, together * self.batch_size)

    def result_of(self, row: Row) -> Any:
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

    def encode(
        self,
        texts: str | Sequence[str],
        prompt_name: str | None = None,
        *,
        batch_size: int | None = None,
        normalize_embeddings: bool = False,
        show_progress_bar: bool | None = None,
    ) -> np.ndarray:
        """[texts, size] in float32, or one text's [size].

        A model that is not an embedding model gives the mean of its tokens. The keywords are those
        of sentence-transformers.
        """
        if prompt_name not in (None, *self.prompts):
            known = f"It has {', '.join(self.prompts)}." if self.prompts else "Leave it out."
            raise UsageError(f"This model has no prompt {prompt_name!r}. {known}")
        signature, name = ("encode", "sentence_embedding") if self.prompts else ("embed", "mean")
        named = {"prompt_name": prompt_name} if prompt_name else {}
        if batch_size is not None and batch_size < 1:
            raise UsageError(f"batch_size must be at least 1, not {batch_size}.")
        own = copy.copy(self)  # other threads may be calling this one
        own.shows_progress = bool(show_progress_bar)
        if batch_size:
            own.batch_size, own.together = batch_size, 1
        vectors = own._run(
            "prompted" if named else signature, lambda row: row[name], {"text": texts} | named
        )
        size = self.signatures[signature].structured_outputs[name].shape[-1]
        self.wants_segmented_words = own.wants_segmented_words
        found = np.array(vectors, np.float32) if len(vectors) else np.empty((0, size), np.float32)
        if normalize_embeddings:
            found /= np.maximum(np.linalg.norm(found, axis=-1, keepdims=True), 1e-12)
        return found


class SentenceEmbedder(Embedder):
    def _signature(self, given: Row) -> str:
        return "embed" if "embed" in self.signatures else "encode"

    def result_of(self, row: Row) -> Any:
        return self._embedding(row) if "vector" in row else Vector(row["sentence_embedding"])
