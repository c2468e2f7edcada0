"""Turns text into examples for masked LM and next-sentence prediction (§3.1, A.2).

    python create_pretraining_data.py --input_file=corpus.txt --vocab_file=vocab/vocab.txt \\
        --output_file=records/train.tfrecord --holdout_fraction=0.1

The text has one sentence a line, and a blank line between documents; for prose, give
--input_format=raw or jsonl. The records are in Google's format, and the same seed gives the same
bytes. If the job is killed, rerun it to continue.
"""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import Any

from bertkit import flags
from bertkit.flags import UsageError, log, option, report_accents, report_fit

RATES = ("mask_rate", "keep_rate", "random_rate")


@dataclasses.dataclass
class Options(flags.CorpusOptions, flags.ObjectiveOptions):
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
    masked_lm_prob: float = option(0.15, "The share of the tokens to predict.", above=0, most=1)
    do_whole_word_mask: bool = option(False, "Choose all pieces of a word together.")
    short_seq_prob: float = option(
        0.1, "The share of documents that aim for a shorter length.", least=0, most=1
    )
    dupe_factor: int = option(10, "Passes over the text, each with new pairs and masks.", least=1)
    seed: int = option(12345, "Decides the pairs, masks and order.", least=0, alias="random_seed")
    holdout_fraction: float = option(
        0.0,
        "The share of documents to set aside, as *.holdout.*, for --eval_file.",
        least=0,
        below=1,
    )
    num_workers: int | None = option(None, "Processes to use. Default: one for each core.", least=1)
    beam_options: str | None = option(
        None, 'Work on an Apache Beam cluster, with these flags: "--runner=…".'
    )
    init_checkpoint: str | None = option(
        None,
        "The model that the records are for. Its vocabulary is used, in place of --vocab_file.",
    )
    add_tokens: str | None = option(None, "A file of words, one a line, to add to the vocabulary.")
    mask_rate: float = option(0.8, "The share of the chosen tokens shown as [MASK].", least=0)
    keep_rate: float = option(0.1, "The share that are shown as they are.", least=0)
    random_rate: float = option(0.1, "The share that are shown as a random token.", least=0)

    def __post_init__(self) -> None:
        super().__post_init__()
        if bool(self.vocab_file) == bool(self.init_checkpoint):
            raise UsageError(
                "--vocab_file is required, or else --init_checkpoint, but not both: the records "
                "need the vocabulary of the model to train."
            )
        rates = self.values(RATES)
        if not math.isclose(total := sum(rates.values()), 1):
            given = ", ".join(f"--{name}={rate:g}" for name, rate in rates.items())
            raise UsageError(f"{given} add up to {total:.10g}. Give three rates that add up to 1.")
        for name in (*RATES, "masked_lm_prob", "do_whole_word_mask"):
            if self.objective == "left_to_right" and getattr(self, name) != getattr(Options, name):
                raise UsageError(f"--objective=left_to_right masks nothing. Leave out --{name}.")


def run(options: Options) -> None:
    from bertkit.cli import workers
    from bertkit.data.io import files
    from bertkit.data.pretraining import record_making
    from bertkit.data.pretraining.record_opening import describe_first
    from bertkit.data.pretraining.shards import Recipe
    from bertkit.data.readers import corpus, corpus_checks
    from bertkit.data.tokenization.tokenizer import share_losing_accents

    paths = files.find_files(options.input_file, text_only=True)
    inputs = [*paths, *filter(None, [options.vocab_file, options.add_tokens])]
    record_making.require_replaceable(options.output_file, options.holdout_fraction > 0, inputs)
    form = corpus.Form(**options.form())
    input_format = form.of(paths[0]).input_format
    vocabulary = choose_vocabulary(options)
    recipe = Recipe(vocabulary, **options.values(f.name for f in dataclasses.fields(Recipe)[1:]))
    if (needed := round(options.max_seq_length * options.masked_lm_prob)) > recipe.predictions:
        log.warning(
            f"Long examples will have under {options.masked_lm_prob:.0%} of their tokens masked. "
            f"That share needs --max_predictions_per_seq={needed}."
        )

    mapper = (
        workers.on_beam(options.beam_options)
        if options.beam_options
        else workers.on_cores(options.num_workers)
    )
    first, documents = corpus_checks.peek(corpus.read_documents(paths, options.encoding, form))
    for doubts in (corpus_checks.markup_doubts, corpus_checks.layout_doubts):
        for doubt in doubts(first, input_format):
            log.warning(doubt)
    report_accents(share_losing_accents(vocabulary, (s for document in first for s in document)))
    written = record_making.make_records(
        documents, options.output_file, recipe, options.holdout_fraction, mapper
    )

    report_fit(f"The text ({vocabulary.casing})", written[options.output_file])
    for name, counts in written.items():
        log.info(summary(name, counts, recipe.left_to_right))
        if counts["documents"] == 1 and options.next_sentence:
            log.warning(
                f"{name} comes from one document, so its random next sentences are from that "
                f"document too. {corpus.SMALLER_DOCUMENTS[input_format]}"
            )
    log.info(f"The first record:\n{describe_first(options.output_file.split(',')[0].strip())}")


def choose_vocabulary(options: Options) -> Any:
    from bertkit import staging
    from bertkit.data import Vocabulary
    from bertkit.data.tokenization import vocabulary_extension

    source = options.vocab_file or options.init_checkpoint or ""
    checkpoint = None if options.vocab_file else staging.open_pretrained(source)

    def read(lower: bool | None) -> Any:
        return (
            Vocabulary.find(checkpoint.folder, lower)
            if checkpoint
            else Vocabulary.read(source, lower)
        )

    own, vocabulary = read(None), read(options.do_lower_case)
    if not own:
        raise UsageError(f"{source} has no vocab.txt. Name its vocabulary with --vocab_file.")
    if vocabulary.do_lower_case != own.do_lower_case:
        log.warning(
            f"{source} is {own.casing}, but --do_lower_case makes the text {vocabulary.casing}."
        )
    if options.add_tokens:
        return vocabulary_extension.add_tokens(vocabulary, options.add_tokens, options.encoding)
    return vocabulary


def summary(name: str, n: Mapping[str, int], left_to_right: bool = False) -> str:
    records, chosen = n["records"], max(n["chosen"], 1)
    masked, kept = n["masked"] / chosen, n["unchanged"] / chosen
    masks = "" if left_to_right else f": {masked:.1%} of those are [MASK], {kept:.1%} unchanged"
    return (
        f"Wrote {records:,} records to {name}, from {n['documents']:,} documents of "
        f"{n['sentences']:,} sentences.\n"
        f"  Mean length {n['positions'] / records:.1f}, {n['full'] / records:.1%} full, "
        f"{n['random_next'] / records:.1%} with a random next sentence.\n"
        f"  {n['chosen'] / n['positions']:.1%} of the tokens are to be predicted{masks}."
    )


def main(argv: Sequence[str] | None = None) -> None:
    flags.main(Options, run, argv)


if __name__ == "__main__":
    main()
