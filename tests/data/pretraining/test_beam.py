import pyarrow.parquet
import pytest
from helpers import DOCUMENTS, ORIGINAL, PRETRAINED, ROOT, TOPICS, run

from bertkit.data.pretraining import record_making


def test_beam_writes_the_same_records(tmp_path, monkeypatch):
    beam = pytest.importorskip(
        "apache_beam", reason="`make test-more` runs this where Beam is installed"
    )
    monkeypatch.setattr(record_making, "PIECE_CHARACTERS", 600)
    monkeypatch.setattr(record_making, "SHARD_TOKENS", 1500)
    texts, names = [" ".join(document) for document in DOCUMENTS], [ORIGINAL / "corpus.txt"]
    names += [tmp_path / "a.parquet", tmp_path / "a.txt.zst"]
    pyarrow.parquet.write_table(pyarrow.table({"text": texts}), names[1])
    names[2].write_bytes(pyarrow.compress(names[0].read_bytes(), "zstd", asbytes=True))
    flags = {"input_file": ",".join(map(str, names)), "vocab_file": PRETRAINED / "vocab.txt"}
    create, created = beam.Create, []
    monkeypatch.setattr(beam, "Create", lambda items: created.append(items) or create(items))
    # This runner works in one process. Beam's default one downloads a program.
    for name, how in {
        "beam": "--beam_options=--runner=FnApiRunner",
        "own": "--num_workers=1",
    }.items():
        output = tmp_path / name / "records"
        printed = run("create_pretraining_data", how, output_file=output, **flags)
        assert f"Dropped {len(DOCUMENTS)} documents" in printed
    assert [len(items) for items in created] == [1, 1]  # a path, however large the plan
    beam, own = (
        {p.name: p.read_bytes() for p in (tmp_path / n).iterdir()} for n in ("beam", "own")
    )
    assert beam == own


def test_the_manuals_pipeline_scores_texts(tmp_path, monkeypatch, request):
    pytest.importorskip("apache_beam", reason="`make test-more` runs this where Beam is installed")
    folder, texts = request.getfixturevalue("trained")("classifier"), DOCUMENTS[0] + DOCUMENTS[1]
    monkeypatch.chdir(tmp_path)
    run("export", str(folder), format="onnx", output_dir="sst-2-onnx")
    (tmp_path / "news.txt").write_text("\n".join(texts), "utf-8")
    page = (ROOT / "docs" / "serving.md").read_text("utf-8")
    exec(page[page.index("import apache_beam") :].partition("```")[0], {"__name__": "__main__"})
    lines = [
        line for path in tmp_path.glob("scored*") for line in path.read_text("utf-8").splitlines()
    ]
    assert sorted(lines) == sorted(f"{label}\t{text}" for text, label in TOPICS if text in texts)
