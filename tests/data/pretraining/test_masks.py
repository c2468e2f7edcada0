"""Masks that are drawn while training, packed rows, mixed sources and held-out documents."""

import functools
import random

import numpy as np
import pytest
import tensorflow as tf
from helpers import ORIGINAL, PRETRAINED, refusal, run

from bertkit.data import Vocabulary
from bertkit.data.pretraining import dynamic_masking, holding_out, record_making
from bertkit.data.pretraining.dynamic_masking import Masking, draw_masks, unmasked
from bertkit.data.pretraining.record_opening import open_records
from bertkit.data.pretraining.shards import Recipe
from bertkit.data.tokenization.vocabulary import SPECIAL_TOKENS
from bertkit.training import Arrays, Records, batches

PAD, UNK, CLS, SEP, MASK, PIECE = range(6)
NUMBERED = Vocabulary((*SPECIAL_TOKENS, "##x", *(f"w{n}" for n in range(2000))), False, False)


def rows(count, length=128):
    rng = np.random.default_rng(0)
    ids = rng.integers(6, len(NUMBERED), (count, length), np.int32)
    ids = np.where(rng.random(ids.shape) < 0.3, PIECE, np.where(ids % 50, ids, UNK))
    ends = rng.integers(length // 2, length, (count, 1))
    ids[:, 0], ids[:, length // 4] = CLS, SEP
    np.put_along_axis(ids, ends, SEP, 1)
    mask = (np.arange(length) <= ends).astype(np.int32)
    return {"input_ids": (ids * mask).astype(np.int32), "input_mask": mask}


def drawn(batch, **masking):
    found = draw_masks(batch, tf.constant([1, 2]), Masking(**masking), NUMBERED)
    return {name: np.asarray(value) for name, value in found.items()}


def everything(name):
    opened = open_records(str(name))
    return next(Records(opened.files, opened.shapes).in_order(10**6).as_numpy_iterator())


@pytest.mark.parametrize("whole_words", [False, True])
def test_drawn_masks_have_the_papers_shares_and_spare_special_tokens(whole_words):
    batch = rows(4000)
    found = drawn(batch, do_whole_word_mask=whole_words)
    used = found["masked_lm_weights"] > 0
    shown = np.take_along_axis(found["input_ids"], found["masked_lm_positions"], 1)[used]
    answers = found["masked_lm_ids"][used]
    np.testing.assert_equal(used.sum(1), np.round(batch["input_mask"].sum(1) * 0.15))
    assert np.mean(shown == MASK) == pytest.approx(0.8, abs=0.007)
    assert np.mean(shown == answers) == pytest.approx(0.1, abs=0.005)
    assert answers.min() >= PIECE and shown.min() >= MASK
    np.testing.assert_equal(unmasked(found).numpy(), batch["input_ids"])

    chosen = np.zeros_like(batch["input_mask"], bool)
    chosen[np.nonzero(used)[0], found["masked_lm_positions"][used]] = True
    joins = (batch["input_ids"][:, 1:] == PIECE) & (batch["input_ids"][:, :-1] >= PIECE)
    assert (chosen[:, 1:] == chosen[:, :-1])[joins].all() == whole_words
    by_place = np.delete(chosen[:, :64].mean(0), [0, 32])
    assert by_place.min() > 0.12 and by_place.max() < 0.18


def test_words_are_chosen_as_googles_loop_chooses_them():
    rng = np.random.default_rng(1)
    starts, order = rng.random((200, 16)) < 0.5, rng.random((200, 16), np.float32)
    starts[:, 0], quotas = True, rng.integers(1, 9, 200, np.int32)
    found = dynamic_masking._choose(tf.ones((200, 16), tf.bool), starts, order, quotas).numpy()
    for row, quota in enumerate(quotas):
        words, chosen = np.cumsum(starts[row]) % 16, []
        for word in sorted(set(words), key=np.argsort(order[row]).__getitem__):
            places = np.flatnonzero(words == word).tolist()
            chosen += places if len(chosen) + len(places) <= quota else []
        assert sorted(chosen) == np.flatnonzero(found[row]).tolist()


def test_other_rates_and_rows_with_nothing_to_mask():
    found = drawn(
        rows(50), masked_lm_prob=0.4, max_predictions_per_seq=30, mask_rate=1, keep_rate=0
    )
    assert found["masked_lm_weights"].sum(1).max() == 30
    assert (found["input_ids"] == MASK).sum() == found["masked_lm_weights"].sum()
    bare = {
        "input_ids": np.int32([[CLS, UNK, SEP, 0, 0]]),
        "input_mask": np.int32([[1, 1, 1, 0, 0]]),
    }
    assert drawn(bare)["masked_lm_weights"].tolist() == [[0] * 20]


def test_masks_depend_on_the_seed_and_the_step_and_scoring_has_fixed_ones():
    draw = functools.partial(draw_masks, masking=Masking(), vocabulary=NUMBERED)

    def positions(dataset, count):
        return [batch["masked_lm_positions"] for batch in dataset.take(count).as_numpy_iterator()]

    one = batches.Redrawn(Arrays(rows(1)), draw)  # so that every step is a pass
    passes = positions(one.shuffled(1, 7, 0), 4)
    assert len({drawn.tobytes() for drawn in passes + positions(one.shuffled(1, 8, 0), 4)}) == 8
    np.testing.assert_equal(positions(one.shuffled(1, 7, 2), 2), passes[2:])

    many, few = (
        batches.Redrawn(Arrays({n: v[:size] for n, v in rows(40).items()}), draw)
        for size in (40, 9)
    )
    np.testing.assert_equal(
        np.concatenate(positions(few.in_order(2), 9)), positions(many.in_order(9), 1)[0]
    )


@pytest.mark.parametrize("dynamic", [False, True])
def test_packed_rows_are_full_and_lose_nothing(dynamic, tmp_path):
    rng, words = random.Random(0), iter(range(2000))
    documents = [
        [
            " ".join(
                f"w{next(words)}" + "x" * (rng.random() < 0.3)
                for _ in range(rng.choice([2, 5, 40]))
            )
        ]
        for _ in range(80)
    ]
    how = {"next_sentence": False, "pack_documents": True, "dynamic_masking": dynamic}
    record_making.make_records(
        documents, f"{tmp_path}/r", Recipe(NUMBERED, 32, dupe_factor=1, **how)
    )
    found = everything(tmp_path / "r")
    ids = unmasked(found).numpy()
    assert sorted(ids[ids > PIECE] - 6) == list(range(next(words)))
    assert sorted(found["input_mask"].sum(1))[1] >= 30 and not found["segment_ids"].any()
    assert (ids[:, 1] > PIECE).all() and not ((ids[:, 1:] == SEP) & (ids[:, :-1] == SEP)).any()
    firsts = {int(d[0].split()[0].strip("wx")) + 6 for d in documents}
    assert {*ids[:, 1:][ids[:, :-1] == SEP]} - {PAD} <= firsts
    assert SEP not in found.get("masked_lm_ids", [])


@pytest.fixture
def two_sources(tmp_path):
    """The first has only words under w1000, and the second, which is larger, only others."""
    for name, words in {"a.txt": range(300), "b.txt": range(1000, 2000)}.items():
        lines = (f"w{n} w{n} w{n} w{n}\n" + "\n" * (n % 20 == 19) for n in words)
        (tmp_path / name).write_text("".join(lines))
    NUMBERED.write(str(tmp_path / "vocab.txt"))
    return {"vocab_file": tmp_path / "vocab.txt", "max_seq_length": 16, "num_workers": 1}


def test_weights_give_each_text_its_share_of_the_records(two_sources, tmp_path):
    flags = two_sources | {
        "input_file": f"{tmp_path}/a.txt,{tmp_path}/b.txt",
        "output_file": tmp_path / "r",
    }
    printed = run("create_pretraining_data", "--input_weights=3,1 --dupe_factor=2", **flags)
    ids = unmasked(everything(tmp_path / "r")).numpy()
    is_first = ids[:, 1] < 1006
    assert is_first.mean() == pytest.approx(0.75, abs=0.002)
    assert is_first[:100].mean() == pytest.approx(0.75, abs=0.02)
    assert (ids[is_first] < 1006).all()  # a random B is from the same source
    assert f"Wrote {len(ids):,} records" in printed
    assert "b.txt gives 25.0% of the examples, which makes 2.00 passes" in printed
    passes = float(printed.split("75.0% of the examples, which makes ")[1].split()[0])
    assert passes == pytest.approx(2 * 3 * 1000 / 300, rel=0.15)
    for weights, cause in {"3": "names 2 sources", "1,0": "above 0", "a,b": "numbers"}.items():
        assert cause in refusal("create_pretraining_data", **flags, input_weights=weights)


def test_a_mixture_has_its_shares_and_resumes_anywhere(two_sources, tmp_path):
    sources = []
    for name in "ab":
        flags = {"input_file": tmp_path / f"{name}.txt", "output_file": tmp_path / name}
        run("create_pretraining_data", "--dynamic_masking", **flags, **two_sources)
        opened = open_records(str(tmp_path / name))
        sources.append(Records(opened.files, opened.shapes))

    def stream(skip, count):
        mixed = batches.Mixture(sources, [3, 1]).shuffled(count, 5, skip)
        return next(mixed.as_numpy_iterator())["input_ids"]

    ids = stream(0, 10_400)
    assert (ids[:32, 1] < 1006).mean() == (ids[:, 1] < 1006).mean() == 0.75
    np.testing.assert_equal(stream(10_101, 299), ids[10_101:])
    one_pass = ids[ids[:, 1] >= 1006][: sources[1].count]
    assert sorted(map(bytes, one_pass)) == sorted(
        map(bytes, everything(tmp_path / "b")["input_ids"])
    )


def test_records_without_masks_are_small_and_have_a_version_of_their_own(tmp_path):
    flags = {"input_file": ORIGINAL / "corpus.txt", "vocab_file": PRETRAINED / "vocab.txt"}
    run("create_pretraining_data", output_file=tmp_path / "usual", **flags)
    for _ in range(2):  # they replace themselves
        run("create_pretraining_data", "--dynamic_masking", output_file=tmp_path / "bare", **flags)
    assert (tmp_path / "bare").stat().st_size < (tmp_path / "usual").stat().st_size / 8
    for words, cause in {
        "--dynamic_masking --do_whole_word_mask": "to run_pretraining.py",
        "--dynamic_masking --objective=left_to_right": "masks nothing",
        "--pack_documents": "--next_sentence=false",
    }.items():
        assert cause in refusal(
            "create_pretraining_data", words, output_file=tmp_path / "x", **flags
        )


def test_something_is_held_out_of_few_documents():
    def sides(documents):
        return list(holding_out.evenly(documents, 0.05, 1, never_none=True))

    book = [f"{n:03}" for n in range(100)]
    assert sides([book]) == [(0, book[:95]), (1, book[95:])]
    assert sides([book, ["a", "b"]]) == [(0, book), (1, ["a", "b"])]
    assert sum(side for side, _ in sides([book] * 200)) == 10
