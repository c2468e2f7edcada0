"""A head of the user's own is trained and stored like any other."""

import importlib
import re
import shutil
from pathlib import Path

import keras
import numpy as np
import pytest
from helpers import PRETRAINED, ROOT, TOPICS, as_flags, read_json, refusal, run

import bertkit
from bertkit.interface.task import known_tasks
from bertkit.modeling import BertClassifier, Pretrained
from bertkit.modeling.checkpoints.weights import named_weights
from bertkit.training.monitoring import goodness


class Deeper(BertClassifier):
    def __init__(self, config, **kwargs):
        super().__init__(config, **kwargs)
        self.extra = keras.layers.Dense(config.hidden_size)
        self.blocks = [
            keras.Sequential([keras.layers.Dense(32), keras.layers.BatchNormalization()])
        ]
        self.scale = self.add_weight((), "ones")

    def logits(self, inputs, **how):
        hidden = self.blocks[0](self.extra(self.pooled(inputs, **how)))
        return {"logits": self.classifier(hidden) * self.scale}


def own(model):
    return {n: w.variable.numpy() for n, w in named_weights(model).items() if n.startswith("own.")}


@pytest.mark.slow
def test_a_subclass_has_all_its_weights_trained_resumed_and_stored(tmp_path, monkeypatch, caplog):
    start = Deeper.from_pretrained(PRETRAINED)
    assert "The layer 'extra' starts from random weights" in caplog.text
    assert len(named_weights(start)) == len(start.weights)
    assert {"own.extra.kernel", "own.blocks.0.1.moving_mean", "own.scale"} < own(start).keys()

    monkeypatch.setattr("bertkit.modeling.BertClassifier", Deeper)
    rows = [{"text": text, "label": label} for text, label in TOPICS]
    options = {"init_checkpoint": PRETRAINED, "learning_rate": 1e-2, "save_checkpoints_steps": 1}
    result = bertkit.train("classifier", rows, do_eval=False, output_dir=tmp_path, **options)
    first, last = (
        Pretrained(tmp_path / "checkpoints" / "model.ckpt-1"),
        Deeper.from_pretrained(tmp_path),
    )
    assert all((first.weights[name].read() != value).any() for name, value in own(last).items())
    np.testing.assert_equal(own(last), own(result._bundle.model))
    answer = bertkit.load(tmp_path)("The river")
    assert answer.probabilities == pytest.approx(result.model("The river").probabilities)

    (tmp_path / "checkpoints" / "model.ckpt-2.index").unlink()
    options |= {"do_eval": False, "do_export": False}
    again = bertkit.train("classifier", rows, output_dir=tmp_path, **options)
    np.testing.assert_equal(own(again._bundle.model), own(last))

    monkeypatch.undo()  # without its class, the head is not used in silence
    assert "Deeper.from_pretrained" in refusal("predict", str(tmp_path / "model"), "text")
    assert "has no classification head" in refusal(
        "run_classifier", "--do_export", output_dir=tmp_path
    )


@pytest.mark.slow
def test_the_manuals_new_task(tmp_path, monkeypatch):
    page = (ROOT / "docs" / "new-task.md").read_text("utf-8")
    script, in_python, with_the_class, reader, task = re.findall(r"```python\n(.*?)```", page, re.S)
    assert len(script.splitlines()) < 60
    (tmp_path / "run_stars.py").write_text(script, "utf-8")
    stars = {"river": 1, "bakery": 3, "sea": 5}
    (tmp_path / "stars.csv").write_text(
        "text,stars\n" + "".join(f'"{t}",{stars[n]}\n' for t, n in TOPICS)
    )
    shutil.copytree(
        PRETRAINED, tmp_path / "google-bert" / "bert-base-uncased"
    )  # in the default's place
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    module = importlib.import_module("run_stars")

    command = re.search(r"^python run_stars.py (.*)", page.replace("\\\n", ""), re.M)[1]
    longer = as_flags(command, num_train_epochs=150, learning_rate=3e-3, eval_steps=1000)
    module.flags.main(module.Options, module.run, [*longer, "--adam_bias_correction"])
    assert read_json("output/stars/metrics.json") == {
        "accuracy": 1,
        "mean_miss": 0,
        "also_in_training": 21,
    }
    assert Path("output/stars/stars.txt").read_text().split() == [str(stars[n]) for _, n in TOPICS]
    again = "--do_eval --eval_file=stars.csv --output_dir=output/stars"  # with no --width
    module.flags.main(module.Options, module.run, again.split())
    assert module.Rater.from_pretrained("output/stars").hidden.units == 32
    assert goodness({"mean_miss": 1}, "-mean_miss") == goodness({"mse": 1}, "mse") == -1
    assert (bertkit.load("output/stars")(TOPICS[-1][0])["logits"] > 0).all()
    exec(in_python, found := {})
    assert found["result"].metrics.keys() == {"accuracy", "mean_miss", "also_in_training"}
    exec(with_the_class, found)
    assert found["logits"].shape == (1, 4)
    exec(reader, found)
    assert found["stars"].tolist() == [stars[name] for _, name in TOPICS]

    with monkeypatch.context() as patch:
        patch.setattr("bertkit.interface.task._by_head", dict(known_tasks()))
        exec(task, vars(module))
        module.flags.main(module.Options, module.run, [*again.split(), "--do_export"])
        texts, expected = [text for text, _ in TOPICS], [{"stars": stars[n]} for _, n in TOPICS]
        assert bertkit.load("output/stars/model")(texts) == expected
        assert "A BERT that rates a review" in Path("output/stars/model/README.md").read_text()
        run("export", "output/stars --format=litert --eval_file=stars.csv --output_dir=phone")
        assert read_json("phone/bertkit.json")["trial"]["float32"]["accuracy"] == 1
        assert bertkit.load("phone")(texts) == expected
        run("export", "output/stars --format=onnx --output_dir=served")
        assert bertkit.load("served")(texts) == expected
    assert bertkit.load("output/stars")(texts) == expected  # where the task is not known
