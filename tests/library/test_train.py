"""`bertkit.train`."""

import copy
import csv
import dataclasses
import json
import os
import shutil
import tempfile

import datasets
import numpy as np
import pandas
import pytest
import tensorflow as tf
from helpers import (
    DOCUMENTS,
    ORIGINAL,
    PRETRAINED,
    ROOT,
    SCORES,
    TAGGED,
    TASK_FILES,
    TINY,
    TOPICS,
    TRAINED,
    python,
    read_json,
    read_weights,
    released,
    run,
)

import bertkit
from bertkit.library.rows import as_input
from bertkit.modeling import BertClassifier
from bertkit.modeling.checkpoints.weights import named_weights
from bertkit.training import Plan, on_tensorflow

TAGGED_WORDS = [[word.rsplit("/", 1) for word in sentence.split()] for sentence in TAGGED]
ROWS = {
    "classifier": [{"text": text, "label": label} for text, label in TOPICS],
    "regression": pandas.DataFrame(SCORES),
    "ner": [{"tokens": [w for w, _ in s], "ner_tags": [t for _, t in s]} for s in TAGGED_WORDS],
    "swag": list(csv.DictReader(TASK_FILES["swag.csv"].splitlines())),
    "squad": [
        {"id": q["id"], "question": q["question"], "context": p["context"], "answers": columns}
        for p in read_json(ORIGINAL / "questions.json")["data"][0]["paragraphs"]
        for q in p["qas"]
        for columns in [{n: [a[n] for a in q["answers"]] for n in ("text", "answer_start")}]
    ],
}
QUICK = {"init_checkpoint": PRETRAINED, "verbose": False}


def weights(result):
    named = named_weights(result._bundle.model).items()
    return {n: w.variable.numpy().T if w.flipped else w.variable.numpy() for n, w in named}


@pytest.mark.parametrize(
    "kind", ["classifier", *(pytest.param(k, marks=pytest.mark.slow) for k in [*ROWS][1:])]
)
def test_rows_in_memory_give_the_commands_weights(kind, commands, trained, tmp_path, monkeypatch):
    folder, (script, flags) = trained(kind), commands[kind]
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    options = {n: v for n, v in flags.items() if not n.endswith("_file")} | TRAINED[kind]
    splits = dict.fromkeys(["train", "dev", "test"], ROWS[kind])
    result = bertkit.train(script.removeprefix("run_"), **splits, **options)
    np.testing.assert_equal(weights(result), read_weights(folder))
    assert result.metrics == read_json(folder / "metrics.json")
    assert result.test_metrics == read_json(folder / "test_metrics.json")
    assert not [
        path
        for path in tmp_path.iterdir()
        if "autograph" not in path.name and "pycache" not in path.name
    ]


@pytest.mark.slow
@pytest.mark.saved_models(False)
def test_pretraining_on_rows_gives_the_weights_of_both_commands(tmp_path):
    rows = [{"text": " ".join(document)} for document in DOCUMENTS]
    (tmp_path / "text.jsonl").write_text("\n".join(map(json.dumps, rows)))
    making = {"init_checkpoint": PRETRAINED, "max_seq_length": 48, "dupe_factor": 2}
    run(
        "create_pretraining_data",
        input_file=tmp_path / "text.jsonl",
        output_file=tmp_path / "r",
        **making,
    )
    options = {"init_checkpoint": PRETRAINED, "num_train_steps": 3, "num_warmup_steps": 1}
    options |= {"learning_rate": 5e-5}  # or text would get one of its own
    run("run_pretraining", input_file=tmp_path / "r", output_dir=tmp_path / "out", **options)
    result = bertkit.train(
        "pretraining", rows, dynamic_masking=False, holdout_fraction=0, **making | options
    )
    np.testing.assert_equal(weights(result), read_weights(tmp_path / "out"))
    assert result.metrics == read_json(tmp_path / "out" / "metrics.json")


@pytest.mark.slow
@pytest.mark.saved_models(False)
def test_pretraining_from_nothing_but_text_and_then_on(tmp_path):
    sizes = {"vocab_size": 200, "max_seq_length": 32, "num_train_steps": 2, "num_warmup_steps": 1}
    texts = [" ".join(document) for document in DOCUMENTS]
    result = bertkit.train(
        "pretraining",
        texts,
        model_size="tiny",
        holdout_fraction=0.3,
        output_dir=tmp_path / "a",
        **sizes,
    )
    assert result.metrics["masked_lm_loss"] == pytest.approx(np.log(200), abs=0.3)
    assert len(result.model("The [MASK] river")[0].tokens) == 5
    longer = bertkit.train("pretraining", texts, resume_from=tmp_path / "a", num_train_steps=3)
    assert longer.options.max_seq_length == 32
    result.save(tmp_path / "a")  # where it is already
    shutil.rmtree(tmp_path / "a")
    result.save(tmp_path / "a")
    np.testing.assert_equal(read_weights(tmp_path / "a"), weights(result))


@pytest.mark.slow
def test_a_result_predicts_and_is_saved(tmp_path, capsys):
    rows = ROWS["classifier"]
    result = bertkit.train("classifier", rows, test=["The river"], init_checkpoint=PRETRAINED)
    printed = "".join(capsys.readouterr())
    assert "Cross-validating first: 4 folds" in printed and "66/66" in printed
    assert "--" not in printed and "ram://" not in printed and "bertkit-" not in printed
    assert result.metrics["eval_examples"] == len(rows) and result.test_metrics is None
    answer = result.model("The river")
    assert json.loads(result.files["predictions.jsonl"])["label"] == answer.label
    with pytest.raises(dataclasses.FrozenInstanceError):
        result.options.seed = 1

    (tmp_path / "notes.txt").write_text("mine")
    result.save(tmp_path)
    assert read_json(tmp_path / "metrics.json") == result.metrics
    saved = BertClassifier.from_pretrained(tmp_path)
    np.testing.assert_equal(saved.get_weights(), result._bundle.model.get_weights())
    again = bertkit.train("classifier", test=rows, do_train=False, init_checkpoint=tmp_path)
    assert again.test_metrics["eval_examples"] == len(rows) and again.model("The river") == answer
    again.save(tmp_path)
    assert bertkit.load(tmp_path / "saved_model")("The river").label == answer.label
    assert (tmp_path / "notes.txt").exists() and not (tmp_path / "errors.tsv").exists()


@pytest.mark.slow
def test_ctrl_c_saves_and_the_same_call_continues(trained, tmp_path, monkeypatch, capsys):
    make_update = on_tensorflow.make_update

    def interrupted(*arguments, **named):
        update, optimizer = make_update(*arguments, **named), arguments[0].optimizer

        def step(*inputs):
            results = update(*inputs)
            if optimizer.step == 5:
                raise KeyboardInterrupt
            return results

        return step

    options = TRAINED["classifier"] | {"output_dir": tmp_path, "do_export": False}
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(on_tensorflow, "make_update", interrupted)
        bertkit.train("classifier", ROWS["classifier"], ROWS["classifier"], **options)
    result = bertkit.train("classifier", ROWS["classifier"], ROWS["classifier"], **options)
    assert "Continuing from step 5" in capsys.readouterr().out
    np.testing.assert_equal(weights(result), read_weights(trained("classifier")))
    with pytest.raises(ValueError, match="holds a run with checkpoints"):
        result.save(tmp_path)
    with pytest.raises(ValueError, match="no longer where it was"):
        bertkit.train("classifier", resume_from=tmp_path)


@pytest.mark.parametrize(
    ("task", "arguments", "message"),
    [
        ("classify", {}, "no task 'classify'. Choose from classifier, embedding"),
        ("ner", {"lerning_rate": 1}, "no option 'lerning_rate'. Did you mean 'learning_rate'"),
        ("ner", {"epochs": 1}, "Did you mean 'num_train_epochs'"),
        ("ner", {"learning_rate": "3e-5"}, "learning_rate must be a number"),
        ("ner", {"train_batch_size": 0}, "^train_batch_size must be at least 1"),
        ("ner", {"train": []}, "train has no rows"),
        ("ner", {"train": {"tokens": []}}, "train must be a path, a list of dicts"),
        (
            "ner",
            {"train": [{"tokens": ["a"], "ner_tags": [1]}]},
            "^train, row 0: .* label_names_file",
        ),
        ("ner", {"train": [{"tokens": ["a"], "tags": ["O", "O"]}]}, "row 0: it has 1 words and 2"),
        (
            "squad",
            {"train": [*ROWS["squad"], {"question": "?"}]},
            "^train, row 8: it has no context",
        ),
        (
            "classifier",
            {"train": [{"text": "a", "label": 1}, 7]},
            "^train, row 1: it must be a dict",
        ),
        ("classifier", {"train": [{"words": "a"}]}, "^train has no text column.* with text_column"),
        (
            "classifier",
            {
                "train": ROWS["classifier"],
                "dev": pandas.DataFrame({"text": [*"ab"], "label": ["sea", None]}),
            },
            "^dev, row 1: the row has no label",
        ),
        (
            "classifier",
            {"train": [{"text": "a", "label": label} for label in ("a", "a#b")]},
            "^train, row 1: .* give literal_labels=True",
        ),
        ("classifier", {"train": ROWS["classifier"], "num_replicas": 8}, "a fresh process"),
        ("classifier", {"train": [{"text": b"caf\xe9"}]}, "^train, row 0: .* Give text as str"),
        ("classifier", {"train": [ROOT / "a.csv", ROOT / "b.csv"]}, "takes one path"),
        ("pretraining", {"test": ["a"]}, "takes no test set"),
    ],
)
def test_errors_name_the_argument_and_the_row(task, arguments, message):
    with pytest.raises(ValueError, match=message) as error:
        bertkit.train(task, **QUICK | arguments)
    assert "--" not in str(error.value)


def test_a_dataset_gives_its_labels_by_name():
    names = ["river", "bakery", "sea"]
    columns = {"text": [t for t, _ in TOPICS], "label": [names.index(name) for _, name in TOPICS]}
    rows = datasets.Dataset.from_dict(columns).cast_column(
        "label", datasets.ClassLabel(names=names)
    )
    tags = datasets.Features({"ner_tags": datasets.List(datasets.ClassLabel(names=["O", "B-X"]))})
    assert as_input("train", rows).rows == ROWS["classifier"]
    found = as_input("train", datasets.Dataset.from_dict({"ner_tags": [[1, 0]]}, tags))
    assert found.rows == [{"ner_tags": ["B-X", "O"]}]


def test_a_users_own_text_in_a_message_is_not_taken_for_an_option():
    dev = [{"text": "a", "label": "--seed=1"}]
    with pytest.raises(ValueError, match="^dev, row 0: the label '--seed=1' is not one"):
        bertkit.train("classifier", ROWS["classifier"], dev, **QUICK)


@pytest.mark.parametrize("task", ["classifier", "squad", "ner", "swag"])
def test_rows_are_not_written_or_changed(task, monkeypatch):
    """A run is stopped as soon as its rows are read."""
    rows = copy.deepcopy(ROWS[task])
    monkeypatch.setattr(tf.io.gfile, "GFile", None)
    monkeypatch.setattr(Plan, "open", lambda *_, **__: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        bertkit.train(task, rows, rows, rows, learning_rate=1e-3, **QUICK)
    assert rows == ROWS[task]


IN_A_NEW_PROCESS = """
import csv, gc, json, logging, os, random, signal, sys
import bertkit, numpy as np, tensorflow

def state():
    handlers = [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)]
    log = logging.getLogger("bertkit")
    return [dict(os.environ), random.getstate(), np.random.get_state()[1].tolist(), handlers,
        gc.get_freeze_count(), gc.isenabled(), csv.field_size_limit(), log.level, log.handlers[:]]

before = state()
result = bertkit.train("classifier", sys.argv[1], init_checkpoint=sys.argv[2], num_train_epochs=1)
bertkit.load(sys.argv[2]).embed("a"), result.model("a")
assert state() == before
assert None not in sys.modules.values()
"""
WITH_ANOTHER_BACKEND = """
import os, bertkit
try:
    bertkit.load(".")
except ValueError as error:
    print(error, os.environ["KERAS_BACKEND"])
"""


@pytest.mark.slow
def test_the_process_is_left_alone(task_files):
    env = {
        name: value for name, value in os.environ.items() if not name.startswith(("TF_", "KERAS"))
    }
    python(IN_A_NEW_PROCESS, task_files / "topics.csv", PRETRAINED, env=env, cwd=ROOT)


def test_another_keras_backend_is_refused_and_kept():
    printed = python(WITH_ANOTHER_BACKEND, env=os.environ | {"KERAS_BACKEND": "torch"}, cwd=ROOT)
    assert "a fresh process" in printed and printed.endswith(" torch\n")


TEN_TRAININGS = """
import json, sys, bertkit

rows = json.loads(sys.argv[2])
for _ in range(10):
    how = {"init_checkpoint": sys.argv[1], "num_train_epochs": 1, "verbose": False}
    result = bertkit.train("classifier", rows, **how)
    result.model("The river")
    print(int(open("/proc/self/statm").read().split()[1]) * 4096)
"""


@pytest.mark.real
@pytest.mark.skipif(not os.path.exists("/proc/self/statm"), reason="it reads Linux's /proc")
def test_ten_trainings_do_not_grow_the_process(monkeypatch):
    monkeypatch.delenv("LD_PRELOAD", raising=False)  # CI's allocator is not the one that users have
    printed = python(TEN_TRAININGS, released(TINY), json.dumps(ROWS["classifier"] * 5), cwd=ROOT)
    first, *_, last = map(int, printed.split())
    assert last - first < 300e6
