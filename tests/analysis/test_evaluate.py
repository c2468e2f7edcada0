"""bertkit.evaluate: a run's own scores from every form of its model, intervals and comparisons."""

import json
import shutil

import numpy as np
import pytest
from helpers import ORIGINAL, PRETRAINED, TOPICS, in_every_file, read_json, refusal, run

import bertkit
from bertkit.analysis import intervals
from bertkit.interface.predictions import Resampler
from bertkit.tasks.common import classes

ROWS = [{"text": text, "label": label} for text, label in TOPICS]


@pytest.fixture(scope="module")
def topics(trained):
    return bertkit.load(trained("classifier"))


@pytest.fixture(autouse=True)
def fewer_draws(monkeypatch):
    monkeypatch.setattr(intervals, "DRAWS", 400)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["classifier", "regression", "squad", "ner", "swag", "embedding"])
def test_every_form_of_a_model_gives_its_runs_scores(kind, trained, commands, tmp_path):
    if kind == "embedding":
        rows = [{"query": text[:20], "passage": text} for text, _ in TOPICS]
        folder, path = tmp_path / "run", in_every_file(rows, tmp_path)[0]
        bertkit.train(kind, path, path, init_checkpoint=PRETRAINED, output_dir=folder)
    else:
        folder, path = trained(kind), commands[kind][1]["eval_file"]
    run("export", str(folder), format="onnx", output_dir=tmp_path / "onnx")
    alone = shutil.copytree(folder / "saved_model", tmp_path / "alone")
    expected = read_json(folder / "metrics.json")
    first, *others = bertkit.evaluate([folder, alone, tmp_path / "onnx"], path)
    assert first.metrics == pytest.approx(expected, abs=1e-4)
    del expected["also_in_training"]
    for report in others:
        assert report.metrics == pytest.approx(expected, abs=1e-4)
        assert report.differences[report.predictions.best_by].is_within_noise
    scores = {n for n, value in expected.items() if isinstance(value, float) and "best" not in n}
    assert first.intervals.keys() == scores
    assert all(low <= first.metrics[n] <= high for n, (low, high) in first.intervals.items())
    assert "95% interval" in repr(first) and "95% interval" in first._repr_html_()


@pytest.mark.slow
def test_every_form_of_a_pretrained_model_is_scored_on_records(trained, tmp_path):
    folder, records = trained("pretraining"), ORIGINAL / "examples.tfrecord"
    run("export", str(folder), format="onnx", output_dir=tmp_path)
    *whole, exported = bertkit.evaluate([folder, folder / "saved_model", tmp_path], records)
    expected = read_json(folder / "metrics.json")
    for report in whole:
        assert report.metrics == pytest.approx(expected, abs=1e-4)
    for name in ("masked_lm_loss", "masked_lm_accuracy"):
        assert exported.metrics[name] == pytest.approx(expected[name], abs=1e-4)
    assert "loss" not in exported.differences  # since it lacks the next sentence's
    with pytest.raises(ValueError, match="create_pretraining_data.py"):
        bertkit.evaluate(tmp_path, ["A text."])


def test_a_label_that_the_model_lacks_is_an_error(topics):
    text = "<script>$1 or $2</script>"
    report = bertkit.evaluate(topics, [*ROWS, {"text": text, "label": "<b>"}])
    assert report.metrics["accuracy"] == len(ROWS) / (len(ROWS) + 1)
    assert report.unknown_labels == {"<b>": 1} and "'<b>' (1)" in repr(report)
    (error,) = report.errors
    assert (error["row"], error["text"], error["gold"]) == (len(ROWS), text, "<b>")
    assert report.classes["<b>"]["recall"] == 0 and report.classes["sea"]["recall"] == 1
    shown = report._repr_html_()
    assert "&lt;script&gt;" in shown and "<script>" not in shown and "<b>" not in shown
    assert "data:image/png" in shown
    with pytest.raises(ValueError, match="none of the model's labels.* label_column"):
        bertkit.evaluate(topics, [{"text": "a", "label": "x"}])
    with pytest.raises(ValueError, match="has no label column"):
        bertkit.evaluate(topics, ["a"])


def test_every_container_is_scored(topics, tmp_path, monkeypatch):
    monkeypatch.setattr(intervals, "DRAWS", 10)
    for path in in_every_file(ROWS, tmp_path):
        assert bertkit.evaluate(topics, path).metrics["accuracy"] == 1, path


def test_rows_are_left_out_as_in_a_dev_set(topics):
    odd = [{"text": "a", "label": "-"}, {"text": "b", "label": "sea", "answer": "reject"}]
    rows = [row | {"answer": "accept"} for row in ROWS] + odd + [{"text": "c", "label": ""}]
    report = bertkit.evaluate(topics, rows, skip_unlabelled=True)
    assert (report.metrics["eval_examples"], report.metrics["accuracy"]) == (len(ROWS), 1)
    assert all(low < 1 for low, _ in report.intervals.values())


def test_four_rows_that_differ_are_within_the_noise():
    differs = np.arange(500) < 4
    draws = intervals.draw(Resampler(500, lambda rows: {"gap": differs[rows].mean()}))
    assert intervals.of_difference(4 / 500, draws["gap"], 1 / 500)[0] < 0


@pytest.mark.slow
def test_a_model_of_glue_reads_its_own_files(tmp_path):
    for name in ("train.tsv", "dev.tsv"):
        lines = (f"x\t{n % 2}\t\t{text}\n" for n, (text, _) in enumerate(TOPICS))
        (tmp_path / name).write_text("".join(lines))
    how = {"task_name": "CoLA", "data_dir": tmp_path, "init_checkpoint": PRETRAINED}
    result = bertkit.train("classifier", learning_rate=3e-3, num_train_epochs=30, **how)
    report = bertkit.evaluate(result, tmp_path / "dev.tsv")
    assert report.metrics["mcc"] == result.metrics["mcc"] and report.predictions.best_by == "mcc"
    rows = [{"text": text, "label": n % 2} for n, (text, _) in enumerate(TOPICS)]
    odd = bertkit.evaluate(result, [*rows, {"text": "a", "label": "other"}])
    assert odd.metrics["recall"] == result.metrics["recall"] == odd.classes["1"]["recall"]


def test_the_command_writes_only_where_it_is_told_to(topics, task_files, tmp_path, monkeypatch):
    monkeypatch.setattr("bertkit.export.loading.load", lambda *_: topics)
    monkeypatch.chdir(tmp_path)
    flags = {"eval_file": task_files / "topics.csv"}
    assert "within the noise" in run("evaluate", "a b", **flags) and not any(tmp_path.iterdir())
    for _ in range(2):
        run("evaluate", "a", output_dir="out", **flags)
    assert read_json("out/evaluation.json")["models"][0]["metrics"]["accuracy"] == 1
    (tmp_path / "out" / "errors.tsv").write_text("mine")
    assert "has changed since" in refusal("evaluate", "a", output_dir="out", **flags)


def test_a_worse_model_is_told_from_the_noise(topics, trained, tmp_path):
    folder = shutil.copytree(trained("classifier") / "model", tmp_path / "model")
    config = read_json(folder / "config.json")
    config["id2label"] |= {"0": config["id2label"]["1"], "1": config["id2label"]["0"]}
    config["label2id"] = {name: int(number) for number, name in config["id2label"].items()}
    (folder / "config.json").write_text(json.dumps(config))
    reports = bertkit.evaluate([topics, folder], ROWS)
    change = reports[1].differences["accuracy"]
    assert change.value == pytest.approx(-sum(row["label"] != "sea" for row in ROWS) / len(ROWS))
    assert not change.is_within_noise and f"{folder} is worse than" in repr(reports)


@pytest.mark.slow
def test_intervals_cover_the_true_score_95_times_in_100():
    generator, count, covered = np.random.default_rng(0), 300, []
    # [gold, one model's answer, another's], with a rare class
    one = np.array([[0.9, 0.08, 0.02], [0.2, 0.75, 0.05], [0.2, 0.2, 0.6]])
    other = 0.8 * np.eye(3) + 0.2 / 3
    chances = np.array([0.6, 0.3, 0.1])[:, None, None] * one[:, :, None] * other[None]

    def scores(cube):
        first = classes.score_classes(cube.sum(2))
        gap = np.trace(cube.sum(1)) / cube.sum() - first["accuracy"]
        return {name: first[name] for name in ("accuracy", "macro_f1", "mcc")} | {"gap": gap}

    def cube(cells):
        return np.bincount(cells, minlength=27).reshape(3, 3, 3)

    truth = scores(chances)
    for cells in generator.choice(27, (600, count), p=chances.ravel()):
        resampler = Resampler(count, lambda rows, c=cells: scores(cube(c[rows])), {"accuracy": 1})
        own, draws = scores(cube(cells)), intervals.draw(resampler)
        found = intervals.of_scores(own, draws, resampler)
        found["gap"] = intervals.of_difference(own["gap"], draws["gap"], 1 / count)
        covered.append([low <= truth[name] <= high for name, (low, high) in found.items()])
    assert all(0.93 <= share <= 0.97 for share in np.mean(covered, 0)), np.mean(covered, 0)
