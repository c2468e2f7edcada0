"""BERT's relatives, held to Transformers."""

import json
import re
import shutil

import keras
import numpy as np
import pytest
import safetensors.numpy
import tensorflow as tf
from helpers import (
    DOCUMENTS,
    FAMILIES,
    ORIGINAL,
    PRETRAINED,
    in_peers,
    python,
    read_json,
    read_weights,
    real_data,
    refusal,
    released,
    run,
)

import bertkit
from bertkit import modeling
from bertkit.data import Tokenizer, Vocabulary
from bertkit.data.features import classification
from bertkit.modeling.derivatives import predicting
from bertkit.modeling.padding import share_lines

NAMES = sorted(path.stem for path in FAMILIES.glob("*.json"))
PAIRS = [["The river leaves.", "Bees"], ["It carries sand, toward the plain.", "Hà_Nội"]]
HEADS = {
    "SequenceClassification": modeling.BertClassifier,
    "TokenClassification": modeling.BertTokenClassifier,
    "QuestionAnswering": modeling.BertSpanLabeler,
    "MultipleChoice": modeling.BertMultipleChoice,
    "MaskedLM": modeling.BertPretrainer,
}
IN_TRANSFORMERS = """
import json, sys, transformers

pairs, folders = json.load(sys.stdin)
results = []
for folder, kind in folders:
    auto = getattr(transformers, f"AutoModelFor{kind}")
    model, info = auto.from_pretrained(folder, output_loading_info=True)
    is_ours = hasattr(model.config, "bertkit")
    assert not (any(info.values()) if is_ours else info["missing_keys"]), info
    assert model.config.architectures == [type(model).__name__]
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    inputs = tokenizer(*pairs, padding=True, return_tensors="pt")
    inputs = {n: v[None] if kind == "MultipleChoice" else v for n, v in inputs.items()}
    outputs = model(**inputs, output_hidden_states=True)
    logits = outputs.get("logits", outputs.get("start_logits"))[..., :500]
    hidden = [state.tolist() for state in outputs.hidden_states]
    results.append([model.config.model_type, logits.tolist(), hidden])
print(json.dumps(results))
"""


def require_agreement(cases):
    """Of each folder, with that head. Gives their families in Transformers."""
    request = json.dumps([PAIRS, [(str(folder), kind) for folder, kind in cases]])
    results = json.loads(in_peers(IN_TRANSFORMERS, input=request))
    for (folder, kind), (_, logits, hidden) in zip(cases, results, strict=True):
        model = HEADS[kind].from_pretrained(folder)
        inputs, _ = classification.encode(Tokenizer(Vocabulary.find(folder)), *PAIRS, 64)
        real = inputs["input_mask"].numpy() == 1
        ours = np.array(model.encoder(inputs, all_layers=True)["hidden_states"])
        hidden = np.array(hidden[: len(ours)])
        hidden[-1] /= modeling.Pretrained(folder).field("bertkit_mean_scale", 1)
        np.testing.assert_allclose(ours[:, real], hidden[:, real], atol=1e-4, rtol=0)
        outputs = model({n: v[None] if kind == "MultipleChoice" else v for n, v in inputs.items()})
        ours = outputs.get("start_logits", [*outputs.values()][0]).numpy()[..., :500]
        where = real if ours.shape[:2] == real.shape else ...
        np.testing.assert_allclose(ours[where], np.array(logits)[where], atol=1e-4, rtol=1e-4)
    return [family for family, *_ in results]


def stand_in(name):
    expected = read_json(FAMILIES / f"{name}.json")
    inputs = {name: np.array(expected[name]) for name in ("input_ids", "segment_ids")}
    ids = inputs["input_ids"]
    inputs["input_mask"] = np.sign(np.cumsum(ids[:, ::-1] != ids[1, -1], 1)[:, ::-1])
    return modeling.BertPretrainer.from_pretrained(FAMILIES / name), inputs, expected


def waves(shape):
    return np.cos(np.arange(np.prod(shape))).reshape(shape).astype(np.float32)


@pytest.mark.parametrize("name", NAMES)
def test_its_gradients_are_those_of_transformers_with_padding_skipped(name, tmp_path):
    model, inputs, expected = stand_in(name)
    with tf.GradientTape() as tape:
        outputs = model(inputs, real_tokens=share_lines(inputs["input_mask"], 16))
        logits = outputs["masked_lm_logits"][inputs["input_mask"] == 1]
        total = tf.reduce_sum(logits * waves(logits.shape))
    model.set_weights([*map(tf.convert_to_tensor, tape.gradient(total, model.weights))])
    model.save_pretrained(tmp_path)  # which gives them Transformers' names
    ours = safetensors.numpy.load_file(tmp_path / "model.safetensors")
    table = {"lm_head.decoder.weight": "roberta.embeddings.word_embeddings.weight"}  # it is tied
    gradients = {table.get(key, key): own for key, own in expected["gradients"].items()}
    assert ours.keys() == gradients.keys()
    for key, theirs in gradients.items():
        own = np.linalg.norm(ours[key]), np.sum(ours[key] * waves(ours[key].shape))
        np.testing.assert_allclose(own, theirs, atol=1e-5 + 1e-4 * theirs[0], err_msg=key)


@pytest.mark.parametrize("name", ["mpnet", "deberta", "modernbert", "mmbert"])
def test_positions_are_the_same_however_a_batch_is_laid_out(name):
    model, rng = modeling.BertModel.from_pretrained(FAMILIES / name), np.random.default_rng(0)
    lengths = np.array([41, 2, 9, 20, 7, 3])
    mask = (np.arange(50) < lengths[:, None]).astype(np.int32)
    inputs = {"input_ids": rng.integers(5, 99, mask.shape), "input_mask": mask}
    chosen = rng.integers(0, lengths[:, None], (6, 3))
    alone = model({n: v[2:3, :9] for n, v in inputs.items()}, attentions=True)
    whole = model(inputs, attentions=True)
    np.testing.assert_allclose(
        np.array(whole["attentions"])[:, 2:3, :, :9, :9], alone["attentions"], atol=1e-5
    )
    whole = whole["sequence_output"].numpy()
    np.testing.assert_allclose(whole[2:3, :9], alone["sequence_output"], atol=1e-5)
    for layout in (
        modeling.find_real_tokens(mask),
        modeling.find_real_tokens(mask, 8),
        share_lines(mask),
    ):
        np.testing.assert_allclose(
            model(inputs, real_tokens=layout)["sequence_output"], whole, atol=1e-5
        )
        some = model(inputs, real_tokens=layout, positions=chosen)["sequence_output"]
        np.testing.assert_allclose(
            some, np.take_along_axis(whole, chosen[:, :, None], 1), atol=1e-5
        )


def test_no_scores_of_a_long_row_are_larger_than_they_need_be():
    """A local layer's grow with the length, and a global one has one head's at a time."""
    config = modeling.BertConfig(
        20,
        8,
        2,
        2,
        16,
        max_position_embeddings=2048,
        type_vocab_size=0,
        initializer_range=0.3,
        family="modernbert",
    )
    model, ids = modeling.BertModel(config), np.random.default_rng(0).integers(0, 20, (2, 2000))
    inputs = {"input_ids": ids, "input_mask": np.arange(2000) < np.array([[2000], [1500]])}

    forward = tf.function(lambda: model(inputs)["sequence_output"], autograph=False)
    graph = forward.get_concrete_function().graph
    shapes = [op.outputs[0].shape for op in graph.get_operations() if op.type == "Softmax"]
    assert shapes == [[2, 2, 2000, 2000], [2 * 32, 2, 64, 192]]

    softmax, seen = tf.nn.softmax, []
    with pytest.MonkeyPatch.context() as patch, predicting():
        patch.setattr(tf.nn, "softmax", lambda x, **how: seen.append(x.shape) or softmax(x, **how))
        found = model(inputs)["sequence_output"]
    assert seen == [*[[2000, 2000]] * 4, shapes[1]]
    np.testing.assert_allclose(found, forward(), atol=1e-5)


@pytest.mark.parametrize(
    "name, changes",
    [
        ("modernbert", {"attention_bias": True}),
        ("modernbert", {"classifier_pooling": "max"}),
        ("modernbert", {"layer_types": ["sliding_attention"] * 3}),
        ("modernbert", {"rope_parameters": {"full_attention": {"rope_type": "yarn"}}}),
        ("modernbert", {"rope_parameters": {"rope_theta": 5}}),
        ("modernbert", {"local_attention": "wide"}),
        ("modernbert", {"head_dim": 2}),
        ("modernbert", {"classifier_activation": "silu"}),
        ("mpnet", {"relative_attention_num_buckets": 64}),
        ("electra", {"summary_type": "mean"}),
        ("deberta", {"conv_kernel_size": 3}),
        ("deberta", {"pos_att_type": ["c2p"]}),
        ("deberta", {"embedding_size": 4}),
        ("deberta", {"type_vocab_size": 2}),
    ],
)
def test_a_setting_that_we_do_not_compute_is_refused_by_name(name, changes):
    fields = read_json(FAMILIES / name / "config.json")
    with pytest.raises(modeling.ModelError, match=[*changes][0]):
        modeling.BertConfig.from_dict(fields | changes)


@pytest.mark.parametrize(
    "fields, beside, advice",
    [
        ({"architectures": ["NomicBertModel"]}, "modules.json", "all-mpnet-base-v2"),
        ({"architectures": ["AlbertForMaskedLM"]}, "a", "ModernBERT-base"),
        ({"architectures": ["AlbertForTokenClassification"]}, "a", "bert-base-NER"),
        ({"architectures": ["AlbertForQuestionAnswering"]}, "a", "distilled-squad"),
        ({"architectures": ["XForSequenceClassification"], "id2label": {0: "a"}}, "a", "ms-marco"),
    ],
)
def test_a_refused_model_is_pointed_to_one_of_its_kind(fields, beside, advice, tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(fields | {"model_type": "other"}))
    (tmp_path / beside).touch()
    with pytest.raises(modeling.ModelError, match=f"Use an? [^:]*{advice}"):
        bertkit.load(tmp_path)


def test_a_bare_modernbert_may_describe_any_head_and_have_one_theta():
    fields = read_json(FAMILIES / "modernbert" / "config.json") | {"rope_parameters": None}
    fields |= {"architectures": ["ModernBertModel"], "classifier_activation": "silu"}
    config = modeling.BertConfig.from_dict(fields | {"local_rope_theta": None})
    assert config.own["local_rope_theta"] == 160_000


KEYS_IN_TRANSFORMERS = r"""
import inspect, json, re, sys, transformers

found = {}
for kind in sys.argv[1:]:
    config = transformers.AutoConfig.for_model(kind)
    source = inspect.getsource(sys.modules[transformers.MODEL_MAPPING[type(config)].__module__])
    optional = re.findall(r'(?:has|get)attr\((?:self\.)?config, "(\w+)"', source)
    found[kind] = [*config.to_dict(), *optional]
print(json.dumps(found))
"""


@pytest.mark.peers
def test_every_key_that_transformers_reads_has_a_rule():
    for kind, keys in json.loads(in_peers(KEYS_IN_TRANSFORMERS, *modeling.FAMILIES)).items():
        family = modeling.FAMILIES[kind]
        known = {*modeling.config.SETTINGS, *family.settings, *family.extras, *family.keys.values()}
        assert {key for key in keys if not key.startswith("_")} - known == set(), kind


@pytest.mark.peers
@pytest.mark.parametrize("name", NAMES)
def test_transformers_opens_every_head_as_its_family(name, tmp_path):
    cases, vocabulary = [], Vocabulary.find(FAMILIES / name)
    for kind, how in [*((kind, {}) for kind in HEADS), ([*HEADS][0], {"mean_pooling": True})]:
        model, rng = HEADS[kind].from_pretrained(FAMILIES / name, **how), np.random.default_rng(0)
        model.set_weights([own + rng.normal(0, 0.1, own.shape) for own in model.get_weights()])
        model.save_pretrained(folder := tmp_path / str(len(cases)))
        vocabulary.write(str(folder / "vocab.txt"))
        cases.append((folder, kind))
    assert {*require_agreement(cases)} == {read_json(FAMILIES / name / "config.json")["model_type"]}


@pytest.mark.parametrize("name", NAMES)
def test_a_stand_in_computes_what_transformers_does_and_is_saved_as_it_came(name, tmp_path):
    model, inputs, expected = stand_in(name)
    hidden = model.encoder(inputs)["sequence_output"]
    np.testing.assert_allclose(hidden[:, :5], expected["hidden"], atol=1e-5)
    np.testing.assert_allclose(
        model(inputs)["masked_lm_logits"][:, 1, :9], expected["logits"], atol=1e-5
    )
    assert model.config.max_position_embeddings == 64

    model.save_pretrained(tmp_path)
    np.testing.assert_equal(
        *(safetensors.numpy.load_file(f / "model.safetensors") for f in (tmp_path, FAMILIES / name))
    )
    ours, theirs = read_json(tmp_path / "config.json"), read_json(FAMILIES / name / "config.json")
    assert {n: v for n, v in ours.items() if n in theirs}.items() <= theirs.items()
    assert modeling.Pretrained(tmp_path).config() == model.config


class RobertaForRating(modeling.Head):
    def __init__(self, config, **kwargs):
        super().__init__(config, **kwargs)
        self.pre_classifier = self.make_dense("own", config.hidden_size, 3)
        self.classifier = self.make_dense("classifier", 3, 1)

    def logits(self, inputs, **how):
        return {"logits": self.classifier(self.pre_classifier(self.pooled(inputs, **how)))}


@pytest.mark.parametrize("name", ["distilbert", "roberta", "modernbert"])
def test_a_head_of_ones_own_may_use_transformers_names(name, tmp_path):
    model, inputs = (
        RobertaForRating.from_pretrained(FAMILIES / name),
        {"input_ids": np.eye(2, dtype=int)},
    )
    model.save_pretrained(tmp_path)
    np.testing.assert_array_equal(
        RobertaForRating.from_pretrained(tmp_path)(inputs)["logits"], model(inputs)["logits"]
    )


@pytest.mark.parametrize("name", ["modernbert", "deberta"])
def test_a_bilstm_takes_the_place_of_its_heads_layer_and_keras_saves_it(name, tmp_path):
    features, inputs = modeling.FeatureBased([-1], lstm_size=2), {"input_ids": np.eye(3, dtype=int)}
    model = modeling.BertTokenClassifier.from_pretrained(FAMILIES / name, features=features)
    assert "own_head" not in model.transformers_config()
    model.save(path := tmp_path / "model.keras")
    np.testing.assert_array_equal(
        keras.saving.load_model(path)(inputs)["logits"], model(inputs)["logits"]
    )


def test_records_go_by_the_familys_framing(tmp_path):
    given = {
        "input_file": ORIGINAL / "corpus.txt",
        "output_file": tmp_path / "r",
        "max_seq_length": 32,
    }
    start = {"init_checkpoint": FAMILIES / "distilbert"}
    assert "no next-sentence" in refusal(
        "create_pretraining_data", "--next_sentence", **given, **start
    )
    run("create_pretraining_data", "--pack_documents --dupe_factor=1", **given, **start)
    flags = {
        "input_file": tmp_path / "r",
        "init_checkpoint": PRETRAINED,
        "output_dir": tmp_path / "a",
    }
    assert "do not mark segment B" in refusal("run_pretraining", **flags)
    vocabulary = Vocabulary.find(FAMILIES / "roberta")
    letter = vocabulary.ids["a"]
    assert vocabulary.joins(np.array([letter, letter, 2, letter]))[1:].tolist() == [
        True,
        False,
        False,
    ]


def test_what_cannot_work_is_refused(tmp_path, task_files):
    start = {"init_checkpoint": FAMILIES / "roberta", "output_dir": tmp_path / "out"}
    given = start | {"train_file": task_files / "topics.csv"}
    (tmp_path / "words.txt").write_text("word\n")
    assert "only to a WordPiece" in refusal(
        "run_classifier", add_tokens=tmp_path / "words.txt", **given
    )
    assert "contradicts" in refusal("run_classifier", do_lower_case=True, **given)
    assert "is a roberta" in refusal(
        "run_classifier", bert_config_file=PRETRAINED / "bert_config.json", **given
    )
    assert "only 64 positions" in refusal("run_classifier", max_seq_length=65, **given)
    assert "no next-sentence" in refusal(
        "run_pretraining", "--next_sentence", input_file=ORIGINAL / "corpus.txt", **start
    )

    folder = shutil.copytree(FAMILIES / "phobert", tmp_path / "other")
    (folder / "config.json").write_text(json.dumps({"model_type": "deberta"}))
    message = refusal("run_classifier", **given | {"init_checkpoint": folder})
    assert "'deberta'" in message and "bert, distilbert, roberta, xlm-roberta" in message
    assert not (tmp_path / "out").exists()


@pytest.mark.peers
@pytest.mark.saved_models(False)
def test_transformers_opens_a_classifier_of_the_mean(task_files, tmp_path):
    for start in (PRETRAINED, *(FAMILIES / n for n in ("distilbert", "roberta", "modernbert"))):
        flags = {"train_file": task_files / "topics.csv", "output_dir": tmp_path / start.name}
        words = "--recipe=auto --num_train_epochs=1 --do_train"
        assert "The head is fitted" in run("run_classifier", words, init_checkpoint=start, **flags)
        assert modeling.BertClassifier.from_pretrained(flags["output_dir"]).mean_pooling
    require_agreement([(own / "model", "SequenceClassification") for own in tmp_path.iterdir()])


# Each kind of tokenizer and of layer, and each script twice or more.
TRAININGS = {
    "distilbert": ["SequenceClassification", "MultipleChoice"],
    "roberta": ["TokenClassification", "MaskedLM"],
    "xlm-roberta": ["QuestionAnswering"],
    "phobert": ["MultipleChoice", "MaskedLM"],
    "mpnet": ["QuestionAnswering"],
    "electra": ["MaskedLM"],
    "deberta": ["SequenceClassification"],
    "modernbert": ["TokenClassification"],
    "mmbert": ["MaskedLM"],
}


@pytest.mark.peers
@pytest.mark.parametrize("name, kind", [(n, k) for n, own in TRAININGS.items() for k in own])
def test_a_script_trains_it_and_transformers_opens_the_result(name, kind, commands, tmp_path):
    script, flags = "run_pretraining", {"input_file": ORIGINAL / "corpus.txt"}
    flags |= {"num_train_steps": 2, "do_whole_word_mask": True}
    if kind != "MaskedLM":
        script, flags = commands[["classifier", "ner", "squad", "swag"][[*HEADS].index(kind)]]
        flags = flags | {"num_train_epochs": 2}
    printed = run(
        script,
        "--learning_rate=1e-2",
        init_checkpoint=FAMILIES / name,
        output_dir=tmp_path,
        **flags,
    )
    assert ("RDRSegmenter" in printed) == (name == "phobert") or kind == "TokenClassification"
    inputs = {"QuestionAnswering": ["Who?", "The river."], "MultipleChoice": ["The", ["a", "b"]]}
    given = inputs.get(kind, ["The [MASK] leaves Hà_Nội."])
    assert bertkit.load(tmp_path / "saved_model")(*given) is not None
    (family,) = require_agreement([(tmp_path / "model", kind)])
    assert family == read_json(FAMILIES / name / "config.json")["model_type"]


@pytest.mark.slow
@pytest.mark.saved_models(False)
@pytest.mark.parametrize("name", ["distilbert", "xlm-roberta", "modernbert"])
def test_records_resuming_and_features(name, tmp_path):
    start, records = {"init_checkpoint": FAMILIES / name}, tmp_path / "r"
    words = "--max_seq_length=32 --do_whole_word_mask --dupe_factor=1"
    run(
        "create_pretraining_data",
        words,
        input_file=ORIGINAL / "corpus.txt",
        output_file=records,
        **start,
    )
    flags = {
        "input_file": records,
        "num_train_steps": 4,
        "num_warmup_steps": 1,
        "learning_rate": 1e-2,
    }
    run("run_pretraining", output_dir=tmp_path / "whole", **flags, **start)
    run(
        "run_pretraining",
        "--stop_at_step=2 --do_export=false",
        output_dir=tmp_path / "a",
        **flags,
        **start,
    )
    run("run_pretraining", resume_from=tmp_path / "a", output_dir=tmp_path / "b")
    np.testing.assert_equal(read_weights(tmp_path / "b"), read_weights(tmp_path / "whole"))

    (tmp_path / "a.txt").write_text("The river leaves\n")
    run(
        "extract_features",
        input_file=tmp_path / "a.txt",
        output_file=tmp_path / "a.npz",
        layers=-1,
        init_checkpoint=tmp_path / "b",
    )
    features, vectors = (
        np.load(tmp_path / "a.npz"),
        bertkit.load(tmp_path / "b").embed("The river leaves"),
    )
    assert [*features["tokens"]] == vectors.tokens and vectors.pooled is None
    np.testing.assert_allclose(features["values"][:, 0], vectors.token_vectors, atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["roberta", "xlm-roberta", "phobert"])
def test_a_saved_model_needs_only_tensorflow(name, tmp_path, caplog):
    run("run_pretraining", "--do_export", init_checkpoint=FAMILIES / name, output_dir=tmp_path)
    code = """import json, sys, tensorflow as tf
model = tf.saved_model.load(sys.argv[1])
found = model.signatures["serving_default"](text=tf.constant(sys.argv[2:]))
print(json.dumps(found["probabilities"][0, 0].numpy().tolist()))"""
    text = "The river [MASK] the hills, và chảy ra biển Đông."
    (filled,) = bertkit.load(FAMILIES / name)(text)
    np.testing.assert_allclose(
        json.loads(python(code, tmp_path / "saved_model", text)), filled.probabilities, atol=1e-6
    )
    assert bertkit.load(tmp_path / "saved_model")(text)[0].tokens == filled.tokens
    assert caplog.text.count("RDRSegmenter") == 2 * (name == "phobert")


@pytest.mark.peers
@pytest.mark.real
def test_released_models_agree_with_transformers():
    names = {
        "distilbert/distilbert-base-uncased": "MaskedLM",
        "FacebookAI/roberta-base": "MaskedLM",
        "FacebookAI/xlm-roberta-base": "MaskedLM",
    }
    require_agreement([(released(name).folder, kind) for name, kind in names.items()])


@pytest.mark.real
def test_distilberts_sentiments_score_as_in_transformers(tmp_path):
    released(name := "distilbert/distilbert-base-uncased-finetuned-sst-2-english")
    dev = real_data("glue/SST-2/dev.tsv")
    run("run_classifier", "--do_eval", init_checkpoint=name, eval_file=dev, output_dir=tmp_path)
    assert read_json(tmp_path / "metrics.json")["accuracy"] == pytest.approx(794 / 872)


@pytest.mark.parametrize(
    "family, table, tied",
    [
        ("roberta", "roberta.embeddings.word_embeddings.weight", "lm_head.decoder.weight"),
        ("roberta", "lm_head.bias", "lm_head.decoder.bias"),
        ("distilbert", "distilbert.embeddings.word_embeddings.weight", "vocab_projector.weight"),
    ],
)
def test_tied_weights_open_under_either_name(family, table, tied, tmp_path):
    shutil.copytree(FAMILIES / family, tmp_path, dirs_exist_ok=True)
    weights = safetensors.numpy.load_file(tmp_path / "model.safetensors")
    weights[tied] = weights.pop(table)
    safetensors.numpy.save_file(weights, tmp_path / "model.safetensors")
    theirs, ours = (
        modeling.BertPretrainer.from_pretrained(at).get_weights()
        for at in (FAMILIES / family, tmp_path)
    )
    np.testing.assert_equal(ours, theirs)


VECTORS_AND_FILLINGS = """
import json, sys, sentence_transformers, torch, transformers

embedder, filler, texts = json.load(sys.stdin)
vectors = sentence_transformers.SentenceTransformer(embedder).encode(texts, batch_size=4)
tokenizer = transformers.AutoTokenizer.from_pretrained(filler)
model, each = transformers.AutoModelForMaskedLM.from_pretrained(filler), []
for inputs in (tokenizer(text, return_tensors="pt") for text in texts[-4:]):
    with torch.no_grad():
        outputs = model(**inputs, output_hidden_states=True)
    hidden = torch.cat(outputs.hidden_states)[::11].tolist()
    each.append([inputs["input_ids"].tolist(), hidden, outputs.logits[0, :, ::500].tolist()])
filled = transformers.pipeline("fill-mask", model, tokenizer=tokenizer)(sys.argv[1])
print(json.dumps([vectors.tolist(), each, [[x["token_str"].strip(), x["score"]] for x in filled]]))
"""


@pytest.mark.peers
@pytest.mark.real
def test_released_mpnet_and_modernbert_agree_with_their_libraries():
    embedder, filler = "sentence-transformers/all-mpnet-base-v2", "answerdotai/ModernBERT-base"
    source, _ = released(filler), released(embedder)
    # Our WordPiece is Google's, and a typed [SEP] stays text.
    texts = [t for t in read_json(FAMILIES / "mpnet.json")["texts"] if is_alike(t)]
    texts.append(" ".join(DOCUMENTS[0] + DOCUMENTS[1] + DOCUMENTS[2] + DOCUMENTS[3]))
    masked = "The capital of France is [MASK]."
    request = json.dumps([embedder, filler, texts])
    vectors, each, fillings = json.loads(in_peers(VECTORS_AND_FILLINGS, masked, input=request))

    def require_close(ours, theirs):
        np.testing.assert_allclose(ours, theirs, atol=1e-4 * np.abs(theirs).max(), rtol=0)

    require_close(bertkit.load(embedder).encode(texts), vectors)
    predictor = bertkit.load(source.folder)
    task = predictor.origin.task()
    for text, (ids, hidden, logits) in zip(texts[-4:], each, strict=True):
        inputs, _ = classification.encode(task.tokenizer, [text], None, 8192)
        assert inputs["input_ids"].numpy().tolist() == ids
        states = task.model.encoder(inputs, all_layers=True)["hidden_states"]
        for ours, theirs in zip(states[::11], hidden, strict=True):
            require_close(ours[0], theirs)
        require_close(task.model.word_logits(states[-1][0])[:, ::500], logits)
    assert len(ids[0]) > 3 * 64  # and so in blocks
    (filled,) = predictor(masked)
    assert filled.tokens == [token for token, _ in fillings]
    require_close(filled.probabilities, [score for _, score in fillings])


def is_alike(text):
    return not re.search(r"Σ|\[(CLS|SEP|MASK|PAD|UNK)]|\S{101}|[\ue000-\uf8ff]", text)
