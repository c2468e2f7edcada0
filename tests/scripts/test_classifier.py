import csv
import json
import shutil

import numpy as np
import pytest
from helpers import (
    ORIGINAL,
    PRETRAINED,
    SCORES,
    TINY,
    TOPICS,
    read_json,
    real_data,
    refusal,
    released,
    run,
)

from bertkit.modeling import BertClassifier

pytestmark = pytest.mark.saved_models(False)


def table(path, separator="\t"):
    return list(csv.DictReader(path.read_text("utf-8").splitlines(), delimiter=separator))


def test_own_classes(trained):
    folder = trained("classifier")
    assert (
        read_json(folder / "metrics.json")["accuracy"]
        == read_json(folder / "test_metrics.json")["accuracy"]
        == 1
    )
    rows = table(folder / "predictions.csv", ",")
    assert [(row["text"], row["label"], row["predicted_label"]) for row in rows] == [
        (*row, row[1]) for row in TOPICS
    ]
    assert [float(row["predicted_probability"]) for row in rows] == pytest.approx(
        np.loadtxt(folder / "test_results.tsv").max(1), abs=1e-6
    )
    assert read_json(folder / "model" / "config.json")["id2label"] == {
        "0": "bakery",
        "1": "river",
        "2": "sea",
    }


@pytest.mark.slow
def test_own_scores(trained):
    folder = trained("regression")
    assert read_json(folder / "metrics.json")["spearman"] > 0.9
    rows = [json.loads(line) for line in (folder / "predictions.jsonl").read_text().splitlines()]
    assert [row.pop("predicted_score") for row in rows] == pytest.approx(
        [row["score"] for row in SCORES], abs=0.5
    )
    assert rows == SCORES
    assert read_json(folder / "model" / "config.json")["problem_type"] == "regression"


def test_swag(trained):
    assert read_json(trained("swag") / "metrics.json")["accuracy"] == 1
    assert np.loadtxt(trained("swag") / "test_results.tsv").argmax(1).tolist() == [0, 1, 2, 3, 3]


def test_errors_and_unlabelled_rows(trained, tmp_path):
    river = TOPICS[0][0]
    (tmp_path / "dev.csv").write_text(f"text;label\n{river};river\n\n{river};sea\n")
    (tmp_path / "test.csv").write_text(f"id,text\n=1,{river}\n2,\n")
    printed = run(
        "run_classifier",
        "--do_eval --do_predict",
        init_checkpoint=trained("classifier"),
        data_dir=tmp_path,
        output_dir=tmp_path / "out",
    )
    assert "sea                    0      1    0" in printed
    (error,) = table(tmp_path / "out" / "errors.tsv")
    assert float(error.pop("confidence")) > 0.5
    assert error == {"line": "4", "text": river, "gold": "sea", "predicted": "river"}
    first, second = table(tmp_path / "out" / "predictions.csv", ",")
    assert (first["id"], first["label"], second["id"]) == ("'=1", "river", "2")
    assert not (tmp_path / "out" / "test_metrics.json").exists()

    flags = {
        "init_checkpoint": trained("classifier"),
        "eval_file": tmp_path / "bad.csv",
        "output_dir": tmp_path / "out",
    }
    (tmp_path / "bad.csv").write_text("text,label\na,river\nb,lake\n")
    assert "bad.csv, line 3: the label 'lake'" in refusal("run_classifier", "--do_eval", **flags)
    (tmp_path / "bad.csv").write_text("text,text_pair,label\na,b,river\n")
    assert "pairs" in refusal("run_classifier", "--do_eval", **flags)


@pytest.mark.slow
def test_with_no_dev_set_a_tenth_is_held_out(task_files, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    path = shutil.copy(task_files / "topics.csv", tmp_path / "topics.csv")
    printed = run(
        "run_classifier",
        "--max_seq_length=16 --recipe=paper",
        train_file=path,
        init_checkpoint=PRETRAINED,
    )
    assert (
        "a random tenth of" in printed
        and "Starting from random weights: the classification head" in printed
    )
    assert "Training on 19 examples: 2 steps" in printed
    assert "of them cut to 16 tokens" in printed
    metrics = read_json("output/classifier/metrics.json")
    assert metrics["eval_examples"] == 2

    run("run_classifier", "--do_eval --seed=1", train_file=path)  # it scores the same rows
    assert read_json("output/classifier/metrics.json") == metrics
    assert "by the seed 12345" in refusal(
        "run_classifier", "--do_eval --holdout_seed=1", train_file=path
    )
    path.write_text(path.read_text().replace("\n", "\nA new row,sea\n", 1))
    assert "cannot be found in it" in refusal("run_classifier", "--do_eval", train_file=path)


def test_rows_that_were_trained_on_are_never_called_held_out(trained, task_files, tmp_path):
    flags = {"train_file": task_files / "topics.csv", "init_checkpoint": trained("classifier")}
    assert "no rows held out" in refusal(
        "run_classifier", "--do_eval", output_dir=tmp_path, **flags
    )


@pytest.mark.parametrize("column", ["rating", "label"])
def test_a_test_set_is_not_scored_by_another_column_or_a_placeholder(column, trained, tmp_path):
    (tmp_path / "test.csv").write_text(
        f"text,{column}\nThe river,{1 if column == 'rating' else -1}\n"
    )
    run(
        "run_classifier",
        "--do_predict",
        data_dir=tmp_path,
        init_checkpoint=trained("classifier"),
        output_dir=tmp_path,
    )
    assert (tmp_path / "predictions.csv").exists() and not (tmp_path / "test_metrics.json").exists()


def test_mnli_follows_the_checkpoints_label_order(tmp_path):
    model = BertClassifier.from_pretrained(
        PRETRAINED, labels=["ENTAILMENT", "NEUTRAL", "CONTRADICTION"]
    )
    model.classifier.bias.assign([9, 0, 0])
    model.save_pretrained(tmp_path / "hub")
    shutil.copy(PRETRAINED / "vocab.txt", tmp_path / "hub")
    for name, labels in {
        "dev_matched": ["entailment"] * 3 + ["neutral"],
        "dev_mismatched": ["contradiction", "entailment"],
    }.items():
        (tmp_path / f"{name}.tsv").write_text(
            "sentence1\tsentence2\tgold_label\n" + "".join(f'"a\tb\t{label}\n' for label in labels)
        )
    for name in ("test_matched", "test_mismatched", "diagnostic"):
        (tmp_path / f"{name}.tsv").write_text("index\tsentence1\tsentence2\n0\ta\tb\n1\tc\td\n")
    run(
        "run_classifier",
        "--task_name=mnli --do_eval --do_predict",
        data_dir=tmp_path,
        init_checkpoint=tmp_path / "hub",
        output_dir=tmp_path / "out",
    )
    metrics = read_json(tmp_path / "out" / "metrics.json")
    assert (metrics["accuracy"], metrics["mismatched_accuracy"]) == (0.75, 0.5)
    for name in ("MNLI-m", "MNLI-mm", "AX"):
        assert (
            tmp_path / "out" / f"{name}.tsv"
        ).read_text() == "index\tprediction\n0\tentailment\n1\tentailment\n"


def test_bad_glue_files(tmp_path):
    lines = (ORIGINAL / "mrpc" / "train.tsv").read_text().splitlines()
    flags = {
        "task_name": "MRPC",
        "data_dir": tmp_path,
        "init_checkpoint": PRETRAINED,
        "output_dir": tmp_path / "out",
    }
    assert "train.tsv does not exist" in refusal("run_classifier", "--do_train", **flags)
    for line, message in [
        ("1\t2\t3\tonly one", "line 4: the row has 4 of 5 columns"),
        ("7\t2\t3\ta\tb", "line 4: the label '7'"),
    ]:
        (tmp_path / "train.tsv").write_text("\n".join([*lines[:3], line]))
        assert message in refusal("run_classifier", "--do_train", **flags)
    assert "There is no task 'MPRC'" in refusal("run_classifier", **flags | {"task_name": "MPRC"})
    assert "Give --train_file" in refusal("run_classifier", output_dir=tmp_path / "out")


@pytest.mark.real
def test_tiny_learns_mrpc_from_a_file_sorted_by_label(tmp_path):
    header, *rows = real_data("glue/MRPC/train.tsv").read_text("utf-8").rstrip("\n").split("\n")
    (tmp_path / "sorted.tsv").write_text(
        "\n".join([header, *sorted(rows, key=lambda row: row[0])]), "utf-8"
    )
    run(
        "run_classifier",
        "--task_name=MRPC --learning_rate=3e-4 --adam_bias_correction",
        train_file=tmp_path / "sorted.tsv",
        data_dir=real_data("glue/MRPC"),
        init_checkpoint=released(TINY),
        output_dir=tmp_path / "out",
    )
    metrics = read_json(tmp_path / "out" / "metrics.json")
    assert metrics["eval_examples"] == 408
    assert metrics["accuracy"] >= 0.72
