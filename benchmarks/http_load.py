"""Starts servers on the loopback, and sends them requests from a client that takes little CPU."""

import asyncio
import contextlib
import json
import os
import re
import socket
import subprocess
import tempfile
import time
from collections.abc import AsyncIterator, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from processes import HERE

NO_TELEMETRY = {"DO_NOT_TRACK": "1", "INFINITY_ANONYMOUS_USAGE_STATS": "0", "HF_HUB_OFFLINE": "1"}
START_SECONDS = 180


class Server(NamedTuple):
    port: int
    pid: int

    def cpu_seconds(self) -> float:
        fields = Path(f"/proc/{self.pid}/stat").read_text().rpartition(")")[2].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def megabytes(pid: int, kind: str = "VmRSS") -> float:
    """The process's memory now, or with VmHWM its peak."""
    found = re.search(rf"{kind}:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())
    return int(found[1]) * 1024 / 1e6 if found else 0


@contextlib.contextmanager
def started(command: Sequence[Any], **variables: str) -> Iterator[Server]:
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    words = [*map(str, command), "--host=127.0.0.1", f"--port={port}"]
    how: dict[str, Any] = {"env": os.environ | NO_TELEMETRY | variables, "cwd": HERE.parent}
    with (
        tempfile.TemporaryFile("w+") as log,
        subprocess.Popen(words, stdout=log, stderr=log, **how) as process,
    ):
        try:
            deadline = time.monotonic() + START_SECONDS
            while not _listens(port):
                if process.poll() is not None or time.monotonic() > deadline:
                    log.seek(0)
                    raise SystemExit(f"{log.read()[-3000:]}\nError: {words[0]} did not start.")
                time.sleep(0.2)
            yield Server(port, process.pid)
        finally:
            process.kill()


def _listens(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


class Connection(NamedTuple):
    reader: asyncio.StreamReader
    writer: asyncio.StreamWriter

    def send(self, route: str, body: Any) -> None:
        content = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.writer.write(
            f"POST {route} HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"
            f"Content-Length: {len(content)}\r\n\r\n".encode()
            + content
        )

    async def post(self, route: str, body: Any) -> tuple[int, bytes]:
        self.send(route, body)
        head = (await self.reader.readuntil(b"\r\n\r\n")).lower()
        size = int(head.partition(b"content-length:")[2].split()[0])
        return int(head.split()[1]), await self.reader.readexactly(size)


@contextlib.asynccontextmanager
async def connected(server: Server) -> AsyncIterator[Connection]:
    connection = Connection(*await asyncio.open_connection("127.0.0.1", server.port))
    with contextlib.closing(connection.writer):
        yield connection


async def latencies(server: Server, route: str, bodies: Sequence[Any], clients: int) -> list[float]:
    """Each client sends its next request as soon as it has an answer."""
    waiting, seconds = iter(bodies), []

    async def client() -> None:
        async with connected(server) as connection:
            for body in waiting:
                began = time.perf_counter()
                status, content = await connection.post(route, body)
                seconds.append(time.perf_counter() - began)
                assert status == 200, content

    await asyncio.gather(*(client() for _ in range(clients)))
    return seconds
