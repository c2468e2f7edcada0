"""The level schedule, going on from a decayed run, Adam's constants, and dry runs."""

import json
import tempfile

import numpy as np
import pytest
import tensorflow as tf
from helpers import ORIGINAL, PRETRAINED, curves, read_json, read_weights, run

import bertkit
from bertkit.storage import scope
from bertkit.tasks.pretraining import sampling
from bertkit.training import Schedule
from bertkit.training.devices import Devices
from bertkit.training.estimating import Estimator, size_of
from bertkit.training.optimizer import Adam, Constants

pytestmark = pytest.mark.saved_models(False)

START = {"init_checkpoint": PRETRAINED, "input_file": ORIGINAL / "examples.tfrecord"}
SMALL = "--do_train --train_batch_size=4 --num_warmup_steps=2 --learning_rate=1e-3"


def rates(schedule):
    return [float(schedule.rate(step)) for step in range(schedule.steps + 1)]


def test_the_shapes_of_the_schedules():
    assert rates(Schedule(1, 4, 2)) == [0, 0.5, 0.5, 0.25, 0]
    assert rates(Schedule(1, 6, 2, level_until=4, final=0.5)) == [0, 0.5, 1, 1, 1, 0.75, 0.5]
    level = Schedule(1, 12, 4, level_until=12)
    assert rates(level.after(4, 0.2))[4:10] == pytest.approx([0.2, 0.4, 0.6, 0.8, 1, 1])
    assert level.after(4, 1.0) == level.after(4, 2.0) == level


@pytest.mark.parametrize("clip", [0.5, 0])
def test_adams_constants(clip):
    weight, gradient = tf.Variable([[1.0, -2.0]]), np.float32([[3, 4]])
    adam = Adam([weight], Schedule(0.1, 10, 0), constants=Constants(0.5, 0.75, 0.125, 0.2, clip))
    adam.apply([tf.constant(gradient)])
    g = gradient * (clip / 5 or 1)
    update = 0.5 * g / (np.sqrt(0.25 * g * g) + 0.125) + 0.2 * np.float32([[1, -2]])
    np.testing.assert_allclose(weight.numpy(), [[1, -2]] - 0.1 * update, rtol=1e-6)


@pytest.mark.slow
def test_a_level_run_made_longer_is_the_run_that_was_planned_long(tmp_path):
    level = f"{SMALL} --learning_rate_schedule=level --adam_beta2=0.98 --final_learning_rate=1e-4"
    rotating = "--save_checkpoints_steps=1 --keep_checkpoint_max=1 --do_export=false"
    run(
        "run_pretraining",
        level,
        rotating,
        num_train_steps=10,
        output_dir=tmp_path / "short",
        **START,
    )
    printed = run(
        "run_pretraining",
        "--do_train --num_train_steps=20",
        resume_from=tmp_path / "short",
        output_dir=tmp_path / "longer",
    )
    assert "from step 8." in printed and "warms up again" not in printed
    run("run_pretraining", level, num_train_steps=20, output_dir=tmp_path / "long", **START)
    np.testing.assert_equal(read_weights(tmp_path / "longer"), read_weights(tmp_path / "long"))


@pytest.mark.slow
def test_going_on_from_a_decayed_run_warms_up_again(tmp_path):
    run(
        "run_pretraining",
        SMALL,
        "--do_export=false --num_train_steps=4",
        output_dir=tmp_path / "a",
        **START,
    )
    flags = {"resume_from": tmp_path / "a", "output_dir": tmp_path / "b", "num_train_steps": 10}
    assert "warms up again, for 2 steps" in run(
        "run_pretraining", "--do_train --do_export=false --stop_at_step=5", **flags
    )
    run("run_pretraining", "--do_train --do_export=false", **flags)
    found = curves(tmp_path / "b")["learning_rate"]
    assert [found[step] for step in (5, 6, 7)] == pytest.approx([0, 2.5e-4, 4e-4], abs=1e-9)

    flags |= {"output_dir": tmp_path / "c"}  # as begun by a release that did not warm up again
    run("run_pretraining", "--do_train --do_export=false --stop_at_step=5", **flags)
    stored = read_json(tmp_path / "c" / "run.json")
    del stored["schedule"]
    (tmp_path / "c" / "run.json").write_text(json.dumps(stored))
    run("run_pretraining", "--do_train --do_export=false", **flags)
    assert curves(tmp_path / "c")["learning_rate"][6] == pytest.approx(5e-4)


def test_a_dry_run_counts_the_iterations_that_it_skips(monkeypatch):
    now = [0.0]
    monkeypatch.setattr(scope, "seconds", lambda: now[0])
    dry_run, made = Estimator("nowhere", Devices(tf.distribute.get_strategy())), 0
    for outer in dry_run.pace(range(10)):
        for inner in dry_run.pace(range(100)):
            now[0] += 2 if inner or outer else 50  # the very first is traced
            made += 1
    assert made == 9 and dry_run.clock() == 10 * 100 * 2 + 48


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["classifier", "squad", "ner", "swag", "pretraining"])
def test_a_dry_run_leaves_nothing_behind(kind, commands, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setattr("bertkit.training.estimating.STEP_SECONDS", 0)
    text = {"input_file": ORIGINAL / "corpus.txt"}
    script, flags = commands.get(kind) or ("run_pretraining", text)
    flags = flags | {"init_checkpoint": PRETRAINED, "output_dir": tmp_path / "a" / "b"}
    printed = run(script, "--dry_run", **flags)
    assert all(f"  {what}:" in printed for what in ("Time", "Memory", "Disk", "Passes"))
    assert "Dev set" not in printed and "Saved the model" not in printed
    assert not [
        path
        for path in tmp_path.iterdir()
        if "autograph" not in path.name and "pycache" not in path.name
    ]


@pytest.mark.slow
def test_a_dry_run_knows_the_disk_and_the_passes_from_a_sample(tmp_path, monkeypatch):
    (tmp_path / "a.txt").write_text("\n".join([(ORIGINAL / "corpus.txt").read_text()] * 300))
    monkeypatch.setattr(sampling, "SAMPLE_CHARACTERS", 100_000)
    options = {"init_checkpoint": PRETRAINED, "num_train_steps": 12, "save_checkpoints_steps": 3}
    options |= {"train": tmp_path / "a.txt", "output_dir": tmp_path / "out", "max_eval_steps": 2}
    dry = bertkit.train("pretraining", dry_run=True, **options)
    assert dry.metrics is None and not (tmp_path / "out").exists()
    with pytest.raises(ValueError, match="trains no model"):
        dry.save(tmp_path / "saved")
    bertkit.train("pretraining", **options)
    (manifest,) = (tmp_path / "out" / "records").glob("train-????????????.tfrecord.manifest.json")
    assert dry.estimate.passes == pytest.approx(12 * 32 / read_json(manifest)["records"], rel=0.1)
    assert dry.estimate.disk_bytes == pytest.approx(size_of(str(tmp_path / "out")), rel=0.1)
