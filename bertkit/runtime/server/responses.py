"""The server's JSON responses. Errors have the form that text-embeddings-inference gives them."""

import http
from collections.abc import Mapping
from typing import Any

import orjson
from starlette.responses import Response

HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 429: {"Retry-After": "1"}}
ERROR_TYPES = {400: "Empty", 413: "Validation", 422: "Validation", 429: "Overloaded"}


def json_response(
    content: Any, status: int = 200, headers: Mapping[str, str] | None = None
) -> Response:
    body = orjson.dumps(content, option=orjson.OPT_SERIALIZE_NUMPY, default=_as_plain)
    return Response(body, status, headers, "application/json")


def _as_plain(value: Any) -> Any:
    return value.tolist()  # an array that is not contiguous


class Refusal(Exception):
    """A request that is answered with an error status."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status

    def response(self) -> Response:
        kind = ERROR_TYPES.get(self.status, http.HTTPStatus(self.status).phrase)
        message = str(self).encode(errors="replace").decode()  # it may quote a lone surrogate
        content = {"error": message, "error_type": kind}
        return json_response(content, self.status, HEADERS.get(self.status))
