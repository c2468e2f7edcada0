"""Turns text into examples for masked LM and next-sentence prediction (§3.1, A.2).

    python create_pretraining_data.py --input_file=corpus.txt --vocab_file=vocab/vocab.txt \\
        --output_file=records/train.tfrecord --holdout_fraction=0.1

The text has one sentence a line, and a blank line between documents. The records are in Google's
format, and the same seed gives the same bytes. If the job is killed, rerun it to continue.
"""

import dataclasses
from collections.abc import Mapping, Sequence

from bertkit import flags
from bertkit.flags import option


@dataclasses.dataclass
class Options(flags.TextOptions):
    input_file: str = option(
        None, "The text: files, folders or patterns, with commas between.", required=True
    )
    output_file: str = option(
        None, "The records to write. Commas share them among files.", required=True
    )
    vocab_file: str = option(None, "The vocab.txt of the model to train.", required=True)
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


def run(options: Options) -> None:
    from bertkit import workers
    from bertkit.console import log, report_fit
    from bertkit.data import Vocabulary, corpus, files, record_making
    from bertkit.data.pretraining_records import describe_first
    from bertkit.data.shards import Recipe

    paths = files.find_files(options.input_file)
    for name in options.output_file.split(","):
        files.require_writable(name.strip(), inputs=[*paths, options.vocab_file])
    vocabulary = Vocabulary.read(options.vocab_file, options.do_lower_case)
    if vocabulary.do_lower_case != (own := Vocabulary.read(options.vocab_file)).do_lower_case:
        log.warning(
            f"{options.vocab_file} is {own.casing}, but --do_lower_case makes the text "
            f"{vocabulary.casing}."
        )
    if (
        needed := round(options.max_seq_length * options.masked_lm_prob)
    ) > options.max_predictions_per_seq:
        log.warning(
            f"Long examples will have under {options.masked_lm_prob:.0%} of their tokens masked. "
            f"That share needs --max_predictions_per_seq={needed}."
        )

    recipe = Recipe(vocabulary, **options.values(f.name for f in dataclasses.fields(Recipe)[1:]))
    mapper = (
        workers.on_beam(options.beam_options)
        if options.beam_options
        else workers.on_cores(options.num_workers)
    )
    documents = corpus.read_documents(paths, options.encoding)
    written = record_making.make_records(
        documents, options.output_file, recipe, options.holdout_fraction, mapper
    )

    report_fit(f"The text ({vocabulary.casing})", written[options.output_file])
    for name, counts in written.items():
        log.info(summary(name, counts))
        if counts["documents"] == 1:
            log.warning(
                f"{name} comes from one document, so its random next sentences are from that "
                "document too. Put a blank line between documents, or use more of them."
            )
    log.info(f"The first record:\n{describe_first(options.output_file.split(',')[0].strip())}")


def summary(name: str, n: Mapping[str, int]) -> str:
    records, chosen = n["records"], max(n["chosen"], 1)
    return (
        f"Wrote {records:,} records to {name}, from {n['documents']:,} documents of "
        f"{n['sentences']:,} sentences.\n"
        f"  Mean length {n['positions'] / records:.1f}, {n['full'] / records:.1%} full, "
        f"{n['random_next'] / records:.1%} with a random next sentence.\n"
        f"  {n['chosen'] / n['positions']:.1%} of the tokens are to be predicted: "
        f"{n['masked'] / chosen:.1%} of those are [MASK], {n['unchanged'] / chosen:.1%} unchanged."
    )


def main(argv: Sequence[str] | None = None) -> None:
    flags.main(Options, run, argv)


if __name__ == "__main__":
    main()
