"""Fine-tunes an embedding model. Keeps the trained model, its start, or the mean of the two."""

import collections
from collections.abc import Mapping, Sequence
from typing import Any, cast

import numpy as np

from ...data.readers.text_pairs import Pairs
from ...display.reporting import describe, log
from ...interface import Baseline
from ...options import EmbeddingOptions
from ...runtime.search.index import KEYWORD_WEIGHT
from ...training import Built, Trained
from ...training.trained_weights import Loss
from . import mining
from .predictions import Embed, Ranking, Vectors, measure_for
from .task import Embedding

MAX_TEXTS_FOR_AXES = 4096
FITTED = ("trained_share", "keyword_weight")  # the settings that the dev set decides
Weights = Sequence[np.ndarray]
BuiltEmbedder = Built[EmbeddingOptions]
TrainedEmbedder = Trained[EmbeddingOptions]


def fine_tune(
    built: BuiltEmbedder, loss: Loss, rotates: bool, exported: Mapping[str, Any]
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
    ends = start_weights, [weight.numpy() for weight in built.model.trainable_weights]

    def predict_at(share: float) -> Vectors:
        _blend(built, *ends, share)
        return predict()

    # Without a dev set, a rerun keeps what was decided with one.
    fitted = {name: exported[name] for name in FITTED if name in exported}
    after = predict() if before else None
    if before and after and built.options.fall_back and not built.options.resume_from:
        candidates = {1.0: after, 0.5: predict_at(0.5), 0.0: before}
        fitted = {"trained_share": _best_share(candidates)}
        after = candidates[fitted["trained_share"]]
    _blend(built, *ends, fitted.get("trained_share", 1.0))
    if fitted.get("trained_share") == 0:
        trained.bundle = trained.bundle.at(0)
    if before and after:
        name, score = before.best_by, before.scores()[before.best_by]
        after.start = Baseline("The model that it started from", name, score, is_trivial=False)
    if isinstance(after, Ranking):
        fitted["keyword_weight"] = after.fit_mix()
        if fitted["keyword_weight"] != KEYWORD_WEIGHT:
            log.info(f"Retriever will use the best keyword_weight, {fitted['keyword_weight']:.2g}.")
    trained.remember(**fitted)
    return trained, after


def _blend(built: BuiltEmbedder, start: Weights, end: Weights, share: float) -> None:
    """Gives the model this share of what training changed (Wortsman et al. 2022)."""
    for weight, first, last in zip(built.model.trainable_weights, start, end, strict=True):
        weight.assign((1 - share) * first + share * last)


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


def _best_share(candidates: Mapping[float, Vectors]) -> float:
    """A tie goes to the first. With --matryoshka_dims, the score is the mean over the sizes."""
    scores = {
        share: np.mean([model.main_score(size) for size in (None, *model.sizes)])
        for share, model in candidates.items()
    }
    best, model = max(scores, key=scores.__getitem__), candidates[1.0]
    sizes = ", averaged over the vectors' sizes," if model.sizes else ""
    message = (
        f"The dev set's {model.best_by}{sizes} is {scores[0.0]:.4f} before training, "
        f"{scores[1.0]:.4f} after it, and {scores[0.5]:.4f} for the mean of both models' weights."
    )
    if best == 0:
        log.warning(f"{message} So the model that it started from is kept. More rows may help.")
    else:
        log.info(f"{message} The {'trained model' if best == 1 else 'mean'} is kept.")
    return best
