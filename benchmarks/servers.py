"""Times `bertkit serve` with MiniLM, beside Infinity and beside a call of its own predictor."""

import asyncio
import collections
import contextlib
import shutil
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np
from common import MINILM, squads_texts, time_each
from http_load import Server, latencies, started
from processes import HERE, Process, Results

sys.path.insert(0, str(HERE.parent))

CLIENTS, QUESTIONS, LONE_QUESTIONS = 64, 1024, 128
OURS = {"bertkit": "float32", "bertkit in int8": "int8"}  # the exports' folders
# Infinity's engine, and the file of Xenova's that it runs.
INFINITY = {
    "Infinity on PyTorch": ("torch", ""),
    "Infinity on ONNX Runtime": ("optimum", "model.onnx"),
    "Infinity on ONNX Runtime in int8": ("optimum", "model_quantized.onnx"),
}


def _infinity(work: str, engine: str, file: str) -> list[Any]:
    """Infinity gets a folder with one model, since it would choose among several."""
    from huggingface_hub import hf_hub_download, snapshot_download

    if file:
        (folder := Path(work, file)).mkdir()
        for name in (f"onnx/{file}", "config.json", "tokenizer.json", "tokenizer_config.json"):
            shutil.copy(hf_hub_download("Xenova/all-MiniLM-L6-v2", name), folder)
    else:
        folder = Path(
            snapshot_download(MINILM, allow_patterns=["*.json", "*.txt", "*.safetensors"])
        )
    flags = f"--engine={engine} --device=cpu --no-model-warmup --log-level=error --url-prefix=/v1"
    program = HERE.parent / ".venv-infinity" / "bin" / "infinity_emb"
    return [program, "v2", f"--model-id={folder}", *flags.split()]


def _over_http(server: Server, texts: list[str]) -> Results:
    bodies = [{"input": text, "encoding_format": "base64"} for text in texts]
    began, cpu = time.perf_counter(), server.cpu_seconds()
    asyncio.run(latencies(server, "/v1/embeddings", bodies[:QUESTIONS], CLIENTS))
    seconds, cpu = time.perf_counter() - began, server.cpu_seconds() - cpu
    alone = asyncio.run(latencies(server, "/v1/embeddings", bodies[QUESTIONS:], 1))
    return {"seconds": seconds, "cpu": cpu, "latency": float(np.median(alone))}


def _in_process(model: Any, texts: list[str]) -> Results:
    began, cpu = time.perf_counter(), time.process_time()
    model.encode(texts[:QUESTIONS])
    seconds, cpu = time.perf_counter() - began, time.process_time() - cpu
    alone = time_each(model.encode, texts[QUESTIONS:])
    return {"seconds": seconds, "cpu": cpu, "latency": float(np.median(alone))}


def server(work: str, given: Any) -> Results:
    """Each round has new questions. The first is a warm-up."""
    import bertkit

    Process(work, "ours", "export_embedder", given.squad).finish()
    serve = [sys.executable, "-m", "bertkit.runtime", "serve"]
    commands = {name: [*serve, f"{work}/{folder}"] for name, folder in OURS.items()}
    commands |= {name: _infinity(work, *how) for name, how in INFINITY.items()}
    models = {name: bertkit.load(f"{work}/{folder}") for name, folder in OURS.items()}
    questions = squads_texts(given.squad_dev, 10_000)["questions"]
    results: Results = collections.defaultdict(list)
    with contextlib.ExitStack() as stack:
        servers = {
            n: stack.enter_context(started(c, INFINITY_HOME=work)) for n, c in commands.items()
        }
        for turn in range(given.rounds + 1):
            texts = (questions[turn :: given.rounds + 1] * 3)[: QUESTIONS + LONE_QUESTIONS]
            for name, one in servers.items():
                time.sleep(0.2)  # for the threads of the one before it to stop spinning
                results[name].append(_over_http(one, texts))
                if name in models:
                    time.sleep(0.2)
                    results[f"{name}: encode"].append(_in_process(models[name], texts))
    return {name: rounds[1:] for name, rounds in results.items()}
