"""What a task scores without learning anything, to set beside a model's score."""

import collections
import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ..data.readers.conll import Tagged
from ..data.readers.squad import Questions
from ..reporting import log
from . import classes, squad
from .entities import Comparison

MARGIN = 0.05  # of the way from a baseline to a perfect score, which a useful model gains


class Baseline(NamedTuple):
    what: str  # the start of a sentence
    name: str  # of the score
    value: float
    perfect: float = 1.0
    is_trivial: bool = True  # or else it may be a good model, which little training cannot beat
    # Where one class has most rows, accuracy hides a gain. A correlation above this shows one.
    chance_mcc: float = 1.0

    def report(self, metrics: Mapping[str, float], cause: str) -> None:
        score, said = metrics[self.name], f"{self.what} gives {self.name} {self.value:.4f}."
        needed = self.value + MARGIN * (self.perfect - self.value) * self.is_trivial
        has_gained = score > needed or (score == needed and not self.is_trivial)
        if has_gained or metrics.get("mcc", 0) > self.chance_mcc:
            log.info(said)
        else:
            log.warning(f"{said} This model's {score:.4f} is no real gain on that. {cause}")


def of_labels(gold: np.ndarray, names: Sequence[str]) -> Baseline:
    """`gold` is class numbers, scores, or [rows, labels] of 0 and 1."""
    if gold.dtype.kind == "f":
        return Baseline("Guessing", "spearman", 0.0)
    counts = gold.sum(0) if gold.ndim == 2 else np.bincount(gold)
    what = f"Always answering {names[int(counts.argmax())]!r}"
    if gold.ndim == 1:
        chance = max(2 / len(gold) ** 0.5, MARGIN)  # two standard errors
        return Baseline(what, "accuracy", counts.max() / len(gold), chance_mcc=chance)
    always = np.broadcast_to(np.arange(len(counts)) == counts.argmax(), gold.shape)
    return Baseline(what, "micro_f1", classes.score_sets(gold > 0, always)["micro_f1"])


def of_entities(train: Tagged | None, dev: Tagged) -> Baseline:
    if train is None:
        return Baseline("Finding nothing", "f1", 0.0)
    counts = collections.Counter(zip(train.all("words"), train.all("tags"), strict=True))
    usual = {word: tag for (word, tag), _ in reversed(counts.most_common())}
    found = Comparison(dev, [usual.get(word, "O") for word in dev.all("words")]).scores()["f1"]
    return Baseline("Giving each word its commonest tag in training", "f1", found)


def of_questions(dev: Questions, version_2: bool) -> Baseline:
    sentences = {q.id: re.split(r"(?<=[.!?。])\s", q.context, maxsplit=1)[0] for q in dev.questions}
    tries = {"Always answering with the first sentence": sentences}
    tries |= {"Never answering": dict.fromkeys(sentences, "")} if version_2 else {}
    scores = {what: squad.score(dev.questions, own, version_2)["f1"] for what, own in tries.items()}
    return Baseline(best := max(scores, key=scores.__getitem__), "f1", scores[best], 100.0)
