"""The trainer's promises: resuming, the output folder, and refusing bad input before it starts."""

import json
import re
import shutil
import signal
import time

import numpy as np
import pytest
import tensorflow as tf
from helpers import ORIGINAL, PRETRAINED, curves, read_json, read_weights, refusal, run, start

from bertkit.modeling import BertPretrainer
from bertkit.modeling.checkpoints.weight_files import open_tf1
from bertkit.storage.run_info import checkpoint_prefixes
from bertkit.training.optimizer import Adam, Schedule

pytestmark = pytest.mark.saved_models(False)

RECORDS = ORIGINAL / "examples.tfrecord"
PRETRAIN = {
    "init_checkpoint": PRETRAINED,
    "input_file": RECORDS,
    "train_batch_size": 6,
    "learning_rate": 2e-3,
}
PRETRAIN |= {
    "num_train_steps": 12,
    "num_warmup_steps": 2,
    "save_checkpoints_steps": 4,
    "dropout": 0.1,
}
MRPC = {"task_name": "MRPC", "data_dir": ORIGINAL / "mrpc", "init_checkpoint": PRETRAINED}
QUICK = "--do_train --do_export=false"


def saved_steps(folder):
    return [
        int(prefix.rpartition("-")[2])
        for prefix in checkpoint_prefixes(str(folder / "checkpoints"))
    ]


def state(folder):
    """Every value of the newest checkpoint."""
    reader = tf.train.load_checkpoint(checkpoint_prefixes(str(folder / "checkpoints"))[0])
    return {name: reader.get_tensor(name).tobytes() for name in reader.get_variable_to_shape_map()}


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    folder = tmp_path_factory.mktemp("finished")
    run("run_pretraining", output_dir=folder, **PRETRAIN)
    return folder


@pytest.fixture
def copy(finished, tmp_path):
    return shutil.copytree(finished, tmp_path / "copy")


@pytest.mark.saved_models(True)
def test_the_output_folder(finished):
    names = {path.name for path in finished.iterdir() if path.name[0] != "."}
    assert names == {
        "model",
        "saved_model",
        "checkpoints",
        "tensorboard",
        "metrics.json",
        "eval_results.txt",
        "run.json",
    }
    assert {path.name for path in (finished / "model").iterdir()} == {
        "README.md",
        "config.json",
        "model.safetensors",
        "vocab.txt",
        "tokenizer.json",
        "tokenizer_config.json",
    }
    record = read_json(finished / "run.json")
    assert (record["format_version"], record["options"]["max_seq_length"]) == (6, 48)
    assert record["versions"]["tensorflow"] == tf.__version__
    assert saved_steps(finished) == [12, 8, 4]
    rates = curves(finished)["learning_rate"]
    assert [rates[step] for step in (1, 2, 3, 12)] == pytest.approx(
        [0, 1e-3, 2e-3 * 10 / 12, 2e-3 / 12]
    )


@pytest.mark.slow
@pytest.mark.saved_models(True)
def test_a_damaged_checkpoint_is_passed_over_and_the_run_ends_the_same(finished, copy):
    data = copy / "checkpoints" / "model.ckpt-12.data-00000-of-00001"
    data.write_bytes(data.read_bytes()[:-100])
    shutil.rmtree(copy / "saved_model")
    printed = run("run_pretraining", output_dir=copy, **PRETRAIN)
    assert "model.ckpt-12 is damaged" in printed and "Continuing from step 8" in printed
    assert state(copy) == state(finished)
    assert (copy / "saved_model" / "saved_model.pb").exists()


@pytest.mark.slow
def test_a_finished_run_says_so_and_completes_what_is_missing(finished, copy):
    (copy / "metrics.json").unlink()
    assert "has finished its 12 steps" in run("run_pretraining", output_dir=copy, **PRETRAIN)
    assert read_json(copy / "metrics.json") == read_json(finished / "metrics.json")


@pytest.mark.slow
def test_another_run_is_refused_until_overwrite(copy, tmp_path):
    message = refusal(
        "run_pretraining", output_dir=copy, **PRETRAIN | {"learning_rate": 1e-3, "seed": 1}
    )
    assert "--learning_rate was 0.002 and is now 0.001; --seed was 12345 and is now 1" in message
    assert "--overwrite" in message
    assert "training data" in refusal(
        "run_pretraining",
        output_dir=copy,
        **PRETRAIN | {"input_file": f"{RECORDS},{shutil.copy(RECORDS, tmp_path)}"},
    )
    assert "BertPretrainer" in refusal("run_classifier", output_dir=copy, **MRPC)
    assert "it trained a model" in refusal(
        "run_pretraining", "--do_eval", output_dir=copy, **PRETRAIN
    )
    assert "which training would replace" in refusal(
        "run_pretraining", "--overwrite", output_dir=copy, **PRETRAIN | {"init_checkpoint": copy}
    )

    (copy / "notes.txt").write_text("mine")
    run("run_classifier", QUICK, "--overwrite --num_train_epochs=1", output_dir=copy, **MRPC)
    assert {path.name for path in copy.iterdir() if path.name[0] != "."} == {
        "notes.txt",
        "run.json",
        "checkpoints",
        "tensorboard",
    }


def test_a_folder_of_the_users_own_is_left_alone(tmp_path):
    (tmp_path / "model").mkdir()
    (tmp_path / "model" / "mine.txt").write_text("mine")
    assert "--overwrite" in refusal("run_pretraining", output_dir=tmp_path, **PRETRAIN)
    assert (tmp_path / "model" / "mine.txt").read_text() == "mine"


def test_a_users_model_folder_survives_scoring_exporting_and_training_beside_it(finished, tmp_path):
    shutil.copytree(finished / "model", tmp_path / "model")
    (tmp_path / "model" / "README.md").write_text("mine")
    run("run_pretraining", "--do_eval", input_file=RECORDS, output_dir=tmp_path)
    assert "is not bertkit's" in refusal("run_pretraining", "--do_export", output_dir=tmp_path)
    assert "is not bertkit's" in refusal("run_pretraining", output_dir=tmp_path, **PRETRAIN)
    assert (tmp_path / "model" / "README.md").exists()


def test_without_training_the_folders_own_model_is_used(finished, copy):
    run("run_pretraining", "--do_eval", input_file=RECORDS, output_dir=copy)
    assert (copy / "eval_results.txt").read_text() == (finished / "eval_results.txt").read_text()
    assert read_json(copy / "run.json") == read_json(finished / "run.json")


def test_a_checkpoint_opens_by_itself(finished, tmp_path):
    run(
        "run_pretraining",
        "--do_export",
        init_checkpoint=finished / "checkpoints" / "model.ckpt-12",
        output_dir=tmp_path,
    )
    np.testing.assert_equal(read_weights(tmp_path), read_weights(finished))


@pytest.mark.slow
def test_resume_from_our_run_with_other_records(finished, tmp_path):
    run(
        "create_pretraining_data",
        "--max_seq_length=64",
        input_file=ORIGINAL / "corpus.txt",
        vocab_file=PRETRAINED / "vocab.txt",
        output_file=tmp_path / "long",
    )
    flags = {
        "resume_from": finished,
        "input_file": tmp_path / "long",
        "num_warmup_steps": 2,
        "output_dir": tmp_path / "out",
    }
    assert "has done 12 steps" in refusal("run_pretraining", num_train_steps=12, **flags)
    assert "from step 12" in run("run_pretraining", QUICK, num_train_steps=15, **flags)
    assert list(curves(tmp_path / "out")["loss"]) == [13, 14, 15]


def test_resume_from_googles_run_takes_adams_state(tmp_path):
    prefix = str(ORIGINAL / "trained" / "model.ckpt-20")
    run(
        "run_pretraining",
        QUICK,
        "--num_train_steps=21 --num_warmup_steps=5 --train_batch_size=16",
        resume_from=prefix,
        bert_config_file=PRETRAINED / "bert_config.json",
        input_file=RECORDS,
        output_dir=tmp_path,
    )
    expected = read_json(ORIGINAL / "training.json")["trajectory"][-1]["masked_lm_loss"]
    assert curves(tmp_path)["masked_lm_loss"] == {21: pytest.approx(expected, abs=1e-5)}
    ours, name = (
        str(tmp_path / "checkpoints" / "model.ckpt-21"),
        "bert.encoder.layer.0.intermediate.dense.weight",
    )
    (m0, m1), (v0, v1) = (
        [open_tf1(p, slot)[name].read() for p in (prefix, ours)] for slot in ("/adam_m", "/adam_v")
    )
    np.testing.assert_allclose(
        v1, 0.999 * v0 + 0.001 * ((m1 - 0.9 * m0) / 0.1) ** 2, rtol=1e-4, atol=1e-12
    )


@pytest.mark.parametrize("script", ["run_pretraining", "run_classifier"])
@pytest.mark.slow
@pytest.mark.optimized
def test_killed_runs_end_with_the_same_bits(script, tmp_path):
    flags = (
        PRETRAIN | {"num_train_steps": 150}
        if script == "run_pretraining"
        else MRPC | {"train_batch_size": 4, "num_train_epochs": 40, "dropout": 0.1}
    )
    flags |= {"save_checkpoints_steps": 1}  # so that kills land in saves
    killed, reached = tmp_path / "killed", 0
    for stop in [signal.SIGKILL, signal.SIGTERM if script == "run_pretraining" else signal.SIGINT]:
        process = start(script, QUICK, output_dir=killed, **flags)
        while max(saved_steps(killed), default=0) < reached + 5:
            assert process.poll() is None, process.stdout.read()
            time.sleep(0.02)
        process.send_signal(signal.SIGSTOP)
        assert "Another process is using" in refusal(script, QUICK, output_dir=killed, **flags)
        process.send_signal(stop)
        process.send_signal(signal.SIGCONT)
        printed, reached = process.communicate()[0], saved_steps(killed)[0]
    assert process.returncode == 128 + stop
    assert f"saved at step {reached}" in printed
    assert (
        printed.startswith(("The first records", "Labels:")) and "Traceback" not in printed
    )  # and no start-up noise

    for folder in (killed, tmp_path / "untouched"):
        run(script, QUICK, output_dir=folder, **flags | {"save_checkpoints_steps": 1000})
    assert state(killed) == state(tmp_path / "untouched")
    assert not list((killed / "checkpoints").glob("*temp*"))


@pytest.mark.slow
def test_a_full_disk_keeps_the_last_checkpoint(finished, tmp_path, monkeypatch):
    save = tf.raw_ops.SaveV2

    def fill_up(prefix, **rest):
        if not prefix.endswith("-8"):
            return save(prefix=prefix, **rest)
        (tmp_path / "checkpoints" / "model.ckpt-8.data-00000-of-00001.tempstate1").write_text(
            "half"
        )
        raise tf.errors.ResourceExhaustedError(None, None, f"{prefix}; No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(tf.raw_ops, "SaveV2", fill_up)
        assert "The disk is full" in refusal(
            "run_pretraining", QUICK, output_dir=tmp_path, keep_checkpoint_max=1, **PRETRAIN
        )
    assert len(list((tmp_path / "checkpoints").glob("model.ckpt-*"))) == 2
    assert "Continuing from step 4" in run(
        "run_pretraining", QUICK, output_dir=tmp_path, **PRETRAIN
    )
    assert state(tmp_path) == state(finished)


def test_nan_stops_the_run_and_keeps_the_last_good_checkpoint(tmp_path):
    message = refusal(
        "run_pretraining",
        output_dir=tmp_path,
        **PRETRAIN | {"learning_rate": 1e30, "save_checkpoints_steps": 1},
    )
    assert "NaN at step 3" in message and "model.ckpt-1." in message
    assert saved_steps(tmp_path) == [1]
    assert not (tmp_path / "model").exists()


@pytest.mark.slow
def test_keep_best_exports_the_best_and_epochs_are_scored(tmp_path):
    flags = MRPC | {
        "train_batch_size": 4,
        "num_train_epochs": 6,
        "learning_rate": 3e-3,
        "keep_best": True,
    }
    rows = len((ORIGINAL / "mrpc" / "train.tsv").read_text().splitlines()) - 1
    run("run_classifier", output_dir=tmp_path, **flags)
    scores = curves(tmp_path, "dev")["accuracy"]
    assert sorted(scores) == [-(-rows * epoch // 4) for epoch in range(1, 7)]
    best = max(sorted(scores), key=scores.get)
    assert best < max(scores)
    assert f"global_step = {best}\n" in (tmp_path / "eval_results.txt").read_text()
    stored = open_tf1(str(tmp_path / "checkpoints" / "best" / f"model.ckpt-{best}"))
    for name, value in read_weights(tmp_path).items():
        np.testing.assert_array_equal(value, stored[name].read())


def test_bias_correction_makes_the_first_update_as_large_as_the_rate():
    moves = []
    for corrects in (True, False):
        bias = tf.Variable([0.0])
        Adam([bias], Schedule(0.1, 10, 0), corrects).apply([tf.constant([0.5])])
        moves.append(float(bias[0]))
    assert moves == pytest.approx([-0.1, -0.1 * 0.1 / 0.001**0.5], rel=1e-3)


def test_an_overflow_in_float16_skips_the_update_and_halves_the_scale():
    bias = tf.Variable([0.0])
    adam = Adam([bias], Schedule(0.1, 10, 0), scales_loss=True)
    assert np.isfinite(adam.apply([tf.constant([np.inf])]))
    assert (float(bias[0]), float(adam.loss_scale())) == (0, 2**14)
    assert float(adam.apply([tf.constant([2.0**13])])) == 0.5
    assert float(bias[0]) < 0


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"max_seq_length": 128}, "--max_seq_length is 128, but"),
        ({"max_predictions_per_seq": 20}, "was made with 7"),
        ({"input_file": "nothing-*.tfrecord"}, "matches no file"),
        ({"init_checkpoint": "./nowhere/model.ckpt"}, "There is no checkpoint at"),
        ({"init_checkpoint": ""}, "Say which model to train"),
        ({"init_checkpoint": "", "model_size": "tiny"}, "Name it with --vocab_file"),
        ({"model_size": "tiny"}, "has a size of its own"),
        ({"do_lower_case": False}, "--do_lower_case=false contradicts"),
        ({"num_replicas": 4}, "4 replicas cannot share evenly"),
        ({"gradient_accumulation_steps": 7}, "has only 6 examples"),
        ({"learning_rate": "nan"}, "must be a finite number"),
        ({"train_batch_size": 0}, "--train_batch_size must be at least 1"),
        ({"lerning_rate": 1}, "Did you mean: learning_rate"),
        ({"keep_best": True}, "--eval_file"),
        ({"output_dir": RECORDS}, "is a file"),
    ],
)
def test_bad_flags(tmp_path, flags, message):
    assert message in refusal("run_pretraining", **PRETRAIN | {"output_dir": tmp_path} | flags)


def test_records_and_vocabularies_that_do_not_fit_the_config(tmp_path):
    def refused(changes, **flags):
        (tmp_path / "config.json").write_text(
            json.dumps(read_json(PRETRAINED / "bert_config.json") | changes)
        )
        return refusal(
            "run_pretraining",
            bert_config_file=tmp_path / "config.json",
            input_file=RECORDS,
            output_dir=tmp_path / "out",
            **flags,
        )

    assert "but the config's vocab_size is 100" in refused({"vocab_size": 100})
    assert "The vocabulary has 330 tokens" in refused(
        {"vocab_size": 100}, vocab_file=PRETRAINED / "vocab.txt"
    )
    assert "only 32 positions" in refused({"max_position_embeddings": 32})
    (tmp_path / "vocab.txt").write_text(
        "\n".join(reversed((PRETRAINED / "vocab.txt").read_text().split()))
    )
    assert "is not that of" in refusal(
        "run_classifier", vocab_file=tmp_path / "vocab.txt", output_dir=tmp_path / "out", **MRPC
    )
    assert "only 64 positions" in refusal(
        "run_classifier", max_seq_length=65, output_dir=tmp_path / "out", **MRPC
    )


def test_a_random_head_is_never_evaluated(tmp_path):
    assert "has no classification head" in refusal(
        "run_classifier", "--do_eval", output_dir=tmp_path, **MRPC
    )
    assert "holds no model" in refusal(
        "run_classifier", "--do_eval", output_dir=tmp_path, **MRPC | {"init_checkpoint": ""}
    )
    assert not list(tmp_path.iterdir())


@pytest.mark.saved_models(True)
def test_googles_command_with_no_vocabulary_exports_ids_only(tmp_path):
    printed = run(
        "run_pretraining",
        "--do_train --num_train_steps=2",
        bert_config_file=PRETRAINED / "bert_config.json",
        input_file=RECORDS,
        output_dir=tmp_path,
    )
    assert "takes ids only" in printed
    assert not (tmp_path / "model" / "vocab.txt").exists()
    saved = tf.saved_model.load(str(tmp_path / "saved_model"))
    for shape in ([1, 5], [3, 64]):
        outputs = saved.signatures["ids"](
            **dict.fromkeys(["input_ids", "input_mask", "segment_ids"], tf.ones(shape, tf.int32))
        )
        assert outputs["sequence_output"].shape == [*shape, 32]


@pytest.mark.slow
def test_no_network(tmp_path, closed_port):
    # The hub's client would wait 23 seconds between its attempts.
    (tmp_path / "sitecustomize.py").write_text("import time; time.sleep = lambda _: None")
    env = {"HF_ENDPOINT": f"http://127.0.0.1:{closed_port}", "HF_HOME": str(tmp_path)}
    env["PYTHONPATH"] = str(tmp_path)
    process = start(
        "run_classifier",
        env=env,
        output_dir=tmp_path / "out",
        **MRPC | {"init_checkpoint": "some/model"},
    )
    (line,) = process.communicate()[0].splitlines()
    assert process.returncode == 1
    assert line.startswith("Error: some/model is not a path on this machine, and fetching it")


def test_a_model_that_diverges_on_its_last_step_is_not_exported(tmp_path):
    last = {"learning_rate": 1e30, "num_train_steps": 2, "num_warmup_steps": 1}
    message = refusal("run_pretraining", "--do_train", output_dir=tmp_path, **PRETRAIN | last)
    assert "NaN at step 2" in message
    assert not (tmp_path / "model").exists() and not saved_steps(tmp_path)


@pytest.mark.slow
def test_a_rerun_notices_another_start_and_another_dev_set(task_files, tmp_path):
    model = BertPretrainer.from_pretrained(PRETRAINED)
    model.save_pretrained(start := tmp_path / "start")
    shutil.copy(PRETRAINED / "vocab.txt", start)
    dev = shutil.copy(task_files / "topics.csv", tmp_path / "dev.csv")
    flags = {
        "train_file": task_files / "topics.csv",
        "eval_file": dev,
        "output_dir": tmp_path / "out",
    }
    words = f"{QUICK} --keep_best --num_train_epochs=1 --recipe=paper"
    run("run_classifier", words, init_checkpoint=start, **flags)
    flags["init_checkpoint"] = start.rename(tmp_path / "moved")
    assert "has finished" in run("run_classifier", words, **flags)
    dev.write_text(dev.read_text().replace(",sea", ",river", 1))
    assert "by another dev set" in refusal("run_classifier", words, **flags)
    model.encoder.pooler.bias.assign_add(np.full(32, 0.1))
    model.save_pretrained(flags["init_checkpoint"])
    assert "now gives another model to start from" in refusal("run_classifier", words, **flags)


def test_resume_from_takes_the_options_that_are_left_out(finished, copy, tmp_path):
    longer = PRETRAIN | {"num_train_steps": 16}
    assert f"--resume_from={copy}" in refusal("run_pretraining", output_dir=copy, **longer)
    flags = {"resume_from": finished, "num_train_steps": 16, "output_dir": tmp_path / "longer"}
    printed = run("run_pretraining", QUICK, **flags)
    assert "These differ: --num_train_steps was 12 and is now 16." in printed
    assert "16 steps of 6" in printed and "embedded corpus" not in printed
    rates = curves(tmp_path / "longer")["learning_rate"]  # it warms up again for two steps
    assert [rates[13], rates[15]] == pytest.approx([0, 2e-3 * 2 / 16], abs=1e-9)


def test_resume_from_names_what_it_does_not_take(copy, tmp_path):
    stored = read_json(copy / "run.json")
    stored["options"] |= {"keep_best": True, "patience": 2}
    (copy / "run.json").write_text(json.dumps(stored))
    flags = {"resume_from": copy, "num_train_steps": 13, "output_dir": tmp_path / "longer"}
    assert "--keep_best was True and is now False" in run("run_pretraining", QUICK, **flags)
    flags["output_dir"] = tmp_path / "scored"
    printed = run("run_pretraining", QUICK, "--do_eval", **flags)
    assert "Chose --keep_best=false, since there is no --eval_file" in printed


@pytest.mark.parametrize("kind", ["classifier", "ner", "squad"])
def test_a_recipes_checkpoint_does_not_hide_the_trained_model(kind, trained, commands, tmp_path):
    script, files = commands[kind]
    flags = files | {"output_dir": shutil.copytree(trained(kind), tmp_path / "run")}
    recipe = f"--do_predict --init_checkpoint={PRETRAINED}"
    assert "add an empty --init_checkpoint= last" in refusal(script, recipe, **flags)
    assert "Warning: --predict_file" not in run(script, recipe, "--init_checkpoint=", **flags)
    script, files = commands["swag"]  # to which that model is of no use
    assert "empty --init_checkpoint" not in refusal(script, recipe, **flags | files)


@pytest.mark.parametrize(
    "kind, action, left_out, unread",
    [
        ("classifier", "--do_eval", "", ["--predict_file"]),
        ("classifier", "--do_predict", "", ["--eval_file"]),
        ("squad", "--do_eval", "eval_file", []),  # each of its files stands in for the other
        ("squad", "--do_predict", "predict_file", []),
    ],
)
def test_no_file_is_ignored_in_silence(kind, action, left_out, unread, trained, commands, tmp_path):
    script, files = commands[kind]
    files = {name: path for name, path in files.items() if name != left_out}
    printed = run(script, action, init_checkpoint=trained(kind), output_dir=tmp_path, **files)
    assert re.findall(r"Warning: (\S+) is not read without --do_", printed) == unread


@pytest.mark.slow
def test_resume_from_finds_its_data_from_any_folder_and_by_any_name(
    task_files, tmp_path, monkeypatch
):
    monkeypatch.chdir(task_files)
    first = {"init_checkpoint": PRETRAINED, "output_dir": tmp_path / "run[1]", "recipe": "paper"}
    run("run_classifier", QUICK, "--train_file=topics.csv --num_train_epochs=2", **first)
    monkeypatch.chdir(tmp_path)
    printed = run(
        "run_classifier", QUICK, "--resume_from=run[1] --num_train_epochs=4 --output_dir=b"
    )
    assert f"{task_files / 'topics.csv'}: 21 rows" in printed and "from step 2" in printed
