"""An output folder: whose run it holds, and writing results to it."""

import contextlib
import os
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any

import filelock
import tensorflow as tf

from .. import scope, staging
from ..data.io import files
from ..data.pretraining import record_making
from ..errors import UsageError, flag
from ..options import RunOptions
from ..own_files import OwnFiles, remove_if_empty
from ..reporting import log
from ..transaction import take_lock
from . import results, run_info
from .checkpoints import prefixes
from .dry_run import DryRun
from .results import EARLIER, Origin
from .run_info import EXPORT_FOLDERS, TRAINING_FOLDERS, USUAL_RESULTS
from .strategy import Devices


class OutputFolder:
    """With several workers, only the chief `writes`."""

    def __init__(
        self,
        name: str,
        devices: Devices,
        is_temporary: bool = False,
        dry_run: DryRun | None = None,
    ) -> None:
        self.is_temporary, self.dry_run = is_temporary, dry_run
        self.written: list[str] = []  # by this run, of its results
        self.name, self.writes, self._here = name, devices.is_chief, devices.here
        self.run_info: dict[str, Any] = {}  # as in run.json
        self._results: Mapping[str, Origin | None] = {}
        self._moves: dict[str, dict[str, str]] = {}
        self._inputs: list[str] = []
        self.own_files = OwnFiles(name, {})
        self._lock: filelock.BaseFileLock | None = None
        self._curves: dict[str, Any] = {}
        self._points: dict[str, dict[str, dict[int, float]]] = {}
        self._prepared: list[str] = []
        if files.is_file(name):
            raise UsageError(f"{flag('output_dir', name)} is a file. Name a folder.")

    def path(self, *names: str) -> str:
        return os.path.join(self.name, *names)

    def scratch(self, devices: Devices) -> str:
        devices.require_shared([self.name])
        return self.path(".bertkit-scratch") if devices.is_remote else staging.scratch()

    def owns(self, checkpoint: str | None) -> bool:
        """Whether a checkpoint is this folder, or one that its run wrote."""
        if not checkpoint:
            return False
        inner = os.path.relpath(files.resolved(checkpoint), files.resolved(self.name))
        if not files.is_remote(checkpoint) and inner.startswith(".."):  # checkpoints/ may be a link
            inner = os.path.relpath(checkpoint, self.name)
        return inner.split(os.sep)[0] in (".", *TRAINING_FOLDERS, *EXPORT_FOLDERS)

    @property
    def has_model(self) -> bool:
        return files.is_file(self.path("model", "config.json"))

    @property
    def has_begun(self) -> bool:
        """Whether it holds weights, which a rerun goes on from."""
        return self.has_model or bool(prefixes(self.path("checkpoints")))

    def how_to_get_a_head(self, kind: str) -> str:
        """A recipe's --init_checkpoint, typed again after training, hides the trained model."""
        if self.has_model and run_info.read(self.name).get("model") == kind:
            return (
                f"To use the model in {self.name}, add an empty {flag('init_checkpoint', '')} last."
            )
        return f"Train it with {flag('do_train')}, or name a trained model."

    def _open(self) -> run_info.RunInfo:
        if not self._lock:
            files.gfile.makedirs(self.name)
            self._lock = take_lock(self.name)
            scope.defer(self.close)
        stored = run_info.read(self.name)
        self.own_files = run_info.files_of(self.name, stored)
        return stored

    def prepare(self, options: RunOptions, kind: str, names: Sequence[str]) -> None:
        """For files in records/, which a run must write before it can `claim` the folder.

        They take long to write. So it refuses now what `claim` would for any data.
        """
        stored, wanted = self._open(), run_info.make(options, kind, {"data_checksum": None})
        if stored and self.has_begun and not options.overwrite:
            same = {fact: stored.get(fact) for fact in ("data_checksum", "start_checksum")}
            run_info.require_same_run(self.name, stored, wanted | same, options)
        scores = USUAL_RESULTS["dev"] if options.do_eval else []
        self.own_files.require_free([*names, *scores, *self._planned(options, is_new=False)])
        self.run_info = (stored or wanted) | {"files": self.own_files.entries}
        self.own_files.save = self.note

    def reserve(self, names: Sequence[str]) -> None:
        """Takes such files for this run's, once it is prepared."""
        self._prepared += names
        self.own_files.reserve(names)

    def claim(
        self,
        options: RunOptions,
        kind: str,
        data_checksum: int | None,
        origins: Mapping[str, Origin | None] | None = None,
        inputs: Iterable[str] = (),
        tokenizer_files: Sequence[str] = (),
        **facts: Any,
    ) -> None:
        """Makes the folder this run's. It refuses to mix two runs, or to lose a file.

        `origins` has the results that the run will write, each with the input that it comes from.
        """
        if not self.writes:
            return
        stored, self._results = self._open(), origins or {}
        wanted = run_info.make(options, kind, {"data_checksum": data_checksum, **facts})
        made = stored.get("results", [])  # all that bertkit has written here, folders too
        needed = [*TRAINING_FOLDERS] if options.do_train else []
        if options.do_export:
            needed += EXPORT_FOLDERS

        holds_run = bool(stored) and self.has_begun
        start = options.init_checkpoint
        uses_own = not options.do_train and (not start or self.owns(start))
        continues = holds_run and not uses_own and not options.overwrite
        discards = not uses_own and not continues and bool(holds_run or options.do_train)
        # Exporting the folder's own model again may name that model's files.
        self._inputs = [path for path in inputs if not (uses_own and self.owns(path))]
        planned = self._planned(options, is_new=discards)
        places = [os.path.dirname(name) for name in planned if name.endswith("/vocab.txt")]
        planned += [f"{place}/{name}" for place in places for name in tokenizer_files]
        self.own_files.require_free(planned, self._inputs, through_links=not discards)
        foreign = [
            name for name in needed if name not in made and files.list_names(self.path(name))
        ]
        if foreign and not options.overwrite:
            raise UsageError(
                f"{self.path(foreign[0])} is not bertkit's, and this run would write in it. Choose "
                f"another {flag('output_dir')}, or add {flag('overwrite')}, which leaves your "
                "files there."
            )

        known = {fact: stored.get(fact, {}) for fact in ("sources", "fingerprints")}
        if continues:
            run_info.require_same_run(self.name, stored, wanted, options)
            wanted["schedule"] = stored.get("schedule", {})  # it goes on as it began
        stale = {n for n in self.own_files.entries if n.startswith(f"{run_info.RECORDS}/")}
        stale -= {*self._prepared}
        for name in stale if discards or self._prepared else ():
            record_making.clear_unfinished(self.path(name))
        if discards:
            # Without --overwrite, the run there saved nothing. But it may have predicted.
            kept = [
                n for n in self.own_files.entries if "/" not in n or n.startswith(f"{EARLIER}/")
            ]
            kept = [] if options.overwrite else kept
            discard(self.own_files, self._inputs, [*kept, *self._prepared])
            made = [name for name in made if name in kept or files.list_names(self.path(name))]
            known = {f: {n: v for n, v in own.items() if n in kept} for f, own in known.items()}
        if self._prepared:  # those of an earlier copy of the text
            self.own_files.remove(stale, self._inputs)
        self._moves = results.moves(self.own_files, known, self._results)
        self.own_files.require_free(place for own in self._moves.values() for place in own.values())
        self.run_info = (stored if uses_own and stored else wanted) | {
            "results": list(dict.fromkeys([*made, *needed])),
            **known,
            "files": self.own_files.entries,
        }
        self.own_files.save = self.note
        self.note()

    def _planned(self, options: RunOptions, is_new: bool) -> list[str]:
        names = [*self._results]
        if options.do_export:
            names += [*run_info.EXPORT_FILES, run_info.TRAINED_ROWS]
        if options.do_train:
            places = run_info.CHECKPOINT_FOLDERS[: 1 + options.keep_best]
            names += [f"{place}/{name}" for place in places for name in run_info.COMPANIONS]
            names += [f"tensorboard/{curve}/events" for curve in ("train", "dev")]
        if options.do_train and is_new:  # it would continue from them
            names += [n for n in run_info.checkpoint_files(self.name) if ".tempstate" not in n]
        return names

    def _set_aside(self, name: str) -> None:
        """If `name` is of other data, moves it and the results that belong with it."""
        if not (places := self._moves.get(name)):
            return
        self._moves = {other: own for other, own in self._moves.items() if own != places}
        self.run_info["results"] = [*dict.fromkeys([*self.run_info["results"], EARLIER])]
        for own, place in places.items():
            self.own_files.write(place, files.read_blocks(self.path(own)))
        self.own_files.remove(places, self._inputs)
        self.note()
        folder = self.path(os.path.dirname(places[name]))
        log.info(f"The earlier {', '.join(places)} are moved to {folder}.")

    def note(self, **facts: Any) -> None:
        """Adds to run.json."""
        if self.writes:
            self.run_info |= facts
            files.write_json(self.path("run.json"), self.run_info)

    def write(self, name: str, content: Any) -> None:
        """Writes a result: text or bytes, a stream of them, or else JSON."""
        if not self.writes:
            return
        if name not in self._results:
            self.own_files.require_free([name], self._inputs)
        self._set_aside(name)
        if origin := self._results.get(name):
            self.run_info["sources"][name] = files.resolved(origin.path)
            self.run_info["fingerprints"][name] = origin.fingerprint
        self.run_info["results"] = [*dict.fromkeys([*self.run_info["results"], name])]
        self.written.append(name)
        self.own_files.write(name, files.parts_of(content))

    def remove(self, name: str) -> None:
        """Removes a result that is out of date, unless it is the user's."""
        self._set_aside(name)
        if self.writes and name in self.own_files.entries:
            self.own_files.remove([name], self._inputs)
            self.note()

    @contextlib.contextmanager
    def filling(self, stale: Collection[str]) -> Iterator[str]:
        """Gives a local folder to fill. Once all is whole, its files take their places here, and
        the `stale` ones go."""
        with staging.drafting(self.name) as draft:
            yield draft
            read = {*map(files.resolved, self._inputs)}
            stale = [name for name in stale if files.resolved(self.path(name)) not in read]
            self.own_files.replace(draft, stale, "run.json", self.run_info)

    def replacing_run(
        self, options: RunOptions, kind: str, names: Sequence[str]
    ) -> contextlib.AbstractContextManager[str]:
        """The same for an export, with results of these `names`, in place of all that is here."""
        self._open()
        self.own_files.require_free([*names, *run_info.EXPORT_FILES], through_links=False)
        self.run_info = run_info.make(options, kind, {"data_checksum": None})
        self.run_info["results"] = [*EXPORT_FOLDERS, *names]
        return self.filling([*self.own_files.entries])

    def plot(self, curve: str, step: int, values: Mapping[str, float]) -> None:
        for name, value in values.items():
            self.points(curve).setdefault(name, {})[step] = value
        if not self.writes or self.is_temporary:
            return
        with self._here():
            if curve not in self._curves:
                path = self.path("tensorboard", curve)
                earlier = set(files.list_names(path))
                self._curves[curve] = tf.summary.create_file_writer(
                    path, max_queue=1000, flush_millis=20_000
                )
                new = set(files.list_names(path)) - earlier
                self.own_files.reserve(f"tensorboard/{curve}/{name}" for name in new)
            with self._curves[curve].as_default(step):
                for name, value in values.items():
                    tf.summary.scalar(name, value)
            if curve == "dev":  # later scores are compared with these, after a kill too
                self.flush()

    def points(self, curve: str) -> dict[str, dict[int, float]]:
        """All that this run has plotted, before it was stopped too, by name and step."""
        if curve not in self._points:
            self._points[curve] = read_curves(self.name, curve)
        return self._points[curve]

    def flush(self) -> None:
        for writer in self._curves.values():
            writer.flush()

    def close(self) -> None:
        while self._curves:
            self._curves.popitem()[1].close()
        if self._lock:
            self._lock.release(force=True)
            self._lock = None


def discard(own_files: OwnFiles, inputs: Iterable[str] = (), but: Collection[str] = ()) -> None:
    """Removes what a run wrote. Its run.json stays."""
    for name in run_info.checkpoint_files(own_files.folder):  # what a kill left of a save
        if name.partition(".tempstate")[0] in own_files.entries:
            own_files.entries.setdefault(name, [])
    had_export = "saved_model/saved_model.pb" in own_files.entries
    if kept := own_files.remove([n for n in own_files.entries if n not in but], inputs):
        log.warning(
            f"{len(kept):,} files of the earlier run are kept, such as {own_files.path(kept[0])}: "
            "they are edited, are inputs, or lie behind a link."
        )
    if had_export and not files.is_link(own_files.path("saved_model")):
        for name in ("saved_model/assets", "saved_model"):  # TensorFlow makes an empty one
            remove_if_empty(own_files.path(name))


def read_curves(folder: str, curve: str) -> dict[str, dict[int, float]]:
    """What `plot` wrote, by name and step. Where a resumed run repeats steps, it wins."""
    found: dict[str, dict[int, float]] = {}
    place = os.path.join(folder, "tensorboard", curve)
    for name in (name for name in files.list_names(place) if ".tfevents." in name):
        with contextlib.suppress(tf.errors.DataLossError):  # the end of a killed run's file
            for event in tf.compat.v1.train.summary_iterator(os.path.join(place, name)):
                for value in (
                    v
                    for v in event.summary.value
                    if v.metadata.plugin_data.plugin_name == "scalars"
                ):
                    points = found.setdefault(value.tag, {})
                    points[event.step] = float(tf.make_ndarray(value.tensor))
    return found
