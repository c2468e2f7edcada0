"""Vocabularies for other languages and domains, and whether a checkpoint suits a text."""

import unicodedata

import numpy as np
import pytest
from helpers import (
    ORIGINAL,
    PRETRAINED,
    read_json,
    read_weights,
    real_data,
    refusal,
    released,
    run,
)

import bertkit
from bertkit.data import DataError, Tokenizer, Vocabulary
from bertkit.data.tokenization import vocabulary_extension
from bertkit.data.tokenization.tokenizer import count_pieces
from bertkit.data.tokenization.vocabulary import SPECIAL_TOKENS
from bertkit.modeling import Pretrained
from bertkit.tasks.pretraining.scores import context_free_losses

TONES = ["ma", "má", "mà", "mả", "mã", "mạ"]
SEGMENTED = "Con_chó của tôi ở Hà_Nội .\nSinh_viên học ở thành_phố .\n\n"
MULTILINGUAL = "google-bert/bert-base-multilingual-cased"
ONE_STEP = "--num_train_steps=1 --num_warmup_steps=1 --train_batch_size=2"  # whose rate is 0


@pytest.mark.slow
def test_casing_and_underscores_travel_from_the_vocabulary_to_the_saved_model(tmp_path):
    text, vocab = tmp_path / "text.txt", tmp_path / "vocab" / "vocab.txt"
    text.write_text(SEGMENTED * 5, "utf-8")
    assert "looks word-segmented" in run("create_vocab", input_file=text, output_file=vocab)
    how = "--keep_underscores --do_lower_case"
    assert "word-segmented" not in run("create_vocab", how, input_file=text, output_file=vocab)
    run("create_pretraining_data", input_file=text, vocab_file=vocab, output_file=tmp_path / "r")
    flags = {"input_file": tmp_path / "r", "model_size": "tiny", "output_dir": tmp_path / "run"}
    assert "1.00 a word, 0.00% [UNK]" in run("run_pretraining", ONE_STEP, "--do_train", **flags)

    expected = ["con_chó", "của", "hà_nội"]
    typed = unicodedata.normalize("NFD", "Con_chó của HÀ_NỘI")
    assert bertkit.load(tmp_path / "run" / "saved_model").embed(typed).tokens[1:-1] == expected
    vocab.with_name("tokenizer_config.json").unlink()
    for path in (vocab, tmp_path / "run" / "model" / "vocab.txt"):
        assert Tokenizer(path).tokenize(typed) == expected


def test_a_checkpoint_that_does_not_suit_the_text_is_named(tmp_path, task_files):
    def printed(path):
        flags = {"init_checkpoint": PRETRAINED, "output_file": tmp_path / "out.npz"}
        return run("extract_features", input_file=path, **flags)

    (tmp_path / "vi.txt").write_text("Hà Nội là thủ đô của Việt Nam.\n", "utf-8")
    warned = printed(tmp_path / "vi.txt")
    assert "a word, " in warned and "strips accents" in warned and MULTILINGUAL in warned
    assert "strips accents" not in printed(ORIGINAL / "corpus.txt")


def test_added_words_are_cased_like_the_vocabulary_and_must_be_reachable(tmp_path):
    def added(text):
        (tmp_path / "words").write_text(text, "utf-8")
        known = Vocabulary((*SPECIAL_TOKENS, "old"), True, False)
        return vocabulary_extension.add_tokens(known, str(tmp_path / "words")).tokens[5:]

    assert added("\ufeffPhơ\u0309\r\n\n OLD \nphở\n##ase\n") == ("old", "phở", "##ase")
    for word in ("two words", "covid-19", "[SEP]", "a" * 201, "\u200b"):
        with pytest.raises(DataError, match="line 2: no text can give the token"):
            added(f"fine\n{word}\n")


@pytest.mark.slow
def test_continued_pretraining_with_added_words_in_two_commands(tmp_path):
    (tmp_path / "words.txt").write_text("Sandbar\nriverbeds\n")
    start = {"init_checkpoint": PRETRAINED}
    run(
        "create_pretraining_data",
        "--max_seq_length=48 --dupe_factor=1",
        input_file=ORIGINAL / "corpus.txt",
        add_tokens=tmp_path / "words.txt",
        output_file=tmp_path / "r",
        **start,
    )
    flags = start | {"input_file": tmp_path / "r", "output_dir": tmp_path / "run"}
    assert "2 more tokens" in run("run_pretraining", ONE_STEP, **flags)
    assert "This run has finished" in run("run_pretraining", ONE_STEP, "--do_train", **flags)
    assert read_json(tmp_path / "run" / "model" / "config.json")["vocab_size"] == 332
    assert bertkit.load(tmp_path / "run" / "saved_model").embed("Sandbar").tokens[1] == "sandbar"

    pieces = Tokenizer(PRETRAINED / "vocab.txt")(["sandbar"]).ids.values.numpy()
    for name in ("bert.embeddings.word_embeddings.weight", "cls.predictions.bias"):
        old, new = Pretrained(PRETRAINED).weights[name].read(), read_weights(tmp_path / "run")[name]
        np.testing.assert_array_equal(new[:330], old)
        np.testing.assert_allclose(new[330], old[pieces].mean(0), atol=1e-7)
    assert "create_pretraining_data.py" in refusal("run_pretraining", add_tokens="words", **flags)


@pytest.mark.slow
def test_fine_tuning_takes_added_words_too(tmp_path, task_files):
    (tmp_path / "words.txt").write_text("sandbar\n")
    run(
        "run_classifier",
        "--do_train --num_train_epochs=1",
        train_file=task_files / "topics.csv",
        init_checkpoint=PRETRAINED,
        add_tokens=tmp_path / "words.txt",
        output_dir=tmp_path / "run",
    )
    assert Tokenizer(tmp_path / "run" / "model" / "vocab.txt").tokenize("sandbar") == ["sandbar"]
    assert len(read_weights(tmp_path / "run")["bert.embeddings.word_embeddings.weight"]) == 331


def test_the_baseline_is_the_entropy_that_context_leaves():
    """On independent tokens nothing beats it, so it equals the entropy given the token shown."""
    rng, prior = np.random.default_rng(0), np.array([0, 0, 0, 0, 0, 0.5, 0.3, 0.2])
    answers, draw = rng.choice(8, (200_000, 1), p=prior), rng.random((200_000, 1))
    shown = np.where(draw < 0.8, 4, np.where(draw < 0.9, answers, rng.integers(8, size=draw.shape)))
    ones = np.ones_like(answers)
    batch = {"input_ids": shown, "text_ids": answers, "masked_lm_ids": answers, "input_mask": ones}
    batch |= {"masked_lm_positions": 0 * ones, "masked_lm_weights": ones}
    joint = (prior[:, None] * (0.8 * (np.arange(8) == 4) + 0.1 * np.eye(8) + 0.1 / 8))[5:]
    entropy = -(joint * np.log(joint / joint.sum(0))).sum()
    vocabulary = Vocabulary((*SPECIAL_TOKENS, *"abc"), True, True)
    assert context_free_losses(batch, vocabulary)(batch).mean() == pytest.approx(entropy, abs=0.005)


@pytest.mark.real
def test_a_vocabulary_from_vietnamese_wikipedia(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for number, path in enumerate(sorted(real_data("corpus/vi/viwiki").iterdir())):
        (folder := tmp_path / ("held_out" if number % 10 == 4 else "corpus")).mkdir(exist_ok=True)
        (folder / path.name).write_bytes(path.read_bytes())
    assert "Warning" not in run("create_vocab", input_file="corpus", vocab_size=8000)
    tokenizer = Tokenizer((tmp_path / "output" / "vocab" / "vocab.txt").rename("vocab.txt"))
    spelled = {tuple(tokenizer.tokenize(word)) for word in TONES}
    assert len(tokenizer.vocabulary) == 8000 and len(spelled - {("[UNK]",)}) == 6
    held_out = [path.read_text("utf-8") for path in (tmp_path / "held_out").iterdir()]
    counts = count_pieces(tokenizer.vocabulary, tokenizer(held_out).ids.values.numpy())
    assert counts["unknown"] < 0.01 * counts["tokens"] and counts["tokens"] < 1.25 * counts["words"]

    for name, warns in (("uncased", True), ("cased", True), ("multilingual-cased", False)):
        printed = run(
            "create_pretraining_data",
            "--input_file=held_out --input_format=raw --dupe_factor=1 --output_file=records",
            init_checkpoint=released(f"google-bert/bert-base-{name}"),
        )
        assert (f"such as multilingual BERT: {MULTILINGUAL}" in printed) == warns
