"""Replacing several files of a folder at once: all of them change, or none does.

1. Each new file is put beside its place, as .NAME.new. A full disk shows here.
2. A journal lists the files, and says which of them exist.
3. The old files are renamed to .NAME.old, and then the new ones to their names. So a reader may
   find files missing for a moment, but never old and new ones together.
4. The journal is removed. From then on the change has happened.

A failure is undone at once. After a kill, whoever opens the folder next finds the journal.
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
    """Moves local `drafts` to their names in a locked folder, and removes the other names."""
    paths = {name: os.path.join(folder, name) for name in (*drafts, *removed)}
    journal = os.path.join(folder, JOURNAL)
    try:
        for path in paths.values():
            _clear(path)
        for name, draft in drafts.items():
            files.gfile.makedirs(os.path.dirname(paths[name]))
            bring = files.gfile.copy if files.is_remote(folder) else shutil.move
            bring(draft, files.hidden(paths[name], "new"))
        existed = {name: files.is_file(path) for name, path in paths.items()}
        files.write_json(journal, existed)
        for name in filter(existed.get, paths):
            files.gfile.rename(paths[name], files.hidden(paths[name], "old"))
        for name in drafts:
            files.gfile.rename(files.hidden(paths[name], "new"), paths[name])
        files.remove(journal)
    finally:
        with contextlib.suppress(OSError, tf.errors.OpError):  # the journal stays for another try
            _undo(folder)
            for path in paths.values():
                _clear(path)


def _clear(path: str) -> None:
    for purpose in ("new", "old"):
        if files.is_file(spare := files.hidden(path, purpose)) or files.is_link(spare):
            files.remove(spare)


def _undo(folder: str) -> None:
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
        _clear(path)
    files.remove(journal)


def is_inside(name: str) -> bool:
    """A stored list of files may have been copied from anywhere."""
    return not os.path.isabs(name) and ".." not in name.split("/")


def recover(source: str, *, writes: bool = False) -> None:
    """Undoes what a kill left half done, in the folder that is or holds this model."""
    for folder in [source] if writes else [source, os.path.dirname(source.rstrip("/"))]:
        if not files.is_file(os.path.join(folder, JOURNAL)):
            continue
        if files.is_remote(folder) and not writes:  # no lock tells whether the writer is alive
            raise UsageError(
                f"The files of {folder} are being replaced. Wait; or, if the command that writes "
                "them was killed, run it again."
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
    """Makes the folder this process's, and whole. A bucket cannot be locked."""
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
    _undo(folder)
    return lock
