import pyarrow.parquet
import pytest
from helpers import DOCUMENTS, ORIGINAL, PRETRAINED, run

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
