"""What a predictor gives for one input.

`truncated` is whether some of the text was too long to be read. It is None from a SavedModel that
does not say.
"""

import dataclasses
from typing import NamedTuple

import numpy as np


@dataclasses.dataclass(frozen=True)
class Classification:
    label: str
    probability: float
    probabilities: dict[str, float]
    truncated: bool | None = dataclasses.field(default=False, kw_only=True)


@dataclasses.dataclass(frozen=True)
class MultiLabel(Classification):
    """`labels` are those whose own probability is over their threshold. `label` is the best."""

    labels: list[str]


@dataclasses.dataclass(frozen=True)
class Score:
    score: float
    truncated: bool | None = dataclasses.field(default=False, kw_only=True)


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
    truncated: bool | None = dataclasses.field(default=False, kw_only=True)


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
    truncated: bool | None = dataclasses.field(default=False, kw_only=True)


@dataclasses.dataclass(frozen=True)
class SentenceEmbedding(Embedding):
    vector: np.ndarray  # the text's own, which `encode` gives


@dataclasses.dataclass(frozen=True)
class Vector:
    """All that an ONNX or LiteRT file gives of an embedding."""

    vector: np.ndarray
    truncated: bool | None = dataclasses.field(default=False, kw_only=True)


class Ranked(NamedTuple):
    index: int  # type: ignore[assignment]
    score: float
