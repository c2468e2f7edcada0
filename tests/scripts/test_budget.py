"""--train_minutes. The machine's speed is played, so that no test depends on it."""

import numpy as np
import pytest
import tensorflow as tf
from helpers import ORIGINAL, PRETRAINED, read_json, read_weights, refusal, run

from bertkit.tasks.pretraining import schedule
from bertkit.tasks.pretraining.schedule import Speed

pytestmark = pytest.mark.saved_models(False)

SMALL = {
    "input_file": ORIGINAL / "corpus.txt",
    "vocab_file": PRETRAINED / "vocab.txt",
    "max_seq_length": 32,
    "train_batch_size": 8,
    "save_checkpoints_steps": 2,
    "num_workers": 1,
}


def options_of(folder):
    return read_json(folder / "run.json")["options"]


@pytest.mark.slow
def test_the_steps_are_measured_once_and_the_run_is_that_of_those_steps(tmp_path, monkeypatch):
    measure, speeds = schedule._measure, []

    def played(*arguments):
        speeds.append(measure(*arguments))
        return Speed(step=10, score=5)

    monkeypatch.setattr(schedule, "_measure", played)
    monkeypatch.setattr("bertkit.training.estimating.STEP_SECONDS", 0)
    how = SMALL | {"train_minutes": 1, "learning_rate_schedule": "level"}
    run("run_pretraining", "--stop_at_step=2 --do_export=false", **how, output_dir=tmp_path / "a")
    assert "Continuing from step 2" in run("run_pretraining", **how, output_dir=tmp_path / "a")
    ((step, score),) = speeds
    assert step > 0 and score > 0
    chosen = {"num_train_steps": 4, "model_size": "tiny"}  # and three scores
    assert options_of(tmp_path / "a").items() >= chosen.items()
    run(
        "run_pretraining",
        **SMALL | chosen,
        learning_rate_schedule="level",
        output_dir=tmp_path / "b",
    )
    np.testing.assert_equal(read_weights(tmp_path / "a"), read_weights(tmp_path / "b"))

    message = refusal("run_pretraining", **how | {"train_minutes": 2}, output_dir=tmp_path / "a")
    assert "--train_minutes was 1.0 and is now 2.0. To train it for longer" in message
    longer = {"resume_from": tmp_path / "a", "train_minutes": 0.75, "output_dir": tmp_path / "c"}
    assert "from step 3" in run("run_pretraining", "--do_export=false", **longer)
    assert options_of(tmp_path / "c")["num_train_steps"] == 3 + 3


@pytest.mark.parametrize(
    ("rows", "minutes", "size", "reason"),
    [
        (10**4, 10**4, "tiny", "mini needs a text of 3,932,160 tokens"),
        (10**9, 60, "tiny", "mini needs 62,914,560 tokens of training"),
        (10**9, 600, "mini", "small needs 251,658,240 tokens of training"),
        (10**9, 10**4, "small", "a batch of medium does not fit"),
    ],
)
def test_the_size_suits_the_time_and_the_text(rows, minutes, size, reason, tmp_path, monkeypatch):
    def played(data, _):
        config = data.setup.start.config
        if config.num_hidden_layers > 4:
            raise tf.errors.ResourceExhaustedError(None, None, "")
        return Speed(0.01 * (config.hidden_size / 128) ** 2, 0)

    def build(setup, *_, **__):
        raise LookupError(setup)

    monkeypatch.setattr(schedule, "_measure", played)
    monkeypatch.setattr(schedule.Data, "sizes", lambda _: [rows])
    monkeypatch.setattr("bertkit.training.Setup.build", build)
    with pytest.raises(LookupError) as stop:
        run("run_pretraining", **SMALL, train_minutes=minutes, output_dir=tmp_path)
    options, width = (setup := stop.value.args[0]).options, setup.start.config.hidden_size
    assert options.model_size == size and reason in options.chosen["model_size"]
    assert width == schedule.PRESETS[size][1] and options.learning_rate == 1e-3 * 128 / width
    assert options.num_train_steps == pytest.approx(6000 * minutes / (width / 128) ** 2, abs=1)


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("--train_minutes=1 --num_train_steps=100000", "without --num_train_steps"),
        ("--train_minutes=1 --do_eval", "with --do_train"),
        ("--train_minutes=0", "must be above 0"),
        ("--train_minutes=0.1", "is too short: a step takes 10.0 s"),
    ],
)
def test_what_does_not_fit_is_refused(words, cause, tmp_path, monkeypatch):
    monkeypatch.setattr(schedule, "_measure", lambda *_: Speed(10, 5))
    assert cause in refusal("run_pretraining", words, **SMALL, output_dir=tmp_path)
