import random
import warnings

import numpy as np
import pytest
import seqeval.metrics
import sklearn.metrics
from helpers import read_json, real_data

from bertkit.analysis import report
from bertkit.data.readers import conll, squad
from bertkit.interface import Predictions
from bertkit.tasks.classifier import label_kinds
from bertkit.tasks.classifier.predictions import Labels
from bertkit.tasks.common import classes
from bertkit.tasks.ner.predictions import Comparison
from bertkit.tasks.squad import scores as squad_scores


def test_class_scores_match_scikit_learn():
    rng = np.random.default_rng(0)
    for _ in range(100):
        count, rows = rng.integers(2, 6), rng.integers(1, 30)
        gold = rng.integers(count, size=rows)
        predicted = rng.integers(rng.integers(1, count + 1), size=rows)
        with warnings.catch_warnings(action="ignore"):
            precision, recall, f1, _ = sklearn.metrics.precision_recall_fscore_support(
                gold, predicted, average="binary" if count == 2 else "macro", labels=np.unique(gold)
            )
            expected = {
                "accuracy": sklearn.metrics.accuracy_score(gold, predicted),
                "mcc": sklearn.metrics.matthews_corrcoef(gold, predicted),
                "macro_f1": sklearn.metrics.f1_score(
                    gold, predicted, average="macro", labels=np.unique(gold)
                ),
                "weighted_f1": sklearn.metrics.f1_score(gold, predicted, average="weighted"),
            } | {"precision": precision, "recall": recall, "f1": f1}
        assert classes.score_classes(classes.confusion(gold, predicted, count)) == pytest.approx(
            expected
        )


def test_correlations():
    gold, predicted = np.array([1, 2, 3]), np.array([1, 1, 7])
    expected = {"pearson": 0.75**0.5, "spearman": 0.75**0.5}  # ties share their mean rank
    assert classes.score_regression(gold, predicted) == pytest.approx(expected)
    assert classes.score_regression(gold, gold**3)["spearman"] == pytest.approx(1)
    assert classes.score_regression(gold, gold**3)["pearson"] < 0.97
    assert classes.score_regression(gold, gold * 0) == {"pearson": 0, "spearman": 0}


@pytest.mark.parametrize("prefixes", ["BI", "BIES"])
def test_entity_scores_match_seqeval(prefixes):
    rng = random.Random(0)
    tags = ["O", "O", *(f"{p}-{kind}" for p in prefixes for kind in ("PER", "creative-work"))]
    for _ in range(100):
        gold = [rng.choices(tags, k=rng.randint(1, 9)) for _ in range(rng.randint(1, 5))]
        predicted = [
            [tag if rng.random() < 0.7 else rng.choice(tags) for tag in row] for row in gold
        ]
        data = conll.Tagged("", [conll.Sentence(row, row, [], 0) for row in gold], False)
        ours = Comparison(data, sum(predicted, [])).scores()
        for name in ("precision", "recall", "f1"):
            assert ours[name] == pytest.approx(
                getattr(seqeval.metrics, f"{name}_score")(gold, predicted, zero_division=0)
            )


def test_squad_exact_match_and_f1():
    assert squad_scores.match("The Eiffel tower!", ["a tower", "eiffel Tower"], False) == (1, 1)
    assert squad_scores.match("red red bus", ["red car"], False) == (0, pytest.approx(0.4))
    assert squad_scores.match("", [], True) == (1, 1)
    assert squad_scores.match("bus", [], True) == squad_scores.match("", ["bus"], True) == (0, 0)


def test_the_best_threshold_gives_the_best_scores():
    rng = random.Random(0)
    for _ in range(30):
        questions = [
            squad.Question(str(n), "", "", rng.choice([[], ["red bus"]]), 0) for n in range(12)
        ]
        spans = {q.id: rng.choice(["red bus", "bus", "car"]) for q in questions}
        odds = {q.id: float(rng.randint(-3, 3)) for q in questions}

        def at(threshold, questions=questions, spans=spans, odds=odds):
            return squad_scores.score(
                questions, {n: s if odds[n] <= threshold else "" for n, s in spans.items()}, True
            )

        best = squad_scores.best_threshold(questions, spans, odds)
        assert best["best_f1"] == pytest.approx(max(at(t)["f1"] for t in range(-4, 4)))
        reached = at(best["best_threshold"])
        assert (best["best_exact_match"], best["best_f1"]) == pytest.approx(
            (reached["exact_match"], reached["f1"])
        )


@pytest.mark.real
def test_the_leaderboards_score():
    questions = squad.read(str(real_data("squad/dev-v1.1.json")), needs_answers=True).questions
    scores = squad_scores.score(
        questions, read_json(real_data("squad/leaderboard-bert-ensemble.predictions.json"))
    )
    assert scores == pytest.approx(
        {"exact_match": 86.206, "f1": 92.196, "eval_examples": 10570}, abs=5e-4
    )


def test_f1_is_for_the_positive_class():
    gold, answers = np.array([0, 0, 0, 1, 1, 1, 1, 1]), np.array([0, 1, 1, 1, 1, 1, 1, 1])
    labels = Labels(None, gold, np.eye(2, dtype=np.float32)[answers], ["fraud", "ok"])
    labels.positive = 0
    assert [labels.scores()[name] for name in ("precision", "recall", "f1")] == [1, 1 / 3, 0.5]
    assert labels.notes() == ["f1, precision and recall are for the positive class, 'fraud'."]


def test_a_label_that_no_row_has_is_named_and_not_scored():
    names, gold = ["battery", "charger", "screen"], np.array([[1, 0, 0], [0, 0, 1], [1, 0, 1]])
    sets = Labels(None, gold, np.float32(2 * gold - 1), names, label_kinds.SET)
    single = Labels(None, np.array([0, 0, 2]), np.eye(3, dtype=np.float32)[[0, 1, 2]], names)
    assert sets.scores()["macro_f1"] == 1
    assert single.scores()["macro_f1"] == pytest.approx((2 / 3 + 1) / 2)
    assert all(labels.notes()[0].endswith("has them: charger.") for labels in (sets, single))


@pytest.mark.parametrize(
    ("best_by", "gap", "verdict"),
    [
        ("score", 0.2, "b is better than a"),
        ("score", -0.2, "b is worse than a"),
        ("-score", 0.2, "b is worse than a"),
        ("-score", -0.2, "b is better than a"),
        ("-score", 0.05, "within the noise"),
    ],
)
def test_a_comparison_follows_the_direction_of_the_main_score(best_by, gap, verdict):
    predictions = Predictions()
    predictions.best_by = best_by
    first, second = (
        report.Report(name, "dev.csv", predictions, {"score": score}, {}, {}, size=1, speed=1.0)
        for name, score in [("a", 0.5), ("b", 0.5 + gap)]
    )
    second.differences = {"score": report.Difference(gap, (gap - 0.1, gap + 0.1))}
    assert verdict in repr(report.Comparison([first, second]))
