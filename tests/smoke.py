"""A short use of every dependency, for the oldest and the newest environment.

`make test` covers all of this in its own environment, so it does not collect this file.
"""

import openpyxl
import pyarrow
import pyarrow.parquet
import pytest
from helpers import DOCUMENTS, PRETRAINED, TOPICS, run

import bertkit
from bertkit.data.readers import prose


def test_tables_train_a_classifier_and_its_exports_agree_with_it(task_files, tmp_path):
    rows = [{"text": text, "label": label} for text, label in TOPICS]
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), tmp_path / "train.parquet")
    workbook = openpyxl.Workbook()
    for row in [("text", "label"), *TOPICS]:
        workbook.active.append(row)
    workbook.save(tmp_path / "test.xlsx")
    result = bertkit.train(
        "classifier",
        tmp_path / "train.parquet",
        dev=task_files / "topics.csv",
        test=tmp_path / "test.xlsx",
        init_checkpoint=PRETRAINED,
        num_train_epochs=2,
        output_dir=tmp_path / "run",
    )
    assert result.test_metrics["accuracy"] == result.metrics["accuracy"] > 0.5
    assert result.files["confusions.png"].startswith(b"\x89PNG")

    text = TOPICS[0][0]
    expected = bertkit.load(tmp_path / "run" / "saved_model")(text).probabilities
    for name in ("onnx", "litert"):
        flags = {"eval_file": task_files / "topics.csv", "output_dir": tmp_path / name}
        run("export", f"{tmp_path / 'run'} --int8 --min_agreement=0.9", format=name, **flags)
        assert bertkit.load(tmp_path / name)(text).probabilities == pytest.approx(expected, abs=0.1)


def test_prose_is_split_and_gives_a_vocabulary(tmp_path):
    assert [*prose.sentences(" ".join(DOCUMENTS[0]))] == DOCUMENTS[0]
    (corpus := tmp_path / "prose.txt").write_text("\n\n".join(map(" ".join, DOCUMENTS)), "utf-8")
    run("create_vocab", vocab_size=200, input_file=corpus, output_file=tmp_path / "vocab.txt")
    assert "the" in (tmp_path / "vocab.txt").read_text("utf-8").split()
