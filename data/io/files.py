"""Finding, reading and writing files. Paths are strings, because pathlib would break `gs://`."""

import contextlib
import gzip
import io
import itertools
import json
import logging
import os
import re
import secrets
import shutil
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import tensorflow as tf

from ..errors import DataError, flag
from .inputs import IN_MEMORY, InMemory, Input

log = logging.getLogger("bertkit")
gfile = tf.io.gfile
PathLike = str | os.PathLike[str]
MAX_LINE = 2**27  # characters; three times SQuAD's training set, which is a single line
NOT_TEXT = (".arrow", ".doc", ".docx", ".numbers", ".ods", ".odt", ".parquet", ".pdf", ".xlsx")
BINARY_TABLES = (".arrow", ".parquet", ".xlsx")  # not text files, but they can hold a corpus
# The metadata files that Hugging Face's datasets and Spark write beside a table.
BOOKKEEPING = re.compile(r"(dataset_(dict|infos?)|state)\.json|cache-\w+\.arrow|_SUCCESS")
MEDIA_AND_PROGRAMS = tuple(
    f".{ending}"
    for ending in """
        7z avi avif bin bmp bz2 class db dll dylib epub exe flac gif heic ico jar jpeg jpg m4a mkv
        mov mp3 mp4 npy npz o odp ogg otf pkl png ppt pptx psd pyc rar safetensors so sqlite svg tar
        tar.gz tar.zst tgz tif tiff ttf wav webm webp woff woff2 xls xz zip
    """.split()  # noqa: SIM905
)
MAX_NESTING = 200  # levels of JSON. The limit of `json` itself depends on the Python version.
_DECODER = json.JSONDecoder(parse_constant=lambda _: None)


def is_remote(path: str) -> bool:
    return "://" in path


def is_file(path: str) -> bool:
    # On ram://, `exists` also matches by prefix; `stat` does not.
    try:
        return not gfile.stat(path).is_directory
    except (tf.errors.NotFoundError, tf.errors.FailedPreconditionError):
        return False


def is_link(path: str) -> bool:
    return not is_remote(path) and os.path.islink(path.rstrip("/") or path)


def is_empty(path: str) -> bool:
    """Returns whether `path` is an empty file, or is not a file at all."""
    return not is_file(path) or not gfile.stat(path).length


def resolved(path: Input) -> str:
    """Returns a canonical path, which is the same for every name of one file."""
    if isinstance(path, InMemory):
        return f"{IN_MEMORY}/{path}"
    return path.rstrip("/") if is_remote(path) else os.path.realpath(path)


def require_file(path: str) -> None:
    if not is_file(path):
        cause = "is a folder, not a file" if gfile.isdir(path) else "does not exist"
        raise DataError(f"{path} {cause}. Check the path.")


def require_writable(path: str, inputs: Sequence[str] = ()) -> None:
    """Raises now if writing to `path` would fail later, or would replace an input or a link."""
    if not os.path.basename(path) or (not is_remote(path) and os.path.isdir(path)):
        raise DataError(f"{path!r} is a folder. Name a file to write.")
    if resolved(path) in map(resolved, inputs):
        raise DataError(f"{path} is both an input and the output. Choose another output.")
    if is_link(path):
        raise DataError(f"{path} is a link, which the output would replace. Name another file.")
    # The name is random, because all the workers of a job check the same path at the same time.
    probe = hidden(path, secrets.token_hex(4))
    write_bytes(probe, b"")
    remove(probe)


def find_files(names: str, *, text_only: bool = False) -> list[str]:
    """Expands comma-separated paths, patterns and folders to files. Each must match at least one.

    With `text_only`, files such as images are skipped unless they are named directly.
    """
    return [path for paths in find_each(split_names(names), text_only) for path in paths]


def find_each(
    names: Sequence[str], text_only: bool = False, skip: Callable[[str], bool] = lambda _: False
) -> list[list[str]]:
    """Returns the files of each name. A file that matches twice belongs to the first name.

    Files for which `skip` is true are left out, unless a name matches no other file.
    """
    files_by_name, real_paths = [], set()
    duplicates, non_text = [], []
    for name in names:
        matches, kept = _expand(name), []
        for path in list(itertools.filterfalse(skip, matches)) or matches:
            if text_only and path != name and not _could_hold_text(path):
                non_text.append(path)
            elif resolved(path) in real_paths:
                duplicates.append(path)
            else:
                real_paths.add(resolved(path))
                kept.append(path)
        files_by_name.append(kept)
    if non_text and not real_paths:
        raise DataError(
            f"{','.join(names)} matches no text files, only files such as {non_text[0]}. Check "
            "the path."
        )
    if non_text:
        log.warning(f"Skipped {len(non_text):,} files that are not text, such as {non_text[0]}.")
    if duplicates:
        log.warning(
            f"{len(duplicates):,} files are named twice, such as {duplicates[0]}. Each is read "
            "only once."
        )
    return files_by_name


def _expand(name: str) -> list[str]:
    """Returns the files of a path, a pattern or a folder. Raises if there are none."""
    roots = [name] if is_file(name) or gfile.isdir(name) else glob(name)
    paths = [path for root in roots for path in _walk(root) if is_file(path)]
    if not paths:
        cause = "is an empty folder" if roots else "matches no file"
        raise DataError(f"{name} {cause}. Check the path.")
    return list(dict.fromkeys(paths))  # a pattern with ** matches both a folder and its files


def _could_hold_text(path: str) -> bool:
    if is_bookkeeping(path):
        return False
    return not _is_not_text(path) or path.lower().endswith(BINARY_TABLES)


def is_bookkeeping(path: str) -> bool:
    return bool(BOOKKEEPING.fullmatch(os.path.basename(path)))


def _is_not_text(path: str) -> bool:
    return path.lower().endswith(NOT_TEXT + MEDIA_AND_PROGRAMS)


def list_names(folder: str) -> list[str]:
    """Returns the sorted names in a folder, or [] if it is not a folder."""
    if is_file(folder) or not gfile.isdir(folder):
        return []
    return sorted({name.strip("/") for name in gfile.listdir(folder)})


def glob(pattern: str) -> list[str]:
    """Returns the sorted matches of a pattern, in which `**` matches zero or more folders."""
    prefix, stars, suffix = f"/{pattern}".partition("/**/")
    if stars:
        prefix = prefix[1:] or "."
        roots = [prefix] if gfile.isdir(prefix) else glob(prefix)
        folders = [path for root in roots for path in _walk(root) if not is_file(path)]
        # The name of a real folder may contain characters that are special in a pattern.
        escaped = (re.sub(r"[\[\]*?\\]", r"\\\g<0>", folder) for folder in folders)
        return sorted({path for folder in escaped for path in glob(f"{folder}/{suffix}")})
    try:
        return sorted(gfile.glob(pattern))
    except tf.errors.NotFoundError:
        return []


def _walk(path: str, ancestors: tuple[str, ...] = ()) -> Iterator[str]:
    """Yields a path and everything below it, except hidden files and links to an ancestor."""
    real_path = resolved(path)
    if real_path in ancestors:
        return
    yield path
    for name in list_names(path):
        if not name.startswith("."):
            yield from _walk(os.path.join(path, name), (*ancestors, real_path))


def version(path: Input) -> tuple[int, int]:
    """Returns a file's size and its modification time in nanoseconds."""
    if isinstance(path, InMemory):
        return path.version
    stat = gfile.stat(path)
    # TensorFlow rounds the time of a local file.
    return stat.length, stat.mtime_nsec if is_remote(path) else os.stat(path).st_mtime_ns


def split_names(names: str) -> list[str]:
    """Splits comma-separated paths and patterns, unless the whole string is an existing path."""
    parts = [names] if gfile.exists(names) else map(str.strip, names.split(","))
    return list(filter(None, parts))


def read_blocks(path: str) -> Iterator[bytes]:
    with gfile.GFile(path, "rb") as file:
        while block := file.read(2**24):
            yield block


def read_start(path: str, size: int) -> bytes:
    with gfile.GFile(path, "rb") as file:
        return bytes(file.read(size))


def plain_name(path: Input) -> str:
    """Lower-cases a path and removes any compression suffix: A.JSONL.zst → a.jsonl"""
    if isinstance(path, InMemory):
        return f"{path}.jsonl"  # rows in memory are read like JSON Lines
    return re.sub(r"\.(gz|zst)$", "", path.lower())


class Binary(io.RawIOBase):
    """A local or remote file, with the interface that Python's and Arrow's readers expect."""

    def __init__(self, path: str) -> None:
        self._file = gfile.GFile(path, "rb")

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        content = self._file.read(len(buffer))
        memoryview(buffer).cast("B")[: len(content)] = content
        return len(content)

    def seek(self, offset: int, whence: int = 0) -> int:
        self._file.seek(offset, whence)
        return int(self._file.tell())

    def close(self) -> None:
        self._file.close()
        super().close()


def read_lines(path: str, encoding: str = "utf-8", newline: str | None = None) -> Iterator[str]:
    """Streams the lines of a text, .gz or .zst file, without line endings or a byte-order mark.

    With `newline=""`, a line keeps its carriage return.
    """
    require_file(path)
    if _is_not_text(path):
        raise DataError(f"{path} is not a text file. Save it as plain text, or a table as CSV.")
    file: Any
    with io.BufferedReader(Binary(path), 2**20) as file:
        kind = {"gz": "gzip", "zst": "zstd"}.get(path.lower().rpartition(".")[2])
        if kind == "zstd":
            import pyarrow

            file = pyarrow.CompressedInputStream(pyarrow.PythonFile(file, "r"), kind)
        elif kind:
            file = gzip.GzipFile(fileobj=file)
        try:
            yield from decode_lines(file, path, encoding, newline)
        except (OSError, EOFError, zlib.error) as error:
            if "too much memory" in str(error):
                raise DataError(
                    f"{path} was compressed with a window of more than 128 MB. Decompress it with "
                    "`zstd -d --long=31`."
                ) from None
            raise DataError(
                f"{path} is not a valid {kind} file ({error}). Copy it again."
            ) from None


def decode_lines(file: Any, name: str, encoding: str, newline: str | None = None) -> Iterator[str]:
    """Yields the lines of an open binary file, and leaves it open. `name` is used in messages."""
    text, count = io.TextIOWrapper(file, encoding, newline=newline), 0
    try:
        while line := text.readline(MAX_LINE + 1):
            line = line.removesuffix("\n")
            count += 1
            if len(line) > MAX_LINE:
                raise DataError(
                    f"{name}, line {count}: a line may have at most {MAX_LINE:,} characters. "
                    "Split it."
                )
            yield line.removeprefix("\ufeff") if count == 1 else line
    except UnicodeError as error:
        valid_bytes = error.object[: error.start] if isinstance(error, UnicodeDecodeError) else b""
        number = count + valid_bytes.count(b"\n") + 1
        raise DataError(
            f"{name}, line {number}: this is not {encoding.upper()} text. Save it as UTF-8, or "
            f"give its encoding, such as {flag('encoding', 'cp1252')} or "
            f"{flag('encoding', 'utf-16')}."
        ) from None
    finally:
        text.detach()


def read_json(path: str, encoding: str = "utf-8") -> Any:
    return parse_json("\n".join(read_lines(path, encoding)), path)


def read_json_lines(path: Input, encoding: str = "utf-8") -> Iterator[tuple[int, Any]]:
    """Yields each line's number and value. Do not modify a value, since the caller may own it."""
    if isinstance(path, InMemory):
        return enumerate(path.rows, 1)
    numbered = enumerate(read_lines(path, encoding), 1)
    return ((n, parse_json(line, path, n)) for n, line in numbered if line.strip())


def parse_json(text: str, path: str, first_line: int = 1) -> Any:
    """Parses JSON. NaN and Infinity, which Python writes for missing values, become None."""
    if not text.strip():
        raise DataError(f"{path} is empty. Check the path.")
    too_deep = (
        f"{path}, line {first_line}: this JSON nests too deeply (the limit is {MAX_NESTING} "
        "levels), or has a number that is too long. Check the file."
    )
    try:
        value = _DECODER.decode(text)
    except json.JSONDecodeError as error:
        place = f"{path}, line {first_line + error.lineno - 1}, column {error.colno}"
        raise DataError(f"{place}: this is not valid JSON ({error.msg}). Correct it.") from None
    except (RecursionError, ValueError):
        raise DataError(too_deep) from None
    if len(text) > 2 * MAX_NESTING and _nests_too_deeply(value):
        raise DataError(too_deep)
    return value


def _nests_too_deeply(value: Any) -> bool:
    level = [value]
    for _ in range(MAX_NESTING + 1):
        containers = [item for item in level if isinstance(item, list | dict)]
        if not containers:
            return False
        level = []
        for container in containers:
            level += container.values() if isinstance(container, dict) else container
    return True


def hidden(path: str, purpose: str) -> str:
    """Returns the path of a hidden sibling: a/b.txt, "draft" → a/.b.txt.draft"""
    return os.path.join(os.path.dirname(path), f".{os.path.basename(path)}.{purpose}")


@contextlib.contextmanager
def replacing(path: str) -> Iterator[str]:
    """Yields a temporary path, which replaces `path` only if the block finishes successfully."""
    if os.path.dirname(path):
        gfile.makedirs(os.path.dirname(path))
    if is_link(draft := hidden(path, "draft")):
        remove(draft)
    try:
        yield draft
        gfile.rename(draft, path, overwrite=True)
    finally:
        remove(draft)


def write_parts(path: str, parts: Iterable[str | bytes]) -> None:
    """Writes the parts directly to `path`. Use `replacing` to make the write atomic."""
    with gfile.GFile(path, "wb") as file:
        file.write(b"")
        for part in parts:
            file.write(part.encode("utf-8", "replace") if isinstance(part, str) else part)


def parts_of(content: Any) -> Iterator[str | bytes]:
    """Returns text, bytes or a stream of them as parts to write. Other values become JSON."""
    if isinstance(content, str | bytes):
        return iter([content])
    return content if isinstance(content, Iterator) else json_parts(content)


def write_bytes(path: str, content: bytes) -> None:
    with replacing(path) as draft:
        write_parts(draft, [content])


def write_text(path: str, text: str) -> None:
    write_bytes(path, text.encode("utf-8", "replace"))


def json_parts(value: Any, indent: int | None = 2) -> Iterator[str]:
    pieces = json.JSONEncoder(indent=indent, ensure_ascii=False).iterencode(value)
    while part := "".join(itertools.islice(pieces, 2**16)):
        yield part
    yield "\n"


def write_json(path: str, value: Any, indent: int | None = 2) -> None:
    write_text(path, json.dumps(value, indent=indent, ensure_ascii=False) + "\n")


def remove(path: str) -> None:
    """Removes a file or folder if it exists. For a link, it removes only the link."""
    with contextlib.suppress(tf.errors.NotFoundError, FileNotFoundError, NotADirectoryError):
        if is_remote(path):
            (gfile.remove if is_file(path) else gfile.rmtree)(path)
        elif os.path.isdir(path) and not is_link(path):
            shutil.rmtree(path)
        else:
            os.unlink(path.rstrip("/"))
