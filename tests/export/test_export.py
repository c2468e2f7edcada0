"""`bertkit export`: every head and family in both formats, int8, and the folder's safety."""

import dataclasses
import functools
import importlib.util
import io
import json
import shutil
from pathlib import Path

import keras
import numpy as np
import onnx
import onnxruntime
import pytest
import tensorflow as tf
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.tools import flatbuffer_utils
from helpers import (
    CASES,
    DOCUMENTS,
    FAMILIES,
    ORIGINAL,
    PRETRAINED,
    ROOT,
    TINY,
    TOPICS,
    in_peers,
    plain,
    python,
    read_json,
    real_data,
    refusal,
    released,
    run,
)

import bertkit
from bertkit import modeling
from bertkit.data import Tokenizer, Vocabulary
from bertkit.data.features import classification
from bertkit.export import formats, int8, onnx_nodes, onnx_ops, tensors
from bertkit.modeling import FeatureBased, SentenceModules
from bertkit.modeling.layers import seeded
from bertkit.runtime import checksums
from bertkit.runtime.engines import ENGINES
from bertkit.runtime.export import FORMAT_VERSION

TEXTS = [DOCUMENTS[0][0], "Bees", "The bakery on Mill Street opens.", ""]
CONFIG = modeling.BertConfig(40, 32, 2, 2, 48, max_position_embeddings=16, initializer_range=0.3)
ROBERTA = {
    "family": "roberta",
    "position_offset": 2,
    "type_vocab_size": 1,
    "hidden_act": "gelu_erf",
}
DISTILBERT = {"family": "distilbert", "type_vocab_size": 0, "hidden_act": "gelu_erf"}
MPNET = ROBERTA | {"family": "mpnet", "type_vocab_size": 0}
ELECTRA = {"family": "electra", "own": {"embedding_size": 24}}
DEBERTA = DISTILBERT | {"family": "deberta-v2", "own": {"position_buckets": 6}}
MODERN = DISTILBERT | {
    "family": "modernbert",
    "num_hidden_layers": 3,
    "own": {"local_attention": 4},
}


class OwnHead(modeling.Head):
    """A custom head that is made of Keras's built-in layers."""

    def __init__(self, config, **kwargs):
        super().__init__(config, **kwargs)
        drawn = keras.initializers.GlorotUniform(seed=1)
        self.mix = keras.layers.MultiHeadAttention(2, 4, kernel_initializer=drawn, seed=0)
        self.norm = keras.layers.LayerNormalization()
        self.last = keras.layers.Dense(3, "silu", kernel_initializer=drawn)

    def logits(self, inputs, **how):
        x, is_real = self.encode(inputs, **how)["sequence_output"], inputs["input_mask"] != 0
        is_seen = keras.ops.where(is_real, is_real, False)
        shares = keras.ops.softmax(keras.ops.where(is_seen[:, :, None], x[:, :, :1], -1e4), axis=1)
        query = keras.ops.sum(x * shares, 1, keepdims=True)
        x = self.norm(self.mix(query, x, attention_mask=is_real[:, None]))[:, 0]
        left, right = keras.ops.split(self.last(x)[..., :2], 2, -1)
        return {"logits": keras.ops.concatenate([keras.ops.gelu(left), keras.ops.exp(right)], -1)}


CAUSAL = {"left_to_right": True, "hidden_act": "relu"}
MODELS = {  # the head, its arguments, and what differs from BERT
    "classes": (modeling.BertClassifier, {"num_labels": 3}, {}),
    "classes, RoBERTa": (modeling.BertClassifier, {}, ROBERTA),
    "classes, left to right": (modeling.BertClassifier, {}, CAUSAL),
    "choices, DistilBERT": (modeling.BertMultipleChoice, {}, DISTILBERT),
    "tags, left to right": (modeling.BertTokenClassifier, {}, CAUSAL),
    "tags of features": (
        modeling.BertTokenClassifier,
        {"features": FeatureBased([0, -1], lstm_size=4)},
        {},
    ),
    "tags of mixed features": (
        modeling.BertTokenClassifier,
        {"features": FeatureBased([1, 2], True, 4)},
        {},
    ),
    "spans under a BiLSTM": (
        modeling.BertSpanLabeler,
        {"features": FeatureBased([2], lstm_size=4, trains_encoder=True)},
        CAUSAL,
    ),
    "spans, DistilBERT": (modeling.BertSpanLabeler, {}, DISTILBERT),
    "masks, RoBERTa": (modeling.BertPretrainer, {}, ROBERTA),
    "tokens": (modeling.BertModel, {}, {}),
    "mean": (
        modeling.BertEmbedder,
        {"modules": SentenceModules(normalize=True, truncate_dim=5)},
        ROBERTA,
    ),
    "first": (modeling.BertEmbedder, {"modules": SentenceModules("cls", 6, "gelu_erf")}, {}),
    "mean, MPNet": (modeling.BertEmbedder, {}, MPNET),
    "masks, ELECTRA": (modeling.BertPretrainer, {}, ELECTRA),
    "classes, DeBERTa": (modeling.BertClassifier, {}, DEBERTA),
    "spans, ModernBERT": (modeling.BertSpanLabeler, {}, MODERN),
    "choices, ModernBERT": (modeling.BertMultipleChoice, {}, MODERN),
    "classes by the mean": (modeling.BertClassifier, {"mean_pooling": True}, {}),
    "a head of one's own": (OwnHead, {}, {}),
    "max": (modeling.BertEmbedder, {"modules": SentenceModules("max", 6)}, {}),
}
FORMATS = ["onnx", pytest.param("litert", marks=pytest.mark.slow)]


def export(source, folder, *words, format="onnx", **flags):
    return run("export", str(source), *words, format=format, output_dir=folder, **flags)


def runner(format, path, model):
    outputs = tensors.outputs(model)
    about = {"outputs": outputs, "export_version": FORMAT_VERSION}
    return functools.partial(ENGINES[format][1](str(path), about), names=[*outputs])


def build(name):
    head, arguments, changes = MODELS[name]
    with seeded(0):
        model = head(dataclasses.replace(CONFIG, **changes), **arguments)
        model.make_weights()
    for number, weight in enumerate(w for w in model.weights if len(w.shape) == 1):
        weight.assign(weight + np.random.default_rng(number).normal(0, 0.2, weight.shape))
    return model


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("name", MODELS)
def test_a_file_computes_what_its_model_does(name, format, tmp_path):
    model, rng, module = build(name), np.random.default_rng(0), formats.FORMATS[format].load()
    mask = (np.arange(12) < np.array([9, 1, 4, 11] * 11)[:, None]).astype(np.int32)
    assert mask.sum() >= int8.FEWEST_TO_FIX
    features = {"input_ids": rng.integers(0, 40, mask.shape), "input_mask": mask}
    if model.config.type_vocab_size > 1:
        features["segment_ids"] = rng.integers(0, 2, mask.shape)
    features = {
        n: v.reshape(-1, 2, 12) if model.input_rank == 3 else v for n, v in features.items()
    }
    names, expected = {n: tensors.INPUTS[n] for n in features}, tensors.compute(model, features)
    write, sizes = module.writer(model, names, 16), []
    surveyed = int8.survey(build(name), features)
    scale_modes = {False, formats.FORMATS[format].can_fix_scales}
    for in_int8, tolerance in [
        ({}, 1e-5),
        *((int8.chosen(model, surveyed, (), w), 0.1) for w in scale_modes),
    ]:
        write(str(path := tmp_path / f"{len(sizes)}"), in_int8)
        compute = runner(format, path, model)
        outputs = compute({names[n]: v for n, v in features.items()})
        assert outputs.keys() == expected.keys()
        for key, value in expected.items():
            where = mask == 1 if value.shape[:2] == mask.shape else ...
            exact, error = value.numpy()[where], (outputs[key] - value.numpy())[where]
            assert np.linalg.norm(error) < tolerance * np.linalg.norm(exact)
        assert all(
            len(v) == 0 for v in compute({names[n]: v[:0] for n, v in features.items()}).values()
        )
        sizes.append(path.stat().st_size)
        if format == "litert":
            codes = flatbuffer_utils.read_model(str(path)).operatorCodes
            assert schema.BuiltinOperator.CUSTOM not in [code.builtinCode for code in codes]
    assert max(sizes[1:]) < sizes[0] - 20_000


def test_an_unsupported_op_is_named():
    class Sorting(modeling.Head):
        def logits(self, inputs, **how):
            return {"logits": keras.ops.sort(self.pooled(inputs, **how))}

    names = {name: tensors.INPUTS[name] for name in ("input_ids", "input_mask")}
    with pytest.raises(ValueError, match="TensorFlow's TopKV2.*--format=litert"):
        formats.FORMATS["onnx"].load().writer(Sorting(CONFIG), names, 16)


def product_of(weights, version, rows=8):
    """Multiplies the largest possible inputs by the weights, in the runtime."""
    g = onnx_nodes.Graph({})
    given = g("Cast", "input_ids", to=onnx.TensorProto.UINT8)
    y = g("MatMulIntegerToFloat", given, weights, 1.0, 1.0, np.uint8(0), np.int8(0))
    g.save(file := io.BytesIO(), {"input_ids": ["a", "b"]}, {"y": y}, {"y": ["a", "c"]})
    compute = ENGINES["onnx"][1](file.getvalue(), {"export_version": version})
    return compute({"input_ids": np.full((rows, len(weights)), 255)}, ["y"])["y"]


@pytest.mark.parametrize("width", [8, 33, 500])
def test_int8_does_not_overflow_on_any_cpu(width):
    kernel = np.random.default_rng(0).normal(size=(width, 40)).astype(np.float32)
    kernel[:, 0], kernel[:, 1], kernel[:2, 2] = 1, -1, (9, -9)
    values, scales = int8.rounded(kernel.T, in_pairs=True)
    assert np.abs(values - kernel.T / scales).max() < 0.501
    pairs = np.pad(values.astype(int), [(0, 0), (0, width % 2)]).reshape(40, -1, 2)
    assert 255 * np.abs(pairs.sum(2)).max() < 2**15 and values[2, 0] == 127
    for rows in (1, 8):
        assert (product_of(values.T, FORMAT_VERSION, rows) == 255 * pairs.sum((1, 2))).all()


def test_the_int8_weights_of_an_earlier_release_do_not_overflow():
    assert (product_of(np.full((8, 8), 127, np.int8), version=1) == 8 * 255 * 127).all()


@pytest.mark.parametrize("fixes_scales", [False, True])
def test_in_int8_a_rows_answer_does_not_depend_on_its_batch(fixes_scales, tmp_path):
    model, ids = build("classes"), np.random.default_rng(0).integers(0, 40, (30, 12))
    features = {"input_ids": ids, "input_mask": 0 * ids + 1}
    names, path = {name: tensors.INPUTS[name] for name in features}, tmp_path / "model.onnx"
    in_int8 = int8.chosen(model, int8.survey(build("classes"), features), (), fixes_scales)
    formats.FORMATS["onnx"].load().writer(model, names, 16)(str(path), in_int8)
    nodes = onnx.load(path).graph.node
    roundings = [node for node in nodes if node.op_type == "QuantizeLinear"]
    assert any(not node.attribute for node in roundings) == fixes_scales  # one scale has no axis
    assert any(node.op_type == "QAttention" for node in nodes) == fixes_scales
    features["input_mask"][0, 7:] = 0
    compute = runner("onnx", path, model)
    alone, together = (
        compute({names[n]: v[:rows, :length] for n, v in features.items()})["logits"][0]
        for rows, length in [(1, 7), (30, 12)]
    )
    np.testing.assert_allclose(alone, together, atol=1e-5)


WITH_UNSIGNED_WEIGHTS = """
import sys, onnxruntime

settings = onnxruntime.SessionOptions()
settings.add_session_config_entry("session.x64quantprecision", "1")
print(len([onnxruntime.InferenceSession(path, settings) for path in sys.argv[1:]]))
"""


@pytest.mark.peers
def test_int8_opens_in_the_oldest_runtime(trained, task_files, tmp_path, monkeypatch):
    if not (executable := ROOT / ".venv-runtime" / "bin" / "python").exists():
        pytest.skip("`make test-more` sets up .venv-runtime")
    flags = {"eval_file": task_files / "topics.csv", "min_agreement": 0}
    export(trained("classifier"), tmp_path / "fixed", "--int8", **flags)
    assert read_json(tmp_path / "fixed" / "bertkit.json")["has_fixed_scales"]
    monkeypatch.setattr(int8, "FEWEST_TO_FIX", np.inf)
    export(trained("classifier"), tmp_path / "new", "--int8", **flags)
    old = shutil.copytree(tmp_path / "new", tmp_path / "old")  # as version 1 had it
    model = onnx.load(old / "model.onnx")
    for node in (node for node in model.graph.node if node.op_type == "MatMulIntegerToFloat"):
        del node.input[5:]
    onnx.save(model, old / "model.onnx")
    about = read_json(old / "bertkit.json") | {"export_version": 1}
    about["files"]["model.onnx"] = [checksums.of_file(old / "model.onnx")]
    del about["checksum"]
    (old / "bertkit.json").write_text(json.dumps(about))

    session, opened = onnxruntime.InferenceSession, []

    def noting(path, *arguments, **named):
        opened.append(tmp_path / f"{len(opened)}.onnx")
        opened[-1].write_bytes(path if isinstance(path, bytes) else Path(path).read_bytes())
        return session(path, *arguments, **named)

    monkeypatch.setattr(onnxruntime, "InferenceSession", noting)
    assert bertkit.load(old)(TEXTS) == bertkit.load(tmp_path / "new")(TEXTS)
    opened.append(tmp_path / "fixed" / "model.onnx")
    assert python(WITH_UNSIGNED_WEIGHTS, *opened, executable=executable) == "3\n"


def test_a_models_folder_has_what_other_servers_need(trained):
    folder = trained("classifier") / "model"
    assert read_json(folder / "config.json")["pad_token_id"] == 0
    assert read_json(folder / "tokenizer_config.json")["pad_token"] == "[PAD]"
    assert read_json(folder / "tokenizer.json")["model"]["vocab"] == Vocabulary.find(folder).ids


def test_an_export_whose_results_differ_from_text_is_not_written(trained, tmp_path, monkeypatch):
    monkeypatch.setattr("bertkit.runtime.export.Export.shares", lambda *_: (1, 0))
    flags = {"format": "onnx", "output_dir": tmp_path / "a"}
    assert "From text" in refusal("export", str(trained("classifier")), **flags)
    assert not (tmp_path / "a").exists()


def test_the_check_is_not_made_in_tensorfloat_32(trained, tmp_path, monkeypatch):
    def on_a_new_gpu(*arguments, compute=tensors.compute, **how):
        error = 2e-3 * tf.config.experimental.tensor_float_32_execution_enabled()
        error *= tf.executing_eagerly()  # a trace is not yet computed
        return {name: value * (1 + error) for name, value in compute(*arguments, **how).items()}

    monkeypatch.setattr(tensors, "compute", on_a_new_gpu)
    export(trained("classifier"), tmp_path)
    assert tf.config.experimental.tensor_float_32_execution_enabled()


CALLS = {
    "classifier": [TEXTS],
    "regression": [TEXTS[:3], TEXTS[1]],
    "ner": [TEXTS],
    "squad": ["Who opens?", " ".join(DOCUMENTS[1])],
    "swag": [TEXTS[0], TEXTS[:3]],
    "pretraining": ["The [MASK] leaves the [MASK]."],
}


@pytest.mark.slow
@pytest.mark.parametrize(
    "kind, format", [*((kind, "onnx") for kind in CALLS), ("swag", "litert"), ("squad", "litert")]
)
def test_an_export_answers_as_its_model_does_and_int8_is_scored(
    kind, format, trained, commands, tmp_path
):
    source, path = (
        trained(kind),
        commands.get(kind, ("", {"eval_file": ORIGINAL / "corpus.txt"}))[1]["eval_file"],
    )
    export(source, tmp_path, format=format)
    expected = plain(bertkit.load(source / "saved_model")(*CALLS[kind]))
    assert plain(bertkit.load(tmp_path)(*CALLS[kind])) == pytest.approx(expected, abs=1e-4)

    printed = export(source, tmp_path, "--int8 --min_agreement=0.5", format=format, eval_file=path)
    exact, rounded = read_json(tmp_path / "bertkit.json")["trial"].values()
    assert rounded["agreement"] > 0.5 and f"{rounded['agreement']:.2%}" in printed
    assert (
        rounded["bytes"]
        == (tmp_path / formats.FORMATS[format].file).stat().st_size
        < exact["bytes"]
    )
    scores = read_json(source / "metrics.json")
    shared = exact.keys() & scores.keys()
    assert bool(shared) == (kind != "pretraining")
    assert {n: exact[n] for n in shared} == pytest.approx({n: scores[n] for n in shared}, abs=1e-4)


def test_onnx_has_transformers_inputs_and_the_runtimes_fused_ops(trained, tmp_path, monkeypatch):
    monkeypatch.setattr(onnx_nodes, "MOST_IN_ONE_FILE", 1000)
    monkeypatch.chdir(tmp_path)
    for _ in range(2):  # the second from inside an earlier one
        export(trained("classifier"), tmp_path)
    assert (tmp_path / "model.onnx_data").exists()
    onnx.checker.check_model(tmp_path / "model.onnx")
    ops = {node.op_type for node in onnx.load(tmp_path / "model.onnx").graph.node}
    assert {"LayerNormalization", "FastGelu", "MultiHeadAttention", "NonZero"} <= ops
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    assert [(put.name, put.type, put.shape) for put in session.get_inputs()] == [
        (name, "tensor(int64)", ["batch", "length"])
        for name in ("input_ids", "attention_mask", "token_type_ids")
    ]
    printed = run("predict", str(tmp_path), "river")
    assert json.loads(printed)["label"] == bertkit.load(trained("classifier"))("river").label


def test_an_export_that_differs_or_would_replace_a_file_is_not_written(
    trained, tmp_path, monkeypatch
):
    source, flags = str(trained("classifier")), {"format": "onnx", "output_dir": tmp_path / "a"}
    with monkeypatch.context() as patch:
        patch.setitem(onnx_ops.RENAMED, "Tanh", "Sigmoid")
        assert "differs from the model's" in refusal("export", source, **flags)
        patch.setattr(importlib.util, "find_spec", lambda name: None)
        assert "pip install onnx onnxruntime" in refusal("export", source, **flags)
    assert not (tmp_path / "a").exists()
    assert "Give --eval_file" in refusal("export", source, "--int8", **flags)
    assert "config.json is not bertkit's" in refusal(
        "export", source, **flags | {"output_dir": f"{source}/model"}
    )

    assert "would hide" in refusal("export", source, **flags | {"output_dir": source})
    export(source, tmp_path / "a")
    assert "is an export" in refusal(
        "export", str(tmp_path / "a"), **flags | {"output_dir": tmp_path}
    )
    assert "holds an export as onnx" in refusal("export", source, **flags | {"format": "litert"})
    (tmp_path / "a" / "model.onnx").write_text("mine")
    assert "has changed since" in refusal("export", source, **flags)
    with pytest.raises(ValueError, match="is damaged"):
        bertkit.load(tmp_path / "a")


def test_the_layer_that_suffers_most_is_left_in_float(trained, task_files, tmp_path):
    """An outlier that the next layer ignores is harmless in float, but ruins int8."""
    folder = shutil.copytree(trained("classifier") / "model", tmp_path / "model")
    model = modeling.BertClassifier.from_pretrained(folder)
    layer = model.encoder.stack[0]
    layer.expand.bias.assign(np.append(1e5, layer.expand.bias[1:]))
    layer.contract.kernel.assign(
        np.vstack([0 * layer.contract.kernel[:1], 20 * layer.contract.kernel[1:]])
    )
    model.save_pretrained(folder, max_seq_length=32)
    (lines := tmp_path / "lines.txt").write_text(
        "\n".join(text for document in DOCUMENTS for text in document)
    )
    printed = export(folder, tmp_path / "a", "--int8 --min_agreement=0.95", eval_file=lines)
    assert read_json(tmp_path / "a" / "bertkit.json")["left_in_float"][0] == "layer 1's contract"
    assert "no labels" in printed

    for layer in model.encoder.stack:
        layer.expand.bias.assign(np.append(1e5, layer.expand.bias[1:]))
        layer.contract.kernel.assign(
            np.vstack([0 * layer.contract.kernel[:1], layer.contract.kernel[1:]])
        )
    words = model.encoder.embeddings.words
    words.assign(words + 300)  # which LayerNorm takes away again
    model.save_pretrained(folder, max_seq_length=32)
    before = (tmp_path / "a" / "model.onnx").read_bytes()
    flags = {"format": "onnx", "output_dir": tmp_path / "a", "eval_file": lines}
    message = refusal("export", str(folder), "--int8", **flags)
    assert "so nothing was written" in message
    assert (tmp_path / "a" / "model.onnx").read_bytes() == before
    run("export", str(folder), "--int8", message.split()[-1].removesuffix("."), **flags)
    assert read_json(tmp_path / "a" / "bertkit.json")["trial"]["int8"]["agreement"] < 0.99


@pytest.mark.slow
def test_an_embedder_and_a_reranker(tmp_path):
    modules = SentenceModules(normalize=True, prompts={"query": "who: "})
    models = {"embedder": modeling.BertEmbedder.from_pretrained(PRETRAINED, modules=modules)}
    models["reranker"] = modeling.BertClassifier.from_pretrained(
        PRETRAINED, num_labels=1, score_activation="sigmoid"
    )
    (rows := tmp_path / "rows.jsonl").write_text(
        "\n".join(json.dumps({"query": t[:20], "passage": t}) for t, _ in TOPICS)
    )
    for name, model in models.items():
        model.save_pretrained(tmp_path / name)
        Vocabulary.find(PRETRAINED).write(str(tmp_path / name / "vocab.txt"))
        printed = export(tmp_path / name, tmp_path / f"{name}-onnx", eval_file=rows)
        assert ("ndcg_at_10" in printed) == (name == "embedder")
    folder = tmp_path / "embedder-onnx"  # as other servers look for it
    assert read_json(folder / "1_Pooling" / "config.json")["pooling_mode_mean_tokens"]
    assert read_json(folder / "config.json")["pad_token_id"] == 0
    assert "last_hidden_state" in read_json(folder / "bertkit.json")["outputs"]
    ours, exported = (bertkit.load(tmp_path / name) for name in ("embedder", "embedder-onnx"))
    np.testing.assert_allclose(
        exported.encode(TEXTS, "query"), ours.encode(TEXTS, "query"), atol=1e-5
    )
    np.testing.assert_allclose(exported(TEXTS[0]).vector, ours(TEXTS[0]).vector, atol=1e-5)
    ours, exported = (
        bertkit.load(tmp_path / name).rank("Who?", TEXTS) for name in ("reranker", "reranker-onnx")
    )
    np.testing.assert_allclose(sorted(exported), sorted(ours), atol=1e-5)


IN_TOKENIZERS = """
import json, sys, tokenizers

pairs, folders = json.load(sys.stdin)
texts = [*map(tuple, pairs)]
found = [tokenizers.Tokenizer.from_file(f"{f}/tokenizer.json").encode_batch(texts) for f in folders]
print(json.dumps([[[e.ids, e.attention_mask, e.type_ids] for e in batch] for batch in found]))
"""


@pytest.mark.peers
def test_tokenizer_json_gives_our_ids(tmp_path):
    cased = shutil.copytree(CASES / "models" / "added_tokens", tmp_path / "cased")
    cased_vocabulary = dataclasses.replace(
        Vocabulary.find(cased), do_lower_case=False, strip_accents=False, keep_underscores=True
    )
    cased_vocabulary.write(str(cased / "vocab.txt"))
    sources = [
        PRETRAINED,
        cased,
        *(FAMILIES / name for name in ("distilbert", "mpnet", "roberta", "xlm-roberta", "mmbert")),
    ]
    pairs = [
        ["The cafe\u0301 of Y_tế, [E1] covid.", "Bees"],
        [" ".join(DOCUMENTS[0]), "It is good."],
        ["a", "b"],
    ]
    folders = [str(tmp_path / str(number)) for number in range(len(sources))]
    for source, folder in zip(sources, folders, strict=True):
        export(source, folder, max_seq_length=30)
    for source, folder, theirs in zip(
        sources,
        folders,
        json.loads(in_peers(IN_TOKENIZERS, input=json.dumps([pairs, folders]))),
        strict=True,
    ):
        vocabulary = Vocabulary.find(folder)
        assert vocabulary.tokens == Vocabulary.find(modeling.Pretrained(source).folder).tokens
        ours, _ = classification.encode(Tokenizer(vocabulary), *zip(*pairs, strict=True), 30)
        first = int(bool(vocabulary.scheme))  # only WordPiece's file composes accents
        assert np.stack([*ours.values()], 1).tolist()[first:] == theirs[first:], source


@pytest.mark.real
@pytest.mark.saved_models(False)
def test_tiny_on_banking77_fits_a_phone(tmp_path):
    train, test = real_data("banking77/train.csv"), real_data("banking77/test.csv")
    how = {
        "learning_rate": 1e-3,
        "num_train_epochs": 3,
        "max_seq_length": 32,  # LiteRT pads every row to this
        "adam_bias_correction": True,
    }
    bertkit.train(
        "classifier", train, init_checkpoint=released(TINY).name, do_eval=False, **how
    ).save(tmp_path / "run")
    export(
        tmp_path / "run",
        tmp_path / "phone",
        "--int8 --max_eval_rows=1000",
        format="litert",
        eval_file=train,
    )
    assert (tmp_path / "phone" / "model.tflite").stat().st_size < 6e6
    texts = [row.rpartition(",")[0] for row in test.read_text("utf-8").splitlines()[1:]]
    exact, rounded = (
        [one.label for one in bertkit.load(tmp_path / n)(texts)] for n in ("run", "phone")
    )
    assert np.mean(np.equal(exact, rounded)) >= 0.98
