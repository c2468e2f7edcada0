"""Evaluates any model that `bertkit.load` opens, with the reader and the metrics of its task."""

import os
from collections.abc import Sequence
from typing import Any

from ..data.io import files
from ..data.io.inputs import Input
from ..display.reporting import log
from ..errors import UsageError, flag
from ..export import loading
from ..export.serving import Origin
from ..interface import Predictor, Task
from ..options import EvaluationOptions
from ..runtime.embedding import Embedder
from ..storage import staging, transaction
from ..storage.own_files import OwnFiles
from ..training import overlap
from . import cut_texts, intervals
from .report import Comparison, Difference, Report

ABOUT_FILE = "evaluation.json"
STORED_FIELDS = ("model", "metrics", "intervals", "unknown_labels", "size", "speed")


def evaluate(models: Sequence[Any], path: Input, options: EvaluationOptions) -> Comparison:
    """Scores the models on the rows at `path`, and compares each model with the first.

    A model is a predictor, a result of `bertkit.train`, or anything that `bertkit.load` opens.
    """
    if not models:
        raise UsageError("There is no model to evaluate. Give at least one model.")
    if options.output_dir:
        _open_output_folder(options.output_dir)  # to fail before any long work
    predictors = [open_model(model, options.batch_size) for model in models]
    origins = [loading.origin_of(predictor) for predictor in predictors]
    tasks = [origin.task() for origin in origins]
    if options.corpus_file and not all(isinstance(p, Embedder) for p in predictors):
        raise UsageError(f"{flag('corpus_file')} is only for embedding models. Leave it out.")
    splits = [task.read(path, options) for task in tasks]

    reports, first_draws = Comparison(), intervals.Draws()
    for number, (origin, task, data) in enumerate(zip(origins, tasks, splits, strict=True)):
        title = origin.name or (f"model {number}" if len(models) > 1 else "The model")
        report, draws = _score(title, origin, task, data, path, options.batch_size)
        if number == 0:
            first_draws = draws
        else:
            report.differences = _differences(reports[0], first_draws, report, draws)
        reports.append(report)
    if options.output_dir:
        _write(reports, options.output_dir)
    return reports


def open_model(model: Any, batch_size: int) -> Predictor[Any]:
    model = getattr(model, "model", model)  # a result of `bertkit.train` holds its predictor
    if isinstance(model, str | os.PathLike):
        return loading.load(os.path.expanduser(model), batch_size, {})
    if not isinstance(model, Predictor):
        raise UsageError(
            "A model must be a folder, a Hugging Face name, or a result of bertkit.load or "
            f"bertkit.train, not {model!r:.40}."
        )
    return model


def _score(
    title: str, origin: Origin, task: Task, data: Any, path: Input, batch_size: int
) -> tuple[Report, intervals.Draws]:
    """Returns one model's report, and the bootstrap draws behind its intervals."""
    run = origin.timed(task.scored_by, batch_size)
    predictions, unknown_labels = task.evaluate(data, run)
    scores = predictions.scores()
    if not scores:
        raise UsageError(
            f"{path} has no labels to score this model on. Check its columns, or name the label "
            f"column with {flag('label_column')}."
        )
    draws, score_intervals = {}, {}
    if resampler := predictions.resampler():
        draws = intervals.draw(resampler)
        score_intervals = intervals.of_scores(scores, draws, resampler)
    scores |= overlap.count(data, overlap.trained_rows(None, origin.name))
    overlap.describe(path, scores)
    scores |= cut_texts.report(task, data, title, path)
    report = Report(
        model=title,
        path=path,
        predictions=predictions,
        metrics=scores,
        intervals=score_intervals,
        unknown_labels=dict(unknown_labels),
        size=origin.size,
        speed=len(predictions.answers) / run.seconds,
    )
    return report, draws


def _differences(
    first: Report, first_draws: intervals.Draws, other: Report, other_draws: intervals.Draws
) -> dict[str, Difference]:
    """Returns `other` minus `first`, for each score that has an interval in both reports."""
    has_same_score = first.predictions.best_by == other.predictions.best_by
    has_same_rows = first.metrics.get("eval_examples") == other.metrics.get("eval_examples")
    if not (has_same_score and has_same_rows):
        raise UsageError(
            f"{first.model} and {other.model} cannot be compared, because they do not read the "
            f"same rows and labels from {first.path}. Evaluate each model separately."
        )
    resampler = other.predictions.resampler()
    if resampler is None:
        return {}
    differences = {}
    for name in other.intervals:
        if name not in first.intervals:
            continue
        gap = other.metrics[name] - first.metrics[name]
        one_unit = 1 / resampler.size * resampler.shares.get(name, 1)
        interval = intervals.of_difference(gap, other_draws[name] - first_draws[name], one_unit)
        differences[name] = Difference(gap, interval)
    return differences


def _open_output_folder(folder: str) -> OwnFiles:
    """Returns the files of an earlier evaluation in `folder`. No other file may be replaced."""
    if files.is_file(folder):
        raise UsageError(f"{folder} is a file. Give a folder as {flag('output_dir')}.")
    if files.is_file(os.path.join(folder, "run.json")):
        raise UsageError(
            f"{folder} is the output folder of a training run. Choose another {flag('output_dir')}."
        )
    transaction.recover(folder, writes=True)
    path = os.path.join(folder, ABOUT_FILE)
    about = files.read_json(path) if files.is_file(path) else {}
    is_ours = isinstance(about, dict) and about.keys() == {"models", "files"}
    own_files = OwnFiles(folder, about["files"] if is_ours else {})
    own_files.require_free([] if is_ours else [ABOUT_FILE])
    return own_files


def _write(reports: Comparison, folder: str) -> None:
    draft = staging.scratch()
    for number, report in enumerate(reports):
        prefix = f"{number}_" if len(reports) > 1 else ""
        results = report.predictions.files("dev") | report.predictions.errors_file()
        for name, content in results.items():
            files.write_parts(os.path.join(draft, prefix + name), files.parts_of(content))
    files.gfile.makedirs(folder)
    own_files = _open_output_folder(folder)
    own_files.require_free(staging.made_in(draft), [str(reports[0].path)])
    about = {"models": [_as_json(report) for report in reports]}
    own_files.replace(draft, [*own_files.entries], ABOUT_FILE, about)
    log.info(f"Wrote {', '.join([ABOUT_FILE, *own_files.entries])} in {folder}.")


def _as_json(report: Report) -> dict[str, Any]:
    fields = {name: getattr(report, name) for name in STORED_FIELDS}
    differences = {name: difference._asdict() for name, difference in report.differences.items()}
    return fields | {"differences": differences}
