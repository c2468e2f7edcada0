"""Copies a model with only the tokens that a corpus uses, and the single characters.

    bertkit shrink sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2 \\
        --input_file=articles --language=vi --output_dir=minilm-vi

The copy gives the same results on that corpus. Other text is split into shorter pieces, so the
command compares the answers on held-out text, and writes nothing if too many of them change. The
copy is an ordinary checkpoint, to train, export or open in Transformers.
"""

import dataclasses
from collections.abc import Sequence
from typing import Any

from ..errors import UsageError
from ..options import CorpusOptions, option
from . import command
from .trial_options import FOR_A_FILE, TrialOptions


@dataclasses.dataclass
class Options(CorpusOptions, TrialOptions):
    arguments: Sequence[str] = ()
    input_file: str = option(
        None, "The text: files, folders or patterns, with commas between.", required=True
    )
    output_dir: str = option(None, "The folder to write. It must be new or empty.", required=True)
    eval_file: str | None = option(
        None,
        "Rows to compare the answers on, as for the model's script. Labels are optional. Default: "
        "held-out sentences of --input_file.",
    )
    max_eval_rows: int = option(2000, "The most rows to compare the answers on.", least=1)

    def __post_init__(self) -> None:
        super().__post_init__()
        if len(self.arguments) != 1:
            raise UsageError(
                "Name one model: bertkit shrink MODEL --input_file=TEXT --output_dir=DIR."
            )
        if (unused := self.given & FOR_A_FILE) and not self.eval_file:
            raise UsageError(f"--{min(unused)} is for --eval_file. Add that, or leave it out.")
        if self.eval_file and not self.min_agreement:
            raise UsageError("--min_agreement=0 compares no answers. Leave out --eval_file.")

    def form(self) -> dict[str, Any]:
        """The corpus's, for which --columns is not meant."""
        return {name: value for name, value in super().form().items() if name != "columns"}


def run(options: Options) -> None:
    from ..data.readers import corpus
    from ..export import shrinking
    from ..tasks.pretraining import corpora

    documents = corpus.read_sources(corpora.find(options))
    shrinking.shrink(options.arguments[0], documents, options)


def main(argv: Sequence[str] | None = None) -> None:
    command.main(Options, run, argv)
