"""SavedModels, `bertkit.load` and `bertkit predict`."""

import json
import os
import re
import shutil
import subprocess
import sys
import unicodedata

import numpy as np
import pandas
import pytest
import tensorflow as tf
from helpers import (
    CHOICES,
    ORIGINAL,
    PRETRAINED,
    ROOT,
    SCORES,
    TAGGED,
    TOPICS,
    in_every_file,
    python,
    read_json,
    refusal,
    run,
)
from tensorflow.core.protobuf import saved_model_pb2

import bertkit
from bertkit.cli import predict
from bertkit.data import Tokenizer
from bertkit.data.readers import squad
from bertkit.display import reporting
from bertkit.errors import UsageError
from bertkit.modeling import BertModel, BertPretrainer, ModelError
from bertkit.runtime.predictor import MAX_TEXT_BYTES

QUESTIONS = squad.read(str(ORIGINAL / "questions.json"), needs_answers=True).questions
SENTENCES = [[word.rpartition("/")[0] for word in sentence.split()] for sentence in TAGGED]
RAW = [re.sub(r" ([.,])", r"\1", " ".join(words)) for words in SENTENCES]
MASKED = ["The [MASK] leaves the hills.", "[MASK][MASK] café", "No mask."]
INPUTS = {
    "classifier": {"text": [text for text, _ in TOPICS]},
    "regression": {
        "text": [row["sentence1"] for row in SCORES],
        "text_pair": [row["sentence2"] for row in SCORES],
    },
    "squad": {"question": [q.text for q in QUESTIONS], "context": [q.context for q in QUESTIONS]},
    "ner": {"text": RAW * 2},
    "swag": {
        "context": [c[0] for c in CHOICES] * 2,
        "endings": [[f"{c[1]} {e}" for e in c[2]] for c in CHOICES] * 2,
    },
    "pretraining": {"text": MASKED * 3},
}
WITH_TENSORFLOW_ALONE = """
import json, sys
sys.modules.update(dict.fromkeys(["bertkit", "tensorflow_text"]))  # importing them now fails
import tensorflow as tf

results = {}
for kind, (folder, inputs) in json.load(sys.stdin).items():
    model = tf.saved_model.load(folder)
    for size in (1, 7):
        rows = results.setdefault(str(size), {}).setdefault(kind, [])
        for first in range(0, len(next(iter(inputs.values()))), size):
            batch = {n: tf.constant(v[first : first + size]) for n, v in inputs.items()}
            outputs = model.signatures["serving_default"](**batch)
            columns = [value.numpy().tolist() for value in outputs.values()]
            rows += [dict(zip(outputs, row)) for row in zip(*columns, strict=True)]
print(json.dumps(results, default=bytes.decode))
"""


@pytest.fixture(scope="module")
def served(trained, tmp_path_factory):
    request = {
        kind: (str(trained(kind) / "saved_model"), inputs) for kind, inputs in INPUTS.items()
    }
    return json.loads(
        python(
            WITH_TENSORFLOW_ALONE,
            input=json.dumps(request),
            cwd=tmp_path_factory.mktemp("elsewhere"),
        )
    )


@pytest.fixture(scope="module")
def predictors(trained):
    return {kind: bertkit.load(trained(kind) / "saved_model") for kind in INPUTS}


def column(rows, name):
    return [row[name] for row in rows]


@pytest.mark.parametrize("size", ["1", "7"])
@pytest.mark.slow
def test_tensorflow_alone_gives_what_the_scripts_wrote(served, trained, size):
    rows = served[size]
    written = {
        kind: np.loadtxt(trained(kind) / "test_results.tsv")
        for kind in ("classifier", "regression", "swag")
    }
    np.testing.assert_allclose(
        column(rows["classifier"], "probabilities"), written["classifier"], atol=1e-5
    )
    assert column(rows["classifier"], "label") == [label for _, label in TOPICS]
    assert rows["classifier"][-1]["labels"] == ["bakery", "river", "sea"]
    np.testing.assert_allclose(
        column(rows["regression"], "score"), written["regression"], atol=1e-5
    )
    np.testing.assert_allclose(
        column(rows["swag"], "probabilities"), [*written["swag"]] * 2, atol=1e-5
    )
    assert column(rows["swag"], "choice") == [c[3] for c in CHOICES] * 2

    assert column(rows["squad"], "answer") == list(
        read_json(trained("squad") / "predictions.json").values()
    )
    assert column(rows["squad"], "answer") == [
        q.context[r["start"] : r["end"]] for q, r in zip(QUESTIONS, rows["squad"], strict=True)
    ]

    entities = [
        list(zip(row["text"], row["type"], strict=True))[: row["count"]] for row in rows["ner"]
    ]
    assert entities == 2 * [
        [("bakery", "ORG"), ("Mill Street", "LOC")],
        [("river", "LOC"), ("31/7", "DAY")],
        [("café", "ORG")],
        [("U.S.", "LOC"), ("Mill Street", "LOC"), ("bakery", "ORG")],
        [("Y_tế", "ORG")],
    ]
    for text, row in zip(RAW * 2, rows["ner"], strict=True):
        assert [text[a:b] for a, b in zip(row["start"], row["end"], strict=True)] == row["text"]

    tokenizer, model = (
        Tokenizer(PRETRAINED / "vocab.txt"),
        BertPretrainer.from_pretrained(trained("pretraining")),
    )
    tokens = ["[CLS]", "the", "[MASK]", *tokenizer.tokenize("leaves the hills."), "[SEP]"]
    logits = model(
        {"input_ids": np.array([[tokenizer.vocabulary.ids[token] for token in tokens]])}
    )["masked_lm_logits"]
    probabilities, ids = tf.math.top_k(tf.nn.softmax(logits[0, 2]), 5)
    assert column(rows["pretraining"], "count") == [1, 2, 0] * 3
    assert rows["pretraining"][3]["tokens"][0] == [
        tokenizer.vocabulary.tokens[index] for index in ids
    ]
    np.testing.assert_allclose(rows["pretraining"][3]["probabilities"][0], probabilities, atol=1e-5)


@pytest.mark.parametrize("kind", INPUTS)
def test_exports_follow_tensorflow_servings_rules(kind, trained):
    (graph,) = saved_model_pb2.SavedModel.FromString(
        (trained(kind) / "saved_model" / "saved_model.pb").read_bytes()
    ).meta_graphs
    for function in graph.graph_def.library.function:
        assert not function.attr["_XlaMustCompile"].b
        assert not any("PyFunc" in node.op for node in function.node_def)
    assert {"ids", "serving_default"} <= set(graph.signature_def)
    for name in set(graph.signature_def) - {"__saved_model_init_op"}:
        for output in graph.signature_def[name].outputs.values():
            assert output.WhichOneof("encoding") == "name"  # dense
            assert output.tensor_shape.dim[0].size == -1

    def size(folder):
        return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())

    assert (
        size(trained(kind) / "saved_model")
        < 1.1 * (trained(kind) / "model" / "model.safetensors").stat().st_size + 3e6
    )


@pytest.mark.parametrize("kind", INPUTS)
def test_odd_rows_get_an_answer_and_spoil_no_other(kind, predictors):
    first = {name: values[0] for name, values in INPUTS[kind].items()}
    odd = [b"", b"\xff\xfe caf\xc3", b" \n", b"The [MASK] river. " * 6000]

    def cell(text, normal):
        """Returns an odd text in the shape of a normal cell. None stands for the normal cell."""
        if text is None:
            return normal
        return [text[:99]] * len(normal) if isinstance(normal, list) else text

    for name, (*_, function) in predictors[kind].served.items():
        specs = function.structured_input_signature[1]
        if "input_ids" in specs:
            continue

        def call(texts, name=name, specs=specs, function=function):
            columns = {}
            for input, spec in specs.items():
                is_list = spec.shape.rank > 1
                normal = first.get(input, ["The", "river"] if is_list else "The river")
                rows = [cell(text, normal) for text in texts]
                shape = [len(rows), len(normal)] if is_list else [len(rows)]
                columns[input] = tf.constant(rows, tf.string, shape)
            return {output: value.numpy() for output, value in function(**columns).items()}

        alone, together = call([None]), call([*odd, None])
        assert {len(value) for value in call([]).values()} == {0}
        for output, value in together.items():
            assert len(value) == 5
            last = value[(slice(-1, None), *map(slice, alone[output].shape[1:]))]
            if value.dtype == np.float32:
                assert np.isfinite(value).all()
                np.testing.assert_allclose(last, alone[output], atol=1e-4)
            else:
                assert last.tolist() == alone[output].tolist()


def test_text_past_the_limit_is_refused(predictors):
    text = "a" * (MAX_TEXT_BYTES + 1)
    with pytest.raises(tf.errors.InvalidArgumentError, match="2,000,000 bytes at most"):
        predictors["ner"].served["serving_default"].traced(text=tf.constant([text]))
    with pytest.raises(UsageError, match="2,000,000 bytes at most"):
        predictors["ner"](text)


def test_decomposed_text_gives_the_same_answer_with_offsets_into_itself(predictors):
    composed, decomposed = RAW[4], unicodedata.normalize("NFD", RAW[4])
    ((a,), (b,)) = predictors["ner"]([composed, decomposed])
    assert (b.text, b.type, b.score) == (
        decomposed[b.start : b.end],
        a.type,
        pytest.approx(a.score),
    )
    assert unicodedata.normalize("NFC", b.text) == a.text == "Y_tế"
    question = QUESTIONS[6]
    context = unicodedata.normalize("NFD", "é é " + question.context)
    a, b = predictors["squad"](question.text, [unicodedata.normalize("NFC", context), context])
    assert unicodedata.normalize("NFC", context[b.start : b.end]) == a.answer != ""


def test_predictors_take_one_input_or_a_list(predictors, trained):
    texts = INPUTS["classifier"]["text"]
    from_weights = bertkit.load(trained("classifier"), batch_size=4)
    assert [result.label for result in from_weights(texts)] == [label for _, label in TOPICS]
    assert from_weights(texts[0]).probabilities == pytest.approx(
        predictors["classifier"](text=texts[0]).probabilities
    )
    assert from_weights([]) == []
    assert predictors["regression"](
        SCORES[2]["sentence1"], SCORES[2]["sentence2"]
    ).score == pytest.approx(1, abs=0.5)
    assert predictors["ner"].tag(SENTENCES) == [
        [word.rpartition("/")[2] for word in s.split()] for s in TAGGED
    ]
    assert predictors["ner"].tag(SENTENCES[4]) == ["O", "O", "B-ORG", "O"]
    assert [
        len(c.probabilities) for c in predictors["swag"](["a", "b"], [["x", "y", "z"], ["x", "y"]])
    ] == [3, 2]
    assert [len(fillings) for fillings in predictors["pretraining"](MASKED)] == [1, 2, 0]
    assert len(predictors["pretraining"]("The river. " * 200 + "[MASK]")) == 1
    short, _ = predictors["pretraining"].embed(["The", texts[0]])
    assert short.tokens == ["[CLS]", "the", "[SEP]"]
    np.testing.assert_allclose(short.mean, short.token_vectors.mean(0), atol=1e-6)
    for kind, arguments, message in [
        ("regression", ["a"], "pairs"),
        ("classifier", ["a", "b"], "single texts"),
        ("squad", ["a"], "question and context"),
        ("ner", [[None]], "not None"),
        ("squad", [["a"], ["b", "c"]], "each of the 2"),
    ]:
        with pytest.raises(UsageError, match=message):
            predictors[kind](*arguments)


def test_an_encoder_with_no_head_only_embeds(tmp_path):
    BertModel.from_pretrained(PRETRAINED, pooler=False).save_pretrained(tmp_path)
    shutil.copy(PRETRAINED / "vocab.txt", tmp_path)
    embedding = bertkit.load(tmp_path)("The river")
    assert (embedding.mean.shape, embedding.pooled) == ((32,), None)


def test_folders_that_cannot_be_loaded(trained, tmp_path):
    with pytest.raises(ModelError, match="holds no model"):
        bertkit.load(tmp_path)
    about = (
        shutil.copytree(trained("ner") / "saved_model", tmp_path / "newer")
        / "assets.extra"
        / "bertkit.json"
    )
    about.write_text(json.dumps(read_json(about) | {"format_version": 99}))
    with pytest.raises(UsageError, match="newer bertkit"):
        bertkit.load(tmp_path / "newer")


def test_an_interrupted_export_leaves_the_previous_one_whole(trained, tmp_path, monkeypatch):
    folder = shutil.copytree(trained("classifier"), tmp_path / "copy")

    def die(root, draft, signatures):
        with open(os.path.join(draft, "saved_model.pb"), "w") as file:
            file.write("half")
        raise OSError("No space left on device")

    monkeypatch.setattr(tf.saved_model, "save", die)
    assert "The disk is full" in refusal("run_classifier", "--do_export", output_dir=folder)
    assert sorted(os.listdir(folder)) == sorted(os.listdir(trained("classifier")))
    assert bertkit.load(folder / "saved_model")(TOPICS[0][0]).label == "river"


def test_predict_takes_arguments_a_file_or_standard_input(trained, tmp_path, capsys):
    predict.main([str(trained("classifier") / "saved_model"), TOPICS[0][0], TOPICS[-1][0]])
    assert [json.loads(line)["label"] for line in capsys.readouterr().out.splitlines()] == [
        "river",
        "sea",
    ]

    question, folder = QUESTIONS[0], trained("squad") / "saved_model"
    as_json = json.dumps({"question": question.text, "context": question.context})
    lines = f"{question.text} ||| {question.context}\n{as_json}\n"
    (tmp_path / "in.txt").write_text(lines)
    printed = run("predict", str(folder), input_file=tmp_path / "in.txt")
    assert [json.loads(line)["answer"] for line in printed.splitlines()] == [
        read_json(trained("squad") / "predictions.json")["q0"]
    ] * 2
    piped = subprocess.run(
        [sys.executable, "-m", "bertkit", "predict", folder],
        input=lines,
        capture_output=True,
        text=True,
        cwd=ROOT,
    )
    assert (piped.stdout, piped.returncode) == (printed, 0)
    assert "question and context" in refusal("predict", str(folder), "alone")


def test_the_readmes_reload(trained, tmp_path, monkeypatch, capsys):
    lines = re.search(
        r"```python\n(import tens.*?)```", (ROOT / "README.md").read_text("utf-8"), re.S
    )[1]
    assert len(lines.strip().splitlines()) == 4
    shutil.copytree(trained("classifier"), tmp_path / "output" / "sst-2")
    monkeypatch.chdir(tmp_path)
    exec(lines, {})
    assert re.search("river|bakery|sea", capsys.readouterr().out)


@pytest.mark.parametrize(
    "name",
    ["saved_model.pb", "variables/variables.data-00000-of-00001", "variables/variables.index"],
)
def test_a_saved_model_that_is_cut_off(name, trained, tmp_path):
    folder = shutil.copytree(trained("classifier") / "saved_model", tmp_path / "cut")
    (folder / name).write_bytes((folder / name).read_bytes()[:-200])
    assert "is damaged" in refusal("predict", str(folder), "text")


def test_predict_knows_json_by_any_spacing_and_its_hints_fit_the_model(
    predictors, monkeypatch, capsys
):
    monkeypatch.setattr(bertkit, "load", lambda kind, **_: predictors[kind])
    predict.main(["classifier", TOPICS[0][0], f' {{ "text" : "{TOPICS[0][0]}" }}'])
    plain, from_json = capsys.readouterr().out.splitlines()
    assert plain == from_json
    assert "Leave out |||" in refusal("predict", "classifier a|||b")
    assert "Put ||| between the parts" in refusal("predict", "regression a")
    assert "between the endings" in refusal("predict", "swag a")
    assert "|||" not in refusal("predict", 'ner {"text":1}')


@pytest.mark.parametrize(
    "kind, row, line",
    [
        ("classifier", {"id": 1, "sentence": "The river."}, "The river."),
        ("regression", {"premise": "Bees.", "hypothesis": "Snow."}, "Bees. ||| Snow."),
        ("ner", {"tokens": ["The", "bakery"], "ner_tags": [0, 1]}, "The bakery"),
        ("ner", {"id": 1, "text": "The bakery"}, "The bakery"),
        ("squad", {"id": 1, "question": "Who?", "context": "A ferry."}, "Who? ||| A ferry."),
        (
            "swag",
            {"sent1": "Bees.", "sent2": "It", **{f"ending{n}": x for n, x in enumerate("abcd")}},
            "Bees. ||| It a ||| It b ||| It c ||| It d",
        ),
    ],
)
def test_predict_takes_every_container(kind, row, line, predictors, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(bertkit, "load", lambda kind, **_: predictors[kind])
    predict.main([kind, line])
    expected = capsys.readouterr().out
    for path in in_every_file([row], tmp_path):
        predict.main([kind, f"--input_file={path}"])
        assert capsys.readouterr().out == expected, path


def test_predict_reads_the_column_that_was_trained_on(predictors, tmp_path, monkeypatch):
    monkeypatch.setattr(bertkit, "load", lambda kind, **_: predictors[kind])
    monkeypatch.setattr(predictors["classifier"], "columns", ("summary", None))
    (tmp_path / "a.csv").write_text(f'text,summary\n"{TOPICS[0][0]}","{TOPICS[-1][0]}"\n')
    printed = run("predict", "classifier", input_file=tmp_path / "a.csv")
    assert json.loads(printed)["label"] == TOPICS[-1][1]


def test_a_predictor_takes_pandas_columns_and_works_in_chunks(predictors, monkeypatch):
    texts, labels = map(list, zip(*TOPICS, strict=True))
    frame = pandas.DataFrame({"id": 0, "text": texts}, index=range(len(texts), 0, -1))
    monkeypatch.setattr("bertkit.runtime.predictor.ROWS_AT_ONCE", 4)
    for given in (frame, frame["text"], np.array(texts)):
        assert [answer.label for answer in predictors["classifier"](given)] == labels
    with pytest.raises(UsageError, match="no column 'text'"):
        predictors["classifier"](frame.rename(columns={"text": "remark"}))
    with pytest.raises(UsageError, match="one column"):
        predictors["pretraining"].embed(frame)
    with pytest.raises(UsageError, match="not nan"):
        predictors["classifier"](pandas.Series(["a", np.nan]))


@pytest.mark.parametrize("kind", ["classifier", "squad", "ner", "swag"])
def test_a_script_predicts_the_same_in_chunks(kind, commands, trained, tmp_path, monkeypatch):
    monkeypatch.setattr("bertkit.interface.chunks.ROWS_AT_ONCE", 4)
    monkeypatch.setattr("bertkit.tasks.ner.task.SENTENCES_AT_ONCE", 2)
    script, data = commands[kind]
    flags = {"predict_file": data["predict_file"], "output_dir": tmp_path}
    assert "at its start" in run(script, "--do_predict", init_checkpoint=trained(kind), **flags)
    name = "test_metrics.json"
    assert read_json(tmp_path / name) == pytest.approx(read_json(trained(kind) / name), abs=1e-5)


@pytest.mark.parametrize("task", ["classifier", "regression", "swag"])
def test_a_result_says_when_its_text_was_cut(task, trained):
    more = {"regression": ["Yes."], "swag": [["a", "b"]]}.get(task, [])
    results = bertkit.load(trained(task) / "saved_model")(["The river.", "river " * 200], *more)
    assert [result.truncated for result in results] == [False, True]


def test_a_lone_output_stays_alone_and_vectors_of_cut_texts_are_warned_of(trained, capsys):
    signatures = tf.saved_model.load(trained("regression") / "saved_model").signatures
    assert [*signatures["serving_default"].structured_outputs] == ["score"]
    model = bertkit.load(PRETRAINED)
    with reporting.printing(reporting.Printer()):
        model.encode(["The river."])
        assert not capsys.readouterr().err
        model.encode(["The river.", "river " * 200])
    assert "1 of 2 texts did not fit" in capsys.readouterr().err
