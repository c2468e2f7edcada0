"""Raw corpora: their formats, and the warnings when one is read as another."""

import gzip
import json
import random
import textwrap
import unicodedata

import pytest
from helpers import DOCUMENTS, PRETRAINED, real_data, refusal, released, run

from bertkit.data import DataError
from bertkit.data.io import files
from bertkit.data.readers import corpus, corpus_checks, prose
from bertkit.data.readers.corpus import Form

VIETNAMESE = [
    "Ông sống ở TP. Hồ Chí Minh từ năm 1990.",
    "GS. TS. Nguyễn Văn An dạy toán ở đó.",
    "Trường có 1.234 sinh viên.",
    "Bạn có biết không?",
]
TEXTS = [VIETNAMESE * 3, *DOCUMENTS[:3]]


def read(folder, **form):
    return list(corpus.read_documents(files.find_files(str(folder)), form=Form(**form)))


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
        found = read(rng.choice([folder.parent, folder / "*"]), input_format=input_format)
        assert [[unicodedata.normalize("NFC", s) for s in d] for d in found] == TEXTS, contents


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
    assert "Dropped 5 lines" in caplog.text and "Passed over 1 documents" in caplog.text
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
        ('{"text": ["a"]}', "jsonl", "line 1: it has no text under 'text'"),
        ('{"text": "a", "b": ' + "[" * 200 + "]" * 200 + "}", "jsonl", "limit is 200 levels"),
        ('{"text": ' + "[" * 10**5, "jsonl", "limit is 200 levels"),
        ("\n \n", "raw", "is empty"),
        ("a" * 60 + "\n\n" + "a" * 60, "raw", "line 3: a document may have 100 .* a file of its"),
        ('{"text": "' + "a" * 101 + '"}', "jsonl", "line 1: a document may have 100"),
        ("a\n" * 101, "sentences", "line 101: a document may have 100"),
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
