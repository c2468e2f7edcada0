"""Rows as other tools write them, which are easy to misread silently."""

import json

import openpyxl
import pytest
from helpers import CASES
from test_cases import read

from bertkit import flags
from bertkit.__main__ import script
from bertkit.data import DataError
from bertkit.data.features import entities
from bertkit.data.readers import conll, labelled, span_exports, tables, text_pairs
from bertkit.tasks.ner import reading

ROWS = CASES / "rows"


@pytest.fixture
def lines(tmp_path):
    def write(rows):
        (path := tmp_path / "a.jsonl").write_text("\n".join(map(json.dumps, rows)))
        return path

    return write


def pairs(path, **columns):
    return text_pairs.read(str(path), text_pairs.Columns(**columns))


def spans(path, **how):
    table = tables.read_table(str(path), ())
    texts = span_exports.read(table, **{"needs_spans": True} | how).texts
    return [[text[span.start : span.end] for span in text_spans] for text, text_spans, _ in texts]


def test_numbered_classes_are_not_taken_for_cosines(lines):
    with pytest.raises(DataError, match="may be classes.* --score_column=label"):
        pairs(ROWS / "nli_numbered_labels.jsonl")
    assert pairs(ROWS / "nli_numbered_labels.jsonl", score_column="label").scores.max() == 2
    two = [{"premise": "a", "hypothesis": "b", "label": n} for n in (0, 1)]
    with pytest.raises(DataError, match="may be classes"):
        pairs(lines(two))
    assert pairs(lines([{"query": "a", "passage": "b", "label": n} for n in (0, 1)])).has_scores


def test_ids_are_not_embedded(lines):
    with pytest.raises(DataError, match="the query column holds ids, such as 500"):
        pairs(ROWS / "triplets_of_ids.jsonl")
    path = lines([{"query": "Why?", "passage": f"MED-{n}"} for n in (7, 2431)])
    with pytest.raises(DataError, match="the passage column holds ids.* --passage_column"):
        pairs(path)
    assert len(pairs(path, passage_column="passage").rows) == 2


def test_a_printed_list_of_negatives_is_that_list(lines):
    rows = pairs(ROWS / "negatives_list_in_csv.csv").rows
    assert sum(len(row.negatives) for row in rows) == 36
    assert rows[0].negatives[1] == "A new kettle costs forty euros."
    cells = ["['a'\n \"b's\"]", json.dumps(["😀"]), "[]", "[sic] it", "(see 'a')", "('a', 'b')"]
    assert pairs(lines([{"query": "q", "passage": "p", "neg": "[np.str_('a'), None]"}])).rows[0][
        3
    ] == ("a",)
    with pytest.raises(DataError, match="the negative column holds ids"):
        pairs(lines([{"query": "q", "passage": "p", "negatives": "[1, 2]"}]))
    path = lines([{"query": "q", "passage": "['p']", "negatives": cell} for cell in cells])
    assert [row[2:4] for row in pairs(path).rows] == [
        ("p", negatives)
        for negatives in [("a", "b's"), ("😀",), (), ("[sic] it",), ("(see 'a')",), ("a", "b")]
    ]


def test_rejected_labels_are_left_out(caplog):
    caplog.set_level("INFO", "bertkit")
    data = read(path := ROWS / "prodigy_accept_reject.jsonl")
    assert len(data) == 16 and "Left out: 9 rows that were rejected" in caplog.text
    assert all(
        ("works" in t) == (x == "praise") for t, x in zip(data.texts, data.labels, strict=True)
    )
    assert len(test := read(path, split="test")) == 25 and test.labels is None
    assert len(read(path, "--label_column=answer")) == 25


def test_one_odd_cell_does_not_change_how_a_file_is_read(lines, tmp_path):
    rows = [
        {"text": t, "label": x, "answer": "Accept"} for t, x in zip("tuvw", "abab", strict=True)
    ]
    assert len(read(lines([*rows, rows[0] | {"answer": "REJECT"}]))) == 4
    with pytest.raises(DataError, match="line 5: the answer is 'no'"):
        read(lines([*rows, rows[0] | {"answer": "no"}]))
    with pytest.raises(DataError, match="line 2: the row has neither a text nor a label"):
        read(lines([{"text": "t", "label": ["a", "b"]}, {"note": "Total"}]))
    (path := tmp_path / "a.conll").write_text("1 Ann B-PER\n2 left O\n\n" * 9 + "n/a Bo B-PER\n")
    with pytest.raises(DataError, match="line 28: the other lines start with"):
        conll.read(str(path), needs_tags=True)


def test_label_studios_choices_are_several_labels(lines):
    data = read(ROWS / "label_studio_multi.csv")
    assert labelled.class_names(data) == ("fault", "praise", "price")
    assert data.sets[:2] == [("praise", "price"), ("fault",)]
    rows = [(1, 1, "a"), (2, 2, {"choices": ["a", "b"]}), (1, 3, "b"), (3, None, None)]
    path = lines([{"id": i, "annotation_id": n, "text": "t", "label": x} for i, n, x in rows])
    assert read(path).sets == [("a", "b"), ("b",)]


def test_a_common_minus_one_may_be_a_class():
    with pytest.raises(DataError, match="10 of 40 rows .* --literal_labels.* --skip_unlabelled"):
        read(path := ROWS / "minus_one_is_a_class.csv")
    assert len(read(path, "--skip_unlabelled")) == 30
    assert len(read(path, "--literal_labels")) == len(read(path, "--skip_unlabelled=false")) == 40


def test_a_total_is_known_by_its_sum_and_not_by_its_name(lines):
    with pytest.raises(DataError, match="line 22: .* is the sum of the other labels"):
        read(ROWS / "total_in_vietnamese.csv")
    rows = [("Good", 1.5), ("Bad", 0.5), ("Total", 1.0)]
    assert len(read(lines([{"text": text, "score": score} for text, score in rows]))) == 3


def test_a_header_is_known_in_any_language(tmp_path):
    with pytest.raises(DataError, match="line 1: only this row has the label 'nhãn'"):
        read(path := ROWS / "header_in_vietnamese.csv", "--columns=text,label")
    assert len(read(path, "--text_column=văn bản", "--label_column=nhãn")) == 20
    (path := tmp_path / "a.csv").write_text("câu,điểm\na,1.5\nb,2.5\n")
    with pytest.raises(DataError, match="looks like a header"):
        read(path, "--columns=text,label")


def test_of_two_columns_of_tags_the_outer_entities_are_read(tmp_path):
    path = str(ROWS / "conll_two_tag_columns.tsv")
    assert len(entities.in_file(conll.read(path, needs_tags=True))) == 12
    options = flags.parse(script("run_ner").Options, ["--tag_column=3"])
    assert len(entities.in_file(reading.read_for_model(path, options, None, False))) == 12
    assert len(entities.in_file(conll.read(path, needs_tags=True, column=4))) == 1
    with pytest.raises(DataError, match="--tag_column=5 is not a column of tags"):
        conll.read(path, needs_tags=True, column=5)
    (chunked := tmp_path / "a").write_text("Ann NNP B-NP B-PER\nleft VBD B-VP O\n")
    assert conll.read(str(chunked), needs_tags=True).all("tags") == ["B-PER", "O"]


@pytest.mark.parametrize("name", ["spans_crlf_no_quotes.jsonl", "label_studio_crlf.json"])
def test_offsets_that_count_a_crlf_as_one(name):
    quotes = spans(ROWS / name)
    assert quotes[0] == ["Mara", "Lisbon"] and sum(map(len, quotes)) == 12


def test_offsets_that_fit_two_readings_need_a_flag(lines):
    assert spans(lines([{"text": "😀😀\r\na\r\nMara left", "label": [[7, 11, "P"]]}])) == [["Mara"]]
    assert spans(lines([{"text": "😀\r\na\r\nb\r\nMara left", "label": [[7, 11, "P"]]}])) == [
        ["Mara"]
    ]
    path = lines([{"text": "他说\r\n我们在北京工作", "label": [[6, 8, "LOC"]]}])
    with pytest.raises(DataError, match="--offset_units=characters or crlf"):
        spans(path)
    assert spans(path, units="crlf") == [["北京"]]


def test_label_studio_without_its_texts_or_its_labels():
    with pytest.raises(DataError, match="the export has no texts"):
        spans(ROWS / "label_studio_text_is_path.json")
    quotes = spans(ROWS / "label_studio_min_unlabelled.json")
    assert sorted(quotes) == [["Ivo"], ["Mara"], ["Petra"], ["Sami"]]


def test_a_long_run_without_labels_at_the_end_is_in_doubt(lines):
    done = [{"text": "Ann left", "label": [[0, 3, "PER"]] * bool(n % 4)} for n in range(20)]
    path = lines(done + [{"text": "Bo left", "label": []}] * 12)
    with pytest.raises(DataError, match="line 21: the last 12 texts .* --skip_unlabelled"):
        spans(path)
    assert [len(spans(path, skips=skips)) for skips in (True, False)] == [20, 32]
    assert not span_exports.read(tables.read_table(str(path), ()), needs_spans=False).is_labelled
    assert len(spans(lines(done + done[:1] * 3))) == 23

    path = lines([{"text": "a", "label": ["x", "y"]}] * 20 + [{"text": "b", "label": []}] * 12)
    with pytest.raises(DataError, match="line 21: the last 12 texts have no label"):
        read(path)
    assert len(read(path, "--skip_unlabelled")) == 20


def test_a_formulas_error_is_no_text(tmp_path):
    def workbook(*rows):
        book = openpyxl.Workbook()
        for row in [("text", "label", "note"), ("a", "x", "#REF!"), ("b", "y", ""), *rows]:
            book.active.append(row)
        book.save(tmp_path / "a.xlsx")
        return tmp_path / "a.xlsx"

    assert read(workbook()).texts == ["a", "b"]
    for row, column in [(("#N/A", "x"), "text"), (("c", "#N/A"), "label")]:
        with pytest.raises(DataError, match=f"line 4: the row has no {column}, only the formula"):
            read(workbook(row))
    assert read(tmp_path / "a.xlsx", split="test").texts == ["a", "b", "c"]


def test_prodigys_questions_on_one_text_are_joined(lines):
    def row(task, span):
        hashes = {"_input_hash": 1, "_task_hash": task, "answer": "accept"}
        return hashes | {"text": "Ann left Hue", "spans": [span]}

    rows = [row(1, [4, 8, "PER"]), row(2, [9, 12, "LOC"]), row(1, [0, 3, "PER"])]
    assert spans(lines(rows)) == [["Hue", "Ann"]]


@pytest.mark.parametrize(
    "labels, sign",
    [
        (["good", "bad"] * 5 + [10], "the only label that is a number"),
        ([1.5, 2, 3, 1, 7.5, 4, 2.5, 1, 1, 8.5, 16], "the sum"),
        ([1.5, 2, 3, 1, 4, 2.5, 1, 1, 5, 2, 2.3], "the mean"),
    ],
)
def test_other_rows_of_totals(labels, sign, lines):
    with pytest.raises(DataError, match=f"line 11: .* is {sign}"):
        read(lines([{"text": "a", "label": label} for label in labels]))
