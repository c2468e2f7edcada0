"""Extracts token vectors from selected layers of a frozen BERT (§5.3).

    python extract_features.py --input_file=sentences.txt --output_file=out.jsonl --layers=-1,-2

Each input line is a text, or two texts separated by " ||| ". The output's name decides its format:

    *.npz    the arrays `values` [tokens, layers, hidden], `tokens` and `lines` (one per token)
    *.npy    one vector per line: an embedding model's sentence vector, or else the tokens' mean
    other    Google's JSON Lines
"""

import dataclasses
import json
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from bertkit import flags
from bertkit.flags import Tensors, UsageError, flag, log, option, progress

BATCHES_AT_ONCE = 4


@dataclasses.dataclass
class Options(flags.DeviceOptions, flags.TextOptions):
    input_file: str = option(
        None, 'A file with one text per line, or a pair separated by " ||| ".', required=True
    )
    output_file: str = option(None, "The JSON Lines, .npz or .npy file to write.", required=True)
    layers: str = option(
        "-1,-2,-3,-4",
        "The layers to extract, separated by commas: 0 is the first, and -1 the last.",
        required=True,
    )
    batch_size: int = option(32, "The number of lines per batch.", least=1)
    use_one_hot_embeddings: bool = option(
        False, "Has no effect. Accepted for compatibility with Google's commands."
    )
    init_checkpoint: str | None = "google-bert/bert-base-uncased"
    prompt_name: str | None = option(
        None, "For .npy output only: the name of the embedding model's prompt, such as query."
    )


def run(options: Options) -> None:
    import numpy as np
    from keras import ops

    from bertkit.data.features import classification
    from bertkit.modeling import BertModel
    from bertkit.storage import staging
    from bertkit.tasks.embedding import line_vectors
    from bertkit.training import Arrays, predicting
    from bertkit.training.placement import choose_devices
    from bertkit.training.start import fit_length, open_start

    devices, options = choose_devices(options)
    if options.output_file.lower().endswith(".npy"):
        line_vectors.write(options, devices)
        return
    if options.prompt_name:
        raise UsageError(
            f"{flag('prompt_name')} is for an {flag('output_file')} that ends in .npy. Remove "
            f"{flag('prompt_name')}, or change the output."
        )
    texts, pairs = read_texts(options)
    require_replaceable(options)
    start = open_start(options, staging.open_pretrained(options.init_checkpoint or ""))
    options = fit_length(options, start.config)
    layers = choose_layers(options, start.config.num_hidden_layers)

    features, cut = classification.encode(
        start.tokenizer, texts, pairs, options.max_seq_length, pad=True
    )
    start.describe("the text", features, texts=texts)
    if count := int(cut.numpy().sum()):
        log.warning(
            f"{count:,} lines are cut to {options.max_seq_length} tokens. Increase "
            f"{flag('max_seq_length')} to keep more."
        )
    model, _ = start.build(BertModel, devices, options.precision, pooler=False)

    def chosen_layers(batch: Tensors, **how: Any) -> Tensors:
        states = model(batch, all_layers=True, **how)["hidden_states"][1:]
        return {"values": ops.cast(ops.stack([states[index] for index in layers], 2), "float32")}

    step = predicting.make_step(model, devices, options, chosen_layers)
    predict = predicting.in_batches(step, devices, options)
    real = features["input_mask"].numpy() == 1
    names = np.array(start.tokenizer.vocabulary.tokens)
    tokens = [
        names[ids[mask]] for ids, mask in zip(features["input_ids"].numpy(), real, strict=True)
    ]

    def vectors() -> Iterator[np.ndarray]:
        """Yields [tokens, layers, hidden] for each line. Only a few batches are kept in memory."""
        size = BATCHES_AT_ONCE * options.batch_size
        with progress("Extracting", len(texts), "line") as bar:
            for first in range(0, len(texts), size):
                chunk = Arrays(
                    {name: value[first : first + size] for name, value in features.items()}
                )
                outputs = predict(chunk, options.batch_size, quiet=True)
                for row, values in enumerate(outputs["values"], first):
                    yield values[real[row]]
                bar.update(chunk.count)

    if devices.is_chief:
        write_output(options.output_file, tokens, layers, vectors())
        log.info(
            f"Wrote layers {', '.join(map(str, layers))} of {int(real.sum()):,} tokens, from "
            f"{len(texts):,} lines, to {options.output_file}."
        )
    else:
        for _ in vectors():  # every worker computes its share
            pass
    devices.agree()


def read_texts(options: Options) -> tuple[list[str], list[str]]:
    """Returns each line's first text, and its second text or an empty string."""
    from bertkit.data.io import files

    texts, pairs = [], []
    for line in files.read_lines(options.input_file, options.encoding):
        first, separator, last = line.strip().rpartition(" ||| ")
        texts.append(first if separator else last)
        pairs.append(last if separator else "")
    if not any(texts):
        raise UsageError(f"{options.input_file} is empty. It needs one text per line.")
    return texts, pairs


def require_replaceable(options: Options) -> None:
    """Raises if the output would overwrite anything other than earlier features."""
    from bertkit.data.io import files

    files.require_writable(options.output_file, inputs=[options.input_file])
    if files.is_empty(options.output_file):
        return
    start = files.read_start(options.output_file, 50)
    if not start.startswith(b'{"linex_index"') and b"tokens.npy" not in start:
        raise UsageError(
            f"{options.output_file} is not a features file, and would be overwritten. Choose "
            "another output."
        )


def choose_layers(options: Options, depth: int) -> list[int]:
    layers = options.numbers("layers", int, "-1,-2")
    if not options.is_given("layers"):
        return layers[:depth]
    options.require_layers("layers", layers, depth)
    return layers


def write_output(path: str, tokens: list[Any], layers: list[int], vectors: Iterable[Any]) -> None:
    from bertkit.data.io import files
    from bertkit.storage import staging

    write = write_arrays if path.lower().endswith(".npz") else write_json_lines
    with files.replacing(path) as draft:
        if files.is_remote(path):
            local = f"{staging.scratch()}/features"
            write(local, tokens, layers, vectors)
            files.gfile.copy(local, draft, overwrite=True)
        else:
            write(draft, tokens, layers, vectors)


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
            record = {"linex_index": line, "features": features}  # "linex" is Google's spelling
            file.write(json.dumps(record) + "\n")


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
