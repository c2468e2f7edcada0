"""Searches a folder of text and Markdown files, by a mix of embeddings and keywords.

    bertkit search handbook "How do I get a refund?"
    bertkit search handbook --embedder=output/embedder --json < queries.txt

The folder is encoded once for each call. Without a query, each line of standard input is one.
"""

import dataclasses
import os
from collections.abc import Sequence

import bertkit

from .. import options as base
from ..errors import UsageError
from ..options import option
from ..runtime.search.command import HELP, search
from . import command


@dataclasses.dataclass
class Options(base.Options):
    arguments: Sequence[str] = ()
    embedder: str | None = option(
        None, "The embedding model. Default: chosen by the language of the files."
    )
    reranker: str | None = option(None, HELP["reranker"])
    k: int = option(5, HELP["k"], least=1)
    keyword_weight: float | None = option(None, HELP["keyword_weight"], least=0, most=1)
    encoding: str = option("utf-8", HELP["encoding"])
    json: bool = option(False, HELP["json"])

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.arguments:
            raise UsageError('Name the folder: bertkit search FOLDER "QUERY".')

    @property
    def needs_tensorflow(self) -> bool:
        models = map(os.path.expanduser, filter(None, [self.embedder, self.reranker]))
        return not self.embedder or not all(map(bertkit.runs_without_tensorflow, models))


def run(options: Options) -> None:
    folder, *queries = options.arguments
    arguments = options.values(["embedder", "reranker", "keyword_weight", "encoding"])
    search(folder, queries, options.k, options.json, **arguments)


def main(argv: Sequence[str] | None = None) -> None:
    command.main(Options, run, argv)
