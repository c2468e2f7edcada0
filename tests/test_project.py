"""The layout's rules, the demo, and the package as it is installed."""

import ast
import os
import subprocess
import sys
import sysconfig
import venv
import zipfile

import pytest
from helpers import ROOT, python, read_json, run

from bertkit.__main__ import COMMANDS
from bertkit.cli import demo

SCRIPTS = sorted(path.stem for path in ROOT.glob("*.py"))


def imports(nodes, package):
    """Absolute names, for a module of that package."""
    for node in nodes:
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = (
                package.split(".")[: len(package.split(".")) + 1 - node.level] if node.level else []
            )
            yield from (
                ".".join([*base, *filter(None, [node.module]), alias.name]) for alias in node.names
            )


def test_imports_go_one_way():
    for package in ("modeling", "data"):
        for path in (ROOT / package).rglob("*.py"):
            inside = ".".join(["bertkit", *path.relative_to(ROOT).parent.parts])
            for name in imports(ast.walk(ast.parse(path.read_text("utf-8"))), inside):
                assert name.startswith(f"bertkit.{package}.") or name.split(".")[0] not in (
                    "bertkit",
                    "modeling",
                    "data",
                    *SCRIPTS,
                ), path
                assert (
                    package == "data" or name != "tensorflow" or path.name == "weight_files.py"
                ), path
    for path in [*(ROOT / "bertkit").rglob("*.py"), *ROOT.glob("*.py")]:
        package = ".".join(path.relative_to(ROOT).parent.parts)
        assert not {
            part
            for name in imports(ast.walk(ast.parse(path.read_text("utf-8"))), package)
            for part in name.split(".")[:2]
        } & set(SCRIPTS), path
    for script in SCRIPTS:
        for name in imports(ast.parse((ROOT / f"{script}.py").read_text("utf-8")).body, ""):
            assert (
                name.startswith("bertkit.flags") or name.split(".")[0] in sys.stdlib_module_names
            ), script


def test_help_lists_the_flags_without_importing_tensorflow():
    assert sorted(set(COMMANDS) - {"predict"}) == SCRIPTS
    code = (
        "import sys; from bertkit.__main__ import *\nfor name in COMMANDS: sys.argv[1:] = "
        "[name, '--help']; main()\nassert not {'tensorflow', 'keras', 'numpy'} & set(sys.modules)"
    )
    printed = python(code, cwd=ROOT)
    assert printed.count("\nFlags:\n") == len(COMMANDS)
    assert "--doc_stride: Tokens from one window" in printed


def test_modeling_has_the_same_classes_under_both_names():
    import bertkit.modeling.config
    import modeling.config

    assert modeling.BertModel is bertkit.modeling.BertModel
    assert modeling.config.BertConfig is bertkit.modeling.BertConfig


@pytest.mark.slow
def test_the_demo(tmp_path, capsys):
    demo.main(str(tmp_path))
    labels = [
        line.rpartition(",")[2] for line in (tmp_path / "topics.csv").read_text().splitlines()
    ]
    commonest = max(map(labels.count, demo.TOPICS)) / len(labels)
    assert read_json(tmp_path / "classifier" / "metrics.json")["accuracy"] > commonest + 0.1
    printed = capsys.readouterr().out
    before = float(printed.split("before training: masked_lm_loss ")[1].split(",")[0])
    assert read_json(tmp_path / "pretrained" / "metrics.json")["masked_lm_loss"] < before - 1
    assert "statements 0." in printed.splitlines()[-1]


def test_pretraining_with_no_corpus_says_so(tmp_path):
    printed = run(
        "run_pretraining", "--num_train_steps=5 --num_warmup_steps=1", output_dir=tmp_path
    )
    assert "No --input_file, so this is a short trial on the embedded corpus" in printed
    assert read_json(tmp_path / "model" / "config.json")["hidden_size"] == 128


@pytest.mark.slow
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_installed_package(source, tmp_path):
    """The new environment borrows the dependencies of this one, but not bertkit."""

    def call(*command, cwd=tmp_path):
        done = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    clone, elsewhere, environment = tmp_path / "clone", tmp_path / "elsewhere", tmp_path / "env"
    call("git", "clone", ROOT, clone)
    venv.create(environment, with_pip=False)
    packages = sysconfig.get_path("purelib", vars={"base": environment})
    with open(os.path.join(packages, "borrowed.pth"), "w") as file:
        file.write(sysconfig.get_path("purelib"))
    pip, target = [environment / "bin" / "python", "-m", "pip"], f"git+file://{clone}"
    if source == "wheel":
        call(*pip, "wheel", "--no-deps", clone)
        (target,) = tmp_path.glob("*.whl")
        assert {
            name.split("/")[0].split("-")[0] for name in zipfile.ZipFile(target).namelist()
        } == {"bertkit"}
    call(*pip, "install", target)

    elsewhere.mkdir()
    (elsewhere / "data.py").write_text("raise SystemExit('the wrong data')")
    call(
        environment / "bin" / "bertkit",
        "run_pretraining",
        "--num_train_steps=5",
        "--num_warmup_steps=1",
        "--output_dir=out",
        cwd=elsewhere,
    )
    code = (
        "import bertkit; print(bertkit.__file__, len(bertkit.load('out')('The [MASK] "
        "statement')[0].tokens))"
    )
    assert call(environment / "bin" / "python", "-c", code, cwd=elsewhere).split() == [
        os.path.join(packages, "bertkit", "__init__.py"),
        "5",
    ]
