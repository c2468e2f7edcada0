"""Wrong labels, answers that are not sure, and the words behind an answer."""

import csv
import math
import types

import numpy as np
import pytest
from helpers import PRETRAINED, TOPICS, read_json, refusal, run

import bertkit
from bertkit.runtime import explanation
from bertkit.runtime.classifying import Classification
from bertkit.tasks.classifier import calibration


@pytest.fixture
def tickets(monkeypatch):
    """Rows whose vectors lie near their true class's. Rows 7 and 30 have a wrong label."""
    generator, rows = np.random.default_rng(0), []
    for number in range(60):
        rows.append(
            {"text": f"=Ticket {number}", "label": "abc"[(number + (number in (7, 30))) % 3]}
        )

    def encode(texts, **_):
        near = np.eye(8)[[int(text.split()[1].rstrip("!")) % 3 for text in texts]]
        return (near + generator.normal(0, 0.1, near.shape)).astype(np.float32)

    embedder = types.SimpleNamespace(encode=encode)
    monkeypatch.setattr("bertkit.export.loading.load", lambda *_: embedder)
    return rows


def test_an_audit_finds_wrong_labels_and_conflicts(tickets):
    rows = [{"text": "=Ticket 99", "label": "-"}, *tickets, {"text": "=ticket  3", "label": "b"}]
    found = bertkit.audit(rows)
    assert {(s.row, s.label, s.suggested) for s in found} == {
        (8, "c", "b"),
        (31, "b", "a"),
        (61, "b", "a"),
    }
    assert [s.score for s in found] == sorted((s.score for s in found), reverse=True)
    assert [[s.row for s in group] for group in found.conflicts] == [[4, 61]]
    sets = [{"text": row["text"], "labels": [row["label"], "all"]} for row in tickets]
    assert {s.row: s.suggested for s in bertkit.audit(sets)} == {7: ["all", "b"], 30: ["a", "all"]}


@pytest.mark.parametrize("texts", [["=Ticket 60"], ["=Ticket 60", "=ticket 60!", "=Ticket 61"]])
def test_an_audit_does_not_suspect_a_class_that_it_cannot_judge(texts, tickets, capsys):
    rows = tickets + [{"text": text, "label": "rare"} for text in texts]
    assert {s.row for s in bertkit.audit(rows)} == {7, 30}
    assert "Too few rows to judge, so none is suspected: rare." in capsys.readouterr().out
    sets = [{"text": row["text"], "labels": [row["label"], "all"]} for row in rows]
    assert all("rare" in s.suggested for s in bertkit.audit(sets) if s.row >= 60)


def test_the_audits_table_opens_in_a_spreadsheet(tickets, tmp_path):
    (path := tmp_path / "a.csv").write_text(
        "text,label\n" + "".join("{text},{label}\n".format(**row) for row in tickets)
    )
    flags = {"train_file": path, "output_file": tmp_path / "suspects.csv"}
    assert "2 labels are doubtful" in run("audit", **flags)
    rows = csv.DictReader(flags["output_file"].read_text("utf-8-sig").splitlines())
    assert {row["line"]: row["text"] for row in rows} == {"9": "'=Ticket 7", "32": "'=Ticket 30"}
    assert "exists" in refusal("audit", **flags)


@pytest.mark.slow
def test_an_audit_finds_a_wrong_entity_and_a_missing_one():
    ends = [word for text, _ in TOPICS for word in text.split() if word.isalpha()][:90]
    rows = [
        {"tokens": ["river", "and", "bread", end], "ner_tags": ["B-LOC", "O", "B-FOOD", "O"]}
        for end in ends
        if end not in ("river", "bread")
    ]
    rows[5]["ner_tags"], rows[9]["ner_tags"] = (
        ["B-FOOD", "O", "B-FOOD", "O"],
        ["B-LOC", "O", "O", "O"],
    )
    rows[20]["ner_tags"] = ["B-LOC", "O", "B-FOOD", "B-LONE"]  # which no other fold could teach
    found = bertkit.audit(rows, init_checkpoint=PRETRAINED)
    assert {(s.row, s.label, s.suggested) for s in found} == {(5, "FOOD", "LOC"), (9, "O", "FOOD")}
    assert any(s.text.startswith("river and [bread]") for s in found)


def test_the_threshold_is_the_lowest_that_reaches_the_precision():
    confidence = np.linspace(1, 0.01, 100)
    is_right = np.arange(100) < 45
    assert np.sum(confidence > calibration.sure_above(confidence, is_right, 0.9)) == 45
    assert np.sum(confidence > calibration.sure_above(confidence, is_right, 0.8)) == 49
    assert calibration.sure_above(confidence[40:], is_right[40:], 0.9) is None
    assert calibration.sure_above(np.ones(100), is_right, 0.9) is None
    assert calibration.sure_above(confidence[:45], is_right[:45], 0.9) < confidence[44]


@pytest.mark.slow
def test_every_format_says_whether_it_is_sure(trained, tmp_path):
    rows = [{"text": f"{text} it", "label": label} for text, label in TOPICS]  # not as in training
    answers = bertkit.load(trained("classifier"))([row["text"] for row in rows])
    assert answers[0].is_sure is None
    order = np.argsort([answer.probability for answer in answers]).tolist()
    for row in order[:7]:  # the least sure answers become wrong
        rows[row]["label"] = "sea" if rows[row]["label"] == "river" else "river"
    how = {"init_checkpoint": trained("classifier"), "output_dir": (folder := tmp_path / "run")}
    result = bertkit.train(
        "classifier", dev=rows, test=rows, do_train=False, min_precision=0.7, **how
    )
    assert result.metrics["sure_accuracy"] >= 0.7 > result.metrics["accuracy"]
    threshold = read_json(folder / "model" / "config.json")["bertkit"]["sure_above"]
    expected = [answer.probability > threshold for answer in answers]
    assert np.mean(expected) == result.metrics["answered"] < 1
    assert result.files["predictions.jsonl"].count('is_sure": true') == sum(expected)
    run("export", str(folder), format="onnx", output_dir=tmp_path / "onnx")
    for source in (folder, folder / "saved_model", tmp_path / "onnx"):
        assert [a.is_sure for a in bertkit.load(source)([r["text"] for r in rows])] == expected


def test_abstaining_cross_validates_and_says_when_no_threshold_reaches_it(task_files, tmp_path):
    how = {"train_file": task_files / "topics.csv", "output_dir": tmp_path, "do_export": False}
    printed = run(
        "run_classifier", init_checkpoint=PRETRAINED, min_precision=0.99, num_train_epochs=1, **how
    )
    assert "show no threshold" in printed and "Cross-validating" in printed
    assert read_json(tmp_path / "metrics.json")["answered"] == 0


def test_no_threshold_is_chosen_on_rows_that_were_trained_on(trained, task_files):
    how = {"init_checkpoint": trained("classifier"), "do_train": False, "min_precision": 0.5}
    metrics = bertkit.train("classifier", dev=task_files / "topics.csv", **how).metrics
    assert (metrics["accuracy"], metrics["answered"]) == (1, 0)


def test_a_words_weight_is_the_log_odds_that_go_with_it():
    def predict(texts):
        odds = (math.exp(2 * text.count("fine") - text.count("Huế")) for text in texts)
        return [Classification("good", 0, {"good": o / (1 + o), "bad": 1 / (1 + o)}) for o in odds]

    text = "<i> fine, isn't 北京 Huế?"
    words = explanation.explain(predict, text, None)
    assert [text[word.start : word.end] for word in words] == [word.text for word in words]
    assert [word.text for word in words][3:] == ["fine", ",", "isn't", "北", "京", "Huế", "?"]
    assert [word.weight for word in words] == pytest.approx([0, 0, 0, 2, 0, 0, 0, 0, -1, 0])
    assert explanation.explain(predict, text, "bad")[3].weight == pytest.approx(-2)
    assert "<i>" not in words._repr_html_() and "&lt;" in words._repr_html_()
    with pytest.raises(ValueError, match="may have 1,000 words"):
        explanation.explain(predict, "a " * 1001, None)


def test_a_saved_model_explains_itself(trained):
    model, text = bertkit.load(trained("classifier") / "saved_model"), TOPICS[0][0]
    words, whole = model.explain(text), model(text)
    most = max(words, key=lambda word: word.weight)
    rest = model(text[: most.start] + text[most.end :]).probabilities[whole.label]
    assert words.label == whole.label and rest < whole.probability
