"""Runs a script over learning rates and seeds, and picks the best run by its dev score (§4.1, A.3).

    python sweep.py run_classifier --task_name=MRPC --learning_rates=5e-5,3e-5,2e-5 --seeds=1,2,3
    python sweep.py run_squad --flagfile=recipes/squad_base.flags --seeds=1,2,3
    python sweep.py run_classifier --train_file=tickets.csv --seeds=1,2,3 \\
        --init_checkpoints=google-bert/bert-base-uncased,output/domain

Flags that are not listed below are passed to the script. --output_dir gets a folder for each run,
plus results.md and curves.png. Rerun the command to continue, retry failed runs or extend the grid.
"""

import dataclasses
import functools
import itertools
import os
from collections.abc import Sequence
from types import ModuleType
from typing import TYPE_CHECKING

from bertkit import flags
from bertkit.flags import RunOptions, UsageError, flag, log, option

if TYPE_CHECKING:
    from bertkit.cli.sweep_folder import SweepFolder

PAPERS_RATES = [5e-5, 4e-5, 3e-5, 2e-5]
# The script's command line for each run, by (learning rate, seed, checkpoint).
Commands = dict[tuple[float, int, str], list[str]]


@dataclasses.dataclass
class Options(flags.Options):
    learning_rates: str | None = option(
        None,
        "Comma-separated learning rates to try. Default: the paper's 5e-5,4e-5,3e-5,2e-5, or only "
        "the script's rate if --seeds or --init_checkpoints is given.",
    )
    seeds: str | None = option(None, "Comma-separated seeds to try. Default: the script's --seed.")
    metric: str | None = option(
        None, "The key in metrics.json to rank runs by. Default: the one that --keep_best uses."
    )
    output_dir: str = option(
        "output/sweep", "The folder for the runs and the results.", required=True
    )
    overwrite: bool = option(False, "Replace the sweep that is in --output_dir.")
    arguments: Sequence[str] = ()  # the script's name, and its flags
    init_checkpoints: str | None = option(
        None, "Comma-separated checkpoints to compare. Default: the script's --init_checkpoint."
    )
    passes_flags_on = True


def run(options: Options) -> None:
    from bertkit.__main__ import script
    from bertkit.cli.sweep_folder import SweepFolder

    name, arguments = split_script_name(options.arguments)
    module = script(name)
    script_options = flags.parse(module.Options, arguments)
    starts = checkpoints(options, script_options)
    commands = make_commands(arguments, script_options, starts, grid(options, script_options))
    for command in commands.values():  # reject bad flags now, and not hours into the sweep
        script_options = flags.parse(module.Options, command)
    if script_options.dry_run:
        dry_run(module, commands, options.output_dir)
        return
    with SweepFolder(options.output_dir, name, script_options, options.overwrite, starts) as folder:
        table = run_all(module, commands, folder, options.metric)
    log.info(f"\n{table}\nWrote results.md and curves.png in {options.output_dir}.")


def split_script_name(arguments: Sequence[str]) -> tuple[str, list[str]]:
    """Returns the name of the script to run, and the other arguments."""
    from bertkit.__main__ import TASKS

    for index, word in enumerate(arguments):
        if (name := word.removesuffix(".py")) in TASKS:
            return name, [*arguments[:index], *arguments[index + 1 :]]
    raise UsageError(f"Name the script to run: {', '.join(TASKS)}.")


def checkpoints(options: Options, script_options: RunOptions) -> list[str]:
    """Returns the checkpoints to start from. An empty name leaves the choice to the script."""
    from bertkit.storage import staging

    if not options.init_checkpoints:
        return [""]
    if script_options.init_checkpoint or script_options.resume_from:
        raise UsageError(
            f"{flag('init_checkpoints')} sets the checkpoint of every run. Omit "
            f"{flag('init_checkpoint')} and {flag('resume_from')}."
        )
    names = [os.path.expanduser(name.strip()) for name in options.init_checkpoints.split(",")]
    names = [*dict.fromkeys(filter(None, names))]
    for name in names:  # fail now if one cannot be opened
        staging.open_pretrained(name)
    return names or [""]


def grid(options: Options, script_options: RunOptions) -> list[tuple[float, int]]:
    """Returns every pair of a learning rate and a seed."""
    if options.learning_rates:
        rates = options.numbers("learning_rates", float, "5e-5,3e-5")
    elif options.seeds or options.init_checkpoints:
        rates = [script_options.learning_rate]
    else:
        rates = PAPERS_RATES
    seeds = options.numbers("seeds", int, "1,2,3") if options.seeds else [script_options.seed]
    return list(itertools.product(rates, seeds))


def make_commands(
    arguments: Sequence[str],
    script_options: RunOptions,
    starts: Sequence[str],
    rates_and_seeds: Sequence[tuple[float, int]],
) -> Commands:
    shared = list(arguments)
    if not (script_options.do_train and script_options.do_eval):
        shared += ["--do_train", "--do_eval"]
    if getattr(script_options, "holdout_seed", 0) is None:  # score every seed on the same rows
        shared.append(f"--holdout_seed={script_options.seed}")
    commands = {}
    for start, (rate, seed) in itertools.product(starts, rates_and_seeds):
        command = [*shared, f"--learning_rate={rate}", f"--seed={seed}"]
        if start:
            command.append(f"--init_checkpoint={start}")
        commands[rate, seed, start] = command
    return commands


def dry_run(module: ModuleType, commands: Commands, output_dir: str) -> None:
    from bertkit.cli.workers import run_in_child

    log.info(f"The sweep has {len(commands)} runs. Trying the first run of each checkpoint.")
    first_commands: dict[str, list[str]] = {}
    for (_, _, start), command in commands.items():
        first_commands.setdefault(start, command)
    for command in first_commands.values():
        if failure := run_in_child(module.main, [*command, f"--output_dir={output_dir}"]):
            raise UsageError(f"The sweep could not start. {failure}")


def run_all(
    module: ModuleType, commands: Commands, folder: "SweepFolder", metric: str | None
) -> str:
    """Trains each run that has not finished, and writes the results. Returns their table."""
    from bertkit.cli import sweeps
    from bertkit.cli.workers import run_in_child

    runs = []
    for number, ((rate, seed, start), command) in enumerate(commands.items(), 1):
        current = folder.enter(rate, seed, start)
        title = f"Run {number} of {len(commands)}: learning rate {rate:g}, seed {seed}"
        if start:
            title += f", from {start}"
        if current.metrics:
            log.info(f"{title} has finished.")
        else:
            log.info(f"\n== {title}")
            script = functools.partial(
                flags.main, module.Options, module.run, stored=folder.inherited
            )
            folder.record(current, run_in_child(script, folder.command_of(current, command)))
        if current.metrics:
            metric = sweeps.choose_metric(current, metric)
        runs.append(current)
    if not any(current.metrics for current in runs):
        raise UsageError(f"Every run failed. The last error was: {runs[-1].failure}")
    assert metric
    table = sweeps.table(runs, metric)
    folder.finish(sweeps.best(runs, metric), table, sweeps.plot(runs, metric))
    sweeps.warn_of_other_data(runs)
    return table


def main(argv: Sequence[str] | None = None) -> None:
    flags.main(Options, run, argv)


if __name__ == "__main__":
    main()
