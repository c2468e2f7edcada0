"""The GLUE tasks (§4.1, B.1) and Google's XNLI, as one table."""

import logging
from collections.abc import Mapping
from types import MappingProxyType
from typing import NamedTuple

from ..errors import DataError, flag
from ..io.inputs import Input
from .labelled import Labelled, from_table
from .splits import Places
from .tables import Hints, key, read_table

log = logging.getLogger("bertkit")
BINARY, ENTAILMENT = ("0", "1"), ("entailment", "not_entailment")
NLI = ("contradiction", "entailment", "neutral")  # Google's order
REGRESSION = ("score",)
# split: file. One with a second word, such as "dev mismatched", may be missing from a --data_dir.
FILES = MappingProxyType({"train": "train.tsv", "dev": "dev.tsv", "test": "test.tsv"})
MNLI_FILES = {
    "train": "train.tsv",
    "dev": "dev_matched.tsv",
    "dev mismatched": "dev_mismatched.tsv",
    "test": "test_matched.tsv",
    "test mismatched": "test_mismatched.tsv",
    "test diagnostic": "diagnostic.tsv",
}
XNLI_FILES = {
    "train": "multinli/multinli.train.{}.tsv",
    "dev": "xnli.dev.tsv",
    "test": "xnli.test.tsv",
}


class Task(NamedTuple):
    """A column may have several names, with | between them."""

    name: str
    text: str
    pair: str | None
    label: str
    labels: tuple[str, ...]
    best_by: str = "accuracy"
    files: Mapping[str, str] = FILES
    headless: tuple[str, ...] = ()  # the columns of its files that have no header


TASKS = [
    Task("MRPC", "#1 String", "#2 String", "Quality", BINARY),
    Task(
        "CoLA",
        "sentence",
        None,
        "label",
        BINARY,
        "mcc",
        headless=("source", "label", "mark", "sentence"),
    ),
    Task("SST-2", "sentence", None, "label", BINARY),
    Task("STS-B", "sentence1", "sentence2", "score", REGRESSION, "spearman"),
    Task("QQP", "question1", "question2", "is_duplicate", BINARY, "f1"),
    Task("MNLI", "sentence1", "sentence2", "gold_label", NLI, files=MNLI_FILES),
    Task("QNLI", "question", "sentence", "label", ENTAILMENT),
    Task("RTE", "sentence1", "sentence2", "label", ENTAILMENT),
    Task("WNLI", "sentence1", "sentence2", "label", BINARY),
    Task("XNLI", "sentence1|premise", "sentence2|hypo", "gold_label|label", NLI, files=XNLI_FILES),
]
LEADERBOARD_NAMES = {
    ("MNLI", "test"): "MNLI-m",
    ("MNLI", "test mismatched"): "MNLI-mm",
    ("MNLI", "test diagnostic"): "AX",
}


def find_task(name: str) -> Task:
    for task in TASKS:
        if key(task.name) == key(name):
            return task
    raise DataError(
        f"There is no task {name!r}. Choose from {', '.join(task.name for task in TASKS)}; for "
        f"data of your own, leave out {flag('task_name')} and give {flag('train_file')}."
    )


def places(task: Task, language: str) -> Places:
    """The folder may be the task's or GLUE's, whose script keeps the diagnostic set apart."""
    patterns = {}
    for split, template in task.files.items():
        name = template.format(language)
        apart = [f"../diagnostic/{name}", "AX.tsv"] if "diagnostic" in split else []
        patterns[split] = [name, f"{task.name}/{name}", *apart]
    return Places(patterns, f"glue/{task.name}")


def read(
    task: Task,
    path: Input,
    encoding: str = "utf-8",
    language: str = "zh",
    *,
    needs_labels: bool,
    hints: Hints | None = None,
) -> Labelled:
    text, pair, label = (
        names.split("|") if names else [] for names in (task.text, task.pair, task.label)
    )
    table = read_table(path, text, encoding, raw_tabs=True, headless=task.headless, hints=hints)
    if task.name == "XNLI" and (found := table.find(["language"])):
        languages = table.cells(found[0])
        table = table.where([row for row, code in enumerate(languages) if code == language])
        if not table.rows:
            raise DataError(
                f"{path} has no rows in {language!r}. Set {flag('xnli_language')} to one of "
                f"{', '.join(sorted(set(languages)))}."
            )
    fix = (
        f"Keep {task.name}'s own header, or leave out {flag('task_name')} and give the file as "
        f"{flag('train_file')}."
    )
    first, second = table.column(text, fix), table.column(pair, fix) if pair else None
    gold = table.column(label, fix) if needs_labels or table.find(label) else None
    if any(table.left_out.values()):  # otherwise it is the task's file, whose columns are known
        roles = {"text": first, "second text": second, "label": gold}
        log.info(table.account(len(table.rows), roles))
    data = from_table(table, first, second, gold, needs_labels=needs_labels)
    if task.name == "XNLI" and data.labels:
        data.labels = [label.replace("contradictory", "contradiction") for label in data.labels]
    return data
