"""Runs a predictor from a command line: one input per line, and one line of JSON per result."""

import dataclasses
import io
import itertools
import json
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from .columns import Table
from .errors import BadInput, UsageError
from .predictor import Predictor, Row

LINES_AT_ONCE = 512


def is_json(line: str) -> bool:
    return bool(re.match(r'\s*\{\s*"', line))


def parse(
    line: str,
    predictor: Predictor[Any],
    names: Sequence[str],
    place: str,
    parse_json: Callable[[str], Any],
) -> Row:
    """Returns the inputs in a line, which is a JSON object or text with ||| between its parts."""
    if is_json(line):
        fields = parse_json(line)
        try:
            table = Table.of_rows([fields], "it")
            if names == predictor.inputs:
                return {name: cell for name, (cell,) in predictor.inputs_in(table).items()}
            return {name: table.cells(name)[0] for name in names}
        except UsageError as error:
            raise UsageError(f"{place}: {error}") from None
    if names[-1] == "endings":
        context, *endings = map(str.strip, line.split("|||"))
        return {"context": context, "endings": endings}
    parts = line.split("|||", len(names) - 1)
    if len(parts) > 1:
        parts = [part.strip() for part in parts]
    return dict(zip(names, parts, strict=False))


def read(predictor: Predictor[Any], texts: Sequence[str]) -> Iterator[tuple[str, Row]]:
    """Yields the location and the inputs of each text, or else of each line of standard input."""
    origin = "the arguments" if texts else "standard input"
    lines = texts or io.TextIOWrapper(sys.stdin.buffer, "utf-8-sig", "surrogateescape")
    for number, line in enumerate(lines, 1):
        place = f"{origin}, line {number}"
        try:
            line.encode()
            yield place, parse(line.rstrip("\n"), predictor, predictor.inputs, place, json.loads)
        except UnicodeError:
            raise UsageError(f"{place}: this is not UTF-8. Save the input as UTF-8.") from None
        except (json.JSONDecodeError, RecursionError):
            raise UsageError(f"{place}: this is not valid JSON. Correct it.") from None


def answers(
    predict: Callable[..., list[Any]],
    rows: Iterable[tuple[str, Row]],
    size: int,
    hint: Callable[[int], str],
) -> Iterator[str]:
    """Yields the JSON Lines to print, for `size` rows at a time. A row is (location, inputs)."""
    rows = iter(rows)
    while chunk := list(itertools.islice(rows, size)):
        for names, group in itertools.groupby(chunk, lambda row: list(row[1])):
            places, inputs = zip(*group, strict=True)
            try:
                results = predict(**{name: [row[name] for row in inputs] for name in names})
            except BadInput as error:
                raise UsageError(f"{places[error.row or 0]}, {error.name}: {error.cause}") from None
            except UsageError as error:
                raise UsageError(f"{places[0]}: {error}{hint(len(names))}") from None
            yield "\n".join(map(as_json, results))


def _plain(value: Any) -> Any:
    if dataclasses.is_dataclass(value):
        return vars(value)
    return value.tolist() if hasattr(value, "tolist") else str(value)


as_json = json.JSONEncoder(default=_plain, ensure_ascii=False).encode


def separator_hint(predictor: Predictor[Any], parts: int) -> str:
    """Returns advice on |||, to add to an error if the line has the wrong number of parts."""
    counts = {
        len(signature.ranks)
        for name, signature in predictor.served.items()
        if name in ("serving_default", "pair")
    }
    if "endings" in predictor.inputs:
        return " Put ||| after the context, and between the endings."
    if parts < min(counts):
        return " Put ||| between the parts."
    if parts > max(counts):
        return ' Leave out |||, or pass a text that contains it as {"text": …}.'
    return ""
