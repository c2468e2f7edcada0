"""The benchmark's results as Markdown tables."""

import functools
import os
import platform
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from commands import INTERFACES, PRETRAINING, SHORT_RUNS, SIZES
from common import ENCODINGS, LAST_RELEASE, SETFIT_STEPS, TOKENIZERS
from few_labels import SETS, TRIALS
from retrieval import COLLECTIONS, MANY_PASSAGES
from samples import SAMPLES
from servers import CLIENTS, INFINITY, OURS, QUESTIONS

Results = Mapping[str, Any]
START, END = "<!-- `make benchmark` writes its {} from here -->", "<!-- to here -->"
# By label: the process that has it.
SERVERS = {
    "theirs": "onnx",
    "float32": "onnx",
    "int8": "onnx",
    "SavedModel": "ours",
    "PyTorch": "peer",
}
EMBEDDERS = {
    "PyTorch": ("peers", "sentence-transformers on PyTorch"),
    "OpenVINO": ("peers", "OpenVINO in float32"),
    "hub": ("peers", "Xenova's `model_quantized.onnx`"),
    "float32": ("ours", "bertkit ONNX"),
    "int8": ("ours", "bertkit ONNX in int8"),
}
METHODS = {"ours": "bertkit", "tfidf": "TF-IDF", "frozen": "Frozen model", "setfit": "SetFit"}
BASELINES = {
    "few_rows": ["tfidf", "frozen", "setfit"],
    "more_rows": ["tfidf", "frozen"],
    "entities": [],
}
LAYERS, HIDDEN, E5_HIDDEN = 12, 768, 384
TEXTS = {"paragraphs": 1, "questions": 8, "single questions": 1}  # times a section's count
GOOGLES_RECORDS = 780  # a second; its script needs TensorFlow 1, so it is not run here


def spread(values: Any, unit: str = "") -> str:
    """4.81 s (4.75–4.90): the median, then the least and the most."""
    median = np.median(values)
    places = sum(median < bound for bound in (10, 100))  # three significant digits
    return f"{median:,.{places}f}{unit} ({min(values):,.{places}f}–{max(values):,.{places}f})"


def table(header: str, rows: Sequence[Sequence[str]]) -> str:
    names = header.split(", ")
    return "\n".join(f"| {' | '.join(row)} |" for row in [names, ["---"] * len(names), *rows])


def arithmetic(lengths: Any, last_layer_whole: bool, hidden: int = HIDDEN) -> float:
    """The operations in a step's matmuls, forward and backward, on [steps, rows] lengths."""
    tokens, pairs = np.sum(lengths) / len(lengths), np.square(lengths).sum() / len(lengths)
    layer = 12 * hidden**2 * tokens + 2 * hidden * pairs
    return float(
        6 * ((LAYERS - 1) * layer + (layer if last_layer_whole else 2 * hidden**2 * tokens))
    )


def processor() -> str:
    path = Path("/proc/cpuinfo")
    about = path.read_text() if path.exists() else ""
    name = re.search(r"model name\s*: (.*)", about)
    kinds = ("amx_bf16", "avx512_bf16", "avx512", "avx2")
    vectors = next((f" ({kind.upper()})" for kind in kinds if kind in about), "")
    return f"{os.cpu_count()} cores of an {name[1] if name else platform.machine()}{vectors}"


def values(rounds: Sequence[Results], key: str = "seconds") -> np.ndarray:
    return np.array([one[key] for one in rounds])


def versus(results: Results, ours: str, *peers: str, key: str = "seconds") -> list[str]:
    """Our time, and then each peer's with the speed-up."""
    our_times = values(results[ours], key)
    theirs = [values(results[peer], key) if peer in results else None for peer in peers]
    cells = [
        "" if s is None else f"{np.median(s):.3g} s; {spread(s / our_times, '×')}" for s in theirs
    ]
    return [spread(our_times, " s"), *cells]


def in_bfloat16(
    header: str, rows: Mapping[str, tuple[Results, str, str]], key: str = "seconds"
) -> list[str]:
    """A table of our and the peer's times, by label, if the machine has bfloat16 instructions."""
    cells = [
        [label, *versus(results, ours, peer, key=key)]
        for label, (results, ours, peer) in rows.items()
        if peer in results
    ]
    return [table(header, cells)] if cells else []


def gigabytes(*sizes: float) -> str:
    return " / ".join(f"{size / 1e9:.2f}" for size in sizes)


def steps(results: Results) -> list[str]:
    def rate(name: str) -> np.ndarray:
        return np.maximum(
            *(values(results[name][f"{side} rate"], "value") for side in ("ours", "peer"))
        )

    def of_limit(name: str, last_layer_whole: bool = True, side: str = "ours") -> str:
        rounds = results[name][f"{side} step"]
        hidden = E5_HIDDEN if name == "e5" else HIDDEN
        operations = np.array([arithmetic([r["value"]], last_layer_whole, hidden) for r in rounds])
        return spread(100 * operations / rate(name) / values(rounds), "%")

    labels = {
        "mrpc": "BERT-base, MRPC",
        "squad": "BERT-base, SQuAD, length 384",
        "multilingual": "Multilingual BERT, CoLA",
        "xlm-r": "XLM-R base, CoLA",
        "e5": "e5-small-v2, BANKING77",
        "pretraining": "BERT-Tiny pre-training, length 128",
    }
    rows = [
        [
            label,
            *versus(rounds := results[name], "ours step", "peer step", "peer grouped"),
            gigabytes(rounds["memory"]["ours"], rounds["memory"]["peer"]),
        ]
        for name, label in labels.items()
    ]
    header = "One step (batch size 32), bertkit, Transformers, Grouped by length, "
    header += "Peak GB: bertkit / Transformers"
    frozen = values(results["xlm-r"]["ours step"]) / values(results["xlm-r"]["frozen step"])
    mixed = ""
    if "mixed step" in results["e5"]:
        mixed = (
            f"In bfloat16, that step reaches {of_limit('e5', False, 'mixed')} of the same limit.\n"
        )
    return [
        table(header, rows),
        *in_bfloat16(
            "One step in bfloat16, bertkit, Transformers grouped by length",
            {
                label: (results[name], "mixed step", "peer bfloat16")
                for name, label in labels.items()
            },
        ),
        f"The machine's float32 matmul rate was {spread(rate('mrpc') / 1e9, ' GFLOP/s')}.\n"
        f"The SQuAD step reaches {of_limit('squad')} of the matmul limit.\nCounting only the part "
        f"of the last layer that a classifier needs, the MRPC step reaches "
        f"{of_limit('mrpc', False)},\nand the e5-small-v2 step {of_limit('e5', False)}.\n{mixed}"
        f"An XLM-R step takes {spread(frozen, '×')} as long as a step with frozen word embeddings.",
    ]


def epoch(results: Results) -> list[str]:
    sides = [results[side] for side in ("ours", "peer", "grouped")]
    rows = [
        ["Whole process", *versus(results, "ours", "peer", "grouped", key="whole")],
        ["Accuracy", *(f"{np.median(values(side, 'accuracy')):.3f}" for side in sides)],
        ["Peak GB", *(gigabytes(np.median(values(side, "memory"))) for side in sides)],
    ]
    return [
        table("One SST-2 epoch of BERT-Tiny, bertkit, Transformers, Grouped by length", rows),
        *in_bfloat16(
            "The same in bfloat16, bertkit, Transformers grouped by length",
            {"Whole process": (results, "mixed", "bfloat16")},
            "whole",
        ),
    ]


def encoding_labels(results: Results, model: str = "") -> dict[str, str]:
    return {
        texts: f"Encoding {times * results['count']:,} SQuAD "
        f"{texts.replace('single questions', 'questions one at a time')}{model}"
        for texts, times in TEXTS.items()
    }


def encoding(results: Results, model: str = "") -> list[list[str]]:
    rows = []
    for texts, label in encoding_labels(results, model).items():
        ours, theirs = (results[f"{side} {texts}"][0]["value"] for side in ("ours", "peer"))
        np.testing.assert_allclose(ours, theirs, atol=1e-4)  # or the time does not count
        rows.append([label, *versus(results, f"ours {texts}", f"peer {texts}")])
    return rows


def against_bfloat16(results: Results, step: str, model: str = "") -> list[str]:
    """bertkit trains in bfloat16 too, but encodes in float32."""
    rows = {step: (results["training"], "mixed step", "peer bfloat16")}
    for texts, label in encoding_labels(results, model).items():
        rows[label] = results, f"ours {texts}", f"peer {texts} in bfloat16"
    return in_bfloat16("With bfloat16 instructions, bertkit, The other library in bfloat16", rows)


def search(results: Results) -> list[str]:
    label = "One training step on 32 pairs of length 128"
    step = [label, *versus(results["training"], "ours step", "peer step")]
    return [
        table("all-MiniLM-L6-v2, bertkit, sentence-transformers", [step, *encoding(results)]),
        *against_bfloat16(results, label),
    ]


def families(results: Results) -> list[str]:
    ours, plain, grouped = versus(results["training"], "ours step", "peer step", "peer grouped")
    rows = [
        ["One ModernBERT-base step on 32 MRPC pairs", ours, plain],
        ["The same step, with Transformers grouping by length", ours, grouped],
        *encoding(results, " with MPNet"),
    ]
    longest = results["longest"]
    return [
        table("Benchmark, bertkit, Transformers or sentence-transformers", rows),
        *against_bfloat16(results, rows[0][0], " with MPNet"),
        f"ModernBERT-base encodes one text of {longest['tokens']:,} tokens in "
        f"{longest['seconds']:.0f} s, with a peak memory of {gigabytes(longest['memory'])} GB.",
    ]


def serving(results: Results) -> list[str]:
    def cell(label: str, kind: str) -> str:
        rounds, theirs = (results[f"{SERVERS[name]} {name}: {kind}"] for name in (label, "theirs"))
        if label != "int8":  # a time counts only if the answer is the same
            np.testing.assert_allclose(rounds[0]["value"], theirs[0]["value"], atol=1e-4)
        ms = values(rounds) * 1000 / results["batches"][kind]
        return (
            spread(ms, " ms")
            if rounds is theirs
            else f"{np.median(ms):,.0f} ms; {spread(values(theirs) / values(rounds), '×')}"
        )

    names = [
        "Transformers' fused ONNX export",
        "bertkit ONNX",
        "bertkit ONNX in int8",
        "bertkit SavedModel",
        "Transformers on PyTorch",
    ]
    rows = [
        [name, *(cell(label, kind) for kind in results["batches"])]
        for name, label in zip(names, SERVERS, strict=True)
    ]
    exact, rounded = results["unseen"]
    return [
        table(f"BERT-base from text, {', '.join(results['batches'])}", rows),
        f"The int8 model agrees with float32 on {np.mean(np.equal(exact, rounded)):.2%} of "
        f"{len(exact):,} comments that were not used to calibrate it.",
    ]


def runtime(results: Results) -> list[str]:
    def rounds(label: str) -> list[Any]:
        return [results[f"{EMBEDDERS[label][0]} {label}: {kind}"] for kind in ENCODINGS]

    def row(label: str) -> list[str]:
        vectors = [np.vstack([side[0]["value"] for side in rounds(n)]) for n in (label, "PyTorch")]
        cells = [
            spread(values(side), " s")
            if label == "int8"
            else f"{np.median(values(side)):.2f} s; {spread(values(side) / values(ours), '×')}"
            for side, ours in zip(rounds(label), rounds("int8"), strict=True)
        ]
        return [EMBEDDERS[label][1], *cells, f"{np.multiply(*vectors).sum(1).min():.3f}"]

    header = f"all-MiniLM-L6-v2 from text, {', '.join(ENCODINGS)}, Lowest cosine"
    return [table(header, [*map(row, EMBEDDERS)])]


def records(results: Results) -> list[str]:
    def row(label: str, name: str, key: str) -> list[str]:
        each_second = values(results[name], "records") / values(results[name], key)
        memory = gigabytes(np.median(values(results[name], "memory")))
        return [
            label,
            spread(each_second),
            f"{np.median(each_second) / GOOGLES_RECORDS:.0f}×",
            memory,
        ]

    (bucket,), orders = results["bucket"], ("streams", "blocks")
    rows = [
        row("10 passes (the default), excluding start-up", "few", "seconds"),
        row("10 passes, whole process", "few", "whole"),
        row("60 passes, whole process", "many", "whole"),
    ]
    return [
        table(
            f"Writing WikiText records, Records/s, Speed-up over Google's {GOOGLES_RECORDS}/s, "
            "Peak GB",
            rows,
        ),
        table(
            f"Reading {gigabytes(bucket['bytes'])} GB of records from a simulated bucket, "
            "Records/s, Bytes downloaded / data size",
            [
                [f"`--record_order={order}`", f"{bucket[order][0]:,.0f}", f"{bucket[order][1]:.2f}"]
                for order in orders
            ],
        ),
    ]


def tokenizers(results: Results) -> list[str]:
    def row(name: str) -> list[str]:
        sides = results[name], results[f"{name} peer"]
        assert sides[0][0]["tokens"] == sides[1][0]["tokens"]  # or the time does not count
        ours, theirs = map(values, sides)
        rates = (
            spread(sides[0][0]["bytes"] / 1e6 / seconds, " MB/s") for seconds in (ours, theirs)
        )
        return [name, *rates, spread(theirs / ours, "×")]

    header = "Tokenizing WikiText with offsets, bertkit, Hugging Face tokenizers, Speed-up"
    return [table(header, [*map(row, TOKENIZERS)])]


def mean_score(rounds: Sequence[Results], name: str) -> str:
    """0.840 (0.837–0.844): the mean and the range."""
    scores = values(rounds, name)
    return f"{scores.mean():.3f}" + f" ({scores.min():.3f}–{scores.max():.3f})" * (len(scores) > 1)


def score_and_time(rounds: Sequence[Results], name: str) -> str:
    return f"{mean_score(rounds, name)}, {np.median(values(rounds, 'whole')):,.0f} s"


def few_labels(results: Results) -> list[str]:
    def cell(key: str) -> str:
        return mean_score(results[key], "accuracy") if key in results else ""

    rows = [[t, *(cell(f"{data}: {t}") for data in SETS)] for t in TRIALS["few_labels"]]
    return [table(", ".join(["Training data", *SETS.values()]), rows)]


def by_figure(section: str, heading: str, results: Results) -> list[str]:
    """For trials of one data set each, which return the same figures."""
    rounds = {title: results[f"{sets[0]}: {title}"] for title, (_, sets) in TRIALS[section].items()}
    names = [name for name in next(iter(rounds.values()))[0] if name not in ("whole", "memory")]
    rows = [[title, *(mean_score(rounds[title], name) for name in names)] for title in rounds]
    return [table(", ".join([heading, *map(str.capitalize, names)]), rows)]


def quality(section: str, results: Results) -> list[str]:
    def setfit_note(name: str) -> str:
        hours = np.median(values(results[name]["setfit"], "uncapped")) / 3600
        return (
            f"- {name}: SetFit was stopped after {SETFIT_STEPS} steps, and its full schedule would "
            f"take {hours:.1f} hours."
        )

    methods, samples = ["ours", *BASELINES[section]], SAMPLES[section]
    titles = {"accuracy": "accuracy", "macro_f1": "macro F1", "f1": "F1"}
    rows = [
        [
            name,
            titles[sample.score],
            *(score_and_time(results[name][m], sample.score) for m in methods),
        ]
        for name, sample in samples.items()
    ]
    notes = ["\n".join(map(setfit_note, samples))] if "setfit" in methods else []
    return [table(", ".join(["Data", "Metric", *(METHODS[m] for m in methods)]), rows), *notes]


def short_runs(results: Results) -> list[str]:
    def scores(name: str) -> str:
        sides = [results[f"{side} {name}"] for side in ("ours", "release")]
        if "score" not in sides[0][0]:
            return ""
        return " / ".join(f"{values(side, 'score').mean():.3f}" for side in sides)

    rows = [
        [name, *versus(results, f"ours {name}", f"release {name}"), scores(name)]
        for name in [*SHORT_RUNS, PRETRAINING]
    ]
    return [table(f"Whole process, bertkit, Commit {LAST_RELEASE}, Mean score: now / then", rows)]


def interfaces(results: Results) -> list[str]:
    header = ", ".join(["Whole process with BERT-Tiny", *(f"{n:,} rows" for n in SIZES.values())])
    rows = [
        [name, *(spread(values(results[f"{size} {name}"]), " s") for size in SIZES)]
        for name in INTERFACES
    ]
    return [table(header, rows)]


def server(results: Results) -> list[str]:
    def row(name: str) -> list[str]:
        seconds = values(results[name])
        ours = values(results["bertkit in int8" if "int8" in name else "bertkit"])
        return [
            name,
            spread(QUESTIONS / seconds),
            spread(seconds / ours, "×") if name in INFINITY else "",
            spread(1000 * values(results[name], "latency"), " ms"),
        ]

    def overhead(name: str) -> list[str]:
        served, called = results[name], results[f"{name}: encode"]
        added = values(served, "latency") - values(called, "latency")
        share = values(called, "cpu") / values(served, "cpu")
        return [name, spread(100 * share, "%"), spread(1000 * added, " ms")]

    header = f"Server, Texts/s from {CLIENTS} clients, Speed-up of bertkit, Latency for one client"
    costs = "Compared with `encode`, Texts per CPU second, Added latency"
    return [table(header, [*map(row, [*OURS, *INFINITY])]), table(costs, [*map(overhead, OURS)])]


def retrieval(results: Results) -> list[str]:
    methods, latency = ["BM25", "Vectors", "Retriever"], results["latency"]
    rows = [
        [title, *(f"{results[name][method]:.3f}" for method in methods)]
        for name, (title, _) in COLLECTIONS.items()
    ]
    return [
        table(", ".join(["nDCG@10", *methods]), rows),
        f"With {MANY_PASSAGES:,} paragraphs whose vectors are given, indexing takes "
        f"{latency['indexing']:.0f} s, and the process peaks at {latency['memory'] / 1e9:.1f} GB.\n"
        f"A query takes {1000 * latency['search']:.0f} ms, which is {latency['ratio']:.2f} times "
        "as long as encoding it and multiplying it with the vectors.",
    ]


def retrieval_training(results: Results) -> list[str]:
    titles = {
        "untrained": "No training",
        "one epoch": "sentence-transformers' recipe, one epoch",
        "same time": "sentence-transformers' recipe, for as long as bertkit",
        "ours": "bertkit, without a dev set",
        "with dev": "bertkit, choosing among its three models on these queries",
        "matryoshka": "bertkit, `--matryoshka_dims=192,96` for one epoch",
    }
    rows = [
        [
            title,
            *(mean_score(results[name], f"ndcg {size}") for size in ("whole", "quarter")),
            "" if name == "untrained" else f"{np.median(values(results[name])):.0f} s",
        ]
        for name, title in titles.items()
    ]
    return [table("Training, nDCG@10, With 96 of 384 dimensions, Time", rows)]


def hardware(results: Results) -> str:
    gpu = results["machine"][0]["gpu"]
    return f"Measured on {f'{gpu}, with {processor()}' if gpu else processor()}."


def versions(results: Results) -> str:
    ours, peers = results["machine"]
    named = (f"{name} {number}" for name, number in (ours["versions"] | peers["versions"]).items())
    return f"The versions were {', '.join(named)}."


WRITERS: dict[str, Any] = {
    **{
        f.__name__: f
        for f in (steps, epoch, search, families, serving, runtime, records, tokenizers)
    },
    "short_runs": short_runs,
    "interfaces": interfaces,
    "server": server,
    "retrieval": retrieval,
    "retrieval_training": retrieval_training,
    "few_labels": few_labels,
    "novelty": functools.partial(by_figure, "novelty", "AUROC"),
    "typing": functools.partial(by_figure, "typing", "Macro F1"),
    **{name: functools.partial(quality, name) for name in SAMPLES},
}


def write(section: str, results: Results, page: Path) -> str:
    """Replaces the section's part of the page, and returns it."""
    text = "\n\n".join([*WRITERS[section](results), hardware(results)])
    for name, part in {"versions": versions(results), section: text}.items():
        start = START.format(name)
        before, has_part, after = page.read_text("utf-8").partition(start)
        if has_part:
            page.write_text(f"{before}{start}\n\n{part}\n\n{END}{after.partition(END)[2]}", "utf-8")
    return text
