"""Scoring whatever `bertkit.load` opens, by its task's own reader and scores."""

import os
from collections.abc import Sequence
from typing import Any

from ..data.io import files
from ..data.io.inputs import Input
from ..display.reporting import log
from ..errors import UsageError, flag
from ..export import loading
from ..interface import Predictor
from ..storage import staging, transaction
from ..storage.own_files import OwnFiles
from ..training import overlap
from . import cut_texts, intervals
from .report import Comparison, Difference, Report

ABOUT_FILE = "evaluation.json"


def evaluate(models: Sequence[Any], path: Input, options: Any) -> Comparison:
    """Each model is a predictor, or what `bertkit.load` opens."""
    if not models:
        raise UsageError("Name at least one model.")
    if options.output_dir:
        _own_files(options.output_dir)
    predictors = [_opened(model, options.batch_size) for model in models]
    origins = [*map(loading.origin_of, predictors)]
    tasks = [origin.task() for origin in origins]
    splits = [task.read(path, options) for task in tasks]
    reports, first_draws = Comparison(), intervals.Draws()
    for number, (origin, task, data) in enumerate(zip(origins, tasks, splits, strict=True)):
        run = origin.timed(task.scored_by, options.batch_size)
        found, unknown = task.evaluate(data, run)
        if not (scores := found.scores()):
            raise UsageError(
                f"{path} has no labels that this model can be scored by. Check its columns, or "
                f"name the label's with {flag('label_column')}."
            )
        name, resampler = origin.name, found.resampler()
        draws = intervals.draw(resampler) if resampler else {}
        scores |= overlap.count(data, overlap.trained_rows(None, name))
        overlap.describe(path, scores)
        title = name or (f"model {number}" if models[1:] else "The model")
        scores |= cut_texts.report(task, data, title, path)
        report = Report(
            title,
            path,
            found,
            scores,
            intervals.of_scores(scores, draws, resampler) if resampler else {},
            dict(unknown),
            origin.size,
            len(found.answers) / run.seconds,
        )
        if reports:
            report.differences = _differences(reports[0], first_draws, report, draws)
        reports.append(report)
        first_draws = first_draws or draws
    if options.output_dir:
        _write(reports, options.output_dir)
    return reports


def _opened(model: Any, batch_size: int) -> Predictor[Any]:
    model = getattr(model, "model", model)  # of what `bertkit.train` gives
    if isinstance(model, str | os.PathLike):
        return loading.load(os.path.expanduser(model), batch_size, {})
    if not isinstance(model, Predictor):
        raise UsageError(f"A model is a folder, a name or a predictor, not {model!r:.40}.")
    return model


def _differences(
    first: Report, first_draws: intervals.Draws, other: Report, draws: intervals.Draws
) -> dict[str, Difference]:
    kinds = {(own.predictions.best_by, own.metrics.get("eval_examples")) for own in (first, other)}
    if len(kinds) > 1:
        raise UsageError(
            f"{first.model} and {other.model} do not read the same rows and labels from "
            f"{first.path}. Evaluate each by itself."
        )
    resampler = other.predictions.resampler()
    unit, shares = (1 / resampler.size, resampler.shares) if resampler else (0, {})
    gaps = {n: other.metrics[n] - first.metrics[n] for n in other.intervals if n in first.intervals}
    return {
        name: Difference(
            gap,
            intervals.of_difference(
                gap, draws[name] - first_draws[name], unit * shares.get(name, 1)
            ),
        )
        for name, gap in gaps.items()
    }


def _own_files(folder: str) -> OwnFiles:
    """Those of an earlier evaluation there, which are all that may be replaced."""
    if files.is_file(folder) or files.is_file(os.path.join(folder, "run.json")):
        raise UsageError(
            f"{folder} is a file, or a run's folder. Name another {flag('output_dir')}."
        )
    transaction.recover(folder, writes=True)
    about = files.read_json(path) if files.is_file(path := os.path.join(folder, ABOUT_FILE)) else {}
    is_ours = isinstance(about, dict) and about.keys() == {"models", "files"}
    own_files = OwnFiles(folder, about["files"] if is_ours else {})
    own_files.require_free([] if is_ours else [ABOUT_FILE])
    return own_files


def _write(reports: Comparison, folder: str) -> None:
    draft, models = staging.scratch(), []
    for number, report in enumerate(reports):
        prefix = f"{number}_" if reports[1:] else ""
        results = report.predictions.files("dev") | report.predictions.errors_file()
        for name, content in results.items():
            files.write_parts(os.path.join(draft, prefix + name), files.parts_of(content))
        shown = ("model", "metrics", "intervals", "unknown_labels", "size", "speed")
        differences = {name: own._asdict() for name, own in report.differences.items()}
        models.append(
            {name: getattr(report, name) for name in shown} | {"differences": differences}
        )
    files.gfile.makedirs(folder)
    own_files = _own_files(folder)
    own_files.require_free(staging.made_in(draft), [str(reports[0].path)])
    own_files.replace(draft, [*own_files.entries], ABOUT_FILE, {"models": models})
    log.info(f"Wrote {', '.join([ABOUT_FILE, *own_files.entries])} in {folder}.")
