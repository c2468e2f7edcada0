"""--teacher: what a student learns from it, its labels, and its stored outputs."""

import json

import numpy as np
import pytest
import tensorflow as tf
from helpers import (
    FAMILIES,
    PRETRAINED,
    TAGGED,
    TOPICS,
    refusal,
)

import bertkit
from bertkit import run_classifier
from bertkit.data.readers import unlabelled
from bertkit.tasks.classifier import label_kinds
from bertkit.tasks.common import distillation

pytestmark = pytest.mark.saved_models(False)

ROWS = [{"text": text, "label": label} for text, label in TOPICS]
FEW = [*{row["label"]: row for row in ROWS}.values()]
FIT = {
    "learning_rate": 3e-3,
    "num_train_epochs": 100,
    "adam_bias_correction": True,
    "do_eval": False,
}


@pytest.mark.parametrize(
    "kind, gold",
    [(label_kinds.CLASS, [0, 0]), (label_kinds.SET, [[1, 0]] * 2), (label_kinds.SCORE, [9.0] * 2)],
)
def test_an_unlabelled_row_learns_from_the_teacher_alone(kind, gold):
    teachers = tf.constant([[-1.0, 2.0]] * 2)[:, : 1 if kind is label_kinds.SCORE else 2]
    batch = {"label_ids": tf.constant(gold), "example_weights": tf.ones(2)}

    def slopes(batch):
        with tf.GradientTape() as tape:
            tape.watch(logits := tf.identity(teachers))
            loss = run_classifier.loss({"logits": logits}, batch, kind)["loss"]
        return tape.gradient(loss, logits).numpy()

    taught = slopes(batch | {"teacher_logits": teachers, "teacher_share": tf.constant([0.25, 1.0])})
    np.testing.assert_allclose(taught, slopes(batch) * [[0.75], [0]], atol=1e-6)


@pytest.mark.slow
def test_a_student_of_another_family_learns_the_teachers_labels_once(
    trained, tmp_path, monkeypatch, capsys
):
    rows = [row | {"label": row["label"].upper()} for row in FEW]
    (lines := tmp_path / "lines.txt").write_text("\n".join(text for text, _ in TOPICS))
    how = FIT | {
        "teacher": trained("classifier"),
        "unlabelled_file": lines,
        "output_dir": tmp_path / "run",
    }
    how |= {"init_checkpoint": FAMILIES / "roberta", "do_export": False, "dropout": 0}
    computed, calls = distillation.Teacher._computed, []

    def killed_once(teacher, part, *rest):
        calls.append(len(part))
        return 1 / 0 if len(calls) == 2 else computed(teacher, part, *rest)

    monkeypatch.setattr(distillation, "ROWS_IN_A_PART", 10)
    monkeypatch.setattr(distillation.Teacher, "_computed", killed_once)
    with pytest.raises(ZeroDivisionError):
        bertkit.train("classifier", rows, **how)
    student = bertkit.train("classifier", rows, **how).model
    assert sum(calls) == len(FEW) + len(TOPICS) + 10  # only the part that was killed is repeated
    assert [student(text).label.lower() for text, _ in TOPICS] == [label for _, label in TOPICS]
    bertkit.train("classifier", rows, **how)
    assert "outputs are all stored" in capsys.readouterr().out


@pytest.mark.slow
def test_a_teacher_of_other_labels_is_refused(trained, task_files, tmp_path):
    (path := tmp_path / "rows.jsonl").write_text(
        "\n".join(map(json.dumps, FEW)).replace('"sea"', '"lake"')
    )
    common = {"init_checkpoint": PRETRAINED, "output_dir": tmp_path / "run", "do_train": True}
    message = refusal("run_classifier", train_file=path, teacher=trained("classifier"), **common)
    assert (
        "has the labels bakery, river, sea, and the training set has bakery, lake, river" in message
    )
    assert "no model that classifies" in refusal(
        "run_classifier", train_file=path, teacher=PRETRAINED, **common
    )
    assert "has 0 different texts that are not in the labelled files" in refusal(
        "run_classifier", train_file=path, unlabelled_file=path, **common
    )
    (path := tmp_path / "tags.conll").write_text(
        (task_files / "tags.conll").read_text().replace("DAY", "DATE")
    )
    assert "has the types DAY, LOC, ORG, and" in refusal(
        "run_ner", train_file=path, teacher=trained("ner"), **common
    )
    assert not (tmp_path / "run").exists()


@pytest.mark.slow
def test_entities_are_taught_from_plain_text(trained):
    sentences = [[word.rsplit("/", 1) for word in text.split()] for text in TAGGED]
    rows = [{"tokens": [w for w, _ in s], "ner_tags": [t for _, t in s]} for s in sentences]
    texts = [" ".join(row["tokens"]) for row in rows[2:4]]
    how = FIT | {"init_checkpoint": FAMILIES / "distilbert", "dropout": 0, "max_seq_length": 64}
    how |= {"learning_rate": 1e-2, "num_train_epochs": 300}
    student = bertkit.train(
        "ner", rows[:2], teacher=trained("ner"), unlabelled_file=texts, **how
    ).model
    assert student.tag([row["tokens"] for row in rows[:4]]) == [row["ner_tags"] for row in rows[:4]]


@pytest.mark.parametrize(
    "text, is_running",
    [
        ("Ann left.\nSo did Bo.", True),
        ("安娜昨天离开了北京。\n她今天到了上海。", True),
        ("Ann B-PER\nleft O", False),
        ("Ann 1\nleft 0", False),
        ("Ann\nleft\n\n北京", False),
    ],
)
def test_running_text_is_told_from_a_word_a_line(text, is_running, tmp_path):
    (tmp_path / "a.txt").write_text(text, encoding="utf-8")
    assert unlabelled.is_running_text(str(tmp_path / "a.txt"), "utf-8") == is_running
