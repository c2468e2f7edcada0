"""Checks the server under overload, and bulk scoring that is killed. It needs Linux.

    python benchmarks/endurance.py overload EMBEDDING_EXPORT NER_EXPORT [MINUTES]
    python benchmarks/endurance.py killed CLASSIFIER_EXPORT [ROWS]

The texts are SQuAD's and BANKING77's, under $BERTKIT_DATA.
"""

import asyncio
import collections
import csv
import filecmp
import itertools
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import samples
from common import squads_texts
from http_load import Server, connected, megabytes, started
from processes import HERE

sys.path.insert(0, str(HERE.parent))

ROOT = Path(os.environ.get("BERTKIT_DATA", "."))
RUNTIME = [sys.executable, "-m", "bertkit.runtime"]
ABANDONED_SHARE = 0.1


class Request(NamedTuple):
    route: str
    body: Any
    expected: Any = None  # a vector for each text, or the entities. None if it must be refused.

    def outcome(self, status: int, content: bytes) -> str:
        if status != 200:
            is_right = status == 429 or (self.expected is None and status < 500)
        elif self.route == "/entities":
            is_right = [
                [e["start"], e["end"], e["type"]] for e in json.loads(content)
            ] == self.expected
        else:
            is_right = np.allclose(json.loads(content), self.expected, rtol=0, atol=1e-4)
        return str(status) if is_right else f"{status}, wrongly"


def _requests(embedder: Any, tagger: Any) -> list[Request]:
    def embed(texts: list[str]) -> Request:
        return Request(
            "/embed", {"inputs": texts}, embedder.encode(texts, normalize_embeddings=True)
        )

    def entities(text: str) -> Request:
        return Request(
            "/entities", {"inputs": text}, [[e.start, e.end, e.type] for e in tagger(text)]
        )

    questions, paragraphs = (
        squads_texts(f"{ROOT}/squad/dev-v1.1.json", 40)[kind]
        for kind in ("questions", "paragraphs")
    )
    malformed = [b"{", b"\xff", {"inputs": 1}, {"inputs": []}, {"inputs": "a", "prompt_name": "x"}]
    oversized = [b" " * 3_000_000, {"inputs": "a" * 200_000}, {"inputs": ["a"] * 999}]
    return [
        *(embed([text]) for text in questions[:200] + paragraphs[:20]),
        *(embed(paragraphs[first::4]) for first in range(4)),
        *map(entities, [*questions[:40], *paragraphs[:4], " ".join(paragraphs[:8])]),
        *(Request("/embed", body) for body in malformed * 4 + oversized),
    ]


async def _overload(server: Server, requests: list[Request], minutes: float) -> None:
    outcomes, draw = collections.Counter[str](), random.Random(0)

    async def send(request: Request, is_abandoned: bool = False) -> None:
        async with connected(server) as connection:
            if is_abandoned:
                connection.send(request.route, request.body)
                await asyncio.sleep(0.01)
                outcomes["abandoned"] += 1
            else:
                outcomes[request.outcome(*await connection.post(request.route, request.body))] += 1

    async def one_at_a_time(waiting: Any) -> None:
        for request in waiting:
            await send(request)

    began, waiting = time.monotonic(), iter(draw.sample(requests * 4, 4 * len(requests)))
    await asyncio.gather(*(one_at_a_time(waiting) for _ in range(32)))
    rate = 2 * 4 * len(requests) / (time.monotonic() - began)
    print(f"Sending {rate:.0f} requests a second, which is twice what it serves.", flush=True)
    outcomes.clear()
    began, per_minute = time.monotonic(), round(60 * rate)
    async with asyncio.TaskGroup() as tasks:
        for number in range(1, round(minutes * per_minute) + 1):
            await asyncio.sleep(began + number / rate - time.monotonic())
            tasks.create_task(send(draw.choice(requests), draw.random() < ABANDONED_SHARE))
            if number % per_minute == 0:
                print(f"{megabytes(server.pid):.0f} MB, {dict(outcomes)}", flush=True)
    print(f"In all: {dict(outcomes)}")


def overload(embedder: str, tagger: str, minutes: str = "10") -> None:
    import bertkit

    requests = _requests(bertkit.load(embedder), bertkit.load(tagger))
    with started([*RUNTIME, "serve", embedder, tagger]) as server:
        asyncio.run(_overload(server, requests, float(minutes)))


def _score(export: str, source: Path, output: Path, kill_at_bytes: float = np.inf) -> float:
    """Returns the peak memory."""
    flags = f"--input_file={source}", f"--output_file={output}"
    partial, peak = Path(f"{output}.partial"), 0.0
    with subprocess.Popen(
        [sys.executable, "-m", "bertkit", "predict", export, *flags], cwd=HERE.parent
    ) as job:
        while job.poll() is None:
            peak = max(peak, megabytes(job.pid, "VmHWM"))
            if partial.exists() and partial.stat().st_size > kill_at_bytes:
                job.kill()
            time.sleep(0.2)
    return peak


def killed(export: str, count: str = "1000000") -> None:
    texts = itertools.cycle(row["text"] for row in samples.table(ROOT / samples.BANKING[0]))
    with tempfile.TemporaryDirectory() as work:
        source, whole, resumed = (Path(work, f"{name}.csv") for name in ("in", "whole", "resumed"))
        with source.open("w", encoding="utf-8", newline="") as file:
            csv.writer(file).writerows(
                [("id", "text"), *zip(range(int(count)), texts, strict=False)]
            )
        began = time.perf_counter()
        peak, seconds = _score(export, source, whole), time.perf_counter() - began
        for share in (0.2, 0.5, 0.8, np.inf):
            peak = max(peak, _score(export, source, resumed, share * whole.stat().st_size))
        is_same = filecmp.cmp(whole, resumed, shallow=False)
    print(f"{seconds:.0f} s, at most {peak:.0f} MB. The same file after three kills: {is_same}.")


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
