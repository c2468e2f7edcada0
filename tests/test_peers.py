"""Our models in Transformers, and our encoder on JAX, both in an environment without TensorFlow."""

import dataclasses
import json
import random
import shutil

import numpy as np
import pytest
from helpers import (
    CASES,
    ORIGINAL,
    PRETRAINED,
    TOPICS,
    in_peers,
    read_json,
    real_data,
    released,
    run,
)

import bertkit
from bertkit import modeling
from bertkit.data import Tokenizer, Vocabulary
from bertkit.data.features import classification
from bertkit.data.readers import conll
from bertkit.data.tokenization import tokenizer_settings

pytestmark = [pytest.mark.peers, pytest.mark.saved_models(False)]
TEXTS = ["The River leaves the CAFÉ.", "Má"]
PAIRS = ["It carries sand, toward the plain.", "Bees"]
HEADS = {
    "classifier": (modeling.BertClassifier, "SequenceClassification", {"logits": "logits"}),
    "regression": (modeling.BertClassifier, "SequenceClassification", {"logits": "logits"}),
    "squad": (
        modeling.BertSpanLabeler,
        "QuestionAnswering",
        {"start_logits": "start_logits", "end_logits": "end_logits"},
    ),
    "ner": (modeling.BertTokenClassifier, "TokenClassification", {"logits": "logits"}),
    "swag": (modeling.BertMultipleChoice, "MultipleChoice", {"logits": "logits"}),
    "pretraining": (
        modeling.BertPretrainer,
        "PreTraining",
        {
            "masked_lm_logits": "prediction_logits",
            "next_sentence_logits": "seq_relationship_logits",
        },
    ),
}
IN_TRANSFORMERS = """
import json, sys, transformers

texts, pairs, folders = json.load(sys.stdin)
results = []
for folder, kind in folders:
    auto = getattr(transformers, f"AutoModelFor{kind}")
    model, info = auto.from_pretrained(folder, output_loading_info=True)
    assert not any(info.values()), info
    assert model.config.architectures == [type(model).__name__]
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    inputs = tokenizer(texts, pairs, padding=True, return_tensors="pt")
    outputs = model(**{n: v[None] if kind == "MultipleChoice" else v for n, v in inputs.items()})
    results.append({n: v.tolist() for n, v in outputs.items()})
    results[-1]["labels"] = list(model.config.id2label.values())
print(json.dumps(results))
"""
REFUSED_IN_TRANSFORMERS = """
import sys, transformers

for folder in sys.argv[1:]:
    for kind in ("AutoModel", "BertModel", "BertForTokenClassification"):
        try:
            getattr(transformers, kind).from_pretrained(folder)
        except (OSError, ValueError):
            print("refused")
"""
TAGS_IN_TRANSFORMERS = """
import json, sys, torch, transformers

model = transformers.AutoModelForTokenClassification.from_pretrained(sys.argv[1])
tokenizer, tags = transformers.AutoTokenizer.from_pretrained(sys.argv[1]), []
for words in json.load(sys.stdin):
    inputs = tokenizer(words, is_split_into_words=True, return_tensors="pt")
    with torch.no_grad():
        best, owners = model(**inputs).logits[0].argmax(-1).tolist(), inputs.word_ids()
    tags += [model.config.id2label[best[owners.index(word)]] for word in range(len(words))]
print(json.dumps(tags))
"""
ON_JAX = """
import dataclasses, sys, jax, keras, numpy as np
from unittest import mock
from bertkit.modeling import BertPretrainer, attention, find_real_tokens, lstm, padding

assert keras.backend.backend() == "jax" and "tensorflow" not in sys.modules
model, expected = BertPretrainer.from_pretrained(sys.argv[1]), dict(np.load(sys.argv[2]))
names = ("input_ids", "input_mask", "segment_ids", "masked_lm_positions")
inputs = {name: expected[name].astype("int32") for name in names}
for real_tokens in (None, *(find_real_tokens(inputs["input_mask"], n) for n in (None, 8))):
    outputs = jax.jit(lambda x, r: model(x, real_tokens=r))(inputs, real_tokens)
    ours = {n.replace("logits", "log_probs"): keras.ops.log_softmax(v) for n, v in outputs.items()}
    print(max(abs(value - expected[name]).max() for name, value in ours.items()))

halved = BertPretrainer.from_pretrained(sys.argv[1], dtype="mixed_bfloat16")
for device, tested, is_fused in ("tpu:0", halved, 0), ("gpu:0", model, 0), ("gpu:0", halved, 1):
    with mock.patch.object(keras.distribution, "list_devices", lambda: [device]):
        lowered = jax.jit(lambda x: tested(x)).lower(inputs)
    assert ("dot_product_attention" in lowered.as_text(debug_info=True)) == is_fused
with mock.patch.object(attention, "_has_fused_kernel", lambda *_: True):
    fused = jax.jit(lambda x: model(x))(inputs)
np.testing.assert_allclose(fused["masked_lm_logits"], outputs["masked_lm_logits"], atol=1e-5)

causal = type(model.encoder)(dataclasses.replace(model.config, left_to_right=True))
cut = {"input_ids": inputs["input_ids"][:, :3]}
whole = causal({"input_ids": inputs["input_ids"]})["sequence_output"]
np.testing.assert_allclose(causal(cut)["sequence_output"], whole[:, :3], atol=1e-5)

encoder = type(model.encoder).from_pretrained(sys.argv[1], model.config.with_dropout(0.1))
ids = keras.Input((None,), dtype="int32")
own = keras.Model(ids, keras.layers.Dense(1)(encoder({"input_ids": ids})["pooled_output"]))
own.compile("adam", "mse")
losses = own.fit(inputs["input_ids"], np.full(4, 3.0), epochs=10, verbose=0).history["loss"]
assert losses[-1] < losses[0]

both = keras.layers.Bidirectional(keras.layers.LSTM(3, return_sequences=True))
mask = inputs["input_mask"]
x, layout = np.random.default_rng(0).normal(size=(*mask.shape, 5)), padding.Layout(mask)
both.build(x.shape)
ours = jax.jit(jax.grad(lambda x, m: lstm.read_both_ways(both, layout.pack(x), m, layout).sum()))
stock = jax.grad(lambda x: both(x, mask=mask != 0).sum())
np.testing.assert_allclose(ours(x, mask), stock(x), atol=1e-5)
"""


def test_transformers_gives_our_logits(trained, tmp_path):
    cases = [(trained(kind) / "model", *head) for kind, head in HEADS.items()]
    for lower in (False, True):  # casings that Transformers would not assume
        folder = shutil.copytree(cases[0][0], tmp_path / str(lower))
        Vocabulary(Vocabulary.find(folder).tokens, lower, False).write(str(folder / "vocab.txt"))
        cases.append((folder, *HEADS["classifier"]))
    request = [TEXTS, PAIRS, [(str(folder), kind) for folder, _, kind, _ in cases]]
    for (folder, head, _, names), theirs in zip(
        cases, json.loads(in_peers(IN_TRANSFORMERS, input=json.dumps(request))), strict=True
    ):
        model = head.from_pretrained(folder)
        inputs, _ = classification.encode(Tokenizer(folder / "vocab.txt"), TEXTS, PAIRS, 64)
        real = inputs["input_mask"].numpy() == 1
        outputs = model(
            {n: v[None] if head is modeling.BertMultipleChoice else v for n, v in inputs.items()}
        )
        for ours, name in names.items():
            where = real if outputs[ours].shape[:2] == real.shape else ...
            np.testing.assert_allclose(
                outputs[ours].numpy()[where], np.array(theirs[name])[where], atol=1e-4, rtol=0
            )
        assert list(getattr(model, "labels", theirs["labels"])) == theirs["labels"]


def test_transformers_refuses_the_models_that_it_cannot_express(tmp_path):
    config = modeling.Pretrained(PRETRAINED).config()
    causal = modeling.BertModel(dataclasses.replace(config, left_to_right=True))
    causal.save_pretrained(tmp_path / "a")
    features = modeling.FeatureBased([1], lstm_size=config.hidden_size // 2)
    modeling.BertTokenClassifier(config, features=features).save_pretrained(tmp_path / "b")
    assert in_peers(REFUSED_IN_TRANSFORMERS, tmp_path / "a", tmp_path / "b").count("refused") == 6


def test_the_reference_on_jax(tmp_path):
    modeling.BertPretrainer.from_pretrained(PRETRAINED).save_pretrained(tmp_path)
    errors = [float(line) for line in in_peers(ON_JAX, tmp_path, ORIGINAL / "forward.npz").split()]
    assert len(errors) == 3 and max(errors) < 1e-5


@pytest.mark.real
def test_a_released_tagger_gives_transformers_tags(tmp_path):
    name = str(released("dslim/bert-base-NER"))
    sentences = [
        s.words
        for s in conll.read(str(real_data("ner/emerging.dev.conll")), needs_tags=True).sentences
    ]
    sentences = [words for words in sentences if "".join(words).isascii()][:150]
    (tmp_path / "words.txt").write_text("\n\n".join(map("\n".join, sentences)))
    run(
        "run_ner",
        "--do_predict --document_context=false",
        init_checkpoint=name,
        predict_file=tmp_path / "words.txt",
        output_dir=tmp_path,
    )
    ours = conll.read(str(tmp_path / "predictions.conll"), needs_tags=True).all("tags")
    assert ours == json.loads(in_peers(TAGS_IN_TRANSFORMERS, name, input=json.dumps(sentences)))
    assert {"B-PER", "B-LOC", "I-ORG"} <= set(ours)
    assert read_json(tmp_path / "run.json")["options"]["document_context"] is False


SETTINGS_IN_TRANSFORMERS = """
import dataclasses, inspect, json, sys, transformers

texts, folders = json.load(sys.stdin)
keys = [field.name for field in dataclasses.fields(transformers.BertConfig)]
arguments = [*inspect.signature(transformers.BertTokenizer.__init__).parameters][2:-1]
tokenizers = [transformers.AutoTokenizer.from_pretrained(folder) for folder in folders]
ids = [tokenizer(texts, add_special_tokens=False).input_ids for tokenizer in tokenizers]
print(json.dumps([keys, arguments, ids]))
"""


def test_every_setting_of_transformers_is_in_a_table_and_added_tokens_give_its_ids(tmp_path):
    folder = shutil.copytree(CASES / "models" / "added_tokens", tmp_path / "theirs")
    whole = read_json(folder / "tokenizer.json")
    more = [
        ("was good", True, False),
        ("co", True, True),
        ("Soup.", False, False),
        ("vide", True, False),
    ]
    for number, (content, normalized, single_word) in enumerate(more):
        known = whole["model"]["vocab"].get(content)
        token = {"content": content, "normalized": normalized, "single_word": single_word}
        index = known or 42 + number - (number > 1)
        whole["added_tokens"].append(whole["added_tokens"][5] | token | {"id": index})
    (folder / "tokenizer.json").write_text(json.dumps(whole))
    Vocabulary.find(folder).write(str(tmp_path / "ours" / "vocab.txt"))
    shutil.copy(folder / "config.json", tmp_path / "ours")

    rng = random.Random(0)
    bits = ["co", "vid", "CÓ", "e", "[E1]", "[/E1]", "[e1]", "was", "good", "Soup", "soup", *"   ."]
    texts = ["".join(rng.choices(bits, k=rng.randint(1, 9))) for _ in range(2000)]
    folders = [str(folder), str(tmp_path / "ours")]
    printed = in_peers(SETTINGS_IN_TRANSFORMERS, input=json.dumps([texts, folders]))
    keys, arguments, ids = json.loads(printed)
    assert len(keys) > 20 and set(keys) <= modeling.config.SETTINGS.keys()
    assert len(arguments) > 5 and set(arguments) <= tokenizer_settings.SETTINGS.keys()
    assert ids == [Tokenizer(folder / "vocab.txt")(texts).ids.to_list()] * 2


ATTENTION_IN_TRANSFORMERS = """
import json, sys, transformers

model = transformers.AutoModel.from_pretrained(sys.argv[1], attn_implementation="eager")
tokenizer = transformers.AutoTokenizer.from_pretrained(sys.argv[1])
inputs = tokenizer(*json.load(sys.stdin), padding="max_length", max_length=40, return_tensors="pt")
print(json.dumps([layer.tolist() for layer in model(**inputs, output_attentions=True).attentions]))
"""


@pytest.mark.parametrize("name", ["own", "google-bert/bert-base-uncased"])
def test_attention_probabilities_are_those_of_transformers(name, trained):
    source = modeling.Pretrained(trained("pretraining")) if name == "own" else released(name)
    given = json.dumps([TEXTS, PAIRS])
    theirs = np.array(json.loads(in_peers(ATTENTION_IN_TRANSFORMERS, source.folder, input=given)))
    tokenizer = Tokenizer(Vocabulary.find(source.folder))
    features, _ = classification.encode(tokenizer, TEXTS, PAIRS, 40, pad=True)
    model, mask = modeling.BertModel.from_pretrained(source), features["input_mask"].numpy()
    for real_tokens in (None, modeling.find_real_tokens(mask)):
        ours = model(features, real_tokens=real_tokens, attentions=True)["attentions"]
        np.testing.assert_allclose(ours, theirs * mask[:, None, :, None], atol=1e-5, rtol=0)


@pytest.mark.saved_models(True)
def test_a_calibrated_multi_label_model_gives_the_same_probabilities_in_transformers(tmp_path):
    rows = [
        {"text": text, "labels": [name, "any"][: 1 + i % 2]}
        for i, (text, name) in enumerate(TOPICS)
    ]
    how = {
        "calibrate": True,
        "tune_thresholds": True,
        "learning_rate": 3e-3,
        "num_train_epochs": 20,
    }
    result = bertkit.train("classifier", rows, rows, init_checkpoint=PRETRAINED, **how)
    result.save(tmp_path)
    code = (
        "import json, sys, transformers; classify = transformers.pipeline('text-classification', "
        "sys.argv[1], top_k=None); print(json.dumps(classify(json.load(sys.stdin))))"
    )
    theirs = json.loads(in_peers(code, tmp_path / "model", input=json.dumps(TEXTS)))
    assert "temperature" in read_json(tmp_path / "model" / "config.json")["bertkit"]
    for ours, own in zip(bertkit.load(tmp_path / "saved_model")(TEXTS), theirs, strict=True):
        assert ours.probabilities == pytest.approx({x["label"]: x["score"] for x in own}, abs=1e-5)
