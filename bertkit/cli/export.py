"""Writes a model as a file for ONNX Runtime or LiteRT, beside its config and its tokenizer.

    bertkit export output/sst-2 --format=onnx --output_dir=sst-2-onnx
    bertkit export output/sst-2 --format=litert --output_dir=sst-2-phone --int8 --eval_file=dev.tsv

The model is an output folder, a checkpoint or a Hugging Face name. The file is checked against it
before it is put in place. With --eval_file, its size, speed and scores are printed.
"""

import dataclasses
from collections.abc import Sequence
from typing import Any

from ..errors import UsageError
from ..options import TextOptions, option
from . import command
from .trial_options import FOR_A_FILE, TrialOptions

ALSO_FOR_A_FILE = {"header_line", "quotes", "max_eval_rows", "batch_size", "encoding"}


@dataclasses.dataclass
class Options(TextOptions, TrialOptions):
    arguments: Sequence[str] = ()
    format: str = option(
        None, "The runtime to write for.", choices=("onnx", "litert"), required=True
    )
    output_dir: str = option(None, "The folder to write.", required=True)
    max_seq_length: int | None = option(
        None,
        "The most tokens in a row, and in LiteRT the only length. Default: the model's own.",
        least=5,
    )
    int8: bool = option(
        False,
        "Store the weights in 8 bits. It needs --eval_file. Layers are "
        "left in float until --min_agreement is reached.",
    )
    batch_size: int = option(32, "Rows of --eval_file computed at a time.", least=1)
    version_2_with_negative: bool | None = option(
        None, "Let a SQuAD model give no answer. Default: as it was saved."
    )

    def __post_init__(self) -> None:
        self.format = self.format and self.format.lower().replace("tflite", "litert")
        super().__post_init__()
        if len(self.arguments) != 1:
            raise UsageError("Name one model: bertkit export MODEL --format=onnx --output_dir=DIR.")
        if self.int8 and not self.eval_file:
            raise UsageError(
                "--int8 changes some answers, so it must be tried on texts like yours. Give "
                "--eval_file; it needs no labels."
            )
        if "min_agreement" in self.given and not self.int8:
            raise UsageError("--min_agreement is for --int8. Add that, or leave it out.")
        if (unused := self.given & (FOR_A_FILE | ALSO_FOR_A_FILE)) and not self.eval_file:
            raise UsageError(f"--{min(unused)} is for --eval_file. Add that, or leave it out.")

    def settings(self) -> dict[str, Any]:
        """Those that replace the model's own."""
        values = self.values(["max_seq_length", "version_2_with_negative"])
        return {name: value for name, value in values.items() if value is not None}


def run(options: Options) -> None:
    from ..data.io import files
    from ..export.exporter import Exporter

    if options.eval_file and not files.glob(options.eval_file):  # which may be a folder, or shards
        files.require_file(options.eval_file)
    Exporter(options, options.arguments[0]).run()


def main(argv: Sequence[str] | None = None) -> None:
    command.main(Options, run, argv)
