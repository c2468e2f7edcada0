"""Searches a folder of text and Markdown files.

    bertkit-runtime search handbook "How do I get a refund?" --embedder=minilm-onnx

The folder is encoded once for each call. Without a query, each line of standard input is one.
"""

import argparse
import bisect
import json
import re
import sys
import textwrap
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..errors import UsageError
from ..process import show
from . import require_extra

if TYPE_CHECKING:
    from .retriever import Hit

HELP = {
    "reranker": "A cross-encoder that reorders the best passages.",
    "k": "The number of passages to show for each query.",
    "keyword_weight": "BM25's share of the score, from 0 to 1. Default: the embedder's, or 1/3.",
    "encoding": "The encoding of the files.",
    "json": "Print one line of JSON for each query.",
}
WIDTH = 100


def search(folder: str, queries: Sequence[str], k: int, as_json: bool, **arguments: Any) -> None:
    require_extra()
    from .retriever import Retriever

    if k < 1:
        raise UsageError(f"--k must be at least 1, not {k}.")
    if not all(map(str.strip, queries)):
        raise UsageError("A query is empty. Give some text to search for.")
    retriever = Retriever(folder, **arguments)
    sources = () if as_json else {passage.source for passage in retriever.passages}
    line_starts = {path: _line_starts(str(path), arguments["encoding"]) for path in sources}
    if not queries and sys.stdin.isatty():
        print("Type a query, or Ctrl-D to stop.", file=sys.stderr)
    for query in queries or filter(None, map(str.strip, sys.stdin)):
        hits = retriever.search(query, k)
        if as_json:
            result = {"query": query, "hits": [hit._asdict() for hit in hits]}
            show(json.dumps(result, ensure_ascii=False))
            continue
        if len(queries) != 1:
            show(f"Query: {_printable(query)}\n")
        for rank, hit in enumerate(hits, 1):
            show(f"{rank}. {_described(hit, line_starts[hit.source])}\n")


def _line_starts(path: str, encoding: str) -> list[int]:
    return [0, *(match.end() for match in re.finditer("\n", Path(path).read_text(encoding)))]


def _described(hit: "Hit", line_starts: Sequence[int]) -> str:
    line = bisect.bisect(line_starts, hit.start)
    text = textwrap.fill(_printable(hit.text), WIDTH, initial_indent="   ", subsequent_indent="   ")
    return f"{_printable(str(hit.source))}:{line} (score {hit.score:.2f})\n{text}"


def _printable(text: str) -> str:
    """A document's control characters must not reach the terminal."""
    return " ".join("".join(c if c.isprintable() else " " for c in text).split())


def main(arguments: Sequence[str]) -> None:
    parser = argparse.ArgumentParser(
        "bertkit-runtime search",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("folder", metavar="FOLDER")
    parser.add_argument("queries", nargs="*", metavar="QUERY", default=())
    parser.add_argument("--embedder", required=True, help="The export of an embedding model.")
    parser.add_argument("--reranker", help=HELP["reranker"])
    parser.add_argument("--k", type=int, default=5, help=HELP["k"])
    parser.add_argument("--keyword_weight", type=float, help=HELP["keyword_weight"])
    parser.add_argument("--encoding", default="utf-8", help=HELP["encoding"])
    parser.add_argument("--json", dest="as_json", action="store_true", help=HELP["json"])
    search(**vars(parser.parse_intermixed_args(arguments)))
