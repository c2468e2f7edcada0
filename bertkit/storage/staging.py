"""Scratch folders, and local copies of remote files, because `modeling` reads only local paths."""

import contextlib
import functools
import os
import re
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from ..data.io import files
from ..data.io.files import gfile
from ..errors import UsageError
from ..modeling import Pretrained
from ..modeling.checkpoints.sources import step_order
from . import scope, transaction

COMPANIONS = re.compile(
    r"(bert_)?config\.json|vocab\.txt|bpe\.codes|spm\.model|merges\.txt|model.*\.safetensors(\.index\.json)?"
    r"|novelty\.safetensors|(tokenizer|tokenizer_config|added_tokens|special_tokens_map)\.json"
    r"|(modules|sentence_bert_config|config_sentence_transformers)\.json"
)
TORCH_FILES = re.compile(r"pytorch_model.*\.bin(\.index\.json)?")
MODULE_FOLDER = re.compile(r"\d+_\w+")


def scratch() -> str:
    """Creates a local folder that is removed when the command or the library call ends."""
    folder = tempfile.mkdtemp(prefix="bertkit-")
    scope.defer(functools.partial(shutil.rmtree, folder, ignore_errors=True))
    return folder


def local_file(path: str) -> str:
    """Returns the path itself if it is local, and otherwise the path of a temporary copy."""
    if not files.is_remote(path):
        return path
    files.require_file(path)
    gfile.copy(path, copy := os.path.join(scratch(), os.path.basename(path)))
    return copy


def open_pretrained(source: str) -> Pretrained:
    """Opens any checkpoint. If it is remote, only the files that it needs are copied."""
    transaction.recover(source)
    if not files.is_remote(source):
        return Pretrained(source)
    path = source.rstrip("/")
    local = local_file(path) if path.lower().endswith(".zip") else _copy_checkpoint(source)
    checkpoint = Pretrained(local)
    checkpoint.name = source
    return checkpoint


def _copy_checkpoint(source: str) -> str:
    """Copies a remote folder or TF1 checkpoint to a scratch folder, and returns that folder."""
    path = source.rstrip("/")
    if files.is_file(os.path.join(path, "model", "config.json")):
        path = os.path.join(path, "model")
    folder, prefix = os.path.split(path) if files.is_file(f"{path}.index") else (path, "")
    names = files.list_names(folder)
    prefix = prefix or _latest_tf1_prefix(names)
    needed = _needed(names, prefix)
    if not prefix and not any(name.endswith((".safetensors", ".bin")) for name in needed):
        raise UsageError(f"There is no checkpoint at {source}. Check the path.")

    local = scratch()
    if "modules.json" in names:  # sentence-transformers has subfolders, such as 1_Pooling
        for module in filter(MODULE_FOLDER.fullmatch, names):
            os.mkdir(os.path.join(local, module))
            in_module = _needed(files.list_names(os.path.join(folder, module)))
            needed += [f"{module}/{name}" for name in in_module]
    for name in needed:
        gfile.copy(os.path.join(folder, name), os.path.join(local, name))
    return local


def _latest_tf1_prefix(names: Sequence[str]) -> str:
    prefixes = [name.removesuffix(".index") for name in names if name.endswith(".index")]
    return max(prefixes, key=step_order, default="")


def _needed(names: Sequence[str], tf1_prefix: str = "") -> list[str]:
    needed = [*filter(COMPANIONS.fullmatch, names)]
    if tf1_prefix:
        return needed + [name for name in names if name.startswith(f"{tf1_prefix}.")]
    if any(name.endswith(".safetensors") for name in needed):
        return needed
    return needed + [*filter(TORCH_FILES.fullmatch, names)]


@contextlib.contextmanager
def drafting(folder: str) -> Iterator[str]:
    """Yields a local folder for files that will move to the locked `folder`, on the same disk."""
    draft = scratch() if files.is_remote(folder) else os.path.join(folder, ".bertkit-draft")
    files.remove(draft)
    os.makedirs(draft)
    try:
        yield draft
    finally:
        with contextlib.suppress(OSError):
            files.remove(draft)


def made_in(draft: str) -> list[str]:
    """Returns the relative paths of all files in a local folder."""
    paths = filter(Path.is_file, Path(draft).rglob("*"))
    return sorted(path.relative_to(draft).as_posix() for path in paths)
