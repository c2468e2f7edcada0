"""What is held out is unseen, and all the rest of a corpus is learned."""

import itertools
import json
import random

import numpy as np
import pytest
import tensorflow as tf
from helpers import CASES, DOCUMENTS, PRETRAINED, TOPICS, curves, killed_at, read_json, refusal, run

import bertkit
from bertkit import flags
from bertkit.__main__ import script
from bertkit.data.pretraining import holding_out, sentence_pairs
from bertkit.data.readers import corpus, text_pairs
from bertkit.data.readers.text_pairs import Pair, Pairs
from bertkit.modeling import BertClassifier
from bertkit.tasks.classifier import reading
from bertkit.tasks.pretraining import corpora
from bertkit.training import Plan

pytestmark = pytest.mark.saved_models(False)

SENTENCES = [sentence for document in DOCUMENTS for sentence in document]
BRIEFLY = {"init_checkpoint": PRETRAINED, "do_export": False, "num_workers": 1}


def test_no_held_out_query_is_trained_on():
    data = text_pairs.read(
        str(CASES / "rows/several_positives_holdout.jsonl"), text_pairs.Columns()
    )
    chained = Pairs("a", [Pair(n, f"q{n // 2}", f"p{(n + 1) // 2}") for n in range(80)])
    for seed in range(5):
        for rows, held in ((data, 6), (chained, 8)):
            train, dev = text_pairs.hold_out(rows, seed)
            assert len(dev.rows) == held and len(train.rows) == len(rows.rows) - held
            assert not {row.query for row in train.rows} & {row.query for row in dev.rows}


def test_no_held_out_query_of_a_reranker_is_trained_on(tmp_path):
    how = [f"--train_file={CASES / 'rows/reranker_graded.csv'}", f"--output_dir={tmp_path}"]
    options = flags.parse(script("run_classifier").Options, how)
    train, dev = reading.read_splits(Plan(options, BertClassifier, None)).splits.values()
    assert (len(train), len(dev)) == (44, 4) and not {*train.texts} & {*dev.texts}


def test_the_rows_that_were_trained_on_are_counted_later_too(trained):
    rows = [{"text": f" {text.upper()}", "label": label} for text, label in TOPICS[:3]]
    rows += [{"text": "Snow closes the road.", "label": "sea"}]
    how = {"init_checkpoint": trained("classifier"), "do_train": False, "verbose": False}
    result = bertkit.train("classifier", dev=rows, test=rows[1:], **how)
    assert (result.metrics["eval_examples"], result.metrics["also_in_training"]) == (4, 3)
    assert result.test_metrics["also_in_training"] == 2


@pytest.mark.parametrize("count", [3, 200])
def test_no_copy_of_a_held_out_document_is_trained_on(count):
    documents = [[f"Text {n}, line {line}." for line in range(20)] for n in range(count)]
    seen, sides = holding_out.Seen(), [[], []]
    shouted = [[line.upper() for line in document] for document in documents]
    for source in (random.Random(0).sample(documents * 3, 3 * count), shouted):
        for side, document in holding_out.evenly(source, 0.05, 1, seen, never_none=True):
            sides[side] += [line.casefold() for line in document]
    train, held = map(set, sides)
    assert not train & held and len(train | held) == 20 * count
    assert len(held) == (200 if count == 200 else 8)


def test_pairs_that_are_not_trimmed_hold_every_token():
    rng = random.Random(0)
    for _ in range(300):
        lengths = [rng.choice([1, 3, 9, 40, 200]) for _ in range(rng.randint(2, 30))]
        bounds, room = np.cumsum([0, *lengths]).tolist(), rng.choice([2, 5, 29, 125])
        documents = sorted({0, len(lengths), *rng.choices(range(len(lengths)), k=3)})
        whole = sentence_pairs.TokenizedCorpus(np.arange(bounds[-1]), bounds, documents)
        continues, longest = np.array(rng.choices([0, 0, 1], k=bounds[-1])), room * 3 // 4
        cut = sentence_pairs.in_short_sentences(whole, continues, longest)
        has_task, learned = rng.random() < 0.7, set()
        for a, b, is_random in sentence_pairs.sentence_pairs(
            cut, room, 0.3, 1, rng, has_task, longest
        ):
            assert a and (b or not has_task) and len(a) + len(b) <= room
            assert is_random or b.start == a.stop
            learned |= {*a} if is_random else {*a, *b}
        assert learned == {*range(bounds[-1])}


def test_prose_is_recognized_and_its_articles_stay_whole(tmp_path):
    def documents(path, *words):
        options = flags.parse(script("create_vocab").Options, [f"--input_file={path}", *words])
        return [*corpus.read_sources(corpora.find(options, options.input_file))]

    (tmp_path / "articles").mkdir()
    articles = [f"{' '.join(own[:3])}\n\n{' '.join(own[3:])}\n" for own in DOCUMENTS[:3]]
    for number, text in enumerate(articles):
        (tmp_path / "articles" / f"{number}.txt").write_text(text)
    assert documents(tmp_path / "articles") == documents(
        tmp_path / "articles", "--input_format=raw"
    )
    assert len(documents(tmp_path / "articles")) == 3
    assert len(documents(tmp_path / "articles", "--input_format=sentences")) == 6
    (one := tmp_path / "one.txt").write_text("".join(f"\n = A = \n\n{text}" for text in articles))
    assert [own[1:] for own in documents(one)] == documents(tmp_path / "articles")
    corpus.write_documents(str(one), DOCUMENTS)
    assert documents(one) == DOCUMENTS


@pytest.mark.parametrize("title, copies", [("", 4), ("# Title\n\n", 1), ("", 1)])
def test_one_file_of_prose_holds_out_unseen_articles(title, copies, tmp_path):
    def article(n):
        sentences = [f"This is sentence {i} of article{n} here." for i in range(6)]
        return title + " ".join(sentences[:3]) + "\n\n" + " ".join(sentences[3:])

    articles = random.Random(0).sample([*map(article, range(90))] * copies, 90 * copies)
    (path := tmp_path / "a.txt").write_text("\n\n".join(articles))
    source, sides = (
        corpus.Source("a", [str(path)], corpus.Form("auto")).recognized(),
        (set(), set()),
    )
    for side, document in holding_out.sides(
        source.documents(), [source], 0.05, 1, holding_out.Seen()
    ):
        sides[side].update(sentence for sentence in document if "article" in sentence)
    assert sides[1] and not sides[0] & sides[1] and len(sides[0] | sides[1]) == 540
    train, held = ({sentence.split()[-2] for sentence in own} for own in sides)
    assert len(train & held) <= (not title)


def test_the_end_of_a_document_that_repeats_itself_is_not_trained_on():
    sided = holding_out.evenly([DOCUMENTS[0] * 3], 0.05, 1, holding_out.Seen(), never_none=True)
    assert [*sided] == [(0, DOCUMENTS[0][:-1] * 3), (1, DOCUMENTS[0][-1:])]


def test_json_is_not_learned_as_prose(tmp_path):
    (path := tmp_path / "a.txt").write_text(json.dumps({"text": SENTENCES[0]}))
    flags = {"input_file": path, "output_file": tmp_path / "vocab" / "vocab.txt"}
    assert "give --input_format=jsonl" in refusal("create_vocab", **flags)


@pytest.mark.slow
def test_pretraining_sees_all_its_text_and_exports_its_best_weights(tmp_path, capsys):
    result = bertkit.train(
        "pretraining",
        [" ".join(document) for document in DOCUMENTS[:2]],
        [" ".join(document) for document in DOCUMENTS[2:]],
        **BRIEFLY | {"learning_rate": 1e-2, "num_train_steps": 120, "eval_steps": 20},
        max_seq_length=24,
        output_dir=tmp_path,
    )
    printed = "".join(capsys.readouterr())
    assert "by heart" in printed and "cut off" not in printed
    losses = curves(tmp_path, "dev")["masked_lm_loss"]
    del losses[0]
    assert result.metrics["masked_lm_loss"] == pytest.approx(min(losses.values()), abs=1e-5)
    assert result.metrics["masked_lm_loss"] < losses[120] - 0.05


@pytest.mark.slow
def test_a_run_from_text_that_an_earlier_release_began_goes_on(tmp_path):
    (prose := tmp_path / "prose.txt").write_text("\n\n".join([*map(" ".join, DOCUMENTS)] * 2))
    how = BRIEFLY | {"input_file": prose, "num_train_steps": 4, "save_checkpoints_steps": 1}
    how |= {"output_dir": tmp_path / "run", "max_seq_length": 24, "holdout_fraction": 0.2}
    earlier = "--trim_pairs --input_format=sentences --keep_best=false"
    earlier += " --keep_repeats"
    with killed_at(2):
        run("run_pretraining", earlier, stored={"holdout_method": "any"}, **how)
    record = read_json(tmp_path / "run/run.json")
    for name in ("trim_pairs", "holdout_method", "keep_repeats"):
        del record["options"][name]
    (tmp_path / "run/run.json").write_text(json.dumps(record))
    assert "Continuing from step 2" in run("run_pretraining", **how)


@pytest.mark.slow
def test_no_held_out_record_repeats_a_training_document(tmp_path):
    texts = [" ".join(words) for words in itertools.permutations(DOCUMENTS[0][0].split()[1:5])]
    (tmp_path / "a.jsonl").write_text("".join(json.dumps({"text": t}) + "\n" for t in texts * 4))
    words = "--dynamic_masking --next_sentence=false --holdout_fraction=0.1 --short_seq_prob=0"
    paths = {"input_file": tmp_path / "a.jsonl", "output_file": tmp_path / "r.tfrecord"}
    run("create_pretraining_data", words, init_checkpoint=PRETRAINED, max_seq_length=32, **paths)
    train, held = (
        {
            tuple(
                tf.train.Example.FromString(record).features.feature["input_ids"].int64_list.value
            )
            for record in tf.data.TFRecordDataset(str(tmp_path / name)).as_numpy_iterator()
        }
        for name in ("r.tfrecord", "r.holdout.tfrecord")
    )
    assert held and not train & held and len(train | held) == len(texts)
