"""Writes one vector per line of a text file as .npy. Both files are streamed."""

import itertools
from collections.abc import Iterator
from typing import Protocol

import numpy as np

from ...data.features import classification
from ...data.io import files
from ...display.reporting import log, progress
from ...errors import UsageError, flag
from ...options import DeviceOptions
from ...storage import staging
from ...training import Arrays, predicting
from ...training.devices import Devices
from ...training.start import fit_length, open_start
from .modules import open_modules
from .task import Embedding

LINES_AT_ONCE = 2**12
# NumPy writes headers of 128 bytes. This unusual size marks a file as ours, and so safe to replace.
HEADER_SIZE = 320
START = b"\x93NUMPY\x01\x00" + (HEADER_SIZE - 10).to_bytes(2, "little")
JSON_FEATURES_START = b'{"linex_index"'  # how the JSON output of extract_features.py begins


class LineOptions(Protocol):
    """The options of extract_features.py, which also include the `DeviceOptions`."""

    input_file: str
    output_file: str
    encoding: str
    init_checkpoint: str | None
    prompt_name: str | None
    batch_size: int

    def is_given(self, name: str) -> bool: ...


def write(options: LineOptions, devices: Devices) -> None:
    """Embeds each line of `input_file`, and writes the [lines, size] array to `output_file`."""
    path = options.output_file
    if options.is_given("layers"):
        raise UsageError(
            f"{flag('layers')} does not apply to a .npy file, which holds one vector per line. "
            "Leave it out, or write a .npz file."
        )
    count = _count_lines(options.input_file, options.encoding)
    files.require_writable(path, inputs=[options.input_file])
    if not _may_replace(path):
        raise UsageError(
            f"{path} already exists, and is not bertkit's output. Choose another "
            f"{flag('output_file')}."
        )

    chunks = _vectors(options, devices, count)
    if devices.is_chief:
        _write_array(path, count, chunks)
    else:
        for _ in chunks:  # The other workers write nothing, but must compute their share.
            pass
    devices.agree()


def _count_lines(path: str, encoding: str) -> int:
    """Returns the number of lines, and warns about those that look like pairs or are empty."""
    count = empty = pairs = 0
    for line in files.read_lines(path, encoding):
        count += 1
        empty += not line.strip()
        pairs += " ||| " in line
    if empty == count:
        raise UsageError(f"{path} is empty. It needs one text per line.")
    if pairs:
        log.warning(
            f"{pairs:,} lines contain |||. For .npy output, each line is read as one text and not "
            "as a pair."
        )
    if empty:
        log.warning(
            f"{empty:,} lines are empty. They get vectors too, so that the rows match the lines."
        )
    return count


def _may_replace(path: str) -> bool:
    return files.is_empty(path) or files.read_start(path, 50).startswith(
        (START, JSON_FEATURES_START)
    )


def _write_array(path: str, count: int, chunks: Iterator[np.ndarray]) -> None:
    first = next(chunks)
    size = first.shape[1]
    description = repr({"descr": "<f4", "fortran_order": False, "shape": (count, size)})
    header = START + description.encode().ljust(HEADER_SIZE - len(START) - 1) + b"\n"
    rows = (vectors.astype("<f4").tobytes() for vectors in itertools.chain([first], chunks))
    with files.replacing(path) as draft:
        files.write_parts(draft, itertools.chain([header], rows))
    log.info(f"Wrote {count:,} vectors of size {size:,} to {path}.")


def _vectors(options: LineOptions, devices: Devices, count: int) -> Iterator[np.ndarray]:
    """Yields the vectors of LINES_AT_ONCE lines at a time."""
    assert isinstance(options, DeviceOptions)
    checkpoint = staging.open_pretrained(options.init_checkpoint or "")
    modules = open_modules(checkpoint)
    if options.prompt_name not in (None, *modules.prompts):
        raise UsageError(
            f"{checkpoint} has no prompt {options.prompt_name!r}. Its prompts are "
            f"{', '.join(modules.prompts)}."
        )
    prompt = modules.prompt(options.prompt_name)
    start = open_start(options, checkpoint)
    options = options.filled(
        {"max_seq_length": modules.max_seq_length} if modules.max_seq_length else {}
    )
    length = fit_length(options, start.config).max_seq_length
    model, _ = start.build(Embedding.head, devices, options.precision, modules=modules)
    predict = predicting.in_batches(predicting.make_step(model, devices, options), devices, options)

    lines, cut, done = files.read_lines(options.input_file, options.encoding), 0, 0
    with progress("Extracting", count, "line") as bar:
        while texts := [prompt + line.strip() for line in itertools.islice(lines, LINES_AT_ONCE)]:
            features, is_cut = classification.encode(start.tokenizer, texts, None, length, pad=True)
            if not done:
                title = "the text, at its start" if count > len(texts) else "the text"
                start.describe(title, features, texts=texts)
            cut, done = cut + int(np.sum(is_cut)), done + len(texts)
            yield predict(Arrays(features), options.batch_size, quiet=True)["sentence_embedding"]
            bar.update(len(texts))
    if done != count:
        raise UsageError(
            f"{options.input_file} changed while it was being read. Run the command again."
        )
    if cut:
        log.warning(
            f"{cut:,} lines were cut to {length} tokens. Split the long lines, or increase "
            f"{flag('max_seq_length')}."
        )
