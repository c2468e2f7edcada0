"""Repeated documents and paragraphs are learned once."""

import json
import random
import subprocess
import sys

import pytest
from helpers import DOCUMENTS, PRETRAINED, ROOT, refusal, run

from bertkit.data.readers.repeats import Deduplicator

FOOTER = "Sign up for the letter of the river. It is sent every morning."
TEXTS = [" ".join(document) for document in DOCUMENTS]
VOCABULARY = {"vocab_file": PRETRAINED / "vocab.txt", "num_workers": 1}


def jsonl(path, texts):
    path.write_text("".join(json.dumps({"text": text}) + "\n" for text in texts))
    return path


def records(path, *words):
    output = path.parent / "records"
    flags = VOCABULARY | {"input_file": path, "output_file": output, "dupe_factor": 1}
    return run("create_pretraining_data", *words, **flags), output.read_bytes()


def test_the_first_copy_stays_and_so_does_a_short_paragraph():
    once, first = Deduplicator(), [TEXTS[0], "Yes.", FOOTER, "Yes."]
    assert once(first) == first
    assert once([FOOTER.upper(), TEXTS[1], "Yes.", TEXTS[1]]) == [TEXTS[1], "Yes."]
    assert once(first) == [] and once(["Yes."]) == ["Yes."] and once([" yes."]) == []
    assert (once.counts["documents"], once.counts["paragraphs"]) == (2, 2)


def test_it_drops_what_a_set_would():
    once, met, rng = Deduplicator(), set(), random.Random(0)
    for number in range(3000):
        paragraphs = [f"{FOOTER} {own}" for own in rng.sample(range(9000), 3)]
        new = [own for own in paragraphs if own not in met]
        assert once([str(number), *paragraphs]) == [str(number), *new]
        met.update(new)


IN_BOUNDED_MEMORY = """
import resource, runpy, sys

once = runpy.run_path(sys.argv[1])["Deduplicator"]()
for number in range(500_000):
    once._met.execute("INSERT INTO met VALUES (?)", [number * 2654435761 % 2**40 << 20])
    if number in (200_000, 499_999):
        print(int(open("/proc/self/statm").read().split()[1]) * resource.getpagesize())
"""


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_its_memory_does_not_grow():
    command = [sys.executable, "-c", IN_BOUNDED_MEMORY, ROOT / "data/readers/repeats.py"]
    before, after = map(int, subprocess.check_output(command).split())
    assert after - before < 500_000  # of the 5 MB that those digests take


def test_a_corpus_with_repeats_gives_the_clean_ones_records(tmp_path):
    signed = [f"{text}\n\n{FOOTER}" for text in TEXTS]
    printed, clean = records(jsonl(tmp_path / "clean.jsonl", [signed[0], *TEXTS[1:]]))
    assert "Dropped" not in printed
    printed, found = records(path := jsonl(tmp_path / "a.jsonl", signed + signed[:2]))
    assert f"Dropped 2 documents and {len(TEXTS) - 1} paragraphs that repeat" in printed
    assert found == clean
    printed, found = records(path, "--keep_repeats")
    assert f"from {len(TEXTS) + 2} documents" in printed and len(found) > len(clean)


@pytest.mark.parametrize(
    ("flag", "copies"), [("", 2), ("--keep_repeats=false", 1), ("--dynamic_masking", 1)]
)
def test_googles_command_keeps_them(flag, copies, tmp_path):
    (path := tmp_path / "a.txt").write_text("\n\n".join(map("\n".join, DOCUMENTS * 2)))
    assert f"from {copies * len(DOCUMENTS)} documents" in records(path, flag)[0]


@pytest.mark.slow
def test_a_run_drops_what_an_earlier_source_has_unless_they_have_weights(tmp_path):
    first, second = jsonl(tmp_path / "a.jsonl", TEXTS[:3]), jsonl(tmp_path / "b.jsonl", TEXTS[1:])
    how = {"input_file": f"{first},{second}", "init_checkpoint": PRETRAINED, "num_workers": 1}
    how |= {"num_train_steps": 1, "holdout_fraction": 0, "output_dir": tmp_path / "run"}
    words = "--do_train --do_export=false --max_seq_length=32"
    assert "Dropped 2 documents and 0" in run("run_pretraining", words, **how)
    # Only the second source's records are made again, and they come out the same.
    (_, later) = sorted(tmp_path.glob("run/records/*.tfrecord"), key=lambda p: p.stat().st_mtime)
    later.unlink()
    assert "has finished" in run("run_pretraining", words, **how)
    printed = run("run_pretraining", words, "--input_weights=1,1 --overwrite", **how)
    assert "Dropped" not in printed
    how["input_file"] = f"{first},{jsonl(second, TEXTS[:3])}"
    assert "only repeats another" in refusal("run_pretraining", words, "--overwrite", **how)
