"""Tables as people save them, and the labels in them."""

import csv
import gzip
import io
import json
import random
import unicodedata
import zipfile

import openpyxl
import pytest
from helpers import real_data

from bertkit.data import DataError, Vocabulary
from bertkit.data.io import files
from bertkit.data.readers import (
    conll,
    corpus,
    glue,
    labelled,
    splits,
    squad,
    swag,
    tables,
    workbooks,
)
from bertkit.data.readers.labelled import Columns
from bertkit.data.readers.tables import format_table
from bertkit.data.tokenization import vocabulary_extension
from bertkit.data.tokenization.vocabulary import SPECIAL_TOKENS
from bertkit.tasks.classifier import label_kinds

ROWS = [
    ("Fine, thanks; really", "yes"),
    ('She said "no"', "no"),
    ("NA", "null"),
    ("Tiếng Việt", "yes"),
]


@pytest.fixture
def read(tmp_path):
    def read(content, name="data.csv", needs_labels=True, encoding="utf-8", **columns):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return labelled.read_labelled(
            str(tmp_path / name), Columns(**columns), encoding, needs_labels=needs_labels
        )

    return read


def saved(rows, separator=",", **how):
    text = io.StringIO()
    csv.writer(text, delimiter=separator, **how).writerows(rows)
    return text.getvalue()


def workbook(*sheets):
    book, content = openpyxl.Workbook(), io.BytesIO()
    for rows in sheets:
        sheet = book.create_sheet()
        for row in rows:
            sheet.append(row)
    book.save(content)
    return content.getvalue()


def test_every_way_to_save_a_table_gives_the_same_rows(read):
    rng = random.Random(0)
    for _ in range(150):
        separator = rng.choice(",;\t")
        rows = [
            (text, rng.choice(["", " "]) + label + rng.choice(["", " "])) for text, label in ROWS
        ]
        rows += [("two\nlines,\ttab", "no")] * rng.randint(0, 1)
        header = rng.choice([("text", "label"), ("Text", "LABEL"), (" Review ", "Sentiment")])
        above = rng.choice([[], [("Survey, 2026", "")], [("Notes",), ()], [("", "")]])
        body = [row for pair in rows for row in (pair, *rng.choice([[], [()], [("", "")]]))]
        how = {
            "lineterminator": rng.choice(["\n", "\r\n"]),
            "quoting": rng.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
        }
        text = rng.choice(["", f"sep={separator}\n"]) + saved(
            [*above, header, *body], separator, **how
        )
        text = unicodedata.normalize(rng.choice(["NFC", "NFD"]), text)
        content = (rng.choice(["", "\ufeff"]) + text).encode()
        name = rng.choice(["a.csv", "bảng 1.CSV", "a.txt", "a.tsv.gz", "bảng 1.XLSX"])
        if name.endswith(".XLSX"):
            content = workbook([["Read me"]], [*above, header, *body])
        data = read(gzip.compress(content) if name.endswith(".gz") else content, name)
        texts = [unicodedata.normalize("NFC", text) for text in data.texts]
        assert list(zip(texts, data.labels, strict=True)) == [
            (t, label.strip()) for t, label in rows
        ], text


def test_workbooks(read):
    rows = [("id", "text", "score"), (1, 2026, 2.5, None, "a note"), (), (2, "a_x000D_\nb", 3)]
    data = read(workbook(rows), "a.xlsx")
    assert (data.texts, data.labels, data.table.lines) == (["2026", "a\nb"], ["2.5", "3"], [2, 4])
    for content, message in [
        (workbook(rows, rows), "the sheets 'Sheet1' and 'Sheet2' could each be the table"),
        (workbook(rows[:1]), "a header but no rows"),
        (workbook([("words", "kind"), ("a", 1)]), "no text column. Its columns are 'words'"),
        (workbook(), "is empty"),
        (workbook(rows)[:-30], "is damaged"),
        (b"text,label\na,1\n", "not a workbook"),
    ]:
        with pytest.raises(DataError, match=message):
            read(content, "a.xlsx")

    written = workbooks.format_workbook([("text", "label"), ("=1+1", 2), ("a\tb\n\x07", "#N/A")])
    assert read(written, "a.xlsx").texts == ["=1+1", "a\tb\n\x07"]
    assert b"<f>" not in zipfile.ZipFile(io.BytesIO(written)).read("xl/worksheets/sheet1.xml")


def test_a_json_array_is_read_like_json_lines(read):
    rows = [{"text": "a, ] b", "label": 0}, {"text": "c", "label": 1}]
    for indent, lines in ((None, [1, 1]), (2, [2, 6])):
        data = read(json.dumps(rows, indent=indent), "a.json")
        assert (data.texts, data.table.lines) == (["a, ] b", "c"], lines)


def test_input_past_a_limit_is_refused(read, monkeypatch):
    monkeypatch.setattr(tables, "MAX_FIELD", 20)
    monkeypatch.setattr(files, "MAX_LINE", 60)
    monkeypatch.setattr(workbooks, "MAX_CELLS", 20)
    for content, name, message in [
        (f"text\tlabel\n{'a' * 21}\t1\n", "a.tsv", "line 2: a field may have at most 20"),
        (
            json.dumps({"text": "a" * 21, "label": 1}),
            "a.jsonl",
            "line 1: a field may have at most 20",
        ),
        ("a" * 61, "a.csv", "line 1: a line may have at most 60"),
        (workbook([("text", "label")] * 8), "a.xlsx", "line 7: a sheet may have at most 20 cells"),
    ]:
        with pytest.raises(DataError, match=message):
            read(content, name)


def test_quotes_in_a_raw_tsv_are_text(read):
    data = read('text\tlabel\n"Open\ta\nmiddle\tb\nclose"\ta\n', "a.tsv")
    assert data.texts == ['"Open', "middle", 'close"']


def test_one_column_and_json_lines_and_other_encodings(read):
    assert read('text\nHello, world\n"A, b"\n', needs_labels=False).texts == [
        "Hello, world",
        "A, b",
    ]
    assert read('text\nHe said, "yes", twice\n', needs_labels=False).texts == [
        'He said, "yes", twice'
    ]
    rows = [
        {"premise": "a", "hypothesis": "b", "label": True},
        {"label": 2, "hypothesis": "d", "premise": 7},
    ]
    data = read("\n\n".join(map(json.dumps, rows)), "a.jsonl")
    assert (data.texts, data.pairs, data.labels, data.table.lines) == (
        ["a", "7"],
        ["b", "d"],
        ["true", "2"],
        [1, 3],
    )
    assert read("text\tlabel\ncafé\ta\n".encode("utf-16"), encoding="utf-16").texts == ["café"]
    assert read("text,label,\na,b,0\n").labels == read("text,label,\na,b\n").labels == ["b"]
    assert read("x,y,z\n1,2,3\n", text="Y", text_pair="x", label="z").pairs == ["1"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "data.csv is empty"),
        ("text,label\n", "a header but no rows"),
        ("text,label\na,1\nb\n", "line 3: the row has 1 of 2 columns"),
        ("text,label\na, b,1\n", "line 2: the row has 3 of 2 columns. Put quotes"),
        ('text,label\na,1\n"b,0\nc,1\n', "line 3: this row cannot be read"),
        ("text,label\na,1\nb,\n", "line 3: the row has no label"),
        ("words;kind\na;1\n", "no text column. Its columns are 'words', 'kind'. .* --text_column"),
        ("text,kind\na,1\n", "no label column.* --label_column"),
        ("review,comment,label\na,b,1\n", "'review', 'comment' could each be the text column"),
        ('{"text": "a", "label": 1}\n{"text": \n', "line 2, column 10: this is not valid JSON"),
        ('{"text": "a", "label": [1, 2]}\n', "line 1: label must be one text or number"),
        (
            "text,label\na,Yes\nb,no\nc,yes\n",
            "line 4: the labels 'yes' and 'Yes' differ only in case",
        ),
        ("text,label\na,1\nb,1.0\n", "only one class"),
        ("text,label\na,1\ncafé,0\n".encode("latin-1"), "line 3: this is not UTF-8.*--encoding"),
    ],
)
def test_bad_tables(read, content, message):
    with pytest.raises(DataError, match=message):
        labelled.class_names(read(content))


def test_integers_are_classes_and_decimals_are_scores(read):
    def labels(*cells):
        return read(saved([("text", "label"), *(("a", cell) for cell in cells)], ";"))

    assert not labelled.has_scores(labels("10", "2.0", "-1"))
    assert labelled.class_names(labels("10", "2.0", "-1", "2")) == ("-1", "2", "10")
    assert labelled.has_scores(labels("1", "2,5"))
    assert labelled.has_scores(labels("1", "2.5", "#DIV/0!"))  # so that the cell is reported
    assert labelled.scores(labels("1", "2,5", "1e-1")).tolist() == pytest.approx([1, 2.5, 0.1])
    with pytest.raises(DataError, match="line 3: the score 'n/a'"):
        labelled.scores(labels("1.5", "n/a"))
    with pytest.raises(
        DataError, match="line 2: in '1,234' the comma may mark decimals or thousands"
    ):
        labelled.scores(read('text,label\na,"1,234"\n'))
    with pytest.raises(DataError, match=r"line 3: the label 'maybe' is not one .* \(no, yes\)"):
        labelled.class_ids(labels("YES", "maybe"), ["no", "yes"])


def test_the_held_out_tenth_is_seeded_and_takes_no_last_row_of_a_class(read):
    data = read(
        saved([("text", "label"), *((n, "common" if n < 30 else f"rare{n}") for n in range(50))])
    )
    (train, dev), (_, again), (_, other) = (
        labelled.hold_out(data, seed, keep_classes=True) for seed in (1, 1, 2)
    )
    assert dev.texts == again.texts != other.texts
    assert dev.labels == ["common"] * 5
    assert sorted(train.texts + dev.texts) == sorted(data.texts)


def test_what_we_write_stays_text():
    written = format_table(["text", "n"], [["=1+1", -2], ["a\tb\nc", "-3.5"], ["@me", "- x"]])
    assert list(csv.reader(io.StringIO(written), delimiter="\t"))[1:] == [
        ["'=1+1", "-2"],
        ["a\tb\nc", "-3.5"],
        ["'@me", "'- x"],
    ]


def test_random_bytes_give_examples_or_our_own_error(tmp_path):
    rng, path = random.Random(0), str(tmp_path / "noise")
    bits = [
        *(
            s.encode()
            for s in [
                "text",
                "label",
                "sent1",
                '"data"',
                '"qas"',
                "O",
                "B-X",
                "-DOCSTART-",
                "sep=",
                "1",
                "é",
            ]
        ),
        *(bytes([b]) for b in b'\t\t,,;"\n\n\n\r {}[]:\0\xff'),
    ]
    readers = [
        lambda: labelled.read_labelled(path, Columns(), needs_labels=False),
        lambda: glue.read(glue.find_task("cola"), path, needs_labels=True),
        lambda: swag.read(path, needs_labels=False),
        lambda: conll.read(path, needs_tags=False),
        lambda: squad.read(path, needs_answers=False),
        lambda: Vocabulary.read(path),
        *(
            lambda form=form: [*corpus.Source(path, [path], corpus.Form(form)).documents()]
            for form in ("sentences", "raw", "jsonl")
        ),
    ]
    outcomes = set()
    for _ in range(600):
        (tmp_path / "noise").write_bytes(b"".join(rng.choices(bits, k=rng.randint(0, 14))))
        for reader in readers:
            try:
                outcomes.add(type(reader()))
            except DataError as error:
                assert path in str(error)
    assert {labelled.Labelled, conll.Tagged} <= outcomes


def test_random_damage_to_packed_files_gives_examples_or_our_own_error(tmp_path):
    rng, rows = random.Random(0), [("text", "label"), *ROWS]
    vocabulary = Vocabulary(SPECIAL_TOKENS, True, True)

    def table(path):
        return labelled.read_labelled(path, Columns(), needs_labels=True)

    for name, whole, reader in [
        ("a.xlsx", workbook(rows), table),
        ("a.csv.gz", gzip.compress(saved(rows).encode(), mtime=0), table),
        (
            "words.txt",
            b"one\ntwo\n",
            lambda path: vocabulary_extension.add_tokens(vocabulary, path),
        ),
    ]:
        refused = 0
        for _ in range(40):
            place = rng.randrange(len(whole))
            (tmp_path / name).write_bytes(whole[:place] + rng.randbytes(3) + whole[place + 3 :])
            try:
                assert len(reader(str(tmp_path / name)))
            except DataError as error:
                refused += 1
                assert name in str(error)
        assert refused


def test_xnli_takes_one_language_and_googles_spellings(tmp_path):
    (tmp_path / "train.tsv").write_text("premise\thypo\tlabel\na\tb\tcontradictory\n")
    (tmp_path / "dev.tsv").write_text(
        "language\tgold_label\tsentence1\tsentence2\nzh\tneutral\ta\tb\nvi\tentailment\tc\td\n"
    )
    task = glue.find_task("xnli")
    assert glue.read(task, str(tmp_path / "train.tsv"), needs_labels=True).labels == [
        "contradiction"
    ]
    assert glue.read(task, str(tmp_path / "dev.tsv"), language="vi", needs_labels=True).pairs == [
        "d"
    ]


def test_swags_full_layout_hides_the_place_of_the_true_ending(tmp_path):
    header = ["sent1", "sent2", *swag.FULL_ENDINGS, "distractor-3"]
    (tmp_path / "full.csv").write_text(
        saved([header, *[["A.", "He", "true", "x", "y", "z", ""]] * 40])
    )
    data = swag.read(str(tmp_path / "full.csv"), needs_labels=True)
    assert {row[int(label)] for row, label in zip(data.endings, data.labels, strict=True)} == {
        "He true"
    }
    assert set(data.labels) == set("0123")


@pytest.mark.real
@pytest.mark.parametrize(
    ("folder", "counts"),
    {
        "glue/MRPC": {"train": 3668, "dev": 408, "test": 1725},
        "glue/RTE": {"train": 2490, "dev": 277, "test": 3000},
        "glue/CoLA": {"train": 8551, "dev": 1043, "test": 1063},
        "glue/STS-B": {"train": 5749, "dev": 1500, "test": 1379},
        "glue/SST-2": {"train": 67349, "dev": 872, "test": 1821},
        "glue/WNLI": {"train": 635, "dev": 71, "test": 146},
        "glue/QNLI": {"dev": 5463},
        "glue_samples/MNLI": {
            "train": 480,
            "dev": 1,
            "dev mismatched": 1,
            "test": 1,
            "test mismatched": 1,
        },
        "glue_samples/QNLI": {"train": 320},
        "glue_samples/QQP": {"train": 2000, "dev": 1, "test": 1},
    }.items(),
)
def test_glues_files(folder, counts):
    task = glue.find_task(folder.split("/")[1])
    for split, count in counts.items():
        data = glue.read(
            task, str(real_data(f"{folder}/{task.files[split]}")), needs_labels="test" not in split
        )
        assert len(data) == count
        assert (
            "test" in split
            or len(label_kinds.of_head(len(task.labels)).gold(data, task.labels)) == count
        )


@pytest.mark.real
def test_swags_and_wnuts_files():
    for name, count in {
        "val.head": 11,
        "val_full.head": 20,
        "test.head": 40,
        "small/train": 400,
        "small/val": 100,
    }.items():
        data = swag.read(str(real_data(f"swag/{name}.csv")), needs_labels=False)
        assert (len(data), len(data.labels or [])) == (count, 0 if "test" in name else count)
    for split, count in {"train": 3394, "dev": 1009, "test": 1287}.items():
        assert (
            len(
                conll.read(
                    splits.require(conll.PLACES, split, str(real_data("ner"))), needs_tags=True
                ).sentences
            )
            == count
        )
