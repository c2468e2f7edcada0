"""Local stand-ins for folders that may be remote, since `modeling` knows only local paths."""

import atexit
import contextlib
import os
import re
import shutil
import tempfile
from collections.abc import Iterator

from .data import files
from .data.files import gfile
from .errors import UsageError
from .modeling import Pretrained
from .modeling.sources import step_order

COMPANIONS = re.compile(
    r"(bert_)?config\.json|vocab\.txt|tokenizer(_config)?\.json|model.*\.safetensors"
)


def scratch() -> str:
    """A local folder that lasts as long as the process."""
    folder = tempfile.mkdtemp(prefix="bertkit-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return folder


def local_file(path: str) -> str:
    if not files.is_remote(path):
        return path
    files.require_file(path)
    gfile.copy(path, copy := os.path.join(scratch(), os.path.basename(path)))
    return copy


def open_pretrained(source: str) -> Pretrained:
    """Opens any checkpoint. Of a remote one, only the files that it needs are copied."""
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
        wanted = [
            n for n in names if COMPANIONS.fullmatch(n) or (prefix and n.startswith(f"{prefix}."))
        ]
        if not prefix and not any(name.endswith(".safetensors") for name in wanted):
            raise UsageError(f"There is no checkpoint at {source}. Check the path.")
        local = scratch()
        for name in wanted:
            gfile.copy(os.path.join(folder, name), os.path.join(local, name))
    checkpoint = Pretrained(local)
    checkpoint.name = source
    return checkpoint


@contextlib.contextmanager
def replacing_folder(path: str, marker: str) -> Iterator[str]:
    """Gives a local folder to fill, which takes the place of `path` only once it is whole.

    A bucket cannot rename a folder. There the files are replaced one by one, and `marker`, which
    readers look for, last.
    """
    parent, name = os.path.split(path)
    remote = files.is_remote(path)
    draft = scratch() if remote else os.path.join(parent, f".{name}.draft")
    previous = os.path.join(parent, f".{name}.previous")
    files.remove(draft)
    os.makedirs(draft)
    try:
        yield draft
        if remote:
            made = [os.path.relpath(file, draft) for file in files.find_files(draft)]
            for file in sorted(made, key=lambda file: file == marker):
                gfile.makedirs(os.path.dirname(os.path.join(path, file)))
                gfile.copy(os.path.join(draft, file), os.path.join(path, file), overwrite=True)
        else:
            if os.path.exists(path):
                files.remove(previous)
                os.rename(path, previous)
            os.rename(draft, path)
            files.remove(previous)
    finally:
        if not remote and os.path.exists(previous) and not os.path.exists(path):
            os.rename(previous, path)
        files.remove(draft)
