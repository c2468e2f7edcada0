"""The benchmark's results as Markdown tables."""

import functools
import os
import platform
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from common import ENCODINGS, SETFIT_STEPS, TOKENIZERS
from samples import SAMPLES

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
LAYERS, HIDDEN = 12, 768  # BASE
GOOGLES_RECORDS = 780  # a second; its script needs TensorFlow 1, so it is not run here


def spread(values: Any, unit: str = "") -> str:
    """4.81 s (4.75–4.90): the median, then the least and the most."""
    median = np.median(values)
    places = sum(median < bound for bound in (10, 100))  # three significant digits
    return f"{median:,.{places}f}{unit} ({min(values):,.{places}f}–{max(values):,.{places}f})"


def table(header: str, rows: Sequence[Sequence[str]]) -> str:
    names = header.split(", ")
    return "\n".join(f"| {' | '.join(row)} |" for row in [names, ["---"] * len(names), *rows])


def arithmetic(lengths: Any, last_layer_whole: bool) -> float:
    """The operations in a BASE step's matmuls, forward and backward, on [steps, rows] lengths."""
    tokens, pairs = np.sum(lengths) / len(lengths), np.square(lengths).sum() / len(lengths)
    layer = 12 * HIDDEN**2 * tokens + 2 * HIDDEN * pairs
    return float(
        6 * ((LAYERS - 1) * layer + (layer if last_layer_whole else 2 * HIDDEN**2 * tokens))
    )


def processor() -> str:
    path = Path("/proc/cpuinfo")
    about = path.read_text() if path.exists() else ""
    name = re.search(r"model name\s*: (.*)", about)
    vectors = next((f" ({n.upper()})" for n in ("avx512", "avx2") if n in about), "")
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


def gigabytes(*sizes: float) -> str:
    return " / ".join(f"{size / 1e9:.2f}" for size in sizes)


def steps(results: Results) -> list[str]:
    def rate(name: str) -> np.ndarray:
        return np.maximum(
            *(values(results[name][f"{side} rate"], "value") for side in ("ours", "peer"))
        )

    def of_limit(name: str, last_layer_whole: bool = True) -> str:
        rounds = results[name]["ours step"]
        operations = np.array([arithmetic([one["value"]], last_layer_whole) for one in rounds])
        return spread(100 * operations / rate(name) / values(rounds), "%")

    labels = {
        "mrpc": "BERT-base, MRPC",
        "squad": "BERT-base, SQuAD, length 384",
        "multilingual": "Multilingual BERT, CoLA",
        "xlm-r": "XLM-R base, CoLA",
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
    return [
        table(header, rows),
        f"The machine's float32 matmul rate was {spread(rate('mrpc') / 1e9, ' GFLOP/s')}.\n"
        f"The SQuAD step reaches {of_limit('squad')} of the matmul limit, and the MRPC step "
        f"{of_limit('mrpc')}.\nExcluding the part of the last layer that bertkit skips, the MRPC "
        f"step reaches {of_limit('mrpc', False)}.\nAn XLM-R step takes {spread(frozen, '×')} as "
        "long as a step with frozen word embeddings.",
    ]


def epoch(results: Results) -> list[str]:
    sides = [results[side] for side in ("ours", "peer", "grouped")]
    rows = [
        ["Whole process", *versus(results, "ours", "peer", "grouped", key="whole")],
        ["Accuracy", *(f"{np.median(values(side, 'accuracy')):.3f}" for side in sides)],
        ["Peak GB", *(gigabytes(np.median(values(side, "memory"))) for side in sides)],
    ]
    return [table("One SST-2 epoch of BERT-Tiny, bertkit, Transformers, Grouped by length", rows)]


def encoding(results: Results, model: str = "") -> list[list[str]]:
    rows = []
    for texts, count in {"paragraphs": results["count"], "questions": 8 * results["count"]}.items():
        ours, theirs = (results[f"{side} {texts}"][0]["value"] for side in ("ours", "peer"))
        np.testing.assert_allclose(ours, theirs, atol=1e-4)  # or the time does not count
        label = f"Encoding {count:,} SQuAD {texts}{model}"
        rows.append([label, *versus(results, f"ours {texts}", f"peer {texts}")])
    return rows


def search(results: Results) -> list[str]:
    step = [
        "One training step on 32 pairs of length 128",
        *versus(results["training"], "ours step", "peer step"),
    ]
    return [table("all-MiniLM-L6-v2, bertkit, sentence-transformers", [step, *encoding(results)])]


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


def quality(section: str, results: Results) -> list[str]:
    def cell(rounds: Sequence[Results], score: str) -> str:
        scores, seconds = values(rounds, score), np.median(values(rounds, "whole"))
        return f"{scores.mean():.3f} ({scores.min():.3f}–{scores.max():.3f}), {seconds:,.0f} s"

    def setfit_note(name: str) -> str:
        hours = np.median(values(results[name]["setfit"], "uncapped")) / 3600
        return (
            f"- {name}: SetFit was stopped after {SETFIT_STEPS} steps, and its full schedule would "
            f"take {hours:.1f} hours."
        )

    methods, samples = ["ours", *BASELINES[section]], SAMPLES[section]
    titles = {"accuracy": "accuracy", "macro_f1": "macro F1", "f1": "F1"}
    rows = [
        [name, titles[sample.score], *(cell(results[name][m], sample.score) for m in methods)]
        for name, sample in samples.items()
    ]
    notes = ["\n".join(map(setfit_note, samples))] if "setfit" in methods else []
    return [table(", ".join(["Data", "Metric", *(METHODS[m] for m in methods)]), rows), *notes]


def machine(results: Results) -> list[str]:
    ours, peers = results["machine"]
    hardware = f"{ours['gpu']}, with {processor()}" if ours["gpu"] else processor()
    versions = (
        f"{name} {version}" for name, version in (ours["versions"] | peers["versions"]).items()
    )
    return [f"Measured on {hardware}, with\n{', '.join(versions)}."]


WRITERS: dict[str, Any] = {
    **{
        f.__name__: f
        for f in (machine, steps, epoch, search, families, serving, runtime, records, tokenizers)
    },
    **{name: functools.partial(quality, name) for name in SAMPLES},
}


def write(section: str, results: Results, page: Path) -> str:
    """Replaces the section's part of the page, and returns it."""
    for name in ("machine", section):
        text, start = "\n\n".join(WRITERS[name](results)), START.format(name)
        before, _, after = page.read_text("utf-8").partition(start)
        page.write_text(f"{before}{start}\n\n{text}\n\n{END}{after.partition(END)[2]}", "utf-8")
    return text
