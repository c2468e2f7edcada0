"""Runs a script over learning rates and seeds, and names the best run by its dev score (§4.1, A.3).

    python sweep.py run_classifier --task_name=MRPC --learning_rates=5e-5,3e-5,2e-5 --seeds=1,2,3
    python sweep.py run_squad --flagfile=recipes/squad_base.flags --seeds=1,2,3
    python sweep.py run_classifier --train_file=tickets.csv --seeds=1,2,3 \\
        --init_checkpoints=google-bert/bert-base-uncased,output/domain

Flags that are not listed below go to the script. Each run has a folder in --output_dir, beside
results.md and curves.png. Rerun the command to continue, to retry a run, or to add to the grid.
"""

import dataclasses
import itertools
import os
from collections.abc import Sequence
from typing import Any

from bertkit import flags
from bertkit.flags import UsageError, log, option

PAPERS_RATES = [5e-5, 4e-5, 3e-5, 2e-5]


@dataclasses.dataclass
class Options(flags.Options):
    learning_rates: str | None = option(
        None,
        "The learning rates to try, with commas between. Default: the script's own if there are "
        "--seeds or --init_checkpoints, and otherwise the paper's 5e-5,4e-5,3e-5,2e-5.",
    )
    seeds: str | None = option(
        None, "The seeds to try, with commas between. Default: the script's."
    )
    metric: str | None = option(
        None, "The entry of metrics.json to go by. Default: the task's, as for --keep_best."
    )
    output_dir: str = option("output/sweep", "Where to write.", required=True)
    overwrite: bool = option(False, "Replace the sweep that is in --output_dir.")
    arguments: Sequence[str] = ()  # the script's name, and its flags
    init_checkpoints: str | None = option(
        None, "The checkpoints to compare, with commas between. Default: the script's."
    )
    passes_flags_on = True


def run(options: Options) -> None:
    from bertkit.__main__ import TASKS, script
    from bertkit.cli import sweeps
    from bertkit.cli.children import run_apart
    from bertkit.cli.sweep_folder import SweepFolder

    named = [word for word in options.arguments if word.removesuffix(".py") in TASKS]
    if not named:
        raise UsageError(f"Name the script to run: {', '.join(TASKS)}.")
    name, shared = named[0].removesuffix(".py"), list(options.arguments)
    shared.remove(named[0])
    theirs = flags.parse(script(name).Options, shared)
    if not (theirs.do_train and theirs.do_eval):
        shared += ["--do_train", "--do_eval"]
    if getattr(theirs, "holdout_seed", 0) is None:  # every seed must be scored on the same rows
        shared += [f"--holdout_seed={theirs.seed}"]
    starts = checkpoints(options, theirs)
    commands = {
        (rate, seed, start): [*shared, f"--learning_rate={rate}", f"--seed={seed}"]
        + ([f"--init_checkpoint={start}"] if start else [])
        for start in starts
        for rate, seed in grid(options, theirs)
    }
    for command in commands.values():  # so that no run is refused hours from now
        theirs = flags.parse(script(name).Options, command)
    if theirs.dry_run:
        log.info(f"The sweep has {len(commands)} runs. The first of each checkpoint is tried.")
        for command in [*commands.values()][:: len(commands) // len(starts)]:
            if failure := run_apart(
                script(name).main, [*command, f"--output_dir={options.output_dir}"]
            ):
                raise UsageError(f"The sweep could not start. {failure}")
        return

    with SweepFolder(options.output_dir, name, theirs, options.overwrite, starts) as folder:
        runs, metric = [], options.metric
        for number, ((rate, seed, start), command) in enumerate(commands.items(), 1):
            this = folder.enter(rate, seed, start)
            title = f"Run {number} of {len(commands)}: learning rate {rate:g}, seed {seed}"
            if start:
                title += f", from {start}"
            log.info(f"\n== {title}" if not this.metrics else f"{title} has finished.")
            if not this.metrics:
                command = folder.command_of(this, command)
                folder.note(this, run_apart(script(name).main, command))
            if this.metrics:
                metric = sweeps.choose_metric(this, metric)
            runs.append(this)
        if not any(this.metrics for this in runs):
            raise UsageError(f"Every run failed. The last one said: {runs[-1].failure}")
        assert metric
        table = sweeps.table(runs, metric)
        folder.finish(sweeps.best(runs, metric), table, sweeps.plot(runs, metric))
        sweeps.warn_of_other_data(runs)
    log.info(f"\n{table}\nWrote results.md and curves.png in {options.output_dir}.")


def checkpoints(options: Options, theirs: Any) -> list[str]:
    """An empty name stands for the script's own."""
    from bertkit.storage import staging

    if not options.init_checkpoints:
        return [""]
    if theirs.init_checkpoint or theirs.resume_from:
        raise UsageError("--init_checkpoints names every start. Leave out the script's own.")
    names = [os.path.expanduser(name.strip()) for name in options.init_checkpoints.split(",")]
    for name in filter(None, names):
        staging.open_pretrained(name)
    return [*dict.fromkeys(filter(None, names))] or [""]


def grid(options: Options, theirs: Any) -> list[tuple[float, int]]:
    compares_others = options.seeds or options.init_checkpoints
    rates, seeds = [theirs.learning_rate] if compares_others else PAPERS_RATES, [theirs.seed]
    if options.learning_rates:
        rates = options.numbers("learning_rates", float, "5e-5,3e-5")
    if options.seeds:
        seeds = options.numbers("seeds", int, "1,2,3")
    return list(itertools.product(rates, seeds))


def main(argv: Sequence[str] | None = None) -> None:
    flags.main(Options, run, argv)


if __name__ == "__main__":
    main()
