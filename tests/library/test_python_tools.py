"""Pickling, process pools, scikit-learn and callbacks."""

import pickle
import shutil

import numpy as np
import pytest
from helpers import PRETRAINED, ROOT, TOPICS, plain, python, run

import bertkit

TEXTS = [text for text, _ in TOPICS]
ROWS = [{"text": text, "label": label} for text, label in TOPICS]
SHORT = {"init_checkpoint": PRETRAINED, "num_train_epochs": 2, "do_eval": False}

POOLS = """
import multiprocessing, sys, joblib, bertkit

export, checkpoint = map(bertkit.load, sys.argv[1:])
texts = ["The river.", "Bread."] * 2
expected = [*map(export, texts)]
assert joblib.Parallel(2)(map(joblib.delayed(export), texts)) == expected

def inherited(text):
    return export(text)

def reloaded(text):
    global export
    export = bertkit.load(sys.argv[1])
    return export(text)

def refused(text):
    return checkpoint(text)

checkpoint(texts)
with multiprocessing.get_context("fork").Pool(1) as pool:
    assert pool.map_async(export, texts).get(60) == expected
    assert pool.map_async(inherited, texts).get(60) == expected
    assert pool.map_async(reloaded, texts).get(60) == expected
    for function, values in (checkpoint, texts), (refused, texts), (bertkit.load, sys.argv[2:]):
        try:
            pool.map_async(function, values).get(60)
        except ValueError as error:
            print("forked" in str(error))
"""


@pytest.mark.slow
def test_a_predictor_of_any_format_outlives_its_folder(trained, tmp_path):
    folder = shutil.copytree(trained("classifier"), tmp_path / "run")
    run("export", str(folder), format="onnx", output_dir=folder / "onnx")
    assert python(POOLS, folder / "onnx", folder / "model", cwd=ROOT).split() == ["True"] * 3
    models = [
        bertkit.load(folder / name, batch_size=5) for name in ("model", "saved_model", "onnx")
    ]
    pickles = [*map(pickle.dumps, models)]
    shutil.rmtree(folder)
    for model, content in zip(models, pickles, strict=True):
        again = pickle.loads(pickle.dumps(pickle.loads(content)))
        assert again.batch_size == 5 and plain(again(TEXTS)) == plain(model(TEXTS))
        assert bertkit.evaluate(again, ROWS).metrics["accuracy"] == 1


@pytest.mark.slow
@pytest.mark.saved_models(False)
def test_a_result_pickles_and_callbacks_get_each_logged_step(tmp_path):
    calls = []
    how = SHORT | {
        "do_eval": True,
        "train_batch_size": 4,
        "callbacks": [lambda *c: calls.append(c)],
    }
    result = bertkit.train("classifier", ROWS, ROWS, **how)
    steps = [step for step, metrics in calls if {"loss", "learning_rate"} <= metrics.keys()]
    assert steps == [*range(1, calls[-1][0] + 1)] and len(steps) >= 10
    assert calls[-1][1]["dev_accuracy"] == result.metrics["accuracy"]

    again = pickle.loads(pickle.dumps(result))
    assert (again.metrics, again.files, again.options) == (
        result.metrics,
        result.files,
        result.options,
    )
    again.save(tmp_path)
    for model in again.model, bertkit.load(tmp_path):
        assert plain(model(TEXTS)) == pytest.approx(plain(result.model(TEXTS)), abs=1e-6)
    with pytest.raises(ValueError, match="list of functions"):
        bertkit.train("classifier", ROWS, callbacks=print)


@pytest.mark.slow
def test_the_classifier_in_scikit_learns_tools():
    from sklearn.model_selection import GridSearchCV
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import FunctionTransformer

    texts, labels = np.array(TEXTS * 2), np.array([len(label) * 10 for _, label in TOPICS] * 2)
    how = SHORT | {"recipe": "paper", "adam_bias_correction": True, "num_train_epochs": 120}
    classifier = bertkit.sklearn.TextClassifier(**how, train_batch_size=16)
    pipeline = make_pipeline(FunctionTransformer(np.char.lower), classifier)
    halves = [np.split(np.arange(len(texts)), 2)]
    grid = {"textclassifier__learning_rate": [1e-7, 3e-3]}
    search = GridSearchCV(pipeline, grid, cv=halves, error_score="raise").fit(texts, labels)
    assert (search.best_index_, search.best_score_) == (1, 1)
    predicted = pickle.loads(pickle.dumps(search)).predict(texts)
    assert predicted.dtype == labels.dtype and predicted.tolist() == labels.tolist()

    classifier.set_params(learning_rate=3e-3, num_train_epochs=40)
    says_yes = np.arange(len(texts)) < len(TEXTS)  # so each text has both labels
    classifier.fit(texts, says_yes, sample_weight=np.where(says_yes, 9, 1))
    assert classifier.predict(texts).dtype == bool
    assert classifier.predict_proba(texts)[:, 1].mean() == pytest.approx(0.9, abs=0.07)
