"""`Retriever`: searches passages or a folder of documents, in memory."""

import importlib
import math
import numbers
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple, Self, overload

import numpy as np

from ..classifying import TextClassifier
from ..embedding import Embedder, prompt_of
from ..errors import UsageError
from ..language import is_english
from ..predictor import checked_texts
from ..vectors import unit
from . import DEFAULT_EMBEDDERS, documents, judgments
from .documents import Passage
from .index import KEYWORD_WEIGHT, Index, highest

RERANKED = 30  # passages, or `k` if that is more
CHECKED_VECTORS = 8
SAME_TEXT_COSINE = 0.9  # which allows for an int8 export of the model


class Hit(NamedTuple):
    """One result of `Retriever.search`.

    Attributes:
        index: The passage's position in `Retriever.passages`.
        score: The mixed score, or the reranker's if there is one. Higher is more relevant.
        text: The passage's text.
        source: The path of the passage's file, or None if it was given as a string.
        start: The offset of its first character in the file, as `Path.read_text` returns it.
        end: The offset after its last character.
    """

    index: int  # type: ignore[assignment]
    score: float
    text: str
    source: str | None
    start: int
    end: int


class Retriever:
    """Searches a collection by a mix of embeddings and BM25 keyword scores (hybrid search).

    Everything is held in memory. Several threads may search at once.

    Args:
        passages: A list of texts, or the path of a folder. A folder's text and Markdown files are
            split at headings, paragraphs and sentences into passages that fit the model.
        embedder: An embedding model, or anything that `load` opens. The default depends on the
            language of the passages.
        reranker: A cross-encoder that reorders the best 30 passages, or `k` if that is more.
        vectors: The passages' embeddings from `embedder.encode_document`, with shape
            [passages, size], so that they are not computed again. They may be truncated.
        keyword_weight: BM25's share of the score, from 0 (only embeddings) to 1 (only keywords).
            The default is the weight that was fitted when the embedder was trained, or else 1/3.
        encoding: The encoding of a folder's files.

    Attributes:
        passages: A named tuple of `text`, `source`, `start` and `end` for each passage.
        vectors: The passages' embeddings, at unit length.
        keyword_weight: BM25's share of the score.

    Raises:
        ValueError: If there are no passages, a file cannot be read, or `vectors` do not match.
    """

    def __init__(
        self,
        passages: str | os.PathLike[str] | Iterable[str],
        embedder: Any = None,
        reranker: Any = None,
        vectors: Any = None,
        *,
        keyword_weight: float | None = None,
        encoding: str = "utf-8",
    ) -> None:
        if keyword_weight is not None and not (
            isinstance(keyword_weight, numbers.Real) and 0 <= float(keyword_weight) <= 1
        ):
            raise UsageError(f"keyword_weight must be from 0 to 1, not {keyword_weight!r:.40}.")
        files: dict[str, str] = {}
        if isinstance(passages, str | os.PathLike):
            files = documents.read(os.path.expanduser(passages), encoding)
            texts = [*files.values()]
        elif not any(map(str.strip, texts := _list_of_texts(passages, "passages"))):
            raise UsageError("There are no passages to search. Give at least one.")

        self.embedder = _open(_default_for(texts) if embedder is None else embedder, "embedder")
        self.reranker = None if reranker is None else _open(reranker, "reranker")
        if files:
            self.passages = _split(files, self.embedder)
        else:
            self.passages = [Passage(text, None, 0, len(text)) for text in texts]
        texts = [passage.text for passage in self.passages]

        if vectors is None:
            self.vectors = self.embedder.encode_document(
                texts, normalize_embeddings=True, show_progress_bar=len(texts) > 256
            )
        else:
            self.vectors = _checked_vectors(vectors, texts, self.embedder)
        self._index = Index(texts, self.vectors)
        self._blanks = [index for index, text in enumerate(texts) if not text.strip()]
        fitted = self.embedder.about.get("keyword_weight", KEYWORD_WEIGHT)
        self.keyword_weight: float = fitted if keyword_weight is None else keyword_weight

    @overload
    def search(self, query: str, k: int = 10) -> list[Hit]: ...  # type: ignore[overload-overlap]
    @overload
    def search(self, query: Sequence[str], k: int = 10) -> list[list[Hit]]: ...
    def search(self, query: str | Sequence[str], k: int = 10) -> Any:
        """Finds the passages that are most relevant to a query.

        Args:
            query: A query, or a list of queries.
            k: The number of passages to return.

        Returns:
            A list of `Hit`s with the most relevant first, or such a list for each query.
        """
        if not isinstance(k, numbers.Integral) or k < 1:
            raise UsageError(f"k must be a whole number of at least 1, not {k!r:.40}.")
        queries = _list_of_texts([query] if isinstance(query, str) else query, "query")
        results = []
        for block, scores in self._index.scores(queries, self._query_vectors(queries)):
            for text, row in zip(queries[block], scores.mixed(self.keyword_weight), strict=True):
                results.append(self._hits(text, row, k))
        return results[0] if isinstance(query, str) else results

    def fit(self, queries: Sequence[str], relevant: Sequence[Any]) -> Self:
        """Sets `keyword_weight` to the value that gives the best nDCG@10 on labelled queries.

        The default weight is used unless another is better by more than chance would explain.

        Args:
            queries: The queries.
            relevant: For each query, the index of its relevant passage, a list of indices, or a
                dict from indices to relevance grades.

        Returns:
            This retriever.
        """
        if isinstance(relevant, Mapping):
            raise UsageError("relevant must be a list, with one item for each query.")
        queries, relevant = _list_of_texts(queries, "queries"), list(relevant)
        if not queries or len(queries) != len(relevant):
            raise UsageError(
                f"There are {len(queries):,} queries, and relevant passages for {len(relevant):,}. "
                "Give some queries, and the relevant passages of each."
            )
        grades = {
            (number, index): grade
            for number, judged in enumerate(relevant)
            for index, grade in _grades(judged, number, len(self.passages)).items()
        }
        vectors = self._query_vectors(queries)
        ndcg = judgments.Judgments(grades).ndcg_of_mixes(self._index, queries, vectors)
        self.keyword_weight = judgments.best_weight(ndcg)
        return self

    def __repr__(self) -> str:
        return f"<Retriever of {len(self.passages):,} passages>"

    def _query_vectors(self, queries: list[str]) -> np.ndarray:
        if not all(map(str.strip, queries)):
            raise UsageError("A query is empty. Give some text to search for.")
        size = self.vectors.shape[1]
        return self.embedder.encode_query(queries, truncate_dim=size, normalize_embeddings=True)

    def _hits(self, query: str, scores: np.ndarray, count: int) -> list[Hit]:
        scores[self._blanks] = -np.inf
        wanted = count if self.reranker is None else max(count, RERANKED)
        best = highest(scores, min(wanted, len(scores) - len(self._blanks))).tolist()
        if self.reranker is None:
            return [Hit(index, float(scores[index]), *self.passages[index]) for index in best]
        ranked = self.reranker.rank(query, [self.passages[index].text for index in best])
        return [Hit(best[at], score, *self.passages[best[at]]) for at, score in ranked[:count]]


def _list_of_texts(value: Any, name: str) -> list[str]:
    texts = checked_texts(value, name)
    if not isinstance(texts, list) or not all(isinstance(text, str) for text in texts):
        raise UsageError(f"{name} must be a list of texts.")
    return texts


def _package() -> Any:
    """Returns bertkit, which opens any model, or else bertkit_runtime, which opens exports."""
    return importlib.import_module(__name__.partition(".")[0])


def _default_for(texts: Sequence[str]) -> str:
    if _package().__name__ != "bertkit":
        raise UsageError("Give the folder of an exported embedding model as the embedder.")
    english, multilingual = DEFAULT_EMBEDDERS
    return english if is_english(texts) else multilingual


def _open(source: Any, role: str) -> Any:
    model = getattr(source, "model", source)  # a result of `bertkit.train` holds its predictor
    if isinstance(model, str | os.PathLike):
        model = _package().load(model)
    if role == "embedder" and not isinstance(model, Embedder):
        raise UsageError(f"The embedder must be an embedding model, and {source!s:.100} is not.")
    if role == "reranker":
        if not isinstance(model, TextClassifier):
            raise UsageError(f"The reranker must be a cross-encoder, and {source!s:.100} is not.")
        model.rank("query", ["passage"])  # so that an unsuitable classifier fails before encoding
    return model


def _split(files: Mapping[str, str], embedder: Embedder) -> list[Passage]:
    prompt = prompt_of(embedder.prompts, "passage")
    return documents.split(
        files,
        lambda texts: embedder.origin.count_tokens([prompt + text for text in texts]),
        embedder.about["max_seq_length"],
    )


def _checked_vectors(given: Any, texts: Sequence[str], embedder: Embedder) -> np.ndarray:
    """Returns the vectors at unit length. A few passages are encoded again, to compare."""
    rows = np.unique(np.linspace(0, len(texts) - 1, CHECKED_VECTORS, dtype=int))
    vectors, expected = np.asarray(given), embedder.encode_document([texts[row] for row in rows])
    size = expected.shape[1]
    if vectors.ndim != 2 or len(vectors) != len(texts) or not 0 < len(vectors.T) <= size:
        raise UsageError(
            f"vectors must have the shape ({len(texts)}, {size}), with one row for each "
            f"passage, not {vectors.shape}."
        )
    if vectors.dtype.kind != "f" or not np.isfinite(vectors).all():
        raise UsageError('vectors must be finite floats. Encode them with precision="float32".')
    vectors = unit(vectors)
    cosines = np.sum(vectors[rows] * unit(expected[:, : vectors.shape[1]]), 1)
    if cosines.min() < SAME_TEXT_COSINE:
        raise UsageError(
            f"vectors[{rows[cosines.argmin()]}] is not the embedder's vector of that passage. Give "
            "the model that made them as the embedder, or encode the passages again."
        )
    return vectors


def _grades(judged: Any, query: int, passages: int) -> dict[int, float]:
    if not isinstance(judged, Mapping):
        is_list = np.iterable(judged) and not isinstance(judged, str)
        judged = dict.fromkeys(judged if is_list else [judged], 1.0)
    for index, grade in judged.items():
        is_index = isinstance(index, numbers.Integral) and not isinstance(index, bool)
        if not is_index or not 0 <= int(index) < passages:
            raise UsageError(
                f"relevant[{query}] has {index!r:.40}. Give indices of passages, from 0 to "
                f"{passages - 1}."
            )
        if not isinstance(grade, numbers.Real) or not math.isfinite(grade):
            raise UsageError(f"relevant[{query}] has the grade {grade!r:.40}. Give a number.")
    if not (grades := {int(index): float(grade) for index, grade in judged.items() if grade > 0}):
        raise UsageError(
            f"relevant[{query}] has no relevant passage. Add one, or remove the query."
        )
    return grades
