"""The layout's rules, the demo, and the package as it is installed."""

import ast
import collections
import graphlib
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import tomllib
import venv
import zipfile
from pathlib import Path

import pytest
from helpers import ROOT, python, read_json, run, start

from bertkit.__main__ import COMMANDS, script
from bertkit.cli import demo, flag_groups
from bertkit.interface.task import known_tasks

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


def at_run_time(node):
    """Its nodes, but for those that only a type checker reads."""
    if not (isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING"):
        yield node
        for child in ast.iter_child_nodes(node):
            yield from at_run_time(child)


def sources():
    """Each file of the tree, with its package and its syntax."""
    folders = ("bertkit", "data", "modeling", "tests", "benchmarks", "recipes")
    for path in [*ROOT.glob("*.py"), *(p for name in folders for p in (ROOT / name).rglob("*.py"))]:
        parts = path.relative_to(ROOT).parent.parts
        package = ".".join(("bertkit",) * (parts[:1] in [("data",), ("modeling",)]) + parts)
        yield path, package, ast.parse(path.read_text("utf-8"))


def test_imports_go_one_way():
    order, checked = ["io", "tokenization", "readers", "features", "pretraining"], set()
    for path, package, tree in sources():
        _, top, folder = (f"{package}..").split(".")[:3]
        for name in imports(ast.walk(tree), package):
            parts = name.split(".")
            if package.split(".")[0] in ("", "bertkit"):
                assert not set(parts[:2]) & set(SCRIPTS), path
            if not package.startswith("bertkit"):
                continue
            if top in ("modeling", "data"):
                checked.add(package)
                is_ours = parts[0] in ("bertkit", "modeling", "data", *SCRIPTS)
                assert not is_ours or parts[1] in (top, "errors", "runtime"), path
                assert top == "data" or name != "tensorflow" or path.name == "weight_files.py", path
            if top == "runtime":
                assert parts[0] not in ("tensorflow", "keras"), path
                assert parts[0] != "bertkit" or parts[1] == "runtime", path
            if folder in order and parts[:2] == ["bertkit", "data"] and parts[2] in order:
                assert order.index(parts[2]) <= order.index(folder), (path, name)
            if parts[:2] == ["bertkit", "cli"]:  # a script reaches the command through flags
                assert top == "cli" or path.name == "flags.py", path
            if parts[:2] == ["bertkit", "tasks"]:
                assert top in ("tasks", "cli"), path
    assert {"bertkit.modeling.checkpoints", *(f"bertkit.data.{name}" for name in order)} < checked
    for stem in SCRIPTS:
        for name in imports(ast.parse((ROOT / f"{stem}.py").read_text("utf-8")).body, ""):
            is_light = name.split(".")[0] in sys.stdlib_module_names
            assert name.startswith("bertkit.flags") or is_light, stem


def test_no_imports_make_a_circle():
    """Among files; and among the folders of bertkit/, and of those, each taken as a whole."""
    modules = {
        f"{package}.{path.stem}".removesuffix(".__init__"): [*imports(at_run_time(tree), package)]
        for path, package, tree in sources()
        if package.startswith("bertkit")
    }
    del modules["bertkit"]  # `load` and `train` import what they need when they are called
    assert len(modules) > 150
    for depth in (2, 3, None):
        needs = collections.defaultdict(set)
        for module, names in modules.items():
            found = {name if name in modules else name.rpartition(".")[0] for name in names}
            own, *others = (".".join(n.split(".")[:depth]) for n in (module, *found & {*modules}))
            needs[own] |= {*others} - {own}
        graphlib.TopologicalSorter(needs).prepare()


def test_only_resolving_changes_a_runs_options():
    files = [*ROOT.glob("run_*.py")]
    files += [
        p
        for name in ("tasks", "training", "storage")
        for p in (ROOT / "bertkit" / name).rglob("*.py")
    ]
    changers = [
        path.name for path in files if re.search(r"\.(but|filled)\(", path.read_text("utf-8"))
    ]
    assert sorted(changers) == ["line_vectors.py", "start.py"]  # for extract_features.py


def test_the_folders_of_bertkit_import_only_those_below_them():
    order = [
        "cli",
        "library",
        "tasks",
        "analysis",
        "training",
        "export",
        "interface",
        "storage",
        "options",
        "display",
        "runtime",
    ]
    for path, package, tree in sources():
        folder = f"{package}.".split(".")[1]
        if package.startswith("bertkit.") and folder in order:
            used = {
                f"{name}.".split(".")[1]
                for name in imports(ast.walk(tree), package)
                if name.startswith("bertkit.")
            }
            assert not used & {*order[: order.index(folder)]}, path


def test_a_head_is_named_in_few_places_and_in_none_of_the_trainers():
    texts = {
        path: path.read_text("utf-8")
        for path, package, _ in sources()
        if package.split(".")[0] in ("", "bertkit")
    }
    heads = known_tasks().keys() - {"BertModel", "Head"}
    assert len(heads) >= 6
    for head in heads:
        named = [path for path, text in texts.items() if re.search(rf"\b{head}\b", text)]
        in_tasks = {path for path in named if path.parent.parent.name == "tasks"}
        assert len({*named} - in_tasks) + len({path.parent for path in in_tasks}) <= 5, named
        assert not {path.parent.name for path in named} & {"training", "export", "interface"}


def test_only_the_command_touches_the_process():
    calls = (
        r"environ(\[.*\] = |\.(setdefault|update|pop))|signal\.signal|mallopt|gc\.(freeze|disable)"
    )
    calls += (
        r"|sys\.exit|raise SystemExit|os\._exit|set_random_seed|set_dtype_policy|filterwarnings"
    )
    for path, package, _ in sources():
        if (
            package.startswith("bertkit")
            and package != "bertkit.cli"
            and path.name not in ("__main__.py", "process.py")
        ):
            assert not re.search(calls, path.read_text("utf-8")), path


def test_the_wheel_lists_every_package():
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["packages"]
    found = {package for _, package, _ in sources() if package.startswith("bertkit")}
    assert set(listed) == found | {"bertkit.scripts"}


def test_help_lists_the_flags_without_importing_tensorflow():
    others = {"predict", "evaluate", "audit", "export", "shrink", "inspect", "suggest"}
    assert sorted(set(COMMANDS) - others - {"search", "serve"}) == SCRIPTS
    code = (
        "import sys; from bertkit.__main__ import *\nfor name in COMMANDS: sys.argv[1:] = "
        "[name, '--help']; main()\nassert not {'tensorflow', 'keras', 'numpy'} & set(sys.modules)"
    )
    printed = python(code, cwd=ROOT)
    assert printed.count("\nFlags:\n") == len(COMMANDS)
    assert "--doc_stride: The stride, in tokens" in printed


def test_help_opens_with_the_most_used_flags_and_lists_each_once():
    def listed(text):
        return re.findall(r"^  --(?:\[no\])?(\w+):", text, re.M)

    known = set()
    for name in SCRIPTS:
        own = listed(run(name, "--help").partition("\nFlags:\n")[2])
        assert sorted(set(own) - {"random_seed"}) == sorted(script(name).Options.flags())
        assert len(own) == len(set(own))
        known.update(own)
    assert set(" ".join([flag_groups.BY_USE, *flag_groups.GROUPS.values()]).split()) <= known
    first = listed(run("run_classifier", "--help").partition("\nFlags:\n")[2].partition("\n\n")[0])
    assert len(first) == 12 and {"train_file", "init_checkpoint"} < set(first)


@pytest.mark.slow
def test_a_command_runs_with_tensorflows_log_turned_on(tmp_path):
    command = start(
        "run_swag",
        train_file=tmp_path / "a.csv",
        do_train=True,
        output_dir=tmp_path,
        env={"TF_CPP_MIN_LOG_LEVEL": "0"},
    )
    printed = command.communicate()[0]
    assert "Traceback" not in printed and "a.csv" in printed.splitlines()[-1]


def test_a_checkout_needs_no_links(tmp_path):
    for name in ("bertkit", "data", "modeling"):
        ignored = shutil.ignore_patterns("data", "modeling", "__pycache__")
        shutil.copytree(ROOT / name, tmp_path / name, ignore=ignored)
    shutil.copy(ROOT / "run_swag.py", tmp_path)
    code = (
        "import importlib.util\nfor name in ('data', 'modeling', 'run_swag'): "
        "print(importlib.util.find_spec(f'bertkit.{name}').origin)"
    )
    expected = ["data/__init__.py", "modeling/__init__.py", "run_swag.py"]
    assert python(code, cwd=tmp_path).split() == [str(tmp_path / name) for name in expected]


@pytest.mark.slow
def test_the_demo(tmp_path, capsys):
    demo.main(str(tmp_path))
    labels = [
        line.rpartition(",")[2] for line in (tmp_path / "topics.csv").read_text().splitlines()
    ]
    commonest = max(map(labels.count, demo.TOPICS)) / len(labels)
    assert read_json(tmp_path / "classifier" / "metrics.json")["accuracy"] > commonest + 0.1
    printed, warned = capsys.readouterr()
    before = float(printed.split("before training: masked_lm_loss ")[1].split(",")[0])
    no_context = float(printed.split("ignores context has masked_lm_loss ")[1].split(".\n")[0])
    after = read_json(tmp_path / "pretrained" / "metrics.json")["masked_lm_loss"]
    assert after < min(before - 1, no_context - 0.2)
    assert "word-segmented" not in warned  # the text has many names like __init__
    assert "statements 0." in printed.splitlines()[-1]


@pytest.mark.slow
def test_the_installed_package_pretrains_with_no_corpus(tmp_path):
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
    pip = [environment / "bin" / "python", "-m", "pip"]
    call(*pip, "install", f"git+file://{clone}")
    call(*pip, "wheel", "--no-deps", clone)
    wheel = zipfile.ZipFile(*tmp_path.glob("*.whl"))
    assert {name.split("/")[0].split("-")[0] for name in wheel.namelist()} == {"bertkit"}
    for name in (name for name in wheel.namelist() if not name.endswith("/RECORD")):
        assert wheel.read(name) == Path(packages, name).read_bytes(), name

    elsewhere.mkdir()
    (elsewhere / "data.py").write_text("raise SystemExit('the wrong data')")
    printed = call(
        environment / "bin" / "bertkit",
        "run_pretraining",
        "--num_train_steps=5",
        "--num_warmup_steps=1",
        "--output_dir=out",
        cwd=elsewhere,
    )
    assert "No --input_file, so this is a short run on the embedded corpus" in printed
    assert read_json(elsewhere / "out" / "model" / "config.json")["hidden_size"] == 128
    code = (
        "import bertkit; print(bertkit.__file__, len(bertkit.load('out')('The [MASK] "
        "statement')[0].tokens))"
    )
    assert call(environment / "bin" / "python", "-c", code, cwd=elsewhere).split() == [
        os.path.join(packages, "bertkit", "__init__.py"),
        "5",
    ]
