"""Local stand-ins for folders that may be remote, since `modeling` knows only local paths."""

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
    r"|(tokenizer|tokenizer_config|added_tokens|special_tokens_map)\.json"
    r"|(modules|sentence_bert_config|config_sentence_transformers)\.json"
)
TORCH_FILES = re.compile(r"pytorch_model.*\.bin(\.index\.json)?")


def scratch() -> str:
    """A local folder that lasts as long as the command, or the call of the library."""
    folder = tempfile.mkdtemp(prefix="bertkit-")
    scope.defer(functools.partial(shutil.rmtree, folder, ignore_errors=True))
    return folder


def local_file(path: str) -> str:
    if not files.is_remote(path):
        return path
    files.require_file(path)
    gfile.copy(path, copy := os.path.join(scratch(), os.path.basename(path)))
    return copy


def open_pretrained(source: str) -> Pretrained:
    """Opens any checkpoint. Of a remote one, only the files that it needs are copied."""
    transaction.recover(source)
    if not files.is_remote(source):
        return Pretrained(source)
    path = source.rstrip("/")
    if path.lower().endswith(".zip"):
        local = local_file(path)
    else:
        if files.is_file(os.path.join(path, "model", "config.json")):
            path = os.path.join(path, "model")
        folder, prefix = os.path.split(path) if files.is_file(f"{path}.index") else (path, "")
        names = files.list_names(folder)
        indexes = [name.removesuffix(".index") for name in names if name.endswith(".index")]
        prefix = prefix or max(indexes, key=step_order, default="")
        wanted = _needed(names, prefix)
        if not prefix and not any(name.endswith((".safetensors", ".bin")) for name in wanted):
            raise UsageError(f"There is no checkpoint at {source}. Check the path.")
        local = scratch()
        modules = [name for name in names if re.fullmatch(r"\d+_\w+", name)]
        for module in modules if "modules.json" in names else ():
            os.mkdir(os.path.join(local, module))
            own = _needed(files.list_names(os.path.join(folder, module)))
            wanted += [f"{module}/{name}" for name in own]
        for name in wanted:
            gfile.copy(os.path.join(folder, name), os.path.join(local, name))
    checkpoint = Pretrained(local)
    checkpoint.name = source
    return checkpoint


def _needed(names: Sequence[str], tf1_prefix: str = "") -> list[str]:
    found = [*filter(COMPANIONS.fullmatch, names)]
    if tf1_prefix:
        return found + [name for name in names if name.startswith(f"{tf1_prefix}.")]
    has_weights = any(name.endswith(".safetensors") for name in found)
    return found if has_weights else found + [*filter(TORCH_FILES.fullmatch, names)]


@contextlib.contextmanager
def drafting(folder: str) -> Iterator[str]:
    """A local folder for the files that will go to this locked one. It is on the same disk."""
    draft = scratch() if files.is_remote(folder) else os.path.join(folder, ".bertkit-draft")
    files.remove(draft)
    os.makedirs(draft)
    try:
        yield draft
    finally:
        with contextlib.suppress(OSError):
            files.remove(draft)


def made_in(draft: str) -> list[str]:
    """The files in a local folder, by their paths from it."""
    paths = filter(Path.is_file, Path(draft).rglob("*"))
    return sorted(path.relative_to(draft).as_posix() for path in paths)
