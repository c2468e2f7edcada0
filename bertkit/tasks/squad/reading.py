"""SQuAD's splits, and which version of it they are."""

from typing import Any

from ...data.readers import repeats, splits, squad
from ...data.readers.tables import Hints
from ...errors import UsageError, flag
from ...training import Plan
from ..common import holdout


def read_splits(plan: Plan[Any]) -> tuple[dict[str, squad.Questions], bool]:
    """The splits that this run needs, and whether a question may have no answer.

    SQuAD's test set is secret, so its dev set stands in.
    """
    options = plan.options
    named, version_2 = options.splits(), options.version_2_with_negative
    if train := holdout.file_to_divide(options, squad.places(version_2)):
        named = {split: path for split, path in named.items() if split != "dev"} | {"train": train}
    found, by_path = {}, dict[str, squad.Questions]()
    # The files that are named come first, so that any others are of the same version.
    for split in sorted(named, key=lambda split: not named[split]):
        if not named[split] and options.train_file and not options.data_dir:
            raise UsageError(
                f"There are no questions to predict. Give {flag('predict_file')}, or leave out "
                f"{flag('do_predict')}."
            )
        public = split.replace("test", "dev")
        path = named[split] or splits.require(squad.places(version_2), public, options.data_dir)
        if path not in by_path:
            by_path[path] = squad.read(
                path,
                options.encoding,
                needs_answers=split != "test",
                version_2=bool(version_2),
                hints=Hints(**options.hints()),
            )
        found[split] = by_path[path]
        if found[split].is_version_2 and not version_2:
            if "version_2_with_negative" in options.given:
                raise UsageError(
                    f"{path} is SQuAD 2.0, with questions that have no answer. Leave out "
                    f"{flag('version_2_with_negative', False)}."
                )
            version_2 = True
    return found, bool(version_2)


def rows_for_holdout(data: squad.Questions) -> holdout.Rows:
    """All the questions of a passage go together."""
    passages = [repeats.copy_digest([question.context]) for question in data.questions]
    return holdout.Rows([*data.inputs()], "passages", passages)
