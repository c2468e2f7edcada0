"""The benchmark's results as Markdown tables."""

import os
import platform
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from common import BATCH, TOKENIZERS

Results = Mapping[str, list[Any]]  # by measurement, a result for each round
START, END = "<!-- `make benchmark` writes from here -->", "<!-- to here -->"
TOKENIZERS_START = "<!-- and the tokenizers' table from here -->"
LAYERS, HIDDEN = 12, 768  # BASE
GOOGLES_RECORDS = 780  # a second; its script needs TensorFlow 1, so it is not run here


def spread(values: Any, unit: str = "") -> str:
    """4.81 s (4.75–4.90): the median, then the least and the most."""
    median = np.median(values)
    places = 0 if median >= 100 else 1 if median >= 10 else 2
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


def tables(results: Results) -> str:
    def values(name: str, key: str = "seconds") -> np.ndarray:
        return np.array([result[key] for result in results[name]])

    def memory(name: str) -> str:
        key = "device_memory" if "device_memory" in results[name][0] else "memory"
        return f"{np.median(values(name, key)) / 1e9:.2f}"

    def versus(label: str, name: str, unit: str, key: str = "seconds", per: float = 0) -> list[str]:
        """A row of times or, given the work that is done `per` time, of rates."""
        ours, theirs = values(name, key), values(f"{name} peer", key)
        cells = [spread(per / seconds if per else seconds, unit) for seconds in (ours, theirs)]
        return [
            label,
            *cells,
            spread(theirs / ours, "×"),
            f"{memory(name)}, {memory(name + ' peer')}",
        ]

    rate = np.maximum(values("machine", "rate"), values("machine peer", "rate"))

    def of_limit(name: str, last_layer_whole: bool = True) -> str:
        operations = arithmetic(results[name][0]["lengths"], last_layer_whole)
        return spread(100 * operations / rate / values(name), "%")

    def records(label: str, name: str, key: str) -> list[str]:
        each_second = values(name, "records") / values(name, key)
        return [
            label,
            spread(each_second),
            f"{np.median(each_second) / GOOGLES_RECORDS:.0f}×",
            memory(name),
        ]

    def request(label: str) -> list[str]:
        sides = [values(name, label) for name in ("answer", "answer peer", "answer onnx")]
        for side in sides[1:]:  # a time counts only if the answer is the same
            np.testing.assert_allclose(
                side[0]["probabilities"], sides[0][0]["probabilities"], atol=1e-3
            )
        ours, *peers = (np.array([each["seconds"] for each in side]) * 1000 for side in sides)
        return [
            label,
            *(spread(ms, " ms") for ms in (ours, *peers)),
            *(spread(ms / ours, "×") for ms in peers),
        ]

    machine = results["machine"][0]
    versions = machine["versions"] | results["machine peer"][0]["versions"]
    hardware = f"{machine['gpu']}, with {processor()}" if machine["gpu"] else processor()
    accuracies = [f"{np.median(values(name, 'accuracy')):.3f}" for name in ("sst", "sst peer")]
    sections = [
        f"Medians of {len(rate)} rounds, with the least and the most, on {hardware}.\n"
        f"Its float32 matmul rate was {spread(rate / 1e9, ' GFLOP/s')}.\n"
        f"{', '.join(f'{name} {version}' for name, version in versions.items())}.",
        table(
            "Work, bertkit, Transformers, Speed-up, Peak GB of each",
            [
                versus("BERT-base step, MRPC, batch 32", "mrpc", " s"),
                versus("BERT-base step, SQuAD, length 384, batch 8", "squad", " s"),
                versus("Tiny, one SST-2 epoch, whole process", "sst", " s", "whole"),
                versus("Tiny pre-training, length 128, examples", "pretraining", "/s", per=BATCH),
            ],
        ),
        f"The SST-2 epoch ends at accuracy {accuracies[0]}, and Transformers' at {accuracies[1]}.\n"
        f"The SQuAD step runs at {of_limit('squad')} of the limit, and the MRPC step at "
        f"{of_limit('mrpc')}.\nIf the limit leaves out what we skip of the last layer, that is "
        f"{of_limit('mrpc', False)}.",
        table(
            "BERT-base from text, SavedModel, PyTorch, ONNX Runtime, Against PyTorch, Against ONNX",
            [request(label) for label in results["answer"][0] if label[0].isdigit()],
        ),
        table(
            f"Records from WikiText, A second, Against Google's {GOOGLES_RECORDS}, Peak GB",
            [
                records("The default 10 passes, after start-up", "records", "seconds"),
                records("the same, whole process", "records", "whole"),
                records("60 passes, whole process", "many records", "whole"),
            ],
        ),
    ]
    return "\n\n".join(sections)


def tokenizer_table(results: Results) -> str:
    def row(name: str) -> list[str]:
        sides = results[name], results[f"{name} peer"]
        assert sides[0][0]["tokens"] == sides[1][0]["tokens"]  # or the time does not count
        ours, theirs = (np.array([result["seconds"] for result in side]) for side in sides)
        rates = (
            spread(sides[0][0]["bytes"] / 1e6 / seconds, " MB/s") for seconds in (ours, theirs)
        )
        return [name, *rates, spread(theirs / ours, "×")]

    header = "Tokenizing WikiText with offsets, bertkit, The fast tokenizer, Speed-up"
    return f"On {processor()}:\n\n{table(header, [*map(row, TOKENIZERS)])}"


def write(results: Results, page: Path) -> str:
    """Replaces those of the page's tables that were measured, and returns the new ones."""
    texts = {START: tables(results)} if "machine" in results else {}
    texts[TOKENIZERS_START] = tokenizer_table(results)
    for start, text in texts.items():
        before, _, rest = page.read_text("utf-8").partition(start)
        page.write_text(f"{before}{start}\n\n{text}\n\n{END}{rest.partition(END)[2]}", "utf-8")
    return "\n\n".join(texts.values())
