"""Training only the word table's used rows gives the weights that training all of them does."""

import dataclasses
import shutil

import numpy as np
import pytest
import tensorflow as tf
from helpers import PRETRAINED, TOPICS, killed_at

import bertkit
from bertkit import modeling
from bertkit.data import Vocabulary
from bertkit.modeling.checkpoints.weight_files import open_tf1
from bertkit.modeling.checkpoints.weights import named_weights
from bertkit.training import built, used_rows

pytestmark = pytest.mark.saved_models(False)

ROWS = [{"text": text, "label": label} for text, label in TOPICS]
DEV = [{"text": f"word{n} river", "label": "river"} for n in range(1500, 1504)]  # of unused rows
HOW = {"learning_rate": 1e-2, "weight_decay": 0.5, "train_batch_size": 8, "num_train_epochs": 2}
HOW |= {"max_seq_length": 32, "verbose": False, "save_checkpoints_steps": 2}


@pytest.fixture(scope="module")
def start(tmp_path_factory):
    folder, own = tmp_path_factory.mktemp("start"), Vocabulary.find(PRETRAINED)
    tokens = (*own.tokens, *(f"word{n}" for n in range(len(own), 2000)))
    modeling.BertModel(
        modeling.BertConfig(2000, 8, 1, 2, 8, initializer_range=0.2)
    ).save_pretrained(folder)
    dataclasses.replace(own, tokens=tokens).write(str(folder / "vocab.txt"))
    return folder


def train(rows=ROWS, *, whole=False, **how):
    with pytest.MonkeyPatch.context() as patch:
        if whole:
            patch.setattr(used_rows, "used_ids", lambda *_: None)
        result = bertkit.train(
            "classifier",
            rows,
            DEV,
            **HOW | how | ({"do_export": False} if "output_dir" in how else {}),
        )
    weights = {n: w.variable.numpy() for n, w in named_weights(result._bundle.model).items()}
    return weights | {"loss": result.metrics["loss"]}


def assert_close(ours, expected):
    for name, value in expected.items():
        if not name.endswith("key.bias"):  # whose gradient is only rounding
            np.testing.assert_allclose(ours[name], value, atol=2e-6, rtol=1e-5, err_msg=name)


def test_scores_and_checkpoints_see_the_whole_table(start, tmp_path):
    whole = train(init_checkpoint=start, output_dir=tmp_path / "whole", whole=True)
    assert_close(train(init_checkpoint=start, output_dir=tmp_path / "some"), whole)
    unused = modeling.Pretrained(start).weights[used_rows.WORD_TABLE].read()[-1]
    assert (np.abs(whole[used_rows.WORD_TABLE][-1]) < 0.995 * np.abs(unused)).all()
    for slot in ("", "/adam_m", "/adam_v"):
        ours, expected = (
            open_tf1(str(tmp_path / name / "checkpoints" / "model.ckpt-4"), slot)[
                used_rows.WORD_TABLE
            ].read()
            for name in ("some", "whole")
        )
        np.testing.assert_allclose(ours, expected, atol=1e-7, rtol=1e-4)


@pytest.mark.slow
def test_a_resume_is_exact_and_a_run_that_trained_all_rows_goes_on(start, tmp_path, monkeypatch):
    expected = train(init_checkpoint=start)
    for name, whole in {"some": False, "whole": True}.items():
        with killed_at(3):
            train(init_checkpoint=start, output_dir=tmp_path / name, whole=whole)
    other = shutil.copytree(tmp_path / "some", tmp_path / "other")
    np.testing.assert_equal(train(init_checkpoint=start, output_dir=tmp_path / "some"), expected)
    assert_close(train(init_checkpoint=start, output_dir=tmp_path / "whole"), expected)

    # On other text, the rows that had Adam's state go on moving.
    monkeypatch.setattr(used_rows, "MULTIPLE", 1)
    rows = [row | {"text": f"word{1000 + n}"} for n, row in enumerate(ROWS)]
    assert_close(
        train(rows, resume_from=other, num_replicas=2),
        train(rows, resume_from=other, num_replicas=2, whole=True),
    )


@pytest.mark.slow
def test_a_loss_that_reads_the_table_trains_all_of_it(start, monkeypatch):
    fine_tune = built.Built.fine_tune

    def with_a_pull(run, loss, *rest, **more):
        words = run.model.encoder.embeddings.words
        return fine_tune(
            run, lambda *a: loss(*a) | {"pull": tf.reduce_sum(words * words)}, *rest, **more
        )

    monkeypatch.setattr(built.Built, "fine_tune", with_a_pull)
    np.testing.assert_equal(train(init_checkpoint=start), train(init_checkpoint=start, whole=True))
