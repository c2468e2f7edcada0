"""Masked-LM and next-sentence loss and accuracy."""

from collections.abc import Callable, Mapping

import numpy as np
import tensorflow as tf

from ...data import Vocabulary
from ...data.features.sequences import Features
from ...interface.predictions import Predictions, Resampler
from ...training import cross_entropy

Batch = Mapping[str, np.ndarray]


def tally(outputs: Features, batch: Features) -> Features:
    """Each example's sums, on the device: its logits are too many to bring back."""

    def measure(logits: tf.Tensor, labels: tf.Tensor) -> tf.Tensor:
        right = tf.argmax(logits, -1, output_type=tf.int32) == labels
        return tf.stack(
            [
                cross_entropy(logits, labels),
                tf.cast(right, tf.float32),
                tf.ones_like(labels, tf.float32),
            ],
            -1,
        )

    words = measure(outputs["masked_lm_logits"], batch["masked_lm_ids"])
    sums = {"masked_lm": tf.reduce_sum(words * batch["masked_lm_weights"][:, :, None], 1)}
    if (pairs := outputs.get("next_sentence_logits")) is not None:
        sums["next_sentence"] = measure(pairs, batch["next_sentence_labels"])
    return sums


def score(tallies: Mapping[str, np.ndarray], word_task: str = "masked_lm") -> dict[str, float]:
    metrics: dict[str, float] = {}
    for key, task in {"masked_lm": word_task, "next_sentence": "next_sentence"}.items():
        if key in tallies:
            loss, right, count = tallies[key].sum(0, dtype=np.float64).tolist()
            metrics[f"{task}_loss"] = loss / (count or 1)
            metrics[f"{task}_accuracy"] = right / (count or 1)
    total = metrics[f"{word_task}_loss"] + metrics.get("next_sentence_loss", 0)
    return metrics | {"loss": total, "eval_examples": len(tallies["masked_lm"])}


class Tallies(Predictions):
    unit = "records"

    def __init__(self, tallies: Mapping[str, np.ndarray], word_task: str, is_whole: bool) -> None:
        self.tallies, self.word_task, self.is_whole = tallies, word_task, is_whole
        self.answers, self.best_by = tallies["masked_lm"], f"{word_task}_accuracy"

    def scores(self) -> dict[str, float]:
        """A file that has no next-sentence head has no total either."""
        found = score(self.tallies, self.word_task)
        return {name: own for name, own in found.items() if name != "loss" or self.is_whole}

    def resampler(self) -> Resampler:
        def scores(rows: np.ndarray) -> dict[str, float]:
            found = score({name: own[rows] for name, own in self.tallies.items()}, self.word_task)
            return {name: value for name, value in found.items() if name != "eval_examples"}

        return Resampler(len(self.answers), scores, {"next_sentence_accuracy": 1})


def score_sources(
    tallies: Mapping[str, Mapping[str, np.ndarray]], word_task: str, limit: int | None = None
) -> dict[str, float]:
    """The scores of the first `limit` rows of them all, and of each as "SOURCE:score"."""
    first, *others = tallies.values()
    joined = {key: np.concatenate([own[key] for own in tallies.values()])[:limit] for key in first}
    return score(joined, word_task) | {
        f"{source}:{name}": value
        for source, own in (tallies.items() if others else ())
        for name, value in score(own, word_task).items()
    }


def context_free_losses(
    train: Batch, vocabulary: Vocabulary, left_to_right: bool = False
) -> Callable[[Batch], np.ndarray]:
    """A function of a batch: each loss of the best guess from the one token that is shown.

    It knows how frequent each token is in `train`, and how often a chosen token is masked, kept or
    replaced. So at a [MASK] it is a unigram model, and elsewhere it mostly copies. Left to right
    nothing is shown.
    """

    def chosen(batch: Batch) -> tuple[np.ndarray, np.ndarray]:
        used = batch["masked_lm_weights"] > 0
        shown = np.take_along_axis(batch["input_ids"], batch["masked_lm_positions"], 1)
        return shown[used], batch["masked_lm_ids"][used]

    (shown, answers), mask = chosen(train), vocabulary.special.mask
    kept = np.mean(shown == answers) + 1e-6
    stray = (np.mean((shown != answers) & (shown != mask)) + 1e-6) / len(vocabulary)  # one token's
    counts = np.bincount(train["text_ids"][train["input_mask"] == 1], minlength=len(vocabulary))
    counts[vocabulary.special.first] = 0
    if not left_to_right:
        counts[vocabulary.special.separator] = 0
    prior = (counts + 1) / (counts + 1).sum()

    def losses(batch: Batch) -> np.ndarray:
        shown, answers = (np.minimum(ids, len(prior) - 1) for ids in chosen(batch))
        by_bayes = (kept * (shown == answers) + stray) / (kept * prior[shown] + stray)
        return -np.log(prior[answers] * np.where((shown == mask) | left_to_right, 1, by_bayes))

    return losses
