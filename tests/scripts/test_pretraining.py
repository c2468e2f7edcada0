"""From text to a model in one command, and looking inside the result."""

import os
import re
import shutil

import numpy as np
import pytest
from helpers import (
    DOCUMENTS,
    ORIGINAL,
    PRETRAINED,
    TINY,
    curves,
    read_json,
    read_weights,
    real_data,
    refusal,
    released,
    run,
)

import bertkit
from bertkit import modeling
from bertkit.data import Tokenizer, Vocabulary
from bertkit.data.features import classification
from bertkit.data.pretraining import record_making
from bertkit.display import pictures
from bertkit.storage.output_folder import OutputFolder
from bertkit.tasks.pretraining import health, sampling
from bertkit.training import Schedule

pytestmark = pytest.mark.saved_models(False)

CORPUS, RECORDS = ORIGINAL / "corpus.txt", ORIGINAL / "examples.tfrecord"
QUICK = {
    "init_checkpoint": PRETRAINED,
    "num_train_steps": 4,
    "train_batch_size": 8,
    "do_train": True,
    "do_eval": True,
    "do_export": False,
}


def pretrain(folder, *words, **flags):
    return run(
        "run_pretraining", *words, **QUICK | {"input_file": CORPUS, "output_dir": folder} | flags
    )


def stamps(folder):
    return {path.name: path.stat().st_mtime_ns for path in (folder / "records").iterdir()}


@pytest.mark.slow
def test_text_becomes_records_once_and_a_stopped_run_ends_the_same(tmp_path):
    (docs := tmp_path / "docs").mkdir()
    shutil.copy(CORPUS, docs)
    out = docs / "out"  # whose files must not be taken for text
    flags = {"input_file": docs, "do_export": True, "save_checkpoints_steps": 2}
    printed = pretrain(out, **flags)
    assert "Held out: wrote" in printed and "tokens a second" in printed
    weights, made = read_weights(out), stamps(out)
    assert len(made) == 4
    for path in (out / "checkpoints").glob("model.ckpt-4.*"):
        path.unlink()
    printed = pretrain(out, **flags)
    assert "made already" in printed and "Continuing from step 2" in printed
    assert stamps(out) == made
    np.testing.assert_equal(read_weights(out), weights)
    assert "Labels: " in run("inspect", str(out))

    assert "--masked_lm_prob was" in refusal(
        "run_pretraining", **QUICK | flags, output_dir=out, masked_lm_prob=0.3
    )
    (out / "records" / "notes.txt").write_text("mine")
    os.utime(docs / "corpus.txt", (1, 1))  # as a copy to another machine would
    assert "has finished" in pretrain(out, **flags)
    assert stamps(out).keys() & made.keys() == set() and len(stamps(out)) == 5
    made = stamps(out)
    assert "made already" in pretrain(
        out, "--overwrite --do_whole_word_mask", **flags | {"do_export": False}
    )
    assert stamps(out) == made
    pretrain(out, "--overwrite", input_file=RECORDS)
    assert [*stamps(out)] == ["notes.txt"]


@pytest.mark.slow
def test_text_of_many_shards_and_a_run_that_goes_on_from_it(tmp_path, monkeypatch):
    monkeypatch.setattr(record_making, "SHARD_TOKENS", 50)
    (docs := tmp_path / "docs").mkdir()
    (docs / "a.txt").write_text("\n\n".join(map("\n".join, DOCUMENTS * 9)))
    flags = {"input_file": docs, "holdout_fraction": 0.1, "max_seq_length": 32, "num_workers": 1}
    pretrain(docs / "out", **(flags := flags | {"dupe_factor": 9, "keep_repeats": True}))
    assert len(list((docs / "out/records").glob("*-of-*"))) > 8
    assert "made already" in pretrain(docs / "out", **flags)

    (dev := tmp_path / "dev.txt").write_text("\n".join(DOCUMENTS[0]))
    words = "--num_train_steps=6 --max_seq_length=64 --do_export=false --num_workers=1"
    printed = run(
        "run_pretraining", words, resume_from=docs / "out", eval_file=dev, output_dir=tmp_path / "b"
    )
    assert f"from {9 * len(DOCUMENTS)} documents" in printed  # and none of the first run's files
    assert read_json(tmp_path / "b/run.json")["options"]["max_predictions_per_seq"] == 10

    (name,) = (docs / "out/records").glob("train-????????????.tfrecord.manifest.json")
    (work := name.with_name(name.name.replace("manifest.json", "unfinished"))).mkdir()
    (work / f"shard-{'0' * 16}").touch()
    pretrain(docs / "out", "--overwrite", input_file=RECORDS)
    assert not (docs / "out/records").exists()


def test_a_sample_of_files_goes_by_their_bytes():
    assert sampling._spread({"README": 1, "all.txt": 1000}, 10) == ["all.txt"]
    assert sampling._spread(dict.fromkeys("abcdefghi", 10), 30) == ["b", "e", "h"]


@pytest.mark.slow
def test_options_of_masks_and_of_tables_reach_what_is_scored(tmp_path):
    flags = {"init_checkpoint": PRETRAINED, "eval_file": RECORDS, "do_eval": True}
    for name, words in {"own": "", "new": "--dynamic_masking --masked_lm_prob=0.3"}.items():
        run("run_pretraining", words, output_dir=tmp_path / name, **flags)
    assert read_json(tmp_path / "own/metrics.json") != read_json(tmp_path / "new/metrics.json")
    given = QUICK | {"input_file": RECORDS, "eval_file": CORPUS, "output_dir": tmp_path / "a"}
    assert "add --dynamic_masking" in refusal("run_pretraining", "--do_whole_word_mask", **given)
    (table := tmp_path / "a.csv").write_text("body\n" + "the river. the sea.\n" * 9)
    assert "Dev set" in pretrain(
        tmp_path / "b", input_file=table, text_key="body", eval_file=CORPUS
    )


@pytest.mark.slow
def test_drawn_masks_are_the_same_on_any_replicas(tmp_path):
    ways = ["--num_replicas=1", "--num_replicas=2 --gradient_accumulation_steps=2"]
    for index, words in enumerate(ways):
        pretrain(tmp_path / str(index), words, dropout=0, do_eval=False, holdout_fraction=0)
    one, two = (curves(tmp_path / name)["masked_lm_loss"] for name in "01")
    assert one == pytest.approx(two, abs=1e-5)


@pytest.mark.slow
def test_a_vocabulary_is_learned_first_and_a_longer_run_keeps_the_held_out_text(tmp_path):
    words = "--model_size=tiny --vocab_size=200 --max_seq_length=32 --num_train_steps=2"
    words += " --next_sentence=false --pack_documents --do_export=false"
    first = run("run_pretraining", words, input_file=CORPUS, output_dir=tmp_path / "a")
    assert "learned first" in first and len(Vocabulary.find(tmp_path / "a/checkpoints")) == 200
    longer = run(
        "run_pretraining",
        "--num_train_steps=3 --seed=1 --do_export=false",
        resume_from=tmp_path / "a",
        output_dir=tmp_path / "b",
    )
    before = re.search(r"before training: masked_lm_loss ([\d.]+)", longer)[1]
    assert f"Dev set: masked_lm_loss {before}" in first


@pytest.mark.slow
def test_sources_have_weights_and_are_scored_apart(tmp_path):
    names = [tmp_path / f"{index}.txt" for index in range(4)]
    for name, document in zip(names, DOCUMENTS, strict=False):
        name.write_text("\n".join(document))
    run(
        "create_pretraining_data",
        "--dynamic_masking --max_seq_length=32",
        input_file=names[1],
        output_file=tmp_path / "r",
        init_checkpoint=PRETRAINED,
    )
    flags = {"input_file": f"{names[0]},{tmp_path}/r", "input_weights": "3,1"}
    printed = pretrain(
        tmp_path / "out", **flags, eval_file=f"{names[2]},{names[3]}", do_export=True
    )
    count = read_json(tmp_path / "r.manifest.json")["records"]
    assert f"/r gives 25.0% of the examples, which makes {8 / count:.2f} passes" in printed
    both = read_json(tmp_path / "out" / "metrics.json")
    assert both["eval_examples"] == sum(both[f"{name}:eval_examples"] for name in names[2:])
    run(
        "run_pretraining",
        "--do_eval --eval_batch_size=3",
        eval_file=names[3],
        output_dir=tmp_path / "out",
    )
    alone = read_json(tmp_path / "out" / "metrics.json")
    assert alone["loss"] == pytest.approx(both[f"{names[3]}:loss"], abs=1e-5)


@pytest.mark.slow
def test_masks_can_be_drawn_anew_for_googles_records_and_text_scores_them(tmp_path):
    for name, words in {"own": "", "new": "--dynamic_masking --masked_lm_prob=0.3"}.items():
        pretrain(tmp_path / name, words, input_file=RECORDS, eval_file=CORPUS)
    own, new = (curves(tmp_path / name)["masked_lm_loss"][1] for name in ("own", "new"))
    assert own != new and own == pytest.approx(new, abs=1)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ({"input_file": RECORDS, "mask_rate": 0.9, "keep_rate": 0}, "add --dynamic_masking"),
        ({"input_file": RECORDS, "eval_file": CORPUS, "dupe_factor": 2}, "is for text"),
        ({"input_file": RECORDS, "language": "vi"}, "--language is for text"),
        ({"input_file": RECORDS, "keep_best": True}, "--eval_file"),
        ({"vocab_size": 100}, "this run has one"),
        ({"pack_documents": True}, "--next_sentence=false"),
        ({"input_weights": "1,2"}, "names 1 sources"),
        ({"input_file": f"{CORPUS},{CORPUS}", "input_weights": "1,2"}, "each file once"),
        ({"eval_file": ORIGINAL / "questions.json", "holdout_fraction": 0.1}, "Leave one out"),
        (
            {"input_file": f"{CORPUS},{PRETRAINED}/vocab.txt", "eval_file": CORPUS},
            "takes in the held-out",
        ),
        ({"max_seq_length": 512}, "positions"),
        ({"final_learning_rate": 1}, "above the peak"),
        ({"decay_proportion": 0.5}, "=level"),
    ],
)
def test_what_would_be_ignored_is_refused_before_anything_is_written(flags, cause, tmp_path):
    given = QUICK | {"input_file": CORPUS, "output_dir": tmp_path / "out"} | flags
    assert cause in refusal("run_pretraining", **given)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("held_out", "training", "expected"),
    [
        ([9, 6.6, 6.5, 6.0, 5.0, 4.5], [9, 4], []),  # it rests at the frequencies, and goes on
        ([2, 2.04, 2.0, 1.9, 1.85, 1.8], [2.2, 1.9], []),
        ([4, 7, 7, 7, 7, 7], [4, 7], ["above", "stuck"]),
        ([9, 5, 4, 4.2, 4.5, 4.8], [9, 1], ["rising"]),
        ([9, 6.6, 6.5, 6.5, 6.5, 6.5], [9, 6.5], ["stuck"]),
    ],
)
def test_the_signs_of_a_run_that_goes_wrong(held_out, training, expected):
    dev, train = (
        dict(zip(range(0, 600, 100), held_out, strict=True)),
        dict(enumerate(np.linspace(*training, 501))),
    )
    found = [
        kind
        for count in range(2, 7)
        for kind, _ in health.signs(
            dict([*dev.items()][:count]), train, Schedule(1e-4, 500, 50), 6.5
        )
    ]
    assert [*dict.fromkeys(found)] == expected


def test_a_loss_that_comes_back_from_a_spike_is_not_taken_for_learning_by_heart():
    training = dict(enumerate([4, 90, 80, 70, 60, 50, 40, 30, 30, 30, 30]))
    ((_, sign),) = health.signs({0: 4, 10: 30}, training, Schedule(0.1, 10, 1), None)
    assert "too high" in sign


@pytest.mark.slow
def test_a_high_learning_rate_is_warned_about(tmp_path):
    printed = pretrain(tmp_path, learning_rate=0.1, num_train_steps=30)
    assert re.search("Warning: At step 30, the held-out loss .* too high", printed)


def test_a_resumed_run_knows_where_each_source_began(tmp_path, caplog):
    killed = OutputFolder(str(tmp_path))
    killed.plot("dev", 0, {"loss": 3.0, "vi/bài 1:loss": 5.0, "en:loss": 1.0})
    watch = health.Watch(OutputFolder(str(tmp_path)), Schedule(1, 99, 0), "loss", None)
    for step in (10, 20):
        watch(step, {"loss": 2.5, "vi/bài 1:loss": 3.0, "en:loss": 2.0})
    killed.close()
    (message,) = caplog.messages
    assert "step 10, the held-out loss of en is 2.00, above the 1.00 at which it began" in message


@pytest.mark.slow
def test_the_loss_without_context_is_of_the_rows_that_are_scored(tmp_path):
    def baseline(**flags):
        given = {"init_checkpoint": PRETRAINED, "input_file": RECORDS, "output_dir": tmp_path}
        printed = run("run_pretraining", "--do_eval", **given | flags)
        return re.search(r"ignores context has masked_lm_loss ([\d.]+)\.", printed)[1]

    assert baseline(max_eval_steps=1) != baseline()


@pytest.mark.real
def test_tiny_gains_on_banking77(tmp_path):
    released(TINY)
    words = "--text_key=text --next_sentence=false --pack_documents --learning_rate=3e-4"
    printed = pretrain(
        tmp_path,
        words,
        input_file=real_data("banking77/train.csv"),
        init_checkpoint=TINY,
        num_train_steps=40,
        train_batch_size=32,
    )
    losses = curves(tmp_path, "dev")["masked_lm_loss"]
    assert losses[40] < losses[0] - 0.7 and "Warning" not in printed


def test_words_are_proposed_for_add_tokens(tmp_path):
    (tmp_path / "a.txt").write_text("The Zyxwv the\n" * 4 + "Qqzz 98765 qqzz\n" * 9 + "rarerare\n")
    flags = {"input_file": tmp_path / "a.txt", "init_checkpoint": PRETRAINED}
    assert "18 times" in run("create_vocab", output_file=tmp_path / "words.txt", **flags)
    assert (tmp_path / "words.txt").read_text() == "qqzz\nzyxwv\n"
    assert "there already" in refusal("create_vocab", output_file=tmp_path / "words.txt", **flags)
    printed = run(
        "create_pretraining_data",
        add_tokens=tmp_path / "words.txt",
        output_file=tmp_path / "r",
        **flags,
    )
    assert "2 are new" in printed


def test_inspect_shows_records_and_draws_attention(tmp_path):
    printed = run(
        "inspect", str(RECORDS), "--skip=1 --num_records=2", vocab_file=PRETRAINED / "vocab.txt"
    )
    assert (
        re.findall(r"Record (\d+)", printed) == ["2", "3"] and printed.count("Input:  [CLS]") == 2
    )
    assert "--vocab_file" in refusal("inspect", str(RECORDS))
    assert "give a text" in refusal("inspect", str(PRETRAINED))
    words, picture = f"{PRETRAINED} the[MASK]$|||river", tmp_path / "a.png"
    for _ in range(2):
        assert re.search(
            r"Tokens: \[CLS\] the \[MASK\] \$ \[SEP\] riv ##er \[SEP\]",
            run("inspect", words, "--layers=2 --heads=1", output_file=picture),
        )
    assert pictures.is_ours(picture.read_bytes())
    assert "are 1 to" in refusal("inspect", words, "--layers=0", output_file=picture)
    picture.write_bytes(b"\x89PNG of the user's")
    assert "not bertkit's" in refusal("inspect", words, output_file=picture)


@pytest.mark.slow
@pytest.mark.saved_models(True)
def test_a_predictor_tells_what_follows_and_that_a_mask_is_missing(trained, caplog):
    folder, pair = trained("pretraining"), ([DOCUMENTS[0][0]] * 2, [DOCUMENTS[0][1], "Bees"])
    features, _ = classification.encode(Tokenizer(folder / "model/vocab.txt"), *pair, 64)
    logits = modeling.BertPretrainer.from_pretrained(folder)(features)["next_sentence_logits"]
    expected = 1 / (1 + np.exp(logits[:, 1] - logits[:, 0]))
    model = bertkit.load(folder / "saved_model")
    np.testing.assert_allclose(model.follows(*pair), expected, atol=1e-6)
    assert model("a [MASK]") and not caplog.text
    assert (
        model(["a [mask]", "a [MASK]"])[0] == []
        and "1 of the 2 texts have no [MASK]" in caplog.text
    )
