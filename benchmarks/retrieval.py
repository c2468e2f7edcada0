"""Measures search: `Retriever` as it comes, fine-tuning on Cranfield, and the time of a query.

    python benchmarks/retrieval.py untrained cranfield [embedder=MODEL]
    python benchmarks/retrieval.py trained SEED [init_checkpoint=MODEL …]
    python benchmarks/retrieval.py recipe SEED EPOCHS       (in the peers' environment)
    python benchmarks/retrieval.py latency MODEL

The data is under $BERTKIT_DATA. The scores are computed here, apart from bertkit's own.
"""

import collections
import json
import os
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from common import MINILM, answer, keyword_arguments, squads_texts, time_each

sys.path.insert(0, str(Path(__file__).parents[1]))

ROOT = Path(os.environ.get("BERTKIT_DATA", "."))
TRAINING_QUERIES, MANY_PASSAGES = 150, 100_000
Figures = dict[str, float]


class Collection(NamedTuple):
    passages: list[str]
    queries: list[str]
    relevant: list[list[int]]  # for each query

    def part(self, queries: slice) -> "Collection":
        return Collection(self.passages, self.queries[queries], self.relevant[queries])

    def rows(self) -> list[dict[str, str]]:
        return [
            {"query": query, "passage": self.passages[index]}
            for query, relevant in zip(self.queries, self.relevant, strict=True)
            for index in relevant
        ]

    def ndcg(self, rankings: Sequence[Sequence[int]]) -> float:
        gains = 1 / np.log2(np.arange(2, 12))
        scores = [
            np.isin(ranking[:10], relevant) @ gains / gains[: len(relevant)].sum()
            for ranking, relevant in zip(rankings, self.relevant, strict=True)
        ]
        return float(np.mean(scores))

    def ndcg_of_vectors(self, queries: np.ndarray, passages: np.ndarray) -> float:
        cosines = queries @ passages.T / np.linalg.norm(passages, axis=1)
        return self.ndcg(np.argsort(-cosines, 1).tolist())


def _json_lines(path: str) -> list[Any]:
    return [*map(json.loads, (ROOT / path).read_text("utf-8").splitlines())]


def _cranfield() -> Collection:
    corpus = [row for row in _json_lines("cranfield/corpus.jsonl") if row["text"].strip()]
    numbers, relevant = (
        {row["_id"]: n for n, row in enumerate(corpus)},
        collections.defaultdict(list),
    )
    for line in (ROOT / "cranfield/qrels/test.tsv").read_text("utf-8").splitlines()[1:]:
        query, passage, _ = line.split()
        if passage in numbers:
            relevant[query].append(numbers[passage])
    queries = _json_lines("cranfield/queries.jsonl")
    texts = ([row["text"] for row in rows] for rows in (corpus, queries))
    return Collection(next(texts), next(texts), [relevant[row["_id"]] for row in queries])


def _xquad(language: str) -> Collection:
    articles = json.loads((ROOT / f"squad/xquad.{language}.json").read_bytes())["data"]
    paragraphs = [paragraph for article in articles for paragraph in article["paragraphs"]]
    asked = [(q["question"], [n]) for n, p in enumerate(paragraphs) for q in p["qas"]]
    return Collection([p["context"] for p in paragraphs], *map(list, zip(*asked, strict=True)))


def _banking() -> Collection:
    """A customer's question should find the five example questions of its intent."""
    known, asked = (_json_lines(f"few_labels/banking77/{n}.jsonl") for n in ("train_5", "test"))
    return Collection(
        [row["text"] for row in known],
        [row["text"] for row in asked],
        [[n for n, other in enumerate(known) if other["label"] == row["label"]] for row in asked],
    )


COLLECTIONS: dict[str, tuple[str, Callable[[], Collection]]] = {
    "cranfield": ("Cranfield", _cranfield),
    "xquad_en": ("XQuAD in English", lambda: _xquad("en")),
    "xquad_vi": ("XQuAD in Vietnamese", lambda: _xquad("vi")),
    "banking77": ("BANKING77, questions of the same intent", _banking),
}


def _bertkit(to_train: bool = False) -> Any:
    from bertkit.cli import process

    with process.lasting_imports():
        process.import_tensorflow(to_train=to_train)
    process.reuse_freed_memory()
    import bertkit

    return bertkit


def untrained(name: str, **arguments: Any) -> Figures:
    data = COLLECTIONS[name][1]()
    retriever = _bertkit().Retriever(data.passages, **arguments)
    figures = {}
    for method, weight in {"BM25": 1, "Vectors": 0, "Retriever": retriever.keyword_weight}.items():
        retriever.keyword_weight = weight
        hits = retriever.search(data.queries)
        figures[method] = data.ndcg([[hit.index for hit in row] for row in hits])
    return figures


def _scores_of(encode: Callable[[list[str]], np.ndarray], dev: Collection) -> Figures:
    queries, passages = encode(dev.queries), encode(dev.passages)
    quarter = passages.shape[1] // 4
    return {
        "whole": dev.ndcg_of_vectors(queries, passages),
        "quarter": dev.ndcg_of_vectors(queries[:, :quarter], passages[:, :quarter]),
    }


def trained(seed: str, has_dev: bool = False, **options: Any) -> Figures:
    """With a dev set, the run chooses among three models on the queries that it is scored on."""
    data, bertkit = _cranfield(), _bertkit(to_train=True)
    train, dev = data.part(slice(TRAINING_QUERIES)), data.part(slice(TRAINING_QUERIES, None))
    with tempfile.TemporaryDirectory() as work:
        (corpus := Path(work, "corpus.txt")).write_text("\n".join(data.passages), "utf-8")
        options = {"init_checkpoint": MINILM, "corpus_file": corpus} | options
        options |= {"dev": dev.rows()} if has_dev else {"do_eval": False}
        began = time.perf_counter()
        result = bertkit.train("embedding", train.rows(), seed=int(seed), **options)
    seconds = time.perf_counter() - began
    return {f"ndcg {n}": v for n, v in _scores_of(result.model.encode, dev).items()} | {
        "seconds": seconds
    }


def recipe(seed: str, epochs: str) -> Figures:
    """The example in sentence-transformers' training guide, in bfloat16 where that is fast."""
    import datasets
    import sentence_transformers as peer
    import torch
    from sentence_transformers.losses import MultipleNegativesRankingLoss

    data = _cranfield()
    train, dev = data.part(slice(TRAINING_QUERIES)), data.part(slice(TRAINING_QUERIES, None))
    began, model = time.perf_counter(), peer.SentenceTransformer(MINILM)
    if float(epochs):
        with tempfile.TemporaryDirectory() as work:
            arguments = peer.SentenceTransformerTrainingArguments(
                work,
                num_train_epochs=float(epochs),
                per_device_train_batch_size=16,
                learning_rate=2e-5,
                warmup_steps=0.1,
                batch_sampler="no_duplicates",
                bf16=torch.cpu._is_avx512_bf16_supported(),
                use_cpu=not torch.cuda.is_available(),
                save_strategy="no",
                report_to="none",
                seed=int(seed),
            )
            rows = datasets.Dataset.from_list(train.rows())
            loss = MultipleNegativesRankingLoss(model)
            peer.SentenceTransformerTrainer(model, arguments, rows, loss=loss).train()
    seconds = time.perf_counter() - began
    return {f"ndcg {n}": v for n, v in _scores_of(model.encode, dev).items()} | {"seconds": seconds}


def latency(embedder: str) -> Figures:
    """The passages are SQuAD's paragraphs, repeated."""
    texts = squads_texts(f"{ROOT}/squad/dev-v1.1.json", 2000)
    passages = (texts["paragraphs"] * MANY_PASSAGES)[:MANY_PASSAGES]
    model = _bertkit().load(embedder)
    distinct = model.encode_document(texts["paragraphs"])
    vectors = np.resize(distinct, (len(passages), distinct.shape[1]))
    began = time.perf_counter()
    retriever = _bertkit().Retriever(passages, model, vectors=vectors)
    figures, ratios = {"indexing": time.perf_counter() - began}, []
    for turn in range(6):
        queries = texts["questions"][turn::100]
        least = np.median(time_each(lambda query: vectors @ model.encode_query(query), queries))
        figures["search"] = float(np.median(time_each(retriever.search, queries)))
        ratios.append(figures["search"] / least)
    return figures | {"ratio": float(np.median(ratios[1:]))}


def main() -> None:
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    name, *words = sys.argv[1:]
    values = [word for word in words if "=" not in word]
    answer(globals()[name](*values, **keyword_arguments(word for word in words if "=" in word)))


if __name__ == "__main__":
    main()
