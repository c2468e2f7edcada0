"""Under --recipe=auto, the scores and probabilities that a run reports are its model's."""

import numpy as np
import pytest
from helpers import CASES, DOCUMENTS, PRETRAINED, TINY, killed_at, read_json, released

import bertkit
from bertkit import modeling
from bertkit.modeling.encoder import FROZEN_OUTPUT
from bertkit.modeling.layers import Dropout
from bertkit.tasks.classifier import calibration, stages
from bertkit.tasks.classifier.predictions import Labels
from bertkit.training import frozen_layers, on_tensorflow

pytestmark = pytest.mark.saved_models(False)

AUTO = {"recipe": "auto", "init_checkpoint": PRETRAINED}


def word_rows(count, seed, classes=3, noise=0.0):
    """Each text is six words from the start of one document. `noise` makes labels random."""
    rng, rows = np.random.default_rng(seed), []
    for number in range(count):
        words = rng.choice(" ".join(DOCUMENTS[number % classes][:2]).split(), 6)
        label = rng.integers(classes) if rng.random() < noise else number % classes
        rows.append({"text": " ".join(words), "label": "abcdef"[label]})
    return rows


def measured(model, rows):
    """The accuracy and the mean probability of the answers."""
    answers = model([row["text"] for row in rows])
    is_right = [answer.label == row["label"] for answer, row in zip(answers, rows, strict=True)]
    return np.mean(is_right), np.mean([answer.probability for answer in answers])


def test_the_frozen_layers_output_stands_in_for_them():
    config = modeling.BertConfig.from_json_file(PRETRAINED / "bert_config.json").with_dropout(0.1)
    model = modeling.BertModel(config)
    model.freeze_lower_layers(1)
    assert {*map(id, model.trainable_weights)} == {
        *map(id, model.stack[1].weights + model.pooler.weights)
    }
    batch = {
        "input_ids": np.arange(12).reshape(2, 6),
        "input_mask": np.triu(np.ones((2, 6)))[:, ::-1],
    }
    cached = {FROZEN_OUTPUT: model(batch, all_layers=True)["hidden_states"][1]}
    real_tokens = modeling.find_real_tokens(batch["input_mask"])
    whole, top = (
        model(inputs, dropout=Dropout(np.array([1, 2])), real_tokens=real_tokens)["sequence_output"]
        for inputs in (batch, batch | cached | {"input_ids": 0 * batch["input_ids"]})
    )
    np.testing.assert_allclose(top, whole, atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("most_bytes", [20_000, 2**27])
def test_rows_that_were_predicted_before_get_the_same_logits(most_bytes, monkeypatch):
    """Some or all of the frozen layers' outputs are kept."""
    monkeypatch.setattr(frozen_layers, "MAX_PREDICTED_BYTES", most_bytes)
    monkeypatch.setattr(stages, "MAX_COMPARED_ROWS", 40)
    dev = word_rows(70, 1)
    how = AUTO | {"frozen_layers": 1, "num_train_epochs": 1}
    result = bertkit.train("classifier", word_rows(60, 0), dev, **how)
    served = bertkit.evaluate(result.model, dev).metrics
    assert result.metrics["loss"] == pytest.approx(served["loss"], abs=1e-5)


@pytest.mark.slow
def test_the_stored_score_and_the_probabilities_are_the_delivered_models(
    tmp_path, capsys, monkeypatch
):
    updates, make_update = [], on_tensorflow.make_update
    monkeypatch.setattr(
        on_tensorflow,
        "make_update",
        lambda *a, **k: updates.append(make_update(*a, **k)) or updates[-1],
    )
    rows = word_rows(400, 0, noise=0.15)
    how = AUTO | {"output_dir": tmp_path, "save_checkpoints_steps": 50, "frozen_layers": 1}
    how |= {"learning_rate": 3e-3, "min_precision": 0.7}
    with killed_at(60):
        bertkit.train("classifier", rows, **how)
    assert updates[0].experimental_get_tracing_count() == 1
    assert "Cross-validating" in capsys.readouterr().out
    result = bertkit.train("classifier", rows, **how)
    assert "Cross-validating" not in capsys.readouterr().out
    assert result.metrics["eval_examples"] == 400

    new_rows = word_rows(2000, 1, noise=0.15)
    accuracy, probability = measured(result.model, new_rows)
    assert result.metrics["accuracy"] == pytest.approx(accuracy, abs=0.06)
    assert probability == pytest.approx(accuracy, abs=0.06)
    sure = bertkit.evaluate(result, new_rows).metrics
    assert sure["sure_accuracy"] >= 0.7 and sure["answered"] > 0.2
    assert "4-fold cross-validation" in (tmp_path / "model" / "README.md").read_text()


@pytest.mark.slow
@pytest.mark.parametrize("dev", [None, word_rows(200, 2)])
def test_a_model_that_training_ruins_is_not_delivered(dev, tmp_path, capsys):
    how = AUTO | {"learning_rate": 1.0, "num_train_epochs": 2, "output_dir": tmp_path}
    result = bertkit.train("classifier", word_rows(300, 0), dev, **how)
    assert "the frozen model and its head are kept" in capsys.readouterr().out
    accuracy, _ = measured(result.model, word_rows(1000, 1))
    assert accuracy > 0.5 and result.metrics["accuracy"] == pytest.approx(accuracy, abs=0.08)
    assert read_json(tmp_path / "model" / "config.json")["bertkit"]["step"] == 0


def test_a_lead_within_chance_does_not_undo_training():
    def right_on(count):
        gold = np.arange(100) % 2
        answers = np.where(np.arange(100) < count, gold, 1 - gold)
        return Labels(None, gold, np.eye(2, dtype=np.float32)[answers], ["a", "b"])

    worse = [stages.is_clearly_worse(right_on(n), right_on(85)) for n in (95, 84, 70)]
    assert worse == [False, False, True]


def test_a_few_right_rows_give_no_certainty():
    gold = np.arange(18) % 2
    logits = np.eye(2)[gold] * 3
    temperature = calibration.smoothed_temperature(gold, logits)
    assert 1 / (1 + np.exp(-3 / temperature)) == pytest.approx(19 / 20, abs=1e-4)
    sets = calibration.smoothed_temperature(gold.reshape(6, 3), (6.0 * gold - 3).reshape(6, 3))
    assert sets == pytest.approx(temperature)


@pytest.mark.parametrize("count", [100, 300, 3000])
@pytest.mark.parametrize("worst, best", [(0.55, 1.0), (0.9, 0.96)])
def test_a_precision_holds_in_nine_draws_of_ten(count, worst, best):
    rng, misses, answered = np.random.default_rng(0), 0, 0
    for _ in range(200):
        confidence = rng.uniform(worst, best, count)
        threshold = calibration.sure_above(confidence, rng.random(count) < confidence, 0.95)
        misses += threshold is not None and (max(threshold, worst) + best) / 2 < 0.95
        answered += threshold is not None
    assert misses <= 20
    assert answered > 150 or count < 3000 or best < 1


@pytest.mark.slow
def test_a_row_counts_by_its_weight():
    rows = [row | {"w": 1} for row in word_rows(200, 0, classes=2)]
    rows += [row | {"label": "ba"[row["label"] == "b"], "w": 9} for row in rows]
    dev = word_rows(100, 1, classes=2)
    result = bertkit.train("classifier", rows, dev, weight_column="w", num_train_epochs=1, **AUTO)
    assert result.metrics["accuracy"] < 0.35


@pytest.mark.slow
def test_scores_of_any_size_train_alike():
    def answers(unit):
        pairs = [
            (row["text"], unit * (3.5 + "abc".index(row["label"]))) for row in word_rows(96, 0)
        ]
        rows = [{"text_a": text, "text_b": "It is.", "score": score} for text, score in pairs]
        how = AUTO | {"regression": True, "num_train_epochs": 3, "do_eval": False}
        model = bertkit.train("classifier", rows, **how).model
        return np.array([model(text, "It is.").score for text, _ in pairs[:20]]) / unit

    found = answers(1e6)
    np.testing.assert_allclose(found, answers(1e-4), atol=1e-3)
    assert abs(found.mean() - 4.5) < 0.5


@pytest.mark.real
def test_prices_are_learned_from_pairs():
    released(TINY)
    path = CASES / "reports" / "large_scores_pairs.csv"
    model = bertkit.train("classifier", path, init_checkpoint=TINY).model
    found = [model(text, "It is in a village.").score for text in ("A huge villa.", "A tiny flat.")]
    assert found == pytest.approx([7850.5, 950.5], abs=500)


@pytest.mark.slow
def test_a_class_of_one_row_gives_no_score():
    result = bertkit.train("classifier", word_rows(4, 0, classes=4), num_train_epochs=1, **AUTO)
    assert result.metrics is None and measured(result.model, word_rows(4, 0, classes=4))[0] == 1


@pytest.mark.slow
def test_more_training_keeps_the_absent_classes_and_learns_a_new_one(tmp_path):
    def of(rows, labels):
        return [row for row in rows if row["label"] in labels]

    how = AUTO | {"learning_rate": 3e-3, "do_eval": False}
    first = bertkit.train("classifier", of(word_rows(1300, 0, classes=6), "abcde"), **how)
    first.save(tmp_path)
    how = {"init_checkpoint": tmp_path, "do_eval": False}
    more = bertkit.train("classifier", of(word_rows(300, 1, classes=6), "abcf"), **how)
    new_rows = word_rows(1200, 2, classes=6)
    before, after = (measured(result.model, of(new_rows, "de"))[0] for result in (first, more))
    assert before > 0.9 and after > before - 0.05
    assert measured(more.model, of(new_rows, "f"))[0] > 0.5


@pytest.mark.slow
def test_a_classifier_starts_from_random_weights(capsys):
    start = {
        "bert_config_file": PRETRAINED / "bert_config.json",
        "vocab_file": PRETRAINED / "vocab.txt",
    }
    result = bertkit.train("classifier", word_rows(300, 0, classes=2), **start)
    assert "all from random weights" in capsys.readouterr().out
    assert result.metrics["accuracy"] > 0.8
