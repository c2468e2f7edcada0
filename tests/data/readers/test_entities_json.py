"""Entities from JSON: tokens with tags, and the spans of labelling tools."""

import json
import re

import numpy as np
import pytest
from helpers import PRETRAINED, read_json, read_weights, run

from bertkit.data import DataError
from bertkit.data.features import entity_spans
from bertkit.data.features.entity_words import Rules
from bertkit.data.readers import conll, span_exports, splits, tables, token_tables

pytestmark = pytest.mark.saved_models(False)

TEXT = "😀😀 Ann Lee's café,\nin Huế."
SPANS = [(3, 10, "PER"), (22, 25, "Big place")]
UNITS = [(start + 2, end + 2, kind) for start, end, kind in SPANS]  # as a browser counts
TAGS = ["O", "O", "B-PER", "I-PER", "O", "O", "O", "O", "B-Big place", "O"]


def values(spans):
    quotes = ["Ann Lee", "Huế"]
    return [
        {"start": a, "end": b, "text": q, "labels": [k]}
        for (a, b, k), q in zip(spans, quotes, strict=True)
    ]


def task(spans):
    result = [{"type": "labels", "value": value} for value in values(spans)]
    result += [
        {"type": "relation", "from_id": "a"},
        {"type": "choices", "value": {"choices": ["x"]}},
    ]
    return {
        "id": 1,
        "data": {"body": TEXT},
        "annotations": [{"result": [], "was_cancelled": True}, {"result": result}],
    }


@pytest.fixture
def spanned(tmp_path):
    def read(rows, needs_spans=True):
        (path := tmp_path / "a.json").write_text(json.dumps(rows, indent=1))
        return span_exports.read(tables.read_table(str(path), ()), needs_spans=needs_spans)

    return read


@pytest.mark.parametrize(
    "rows",
    [
        [{"id": 1, "text": TEXT, "label": SPANS, "Comments": []}],
        [{"data": TEXT, "labels": UNITS}],
        [
            {
                "text": TEXT,
                "entities": [{"start_offset": a, "end_offset": b, "label": k} for a, b, k in UNITS],
                "relations": [],
            }
        ],
        [
            {
                "text": TEXT,
                "tokens": [{"text": "x", "start": 0}],
                "answer": "accept",
                "spans": [{"start": a, "end": b, "label": k} for a, b, k in SPANS],
            },
            {"text": "Bo", "answer": "ignore"},
        ],
        [task(SPANS), {"data": {"body": "Not labelled yet"}, "annotations": []}],
        [task(UNITS)],
        [{"text": TEXT, "ner": values(SPANS), "annotator": 1}],
    ],
    ids=["doccano", "older", "relations", "prodigy", "studio", "units", "json-min"],
)
def test_each_tools_export_gives_the_same_tags(rows, spanned, caplog):
    (sentence,) = entity_spans.tagged(spanned(rows), Rules()).sentences
    assert (sentence.tags, sentence.words[2:5]) == (TAGS, ["Ann", "Lee", "'s"])
    assert "WARNING" not in caplog.text


def test_spans_that_cut_a_word_or_overlap_are_counted(spanned, caplog):
    spans = [[0, 3, "PER"], [0, 8, "ORG"], [9, 12, "LOC"], [8, 9, "X"]]
    (sentence,) = entity_spans.tagged(
        spanned([{"text": "Ann Inc  Romeo", "label": spans}]), Rules()
    ).sentences
    assert sentence.tags == ["B-ORG", "I-ORG", "B-LOC"]
    for fault in ("overlap a longer", "cut a word", "hold no word"):
        assert f"1 of 4 spans {fault}" in caplog.text
    assert re.search(r"'Rom' \(.*, line 2\)", caplog.text)


def test_marks_that_are_no_gold_spans_are_counted(spanned, caplog):
    result = [{"type": "taxonomy", "value": {"start": 0, "end": 3, "taxonomy": [["PER"]]}}]
    assert (
        spanned([{"data": {"text": "Ann"}, "annotations": [{"result": result}]}]).texts[0].spans
        == []
    )
    assert "1 spans are not from a Labels control" in caplog.text
    span = {"start": 0, "end": 3, "label": "PER"}
    assert (
        len(spanned([{"text": "Ann", "spans": [span, span | {"answer": "reject"}]}]).texts[0].spans)
        == 1
    )


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        (
            {"text": "Ann", "label": [[0, 9, "PER"]]},
            "line 2: .* not within the text's 3 characters",
        ),
        ({"text": "Ann", "label": [["0", 3, "PER"]]}, "is not a span"),
        (
            {"text": "Ann Bo", "spans": [{"start": 0, "end": 3, "label": "PER", "text": "Bo"}]},
            "is 'Ann', not 'Bo'",
        ),
        ({"text": "Ann", "label": "PER"}, "has no entities"),
        ({"text": 5, "label": [[0, 1, "X"]]}, "has no text"),
    ],
)
def test_spans_that_cannot_be_right_are_refused(row, cause, spanned):
    with pytest.raises(DataError, match=cause):
        spanned([row])


def test_words_are_split_where_the_spans_show(spanned):
    rows = [{"text": "マリアはローマに Paris-based U.S.", "label": [[0, 3, "PER"], [9, 14, "LOC"]]}]
    rules = entity_spans.learn_rules(spanned(rows))
    assert rules.by_character == ("kana",) and set(Rules().joiners) - set(rules.joiners) == {"-"}


def test_tags_by_number(tmp_path):
    (path := tmp_path / "a.jsonl").write_text(
        '{"words": ["Ann", 7], "tags": [1, 0]}\n{"words": [], "tags": []}'
    )
    table = tables.read_table(str(path), ())
    (sentence,) = token_tables.read(table, needs_tags=True, names=["O", "B-PER"]).sentences
    assert (sentence.words, sentence.tags) == (["Ann", "7"], ["B-PER", "O"])
    with pytest.raises(DataError, match="line 1: '1' is not a tag. .* --label_names_file"):
        token_tables.read(table, needs_tags=True)


def test_a_split_in_two_forms_is_found(tmp_path):
    for name in ("train_syllable.json", "train_syllable.conll", "dev.1.json", "dev.2.json"):
        (tmp_path / name).touch()
    assert splits.require(conll.PLACES, "train", str(tmp_path)).endswith("train_syllable.conll")
    with pytest.raises(DataError, match="--eval_file"):
        splits.require(conll.PLACES, "dev", str(tmp_path))


@pytest.mark.slow
def test_the_three_forms_train_and_spans_are_predicted(task_files, trained, tmp_path):
    sentences = conll.read(str(task_files / "tags.conll"), needs_tags=True).sentences
    names = sorted({tag for sentence in sentences for tag in sentence.tags})
    rows = [{"tokens": s.words, "ner_tags": [*map(names.index, s.tags)]} for s in sentences]
    (tmp_path / "a.json").write_text(json.dumps(rows))
    (tmp_path / "names").write_text("\n".join(names))
    flags = {
        "init_checkpoint": PRETRAINED,
        "do_train": True,
        "label_names_file": tmp_path / "names",
    }
    for name, path in {"conll": task_files / "tags.conll", "json": tmp_path / "a.json"}.items():
        run("run_ner", train_file=path, output_dir=tmp_path / name, **flags)
    np.testing.assert_equal(read_weights(tmp_path / "conll"), read_weights(tmp_path / "json"))

    text, spans = "The bakery on Mill Street opens.", [[4, 10, "ORG"], [14, 25, "LOC"]]
    (path := tmp_path / "b.json").write_text(
        json.dumps([{"text": "", "label": []}, {"text": text, "label": spans}])
    )
    run(
        "run_ner",
        "--do_predict",
        init_checkpoint=trained("ner"),
        predict_file=path,
        output_dir=tmp_path / "out",
    )
    assert read_json(tmp_path / "out" / "test_metrics.json")["f1"] == 1
    _, prediction = map(
        json.loads, (tmp_path / "out" / "predictions.jsonl").read_text().splitlines()
    )
    assert [[span["start"], span["end"], span["label"]] for span in prediction["spans"]] == spans
    assert "LOC\t1.0\t1.0\t1.0\t1\t1" in (tmp_path / "out" / "test_class_scores.tsv").read_text()
    run(
        "run_ner",
        "--do_export=false",
        train_file=path,
        eval_file=path,
        init_checkpoint=PRETRAINED,
        output_dir=tmp_path / "spans",
    )
    assert read_json(tmp_path / "spans" / "metrics.json")["eval_examples"] == 2
