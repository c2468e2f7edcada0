"""What both sides of a measurement share, so that they are timed alike. It needs only NumPy."""

import json
import sys
import time
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

BASE, TINY = "google-bert/bert-base-uncased", "google/bert_uncased_L-2_H-128_A-2"
E5 = "intfloat/e5-small-v2"
GRANITE = "ibm-granite/granite-embedding-small-english-r2"
LAST_RELEASE = "eefed62"  # the commit that short runs are compared with
PHOBERT = "a stand-in for PhoBERT"  # which peers.py trains on the corpus
TOKENIZERS = {
    "WordPiece": BASE,
    "Byte-level BPE": "FacebookAI/roberta-base",
    "Unigram": "FacebookAI/xlm-roberta-base",
    "PhoBERT's BPE": PHOBERT,
}
MULTILINGUAL, XLM_R = "google-bert/bert-base-multilingual-cased", "FacebookAI/xlm-roberta-base"
MINILM = "sentence-transformers/all-MiniLM-L6-v2"
MPNET, MODERNBERT = "sentence-transformers/all-mpnet-base-v2", "answerdotai/ModernBERT-base"
ENCODINGS = ("128 questions one at a time", "512 questions", "64 paragraphs")
BATCH = 32
SETFIT_STEPS = 200
ANSWER = "answer: "  # begins each line that is for run.py


def serve(measurements: Mapping[str, Any]) -> None:
    """Makes the measurement that the command line names, and prints its result as the last line."""
    name, *arguments = sys.argv[1:]
    answer(measurements[name](*arguments))


def keyword_arguments(words: Iterable[str]) -> dict[str, Any]:
    """Parses words such as seed=1 and init_checkpoint=MODEL."""
    arguments = {}
    for name, _, value in (word.partition("=") for word in words):
        is_json = value == "false" or (value[:1].isdigit() and name != "matryoshka_dims")
        arguments[name] = json.loads(value) if is_json else value
    return arguments


def answer(value: Any) -> None:
    print(f"\n{ANSWER}{json.dumps(value, default=np.ndarray.tolist)}", flush=True)


def take_turns(tasks: Mapping[str, Callable[[int], Any]]) -> None:
    """Does and times each task that run.py asks for, in each round, until it asks no more."""
    answer(None)
    for line in sys.stdin:
        name, turn = json.loads(line)
        started = time.perf_counter()
        value = tasks[name](turn)
        answer({"seconds": time.perf_counter() - started, "value": value})


def time_each(function: Callable[[Any], object], inputs: Iterable[Any]) -> list[float]:
    seconds = []
    for value in inputs:
        started = time.perf_counter()
        function(value)
        seconds.append(time.perf_counter() - started)
    return seconds


def requests(work: str, respond: Callable[[list[str]], np.ndarray], label: str) -> dict[str, Any]:
    """A task for each kind of request: from its batches of texts to their probabilities."""
    kinds = json.loads(Path(work, "requests.json").read_text("utf-8"))
    return {
        f"{label}: {kind}": lambda _, own=batches: np.concatenate([*map(respond, own)])
        for kind, batches in kinds.items()
    }


def squads_texts(path: str, count: int) -> dict[str, list[str]]:
    """So many paragraphs, and eight times as many questions."""
    paragraphs = [p for a in json.loads(Path(path).read_bytes())["data"] for p in a["paragraphs"]]
    questions = [question["question"] for p in paragraphs for question in p["qas"]]
    return {
        "paragraphs": [p["context"] for p in paragraphs[:count]],
        "questions": questions[: 8 * count],
    }


def encoding_tasks(
    squad: str, count: int, encode: Callable[[Any], np.ndarray], label: str = ""
) -> dict[str, Any]:
    """Tasks that encode paragraphs, questions, and questions one at a time."""
    texts = squads_texts(squad, count)
    return {
        f"paragraphs{label}": lambda _: encode(texts["paragraphs"])[-1],
        f"questions{label}": lambda _: encode(texts["questions"])[-1],
        f"single questions{label}": lambda _: [*map(encode, texts["questions"][:count])][-1],
    }


def encodings(squad: str, encode: Callable[[list[str]], np.ndarray], label: str) -> dict[str, Any]:
    """A task for each of ENCODINGS, from texts to their vectors."""
    texts = squads_texts(squad, 64)
    calls = [[q] for q in texts["questions"][:128]], [texts["questions"]], [texts["paragraphs"]]
    return {
        f"{label}: {kind}": lambda _, batches=batches: np.concatenate([*map(encode, batches)])
        for kind, batches in zip(ENCODINGS, calls, strict=True)
    }


def matmul_rate(
    prepare: Callable[[np.ndarray, np.ndarray], Callable[[], object]],
) -> Callable[[int], float]:
    """A task: the best float32 operations a second, on the shape of BASE's feed-forward layer."""
    rows, inner, columns = 4096, 768, 3072
    random = np.random.default_rng(0).random
    multiply = prepare(random((rows, inner), np.float32), random((inner, columns), np.float32))
    return lambda _: 2 * rows * inner * columns / min(time_each(lambda _: multiply(), range(5)))


def read_sentences(path: str) -> list[str]:
    return [line for line in Path(path).read_text("utf-8").splitlines() if line]
