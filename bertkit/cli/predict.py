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
import logging
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import bertkit

from ..display.reporting import set_level
from ..errors import UsageError
from ..options import TextOptions, option
from ..options.shared import TextColumnsOptions
from . import command, console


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
    from ..interface.task import Task, known_tasks
    from ..runtime import lines

    source, *texts = options.arguments
    given = options.given & TextColumnsOptions.about().keys()
    if given and not options.input_file:
        raise UsageError(f"--{min(given)} is for a table. Name one as --input_file.")
    given_lines: Iterable[str] = texts
    if options.input_file:
        if not files.glob(options.input_file):  # which may be a folder, or shards
            files.require_file(options.input_file)
        given_lines = files.read_lines(options.input_file, options.encoding)
    elif not texts:
        given_lines = files.decode_lines(sys.stdin.buffer, "standard input", options.encoding)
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

    def parsed(number: int, line: str) -> tuple[str, dict[str, Any]]:
        place, parse_json = (
            f"{origin}, line {number}",
            functools.partial(files.parse_json, path=origin, first_line=number),
        )
        return place, lines.parse(line, predictor, inputs_named, place, parse_json)

    def hint(parts: int) -> str:
        has_bars = not (is_table or options.next_sentence or options.encode)
        return lines.separator_hint(predictor, parts) if has_bars else ""

    rows: Iterator[tuple[str, dict[str, Any]]] = itertools.starmap(
        parsed, enumerate(given_lines, 1)
    )
    if is_table := bool(options.input_file and (given or _is_table(options, predictor))):
        set_level(logging.WARNING)  # standard output is for the answers
        task = known_tasks().get(predictor.about["model"], Task)
        rows = task.read_inputs(predictor, origin, options)
    typed = not texts and not options.input_file and sys.stdin.isatty()
    for answer in lines.answers(predict, rows, 1 if typed else lines.LINES_AT_ONCE, hint):
        console.show(answer)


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
    keys = files.parse_json(top[0], path).keys()
    own_names = filter(None, (predictor.inputs[: predictor.needed], predictor.text_columns))
    return not any(keys >= {*names} for names in own_names)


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


def main(argv: Sequence[str] | None = None) -> None:
    command.main(Options, run, argv)
