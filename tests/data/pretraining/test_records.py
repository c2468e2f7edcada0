import collections
import dataclasses
import random

import numpy as np
import pytest
import tensorflow as tf
from helpers import ORIGINAL, PRETRAINED, read_json, real_data, refusal, released, run

from bertkit.cli import workers
from bertkit.data import DataError, Vocabulary
from bertkit.data.io import tfrecords
from bertkit.data.pretraining import masked_lm, record_making, shards
from bertkit.data.pretraining.record_opening import open_records
from bertkit.data.tokenization.vocabulary import SPECIAL_TOKENS
from bertkit.training import Arrays, Records, batches, record_streams

# Word k of document d is the token "w{100 d + k}", so each token tells where it came from.
NUMBERED = Vocabulary((*SPECIAL_TOKENS, "##x", *(f"w{n}" for n in range(4000))), False, False)
DOCUMENTS = [
    [" ".join(f"w{100 * d + 5 * s + k}" for k in range(5)) for s in range(12)] for d in range(40)
]
RECIPE = shards.Recipe(NUMBERED, max_seq_length=32, max_predictions_per_seq=5, dupe_factor=4)
CORPUS = {"input_file": ORIGINAL / "corpus.txt", "vocab_file": PRETRAINED / "vocab.txt"}


def features(name):
    opened = open_records(str(name))
    batch = next(iter(Records(opened.files, opened.shapes).in_order(10**6)))
    return {name: value.numpy() for name, value in batch.items()}


def spans(name):
    """Each record's A and B as word numbers, unmasked, and its label."""
    f = features(name)
    for ids, positions, answers, label in zip(
        f["input_ids"],
        f["masked_lm_positions"],
        f["masked_lm_ids"],
        f["next_sentence_labels"],
        strict=True,
    ):
        ids[positions[positions > 0]] = answers[positions > 0]
        middle, end = np.flatnonzero(ids == 3)
        yield ids[1:middle] - 6, ids[middle + 1 : end] - 6, label


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.fixture
def small_shards(monkeypatch):
    monkeypatch.setattr(record_making, "PIECE_CHARACTERS", 3000)
    monkeypatch.setattr(record_making, "SHARD_TOKENS", 700)
    monkeypatch.setattr(shards, "BUNDLE_TOKENS", 100)


def test_our_shuffle_draws_as_pythons_does():
    ours, pythons = random.Random(0), random.Random(0)
    for count in (0, 1, 2, 63, 64, 65, 509):
        shuffled, expected = list(range(count)), list(range(count))
        masked_lm.shuffle(shuffled, ours)
        pythons.shuffle(expected)
        assert shuffled == expected and ours.getstate() == pythons.getstate()


def test_the_same_seed_gives_the_same_bytes(tmp_path):
    for name, seed in (("a", 1), ("b", 1), ("c", 2)):
        printed = run(
            "create_pretraining_data", output_file=tmp_path / name / "records", seed=seed, **CORPUS
        )
    assert contents(tmp_path / "a") == contents(tmp_path / "b") != contents(tmp_path / "c")
    assert "from 6 documents of 42 sentences" in printed
    assert "Input:  [CLS] " in printed


def test_sharded_pairs_follow_the_paper_and_held_out_documents_are_apart(tmp_path, small_shards):
    name = str(tmp_path / "all.tfrecord")
    counts = record_making.make_records(DOCUMENTS, name, RECIPE, holdout_fraction=0.1)
    assert len(list(tmp_path.glob("all.tfrecord-000??-of-00016"))) == 16
    examples, held = list(spans(name)), list(spans(tmp_path / "all.holdout.tfrecord"))
    assert len(examples) == counts[name]["records"]
    for a, b, is_random in examples:
        assert (np.diff(a) == 1).all() and (np.diff(b) == 1).all()
        assert (a[0] // 100 != b[0] // 100) if is_random else (0 < b[0] - a[-1] < 10)
    used, unused = ({n // 100 for a, b, _ in group for n in (*a, *b)} for group in (examples, held))
    assert (len(used), len(unused), used & unused) == (36, 4, set())
    # Random Bs come from all over the corpus, not from the neighbourhood of A.
    assert np.mean([abs(a[0] - b[0]) / 100 for a, b, is_random in examples if is_random]) > 11


def test_whole_words_are_masked_together(tmp_path):
    documents = [
        [" ".join(f"{word}xx" if i % 2 else word for i, word in enumerate(s.split())) for s in d]
        for d in DOCUMENTS
    ]

    def broken_words(whole):
        recipe = dataclasses.replace(RECIPE, do_whole_word_mask=whole, dupe_factor=1)
        record_making.make_records(documents, str(tmp_path / "r"), recipe)
        f = features(tmp_path / "r")
        rows = zip(
            f["masked_lm_positions"], f["masked_lm_ids"], f["segment_ids"].argmax(1), strict=True
        )
        return sum(
            i == 5 and p not in (1, b) and p - 1 not in ps
            for ps, ids, b in rows
            for p, i in zip(ps, ids, strict=True)
        )

    assert broken_words(True) == 0 < broken_words(False)


@pytest.mark.slow
def test_the_records_depend_on_neither_workers_nor_interruptions(tmp_path, monkeypatch):
    monkeypatch.setattr(record_making, "PIECE_CHARACTERS", 600)
    monkeypatch.setattr(record_making, "SHARD_TOKENS", 700)

    def make(folder, mapper):
        record_making.make_records(DOCUMENTS, str(tmp_path / folder / "r"), RECIPE, mapper=mapper)
        return contents(tmp_path / folder)

    def dying(function, items, label):
        for item in items if label == "Tokenizing" else random.Random(0).sample(items, 9):
            function(item)
        if label != "Tokenizing":
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        make("killed", dying)
    for name in ("r", "r*", ""):
        with pytest.raises(DataError, match="r is unfinished"):
            open_records(str(tmp_path / "killed" / name))
    done = {
        path.stat().st_ino for path in (tmp_path / "killed" / "r.unfinished").glob("shard-*[0-9]")
    }

    expected = make("alone", record_making.one_by_one)
    assert make("killed", record_making.one_by_one) == expected
    assert len(done) == 9 and done <= {
        path.stat().st_ino for path in (tmp_path / "killed").iterdir()
    }
    assert make("two", workers.on_cores(2)) == expected


def test_the_output_name_is_always_an_input_name(tmp_path):
    names = f"{tmp_path}/a,{tmp_path}/b"
    run("create_pretraining_data", output_file=names, **CORPUS)
    first, second = open_records(names).files
    assert 0 <= first.count - second.count <= 1
    assert (
        open_records(f"{tmp_path}/*").files == open_records(str(tmp_path)).files == [first, second]
    )


def test_damaged_records(tmp_path):
    path, whole = tmp_path / "r", (ORIGINAL / "examples.tfrecord").read_bytes()
    for content, message in [
        (b"", "is empty"),
        (b"Some text.\n" * 9, "not a TFRecord file"),
        (whole[:-9], "is damaged"),
        (whole[:3000] + b"x" + whole[3001:], "is damaged"),
    ]:
        path.write_bytes(content)
        with pytest.raises(DataError, match=message):
            open_records(str(path))

    sound = features(ORIGINAL / "examples.tfrecord")
    sound["masked_lm_positions"][2, 0] = 48
    tfrecords.write(str(path), tfrecords.serialize(sound))
    with pytest.raises(DataError, match="record 3: .* a prediction on padding"):
        open_records(str(path))

    record_making.make_records(DOCUMENTS, str(path), RECIPE)
    with pytest.raises(DataError, match="not of length 48"):
        open_records(f"{ORIGINAL / 'examples.tfrecord'},{path}")
    with tf.io.TFRecordWriter(str(tmp_path / "cut")) as writer:
        writer.write(next(tfrecords.read(str(path))))
    (tmp_path / "cut").replace(path)
    with pytest.raises(DataError, match="its manifest says"):
        open_records(str(path))


def test_bad_corpora(tmp_path):
    (tmp_path / "empty.txt").write_text("\n \n")
    (tmp_path / "latin.txt").write_bytes("One.\nTwo.\nCafé.\n".encode("latin-1"))
    flags = CORPUS | {"output_file": tmp_path / "out" / "r"}
    for name, message in [
        ("empty.txt", "empty.txt is empty"),
        ("none*", "matches no file"),
        ("latin.txt", "latin.txt, line 3: this is not UTF-8"),
    ]:
        assert message in refusal(
            "create_pretraining_data", **flags | {"input_file": tmp_path / name}
        )
    assert "No document was held out" in refusal(
        "create_pretraining_data", holdout_fraction=0.001, **flags
    )
    assert not list((tmp_path / "out").iterdir())
    assert "comes from one document" in run(
        "create_pretraining_data",
        encoding="latin-1",
        **flags | {"input_file": tmp_path / "latin.txt"},
    )


@pytest.mark.parametrize("kind", ["arrays", "records", "many records", "streams"])
def test_shuffled_epochs_are_one_stream_that_can_be_entered_anywhere(kind, tmp_path, monkeypatch):
    numbers = {"input_ids": np.arange(103, dtype="int32")[:, None]}
    if kind in ("many records", "streams"):
        monkeypatch.setattr(record_streams, "BUFFER_BYTES", 150)
        monkeypatch.setattr(record_streams, "STRETCH_BYTES", 400)
        for module in (tfrecords, batches):
            monkeypatch.setattr(module, "BLOCK", 4)
        monkeypatch.setattr(batches, "WINDOW", 10)
    files = tfrecords.write_in_turn(
        [str(tmp_path / name) for name in "abc"], tfrecords.serialize(numbers)
    )
    examples = (
        Arrays(numbers)
        if kind == "arrays"
        else Records(files, {"input_ids": (1,)}, None, kind == "streams")
    )

    def stream(steps, skip=0, seed=1):
        return [
            n
            for batch in examples.shuffled(10, seed, skip).take(steps)
            for n in batch["input_ids"][:, 0].numpy().tolist()
        ]

    whole = stream(31)
    first, second = whole[:103], whole[103:206]
    assert sorted(first) == sorted(second) == list(range(103))
    assert first != second and stream(5, seed=2) != first[:50]
    assert abs(np.corrcoef(first, range(103))[0, 1]) < 0.45
    for step in (4, 10, 17, 21):
        assert stream(10, skip=10 * step) == whole[10 * step :][:100]
    far = stream(103, skip=103 * 10**9)  # which only arithmetic can reach
    assert collections.Counter(far) == dict.fromkeys(range(103), 10)


def test_streams_open_a_file_for_each_stretch_and_not_for_each_block(tmp_path, monkeypatch):
    opened, read_from = [], tfrecords.read_from

    def counting(path, offset):
        note = tf.numpy_function(lambda offset: opened.append(offset) or offset, [offset], tf.int64)
        return read_from(path, tf.ensure_shape(note, []))

    monkeypatch.setattr(tfrecords, "read_from", counting)
    monkeypatch.setattr(tfrecords, "BLOCK", 4)
    numbers = tfrecords.serialize({"input_ids": np.arange(400)[:, None]})
    files = tfrecords.write_in_turn([str(tmp_path / name) for name in "ab"], numbers)
    windows, _ = record_streams.windows(files, 40, lambda count, _: tf.range(count), 0)
    assert sorted(np.concatenate([*windows.take(10).as_numpy_iterator()])) == sorted(numbers)
    assert opened == [0, 0]


@pytest.mark.slow
def test_a_new_run_on_many_remote_records_takes_streams_and_a_begun_one_keeps_its_order(
    tmp_path, monkeypatch
):
    monkeypatch.setattr(batches, "WINDOW", 1)
    for name in "ab":
        tf.io.gfile.copy(str(ORIGINAL / "examples.tfrecord"), f"ram://{tmp_path.name}/{name}")
    flags = {
        "input_file": f"ram://{tmp_path.name}/a,ram://{tmp_path.name}/b",
        "init_checkpoint": PRETRAINED,
    }
    words = "--do_train --do_export=false --num_train_steps=2 --num_warmup_steps=1"
    for given, order in [("", "streams"), ("--record_order=blocks", None)]:
        flags["output_dir"] = folder = tmp_path / str(order)
        run("run_pretraining", words, given, **flags)
        assert "has finished" in run("run_pretraining", words, **flags)
        assert read_json(folder / "run.json")["options"]["record_order"] == order


@pytest.mark.real
def test_wikitext_gives_googles_records(tmp_path):
    printed = run(
        "create_pretraining_data",
        input_file=real_data("corpus/en/wikitext-sentences.txt"),
        vocab_file=released("google-bert/bert-base-uncased").folder / "vocab.txt",
        output_file=tmp_path / "records",
    )
    assert "Wrote 51,932 records" in printed
    assert "Mean length 120.1, 84.1% full, 52.8% with a random next sentence" in printed
    assert (
        "14.9% of the tokens are to be predicted: 80.0% of those are [MASK], 10.0% unchanged"
        in printed
    )
