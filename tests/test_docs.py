"""Runs the manual's examples at a small size, in the order of each page."""

import contextlib
import importlib
import io
import json
import re
import runpy
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import tensorflow as tf
from helpers import (
    DOCUMENTS,
    FAMILIES,
    ORIGINAL,
    PRETRAINED,
    ROOT,
    TASK_FILES,
    TOPICS,
    python,
    released,
    saved_models,
)

import bertkit
from bertkit import flags
from bertkit.__main__ import script
from bertkit.runtime import __main__ as runtime_command

PAGES = [*sorted(ROOT.glob("*.md")), *sorted((ROOT / "docs").glob("*.md"))]
OTHER_PROGRAMS = (
    "make",
    "source",
    "pip",
    "docker",
    "bertkit serve",  # which tests/export/test_server.py runs
    "curl",
    "wikiextractor",
    "python benchmarks/",
)
ELSEWHERE = ("--tpu=", "gs://")  # commands with these are only parsed
NOT_RUN_HERE = ("results.md", "new-task.md", "api.md", "flags.md")  # each has a test of its own
# Optimizing a small model's graphs takes longer than running them, so only these pages do it.
OPTIMIZED = ("README.md", "tutorial.md")
FINE_TUNING = "--num_train_epochs=0.1 --max_seq_length=64 --train_batch_size=4"
SMALL = {
    "create_pretraining_data": "--dupe_factor=1",
    "run_pretraining": "--num_train_steps=2 --num_warmup_steps=1 --train_batch_size=2 "
    "--max_eval_steps=1",
    "run_classifier": FINE_TUNING,
    "run_squad": f"{FINE_TUNING} --doc_stride=24 --max_query_length=16",
    "run_ner": FINE_TUNING,
    "run_swag": FINE_TUNING,
    "run_embedding": FINE_TUNING,
    "shrink": "--min_agreement=0",
}

SMALL_IN_PYTHON = {"init_checkpoint": PRETRAINED, "num_train_epochs": 1}


def blocks(page):
    """Yields each shell command, and each block of Python."""
    for kind, text in re.findall(r"^```(sh|python)\n(.*?)^```", page.read_text(), re.M | re.S):
        for part in [text] if kind == "python" else text.replace("\\\n", "").splitlines():
            yield kind, part


def test_links_and_named_files_exist():
    def anchors(page):
        titles = re.findall(r"^#+ (.*)", page.read_text(), re.M)
        return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}

    for page in [*PAGES, ROOT / "recipes" / "README.md", ROOT / "benchmarks" / "README.md"]:
        prose = re.sub(r"```.*?```|`.*?`", "", page.read_text(), flags=re.S)
        for name, anchor in re.findall(r"\]\(([\w./-]*)#?([^)]*)\)", prose):
            target = page.parent / name if name else page
            assert target.exists() and (not anchor or anchor in anchors(target)), (page, anchor)
        for name in re.findall(r"`([\w/]+\.py)`|(recipes/\w+\.flags)", page.read_text()):
            assert (ROOT / "".join(name)).exists() or "run_stars.py" in name, (page, name)


def test_the_commands_of_the_results_parse(monkeypatch):
    """They take hours, and real data. So the shell runs them with a `python` that only prints."""
    monkeypatch.chdir(ROOT)
    page = ROOT / "docs" / "results.md"
    lines = [text for kind, text in blocks(page) if kind == "sh"]
    lines += re.findall(r"`(python .*?)`", page.read_text())
    names = re.findall(r"^(\w+)\(\) \{", (ROOT / "recipes/comparisons.sh").read_text(), re.M)
    assert {*re.findall(r"^\| `(\w+)` \|", page.read_text(), re.M)} == {*names}
    others = f"BERTKIT_DATA=d RUN=echo bash recipes/comparisons.sh {' '.join(names)}"
    others += "\nBERTKIT_DATA=d RUN=echo " + next(x for x in lines if "efficiency.sh" in x)
    program = "\n".join([others, 'python() { echo "$@"; }', 'bash() { test -f "$1"; }', *lines])
    commands = subprocess.check_output(["bash", "-ec", program], text=True).splitlines()
    assert len(commands) > 30
    for target, *arguments in map(str.split, commands):
        if target == "-m":
            _, target, *arguments = arguments
        if target == "sweep.py":
            target, *arguments = flags.parse(script("sweep").Options, arguments).arguments
        if not target.startswith(("recipes/", "-")):
            assert flags.parse(script(target.removesuffix(".py")).Options, arguments).given


@pytest.fixture
def users_folder(tmp_path, monkeypatch):
    """The files that the pages take for granted, and the data sets, as if downloaded."""
    questions, texts = (ORIGINAL / "questions.json").read_text(), [text for text, _ in TOPICS]

    def table(header, row):
        return header + "".join(row.format(text, i % 2) for i, text in enumerate(texts))

    pairs = "Quality\t#1 ID\t#2 ID\t#1 String\t#2 String\n", "{1}\t1\t2\t{0}\t{0}\n"
    glue = {
        "SST-2": table("sentence\tlabel\n", "{0}\t{1}\n"),
        "MRPC": table(*pairs),
        "RTE": table("sentence1\tsentence2\tlabel\n", "{0}\t{0}\tentailment\n"),
    }
    contents = {
        "corpus.txt": (ORIGINAL / "corpus.txt").read_text() + "\n\n".join(["", *texts[:9]]),
        **dict.fromkeys(
            ["questions.csv", "dev_questions.csv"], table("query,passage\n", '"{0:.20}","{0}"\n')
        ),
        "judged.csv": table("query,passage,label\n", '"{0:.20}","{0}",{1}\n'),
        **{f"handbook/{i}.txt": text for i, text in enumerate(texts)},
        "train.csv": "text,category\n" + "".join(f'"{t}",{label}\n' * 10 for t, label in TOPICS),
        "test.csv": TASK_FILES["topics.csv"].replace("text,label", "text,category"),
        "classes.txt": "river: water and a ferry\nbakery\nsea\n",
        "tickets.txt": "".join(f"{text[:n]}\n" for text in texts for n in (12, 20, 28)),
        **dict.fromkeys(
            ["labelled1.csv", "labelled2.csv"],
            "text,guess,label\n" + "".join(f'"{t}",sea,{label}\n' for t, label in TOPICS),
        ),
        "words.txt": "sandbar\n",
        "extracted/AA/wiki_00": "".join(
            json.dumps({"text": " ".join(d)}) + "\n" for d in DOCUMENTS
        ),
        "tagged.csv": TASK_FILES["topics.csv"].replace(",sea", ",sea|river"),
        **dict.fromkeys(["sentences.txt", "news.txt"], "\n".join(texts[:3])),
        **dict.fromkeys(["reviews.csv", "new_reviews.csv"], TASK_FILES["topics.csv"]),
        **dict.fromkeys(["tickets.csv", "new_tickets.csv"], TASK_FILES["topics.csv"]),
        **dict.fromkeys(["train.json", "dev.json"], questions),
        **{f"articles/{i}.txt": f"{' '.join(DOCUMENTS[i % 5])}\n" * 10 for i in range(20)},
    }
    for split in ("train", "dev", "test"):
        contents |= {f"sets/glue/{task}/{split}.tsv": text for task, text in glue.items()}
        contents[f"sets/squad/{split}-v1.1.json"] = questions
        contents[f"sets/swag/{split.replace('dev', 'val')}.csv"] = TASK_FILES["swag.csv"]
        for name in (f"conll2003/{split}.txt", f"phoner/{split}_syllable.conll"):
            contents[name] = TASK_FILES["tags.conll"]
    for name, text in contents.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    shutil.copytree(ROOT / "recipes", tmp_path / "recipes")
    monkeypatch.setenv("BERTKIT_DATA", str(tmp_path / "sets"))
    monkeypatch.chdir(tmp_path)
    return tmp_path


def shrunk(name, arguments):
    """Returns the flags to append to a command, to make it small and keep it offline."""
    if name == "sweep":
        one_run = ["--learning_rates=1e-3", "--seeds=1"]
        shared = [word for word in arguments[1:] if not re.match("--(seeds|learning_rates)", word)]
        if starts := [word for word in shared if word.startswith("--init_checkpoints")]:
            return [*SMALL[arguments[0]].split(), "--do_export=false", *one_run, *starts]
        return shrunk(arguments[0], shared) + one_run
    given, words = flags.parse(script(name).Options, arguments), SMALL.get(name, "").split()
    start = getattr(given, "init_checkpoint", None) or ""
    is_fine_tuning = isinstance(given, flags.FineTuningOptions)
    if start.startswith("FacebookAI"):
        words += [f"--init_checkpoint={FAMILIES / 'roberta'}"]
    if start.startswith("google") or (is_fine_tuning and given.do_train and not start):
        words += [f"--init_checkpoint={PRETRAINED}"]
    if name == "create_pretraining_data" and start:
        words += ["--max_seq_length=64"]
    changes = {
        **dict.fromkeys([] if start else ["model_size", "train_minutes"], "--model_size=tiny"),
        "stop_at_step": "--stop_at_step=1",
        "feature_layers": "--feature_layers=-1,-2 --lstm_size=8",
    }
    return words + [w for n, v in changes.items() if getattr(given, n, None) for w in v.split()]


def small_train(*arguments, **options):
    return bertkit.train(*arguments, **options | SMALL_IN_PYTHON)


# For each page, what replaces its large models. A function gets the `trained` fixture.
BASE_STAND_IN = {"google-bert/bert-base-uncased": PRETRAINED}
STAND_INS = {
    "pretraining.md": BASE_STAND_IN,
    "looking-inside.md": BASE_STAND_IN
    | {"--layers=1,3,6 --heads=1,4,10,11": "--layers=1 --heads=2"},
    "serving.md": {
        "dslim/bert-base-NER": lambda trained: trained("ner"),
        "deepset/bert-base-cased-squad2": lambda trained: trained("squad"),
        "output/sst-2": lambda trained: trained("classifier"),
        "output/squad": lambda trained: trained("squad"),
    },
    "search.md": {
        "ibm-granite/granite-embedding-small-english-r2": "output/embedder/model",
        "sentence-transformers/all-MiniLM-L6-v2": PRETRAINED,
        "cross-encoder/ms-marco-MiniLM-L6-v2": lambda trained: trained("regression"),
    },
    "python.md": {"TextClassifier()": f"TextClassifier(init_checkpoint={str(PRETRAINED)!r})"},
    "vietnamese.md": {"FacebookAI/xlm-roberta-base": FAMILIES / "xlm-roberta"},
    "evaluating.md": {"bertkit audit": f"bertkit audit --init_checkpoint={PRETRAINED}"},
    "small-and-fast.md": {"output/sst-2": lambda trained: trained("classifier")},
}


def with_stand_ins(text, page, trained):
    stand_ins = {"google/bert_uncased_L-2_H-128_A-2": PRETRAINED} | STAND_INS.get(page.name, {})
    for name, stand_in in stand_ins.items():
        if name in text:
            text = text.replace(name, str(stand_in(trained) if callable(stand_in) else stand_in))
    return text


def run_without_bertkit(code):
    if not (executable := ROOT / ".venv-runtime" / "bin" / "python").exists():
        pytest.skip("`make test-more` sets up .venv-runtime")
    return python(code, executable=executable)


@contextlib.contextmanager
def eager_functions(is_eager):
    tf.config.run_functions_eagerly(is_eager)
    try:
        yield
    finally:
        tf.config.run_functions_eagerly(False)


def run_script(name, arguments, page):
    """Tracing takes far longer than a step or two, so most scripts run eagerly and skip the
    SavedModel. The exceptions are the tutorial, and commands whose SavedModel the page needs.
    """
    small = shrunk(name, arguments)
    if any(sign in word for sign in ELSEWHERE for word in arguments):
        print("Parsed.")
        return
    options = flags.parse(script(name).Options, arguments)
    folder = getattr(options, "output_dir", None)
    if getattr(options, "task_name", None) and not options.is_given("output_dir"):
        folder = f"output/{options.task_name.lower()}"
    is_opened = f'"{folder}/saved_model"' in page.read_text()
    untimed = [word for word in arguments if not word.startswith("--train_minutes")]
    is_traced = is_opened or "--do_export" in arguments or page.name == "tutorial.md"
    with saved_models(is_traced), eager_functions(not is_traced):
        script(name).main(untimed + small)


def run_command(line, page, monkeypatch):
    command, _, piped = line.partition(" < ")
    program, target, *arguments = shlex.split(command, comments=True)
    if piped:
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(Path(piped).read_bytes())))
    if program == "bertkit-runtime":
        monkeypatch.setattr(sys, "argv", [program, target, *arguments])
        runtime_command.main()
        return
    assert program == "python", line
    if target == "-m":
        script(arguments[1]).main(arguments[2:] + SMALL.get(arguments[1], "").split())
    else:
        run_script(target.removesuffix(".py"), arguments, page)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:Even though the `tf.config.experimental_run_functions_eagerly`")
@pytest.mark.parametrize(
    "page",
    [p for p in PAGES if any(blocks(p)) and p.name not in NOT_RUN_HERE],
    ids=lambda p: p.name,
)
def test_a_page_works_as_written(page, users_folder, trained, monkeypatch, capsys):
    tf.config.optimizer.set_experimental_options(
        {"disable_meta_optimizer": page.name not in OPTIMIZED}
    )
    monkeypatch.setitem(sys.modules, "bertkit_runtime", bertkit.runtime)
    monkeypatch.setattr("bertkit.runtime.search.retriever.DEFAULT_EMBEDDERS", [str(PRETRAINED)] * 2)
    names = {"train": small_train}
    for kind, original in blocks(page):
        text = with_stand_ins(original, page, trained)
        if "apache_beam" in text or "import mlflow" in text:  # Beam has a test of its own
            compile(text, page.name, "exec")
        elif "import tokenizers" in text:
            assert re.fullmatch(r"\[\d \d\]\n", run_without_bertkit(text))
        elif kind == "python":
            exec(text.replace("bertkit.train(", "train("), names)
        elif not text.startswith(OTHER_PROGRAMS):
            run_command(text, page, monkeypatch)
            printed = capsys.readouterr()
            assert printed.out or "--output_file" in text and "Wrote" in printed.err, text


def test_the_reference_pages_are_current():
    for name, text in runpy.run_path(ROOT / "docs" / "make_reference.py")["pages"]().items():
        assert (ROOT / "docs" / name).read_text("utf-8") == text, "Run `make docs`."


@pytest.mark.parametrize(
    "place, module",
    [
        ("`NAME.manifest.json`", "data.pretraining.manifest"),
        ("`run.json`", "storage.run_info"),
        ("`config.json`", "modeling.checkpoints.sources"),
        ("`assets.extra/bertkit.json`", "export.saved_model"),
        ("`sweep.json`", "cli.sweep_folder"),
        ("`bertkit.json`", "runtime.export"),
    ],
)
def test_the_formats_page_has_the_newest_versions(place, module):
    newest = importlib.import_module(f"bertkit.{module}").FORMAT_VERSION
    page = (ROOT / "docs" / "formats.md").read_text("utf-8")
    assert re.search(rf" {newest} \| `[\w.]+` in {re.escape(place)} \|", page)


@pytest.mark.real
def test_the_readmes_first_example_gives_the_answers_that_it_shows(tmp_path, monkeypatch, capsys):
    released("intfloat/e5-small-v2")
    monkeypatch.chdir(tmp_path)
    code = next(text for kind, text in blocks(ROOT / "README.md") if kind == "python")
    exec(code, {})
    answers, printed = re.findall(r"\.label\)  # (\w+)", code), capsys.readouterr()
    assert [line for line in printed.out.splitlines() if line in answers] == answers != []
    assert "Warning" not in printed.err
