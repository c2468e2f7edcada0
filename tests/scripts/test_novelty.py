"""A classifier's novelty, in every format."""

import numpy as np
import pytest
import safetensors.numpy
from helpers import DOCUMENTS, PRETRAINED, run

import bertkit
from bertkit.tasks.classifier import novelty


def word_texts(document, count, seed):
    rng, words = np.random.default_rng(seed), " ".join(DOCUMENTS[document][:2]).split()
    return [" ".join(rng.choice(words, 12)) for _ in range(count)]


def labelled(count, seed):
    return [{"text": t, "label": "ab"[n]} for n in (0, 1) for t in word_texts(n, count, seed)]


@pytest.mark.parametrize("sizes", [[1] * 12, [2, 3, 40], [5, 5], [1, 100]])
def test_every_centre_is_the_mean_of_at_least_five_rows(sizes):
    classes = np.repeat(np.arange(len(sizes)), sizes)
    shares = novelty.centres(np.eye(len(classes)), classes, novelty.MIN_GROUP)
    assert shares.max() <= 1 / 5 + 1e-9
    assert (shares > 0).sum(0).tolist() == [1] * len(classes)


@pytest.mark.slow
def test_every_format_gives_the_same_novelty_and_is_not_sure_of_novel_texts(tmp_path):
    folder, how = tmp_path / "run", {"init_checkpoint": PRETRAINED, "min_precision": 0.6}
    result = bertkit.train("classifier", labelled(60, 0), labelled(100, 1), **how)
    result.save(folder)
    known, strange = word_texts(0, 100, 2), ["? " * 12, ".", *word_texts(3, 50, 2)]
    expected = result.model(known + strange)
    assert np.mean([answer.novelty > 0.5 for answer in expected[:100]]) < 0.15
    assert any(answer.is_sure for answer in expected[:100])
    assert np.mean([answer.novelty > 0.5 for answer in expected[100:]]) > 0.5
    assert not any(answer.is_sure for answer in expected if answer.novelty > 0.5)

    stored = safetensors.numpy.load_file(folder / "model" / "novelty.safetensors")
    assert len(stored["centres"]) <= 120 / 5
    for format in ("onnx", "litert"):
        run("export", str(folder), format=format, output_dir=tmp_path / format)
    for path in (folder / "model", folder / "saved_model", tmp_path / "onnx", tmp_path / "litert"):
        answers = bertkit.load(path)(known + strange)
        assert [a.novelty for a in answers] == pytest.approx(
            [a.novelty for a in expected], abs=1e-3
        )
        assert [a.is_sure for a in answers] == [a.is_sure for a in expected]


@pytest.mark.slow
@pytest.mark.saved_models(False)
def test_a_model_that_was_not_fitted_with_it_has_none(trained, tmp_path):
    assert bertkit.load(trained("classifier"))("The river.").novelty is None
    how = {"num_train_epochs": 1, "dev": labelled(30, 1)}
    bertkit.train("classifier", labelled(20, 0), init_checkpoint=PRETRAINED, **how).save(tmp_path)
    how |= {"init_checkpoint": tmp_path, "recipe": "paper"}
    assert bertkit.train("classifier", labelled(20, 2), **how).model("The river.").novelty is None
