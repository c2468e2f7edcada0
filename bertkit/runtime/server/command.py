"""Serves models over HTTP.

    bertkit-runtime serve ner-onnx minilm-onnx --port=8000

A model is named by its folder, or by NAME=FOLDER. Open the server's address in a browser to try it.
"""

import argparse
import importlib.util
import os
import re
import socket
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from .. import load
from ..errors import UsageError
from ..process import exit_quietly_on_sigterm
from .settings import HELP, Settings

MODULES = ("fastapi", "httptools", "orjson", "prometheus_client", "uvicorn")
PARTS_OF_A_RUN = ("model", "saved_model")  # folders whose parent has the telling name


def serve(arguments: Sequence[str], settings: Settings, open_model: Callable[[str], Any]) -> None:
    if missing := [name for name in MODULES if not importlib.util.find_spec(name)]:
        raise UsageError(f"Serving needs the extra [serve]. Run `pip install {' '.join(missing)}`.")
    from . import app

    sources = by_name(arguments)
    with _bind(settings) as port:
        predictors = {name: open_model(source) for name, source in sources.items()}
        exit_quietly_on_sigterm()  # uvicorn finishes its requests, and then passes the signal on
        app.run(predictors, settings, port)


def by_name(arguments: Sequence[str]) -> dict[str, str]:
    sources: dict[str, str] = {}
    for argument in arguments:
        if not os.path.exists(argument) and re.match(r"[\w.-]+=", argument):
            name, source = argument.split("=", 1)
        else:
            source, path = argument, Path(os.path.abspath(argument))
            name = (path.parent if path.name in PARTS_OF_A_RUN else path).name
        if name in sources:
            raise UsageError(f"Two models are named {name}. Name one with NAME={source}.")
        sources[name] = source
    return sources


def _bind(settings: Settings) -> socket.socket:
    """Takes the port before the models load. It accepts connections only once they have."""
    family = socket.AF_INET6 if ":" in settings.host else socket.AF_INET
    # asyncio turns off Nagle's algorithm, which delays replies, only if the protocol is named.
    port = socket.socket(family, socket.SOCK_STREAM, socket.IPPROTO_TCP)
    port.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, os.name == "posix")
    try:
        port.bind((settings.host, settings.port))
    except OSError as error:
        port.close()
        raise UsageError(
            f"Cannot listen on {settings.host}, port {settings.port} ({error.strerror}). Give "
            "another --port or --host."
        ) from None
    return port


def main(arguments: Sequence[str]) -> None:
    parser = argparse.ArgumentParser(
        "bertkit-runtime serve",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("models", nargs="+", metavar="MODEL", help="The folder of an export.")
    for name, text in HELP.items():
        default = getattr(Settings, name)
        if isinstance(default, bool):
            parser.add_argument(f"--{name}", action="store_true", help=text)
        else:
            text += f" Default: {default}."
            parser.add_argument(f"--{name}", type=type(default), default=default, help=text)
    values = vars(parser.parse_intermixed_args(arguments))
    serve(values.pop("models"), Settings(**values), load)
