"""Copies a model with only the tokens that a corpus uses, and the single characters.

    bertkit shrink sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2 \\
        --input_file=articles --language=vi --output_dir=minilm-vi

The copy gives the same results on that corpus. Other text is split into shorter pieces, and the
command says by how much. It is an ordinary checkpoint, to train, export or open in Transformers.
"""

import dataclasses
from collections.abc import Sequence

from ..errors import UsageError
from ..options import CorpusOptions, option
from . import command


@dataclasses.dataclass
class Options(CorpusOptions):
    arguments: Sequence[str] = ()
    input_file: str = option(
        None, "The text: files, folders or patterns, with commas between.", required=True
    )
    output_dir: str = option(None, "The folder to write. It must be new or empty.", required=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        if len(self.arguments) != 1:
            raise UsageError(
                "Name one model: bertkit shrink MODEL --input_file=TEXT --output_dir=DIR."
            )


def run(options: Options) -> None:
    from ..data.readers import corpus
    from ..export import shrinking
    from ..tasks.pretraining import corpora

    documents = corpus.read_sources(corpora.find(options))
    shrinking.shrink(options.arguments[0], documents, options.output_dir)


def main(argv: Sequence[str] | None = None) -> None:
    command.main(Options, run, argv)
