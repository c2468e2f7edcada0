"""What Transformers in float16, text-embeddings-inference and Granite's models need."""

import json
import shutil

import numpy as np
import pytest
import safetensors.numpy
from helpers import DOCUMENTS, FAMILIES, PRETRAINED, in_peers, read_json, released

import bertkit
from bertkit import modeling
from bertkit.data import Tokenizer, Vocabulary
from bertkit.data.features import classification

# ModernBERT pools the mean with no extra layer, and MPNet's position bias needs float32's range.
WITH_MEAN_LAYER = [
    PRETRAINED,
    *(FAMILIES / n for n in ("roberta", "distilbert", "electra", "deberta")),
]
IDS = np.random.default_rng(0).integers(5, 200, (4, 60))


def mean_classifier(start, gain=1.0):
    """`gain` multiplies the encoder's output."""
    model = modeling.BertClassifier.from_pretrained(start, mean_pooling=True)
    rng = np.random.default_rng(0)
    model.set_weights([own + rng.normal(0, 0.2, own.shape) for own in model.get_weights()])
    for variable in model.encoder.stack[-1].output_norm.weights:
        variable.assign(gain * variable)
    return model


@pytest.mark.parametrize("gain", [0.01, 1, 30])
def test_the_mean_layer_fits_float16_and_the_trained_weights_come_back_exactly(gain, tmp_path):
    model = mean_classifier(PRETRAINED, gain)
    model.save_pretrained(tmp_path)
    stored = safetensors.numpy.load_file(tmp_path / "model.safetensors")
    assert max(np.abs(value).max() for value in stored.values()) < np.finfo(np.float16).max
    again = modeling.BertClassifier.from_pretrained(tmp_path)
    np.testing.assert_equal(again.get_weights(), model.get_weights())


LOGITS = """
import json, sys, torch, transformers

folder, rows, found = sys.argv[1], json.load(sys.stdin), []
for dtype in (torch.float32, torch.float16):
    model = transformers.AutoModelForSequenceClassification.from_pretrained(folder, dtype=dtype)
    found.append([model(torch.tensor([ids])).logits[0].tolist() for ids in rows])
print(json.dumps(found))
"""


@pytest.mark.peers
@pytest.mark.parametrize("gain", [0.01, 30])
@pytest.mark.parametrize("start", WITH_MEAN_LAYER, ids=lambda path: path.name)
def test_transformers_computes_the_mean_in_float32_and_float16(start, gain, tmp_path):
    model = mean_classifier(start, gain)
    model.save_pretrained(tmp_path)
    single, half = json.loads(in_peers(LOGITS, tmp_path, input=json.dumps(IDS.tolist())))
    np.testing.assert_allclose(single, model({"input_ids": IDS})["logits"], atol=1e-5, rtol=0)
    np.testing.assert_allclose(half, single, atol=1e-2, rtol=0, equal_nan=False)


@pytest.mark.real
@pytest.mark.peers
def test_the_default_encoders_mean_is_right_in_float16(tmp_path):
    """As in a fitted head, the pooler centres the means and magnifies them, errors and all."""
    checkpoint = released("intfloat/e5-small-v2")
    model = modeling.BertClassifier.from_pretrained(checkpoint, mean_pooling=True, num_labels=384)
    texts = [*(lines[0] for lines in DOCUMENTS[:3]), " ".join(DOCUMENTS[3] * 20)]
    inputs, _ = classification.encode(
        Tokenizer(Vocabulary.find(checkpoint.folder)), texts, None, 512
    )
    means = np.asarray(model.mean(inputs, dropout=model.make_dropout(False)))
    scale = 0.5 / np.sqrt(means.var(0).mean())
    model.encoder.pooler.set_weights([scale * np.eye(384), -scale * means.mean(0)])
    model.classifier.set_weights([np.eye(384), np.zeros(384)])
    model.save_pretrained(tmp_path)
    rows = [[int(i) for i in row if i] for row in inputs["input_ids"].numpy()]
    assert len(rows[-1]) == 512
    single, half = json.loads(in_peers(LOGITS, tmp_path, input=json.dumps(rows)))
    np.testing.assert_allclose(single, np.tanh(scale * (means - means.mean(0))), atol=1e-4, rtol=0)
    np.testing.assert_allclose(half, single, atol=3e-2, rtol=0, equal_nan=False)


# The fields that have no default in its backends/candle/src/models/, at 0d124dc.
SIZES = "vocab_size hidden_size intermediate_size num_hidden_layers num_attention_heads"
REQUIRED_BY_TEI = {
    "modernbert": "hidden_activation initializer_cutoff_factor norm_eps norm_bias pad_token_id "
    "eos_token_id bos_token_id cls_token_id sep_token_id global_rope_theta attention_bias "
    "attention_dropout global_attn_every_n_layers local_attention local_rope_theta "
    "classifier_activation",
    "mpnet": "hidden_act hidden_dropout_prob attention_probs_dropout_prob layer_norm_eps "
    "relative_attention_num_buckets",
    "deberta": "hidden_act type_vocab_size layer_norm_eps relative_attention "
    "max_relative_positions position_biased_input pos_att_type",
}


@pytest.mark.parametrize("name", REQUIRED_BY_TEI)
def test_a_config_has_the_keys_that_text_embeddings_inference_requires(name, tmp_path):
    ids = {f"{role}_token_id": i for i, role in enumerate(["bos", "pad", "eos", "cls", "sep"])}
    theirs = read_json(FAMILIES / name / "config.json") | ids  # as a released model has them
    modeling.BertModel(modeling.BertConfig.from_dict(theirs)).save_pretrained(tmp_path)
    ours = read_json(tmp_path / "config.json")
    for key in f"{SIZES} max_position_embeddings initializer_range {REQUIRED_BY_TEI[name]}".split():
        assert ours.get(key) is not None, key
        assert ours[key] == theirs.get(key, ours[key]), key


@pytest.mark.parametrize("name", ["modernbert", "mmbert"])
def test_the_class_pretrainedtokenizer_is_read_as_a_generic_one(name, tmp_path):
    folder = shutil.copytree(FAMILIES / name, tmp_path / name)
    settings = read_json(path := folder / "tokenizer_config.json")
    found = []
    for named in ("PreTrainedTokenizerFast", "PreTrainedTokenizer"):
        path.write_text(json.dumps(settings | {"tokenizer_class": named}))
        found.append(Vocabulary.find(folder))
    assert found[0] == found[1]


HIDDEN = """
import json, sys, torch, transformers

model = transformers.AutoModel.from_pretrained(sys.argv[1])
print(json.dumps(model(torch.tensor(json.load(sys.stdin))).last_hidden_state.tolist()))
"""


@pytest.mark.peers
@pytest.mark.parametrize(
    ("name", "key", "value"),
    [("modernbert", "hidden_activation", "silu"), ("roberta", "hidden_act", "swish")],
)
def test_silu_is_computed_as_in_transformers(name, key, value, tmp_path):
    folder = shutil.copytree(FAMILIES / name, tmp_path / name)
    (folder / "config.json").write_text(
        json.dumps(read_json(folder / "config.json") | {key: value})
    )
    expected = json.loads(in_peers(HIDDEN, folder, input=json.dumps(IDS.tolist())))
    model = modeling.BertModel.from_pretrained(folder)
    np.testing.assert_allclose(model({"input_ids": IDS})["sequence_output"], expected, atol=1e-5)
    assert model.config.to_transformers()[key] == "silu"


SENTENCES = """
import json, sys, sentence_transformers

model = sentence_transformers.SentenceTransformer(sys.argv[1], model_kwargs={"dtype": "float32"})
print(json.dumps(model.encode(json.load(sys.stdin)).tolist()))
"""


@pytest.mark.real
@pytest.mark.peers
def test_granites_embeddings_are_those_of_sentence_transformers():
    released(name := "ibm-granite/granite-embedding-small-english-r2")
    texts = [*DOCUMENTS[0][:3], " ".join(DOCUMENTS[1] * 3)]
    expected = json.loads(in_peers(SENTENCES, name, input=json.dumps(texts)))
    np.testing.assert_allclose(bertkit.load(name).encode(texts), expected, atol=1e-4, rtol=0)
