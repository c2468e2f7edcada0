"""Classifiers that learn from class names and unlabelled text, and suggest what to label."""

import csv

import numpy as np
import pytest
from helpers import DOCUMENTS, PRETRAINED, killed_at, read_json, read_weights, refusal, run

import bertkit
from bertkit.analysis import suggestions
from bertkit.data import DataError
from bertkit.data.readers import class_lists
from bertkit.tasks.classifier import class_names, self_training, stages
from bertkit.tasks.classifier.frozen_head import FrozenHead

pytestmark = pytest.mark.saved_models(False)

AUTO = {"init_checkpoint": PRETRAINED, "num_train_epochs": 2}
NAMES = ["river", "bakery", "sea"]
DESCRIPTIONS = {name: " ".join(d[:2]) for name, d in zip(NAMES, DOCUMENTS, strict=False)}


def word_rows(count, seed):
    """Each text is ten words from the description of its class."""
    rng, names = np.random.default_rng(seed), [NAMES[n % 3] for n in range(count)]
    return [{"text": " ".join(rng.choice(DESCRIPTIONS[n].split(), 10)), "label": n} for n in names]


def texts_of(rows):
    return [row["text"] for row in rows]


def blobs(classes, noise, seed=0):
    """A vector for each of the classes, around a centre that depends only on the class."""
    centres = np.random.default_rng(0).normal(size=(40, 32))
    noises = np.random.default_rng(seed + 1).normal(size=(len(classes), 32))
    return (centres[classes] + noise * noises).astype(np.float32)


@pytest.mark.parametrize(
    "name, words",
    [
        ("card_not_working", "card not working"),
        ("cardLost", "card Lost"),
        ("tích cực", "tích cực"),
        ("体育", "体育"),
        *[(name, "") for name in ["0", "LABEL_1", "Q7", "class 3", "true", "-1", "A", "label2"]],
    ],
)
def test_only_a_name_that_is_words_is_a_text(name, words):
    assert class_names.in_words(name) == words


@pytest.mark.parametrize("count", [2, 4, 40])
def test_names_that_are_unlike_their_rows_are_not_learned(count):
    gold, classes = np.repeat(np.arange(count), 5), np.arange(count)
    rows, names = blobs(gold, 0.5), blobs(classes, 0.5, seed=1)
    assert class_names.agree_with_rows(names, classes, rows, gold).all()
    assert not class_names.agree_with_rows(np.roll(names, 1, 0), classes, rows, gold).any()


def test_a_class_with_no_rows_keeps_its_name_and_two_swapped_names_lose_theirs():
    gold, classes = np.repeat(np.arange(9), 5), np.arange(10)
    names = blobs(np.array([1, 0, *classes[2:]]), 0.5, seed=1)
    agrees = class_names.agree_with_rows(names, classes, blobs(gold, 0.5), gold)
    assert agrees.tolist() == [False, False, *[True] * 8]


@pytest.mark.parametrize(
    "name, content",
    [
        ("a.txt", "\ufeffbilling: charges, refunds\r\n\r\ndelivery\r\n"),
        ("a.TXT", "billing\tcharges, refunds\ndelivery:\n"),
        ("a.csv", 'Class,Description\nbilling,"charges, refunds"\ndelivery,\n'),
        ("a.csv", "description;label\ncharges, refunds;billing\n;delivery\n"),
        ("a.json", '{"billing": "charges, refunds", "delivery": null}'),
    ],
)
def test_every_form_of_a_list_of_classes(name, content, tmp_path):
    (tmp_path / name).write_bytes(content.encode())
    expected = {"billing": "charges, refunds", "delivery": ""}
    assert [*class_lists.read(str(tmp_path / name)).items()] == [*expected.items()]


@pytest.mark.parametrize(
    "value, cause",
    [("a", "fewer than two"), ("a,,b", "no name"), ("Sea, sea", "twice"), ("[1,", "JSON")],
)
def test_a_bad_list_of_classes(value, cause):
    with pytest.raises(DataError, match=cause):
        class_lists.read(value)


def test_self_training_beats_the_head_that_it_starts_from():
    gold, pool_gold = np.arange(10), np.repeat(np.arange(10), 60)
    head = FrozenHead(blobs(gold, 1.3), gold, 10, np.ones(10, np.float32))
    pool = blobs(pool_gold, 1.3, seed=1)
    before = np.mean((pool @ (line := head.fit())[0] + line[1]).argmax(1) == pool_gold)
    rows, classes = self_training.label(head, pool)
    assert len(rows) == pytest.approx(540, abs=5)
    assert np.mean(classes == pool_gold[rows]) > before + 0.1


def test_suggestions_are_uncertain_and_cover_every_doubt():
    """The 16 least certain texts all lie between the first two classes."""
    doubts = [[0.5, 0.5, 0, 0]] * 16 + [[0, 0.55, 0.45, 0]] * 12 + [[0, 0, 0.6, 0.4]] * 12
    probabilities = np.array(doubts + [[1, 0, 0, 0]] * 60)
    margins = np.diff(np.sort(probabilities)[:, -2:])[:, 0]
    texts = [f"text {number}" for number in range(100)]
    chosen = suggestions.uncertain_and_varied(probabilities, margins, texts, 6)
    assert len({*chosen}) == 6 and max(chosen) < 40
    assert {*np.digitize(chosen, [16, 28])} == {0, 1, 2}


@pytest.mark.slow
def test_from_names_through_a_round_of_labelling(tmp_path):
    pool = word_rows(90, 0)
    (texts := tmp_path / "texts.txt").write_text("\n".join(texts_of(pool)))
    (classes := tmp_path / "classes.txt").write_text(
        "".join(f"{name}: {text}\n" for name, text in DESCRIPTIONS.items())
    )
    first, table = tmp_path / "first", tmp_path / "round1.csv"
    printed = run(
        "run_classifier", classes=classes, unlabelled_file=texts, output_dir=first, **AUTO
    )
    assert "accuracy" not in printed and not (first / "metrics.json").exists()
    model = bertkit.load(first)
    assert [*model(pool[0]["text"]).probabilities] == NAMES
    assert bertkit.evaluate(model, word_rows(300, 1)).metrics["accuracy"] > 0.6

    run("suggest", str(first), unlabelled_file=texts, count=20, output_file=table)
    with table.open(encoding="utf-8-sig", newline="") as file:
        rows = [*csv.DictReader(file)]
    assert len({*texts_of(rows)}) == 20 and not any(row["label"] for row in rows)
    assert [row["guess"] for row in rows] == [answer.label for answer in model(texts_of(rows))]
    assert "exists" in refusal("suggest", str(first), unlabelled_file=texts, output_file=table)

    truth = {row["text"]: row["label"] for row in pool}
    with table.open("w", newline="") as file:
        filled = ([row["text"], "sea", truth[row["text"]]] for row in rows)
        csv.writer(file).writerows([["text", "guess", "label"], *filled])
    second = bertkit.train("classifier", table, word_rows(60, 2), init_checkpoint=first)
    assert second.metrics["accuracy"] > 0.6
    chosen = bertkit.suggest(second, [*texts_of(pool), "", pool[0]["text"]], count=70)
    assert {pool[index]["text"] for index in chosen} == truth.keys() - {*texts_of(rows)}


@pytest.mark.slow
def test_a_self_training_run_resumes_to_the_same_weights(tmp_path, capsys):
    how = AUTO | {"unlabelled": texts_of(word_rows(100, 1)), "save_checkpoints_steps": 5}
    rows = word_rows(24, 0)
    whole = bertkit.train("classifier", rows, output_dir=tmp_path / "whole", **how)
    assert whole.metrics["eval_examples"] == 24
    assert "Self-training took the accuracy on 24 held-out rows" in capsys.readouterr().out
    with killed_at(12):
        bertkit.train("classifier", rows, output_dir=tmp_path / "killed", **how)
    resumed = bertkit.train("classifier", rows, output_dir=tmp_path / "killed", **how)
    assert resumed.metrics == pytest.approx(whole.metrics, abs=1e-6)
    np.testing.assert_equal(read_weights(tmp_path / "killed"), read_weights(tmp_path / "whole"))


@pytest.mark.slow
def test_self_training_that_lowers_the_score_is_undone(tmp_path, monkeypatch, capsys):
    def wrongly(head, pool, label=self_training.label):
        rows, classes = label(head, pool)
        return rows, (classes + 1) % 3

    monkeypatch.setattr(self_training, "label", wrongly)
    rows, dev, how = word_rows(30, 0), word_rows(90, 2), AUTO | {"learn_class_names": False}
    alone = bertkit.train("classifier", rows, dev, **how)
    pool = texts_of(word_rows(600, 1))
    result = bertkit.train("classifier", rows, dev, unlabelled=pool, output_dir=tmp_path, **how)
    assert "The model that did without it is kept" in capsys.readouterr().out
    delivered = bertkit.evaluate(tmp_path, dev).metrics["accuracy"]
    assert delivered == result.metrics["accuracy"]
    assert delivered == pytest.approx(alone.metrics["accuracy"], abs=0.05)
    assert read_json(tmp_path / "model" / "config.json")["bertkit"]["step"] == 4


@pytest.mark.slow
def test_a_frozen_model_that_is_kept_has_calibrated_probabilities(monkeypatch):
    monkeypatch.setattr(stages, "is_clearly_worse", lambda *_: True)
    model = bertkit.train("classifier", word_rows(300, 0), **AUTO).model
    answers = model(texts_of(rows := word_rows(1000, 1)))
    accuracy = np.mean([a.label == row["label"] for a, row in zip(answers, rows, strict=True)])
    assert np.mean([a.probability for a in answers]) == pytest.approx(accuracy, abs=0.05)


@pytest.mark.parametrize(
    "train, options, cause",
    [
        (None, {"classes": ["Q7", "sea"]}, "Nothing shows what Q7 means"),
        (None, {"classes": NAMES, "min_precision": 0.9}, "needs labelled rows"),
        (None, {"classes": NAMES, "recipe": "paper"}, "auto"),
        (word_rows(9, 0), {"classes": ["river", "sea"]}, "'bakery' is not one of"),
        (word_rows(9, 0), {"unlabelled": ["the sea", "The sea!"]}, "self-training needs 10"),
    ],
)
def test_what_cannot_be_learned_is_refused(train, options, cause):
    with pytest.raises(ValueError, match=cause):
        bertkit.train("classifier", train, **AUTO | options)
