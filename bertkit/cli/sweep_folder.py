"""A sweep's folder: an output folder for each run, and sweep.json, which records the results."""

import dataclasses
import os
import re
import zlib
from collections.abc import Iterable, Sequence
from typing import Any, Self

from ..data.io import files
from ..display.reporting import log
from ..errors import UsageError, flag
from ..options import FineTuningOptions, RunOptions
from ..storage import migrations, run_info
from ..storage.own_files import OwnFiles, remove_if_empty
from ..storage.stored_run import discard
from ..storage.transaction import take_lock
from .sweeps import Run

FORMAT_VERSION = 5
RESULTS = ("results.md", "curves.png")
FILE_OPTIONS = ("data_dir", "train_file", "eval_file", "predict_file", "unlabelled_file")
# A single run may change these options when it resumes, but the runs of a sweep must share them.
ALSO_FIXED = {
    *FILE_OPTIONS,
    *("input_file", "do_predict", "stop_at_step", "max_eval_steps"),
    *("max_answer_length", "n_best_size", "null_score_diff_threshold"),
    *("header_line", "quotes", "literal_labels", "decimal_mark"),
    *("patience", "calibrate", "tune_thresholds", "min_precision", "positive_label"),
    *("holdout_method", "columns", "label_names_file"),
    *("skip_unlabelled", "tag_column", "offset_units"),
}


def _shared_options(options: RunOptions) -> list[str]:
    """Returns the names of the options that must be equal in all runs of a sweep."""
    return [
        name
        for name, about in options.about().items()
        if (not about.free or name in ALSO_FIXED) and name not in ("learning_rate", "seed")
    ]


def _inheritable_options(options: RunOptions) -> list[str]:
    """Returns the names of the omitted options that a new run copies from the first run.

    The runs then stay comparable even if a later release changes a default.
    """
    return [
        name
        for name, about in options.about().items()
        if (about.kept_on_rerun or name == "holdout_method") and not options.is_given(name)
    ]


def _check_paths(folder: str, options: RunOptions, starts: Sequence[str]) -> None:
    if isinstance(options, FineTuningOptions):
        for name in FILE_OPTIONS:
            if (path := getattr(options, name, None)) and not files.gfile.exists(path):
                raise UsageError(f"There is no {path}. Check {flag(name)}.")
    models = [("init_checkpoints", start) for start in starts]
    for name in ("init_checkpoint", "resume_from", "teacher"):
        models.append((name, getattr(options, name, "")))
    for name, path in models:
        if path and os.path.realpath(path).startswith(f"{os.path.realpath(folder)}{os.sep}rate-"):
            raise UsageError(
                f"{flag(name)} is a run of this sweep. Choose another {flag('output_dir')}."
            )


class SweepFolder:
    """A context manager that locks the folder, and continues or replaces the sweep in it."""

    def __init__(
        self,
        name: str,
        script: str,
        options: RunOptions,
        overwrite: bool,
        starts: Sequence[str] = (),
    ) -> None:
        if files.is_file(name):
            raise UsageError(f"{flag('output_dir', name)} is a file. Name a folder.")
        if any(starts):  # the checkpoint then varies by run, like the learning rate
            options = options.but(init_checkpoint=None)
        _check_paths(name, options, starts)  # before --overwrite discards anything
        self.name, self.overwrite = name, overwrite
        self.inherited: dict[str, Any] = {}  # these options make a new run match the existing runs
        self.outdated: list[str] = []  # runs of an earlier sweep that this sweep overwrites
        self.inputs = [
            path for key, path in options.values().items() if key.endswith("_file") and path
        ]
        self.own_files = OwnFiles(name, {}, self._save)
        self.defaults = {field.name: field.default for field in dataclasses.fields(options)}
        self.inheritable = _inheritable_options(options)
        self.state: dict[str, Any] = {
            "format_version": FORMAT_VERSION,
            "script": script,
            "options": options.values(_shared_options(options)),
            "runs": {},
        }

    def _path(self, *names: str) -> str:
        return os.path.join(self.name, *names)

    def __enter__(self) -> Self:
        files.gfile.makedirs(self.name)
        self._lock = take_lock(self.name)
        path = self._path("sweep.json")
        try:
            if files.is_file(path) and not files.is_link(path):
                self._open_stored(files.read_json(path))
            else:
                self.own_files.require_free(["sweep.json", *RESULTS], self.inputs)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        if self._lock:
            self._lock.release(force=True)

    def _open_stored(self, stored: Any) -> None:
        """Takes over the sweep in the folder. `stored` is its sweep.json."""
        if not isinstance(stored, dict) or not self.state.keys() <= stored.keys():
            raise UsageError(
                f"{self._path('sweep.json')} is not bertkit's. Choose another {flag('output_dir')}."
            )
        if stored["format_version"] > FORMAT_VERSION:
            raise UsageError(f"{self.name} was written by a newer bertkit. Upgrade bertkit.")
        self.own_files = OwnFiles(self.name, stored.get("files", {}), self._save)
        migrations.adopt_sweep_files(self.own_files, stored)
        self.own_files.require_free(RESULTS, self.inputs)
        self.outdated = stored.get("outdated", [])
        if self.overwrite:
            self._begin_overwriting(stored["runs"])
        else:
            self._continue(stored)

    def _begin_overwriting(self, runs: Iterable[str]) -> None:
        """Marks the earlier runs as outdated, and discards those that have no model."""
        self.outdated = sorted({*runs, *self.outdated} & {*files.list_names(self.name)})
        for name in [*self.outdated]:
            config = self._path(name, "model", "config.json")
            if files.is_link(self._path(name)) or not files.is_file(config):
                self._discard(name)
        log.info(
            "The earlier sweep's models are kept until this sweep has replaced them. To continue "
            f"this sweep later, omit {flag('overwrite')}."
        )

    def _continue(self, stored: dict[str, Any]) -> None:
        first = self._first_options(stored["runs"])
        inherited = {name: first[name] for name in self.inheritable if first.get(name) is not None}
        self.inherited = inherited
        if first and "holdout_seed" not in stored["options"]:  # its runs did not hold out rows
            self.state["options"].pop("holdout_seed", None)
        differences = self._differences(stored, first, inherited)
        if differences and any(map(self._has_begun, stored["runs"])):
            raise UsageError(
                f"{self.name} holds another sweep: {'; '.join(differences)}. Choose another "
                f"{flag('output_dir')}, or add {flag('overwrite')} to discard that sweep."
            )
        self.state["runs"] = stored["runs"]

    def _differences(
        self, stored: dict[str, Any], first: dict[str, Any], inherited: dict[str, Any]
    ) -> list[str]:
        """Describes each way in which this command differs from the stored sweep."""
        if stored["script"] != self.state["script"]:
            return [f"its script is {stored['script']}"]
        before = self.defaults | stored["options"]
        if method := first.get("holdout_method"):
            first = first | {"holdout_method": method.removesuffix(migrations.EXACT)}
        # An option may also be given the value that the first run resolved it to.
        return [
            f"{flag(name)} was {before[name]} and is now {value}"
            for name, value in self.state["options"].items()
            if name not in inherited and value not in (before[name], first.get(name, before[name]))
        ]

    def _first_options(self, runs: Iterable[str]) -> dict[str, Any]:
        """Returns the stored options of the first run that has begun, if there is one."""
        run = next(filter(self._has_begun, runs), None)
        info = run_info.read(self._path(run)) if run else {"options": {}}
        chosen = info.get("chosen", {})  # the automatic recipe chooses these again for each run
        return {name: value for name, value in info["options"].items() if name not in chosen}

    def _discard(self, name: str) -> None:
        run = self._path(name)
        if files.is_link(run):
            raise UsageError(
                f"{run} is a link that you made. Move it, or choose another {flag('output_dir')}."
            )
        if stored := run_info.read(run):
            discard(run_info.files_of(run, stored), self.inputs)
            files.remove(os.path.join(run, "run.json"))
        if files.is_empty(lock := os.path.join(run, ".lock")):
            files.remove(lock)
        remove_if_empty(run)
        self.outdated.remove(name)

    def _has_begun(self, run: str) -> bool:
        if run in self.outdated:
            return run_info.UNFINISHED in run_info.of_model(self._path(run))
        return files.is_file(self._path(run, "run.json"))

    def command_of(self, run: Run, flags: Sequence[str]) -> list[str]:
        """Returns the script's full command line for a run."""
        if "holdout_seed" not in self.state["options"]:
            flags = [word for word in flags if not word.startswith("--holdout_seed=")]
        name = os.path.basename(run.folder)
        overwrites = self.overwrite or (name in self.outdated and not self._has_begun(name))
        return [
            *flags,
            f"--output_dir={run.folder}",
            *["--overwrite"] * overwrites,
        ]

    def enter(self, rate: float, seed: int, start: str = "") -> Run:
        """Adds a run to the sweep, and returns it. It has its scores if it already finished."""
        name = f"rate-{rate:.15g}-seed-{seed}"
        entry: dict[str, Any] = {"learning_rate": rate, "seed": seed}
        if start := start.rstrip("/"):
            last = re.sub(r"[^\w.-]", "_", os.path.basename(start))[-40:]
            name += f"-from-{last}-{zlib.crc32(ascii(start).encode()):08x}"
            entry["init_checkpoint"] = start
        entry = self.state["runs"].setdefault(name, entry)
        if not self._has_begun(name):  # new, or removed by the user
            entry["metrics"] = None
        self._save()
        return Run(rate, seed, self._path(name), entry.get("metrics"), start=start)

    def record(self, run: Run, failure: str | None) -> None:
        """Stores the scores of a run that has just ended, or its error message."""
        name = os.path.basename(run.folder)
        if failure and not self._has_begun(name):
            raise UsageError(f"The sweep stopped, because {run.folder} could not start. {failure}")
        if failure:
            run.failure = failure
            log.warning(f"{run.folder} failed. The sweep continues without it.")
        else:
            run.metrics = files.read_json(self._path(name, "metrics.json"))
            if name in self.outdated:
                self.outdated.remove(name)
                self.own_files.remove(RESULTS)
        self.state["runs"][name] |= {"metrics": run.metrics, "failure": failure}
        self._save()

    def finish(self, best: Run, table: str, plot: bytes) -> None:
        """Writes the results, and removes the remaining runs of an overwritten sweep."""
        for name in {*self.outdated} - self.state["runs"].keys():
            self._discard(name)
        self.own_files.write(RESULTS[0], [table])
        self.own_files.write(RESULTS[1], [plot])
        self.state["best"] = os.path.basename(best.folder)
        self._save()

    def _save(self) -> None:
        outdated = {"outdated": self.outdated} if self.outdated else {}
        state = self.state | outdated | {"files": self.own_files.entries}
        files.write_json(self._path("sweep.json"), state)
