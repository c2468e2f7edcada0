"""Tracks the files that bertkit wrote in a folder. All other files are the user's, and are kept.

A file that has been edited also counts as the user's, as do symbolic links and their targets.
"""

import hashlib
import os
import shutil
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any

from ..data.io import files
from ..errors import UsageError, flag
from . import staging, transaction

# Maps each relative path, with / as the separator, to the digests that the file may have. A file
# has two digests while it is being replaced, so that it is still recognized after a kill. A file
# with no digest is recognized by name alone. That suits checkpoints and curves, which are large or
# still growing.
Entries = dict[str, list[str]]


def digest(path: str) -> str:
    sha256 = hashlib.sha256()
    for block in files.read_blocks(path):
        sha256.update(block)
    return sha256.hexdigest()[:32]


class OwnFiles:
    """The files that bertkit wrote in a folder.

    `save` is called to store the `entries` when they change. `open_links` lists the symbolic links
    that files may be written through.
    """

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
        """Returns [a, a/b, a/b/c] for a/b/c."""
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
        """Records these files as bertkit's, with their current contents."""
        for name in names:
            if files.is_file(self.path(name)):
                self.entries[name] = [digest(self.path(name))]

    def require_free(
        self, names: Iterable[str], inputs: Iterable[str] = (), *, through_links: bool = True
    ) -> None:
        """Raises an error if writing these files would replace a user's file or an input."""
        input_paths = set(map(files.resolved, inputs))
        for name in names:
            if conflict := self._conflict(name, input_paths, through_links):
                raise UsageError(
                    f"{conflict}, and this run would replace it. Move it, or choose another "
                    f"{flag('output_dir')}. Even {flag('overwrite')} never replaces your files."
                )

    def _conflict(self, name: str, input_paths: Collection[str], through_links: bool) -> str | None:
        """Returns the reason why this file must not be written, or None."""
        path = self.path(name)
        if files.resolved(path) in input_paths:
            return f"{path} is an input of this run"
        if link := self._link_above(name, self.open_links):
            return f"{self.path(link)} is a link that you made"
        for parent in self._steps(name)[:-1]:
            if files.is_file(self.path(parent)):
                return f"{self.path(parent)} is not bertkit's"
        exists = files.is_file(path) or (not files.is_remote(path) and os.path.exists(path))
        if not exists or self.owns(name, through_links=through_links):
            return None
        if link := self._link_above(name):
            return f"{path} lies behind your link {link}"
        if name in self.entries:
            return f"{path} has changed since bertkit wrote it"
        return f"{path} is not bertkit's"

    def reserve(self, names: Iterable[str]) -> None:
        """Records these files as bertkit's by name alone, whatever they later contain."""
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
        """Moves in the files of a local `draft` folder, and removes bertkit's `stale` files.

        `info` is written as `info_name`, with the new entries under "files". All of this is one
        atomic change.
        """
        drafts = {name: os.path.join(draft, name) for name in staging.made_in(draft)}
        self.require_free(drafts)
        removed = [name for name in stale if name not in drafts and self.owns(name)]
        entries = {name: digests for name, digests in self.entries.items() if name not in stale}
        entries |= {name: [digest(path)] for name, path in drafts.items()}
        drafts[info_name] = os.path.join(draft, info_name)
        files.write_json(drafts[info_name], {**info, "files": entries})
        transaction.commit(self.folder, drafts, removed)
        self.entries.clear()
        self.entries.update(entries)
        for name in removed:
            self._prune(name)

    def remove(self, names: Iterable[str], inputs: Iterable[str] = ()) -> list[str]:
        """Removes bertkit's files, except for inputs, and emptied folders. Returns files kept."""
        input_paths, kept = set(map(files.resolved, inputs)), []
        for name in [name for name in names if name in self.entries]:
            if self.owns(name) and files.resolved(self.path(name)) not in input_paths:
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
    """A view of a folder with pending changes. `write` and `remove` affect only this view.

    To apply the changes, pass the result of `move_to` to `actual.replace`.
    """

    def __init__(self, actual: OwnFiles) -> None:
        super().__init__(actual.folder, actual.entries, actual.save, actual.open_links)
        self.actual, self._draft = actual, staging.scratch()
        self._changed: set[str] = set()  # files that were written to the draft, or removed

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
        """Moves the new files to a local folder. Returns the names of all changed files."""
        for name in staging.made_in(self._draft):
            os.makedirs(os.path.dirname(place := os.path.join(draft, name)), exist_ok=True)
            shutil.move(self.path(name), place)
        return sorted(self._changed)


def remove_if_empty(folder: str) -> None:
    if not files.is_link(folder) and files.gfile.isdir(folder) and not files.list_names(folder):
        files.remove(folder)
