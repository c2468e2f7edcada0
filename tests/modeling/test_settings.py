"""A checkpoint's settings are honoured or refused by name. The right values are Transformers'."""

import dataclasses
import json
import shutil

import numpy as np
import pytest
import safetensors.numpy
import tensorflow as tf
from helpers import CASES, PRETRAINED, read_json, refusal, run

import bertkit
from bertkit.data import Tokenizer, Vocabulary
from bertkit.data.pretraining.manifest import Manifest
from bertkit.modeling import BertClassifier, BertConfig, ModelError
from bertkit.modeling.layers import Dropout

MODELS = CASES / "models"


@pytest.fixture
def changed(tmp_path):
    def changed(case="added_tokens", name="config.json", **changes):
        folder = shutil.copytree(MODELS / case, tmp_path / case, dirs_exist_ok=True)
        fields = read_json(folder / name) if (folder / name).exists() else {}
        (folder / name).write_text(json.dumps(fields | changes))
        return folder

    return changed


@pytest.mark.slow
def test_a_multi_label_model_gives_sigmoids(tmp_path):
    (tmp_path / "new.csv").write_text("text,label\nthe soup was good,food\n")
    flags = {"init_checkpoint": MODELS / "multi_label", "output_dir": tmp_path}
    run("run_classifier", "--do_predict --do_export", predict_file=tmp_path / "new.csv", **flags)
    expected = pytest.approx([0.943, 0.959, 0.040], abs=5e-4)
    assert np.loadtxt(tmp_path / "test_results.tsv").tolist() == expected
    assert (tmp_path / "predictions.csv").read_text().endswith(",food|price\n")
    for source in (MODELS / "multi_label", tmp_path / "saved_model"):
        answer = bertkit.load(source)("the soup was good")
        assert ([*answer.probabilities.values()], answer.labels) == (expected, ["food", "price"])
    config = read_json(tmp_path / "model" / "config.json")
    assert config["problem_type"] == "multi_label_classification"
    run("run_classifier", "--do_eval", eval_file=tmp_path / "new.csv", **flags)
    assert read_json(tmp_path / "metrics.json")["micro_f1"] == pytest.approx(2 / 3)


def test_added_tokens_travel_to_the_saved_model(tmp_path):
    run(
        "run_classifier",
        "--do_export",
        init_checkpoint=MODELS / "added_tokens",
        output_dir=tmp_path,
    )
    answers = bertkit.load(tmp_path / "saved_model")(
        ["the [E1] soup [/E1] was good", "covid was bad"]
    )
    assert [a.probabilities["no"] for a in answers] == pytest.approx([0.548, 0.947], abs=5e-4)
    vocabulary = Vocabulary.find(MODELS / "added_tokens")
    assert Vocabulary.find(tmp_path / "model") == vocabulary
    Manifest(8, 1, vocabulary, []).write(str(tmp_path / "records"))
    assert Manifest.find(str(tmp_path / "records")).vocabulary == vocabulary


def test_added_tokens_are_found_before_splitting_with_their_offsets(changed):
    folder = changed(name="added_tokens.json", **{"Was Good": 42})
    text = "xCÔVID.[E1][e1] was\tgood [SEP]"
    tokenizer = Tokenizer(folder / "vocab.txt")
    _, starts, ends = (column.to_list()[1] for column in tokenizer(["was", text, "good"]))
    assert [text[a:b] for a, b in zip(starts, ends, strict=True)] == [
        *["x", "CÔVID", ".", "[E1]", "[", "e", "1", "]", "was\tgood", "[", "SEP", "]"]
    ]
    assert tokenizer(["was", "good", "was good"]).ids.to_list() == [[7], [8], [42]]


def test_ideographs_may_stay_in_words_and_middle_tags_join_an_entity():
    answer = bertkit.load(MODELS / "chinese_chars_off")("東京 大学 に 行く")
    assert answer.probabilities["no"] == pytest.approx(0.782, abs=5e-4)
    assert [(e.type, e.start, e.end) for e in bertkit.load(MODELS / "bmes")("王小明")] == [
        ("NAME", 0, 3)
    ]


def test_classifier_dropout_replaces_the_hidden_one_before_the_head(changed):
    rates = {"hidden_dropout_prob": 0, "attention_probs_dropout_prob": 0}
    model = BertClassifier.from_pretrained(changed(classifier_dropout=0.75, **rates))
    inputs = {"input_ids": np.full([200, 3], 5)}
    pooled = model.pooled(inputs, dropout=Dropout(tf.constant([1, 2], tf.int64)), real_tokens=None)
    assert np.mean(pooled == 0) == pytest.approx(0.75, abs=0.03)
    assert BertConfig.from_dict(json.loads(model.config_json())) == model.config
    assert model.config.with_dropout(0.2).head_dropout == 0.2


@pytest.mark.parametrize(
    ("name", "key", "value"),
    [
        ("config.json", "add_cross_attention", True),
        ("config.json", "pruned_heads", {"0": [1]}),
        ("config.json", "quantization_config", {"bits": 8}),
        ("config.json", "auto_map", {"AutoModel": "own.Model"}),
        ("config.json", "problem_type", "regression"),
        ("config.json", "tokenizer_class", "BertJapaneseTokenizer"),
        ("tokenizer_config.json", "do_basic_tokenize", False),
        ("tokenizer_config.json", "never_split", ["e-mail"]),
        ("tokenizer_config.json", "truncation_side", "left"),
        ("special_tokens_map.json", "cls_token", {"content": "<s>"}),
        ("tokenizer.json", "model", {"type": "Unigram", "vocab": []}),
    ],
)
def test_a_setting_that_is_not_implemented_is_refused_by_name(changed, name, key, value):
    assert key in refusal("predict", str(changed(name=name, **{key: value})), "text")


def test_a_model_that_needs_another_word_splitter_is_refused(tmp_path):
    assert "BertJapaneseTokenizer" in refusal("predict", str(MODELS / "mecab"), "text")
    flags = {"init_checkpoint": MODELS / "mecab", "output_dir": tmp_path}
    assert "BertJapaneseTokenizer" in refusal("run_classifier", "--do_export", **flags)


def test_the_tokenizers_length_is_the_predictors(changed):
    model = bertkit.load(changed(name="tokenizer_config.json", model_max_length=6))
    cut, whole = model("the soup was good the soup"), model("the soup was good")
    assert cut.probabilities == whole.probabilities and cut.truncated and not whole.truncated


def test_load_makes_the_checks_that_the_scripts_make(changed):
    folder = changed("chinese_chars_off")
    with pytest.raises(ValueError, match="max_seq_length must be 1 or more"):
        bertkit.load(folder, max_seq_length="12")
    weights = safetensors.numpy.load_file(folder / "model.safetensors")
    bias = {"classifier.bias": np.float32([0, np.nan])}
    safetensors.numpy.save_file(
        {n: v.copy() for n, v in weights.items()} | bias, folder / "model.safetensors"
    )
    assert "classifier.bias holds NaN" in refusal("predict", str(folder), "text")
    vocabulary = Vocabulary.find(folder)
    dataclasses.replace(vocabulary, tokens=(*vocabulary.tokens, "more")).write(
        str(folder / "vocab.txt")
    )
    with pytest.raises(ValueError, match="has 40 tokens, and the config's vocab_size is 39"):
        bertkit.load(folder)


def test_a_quantized_model_is_not_saved_as_if_it_were_not(tmp_path):
    model = BertClassifier.from_pretrained(PRETRAINED)
    model.quantize("int8")
    with pytest.raises(ModelError, match="is quantized"):
        model.save_pretrained(tmp_path)
    assert not list(tmp_path.iterdir())
