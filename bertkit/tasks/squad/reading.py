"""SQuAD's splits, and which version of it they are."""

from ...data.io.inputs import Input
from ...data.readers import repeats, splits, squad
from ...data.readers.squad import Questions
from ...data.readers.tables import Hints
from ...display.reporting import log
from ...errors import UsageError, flag
from ...options import InputOptions, SquadOptions
from ...options.auto import Goal
from ...options.choices import facts
from ...options.resolve import DataFacts
from ...runtime.language import is_english
from ...training import Plan, TaskData
from ..common import holdout

PAPERS_SIZES = (87_599, 130_319)  # the training sets of SQuAD 1.1 and 2.0 get the paper's recipe


def read(
    path: Input,
    options: SquadOptions | InputOptions,
    needs_answers: bool = False,
    version_2: bool = False,
) -> Questions:
    hints = Hints(**options.hints())
    return squad.read(
        path, options.encoding, needs_answers=needs_answers, version_2=version_2, hints=hints
    )


def read_splits(plan: Plan[SquadOptions]) -> TaskData[Questions, SquadOptions]:
    by_split, version_2 = _read_files(plan.options)
    if version_2:
        log.info("As in SQuAD 2.0, a question may have no answer.")
    else:
        log.info("As in SQuAD 1.1, every question has an answer.")
    rules = [lambda options: facts(version_2_with_negative=version_2)]
    data_facts = DataFacts[SquadOptions](rules=rules)
    if plan.options.do_train:
        contexts = [question.context for question in by_split["train"].questions]
        data_facts = DataFacts(
            Goal.PAIRS, is_english(contexts), len(contexts) in PAPERS_SIZES, rules
        )
    return holdout.add_dev_set(plan, TaskData(by_split, data_facts), rows_for_holdout)


def _read_files(options: SquadOptions) -> tuple[dict[str, Questions], bool]:
    """Also returns whether the data is SQuAD 2.0, in which a question may have no answer."""
    named, version_2 = options.splits(), bool(options.version_2_with_negative)
    if train := holdout.file_to_divide(options, squad.places(version_2)):
        named = {split: path for split, path in named.items() if split != "dev"} | {"train": train}
    by_split, by_path = {}, dict[Input, Questions]()
    # The named files are read first, so that any default files are of the same version.
    for split in sorted(named, key=lambda split: not named[split]):
        path = named[split] or _default_path(split, options, version_2)
        if path not in by_path:
            by_path[path] = read(path, options, split != "test", version_2)
        by_split[split] = by_path[path]
        if by_split[split].is_version_2 and not version_2:
            if "version_2_with_negative" in options.given:
                raise UsageError(
                    f"{path} is SQuAD 2.0, with questions that have no answer. Leave out "
                    f"{flag('version_2_with_negative', False)}."
                )
            version_2 = True
    return by_split, version_2


def _default_path(split: str, options: SquadOptions, version_2: bool) -> str:
    """SQuAD's test set is secret, so its dev set stands in for that."""
    if options.train_file and not options.data_dir:
        raise UsageError(
            f"There are no questions to predict. Give {flag('predict_file')}, or leave out "
            f"{flag('do_predict')}."
        )
    return splits.require(squad.places(version_2), split.replace("test", "dev"), options.data_dir)


def rows_for_holdout(data: squad.Questions) -> holdout.Rows:
    """All the questions of a passage go together."""
    passages = [repeats.copy_digest([question.context]) for question in data.questions]
    return holdout.Rows([*data.inputs()], "passages", passages)
