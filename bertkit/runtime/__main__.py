"""Gives an export text, and prints its answers as JSON Lines, one for each input.

    bertkit-runtime sst-2-onnx "A lovely film." "Two hours that I want back."
    bertkit-runtime squad-onnx < questions.txt

Inputs are the arguments after the export, or else the lines of standard input, in UTF-8. Each is
text, with ||| between its parts, or a JSON object with the model's input names.
"""

import functools
import io
import json
import os
import sys
from collections.abc import Iterable, Iterator
from typing import Any

from . import lines, load
from .errors import UsageError
from .predictor import Predictor, Row


def _rows(
    predictor: Predictor[Any], texts: Iterable[str], origin: str
) -> Iterator[tuple[str, Row]]:
    for number, line in enumerate(texts, 1):
        place = f"{origin}, line {number}"
        try:
            line.encode()
            yield (
                place,
                lines.parse(line.rstrip("\n"), predictor, predictor.inputs, place, json.loads),
            )
        except UnicodeError:
            raise UsageError(f"{place}: this is not UTF-8. Save it as that.") from None
        except (json.JSONDecodeError, RecursionError):
            raise UsageError(f"{place}: this is not valid JSON. Correct it.") from None


def main() -> None:
    folder, *texts = sys.argv[1:] or ["--help"]
    if folder.startswith("-"):
        print(__doc__)
        sys.exit(0 if folder in ("-h", "--help") else 1)
    try:
        predictor = load(folder)
        given = texts or io.TextIOWrapper(sys.stdin.buffer, "utf-8-sig", "surrogateescape")
        rows = _rows(predictor, given, "the arguments" if texts else "standard input")
        size = 1 if not texts and sys.stdin.isatty() else lines.LINES_AT_ONCE
        hint = functools.partial(lines.hint_of_bars, predictor)
        for answer in lines.answers(predictor, rows, size, hint):
            print(answer, flush=True)
    except UsageError as error:
        sys.exit(f"Error: {error}")
    except BrokenPipeError:  # the reader, such as `head`, has all that it wants
        os._exit(0)


if __name__ == "__main__":
    main()
