"""Serves models over HTTP: embeddings, classes, reranking, entities and answers.

    bertkit serve output/ner minilm-onnx --port=8000

A model is anything that `bertkit.load` opens. It is named by its folder, or by NAME=FOLDER. Open
the server's address in a browser to try it.
"""

import dataclasses
import os
from collections.abc import Sequence
from typing import Any

import bertkit

from .. import options as base
from ..errors import UsageError
from ..runtime.server.settings import HELP, Settings
from . import command


def _setting(name: str) -> Any:
    return base.option(getattr(Settings, name), HELP[name])


@dataclasses.dataclass
class Options(base.Options):
    arguments: Sequence[str] = ()
    host: str = _setting("host")
    port: int = _setting("port")
    allow_unauthenticated: bool = _setting("allow_unauthenticated")
    max_body_bytes: int = _setting("max_body_bytes")
    max_texts: int = _setting("max_texts")
    max_characters: int = _setting("max_characters")
    max_requests: int = _setting("max_requests")

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.arguments:
            raise UsageError("Name a model: bertkit serve MODEL [MODEL …].")
        self.settings()

    def settings(self) -> Settings:
        return Settings(**self.values(HELP))

    @property
    def needs_tensorflow(self) -> bool:
        from ..runtime.server.command import by_name

        folders = map(os.path.expanduser, by_name(self.arguments).values())
        return not all(map(bertkit.runs_without_tensorflow, folders))


def run(options: Options) -> None:
    from ..runtime.server.command import serve

    serve(options.arguments, options.settings(), bertkit.load)


def main(argv: Sequence[str] | None = None) -> None:
    command.main(Options, run, argv)
