"""ModernBERT from random weights, Muon, and a share of masks that falls."""

import json

import numpy as np
import pytest
import tensorflow as tf
from helpers import (
    ORIGINAL,
    PRETRAINED,
    ROOT,
    curves,
    in_peers,
    read_json,
    read_weights,
    refusal,
    run,
)

import bertkit
from bertkit.data import Vocabulary
from bertkit.data.pretraining.dynamic_masking import Masking, draw_changing_masks
from bertkit.modeling import BertConfig, BertPretrainer
from bertkit.modeling.config import PRESETS
from bertkit.training import Schedule, muon
from bertkit.training.optimizer import Adam, Constants
from bertkit.training.trained_weights import TrainedWeights

pytestmark = pytest.mark.saved_models(False)

CORPUS = ORIGINAL / "corpus.txt"
MODERN = {
    "input_file": CORPUS,
    "vocab_file": PRETRAINED / "vocab.txt",
    "model_size": "tiny",
    "architecture": "ModernBERT",
    "optimizer": "muon",
    "masked_lm_prob": 0.3,
    "final_masked_lm_prob": 0.15,
    "max_seq_length": 32,
    "num_train_steps": 4,
    "train_batch_size": 8,
    "save_checkpoints_steps": 2,
    "keep_best": False,
}


@pytest.mark.parametrize("size", PRESETS)
def test_a_modernbert_has_about_the_weights_of_that_size_of_bert(size):
    bert, modern = (BertConfig.from_preset(size, family=own) for own in ("bert", "modernbert"))
    assert 3 * modern.intermediate_size == pytest.approx(2 * bert.intermediate_size, rel=0.07)
    assert BertConfig.from_dict(modern.to_transformers()).hidden_dropout_prob == 0


@pytest.mark.parametrize("shape", [(16, 48), (48, 16)])
def test_muon_keeps_the_directions_and_evens_out_their_sizes(shape):
    left, _, right = np.linalg.svd(np.random.default_rng(0).normal(size=shape), False)
    momentum = (left * np.geomspace(1e-3, 1e-5, 16) @ right).astype(np.float32)
    within = left.T @ muon.update(tf.constant(momentum)).numpy() @ right.T / (0.2 * 48**0.5)
    sizes = np.diag(within)
    assert 0.68 < sizes.min() < sizes.max() < 1.21
    np.testing.assert_allclose(within, np.diag(sizes), atol=1e-4)
    assert not muon.update(tf.zeros(shape)).numpy().any()


@pytest.mark.parametrize(("family", "count"), [("bert", 6), ("modernbert", 7)])
def test_muon_suits_the_matrices_of_each_layer(family, count):
    model = BertPretrainer(BertConfig.from_preset("tiny", family=family, vocab_size=9))
    model.make_weights()
    assert (
        sum(muon.suits(*own) for own in TrainedWeights(model, "float32").variables.items())
        == 2 * count
    )


@pytest.mark.parametrize("fuse", [None, "model", "weight"])
def test_muon_takes_the_marked_weights_and_leaves_adam_the_rest(fuse):
    gradients = np.random.default_rng(0).normal(size=(2, 4, 6)).astype(np.float32)
    ours, plain = ([tf.Variable(tf.zeros([4, 6])) for _ in range(2)] for _ in range(2))
    for weights, by_muon in (ours, [True, False]), (plain, ()):
        constants = Constants(weight_decay=0, max_grad_norm=0)
        optimizer = Adam(weights, Schedule(0.1, 10, 0), constants=constants, by_muon=by_muon)
        for gradient in gradients:
            optimizer.apply([tf.constant(gradient)] * 2, fuse=fuse)
    first, second = gradients
    moves = [muon.update(tf.constant(x)) for x in (first, 0.081 * first + 0.19 * second)]
    np.testing.assert_allclose(ours[0], -0.1 * moves[0] - 0.09 * moves[1], atol=1e-5)
    np.testing.assert_allclose(ours[1], plain[1], atol=1e-7)


def test_the_share_of_masks_moves_in_a_line():
    vocabulary = Vocabulary.find(PRETRAINED)
    batch = {
        "input_ids": tf.fill([1, 100], len(vocabulary) - 1),
        "input_mask": tf.ones([1, 100], tf.int32),
    }
    drawn = (
        draw_changing_masks(batch, tf.constant([7, step]), Masking(30, 0.3), vocabulary, 0.1, 5)
        for step in range(6)
    )
    assert [np.sum(own["masked_lm_weights"]) for own in drawn] == [30, 25, 20, 15, 10, 10]


@pytest.fixture(scope="module")
def modern(tmp_path_factory):
    folder = tmp_path_factory.mktemp("modern")
    return folder, run("run_pretraining", output_dir=folder, **MODERN)


@pytest.mark.slow
def test_it_resumes_exactly_and_is_the_same_on_any_replicas(modern, tmp_path):
    flags = MODERN | {"output_dir": tmp_path / "a"}
    run("run_pretraining", "--stop_at_step=2 --do_export=false", **flags)
    words = "--optimizer=adam --do_export=false"
    run("run_pretraining", words, resume_from=tmp_path / "a", output_dir=tmp_path / "adam")
    assert "Continuing from step 2" in run("run_pretraining", **flags)
    np.testing.assert_equal(read_weights(tmp_path / "a"), read_weights(modern[0]))
    by_adam, by_muon = (curves(own)["masked_lm_loss"] for own in (tmp_path / "adam", modern[0]))
    assert by_adam[3] == by_muon[3] and by_adam[4] != by_muon[4]

    words = "--num_replicas=2 --gradient_accumulation_steps=2 --do_export=false"
    run("run_pretraining", words, **MODERN, output_dir=tmp_path / "b")
    one, two = (curves(folder)["masked_lm_loss"] for folder in (modern[0], tmp_path / "b"))
    assert one == pytest.approx(two, abs=1e-4)


@pytest.mark.slow
def test_it_is_scored_as_any_other_run_is(modern, tmp_path):
    plain = {"masked_lm_prob": 0.15, "final_masked_lm_prob": "", "optimizer": "adam"}
    flags = {name: value for name, value in (MODERN | plain).items() if value != ""}
    printed = run("run_pretraining", "--do_export=false", output_dir=tmp_path, **flags)
    (before,) = (line for line in printed.splitlines() if "before training" in line)
    assert before in modern[1]
    assert curves(tmp_path)["masked_lm_loss"] != curves(modern[0])["masked_lm_loss"]


@pytest.mark.slow
def test_the_recipe_takes_records_that_are_packed_already(tmp_path):
    data = {"input_file": CORPUS, "vocab_file": MODERN["vocab_file"], "max_seq_length": 32}
    words = "--dynamic_masking --next_sentence=false --pack_documents --num_workers=1"
    run("create_pretraining_data", words, **data, output_file=tmp_path / "packed")
    recipe = f"--flagfile={ROOT / 'recipes/efficient.flags'}"
    how = {"input_file": tmp_path / "packed", "model_size": "mini", "output_dir": tmp_path / "run"}
    assert "add --pack_documents=false" in refusal("run_pretraining", recipe, **how)
    words = "--pack_documents=false --num_train_steps=1 --do_train --do_export=false"
    assert "Chose --learning_rate=0.0025" in run("run_pretraining", recipe, words, **how)
    assert read_json(tmp_path / "run/checkpoints/config.json")["initializer_range"] == 0.04


IN_TRANSFORMERS = """
import json, sys, transformers

fill = transformers.pipeline("fill-mask", sys.argv[1])
print(json.dumps([type(fill.model).__name__, [own["score"] for own in fill(sys.argv[2])]]))
"""


@pytest.mark.peers
def test_transformers_opens_it(modern):
    folder, text = modern[0] / "model", "The [MASK] leaves the river."
    assert read_json(folder / "config.json")["model_type"] == "modernbert"
    kind, scores = json.loads(in_peers(IN_TRANSFORMERS, folder, text))
    assert kind == "ModernBertForMaskedLM"
    (ours,) = bertkit.load(folder)(text)
    assert ours.probabilities[:5] == pytest.approx(scores, rel=1e-4)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ({"model_size": "", "init_checkpoint": PRETRAINED}, "has an architecture of its own"),
        ({"next_sentence": True}, "A modernbert has no next-sentence task"),
        ({"dynamic_masking": False}, "this run draws none"),
        ({"optimizer": "sgd"}, "one of adam, muon"),
    ],
)
def test_what_does_not_fit_is_refused(flags, cause, tmp_path):
    assert cause in refusal("run_pretraining", **MODERN | flags, output_dir=tmp_path)
