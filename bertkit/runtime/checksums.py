"""Checks that an export's files have not changed since they were written, except for CRLF."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from .errors import UsageError

TEXT_SUFFIXES = (".json", ".txt", ".codes")  # written with LF, which Git on Windows makes CRLF
DIGEST_LENGTH = 32  # hexadecimal digits of a SHA-256
CHANGED = "is cut short, or has changed since it was written"


def damaged(export: str, cause: str) -> UsageError:
    return UsageError(
        f"The export {export} is damaged: {cause}. Copy it again, or export the model again."
    )


def of_settings(about: Mapping[str, Any]) -> str:
    """Returns the digest of bertkit.json, without the fields that are digests themselves."""
    settings = {name: value for name, value in about.items() if name not in ("files", "checksum")}
    return of_text(json.dumps(settings, ensure_ascii=False).encode("utf-8", "replace"))


def of_text(content: bytes) -> str:
    return hashlib.sha256(content.replace(b"\r\n", b"\n")).hexdigest()[:DIGEST_LENGTH]


def of_file(path: Path) -> str:
    if path.suffix in TEXT_SUFFIXES:
        return of_text(path.read_bytes())
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:DIGEST_LENGTH]


def require_intact(folder: str, about: Mapping[str, Any], export: str) -> None:
    """`about` is the folder's bertkit.json, and `export` is the folder's name in messages."""
    is_unchanged = about.get("checksum") in (None, of_settings(about))
    if not (is_unchanged and about.get("is_whole") and isinstance(about.get("files"), dict)):
        raise damaged(export, "bertkit.json is unfinished, or has changed since it was written")
    for name, digests in about["files"].items():
        path = Path(folder, name)
        if not path.is_file():
            raise damaged(export, f"{name} is missing")
        if of_file(path) not in digests:
            raise damaged(export, f"{name} {CHANGED}")
