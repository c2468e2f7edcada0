"""DistilBERT, RoBERTa, XLM-R and PhoBERT: the same encoder, held to Transformers."""

import json
import shutil

import numpy as np
import pytest
import safetensors.numpy
from helpers import (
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
    saved_models,
)

import bertkit
from bertkit import modeling
from bertkit.data import Tokenizer, Vocabulary
from bertkit.data.features import classification

NAMES = ["distilbert", "roberta", "xlm-roberta", "phobert"]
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
        hidden = np.array(hidden[:-1] if getattr(model, "mean_pooling", False) else hidden)
        np.testing.assert_allclose(ours[:, real], hidden[:, real], atol=1e-4, rtol=0)
        outputs = model({n: v[None] if kind == "MultipleChoice" else v for n, v in inputs.items()})
        ours = outputs.get("start_logits", [*outputs.values()][0]).numpy()[..., :500]
        where = real if ours.shape[:2] == real.shape else ...
        np.testing.assert_allclose(ours[where], np.array(logits)[where], atol=1e-4, rtol=1e-4)
    return [family for family, *_ in results]


@pytest.mark.parametrize("name", NAMES)
def test_a_stand_in_computes_what_transformers_does_and_is_saved_as_it_came(name, tmp_path):
    import safetensors.numpy

    expected, model = (
        read_json(FAMILIES / f"{name}.json"),
        modeling.BertPretrainer.from_pretrained(FAMILIES / name),
    )
    ids = np.array(expected["input_ids"])
    inputs = {"input_ids": ids, "input_mask": np.cumsum(ids[:, ::-1] != ids[1, -1], 1)[:, ::-1] > 0}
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


@pytest.mark.parametrize("name", NAMES[:2])
def test_a_head_of_ones_own_may_use_transformers_names(name, tmp_path):
    model, inputs = (
        RobertaForRating.from_pretrained(FAMILIES / name),
        {"input_ids": np.eye(2, dtype=int)},
    )
    model.save_pretrained(tmp_path)
    np.testing.assert_array_equal(
        RobertaForRating.from_pretrained(tmp_path)(inputs)["logits"], model(inputs)["logits"]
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

    folder = shutil.copytree(FAMILIES / "phobert", tmp_path / "pickled")
    (folder / "model.safetensors").rename(folder / "pytorch_model.bin")
    assert "save_pretrained" in refusal("run_classifier", **given | {"init_checkpoint": folder})
    (folder / "config.json").write_text(json.dumps({"model_type": "deberta"}))
    message = refusal("run_classifier", **given | {"init_checkpoint": folder})
    assert "'deberta'" in message and "bert, distilbert, roberta, xlm-roberta" in message
    assert not (tmp_path / "out").exists()


@pytest.mark.peers
def test_transformers_opens_a_classifier_of_the_mean(task_files, tmp_path):
    for start in (PRETRAINED, FAMILIES / "distilbert", FAMILIES / "roberta"):
        flags = {"train_file": task_files / "topics.csv", "output_dir": tmp_path / start.name}
        words = "--recipe=auto --num_train_epochs=1 --do_train"
        assert "mean vectors" in run("run_classifier", words, init_checkpoint=start, **flags)
    require_agreement([(own / "model", "SequenceClassification") for own in tmp_path.iterdir()])


@pytest.mark.peers
@pytest.mark.parametrize("name", NAMES)
def test_every_script_trains_it_and_transformers_opens_the_result(name, commands, tmp_path):
    scripts = dict(
        zip(HEADS, map(commands.get, ["classifier", "ner", "squad", "swag"]), strict=False)
    )
    scripts = {
        kind: (script, own | {"num_train_epochs": 2}) for kind, (script, own) in scripts.items()
    }
    scripts["MaskedLM"] = (
        "run_pretraining",
        {"input_file": ORIGINAL / "corpus.txt", "num_train_steps": 2, "do_whole_word_mask": True},
    )
    for kind, (script, flags) in scripts.items():
        exports = kind == [*HEADS][NAMES.index(name)] or kind == "MaskedLM"
        flags |= {"init_checkpoint": FAMILIES / name, "learning_rate": 1e-2}
        with saved_models(exports):
            printed = run(script, output_dir=tmp_path / kind, **flags)
        assert ("RDRSegmenter" in printed) == (name == "phobert") or kind == "TokenClassification"
        if exports:
            inputs = {
                "QuestionAnswering": ["Who?", "The river."],
                "MultipleChoice": ["The", ["a", "b"]],
            }
            given = inputs.get(kind, ["The [MASK] leaves Hà_Nội."])
            assert bertkit.load(tmp_path / kind / "saved_model")(*given) is not None
    families = require_agreement([(tmp_path / kind / "model", kind) for kind in HEADS])
    assert {*families} == {name.replace("phobert", "roberta")}


@pytest.mark.slow
@pytest.mark.parametrize("name", ["distilbert", "xlm-roberta"])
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
@pytest.mark.parametrize("name", NAMES[1:])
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
