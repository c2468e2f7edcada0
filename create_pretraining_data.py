"""Turns text into examples for masked LM and next-sentence prediction (§3.1, A.2).

    python create_pretraining_data.py --input_file=corpus.txt --vocab_file=vocab/vocab.txt \\
        --output_file=records/train.tfrecord --holdout_fraction=0.1

The input can be text with one sentence per line and a blank line between documents, prose with one
document per file, JSON Lines, a table, or Parquet. The records are in Google's format, and the same
seed gives the same bytes. If the job is interrupted, rerun the command to continue.
"""

import dataclasses
from collections.abc import Sequence
from typing import Any

from bertkit import flags
from bertkit.flags import UsageError, flag, log, option, report_fit


@dataclasses.dataclass
class Options(flags.ExampleOptions):
    input_file: str = option(
        None, "The corpus: files, folders or glob patterns, separated by commas.", required=True
    )
    output_file: str = option(
        None,
        "The TFRecord file to write. With several comma-separated names, the records are "
        "distributed among them.",
        required=True,
    )
    vocab_file: str | None = option(None, "The vocab.txt of the model to train.")
    do_lower_case: bool | None = option(None, "Lower-case the text. Default: match the vocabulary.")
    max_seq_length: int = option(
        128,
        "The maximum number of tokens per example, including [CLS] and [SEP].",
        least=5,
        most=2**16,
    )
    max_predictions_per_seq: int = option(
        20, "The maximum number of masked tokens per example.", least=1
    )
    masked_lm_prob: float = 0.15
    do_whole_word_mask: bool = False
    short_seq_prob: float = 0.1
    dupe_factor: int = 10
    seed: int = option(
        12345,
        "The random seed for sentence pairs, masks and record order.",
        least=0,
        alias="random_seed",
    )
    holdout_fraction: float = option(
        0.0,
        "The fraction of documents to hold out. They are written to *.holdout.*, for --eval_file.",
        least=0,
        below=1,
    )
    num_workers: int | None = None
    beam_options: str | None = option(
        None, 'Run on Apache Beam with these pipeline options, such as "--runner=…".'
    )
    init_checkpoint: str | None = option(
        None,
        "The model that the records are for. Its vocabulary is used instead of --vocab_file.",
    )
    add_tokens: str | None = option(None, "A file of words to add to the vocabulary, one per line.")
    mask_rate: float = 0.8
    keep_rate: float = 0.1
    random_rate: float = 0.1

    def __post_init__(self) -> None:
        super().__post_init__()
        if bool(self.vocab_file) == bool(self.init_checkpoint):
            raise UsageError(
                f"{flag('vocab_file')} is required, or else {flag('init_checkpoint')}, but not "
                "both. The records need the vocabulary of the model to train."
            )
        if self.vocab_file:  # with a checkpoint, `run` checks this once next_sentence is known
            self.require_packable()
        changed = self.changed((*flags.MASKING, "max_predictions_per_seq"))
        if self.dynamic_masking and changed:
            raise UsageError(
                f"With {flag('dynamic_masking')} the records have no masks. Give "
                f"{flag(changed[0])} to run_pretraining.py, which draws the masks."
            )


def run(options: Options) -> None:
    from bertkit.cli import workers
    from bertkit.data.io import files
    from bertkit.data.pretraining import holding_out, record_making
    from bertkit.data.pretraining.record_opening import describe_first
    from bertkit.data.pretraining.shards import Recipe
    from bertkit.data.readers import corpus
    from bertkit.storage import staging
    from bertkit.tasks.pretraining import corpora

    sources, names = (
        corpora.find(options, options.input_file),
        files.split_names(options.input_file),
    )
    if weights := options.weights(len(names)):
        corpora.require_own_files(names, (source.name for source in sources))
    inputs = [str(path) for source in sources for path in source.paths]
    inputs += filter(None, [options.vocab_file, options.add_tokens])
    record_making.require_replaceable(options.output_file, options.holdout_fraction > 0, inputs)
    checkpoint = None
    if options.init_checkpoint:
        checkpoint = staging.open_pretrained(options.init_checkpoint)
    options = resolve(options, checkpoint)
    if not options.dynamic_masking:
        corpora.warn_of_few_predictions(
            options, options.max_seq_length, options.max_predictions_per_seq
        )
    recipe = Recipe.of(choose_vocabulary(options, checkpoint), options)

    mapper = (
        workers.on_beam(options.beam_options, record_making.work_folder(options.output_file))
        if options.beam_options
        else workers.on_cores(options.num_workers)
    )
    groups = [[source] for source in sources] if weights else [sources]
    seen, fraction = holding_out.Seen(), options.holdout_fraction
    with corpora.without_repeats(options, groups, recipe) as repeat_filters:
        sided = []
        for group, repeat_filter in zip(groups, repeat_filters, strict=True):
            text = corpora.checked(corpus.read_sources(group, repeat_filter), group[0], recipe)
            sided.append(holding_out.sides(text, group, fraction, recipe.seed, seen))
        written, passes = record_making.write_records(
            sided, options.output_file, recipe, fraction > 0, mapper, weights
        )

    report_fit(f"The text ({recipe.vocabulary.casing})", written[options.output_file])
    corpora.report_copies(seen)
    for name, counts in written.items():
        log.info(corpora.summary(name, counts, recipe.left_to_right))
        if options.next_sentence:
            corpora.warn_of_one_document(name, counts, sources[0])
    if weights:
        corpora.report_passes(names, weights, passes)
    log.info(f"The first record:\n{describe_first(options.output_file.split(',')[0].strip())}")


def resolve(options: Options, checkpoint: Any) -> Options:
    """Fills in the defaults that depend on the checkpoint, if there is one, and on the masking."""
    if checkpoint and not checkpoint.family.has_next_sentence:
        options = options.filled({"next_sentence": False})
        if options.next_sentence:
            raise UsageError(
                f"{checkpoint} has no next-sentence task. Remove {flag('next_sentence')}."
            )
    options.require_packable()
    if options.dynamic_masking:
        return options.filled({"dupe_factor": 1, "trim_pairs": False})
    return options


def choose_vocabulary(options: Options, checkpoint: Any) -> Any:
    """Returns the Vocabulary of the checkpoint or of --vocab_file, with any added tokens."""
    from bertkit.data import Vocabulary
    from bertkit.data.tokenization import vocabulary_extension

    source = options.vocab_file or options.init_checkpoint or ""

    def read(do_lower_case: bool | None) -> Any:
        if checkpoint:
            return Vocabulary.find(checkpoint.folder, do_lower_case)
        return Vocabulary.read(source, do_lower_case)

    stored, vocabulary = read(None), read(options.do_lower_case)
    if not stored:
        raise UsageError(
            f"{source} has no vocab.txt or tokenizer.json. Pass one with {flag('vocab_file')}."
        )
    if vocabulary.do_lower_case != stored.do_lower_case:
        log.warning(
            f"{source} is {stored.casing}, but {flag('do_lower_case')} makes the text "
            f"{vocabulary.casing}."
        )
    if options.add_tokens:
        return vocabulary_extension.add_tokens(vocabulary, options.add_tokens, options.encoding)
    return vocabulary


def main(argv: Sequence[str] | None = None) -> None:
    flags.main(Options, run, argv)


if __name__ == "__main__":
    main()
