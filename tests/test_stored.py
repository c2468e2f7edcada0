"""What earlier releases stored must still open. The files in stored/ are never made again."""

import dataclasses
import json
import runpy
import shutil
import sys
import tarfile
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from helpers import PRETRAINED, ROOT, TOPICS, read_json, refusal, run

import bertkit
from bertkit.modeling import Pretrained
from bertkit.modeling.checkpoints.weight_files import open_tf1
from bertkit.training import loop


@pytest.fixture
def version_1(tmp_path):
    """Records, and a run of 4 steps on them whose last checkpoint was removed."""
    folder = shutil.copytree(ROOT / "tests" / "stored" / "1", tmp_path / "1")
    record = read_json(folder / "run" / "run.json")
    record["options"]["init_checkpoint"] = str(PRETRAINED.resolve())
    (folder / "run" / "run.json").write_text(json.dumps(record))
    return folder


@pytest.mark.slow
@pytest.mark.saved_models(False)
def test_a_run_continues_to_the_same_scores(version_1):
    expected = read_json(version_1 / "run" / "metrics.json")
    printed = run(
        "run_pretraining",
        "--num_train_steps=4 --num_warmup_steps=1 --train_batch_size=8 --learning_rate=1e-3",
        init_checkpoint=PRETRAINED,
        input_file=version_1 / "records",
        output_dir=version_1 / "run",
    )
    assert "Continuing from step 2" in printed
    assert read_json(version_1 / "run" / "metrics.json") == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("part", ["model", "saved_model"])
def test_a_model_gives_the_same_answers(version_1, part):
    expected = read_json(version_1 / "answers.json")
    (filling,) = bertkit.load(version_1 / "run" / part)(expected["text"])
    assert filling.tokens == expected["tokens"]
    assert filling.probabilities == pytest.approx(expected["probabilities"], abs=1e-5)


@pytest.fixture
def unpack(tmp_path, monkeypatch):
    """Makes a release's samples the working folder, as if they had been made there."""

    def of(release):
        with tarfile.open(ROOT / "tests" / "stored" / f"{release}.tar.xz") as archive:
            archive.extractall(tmp_path)
        monkeypatch.chdir(tmp_path)
        samples = read_json("samples.json")
        for path in (*tmp_path.rglob("run.json"), *tmp_path.rglob("sweep.json")):
            path.write_text(path.read_text().replace(samples["folder"], str(tmp_path)))
        return samples

    return of


def assert_has(found, expected):
    """A result may have gained fields."""
    found = dataclasses.asdict(found) if dataclasses.is_dataclass(found) else found
    if isinstance(expected, dict):
        for name, value in expected.items():
            assert_has(found[name], value)
    elif isinstance(expected, list):
        for own, value in zip(found, expected, strict=True):
            assert_has(own, value)
    else:
        assert found == pytest.approx(expected, abs=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("release", ["e790b94", "1fc67cf", "b540e5a", "eefed62"])
def test_every_stored_model_and_export_gives_the_same_answers(release, unpack):
    questions = unpack(release)["answers"]
    assert questions
    for asked in questions:
        method = getattr(bertkit.load(asked["path"]), asked["method"])
        assert_has(method(*asked["arguments"]), asked["answer"])


@pytest.mark.slow
@pytest.mark.optimized
@pytest.mark.parametrize(
    "name",
    [
        *("classifier", "own_head", "tagger"),  # one run of each release also writes a SavedModel
        *(
            pytest.param(name, marks=pytest.mark.saved_models(False))
            for name in (
                *("from_records_2", "from_records_3", "from_text", "several_labels"),
                *("family", "student", "bilstm", "embedder"),
            )
        ),
    ],
)
def test_a_stored_run_continues_to_the_same_weights(name, unpack, monkeypatch, capsys):
    release = {"classifier": "e790b94", "tagger": "eefed62"}.get(name, "1fc67cf")
    script, *words = unpack(release)["commands"][name].split()
    (path,) = Path(name, "model").glob("*.safetensors")
    expected = safetensors.numpy.load(path.read_bytes())
    if name == "own_head":  # the script of that release's manual
        monkeypatch.setattr(sys, "argv", [script, *words])
        runpy.run_path(f"{script}.py", run_name="__main__")
        printed = capsys.readouterr().out
    else:
        printed = run(script, *words)
    assert "Continuing from step" in printed
    assert ("The teacher's outputs are all stored" in printed) == (name == "student")
    found = safetensors.numpy.load(path.read_bytes())
    # Softmax ignores a key's bias, so its gradient is only rounding error, which varies by CPU.
    expected = {weight: value for weight, value in expected.items() if "key.bias" not in weight}
    for weight, value in expected.items():  # sums may be in another order
        np.testing.assert_allclose(found[weight], value, rtol=1e-6, atol=1e-8, err_msg=weight)


@pytest.mark.slow
@pytest.mark.optimized
@pytest.mark.saved_models(False)
@pytest.mark.parametrize(
    ("name", "same_as", "message"),
    [
        ("auto", "auto", "has finished"),
        ("auto_mpnet", "auto_mpnet", "has finished"),
        ("auto_stopped", "auto", "Continuing from step 10"),
    ],
)
def test_a_stored_default_classifier_ends_with_the_same_encoder_and_labels(
    name, same_as, message, unpack
):
    command = unpack("eefed62")["commands"][name]
    finished = shutil.copytree(f"{same_as}/model", "finished")
    assert message in run(*command.split())
    found, expected = Pretrained(name).weights, Pretrained(finished).weights
    assert found.keys() == expected.keys()
    for weight in (weight for weight in expected if weight.startswith("bert.")):
        np.testing.assert_allclose(
            found[weight].read(), expected[weight].read(), rtol=1e-4, atol=1e-5, err_msg=weight
        )
    texts = [text for text, _ in TOPICS]
    labels = [[answer.label for answer in bertkit.load(path)(texts)] for path in (name, finished)]
    assert labels[0] == labels[1]


@pytest.mark.slow
def test_a_run_goes_on_from_the_stored_state_bit_for_bit(unpack, monkeypatch):
    command = unpack("e790b94")["commands"]["classifier"]
    shutil.copytree("classifier/checkpoints", "released")
    monkeypatch.setattr(
        loop.Trainer, "train", lambda trainer: (trainer.save(trainer.checkpoints), 1 / 0)
    )
    with pytest.raises(ZeroDivisionError):
        run(*command.split())
    for slot in ("", "/adam_m", "/adam_v"):
        theirs, ours = (
            {n: v.read() for n, v in open_tf1(f"{folder}/model.ckpt-14", slot).items()}
            for folder in ("released", "classifier/checkpoints")
        )
        assert len(theirs) > 30
        np.testing.assert_equal(ours, theirs)


@pytest.mark.slow
@pytest.mark.saved_models(False)
def test_the_first_runs_keep_their_rows_or_say_why_they_cannot(unpack):
    commands = {name: command.split() for name, command in unpack("e790b94")["commands"].items()}
    stored = {n: read_json(f"{n}/metrics.json") for n in ("held_out", "literal")}
    for _ in range(2):  # it keeps its split, though a new run's is stratified
        assert "has finished" in run(*commands["held_out"])
    for name in ("corrected", "literal"):
        assert "now read more correctly" in refusal(*commands[name])
        words = [word for word in commands[name] if not word.startswith("--init_checkpoint")]
        printed = run(*words, "--do_eval --do_export")
        assert "Saved the model" in printed
        assert ("may have seen the rows" in printed) == (name == "corrected")
    for name, expected in stored.items():
        found = read_json(f"{name}/metrics.json")
        assert {score: found[score] for score in expected} == pytest.approx(expected, rel=1e-6)
    assert "has finished" in run(*commands["literal"], "--literal_labels")


@pytest.mark.slow
@pytest.mark.parametrize("version", [1, 2, 3, 4, 5])
def test_a_stored_sweep_keeps_its_runs(version, unpack):
    name = f"sweep_{version}"
    command = unpack({1: "e790b94", 5: "eefed62"}.get(version, "1fc67cf"))["commands"][name]
    before = read_json(f"{name}/sweep.json")
    assert before["format_version"] == version
    assert "has finished" in run(*command.split())
    after = read_json(f"{name}/sweep.json")
    assert (after["runs"], after["best"]) == (before["runs"], before["best"])
