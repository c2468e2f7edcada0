"""More training keeps what a head has learned, and numbered labels are checked against it."""

import json

import numpy as np
import pytest
import tensorflow as tf
from helpers import PRETRAINED, SCORES, TAGGED, TOPICS, killed_at, read_json, read_weights, run

import bertkit
from bertkit import run_classifier, run_ner
from bertkit.data import DataError
from bertkit.tasks.classifier import label_kinds, label_order
from bertkit.tasks.common import kept_head

pytestmark = pytest.mark.saved_models(False)

ROWS = [{"text": text, "label": label} for text, label in TOPICS]
TEXTS, LABELS = map(list, zip(*TOPICS, strict=True))
BRIEFLY = {"num_train_epochs": 1, "do_eval": False, "verbose": False}


def numbered(order):
    return [row | {"label": order.index(row["label"])} for row in ROWS]


def kernel(result):
    return result._bundle.model.classifier.kernel.numpy().T


def test_which_labels_are_mostly_a_checkpoints():
    def keeps(names, stored):
        return kept_head.are_mostly_known(names.split(), stored.split())

    assert keeps("a B", "a b c d e") and keeps("a b x", "a b c") and keeps("a b x y z", "a b")
    assert not keeps("a x", "a b") and not keeps("x y", "a b")
    assert keeps("0 1 3", "0 1 2 3") and keeps("0 1 2", "0 1") and not keeps("0 1", "0 1 2")
    assert keeps(*(" ".join(map(str, range(count))) for count in (70, 77)))


@pytest.mark.slow
@pytest.mark.parametrize("as_label", [str.upper, lambda name: [name, "new"]])
def test_a_head_keeps_its_classes_and_gains_the_new_ones(as_label, trained, capsys):
    rows = [row | {"label": as_label(row["label"])} for row in ROWS if row["label"] != "sea"]
    rows += [{"text": "Snow closes the road.", "label": "new"}]
    how = BRIEFLY | {"init_checkpoint": trained("classifier"), "verbose": True}
    result = bertkit.train("classifier", rows, **how)
    assert "3 labels. No training row has sea. It gains new." in capsys.readouterr().out
    assert [*result.model("a").probabilities] == ["bakery", "river", "sea", "new"]
    old = [max(set(LABELS), key=answer.probabilities.get) for answer in result.model(TEXTS)]
    assert old == LABELS
    if as_label is str.upper:
        assert [answer.label for answer in result.model(TEXTS)] == LABELS
        fresh = bertkit.train("classifier", rows, keep_head="never", **how)
        assert fresh._bundle.model.labels == ("BAKERY", "RIVER", "new")


@pytest.mark.slow
def test_a_tagger_keeps_its_types_and_gains_the_new_ones(trained):
    tagged = [[word.rsplit("/", 1) for word in sentence.split()] for sentence in TAGGED]
    words, tags = ([[pair[i] for pair in sentence] for sentence in tagged] for i in (0, 1))
    rows = [{"tokens": words[0], "tags": [tag.replace("ORG", "org") for tag in tags[0]]}]
    rows += [{"tokens": ["Bees"], "tags": ["B-ANIMAL"]}]
    result = bertkit.train(
        "ner", rows, init_checkpoint=trained("ner"), max_seq_length=16, **BRIEFLY
    )
    before = read_json(trained("ner") / "model/config.json")["id2label"].values()
    assert result._bundle.model.labels == (*before, "B-ANIMAL", "I-ANIMAL")
    assert result.model.tag(words) == tags


@pytest.mark.parametrize("kind, gold", [(label_kinds.CLASS, [0]), (label_kinds.SET, [[1, 0, 0]])])
def test_a_label_that_the_new_rows_lack_is_not_taught_to_be_wrong(kind, gold):
    batch = {"label_ids": tf.constant(gold), "example_weights": tf.ones(1)}
    with tf.GradientTape() as tape:
        tape.watch(logits := tf.constant([[0.0, 0.0, 3.0]]))
        loss = run_classifier.loss({"logits": logits}, batch, kind, untaught=(2,))["loss"]
    assert np.sign(tape.gradient(loss, logits)).tolist() == [[-1, 1, 0]]


def test_a_word_outside_the_new_types_may_be_of_an_old_one():
    logits, batch = tf.math.log([[[0.1, 0.2, 0.7]]]), {"label_weights": tf.ones((1, 1))}
    losses = [
        run_ner.loss({"logits": logits}, batch | {"label_ids": [[tag]] + tf.constant(0)}, 2, (0, 2))
        for tag in (0, 1)
    ]
    assert np.exp([-loss["loss"] for loss in losses]) == pytest.approx([0.8, 0.2])


@pytest.mark.slow
def test_a_run_that_began_with_a_new_head_goes_on_with_it(trained, tmp_path):
    rows = tmp_path / "rows.jsonl"
    rows.write_text("".join(json.dumps(row) + "\n" for row in ROWS if row["label"] != "sea"))
    how = BRIEFLY | {"init_checkpoint": trained("classifier"), "output_dir": tmp_path}
    how |= {"train_batch_size": 4, "save_checkpoints_steps": 1}
    with killed_at(2):
        flags = {name: value for name, value in how.items() if name != "verbose"}
        run("run_classifier", stored={"keep_head": "same_labels"}, train_file=rows, **flags)
    record = (tmp_path / "run.json").read_text()  # as a release without that flag wrote it
    (tmp_path / "run.json").write_text(record.replace('"keep_head": "same_labels",', ""))
    bertkit.train("classifier", rows, **how)
    assert len(read_weights(tmp_path)["classifier.bias"]) == 2


def test_the_order_of_numbered_labels_is_judged_by_the_answers():
    def check(gold, answers, **how):
        names = [*map(str, range(max(gold) + 1))]
        label_order.require_fit("a", np.array(gold), np.array(answers), names, names, **how)

    rng = np.random.default_rng(0)
    gold = np.arange(77).repeat(12)
    weak = np.where(rng.random(len(gold)) < 0.3, gold, rng.permutation(gold))
    check(gold, weak, needs_proof=True)
    check([0] * 90 + [1] * 30, [1] * 120)  # a model that always says 1 shows no other order
    with pytest.raises(label_order.WrongOrder, match="100% if 3 = 4, 4 = 3"):
        check(gold, np.where(np.isin(gold, [3, 4]), 7 - gold, gold))
    for gold, answers in [([0, 1], [0, 1]), ([0, 1] * 50, [1] * 100)]:
        with pytest.raises(DataError, match="do not show that they are in the model's order"):
            check(gold, answers, needs_proof=True)


@pytest.mark.slow
def test_a_file_that_numbers_its_labels_otherwise_is_not_scored(trained, tmp_path):
    def score(**splits):
        how = {"init_checkpoint": trained("classifier"), "do_train": False, "verbose": False}
        return bertkit.train("classifier", **splits, **how)

    assert score(dev=numbered(["bakery", "river", "sea"])).metrics["accuracy"] == 1
    other = numbered(["river", "bakery", "sea"])
    for split in ("dev", "test"):
        with pytest.raises(ValueError, match="100% if 0 = river, 1 = bakery.* label_names_file"):
            score(**{split: other})
    (names := tmp_path / "names.txt").write_text("river\nbakery\nsea\n")
    assert score(dev=other, label_names_file=names).metrics["accuracy"] == 1
    placeholders = score(test=[row | {"label": 0} for row in ROWS])
    assert placeholders.test_metrics is None and "predictions.jsonl" in placeholders.files
    with pytest.raises(ValueError, match="dev numbers its labels, and train names them"):
        bertkit.train("classifier", ROWS, other, init_checkpoint=PRETRAINED)


@pytest.mark.slow
def test_a_student_is_not_taught_backwards(trained):
    how = BRIEFLY | {"init_checkpoint": PRETRAINED, "teacher": trained("classifier")}
    with pytest.raises(ValueError, match="100% if 0 = river, 1 = bakery"):
        bertkit.train("classifier", numbered(["river", "bakery", "sea"]), **how)
    few = [*{row["label"]: row for row in numbered(["bakery", "sea", "river"])}.values()]
    with pytest.raises(ValueError, match="its 3 rows do not show"):
        bertkit.train("classifier", few, **how)


@pytest.mark.slow
@pytest.mark.parametrize("given", [{}, {"learning_rate": 3e-3}])
def test_a_regression_model_learns_from_more_training(given, trained):
    rows = [row | {"score": 3 - row["score"]} for row in SCORES]
    options = {"init_checkpoint": trained("regression"), "verbose": False}
    before = bertkit.evaluate(trained("regression"), rows).metrics["loss"]
    result = bertkit.train("classifier", rows, rows, num_train_epochs=50, **options, **given)
    assert result.metrics["loss"] < before / 2
