"""The one way in and out for text. Paths are strings, so that `gs://` ones stay whole."""

import codecs
import contextlib
import gzip
import io
import json
import os
import zlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import tensorflow as tf

from .errors import DataError

gfile = tf.io.gfile
PathLike = str | os.PathLike[str]
MAX_LINE = 2**27  # characters; the whole of SQuAD's training set, on one line, is a third of it
NOT_TEXT = (".doc", ".docx", ".numbers", ".ods", ".odt", ".parquet", ".pdf", ".xlsx")
MAX_NESTING = 200  # levels of JSON


def is_remote(path: str) -> bool:
    return "://" in path


def is_file(path: str) -> bool:
    # On ram://, `exists` also matches by prefix; `stat` does not.
    try:
        return not gfile.stat(path).is_directory
    except (tf.errors.NotFoundError, tf.errors.FailedPreconditionError):
        return False


def require_file(path: str) -> None:
    if not is_file(path):
        cause = "is a folder, not a file" if gfile.isdir(path) else "does not exist"
        raise DataError(f"{path} {cause}. Check the path.")


def require_writable(path: str, inputs: Sequence[str] = ()) -> None:
    """Fails now if writing `path` would fail later, or would destroy an input."""
    if not os.path.basename(path) or (not is_remote(path) and os.path.isdir(path)):
        raise DataError(f"{path!r} is a folder. Name a file to write.")
    if os.path.realpath(path) in map(os.path.realpath, inputs):
        raise DataError(f"{path} is both an input and the output. Choose another output.")
    write_bytes(f"{path}.probe", b"")
    remove(f"{path}.probe")


def find_files(names: str) -> list[str]:
    """The files that comma-separated paths, patterns and folders name. Each must name some."""
    found: list[str] = []
    for name in [names] if gfile.exists(names) else filter(None, map(str.strip, names.split(","))):
        paths = [name] if is_file(name) or gfile.isdir(name) else glob(name)
        files = [file for path in paths for file in _files_under(path)]
        if not files:
            cause = "is an empty folder" if paths else "matches no file"
            raise DataError(f"{name} {cause}. Check the path.")
        found += files
    return list(dict.fromkeys(found))


def list_names(folder: str) -> list[str]:
    """What a folder holds, in order. A folder that is not there holds nothing."""
    if is_file(folder) or not gfile.isdir(folder):
        return []
    return sorted({name.strip("/") for name in gfile.listdir(folder)})


def glob(pattern: str) -> list[str]:
    try:
        return sorted(gfile.glob(pattern))
    except tf.errors.NotFoundError:
        return []


def _files_under(path: str) -> list[str]:
    if is_file(path):
        return [path]
    visible = (name for name in list_names(path) if not name.startswith("."))
    return [file for name in visible for file in _files_under(os.path.join(path, name))]


def read_lines(path: str, encoding: str = "utf-8") -> Iterator[str]:
    """Streams a file's lines, without their endings or a byte-order mark. It may be gzipped."""
    require_file(path)
    if path.lower().endswith(NOT_TEXT):
        raise DataError(f"{path} is not a text file. Save it as plain text, or a table as CSV.")
    with gfile.GFile(path, "rb") as raw:
        file = gzip.GzipFile(fileobj=raw) if path.lower().endswith(".gz") else raw
        try:
            yield from decode_lines(file.read, path, encoding)
        except (gzip.BadGzipFile, EOFError, zlib.error) as error:
            raise DataError(f"{path} is not a whole gzip file ({error}). Copy it again.") from None


def decode_lines(read: Callable[[int], bytes], name: str, encoding: str) -> Iterator[str]:
    decoder = io.IncrementalNewlineDecoder(codecs.getincrementaldecoder(encoding)(), translate=True)
    done, unfinished, chunk = 0, "", b"?"
    while chunk:
        chunk = read(max(2**20, len(unfinished)))  # it doubles, so a long line takes linear time
        try:
            text = unfinished + decoder.decode(chunk, final=not chunk)
        except UnicodeError as error:
            good = error.object[: error.start] if isinstance(error, UnicodeDecodeError) else b""
            raise DataError(_undecodable(name, done + good.count(b"\n") + 1, encoding)) from None
        *lines, unfinished = (text if done else text.removeprefix("\ufeff")).split("\n")
        if max(len(unfinished), len(lines[0]) if lines else 0) > MAX_LINE:
            raise DataError(
                f"{name}, line {done + 1}: a line may have {MAX_LINE:,} characters. Split it."
            )
        done += len(lines)
        yield from lines
    if unfinished:
        yield unfinished


def _undecodable(name: str, line: int, encoding: str) -> str:
    return (
        f"{name}, line {line}: this is not {encoding.upper()} text. Save it as UTF-8, or name its "
        "encoding, such as --encoding=cp1252 or --encoding=utf-16."
    )


def read_json(path: str, encoding: str = "utf-8") -> Any:
    return parse_json("\n".join(read_lines(path, encoding)), path)


def parse_json(text: str, path: str, first_line: int = 1) -> Any:
    if not text.strip():
        raise DataError(f"{path} is empty. Check the path.")
    too_deep = (
        f"{path}, line {first_line}: this JSON nests too deeply (the limit is {MAX_NESTING} "
        "levels) or has too long a number. Check the file."
    )
    try:
        value = json.loads(text)
    except json.JSONDecodeError as error:
        place = f"{path}, line {first_line + error.lineno - 1}, column {error.colno}"
        raise DataError(f"{place}: this is not valid JSON ({error.msg}). Correct it.") from None
    except (RecursionError, ValueError):
        raise DataError(too_deep) from None
    level = [value]
    for _ in range(MAX_NESTING + 1):
        if not (level := [v for v in level if isinstance(v, list | dict)]):
            return value
        level = [inner for v in level for inner in (v.values() if isinstance(v, dict) else v)]
    raise DataError(too_deep)


@contextlib.contextmanager
def replacing(path: str) -> Iterator[str]:
    """Gives a path to write to, which takes the place of `path` only once it is whole."""
    if os.path.dirname(path):
        gfile.makedirs(os.path.dirname(path))
    draft = os.path.join(os.path.dirname(path), f".{os.path.basename(path)}.draft")
    try:
        yield draft
        gfile.rename(draft, path, overwrite=True)
    finally:
        remove(draft)


def write_bytes(path: str, content: bytes) -> None:
    with replacing(path) as draft, gfile.GFile(draft, "wb") as file:
        file.write(content)


def write_text(path: str, text: str) -> None:
    write_bytes(path, text.encode("utf-8", "replace"))


def write_json(path: str, value: Any, indent: int | None = 2) -> None:
    write_text(path, json.dumps(value, indent=indent, ensure_ascii=False) + "\n")


def remove(path: str) -> None:
    """Removes a file or a folder, if it is there."""
    with contextlib.suppress(tf.errors.NotFoundError):
        (gfile.remove if is_file(path) else gfile.rmtree)(path)
