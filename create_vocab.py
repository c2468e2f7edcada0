"""Learns a WordPiece vocabulary from a corpus (§3). It keeps case and accents unless told not to.

    python create_vocab.py --input_file=corpus.txt --output_file=vocab/vocab.txt --vocab_size=30000

The casing is written to tokenizer_config.json beside it, where the other scripts find it.
"""

import dataclasses
from collections.abc import Sequence

from bertkit import flags
from bertkit.flags import option

SAMPLE_SENTENCES = 50_000  # on which the result is measured


@dataclasses.dataclass
class Options(flags.TextOptions):
    input_file: str = option(
        None, "The text: files, folders or patterns, with commas between.", required=True
    )
    output_file: str = option(None, "The vocabulary to write, one token a line.", required=True)
    vocab_size: int = option(30000, "Tokens in the vocabulary.", least=6)
    do_lower_case: bool = option(False, "Lower-case the text.")
    strip_accents: bool = option(False, "Strip accents. Google's uncased models do both.")


def run(options: Options) -> None:
    import itertools
    from collections.abc import Iterator

    from bertkit.console import log, report_fit
    from bertkit.data import Tokenizer, corpus, files
    from bertkit.data.tokenizer import count_pieces
    from bertkit.data.vocabulary_learning import learn_vocabulary

    paths = files.find_files(options.input_file)
    files.require_writable(options.output_file, inputs=paths)

    def sentences() -> Iterator[str]:
        return itertools.chain.from_iterable(corpus.read_documents(paths, options.encoding))

    vocabulary = learn_vocabulary(
        sentences(), options.vocab_size, options.do_lower_case, options.strip_accents
    )
    vocabulary.write(options.output_file)

    log.info(f"Wrote {len(vocabulary):,} tokens ({vocabulary.casing}) to {options.output_file}.")
    if len(vocabulary) < options.vocab_size:
        log.warning(
            f"That is fewer than {options.vocab_size:,}, because it already spells every word of "
            "the corpus as one piece. A larger vocabulary needs more text."
        )
    sample = Tokenizer(vocabulary)(list(itertools.islice(sentences(), SAMPLE_SENTENCES))).ids
    report_fit("On the start of the corpus", count_pieces(vocabulary, sample.values.numpy()))


def main(argv: Sequence[str] | None = None) -> None:
    flags.main(Options, run, argv)


if __name__ == "__main__":
    main()
