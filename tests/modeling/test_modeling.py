import dataclasses
import json
import shutil
import zipfile

import keras
import numpy as np
import pytest
import safetensors.numpy
import tensorflow as tf
from helpers import ORIGINAL, PRETRAINED, read_json

from bertkit import modeling
from bertkit.modeling import (
    BertClassifier,
    BertConfig,
    BertModel,
    BertPretrainer,
    ModelError,
    find_real_tokens,
)
from bertkit.modeling.activations import ACTIVATIONS
from bertkit.modeling.checkpoints.weights import named_weights
from bertkit.modeling.layers import Dropout

CONFIG = BertConfig.from_json_file(PRETRAINED / "bert_config.json")
HEADS = [
    BertModel,
    BertPretrainer,
    BertClassifier,
    modeling.BertSpanLabeler,
    modeling.BertTokenClassifier,
    modeling.BertMultipleChoice,
]


def batch(head=BertModel):
    rng = np.random.default_rng(0)
    mask = (np.arange(20) < np.array([3, 17, 9, 1, 12, 5])[:, None]).astype("int32")
    mask[1, 4:7] = 0  # padding need not be at the end
    inputs = {
        "input_ids": rng.integers(330, size=(6, 20)),
        "input_mask": mask,
        "segment_ids": rng.integers(2, size=(6, 20)),
    }
    if head is BertPretrainer:
        inputs["masked_lm_positions"] = np.array([[1, 2], [3, 16], [8, 0], [0, 0], [5, 6], [4, 0]])
    if head is modeling.BertMultipleChoice:
        inputs = {name: value.reshape(2, 3, 20) for name, value in inputs.items()}
    return {name: value.astype("int32") for name, value in inputs.items()}


def assert_same_weights(a, b):
    for ours, theirs in zip(a.trainable_weights, b.trainable_weights, strict=True):
        np.testing.assert_array_equal(ours, theirs)


@pytest.fixture
def folder(tmp_path):
    BertPretrainer.from_pretrained(PRETRAINED).save_pretrained(tmp_path)
    return tmp_path


def rewrite(folder, change):
    path = folder / "model.safetensors"
    safetensors.numpy.save_file(
        change({n: v.copy() for n, v in safetensors.numpy.load_file(path).items()}), path
    )


@pytest.mark.parametrize("head", HEADS)
def test_skipping_padding_changes_no_output_or_gradient(head):
    model, inputs = head.from_pretrained(PRETRAINED), batch(head)

    def results(real_tokens):
        with tf.GradientTape() as tape:
            outputs = model(inputs, real_tokens=real_tokens)
            loss = sum(tf.reduce_mean(tf.sin(value)) for value in outputs.values())
        return [
            *outputs.values(),
            *map(tf.convert_to_tensor, tape.gradient(loss, model.trainable_weights)),
        ]

    padded = results(None)
    for rounding in ({}, {"sizes": 4}, {"multiple": 16}):
        for ours, theirs in zip(
            results(find_real_tokens(inputs["input_mask"], **rounding)), padded, strict=True
        ):
            np.testing.assert_allclose(ours, theirs, atol=1e-5, rtol=0)


def test_only_real_tokens_are_computed_and_rounding_bounds_the_shapes():
    found = find_real_tokens(np.array([[1, 1, 0, 0], [1, 1, 1, 0]]))
    assert found.indices.numpy().tolist() == [0, 1, 3, 4, 5]
    assert found.rows.numpy().tolist() == [[0, 1, 1], [2, 3, 4]]
    rng = np.random.default_rng(0)
    masks = (np.arange(64) < rng.integers(1, rng.integers(2, 65), size=(8, 1)) for _ in range(60))
    rounded = [find_real_tokens(mask.astype("int32"), 8) for mask in masks]
    assert {r.indices.shape[0] for r in rounded} <= set(range(64, 513, 64))
    assert {r.rows.shape[1] for r in rounded} <= {16, 32, 48, 64}


@pytest.mark.parametrize("head", HEADS)
def test_every_weight_is_saved_and_loaded(head, tmp_path):
    model = head(CONFIG)
    assert {id(w.variable) for w in named_weights(model).values()} == set(
        map(id, model.trainable_weights)
    )
    model.save_pretrained(tmp_path)
    again = head.from_pretrained(tmp_path)
    assert again.config == CONFIG
    assert_same_weights(model, again)


@pytest.mark.parametrize("name", ["gelu", "gelu_erf"])
def test_gelus_written_derivative_is_autodiffs(name):
    def both(function, x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = function(x)
        return y, tape.gradient(y, x)

    x = tf.concat([tf.linspace(-9.0, 9.0, 1001), [-1e4, 1e4]], 0)
    exact = both(lambda x: tf.nn.gelu(x, approximate=name == "gelu"), tf.cast(x, tf.float64))
    np.testing.assert_allclose(both(ACTIVATIONS[name], x), exact, atol=2e-6, rtol=0)
    assert np.isfinite(both(ACTIVATIONS[name], tf.cast(x, tf.float16))).all()


def test_initial_weights():
    model = BertModel(BertConfig.from_preset("tiny", vocab_size=1000))
    attention, words = model.stack[0].attention, model.embeddings.words.numpy()
    assert not np.array_equal(attention.query.kernel, attention.key.kernel)
    assert np.abs(words).max() <= 0.04
    assert words.std() == pytest.approx(0.02 * 0.8796, rel=0.01)  # a normal, cut at two deviations


def test_dropout_follows_its_seed_and_rate_at_any_precision():
    ones = tf.ones([200, 500])

    def draws(seed, dtype="float32"):
        dropout = Dropout(tf.constant(seed, tf.int64))
        return [dropout(tf.cast(ones, dtype), 0.1).numpy().astype("float32") for _ in range(2)]

    first, second = draws([1, 2])
    assert (first == 0).mean() == pytest.approx(0.1, abs=0.005)
    assert first.mean() == pytest.approx(1, abs=0.005)
    for other in (second, draws([1, 3])[0], draws([2, 2])[0]):
        assert ((first == 0) & (other == 0)).mean() == pytest.approx(0.01, abs=0.002)
    np.testing.assert_array_equal(first == 0, draws([1, 2], "bfloat16")[0] == 0)


def test_dropout_is_on_only_in_training():
    model = BertClassifier(CONFIG.with_dropout(0.3))
    plain, again, noisy, noisier = (
        model(batch(), training=t)["logits"] for t in (False, False, True, True)
    )
    assert np.array_equal(plain, again)
    assert not np.array_equal(plain, noisy)
    assert not np.array_equal(noisy, noisier)


def test_every_form_of_a_checkpoint(tmp_path, folder):
    with zipfile.ZipFile(tmp_path / "release.zip", "w") as archive:
        for file in PRETRAINED.iterdir():
            archive.write(file, f"uncased_L-2/{file.name}")
    # As early Transformers named them, and without the prefix.
    rewrite(
        folder,
        lambda ws: {
            n.removeprefix("bert.")
            .replace("Norm.weight", "Norm.gamma")
            .replace("Norm.bias", "Norm.beta"): v
            for n, v in ws.items()
        },
    )
    expected = BertPretrainer.from_pretrained(PRETRAINED)
    for source in (
        PRETRAINED / "bert_model.ckpt",
        PRETRAINED / "bert_model.ckpt.index",
        tmp_path / "release.zip",
        folder,
    ):
        assert_same_weights(BertPretrainer.from_pretrained(source), expected)


def test_gelu_means_tanh_to_google_and_erf_to_transformers():
    fields = read_json(PRETRAINED / "bert_config.json")
    assert BertConfig.from_dict(fields).to_transformers()["hidden_act"] == "gelu_pytorch_tanh"
    theirs = BertConfig.from_dict(fields | {"model_type": "bert"})
    assert (theirs.hidden_act, theirs.to_transformers()["hidden_act"]) == ("gelu_erf", "gelu")


def test_a_head_is_kept_only_if_it_means_the_same(tmp_path, caplog):
    saved = BertClassifier(CONFIG, labels=["no", "yes", "maybe"])
    saved.save_pretrained(tmp_path)
    assert BertClassifier.from_pretrained(tmp_path).labels == ("no", "yes", "maybe")
    assert not caplog.messages
    for head, arguments in [
        (BertClassifier, {"labels": ["a", "b", "c"]}),
        (BertClassifier, {"num_labels": 2}),
        (modeling.BertTokenClassifier, {"num_labels": 3}),
    ]:
        caplog.clear()
        other = head.from_pretrained(tmp_path, **arguments)
        assert "classification head starts from random weights" in caplog.text
        assert not np.array_equal(other.classifier.kernel, saved.classifier.kernel)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model_type": "albert"}, "not a BERT: its model_type is 'albert'"),
        ({"position_embedding_type": "relative_key"}, "not a BERT"),
        (
            {"num_hidden_layers": 3},
            "lacks 16 of the model's weights, starting with bert.encoder.layer.2",
        ),
        ({"num_hidden_layers": 1}, "has bert.encoder.layer.1.* no such weight"),
        ({"vocab_size": 400}, r"word_embeddings.weight has shape \[330, 32\].*\[400, 32\]"),
        ({"hidden_size": "32"}, "config.json: hidden_size must be a whole number"),
        ({"num_attention_heads": 5}, "multiple of num_attention_heads"),
        ({"bertkit": {"format_version": 99}}, "newer bertkit"),
    ],
)
def test_configs_that_do_not_fit(folder, changes, message):
    (folder / "config.json").write_text(json.dumps(read_json(folder / "config.json") | changes))
    with pytest.raises(ModelError, match=message):
        BertModel.from_pretrained(folder)


def test_checkpoints_that_cannot_be_used(folder, tmp_path_factory):
    with pytest.raises(ModelError, match="has 4 attention heads"):
        BertModel.from_pretrained(folder, dataclasses.replace(CONFIG, num_attention_heads=2))
    rewrite(
        folder, lambda weights: {n: v for n, v in weights.items() if n != "cls.predictions.bias"}
    )
    with pytest.raises(ModelError, match="lacks 1 of .* cls.predictions.bias"):
        BertPretrainer.from_pretrained(folder)
    (folder / "model.safetensors").write_bytes(b"cut short")
    with pytest.raises(ModelError, match="model.safetensors is damaged"):
        BertModel.from_pretrained(folder)
    (folder / "model.safetensors").rename(folder / "pytorch_model.bin")
    with pytest.raises(ModelError, match="pytorch_model.bin is damaged"):
        BertModel.from_pretrained(folder)
    with pytest.raises(ModelError, match="no bert_config.json beside it"):
        BertModel.from_pretrained(ORIGINAL / "squad")
    copy = shutil.copytree(PRETRAINED, tmp_path_factory.mktemp("cut") / "copy")
    (copy / "bert_model.ckpt.data-00000-of-00001").write_bytes(b"cut short")
    with pytest.raises(ModelError, match="is damaged"):
        BertModel.from_pretrained(copy)


@pytest.mark.parametrize("frozen", [False, True])
@pytest.mark.slow
def test_the_encoder_is_a_layer_of_a_users_own_model(frozen, tmp_path):
    encoder = BertModel.from_pretrained(PRETRAINED, CONFIG.with_dropout(0.1))
    encoder.trainable = not frozen
    inputs = {name: keras.Input((None,), dtype="int32", name=name) for name in batch()}
    model = keras.Model(inputs, keras.layers.Dense(1)(encoder(inputs)["pooled_output"]))
    model.compile(keras.optimizers.Adam(3e-3), "mse")
    before, targets = encoder.stack[0].expand.kernel.numpy(), np.arange(6.0)
    start = model.evaluate(batch(), targets, verbose=0)
    model.fit(batch(), targets, epochs=15, verbose=0)
    assert model.evaluate(batch(), targets, verbose=0) < start
    assert np.array_equal(before, encoder.stack[0].expand.kernel) == frozen

    model.save(tmp_path / "own.keras")
    again = keras.saving.load_model(tmp_path / "own.keras")
    np.testing.assert_array_equal(again(batch()), model(batch()))
    assert len(again.trainable_weights) == len(model.trainable_weights)


@pytest.mark.slow
def test_a_head_fits_and_saves_as_a_keras_model(tmp_path):
    model = BertClassifier.from_pretrained(PRETRAINED, labels=["no", "yes"])
    model.compile(
        keras.optimizers.Adam(3e-3), keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    )
    labels = np.array([0, 1, 1, 0, 1, 0])
    model.fit(batch(), labels, epochs=25, verbose=0)
    model.save(tmp_path / "head.keras")
    again = keras.saving.load_model(tmp_path / "head.keras")
    assert again.labels == ("no", "yes")
    assert np.argmax(again(batch())["logits"], 1).tolist() == labels.tolist()
