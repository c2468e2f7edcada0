"""The one way in and out for text. Paths are strings, so that `gs://` ones stay whole."""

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
MAX_LINE = 2**27  # characters; the whole of SQuAD's training set, on one line, is a third of it
NOT_TEXT = (".arrow", ".doc", ".docx", ".numbers", ".ods", ".odt", ".parquet", ".pdf", ".xlsx")
HOLD_TEXT = (".arrow", ".parquet", ".xlsx")  # of those, the ones that a corpus may be
# What Hugging Face's datasets and Spark write beside a table's own files.
BOOKKEEPING = re.compile(r"(dataset_(dict|infos?)|state)\.json|cache-\w+\.arrow|_SUCCESS")
MEDIA_AND_PROGRAMS = tuple(
    f".{ending}"
    for ending in """
        7z avi avif bin bmp bz2 class db dll dylib epub exe flac gif heic ico jar jpeg jpg m4a mkv
        mov mp3 mp4 npy npz o odp ogg otf pkl png ppt pptx psd pyc rar safetensors so sqlite svg tar
        tar.gz tar.zst tgz tif tiff ttf wav webm webp woff woff2 xls xz zip
    """.split()  # noqa: SIM905
)
MAX_NESTING = 200  # levels of JSON. What `json` itself refuses depends on Python's version.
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
    """Whether there is nothing at `path` to lose."""
    return not is_file(path) or not gfile.stat(path).length


def resolved(path: Input) -> str:
    """The same for every name of one file."""
    if isinstance(path, InMemory):
        return f"{IN_MEMORY}/{path}"
    return path.rstrip("/") if is_remote(path) else os.path.realpath(path)


def require_file(path: str) -> None:
    if not is_file(path):
        cause = "is a folder, not a file" if gfile.isdir(path) else "does not exist"
        raise DataError(f"{path} {cause}. Check the path.")


def require_writable(path: str, inputs: Sequence[str] = ()) -> None:
    """Fails now if writing `path` would fail later, or would destroy an input or a link."""
    if not os.path.basename(path) or (not is_remote(path) and os.path.isdir(path)):
        raise DataError(f"{path!r} is a folder. Name a file to write.")
    if resolved(path) in map(resolved, inputs):
        raise DataError(f"{path} is both an input and the output. Choose another output.")
    if is_link(path):
        raise DataError(f"{path} is a link, which the output would replace. Name another file.")
    # Each worker of a job checks the same path, at the same time.
    write_bytes(probe := hidden(path, secrets.token_hex(4)), b"")
    remove(probe)


def find_files(names: str, *, text_only: bool = False) -> list[str]:
    """The files that comma-separated paths, patterns and folders name. Each must name some.

    With `text_only`, folders and patterns pass over what is plainly something else.
    """
    return [path for paths in find_each(split_names(names), text_only) for path in paths]


def find_each(
    names: Sequence[str], text_only: bool = False, skip: Callable[[str], bool] = lambda _: False
) -> list[list[str]]:
    """The files of each name. One that is named twice belongs to the first."""
    found: list[list[str]] = []
    places, repeated, others = set(), [], []  # where the files really are
    for name in names:
        paths = [name] if is_file(name) or gfile.isdir(name) else glob(name)
        # A pattern with ** matches a folder, and also the files in it.
        named = [*dict.fromkeys(file for path in paths for file in _under(path) if is_file(file))]
        if not (named := [file for file in named if not skip(file)] or named):
            cause = "is an empty folder" if paths else "matches no file"
            raise DataError(f"{name} {cause}. Check the path.")
        found.append([])
        for file in named:
            is_other = _is_not_text(file) and not file.lower().endswith(HOLD_TEXT)
            if text_only and file != name and (is_other or is_bookkeeping(file)):
                others.append(file)
            elif (place := resolved(file)) in places:
                repeated.append(file)
            else:
                places.add(place)
                found[-1].append(file)
    if not places and others:
        raise DataError(
            f"{','.join(names)} names no text, only files such as {others[0]}. Check the path."
        )
    if others:
        log.warning(f"Passed over {len(others):,} files that are not text, such as {others[0]}.")
    if repeated:
        log.warning(
            f"{len(repeated):,} files are named twice, such as {repeated[0]}. Each is read once."
        )
    return found


def is_bookkeeping(path: str) -> bool:
    return bool(BOOKKEEPING.fullmatch(os.path.basename(path)))


def _is_not_text(path: str) -> bool:
    return path.lower().endswith(NOT_TEXT + MEDIA_AND_PROGRAMS)


def list_names(folder: str) -> list[str]:
    """What a folder holds, in order. A folder that is not there holds nothing."""
    if is_file(folder) or not gfile.isdir(folder):
        return []
    return sorted({name.strip("/") for name in gfile.listdir(folder)})


def glob(pattern: str) -> list[str]:
    """`**` stands for any number of folders, or none."""
    top, stars, rest = f"/{pattern}".partition("/**/")
    if stars:
        top = top[1:] or "."
        tops = [top] if gfile.isdir(top) else glob(top)
        folders = [path for top in tops for path in _under(top) if not is_file(path)]
        # What is found is no pattern, whatever its name holds.
        escaped = (re.sub(r"[\[\]*?\\]", r"\\\g<0>", folder) for folder in folders)
        return sorted({path for folder in escaped for path in glob(f"{folder}/{rest}")})
    try:
        return sorted(gfile.glob(pattern))
    except tf.errors.NotFoundError:
        return []


def _under(path: str, above: tuple[str, ...] = ()) -> Iterator[str]:
    """A path, and all that is visible below it. A link to a folder above is not entered."""
    if (place := resolved(path)) not in above:
        yield path
        for name in list_names(path):
            if not name.startswith("."):
                yield from _under(os.path.join(path, name), (*above, place))


def version(path: Input) -> tuple[int, int]:
    """The size and the time of the last change. TensorFlow rounds that of a local file."""
    if isinstance(path, InMemory):
        return path.version
    stat = gfile.stat(path)
    return stat.length, stat.mtime_nsec if is_remote(path) else os.stat(path).st_mtime_ns


def split_names(names: str) -> list[str]:
    """The paths and patterns between commas, unless the whole of it is one path."""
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
    """In lower case, and without the ending of its compression: A.JSONL.zst → a.jsonl"""
    if isinstance(path, InMemory):
        return f"{path}.jsonl"  # whose rules its rows follow
    return re.sub(r"\.(gz|zst)$", "", path.lower())


class Binary(io.RawIOBase):
    """A local or remote file, as Python's and Arrow's readers expect one."""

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
    """Streams a file's lines, without their endings or a byte-order mark. It may be .gz or .zst.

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
                    f"{path} needs a window of over 128 MB. Unpack it with `zstd -d --long=31`."
                ) from None
            raise DataError(
                f"{path} is not a whole {kind} file ({error}). Copy it again."
            ) from None


def decode_lines(file: Any, name: str, encoding: str, newline: str | None = None) -> Iterator[str]:
    """Of a binary file, which is left open."""
    text, done = io.TextIOWrapper(file, encoding, newline=newline), 0
    try:
        while line := text.readline(MAX_LINE + 1):
            if len(line := line.removesuffix("\n")) > MAX_LINE:
                raise DataError(
                    f"{name}, line {done + 1}: a line may have {MAX_LINE:,} characters. Split it."
                )
            done += 1
            yield line.removeprefix("\ufeff") if done == 1 else line
    except UnicodeError as error:
        good = error.object[: error.start] if isinstance(error, UnicodeDecodeError) else b""
        number = done + good.count(b"\n") + 1
        raise DataError(
            f"{name}, line {number}: this is not {encoding.upper()} text. Save it as UTF-8, or "
            f"name its encoding, such as {flag('encoding', 'cp1252')} or "
            f"{flag('encoding', 'utf-16')}."
        ) from None
    finally:
        text.detach()


def read_json(path: str, encoding: str = "utf-8") -> Any:
    return parse_json("\n".join(read_lines(path, encoding)), path)


def read_json_lines(path: Input, encoding: str = "utf-8") -> Iterator[tuple[int, Any]]:
    """Each line's number and value. Leave the values as they are."""
    if isinstance(path, InMemory):
        return enumerate(path.rows, 1)
    numbered = enumerate(read_lines(path, encoding), 1)
    return ((n, parse_json(line, path, n)) for n, line in numbered if line.strip())


def parse_json(text: str, path: str, first_line: int = 1) -> Any:
    """NaN and Infinity, which are not JSON but are what Python writes for a gap, become None."""
    if not text.strip():
        raise DataError(f"{path} is empty. Check the path.")
    too_deep = (
        f"{path}, line {first_line}: this JSON nests too deeply (the limit is {MAX_NESTING} "
        "levels) or has too long a number. Check the file."
    )
    try:
        value = _DECODER.decode(text)
    except json.JSONDecodeError as error:
        place = f"{path}, line {first_line + error.lineno - 1}, column {error.colno}"
        raise DataError(f"{place}: this is not valid JSON ({error.msg}). Correct it.") from None
    except (RecursionError, ValueError):
        raise DataError(too_deep) from None
    level = [value] if len(text) > 2 * MAX_NESTING else []
    for _ in range(MAX_NESTING + 1):
        if not (level := [v for v in level if isinstance(v, list | dict)]):
            return value
        level = [inner for v in level for inner in (v.values() if isinstance(v, dict) else v)]
    raise DataError(too_deep)


def hidden(path: str, purpose: str) -> str:
    return os.path.join(os.path.dirname(path), f".{os.path.basename(path)}.{purpose}")


@contextlib.contextmanager
def replacing(path: str) -> Iterator[str]:
    """Gives a path to write to, which takes the place of `path` only once it is whole."""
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
    """Writes in place, a part at a time."""
    with gfile.GFile(path, "wb") as file:
        file.write(b"")
        for part in parts:
            file.write(part.encode("utf-8", "replace") if isinstance(part, str) else part)


def parts_of(content: Any) -> Iterator[str | bytes]:
    """Text or bytes, and a stream of them, stay as they are. Anything else becomes JSON."""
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
    """Removes a file or a folder, if it is there. Of a link, it removes only the link."""
    with contextlib.suppress(tf.errors.NotFoundError, FileNotFoundError, NotADirectoryError):
        if is_remote(path):
            (gfile.remove if is_file(path) else gfile.rmtree)(path)
        elif os.path.isdir(path) and not is_link(path):
            shutil.rmtree(path)
        else:
            os.unlink(path.rstrip("/"))
