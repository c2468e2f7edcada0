"""Runs the requests that are waiting for a model as one batch."""

import asyncio
import collections
import concurrent.futures
import contextlib
import itertools
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import prometheus_client

from .responses import Refusal

Row = tuple[Any, ...]  # the inputs for one result
Function = Callable[..., Sequence[Any]]  # takes a list for each input, and gives a result per row

# Sizes are estimated, since tokenizing a request would hold up all others. The predictor then sorts
# a batch by its real lengths, and splits it to fit the processor's cache.
BYTES_A_TOKEN = 4
BATCH_TOKENS = 2048
LONG_TOKENS = 1024  # a larger request waits in a queue of its own
MAX_LONG_REQUESTS = 16


class Job(NamedTuple):
    kind: Hashable  # jobs of the same kind have the same function, and can share a batch
    function: Function
    rows: Sequence[Row]
    tokens: int
    answer: asyncio.Future[Sequence[Any]]


class Batcher:
    """One model's two queues. Each has a thread, so that short requests pass long ones."""

    def __init__(self, batch_sizes: prometheus_client.Histogram) -> None:
        self._short, self._long = _Queue(batch_sizes), _Queue(batch_sizes)
        self._long_requests = 0

    async def run(
        self, kind: Hashable, function: Function, rows: Sequence[Row], passes: int = 1
    ) -> Sequence[Any]:
        """`passes` is how many times the function runs the model on each row."""
        sizes = [passes * (2 + _size(row) // BYTES_A_TOKEN) for row in rows]
        if sum(sizes) <= LONG_TOKENS:
            return await self._short.run(kind, function, rows, sum(sizes))
        if self._long_requests >= MAX_LONG_REQUESTS:
            raise Refusal(429, f"{MAX_LONG_REQUESTS} long requests are waiting. Try again later.")
        self._long_requests += 1
        try:  # in parts, between which the other long requests get their turns
            results: list[Any] = []
            numbered = zip(itertools.accumulate(sizes), sizes, rows, strict=True)
            for _, part in itertools.groupby(numbered, lambda item: item[0] // BATCH_TOKENS):
                _, tokens, some_rows = zip(*part, strict=True)
                results += await self._long.run(kind, function, some_rows, sum(tokens))
            return results
        finally:
            self._long_requests -= 1


def _size(value: Any) -> int:
    return len(value.encode(errors="replace")) if isinstance(value, str) else sum(map(_size, value))


class _Queue:
    """A batch is whatever arrived during the previous one, so a lone request starts at once."""

    def __init__(self, batch_sizes: prometheus_client.Histogram) -> None:
        self._waiting = collections.deque[Job]()
        self._batch_sizes = batch_sizes
        self._thread = concurrent.futures.ThreadPoolExecutor(1)
        self._worker: asyncio.Task[None] | None = None

    async def run(
        self, kind: Hashable, function: Function, rows: Sequence[Row], tokens: int
    ) -> Sequence[Any]:
        job = Job(kind, function, rows, tokens, asyncio.get_running_loop().create_future())
        self._waiting.append(job)
        if not self._worker or self._worker.done():
            self._worker = asyncio.create_task(self._work())
        try:
            return await job.answer
        except asyncio.CancelledError:  # the client has left
            with contextlib.suppress(ValueError):
                self._waiting.remove(job)
            raise

    async def _work(self) -> None:
        while self._waiting:
            batch = self._next_batch()
            self._batch_sizes.observe(sum(len(job.rows) for job in batch))
            outcomes = await asyncio.wrap_future(self._thread.submit(_outcomes, batch))
            for job, outcome in zip(batch, outcomes, strict=True):
                if job.answer.cancelled():
                    continue
                if isinstance(outcome, Exception):
                    job.answer.set_exception(outcome)
                else:
                    job.answer.set_result(outcome)

    def _next_batch(self) -> list[Job]:
        batch, others = [self._waiting.popleft()], collections.deque[Job]()
        room = BATCH_TOKENS - batch[0].tokens
        for job in self._waiting:
            if job.kind == batch[0].kind and job.tokens <= room:
                batch.append(job)
                room -= job.tokens
            else:
                others.append(job)
        self._waiting = others
        return batch


def _outcomes(batch: Sequence[Job]) -> list[Sequence[Any] | Exception]:
    """If a batch fails, its jobs are run one by one, so that only the bad one fails."""
    rows = [row for job in batch for row in job.rows]
    try:
        results = iter(batch[0].function(*map(list, zip(*rows, strict=True))))
    except Exception as error:
        return [error] if len(batch) == 1 else [_outcomes([job])[0] for job in batch]
    return [[*itertools.islice(results, len(job.rows))] for job in batch]
