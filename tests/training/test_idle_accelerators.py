"""A GPU or TPU that the backend cannot use. Files of our own play the driver and the PCI bus."""

import os

import pytest
from helpers import PRETRAINED, refusal, run
from test_reference import TRAIN

import bertkit
from bertkit.export import loading
from bertkit.interface import hardware
from bertkit.training import loop, placement

pytestmark = pytest.mark.saved_models(False)
LONG = TRAIN | {"num_train_steps": 10**7}


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """Gives a function that installs a driver's program, and a device on the bus."""
    (programs := tmp_path / "bin").mkdir()
    (device := tmp_path / "pci" / "0000:00:04.0").mkdir(parents=True)
    monkeypatch.setenv("PATH", f"{programs}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(hardware, "PCI_DEVICES", device.parent)

    def forget():
        hardware.gpu_name.cache_clear()
        loading._mention_idle_accelerator.cache_clear()

    def install(driver="exit 9", google_device="0x0042"):  # a network controller
        (programs / "nvidia-smi").write_text(f"#!/bin/sh\n{driver}\n")
        (programs / "nvidia-smi").chmod(0o755)
        (device / "vendor").write_text("0x1ae0\n")
        (device / "device").write_text(f"{google_device}\n")
        forget()

    yield install
    forget()


@pytest.mark.parametrize(
    ("parts", "words"),
    [
        ({"driver": "echo NVIDIA B200"}, ["GPU (NVIDIA B200)", "tensorflow[and-cuda]", "[cuda13]"]),
        ({"google_device": "0x0076"}, ["machine's TPU", "--tpu=local", "jax[tpu]"]),
    ],
)
def test_a_long_run_stops(parts, words, machine, tmp_path):
    machine(**parts)
    run("run_pretraining", "--do_train --do_export=false", output_dir=tmp_path / "run", **TRAIN)
    message = refusal("run_pretraining", "--overwrite", output_dir=tmp_path / "run", **LONG)
    assert all(word in message for word in [*words, "--backend=jax", "--device=cpu"])
    assert (tmp_path / "run" / "checkpoints" / "model.ckpt-20.index").exists()


def test_only_the_steps_that_are_left_count(machine, task_files, tmp_path, monkeypatch):
    flags = {"init_checkpoint": PRETRAINED, "train_file": task_files / "topics.csv"}
    flags |= {"recipe": "paper", "do_train": True, "output_dir": tmp_path / "run"}
    machine("echo NVIDIA B200")
    monkeypatch.setattr(placement, "OPERATIONS_PER_CORE", 1)
    assert "would take roughly" in refusal("run_classifier", **flags)
    run("run_classifier", device="cpu", **flags)
    assert "has finished" in run("run_classifier", **flags)


def test_a_short_run_and_a_prediction_say_so_once(machine, tmp_path, caplog):
    machine("echo NVIDIA B200")
    printed = run(
        "run_pretraining", "--do_train --do_export=false", output_dir=tmp_path / "run", **TRAIN
    )
    assert printed.count("so this runs on the CPU") == 1 and "Made 20 steps" in printed
    caplog.clear()
    for _ in range(2):
        bertkit.load(PRETRAINED)
    assert caplog.text.count("TensorFlow is not using this machine's GPU") == 1


@pytest.mark.parametrize("way", ["flag", "environment", "no device"])
def test_a_long_run_on_the_cpu_by_choice(way, machine, tmp_path, monkeypatch):
    machine("echo No devices were found; exit 6" if way == "no device" else "echo NVIDIA B200")
    if way == "environment":
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    monkeypatch.setattr(loop.Trainer, "train", lambda _: print("It trains."))
    words = "--do_train --do_export=false" + " --device=cpu" * (way == "flag")
    printed = run("run_pretraining", words, output_dir=tmp_path / "run", **LONG)
    assert "It trains." in printed and "this machine's" not in printed


def test_the_cpu_contradicts_a_tpu(tmp_path):
    given = {"tpu": "local", "device": "cpu", "output_dir": tmp_path}
    assert "--tpu contradicts --device=cpu" in refusal("run_pretraining", **given)
