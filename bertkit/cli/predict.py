"""Runs a model on text, and prints one line of JSON for each input.

    bertkit predict output/sst-2 "A lovely film." "Two hours that I want back."
    bertkit predict output/squad "Who wrote it? ||| It was written by Ann Lee."
    bertkit predict output/ner --input_file=news.txt
    bertkit predict sst-2-onnx --input_file=reviews.csv --output_file=scored.csv
    echo '{"text": "It rains.", "text_pair": "It is wet."}' | bertkit predict output/rte

The inputs are the arguments after the model, the lines of --input_file, or the lines of standard
input. An input is text, with ||| between its parts, or a JSON object whose keys are the model's
input names. --input_file may also be a table with the columns that the training script reads.

With --output_file, a file of any size is scored row by row, and its other columns are kept. If the
job is interrupted, run it again to continue.
"""

import dataclasses
import functools
import itertools
import logging
import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import bertkit

from ..display.reporting import set_level
from ..errors import UsageError, flag
from ..options import InputOptions, TextColumnsOptions, option
from . import command, console

if TYPE_CHECKING:
    from ..runtime.predictor import Predictor, Row

NOT_FOR_BULK = {"next_sentence", "header_line", "columns"}


@dataclasses.dataclass
class Options(InputOptions):
    arguments: Sequence[str] = ()
    input_file: str | None = option(None, "A file with one input per line, or a table.")
    output_file: str | None = option(
        None,
        "A .csv, .tsv or .jsonl file to write, with the rows of --input_file and their results.",
    )
    batch_size: int = option(32, "The number of inputs to process at a time.", least=1)
    embed: bool = option(
        False, "Pre-trained models only: print token vectors instead of filling [MASK]."
    )
    version_2_with_negative: bool | None = option(
        None, "Question answering only: allow null answers. Default: the model's saved setting."
    )
    next_sentence: bool = option(
        False,
        "Pre-trained models only: for each input A ||| B, print the probability that B follows A.",
    )
    encode: bool = option(False, "Print only one embedding vector for each text.")
    prompt_name: str | None = option(None, "The prompt to use with --encode, such as query.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.arguments:
            raise UsageError("Name the model: bertkit predict FOLDER_OR_NAME [TEXT …].")
        modes = [flag(name) for name in ("embed", "next_sentence", "encode") if getattr(self, name)]
        if len(modes) > 1:
            raise UsageError(f"Give {modes[0]} or {modes[1]}, not both.")
        if self.prompt_name and not self.encode:
            raise UsageError(f"{flag('prompt_name')} needs {flag('encode')}. Add that flag.")
        if self.texts and self.input_file:
            raise UsageError(f"Give texts or {flag('input_file')}, not both.")
        if self.output_file and not self.input_file:
            raise UsageError(f"{flag('output_file')} needs {flag('input_file')}. Add that flag.")
        if self.output_file and (others := self.given & NOT_FOR_BULK):
            raise UsageError(
                f"{flag(min(others))} does not work with {flag('output_file')}. Leave one out."
            )
        if self.table_flags and not self.input_file:
            raise UsageError(
                f"{flag(min(self.table_flags))} is for a table. Name one with {flag('input_file')}."
            )

    @property
    def texts(self) -> Sequence[str]:
        return self.arguments[1:]

    @property
    def table_flags(self) -> frozenset[str]:
        """The flags that were given and that only apply to a table."""
        return self.given.intersection(TextColumnsOptions.about())

    @property
    def needs_tensorflow(self) -> bool:
        """The runtime alone can run an export on arguments or UTF-8 input, and score in bulk."""
        reading = set() if self.output_file else {"input_file", "encoding"}
        if self.given & {*reading, "next_sentence", "version_2_with_negative"}:
            return True
        return not bertkit.runs_without_tensorflow(os.path.expanduser(self.arguments[0]))


def run(options: Options) -> None:
    from ..runtime import bulk, lines

    if options.output_file:
        bulk.require_paths(str(options.input_file), options.output_file)
    elif options.input_file:
        _require_input(options.input_file)
    settings = options.values(options.given & {"version_2_with_negative"})
    predictor = bertkit.load(options.arguments[0], batch_size=options.batch_size, **settings)
    predict = _choose_method(predictor, options)
    if options.output_file:
        names = "text_column", "text_pair_column", "encoding", "quotes"
        method = None if predict is predictor else predict
        reading = options.values(options.given.intersection(names))
        bulk.score_file(predictor, str(options.input_file), options.output_file, method, **reading)
        return

    is_table = bool(options.input_file) and _is_table(options, predictor)
    if is_table:
        rows = _read_table(options, predictor)
    elif options.needs_tensorflow:
        rows = _read_lines(options, predictor)
    else:
        rows = lines.read(predictor, options.texts)

    def hint(parts: int) -> str:
        if is_table or options.next_sentence or options.encode:
            return ""
        return lines.separator_hint(predictor, parts)

    is_interactive = not options.texts and not options.input_file and sys.stdin.isatty()
    for answer in lines.answers(predict, rows, 1 if is_interactive else lines.LINES_AT_ONCE, hint):
        console.show(answer)


def _require_input(path: str) -> None:
    from ..data.io import files

    if not files.glob(path):  # it may be a folder, or a pattern for shards
        files.require_file(path)


def _read_table(options: Options, predictor: "Predictor[Any]") -> Iterator[tuple[str, "Row"]]:
    from ..interface.task import Task, known_tasks

    set_level(logging.WARNING)  # keep standard output for the predictions
    task = known_tasks().get(predictor.about["model"], Task)
    return task.read_inputs(predictor, str(options.input_file), options)


def _read_lines(options: Options, predictor: "Predictor[Any]") -> Iterator[tuple[str, "Row"]]:
    """Yields each line's location and inputs, from any file system and in any encoding."""
    from ..data.io import files
    from ..runtime import lines

    input_lines: Iterable[str]
    if options.texts:
        origin, input_lines = "the arguments", options.texts
    elif path := options.input_file:
        origin, input_lines = path, files.read_lines(path, options.encoding)
    else:
        origin = "standard input"
        input_lines = files.decode_lines(sys.stdin.buffer, origin, options.encoding)
    names = ("text", "text_pair") if options.next_sentence else predictor.inputs
    for number, line in enumerate(input_lines, 1):
        place = f"{origin}, line {number}"
        parse_json = functools.partial(files.parse_json, path=origin, first_line=number)
        yield place, lines.parse(line, predictor, names, place, parse_json)


def _is_table(options: Options, predictor: "Predictor[Any]") -> bool:
    """Whether to read --input_file as a table. JSON Lines with the model's input names stream."""
    from ..data.io import files
    from ..data.readers import loose_texts, tables

    path = str(options.input_file)
    if options.table_flags or files.gfile.isdir(path):
        return True
    is_json = tables.is_json(path)
    if tables.is_table(path) and not is_json:
        return True
    top = [*itertools.islice(filter(str.strip, files.read_lines(path, options.encoding)), 30)]
    if not top:
        return False
    if not is_json:
        return loose_texts.are_fasttexts(top)
    if not re.fullmatch(r"\s*\{.*\}\s*", top[0]):  # one JSON document, not JSON Lines
        return True
    keys = files.parse_json(top[0], path).keys()
    layouts = filter(None, (predictor.inputs[: predictor.needed], predictor.text_columns))
    return not any(keys >= {*names} for names in layouts)


def _choose_method(predictor: "Predictor[Any]", options: Options) -> Callable[..., list[Any]]:
    if options.encode:
        return functools.partial(_encode, predictor, options.prompt_name)
    if options.next_sentence:
        return functools.partial(_next_sentence, predictor)
    if not options.embed:
        return predictor
    if not hasattr(predictor, "embed"):
        raise UsageError(
            f"{flag('embed')} is for pre-trained models, but {options.arguments[0]} is fine-tuned. "
            "Use extract_features."
        )
    return predictor.embed


def _encode(predictor: "Predictor[Any]", prompt_name: str | None, **inputs: list[str]) -> list[Any]:
    if not hasattr(predictor, "encode"):
        raise UsageError(f"{flag('encode')} needs an embedding model or a pre-trained model.")
    return [{"vector": vector} for vector in predictor.encode(inputs["text"], prompt_name)]


def _next_sentence(
    predictor: "Predictor[Any]", text: list[str], text_pair: list[str] | None = None
) -> list[Any]:
    if not hasattr(predictor, "follows"):
        raise UsageError(
            f"{flag('next_sentence')} needs a pre-trained model with a next-sentence head."
        )
    if text_pair is None:
        raise UsageError(f"{flag('next_sentence')} takes two texts. Put ||| between them.")
    return [{"probability": value} for value in predictor.follows(text, text_pair)]


def main(argv: Sequence[str] | None = None) -> None:
    command.main(Options, run, argv)
