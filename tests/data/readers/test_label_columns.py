"""Which column holds the labels, and the order of its classes."""

import json

import pyarrow.parquet
import pytest
from helpers import CASES

from bertkit.data.io.inputs import InMemory
from bertkit.data.readers import labelled
from bertkit.data.readers.labelled import Columns


def write_parquet(path, columns, features=None):
    """With the metadata that Hugging Face's datasets writes."""
    metadata = {"huggingface": json.dumps({"info": {"features": features or {}}})}
    path.parent.mkdir(parents=True, exist_ok=True)
    pyarrow.parquet.write_table(pyarrow.table(columns, metadata=metadata), path)
    return str(path)


def class_label(*names):
    return {"_type": "ClassLabel", "names": names}


def read(source, needs_labels=True, **columns):
    source = InMemory("rows", source) if isinstance(source, list) else str(source)
    return labelled.read_labelled(source, Columns(**columns), needs_labels=needs_labels)


@pytest.mark.parametrize(
    "labels, feature, expected",
    [
        ([1, 0, 0], class_label("not_complaint", "complaint"), ("not_complaint", "complaint")),
        ([0, 1, 2], class_label("2.5", "1.5", "0.5"), ("2.5", "1.5", "0.5")),
        ([[2], [0, 1], []], {"feature": class_label("z", "b", "a")}, ("z", "b", "a")),
    ],
)
def test_a_class_label_keeps_its_order(tmp_path, labels, feature, expected):
    columns = {"text": ["a", "b", "c"], "label": labels}
    data = read(write_parquet(tmp_path / "a.parquet", columns, {"label": feature}), are_sets=None)
    assert data.names == labelled.class_names(data.where([0, 1])) == expected
    assert not labelled.has_scores(data)


def test_rows_in_memory_may_state_an_order():
    rows = [{"text": "a", "label": "ham"}, {"text": "b", "label": "spam"}]
    source = InMemory("rows", rows, {"label": ["spam", "ham"]})
    assert labelled.read_labelled(source, Columns(), needs_labels=True).names == ("spam", "ham")
    assert read(rows).names == ()


def test_classes_that_are_only_counted_state_no_order(tmp_path):
    columns, features = {"text": ["a", "b"], "label": [1, 0]}, {"label": class_label("0", "1")}
    assert read(write_parquet(tmp_path / "a.parquet", columns, features)).names == ()


def test_reserved_columns_are_neither_text_nor_label():
    rows = [
        {"document": f"d{n}", "review": f"r{n}", "score": n, "topic": "ab"[n % 2], "answer": answer}
        for n, answer in enumerate(["accept", "ignore", "accept", "accept"])
    ]
    data = read(rows, reserved=("Document", "score"))
    assert (data.texts, data.labels) == (["r0", "r2", "r3"], ["a", "a", "b"])
    assert data.table.cells(data.table.column(["score"])) == ["0", "2", "3"]


@pytest.mark.parametrize(
    "trained, names, is_found",
    [
        ("label", ["category"], True),
        ("sentiment", ["gold_label", "rating"], True),
        ("cats", ["label"], True),
        ("label", ["topic", "rating"], False),
        ("urgency", ["label"], False),  # which the user chose, perhaps over a column "label"
    ],
)
def test_a_test_file_may_have_another_known_label_name(trained, names, is_found):
    rows = [{"text": "t", **dict.fromkeys(names, label)} for label in "ab"]
    data = read(rows, needs_labels=False, label=trained)
    assert (data.label_name, data.labels) == ((names[0], [*"ab"]) if is_found else (None, None))


def test_a_test_split_with_hidden_labels_is_predicted_without_a_warning(caplog):
    hubs = CASES / "reports" / "hub_label_order" / "data" / "test-00000-of-00001.parquet"
    for source in (hubs, [{"text": "a", "label": -1}] * 2, [{"text": "a", "label": -1.0}]):
        assert read(source, needs_labels=False).labels is None
    assert not [record for record in caplog.records if record.levelname == "WARNING"]
    mixed = [{"text": "a", "label": label} for label in (-1, 1)]
    assert read(mixed, needs_labels=False).labels == ["-1", "1"]
