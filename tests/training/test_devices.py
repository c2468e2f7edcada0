"""Replicas, workers, precision, remote files, and a TPU that is played by the CPU."""

import json
import os
import socket
import subprocess
import sys
import time
import types

import numpy as np
import pytest
import tensorflow as tf
from helpers import (
    ORIGINAL,
    PRETRAINED,
    ROOT,
    TOPICS,
    as_flags,
    curves,
    python,
    read_json,
    read_weights,
    refusal,
    run,
    run_on_two_workers,
    two_workers,
)
from test_reference import TRAIN, TRAINING, assert_follows_the_original

import bertkit
from bertkit import flags
from bertkit.cli import console
from bertkit.data.io import files
from bertkit.training import loop, on_tensorflow, strategy
from bertkit.training.placement import choose_devices

pytestmark = pytest.mark.saved_models(False)

HEADS = ["classifier", "squad", "ner", "swag"]


@pytest.fixture
def tpu(monkeypatch):
    """Records the calls that would go to a TPU, and gives two logical CPUs as its cores."""
    fake = types.SimpleNamespace(calls=[], hosts=[], failures={})
    resolver = types.SimpleNamespace(
        cluster_spec=lambda: tf.train.ClusterSpec({"worker": fake.hosts} if fake.hosts else {})
    )

    def step(name, result=lambda: None):
        def call(*arguments, **named):
            fake.calls.append(
                (name, *("resolver" if a is resolver else a for a in arguments), *named.values())
            )
            if name in fake.failures:
                raise fake.failures[name]
            return result()

        return call

    monkeypatch.setattr(
        tf.distribute.cluster_resolver, "TPUClusterResolver", step("resolve", lambda: resolver)
    )
    monkeypatch.setattr(tf.config, "experimental_connect_to_cluster", step("connect"))
    monkeypatch.setattr(tf.tpu.experimental, "initialize_tpu_system", step("initialize"))
    monkeypatch.setattr(
        tf.distribute,
        "TPUStrategy",
        step("strategy", lambda: strategy.mirrored("CPU", 2)),
    )
    monkeypatch.setitem(
        sys.modules, "libtpu", types.SimpleNamespace(get_library_path=lambda: "/fake/libtpu.so")
    )
    monkeypatch.setattr(os, "environ", {n: v for n, v in os.environ.items() if "TPU" not in n})
    return fake


def choose(arguments):
    return choose_devices(flags.parse(flags.DeviceOptions, arguments.split()))[0]


@pytest.mark.parametrize("name", ["local", "pod"])
@pytest.mark.slow
@pytest.mark.saved_models(True)
def test_the_bare_tpu_command_runs_to_its_end(name, tpu, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    if name == "pod":  # its step is the same, and a test below runs it on another host
        monkeypatch.setattr(loop.Trainer, "train", lambda _: None)
    printed = run("run_pretraining", f"--tpu={name} --num_train_steps=4")
    assert tpu.calls == [
        ("resolve", name, None, None),
        ("connect", "resolver"),
        ("initialize", "resolver"),
        ("strategy", "resolver"),
    ]
    names = [
        "TF_PLUGGABLE_DEVICE_LIBRARY_PATH",
        "NEXT_PLUGGABLE_DEVICE_USE_C_API",
        "TPU_LOAD_LIBRARY",
    ]
    expected = ["/fake/libtpu.so", "true", None] if name == "local" else [None, None, "0"]
    assert [os.environ.get(variable) for variable in names] == expected
    for words in (
        "a short check of the TPU",
        "2 TPU replicas, in bfloat16, compiled by XLA",
        "64 a replica",
        "before training",
    ):
        assert words in printed
    assert (
        f"python run_pretraining.py --tpu={name} --precision=bfloat16 --model_size=base"
        in printed.splitlines()[-1]
    )
    assert len(bertkit.load("output/pretraining/saved_model")("The [MASK] statement")) == 1


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("--tpu=pod --tpu_zone=z --gcp_project=p", ("pod", "z", "p")),
        ("--use_tpu --tpu_name=pod --num_tpu_cores=2", ("pod", None, None)),
        ("--use_tpu=true --master=grpc://host:1", ("grpc://host:1", None, None)),
        ("--use_tpu", ("local", None, None)),
    ],
)
def test_each_way_to_name_a_tpu(tpu, arguments, expected):
    assert choose(arguments).kind == "TPU"
    assert tpu.calls[0] == ("resolve", *expected)
    assert choose("--use_tpu=false --tpu_name=pod").kind == "CPU"


def test_a_tpu_that_fails_is_never_replaced_by_the_cpu(tpu, tmp_path, closed_port, monkeypatch):
    def refused(arguments, **changes):
        return refusal("run_pretraining", arguments, **TRAIN | {"output_dir": tmp_path} | changes)

    assert "cannot read" in refused("--tpu=pod")
    assert "this TPU has 2 cores" in refused("--tpu=local --num_tpu_cores=8")
    assert "cannot share evenly" in refused("--tpu=local", train_batch_size=7)
    assert "bfloat16" in refused("--tpu=local --precision=float16")
    assert "cannot --skip_padding" in refused("--tpu=local --skip_padding")
    for name, error in [
        ("initialize", tf.errors.NotFoundError(None, None, "No TPU found")),
        ("resolve", ImportError("No client")),
    ]:
        tpu.failures = {name: error}
        assert f"Cannot use the TPU 'pod': {error}" in refused("--tpu=pod")
    tpu.failures, tpu.hosts, tpu.calls = {}, [f"127.0.0.1:{closed_port}"], []
    assert "Connection refused" in refused("--tpu=pod")
    assert len(tpu.calls) == 1
    monkeypatch.setitem(sys.modules, "libtpu", None)
    del os.environ["TF_PLUGGABLE_DEVICE_LIBRARY_PATH"]
    assert "requirements-tpu.txt" in refused("--tpu=local")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("kind", [*HEADS, "pretraining"])
@pytest.mark.slow
def test_the_static_step_compiles_traces_once_and_its_input_has_no_python(
    kind, commands, tmp_path, monkeypatch
):
    monkeypatch.setattr(on_tensorflow, "MOST_COMPILED_TOGETHER", 64)  # which most tests lower
    updates, streams, make_update, distribute = (
        [],
        [],
        on_tensorflow.make_update,
        on_tensorflow.distribute,
    )
    monkeypatch.setattr(
        on_tensorflow,
        "make_update",
        lambda *a, **k: updates.append(make_update(*a, **k)) or updates[-1],
    )
    monkeypatch.setattr(
        on_tensorflow, "distribute", lambda s, d, n: streams.append(d()) or distribute(s, d, n)
    )
    script, data = commands.get(kind) or ("run_pretraining", TRAIN | {"num_train_steps": 6})
    run(
        script,
        "--do_train --do_eval --do_export=false --static_shapes --skip_padding=false",
        "--recipe=paper",  # so that the first stream is training's
        **{"init_checkpoint": PRETRAINED, **data, "train_batch_size": 4, "output_dir": tmp_path},
    )
    assert len(curves(tmp_path)["loss"]) > 2
    assert updates[0].experimental_get_tracing_count() == 1
    (traced,) = updates[0]._list_all_concrete_functions()
    compiled = [
        f for f in traced.graph.as_graph_def().library.function if f.attr["_XlaMustCompile"].b
    ]
    assert len(compiled) == 2  # forward with backward, and the update
    assert all(spec.shape.is_fully_defined() for spec in streams[0].element_spec.values())
    for stream in streams:
        graph = tf.compat.v1.GraphDef.FromString(stream._as_serialized_graph().numpy())
        ops = {
            node.op
            for nodes in (graph.node, *(f.node_def for f in graph.library.function))
            for node in nodes
        }
        assert "MapDataset" in ops and not any("Py" in op or "Generator" in op for op in ops)


def test_a_gpu_compiles_by_default_with_padding_skipped_and_few_shapes(monkeypatch):
    def chosen(arguments):
        return choose_devices(flags.parse(flags.DeviceOptions, arguments.split()))[1]

    assert chosen("").static_shapes is False
    with monkeypatch.context() as gpu:  # the CPU plays it
        gpu.setattr(tf.config, "get_visible_devices", lambda kind: ["a GPU"])
        gpu.setattr(tf.config.experimental, "get_device_details", lambda device: {})
        gpu.setattr(strategy, "mirrored", lambda kind, count: tf.distribute.get_strategy())
        options = chosen("")
        assert options.static_shapes and options.skip_padding
        assert chosen("--static_shapes=false").static_shapes is False
        gpu.setattr(tf.config.experimental, "enable_op_determinism", lambda: None)
        assert chosen("--deterministic").skip_padding is False
        assert chosen("--deterministic --static_shapes=false").skip_padding
        with pytest.raises(ValueError, match="very slow at --skip_padding"):
            chosen("--deterministic --skip_padding")

    def compiled_sizes(batch, real_tokens):
        return {"sizes": [[tf.size(real_tokens.indices), tf.shape(real_tokens.rows)[1]]]}

    rng = np.random.default_rng(0)
    step = tf.function(
        lambda mask: on_tensorflow.call(compiled_sizes, {"input_mask": mask}, options)
    )
    lengths = rng.integers(1, rng.integers(2, 130, size=(200, 1, 1)), size=(200, 8, 1))
    seen = {tuple(np.ravel(step(m)["sizes"])) for m in (np.arange(128) < lengths).astype("int32")}
    assert 4 < len(seen) <= 32


@pytest.mark.parametrize("kind", HEADS)
@pytest.mark.slow
def test_predictions_on_two_replicas_are_those_on_one(kind, commands, trained, tmp_path):
    script, data = commands[kind]
    run(
        script,
        "--do_predict --num_replicas=2 --predict_batch_size=3",
        predict_file=data["predict_file"],
        init_checkpoint=trained(kind),
        output_dir=tmp_path,
    )
    if name := {"squad": "predictions.json", "ner": "predictions.conll"}.get(kind):
        assert (tmp_path / name).read_bytes() == (trained(kind) / name).read_bytes()
    else:
        np.testing.assert_allclose(
            np.loadtxt(tmp_path / "test_results.tsv"),
            np.loadtxt(trained(kind) / "test_results.tsv"),
            atol=1e-6,
        )


@pytest.mark.parametrize("kind", HEADS)
@pytest.mark.slow
def test_each_head_has_the_same_gradient_in_parts_and_on_replicas(kind, commands, tmp_path):
    script, data = commands[kind]
    flags = data | {"init_checkpoint": PRETRAINED, "train_batch_size": 10, "num_train_epochs": 0.1}
    ways = {"whole": "", "split": "--num_replicas=2 --gradient_accumulation_steps=2"}
    for name, how in ways.items():
        run(script, "--do_train --do_export=false", how, output_dir=tmp_path / name, **flags)
    whole, split = (curves(tmp_path / name) for name in ways)
    for name in ("loss", "gradient_norm"):
        assert split[name][1] == pytest.approx(whole[name][1], rel=1e-5)


def test_features_on_two_replicas_are_those_on_one(tmp_path):
    for count in (1, 2):
        run(
            "extract_features",
            "--batch_size=5",
            num_replicas=count,
            init_checkpoint=PRETRAINED,
            input_file=ORIGINAL / "corpus.txt",
            output_file=tmp_path / f"{count}.npz",
        )
    np.testing.assert_allclose(
        np.load(tmp_path / "1.npz")["values"], np.load(tmp_path / "2.npz")["values"], atol=1e-5
    )


@pytest.mark.slow
def test_replicas_and_parts_draw_their_own_dropout_and_the_same_between_them(commands, tmp_path):
    """Micro-batches are sorted by length, so they have the replicas' rows if all are cut alike."""

    def first_loss(name, how):
        run(
            "run_classifier",
            "--do_train --do_export=false --dropout=0.3 --max_seq_length=6 --num_train_epochs=0.1",
            "--recipe=paper",
            how,
            init_checkpoint=PRETRAINED,
            train_file=commands["classifier"][1]["train_file"],
            output_dir=tmp_path / name,
        )
        return curves(tmp_path / name)["loss"][1]

    on_two = first_loss("a", "--num_replicas=2")
    assert on_two == pytest.approx(first_loss("b", "--gradient_accumulation_steps=2"), abs=1e-5)
    assert on_two != pytest.approx(first_loss("c", ""), abs=1e-4)


def test_padding_that_is_skipped_asks_for_no_micro_batches(commands, tmp_path, monkeypatch):
    monkeypatch.setattr(loop.Trainer, "train", lambda _: None)
    flags = {"init_checkpoint": PRETRAINED, "train_file": commands["classifier"][1]["train_file"]}
    words = "--do_train --do_export=false --overwrite --max_seq_length=64 --train_batch_size=9000"
    words += " --recipe=paper"
    assert "(9000 a replica)" in run("run_classifier", words, output_dir=tmp_path, **flags)
    padded = run("run_classifier", words, "--skip_padding=false", output_dir=tmp_path, **flags)
    assert "(9000 a replica, in 2 micro-batches)" in padded


@pytest.mark.slow
def test_two_workers_follow_the_original_and_only_the_chief_writes(tmp_path):
    chief, other = run_on_two_workers("run_pretraining", output_dir=tmp_path, **TRAIN)
    assert "2 CPU replicas on 2 workers" in chief
    assert "Saved the model" in chief and "Saved the model" not in other
    assert len(list((tmp_path / "tensorboard" / "train").iterdir())) == 1
    assert_follows_the_original(tmp_path)


EACH_COMMAND = """
import json, sys
from bertkit.__main__ import script
from bertkit.cli import process

process.import_tensorflow()
sys.path.append("tests")
import shortcuts

shortcuts.record_no_stacks()
with shortcuts.compiling_less():
    for name, *arguments in json.loads(sys.argv[1]):
        shortcuts.with_room(script(name).main)(arguments)
"""


@pytest.fixture
def every_script(commands, tmp_path):
    """The commands for one update of each, and its scores, with no dropout."""
    pairs = tmp_path / "pairs.jsonl"
    pairs.write_text("\n".join(json.dumps({"query": t[:20], "passage": t}) for t, _ in TOPICS))
    fine_tuning = {kind: commands[kind] for kind in HEADS}
    fine_tuning["embedding"] = "run_embedding", {"train_file": pairs, "eval_file": pairs}
    runs = {k: (s, data | {"num_train_epochs": 0.1}) for k, (s, data) in fine_tuning.items()}
    text = {"input_file": ORIGINAL / "corpus.txt", "num_train_steps": 1, "num_workers": 1}
    runs["pretraining"] = "run_pretraining", text
    shared = {
        "init_checkpoint": PRETRAINED,
        "train_batch_size": 8,
        "dropout": 0,
        "do_export": False,
    }

    def commands_for(folder, how):
        features = {"input_file": ORIGINAL / "corpus.txt", "init_checkpoint": PRETRAINED}
        return [
            *(
                [s, *as_flags(how, output_dir=folder / k, **f, **shared)]
                for k, (s, f) in runs.items()
            ),
            ["extract_features", *as_flags(output_file=folder / "features.npz", **features)],
        ]

    return commands_for


@pytest.mark.slow
def test_every_script_on_two_workers_with_micro_batches(every_script, tmp_path):
    given = json.dumps(every_script(tmp_path / "two", "--gradient_accumulation_steps=2"))
    workers = [
        subprocess.Popen(
            [sys.executable, "-c", EACH_COMMAND, given],
            cwd=ROOT,
            env=os.environ | env,
            stdout=(tmp_path / f"{i}.log").open("w"),
            stderr=subprocess.STDOUT,
        )
        for i, env in enumerate(two_workers())
    ]
    try:
        for name, *arguments in every_script(tmp_path / "one", ""):
            run(name, *arguments)
        codes = [worker.wait(300) for worker in workers]
    finally:
        for worker in workers:
            worker.kill()
    assert codes == [0, 0], "".join(path.read_text()[-3000:] for path in tmp_path.glob("*.log"))
    one, two = tmp_path / "one", tmp_path / "two"
    for kind in [*HEADS, "embedding", "pretraining"]:
        for name in ("loss", "gradient_norm"):
            expected = curves(one / kind)[name][1]
            assert curves(two / kind)[name][1] == pytest.approx(expected, rel=1e-5), kind
        expected = read_json(one / kind / "metrics.json")
        assert read_json(two / kind / "metrics.json") == pytest.approx(expected, abs=1e-3), kind
    np.testing.assert_allclose(
        *(np.load(f / "features.npz")["values"] for f in (one, two)), atol=1e-5
    )


def test_replicas_on_the_cpu_use_the_collective_ops_that_gpus_do():
    """So every test with --num_replicas runs them."""
    chosen = strategy.mirrored("CPU", 2).extended._cross_device_ops
    assert type(chosen).__name__ == "CollectiveAllReduce"


def test_a_broken_tf_config(tmp_path, monkeypatch):
    monkeypatch.setenv("TF_CONFIG", '{"cluster": {"worker": ["a:1"]}}')
    assert "TF_CONFIG must be JSON" in refusal("run_pretraining", output_dir=tmp_path, **TRAIN)


@pytest.mark.parametrize(("precision", "tolerance"), [("bfloat16", 0.1), ("float16", 0.02)])
@pytest.mark.slow
@pytest.mark.saved_models(True)
def test_lower_precision_stays_near_float32_and_exports_float32(precision, tolerance, tmp_path):
    run("run_pretraining", precision=precision, output_dir=tmp_path, **TRAIN)
    expected = [row["masked_lm_loss"] for row in TRAINING["trajectory"][:20]]
    assert (
        1e-4
        < np.abs(np.array([*curves(tmp_path)["masked_lm_loss"].values()]) - expected).max()
        < tolerance
    )
    assert {value.dtype.name for value in read_weights(tmp_path).values()} == {"float32"}
    assert bertkit.load(tmp_path / "saved_model").embed("The river").mean.dtype == np.float32


def test_running_out_of_memory_suggests_accumulation(capsys):
    with pytest.raises(SystemExit), console.messages():
        raise tf.errors.ResourceExhaustedError(None, None, "OOM when allocating tensor")
    assert "--gradient_accumulation_steps" in capsys.readouterr().err


@pytest.mark.slow
@pytest.mark.saved_models(True)
def test_every_path_may_be_remote(task_files, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for path in [*PRETRAINED.iterdir(), ORIGINAL / "corpus.txt", task_files / "topics.csv"]:
        files.write_bytes(f"ram://in/{path.name}", path.read_bytes())
    run(
        "create_vocab",
        "--input_file=ram://in/corpus.txt --output_file=ram://made/vocab.txt --vocab_size=300",
    )
    run(
        "create_pretraining_data",
        "--input_file=ram://in/corp*.txt --vocab_file=ram://made/vocab.txt "
        "--output_file=ram://made/records --max_seq_length=32 --holdout_fraction=0.3",
    )
    pretrain = (
        "--input_file=ram://made/records --eval_file=ram://made/records.holdout "
        "--bert_config_file=ram://in/bert_config.json --num_train_steps=10 "
        "--num_warmup_steps=1 --save_checkpoints_steps=1 --output_dir=ram://pretrained"
    )
    run("run_pretraining", pretrain)
    assert "has finished" in run("run_pretraining", pretrain)
    run(
        "run_classifier",
        "--init_checkpoint=ram://pretrained --train_file=ram://in/topics.csv "
        "--predict_file=ram://in/topics.csv --output_dir=ram://tuned",
    )
    written = [
        float(cell) for cell in next(files.read_lines("ram://tuned/test_results.tsv")).split()
    ]
    for source in ("ram://tuned", "ram://tuned/saved_model"):
        assert [*bertkit.load(source)(TOPICS[0][0]).probabilities.values()] == pytest.approx(
            written, abs=1e-5
        )
    run(
        "extract_features",
        "--init_checkpoint=ram://in/bert_model.ckpt --input_file=ram://in/corpus.txt "
        "--output_file=ram://made/features.jsonl",
    )
    assert (
        json.loads(next(files.read_lines("ram://made/features.jsonl")))["features"][1]["token"]
        == "the"
    )
    assert not list(tmp_path.iterdir())
    assert "Paths may be local or gs://" in refusal(
        "create_vocab", "--input_file=nothing://a/b --output_file=ram://made/v.txt"
    )


@pytest.mark.slow
def test_the_results_of_a_remote_run_are_those_of_a_local_one(tmp_path):
    run(
        "run_pretraining",
        "--do_train --do_eval --do_export=false",
        output_dir="ram://same",
        **TRAIN,
    )
    assert files.read_json("ram://same/metrics.json")["masked_lm_loss"] == pytest.approx(
        read_json(ORIGINAL / "training.json")["trajectory"][-1]["masked_lm_loss"], abs=1e-5
    )


HOST = """
import sys, tensorflow as tf
tf.distribute.Server({"worker": [sys.argv[1]]}, job_name="worker", task_index=0).join()
"""
COORDINATOR = """
import sys, tensorflow as tf
from bertkit import run_pretraining

cluster = tf.train.ClusterSpec({"worker": [sys.argv[1]]})
resolver = tf.distribute.cluster_resolver.SimpleClusterResolver(cluster, f"grpc://{sys.argv[1]}")
tf.distribute.cluster_resolver.TPUClusterResolver = lambda *_, **__: resolver
tf.tpu.experimental.initialize_tpu_system = lambda _: None
tf.distribute.TPUStrategy = lambda _: tf.distribute.OneDeviceStrategy("/job:worker/task:0/CPU:0")
run_pretraining.main(["--tpu=pod", *sys.argv[2:]])
"""


@pytest.mark.slow
@pytest.mark.saved_models(True)
def test_with_the_devices_on_another_host_the_results_are_written_here(tmp_path):
    """The host is a TensorFlow server with another working folder, so it has no `out`."""
    with socket.create_server(("127.0.0.1", 0)) as reserved:
        port = reserved.getsockname()[1]
    for name in ("host", "here"):
        (tmp_path / name).mkdir()
    host = subprocess.Popen(
        [sys.executable, "-c", HOST, f"127.0.0.1:{port}"], cwd=tmp_path / "host"
    )
    try:
        while host.poll() is None:
            with socket.socket() as probe:
                if probe.connect_ex(("127.0.0.1", port)) == 0:
                    break
            time.sleep(0.1)
        arguments = as_flags("--num_train_steps=4 --output_dir=out", init_checkpoint=PRETRAINED)
        env = os.environ | {"PYTHONPATH": str(ROOT)}
        python(
            COORDINATOR,
            f"127.0.0.1:{port}",
            *arguments,
            cwd=tmp_path / "here",
            env=env,
            timeout=200,
        )
    finally:
        host.kill()
    out = tmp_path / "here" / "out"
    assert not list((tmp_path / "host").iterdir())
    assert (out / "checkpoints" / "model.ckpt-4.index").exists()
    assert list(curves(out)["loss"]) == [4]
    assert len(bertkit.load(out / "saved_model")("The [MASK] river")) == 1


def test_deterministic_asks_tensorflow_for_it(monkeypatch):
    calls = []
    monkeypatch.setattr(tf.config.experimental, "enable_op_determinism", lambda: calls.append(1))
    choose("")
    assert not calls
    choose("--deterministic")
    assert calls == [1]


@pytest.mark.slow
def test_tensorflows_tpu_build_trains_on_the_cpu_without_xla(tmp_path, monkeypatch):
    (about := tmp_path / "tensorflow_tpu-2.20.0.dist-info").mkdir()
    (about / "METADATA").write_text("Name: tensorflow-tpu\nVersion: 2.20.0\n")
    monkeypatch.syspath_prepend(tmp_path)
    function, compiled = tf.function, []
    monkeypatch.setattr(
        tf, "function", lambda *a, **k: compiled.append(k.get("jit_compile")) or function(*a, **k)
    )
    run("run_pretraining", "--do_export=false", output_dir=tmp_path / "out", **TRAIN)
    assert compiled and not any(compiled)
    assert "needs XLA" in refusal(
        "run_pretraining", "--static_shapes", output_dir=tmp_path, **TRAIN
    )
