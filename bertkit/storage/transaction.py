"""Replaces several files of a folder atomically: either all of them change, or none does.

1. Each new file is written next to its target, as .NAME.new. A full disk fails at this step.
2. A journal lists the files, and records which of them already exist.
3. The old files are renamed to .NAME.old, and then the new files to their final names. A reader
   may briefly find files missing, but never sees old and new files together.
4. The journal is removed. This commits the change.

An error is rolled back at once. After a kill, the next process to open the folder rolls it back.
"""

import contextlib
import os
import shutil
from collections.abc import Iterable, Iterator, Mapping

import filelock
import tensorflow as tf

from ..data.io import files
from ..errors import UsageError, flag

JOURNAL = ".bertkit-journal"


def commit(folder: str, drafts: Mapping[str, str], removed: Iterable[str] = ()) -> None:
    """Moves local `drafts` into a locked folder, by name, and deletes the `removed` files."""
    paths = {name: os.path.join(folder, name) for name in (*drafts, *removed)}
    journal = os.path.join(folder, JOURNAL)
    try:
        for path in paths.values():
            _remove_temporaries(path)
        for name, draft in drafts.items():
            files.gfile.makedirs(os.path.dirname(paths[name]))
            transfer = files.gfile.copy if files.is_remote(folder) else shutil.move
            transfer(draft, files.hidden(paths[name], "new"))
        existed = {name: files.is_file(path) for name, path in paths.items()}
        files.write_json(journal, existed)
        for name in filter(existed.get, paths):
            files.gfile.rename(paths[name], files.hidden(paths[name], "old"))
        for name in drafts:
            files.gfile.rename(files.hidden(paths[name], "new"), paths[name])
        files.remove(journal)
    finally:
        with contextlib.suppress(
            OSError, tf.errors.OpError
        ):  # the journal stays, for a later retry
            _roll_back(folder)
            for path in paths.values():
                _remove_temporaries(path)


def _remove_temporaries(path: str) -> None:
    for purpose in ("new", "old"):
        if files.is_file(temporary := files.hidden(path, purpose)) or files.is_link(temporary):
            files.remove(temporary)


def _roll_back(folder: str) -> None:
    if not files.is_file(journal := os.path.join(folder, JOURNAL)):
        return
    for name, existed in files.read_json(journal).items():
        path = os.path.join(folder, name)
        if not is_inside(name):
            continue
        if files.is_file(old := files.hidden(path, "old")):
            files.gfile.rename(old, path, overwrite=True)
        elif not existed and not files.is_file(files.hidden(path, "new")) and files.is_file(path):
            files.remove(path)
        _remove_temporaries(path)
    files.remove(journal)


def is_inside(name: str) -> bool:
    """Whether a name stays inside its folder. A stored list of files cannot be trusted."""
    return not os.path.isabs(name) and ".." not in name.split("/")


def recover(source: str, *, writes: bool = False) -> None:
    """Rolls back a change that a killed process left unfinished.

    A reader also checks the parent of `source`, which may be the model/ of an output folder.
    """
    folders = [source]
    if not writes:
        folders.append(os.path.dirname(source.rstrip("/")))
    for folder in folders:
        if not files.is_file(os.path.join(folder, JOURNAL)):
            continue
        if files.is_remote(folder) and not writes:  # without a lock, the writer may still be alive
            raise UsageError(
                f"The files of {folder} are being replaced. Wait for the command that writes them, "
                "or run that command again if it was killed."
            )
        if lock := take_lock(folder):
            lock.release()


@contextlib.contextmanager
def locked(folder: str) -> Iterator[None]:
    lock = take_lock(folder)
    try:
        yield
    finally:
        if lock:
            lock.release(force=True)


def take_lock(folder: str) -> filelock.BaseFileLock | None:
    """Locks a folder, and rolls back any unfinished change. A remote folder cannot be locked."""
    lock = None
    if not files.is_remote(folder):
        path = os.path.join(folder, ".lock")
        if files.is_link(path) or not files.is_empty(path):
            raise UsageError(
                f"{path} is not bertkit's. Move it, or choose another {flag('output_dir')}."
            )
        lock = filelock.FileLock(path, blocking=False, is_singleton=True)
        try:
            lock.acquire()
        except filelock.Timeout:
            raise UsageError(
                f"Another process is using {folder}. Wait for it, or choose another "
                f"{flag('output_dir')}."
            ) from None
    _roll_back(folder)
    return lock
