"""A predictor on a command line: an input on each line, and a line of JSON for each result."""

import dataclasses
import itertools
import json
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from .columns import Table
from .errors import BadInput, UsageError
from .predictor import Predictor, Row

LINES_AT_ONCE = 512


def parse(
    line: str,
    predictor: Predictor[Any],
    names: Sequence[str],
    place: str,
    parse_json: Callable[[str], Any],
) -> Row:
    """It is text, with ||| between its parts, or a JSON object with those names."""
    if re.match(r'\s*\{\s*"', line):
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
    return dict(zip(names, map(str.strip, parts) if parts[1:] else parts, strict=False))


def parse_all(
    predictor: Predictor[Any], texts: Iterable[str], origin: str
) -> Iterator[tuple[str, Row]]:
    """Each line's place and inputs. Bytes that are not UTF-8 must have been kept as surrogates."""
    for number, line in enumerate(texts, 1):
        place = f"{origin}, line {number}"
        try:
            line.encode()
            yield place, parse(line.rstrip("\n"), predictor, predictor.inputs, place, json.loads)
        except UnicodeError:
            raise UsageError(f"{place}: this is not UTF-8. Save it as that.") from None
        except (json.JSONDecodeError, RecursionError):
            raise UsageError(f"{place}: this is not valid JSON. Correct it.") from None


def answers(
    predict: Callable[..., list[Any]],
    rows: Iterable[tuple[str, Row]],
    size: int,
    hint: Callable[[int], str],
) -> Iterator[str]:
    """The lines to print, for `size` rows at a time. Each row comes with its place."""

    def plain(value: Any) -> Any:
        return vars(value) if dataclasses.is_dataclass(value) else value.tolist()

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
            yield "\n".join(json.dumps(own, default=plain, ensure_ascii=False) for own in results)


def hint_of_bars(predictor: Predictor[Any], parts: int) -> str:
    """About |||, if the number of parts is what is wrong."""
    served = (own for name, own in predictor.served.items() if name in ("serving_default", "pair"))
    counts = {len(own.ranks) for own in served}
    if "endings" in predictor.inputs:
        return " Put ||| after the context, and between the endings."
    if parts < min(counts):
        return " Put ||| between the parts."
    if parts > max(counts):
        return ' Leave out |||, or give a text that holds it as {"text": …}.'
    return ""
