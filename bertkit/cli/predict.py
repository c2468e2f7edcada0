"""Gives a model text, and prints its answers as JSON Lines, one for each input.

    bertkit predict output/sst-2 "A lovely film." "Two hours that I want back."
    bertkit predict output/squad "Who wrote it? ||| It was written by Ann Lee."
    bertkit predict output/ner --input_file=news.txt
    echo '{"text": "It rains.", "text_pair": "It is wet."}' | bertkit predict output/rte

Inputs are the arguments after the model, else the lines of --input_file, else those of standard
input. Each is text, with ||| between its parts, or a JSON object with the model's input names.
A table has the columns that the model's script reads.
"""

import dataclasses
import functools
import itertools
import json
import logging
import os
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import bertkit

from ..errors import UsageError
from ..options import TextOptions, option
from ..options.shared import TextColumnsOptions
from ..reporting import set_level
from . import command

LINES_AT_ONCE = 512


@dataclasses.dataclass
class Options(TextOptions, TextColumnsOptions):
    arguments: Sequence[str] = ()
    input_file: str | None = option(None, "A file with one input a line, or a table.")
    batch_size: int = option(32, "Inputs computed at a time.", least=1)
    embed: bool = option(False, "Give a pre-trained model's vectors, and do not fill [MASK].")
    version_2_with_negative: bool | None = option(
        None, "Let a SQuAD model give no answer. Default: as it was saved."
    )
    next_sentence: bool = option(
        False, "Give a pre-trained model's probability that B follows A, for each A ||| B."
    )
    encode: bool = option(
        False, "Give only each text's one vector, as an embedding model makes it."
    )
    prompt_name: str | None = option(None, "The prompt for --encode, such as query.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.arguments:
            raise UsageError("Name the model: bertkit predict FOLDER_OR_NAME [TEXT …].")
        if (
            len(
                calls := [
                    f"--{n}" for n in ("embed", "next_sentence", "encode") if getattr(self, n)
                ]
            )
            > 1
        ):
            raise UsageError(f"Give {calls[0]} or {calls[1]}, not both.")
        if self.prompt_name and not self.encode:
            raise UsageError("--prompt_name is for --encode. Add that.")
        if self.arguments[1:] and self.input_file:
            raise UsageError("Give texts or --input_file, not both.")


def run(options: Options) -> None:
    from ..data.io import files
    from ..interface.predictor import BadInput

    source, *texts = options.arguments
    given = options.given & TextColumnsOptions.about().keys()
    if given and not options.input_file:
        raise UsageError(f"--{min(given)} is for a table. Name one as --input_file.")
    lines: Iterable[str] = texts
    if options.input_file:
        if not files.glob(options.input_file):  # which may be a folder, or shards
            files.require_file(options.input_file)
        lines = files.read_lines(options.input_file, options.encoding)
    elif not texts:
        lines = files.decode_lines(sys.stdin.buffer, "standard input", options.encoding)
    origin = "the arguments" if texts else options.input_file or "standard input"
    settings = options.values(options.given & {"version_2_with_negative"})
    predictor = bertkit.load(source, batch_size=options.batch_size, **settings)
    predict = getattr(predictor, "embed", None) if options.embed else predictor
    if predict is None:
        raise UsageError(
            f"--embed is for pre-trained models, and {source} is fine-tuned. Use extract_features."
        )
    inputs_named = predictor.inputs
    if options.encode:
        predict = functools.partial(_encode, predictor, options.prompt_name)
    if options.next_sentence:
        predict, inputs_named = functools.partial(_follow, predictor), ("text", "text_pair")

    rows: Iterator[tuple[str, dict[str, Any]]] = (
        (f"{origin}, line {number}", _parse(line, predictor, inputs_named, origin, number))
        for number, line in enumerate(lines, 1)
    )
    if is_table := bool(options.input_file and (given or _is_table(options, predictor))):
        set_level(logging.WARNING)  # standard output is for the answers
        rows = predictor.read(origin, options)
    typed = not texts and not options.input_file and sys.stdin.isatty()
    while chunk := list(itertools.islice(rows, 1 if typed else LINES_AT_ONCE)):
        for names, group in itertools.groupby(chunk, lambda row: list(row[1])):
            places, inputs = zip(*group, strict=True)
            try:
                results = predict(**{name: [row[name] for row in inputs] for name in names})
            except BadInput as error:
                raise UsageError(f"{places[error.row or 0]}, {error.name}: {error.cause}") from None
            except UsageError as error:
                has_bars = not (is_table or options.next_sentence or options.encode)
                hint = _hint(predictor, len(names)) if has_bars else ""
                raise UsageError(f"{places[0]}: {error}{hint}") from None
            _print(results)


def _is_table(options: Any, predictor: Any) -> bool:
    """JSON Lines with the names of the model's inputs are not read as one, but streamed."""
    from ..data.io import files
    from ..data.readers import loose_texts, tables

    path = options.input_file
    if files.gfile.isdir(path) or (tables.is_table(path) and not tables.is_json(path)):
        return True
    top = [*itertools.islice(filter(str.strip, files.read_lines(path, options.encoding)), 30)]
    if not top or not tables.is_json(path):
        return bool(top) and loose_texts.are_fasttexts(top)
    if not re.fullmatch(r"\s*\{.*\}\s*", top[0]):
        return True
    return not predictor.joined(files.parse_json(top[0], path)).keys() >= {
        *predictor.inputs[: predictor.needed]
    }


def _encode(predictor: Any, prompt_name: str | None, **inputs: list[str]) -> list[Any]:
    if not hasattr(predictor, "encode"):
        raise UsageError("--encode is for an embedding model, or a pre-trained one.")
    return [{"vector": vector} for vector in predictor.encode(inputs["text"], prompt_name)]


def _follow(predictor: Any, text: list[str], text_pair: list[str] | None = None) -> list[Any]:
    if not hasattr(predictor, "follows"):
        raise UsageError("--next_sentence is for a pre-trained model that has its heads.")
    if text_pair is None:
        raise UsageError("--next_sentence takes two texts. Put ||| between them.")
    return [{"probability": value} for value in predictor.follows(text, text_pair)]


def _hint(predictor: Any, parts: int) -> str:
    """About |||, if the number of parts is what is wrong."""
    served = [f for name, f in predictor.signatures.items() if name in ("serving_default", "pair")]
    counts = {len(function.structured_input_signature[1]) for function in served}
    if "endings" in predictor.inputs:
        return " Put ||| after the context, and between the endings."
    if parts < min(counts):
        return " Put ||| between the parts."
    if parts > max(counts):
        return ' Leave out |||, or give a text that holds it as {"text": …}.'
    return ""


def _parse(
    line: str, predictor: Any, names: Sequence[str], origin: str, number: int
) -> dict[str, Any]:
    from ..data.io import files

    if re.match(r'\s*\{\s*"', line):
        fields = predictor.joined(files.parse_json(line, origin, number))
        if names[0] not in fields:
            raise UsageError(
                f"{origin}, line {number}: it has no {names[0]!r}. This model takes "
                f"{' and '.join(names)}."
            )
        return {name: fields[name] for name in names if name in fields}
    if names[-1] == "endings":
        context, *endings = map(str.strip, line.split("|||"))
        return {"context": context, "endings": endings}
    parts = line.split("|||", len(names) - 1)
    return dict(zip(names, map(str.strip, parts) if parts[1:] else parts, strict=False))


def _print(results: list[Any]) -> None:
    def plain(value: Any) -> Any:
        return vars(value) if dataclasses.is_dataclass(value) else value.tolist()

    try:
        for result in results:
            print(json.dumps(result, default=plain, ensure_ascii=False))
        sys.stdout.flush()
    except BrokenPipeError:  # the reader, such as `head`, has all that it wants
        os._exit(0)


def main(argv: Sequence[str] | None = None) -> None:
    command.main(Options, run, argv)
