"""A vector for a text, and one for each of its tokens."""

import copy
import dataclasses
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from .columns import PAIR_NAMES, SEARCH_NAMES, TEXT_NAMES, Table
from .errors import UsageError
from .export import Export
from .predictor import Predictor, Row, Served, checked_texts, in_batches

OF_SOME = {"pooled": "pooler_output", "vector": "sentence_embedding"}  # the file's name for each
PROMPT_NAMES = {"query": ["query"], "passage": ["document", "passage", "corpus"], "text": []}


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
    """All that an export gives of an embedding, if it lacks the tokens' vectors."""

    vector: np.ndarray
    truncated: bool | None = dataclasses.field(default=False, kw_only=True)


@dataclasses.dataclass(frozen=True)
class VectorPair:
    """Those of a row with two texts. A list of passages gives a [passages, size] `second`."""

    first: np.ndarray
    second: np.ndarray


def prompt_name(prompts: Mapping[str, str], role: str) -> str | None:
    """None stands for the default prompt, which is for a model that tells no roles apart."""
    named = {r: [n for n in names if prompts.get(n)] for r, names in PROMPT_NAMES.items()}
    return next(iter(named[role] or PROMPT_NAMES[role]), None) if any(named.values()) else None


class Embedder(Predictor[Any]):
    inputs = ("text",)
    together = 8  # batches to encode. They are cut again by tokens, which suits short texts.

    def _run(self, signature: str, result: Callable[[Row], Any], inputs: Row) -> Any:
        if signature not in self.served:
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

        def of(texts: str | Sequence[str]) -> np.ndarray:
            chosen = "prompted" if named else signature
            return np.array(
                own._run(chosen, lambda row: row[name], {"text": texts} | named), np.float32
            )

        found = of(texts)
        found = found if len(found) else of([""])[:0]  # which shows a vector's size
        self.wants_segmented_words = own.wants_segmented_words
        if normalize_embeddings:
            found /= np.maximum(np.linalg.norm(found, axis=-1, keepdims=True), 1e-12)
        return found


class SentenceEmbedder(Embedder):
    def _signature(self, given: Row) -> str:
        return "embed" if "embed" in self.served else "encode"

    def result_of(self, row: Row) -> Any:
        return self._embedding(row) if "vector" in row else Vector(row["sentence_embedding"])

    def _run_table(self, table: Table) -> list[Any]:
        """A row of two texts gives a `VectorPair`, with the prompts that training would use."""
        query, passage = self.about.get("query_column"), self.about.get("passage_column")
        layouts = [(query or a, passage or b) for a, b in [*SEARCH_NAMES, *PAIR_NAMES]]
        names = table.first_whole(layouts)
        if table.find("text") and not (names and (query or passage)):
            return super()._run_table(table)
        if not names and not table.find(*TEXT_NAMES):  # so that the missing half is named
            names = next((own for own in layouts if table.find(*own)), ())
        if not names:
            return super()._run_table(table)
        has_scores = self.about.get("has_scores", not table.first_whole(SEARCH_NAMES))
        roles = ("text", "text") if has_scores else ("query", "passage")
        sides = map(self._encode_cells, [*map(table.cells, names)], names, roles)
        return [*map(VectorPair, *sides)]

    def _encode_cells(self, cells: list[Any], name: str, role: str) -> list[np.ndarray]:
        """A cell is a passage, or a list of them. A passage may be a dict with a title."""

        def texts_of(cell: Any) -> Any:
            if isinstance(cell, Mapping) and "text" in cell:
                return f"{cell.get('title') or ''} {cell['text']}".strip()
            return [*map(texts_of, cell)] if isinstance(cell, list | tuple | np.ndarray) else cell

        cells = checked_texts(texts_of(cells), name)
        lists = [cell if isinstance(cell, list) else [cell] for cell in cells]
        vectors = self.encode([*itertools.chain(*lists)], prompt_name(self.prompts, role))
        parts = np.split(vectors, np.cumsum([*map(len, lists)], dtype=int))
        return [parts[row] if isinstance(c, list) else parts[row][0] for row, c in enumerate(cells)]


def served(export: Export) -> dict[str, Served]:
    modules, outputs = export.config.get("bertkit_sentence_modules") or {}, export.about["outputs"]
    prompts = modules.get("prompts", {})
    usual = prompts.get(modules.get("default_prompt_name"), "")

    def encode(text: Sequence[str], prompt_name: Sequence[str] = ()) -> Iterator[Row]:
        before = [prompts[name] for name in prompt_name] or [usual] * len(text)
        rows, cuts = zip(*map(export.encode, map(str.__add__, before, text)), strict=True)
        for found, is_cut in zip(export.run(rows, "sentence_embedding"), cuts, strict=True):
            yield found | {"truncated": is_cut}

    def embed(text: Sequence[str]) -> Iterator[Row]:
        rows, cuts = zip(*(export.encode(usual + own) for own in text), strict=True)
        for row, found, is_cut in zip(rows, export.run(rows, *outputs), cuts, strict=True):
            yield {
                "tokens": [export.vocabulary.tokens[index] for index in row.ids],
                "token_vectors": found["last_hidden_state"],
                "mean": found["last_hidden_state"].mean(0),
                "count": len(row.ids),
                "truncated": is_cut,
                **{name: found[own] for name, own in OF_SOME.items() if own in found},
            }

    ways = {"embed": Served({"text": 1}, embed)} if "last_hidden_state" in outputs else {}
    if "sentence_embedding" not in outputs:
        return ways | {"serving_default": ways["embed"]}
    ways |= dict.fromkeys(["serving_default", "encode"], Served({"text": 1}, encode))
    return ways | {"prompted": Served({"text": 1, "prompt_name": 1}, encode)}
