"""`make benchmark`: times bertkit beside its peers, and writes the tables of docs/performance.md.

    python benchmarks/run.py [--rounds=3] [--only_tokenizers]

Each measurement is a process of its own, and within a round the sides take turns, so that a change
in the machine's speed meets them alike. It uses a GPU if there is one. The data is under
$BERTKIT_DATA. Every figure of every round is kept in output/benchmark.json.
"""

import argparse
import collections
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import report
from common import BASE, TINY, TOKENIZERS

HERE = Path(__file__).resolve().parent
PYTHONS = {"ours": sys.executable, "peers": HERE.parent / ".venv-benchmark" / "bin" / "python"}
NEEDED = {
    "glue/MRPC": "GLUE's MRPC",
    "glue/SST-2": "GLUE's SST-2",
    "squad/train-v1.1*.json": "SQuAD 1.1's training set, or a part of it",
    "corpus/en/wikitext-sentences.txt": "WikiText-2's validation and test text, a sentence a line",
}


def plan(mrpc: Path, sst: Path, squad: Path, corpus: Path, work: str) -> dict[str, list[Any]]:
    """One round: each measurement's side, function and arguments."""
    tiny = f"--init_checkpoint={TINY}"
    return {
        "records": ["ours", "records", corpus, 10],
        "many records": ["ours", "records", corpus, 60],
        "machine": ["ours", "machine"],
        "machine peer": ["peers", "machine"],
        "mrpc": ["ours", "steps", 4, "run_classifier", "--task_name=MRPC", f"--data_dir={mrpc}"],
        "mrpc peer": ["peers", "steps", BASE],
        "squad": ["ours", "steps", 4, "run_squad", f"--train_file={squad}", "--train_batch_size=8"],
        "squad peer": ["peers", "steps", BASE],
        "pretraining": ["ours", "steps", 12, "run_pretraining", f"--input_file={work}/r10", tiny],
        "pretraining peer": ["peers", "steps", TINY],
        "sst": ["ours", "epoch", "--task_name=SST-2", f"--data_dir={sst}", tiny],
        "sst peer": ["peers", "epoch", sst],
        "answer": ["ours", "answer"],
        "answer peer": ["peers", "answer"],
        "answer onnx": ["peers", "answer_onnx"],
    }


def measure(work: str, side: str, function: str, *arguments: Any) -> dict[str, Any]:
    """What the function returns, with the whole process's time and its peak memory."""
    command = list(map(str, [PYTHONS[side], HERE / f"{side}.py", function, work, *arguments]))
    environment = os.environ | {"NVIDIA_TF32_OVERRIDE": "0"}  # float32 against float32
    with open(Path(work, "log"), "w+", encoding="utf-8") as log:
        started = time.perf_counter()
        process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=log, env=environment)
        assert process.stdout
        printed = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - started
        if status:
            log.seek(0)
            sys.exit(f"{log.read()[-3000:]}\nError: {function} failed in {side}.py.")
    memory = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return {"whole": seconds, "memory": memory, **json.loads(printed.splitlines()[-1])}


def find_data() -> list[Path]:
    root = Path(os.environ.get("BERTKIT_DATA", "")).resolve()
    for pattern, what in NEEDED.items():
        if not any(root.glob(pattern)):
            sys.exit(f"Error: $BERTKIT_DATA has no {pattern}. Put {what} there.")
    return [min(root.glob(pattern)) for pattern in NEEDED]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3, choices=range(3, 20), metavar="3 to 19")
    parser.add_argument("--only_tokenizers", action="store_true")
    given, (mrpc, sst, squad, corpus) = parser.parse_args(), find_data()
    results = collections.defaultdict[str, list[Any]](list)
    kept = HERE.parent / "output" / "benchmark.json"
    kept.parent.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as work:
        jobs: dict[str, list[Any]] = {
            name + ending: [side, "tokenize", corpus, model]
            for name, model in TOKENIZERS.items()
            for ending, side in {" peer": "peers", "": "ours"}.items()
        }
        if not given.only_tokenizers:
            print("Exporting the classifier to serve.", flush=True)
            measure(work, "ours", "export", mrpc)
            measure(work, "peers", "export_onnx")
            jobs = plan(mrpc, sst, squad, corpus, work) | jobs
        for number in range(1, given.rounds + 1):
            for name, arguments in jobs.items():
                print(f"Round {number} of {given.rounds}: {name}", flush=True)
                results[name].append(measure(work, *arguments))
                kept.write_text(json.dumps(results), encoding="utf-8")
    print(report.write(results, HERE.parent / "docs" / "performance.md"))


if __name__ == "__main__":
    main()
