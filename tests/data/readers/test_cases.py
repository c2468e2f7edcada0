"""Files like those in other projects' bug reports, each with its right result."""

import csv
import io
import json
import random
import tracemalloc
import unicodedata
import zipfile

import numpy as np
import openpyxl
import pytest
from helpers import CASES, PRETRAINED, TINY, read_json, refusal, released, run

import bertkit
from bertkit import flags
from bertkit.__main__ import script
from bertkit.data import DataError, Tokenizer, Vocabulary
from bertkit.data.features import entities, entity_words
from bertkit.data.readers import conll, labelled, squad, tables, workbooks
from bertkit.data.tokenization.tokenizer import as_tensor
from bertkit.data.tokenization.vocabulary import SPECIAL_TOKENS
from bertkit.tasks.classifier import sources
from bertkit.tasks.squad import scores as squad_scores

TABLES = CASES / "tables"


def read(path, *words, split="train"):
    """A table as run_classifier reads it."""
    how = ["--do_train", f"--train_file={path}"]
    how = how if split == "train" else ["--do_predict", f"--predict_file={path}"]
    options = flags.parse(script("run_classifier").Options, [*how, *words])
    result = sources.read_tables(options, None, {}, lambda: False)
    data = result.splits[split]
    data.is_regression = result.regression
    return data


@pytest.fixture
def write(tmp_path):
    def write(text, name="a.csv"):
        (tmp_path / name).write_bytes(text.encode())
        return tmp_path / name

    return write


@pytest.fixture
def labels(write):
    def labels(cells, *words):
        rows = "".join(f'a,"{cell}"\n' for cell in cells.split())
        data = read(write(f"text,label\n{rows}"), *words)
        return labelled.scores(data).tolist() if data.is_regression else labelled.class_names(data)

    return labels


@pytest.fixture(autouse=True)
def all_messages(caplog):
    caplog.set_level("INFO", "bertkit")


def test_a_row_like_a_header_is_a_row():
    assert len(read(TABLES / "row_like_a_header.csv", split="test")) == 5


@pytest.mark.parametrize(
    ("text", "line", "texts"),
    [
        ("Review\n\nid,text\n1,a\n2,b\n", 3, ["a", "b"]),
        ("Survey,2026\nid,text\n1,a\n", 2, ["a"]),
        ("id,text\n1,a\ntext,id\nb,2\n", 1, ["a", "id", "2"]),
    ],
)
def test_a_doubtful_header_is_refused_until_its_line_is_given(write, text, line, texts):
    with pytest.raises(DataError, match="--header_line"):
        read(write(text), split="test")
    assert read(write(text), f"--header_line={line}", split="test").texts == texts


def test_rows_above_a_row_like_a_header_are_not_lost(write):
    with pytest.raises(DataError, match="line 3 names a column .* line 2 .* --text_column"):
        read(write("id,words,kind\n1,a,b\n2,question,quality\n3,c,d\n"))


def test_quotes(write):
    with pytest.raises(DataError, match="line 3: a quote opens .* --quotes=false"):
        read(TABLES / "one_column_quotes.tsv", split="test")
    assert len(read(TABLES / "one_column_quotes.tsv", "--quotes=false", split="test")) == 5
    assert len(read(TABLES / "one_column_quotes.tsv", "--quotes", split="test")) == 3
    data = read(TABLES / "quoted_tab_and_line.tsv")
    assert (data.texts, data.labels) == (["a\tb\nc", "d"], ["pos", "neg"])
    assert len(read(write('id\ttext\n1\t"a\n2\tb\n3\tc"\n', "a.tsv"), split="test")) == 3
    with pytest.raises(DataError, match="line 2: a quote opens"):
        read(write('text\tlabel\n"Go.\tx\nNow."\ty\nc\tx\n', "a.tsv"))


def test_two_files_joined(caplog):
    data = read(TABLES / "two_files_joined.csv")
    assert (len(data), labelled.class_names(data)) == (4, ("x", "y"))
    assert "Left out: 1 repeats of the header" in caplog.text


def test_thousands(labels):
    with pytest.raises(
        DataError, match="line 2: .*'1,000' .* decimals or thousands.* --decimal_mark"
    ):
        read(TABLES / "thousands.csv")
    for mark, values in {"point": [1000, 1, 500, 5000], "comma": [1, 1, 500, 5]}.items():
        data = read(TABLES / "thousands.csv", f"--decimal_mark={mark}", "--regression")
        assert labelled.scores(data).tolist() == values
    with pytest.raises(DataError, match="'1.000' has a point"):
        labels("1.000 500")
    assert labels("2.500 5.000") == [2.5, 5]
    assert labels("1.234,5 7", "--decimal_mark=comma") == [1234.5, 7]


def test_lists_of_class_numbers(labels):
    with pytest.raises(DataError, match="line 2: .* a decimal score, or a list of class numbers"):
        read(TABLES / "label_ids.csv")
    data = read(TABLES / "label_ids.csv", "--literal_labels")
    assert not data.is_regression and labelled.class_names(data) == ("0", "0,1", "1", "1,2", "2")
    assert read(TABLES / "label_ids.csv", "--decimal_mark=comma").is_regression
    assert labels("3,8 1 4,2") == pytest.approx([3.8, 1, 4.2])
    assert labels("4 4,5 3,5 5") == [4, 4.5, 3.5, 5]


def test_joined_labels(labels):
    with pytest.raises(
        DataError, match="line 4: .*'food#price' .* joined by '#'.* --literal_labels"
    ):
        read(TABLES / "joined_labels.csv")
    assert len(labelled.class_names(read(TABLES / "joined_labels.csv", "--literal_labels"))) == 4
    for cells, joiner in {"a a|b": r"\|", "a;b b;a": ";", "[a] [b] [a,b]": ","}.items():
        with pytest.raises(DataError, match=f"joined by '{joiner}'"):
            labels(cells)
    assert labels("['a'] ['b'] ['a','b']") == ("a", "b")
    assert labels("C C# C++ F#") == ("C", "C#", "C++", "F#")
    assert len(labels("FOOD#PRICE FOOD#TASTE sci/tech tech")) == 4


def test_a_list_of_one_label_and_a_missing_one(labels):
    assert labelled.class_names(read(TABLES / "one_label_lists.jsonl")) == ("neg", "pos")
    with pytest.raises(DataError, match="line 1: the row has no label"):
        read(TABLES / "nan_label.jsonl")
    with pytest.raises(DataError, match="line 4: the row has no label"):
        labels("0 1 nan")
    assert labels("vi nan") == ("nan", "vi")


def test_labels_that_a_spreadsheet_or_a_typist_changed(labels, write):
    assert labels("1.00E+00 0.00E+00") == ("0", "1")
    for cells in ("0 1 #DIV/0!", "neg pos neg.", "0 1 １"):
        with pytest.raises(DataError, match="line 4: .* --literal_labels"):
            labels(cells)
        assert len(labels(cells, "--literal_labels")) == 3
    with pytest.raises(DataError, match="line 4: this looks like a row of totals"):
        read(write("text,score\na,1.5\nb,2\nTotal,3.5\n"))


def test_rows_with_no_gold_label(labels, caplog):
    path = TABLES / "no_gold_label.jsonl"
    data = read(path)
    assert (len(data), len(labelled.class_names(data))) == (22, 3)
    assert "2 rows with the label '-' have no gold label" in caplog.text
    assert len(read(path, "--literal_labels")) == 24
    assert labels("0 1 2 -1") == ("0", "1", "2")
    for kept in ("-1 0 1", "+ -", "+ - 0", "-2 -1 0 1 2"):
        assert labels(kept) == tuple(kept.split())


def test_a_carriage_return_splits_no_row():
    texts = read(TABLES / "carriage_return.jsonl").texts
    written = tables.format_table(["text", "n"], [[text, 1] for text in texts])
    rows = list(csv.reader(io.StringIO(written, newline=""), delimiter="\t"))
    assert rows[1:] == [["one\rtwo", "1"]] * 2


def test_a_stray_cell_costs_one_column():
    tracemalloc.start()
    data = read(TABLES / "stray_cell.xlsx")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(data.table.header) == 4 and len(data) == 3998 and peak < 20e6


def test_the_columns_that_are_read_and_those_that_are_not(caplog):
    read(TABLES / "subject_and_body.csv")
    assert caplog.messages[0].endswith(
        "4 rows, with 'body' as the text, 'category' as the label. Not read: 'id', 'subject'."
    )


def test_the_pattern_for_numbers_cannot_backtrack(labels):
    """Were it quadratic, this would take hours."""
    assert len(labels(f"{'1' * 10**6}x b")) == 2
    assert "'-1111" in tables.format_table(["a"], [[f"-{'1' * 10**6}x"]])


@pytest.mark.slow
def test_a_text_too_long_for_a_workbook_is_written_whole(trained, tmp_path):
    book = zipfile.ZipFile(io.BytesIO(workbooks.format_workbook([["text"], ["LONG"]])))
    with zipfile.ZipFile(tmp_path / "long.xlsx", "w") as long:
        for name in book.namelist():
            long.writestr(name, book.read(name).replace(b"LONG", b"river " * 7000 + b"end"))
    files = {"predict_file": tmp_path / "long.xlsx", "output_dir": tmp_path}
    printed = run("run_classifier", "--do_predict", init_checkpoint=trained("classifier"), **files)
    assert "written as CSV" in printed and not (tmp_path / "predictions.xlsx").exists()
    assert "river " * 7000 + "end," in (tmp_path / "predictions.csv").read_text()
    (tmp_path / "a.xlsx").write_bytes(workbooks.format_workbook([["text"], ["_x0041_\r"]]))
    assert read(tmp_path / "a.xlsx", split="test").table.rows == [["_x0041_\r"]]


def test_random_tables_give_exactly_their_rows_or_a_refusal(tmp_path):
    rng, outcomes = random.Random(0), []
    bits = [*"abc1", "text", "label", "question", "quality", "é", *' ,;|\t\n""']

    def cell():
        return "".join(rng.choices(bits, k=rng.choice([1, 1, 2, 5]))).strip() or "x"

    for _ in range(1500):
        header = rng.sample(["id", "label", "kind", "about"], rng.randint(0, 3))
        header.insert(column := rng.randint(0, len(header)), "text")
        rows = [[cell() for _ in header] for _ in range(rng.randint(1, 6))]
        rows = [row for row in rows if row != header or len(row) == 1] or [["x"] * len(header)]
        separator, text = rng.choice(",;|\t"), io.StringIO()
        is_raw = separator == "\t" and rng.random() < 0.5
        if is_raw:  # as most programs write a TSV. A cell that is wholly in quotes is a quoted one.
            rows = [[" ".join(c.split()) + "." * (c[0] == '"') for c in row] for row in rows]
            if "label" in header:  # new labels would make stray quotes look like real quoting
                for row in rows:
                    row[header.index("label")] = rng.choice("012")
            text.write("".join("\t".join(row) + "\n" for row in [header, *rows]))
        else:
            how = {
                "quoting": rng.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
                "delimiter": separator,
            }
            csv.writer(text, lineterminator=rng.choice(["\n", "\r\n"]), **how).writerows(
                [header, *rows]
            )
        path = tmp_path / ("a.tsv" if separator == "\t" else "a.csv")
        path.write_bytes(text.getvalue().encode())
        if rng.random() < 0.03:
            (book := openpyxl.Workbook()).active.append(header)
            [*map(book.active.append, rows)]
            book.save(path := tmp_path / "a.xlsx")
        try:
            data = labelled.read_labelled(str(path), labelled.Columns(), needs_labels=False)
        except DataError as error:
            assert "line" in str(error) and "--" in str(error), text.getvalue()
            outcomes.append(False)
        else:
            assert (data.table.header, data.table.rows) == (header, rows), text.getvalue()
            assert data.texts == [row[column] for row in rows]
            outcomes.append(True)
    assert np.mean(outcomes) > 0.95


def tagged(path):
    return conll.read(str(CASES / "conll" / path), needs_tags=True)


def entities_of(data):
    words = data.all("words")
    return [(" ".join(words[a:b]), kind) for a, b, kind in entities.in_file(data)]


def test_a_column_of_token_numbers(write):
    assert tagged("index_first.conll").sentences == tagged("index_first.clean.conll").sentences
    assert tagged(write("1 CD O\nman NN B-X\n\n1 CD O\n")).all("words") == ["1", "man", "1"]


def test_tags_and_words_as_other_tools_write_them(write):
    assert entities_of(tagged("middle_tags.bmes"))[:2] == [("王 小 明", "NAME"), ("北 京", "LOC")]
    assert entities_of(tagged("type_with_space.conll"))[:2] == [
        ("Anna Berg", "Full name"),
        ("Lima", "LOC"),
    ]
    data = tagged("blank_word.conll")
    assert [s.words for s in data.sentences] == [["北", "京", " ", "大"]] * 8
    assert entities_of(data) == [("北 京", "LOC")] * 8
    assert entities_of(tagged(write("in O\nNew York B-LOC\n. O\n"))) == [("New York", "LOC")]
    assert conll.read(str(write("Ann S-PER\n")), needs_tags=False).has_tags
    assert entities_of(tagged(write("Ann B-PER 0.9\nleft O 0.8\n"))) == [("Ann", "PER")]
    with pytest.raises(DataError, match="line 1: '0.9' is not a tag"):
        tagged(write("Ann 0.9\nleft 0.8\n"))


def test_scripts_without_spaces_are_split_as_their_training_data_was():
    def split(text, words):
        rules = entity_words.Rules(
            **json.loads(json.dumps(entity_words.Rules.learn(words)._asdict()))
        )
        return [
            word.decode() for word in entity_words.split(as_tensor([text]), rules).words.numpy()
        ]

    kana, thai = "マリアはローマにいます。", "ฉันอยู่ที่กรุงเทพ"
    assert split(kana, tagged("kana.train.conll").all("words")) == list(kana)
    assert split(f"{thai} 2026", thai) == [*thai, "2026"]
    assert split("ฉันอยู่", ["ฉั", "น", "อ", "ยู่"]) == ["ฉั", "น", "อ", "ยู่"]
    assert split("ฉัน อยู่", ["ฉัน", "อยู่"]) == ["ฉัน", "อยู่"]
    assert split("in 25 days", ["in", "5", "days"]) == ["in", "25", "days"]


@pytest.mark.real
def test_a_model_of_kana_finds_its_entities_in_raw_text(tmp_path):
    files = {
        "train_file": CASES / "conll/kana.train.conll",
        "eval_file": CASES / "conll/kana.dev.conll",
    }
    words = "--learning_rate=2e-3 --num_train_epochs=5 --adam_bias_correction"
    run("run_ner", words, init_checkpoint=released(TINY), output_dir=tmp_path, **files)
    assert read_json(tmp_path / "metrics.json")["f1"] == 1
    for source in (tmp_path, tmp_path / "saved_model"):
        answer = bertkit.load(source)("マリアはローマにいます。")
        assert [(e.type, e.start, e.end) for e in answer] == [("PER", 0, 3), ("LOC", 4, 7)]


def test_squad_in_chinese_and_without_ids():
    questions = squad.read(str(CASES / "squad/chinese.json"), needs_answers=True).questions
    answers = {question.id: "北京大学" for question in questions}
    assert squad_scores.score(questions, answers)["f1"] == 0
    assert squad_scores.character_f1(questions, answers) == pytest.approx(84.4, abs=0.05)
    questions = squad.read(str(CASES / "squad/no_ids.json"), needs_answers=True).questions
    assert [question.id for question in questions] == [str(n) for n in range(len(questions))]


def test_decomposed_text_gives_the_composed_tokens_in_every_script():
    composed, decomposed = (
        (CASES / f"text/{n}composed.txt").read_text("utf-8") for n in ("", "de")
    )
    every = [c for c in map(chr, range(0x20000)) if not unicodedata.is_normalized("NFD", c)]
    more = " ".join(c for c in every if unicodedata.is_normalized("NFC", c)) + " أَحْمَد إِلَى"
    more = unicodedata.normalize("NFC", more)
    tokenizer = Tokenizer(Vocabulary((*SPECIAL_TOKENS, *(composed + more).split()), False, False))
    assert tokenizer.tokenize(decomposed) == composed.split()
    assert tokenizer.tokenize(unicodedata.normalize("NFD", more)) == more.split()


def test_a_run_names_a_refused_row_before_it_starts(tmp_path):
    flags = {"init_checkpoint": PRETRAINED, "output_dir": tmp_path / "out"}
    assert "--literal_labels" in refusal(
        "run_classifier", train_file=TABLES / "joined_labels.csv", **flags
    )
    assert not (tmp_path / "out").exists()
