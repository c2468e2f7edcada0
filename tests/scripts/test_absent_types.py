"""More training on some of a tagger's types keeps the others."""

import numpy as np
import pytest
import tensorflow as tf
from helpers import TAGGED

import bertkit
from bertkit import run_ner

pytestmark = pytest.mark.saved_models(False)


def test_a_word_tagged_o_is_taught_the_starting_models_answer():
    batch = {
        "label_ids": tf.constant([[0, 1]]),
        "label_weights": tf.ones((1, 2)),
        "untaught_probabilities": tf.constant([[[0.25, 0.75]] * 2]),
    }
    logits = tf.math.log([[[0.1, 0.2, 0.7]] * 2])
    loss = run_ner.loss({"logits": logits}, batch, untaught=(0, 2))["loss"]
    assert float(loss) == pytest.approx(-0.25 * np.log(0.1) - 0.75 * np.log(0.7) - np.log(0.2))


@pytest.mark.slow
def test_unmarked_entities_of_the_absent_types_are_still_found(trained, capsys):
    pairs = [[word.rsplit("/", 1) for word in sentence.split()] for sentence in TAGGED]
    words, tags = ([[pair[i] for pair in sentence] for sentence in pairs] for i in (0, 1))
    rows = [
        {"tokens": tokens, "tags": [tag if tag.endswith("ORG") else "O" for tag in all_tags]}
        for tokens, all_tags in zip(words, tags, strict=True)
    ]
    start = trained("ner")
    result = bertkit.train("ner", rows, rows, init_checkpoint=start, max_seq_length=16)
    printed = capsys.readouterr().out
    assert "0.000125, to keep the types" in printed and "copies of them" in printed
    assert result.metrics["f1"] == 1  # the places that it finds are not counted as spurious
    assert result.model.tag(words) == tags
