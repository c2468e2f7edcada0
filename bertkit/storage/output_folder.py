"""Writing a run to its output folder, without mixing two runs or losing a file.

A model and its results are replaced together. So a run that will replace the folder's model holds
its results back, and they are put in place with its export, or at its end.
"""

import contextlib
import os
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any

import filelock

from ..data.io import files
from ..data.pretraining import record_making
from ..display.reporting import log
from ..errors import UsageError, flag
from ..options import RunOptions
from . import earlier_results, run_info, same_run, scope, staging, stored_run
from .curves import CurveWriters, read_curves
from .earlier_results import EARLIER, Origin
from .output import Claim, Curves, Output
from .own_files import OwnFiles, PendingFiles
from .run_info import EXPORT_FOLDERS, TRAINING_FOLDERS, UNFINISHED, USUAL_RESULTS, RunInfo
from .stored_run import RunStart
from .transaction import take_lock

ORIGIN_FACTS = ("sources", "fingerprints")  # in run.json, of each result


class OutputFolder(Output):
    """An output folder on disk.

    Args:
        writes: false on every worker except the chief.
        here: returns a context that places ops on this machine, and not on a TPU's host.
    """

    def __init__(
        self,
        name: str,
        writes: bool = True,
        here: Callable[[], contextlib.AbstractContextManager[object]] = contextlib.nullcontext,
    ) -> None:
        super().__init__()
        self.name, self.writes, self._here = name, writes, here
        self.own_files = OwnFiles(name, {})
        self._replaced: RunInfo = {}  # the run whose model this one overwrites
        self._origins: Mapping[str, Origin | None] = {}
        self._moves: dict[str, dict[str, str]] = {}
        self._inputs: list[str] = []
        self._records: list[str] = []  # this run's files in records/
        self._lock: filelock.BaseFileLock | None = None
        self._writers = CurveWriters()
        require_no_file(name)

    def path(self, *names: str) -> str:
        return self.own_files.path("/".join(names))

    def _open(self) -> RunInfo:
        """Locks the folder, and returns its latest run."""
        if not self._lock:
            files.gfile.makedirs(self.name)
            self._lock = take_lock(self.name)
            scope.defer(self._release)
        stored = run_info.read(self.name)
        self.own_files = run_info.files_of(self.name, stored)
        return stored

    def prepare_records(self, options: RunOptions, kind: str, names: Sequence[str]) -> None:
        """Reserves files in records/, which a run must write before it can `claim` the folder.

        They take long to write, so this refuses now whatever `claim` would refuse for any data.
        """
        stored, wanted = self._open(), run_info.make(options, kind, {"data_checksum": None})
        if stored_run.start_of(self.name, options) is RunStart.CONTINUE:
            checksums = {fact: stored.get(fact) for fact in ("data_checksum", "start_checksum")}
            same_run.require(self.name, stored, wanted | checksums, options)
        scores = USUAL_RESULTS["dev"] if options.do_eval else []
        self.own_files.require_free([*names, *scores, *_model_and_training_files(options)])
        self.run_info = (run_info.of_model(self.name) or wanted) | {"files": self.own_files.entries}
        self.own_files.save = self.note
        self.reserve_records(names)

    def reserve_records(self, names: Sequence[str]) -> None:
        """Adds further files to those of `prepare_records`."""
        self._records += names
        self.own_files.reserve(names)

    def claim(self, options: RunOptions, claim: Claim) -> None:
        """Makes the folder this run's. All that can refuse comes before anything is removed."""
        if not self.writes:
            return
        stored, of_model = self._open(), run_info.of_model(self.name)
        start = stored_run.start_of(self.name, options)  # under the lock, so it cannot change
        self._origins, self._inputs = claim.results, list(claim.inputs)
        if start is RunStart.REUSE_MODEL:
            stored = of_model
            self._require_finished_model(options.init_checkpoint, of_model)
            # Exporting the folder's model again may name that model's files as inputs.
            self._inputs = [p for p in claim.inputs if not stored_run.contains(self.name, p)]
        self._require_room(options, claim, start, stored)

        info = run_info.make(options, claim.kind, claim.facts)
        if start is RunStart.CONTINUE:
            same_run.require(self.name, stored, info, options)
            info["schedule"] = stored.get("schedule", {})
        elif start is RunStart.REUSE_MODEL:
            info = stored or info

        holds_model = bool(stored) and stored_run.has_model(self.name)
        is_overwriting = start is RunStart.CONTINUE and UNFINISHED in of_model
        if is_overwriting or (start is RunStart.NEW and holds_model):
            self._replaced = of_model
        results, origins = self._clear_earlier_run(options, start, stored)
        self.own_files.save = self.note
        if self._replaced or (holds_model and options.do_export):
            self._hold_results_back()
        self._plan_moves(origins)
        results = list(dict.fromkeys([*results, *_folders_of(options)]))
        self.run_info = info | {"results": results, **origins, "files": self.own_files.entries}
        self.note()

    def _require_finished_model(self, checkpoint: str | None, of_model: RunInfo) -> None:
        """Refuses a checkpoint of an unfinished run, whose results would pass for the model's."""
        if not checkpoint or UNFINISHED not in of_model:
            return
        if files.resolved(checkpoint) not in map(files.resolved, (self.name, self.path("model"))):
            raise UsageError(
                f"{checkpoint} belongs to a run that has not finished, and {self.name} "
                "still holds the "
                f"earlier model and its scores. Choose another {flag('output_dir')}, or rerun that "
                "run's command to finish it."
            )

    def _require_room(
        self, options: RunOptions, claim: Claim, start: RunStart, stored: RunInfo
    ) -> None:
        """Refuses to replace a file of the user's, or to write into a folder of theirs."""
        is_new = start is RunStart.NEW
        planned = [*claim.results, *_model_and_training_files(options)]
        if options.do_train and is_new:  # it would continue from any checkpoint that it found
            planned += [n for n in run_info.checkpoint_files(self.name) if ".tempstate" not in n]
        places = [os.path.dirname(name) for name in planned if name.endswith("/vocab.txt")]
        planned += [f"{place}/{name}" for place in places for name in claim.tokenizer_files]
        self.own_files.require_free(planned, self._inputs, through_links=not is_new)
        if options.overwrite:
            return
        for name in _folders_of(options):
            if name not in stored.get("results", []) and files.list_names(self.path(name)):
                raise UsageError(
                    f"{self.path(name)} is not bertkit's, and this run would write in it. Choose "
                    f"another {flag('output_dir')}, or add {flag('overwrite')}, which leaves your "
                    "files there."
                )

    def _clear_earlier_run(
        self, options: RunOptions, start: RunStart, stored: RunInfo
    ) -> tuple[list[str], dict[str, dict[str, str]]]:
        """Removes what this run supersedes. Returns the results that remain, and their origins."""
        results = stored.get("results", [])
        origins: RunInfo = {
            fact: {} if self._replaced else stored.get(fact, {}) for fact in ORIGIN_FACTS
        }
        records = {n for n in self.own_files.entries if n.startswith(f"{run_info.RECORDS}/")}
        stale_records = records.difference(self._records)  # made from an earlier copy of the text
        if start is RunStart.NEW or self._records:
            for name in stale_records:
                record_making.clear_unfinished(self.path(name))
        if start is RunStart.NEW:
            kept = self._files_to_keep(options)
            stored_run.discard(self.own_files, self._inputs, [*kept, *self._records])
            results = [
                name for name in results if name in kept or files.list_names(self.path(name))
            ]
            origins = {fact: _only(kept, by_name) for fact, by_name in origins.items()}
        if self._records:
            self.own_files.remove(stale_records, self._inputs)
        return results, origins

    def _files_to_keep(self, options: RunOptions) -> list[str]:
        """Returns the files of the earlier run that stay while this one trains."""
        names = self.own_files.entries
        if self._replaced:
            return [name for name in names if _is_result(name)]
        if options.overwrite:
            return []
        # The earlier run saved no weights, but it may have written predictions.
        return [name for name in names if "/" not in name or name.startswith(f"{EARLIER}/")]

    def _hold_results_back(self) -> None:
        """Buffers results until the export, so a model and its results are replaced together."""
        self.own_files = PendingFiles(self.own_files)
        if self._replaced:
            earlier = [name for name in self.own_files.entries if _is_result(name)]
            stored_run.warn_of_kept_files(self.name, self.own_files.remove(earlier, self._inputs))

    def _plan_moves(self, origins: RunInfo) -> None:
        self._moves = earlier_results.moves(self.own_files, origins, self._origins)
        self.own_files.require_free(new for moves in self._moves.values() for new in moves.values())

    def _move_earlier_result(self, name: str) -> None:
        """If `name` came from other data, moves it and the results that belong with it."""
        if not (moves := self._moves.get(name)):
            return
        self._moves = {other: group for other, group in self._moves.items() if group != moves}
        self._list_result(EARLIER)
        for old, new in moves.items():
            self.own_files.write(new, files.read_blocks(self.path(old)))
        self.own_files.remove(moves, self._inputs)
        self.note()
        folder = self.path(os.path.dirname(moves[name]))
        log.info(f"The earlier {', '.join(moves)} are moved to {folder}.")

    def note(self, **facts: Any) -> None:
        if self.writes:
            super().note(**facts)
            files.write_json(self.path("run.json"), self._run_json())

    def _run_json(self) -> RunInfo:
        if not self._replaced:
            return self.run_info
        return self._replaced | {
            "format_version": run_info.FORMAT_VERSION,
            "files": self.own_files.entries,
            UNFINISHED: {name: value for name, value in self.run_info.items() if name != "files"},
        }

    def stored_schedule(self) -> Mapping[str, Any] | None:
        return run_info.read(self.name).get("schedule")  # from the file, for every worker

    def write(self, name: str, content: Any) -> None:
        if not self.writes:
            return
        if name not in self._origins:
            self.own_files.require_free([name], self._inputs)
        self._move_earlier_result(name)
        if not isinstance(self.own_files, PendingFiles):
            self._note_origin(name)
        self._list_result(name)
        self.written.append(name)
        self.own_files.write(name, files.parts_of(content))

    def _list_result(self, name: str) -> None:
        self.run_info["results"] = list(dict.fromkeys([*self.run_info["results"], name]))

    def _note_origin(self, name: str) -> None:
        if origin := self._origins.get(name):
            self.run_info["sources"][name] = files.resolved(origin.path)
            self.run_info["fingerprints"][name] = origin.fingerprint

    def read(self, name: str) -> bytes | None:
        return files.read_start(self.path(name), -1) if self.own_files.owns(name) else None

    def remove(self, name: str) -> None:
        self._move_earlier_result(name)
        if self.writes and name in self.own_files.entries:
            self.own_files.remove([name], self._inputs)
            self.note()

    def save_progress(self, name: str, content: bytes) -> None:
        if self.writes:
            self.own_files.write(name, [content])

    @contextlib.contextmanager
    def filling(self, stale: Collection[str]) -> Iterator[str]:
        """Yields a local folder to fill. At the end its files move here and the `stale` files are
        removed, all at once. If it has a model, the results that were held back move with it."""
        with staging.drafting(self.name) as draft:
            yield draft
            self._replace(draft, stale, with_results=os.path.isdir(os.path.join(draft, "model")))

    def _replace(self, draft: str, stale: Collection[str], *, with_results: bool) -> None:
        if with_results and isinstance(pending := self.own_files, PendingFiles):
            stale = {*stale, *pending.move_to(draft)}
            self.own_files, self._replaced = pending.actual, {}
            for name in self.written:
                self._note_origin(name)
        inputs = set(map(files.resolved, self._inputs))
        stale = [name for name in stale if files.resolved(self.path(name)) not in inputs]
        self.own_files.replace(draft, stale, "run.json", self._run_json())

    def replacing_run(
        self, options: RunOptions, kind: str, results: Sequence[str]
    ) -> contextlib.AbstractContextManager[str]:
        """Like `filling`, for an export and its `results` that replace the folder's whole run."""
        self._open()
        self.own_files.require_free([*results, *run_info.EXPORT_FILES], through_links=False)
        self.run_info = run_info.make(options, kind, {"data_checksum": None})
        self.run_info["results"] = [*EXPORT_FOLDERS, *results]
        return self.filling(list(self.own_files.entries))

    def plot(self, curve: str, step: int, values: Mapping[str, float]) -> None:
        super().plot(curve, step, values)
        if self.writes:
            with self._here():
                self._writers.write(self.own_files, curve, step, values)

    def points(self, curve: str) -> Curves:
        """Includes what this run plotted before it was stopped."""
        if curve not in self._curves:
            self._curves[curve] = read_curves(self.name, curve)
        return self._curves[curve]

    def announce(self, names: Sequence[str]) -> None:
        log.info(f"Wrote {', '.join(names)} in {self.name}.")

    def how_to_get_a_head(self, kind: str) -> str:
        """A flag file's --init_checkpoint, given again after training, hides the trained model."""
        if stored_run.has_model(self.name) and run_info.of_model(self.name).get("model") == kind:
            return (
                f"To use the model in {self.name}, add an empty {flag('init_checkpoint', '')} last."
            )
        return super().how_to_get_a_head(kind)

    def flush(self) -> None:
        self._writers.flush()

    def close(self) -> None:
        if isinstance(self.own_files, PendingFiles):  # it replaces a model, but has exported none
            with staging.drafting(self.name) as draft:
                self._replace(draft, (), with_results=True)
            stored_run.remove_empty_saved_model(self.name)
        self._release()

    def _release(self) -> None:
        self._writers.close()
        if self._lock:
            self._lock.release(force=True)
            self._lock = None


def require_no_file(folder: str) -> None:
    if files.is_file(folder):
        raise UsageError(f"{flag('output_dir', folder)} is a file. Name a folder.")


def _folders_of(options: RunOptions) -> list[str]:
    folders = TRAINING_FOLDERS if options.do_train else []
    return folders + EXPORT_FOLDERS if options.do_export else folders


def _model_and_training_files(options: RunOptions) -> list[str]:
    names = [*run_info.EXPORT_FILES, run_info.TRAINED_ROWS] if options.do_export else []
    if options.do_train:
        places = run_info.checkpoint_folders(options)
        names += [f"{place}/{name}" for place in places for name in run_info.COMPANIONS]
        names += [f"tensorboard/{curve}/events" for curve in ("train", "dev")]
    return names


def _is_result(name: str) -> bool:
    """Whether a file is a model or a result, as opposed to what a run needs while it trains."""
    return name.partition("/")[0] not in (*TRAINING_FOLDERS, run_info.RECORDS)


def _only(names: Collection[str], values: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in values.items() if name in names}
