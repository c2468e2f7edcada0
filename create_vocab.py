"""Learns a WordPiece vocabulary from a corpus (§3). By default it keeps case and accents.

    python create_vocab.py --input_file=corpus.txt --output_file=vocab/vocab.txt --vocab_size=30000

The casing is saved in tokenizer_config.json beside the vocabulary, where the other scripts read it.

    python create_vocab.py --input_file=docs/ --init_checkpoint=google-bert/bert-base-uncased \\
        --output_file=words.txt

With a model, the script instead lists the words that the model's vocabulary splits into the most
pieces. Pass that list to --add_tokens.
"""

import dataclasses
import itertools
from collections.abc import Iterable, Sequence

from bertkit import flags
from bertkit.flags import UsageError, flag, log, option, report_fit

CASING = ("do_lower_case", "strip_accents", "keep_underscores")


@dataclasses.dataclass
class Options(flags.CorpusOptions, flags.VocabularyOptions):
    input_file: str = option(
        None, "The corpus: files, folders or glob patterns, separated by commas.", required=True
    )
    output_file: str = option(
        "output/vocab/vocab.txt", "The vocabulary file to write, one token per line.", required=True
    )
    vocab_size: int = 30000
    do_lower_case: bool = option(False, "Lower-case the text.")
    strip_accents: bool = False
    keep_underscores: bool = False
    init_checkpoint: str | None = option(
        None, "Propose words to add to this model's vocabulary, instead of learning a new one."
    )
    num_words: int = option(500, "The maximum number of words to propose.", least=1)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.init_checkpoint:
            for name in ("vocab_size", *CASING):
                if self.is_given(name):
                    raise UsageError(
                        f"{flag(name)} is for a new vocabulary, but {flag('init_checkpoint')} "
                        f"proposes words for an existing one. Remove {flag(name)}, and set the "
                        f"number of words with {flag('num_words')}."
                    )
        elif self.is_given("num_words"):
            raise UsageError(
                f"{flag('num_words')} needs a model to propose words for. Add "
                f"{flag('init_checkpoint')}."
            )


def run(options: Options) -> None:
    from bertkit.data.io import files
    from bertkit.data.readers import corpus, corpus_checks
    from bertkit.data.tokenization.vocabulary import require_replaceable
    from bertkit.tasks.pretraining import corpora

    sources = corpora.find(options, options.input_file)
    if options.init_checkpoint:
        options = options.filled({"output_file": "output/vocab/words.txt"})
    files.require_writable(
        options.output_file, [str(p) for source in sources for p in source.paths]
    )
    if not options.init_checkpoint:
        require_replaceable(options.output_file)
    elif not files.is_empty(options.output_file):  # the user may have edited an earlier list
        raise UsageError(
            f"{options.output_file} is there already. Choose another {flag('output_file')}."
        )
    first, documents = corpus_checks.peek(corpus.read_sources(sources))
    corpora.require_no_markup(first, sources[0])
    sentences = itertools.chain.from_iterable(documents)
    if options.init_checkpoint:
        propose(options, sentences)
    else:
        learn(options, sentences, sample=[sentence for document in first for sentence in document])


def propose(options: Options, sentences: Iterable[str]) -> None:
    from bertkit.data import Vocabulary
    from bertkit.data.io import files
    from bertkit.data.tokenization.vocabulary_extension import LEAST_USES, worst_split
    from bertkit.storage import staging

    checkpoint = staging.open_pretrained(options.init_checkpoint or "")
    if not (vocabulary := Vocabulary.find(checkpoint.folder)):
        raise UsageError(f"{checkpoint} has no vocab.txt or tokenizer.json. Add its vocabulary.")
    words, tokens = worst_split(vocabulary, sentences)
    if not (words := words[: options.num_words]):
        raise UsageError(
            f"{checkpoint} splits no word that occurs {LEAST_USES} times or more in this text, so "
            "there are no words to add. Use its vocabulary as it is."
        )
    files.write_text(options.output_file, "".join(f"{word.text}\n" for word in words))
    saved = sum(word.uses * (len(word.pieces) - 1) for word in words)
    log.info(
        f"Wrote {len(words):,} words to {options.output_file}. Passing them to "
        f"{flag('add_tokens')} makes this text {saved / tokens:.1%} shorter. The first are:"
    )
    for word in words[:10]:
        log.info(f"  {word.text:24} {word.uses:>9,} times, as {' '.join(word.pieces)}")


def learn(options: Options, sentences: Iterable[str], sample: list[str]) -> None:
    from bertkit.data import Tokenizer
    from bertkit.data.tokenization.tokenizer import count_pieces, share_losing_accents
    from bertkit.data.tokenization.vocabulary_learning import learn_vocabulary

    vocabulary = learn_vocabulary(sentences, options.vocab_size, **options.values(CASING))
    vocabulary.write(options.output_file)

    log.info(f"Wrote {len(vocabulary):,} tokens ({vocabulary.casing}) to {options.output_file}.")
    if len(vocabulary) < options.vocab_size:
        log.warning(
            f"That is fewer than {options.vocab_size:,}, because every word of the corpus is "
            "already a single token. A larger vocabulary needs more text."
        )
    ids = Tokenizer(vocabulary)(sample).ids.values.numpy()
    report_fit("On the start of the corpus", count_pieces(vocabulary, ids), is_new=True)
    if (share := share_losing_accents(vocabulary, sample)) > 0.05:
        log.warning(
            f"{share:.0%} of these words lose accents. Remove {flag('strip_accents')} to keep them."
        )


def main(argv: Sequence[str] | None = None) -> None:
    flags.main(Options, run, argv)


if __name__ == "__main__":
    main()
