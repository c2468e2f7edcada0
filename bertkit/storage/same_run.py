"""Whether a command is the one that began the run in a folder, and so may continue it."""

from ..errors import UsageError, flag
from ..options import RunOptions
from . import migrations
from .run_info import RunInfo

LENGTH_OPTIONS = ("num_train_steps", "num_train_epochs", "train_minutes")
START_OPTIONS = ("init_checkpoint", "resume_from", "bert_config_file", "vocab_file", "add_tokens")


def require(folder: str, stored: RunInfo, wanted: RunInfo, options: RunOptions) -> None:
    """Raises a UsageError that names the differences, unless the two runs are the same."""
    if difference := _different_purpose(stored, wanted):
        raise _other_run(folder, difference)
    if changed := _changed_options(stored, wanted, options):
        fix = ""
        if changed.keys() & LENGTH_OPTIONS:
            fix = (
                f"To train it for longer, give {flag('resume_from', folder)} "
                f"instead of {flag('init_checkpoint')}, and a new {flag('output_dir')}. "
            )
        raise _other_run(folder, "; ".join(changed.values()), fix)
    if options.do_train and (difference := _different_start_or_dev_set(stored, wanted, options)):
        raise _other_run(folder, difference)
    if stored["data_checksum"] != wanted["data_checksum"]:
        paths = {name: stored["options"].get(name) for name in options.names(path="training data")}
        source = ", ".join(flag(name, path) for name, path in paths.items() if path)
        difference = f"its training data ({source or 'the default'}) differed from these"
        raise _other_run(folder, difference, migrations.why_examples_differ(folder, stored))


def _other_run(folder: str, difference: str, fix: str = "") -> UsageError:
    return UsageError(
        f"{folder} holds another run: {difference}. {fix}Choose another {flag('output_dir')}, or "
        f"add {flag('overwrite')} to discard that run."
    )


def _different_purpose(stored: RunInfo, wanted: RunInfo) -> str | None:
    if stored["model"] != wanted["model"]:
        return f"it is of a {stored['model']}"
    if stored["options"]["do_train"] == wanted["options"]["do_train"]:
        return None
    if stored["options"]["do_train"]:
        return f"it trained a model (to use that, leave out {flag('init_checkpoint')})"
    return "it exported a model"


def _changed_options(stored: RunInfo, wanted: RunInfo, options: RunOptions) -> dict[str, str]:
    """Describes each option that differs, of those that may not change."""
    names = options.names(free=False) if options.do_train else ["init_checkpoint"]
    before, now = stored["options"], wanted["options"]
    if stored.get("data_checksum") == wanted["data_checksum"]:
        # With the same rows, a column that is named now is the one that was detected before.
        names = [name for name in names if not name.endswith("_column") or before.get(name)]
    if stored.get("start_checksum") and not _differs("start_checksum", stored, wanted):
        names.remove("init_checkpoint")  # it has moved, or is now named with its revision
    # An option that did not exist when the run began had its default.
    values = {name: before.get(name, options.default(name)) for name in names}
    return {
        name: f"{flag(name)} was {value} and is now {now[name]}"
        for name, value in values.items()
        if value != now[name]
    }


def _different_start_or_dev_set(
    stored: RunInfo, wanted: RunInfo, options: RunOptions
) -> str | None:
    if _differs("start_checksum", stored, wanted):
        now = wanted["options"]
        name = next(filter(now.get, START_OPTIONS), "input_file")
        revision = f" (it was at @{stored['revision']})" if stored.get("revision") else ""
        return f"{flag(name, now[name])} now gives another model to start from{revision}"
    if options.keep_best and _differs("dev_checksum", stored, wanted):
        return (
            f"{flag('keep_best')} chose its weights by another dev set than this "
            f"{flag('eval_file')}"
        )
    return None


def _differs(fact: str, stored: RunInfo, wanted: RunInfo) -> bool:
    """A fact that either run lacks does not count as different."""
    return None not in (stored.get(fact), wanted.get(fact)) and stored[fact] != wanted[fact]
