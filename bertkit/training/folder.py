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
from ..errors import UsageError
from ..flags import RunOptions
from ..ledger import Ledger, remove_if_empty
from ..reporting import log
from . import record
from .checkpoints import prefixes
from .record import EXPORT_FOLDERS, TRAINING_FOLDERS, USUAL_RESULTS
from .rehearsal import Rehearsal
from .strategy import Devices


class OutputFolder:
    """With several workers, only the chief `writes`."""

    def __init__(
        self,
        name: str,
        devices: Devices,
        is_temporary: bool = False,
        rehearsal: Rehearsal | None = None,
    ) -> None:
        self.is_temporary, self.rehearsal = is_temporary, rehearsal
        self.written: list[str] = []  # by this run, of its results
        self.name, self.writes, self._here = name, devices.is_chief, devices.here
        self.record: dict[str, Any] = {}  # as in run.json
        self._results: Mapping[str, str | None] = {}
        self._inputs: list[str] = []
        self.ledger = Ledger(name, {})
        self._lock: filelock.BaseFileLock | None = None
        self._curves: dict[str, Any] = {}
        self._points: dict[str, dict[str, dict[int, float]]] = {}
        self._prepared: list[str] = []
        if files.is_file(name):
            raise UsageError(f"--output_dir={name} is a file. Name a folder.")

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

    def how_to_get_a_head(self, kind: str) -> str:
        """A recipe's --init_checkpoint, typed again after training, hides the trained model."""
        if self.has_model and record.read(self.name).get("model") == kind:
            return f"To use the model in {self.name}, add an empty --init_checkpoint= last."
        return "Train it with --do_train, or name a trained model."

    def _open(self) -> record.Record:
        if not self._lock:
            files.gfile.makedirs(self.name)
            self._lock = take_lock(self.name)
            scope.defer(self.close)
        stored = record.read(self.name)
        self.ledger = record.ledger_of(self.name, stored)
        return stored

    def _holds_run(self, stored: record.Record) -> bool:
        return bool(stored) and bool(self.has_model or prefixes(self.path("checkpoints")))

    def prepare(self, options: RunOptions, kind: str, names: Sequence[str]) -> None:
        """For files in records/, which a run must write before it can `claim` the folder.

        They take long to write. So it refuses now what `claim` would for any data.
        """
        stored, wanted = self._open(), record.make(options, kind, {"data_checksum": None})
        if self._holds_run(stored) and not options.overwrite:
            same = {fact: stored.get(fact) for fact in ("data_checksum", "start_checksum")}
            record.require_same_run(self.name, stored, wanted | same, options)
        results = USUAL_RESULTS["dev"] * bool(options.do_eval)
        self.ledger.require_free([*names, *results, *self._planned(options, is_new=False)])
        self.record = (stored or wanted) | {"files": self.ledger.entries}
        self.ledger.save = self.note

    def reserve(self, names: Sequence[str]) -> None:
        """Takes such files for this run's, once it is prepared."""
        self._prepared += names
        self.ledger.reserve(names)

    def claim(
        self,
        options: RunOptions,
        kind: str,
        data_checksum: int | None,
        results: Mapping[str, str | None] | None = None,
        inputs: Iterable[str] = (),
        tokenizer_files: Sequence[str] = (),
        **facts: Any,
    ) -> None:
        """Makes the folder this run's. It refuses to mix two runs, or to lose a file.

        `results` are the files that the run will write, each with the input that it comes from.
        """
        if not self.writes:
            return
        stored, self._results = self._open(), results or {}
        wanted = record.make(options, kind, {"data_checksum": data_checksum, **facts})
        made = stored.get("results", [])  # all that bertkit has written here, folders too
        needed = TRAINING_FOLDERS * bool(options.do_train) + EXPORT_FOLDERS * bool(
            options.do_export
        )

        holds_run = self._holds_run(stored)
        start = options.init_checkpoint
        uses_own = not options.do_train and (not start or self.owns(start))
        continues = holds_run and not uses_own and not options.overwrite
        discards = not uses_own and not continues and bool(holds_run or options.do_train)
        # Exporting the folder's own model again may name that model's files.
        self._inputs = [path for path in inputs if not (uses_own and self.owns(path))]
        planned = self._planned(options, is_new=discards)
        places = [os.path.dirname(name) for name in planned if name.endswith("/vocab.txt")]
        planned += [f"{place}/{name}" for place in places for name in tokenizer_files]
        self.ledger.require_free(planned, self._inputs, through_links=not discards)
        foreign = [
            name for name in needed if name not in made and files.list_names(self.path(name))
        ]
        if foreign and not options.overwrite:
            raise UsageError(
                f"{self.path(foreign[0])} is not bertkit's, and this run would write in it. Choose "
                "another --output_dir, or add --overwrite, which leaves your files there."
            )

        sources = stored.get("sources", {})
        if continues:
            record.require_same_run(self.name, stored, wanted, options)
            wanted["schedule"] = stored.get("schedule", {})  # it goes on as it began
        stale = {n for n in self.ledger.entries if n.startswith(f"{record.RECORDS}/")}
        stale -= {*self._prepared}
        for name in stale if discards or self._prepared else ():
            record_making.clear_unfinished(self.path(name))
        if discards:
            # Without --overwrite, the run there saved nothing. But it may have predicted.
            kept = [] if options.overwrite else [n for n in self.ledger.entries if "/" not in n]
            discard(self.ledger, self._inputs, [*kept, *self._prepared])
            made = [name for name in made if name in kept or files.list_names(self.path(name))]
            sources = {name: path for name, path in sources.items() if name in kept}
        if self._prepared:  # those of an earlier copy of the text
            self.ledger.remove(stale, self._inputs)
        if not (discards and options.overwrite):
            self._warn_of_other_inputs(stored, rescores=continues and bool(options.do_train))
        self.record = (stored if uses_own and stored else wanted) | {
            "results": list(dict.fromkeys([*made, *needed])),
            "sources": sources,
            "files": self.ledger.entries,
        }
        self.ledger.save = self.note
        self.note()

    def _planned(self, options: RunOptions, is_new: bool) -> list[str]:
        names = [*self._results, *record.EXPORT_FILES * bool(options.do_export)]
        if options.do_train:
            places = record.CHECKPOINT_FOLDERS[: 1 + options.keep_best]
            names += [f"{place}/{name}" for place in places for name in record.COMPANIONS]
            names += [f"tensorboard/{curve}/events" for curve in ("train", "dev")]
        if options.do_train and is_new:  # it would continue from them
            names += [n for n in record.checkpoint_files(self.name) if ".tempstate" not in n]
        return names

    def _warn_of_other_inputs(self, stored: Mapping[str, Any], rescores: bool) -> None:
        replaced: dict[tuple[str, str], list[str]] = {}
        for name, source in self._results.items():
            if rescores and name in ("metrics.json", "eval_results.txt"):
                continue
            earlier = stored.get("sources", {}).get(name)
            if "sources" not in stored and "predictions" in name:
                earlier = stored.get("options", {}).get("predict_file") or "an earlier file"
            is_other = earlier and source and files.resolved(earlier) != files.resolved(source)
            if is_other and source and files.is_file(self.path(name)):
                replaced.setdefault((earlier, source), []).append(name)
        for (earlier, source), names in replaced.items():
            log.warning(
                f"The results for {source} replace those for {earlier} in {self.name}: "
                f"{', '.join(names)}. To keep both, give each file an --output_dir of its own, and "
                "name the model with --init_checkpoint."
            )

    def note(self, **facts: Any) -> None:
        """Adds to run.json."""
        if self.writes:
            self.record |= facts
            files.write_json(self.path("run.json"), self.record)

    def write(self, name: str, content: Any) -> None:
        """Writes a result: text or bytes, a stream of them, or else JSON."""
        if not self.writes:
            return
        if name not in self._results:
            self.ledger.require_free([name], self._inputs)
        elif source := self._results[name]:
            self.record["sources"][name] = files.resolved(source)
        if name not in self.record["results"]:
            self.record["results"].append(name)
        self.written.append(name)
        if isinstance(content, str | bytes):
            content = iter([content])
        self.ledger.write(
            name, content if isinstance(content, Iterator) else files.json_parts(content)
        )

    def remove(self, name: str) -> None:
        """Removes a result that is out of date, unless it is the user's."""
        if self.writes and name in self.ledger.entries:
            self.ledger.remove([name], self._inputs)
            self.note()

    @contextlib.contextmanager
    def filling(self, name: str, marker: str) -> Iterator[str]:
        """Gives a local folder to fill. Its files move to `name` once all are whole."""
        with (
            contextlib.ExitStack() as after,
            staging.replacing_folder(self.path(name), marker) as draft,
        ):
            yield draft
            made = {f"{name}/{file}": os.path.join(draft, file) for file in staging.made_in(draft)}
            after.enter_context(self.ledger.placing(made))
        others = (f"{name}/{file}" for file in record.OPTIONAL_FILES)
        for stale in {*record.EXPORT_FILES, *others} - made.keys():
            if stale.startswith(f"{name}/"):
                self.remove(stale)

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
                self.ledger.reserve(f"tensorboard/{curve}/{name}" for name in new)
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


def discard(ledger: Ledger, inputs: Iterable[str] = (), but: Collection[str] = ()) -> None:
    """Removes what a run wrote. Its record stays."""
    for name in record.checkpoint_files(ledger.folder):  # what a kill left of a save
        if name.partition(".tempstate")[0] in ledger.entries:
            ledger.entries.setdefault(name, [])
    had_export = "saved_model/saved_model.pb" in ledger.entries
    if kept := ledger.remove([n for n in ledger.entries if n not in but], inputs):
        log.warning(
            f"{len(kept):,} files of the earlier run are kept, such as {ledger.path(kept[0])}: "
            "they are edited, are inputs, or lie behind a link."
        )
    if had_export and not files.is_link(ledger.path("saved_model")):
        for name in ("saved_model/assets", "saved_model"):  # TensorFlow makes an empty one
            remove_if_empty(ledger.path(name))


def take_lock(folder: str) -> filelock.BaseFileLock | None:
    if files.is_remote(folder):
        return None
    path = os.path.join(folder, ".lock")
    if files.is_link(path) or not files.is_empty(path):
        raise UsageError(f"{path} is not bertkit's. Move it, or choose another --output_dir.")
    lock = filelock.FileLock(path, blocking=False, is_singleton=True)
    try:
        lock.acquire()
    except filelock.Timeout:
        raise UsageError(
            f"Another process is using {folder}. Wait for it, or choose another --output_dir."
        ) from None
    return lock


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
