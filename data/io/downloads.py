"""Finding the public data sets under $BERTKIT_DATA, and downloading any that are missing."""

import contextlib
import logging
import os
import tempfile
import zipfile
from collections.abc import Iterator
from typing import NamedTuple

import pooch

from ..errors import DataError, flag
from . import files

log = logging.getLogger("bertkit")


class Source(NamedTuple):
    address: str
    sha256: str


_GLUE = "https://dl.fbaipublicfiles.com/glue/data"
_MRPC = "https://dl.fbaipublicfiles.com/senteval/senteval_data"
_SQUAD = "https://rajpurkar.github.io/SQuAD-explorer/dataset"
_SWAG = "https://raw.githubusercontent.com/rowanz/swagaf/master/data"

# By path under $BERTKIT_DATA. The path is a file, or the folder that a zip file unpacks to.
SOURCES = {
    "glue/CoLA": Source(
        f"{_GLUE}/CoLA.zip", "f212fcd832b8f7b435fb991f101abf89f96b933ab400603bf198960dfc32cbff"
    ),
    "glue/SST-2": Source(
        f"{_GLUE}/SST-2.zip", "d67e16fb55739c1b32cdce9877596db1c127dc322d93c082281f64057c16deaa"
    ),
    "glue/MRPC/msr_paraphrase_train.txt": Source(
        f"{_MRPC}/msr_paraphrase_train.txt",
        "60a9b09084528f0673eedee2b69cb941920f0b8cd0eeccefc464a98768457f89",
    ),
    "glue/MRPC/msr_paraphrase_test.txt": Source(
        f"{_MRPC}/msr_paraphrase_test.txt",
        "a04e271090879aaba6423d65b94950c089298587d9c084bf9cd7439bd785f784",
    ),
    "glue/MRPC/mrpc_dev_ids.tsv": Source(
        f"{_GLUE}/mrpc_dev_ids.tsv",
        "971d7767d81b997fd9060ade0ec23c4fc31cbb226a55d1bd4a1bac474eb81dc7",
    ),
    "glue/QQP": Source(
        f"{_GLUE}/QQP-clean.zip", "40e7c862c04eb26ee04b67fd900e76c45c6ba8e6d8fab4f8f1f8072a1a3fbae0"
    ),
    "glue/STS-B": Source(
        f"{_GLUE}/STS-B.zip", "e60a6393de5a8b5b9bac5020a1554b54e3691f9d600b775bd131e613ac179c85"
    ),
    "glue/MNLI": Source(
        f"{_GLUE}/MNLI.zip", "e7c1d896d26ed6caf700110645df426cc2d8ebf02a5ab743d5a5c68ac1c83633"
    ),
    "glue/QNLI": Source(
        f"{_GLUE}/QNLIv2.zip", "e634e78627a29adaecd4f955359b22bf5e70f2cbd93b493f2d624138a0c0e5f5"
    ),
    "glue/RTE": Source(
        f"{_GLUE}/RTE.zip", "6bf86de103ecd335f3441bd43574d23fef87ecc695977a63b82d5efb206556ee"
    ),
    "glue/WNLI": Source(
        f"{_GLUE}/WNLI.zip", "ae0e8e4d16f4d46d4a0a566ec7ecceccfd3fbfaa4a7a4b4e02848c0f2561ac46"
    ),
    "glue/MNLI/diagnostic.tsv": Source(
        f"{_GLUE}/AX.tsv", "0e13510b1bb14436ff7e2ee82338f0efb0133ecf2e73507a697dc210db3f05fd"
    ),
    "squad/train-v1.1.json": Source(
        f"{_SQUAD}/train-v1.1.json",
        "3527663986b8295af4f7fcdff1ba1ff3f72d07d61a20f487cb238a6ef92fd955",
    ),
    "squad/dev-v1.1.json": Source(
        f"{_SQUAD}/dev-v1.1.json",
        "95aa6a52d5d6a735563366753ca50492a658031da74f301ac5238b03966972c9",
    ),
    "squad/train-v2.0.json": Source(
        f"{_SQUAD}/train-v2.0.json",
        "68dcfbb971bd3e96d5b46c7177b16c1a4e7d4bdef19fb204502738552dede002",
    ),
    "squad/dev-v2.0.json": Source(
        f"{_SQUAD}/dev-v2.0.json",
        "80a5225e94905956a6446d296ca1093975c4d3b3260f1d6c8f68bc2ab77182d8",
    ),
    "swag/train.csv": Source(
        f"{_SWAG}/train.csv", "5748b51126ac255c5a6f26e1ba473b51116d6c822aeb25e63ecba282c9d0e610"
    ),
    "swag/val.csv": Source(
        f"{_SWAG}/val.csv", "c0497b2cd7f3e6b7df995524b1853f62285d60d110d659b19545ca80b2903234"
    ),
    "swag/test.csv": Source(
        f"{_SWAG}/test.csv", "a689a1a4e892a65ca625c1f0fcf77bcce004b59ad1caeb134ca5ec080a711cb6"
    ),
}
MRPC_PARTS = {
    "train.tsv": ["msr_paraphrase_train.txt", "mrpc_dev_ids.tsv"],
    "dev.tsv": ["msr_paraphrase_train.txt", "mrpc_dev_ids.tsv"],
    "test.tsv": ["msr_paraphrase_test.txt"],
}


def data_root() -> str:
    return os.path.expanduser(os.environ.get("BERTKIT_DATA") or pooch.os_cache("bertkit"))


def fetch(name: str) -> str:
    """Returns the path of a file such as "squad/dev-v1.1.json". Existing files are not checked."""
    path = os.path.join(data_root(), name)
    folder, base = name.rsplit("/", 1)
    if files.is_file(path):
        return path
    if name in SOURCES:
        with _download(name, f"save it as {path}") as download:
            _copy(download, path)
    elif folder == "glue/MRPC":
        _assemble_mrpc(path, [fetch(f"{folder}/{part}") for part in MRPC_PARTS[base]])
    elif folder in SOURCES:
        _unpack(folder)
    else:
        raise DataError(
            f"{path} does not exist, and bertkit has no URL for it. Put the file there, or give "
            f"{flag('data_dir')}."
        )
    return path


@contextlib.contextmanager
def _download(name: str, manual_step: str) -> Iterator[str]:
    """Downloads a source to a temporary folder, verifies its hash, and yields its path."""
    address, sha256 = SOURCES[name]
    files.require_writable(os.path.join(data_root(), f"{name}.download"))
    log.info(f"Downloading {address}")
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as cleanup:
        cleanup.callback(pooch.get_logger().setLevel, pooch.get_logger().level)
        pooch.get_logger().setLevel(logging.WARNING)
        try:
            path = pooch.retrieve(address, f"sha256:{sha256}", "download", folder, progressbar=True)
        except OSError as error:
            raise DataError(
                f"Cannot download {address} ({type(error).__name__}). Check the network, or get it "
                f"elsewhere and {manual_step}."
            ) from None
        except ValueError:
            raise DataError(
                f"The download from {address} is not the expected file: its SHA-256 differs. Try "
                f"again, or get it elsewhere and {manual_step}."
            ) from None
        yield path


def _copy(source: str, path: str) -> None:
    with files.replacing(path) as draft:
        files.gfile.copy(source, draft, overwrite=True)


def _unpack(name: str) -> None:
    """Downloads a zip file and extracts its tables, without replacing any existing file."""
    folder = os.path.join(data_root(), name)
    with (
        _download(name, f"unzip it into {os.path.dirname(folder)}") as download,
        zipfile.ZipFile(download) as archive,
    ):
        for member in archive.namelist():
            parent, _, base = member.rpartition("/")
            path = os.path.join(folder, base)
            if (
                parent == os.path.basename(name)
                and base.endswith(".tsv")
                and not files.is_file(path)
            ):
                _copy(archive.extract(member, os.path.dirname(download)), path)


def _assemble_mrpc(path: str, parts: list[str]) -> None:
    """Builds a split of MRPC from Microsoft's files. GLUE provides only the dev set's ids."""
    header, *rows = (line.split("\t") for line in files.read_lines(parts[0]) if line)
    if path.endswith("test.tsv"):
        header = ["index", *header[1:]]
        rows = [[str(index), *row[1:]] for index, row in enumerate(rows)]
    else:
        dev = {tuple(line.split()) for line in files.read_lines(parts[1])}
        rows = [row for row in rows if (tuple(row[1:3]) in dev) == path.endswith("dev.tsv")]
    files.write_text(path, "".join("\t".join(row) + "\n" for row in [header, *rows]))
