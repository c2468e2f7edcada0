"""What every request passes before its route: the API key, the limits and the metrics."""

import asyncio
import logging
import secrets
import time
import traceback

import prometheus_client
from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from .responses import Refusal
from .settings import KEY_VARIABLE, Settings, is_loopback

log = logging.getLogger("bertkit")
OPEN_PATHS = ("/", "/health")  # to GET. They tell nothing about the models.
BODY_SECONDS = 30
ABANDONED = 499  # the status under which a request is counted if its client has left


class Guard:
    """ASGI middleware."""

    def __init__(
        self, app: ASGIApp, settings: Settings, registry: prometheus_client.CollectorRegistry
    ) -> None:
        self._app, self._settings, self._in_progress = app, settings, 0
        self._seconds = prometheus_client.Histogram(
            "bertkit_request_seconds", "Time to answer.", ["route", "status"], registry=registry
        )
        prometheus_client.Gauge(
            "bertkit_requests_in_progress", "Requests that are not answered yet.", registry=registry
        ).set_function(lambda: self._in_progress)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        began, status = time.perf_counter(), ABANDONED

        async def send_and_note(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        self._in_progress += 1
        try:
            self._admit(scope)
            await self._answer(scope, receive, send_and_note)
        except Refusal as refusal:
            await refusal.response()(scope, receive, send_and_note)
        except Exception as error:  # whose message is left out, since it may quote a user's text
            frames = "".join(traceback.format_tb(error.__traceback__))
            log.error(f"A request failed with {type(error).__name__}:\n{frames}")
            failure = Refusal(500, "The server failed. Its log says where.")
            await failure.response()(scope, receive, send_and_note)
        finally:
            self._in_progress -= 1
            route = getattr(scope.get("route"), "path", "none")
            self._seconds.labels(route, status).observe(time.perf_counter() - began)

    def _admit(self, scope: Scope) -> None:
        if scope["method"] in ("GET", "HEAD") and scope["path"] in OPEN_PATHS:
            return
        settings, headers = self._settings, Headers(scope=scope)
        # A web page can point its own host name at the loopback, and then read the answers.
        if settings.is_local_only and not is_loopback(_host_name(headers.get("host", "localhost"))):
            raise Refusal(403, f"To serve other host names than localhost, set {KEY_VARIABLE}.")
        if settings.api_key:
            scheme, _, key = headers.get("authorization", "").partition(" ")
            is_right = secrets.compare_digest(key.encode("latin-1"), settings.api_key.encode())
            if scheme.lower() != "bearer" or not is_right:
                raise Refusal(401, "Send the API key in the header `Authorization: Bearer KEY`.")
        self._require_size(int(headers.get("content-length", 0)))
        if scope["method"] == "POST" and self._in_progress > settings.max_requests:
            raise Refusal(429, f"{settings.max_requests} requests are waiting. Try again later.")

    def _require_size(self, size: int) -> None:
        if size > (limit := self._settings.max_body_bytes):
            raise Refusal(413, f"A request may have {limit:,} bytes. Send fewer texts at a time.")

    async def _answer(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Runs the route, and cancels it if the client leaves."""
        if (body := await self._read_body(receive)) is None:
            return

        async def receive_body() -> Message:
            return {"type": "http.request", "body": body}

        route = asyncio.ensure_future(self._app(scope, receive_body, send))
        departure = asyncio.ensure_future(receive())
        try:
            await asyncio.wait([route, departure], return_when=asyncio.FIRST_COMPLETED)
            if route.done():
                route.result()
        finally:
            route.cancel()
            departure.cancel()

    async def _read_body(self, receive: Receive) -> bytes | None:
        body = bytearray()
        try:
            async with asyncio.timeout(BODY_SECONDS):
                while (message := await receive())["type"] == "http.request":
                    body += message.get("body", b"")
                    self._require_size(len(body))
                    if not message.get("more_body"):
                        return bytes(body)
        except TimeoutError:
            raise Refusal(408, f"The body did not arrive in {BODY_SECONDS} seconds.") from None
        return None


def _host_name(header: str) -> str:
    return header[1:].partition("]")[0] if header.startswith("[") else header.partition(":")[0]
