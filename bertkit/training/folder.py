"""An output folder: whose run it holds, and writing results to it.

A model and its results are replaced together. So in a folder that has a model, a run that will
replace it keeps its own results aside, and they are put in place with its export, or at its end.
"""

import contextlib
import os
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any

import filelock
import tensorflow as tf

from ..data.io import files
from ..data.pretraining import record_making
from ..display.reporting import log
from ..errors import UsageError, flag
from ..options import RunOptions
from ..storage import scope, staging
from ..storage.own_files import OwnFiles, PendingFiles, remove_if_empty
from ..storage.transaction import take_lock
from . import results, run_info
from .checkpoints import prefixes
from .dry_run import DryRun
from .results import EARLIER, Origin
from .run_info import EXPORT_FOLDERS, TRAINING_FOLDERS, UNFINISHED, USUAL_RESULTS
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
        self._replaced: run_info.RunInfo = {}  # the run of the model that this one overwrites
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
        return self.own_files.path("/".join(names))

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
    def has_latest_model(self) -> bool:
        """Whether model/ is of the latest run, and not of one that it has yet to overwrite."""
        return self.has_model and UNFINISHED not in run_info.of_model(self.name)

    @property
    def has_begun(self) -> bool:
        """Whether it holds weights, which a rerun goes on from."""
        return self.has_model or bool(prefixes(self.path("checkpoints")))

    def how_to_get_a_head(self, kind: str) -> str:
        """A recipe's --init_checkpoint, typed again after training, hides the trained model."""
        if self.has_model and run_info.of_model(self.name).get("model") == kind:
            return (
                f"To use the model in {self.name}, add an empty {flag('init_checkpoint', '')} last."
            )
        return f"Train it with {flag('do_train')}, or name a trained model."

    def _open(self) -> run_info.RunInfo:
        if not self._lock:
            files.gfile.makedirs(self.name)
            self._lock = take_lock(self.name)
            scope.defer(self._release)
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
        self.run_info = (run_info.of_model(self.name) or wanted) | {"files": self.own_files.entries}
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
        start, of_model = options.init_checkpoint, run_info.of_model(self.name)
        uses_own = not options.do_train and (not start or self.owns(start))
        if uses_own and UNFINISHED in of_model:
            self._require_model(start)
            stored = of_model
        made = stored.get("results", [])  # all that bertkit has written here, folders too
        needed = [*TRAINING_FOLDERS] if options.do_train else []
        if options.do_export:
            needed += EXPORT_FOLDERS

        holds_run = bool(stored) and self.has_begun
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
        holds_model = holds_run and self.has_model
        if (discards and holds_model) or (continues and UNFINISHED in of_model):
            self._replaced, known = of_model, {fact: {} for fact in known}
        if discards:
            kept = self._outlasting_discard(options)
            discard(self.own_files, self._inputs, [*kept, *self._prepared])
            made = [name for name in made if name in kept or files.list_names(self.path(name))]
            known = {f: {n: v for n, v in own.items() if n in kept} for f, own in known.items()}
        if self._prepared:  # those of an earlier copy of the text
            self.own_files.remove(stale, self._inputs)
        self.own_files.save = self.note
        if self._replaced or (holds_model and options.do_export):
            self._keep_results_aside()
        self._moves = results.moves(self.own_files, known, self._results)
        self.own_files.require_free(place for own in self._moves.values() for place in own.values())
        self.run_info = (stored if uses_own and stored else wanted) | {
            "results": list(dict.fromkeys([*made, *needed])),
            **known,
            "files": self.own_files.entries,
        }
        self.note()

    def _outlasting_discard(self, options: RunOptions) -> list[str]:
        """The files of the earlier run that stay while this one trains."""
        names = self.own_files.entries
        if self._replaced:
            return [name for name in names if _is_result(name)]
        if options.overwrite:
            return []
        # The run there saved nothing. But it may have predicted.
        return [name for name in names if "/" not in name or name.startswith(f"{EARLIER}/")]

    def _keep_results_aside(self) -> None:
        """If this run overwrites another, it sees neither that one's model nor its results."""
        self.own_files = PendingFiles(self.own_files)
        if self._replaced:
            earlier = [name for name in self.own_files.entries if _is_result(name)]
            _warn_of_kept(self.name, self.own_files.remove(earlier, self._inputs))

    def _require_model(self, start: str | None) -> None:
        """Refuses a checkpoint of the unfinished run, whose results would pass for the model's."""
        own = {files.resolved(path) for path in (self.name, self.path("model"))}
        if start and files.resolved(start) not in own:
            raise UsageError(
                f"{start} is of a run that has not finished, and {self.name} still holds the "
                f"earlier model and its scores. Choose another {flag('output_dir')}, or rerun that "
                "run's command to finish it."
            )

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
            files.write_json(self.path("run.json"), self._stored_info())

    def _stored_info(self) -> run_info.RunInfo:
        if not self._replaced:
            return self.run_info
        return self._replaced | {
            "format_version": run_info.FORMAT_VERSION,
            "files": self.own_files.entries,
            UNFINISHED: {name: value for name, value in self.run_info.items() if name != "files"},
        }

    def write(self, name: str, content: Any) -> None:
        """Writes a result: text or bytes, a stream of them, or else JSON."""
        if not self.writes:
            return
        if name not in self._results:
            self.own_files.require_free([name], self._inputs)
        self._set_aside(name)
        if not isinstance(self.own_files, PendingFiles):
            self._note_origin(name)
        self.run_info["results"] = [*dict.fromkeys([*self.run_info["results"], name])]
        self.written.append(name)
        self.own_files.write(name, files.parts_of(content))

    def _note_origin(self, name: str) -> None:
        if origin := self._results.get(name):
            self.run_info["sources"][name] = files.resolved(origin.path)
            self.run_info["fingerprints"][name] = origin.fingerprint

    def remove(self, name: str) -> None:
        """Removes a result that is out of date, unless it is the user's."""
        self._set_aside(name)
        if self.writes and name in self.own_files.entries:
            self.own_files.remove([name], self._inputs)
            self.note()

    @contextlib.contextmanager
    def filling(self, stale: Collection[str]) -> Iterator[str]:
        """Gives a local folder to fill. Once all is whole, its files take their places here, and
        the `stale` ones go. If it has a model, the results that were kept aside come with it."""
        with staging.drafting(self.name) as draft:
            yield draft
            self._replace(draft, stale, with_results=os.path.isdir(os.path.join(draft, "model")))

    def _replace(self, draft: str, stale: Collection[str], *, with_results: bool) -> None:
        if with_results and isinstance(pending := self.own_files, PendingFiles):
            stale = {*stale, *pending.move_to(draft)}
            self.own_files, self._replaced = pending.actual, {}
            for name in self.written:
                self._note_origin(name)
        read = {*map(files.resolved, self._inputs)}
        stale = [name for name in stale if files.resolved(self.path(name)) not in read]
        self.own_files.replace(draft, stale, "run.json", self._stored_info())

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
        """Ends a run that has succeeded."""
        if isinstance(self.own_files, PendingFiles):  # it replaces a model, and has exported none
            with staging.drafting(self.name) as draft:
                self._replace(draft, (), with_results=True)
            _remove_empty_saved_model(self.name)
        self._release()

    def _release(self) -> None:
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
    kept = own_files.remove([n for n in own_files.entries if n not in but], inputs)
    _warn_of_kept(own_files.folder, kept)
    if had_export:
        _remove_empty_saved_model(own_files.folder)


def _is_result(name: str) -> bool:
    """Whether a file is a model or tells of one, and is not what a run needs to train."""
    return name.partition("/")[0] not in (*TRAINING_FOLDERS, run_info.RECORDS)


def _warn_of_kept(folder: str, kept: Sequence[str]) -> None:
    if kept:
        log.warning(
            f"{len(kept):,} files of the earlier run are kept, such as "
            f"{os.path.join(folder, kept[0])}: they are edited, are inputs, or lie behind a link."
        )


def _remove_empty_saved_model(folder: str) -> None:
    if not files.is_link(os.path.join(folder, "saved_model")):
        for name in ("saved_model/assets", "saved_model"):  # TensorFlow makes an empty one
            remove_if_empty(os.path.join(folder, name))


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
