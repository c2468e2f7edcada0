"""The server's flags and limits, which `bertkit serve` and `bertkit-runtime serve` share."""

import dataclasses
import ipaddress
import os

from ..errors import UsageError

KEY_VARIABLE = "BERTKIT_API_KEY"
HELP = {
    "host": f"The address to listen on. Any but the loopback needs an API key in ${KEY_VARIABLE}.",
    "port": "The port to listen on. With 0, a free one is chosen.",
    "allow_unauthenticated": "Serve any address and host name without an API key.",
    "max_body_bytes": "The largest request body. A larger one gets status 413.",
    "max_texts": "The most texts in one request. More get status 422.",
    "max_characters": "The longest text. A longer one gets status 422.",
    "max_requests": "The most requests in progress. Further ones get status 429.",
}


@dataclasses.dataclass(frozen=True)
class Settings:
    host: str = "127.0.0.1"
    port: int = 8000
    allow_unauthenticated: bool = False
    max_body_bytes: int = 2_000_000
    max_texts: int = 256
    max_characters: int = 100_000
    max_requests: int = 256
    api_key: str = dataclasses.field(
        default_factory=lambda: os.environ.get(KEY_VARIABLE, "").strip(), repr=False
    )

    def __post_init__(self) -> None:
        if not 0 <= self.port < 2**16:
            raise UsageError(f"--port must be from 0 to 65535, not {self.port}.")
        for name, limit in self.limits.items():
            if limit < 1:
                raise UsageError(f"--{name} must be at least 1, not {limit}.")
        if self.is_local_only and not is_loopback(self.host):
            raise UsageError(
                f"Other machines could use a server on {self.host!r}. Set an API key in the "
                f"environment variable {KEY_VARIABLE}, or give --allow_unauthenticated."
            )

    @property
    def limits(self) -> dict[str, int]:
        return {name: getattr(self, name) for name in HELP if name.startswith("max_")}

    @property
    def is_local_only(self) -> bool:
        return not (self.api_key or self.allow_unauthenticated)


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"
