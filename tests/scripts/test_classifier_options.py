"""The classifier beyond the paper's: sets of labels, long texts, rare classes and calibration."""

import json
import random

import numpy as np
import pandas
import pytest
import sklearn.metrics
import tensorflow as tf
from helpers import (
    PRETRAINED,
    TOPICS,
    curves,
    read_json,
    read_weights,
    real_data,
    refusal,
    run,
)

import bertkit
from bertkit.data import Tokenizer, Vocabulary
from bertkit.data.features import classification, long_texts
from bertkit.data.readers import labelled
from bertkit.data.tokenization.vocabulary import SPECIAL_TOKENS
from bertkit.display import pictures
from bertkit.export import card
from bertkit.tasks.classifier import calibration, label_kinds
from bertkit.tasks.common import classes

pytestmark = pytest.mark.saved_models(False)

FITS = {"init_checkpoint": PRETRAINED, "learning_rate": 3e-3, "adam_bias_correction": True}


@pytest.fixture(scope="module")
def letters():
    return Tokenizer(Vocabulary((*SPECIAL_TOKENS, *"abcdefghij"), False, False))


def spelled(tokenizer, texts, pairs=None, **reading):
    rows = long_texts.encode(tokenizer, texts, pairs, long_texts.Reading(**reading))
    tokens = np.array(["", "?", "", "|", "", *"abcdefghij"])[rows.features["input_ids"].numpy()]
    return ["".join(row)[:-1] for row in tokens], rows.lost.numpy().tolist()


def test_the_three_ways_to_read_a_long_text(letters):
    texts = [" ".join("abcdefghij"), "", "a b"]
    for reading, expected in [
        ({}, (["abcd", "", "ab"], [6, 0, 0])),
        ({"long_texts": "head_and_tail"}, (["ahij", "", "ab"], [6, 0, 0])),
        ({"long_texts": "windows"}, (["abcd", "defg", "ghij", "", "ab"], [0, 0, 0])),
        ({"long_texts": "windows", "max_windows": 2}, (["abcd", "ghij", "", "ab"], [2, 0, 0])),
    ]:
        assert spelled(letters, texts, max_seq_length=6, **reading) == expected
    pair = spelled(letters, ["a"], texts[:1], max_seq_length=8, long_texts="windows")
    assert pair == (["a|abcd", "a|defg", "a|ghij"], [0])
    ours = long_texts.encode(letters, texts, texts[::-1], long_texts.Reading(9)).features
    for name, value in classification.encode(letters, texts, texts[::-1], 9)[0].items():
        np.testing.assert_array_equal(ours[name], value)


def test_the_scores_of_sets_are_scikit_learns():
    rng = np.random.default_rng(0)
    gold, logits = (
        (rng.random((200, 5)) < [0.5, 0.2, 0.1, 0.02, 0]).astype(np.int32),
        rng.normal(-1, 1, (200, 5)),
    )
    logits = (logits + 2 * gold).astype(np.float32)
    scores = label_kinds.SET.supervision.scores(gold, logits)
    for mean, labels in (("micro", None), ("macro", range(4))):  # no row has the last label
        expected = sklearn.metrics.f1_score(gold, logits > 0, average=mean, labels=labels)
        assert scores[f"{mean}_f1"] == pytest.approx(expected)

    thresholds = calibration.thresholds(gold, logits)
    found = label_kinds.label_set(thresholds).supervision.by_class(gold, logits, [*"abcde"])
    for label, f1 in enumerate(classes.precision_recall_f1(*found[1:4])[2][:4]):
        p, r, _ = sklearn.metrics.precision_recall_curve(gold[:, label], logits[:, label])
        assert f1 == pytest.approx((2 * p * r / np.maximum(p + r, 1e-9)).max())
    assert thresholds[4] == 0.5
    confused = classes.of_sets(
        np.bool([[1, 1, 0], [1, 0, 0]]), np.bool([[1, 0, 1], [0, 0, 0]]), "abc"
    )
    assert confused.matrix.tolist() == [[1, 0, 0, 1], [0, 0, 1, 0], [0] * 4, [0] * 4]


def test_a_temperature_undoes_overconfidence():
    rng = np.random.default_rng(0)
    logits = rng.normal(0, 2, (5000, 4)).astype(np.float32)
    gold, how = (logits + rng.gumbel(size=logits.shape)).argmax(1), label_kinds.CLASS.supervision
    found = calibration.temperature(lambda t: np.mean(how.losses(3 * logits / t, gold)))
    assert found == pytest.approx(3, rel=0.05)
    assert (
        how.scores(gold, logits)["calibration_error"]
        < 0.02
        < 0.15
        < how.scores(gold, 3 * logits)["calibration_error"]
    )
    assert calibration.error(np.float32([0.9, 0.9, 0.2]), np.bool([1, 0, 0])) == pytest.approx(
        1 / 3
    )


def test_balanced_weights_give_each_class_the_same_sum():
    gold = np.int32([0, 0, 0, 2])
    assert np.bincount(gold, label_kinds.CLASS.supervision.balanced(gold)) == pytest.approx(
        [2, 0, 2]
    )
    weights = label_kinds.SET.supervision.balanced(np.int32([[1, 0], [1, 1], [1, 0], [0, 0]]))
    assert weights / weights[0] == pytest.approx([1, 2, 1, 3])


def test_users_text_stays_text_in_the_table_the_picture_and_the_card():
    names = ["=SUM(A1)", "$\\frac{$", "東京"]
    table, picture = classes.of_classes(np.eye(3, dtype=int), names).files("dev").values()
    assert table.splitlines()[1] == "'=SUM(A1)\t1.0\t1.0\t1.0\t1\t1" and pictures.is_ours(picture)
    assert card.code("a`b\n# <img>") == "`` a`b # <img> ``"


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("--tune_thresholds", "several labels"),
        ("--max_windows=4", "--long_texts=windows"),
        ("--patience=2 --keep_best=false", "--keep_best=false"),
        ("--label_separator=| --regression", "one score a row"),
        ("--columns=text,label --header_line=1", "no header"),
    ],
)
def test_flags_that_would_do_nothing_are_refused(words, cause, task_files, tmp_path):
    flags = {"train_file": task_files / "topics.csv", "init_checkpoint": PRETRAINED}
    assert cause in refusal("run_classifier", words, output_dir=tmp_path / "out", **flags)
    assert not (tmp_path / "out").exists()


@pytest.mark.slow
@pytest.mark.saved_models(True)
def test_several_labels_from_joined_columns_to_the_saved_model(tmp_path, monkeypatch):
    rows = [
        {"subject": text[:3], "body": text[4:], "tags": [[name], [name, "=odd"], []][i % 3]}
        for i, (text, name) in enumerate(TOPICS)
    ]
    table = pandas.DataFrame(rows)
    how = {
        "text_column": ["subject", "body"],
        "label_column": "tags",
        "num_train_epochs": 200,
        "eval_steps": 1000,
    }
    result = bertkit.train(
        "classifier",
        rows,
        table,
        table,
        tune_thresholds=True,
        class_weights="balanced",
        **FITS | how,
    )
    assert result.metrics["micro_f1"] == result.test_metrics["macro_f1"] == 1
    result.save(tmp_path)
    expected = [sorted(row["tags"]) for row in rows]
    assert [
        json.loads(line)["labels"] for line in result.files["predictions.jsonl"].splitlines()
    ] == expected
    for model in (result.model, saved := bertkit.load(tmp_path / "saved_model")):
        assert [answer.labels for answer in model(table)] == expected
    assert saved(subject=rows[1]["subject"], body=rows[1]["body"]).labels == expected[1]
    served = tf.saved_model.load(tmp_path / "saved_model").signatures["columns"](
        columns=tf.constant(table[["subject", "body"]].to_numpy(str))
    )
    assert served["chosen"].numpy().sum(1).tolist() == [*map(len, expected)]

    text = (tmp_path / "model" / "README.md").read_text()
    assert all(
        part in text
        for part in (
            "`=odd` (over 0.",
            "| micro_f1 | 1.0000 | 1.0000 |",
            "--class_weights=balanced",
            "21 examples",
        )
    )
    assert str(PRETRAINED) not in text
    monkeypatch.chdir(tmp_path / "model")
    exec(text.split("```")[1].removeprefix("python"))


@pytest.mark.slow
@pytest.mark.saved_models(True)
def test_only_windows_see_a_label_in_the_middle(tmp_path):
    rng, filler = random.Random(0), ["the", "a", "of", "and", "in", "on", "to"]

    def rows(count):
        def words():
            return rng.choices(filler, k=rng.randint(16, 40))

        labels = rng.choices(["bread", "water"], k=count)
        return [{"text": " ".join([*words(), label, *words()]), "label": label} for label in labels]

    train, dev = rows(400), rows(200)
    how = FITS | {"max_seq_length": 16, "num_train_epochs": 8, "eval_steps": 1000, "verbose": False}
    assert (
        bertkit.train("classifier", train, dev, long_texts="head_and_tail", **how).metrics[
            "accuracy"
        ]
        < 0.62
    )
    result = bertkit.train("classifier", train, dev, dev, long_texts="windows", **how)
    assert result.metrics["accuracy"] > 0.95
    result.save(tmp_path)
    served = bertkit.load(tmp_path / "saved_model")([row["text"] for row in dev])
    written = np.loadtxt(result.files["test_results.tsv"].splitlines())
    np.testing.assert_allclose(
        [[*answer.probabilities.values()] for answer in served], written, atol=1e-5
    )


@pytest.mark.slow
def test_weights_and_windows_are_exact_under_replicas_and_accumulation(task_files, tmp_path):
    words = "--do_train --do_export=false --class_weights=balanced --long_texts=windows --dropout=0"
    words += " --max_seq_length=8 --train_batch_size=6 --num_train_epochs=1"
    ways = ["", "--num_replicas=2 --gradient_accumulation_steps=2", "--static_shapes"]
    for index, way in enumerate(ways):
        run(
            "run_classifier",
            words,
            way,
            train_file=task_files / "topics.csv",
            output_dir=tmp_path / str(index),
            **FITS,
        )
    one, *others = (curves(tmp_path / str(index))["loss"] for index in range(3))
    assert others == [pytest.approx(one, abs=1e-5)] * 2


@pytest.mark.slow
def test_patience_ends_a_run_and_a_rerun_agrees(commands, tmp_path):
    flags = (
        commands["classifier"][1]
        | FITS
        | {"num_train_epochs": 500, "eval_steps": 10, "output_dir": tmp_path}
    )
    assert "this task has accuracy, f1" in refusal("run_classifier", "--best_by=f2", **flags)
    for _ in range(2):
        printed = run("run_classifier", "--best_by=macro_f1 --patience=3", **flags)
        scores = curves(tmp_path, "dev")["macro_f1"]
        best = max(sorted(scores), key=scores.get)
        assert f"ends early, at step {best + 30}" in printed and max(scores) == best + 30
        assert f"Keeping the weights of step {best}, which had the highest macro_f1" in printed
    assert read_json(tmp_path / "run.json")["best_by"] == "macro_f1"


@pytest.mark.slow
def test_calibration_changes_the_export_but_no_checkpoint_or_label(commands, task_files, tmp_path):
    (dev := tmp_path / "dev.csv").write_text(
        (task_files / "topics.csv").read_text().replace(",sea", ",river", 3)
    )
    flags = (
        commands["classifier"][1]
        | FITS
        | {"eval_file": dev, "num_train_epochs": 150, "eval_steps": 1000}
    )
    out, found = tmp_path / "out", []
    for words in ("", "--calibrate", "--calibrate"):
        run("run_classifier", words, output_dir=out, **flags)
        saved = [path.read_bytes() for path in sorted((out / "checkpoints").glob("model.ckpt-*"))]
        found.append(
            (saved, read_json(out / "metrics.json"), read_weights(out)["classifier.weight"])
        )
    (saved, plain, weights), (same, calibrated, scaled), again = found
    temperature = read_json(out / "model" / "config.json")["bertkit"]["temperature"]
    assert saved == same and temperature > 1 and again[1] == calibrated
    assert plain["accuracy"] == calibrated["accuracy"] and calibrated["loss"] < plain["loss"]
    np.testing.assert_allclose(scaled * temperature, weights, rtol=1e-6)
    run("run_classifier", "--calibrate=false", output_dir=out, **flags)
    np.testing.assert_array_equal(read_weights(out)["classifier.weight"], weights)
    run("run_classifier", "--do_eval --calibrate", eval_file=dev, output_dir=out)
    np.testing.assert_allclose(read_weights(out)["classifier.weight"], scaled, rtol=1e-3)


@pytest.mark.slow
def test_a_model_remembers_the_names_of_numbered_labels(tmp_path):
    names = ["sea", "river", "bakery"]
    (tmp_path / "names").write_text("\n".join(names))
    rows = (json.dumps({"text": text, "label": names.index(name)}) for text, name in TOPICS)
    (tmp_path / "a.jsonl").write_text("\n".join(rows))
    flags = {"train_file": tmp_path / "a.jsonl", "output_dir": tmp_path / "out"}
    assert "Labels: sea, river, bakery." in run(
        "run_classifier", label_names_file=tmp_path / "names", **flags, **FITS
    )
    metrics = read_json(tmp_path / "out" / "metrics.json")
    run("run_classifier", "--do_eval", **flags)
    assert read_json(tmp_path / "out" / "metrics.json") == metrics


@pytest.mark.real
def test_goemotions_is_read_whole():
    columns = labelled.Columns(all=["text", "label", "id"], are_sets=True, separator=",")
    for split, count in {"train": 43410, "dev": 5426, "test": 5427}.items():
        data = labelled.read_labelled(
            str(real_data(f"goemotions/{split}.tsv")), columns, needs_labels=True
        )
        assert (len(data), len(labelled.class_names(data))) == (count, 28)
