"""Prints pre-training records, or draws a model's attention for a text, by layer and head.

    bertkit inspect records/train.tfrecord --num_records=5
    bertkit inspect google-bert/bert-base-uncased "The cat sat. ||| It purred." --layers=1,12

Records that have no masks are shown with sample masks, drawn at the default rates. In the picture,
each row of a panel shows the attention from one token to all the tokens.
"""

import dataclasses
import itertools
from collections.abc import Sequence
from typing import TYPE_CHECKING

from ..display.reporting import log
from ..errors import UsageError, flag
from ..options import fields, option
from . import command

if TYPE_CHECKING:
    from ..data import Vocabulary
    from ..data.pretraining.record_opening import PretrainingRecords

MOST_TOKENS = 128
MOST_PIXELS = 12_000  # the limit for the picture's width and height
FOR_RECORDS, FOR_A_TEXT = {"num_records", "skip", "vocab_file"}, {"layers", "heads", "output_file"}


@dataclasses.dataclass
class Options(fields.Options):
    arguments: Sequence[str] = ()
    num_records: int = option(3, "The number of records to show.", least=1, most=10_000)
    skip: int = option(0, "The number of records to skip first.", least=0)
    vocab_file: str | None = option(
        None, "The vocabulary file, for records that do not include their vocabulary."
    )
    layers: str | None = option(
        None, "Comma-separated layers to draw, counted from 1, such as 1,6,12. Default: all."
    )
    heads: str | None = option(
        None, "Comma-separated attention heads to draw, counted from 1. Default: all."
    )
    output_file: str = option("attention.png", "The PNG file to write.", required=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        if len(self.arguments) not in (1, 2):
            raise UsageError('Give records, or a model and one text: bertkit inspect MODEL "TEXT".')
        has_text = len(self.arguments) == 2
        if unused := self.given & (FOR_RECORDS if has_text else FOR_A_TEXT):
            use = "records, without a text" if has_text else "a model, followed by a text"
            raise UsageError(f"{flag(min(unused))} applies only to {use}.")
        if not self.output_file.lower().endswith(".png"):
            raise UsageError(f"{flag('output_file', self.output_file)} must end in .png.")


def run(options: Options) -> None:
    if len(options.arguments) == 2:
        draw_attention(options)
    else:
        show_records(options)


def _open_records(options: Options) -> tuple["PretrainingRecords", "Vocabulary"]:
    from ..data import Vocabulary
    from ..data.io import files
    from ..data.pretraining import manifest, record_opening

    (name,) = options.arguments
    if files.is_file(f"{name}/run.json"):  # an output folder, with records made from raw text
        name = f"{name}/records/train-????????????.tfrecord{manifest.SUFFIX}"
    if not files.glob(f"{name}*") or not record_opening.are_records(
        name, lambda: files.find_files(name)
    ):
        raise UsageError(
            f"{options.arguments[0]} holds no pre-training records. Check the path. If it is a "
            "model, give a text after it."
        )
    records = record_opening.open_records(name)
    vocabulary = Vocabulary.read(options.vocab_file) if options.vocab_file else records.vocabulary
    if not vocabulary:
        raise UsageError(f"{name} does not include its vocabulary. Give {flag('vocab_file')}.")
    if records.largest_id >= len(vocabulary):
        raise UsageError(
            f"{name} has token ids that are not in {options.vocab_file}. Give the vocabulary that "
            "the records were made with."
        )
    return records, vocabulary


def show_records(options: Options) -> None:
    import tensorflow as tf

    from ..data.io import tfrecords
    from ..data.pretraining import dynamic_masking, record_opening

    records, vocabulary = _open_records(options)
    count = sum(file.count for file in records.files)
    if options.skip >= count:
        raise UsageError(
            f"{flag('skip')} is {options.skip:,}, but there are only {count:,} records. Lower it."
        )

    stream = itertools.chain.from_iterable(tfrecords.read(file.path) for file in records.files)
    chosen = [*itertools.islice(stream, options.skip, options.skip + options.num_records)]
    batch = tfrecords.parse(tf.constant(chosen), records.shapes)
    title = f"{count:,} records of length {records.max_seq_length}."
    if not records.has_masks:
        masking = dynamic_masking.Masking(records.max_seq_length)
        key = tf.constant([0, options.skip])
        batch = dynamic_masking.draw_masks(batch, key, masking, vocabulary)
        title += " They have no masks. Training draws new masks at every step, like those below."
    log.info(title)
    for index in range(len(chosen)):
        row = {feature: values[index].numpy() for feature, values in batch.items()}
        tokens, second = int(row["input_mask"].sum()), int(row["segment_ids"].sum())
        parts = f" in segment A, {second} in B" if vocabulary.template.has_segments else ""
        log.info(
            f"\nRecord {options.skip + index + 1:,}: {tokens - second} tokens{parts}, "
            f"{records.max_seq_length - tokens} of padding\n"
            + record_opening.describe_row(row, vocabulary.tokens, records.objective)
        )


def draw_attention(options: Options) -> None:
    import numpy as np

    from ..data import Tokenizer, Vocabulary
    from ..data.features import mask_filling
    from ..data.io import files
    from ..display import pictures
    from ..interface.vocabulary_checks import require_fit
    from ..modeling import BertModel
    from ..storage import staging

    source, text = options.arguments
    files.require_writable(path := options.output_file)
    if not files.is_empty(path) and not pictures.is_ours(files.read_start(path, 1000)):
        raise UsageError(
            f"{path} exists, and is not bertkit's. Choose another {flag('output_file')}."
        )
    checkpoint = staging.open_pretrained(source)
    if not (vocabulary := Vocabulary.find(checkpoint.folder)):
        raise UsageError(f"{source} has no vocab.txt or tokenizer.json. Add its vocabulary.")
    require_fit(vocabulary, config := checkpoint.config())
    layers = _chosen(options, "layers", config.num_hidden_layers)
    heads = _chosen(options, "heads", config.num_attention_heads)
    parts = text.split("|||", 1) if config.takes_pairs else [text]
    features = mask_filling.frame_whole(Tokenizer(vocabulary), *parts)
    tokens = [vocabulary.tokens[i] for i in features["input_ids"][0].numpy()]
    if len(tokens) > (most := min(MOST_TOKENS, config.max_position_embeddings)):
        raise UsageError(
            f"The text has {len(tokens):,} tokens, but at most {most} can be drawn. Shorten it."
        )
    if pictures.panel_pixels(len(tokens)) * max(len(layers), len(heads)) > MOST_PIXELS:
        raise UsageError(
            f"The picture would be too large. Choose fewer {flag('layers')} and {flag('heads')}."
        )

    model = BertModel.from_pretrained(checkpoint, pooler=False)
    # [layers, heads, tokens, tokens]
    attention = np.concatenate(model(features, attentions=True)["attentions"])
    files.write_bytes(path, pictures.attention(attention, tokens, layers, heads))
    log.info(f"Tokens: {' '.join(tokens)}\nWrote the picture to {path}.")


def _chosen(options: Options, name: str, count: int) -> list[int]:
    """Returns the selected layers or heads as indices, counted from 0."""
    numbers = options.numbers(name, int, "1,2") if getattr(options, name) else range(1, count + 1)
    if wrong := [number for number in numbers if not 1 <= number <= count]:
        raise UsageError(f"{flag(name)} has {wrong[0]}, but the model's {name} are 1 to {count}.")
    return [number - 1 for number in dict.fromkeys(numbers)]


def main(argv: Sequence[str] | None = None) -> None:
    command.main(Options, run, argv)
