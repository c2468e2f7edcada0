"""Python's own values, and calls from several threads."""

import concurrent.futures
import io
import logging
import random
import sys
import threading

import keras
import numpy as np
import pandas
import pytest
import tensorflow as tf
from helpers import ORIGINAL, PRETRAINED, TOPICS, refusal

import bertkit
from bertkit import modeling
from bertkit.library.rows import as_input
from bertkit.storage import staging
from bertkit.training import built
from bertkit.training.devices import Devices
from bertkit.training.start import Start

ROWS = [{"text": text, "label": label} for text, label in TOPICS]


def rows_of(split, **how):
    return as_input("train", split, **how).rows


def test_a_list_of_paths_is_not_a_corpus(tmp_path):
    paths = [str(ORIGINAL / "corpus.txt"), str(tmp_path)]
    assert as_input("train", paths, takes_several=True) == ",".join(paths)
    assert as_input("train", iter(paths[:1])) == paths[0]
    with pytest.raises(ValueError, match="missing.txt matches no file"):
        bertkit.train(
            "pretraining",
            ["my texts/missing.txt", "my texts/other.txt"],
            init_checkpoint=PRETRAINED,
        )
    with pytest.raises(ValueError, match="train takes one path"):
        bertkit.train("classifier", ["a.csv", "b.csv"])
    texts = ["It is in notes.txt", "https://a.org/b.txt", "."]
    assert rows_of(texts, takes_several=True) == [{"text": text} for text in texts]


def test_a_set_of_labels_is_a_list():
    rows = [{"text": "a", "label": {"b", "a"}}, {"text": "b", "label": frozenset()}]
    assert [row["label"] for row in rows_of(pandas.DataFrame(rows))] == [["a", "b"], []]


def test_an_empty_word_gets_its_tag(trained):
    model = bertkit.load(trained("ner") / "saved_model")
    found = model.tag([["The", "", "bakery", ""], ["Snow"]])
    assert found == [model.tag(["The", " ", "bakery", " "]), model.tag(["Snow"])]
    assert len(found[0]) == 4


def test_a_missing_text_is_refused_with_its_row(trained, monkeypatch):
    with pytest.raises(ValueError, match="^text, row 2: It is missing"):
        bertkit.load(folder := trained("classifier") / "saved_model")(
            pandas.Series(["a", "b", None])
        )
    given = b'{"text": "a"}\nb\n{"text": null}\n'
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(given)))
    assert "standard input, line 3, text: It is missing" in refusal("predict", str(folder))


class WithStockLayers(modeling.Head):
    def __init__(self, config, **kwargs):
        super().__init__(config, **kwargs)
        self.last = keras.layers.Dense(4)

    def logits(self, inputs, **how):
        return {"logits": self.last(self.pooled(inputs, **how))}


@pytest.mark.parametrize(
    "head, arguments",
    [
        (modeling.BertTokenClassifier, {"features": modeling.FeatureBased([1], lstm_size=4)}),
        (WithStockLayers, {}),
    ],
)
def test_the_seed_decides_the_weights_whoever_else_draws(head, arguments, monkeypatch):
    def weights(seed):
        start = Start(None, staging.open_pretrained(str(PRETRAINED)).config(), None)
        model, _ = start.build(
            head, Devices(tf.distribute.get_strategy()), "float32", seed=seed, **arguments
        )
        return np.concatenate([np.ravel(weight) for weight in model.weights])

    alone, begin = weights(1), keras.Layer.__init__
    # As another thread would, between any two layers.
    monkeypatch.setattr(
        keras.Layer, "__init__", lambda *a, **k: (random.random(), begin(*a, **k))[1]
    )
    np.testing.assert_array_equal(weights(1), alone)
    assert (weights(2) != alone).any()


@pytest.mark.slow
def test_calls_may_overlap(monkeypatch, capsys):
    log, train = logging.getLogger("bertkit"), built.Built.train
    before = log.level, log.propagate, log.handlers[:]
    both, first_ended = threading.Barrier(2, timeout=60), threading.Event()

    def in_turn(self, job):
        both.wait()
        assert self.options.seed == 1 or first_ended.wait(60)
        return train(self, job)

    def call(seed):
        how = {"init_checkpoint": PRETRAINED, "seed": seed, "verbose": seed == 1}
        try:
            return bertkit.train("classifier", ROWS, test=ROWS, num_train_epochs=1, **how)
        finally:
            first_ended.set()

    monkeypatch.setattr(built.Built, "train", in_turn)
    with concurrent.futures.ThreadPoolExecutor(2) as pool:
        results = [*pool.map(call, [1, 2])]
    assert [result.test_metrics["eval_examples"] for result in results] == [len(ROWS)] * 2
    assert (log.level, log.propagate, log.handlers) == before
    assert capsys.readouterr().out.count("Test set:") == 1
