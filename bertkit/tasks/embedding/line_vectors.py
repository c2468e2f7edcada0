"""One vector for each line of a file, as .npy. Neither the lines nor the vectors are all held."""

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np

from ...data.features import classification
from ...data.io import files
from ...display.reporting import log, progress
from ...errors import UsageError, flag
from ...storage import staging
from ...training import Arrays, steps
from ...training.start import fit_length, open_start
from ...training.strategy import Devices
from .modules import open_modules
from .task import Embedding

LINES_AT_ONCE = 2**12
# NumPy's own headers have 128 bytes. One of this size shows a file that may be replaced.
HEADER_SIZE = 320
START = b"\x93NUMPY\x01\x00" + (HEADER_SIZE - 10).to_bytes(2, "little")


def write(options: Any, devices: Devices) -> None:
    """`options` are those of extract_features.py."""
    path = options.output_file
    if options.is_given("layers"):
        raise UsageError(
            f"A .npy file holds one vector a line, and no {flag('layers')}. Leave that out, or "
            "write .npz."
        )
    count = filled = pairs = 0
    for line in files.read_lines(options.input_file, options.encoding):
        count, filled, pairs = count + 1, filled + bool(line.strip()), pairs + (" ||| " in line)
    if not filled:
        raise UsageError(f"{options.input_file} is empty. It needs a text on each line.")
    files.require_writable(path, inputs=[options.input_file])
    if not files.is_empty(path) and not files.read_start(path, 50).startswith(
        (START, b'{"linex_index"')
    ):
        raise UsageError(f"{path} is there, and is not bertkit's. Choose another output.")
    if pairs:
        log.warning(f"{pairs:,} lines hold |||. For .npy each line is one text, and never a pair.")
    if filled < count:
        log.warning(
            f"{count - filled:,} lines are empty. Each gets a vector too, so that row n is line n."
        )

    chunks = _vectors(options, devices, count)
    first = next(chunks)
    if devices.is_chief:
        header = repr({"descr": "<f4", "fortran_order": False, "shape": (count, first.shape[1])})
        header_bytes = START + header.encode().ljust(HEADER_SIZE - len(START) - 1) + b"\n"
        rows = (vectors.astype("<f4").tobytes() for vectors in itertools.chain([first], chunks))
        with files.replacing(path) as draft:
            files.write_parts(draft, itertools.chain([header_bytes], rows))
        log.info(f"Wrote {count:,} vectors of {first.shape[1]:,} numbers to {path}.")
    else:
        sum(1 for _ in chunks)  # every worker computes its share
    devices.agree()


def _vectors(options: Any, devices: Devices, count: int) -> Iterator[np.ndarray]:
    checkpoint = staging.open_pretrained(options.init_checkpoint or "")
    modules = open_modules(checkpoint)
    if options.prompt_name not in (None, *modules.prompts):
        raise UsageError(
            f"{checkpoint} has no prompt {options.prompt_name!r}. It has "
            f"{', '.join(modules.prompts)}."
        )
    prompt = modules.prompt(options.prompt_name)
    start = open_start(options, checkpoint)
    options = options.filled(
        {"max_seq_length": modules.max_seq_length} if modules.max_seq_length else {}
    )
    length = fit_length(options, start.config).max_seq_length
    model, _ = start.build(Embedding.head, devices.strategy, options.precision, modules=modules)
    predict = steps.make_predict(model, devices.strategy, options)

    lines, cut, done = files.read_lines(options.input_file, options.encoding), 0, 0
    with progress("Extracting", count, "line") as bar:
        while texts := [prompt + line.strip() for line in itertools.islice(lines, LINES_AT_ONCE)]:
            features, is_cut = classification.encode(start.tokenizer, texts, None, length, pad=True)
            if not done:
                start.describe(
                    "the text" + (", at its start" if count > len(texts) else ""),
                    features,
                    texts=texts,
                )
            cut, done = cut + int(np.sum(is_cut)), done + len(texts)
            yield predict(Arrays(features), options.batch_size, quiet=True)["sentence_embedding"]
            bar.update(len(texts))
    if done != count:
        raise UsageError(f"{options.input_file} changed while it was read. Run the command again.")
    if cut:
        log.warning(
            f"{cut:,} lines are cut to {length} tokens. Split them, or raise "
            f"{flag('max_seq_length')}."
        )
