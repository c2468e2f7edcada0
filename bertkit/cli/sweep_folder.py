"""A sweep's folder: an output folder for each run, and sweep.json, which says how each ended."""

import dataclasses
import os
import re
import zlib
from collections.abc import Iterable, Sequence
from typing import Any, Self

from ..data.io import files
from ..display.reporting import log
from ..errors import UsageError
from ..options import FineTuningOptions, RunOptions
from ..storage import migrations
from ..storage.own_files import OwnFiles, remove_if_empty
from ..storage.transaction import take_lock
from ..training import run_info
from ..training.folder import discard
from .sweeps import Run

FORMAT_VERSION = 5
RESULTS = ("results.md", "curves.png")
FILE_OPTIONS = ("data_dir", "train_file", "eval_file", "predict_file", "unlabelled_file")
# One run may change these when it continues. Runs that are to be compared may not.
ALSO_FIXED = {
    *FILE_OPTIONS,
    *("input_file", "do_predict", "stop_at_step", "max_eval_steps"),
    *("max_answer_length", "n_best_size", "null_score_diff_threshold"),
    *("header_line", "quotes", "literal_labels", "decimal_mark"),
    *(
        "patience",
        "calibrate",
        "tune_thresholds",
        "min_precision",
        "positive_label",
        "holdout_method",
        "columns",
        "label_names_file",
    ),
    *("skip_unlabelled", "tag_column", "offset_units"),
}


def _check_paths(folder: str, options: RunOptions, starts: Sequence[str]) -> None:
    for flag in FILE_OPTIONS if isinstance(options, FineTuningOptions) else ():
        if (path := getattr(options, flag, None)) and not files.gfile.exists(path):
            raise UsageError(f"There is no {path}. Check --{flag}.")
    named = [*options.values(["init_checkpoint", "resume_from"]).items()]
    named += [("teacher", getattr(options, "teacher", None))]
    for flag, path in [*(("init_checkpoints", start) for start in starts), *named]:
        if path and os.path.realpath(path).startswith(f"{os.path.realpath(folder)}{os.sep}rate-"):
            raise UsageError(f"--{flag} is a run of this sweep. Choose another --output_dir.")


class SweepFolder:
    def __init__(
        self,
        name: str,
        script: str,
        options: RunOptions,
        overwrite: bool,
        starts: Sequence[str] = (),
    ) -> None:
        if files.is_file(name):
            raise UsageError(f"--output_dir={name} is a file. Name a folder.")
        if any(starts):  # it is then a run's own, as its learning rate is
            options = options.but(init_checkpoint=None)
        _check_paths(name, options, starts)  # before --overwrite discards anything
        self.name, self.overwrite = name, overwrite
        self.kept: list[str] = []  # flags that make a new run like those that are there
        self.outdated: list[str] = []  # the runs of a sweep that this one overwrites
        self.inputs = [v for n, v in options.values().items() if n.endswith("_file") and v]
        self.own_files = OwnFiles(name, {}, self._save)
        fixed = [n for n, about in options.about().items() if not about.free or n in ALSO_FIXED]
        self.defaults = {field.name: field.default for field in dataclasses.fields(options)}
        self.left_open = [
            name
            for name, about in options.about().items()
            if (about.kept or name == "holdout_method") and not options.is_given(name)
        ]
        self.state: dict[str, Any] = {
            "format_version": FORMAT_VERSION,
            "script": script,
            "options": options.values(n for n in fixed if n not in ("learning_rate", "seed")),
            "runs": {},
        }

    def _path(self, *names: str) -> str:
        return os.path.join(self.name, *names)

    def __enter__(self) -> Self:
        files.gfile.makedirs(self.name)
        self._lock = take_lock(self.name)
        try:
            if files.is_file(self._path("sweep.json")) and not files.is_link(
                self._path("sweep.json")
            ):
                self._continue(files.read_json(self._path("sweep.json")))
            else:
                self.own_files.require_free(["sweep.json", *RESULTS], self.inputs)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        if self._lock:
            self._lock.release(force=True)

    def _continue(self, stored: Any) -> None:
        if not isinstance(stored, dict) or not self.state.keys() <= stored.keys():
            raise UsageError(
                f"{self._path('sweep.json')} is not bertkit's. Choose another --output_dir."
            )
        if stored["format_version"] > FORMAT_VERSION:
            raise UsageError(f"{self.name} was written by a newer bertkit. Upgrade bertkit.")
        self.own_files = OwnFiles(self.name, stored.get("files", {}), self._save)
        migrations.adopt_sweep_files(self.own_files, stored)
        self.own_files.require_free(RESULTS, self.inputs)
        self.outdated += stored.get("outdated", [])
        if self.overwrite:
            self.outdated[:] = sorted(
                {*stored["runs"], *self.outdated} & {*files.list_names(self.name)}
            )
            for name in [*self.outdated]:
                if files.is_link(self._path(name)) or not files.is_file(
                    self._path(name, "model", "config.json")
                ):
                    self._discard(name)
            log.info(
                "The earlier sweep's models stay until this one has replaced them. To continue "
                "this one, leave out --overwrite."
            )
            return
        first = self._first_options(stored["runs"])
        # What the user leaves to bertkit, a new run does as the first did, in whichever release.
        kept = {name: first[name] for name in self.left_open if first.get(name) is not None}
        self.kept = [f"--{n}={v}" for n, v in kept.items() if v != self.defaults[n]]
        if first and "holdout_seed" not in stored["options"]:  # so its runs hold no rows out
            self.state["options"].pop("holdout_seed", None)
        before = self.defaults | stored["options"]
        differences = [
            f"--{name} was {before[name]} and is now {value}"
            for name, value in self.state["options"].items()
            if before[name] != value and name not in kept and first.get(name, before[name]) != value
        ]
        if stored["script"] != self.state["script"]:
            differences = [f"it is of {stored['script']}"]
        if differences and any(map(self._has_begun, stored["runs"])):
            raise UsageError(
                f"{self.name} holds another sweep: {'; '.join(differences)}. Choose another "
                "--output_dir, or add --overwrite to discard that sweep."
            )
        self.state["runs"] = stored["runs"]

    def _first_options(self, runs: Iterable[str]) -> dict[str, Any]:
        run = next(filter(self._has_begun, runs), None)
        info = run_info.read(self._path(run)) if run else {"options": {}}
        # The recipe chooses anew for each run's own model.
        options = {n: v for n, v in info["options"].items() if n not in info.get("chosen", {})}
        if method := options.get("holdout_method"):
            options["holdout_method"], _ = migrations.holdout_rule(method, None)
        return options

    def _discard(self, name: str) -> None:
        run = self._path(name)
        if files.is_link(run):
            raise UsageError(f"{run} is a link of yours. Move it, or choose another --output_dir.")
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
        if "holdout_seed" not in self.state["options"]:
            flags = [word for word in flags if not word.startswith("--holdout_seed=")]
        name = os.path.basename(run.folder)
        overwrites = self.overwrite or (name in self.outdated and not self._has_begun(name))
        return [*flags, f"--output_dir={run.folder}", *self.kept, *["--overwrite"] * overwrites]

    def enter(self, rate: float, seed: int, start: str = "") -> Run:
        """A run, with its scores if it has finished."""
        name, about = f"rate-{rate:.15g}-seed-{seed}", {"learning_rate": rate, "seed": seed}
        if start := start.rstrip("/"):
            last = re.sub(r"[^\w.-]", "_", os.path.basename(start))[-40:]
            name += f"-from-{last}-{zlib.crc32(ascii(start).encode()):08x}"
        known = self.state["runs"].setdefault(
            name, about | ({"init_checkpoint": start} if start else {})
        )
        if not self._has_begun(name):  # new, or removed by the user
            known["metrics"] = None
        self._save()
        return Run(rate, seed, self._path(name), known.get("metrics"), start=start)

    def note(self, run: Run, failure: str | None) -> None:
        name = os.path.basename(run.folder)
        if failure and not self._has_begun(name):
            raise UsageError(f"The sweep ends, since {run.folder} could not start. {failure}")
        if failure:
            run.failure = failure
            log.warning(f"{run.folder} failed. The sweep goes on without it.")
        else:
            run.metrics = files.read_json(self._path(name, "metrics.json"))
            if name in self.outdated:
                self.outdated.remove(name)
                self.own_files.remove(RESULTS)
        self.state["runs"][name] |= {"metrics": run.metrics, "failure": failure}
        self._save()

    def finish(self, best: Run, table: str, plot: bytes) -> None:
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
