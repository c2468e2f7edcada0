"""The JAX backend. A process has one backend, so the runs on JAX are in processes of their own."""

import importlib.util
import json
import os
import re
import subprocess
import sys

import numpy as np
import pytest
import tensorflow as tf
from helpers import (
    FAMILIES,
    ORIGINAL,
    PRETRAINED,
    ROOT,
    RUN_EACH_LINE,
    TOPICS,
    as_flags,
    ask,
    curves,
    killed_at,
    plain,
    read_json,
    refusal,
    run,
    run_on_two_workers,
)
from test_reference import TRAIN, TRAINING, assert_follows_the_original

import bertkit
from bertkit.modeling import find_real_tokens
from bertkit.modeling.padding import STATIC_SIZES, real_tokens_of_parts

pytestmark = [
    pytest.mark.saved_models(False),
    pytest.mark.skipif(not importlib.util.find_spec("jax"), reason="JAX is not installed"),
]

START = """
import contextlib, json, sys
sys.path.append("tests")
from bertkit.cli import process
process.import_tensorflow(backend="jax")
import helpers, jax
jax.config.update("jax_disable_most_optimizations", True)  # which take longer than a toy run
"""
RUN = """
script, arguments, last_step = json.loads(sys.argv[1])
with helpers.killed_at(last_step) if last_step else contextlib.nullcontext():
    print(helpers.run(script, "--backend=jax", *arguments))
"""
EVALUATED = "--do_train --do_eval --do_export=false"


def start_process(**env):
    command = [sys.executable, "-c", RUN_EACH_LINE]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    return subprocess.Popen(command, cwd=ROOT, env=os.environ | env, text=True, **pipes)


@pytest.fixture(scope="module")
def on_jax():
    """Runs code in one process, whose Keras is on JAX and has four devices."""
    with start_process(JAX_NUM_CPU_DEVICES="4") as process:
        yield lambda code, *arguments: ask(process, START + code, *arguments)
        process.kill()


@pytest.fixture(scope="module")
def run_on_jax(on_jax):
    return lambda script, *words, killed_at=None, **flags: on_jax(
        RUN, json.dumps([script, as_flags(*words, **flags), killed_at])
    )


def test_the_host_finds_the_real_tokens_in_few_shapes():
    rng, shapes = np.random.default_rng(0), set()
    for longest in range(1, 129):
        masks = (np.arange(128) < rng.integers(longest + 1, size=(2, 8, 1))).astype("int32")
        indices, rows = real_tokens_of_parts(masks, STATIC_SIZES)
        shapes.add((indices.shape, rows.shape))
        grid = rng.random((8, 128))
        for part, mask in enumerate(masks):
            tokens = grid[:, : rows.shape[-1]].ravel()[indices[part]]
            theirs = find_real_tokens(mask)
            expected = grid[:, : theirs.rows.shape[1]].ravel()[theirs.indices]
            assert [*tokens[: len(expected)]] == [*expected]
            assert [*tokens[rows[part]][mask[:, : rows.shape[-1]] == 1]] == [*grid[mask == 1]]
    assert 4 < len(shapes) <= 32
    assert real_tokens_of_parts(np.ones((1, 8, 128)), STATIC_SIZES) is None


def test_a_backend_that_the_process_cannot_have_is_refused(tmp_path, monkeypatch):
    given = TRAIN | {"output_dir": tmp_path, "backend": "jax"}
    assert "variable KERAS_BACKEND=jax" in refusal("run_pretraining", **given)
    with pytest.raises(ValueError, match="cannot use backend='jax'. Start Python"):
        bertkit.train("pretraining", **given)
    monkeypatch.setitem(sys.modules, "jax", None)
    assert 'pip install "bertkit[jax]"' in refusal("run_pretraining", **given)
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
@pytest.mark.parametrize("how", ["", "--num_replicas=4 --gradient_accumulation_steps=2"])
def test_the_originals_updates(how, run_on_jax, tmp_path):
    printed = run_on_jax("run_pretraining", EVALUATED, how, output_dir=tmp_path, **TRAIN)
    assert ("4 CPU replicas with JAX" if how else "the CPU with JAX") in printed
    assert_follows_the_original(tmp_path)


@pytest.mark.slow
def test_float16_stays_near_float32(run_on_jax, tmp_path):
    run_on_jax("run_pretraining", EVALUATED, precision="float16", output_dir=tmp_path, **TRAIN)
    expected = [row["masked_lm_loss"] for row in TRAINING["trajectory"][:20]]
    found = [*curves(tmp_path)["masked_lm_loss"].values()]
    assert 1e-4 < np.abs(np.subtract(found, expected)).max() < 0.02


@pytest.mark.slow
def test_two_processes_follow_the_original_and_only_the_chief_writes(tmp_path):
    flags = TRAIN | {"backend": "jax", "output_dir": tmp_path}
    chief, other = run_on_two_workers("run_pretraining", **flags)
    assert "2 CPU replicas on 2 workers with JAX" in chief
    assert "Saved the model" in chief and "Saved the model" not in other
    assert_follows_the_original(tmp_path)
    text = "The [MASK] river"
    served, opened = (plain(bertkit.load(tmp_path / n)(text)) for n in ("saved_model", "model"))
    assert served == pytest.approx(opened, abs=1e-5)


@pytest.fixture
def three_updates(commands, tmp_path):
    """For each kind of run, its script and flags. Each makes at least three updates."""
    pairs = tmp_path / "pairs.jsonl"
    pairs.write_text("\n".join(json.dumps({"query": t[:20], "passage": t}) for t, _ in TOPICS))
    search = {"train_file": pairs, "eval_file": pairs, "num_train_epochs": 1}
    text = {"input_file": ORIGINAL / "corpus.txt", "num_workers": 1, "max_seq_length": 32}
    text |= {"num_train_steps": 3, "num_warmup_steps": 1, "max_eval_steps": 1}
    windows = {"max_seq_length": 12, "long_texts": "windows", "max_windows": 3}

    def fine_tuning(kind, epochs, **flags):
        script, files = commands[kind]
        return script, files | {"num_train_epochs": epochs} | flags

    return {
        "classifier": fine_tuning("classifier", 1),
        "windows": fine_tuning("classifier", 1, gradient_accumulation_steps=2, **windows),
        "squad": fine_tuning("squad", 1),
        "ner": fine_tuning("ner", 3),
        "bilstm": fine_tuning("ner", 3, feature_layers=-1),
        "swag": fine_tuning("swag", 4),
        "embedding": ("run_embedding", search | {"num_replicas": 2}),
        "cache": ("run_embedding", search | {"num_replicas": 2, "gradient_accumulation_steps": 2}),
        "muon": (
            "run_pretraining",
            text | {"init_checkpoint": FAMILIES / "modernbert", "optimizer": "muon"},
        ),
    }


@pytest.mark.slow
@pytest.mark.parametrize(
    "kind",
    ["classifier", "windows", "squad", "ner", "bilstm", "swag", "embedding", "cache", "muon"],
)
def test_each_script_trains_as_on_tensorflow(kind, three_updates, run_on_jax, tmp_path):
    script, flags = three_updates[kind]
    shared = {"init_checkpoint": PRETRAINED, "train_batch_size": 8, "learning_rate": 1e-3}
    flags = shared | {"dropout": 0, "recipe": "paper"} | flags
    if kind != "muon":  # the backends draw a new head differently
        start = flags | {"learning_rate": 1e-9, "output_dir": tmp_path / "start"}
        run(script, "--do_train", **start)
        flags["init_checkpoint"] = tmp_path / "start"
    ours, theirs = tmp_path / "jax", tmp_path / "tensorflow"
    run(script, EVALUATED, output_dir=theirs, **flags)
    run_on_jax(script, EVALUATED, output_dir=ours, **flags)
    found, expected = curves(ours), curves(theirs)
    assert len(expected["loss"]) >= 3
    for name in ("loss", "gradient_norm"):
        assert found[name] == pytest.approx(expected[name], abs=1e-4, rel=1e-4)
    assert read_json(ours / "metrics.json") == pytest.approx(
        read_json(theirs / "metrics.json"), abs=1e-4
    )
    last = f"checkpoints/model.ckpt-{len(expected['loss'])}"
    stored, wanted = (tf.train.load_checkpoint(str(folder / last)) for folder in (ours, theirs))
    assert stored.get_variable_to_dtype_map() == wanted.get_variable_to_dtype_map()
    for name in wanted.get_variable_to_dtype_map():
        value = wanted.get_tensor(name)
        np.testing.assert_allclose(stored.get_tensor(name), value, 0, 1e-4, err_msg=name)


@pytest.mark.slow
def test_a_run_continues_on_the_other_backend(run_on_jax, tmp_path):
    flags = TRAIN | {"output_dir": tmp_path, "save_checkpoints_steps": 7}
    with killed_at(7):
        run("run_pretraining", EVALUATED, **flags)
    run_on_jax("run_pretraining", EVALUATED, killed_at=14, **flags)
    assert "Continuing from step 14" in run("run_pretraining", EVALUATED, **flags)
    assert_follows_the_original(tmp_path)


@pytest.mark.slow
def test_a_killed_run_resumes_exactly_with_dropout(run_on_jax, tmp_path):
    flags = TRAIN | {"dropout": 0.2, "save_checkpoints_steps": 4, "iterations_per_loop": 3}
    words = "--do_train --do_export=false"
    run_on_jax("run_pretraining", words, output_dir=tmp_path / "whole", **flags)
    run_on_jax("run_pretraining", words, output_dir=tmp_path / "cut", killed_at=11, **flags)
    printed = run_on_jax("run_pretraining", words, output_dir=tmp_path / "cut", **flags)
    assert "Continuing from step 8" in printed
    name = "checkpoints/model.ckpt-20.data-00000-of-00001"
    assert (tmp_path / "cut" / name).read_bytes() == (tmp_path / "whole" / name).read_bytes()
    assert curves(tmp_path / "whole")["loss"][20] > 2.3  # which is 2.0 without dropout


INTERRUPTED = """
import bertkit, pytest, signal, threading, time
from unittest import mock
from bertkit.training import on_jax

placed, calls = on_jax._placed, []

def interrupting(*arguments):
    calls.append(None)
    if len(calls) == 5:
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        time.sleep(0.5)
    return placed(*arguments)

with mock.patch.object(on_jax, "_placed", interrupting), pytest.raises(KeyboardInterrupt):
    bertkit.train("pretraining", verbose=False, iterations_per_loop=100, **json.loads(sys.argv[1]))
"""


@pytest.mark.slow
def test_ctrl_c_in_python_saves_after_the_current_update(on_jax, tmp_path):
    on_jax(INTERRUPTED, json.dumps(TRAIN | {"output_dir": tmp_path}, default=str))
    assert (tmp_path / "checkpoints" / "model.ckpt-5.index").exists()


DROPOUT = """
import numpy as np
from bertkit.training import on_jax

def kept(seed, step, micro_batch):
    dropout = on_jax.Dropout(on_jax.key(seed, on_jax.variable(np.array(step)), micro_batch))
    return [np.asarray(dropout(jax.numpy.ones(40_001), 0.25)) > 0 for _ in range(2)]

masks = np.concatenate([kept(*key) for key in [(1, 0, 0), (2, 0, 0), (1, 1, 0), (1, 0, 1)]])
assert np.abs(masks.mean(1) - 0.75).max() < 0.01
assert np.abs(np.corrcoef(masks) - np.eye(8)).max() < 0.02
assert (kept(1, 0, 0) == masks[:2]).all()
"""


@pytest.mark.slow
def test_dropout_masks_are_independent(on_jax):
    on_jax(DROPOUT)


IN_PYTHON = """
import bertkit
rows = [{"text": text, "label": label} for text, label in helpers.TOPICS]
result = bertkit.train(
    "classifier", rows, rows, init_checkpoint=helpers.PRETRAINED, recipe="auto", verbose=False,
    frozen_layers=1, learning_rate=3e-3, num_train_epochs=5, max_seq_length=16,
    long_texts="windows", max_windows=2,
)
result.save(sys.argv[1])
texts = [text for text, _ in helpers.TOPICS[::4]]
filled = bertkit.load(helpers.PRETRAINED)("The [MASK] river")
print(json.dumps([helpers.plain(result.model(texts)), helpers.plain(filled)]))
"""


@pytest.mark.slow
def test_the_library_trains_predicts_and_saves(on_jax, tmp_path):
    classes, filled = json.loads(on_jax(IN_PYTHON, tmp_path))
    texts = [text for text, _ in TOPICS[::4]]
    assert classes == pytest.approx(plain(bertkit.load(tmp_path / "saved_model")(texts)), abs=1e-4)
    assert filled == pytest.approx(plain(bertkit.load(PRETRAINED)("The [MASK] river")), abs=1e-5)


OWN_TASK = """
import os, types, bertkit, tensorflow as tf
os.makedirs(folder := sys.argv[2], exist_ok=True)
script = types.ModuleType("not_importable")  # as the classes of a notebook are not
exec(sys.argv[1], vars(script))
rows = [{"text": "A lovely film.", "stars": 5}, {"text": "Dull.", "stars": 2}]
how = {"init_checkpoint": helpers.PRETRAINED, "recipe": "paper", "verbose": False}
result = bertkit.train(script, rows, rows, output_dir=folder, **how)
print(json.dumps(result.model("A fine film.")["logits"].tolist()))

script.loss = lambda outputs, batch: {"loss": tf.reduce_sum(outputs["logits"])}
try:
    bertkit.train(script, rows, rows, **how)
except ValueError as error:
    print(error)
"""


@pytest.mark.slow
def test_a_task_of_ones_own_needs_a_loss_in_keras_ops(on_jax, tmp_path):
    page = (ROOT / "docs" / "new-task.md").read_text("utf-8")
    printed = on_jax(OWN_TASK, re.search(r"```python\n(.*?)```", page, re.S)[1], tmp_path)
    logits, message = printed.splitlines()[-2:]
    served = bertkit.load(tmp_path / "saved_model")("A fine film.")["logits"]
    assert json.loads(logits) == pytest.approx(served, abs=1e-5)
    assert re.fullmatch(r"<string>, line \d+: .* keras.ops, or use backend='tensorflow'\.", message)


REFUSALS = """
for words in json.loads(sys.argv[1]):
    print(helpers.refusal("run_pretraining", "--backend=jax", words, output_dir=sys.argv[2]))
"""


@pytest.mark.slow
def test_devices_that_jax_does_not_have_are_refused(on_jax, tmp_path):
    causes = {
        "--tpu=pod": "on each of the TPU's hosts",
        "--static_shapes=false": "JAX compiles each step",
        "--num_replicas=8": "a fresh process",
    }
    lines = on_jax(REFUSALS, json.dumps([*causes]), tmp_path).splitlines()
    assert all(cause in line for cause, line in zip(causes.values(), lines, strict=True))


# Stand-ins play the TPU and the hosts' meeting, which would ask the cloud's metadata server.
ON_A_TPU = """
from unittest import mock
from bertkit.training import mesh

with mock.patch.object(jax.distributed, "initialize") as initialize:
    with mock.patch.object(mesh.hardware, "has_tpu", lambda: False):
        print(helpers.refusal("run_pretraining", "--backend=jax --tpu=local", *sys.argv[1:]))
    assert not initialize.called
    initialize.side_effect = ValueError("No coordinator")  # as on a TPU VM that lacks libtpu
    with mock.patch.object(mesh.hardware, "has_tpu", lambda: True):
        print(helpers.refusal("run_pretraining", "--backend=jax --tpu=local", *sys.argv[1:]))
    initialize.reset_mock(side_effect=True)
    with (
        mock.patch.object(mesh.hardware, "has_tpu", lambda: True),
        mock.patch.object(mesh, "_kind", lambda: "TPU"),
    ):
        print(helpers.run("run_pretraining", "--backend=jax --tpu=local", *sys.argv[1:]))
    initialize.assert_called_once_with()
"""


@pytest.mark.slow
def test_the_bare_tpu_command(on_jax, tmp_path):
    printed = on_jax(ON_A_TPU, *as_flags(EVALUATED, num_train_steps=2, output_dir=tmp_path))
    assert printed.count("JAX finds no TPU") == 2
    assert "4 TPU replicas with JAX, in bfloat16" in printed
    assert "run_pretraining.py --backend=jax --tpu=local" in printed


def test_keyword_search_does_not_start_jax():
    """It would take a GPU's memory from TensorFlow, and fix the number of JAX's devices."""
    code = "import sys, bertkit.runtime.search.keywords; assert 'jax' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], cwd=ROOT, check=True)
