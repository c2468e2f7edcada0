"""`bertkit predict --output_file`, and the same from the runtime's command."""

import csv
import json
import sys

import pandas as pd
import pytest
from helpers import TOPICS, refusal, run

import bertkit
from bertkit.runtime import __main__ as runtime_command
from bertkit.runtime import bulk

TEXTS = [text for text, _ in TOPICS]
ROWS = [{"id": f"{n:03}", "text": text, "label": "x"} for n, text in enumerate(TEXTS)]


def read(path):
    with path.open(encoding="utf-8", newline="") as file:
        return [*map(json.loads, file)] if path.suffix == ".jsonl" else [*csv.DictReader(file)]


@pytest.fixture
def score(random_export, tmp_path):
    def scored(content, name="in.csv", output="out.csv", model="topics", command=run, **flags):
        if content is not None:
            (tmp_path / name).write_bytes(
                content if isinstance(content, bytes) else content.encode()
            )
        files = {"input_file": tmp_path / name, "output_file": tmp_path / output}
        printed = command("predict", str(random_export(model)), **files, **flags)
        return read(tmp_path / output) if command is run else printed

    return scored


def test_every_kind_of_table_keeps_its_columns(score, random_export, tmp_path):
    frame, results = pd.DataFrame(ROWS), bertkit.load(random_export("topics"))(TEXTS)
    frame.to_parquet(tmp_path / "a.parquet")
    frame.to_excel(tmp_path / "a.xlsx", index=False, startrow=2)
    files = {
        "a.csv": frame.to_csv(index=False),
        "b.CSV": "\ufeffReviews;;\r\n;;\r\n" + frame.to_csv(index=False, sep=";"),
        "a.tsv": frame.to_csv(index=False, sep="\t"),
        "a.jsonl": frame.to_json(orient="records", lines=True),
        **dict.fromkeys(["a.parquet", "a.xlsx"]),
    }
    for name, content in files.items():
        rows = score(content, name, f"{name}.jsonl")
        assert [{key: row[key] for key in ROWS[0]} for row in rows] == ROWS
        assert [row["predicted_label"] for row in rows] == [result.label for result in results]
        assert [row["probability"] for row in rows] == [result.probability for result in results]
    assert [row["text"] for row in score("\n".join(TEXTS), "a.txt")] == TEXTS
    assert {path.suffix for path in tmp_path.iterdir()}.isdisjoint(
        {".partial", ".progress", ".lock"}
    )


def test_a_bad_row_is_reported_in_its_place(score):
    content = b"id,text\n1,\n2,=river()\n3,caf\xe9\n4,a,b\n5," + b"a" * 2_000_001 + b"\n6,sea\n"
    rows = score(content)
    causes = ["empty", "", "--encoding", "more cells", "2,000,000 bytes", ""]
    assert all(cause in row["error"] for cause, row in zip(causes, rows, strict=True))
    assert [bool(row["label"]) for row in rows] == [not cause for cause in causes]
    assert rows[1]["text"] == "'=river()"
    rows = score('{"text": "a"}\n{"text": null}\n{oops\n{"text": "b"}', "in.jsonl", "out.jsonl")
    assert ["error" in row for row in rows] == [False, True, True, False]


def test_other_tasks_and_the_runtimes_command(score, random_export, tmp_path, monkeypatch):
    (row,) = score(f'text\n"{TEXTS[0]}"', model="tags")
    entities = bertkit.load(random_export("tags"))(TEXTS[0])
    assert [one["text"] for one in json.loads(row["prediction"])] == [e.text for e in entities]
    (tmp_path / "in.tsv").write_text('title\tnote\n"a river\tb\n')
    words = f"--input_file={tmp_path}/in.tsv --output_file={tmp_path}/out.jsonl --quotes=false"
    arguments = [str(random_export("vectors")), *words.split(), "--text_column=title"]
    monkeypatch.setattr(sys, "argv", ["bertkit-runtime", *arguments])
    runtime_command.main()
    expected = bertkit.load(random_export("vectors")).encode('"a river')
    assert read(tmp_path / "out.jsonl")[0]["vector"] == expected.tolist()


def test_an_interrupted_job_gives_the_same_file(score, tmp_path, monkeypatch):
    monkeypatch.setattr(bulk, "CHUNK_ROWS", 4)
    score(pd.DataFrame(ROWS * 3).to_csv(index=False), output="whole.csv")
    save, saved = bulk._save, []

    def die_before_every_third_save(progress, path):
        saved.append(progress.rows)
        save(progress, path) if len(saved) % 3 else 1 / 0

    with monkeypatch.context() as patch:
        patch.setattr(bulk, "_save", die_before_every_third_save)
        for _ in range(3):
            with pytest.raises(ZeroDivisionError):
                score(None)
    assert saved[::3] == [0, 4, 8] and not (tmp_path / "out.csv").exists()
    assert "another input, model" in score(None, model="tags", command=refusal)
    score(None)
    assert (tmp_path / "out.csv").read_bytes() == (tmp_path / "whole.csv").read_bytes()
    assert "already exists" in score(None, command=refusal)


@pytest.mark.parametrize(
    "content, flags, cause",
    [
        ("id,words of it\n1,a", {}, "no column 'text'"),
        ("id,text\n1,a", {"text_column": "body"}, "no column 'body'"),
        ('id,text\n1,a\n2,"b\n3,c', {}, "line 3: a quoted cell"),
        ("text,a,a\nb,1,2", {}, "two columns"),
        ('id\ttext\n1\t"a\n2\t5"', {}, "several rows"),
        ("id,text\n", {}, "no rows"),
        ("id,text\n1,\n", {}, "No row"),
        ("id,text\n1,a", {"output": "out.xlsx"}, ".jsonl"),
    ],
)
def test_what_is_refused_before_the_job(score, content, flags, cause, tmp_path):
    assert cause in score(content, command=refusal, **flags)
    assert [path.name for path in tmp_path.iterdir()] == ["in.csv"]


@pytest.mark.parametrize(
    "name, content, texts",
    [
        ("a.csv", ",kind,text\n0,mail,a\n1,comment,b\n2,mail,c", "abc"),
        ("a.tsv", "id\ttext\n1\tb, message, c\n2\ta", ["b, message, c", "a"]),
        ("a.csv", "text\na\ngood, comment\nb", ["a", "good, comment", "b"]),
        ("a.csv", "Review\nid,text\n1,a\n2,b", "ab"),
        ("a.csv", 'text\na\n""\nb', ["a", None, "b"]),
        ("a.txt", 'a ||| b\nc\n{"id": 7, "text": "d"}', [None, "c", "d"]),
    ],
)
def test_no_row_is_taken_for_the_header_or_spoils_the_others(score, name, content, texts):
    assert [None if row["error"] else row["text"] for row in score(content, name)] == [*texts]
