"""What both sides of a measurement share, so that they are timed alike. It needs only NumPy."""

import json
import sys
import time
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

BASE, TINY = "google-bert/bert-base-uncased", "google/bert_uncased_L-2_H-128_A-2"
PHOBERT = "a stand-in for PhoBERT"  # which peers.py trains on the corpus
TOKENIZERS = {
    "WordPiece": BASE,
    "Byte-level BPE": "FacebookAI/roberta-base",
    "Unigram": "FacebookAI/xlm-roberta-base",
    "PhoBERT's BPE": PHOBERT,
}
BATCH = 32
REQUEST_SECONDS = 2  # for which each request is repeated


def serve(measurements: Mapping[str, Any]) -> None:
    """Makes the measurement that the command line names, and prints its result as the last line."""
    name, *arguments = sys.argv[1:]
    print("\n" + json.dumps(measurements[name](*arguments), default=np.ndarray.tolist))


def time_each(function: Callable[[Any], object], inputs: Iterable[Any]) -> list[float]:
    seconds = []
    for value in inputs:
        started = time.perf_counter()
        function(value)
        seconds.append(time.perf_counter() - started)
    return seconds


def time_requests(work: str, respond: Callable[..., np.ndarray]) -> dict[str, Any]:
    """The median time of each request, from its texts to its probabilities; and those."""
    results = {}
    for name, request in json.loads(Path(work, "requests.json").read_text("utf-8")).items():
        probabilities, seconds = respond(*request), list[float]()
        while len(seconds) < 3 or sum(seconds) < REQUEST_SECONDS:
            seconds += time_each(lambda texts: respond(*texts), [request])
        results[name] = {"seconds": np.median(seconds), "probabilities": probabilities}
    return results


def matmul_rate(prepare: Callable[[np.ndarray, np.ndarray], Callable[[], object]]) -> float:
    """The best float32 operations a second, on the shape of BASE's feed-forward layer."""
    rows, inner, columns = 4096, 768, 3072
    random = np.random.default_rng(0).random
    multiply = prepare(random((rows, inner), np.float32), random((inner, columns), np.float32))
    return 2 * rows * inner * columns / min(time_each(lambda _: multiply(), range(20)))


def read_sentences(path: str) -> list[str]:
    return [line for line in Path(path).read_text("utf-8").splitlines() if line]
