"""Fine-tunes an embedding model, and keeps the starting model if that scores better."""

import collections
import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, cast

import numpy as np

from ...data.readers.text_pairs import Pairs
from ...display.reporting import describe, log
from ...options import EmbeddingOptions
from ...runtime.search.index import KEYWORD_WEIGHT
from ...training import Built, Trained, steps
from . import mining
from .predictions import Embed, Ranking, Vectors, measure_for
from .task import Embedding

MAX_TEXTS_FOR_AXES = 4096
BuiltEmbedder = Built[EmbeddingOptions]
TrainedEmbedder = Trained[EmbeddingOptions]


def fine_tune(
    built: BuiltEmbedder, loss: steps.Loss, rotates: bool, exported: Mapping[str, Any]
) -> tuple[TrainedEmbedder, Vectors | None]:
    """Returns the final model, and its predictions for the dev set if there is one.

    `exported` are the settings of the model that this run has already exported, if it is a rerun.
    """
    dev = built.splits.get("dev")

    def predict() -> Vectors:
        return cast(Vectors, built.predictions("dev"))

    if built.examples is None:
        return built.train(None), predict() if dev else None
    before = _prepare(built, rotates)
    start_weights = [weight.numpy() for weight in built.model.trainable_weights]
    trained = built.fine_tune(
        loss,
        lambda: predict().scores(),
        best_by=before.best_by if before else "loss",
        is_joint=not built.splits["train"].has_scores,
    )
    after = predict() if before else None
    if before and after:
        may_fall_back = built.options.fall_back and not built.options.resume_from
        keeps_start = may_fall_back and _is_worse(after, before)
    else:  # without a dev set, a rerun keeps what was decided with one
        keeps_start = exported.get("step") == 0
        trained.remember(**{n: v for n, v in exported.items() if n == "keyword_weight"})
    if keeps_start:
        for weight, value in zip(built.model.trainable_weights, start_weights, strict=True):
            weight.assign(value)
        trained, after = dataclasses.replace(trained, bundle=trained.bundle.at(0)), before
    if isinstance(after, Ranking):
        _fit_mix(trained, after)
    return trained, after


def _prepare(built: BuiltEmbedder, rotates: bool) -> Vectors | None:
    """Does all that needs the starting model's vectors, and returns its dev predictions."""
    task, train, dev = (
        cast(Embedding, built.bundle.task),
        built.splits["train"],
        built.splits.get("dev"),
    )
    if rotates:
        kernel = built.model.sentence_dense.kernel
        kernel.assign(np.eye(kernel.shape[0]))
    embed = _cached(lambda texts, role: task.unit_vectors(built.runner("dev"), texts, role))
    if count := built.options.mined_negatives:
        built.examples = task.groups(mining.with_negatives(train, embed, count))
    axes = _principal_axes(train, embed) if rotates else None

    def rotated(texts: Sequence[str], role: str) -> np.ndarray:
        return embed(texts, role) if axes is None else embed(texts, role) @ axes

    before = measure_for(dev)(dev, rotated, task.settings) if dev else None
    if rotates:
        kernel.assign(axes)
    if before and not built.output.points("dev") and not built.options.resume_from:
        log.info(f"Dev set, before training: {describe(before.scores())}")
        built.output.plot("dev", 0, before.scores())
    return before


def _cached(embed: Embed) -> Embed:
    vectors: dict[str, dict[str, np.ndarray]] = collections.defaultdict(dict)

    def cached_embed(texts: Sequence[str], role: str) -> np.ndarray:
        if new := [text for text in dict.fromkeys(texts) if text not in vectors[role]]:
            vectors[role].update(zip(new, embed(new, role), strict=True))
        return np.array([vectors[role][text] for text in texts])

    return cached_embed


def _principal_axes(train: Pairs, embed: Embed) -> np.ndarray:
    """Returns the rotation that puts the directions in which the texts differ most first.

    It changes no cosine of whole vectors, so truncated vectors start out as good as they can.
    """
    roles = ("text", "text") if train.has_scores else ("query", "passage")
    sides = [*dict.fromkeys(row.query for row in train.rows)], train.passages()
    samples = [texts[:: len(texts) // MAX_TEXTS_FOR_AXES + 1] for texts in sides]
    vectors = np.concatenate([*map(embed, samples, roles)])
    _, axes = np.linalg.eigh(np.cov(vectors.T))
    return np.asarray(axes[:, ::-1], np.float32)


def _is_worse(after: Vectors, before: Vectors) -> bool:
    """With --matryoshka_dims, the score is the mean over the sizes."""
    first, second = (
        np.mean([model.main_score(size) for size in (None, *model.sizes)])
        for model in (before, after)
    )
    if second < first:
        sizes = ", averaged over the vectors' sizes," if before.sizes else ""
        log.warning(
            f"Training took the dev set's {before.best_by}{sizes} from {first:.4f} to "
            f"{second:.4f}, so the model that it started from is kept. More rows may help."
        )
    return bool(second < first)


def _fit_mix(trained: TrainedEmbedder, dev: Ranking) -> None:
    if (weight := dev.fit_mix()) != KEYWORD_WEIGHT:
        trained.remember(keyword_weight=weight)
        log.info(f"On the dev set, the best keyword_weight is {weight:g}. Retriever will use that.")
