"""--recipe=auto, and the baseline that stands beside a score."""

import numpy as np
import pytest
from helpers import (
    CASES,
    DOCUMENTS,
    ORIGINAL,
    PRETRAINED,
    TOPICS,
    killed_at,
    read_json,
    read_weights,
    refusal,
    run,
)
from sklearn import linear_model

import bertkit
from bertkit.data.readers.labelled import Labelled
from bertkit.display import reporting
from bertkit.runtime import language
from bertkit.tasks.classifier import frozen_head, holdout
from bertkit.tasks.classifier.predictions import baseline_of

pytestmark = pytest.mark.saved_models(False)

TEXTS, LABELS = map(list, zip(*TOPICS, strict=True))
ROWS = [{"text": text, "label": label} for text, label in TOPICS]
AUTO = {"recipe": "auto", "init_checkpoint": PRETRAINED}
INDONESIAN = [
    "kartu saya belum sampai juga hari ini",
    "tolong kembalikan uang saya secepatnya",
    "Kenapa aplikasi tidak bisa dibuka lagi?",
    "saya lupa kata sandi akun saya",
]


@pytest.mark.parametrize(
    "texts, expected",
    [
        (TEXTS, True),
        (["Where is my card?", "refund please", "The café charged me twice for it", *TEXTS], True),
        (["Tôi muốn đổi thẻ", "the cua toi bi khoa"], False),
        (["Ich habe meine Karte verloren", "Wo ist das Geld"], False),
        (["我的卡在哪里 the app"], False),
        (["love this 😍😍", "not for me 😡"], False),
        ([], False),
        (INDONESIAN * 20 + TEXTS, False),
        (INDONESIAN * 3 + TEXTS, False),
        (INDONESIAN[:1] + TEXTS, True),
        ((CASES / "reports" / "vi_no_accents.csv").read_text().splitlines()[1:], False),
        (
            ["ik heb mijn pas in de winkel laten liggen", "waar is het geld nu heen", *TEXTS[:3]],
            False,
        ),
    ],
)
def test_only_english_gets_a_model_that_strips_accents(texts, expected):
    assert language.is_english(texts) == expected


def test_the_frozen_head_is_scikit_learns():
    x = np.random.default_rng(0).normal(size=(60, 5)).astype(np.float32) + 2
    score = x[:, 0] - x[:, 1] + np.random.default_rng(1).normal(size=60)
    classes = np.digitize(score, [-1, 1])
    unit = (x - x.mean(0)) / np.linalg.norm(x - x.mean(0), axis=1).mean()
    logistic = linear_model.LogisticRegression(C=frozen_head.C, tol=1e-8)

    weights = np.linspace(0.5, 2, 60)

    def logits(gold, size):
        head = frozen_head.FrozenHead(x, gold, size, weights)
        return head.logits(head.fit())

    ours, theirs = logits(classes, 3), logistic.fit(unit, classes, weights).decision_function(unit)
    np.testing.assert_allclose(ours - ours[:, :1], theirs - theirs[:, :1], atol=0.05)
    theirs = logistic.fit(unit, classes == 2, weights).decision_function(unit)
    np.testing.assert_allclose(logits(np.eye(3, dtype=int)[classes], 3)[:, 2], theirs, atol=0.05)
    theirs = linear_model.Ridge().fit(unit, score, weights).predict(unit)
    np.testing.assert_allclose(logits(score, 1)[:, 0], theirs, atol=0.01)


def test_a_text_and_its_copies_are_in_one_fold():
    data = Labelled(None, [*TEXTS, *map(str.upper, TEXTS)], None, LABELS * 2)
    first, second = holdout.folds(data, None, 5).reshape(2, -1)
    assert first.tolist() == second.tolist()
    assert all(len({*first[np.array(LABELS) == name]}) == 5 for name in {*LABELS})


def test_a_score_is_set_beside_the_commonest_class(capsys):
    baseline = baseline_of(np.array([1, 1, 1, 0]), ["no", "yes"])
    with reporting.printing(reporting.Printer()):
        baseline.report({"accuracy": 0.9}, "Add rows.")
        baseline.report({"accuracy": 0.75}, "Add rows.")
    good, useless = capsys.readouterr()
    assert good == "Always answering 'yes' gives accuracy 0.7500.\n"
    assert useless.endswith("This model's 0.7500 is no real gain on that. Add rows.\n")
    lopsided = baseline_of(np.repeat([0, 1], [360, 40]), ["no", "yes"])
    for mcc, warns in ((0.3, False), (0.08, True)):
        with reporting.printing(reporting.Printer()):
            lopsided.report({"accuracy": 0.89, "mcc": mcc}, "")
        assert bool(capsys.readouterr().err) == warns
    sets = baseline_of(np.array([[1, 1], [0, 1]]), ["a", "b"])
    assert sets[:3] == ("Always answering 'b'", "micro_f1", 0.8)


@pytest.mark.slow
def test_few_rows_are_all_trained_on_and_a_killed_run_goes_on(task_files, tmp_path):
    flags = AUTO | {"train_file": task_files / "topics.csv", "save_checkpoints_steps": 10}
    printed = run("run_classifier", output_dir=tmp_path / "a", **flags)
    assert "Chose --learning_rate=0.0005, for a width" in printed and "4 folds" in printed
    record, scores = (read_json(tmp_path / "a" / name) for name in ("run.json", "metrics.json"))
    assert record["options"]["adam_bias_correction"] and "num_train_epochs" in record["chosen"]
    assert [answer.label for answer in bertkit.load(tmp_path / "a")(TEXTS)] == LABELS
    assert scores["eval_examples"] == len(TEXTS) and scores["accuracy"] < 1

    with killed_at(25):
        run("run_classifier", "--do_export=false", output_dir=tmp_path / "b", **flags)
    del flags["recipe"]
    assert "from step 20" in run("run_classifier", output_dir=tmp_path / "b", **flags)
    np.testing.assert_equal(read_weights(tmp_path / "b"), read_weights(tmp_path / "a"))
    assert read_json(tmp_path / "b" / "metrics.json") == scores

    expected = [[*own.probabilities.values()] for own in bertkit.load(tmp_path / "a")(TEXTS)]
    for format in ("onnx", "litert"):
        run("export", f"{tmp_path / 'a'}", output_dir=tmp_path / format, format=format)
        found = [[*own.probabilities.values()] for own in bertkit.load(tmp_path / format)(TEXTS)]
        np.testing.assert_allclose(found, expected, atol=1e-4)
    more = bertkit.train(
        "classifier", ROWS, ROWS, init_checkpoint=tmp_path / "a", learning_rate=1e-9
    )
    found = [[*own.probabilities.values()] for own in more.model(TEXTS)]
    np.testing.assert_allclose(found, expected, atol=1e-4)
    assert "no rows held out" in refusal(
        "run_classifier", "--do_eval", output_dir=tmp_path / "a", train_file=flags["train_file"]
    )


@pytest.mark.slow
@pytest.mark.parametrize("label", [lambda n: n / 7, lambda n: [f"a{n % 2}", f"b{n % 3}"]])
def test_long_texts_are_read_in_windows(label):
    rows = [{"text": " ".join(own * 3), "label": label(n)} for n, own in enumerate(DOCUMENTS)]
    result = bertkit.train("classifier", rows, rows, num_replicas=2, **AUTO)
    assert result._bundle.settings["long_texts"] == "windows"
    assert result.metrics.get("spearman", result.metrics.get("micro_f1")) > 0.8


@pytest.mark.slow
def test_text_gets_a_learning_rate_and_records_keep_googles(tmp_path):
    def options(name, path):
        words = "--do_train --do_export=false --num_train_steps=2 --num_warmup_steps=1"
        flags = {"init_checkpoint": PRETRAINED, "output_dir": tmp_path / name}
        with killed_at(0):
            run("run_pretraining", words, input_file=ORIGINAL / path, **flags)
        own = read_json(tmp_path / name / "run.json")["options"]
        return own["recipe"], own["learning_rate"], own["adam_bias_correction"]

    assert options("text", "corpus.txt") == ("auto", 3e-4, True)
    assert options("records", "examples.tfrecord") == ("paper", 5e-5, False)


@pytest.mark.slow
def test_several_labels_get_a_threshold_that_a_rerun_does_not_tune(tmp_path):
    rows = [
        {"text": text, "label": [label, "any"][: 1 + n % 2]}
        for n, (text, label) in enumerate(TOPICS)
    ]
    flags = {"init_checkpoint": PRETRAINED, "num_train_epochs": 1, "output_dir": tmp_path}
    for _ in range(2):
        result = bertkit.train("classifier", rows, rows, **flags)
        assert read_json(tmp_path / "model" / "config.json")["bertkit"]["thresholds"] == [0.3] * 4
    for answer in result.model(TEXTS):
        assert answer.labels == [name for name, p in answer.probabilities.items() if p > 0.3]


@pytest.mark.slow
def test_a_continued_run_is_not_scored_on_rows_that_it_trained_on(task_files, tmp_path):
    flags = {"train_file": task_files / "topics.csv", "num_train_epochs": 1, "do_export": False}
    run("run_classifier", output_dir=tmp_path / "all", **AUTO, **flags)
    run(
        "run_classifier",
        "--holdout_method=stratified",
        output_dir=tmp_path / "most",
        **AUTO,
        **flags,
    )
    more = {"num_train_epochs": 2, "do_export": False, "output_dir": tmp_path / "more"}
    assert "held no rows out" in refusal("run_classifier", resume_from=tmp_path / "all", **more)
    assert "Dev set" in run("run_classifier", resume_from=tmp_path / "most", **more)


@pytest.mark.slow
def test_the_folds_have_the_shape_of_the_runs_schedule(monkeypatch):
    def stop(trainer, examples, schedule, **_):
        raise LookupError(schedule, trainer.job.schedule)

    monkeypatch.setattr("bertkit.training.loop.Trainer.trial", stop)
    shape = {"learning_rate_schedule": "level", "final_learning_rate": 5e-5}
    with pytest.raises(LookupError) as stopped:
        bertkit.train("classifier", ROWS, verbose=False, **AUTO, **shape)
    for schedule in stopped.value.args:
        assert (schedule.final, schedule.level_until) == (5e-5, round(0.8 * schedule.steps))
