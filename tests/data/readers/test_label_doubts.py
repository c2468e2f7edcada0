"""Ambiguous labels: the files of other projects' bug reports, and more cases of each kind."""

import json

import pandas as pd
import pytest
from helpers import CASES
from test_cases import read

from bertkit.data import DataError
from bertkit.data.features import entities
from bertkit.data.readers import conll, labelled, span_exports, tables

REPORTS = CASES / "reports"


@pytest.fixture
def write(tmp_path):
    def write(rows, name="a.jsonl"):
        if name.endswith(".csv"):
            pd.DataFrame(rows).to_csv(tmp_path / name, index=False)
        else:
            (tmp_path / name).write_text("\n".join(map(json.dumps, rows)))
        return tmp_path / name

    return write


def with_texts(labels, column="label"):
    return [{"text": f"text {n}", column: label} for n, label in enumerate(labels)]


@pytest.mark.parametrize(
    "name, cause",
    [
        ("score_vectors.jsonl", "line 1: .* vector.* is 0.1"),
        ("vector_with_unknown.jsonl", "line 3: .* vector.* is -1"),
        ("tone_mark_labels.csv", "line 5: the label 'Văn hoá' is nearly .* 'Văn hóa'"),
        ("whole_prices.csv", "36 different whole numbers .* --regression for scores"),
        ("studio_imported_column.json", "'category', 'choice' could each be .* --label_column"),
    ],
)
def test_reported_files_are_refused(name, cause):
    with pytest.raises(DataError, match=cause):
        read(REPORTS / name)


@pytest.mark.parametrize("name", ["a.jsonl", "a.csv"])
@pytest.mark.parametrize(
    "vectors, cause",
    [
        ([[0.25, 0.75], [0.6, 0.4]], "0.25"),
        ([[5, 3, 4], [2, 2, 1]], "5"),
        ([[1, -1], [-1, 1]], "-1"),
        ([[1, 0, 0], [0, -100, 1]], "-100"),
        ([[1, 0], [None, 1]], "empty|none"),
        ([[4, 4, 2], [1, 1], [3, 3, 5]], "4"),
    ],
)
def test_a_vector_holds_only_ones_and_zeros(vectors, cause, name, write):
    path = write(with_texts(vectors), name)
    with pytest.raises(DataError, match="vector|looks like a list"):
        read(path)
    with pytest.raises(DataError, match=f"one entry is ({cause})\\. "):
        read(path, "--multi_label")


def test_a_word_in_a_vector_is_no_class(write):
    with pytest.raises(DataError, match="line 2: .* one entry is unsure"):
        read(write(with_texts([[0, 0, 1], [1, "unsure", 0]])))


def test_lists_of_numbered_classes_are_no_vectors(write):
    assert read(write(with_texts([[3, 7], [1, 3]]))).sets == [("3", "7"), ("1", "3")]
    assert read(write(with_texts([["1.1", "2.3"], ["1.1"]]))).sets == [("1.1", "2.3"), ("1.1",)]
    path = write(with_texts([["1.1", "2.3"], ["1.1", "4.2"]]))
    assert labelled.class_names(read(path, "--literal_labels")) == ("1.1", "2.3", "4.2")


def test_an_empty_cell_is_a_no_only_in_a_column_that_never_says_no(write):
    path, columns = REPORTS / "columns_with_gaps.csv", "--label_column=screen,battery,charger"
    with pytest.raises(DataError, match="line 9: the column 'charger' has 21 empty cells"):
        read(path, columns)
    assert len(read(path, columns, "--skip_unlabelled")) == 7
    assert read(path, columns, split="test").sets is None

    rows = [{"text": "t", "a": a, "b": b} for a, b in [(True, "x"), (False, ""), (None, "x")]]
    with pytest.raises(DataError, match="line 3: the column 'a' has 1 empty"):
        read(write(rows), "--label_column=a,b")
    assert read(write(rows[:2], "a.csv"), "--label_column=a,b").sets == [("a", "b"), ()]


def test_a_missing_one_of_spacys_cats_is_unknown(write):
    cats = [{"a": 1, "b": 1}, {"a": 1, "b": 0}, {"a": 0}]
    with pytest.raises(DataError, match="line 3: cats has no value for 'b'"):
        read(write(with_texts(cats, "cats")))
    assert read(write(with_texts([{"a": 1, "b": 1}, {"a": 1}], "cats"))).sets[1] == ("a",)
    assert read(write(with_texts([{"a": 1, "b": 0}, {"a": 1}, {"b": 1}], "cats"))).labels == [
        *"aab"
    ]


@pytest.mark.parametrize(
    "first, second",
    [
        ("Sức khỏe", "sức khoẻ"),
        ("Thủy sản", "Thuỷ sản"),
        ("Đời sống", "Ðời sống"),
        ("late delivery", "late  delivery"),
        ("refund", "refund\u200b"),
        ("won't start", "won’t start"),
    ],
)
def test_two_spellings_of_one_class(first, second, write):
    path = write(with_texts([first, "other", second]))
    with pytest.raises(DataError, match="line 3: .* is nearly"):
        read(path)
    assert len(labelled.class_names(read(path, "--literal_labels"))) == 3


def test_other_tones_make_other_classes(write):
    assert len(labelled.class_names(read(write(with_texts(["hóa", "hòa", "hoa", "họa"]))))) == 4


@pytest.mark.parametrize(
    "rows",
    [
        with_texts([n * n * 7 - 300 for n in range(15)] + [-300] * 20),
        with_texts([f"{1900 + 3 * n}.0" for n in range(12)]),
        with_texts([*range(60)] * 3, "score"),
    ],
)
def test_whole_numbers_that_look_like_quantities(rows, write):
    with pytest.raises(DataError, match="--regression for scores, or --regression=false"):
        read(write(rows))
    assert read(write(rows), "--regression").is_regression
    assert not read(write(rows), "--regression=false").is_regression


def test_whole_numbers_that_are_classes(write):
    assert len(labelled.class_names(read(REPORTS / "one_shot.csv"))) == 4
    for labels in ([*range(1, 31)], [*range(77)] * 2, [*range(100, 3000, 100)] * 3):
        assert len(labelled.class_names(read(write(with_texts(labels))))) == len(set(labels))


def test_nested_entities_of_other_types(tmp_path):
    path = str(REPORTS / "nested_other_types.tsv")
    with pytest.raises(DataError, match="--tag_column=2"):
        conll.read(path, needs_tags=True)
    assert len(entities.in_file(conll.read(path, needs_tags=True, column=2))) == 12

    def tags(text):
        (tmp_path / "a").write_text(text)
        return conll.read(str(tmp_path / "a"), needs_tags=True).all("tags")

    with pytest.raises(DataError, match="columns 3 and 4 .* --tag_column=3"):
        tags(
            "IL-2 NN B-DNA B-protein\ngene NN I-DNA O\nbinds VB O O\nTax NN O B-protein\n" * 2
            + "p53 NN B-DNA B-protein\n"
        )
    # A finer type for the same words is no nesting.
    assert tags("Hue B-LOC B-city\nis O O\n") == ["B-city", "O"]


def answers(*rows):
    return [{"text": text, "label": label, "answer": answer} for text, label, answer in rows]


def test_prodigys_reject_of_one_label_is_the_other_class(write):
    data = read(path := REPORTS / "prodigy_one_label.jsonl")
    assert labelled.class_names(data) == data.names == ("not_PRAISE", "PRAISE")
    assert data.labels == ["PRAISE", "PRAISE", "not_PRAISE", "not_PRAISE"] * 6
    assert read(path, split="test").labels == data.labels
    rows = answers(("a", "spam", "Reject"), ("b", "spam", "ignore"), ("c", "spam", "accept"))
    data = read(write(rows, "a.csv"))
    assert (data.texts, data.labels) == (["a", "c"], ["not_spam", "spam"])
    rows = answers(("a", "gia\u0301", "reject"), ("b", "giá", "accept"))
    assert read(write(rows)).labels == ["not_giá", "giá"]


def test_texts_that_prodigy_asked_of_for_each_label_have_sets(write):
    replies = {
        "a": "accept accept",
        "b": "reject accept",
        "c": "accept ignore",
        "d": "reject reject",
    }
    rows = answers(
        *(
            (text, label, replies[text].split()[n])
            for n, label in enumerate("xy")
            for text in replies
        )
    )
    data = read(write(rows))
    assert (data.texts, data.sets) == ([*"abd"], [("x", "y"), ("y",), ()])
    assert read(write([*rows, *answers(("b", "x", "accept"))])).sets[1] == ("x", "y")

    path = write([*rows, *answers(("e", "x", "accept"))])
    with pytest.raises(DataError, match="line 9: the text has no answer for 'y'"):
        read(path)
    assert read(path, "--skip_unlabelled").texts == [*"abd"]

    rejected = answers(*((f"no {n}", label, "reject") for n in range(9) for label in "xy"))
    accepted = answers(*((f"yes {n}", label, "accept") for n in range(9) for label in "xy"))
    assert len(read(write(accepted + rejected))) == 18


def test_joined_exports_may_repeat_their_ids(write):
    assert len(read(REPORTS / "studio_two_projects.json")) == 24
    rows = [
        {"text": text, "id": 1, "annotation_id": 1, "label": [[0, 2, kind]]}
        for text, kind in [("Bo left", "LOC"), ("Al came", "PER"), ("Bo left", "PER")]
    ]
    texts = span_exports.read(tables.read_table(str(write(rows)), ()), needs_spans=True).texts
    assert [(one.text, one.spans[0].type) for one in texts] == [
        ("Al came", "PER"),
        ("Bo left", "PER"),
    ]


def test_label_studios_imported_columns_are_not_taken_for_the_annotation(write):
    data = read(REPORTS / "studio_imported_column.json", "--label_column=choice")
    assert labelled.class_names(data) == ("broken", "fine")

    def export(imported, control, name):
        rows = [
            {"text": f"t{n}", imported: "ab"[n % 2], "id": n, control: "xy"[n // 2]}
            | {"annotator": 1, "annotation_id": n}
            for n in range(4)
        ]
        return write([dict(sorted(r.items())) for r in rows] if name == "a.csv" else rows, name)

    for case in [("label", "verdict", "a.jsonl"), ("topic", "verdict", "a.csv")]:
        with pytest.raises(DataError, match=f"'{case[0]}', 'verdict' could each be"):
            read(export(*case))
    with pytest.raises(DataError, match="'label', 'sentiment' could each be"):
        read(export("label", "sentiment", "a.csv"))
    for case in [("source", "sentiment", "a.jsonl"), ("source", "label", "a.csv")]:
        assert read(export(*case)).labels == [*"xxyy"]
