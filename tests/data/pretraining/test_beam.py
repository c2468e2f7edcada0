import pytest
from helpers import ORIGINAL, PRETRAINED, run

from bertkit.data.pretraining import record_making


def test_beam_writes_the_same_records(tmp_path, monkeypatch):
    pytest.importorskip("apache_beam", reason="`make test-more` runs this where Beam is installed")
    monkeypatch.setattr(record_making, "PIECE_CHARACTERS", 600)
    monkeypatch.setattr(record_making, "SHARD_TOKENS", 1500)
    flags = {"input_file": ORIGINAL / "corpus.txt", "vocab_file": PRETRAINED / "vocab.txt"}
    # This runner works in one process. Beam's default one downloads a program.
    for name, how in {
        "beam": "--beam_options=--runner=FnApiRunner",
        "own": "--num_workers=1",
    }.items():
        run("create_pretraining_data", how, output_file=tmp_path / name / "records", **flags)
    beam, own = (
        {p.name: p.read_bytes() for p in (tmp_path / n).iterdir()} for n in ("beam", "own")
    )
    assert beam == own
