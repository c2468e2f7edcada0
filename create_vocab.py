"""Learns a WordPiece vocabulary from a corpus (§3). It keeps case and accents unless told not to.

    python create_vocab.py --input_file=corpus.txt --output_file=vocab/vocab.txt --vocab_size=30000

The casing is written to tokenizer_config.json beside it, where the other scripts find it.
"""

import dataclasses
import itertools
from collections.abc import Sequence

from bertkit import flags
from bertkit.flags import log, option, report_fit


@dataclasses.dataclass
class Options(flags.CorpusOptions):
    input_file: str = option(
        None, "The text: files, folders or patterns, with commas between.", required=True
    )
    output_file: str = option(
        "output/vocab/vocab.txt", "The vocabulary to write, one token a line.", required=True
    )
    vocab_size: int = option(30000, "Tokens in the vocabulary.", least=6)
    do_lower_case: bool = option(False, "Lower-case the text.")
    strip_accents: bool = option(False, "Strip accents. Google's uncased models do both.")
    keep_underscores: bool = option(
        False, "Do not split words at underscores, for word-segmented text: con_chó của tôi."
    )


def run(options: Options) -> None:
    from bertkit.data import Tokenizer
    from bertkit.data.io import files
    from bertkit.data.readers import corpus, corpus_checks
    from bertkit.data.tokenization.tokenizer import count_pieces, share_losing_accents
    from bertkit.data.tokenization.vocabulary import require_replaceable
    from bertkit.data.tokenization.vocabulary_learning import learn_vocabulary

    paths = files.find_files(options.input_file, text_only=True)
    files.require_writable(options.output_file, inputs=paths)
    require_replaceable(options.output_file)
    first, documents = corpus_checks.peek(
        corpus.read_documents(paths, options.encoding, corpus.Form(**options.form()))
    )
    for doubt in corpus_checks.markup_doubts(first, options.input_format):
        log.warning(doubt)

    casing = options.values(["do_lower_case", "strip_accents", "keep_underscores"])
    vocabulary = learn_vocabulary(
        itertools.chain.from_iterable(documents), options.vocab_size, **casing
    )
    vocabulary.write(options.output_file)

    log.info(f"Wrote {len(vocabulary):,} tokens ({vocabulary.casing}) to {options.output_file}.")
    if len(vocabulary) < options.vocab_size:
        log.warning(
            f"That is fewer than {options.vocab_size:,}, because it already spells every word of "
            "the corpus as one piece. A larger vocabulary needs more text."
        )
    sample = [sentence for document in first for sentence in document]
    ids = Tokenizer(vocabulary)(sample).ids.values.numpy()
    report_fit("On the start of the corpus", count_pieces(vocabulary, ids), is_new=True)
    if (share := share_losing_accents(vocabulary, sample)) > 0.05:
        log.warning(
            f"{share:.0%} of these words lose accents. Leave out --strip_accents to keep them."
        )


def main(argv: Sequence[str] | None = None) -> None:
    flags.main(Options, run, argv)


if __name__ == "__main__":
    main()
