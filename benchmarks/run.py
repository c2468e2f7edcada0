"""`make benchmark`: times bertkit beside its peers, and writes the tables of the manual.

    python benchmarks/run.py [--rounds=3] [--only=search,serving] [--classifier=output/sst-2]

Within a round the sides take turns, so that a change in the machine's speed meets them alike. Short
work gets more rounds. It uses a GPU if there is one. The data is under $BERTKIT_DATA. Every figure
of every round is kept in output/benchmark-SECTION.json.
"""

import argparse
import collections
import functools
import itertools
import json
import os
import sys
import tempfile
from pathlib import Path
from typing import Any

import report
from commands import SHORT_RUNS, interfaces, short_runs
from common import (
    BASE,
    E5,
    ENCODINGS,
    GRANITE,
    MINILM,
    MODERNBERT,
    MPNET,
    MULTILINGUAL,
    TINY,
    TOKENIZERS,
    XLM_R,
)
from few_labels import TRIALS
from processes import HERE, Process, Results, in_turns, waiting, whole_runs
from retrieval import COLLECTIONS
from samples import SAMPLES
from servers import server

LONG_RUN = 120  # seconds
NEEDED = {
    "mrpc": ("glue/MRPC", "GLUE's MRPC"),
    "cola": ("glue/CoLA", "GLUE's CoLA"),
    "sst": ("glue/SST-2", "GLUE's SST-2"),
    "squad": ("squad/train-v1.1*.json", "SQuAD 1.1's training set, or a part of it"),
    "squad_dev": ("squad/dev-v1.1.json", "SQuAD 1.1's dev set"),
    "intents": ("banking77/train.csv", "BANKING77's training set"),
    "comments": ("goemotions", "GoEmotions' dev.tsv and test.tsv"),
    "few_labels": ("few_labels", "The splits of BANKING77, HWU64 and AG News with 5 rows a class"),
    "cranfield": ("cranfield/corpus.jsonl", "Cranfield in BEIR's layout"),
    "xquad": ("squad/xquad.vi.json", "XQuAD in English and Vietnamese"),
    "corpus": ("corpus/en/wikitext-sentences.txt", "WikiText-2's validation and test text"),
}


def duel(
    work: str, given: Any, ours: list[Any], peer: list[Any], rounds: int, frozen: bool = False
) -> Results:
    """Training steps on the same batches, with each library's matmul rate between them."""
    jobs = {"ours": ["ours", "steps", rounds + 1, *ours], "peer": ["peers", *peer]}
    tasks = [("ours", "step"), ("ours", "rate"), ("peer", "step"), ("peer", "rate")]
    if peer[0] == "steps" and peer[-1] > 1:
        tasks.append(("peer", "grouped"))
    if given.bfloat16:
        jobs["mixed"] = [*jobs["ours"], "--precision=bfloat16"]
        tasks += [("mixed", "step"), ("peer", "bfloat16")]
    if frozen:
        jobs, tasks = jobs | {"frozen": [*jobs["ours"], "frozen"]}, [("frozen", "step"), *tasks]
    results: Results = {}
    with waiting(work, jobs, results) as processes:
        results |= in_turns(processes, tasks, rounds)
    return results


def steps(work: str, given: Any) -> Results:
    Process(work, "ours", "records", given.corpus, 10).finish()
    mrpc, cola = (
        ["run_classifier", f"--task_name={p.name}", f"--data_dir={p}"]
        for p in (given.mrpc, given.cola)
    )
    pretraining = ["run_pretraining", f"--input_file={work}/r10", f"--init_checkpoint={TINY}"]
    intents = ["run_classifier", f"--train_file={given.intents}", f"--init_checkpoint={E5}"]
    squad, rounds = (
        ["run_squad", f"--train_file={given.squad}", "--train_batch_size=32"],
        given.rounds,
    )
    return {
        "mrpc": duel(work, given, mrpc, ["steps", BASE, 1, 2], 2 * rounds),
        "squad": duel(work, given, squad, ["steps", BASE, 4, 4], rounds),
        "multilingual": duel(
            work,
            given,
            [*cola, f"--init_checkpoint={MULTILINGUAL}"],
            ["steps", MULTILINGUAL, 1, 2],
            3 * rounds,
        ),
        "xlm-r": duel(
            work,
            given,
            [*cola, f"--init_checkpoint={XLM_R}"],
            ["steps", XLM_R, 1, 2],
            3 * rounds,
            frozen=True,
        ),
        "e5": duel(work, given, intents, ["steps", E5, 1, 2], 16 * rounds),
        "pretraining": duel(work, given, pretraining, ["steps", TINY, 1, 1], 2 * rounds),
    }


def epoch(work: str, given: Any) -> Results:
    jobs = {
        "ours": [
            "ours",
            "epoch",
            "--task_name=SST-2",
            f"--data_dir={given.sst}",
            f"--init_checkpoint={TINY}",
        ],
        "peer": ["peers", "epoch", given.sst],
        "grouped": ["peers", "epoch", given.sst, "grouped"],
    }
    if given.bfloat16:
        jobs["mixed"] = [*jobs["ours"], "--precision=bfloat16"]
        jobs["bfloat16"] = [*jobs["grouped"], "bfloat16"]
    return whole_runs(work, jobs, given.rounds)


def encoding(work: str, given: Any, model: str, count: int) -> Results:
    results: Results = {"count": count}
    arguments = ["encode", given.squad_dev, model, count]
    jobs = {"ours": ["ours", *arguments], "peer": ["peers", *arguments]}
    with waiting(work, jobs, results) as processes:
        tasks = [(side, texts) for texts in report.TEXTS for side in jobs]
        if given.bfloat16:
            tasks += [("peer", f"{texts} in bfloat16") for texts in report.TEXTS]
        results |= in_turns(processes, tasks, given.rounds)
    return results


def search(work: str, given: Any) -> Results:
    ours = ["run_embedding", f"--train_file={given.squad}", "--max_seq_length=128"]
    training = duel(work, given, ours, ["embedding_steps"], 2 * given.rounds)
    return {"training": training, **encoding(work, given, MINILM, 256)}


def families(work: str, given: Any) -> Results:
    ours = [
        "run_classifier",
        "--task_name=MRPC",
        f"--data_dir={given.mrpc}",
        f"--init_checkpoint={MODERNBERT}",
    ]
    return {
        "training": duel(work, given, ours, ["steps", MODERNBERT, 1, 2], given.rounds),
        "longest": Process(work, "ours", "encode_longest", given.corpus).finish(),
        **encoding(work, given, MPNET, 64),
    }


def serving(work: str, given: Any) -> Results:
    results = Process(work, "ours", "export", given.classifier, given.sst, given.comments).finish()
    results["fused"] = Process(work, "peers", "export_onnx").finish()["fused"]
    jobs = {
        "ours": ["ours", "classify"],
        "peer": ["peers", "classify"],
        "onnx": ["peers", "classify_onnx"],
    }
    with waiting(work, jobs, results) as processes:
        tasks = [
            (p, f"{label}: {kind}")
            for kind in results["batches"]
            for label, p in report.SERVERS.items()
        ]
        results |= in_turns(processes, tasks, 2 * given.rounds)
        results["unseen"] = [
            processes["onnx"].ask(f"{n}: unseen")["value"] for n in ("float32", "int8")
        ]
    return results


def runtime(work: str, given: Any) -> Results:
    results = Process(work, "ours", "export_embedder", given.squad).finish()
    jobs = {side: [side, "encode_exported", given.squad_dev] for side in ("ours", "peers")}
    with waiting(work, jobs, results) as processes:
        tasks = [
            (side, f"{label}: {kind}")
            for kind in ENCODINGS
            for label, (side, _) in report.EMBEDDERS.items()
        ]
        return results | in_turns(processes, tasks, 2 * given.rounds)


def records(work: str, given: Any) -> Results:
    jobs = {
        name: ["ours", "records", given.corpus, passes]
        for name, passes in (("few", 10), ("many", 60))
    }
    return whole_runs(work, jobs, given.rounds) | whole_runs(
        work, {"bucket": ["ours", "bucket", 8]}, 1
    )


def tokenizers(work: str, given: Any) -> Results:
    jobs = {
        name + ending: [side, "tokenize", given.corpus, model]
        for name, model in TOKENIZERS.items()
        for ending, side in {" peer": "peers", "": "ours"}.items()
    }
    return whole_runs(work, jobs, given.rounds)


def quality(section: str, work: str, given: Any) -> Results:
    """A run with no option but its data, and the baselines. Each round draws other rows."""
    results: Results = {}
    for name, sample in SAMPLES[section].items():
        by_method = results[name] = collections.defaultdict(list)
        for seed in range(1, given.rounds + 1):
            paths = sample.write(given.root, seed, work)
            ours = Process(work, "ours", "no_options", sample.script, *paths).finish()
            by_method["ours"].append(ours)
            arguments = {"frozen": [ours["model"]]}
            for method in report.BASELINES[section]:
                job = Process(work, "baselines", method, *arguments.get(method, []))
                by_method[method].append(job.finish())
            scores = (
                f"{n} {r[-1][sample.score]:.3f} in {r[-1]['whole']:.0f} s"
                for n, r in by_method.items()
            )
            print(f"{name}, seed {seed}: {', '.join(scores)}.", flush=True)
    return results


def trials(section: str, work: str, given: Any) -> Results:
    """Each round has another seed. A long run gets only one."""
    results: Results = collections.defaultdict(list)
    for title, (function, sets) in TRIALS[section].items():
        for data, seed in itertools.product(sets, range(1, given.rounds + 1)):
            rounds = results[f"{data}: {title}"]
            if not rounds or rounds[0]["whole"] < LONG_RUN:
                rounds.append(Process(data, "few_labels", function.__name__, seed).finish())
                print(f"{title}, {data}, seed {seed}: {rounds[-1]}", flush=True)
    return results


def retrieval(work: str, given: Any) -> Results:
    results = {name: Process(name, "retrieval", "untrained").finish() for name in COLLECTIONS}
    return results | {"latency": Process(GRANITE, "retrieval", "latency").finish()}


def retrieval_training(work: str, given: Any) -> Results:
    """The peer's recipe gets one epoch, and then as many as fit the time that bertkit took."""
    results: Results = collections.defaultdict(list)

    def measure(name: str, seed: int, function: str, *arguments: Any) -> float:
        results[name].append(Process(str(seed), "retrieval", function, *arguments).finish())
        return float(results[name][-1]["seconds"])

    measure("untrained", 1, "recipe", 0)
    for seed in range(1, given.rounds + 1):
        epoch_seconds = measure("one epoch", seed, "recipe", 1)
        measure("same time", seed, "recipe", measure("ours", seed, "trained") / epoch_seconds)
        measure("with dev", seed, "trained", "has_dev=1")
        measure("matryoshka", seed, "trained", "matryoshka_dims=192,96", "num_train_epochs=1")
    return results


SECTIONS: dict[str, Any] = {
    **{
        f.__name__: f
        for f in (steps, epoch, search, families, serving, runtime, records, tokenizers)
    },
    "short_runs": short_runs,
    "interfaces": interfaces,
    "server": server,
    "retrieval": retrieval,
    "retrieval_training": retrieval_training,
    **{name: functools.partial(quality, name) for name in SAMPLES},
    **{name: functools.partial(trials, name) for name in TRIALS},
}
PAGES = {
    "families": "families.md",
    "runtime": "small-and-fast.md",
    "few_labels": "few-labels.md",
    "server": "server.md",
    "retrieval": "search.md",
    "retrieval_training": "search.md",
    "novelty": "few-labels.md",
    "typing": "vietnamese.md",
    **dict.fromkeys(SAMPLES, "auto.md"),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3, choices=range(1, 20), metavar="1 to 19")
    parser.add_argument("--only", default=",".join(SECTIONS), help=f"of {', '.join(SECTIONS)}")
    parser.add_argument("--only_tokenizers", dest="only", action="store_const", const="tokenizers")
    parser.add_argument("--classifier", default="", help="BERT-base on SST-2, or one is trained")
    given, root = parser.parse_args(), Path(os.environ.get("BERTKIT_DATA", "")).resolve()
    if unknown := {*given.only.split(",")} - SECTIONS.keys():
        sys.exit(f"Error: there is no section {min(unknown)}. Choose from {', '.join(SECTIONS)}.")
    for name, (pattern, what) in NEEDED.items():
        if not any(root.glob(pattern)):
            sys.exit(f"Error: $BERTKIT_DATA has no {pattern}. Put {what} there.")
        setattr(given, name, min(root.glob(pattern)))
    given.root, chosen = root, (SAMPLES.get(name, {}) for name in given.only.split(","))
    samples = [sample for section in chosen for sample in section.values()]
    if "short_runs" in given.only:
        samples += [sample for sample, _ in SHORT_RUNS.values()]
    for path in (path for sample in samples for path in sample[:2]):
        if not (root / path).is_file():
            sys.exit(f"Error: $BERTKIT_DATA has no {path}. recipes/README.md has its source.")

    (HERE.parent / "output").mkdir(exist_ok=True)
    machine = [Process("", side, "machine").finish() for side in ("ours", "peers")]
    given.bfloat16 = machine[0]["bfloat16"]  # without the instructions, it is many times slower
    for name in given.only.split(","):
        print(f"Measuring {name}.", flush=True)
        with tempfile.TemporaryDirectory() as work:
            results = SECTIONS[name](work, given) | {"machine": machine}
        (HERE.parent / "output" / f"benchmark-{name}.json").write_text(json.dumps(results), "utf-8")
        page = HERE.parent / "docs" / PAGES.get(name, "performance.md")
        print(report.write(name, results, page), flush=True)


if __name__ == "__main__":
    main()
