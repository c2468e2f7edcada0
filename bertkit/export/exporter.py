"""`bertkit export`: writes a draft, checks it against the model, and only then puts it in place."""

import dataclasses
import os
from collections.abc import Mapping
from typing import Any

from ..data.io import files
from ..display.reporting import aligned, amount, log
from ..errors import UsageError, flag
from ..interface import Task
from ..runtime import checksums
from ..storage import migrations, staging, transaction
from ..storage.own_files import OwnFiles
from . import agreement, checking, formats, int8_search, loading
from .draft import Draft, Measured
from .options import ExportOptions


class Exporter:
    """Exports the model at `source`. The constructor refuses a bad request before any long work."""

    def __init__(self, options: ExportOptions, source: str) -> None:
        self.options, self.source = options, source
        self.format = formats.FORMATS[options.format]
        self.format.load()  # fails if the format's packages are not installed
        transaction.recover(options.output_dir, writes=True)
        own_files = self._open_output_folder()
        task = self._open_task()
        self.task = dataclasses.replace(task, settings=migrations.for_publishing(task.settings))
        self.draft = Draft(self.task, self.format, options.batch_size)
        inputs = [options.eval_file] if options.eval_file else []
        own_files.require_free([*staging.made_in(self.draft.folder), self.format.file], inputs)

    def run(self) -> None:
        data = agreement.read_rows(self.task, self.options) if self.options.eval_file else None
        self.draft.write_model(in_int8={})
        self._check()
        if data:
            self._report(self._measure_and_quantize(data))
        self._put_in_place()

    def _open_task(self) -> Task:
        return loading.open_checkpoint(self.source, self.options.settings(), may_adapt=True)

    def _open_output_folder(self) -> OwnFiles:
        """Returns the files of an earlier export in the folder. No other file may be replaced."""
        folder, fix = self.options.output_dir, f"Choose another {flag('output_dir')}."
        if files.is_file(folder):
            raise UsageError(f"{folder} is a file. Give a folder as {flag('output_dir')}.")
        for name in ("run.json", "saved_model.pb"):
            if files.is_file(os.path.join(folder, name)):
                raise UsageError(
                    f"{folder} already holds a model. An export in the same folder would hide that "
                    f"model, because the export is loaded first. {fix}"
                )
        earlier = formats.read_about(folder)
        if earlier and earlier.get("format") != self.format.name:
            raise UsageError(f"{folder} already holds an export as {earlier.get('format')}. {fix}")
        own_files = OwnFiles(folder, earlier.get("files", {}))
        own_files.require_free([] if earlier else [formats.ABOUT_FILE])
        return own_files

    def _check(self) -> None:
        checking.require_same_results(self.task, self.draft.as_export())

    def _measure_and_quantize(self, data: Any) -> dict[str, Measured]:
        """Measures the float32 file and, with --int8, the int8 file that then replaces it."""
        log.info(f"Evaluating the float32 export on {len(data):,} rows.")
        results = {"float32": self.draft.measure(data)}
        if self.options.int8:
            reference = results["float32"].predictions
            results["int8"] = int8_search.quantize(
                self.draft, self._open_task, data, reference, self.options.min_agreement
            )
        return results

    def _report(self, results: Mapping[str, Measured]) -> None:
        """Logs each file's size, speed, agreement and scores, and records them in bertkit.json."""
        reference = results["float32"].predictions
        trial, columns = {}, []
        for name, (predictions, seconds, size) in results.items():
            speed = len(predictions.answers) / seconds
            share = agreement.share(reference, predictions)
            scores = predictions.scores()
            scores = {key: value for key, value in scores.items() if isinstance(value, float)}
            trial[name] = {"bytes": size, "rows_a_second": speed, "agreement": share} | scores
            columns.append(
                {
                    "": name,
                    "size": amount(size),
                    f"{reference.unit} per second": f"{speed:,.1f}",
                    "agreement": f"{share:.2%}",
                    **scores,
                }
            )
        self.draft.about["trial"] = trial
        table = aligned([[row, *(column.get(row, "") for column in columns)] for row in columns[0]])
        log.info(
            f"\n{table}\n\nAgreement is the share of {reference.unit} for which a file and float32 "
            f"give {reference.agreement}."
        )
        if not reference.scores():
            log.info(f"{self.options.eval_file} has no labels, so there are no scores.")

    def _put_in_place(self) -> None:
        folder, size = self.options.output_dir, self.draft.size()
        files.gfile.makedirs(folder)
        with transaction.locked(folder):
            own_files = self._open_output_folder()
            about = self.draft.about | {"is_whole": True}
            about["checksum"] = checksums.of_settings(about)
            own_files.replace(self.draft.folder, [*own_files.entries], formats.ABOUT_FILE, about)
        log.info(
            f"Wrote {own_files.path(self.format.file)} ({amount(size)}), for inputs of up to "
            f"{self.task.length} tokens."
        )
