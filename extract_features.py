"""Writes each token's vectors from some layers of a fixed BERT: the feature-based approach (§5.3).

    python extract_features.py --input_file=sentences.txt --output_file=out.jsonl --layers=-1,-2

Each line is a text, or two with " ||| " between them. The output is Google's JSON Lines or, if its
name ends in .npz, arrays: `values` [tokens, layers, hidden], and each one's `tokens` and `lines`.
A name that ends in .npy gets one vector for each line: an embedding model's own, or else the mean.
"""

import dataclasses
import json
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from bertkit import flags
from bertkit.flags import Tensors, UsageError, log, option, progress

BATCHES_AT_ONCE = 4


@dataclasses.dataclass
class Options(flags.DeviceOptions, flags.TextOptions):
    input_file: str = option(
        None, 'A text, or a pair with " ||| " between, on each line.', required=True
    )
    output_file: str = option(None, "The JSON Lines, .npz or .npy file to write.", required=True)
    layers: str = option(
        "-1,-2,-3,-4",
        "The layers, with commas between: 0 is the first, -1 the last.",
        required=True,
    )
    batch_size: int = option(32, "Lines computed at a time.", least=1)
    use_one_hot_embeddings: bool = option(
        False, "Accepted for Google's commands. It changes nothing."
    )
    init_checkpoint: str | None = "google-bert/bert-base-uncased"
    prompt_name: str | None = option(None, "For .npy: the embedding model's prompt, such as query.")


def run(options: Options) -> None:
    import numpy as np
    import tensorflow as tf

    from bertkit.data.features import classification
    from bertkit.data.io import files
    from bertkit.modeling import BertModel
    from bertkit.storage import staging
    from bertkit.tasks.embedding import line_vectors
    from bertkit.training import Arrays, steps, strategy
    from bertkit.training.start import fit_length, open_start

    devices, options = strategy.resolve(options)
    if options.output_file.lower().endswith(".npy"):
        line_vectors.write(options, devices)
        return
    if options.prompt_name:
        raise UsageError("--prompt_name is for an --output_file that ends in .npy. Leave it out.")
    lines = [
        line.strip().rpartition(" ||| ")
        for line in files.read_lines(options.input_file, options.encoding)
    ]
    if not any(map(any, lines)):
        raise UsageError(f"{options.input_file} is empty. It needs a text on each line.")
    files.require_writable(options.output_file, inputs=[options.input_file])
    if not files.is_empty(options.output_file):
        begins = files.read_start(options.output_file, 50)
        if not begins.startswith(b'{"linex_index"') and b"tokens.npy" not in begins:
            raise UsageError(
                f"{options.output_file} is there, and holds no features. Choose another output."
            )
    start = open_start(options, staging.open_pretrained(options.init_checkpoint or ""))
    options = fit_length(options, start.config)
    layers = choose_layers(options, start.config.num_hidden_layers)

    texts = [a if bar else b for a, bar, b in lines]
    pairs = [b if bar else "" for _, bar, b in lines]
    features, cut = classification.encode(
        start.tokenizer, texts, pairs, options.max_seq_length, pad=True
    )
    start.describe("the text", features, texts=texts)
    if count := int(cut.numpy().sum()):
        log.warning(
            f"{count:,} lines are cut to {options.max_seq_length} tokens. --max_seq_length keeps "
            "more."
        )
    model, _ = start.build(BertModel, devices.strategy, options.precision, pooler=False)

    def chosen_layers(batch: Tensors, **how: Any) -> Tensors:
        states = model(batch, all_layers=True, **how)["hidden_states"][1:]
        return {
            "values": tf.cast(tf.stack([states[index] for index in layers], axis=2), tf.float32)
        }

    predict = steps.make_predict(chosen_layers, devices.strategy, options)
    real = features["input_mask"].numpy() == 1
    names = np.array(start.tokenizer.vocabulary.tokens)
    tokens = [
        names[ids[mask]] for ids, mask in zip(features["input_ids"].numpy(), real, strict=True)
    ]

    def vectors() -> Iterator[np.ndarray]:
        """[tokens, layers, hidden] for each line. Only a few batches are in memory at a time."""
        size = BATCHES_AT_ONCE * options.batch_size
        with progress("Extracting", len(lines), "line") as bar:
            for first in range(0, len(lines), size):
                some = Arrays(
                    {name: value[first : first + size] for name, value in features.items()}
                )
                for row, values in enumerate(
                    predict(some, options.batch_size, quiet=True)["values"], first
                ):
                    yield values[real[row]]
                bar.update(some.count)

    write = write_arrays if options.output_file.lower().endswith(".npz") else write_json_lines
    local = f"{staging.scratch()}/features" if files.is_remote(options.output_file) else None
    if devices.is_chief:
        with files.replacing(options.output_file) as draft:
            write(local or draft, tokens, layers, vectors())
            if local:
                files.gfile.copy(local, draft, overwrite=True)
        log.info(
            f"Wrote layers {', '.join(map(str, layers))} of {int(real.sum()):,} tokens, from "
            f"{len(lines):,} lines, to {options.output_file}."
        )
    else:
        sum(1 for _ in vectors())  # every worker computes its share
    devices.agree()


def choose_layers(options: Options, depth: int) -> list[int]:
    layers = options.numbers("layers", int, "-1,-2")
    if not options.is_given("layers"):
        return layers[:depth]
    options.require_layers("layers", layers, depth)
    return layers


def write_json_lines(
    path: str, tokens: list[Any], layers: list[int], vectors: Iterable[Any]
) -> None:
    with open(path, "w", encoding="utf-8") as file:
        for line, (names, values) in enumerate(zip(tokens, vectors, strict=True)):
            features = [
                {
                    "token": name,
                    "layers": [
                        {"index": i, "values": v} for i, v in zip(layers, by_layer, strict=True)
                    ],
                }
                for name, by_layer in zip(
                    names.tolist(), values.astype(float).round(6).tolist(), strict=True
                )
            ]
            file.write(
                json.dumps({"linex_index": line, "features": features}) + "\n"
            )  # Google's spelling


def write_arrays(path: str, tokens: list[Any], layers: list[int], vectors: Iterable[Any]) -> None:
    import numpy as np

    lines = np.repeat(np.arange(len(tokens)), [len(names) for names in tokens])
    with open(path, "wb") as file:
        np.savez(file, tokens=np.concatenate(tokens), lines=lines, layers=np.array(layers))
    with (
        zipfile.ZipFile(path, "a") as archive,
        archive.open("values.npy", "w", force_zip64=True) as member,
    ):
        for line, values in enumerate(vectors):
            if not line:
                header = {
                    "descr": "<f4",
                    "fortran_order": False,
                    "shape": (len(lines), *values.shape[1:]),
                }
                np.lib.format.write_array_header_1_0(member, header)
            member.write(values.astype("<f4").tobytes())


def main(argv: Sequence[str] | None = None) -> None:
    flags.main(Options, run, argv)


if __name__ == "__main__":
    main()
