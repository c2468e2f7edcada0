"""Several labels a row, the columns that people have, and the rows that are held out."""

import collections
import json

import pytest

from bertkit.data import DataError
from bertkit.data.readers import label_names, labelled, stratifying, workbooks
from bertkit.data.readers.labelled import Columns
from bertkit.tasks.classifier import holdout

SETS = [("food", "price"), (), ("staff",)]
NAMES = ("food", "price", "staff")


@pytest.fixture
def read(tmp_path):
    def from_file(name, content, needs_labels=True, **columns):
        (path := tmp_path / name).write_bytes(
            content if isinstance(content, bytes) else content.encode()
        )
        return labelled.read_labelled(
            str(path), Columns(**{"are_sets": None} | columns), needs_labels=needs_labels
        )

    return from_file


def lines(values):
    return "".join(
        json.dumps({"text": t, "labels": v}) + "\n" for t, v in zip("abc", values, strict=True)
    )


@pytest.mark.parametrize(
    ("name", "content", "columns"),
    [
        ("a.jsonl", lines(SETS), {}),
        (
            "a.csv",
            "text,food,price,staff\na,1e+00,1.00,0\nb,0.0e+00,0,0\nc,0,0,1",
            {"label": "food,price,staff"},
        ),
        ("a.jsonl", lines([["food", "price", "food"], None, "staff"]), {}),
        ("a.jsonl", lines([[0, 1], [], [2]]), {}),
        ("a.jsonl", lines([[1, 1, 0], None, [0, 0, 1]]), {}),
        ("a.csv", "text,label\na,['food' \"price\"]\nb,[]\nc,[ 2]", {"are_sets": True}),
        ("a.tsv", "text\tlabel\na\t[food, price]\nb\t\nc\t[staff]", {"are_sets": True}),
        ("a.jsonl", lines([[1, 1, 0], [0, 0, 0], [0.0, 0.0, 1.0]]), {}),
        (
            "a.csv",
            "text,label\na, food # price#\nb,\nc,staff",
            {"are_sets": True, "separator": "#"},
        ),
        ("a.csv", "text;label\na;['food', 'price']\nb;[]\nc;['staff']", {"are_sets": True}),
        (
            "a.csv",
            "Food,text,price,staff\n1,a,TRUE,0\n0,b,,no\n0.0,c,,x",
            {"label": "food, price,staff"},
        ),
        (
            "a.tsv",
            "a\t0,1\tx\nb\t\ty\nc\t2\tz",
            {"all": ["text", "label", "id"], "are_sets": True, "separator": ","},
        ),
    ],
)
def test_every_way_to_write_several_labels(name, content, columns, read):
    data = labelled.with_names(read(name, content, **columns), NAMES, "names.txt")
    assert (data.texts, data.sets, data.labels) == ([*"abc"], SETS, None)
    assert labelled.indicators(data, NAMES).tolist() == [[1, 1, 0], [0, 0, 0], [0, 0, 1]]


def test_what_is_no_set_of_labels(read):
    assert read("a.jsonl", lines([["x"], ["y"], ["x"]])).labels == ["x", "y", "x"]
    for name, content, columns, cause in [
        ("a.jsonl", lines([["x"], [], ["y"]]), {}, "line 2: .* --multi_label"),
        ("a.jsonl", lines([["x", {}], [], []]), {}, "line 1: the labels must be a list of texts"),
        ("a.csv", "text,x,y\na,1,0\nb,2,0", {"label": "x,y"}, "line 3: the column 'x' has '2'"),
        ("a.jsonl", lines([[0, 1, 1], [1, 0], []]), {}, "line 1: .* differ in length"),
        ("a.csv", "Review,Sentiment\na,x", {"all": ["text", "label"]}, "looks like a header"),
        ("a.csv", "text,label\na,\nb,", {"are_sets": True}, "no row has a label"),
        (
            "a.xlsx",
            workbooks.format_workbook([["text", "label"], ["a", 4.27]]),
            {"are_sets": True, "separator": ","},
            "as text",
        ),
    ]:
        with pytest.raises(DataError, match=cause):
            read(name, content, **columns)
    assert read("a.csv", "text,x,y\na,-1,-1", needs_labels=False, label="x,y").sets is None


def test_a_title_above_a_file_with_no_header_is_pointed_out(read, caplog):
    read("a.tsv", "Report\t\na\t0,1\nb\t2", all=["text", "label"], are_sets=True, separator=",")
    assert "If it is a title" in caplog.text


def test_columns_are_joined_and_a_file_needs_no_header(read):
    data = read("a.csv", "Subject,body,label\nHi,there,x\n,alone,y", text="subject, body")
    assert (data.texts, data.text_names) == (["Hi there", "alone"], ("Subject", "body"))
    assert read("a.csv", '"a, b",label\nwhole,x', text="a, b").texts == ["whole"]

    rows = [["why?", "question"], ["text", "review"]]  # whose cells are columns' names too
    for name, content in {
        "a.csv": "why?,question\n\ntext,review\n",
        "b.csv": "Text;Label\nwhy?;question\ntext;review",
        "a.xlsx": workbooks.format_workbook(rows),
    }.items():
        data = read(name, content, all=["text", "label"])
        assert [*map(list, zip(data.texts, data.labels, strict=True))] == rows
    assert read("a.csv", "id,text\n1,good", needs_labels=False, all=["text", "label"]).texts == [
        "good"
    ]
    with pytest.raises(DataError, match="line 1: .* --columns"):
        read("a.csv", "a,b,c\nd,e,f", all=["text", "label"])


def test_a_file_of_names(read, tmp_path):
    def names(content):
        (tmp_path / "names.txt").write_text(content)
        return label_names.read(str(tmp_path / "names.txt"))

    assert names("\ufeffbad \r\ngood\r\n\r\n") == ("bad", "good")
    for content, cause in {
        "a\n\nb": "2: the line is empty",
        "a\nb\nA": "repeats line 1",
        "0,a\n1,b": "two columns",
        "a": "fewer than two",
    }.items():
        with pytest.raises(DataError, match=cause):
            names(content)
    data = read("a.csv", "text,label\na,2.0\nb,FOOD\nc,3")
    named = labelled.with_names(data.where([0, 1]), NAMES, "n")
    assert (named.labels, labelled.class_names(named)) == (["staff", "food"], NAMES)
    with pytest.raises(DataError, match="line 4: n has no name for the label '3'"):
        labelled.with_names(data, NAMES, "n")


@pytest.mark.parametrize("seed", range(5))
def test_held_out_rows_are_a_tenth_of_each_class_and_repeat_no_text(seed, read):
    sizes = {"many": 500, "some": 100, "few": 10, "one": 1}
    rows = [
        f"{name} {n % (size - size // 5)},{name}"
        for name, size in sizes.items()
        for n in range(size)
    ]
    data = read("a.csv", "\n".join(["text,label", *rows, *[" MANY  1,some"] * 10]))
    train, dev = labelled.split_rows(
        data, stratifying.rows_to_hold(data, holdout.units(data), seed, are_scores=False)
    )
    counts = collections.Counter(dev.labels)
    assert counts["one"] == 0 and counts["few"] in (1, 2) and abs(counts["many"] - 50) <= 11
    assert 55 <= len(dev) <= 65 and counts["some"] >= 9
    assert not {" ".join(t.lower().split()) for t in train.texts} & {
        " ".join(t.lower().split()) for t in dev.texts
    }

    scores = read("b.csv", "\n".join(["text,score", *(f"t{n},{n}.5" for n in range(100))]))
    assert sorted(
        row // 10
        for row in stratifying.rows_to_hold(scores, holdout.units(scores), seed, are_scores=True)
    ) == [*range(10)]
