"""Whole commands, timed from outside as a user would time them."""

import collections
import json
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from common import LAST_RELEASE, TINY
from processes import HERE, Results
from samples import BANKING, SAMPLES, table

SST, INTENTS = (
    SAMPLES["few_rows"][name]
    for name in ("SST-2, 50 rows per class", "BANKING77, 8 rows per class")
)
SHORT_RUNS = {  # the sample, and whether the run is given its dev set
    "SST-2, 100 rows, with a dev set": (SST, True),
    "BANKING77, 616 rows, with a dev set": (INTENTS, True),
    "SST-2, 100 rows, cross-validated": (SST, False),
    "CoNLL-2003, 200 sentences": (SAMPLES["entities"]["CoNLL-2003, 200 sentences"], True),
}
PRETRAINING = "The efficient recipe, 400 steps of BERT-Tiny's size"
SIZES = {"small": 100, "large": 10_000}  # rows of BANKING77

LOAD = "import bertkit, sys; bertkit.load('{}')(sys.stdin.read().splitlines())"
TRAIN = f"--train_file=ROWS --init_checkpoint={TINY} --output_dir=WORK/trained --overwrite"
AUDIT = f"--train_file=ROWS --init_checkpoint={TINY} --output_file=WORK/suspects.csv"
# The arguments of `python`. Standard input has the texts of ROWS.
INTERFACES = {
    "Train: `run_classifier.py`": f"run_classifier.py {TRAIN}".split(),
    "Train: `bertkit.train`": [
        "-c",
        f"import bertkit; bertkit.train('classifier', 'ROWS', init_checkpoint='{TINY}')",
    ],
    "Predict: `bertkit predict`": ["-m", "bertkit", "predict", "WORK/model"],
    "Predict: `bertkit.load`": ["-c", LOAD.format("WORK/model")],
    "Predict with ONNX: `bertkit predict`": ["-m", "bertkit", "predict", "WORK/onnx"],
    "Predict with ONNX: `bertkit.load`": ["-c", LOAD.format("WORK/onnx")],
    "Predict with ONNX: `bertkit-runtime`": ["-m", "bertkit.runtime", "WORK/onnx"],
    "Evaluate: `bertkit evaluate`": ["-m", "bertkit", "evaluate", "WORK/model", "--eval_file=ROWS"],
    "Evaluate: `bertkit.evaluate`": [
        "-c",
        "import bertkit; bertkit.evaluate('WORK/model', 'ROWS')",
    ],
    "Audit: `bertkit audit`": f"-m bertkit audit {AUDIT}".split(),
    "Audit: `bertkit.audit`": [
        "-c",
        f"import bertkit; bertkit.audit('ROWS', init_checkpoint='{TINY}')",
    ],
}


def timed(arguments: Sequence[Any], tree: Path = HERE.parent, texts: str = "") -> Results:
    """Runs Python in a checkout of bertkit."""
    command, started = [sys.executable, *map(str, arguments)], time.perf_counter()
    done = subprocess.run(command, cwd=tree, input=texts, text=True, capture_output=True)
    if done.returncode:
        sys.exit(f"{done.stderr[-3000:]}\nError: {' '.join(command)} failed.")
    return {"seconds": time.perf_counter() - started}


def short_runs(work: str, given: Any) -> Results:
    """Runs with no option but their data, in this checkout and in the last release."""
    (release := Path(work, "release")).mkdir()
    archive = subprocess.check_output(["git", "archive", LAST_RELEASE], cwd=HERE.parent)
    subprocess.run(["tar", "-x"], cwd=release, input=archive, check=True)
    trees = {"ours": HERE.parent, "release": release}
    for tree in trees.values():  # compiles its Python files
        timed(["-m", "compileall", "-q", "bertkit", "data", "modeling"], tree)
    results: Results = collections.defaultdict(list)

    def on_both(name: str, arguments: Sequence[Any], metric: str | None) -> None:
        for side, tree in trees.items():
            folder = Path(work, f"output-{side}")
            result = timed([*arguments, f"--output_dir={folder}", "--overwrite"], tree)
            if metric:
                result["score"] = json.loads((folder / "metrics.json").read_bytes())[metric]
            results[f"{side} {name}"].append(result)
            print(f"{name}, {side}: {result}", flush=True)

    pretraining = ["run_pretraining.py", *_efficient_flags(work, given.corpus)]
    for seed in range(1, given.rounds + 1):
        for name, (sample, has_dev) in SHORT_RUNS.items():
            train, dev = sample.write(given.root, seed, work)
            arguments = [f"{sample.script}.py", f"--train_file={train}"]
            if has_dev:
                on_both(name, [*arguments, f"--eval_file={dev}"], sample.score)
            else:
                on_both(name, arguments, None)
        on_both(PRETRAINING, [*pretraining, f"--seed={seed}"], "masked_lm_loss")
    return results


def _efficient_flags(work: str, corpus: Path) -> list[str]:
    """Makes records as recipes/efficiency.sh does, and returns the flags that train on them."""
    text, vocabulary = f"--input_file={corpus}", f"{work}/vocab.txt"
    timed(["create_vocab.py", text, "--vocab_size=8000", f"--output_file={vocabulary}"])
    how = "--holdout_fraction=0.02 --dynamic_masking --next_sentence=false --pack_documents"
    paths = f"--vocab_file={vocabulary}", f"--output_file={work}/packed.tfrecord"
    timed(["create_pretraining_data.py", text, *paths, *how.split()])
    return [
        *["--flagfile=recipes/efficient.flags", "--pack_documents=false", "--model_size=tiny"],
        *[f"--input_file={work}/packed.tfrecord", f"--eval_file={work}/packed.holdout.tfrecord"],
        *["--num_train_steps=400", "--num_warmup_steps=40", "--eval_steps=400"],
        *["--eval_batch_size=32", "--do_export=false"],
    ]


def interfaces(work: str, given: Any) -> Results:
    """Each feature through each interface. With BERT-Tiny, the time around the model shows."""
    rows, inputs = table(given.root / BANKING[0]), {}
    for size, count in SIZES.items():
        chosen = rows[:: min(len(rows) // count, 10)][:count]  # the file is sorted by class
        path = Path(work, f"{size}.jsonl")
        path.write_text("".join(f"{json.dumps(row)}\n" for row in chosen), "utf-8")
        inputs[size] = path, "".join(" ".join(row["text"].split()) + "\n" for row in chosen)

    def filled(arguments: Sequence[str], path: Path) -> list[str]:
        return [word.replace("ROWS", str(path)).replace("WORK", work) for word in arguments]

    model = TRAIN.replace("trained", "model") + " --num_train_epochs=1"
    timed(filled(["run_classifier.py", *model.split()], inputs["large"][0]))
    export = "-m bertkit export WORK/model --format=onnx --output_dir=WORK/onnx"
    timed(filled(export.split(), Path()))
    results: Mapping[str, list[Results]] = collections.defaultdict(list)
    for _ in range(given.rounds):
        for name, arguments in INTERFACES.items():
            for size, (path, texts) in inputs.items():
                Path(work, "suspects.csv").unlink(missing_ok=True)
                results[f"{size} {name}"].append(timed(filled(arguments, path), texts=texts))
    return dict(results)
