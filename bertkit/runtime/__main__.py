"""Runs an exported model on text, and prints one line of JSON for each input.

    bertkit-runtime sst-2-onnx "A lovely film." "Two hours that I want back."
    bertkit-runtime squad-onnx < questions.txt
    bertkit-runtime sst-2-onnx --input_file=reviews.csv --output_file=scored.csv
    bertkit-runtime serve sst-2-onnx squad-onnx
    bertkit-runtime search handbook "How do I get a refund?" --embedder=minilm-onnx

The inputs are the arguments after the export's folder. Without any, they are the lines of standard
input, in UTF-8. An input is text, with ||| between its parts, or a JSON object whose keys are the
model's input names.

With --input_file and --output_file, a file of any size is scored row by row. If the job is
interrupted, run it again to continue. It also takes --text_column, --text_pair_column, --encoding
and --quotes=false. `serve` and `search` each have their own --help.
"""

import functools
import sys
from collections.abc import Sequence

from . import load
from .process import show, without_tracebacks


def _predict(folder: str, texts: Sequence[str]) -> None:
    from . import lines

    predictor = load(folder)
    rows = lines.read(predictor, texts)
    size = 1 if not texts and sys.stdin.isatty() else lines.LINES_AT_ONCE
    hint = functools.partial(lines.separator_hint, predictor)
    for answer in lines.answers(predictor, rows, size, hint):
        show(answer)


def _score_file(folder: str, flags: Sequence[str]) -> None:
    import argparse

    from . import bulk

    parser = argparse.ArgumentParser("bertkit-runtime MODEL", argument_default=argparse.SUPPRESS)
    for name in ("input_file", "output_file", "text_column", "text_pair_column", "encoding"):
        parser.add_argument(f"--{name}", required=name.endswith("file"))
    parser.add_argument("--quotes", choices=["true", "false"], default=None)
    given = vars(parser.parse_args(flags))
    bulk.require_paths(given["input_file"], given["output_file"])
    bulk.score_file(
        load(folder), **given | {"quotes": given["quotes"] and given["quotes"] == "true"}
    )


def main() -> None:
    folder, *texts = sys.argv[1:] or ["--help"]
    with without_tracebacks():
        if folder.startswith("-"):
            show(__doc__)
            sys.exit(0 if folder in ("-h", "--help") else 1)
        if folder == "serve":
            from .server.command import main as serve

            serve(texts)
        elif folder == "search":
            from .search.command import main as search

            search(texts)
        elif any(text.startswith(("--input_file", "--output_file")) for text in texts):
            _score_file(folder, texts)
        else:
            _predict(folder, texts)


if __name__ == "__main__":
    main()
