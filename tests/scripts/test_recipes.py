"""The paper's experiments as flag files, and sweeps over them."""

import contextlib
import io
import json
import os
import re
import runpy
import signal
import subprocess
import time

import pytest
import tensorflow as tf
from helpers import (
    ORIGINAL,
    PRETRAINED,
    ROOT,
    curves,
    read_json,
    refusal,
    run,
    start,
)

from bertkit import flags
from bertkit.__main__ import script
from bertkit.cli import sweeps, workers
from bertkit.data.readers import glue
from bertkit.storage.curves import read_curves

pytestmark = pytest.mark.saved_models(False)

RECIPES = ROOT / "recipes"


def recipe(name):
    return f"--flagfile={RECIPES / name}.flags"


def test_every_recipe_parses_and_opens_with_the_papers_result_and_its_hardware():
    tasks = ["cola", "sst2", "mrpc", "stsb", "qqp", "mnli", "qnli", "rte", "wnli"]
    tasks += ["squad", "squad2", "ner", "swag"]
    names = [f"{task}_{{}}" for task in tasks] + ["pretrain_{}_128", "pretrain_{}_512"]
    found = {path.stem: path.read_text("utf-8") for path in RECIPES.glob("*.flags")}
    assert {name.format(size) for name in names for size in ("base", "large")} <= found.keys()
    for name, text in found.items():
        assert re.match(r"# .*\n# The paper: .*\n# Hardware: ", text), name
        command = re.search(rf"python (\w+)\.py .*--flagfile=recipes/{name}\.flags", text)[1]
        corpus = ["--input_file=a", "--vocab_file=b"] * name.startswith("records")
        options = flags.parse(script(command).Options, [recipe(name), *corpus])
        if task := getattr(options, "task_name", None):
            assert glue.find_task(task).name.lower().replace("-", "") == name.split("_")[0]
        for size in {"base", "large"} & {*name.split("_")}:
            assert size in (options.init_checkpoint or options.resume_from or options.model_size)


def test_later_flags_win_however_the_file_was_saved(tmp_path):
    path, options = tmp_path / "saved.flags", script("run_squad").Options
    text = (RECIPES / "squad2_large.flags").read_text("utf-8")
    expected = flags.parse(options, [recipe("squad2_large"), "--train_batch_size=8"])
    assert (expected.train_batch_size, expected.num_train_epochs) == (8, 2)
    for saved in (text, text[text.index("\n--") + 1 :], f"\n{text}"):
        path.write_text(saved.replace("\n", " \n"), "utf-8-sig", newline="\r\n")
        assert flags.parse(options, [f"--flagfile={path}", "--train_batch_size=8"]) == expected
    path.write_text(text, "utf-16")
    assert "--flagfile is not UTF-8" in refusal("run_squad", flagfile=path)
    assert "nowhere.flags" in refusal("run_squad", flagfile="nowhere.flags")


@pytest.mark.parametrize(
    "kind, name, batch",
    [
        ("classifier", "mrpc_large", 32),
        ("squad", "squad2_base", 48),
        ("ner", "ner_large", 16),
        ("swag", "swag_base", 16),
    ],
)
@pytest.mark.slow
def test_a_step_of_a_fine_tuning_recipe(kind, name, batch, commands, tmp_path):
    command, files = commands[kind]
    small = "--do_train --do_export=false --num_train_epochs=0.01 --max_seq_length=64"
    if kind == "classifier":
        files = {"train_file": tmp_path / "train.tsv"}
        header = "Quality\t#1 ID\t#2 ID\t#1 String\t#2 String\n"
        files["train_file"].write_text(header + "1\t1\t2\tBees\tBees\n0\t3\t4\tSand\tTea\n")
    output = {"init_checkpoint": PRETRAINED, "output_dir": tmp_path / "run"}
    assert f"1 steps of {batch}" in run(command, recipe(name), small, **files, **output)
    assert curves(tmp_path / "run")["loss"][1] > 0


@pytest.mark.slow
def test_both_phases_of_pretraining_share_one_schedule(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    corpus = {"input_file": ORIGINAL / "corpus.txt", "vocab_file": PRETRAINED / "vocab.txt"}
    small = "--num_train_steps=4 --num_warmup_steps=0 --train_batch_size=2 --do_export=false"
    phases = {128: "--model_size=tiny --stop_at_step=3 --do_train", 512: "--do_train"}
    for length, words in phases.items():
        run("create_pretraining_data", recipe(f"records_{length}"), "--dupe_factor=1", **corpus)
        run("run_pretraining", recipe(f"pretrain_base_{length}"), small, words)
    first, second = (curves(f"output/pretrain_base_{n}")["learning_rate"] for n in phases)
    assert first == pytest.approx({1: 1e-4, 2: 0.75e-4, 3: 0.5e-4})
    assert second == pytest.approx({4: 0.25e-4})


def test_a_sweeps_table_and_its_best_run():
    scores = {(1e-5, 1): 0.5, (1e-5, 2): 0.7, (2e-5, 1): 0.8, (2e-5, 2): None}
    trials = [
        sweeps.Run(*key, f"run{n}", score and {"f1": score, "loss": score})
        for n, (key, score) in enumerate(scores.items())
    ]
    lines = sweeps.table(trials, "f1").splitlines()
    assert [[cell.strip() for cell in line.split("|")[1:-1]] for line in lines[2:4]] == [
        ["1e-05", "0.6000", "0.1414", "0.5000", "0.7000"],
        ["2e-05", "0.8000", "", "0.8000", "failed"],
    ]
    assert "The best run is run2, with f1 0.8000." in lines
    assert sweeps.best(trials, "loss").folder == "run0"


def test_the_plot_of_objectives_has_every_seed_or_names_the_missing_one(tmp_path):
    def write_sweep(path, scores):
        path.mkdir(parents=True, exist_ok=True)
        runs = {f"seed-{n}": {"metrics": s and {"accuracy": s, "f1": s / 2}} for n, s in scores}
        (path / "sweep.json").write_text(json.dumps({"runs": runs}))

    draw = runpy.run_path(RECIPES / "plot_objectives.py")["draw"]
    with pytest.raises(SystemExit, match="there is no .*nsp/pretrained/metrics.json"):
        draw(tmp_path)
    for place, name in enumerate(["nsp", "no_nsp", "ltr", "none"]):
        pretrained = tmp_path / name / "pretrained"
        with tf.summary.create_file_writer(f"{pretrained}/tensorboard/dev").as_default(500):
            tf.summary.scalar("next_token_loss" if name == "ltr" else "masked_lm_loss", 5 + place)
        (pretrained / "metrics.json").write_text("{}")
        for task in ("sst2", "wnut"):
            write_sweep(tmp_path / name / task, [(1, 0.125), (2, (place + 1) / 4)])
    with tf.summary.create_file_writer(f"{tmp_path}/nsp/short/tensorboard/dev").as_default(100):
        tf.summary.scalar("masked_lm_loss", 8)
    losses, sst2, wnut = ([list(line.get_ydata()) for line in a.lines] for a in draw(tmp_path).axes)
    assert losses == [[8, 5], [6], [7]]
    assert sst2 == [[0.125, 0.25], [0.125, 0.5], [0.125, 0.75], [0.125, 1]]
    assert wnut == [[score / 2 for score in seeds] for seeds in sst2]
    write_sweep(tmp_path / "ltr" / "wnut", [(1, 0.5), (2, None)])
    with pytest.raises(SystemExit, match="seed-2 has no score in .*ltr/wnut/sweep.json"):
        draw(tmp_path)
    assert len(draw(tmp_path, "sst2").axes) == 2
    with pytest.raises(SystemExit, match="no task ner. Choose from conll"):
        draw(tmp_path, "ner")


def test_the_picture_of_the_results_has_every_row_of_their_table():
    page = (ROOT / "docs" / "results.md").read_text("utf-8")
    (axes,) = runpy.run_path(RECIPES / "plot_results.py")["draw"](page).axes
    rows = re.search(r"^\| ---.*?\n(.*?)\n\n", page, re.M | re.S)[1].splitlines()
    assert [*axes.lines[1].get_xdata()] == [float(row.split("**")[1]) for row in rows]


def test_the_commands_that_compare_objectives_parse():
    command = ["bash", RECIPES / "objectives.sh", "conll2003", "records", "pretrain", "fine_tune"]
    printed = subprocess.check_output(
        command, env=os.environ | {"RUN": "echo", "BERTKIT_DATA": "d"}
    )
    (gathers, *_), *lines = [line.split() for line in printed.decode().splitlines()]
    assert (ROOT / gathers).is_file()
    runs = [
        (name, flags.parse(script(name.removesuffix(".py")).Options, rest)) for name, *rest in lines
    ]

    def values(flag, prefix):
        return {getattr(options, flag) for name, options in runs if name.startswith(prefix)}

    assert len(values("output_dir", "run_")) == 3 * 2 + 1 + 5 * 2 * 3
    assert values("input_file", "run_pretraining") == values("output_file", "create_pretraining")


def test_a_sweep_refuses_bad_flags_before_any_run(tmp_path):
    def message(words):
        return refusal("sweep", words, output_dir=tmp_path / "sweep")

    assert "Name the script" in message("--seeds=1,2")
    assert "num_epochs" in message("run_ner --num_epochs=2")
    assert "--seeds must be whole numbers" in message("run_ner --seeds=1;2")
    assert "--learning_rate must be above 0" in message("run_ner.py --learning_rates=1e-4,0")
    assert not (tmp_path / "sweep").exists()


@pytest.mark.slow
def test_a_sweep_survives_a_kill_and_a_run_that_fails(commands, tmp_path):
    words = "run_classifier --learning_rates=3e-3,1e30 --num_train_epochs=200 --eval_steps=50"
    words += " --save_checkpoints_steps=10 --do_export=false"
    given = commands["classifier"][1] | {"init_checkpoint": PRETRAINED, "output_dir": tmp_path}
    good = tmp_path / "rate-0.003-seed-12345"
    with start("sweep", words, **given) as killed:
        while not any(good.glob("checkpoints/*.index")):
            assert killed.poll() is None
            time.sleep(0.01)
        os.kill(killed.pid, signal.SIGKILL)
        printed = killed.stdout.read()
    assert "Stopped, and saved" in printed  # its run does not outlive it
    assert "WARNING" not in printed and "Traceback" not in printed

    assert f"The best run is {good}, with accuracy" in run("sweep", words, **given)
    table = (tmp_path / "results.md").read_text("utf-8")
    assert f"{read_json(good / 'metrics.json')['accuracy']:.4f}" in table and "became NaN" in table
    assert (tmp_path / "curves.png").read_bytes().startswith(b"\x89PNG")
    assert read_curves(str(good), "dev") == curves(good, "dev")
    assert "seed 12345 has finished" in run("sweep", words, "--learning_rates=3e-3", **given)
    assert "--dropout was None" in refusal("sweep", words, "--dropout=0.3", **given)
    assert read_json(good / "run.json")["options"]["holdout_seed"] == 12345
    for flag, wrong in {"train_file": "missing.csv", "init_checkpoint": good}.items():
        assert flag in refusal("sweep", words, "--overwrite", **given | {flag: wrong})
    assert good.exists()
    message = refusal("sweep", words, "--overwrite --text_column=nowhere", **given)
    assert "could not start" in message and "no nowhere column" in message and not good.exists()


@pytest.fixture
def runs_in_this_process(monkeypatch):
    """Starts no process for a sweep's runs. The test above covers the processes."""

    def run_here(main, arguments):
        try:
            with contextlib.redirect_stderr(io.StringIO()):  # which is not the sweep's
                main(arguments)
        except SystemExit as error:
            return str(error.__context__)
        return None

    monkeypatch.setattr(workers, "run_in_child", run_here)


@pytest.mark.slow
@pytest.mark.usefixtures("runs_in_this_process")
def test_a_sweep_compares_checkpoints(commands, trained, tmp_path):
    starts = [str(PRETRAINED), str(trained("classifier"))]
    given = commands["classifier"][1] | {
        "init_checkpoints": ",".join(starts),
        "output_dir": tmp_path / "s",
    }
    words = "run_classifier --num_train_epochs=1 --do_export=false"
    assert "no checkpoint at /no/such" in refusal(
        "sweep", words, **given | {"init_checkpoints": f"{PRETRAINED},/no/such"}
    )
    assert not (tmp_path / "s").exists()
    printed = run("sweep", words, **given)
    state = read_json(tmp_path / "s" / "sweep.json")
    assert [one["init_checkpoint"] for one in state["runs"].values()] == starts
    assert "-from-classifier-" in state["best"]
    assert all(f"| `{start}`" in printed for start in starts) and "Warning" not in printed
    assert "has finished" in run("sweep", words, **given | {"init_checkpoints": starts[0]})


@pytest.mark.slow
@pytest.mark.usefixtures("runs_in_this_process")
def test_a_sweep_keeps_its_models_until_it_has_replaced_them(commands, tmp_path):
    given = commands["classifier"][1] | {"init_checkpoint": PRETRAINED, "output_dir": tmp_path}
    words = "run_classifier --num_train_epochs=1"
    run("sweep", words, "--seeds=1,2", **given)
    first, second = (tmp_path / f"rate-2e-05-seed-{seed}" for seed in (1, 2))
    before = read_json(first / "model" / "config.json")["bertkit"]["step"]

    failing = "--overwrite --seeds=1 --text_column=nowhere"
    assert "could not start" in refusal("sweep", words, failing, **given)
    assert all((folder / "model" / "config.json").exists() for folder in (first, second))
    assert (tmp_path / "results.md").exists()

    run("sweep", words, "--seeds=1 --num_train_epochs=2", **given)  # which finishes the overwrite
    assert read_json(first / "model" / "config.json")["bertkit"]["step"] == 2 * before
    assert not second.exists() and "outdated" not in read_json(tmp_path / "sweep.json")
