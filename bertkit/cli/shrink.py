"""Shrinks a model's vocabulary to the tokens that a corpus uses, plus the single characters.

    bertkit shrink sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2 \\
        --input_file=articles --language=vi --output_dir=minilm-vi

The new model gives the same results on that corpus. It splits other text into shorter pieces, so
the command compares predictions on held-out text, and writes nothing if too many of them change.
The result is an ordinary checkpoint, which you can train, export or open in Transformers.
"""

from collections.abc import Sequence

from ..export.options import ShrinkOptions as Options
from . import command


def run(options: Options) -> None:
    from ..data.readers import corpus
    from ..export import shrinking
    from ..tasks.pretraining import corpora

    documents = corpus.read_sources(corpora.find(options, options.input_file))
    shrinking.shrink(options.arguments[0], documents, options)


def main(argv: Sequence[str] | None = None) -> None:
    command.main(Options, run, argv)
