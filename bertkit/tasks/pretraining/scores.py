"""Masked-LM and next-sentence loss and accuracy."""

from collections.abc import Callable, Mapping

import numpy as np
from keras import ops

from ...data import Vocabulary
from ...data.features.sequences import Features
from ...interface.predictions import Predictions, Resampler
from ...modeling.padding import Tensor
from ...training import cross_entropy

Batch = Mapping[str, np.ndarray]


def tally(outputs: Features, batch: Features) -> Features:
    """Returns each example's total loss, correct predictions and predictions, as [batch, 3].

    The sums are computed on the device, because the logits are too large to copy to the host.
    """

    def measure(logits: Tensor, labels: Tensor) -> Tensor:
        is_right = ops.cast(ops.argmax(logits, -1) == labels, "float32")
        return ops.stack([cross_entropy(logits, labels), is_right, ops.ones_like(is_right)], -1)

    words = measure(outputs["masked_lm_logits"], batch["masked_lm_ids"])
    sums = {"masked_lm": ops.sum(words * batch["masked_lm_weights"][:, :, None], 1)}
    if (pairs := outputs.get("next_sentence_logits")) is not None:
        sums["next_sentence"] = measure(pairs, batch["next_sentence_labels"])
    return sums


def score(tallies: Mapping[str, np.ndarray], word_task: str = "masked_lm") -> dict[str, float]:
    """Turns the results of `tally` into metrics. `word_task` is the prefix of the token metrics."""
    metrics: dict[str, float] = {}
    for key, task in {"masked_lm": word_task, "next_sentence": "next_sentence"}.items():
        if key in tallies:
            loss, right, count = tallies[key].sum(0, dtype=np.float64).tolist()
            metrics[f"{task}_loss"] = loss / (count or 1)
            metrics[f"{task}_accuracy"] = right / (count or 1)
    total = metrics[f"{word_task}_loss"] + metrics.get("next_sentence_loss", 0)
    return metrics | {"loss": total, "eval_examples": len(tallies["masked_lm"])}


class Tallies(Predictions):
    """The results of `tally` for a data set. `is_whole` is False if an export lacks a head."""

    unit = "records"

    def __init__(self, tallies: Mapping[str, np.ndarray], word_task: str, is_whole: bool) -> None:
        self.tallies, self.word_task, self.is_whole = tallies, word_task, is_whole
        self.answers, self.best_by = tallies["masked_lm"], f"{word_task}_accuracy"

    def scores(self) -> dict[str, float]:
        metrics = score(self.tallies, self.word_task)
        if not self.is_whole:  # Without the next-sentence head, the total loss is unknown.
            del metrics["loss"]
        return metrics

    def resampler(self) -> Resampler:
        def scores(rows: np.ndarray) -> dict[str, float]:
            sample = {name: sums[rows] for name, sums in self.tallies.items()}
            metrics = score(sample, self.word_task)
            del metrics["eval_examples"]
            return metrics

        return Resampler(len(self.answers), scores, {"next_sentence_accuracy": 1})


def score_sources(
    tallies: Mapping[str, Mapping[str, np.ndarray]], word_task: str, limit: int | None = None
) -> dict[str, float]:
    """Returns the scores of the first `limit` rows of all sources together.

    If there are several sources, also returns the scores of each, named "SOURCE:score".
    """
    sources = list(tallies.values())
    joined = {key: np.concatenate([sums[key] for sums in sources])[:limit] for key in sources[0]}
    metrics = score(joined, word_task)
    if len(sources) > 1:
        for source, sums in tallies.items():
            metrics |= {f"{source}:{name}": value for name, value in score(sums, word_task).items()}
    return metrics


def context_free_losses(
    train: Batch, vocabulary: Vocabulary, left_to_right: bool = False
) -> Callable[[Batch], np.ndarray]:
    """Returns a baseline that ignores context: a function from a batch to each prediction's loss.

    The baseline makes the best possible guess from the input token at the predicted position alone.
    From `train`, it knows each token's frequency, and how often a chosen token is masked, kept or
    replaced. At a [MASK] it is therefore a unigram model, and elsewhere it mostly copies its input.
    With `left_to_right`, the predicted token is never in the input, so it is a pure unigram model.
    """

    def chosen(batch: Batch) -> tuple[np.ndarray, np.ndarray]:
        """Returns the input token and the right answer at each predicted position."""
        used = batch["masked_lm_weights"] > 0
        shown = np.take_along_axis(batch["input_ids"], batch["masked_lm_positions"], 1)
        return shown[used], batch["masked_lm_ids"][used]

    (shown, answers), mask = chosen(train), vocabulary.special.mask
    # The probabilities that a chosen token is kept, and that one particular token replaces it.
    kept = np.mean(shown == answers) + 1e-6
    replaced = (np.mean((shown != answers) & (shown != mask)) + 1e-6) / len(vocabulary)
    counts = np.bincount(train["text_ids"][train["input_mask"] == 1], minlength=len(vocabulary))
    counts[vocabulary.special.first] = 0
    if not left_to_right:
        counts[vocabulary.special.separator] = 0
    prior = (counts + 1) / (counts + 1).sum()

    def losses(batch: Batch) -> np.ndarray:
        shown, answers = (np.minimum(ids, len(prior) - 1) for ids in chosen(batch))
        by_bayes = (kept * (shown == answers) + replaced) / (kept * prior[shown] + replaced)
        return -np.log(prior[answers] * np.where((shown == mask) | left_to_right, 1, by_bayes))

    return losses
