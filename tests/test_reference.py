"""The original's numbers. See reference/README.md."""

import json

import keras
import numpy as np
import pytest
import tensorflow as tf
from helpers import ORIGINAL, PRETRAINED, REFERENCE, curves, read_json, read_weights, released, run

from bertkit.data import Tokenizer
from bertkit.data.features import classification
from bertkit.modeling import BertConfig, BertModel, BertPretrainer, find_real_tokens
from bertkit.modeling.checkpoints.weight_files import open_tf1

GOOGLES = "--vocab_file=pretrained/vocab.txt --bert_config_file=pretrained/bert_config.json"
TRAINING = read_json(ORIGINAL / "training.json")
TRAIN = {name: value for name, value in TRAINING.items() if name != "trajectory"} | {
    "init_checkpoint": PRETRAINED,
    "input_file": ORIGINAL / "examples.tfrecord",
}


def close(actual, expected, tolerance=1e-5):
    np.testing.assert_allclose(actual, expected, atol=tolerance, rtol=0)


def results(path):
    return {
        name: float(value)
        for name, value in (line.split(" = ") for line in path.read_text().splitlines())
    }


def assert_follows_the_original(folder):
    logged, final = curves(folder), read_json(folder / "metrics.json")
    *before, after = TRAINING["trajectory"]
    for name in ("masked_lm_loss", "next_sentence_loss"):
        close([*logged[name].values(), final[name]], [row[name] for row in (*before, after)])
    miss = np.abs(
        np.subtract([*logged["gradient_norm"].values()], [row["gradient_norm"] for row in before])
    ).max()
    assert miss <= 1e-5


@pytest.fixture
def in_original(monkeypatch):
    monkeypatch.chdir(ORIGINAL)


@pytest.mark.parametrize("skip_padding", [False, True])
def test_every_layer(skip_padding):
    expected = dict(np.load(ORIGINAL / "forward.npz"))
    names = ("input_ids", "input_mask", "segment_ids", "masked_lm_positions")
    inputs, real = {name: expected[name] for name in names}, expected["input_mask"] == 1
    how = {"real_tokens": find_real_tokens(inputs["input_mask"])} if skip_padding else {}
    model = BertPretrainer.from_pretrained(PRETRAINED)

    encoded, heads = model.encoder(inputs, all_layers=True, **how), model(inputs, **how)
    layers = [expected["embedding_output"], *expected["hidden_states"]]
    for ours, theirs in zip(encoded["hidden_states"], layers, strict=True):
        close(ours.numpy()[real], theirs[real])
    close(encoded["pooled_output"], expected["pooled_output"])
    for head in ("masked_lm", "next_sentence"):
        close(keras.ops.log_softmax(heads[f"{head}_logits"]), expected[f"{head}_log_probs"])


@pytest.mark.parametrize(
    "how",
    [
        "",
        "--skip_padding=false",
        "--gradient_accumulation_steps=3",
        "--num_replicas=2",
        pytest.param("--num_replicas=4", marks=pytest.mark.slow),
        pytest.param("--num_replicas=2 --gradient_accumulation_steps=4", marks=pytest.mark.slow),
        "--static_shapes",
        pytest.param(
            "--static_shapes --skip_padding=false --num_replicas=2 --gradient_accumulation_steps=2",
            marks=pytest.mark.slow,
        ),
    ],
)
def test_training(tmp_path, how):
    run(
        "run_pretraining",
        how,
        "--do_train --do_eval --do_export=false",
        output_dir=tmp_path,
        **TRAIN,
    )
    assert_follows_the_original(tmp_path)


@pytest.mark.slow
def test_training_ends_at_googles_weights_with_many_steps_a_call(tmp_path):
    run("run_pretraining", iterations_per_loop=7, num_replicas=2, output_dir=tmp_path, **TRAIN)
    theirs = open_tf1(str(ORIGINAL / "trained" / "model.ckpt-20"))
    for name, value in read_weights(tmp_path).items():
        close(value, theirs[name].read(), 1e-4)
    close(
        read_json(tmp_path / "metrics.json")["masked_lm_loss"],
        TRAINING["trajectory"][-1]["masked_lm_loss"],
    )


def test_records_are_googles_own(tmp_path):
    def examples(path):
        return [
            tf.train.Example.FromString(r)
            for r in tf.data.TFRecordDataset(str(path)).as_numpy_iterator()
        ]

    run(
        "create_pretraining_data",
        "--max_seq_length=48 --max_predictions_per_seq=7 --dupe_factor=5 --random_seed=12345",
        input_file=ORIGINAL / "corpus.txt",
        vocab_file=PRETRAINED / "vocab.txt",
        output_file=tmp_path / "records",
    )
    assert examples(tmp_path / "records")[:16] == examples(ORIGINAL / "examples.tfrecord")


def test_pretraining_command(tmp_path, in_original):
    run(
        "run_pretraining",
        "--bert_config_file=pretrained/bert_config.json "
        "--init_checkpoint=pretrained/bert_model.ckpt",
        "--input_file=examples.tfrecord --do_eval --max_seq_length=48 --max_predictions_per_seq=7",
        "--eval_batch_size=16 --max_eval_steps=1",
        output_dir=tmp_path,
    )
    expected = results(ORIGINAL / "expected" / "pretraining_eval_results.txt")
    assert results(tmp_path / "eval_results.txt") == pytest.approx(expected, abs=1e-5)


def test_classifier_command(tmp_path, in_original):
    run(
        "run_classifier",
        GOOGLES,
        "--init_checkpoint=classifier/model.ckpt --task_name=MRPC --data_dir=mrpc --do_eval",
        "--do_predict --max_seq_length=32 --eval_batch_size=11",
        output_dir=tmp_path,
    )
    expected = results(ORIGINAL / "expected" / "classifier_eval_results.txt")
    assert results(tmp_path / "eval_results.txt") == pytest.approx(expected, abs=1e-5)
    close(np.loadtxt(tmp_path / "test_results.tsv"), np.loadtxt("expected/test_results.tsv"))
    assert (tmp_path / "MRPC.tsv").read_text() == "index\tprediction\n" + "".join(
        f"{i}\t1\n" for i in range(11)
    )


def test_squad_command_and_its_export(tmp_path, in_original):
    run(
        "run_squad",
        GOOGLES,
        "--init_checkpoint=squad/model.ckpt --do_predict --predict_file=questions.json --do_export",
        "--max_seq_length=64 --doc_stride=24 --max_query_length=16 --n_best_size=20",
        output_dir=tmp_path,
    )
    answers = read_json("expected/predictions.json")
    assert read_json(tmp_path / "predictions.json") == answers
    ours = read_json(tmp_path / "nbest_predictions.json")
    for name, entries in read_json("expected/nbest_predictions.json").items():
        assert ours[name] == [pytest.approx(entry, abs=1e-4) for entry in entries]

    paragraphs = read_json("questions.json")["data"][0]["paragraphs"]
    questions, contexts = zip(
        *((q["question"], p["context"]) for p in paragraphs for q in p["qas"]), strict=True
    )
    saved = tf.saved_model.load(str(tmp_path / "saved_model"))
    served = saved.signatures["serving_default"](
        question=tf.constant(questions), context=tf.constant(contexts)
    )
    assert [text.decode() for text in served["answer"].numpy()] == list(answers.values())


def test_features_command(tmp_path, in_original):
    flags = (
        "--init_checkpoint=pretrained/bert_model.ckpt --input_file=sentences.txt "
        "--layers=-1,-2 --max_seq_length=48"
    )
    for name in ("features.jsonl", "features.npz"):
        run("extract_features", GOOGLES, flags, output_file=tmp_path / name)

    def flat(path):
        rows = [
            (line["linex_index"], f)
            for line in map(json.loads, path.read_text().splitlines())
            for f in line["features"]
        ]
        names = [(line, f["token"], [layer["index"] for layer in f["layers"]]) for line, f in rows]
        return names, [[layer["values"] for layer in f["layers"]] for _, f in rows]

    (names, values), expected = (
        flat(tmp_path / "features.jsonl"),
        flat(ORIGINAL / "expected" / "features.jsonl"),
    )
    assert names == expected[0]
    close(values, expected[1], 1e-4)
    arrays = np.load(tmp_path / "features.npz")
    assert [
        (line, token, [*arrays["layers"]])
        for line, token in zip(arrays["lines"], arrays["tokens"], strict=True)
    ] == names
    close(arrays["values"], expected[1], 1e-4)


@pytest.mark.parametrize(("size", "count"), [("base", 109_482_240), ("large", 335_141_888)])
def test_the_papers_parameter_counts(size, count):
    with keras.StatelessScope(initialize_variables=False):  # shapes only
        assert BertModel(BertConfig.from_preset(size)).count_params() == count


@pytest.mark.real
@pytest.mark.parametrize(
    ("name", "rows"), read_json(REFERENCE / "hub_outputs.json").items(), ids=lambda v: str(v)[:40]
)
def test_released_models(name, rows):
    checkpoint = released(name)
    model, tokenizer = BertModel.from_pretrained(name), Tokenizer(checkpoint.folder / "vocab.txt")
    for row in rows:
        inputs, _ = classification.encode(tokenizer, [row["text"]], [row["text_pair"] or ""], 128)
        assert inputs["input_ids"].numpy().tolist() == [row["input_ids"]]
        outputs = model(inputs)
        close(outputs["sequence_output"][0, 0, :8], row["first_token_hidden"], 1e-4)
        close(outputs["sequence_output"][0, -1, :8], row["last_token_hidden"], 1e-4)
        close(outputs["pooled_output"][0, :8], row["pooled"], 1e-4)
