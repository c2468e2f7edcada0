"""Raw corpora: their formats, and the warnings when one is read as another."""

import gzip
import json
import random
import textwrap
import unicodedata

import pyarrow.parquet
import pytest
from helpers import DOCUMENTS, PRETRAINED, real_data, refusal, released, run

from bertkit import flags
from bertkit.__main__ import script
from bertkit.data import DataError
from bertkit.data.io import files
from bertkit.data.readers import corpus, corpus_checks, prose, tables
from bertkit.data.readers.corpus import Form
from bertkit.tasks.pretraining import corpora

VIETNAMESE = [
    "Ông sống ở TP. Hồ Chí Minh từ năm 1990.",
    "GS. TS. Nguyễn Văn An dạy toán ở đó.",
    "Trường có 1.234 sinh viên.",
    "Bạn có biết không?",
]
TEXTS = [VIETNAMESE * 3, *DOCUMENTS[:3]]


def read(folder, **form):
    source = corpus.Source(str(folder), files.find_files(str(folder)), Form(**form))
    corpus.require_usable([source])
    return list(source.documents())


def doubts(documents, input_format="sentences"):
    checks = (corpus_checks.markup_doubts, corpus_checks.layout_doubts)
    return " ".join(doubt for check in checks for doubt in check(documents, input_format))


def test_every_way_to_save_a_corpus_gives_the_same_documents(tmp_path):
    rng = random.Random(0)

    def as_prose(document):
        size, width = rng.randint(1, 6), rng.choice([30, 72, 120, 10**6])
        paragraphs = [" ".join(document[i : i + size]) for i in range(0, len(document), size)]
        wrapped = (textwrap.fill(text, width, break_on_hyphens=False) for text in paragraphs)
        return rng.choice(["\n", "\n\n", "\n \n\n"]).join(wrapped)

    for number in range(60):
        input_format = rng.choice(["sentences", "raw", "jsonl"])
        key, escaped = rng.choice(["text", "Text"]), rng.random() < 0.5
        contents = {
            "sentences": ["\n \n".join(map("\n".join, TEXTS))],
            "raw": [as_prose(document) for document in TEXTS],
            "jsonl": [
                "\n\n".join(
                    json.dumps({"id": 1, key: as_prose(d)}, ensure_ascii=escaped) for d in TEXTS
                )
            ],
        }[input_format]
        (folder := tmp_path / str(number) / "bài viết").mkdir(parents=True)
        for index, text in enumerate(contents):
            text = unicodedata.normalize(rng.choice(["NFC", "NFD"]), text)
            text = rng.choice(["", "\ufeff"]) + text.replace("\n", rng.choice(["\n", "\r\n"]))
            name = f"{index} đàn bầu" + rng.choice([".txt", ".TXT", "", ".gz"])
            pack = gzip.compress if name.endswith(".gz") else bytes
            (folder / name).write_bytes(pack(text.encode()))
        documents = read(rng.choice([folder.parent, folder / "*"]), input_format=input_format)
        assert [[unicodedata.normalize("NFC", s) for s in d] for d in documents] == TEXTS, contents


def test_wikipedias_headings_lists_and_tables_are_dropped_and_counted(tmp_path, caplog):
    caplog.set_level("INFO", "bertkit")
    others = [
        "== Lịch sử của thành phố qua các thời kỳ phong kiến. ==",
        "Lịch sử.",
        "* Một mục rất dài trong một danh sách của bài viết.",
        "| Hà Nội || 8.053.663 || thủ đô của nước Việt Nam.",
        "Trang chủ của Ủy ban nhân dân thành phố Hà Nội",
    ]
    articles = ["\n".join([*others, " ".join(VIETNAMESE)]), ""]
    (tmp_path / "wiki_00").write_text("".join(json.dumps({"text": a}) + "\n" for a in articles))
    assert read(tmp_path, input_format="jsonl", wikipedia=True) == [VIETNAMESE]
    assert "Dropped 5 lines" in caplog.text and "Skipped 1 documents" in caplog.text
    (kept,) = read(tmp_path, input_format="jsonl")
    assert " ".join(kept).split() == articles[0].split()


def test_long_paragraphs_lose_no_text(monkeypatch):
    monkeypatch.setattr(prose, "AT_ONCE", 100)
    assert list(prose.sentences(" ".join(VIETNAMESE * 20), "vi")) == VIETNAMESE * 20
    for text in ("word " * 99, "x" * 999 + " and more. Then", "TP. " * 99):
        assert " ".join(prose.sentences(text)).split() == text.split()


def test_a_corpus_that_looks_wrong_for_its_format_gets_a_warning_with_the_fix(tmp_path):
    sentences = [sentence for document in DOCUMENTS for sentence in document]
    assert doubts(DOCUMENTS) == ""
    assert "keep only those between documents" in doubts([[s] for s in sentences])
    assert "very long lines" in doubts([[" ".join(sentences)] * 2])
    assert "hard-wrapped" in doubts([textwrap.wrap(" ".join(sentences), 70)])
    assert "--input_format=jsonl" in doubts([['{"text": "a"}']], "raw")
    assert "--json" in doubts([['<doc id="4" title="a">', "A."]])
    (tmp_path / "lines.txt").write_text("\n\n".join(sentences), "utf-8")
    assert "Warning: Most documents have one sentence" in run(
        "create_pretraining_data",
        input_file=tmp_path / "lines.txt",
        init_checkpoint=PRETRAINED,
        output_file=tmp_path / "records",
    )


@pytest.mark.parametrize(
    ("content", "form", "message"),
    [
        ("Some prose.", "jsonl", "line 1: each line must be a JSON object.*--input_format=raw"),
        ('{"text": "a"}\n{"body": "b"}', "jsonl", "line 2: .* keys are 'body'.* --text_key"),
        ('{"text": ["a"]}', "jsonl", "line 1: the object has no text under 'text'"),
        ('{"text": "a", "b": ' + "[" * 200 + "]" * 200 + "}", "jsonl", "limit is 200 levels"),
        ('{"text": ' + "[" * 10**5, "jsonl", "limit is 200 levels"),
        ("\n \n", "raw", "is empty"),
        (
            "a" * 60 + "\n\n" + "a" * 60,
            "raw",
            "line 3: a document may have at most 100 .* a file of its",
        ),
        ('{"text": "' + "a" * 101 + '"}', "jsonl", "line 1: a document may have at most 100"),
        ("a\n" * 101, "sentences", "line 101: a document may have at most 100"),
    ],
    ids=range(9),
)
def test_bad_corpora(tmp_path, monkeypatch, content, form, message):
    monkeypatch.setattr(corpus, "MAX_DOCUMENT", 100)
    (tmp_path / "a").write_text(content)
    with pytest.raises(DataError, match=message):
        read(tmp_path, input_format=form)


@pytest.mark.real
def test_gutenbergs_books_become_records_once_the_latin_1_one_is_left_out(tmp_path):
    books = real_data("corpus/en/gutenberg")
    flags = {
        "init_checkpoint": released("google-bert/bert-base-uncased"),
        "output_file": tmp_path / "records",
        "input_format": "raw",
        "dupe_factor": 1,
    }
    message = refusal("create_pretraining_data", input_file=books, **flags)
    assert "chesterton-ball.txt, line " in message and "--encoding" in message
    others = [str(path) for path in books.glob("*.txt") if "ball" not in path.name]
    printed = run("create_pretraining_data", input_file=",".join(others), **flags)
    assert "from 8 documents" in printed and "Warning" not in printed
    assert "hard-wrapped" in doubts(read(books / "carroll-alice.txt"))
    assert "very long lines" in doubts(read(real_data("corpus/en/wiki.test.raw")))
    assert doubts(read(real_data("corpus/en/wikitext-sentences.txt"))) == ""


def test_a_table_gives_its_text_column(tmp_path, caplog):
    caplog.set_level("INFO", "bertkit")
    rows = "".join(f'{n},"{" ".join(document)}",news\n' for n, document in enumerate(TEXTS))
    (tmp_path / "a.csv").write_text(f"id,article,label\n{rows}", "utf-8")
    assert read(tmp_path, text_key="article") == TEXTS
    assert "Not read: 'id', 'label'" in caplog.text
    with pytest.raises(DataError, match="no text column.* --text_key"):
        read(tmp_path)
    (tmp_path / "a.csv").rename(tmp_path / "a.txt")
    assert read(tmp_path, text_key="article", input_format="table") == TEXTS
    with pytest.raises(DataError, match="--input_format=jsonl or table"):
        read(tmp_path, text_key="article")


def test_a_folder_gives_all_its_text_once_and_counts_the_rest(tmp_path, caplog):
    names = ["a.txt", "in [1]/b.txt", "in [1]/deep/c.txt"]
    for name in [*names, "in [1]/photo.JPG"]:
        files.write_text(str(tmp_path / name), name)
    (tmp_path / "in [1]" / "up").symlink_to(tmp_path)
    expected = [str(tmp_path / name) for name in names]
    assert files.find_files(f"{tmp_path}/**/*.txt") == expected and not caplog.messages
    assert files.find_files(f"{tmp_path},{tmp_path}/./a.txt", text_only=True) == expected
    assert "1 files that are not text" in caplog.text and "1 files are named twice" in caplog.text
    with pytest.raises(DataError, match="photo.JPG is not a text file"):
        read(tmp_path / "in [1]" / "photo.JPG")


def save_everywhere(folder, texts):
    """The same documents in each format. Gives each one's flags."""
    (folder / "raw").mkdir()
    for index, text in enumerate(texts):
        (folder / "raw" / f"{index}.txt").write_text(text, "utf-8")
    lines = [json.dumps({"id": 1, "text": text}) + "\n" for text in texts]
    (folder / "a.jsonl").write_text("".join(lines))
    (folder / "a.csv").write_text(tables.format_table(["id", "text"], enumerate(texts), ","))
    table = pyarrow.table({"id": range(len(texts)), "Text": texts})
    (folder / "dump").mkdir()
    pyarrow.parquet.write_table(table[:1], folder / "dump" / "0.parquet", compression="zstd")
    pyarrow.parquet.write_table(table[1:], folder / "dump" / "1.PARQUET", row_group_size=2)
    frames = (pyarrow.compress(line.encode(), "zstd", asbytes=True) for line in lines)
    (folder / "a.jsonl.zst").write_bytes(b"".join(frames))
    return ["raw", "a.jsonl", "a.csv", "dump", "a.jsonl.zst"]


def test_every_format_gives_the_same_records(tmp_path):
    texts = ["\n\n".join([" ".join(d[:2]), " ".join(d[2:])]) for d in TEXTS]
    flags = {"vocab_file": PRETRAINED / "vocab.txt", "input_format": "raw", "language": "vi"}
    records = set()
    for name in save_everywhere(tmp_path, texts):
        run(
            "create_pretraining_data",
            input_file=tmp_path / name,
            output_file=tmp_path / "r",
            **flags,
        )
        records.add((tmp_path / "r").read_bytes())
    assert len(records) == 1


def test_damaged_and_unusual_parquet_and_zst(tmp_path):
    save_everywhere(tmp_path, [" ".join(document) for document in DOCUMENTS])
    for name, cause in {"dump/1.PARQUET": "valid Parquet", "a.jsonl.zst": "valid zstd"}.items():
        (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:-20])
        with pytest.raises(DataError, match=f"{name} is not a {cause} file"):
            read(tmp_path / name)
    columns = {"id": [7, 8], "body": [["One.", "Two"], None], "bytes": [b"Three.", b"\xff"]}
    pyarrow.parquet.write_table(pyarrow.table(columns), path := tmp_path / "b.parquet")
    assert read(path, text_key="Body") == [["One.", "Two"]]
    for key, cause in {"id": "row 1: 'id' holds 7", "bytes": "row 2", "x": "'id', 'body'"}.items():
        with pytest.raises(DataError, match=cause):
            read(path, text_key=key)


def test_each_source_has_its_own_format_and_language(tmp_path):
    (tmp_path / "vi").write_text(json.dumps({"nội dung": " ".join(VIETNAMESE)}))
    (tmp_path / "de").write_text("Er kam am 3. Mai an.\nSie ging.")
    given = [f"--input_file={tmp_path}/vi,{tmp_path}/de", "--text_key=nội dung,text"]

    def documents(*words):
        options = flags.parse(script("create_vocab").Options, [*given, *words])
        return list(corpus.read_sources(corpora.find(options, options.input_file)))

    both = documents("--input_format=jsonl,raw", "--language=vi,de")
    assert both == [VIETNAMESE, ["Er kam am 3. Mai an.", "Sie ging."]]
    with pytest.raises(ValueError, match="--language has 3 values, but --input_file names 2"):
        documents("--language=vi,de,en")
