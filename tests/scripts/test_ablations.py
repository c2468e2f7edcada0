"""The paper's ablations (§5, C.2): other objectives, other masks, and a frozen encoder."""

import dataclasses
import re

import keras
import numpy as np
import pytest
import tensorflow as tf
from helpers import ORIGINAL, PRETRAINED, TOPICS, read_json, read_weights, refusal, run

import bertkit
from bertkit import modeling
from bertkit.data import Tokenizer
from bertkit.data.features import classification
from bertkit.data.pretraining.record_opening import open_records
from bertkit.modeling import FeatureBased, Pretrained, find_real_tokens
from bertkit.modeling.layers import Dropout

pytestmark = pytest.mark.saved_models(False)

BRIEF = "--num_train_steps=3 --num_warmup_steps=1 --train_batch_size=4 --learning_rate=1e-3"
CONFIG = dataclasses.replace(modeling.Pretrained(PRETRAINED).config(), initializer_range=0.3)
CORPUS = {"input_file": ORIGINAL / "corpus.txt", "init_checkpoint": PRETRAINED}


def make_records(path, *words):
    run("create_pretraining_data", "--max_seq_length=48", *words, output_file=path, **CORPUS)
    return open_records(str(path)).sample(10_000)


@pytest.fixture(scope="module")
def records(tmp_path_factory):
    folder = tmp_path_factory.mktemp("objectives")
    make_records(folder / "both", "--dupe_factor=1")
    make_records(folder / "alone", "--dupe_factor=1 --next_sentence=false")
    make_records(folder / "ltr", "--dupe_factor=1 --objective=left_to_right")
    return folder


@pytest.fixture(scope="module")
def left_to_right(records):
    flags = {"input_file": records / "ltr", "output_dir": records / "run"}
    run("run_pretraining", BRIEF, "--objective=left_to_right", init_checkpoint=PRETRAINED, **flags)
    return records / "run"


def two_inputs(same_up_to):
    """Rows of three lengths, and the same rows with other tokens and segments from a place on."""
    rng = np.random.default_rng(0)
    ids, others = rng.integers(5, CONFIG.vocab_size, (2, 3, 12), np.int32)
    mask = (np.arange(12) < np.array([[12], [9], [7]])).astype(np.int32)
    later = (np.arange(12) >= same_up_to) * mask
    first = {"input_ids": ids * mask, "input_mask": mask, "segment_ids": 0 * mask}
    return first, first | {"input_ids": np.where(later, others, ids) * mask, "segment_ids": later}


def assert_causal(function, same_up_to=5):
    for before, after in zip(*(function(x).values() for x in two_inputs(same_up_to)), strict=True):
        np.testing.assert_array_equal(before[:, :same_up_to], after[:, :same_up_to])
        assert np.abs(before[:, same_up_to] - after[:, same_up_to]).max() > 1e-4


@pytest.mark.parametrize("skips", [False, True])
@pytest.mark.parametrize("head", ["BertPretrainer", "BertTokenClassifier", "BertSpanLabeler"])
def test_in_training_no_left_to_right_output_depends_on_a_later_token(head, skips):
    config = dataclasses.replace(CONFIG.with_dropout(0.1), left_to_right=True)
    model = getattr(modeling, head)(config)

    def as_the_trainer_does(inputs, **more):
        real = find_real_tokens(inputs["input_mask"], multiple=16) if skips else None
        return model(inputs | more, dropout=Dropout(tf.constant([1, 2])), real_tokens=real)

    for place in (1, 5):
        assert_causal(as_the_trainer_does, place)
    if head == "BertPretrainer":  # whose last layer computes the chosen positions only
        positions = np.tile(np.arange(7, dtype=np.int32), (3, 1))
        assert_causal(lambda inputs: as_the_trainer_does(inputs, masked_lm_positions=positions))


def test_left_to_right_the_last_token_is_pooled():
    model = modeling.BertClassifier(dataclasses.replace(CONFIG, left_to_right=True))
    inputs, _ = two_inputs(0)
    encoded = model.encoder(inputs)
    last = encoded["sequence_output"].numpy()[[0, 1, 2], [11, 8, 6]]
    pooled = np.tanh(model.encoder.pooler(last))
    np.testing.assert_allclose(encoded["pooled_output"], pooled, atol=1e-6)
    logits = model(inputs, real_tokens=find_real_tokens(inputs["input_mask"]))["logits"]
    np.testing.assert_allclose(logits, model.classifier(pooled), atol=1e-5)


@pytest.mark.slow
@pytest.mark.saved_models(True)
def test_it_stays_causal_through_fine_tuning_and_export(left_to_right, commands, tmp_path):
    script, files = commands["ner"]
    google_style = PRETRAINED / "bert_config.json"  # which cannot say left_to_right
    flags = files | {"init_checkpoint": left_to_right, "bert_config_file": google_style}
    assert "reads left to right" in run(script, "--do_train", output_dir=tmp_path, **flags)
    for folder in (left_to_right, tmp_path):
        loaded = tf.saved_model.load(str(folder / "saved_model"))
        ids = loaded.signatures["ids"]
        assert_causal(lambda x, ids=ids: ids(**{n: tf.constant(v) for n, v in x.items()}))
        assert read_json(folder / "model" / "config.json")["model_type"] == "bertkit"
        assert not (folder / "model" / "model.safetensors").exists()

    assert "next_token_loss" in read_json(left_to_right / "metrics.json")
    tokenizer = Tokenizer(PRETRAINED / "vocab.txt")
    inputs, _ = classification.encode(tokenizer, ["The river"], None, 48)
    logits = modeling.BertPretrainer.from_pretrained(left_to_right)(inputs)["masked_lm_logits"]
    for text in ("The river [MASK]", "The river [MASK] the sea."):
        (filling,) = bertkit.load(left_to_right / "saved_model")(text)
        assert filling.probabilities[0] == pytest.approx(np.max(tf.nn.softmax(logits[0, -2])), 1e-4)


def test_left_to_right_records_label_each_token_with_the_next(records):
    batch = open_records(str(records / "ltr")).sample(100)
    assert "next_sentence_labels" not in batch and (batch["text_ids"] == batch["input_ids"]).all()
    for row, length in enumerate(batch["input_mask"].sum(1)):
        used = batch["masked_lm_weights"][row] == 1
        assert batch["masked_lm_positions"][row][used].tolist() == list(range(length - 1))
        assert (batch["masked_lm_ids"][row][used] == batch["input_ids"][row, 1:length]).all()


def test_without_next_sentence_no_text_is_from_another_document(tmp_path):
    text = "\n\n".join("\n".join([word] * 41) for word in ("the", "a", "of"))
    (tmp_path / "text").write_text(text)
    flags = CORPUS | {"input_file": tmp_path / "text", "output_file": tmp_path / "r"}
    run("create_pretraining_data", "--next_sentence=false --max_seq_length=13", **flags)
    opened = open_records(str(tmp_path / "r"))
    special = {opened.vocabulary.ids[token] for token in ("[PAD]", "[CLS]", "[SEP]")}
    assert {len(set(row) - special) for row in opened.sample(1000)["text_ids"].tolist()} == {1}


@pytest.mark.slow
def test_no_next_sentence_leaves_no_untrained_weight(records, tmp_path):
    flags = {"input_file": records / "both", "output_dir": tmp_path}
    run("run_pretraining", BRIEF, "--next_sentence=false --model_size=tiny", **flags)
    metrics = read_json(tmp_path / "metrics.json")
    assert metrics["loss"] == metrics["masked_lm_loss"] and "next_sentence_loss" not in metrics
    assert not [name for name in read_weights(tmp_path) if "pooler" in name or "relation" in name]
    run("run_pretraining", "--do_eval", **flags)
    assert read_json(tmp_path / "metrics.json") == metrics
    assert bertkit.load(tmp_path).embed("The river").pooled is None


@pytest.mark.parametrize("rates", [(1, 0, 0), (0.8, 0, 0.2), (0.8, 0.2, 0), (0, 0.2, 0.8)])
def test_the_rates_of_table_8(rates, tmp_path):
    words = "--dupe_factor=60 --mask_rate={} --keep_rate={} --random_rate={}".format(*rates)
    batch = make_records(tmp_path / "r", words)
    used = batch["masked_lm_weights"] == 1
    shown = np.take_along_axis(batch["input_ids"], batch["masked_lm_positions"], 1)[used]
    masked = np.mean(shown == Tokenizer(PRETRAINED / "vocab.txt").vocabulary.ids["[MASK]"])
    kept = np.mean(shown == batch["masked_lm_ids"][used])
    assert len(shown) > 5000 and (masked, kept) == pytest.approx(rates[:2], abs=0.02)


def test_bad_input_names_the_flag(records, left_to_right, commands, tmp_path):
    def creating(words):
        return refusal("create_pretraining_data", words, output_file=tmp_path / "r", **CORPUS)

    def training(name, words="", start=PRETRAINED):
        flags = {"input_file": records / name, "init_checkpoint": start, "output_dir": tmp_path}
        return refusal("run_pretraining", words, **flags)

    def tagging(words):
        files = commands["ner"][1]
        return refusal("run_ner", words, init_checkpoint=PRETRAINED, output_dir=tmp_path, **files)

    assert "--random_rate=0.1 add up to 1.2" in creating("--mask_rate=1")
    assert "--do_whole_word_mask" in creating("--objective=left_to_right --do_whole_word_mask")
    assert "--next_sentence" in creating("--objective=left_to_right --next_sentence")
    assert "made for --objective=masked_lm" in training("both", "--objective=left_to_right")
    assert "made for --objective=left_to_right" in training("ltr", "--objective=masked_lm")
    assert "Give --next_sentence=false" in training("alone", "--next_sentence")
    assert "model for --objective=masked_lm" in training("ltr")
    assert "model for --objective=left_to_right" in training("both", start=left_to_right)
    assert "different --objective" in training(f"alone,{records / 'ltr'}")
    assert "--feature_layers has -3, but the model has 2" in tagging("--feature_layers=-1,-3")
    assert "--feature_layers must be whole numbers" in tagging("--feature_layers=last")
    needed = "--lstm_size needs --feature_layers, such as -1,-2, or --bilstm"
    assert needed in tagging("--lstm_size=8")
    assert "--feature_mix needs --feature_layers" in tagging("--feature_mix=weighted --bilstm")
    assert "Leave out --bilstm" in tagging("--bilstm --feature_layers=-1")
    assert "--lstm_size needs --bilstm" in refusal("run_squad", "--lstm_size=8")


def moved(folder):
    before = Pretrained(PRETRAINED).weights
    return {
        name
        for name, stored in Pretrained(folder).weights.items()
        if name not in before or not np.array_equal(stored.read(), before[name].read())
    }


@pytest.mark.slow
def test_a_frozen_encoders_weights_do_not_move(commands, tmp_path):
    script, files = commands["classifier"]
    flags = files | {"init_checkpoint": PRETRAINED, "output_dir": tmp_path, "learning_rate": 0.1}
    run(script, "--freeze_encoder --num_replicas=2 --dropout=0.1 --do_train", **flags)
    assert moved(tmp_path) == {"classifier.weight", "classifier.bias"}
    assert np.abs(read_weights(tmp_path)["classifier.bias"]).min() > 0
    assert len(bertkit.load(tmp_path)(TOPICS[0][0]).probabilities) == 3


@pytest.mark.slow
def test_a_frozen_encoder_has_no_dropout_and_a_new_pooler_is_trained(
    left_to_right, commands, tmp_path
):
    model, (inputs, _) = modeling.BertSpanLabeler(CONFIG.with_dropout(0.5)), two_inputs(0)
    model.freeze_encoder()
    np.testing.assert_array_equal(*(model(inputs, training=t)["end_logits"] for t in (True, False)))

    script, files = commands["swag"]
    flags = files | {"init_checkpoint": left_to_right, "output_dir": tmp_path}
    run(script, "--freeze_encoder --do_train --do_export=false --num_train_epochs=9", **flags)
    bias = "bert.pooler.dense.bias"
    first = Pretrained(tmp_path / "checkpoints").weights[bias].read()
    assert first.any()

    flags = files | {"resume_from": tmp_path, "output_dir": tmp_path.with_name("frozen_longer")}
    run(script, "--freeze_encoder --do_train --do_export=false --num_train_epochs=18", **flags)
    assert (Pretrained(flags["output_dir"] / "checkpoints").weights[bias].read() != first).any()


@pytest.mark.slow
@pytest.mark.saved_models(True)
def test_feature_based_tagging_learns_resumes_and_serves(commands, tmp_path):
    script, files = commands["ner"]
    how = "--feature_layers=all --feature_mix=weighted --lstm_size=32 --learning_rate=2e-2"
    how += " --num_train_epochs=400 --eval_steps=1000 --adam_bias_correction"
    flags = files | {"output_dir": tmp_path}
    run(script, how, init_checkpoint=PRETRAINED, **flags)
    assert read_json(tmp_path / "metrics.json")["f1"] == 1
    assert {name.split(".")[0] for name in moved(tmp_path)} == {"features", "classifier"}
    assert Pretrained(tmp_path).weights["features.mix"].read().all()
    again = run(script, how, "--do_train --do_export=false", init_checkpoint=PRETRAINED, **flags)
    assert "This run has finished" in again
    assert "f1 1.0000" in run(script, "--do_eval", **flags)
    found = bertkit.load(tmp_path / "saved_model")(["The bakery on Mill Street opens.", ""])
    assert [[entity.text for entity in row] for row in found] == [["bakery", "Mill Street"], []]


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["ner", "squad"])
@pytest.mark.saved_models(True)
def test_a_bilstm_is_trained_with_a_left_to_right_encoder(kind, left_to_right, commands, tmp_path):
    script, files = commands[kind]
    flags = files | {"output_dir": tmp_path}
    run(
        script,
        "--bilstm --lstm_size=8 --learning_rate=1e-2",
        init_checkpoint=left_to_right,
        **flags,
    )
    before, after = (Pretrained(folder).weights for folder in (left_to_right, tmp_path))
    name = "bert.encoder.layer.0.output.dense.bias"  # which weight decay leaves alone
    assert (before[name].read() != after[name].read()).all()
    assert after["features.lstm.1.backward.recurrent"].shape == (8, 32)

    scores = read_json(tmp_path / "metrics.json")
    run(script, "--do_eval", **flags)
    assert read_json(tmp_path / "metrics.json") == scores
    texts = ["The bakery on Mill Street opens."] * (1 + (kind == "squad"))
    found, served = (str(bertkit.load(tmp_path / n)(*texts)) for n in ("model", "saved_model"))
    assert re.sub(r"\d\.\d+", "", found) == re.sub(r"\d\.\d+", "", served)

    inputs, head = two_inputs(0)[0], {"ner": "BertTokenClassifier", "squad": "BertSpanLabeler"}
    model = getattr(modeling, head.pop(kind)).from_pretrained(tmp_path)
    changed = inputs | {
        "input_ids": np.where(np.arange(inputs["input_ids"].shape[1]) == 2, 9, inputs["input_ids"])
    }
    one, other = (np.asarray([*model(x).values()][0])[:, 1] for x in (inputs, changed))
    assert (one != other).any()  # so a token now depends on the one after it
    assert getattr(modeling, *head.values()).from_pretrained(tmp_path).reader is None


def test_the_bilstm_reads_the_chosen_layers_and_no_padding(tmp_path):
    features = FeatureBased([0, 1], lstm_size=CONFIG.hidden_size // 2)
    model, (inputs, _) = modeling.BertTokenClassifier(CONFIG, 3, features=features), two_inputs(0)
    expected = model(inputs)["logits"].numpy()
    model.encoder.stack[1].expand.kernel.assign(0 * model.encoder.stack[1].expand.kernel)
    model.save(tmp_path / "model.keras")
    modeling.BertTokenClassifier(CONFIG, 3).save_pretrained(tmp_path)  # which the next replaces
    model.save_pretrained(tmp_path)
    shortest = {name: value[2:, :7] for name, value in inputs.items()}
    for same in (
        keras.saving.load_model(tmp_path / "model.keras"),
        model.from_pretrained(tmp_path),
    ):
        np.testing.assert_allclose(same(shortest)["logits"], expected[2:, :7], atol=1e-5)
    plain = modeling.BertTokenClassifier(CONFIG, 3)  # its classifier has the same shape
    assert plain.load_pretrained(Pretrained(tmp_path)) == ["classification head"]
