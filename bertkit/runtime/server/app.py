"""The ASGI application, and running it."""

import base64
import hashlib
import importlib.resources
import logging
import re
import socket
from collections.abc import Awaitable, Callable, Mapping
from typing import Any

import fastapi
import prometheus_client
import pydantic
import uvicorn
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.responses import HTMLResponse, Response

from ..errors import UsageError
from ..predictor import Predictor
from . import routes
from .guard import Guard
from .models import Models
from .responses import Refusal, json_response
from .settings import Settings

SHUTDOWN_SECONDS = 60  # for the requests in progress, whose clients may have stopped reading


def create(predictors: Mapping[str, Predictor[Any]], settings: Settings) -> fastapi.FastAPI:
    # FastAPI's own pages would load scripts from another site.
    app = fastapi.FastAPI(title="bertkit", docs_url=None, redoc_url=None, redirect_slashes=False)
    registry = prometheus_client.CollectorRegistry()
    prometheus_client.ProcessCollector(registry=registry)
    models = Models(predictors, settings, registry)
    app.add_middleware(Guard, settings=settings, registry=registry)
    for kind in (RequestValidationError, pydantic.ValidationError, HTTPException, UsageError):
        app.add_exception_handler(kind, _refuse)
    for path, (function, form, needed) in routes.ROUTES.items():
        endpoint = _endpoint(models, function, form, needed)
        app.post(path, name=function.__name__, description=function.__doc__)(endpoint)
    page = importlib.resources.files(__package__).joinpath("page.html").read_text("utf-8")

    @app.get("/", include_in_schema=False)
    async def try_a_text() -> Response:
        return HTMLResponse(page, headers={"Content-Security-Policy": _policy(page)})

    @app.head("/health", include_in_schema=False)
    @app.get("/health")
    async def health() -> Response:
        return json_response({"status": "ok"})

    @app.get("/info")
    async def info() -> Response:
        return json_response({"models": [m.describe() for m in models.values()], **settings.limits})

    @app.get("/metrics")
    async def metrics() -> Response:
        content = prometheus_client.generate_latest(registry)
        return Response(content, media_type=prometheus_client.CONTENT_TYPE_LATEST)

    return app


def _endpoint(
    models: Models, function: Callable[..., Awaitable[routes.Reply]], form: Any, needed: str
) -> Callable[..., Awaitable[Response]]:
    async def endpoint(request: fastapi.Request, body: form) -> Response:
        model = models.choose(request.path_params.get("model", body.model), needed)
        content, truncated = await function(model, body)
        return json_response(content, headers={"X-Truncated-Texts": str(truncated)})

    return endpoint


async def _refuse(request: fastapi.Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        return Refusal(error.status_code, error.detail).response()
    if not isinstance(error, RequestValidationError | pydantic.ValidationError):
        return Refusal(422, str(error)).response()
    if "json" not in request.headers.get("content-type", ""):
        return Refusal(422, "Send JSON, with `Content-Type: application/json`.").response()
    causes = (f"{'.'.join(map(str, e['loc'])):.80}: {e['msg']}." for e in error.errors()[:3])
    return Refusal(422, " ".join(causes)).response()


def _policy(page: str) -> str:
    """Lets the page run only its own script and style, and reach only this server."""
    rules = ["default-src 'none'", "connect-src 'self'", "frame-ancestors 'none'"]
    for tag, content in re.findall(r"<(script|style)>(.*?)</\1>", page, re.DOTALL):
        digest = base64.b64encode(hashlib.sha256(content.encode()).digest()).decode()
        rules.append(f"{tag}-src 'sha256-{digest}'")
    return "; ".join(rules)


def run(predictors: Mapping[str, Predictor[Any]], settings: Settings, port: socket.socket) -> None:
    """Serves until SIGTERM or Ctrl-C, and then finishes the requests in progress."""
    logging.getLogger("bertkit").setLevel(logging.ERROR)  # the replies say what was truncated
    app = create(predictors, settings)
    config = uvicorn.Config(
        app,
        log_level="error",
        access_log=False,
        ws="none",
        timeout_graceful_shutdown=SHUTDOWN_SECONDS,
    )
    port.listen(config.backlog)
    host = f"[{settings.host}]" if ":" in settings.host else settings.host
    print(f"Serving {', '.join(predictors)} at http://{host}:{port.getsockname()[1]}", flush=True)
    uvicorn.Server(config).run([port])
