"""Turns text into examples for masked LM and next-sentence prediction (§3.1, A.2).

    python create_pretraining_data.py --input_file=corpus.txt --vocab_file=vocab/vocab.txt \\
        --output_file=records/train.tfrecord --holdout_fraction=0.1

The text has one sentence a line, and a blank line between documents; or it is prose, a document a
file; or JSON Lines, a table or Parquet. The records are in Google's format, and
the same seed gives the same bytes. If the job is killed, rerun it to continue.
"""

import dataclasses
from collections.abc import Sequence
from typing import Any

from bertkit import flags
from bertkit.flags import UsageError, log, option, report_fit


@dataclasses.dataclass
class Options(flags.ExampleOptions):
    input_file: str = option(
        None, "The text: files, folders or patterns, with commas between.", required=True
    )
    output_file: str = option(
        None, "The records to write. Commas share them among files.", required=True
    )
    vocab_file: str | None = option(None, "The vocab.txt of the model to train.")
    do_lower_case: bool | None = option(
        None, "Lower-case the text. Default: as the vocabulary needs."
    )
    max_seq_length: int = option(
        128, "Tokens in an example, with [CLS] and [SEP].", least=5, most=2**16
    )
    max_predictions_per_seq: int = option(20, "The most tokens to predict in one example.", least=1)
    masked_lm_prob: float = 0.15
    do_whole_word_mask: bool = False
    short_seq_prob: float = 0.1
    dupe_factor: int = 10
    seed: int = option(12345, "Decides the pairs, masks and order.", least=0, alias="random_seed")
    holdout_fraction: float = option(
        0.0,
        "The share of documents to set aside, as *.holdout.*, for --eval_file.",
        least=0,
        below=1,
    )
    num_workers: int | None = None
    beam_options: str | None = option(
        None, 'Work on an Apache Beam cluster, with these flags: "--runner=…".'
    )
    init_checkpoint: str | None = option(
        None,
        "The model that the records are for. Its vocabulary is used, in place of --vocab_file.",
    )
    add_tokens: str | None = option(None, "A file of words, one a line, to add to the vocabulary.")
    mask_rate: float = 0.8
    keep_rate: float = 0.1
    random_rate: float = 0.1

    def __post_init__(self) -> None:
        super().__post_init__()
        if bool(self.vocab_file) == bool(self.init_checkpoint):
            raise UsageError(
                "--vocab_file is required, or else --init_checkpoint, but not both: the records "
                "need the vocabulary of the model to train."
            )
        if self.vocab_file:  # or else the checkpoint may have no next-sentence task
            self.require_packable()
        changed = self.changed((*flags.MASKING, "max_predictions_per_seq"))
        for name in changed if self.dynamic_masking else ():
            raise UsageError(
                f"With --dynamic_masking the records have no masks. Give --{name} to "
                "run_pretraining.py, which draws them."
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

    sources, names = corpora.find(options), files.split_names(options.input_file)
    if weights := options.weights(len(names)):
        corpora.require_own_files(names, (source.name for source in sources))
    inputs = [str(path) for source in sources for path in source.paths]
    inputs += filter(None, [options.vocab_file, options.add_tokens])
    record_making.require_replaceable(options.output_file, options.holdout_fraction > 0, inputs)
    checkpoint = (
        None if options.vocab_file else staging.open_pretrained(options.init_checkpoint or "")
    )
    if checkpoint and not checkpoint.family.has_next_sentence:
        options = options.filled({"next_sentence": False})
        if options.next_sentence:
            raise UsageError(f"{checkpoint} has no next-sentence task. Leave out --next_sentence.")
    options.require_packable()
    if options.dynamic_masking:
        options = options.filled({"dupe_factor": 1, "trim_pairs": False})
    else:
        corpora.warn_of_few_predictions(options)
    recipe = Recipe.of(choose_vocabulary(options, checkpoint), options)

    mapper = (
        workers.on_beam(options.beam_options, record_making.work_folder(options.output_file))
        if options.beam_options
        else workers.on_cores(options.num_workers)
    )
    groups = [[source] for source in sources] if weights else [sources]
    seen, fraction = holding_out.Seen(), options.holdout_fraction
    with corpora.without_repeats(options, groups, recipe) as onces:
        sided = []
        for group, once in zip(groups, onces, strict=True):
            text = corpora.checked(corpus.read_sources(group, once), group[0], recipe)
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


def choose_vocabulary(options: Options, checkpoint: Any = None) -> Any:
    from bertkit.data import Vocabulary
    from bertkit.data.tokenization import vocabulary_extension
    from bertkit.storage import staging

    source = options.vocab_file or options.init_checkpoint or ""
    checkpoint = None if options.vocab_file else checkpoint or staging.open_pretrained(source)

    def read(lower: bool | None) -> Any:
        return (
            Vocabulary.find(checkpoint.folder, lower)
            if checkpoint
            else Vocabulary.read(source, lower)
        )

    own, vocabulary = read(None), read(options.do_lower_case)
    if not own:
        raise UsageError(
            f"{source} has no vocab.txt or tokenizer.json. Name one with --vocab_file."
        )
    if vocabulary.do_lower_case != own.do_lower_case:
        log.warning(
            f"{source} is {own.casing}, but --do_lower_case makes the text {vocabulary.casing}."
        )
    if options.add_tokens:
        return vocabulary_extension.add_tokens(vocabulary, options.add_tokens, options.encoding)
    return vocabulary


def main(argv: Sequence[str] | None = None) -> None:
    flags.main(Options, run, argv)


if __name__ == "__main__":
    main()
