"""Which files of a folder bertkit wrote. All others are the user's, and are never touched.

A file that has been edited since is the user's too, and so is a link and all that lies behind it.
"""

import hashlib
import os
import shutil
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any

from ..data.io import files
from ..errors import UsageError, flag
from . import staging, transaction

# By path in the folder, with / between its parts: the digests that the file may have. It has two
# while it is being replaced, so that a kill leaves it ours. With none, its name is enough: that is
# for checkpoints and curves, which are large or still growing.
Entries = dict[str, list[str]]


def digest(path: str) -> str:
    found = hashlib.sha256()
    for block in files.read_blocks(path):
        found.update(block)
    return found.hexdigest()[:32]


class OwnFiles:
    """`save` stores the `entries`. Files may be written through the links in `open_links`."""

    def __init__(
        self,
        folder: str,
        entries: Entries,
        save: Callable[[], None] = lambda: None,
        open_links: Collection[str] = (),
    ) -> None:
        self.folder, self.entries, self.save, self.open_links = folder, entries, save, open_links
        for name in [name for name in entries if not transaction.is_inside(name)]:
            del entries[name]

    def path(self, name: str) -> str:
        return os.path.join(self.folder, name)

    def _steps(self, name: str) -> list[str]:
        """a/b/c → a, a/b, a/b/c"""
        parts = name.split("/")
        return ["/".join(parts[:count]) for count in range(1, len(parts) + 1)]

    def _link_above(self, name: str, allowed: Collection[str] = ()) -> str | None:
        steps = (step for step in self._steps(name) if step not in allowed)
        return next((step for step in steps if files.is_link(self.path(step))), None)

    def owns(self, name: str, *, through_links: bool = False) -> bool:
        if name not in self.entries or not files.is_file(self.path(name)):
            return False
        if self._link_above(name, self.open_links if through_links else ()):
            return False
        return not self.entries[name] or digest(self.path(name)) in self.entries[name]

    def adopt(self, names: Iterable[str]) -> None:
        """Takes these files, as they are now, for ours."""
        for name in names:
            if files.is_file(self.path(name)):
                self.entries[name] = [digest(self.path(name))]

    def require_free(
        self, names: Iterable[str], inputs: Iterable[str] = (), *, through_links: bool = True
    ) -> None:
        """Fails if writing any of these files would replace one of the user's, or an input."""
        read = set(map(files.resolved, inputs))
        for name in names:
            path = self.path(name)
            blocker = next((s for s in self._steps(name)[:-1] if files.is_file(self.path(s))), None)
            is_there = files.is_file(path) or (not files.is_remote(path) and os.path.exists(path))
            if files.resolved(path) in read:
                cause = "is an input of this run"
            elif link := self._link_above(name, self.open_links):
                path, cause = self.path(link), "is a link of yours"
            elif blocker:
                path, cause = self.path(blocker), "is not bertkit's"
            elif not is_there or self.owns(name, through_links=through_links):
                continue
            elif link := self._link_above(name):
                cause = f"lies behind your link {link}"
            else:
                edited = name in self.entries
                cause = "has changed since bertkit wrote it" if edited else "is not bertkit's"
            raise UsageError(
                f"{path} {cause}, and this run would replace it. Move it, or choose another "
                f"{flag('output_dir')}. Not even {flag('overwrite')} replaces a file of yours."
            )

    def reserve(self, names: Iterable[str]) -> None:
        """Notes files that are ours whatever they come to hold."""
        self.entries.update({name: [] for name in names})
        self.save()

    def write(self, name: str, parts: Iterable[str | bytes]) -> None:
        with files.replacing(self.path(name)) as draft:
            files.write_parts(draft, parts)
            self.require_free([name])
            new = digest(draft)
            self.entries[name] = [*self.entries.get(name, []), new]
            self.save()
        self.entries[name] = [new]
        self.save()

    def replace(
        self, draft: str, stale: Collection[str], info_name: str, info: Mapping[str, Any]
    ) -> None:
        """Takes in the files of a local `draft` folder, and removes what is ours of the `stale`.

        That, and storing the entries as the "files" of the `info`, happens whole or not at all.
        """
        drafts = {name: os.path.join(draft, name) for name in staging.made_in(draft)}
        self.require_free(drafts)
        removed = [name for name in stale if name not in drafts and self.owns(name)]
        entries = {name: own for name, own in self.entries.items() if name not in stale}
        entries |= {name: [digest(path)] for name, path in drafts.items()}
        drafts[info_name] = os.path.join(draft, info_name)
        files.write_json(drafts[info_name], {**info, "files": entries})
        transaction.commit(self.folder, drafts, removed)
        self.entries.clear()
        self.entries.update(entries)
        for name in removed:
            self._prune(name)

    def remove(self, names: Iterable[str], inputs: Iterable[str] = ()) -> list[str]:
        """Removes those that are ours, and the folders that this empties. Returns the others."""
        read, kept = set(map(files.resolved, inputs)), []
        for name in [name for name in names if name in self.entries]:
            if self.owns(name) and files.resolved(self.path(name)) not in read:
                self._delete(name)
                continue
            if files.is_file(self.path(name)):
                kept.append(name)
            del self.entries[name]
        return kept

    def _delete(self, name: str) -> None:
        files.remove(self.path(name))
        self._prune(name)
        del self.entries[name]

    def _prune(self, name: str) -> None:
        for folder in reversed(self._steps(name)[:-1]):
            remove_if_empty(self.path(folder))


class PendingFiles(OwnFiles):
    """The folder as it will be: `write` and `remove` change only what is read through this object.

    To make those changes in the `actual` folder, give the result of `move_to` to its `replace`.
    """

    def __init__(self, actual: OwnFiles) -> None:
        super().__init__(actual.folder, actual.entries, actual.save, actual.open_links)
        self.actual, self._draft = actual, staging.scratch()
        self._changed: set[str] = set()  # written to the draft, or else removed

    def path(self, name: str) -> str:
        return os.path.join(self._draft if name in self._changed else self.folder, name)

    def owns(self, name: str, *, through_links: bool = False) -> bool:
        if name in self._changed:
            return files.is_file(self.path(name))
        return super().owns(name, through_links=through_links)

    def write(self, name: str, parts: Iterable[str | bytes]) -> None:
        self.require_free([name])
        with files.replacing(os.path.join(self._draft, name)) as draft:
            files.write_parts(draft, parts)
        self._changed.add(name)

    def remove(self, names: Iterable[str], inputs: Iterable[str] = ()) -> list[str]:
        names = list(names)
        for name in self._changed.intersection(names):
            files.remove(self.path(name))
        return super().remove([name for name in names if name not in self._changed], inputs)

    def _delete(self, name: str) -> None:
        self._changed.add(name)

    def move_to(self, draft: str) -> list[str]:
        """Moves the new files to a local folder. Returns the names of all that have changed."""
        for name in staging.made_in(self._draft):
            os.makedirs(os.path.dirname(place := os.path.join(draft, name)), exist_ok=True)
            shutil.move(self.path(name), place)
        return sorted(self._changed)


def remove_if_empty(folder: str) -> None:
    if not files.is_link(folder) and files.gfile.isdir(folder) and not files.list_names(folder):
        files.remove(folder)
