"""Masked-LM and next-sentence loss and accuracy."""

from collections.abc import Mapping

import numpy as np
import tensorflow as tf

from ..data.sequences import Features
from ..training import cross_entropy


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
    return {
        "masked_lm": tf.reduce_sum(words * batch["masked_lm_weights"][:, :, None], 1),
        "next_sentence": measure(outputs["next_sentence_logits"], batch["next_sentence_labels"]),
    }


def score(tallies: Mapping[str, np.ndarray]) -> dict[str, float]:
    metrics: dict[str, float] = {}
    for task in ("masked_lm", "next_sentence"):
        loss, right, count = tallies[task].sum(0, dtype=np.float64).tolist()
        metrics |= {f"{task}_loss": loss / (count or 1), f"{task}_accuracy": right / (count or 1)}
    total = metrics["masked_lm_loss"] + metrics["next_sentence_loss"]
    return metrics | {"loss": total, "eval_examples": len(tallies["masked_lm"])}
