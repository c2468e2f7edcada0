"""The options of `bertkit export` and `bertkit shrink`. This module must not import TensorFlow."""

import dataclasses
from collections.abc import Collection, Sequence
from typing import Any

from ..errors import UsageError, flag
from ..options import CorpusOptions, FileOptions, option

# These flags describe --eval_file, and have no effect without it.
EVAL_FILE_FLAGS = {
    "text_column",
    "text_pair_column",
    "label_column",
    "columns",
    "label_names_file",
    "tag_column",
    "offset_units",
}
# So do these in `bertkit export`, which reads no other file.
EXPORT_EVAL_FILE_FLAGS = {"header_line", "quotes", "max_eval_rows", "batch_size", "encoding"}


@dataclasses.dataclass
class TrialOptions(FileOptions):
    """Options for comparing the predictions of a smaller model with those of the original."""

    eval_file: str | None = option(
        None,
        "A file to test the result on, in a format that the training script reads, or with one "
        "text per line. Labels are optional.",
    )
    min_agreement: float = option(
        0.99,
        "The fraction of predictions that must match the original model's. Below it, nothing is "
        "written.",
        least=0,
        most=1,
    )
    max_eval_rows: int = option(
        10_000, "The maximum number of --eval_file rows to use. A larger file is sampled.", least=1
    )

    def _require_eval_file_for(self, names: Collection[str]) -> None:
        if (unused := self.given.intersection(names)) and not self.eval_file:
            raise UsageError(
                f"{flag(min(unused))} is for {flag('eval_file')}. Give that file, or omit the flag."
            )


@dataclasses.dataclass
class ExportOptions(TrialOptions):
    arguments: Sequence[str] = ()
    format: str = option(None, "The export format.", choices=("onnx", "litert"), required=True)
    output_dir: str = option(None, "The folder to write.", required=True)
    max_seq_length: int | None = option(
        None,
        "The maximum number of tokens in an input. LiteRT pads every input to this length. "
        "Default: the model's saved setting.",
        least=5,
    )
    int8: bool = option(
        False,
        "Quantize the weights to 8 bits. Needs --eval_file. The most sensitive layers are left in "
        "float32 until --min_agreement is reached.",
    )
    batch_size: int = option(32, "The number of --eval_file rows to process at a time.", least=1)
    version_2_with_negative: bool | None = option(
        None, "Question answering only: allow null answers. Default: the model's saved setting."
    )

    def __post_init__(self) -> None:
        self.format = self.format and self.format.lower().replace("tflite", "litert")
        super().__post_init__()
        if len(self.arguments) != 1:
            raise UsageError("Name one model: bertkit export MODEL --format=onnx --output_dir=DIR.")
        if self.int8 and not self.eval_file:
            raise UsageError(
                f"{flag('int8')} changes some predictions, so it must be tested on texts like "
                f"yours. Give {flag('eval_file')}, which needs no labels."
            )
        if "min_agreement" in self.given and not self.int8:
            raise UsageError(
                f"{flag('min_agreement')} is for {flag('int8')}. Give both flags, or neither."
            )
        self._require_eval_file_for(EVAL_FILE_FLAGS | EXPORT_EVAL_FILE_FLAGS)

    def settings(self) -> dict[str, Any]:
        """Returns the settings that override those that the model was saved with."""
        values = self.values(["max_seq_length", "version_2_with_negative"])
        return {name: value for name, value in values.items() if value is not None}


@dataclasses.dataclass
class ShrinkOptions(CorpusOptions, TrialOptions):
    arguments: Sequence[str] = ()
    input_file: str = option(
        None, "The corpus: comma-separated files, folders or glob patterns.", required=True
    )
    output_dir: str = option(None, "The folder to write. It must be new or empty.", required=True)
    eval_file: str | None = option(
        None,
        "A file to compare the predictions on, in a format that the training script reads. Labels "
        "are optional. Default: held-out sentences of --input_file.",
    )
    max_eval_rows: int = option(
        2000, "The maximum number of rows to compare the predictions on.", least=1
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if len(self.arguments) != 1:
            raise UsageError(
                "Name one model: bertkit shrink MODEL --input_file=TEXT --output_dir=DIR."
            )
        self._require_eval_file_for(EVAL_FILE_FLAGS)
        if self.eval_file and not self.min_agreement:
            raise UsageError(
                f"{flag('min_agreement', 0)} skips the comparison. Omit {flag('eval_file')}."
            )

    def form(self) -> dict[str, Any]:
        """Returns the options for reading the corpus. --columns describes only --eval_file."""
        return {name: value for name, value in super().form().items() if name != "columns"}
