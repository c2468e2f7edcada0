"""Data sets as Hugging Face's hub, its datasets library and Spark lay them out."""

import json

import datasets
import pandas as pd
import pyarrow
import pytest
from helpers import CASES
from test_forms import read
from test_label_columns import class_label, write_parquet

from bertkit.data import DataError
from bertkit.data.io import files
from bertkit.data.readers import corpus, labelled, splits, tables

PART = "part-0000{}-6f1c2a9e-77d0-4b1e-9a55-0c1f0e6b1a11-c000"


def save(path, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    frame = pd.DataFrame(rows)
    if path.suffix == ".parquet":
        frame.to_parquet(path)
    elif path.suffix == ".csv":
        frame.to_csv(path, index=False)
    else:
        frame.to_json(path, orient="records", lines=True)


def rows_of(name):
    return [
        {"text": f"{name} {label}", "label": label, "tokens": [name], "ner_tags": ["B-X"]}
        for label in "ab"
    ]


@pytest.mark.parametrize(
    "train, dev, test",
    [
        (["data/train.jsonl"], "data/validation.jsonl", "data/test.jsonl"),
        (["data/train.parquet"], "data/valid.parquet", "data/test.parquet"),
        (
            ["default/train/0000.parquet", "default/train/0001.parquet"],
            "default/validation/0000.parquet",
            "default/test/0000.parquet",
        ),
        (["train.parquet"], "eval.parquet", "test.parquet"),
        (["training.csv"], "dev.csv", "evaluation.csv"),
        (["plain_text/imdb-train.parquet"], "plain_text/imdb-val.parquet", None),
        (
            ["data/train-00000-of-00002.jsonl", "data/train-00001-of-00002.jsonl"],
            "data/validation-00000-of-00001.jsonl",
            None,
        ),
        (["train-00000-of-00002.csv", "train-00001-of-00002.csv"], "dev/reviews.csv", None),
        (
            [f"train.parquet/{PART.format(n)}.snappy.parquet" for n in range(2)],
            f"dev/{PART.format(0)}.json",
            f"test.csv/{PART.format(0)}.csv",
        ),
    ],
)
def test_the_splits_of_each_layout(train, dev, test, tmp_path):
    folder = tmp_path / "set [1]"
    for name in filter(None, [*train, dev, test]):
        save(folder / name, rows_of(name))
    (folder / "test_results.tsv").write_text("0.1\t0.9\n")
    data_dir = str(folder)
    assert read("classifier", data_dir=data_dir).texts == [f"{n} {x}" for n in train for x in "ab"]
    assert read("classifier", split="dev", data_dir=data_dir).texts[0] == f"{dev} a"
    path = splits.locate(splits.CLASSES, "test", data_dir)
    assert (path and tables.read_table(path, ["text"]).cells(0)[0]) == (test and f"{test} a")
    assert read("ner", data_dir=data_dir).all("words") == [n for n in train for _ in "ab"]


def test_mnlis_matched_set_is_the_dev_set_and_other_rivals_are_refused(tmp_path):
    def dev():
        return read("classifier", split="dev", data_dir=str(tmp_path)).texts[0]

    for name in ("train", "validation_r1", "validation_mismatched"):
        save(tmp_path / f"data/{name}-00000-of-00001.parquet", rows_of(name))
    with pytest.raises(DataError, match="could each be the dev set.* --eval_file"):
        dev()
    save(tmp_path / "data/validation_matched-00000-of-00001.parquet", rows_of("matched"))
    assert dev() == "matched a"


def test_other_tables_are_not_taken_for_a_split(tmp_path):
    save(tmp_path / "train.csv", rows_of("train"))
    save(tmp_path / "old/dev.parquet", rows_of("old"))
    save(tmp_path / "train_val.parquet", rows_of("both"))
    assert splits.locate(splits.CLASSES, "dev", str(tmp_path)) is None


def test_what_save_to_disk_writes(tmp_path):
    rows = [{"text": f"Text {n}.", "label": n % 2} for n in range(4)]
    whole = datasets.Dataset.from_list(rows)
    whole = whole.cast_column("label", datasets.ClassLabel(names=["good", "bad"]))
    both = datasets.DatasetDict(train=whole, validation=whole.select([3, 0]))
    both.save_to_disk(tmp_path, num_shards={"train": 2, "validation": 1})
    datasets.load_from_disk(tmp_path / "train").map(lambda row: row)  # which leaves a cache file
    one = str(tmp_path / "train")
    for given in ({"data_dir": str(tmp_path)}, {"data_dir": one}, {"train": one}):
        data = read("classifier", **given)
        assert (data.labels, data.names) == (["good", "bad"] * 2, ("good", "bad"))
    assert read("classifier", split="dev", data_dir=str(tmp_path)).texts == ["Text 3.", "Text 0."]
    with pytest.raises(DataError, match="a folder of splits as --data_dir"):
        read("classifier", tmp_path)
    documents = corpus.Source(one, files.find_files(one, text_only=True), corpus.Form()).documents()
    assert [*documents] == [[row["text"]] for row in rows]

    shard = tmp_path / "train" / "data-00001-of-00002.arrow"
    shard.write_bytes(shard.read_bytes()[:-20])
    with pytest.raises(DataError, match="00002.arrow is not a valid Arrow file"):
        read("classifier", one)


@pytest.mark.parametrize("ending", ["snappy.parquet", "csv", "json"])
def test_sparks_folder_of_parts(ending, tmp_path):
    for number in (1, 2):
        save(tmp_path / f"{PART.format(number)}.{ending}", rows_of(str(number)))
    (tmp_path / "_SUCCESS").touch()
    (tmp_path / f".{PART.format(1)}.{ending}.crc").write_bytes(b"crc\xff")
    if ending != "snappy.parquet":
        header = "text,label,tokens,ner_tags\n" * (ending == "csv")
        (tmp_path / f"{PART.format(0)}.{ending}").write_text(header)
    data = read("classifier", tmp_path)
    assert data.texts == ["1 a", "1 b", "2 a", "2 b"] and data.place(2).endswith("row 3")
    assert read("ner", tmp_path).all("words") == [*"1122"]
    (tmp_path / "_delta_log").mkdir()
    with pytest.raises(DataError, match="Delta table"):
        read("classifier", tmp_path)


def test_parts_must_have_one_header(tmp_path):
    (tmp_path / "part-0.csv").write_text("text,label\na,x\n")
    (tmp_path / "part-1.csv").write_text("label,text\ny,b\n")
    with pytest.raises(DataError, match="part-1.csv has the columns 'label', 'text'"):
        read("classifier", tmp_path)


def test_beirs_corpus_may_be_a_folder_of_parquet_files(tmp_path):
    for number, text in enumerate(["One.", "Two."]):
        row = {"_id": f"d{number}", "title": "T", "text": text}
        save(tmp_path / f"corpus/corpus-0000{number}-of-00002.parquet", [row])
    save(tmp_path / "queries/all.parquet", [{"_id": q, "text": f"{q}?"} for q in "qr"])
    (tmp_path / "qrels").mkdir()
    (tmp_path / "qrels/train.tsv").write_text("query-id\tcorpus-id\tscore\nq\td1\t1\nr\td0\t1\n")
    rows = read("embedding", data_dir=str(tmp_path)).rows
    assert [row[1:3] for row in rows] == [("q?", "T Two."), ("r?", "T One.")]


def test_the_hubs_order_of_classes():
    data = read("classifier", data_dir=str(CASES / "reports" / "hub_label_order"))
    assert labelled.class_names(data) == ("not_complaint", "complaint")


def test_a_parquet_column_that_is_not_read_stops_nothing(tmp_path):
    last_second = 253402300799  # of the year 9999, in UTC
    columns = {
        "text": ["a", "b"],
        "label": ["x", "y"],
        "image": [{"bytes": b"\x89PNG"}, None],
        "hash": [b"plain", b"\xff"],
        "valid_to": pyarrow.array([0, last_second], pyarrow.timestamp("s", "Asia/Tokyo")),
        "day": pyarrow.array([0, 2**31 - 1], pyarrow.date32()),
        "kind": [0, 7],
    }
    path = write_parquet(tmp_path / "a.parquet", columns, {"kind": class_label("one", "two")})
    data = read("classifier", path)
    assert (data.texts, data.labels) == (["a", "b"], ["x", "y"])
    written = tables.format_table(data.table.header, data.table.rows, None).splitlines()
    assert json.loads(written[0])["hash"] == "plain"
    assert json.loads(written[1])["hash"].keys() == {"unreadable"}
    for given in ({"text_column": "hash"}, {"label_column": "kind"}):
        with pytest.raises(DataError, match="row 2: (hash|kind) holds a value that is not a text"):
            read("classifier", path, **given)


@pytest.mark.parametrize(
    "cells, labels, names",
    [
        (["bad", "good"], ["bad", "good"], ("good", "bad")),
        (["1", "0"], ["bad", "good"], ("good", "bad")),
        ([1.0, 0.0], ["bad", "good"], ("good", "bad")),
        (["neg", "pos"], ["neg", "pos"], ()),
    ],
)
def test_a_class_label_on_a_column_of_another_type(cells, labels, names, tmp_path):
    columns, features = {"text": ["a", "b"], "label": cells}, {"label": class_label("good", "bad")}
    data = read("classifier", write_parquet(tmp_path / "a.parquet", columns, features))
    assert (data.labels, data.names) == (labels, names)
