"""Exports a model to ONNX or LiteRT, together with its config and its tokenizer.

    bertkit export output/sst-2 --format=onnx --output_dir=sst-2-onnx
    bertkit export output/sst-2 --format=litert --output_dir=sst-2-phone --int8 --eval_file=dev.tsv

The model is an output folder, a checkpoint or a Hugging Face name. The export is written only if
its outputs match the model's. With --eval_file, its size, speed and scores are printed.
"""

from collections.abc import Sequence

from ..export.options import ExportOptions as Options
from . import command


def run(options: Options) -> None:
    from ..data.io import files
    from ..export.exporter import Exporter

    if options.eval_file and not files.glob(options.eval_file):  # it may be a folder, or shards
        files.require_file(options.eval_file)
    Exporter(options, options.arguments[0]).run()


def main(argv: Sequence[str] | None = None) -> None:
    command.main(Options, run, argv)
