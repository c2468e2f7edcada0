"""Embedding models in sentence-transformers' folders, and rerankers."""

import json

import numpy as np
import pytest
import safetensors.numpy
import tensorflow as tf
from helpers import (
    CASES,
    DOCUMENTS,
    PRETRAINED,
    TOPICS,
    in_peers,
    read_json,
    read_weights,
    real_data,
    refusal,
    released,
    run,
    saved_models,
)

import bertkit
from bertkit import modeling
from bertkit.data import Tokenizer, Vocabulary
from bertkit.data.features import classification
from bertkit.tasks.embedding import line_vectors

TEXTS = ["The river leaves the café.", "Bees", "", " ".join(DOCUMENTS[0])]
PROMPTS = {"prompts": {"query": "who: ", "passage": "it is "}, "default_prompt_name": "passage"}
PAIRS = [
    {"query": name, "passage": text, "label": int(name == topic)}
    for text, topic in TOPICS[::2]
    for name in ("river", "bakery")
]


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(json.dumps(content))


def save(model, folder, **fields):
    """Saves a model as a third-party checkpoint, with these changes to its config."""
    model.save_pretrained(folder)
    Vocabulary.find(PRETRAINED).write(str(folder / "vocab.txt"))
    config = read_json(folder / "config.json") | {"bertkit": None} | fields
    write(folder, {"config.json": {n: v for n, v in config.items() if v is not None}})
    return folder


def listed(*kinds):
    return [
        {
            "idx": i,
            "name": str(i),
            "path": f"{i}_{kind}" * (i > 0),
            "type": f"sentence_transformers.models.{kind}",
        }
        for i, kind in enumerate(["Transformer", *kinds])
    ]


@pytest.fixture
def folder(tmp_path):
    """Max pooling, a dense layer without a bias, normalization, 12 tokens, and prompts."""
    encoder = modeling.BertModel.from_pretrained(PRETRAINED)
    folder, hidden = save(encoder, tmp_path / "theirs"), encoder.config.hidden_size
    write(
        folder,
        {
            "modules.json": listed("Pooling", "Dense", "Normalize"),
            "sentence_bert_config.json": {"max_seq_length": 12, "do_lower_case": False},
            "config_sentence_transformers.json": PROMPTS,
            "1_Pooling/config.json": {"embedding_dimension": hidden, "pooling_mode": "max"},
            "2_Dense/config.json": {"in_features": hidden, "out_features": 6, "bias": False},
        },
    )
    kernel = np.random.default_rng(0).normal(0, 0.2, (6, hidden)).astype(np.float32)
    safetensors.numpy.save_file({"linear.weight": kernel}, folder / "2_Dense" / "model.safetensors")
    return folder


def tokens_of(texts, length=12):
    encoder, tokenizer = (
        modeling.BertModel.from_pretrained(PRETRAINED),
        Tokenizer(PRETRAINED / "vocab.txt"),
    )
    rows = (classification.encode(tokenizer, [text], None, length)[0] for text in texts)
    return [encoder(row)["sequence_output"][0].numpy() for row in rows]


def expected(folder, prompt):
    kernel = safetensors.numpy.load_file(folder / "2_Dense" / "model.safetensors")["linear.weight"]
    vectors = np.tanh([kernel @ tokens.max(0) for tokens in tokens_of(prompt + t for t in TEXTS)])
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def test_a_folders_modules_length_and_prompts_are_followed(folder):
    model = bertkit.load(folder, batch_size=3)
    for name, prompt in {None: "it is ", "query": "who: ", "document": ""}.items():
        np.testing.assert_allclose(model.encode(TEXTS, name), expected(folder, prompt), atol=1e-5)
    assert model.encode([]).shape == (0, 6)
    called = model(TEXTS[0])
    assert called.tokens[0] == "[CLS]" and called.pooled is not None
    np.testing.assert_allclose(called.vector, model.encode(TEXTS[0]), atol=1e-6)
    with pytest.raises(ValueError, match="no prompt 'other'. It has query, document, passage"):
        model.encode(TEXTS, "other")
    with pytest.raises(tf.errors.InvalidArgumentError, match="prompt_name must be one of"):
        model.served["prompted"].traced(text=tf.constant(["a"]), prompt_name=tf.constant(["other"]))


@pytest.mark.parametrize("mode", ["mean_tokens", "cls_token"])
def test_the_older_names_of_poolings(mode, folder):
    pooling = {"pooling_mode_max_tokens": False, f"pooling_mode_{mode}": True}
    write(folder, {"modules.json": listed("Pooling"), "1_Pooling/config.json": pooling})
    write(folder, {"config_sentence_transformers.json": {"truncate_dim": 5}})
    features, _ = classification.encode(Tokenizer(folder / "vocab.txt"), TEXTS, None, 12)
    vectors = modeling.BertEmbedder.from_pretrained(folder)(features)["sentence_embedding"]
    pooled = [tokens[0] if mode == "cls_token" else tokens.mean(0) for tokens in tokens_of(TEXTS)]
    np.testing.assert_allclose(vectors, np.array(pooled)[:, :5], atol=1e-5)


@pytest.mark.parametrize(
    "files, cause",
    [
        ({"modules.json": listed("Pooling", "LSTM")}, "module sentence_transformers.models.LSTM"),
        ({"modules.json": listed("Pooling", "Normalize", "Dense")}, "models.Dense, but"),
        ({"modules.json": [{"path": "", "type": "mine.Transformer"}]}, "module mine.Transformer"),
        ({"modules.json": {"a": 1}}, "not a list of modules"),
        ({"1_Pooling/config.json": {"pooling_mode_lasttoken": True}}, "pooling_mode_lasttoken"),
        ({"1_Pooling/config.json": {"pooling_mode": ["cls", "mean"]}}, "its pooling is"),
        ({"1_Pooling/config.json": {"include_prompt": False}}, "include_prompt"),
        ({"2_Dense/config.json": {"out_features": 6, "use_residual": True}}, "use_residual"),
        ({"2_Dense/config.json": {"out_features": 6, "activation_function": "a.Mish"}}, "a.Mish"),
        ({"2_Dense/config.json": {"out_features": 7}}, "has shape"),
    ],
)
def test_what_cannot_be_followed_is_refused_by_name(files, cause, folder):
    write(folder, files)
    with pytest.raises(ValueError, match=cause):
        bertkit.load(folder)
    assert modeling.BertModel.from_pretrained(folder).pooler  # the encoder alone still loads


def test_one_vector_a_line(folder, tmp_path, monkeypatch):
    monkeypatch.setattr(line_vectors, "LINES_AT_ONCE", 3)
    (tmp_path / "lines.txt").write_text("\n".join(TEXTS))
    flags = {"init_checkpoint": folder, "input_file": tmp_path / "lines.txt"}
    printed = run(
        "extract_features", "--prompt_name=query", output_file=tmp_path / "a.npy", **flags
    )
    assert "1 lines are empty" in printed and "cut to 12 tokens" in printed
    np.testing.assert_allclose(
        np.load(tmp_path / "a.npy", "r"), expected(folder, "who: "), atol=1e-5
    )
    run(
        "extract_features",
        output_file=tmp_path / "a.npy",
        **flags | {"init_checkpoint": PRETRAINED},
    )
    means = [tokens.mean(0) for tokens in tokens_of(TEXTS, 64)]
    np.testing.assert_allclose(np.load(tmp_path / "a.npy"), means, atol=1e-5)
    np.save(tmp_path / "mine.npy", means)
    assert "is not bertkit's" in refusal(
        "extract_features", output_file=tmp_path / "mine.npy", **flags
    )


IN_SENTENCE_TRANSFORMERS = """
import json, sys, sentence_transformers as st

texts, embedders, rerankers = json.load(sys.stdin)
models = [st.SentenceTransformer(name) for name in embedders]
vectors = [[m.encode(texts, prompt_name=name).tolist() for name in (None, "query")] for m in models]
pairs = [(texts[0], text) for text in texts if text]
scores = [st.CrossEncoder(name).predict(pairs).tolist() for name in rerankers]
for model, name in zip(models, embedders):
    if name.startswith("/"):
        model.save(name + "-again", create_model_card=False)
print(json.dumps([vectors, scores]))
"""


def compare(texts, embedders, rerankers):
    request = json.dumps([texts, [*map(str, embedders)], [*map(str, rerankers)]])
    vectors, scores = json.loads(in_peers(IN_SENTENCE_TRANSFORMERS, input=request))
    for name, theirs in zip(embedders, vectors, strict=True):
        model = bertkit.load(name)
        np.testing.assert_allclose(
            [model.encode(texts, p) for p in (None, "query")], theirs, atol=1e-4, rtol=0
        )
    for name, theirs in zip(rerankers, scores, strict=True):
        ranked = bertkit.load(name).rank(texts[0], [text for text in texts if text])
        assert [index for index, _ in ranked] == np.argsort(theirs)[::-1].tolist()
        np.testing.assert_allclose(
            [score for _, score in sorted(ranked)], theirs, atol=1e-4, rtol=0
        )
    return vectors


@pytest.fixture
def cross_encoder(tmp_path):
    return save(
        modeling.BertClassifier.from_pretrained(PRETRAINED, num_labels=1),
        tmp_path / "cross",
        problem_type=None,
        id2label={0: "relevance"},
        label2id={"relevance": 0},
    )


@pytest.mark.peers
def test_what_we_train_opens_in_sentence_transformers(folder, cross_encoder, tmp_path):
    rows = [{"query": name, "passage": text} for text, name in TOPICS]
    how = {"learning_rate": 1e-2, "num_train_epochs": 3, "do_eval": False}
    out = tmp_path / "out"
    bertkit.train("embedding", rows, init_checkpoint=folder, output_dir=out, **how)
    with saved_models(False):
        bertkit.train(
            "classifier", PAIRS, init_checkpoint=cross_encoder, output_dir=tmp_path / "rank", **how
        )
    before, after = compare(
        TEXTS, [folder, out / "model"], [cross_encoder, tmp_path / "rank" / "model"]
    )
    assert np.abs(np.subtract(before, after)).max() > 0.01
    for name in ("model-again", "saved_model", "checkpoints"):
        np.testing.assert_allclose(
            bertkit.load(out / name).encode(TEXTS, "query"), after[1], atol=1e-4
        )


IN_ITS_ROLES = """
import json, sys, sentence_transformers as st

model = st.SentenceTransformer(sys.argv[1])
print(json.dumps([model.encode_query("Bees").tolist(), model.encode_document("Bees").tolist()]))
"""


@pytest.mark.peers
@pytest.mark.saved_models(False)
def test_sentence_transformers_gives_each_role_the_prompt_of_its_training(folder, tmp_path):
    rows = [{"query": name, "passage": text} for text, name in TOPICS]
    result = bertkit.train("embedding", rows, init_checkpoint=folder, do_eval=False)
    result.save(tmp_path / "out")
    theirs = json.loads(in_peers(IN_ITS_ROLES, tmp_path / "out" / "model"))
    ours = [result.model.encode("Bees", name) for name in ("query", "passage")]
    np.testing.assert_allclose(theirs, ours, atol=1e-4, rtol=0)


@pytest.mark.peers
def test_a_reranker_keeps_its_logit_for_grades_and_soft_labels(cross_encoder, trained, tmp_path):
    start = safetensors.numpy.load_file(cross_encoder / "model.safetensors")["classifier.weight"]
    for name, most in (("soft", 1), ("graded", 3)):
        rows, out = CASES / "rows" / f"reranker_{name}.csv", tmp_path / name
        how = {"init_checkpoint": cross_encoder, "num_train_epochs": 1, "output_dir": out}
        result = bertkit.train("classifier", rows, test=rows, **how)
        np.testing.assert_allclose(read_weights(out)["classifier.weight"], start, atol=1e-3)
        query, passage, _, score = result.files["predictions.csv"].splitlines()[1].split(",")
        model = bertkit.load(out / "saved_model")
        assert model(query, passage).score == pytest.approx(float(score), abs=1e-5)
        assert most * model.rank(query, [passage])[0].score == pytest.approx(float(score), abs=1e-5)
    compare(TEXTS, [], [at / "model" for at in (tmp_path / "soft", out, trained("regression"))])


def test_what_would_give_other_scores_or_vectors_is_refused_by_name(folder, cross_encoder):
    write(cross_encoder, {"config_sentence_transformers.json": PROMPTS})
    with pytest.raises(ValueError, match="its default_prompt_name puts 'it is ' before each query"):
        bertkit.load(cross_encoder)
    text = {"method": "forward", "method_output_name": "pooler_output"}
    write(folder, {"sentence_bert_config.json": {"modality_config": {"text": text}}})
    with pytest.raises(ValueError, match="the method_output_name 'pooler_output'"):
        bertkit.load(folder)


@pytest.mark.real
@pytest.mark.peers
def test_released_models_give_the_vectors_and_scores_of_sentence_transformers(caplog):
    texts = ["Who won Super Bowl 50?", " A lovely\tfilm. ", ""]
    for language in ("en", "vi"):
        article = read_json(real_data(f"squad/xquad.{language}.json"))["data"][0]
        paragraphs = [paragraph["context"] for paragraph in article["paragraphs"]]
        texts += [*paragraphs[:2], " ".join(paragraphs)]  # which is past each model's length
    names = ["all-MiniLM-L6-v2", "paraphrase-multilingual-MiniLM-L12-v2"]
    embedders = [released(f"sentence-transformers/{name}").name for name in names]
    compare(texts, embedders, [released("cross-encoder/ms-marco-MiniLM-L6-v2").name])
    assert "belong together" not in caplog.text


@pytest.mark.slow
def test_a_reranker_keeps_its_logit_and_learns_by_binary_cross_entropy(cross_encoder, tmp_path):
    how = {
        "learning_rate": 3e-3,
        "num_train_epochs": 60,
        "eval_steps": 1000,
        "max_seq_length": 32,
        "adam_bias_correction": True,
    }
    result = bertkit.train(
        "classifier",
        PAIRS,
        PAIRS,
        init_checkpoint=cross_encoder,
        output_dir=tmp_path / "run",
        **how,
    )
    head, start = (
        read_weights(tmp_path / "run"),
        safetensors.numpy.load_file(cross_encoder / "model.safetensors"),
    )
    assert head["classifier.weight"].shape == start["classifier.weight"].shape

    model, gold = (
        bertkit.load(tmp_path / "run" / "saved_model"),
        np.array([r["label"] for r in PAIRS]),
    )
    chances = np.array([model.rank(row["query"], [row["passage"]])[0].score for row in PAIRS])
    loss = -np.log(np.where(gold, chances, 1 - chances)).mean()
    assert result.metrics["loss"] == pytest.approx(loss, abs=1e-5) and loss < 0.5
    assert model(PAIRS[0]["query"], PAIRS[0]["passage"]).probabilities["1"] == pytest.approx(
        chances[0], abs=1e-6
    )
    ranked = model.rank("river", [row["passage"] for row in PAIRS[::2]])
    assert gold[2 * ranked[0].index] == 1 and gold[2 * ranked[-1].index] == 0
    assert model.rank("river", []) == []
    again = bertkit.train("classifier", dev=PAIRS, do_train=False, init_checkpoint=tmp_path / "run")
    assert again.metrics == pytest.approx(result.metrics)


@pytest.mark.slow
def test_only_a_cross_encoders_head_is_kept(cross_encoder, trained, tmp_path):
    how = {"learning_rate": 1e-9, "num_train_epochs": 0.1, "do_eval": False, "verbose": False}
    start = safetensors.numpy.load_file(cross_encoder / "model.safetensors")["classifier.weight"]
    kept = bertkit.train("classifier", PAIRS, init_checkpoint=cross_encoder, **how)._bundle.model
    np.testing.assert_allclose(kept.classifier.kernel.numpy().T, start, atol=1e-6)
    other = bertkit.train("classifier", PAIRS, init_checkpoint=trained("regression"), **how)
    assert other._bundle.model.labels == ("0", "1")
    (first, _) = other.model.rank("river", ["sand", "bread"])
    assert first.score == pytest.approx(
        other.model("river", ["sand", "bread"][first.index]).probabilities["1"], abs=1e-6
    )
    with pytest.raises(ValueError, match="trained on single texts"):
        bertkit.load(trained("classifier")).rank("river", ["sand"])
