"""The files, columns and labels of the GLUE tasks (§4.1, B.1) and of Google's XNLI."""

import logging
from collections.abc import Mapping
from types import MappingProxyType
from typing import NamedTuple

from ..errors import DataError, flag
from ..io.inputs import Input
from .labelled import Labelled, from_table
from .splits import Places
from .tables import Hints, Table, key, read_table

log = logging.getLogger("bertkit")
BINARY, ENTAILMENT = ("0", "1"), ("entailment", "not_entailment")
NLI = ("contradiction", "entailment", "neutral")  # Google's order
REGRESSION = ("score",)
# The file of each split. A split with two words, such as "dev mismatched", is optional.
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
    """A benchmark task. Alternative names of a column are separated by |."""

    name: str
    text: str
    pair: str | None
    label: str
    labels: tuple[str, ...]
    best_by: str = "accuracy"
    files: Mapping[str, str] = FILES
    headless: tuple[str, ...] = ()  # the column names for the task's files that have no header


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
        f"There is no task {name!r}. Choose from {', '.join(task.name for task in TASKS)}. For "
        f"your own data, replace {flag('task_name')} with {flag('train_file')}."
    )


def places(task: Task, language: str) -> Places:
    """Returns where to look for the splits. --data_dir may be the task's folder or GLUE's."""
    patterns = {}
    for split, template in task.files.items():
        name = template.format(language)
        patterns[split] = [name, f"{task.name}/{name}"]
        if "diagnostic" in split:  # GLUE's download script puts it in a separate folder
            patterns[split] += [f"../diagnostic/{name}", "AX.tsv"]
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
    """Reads one split of a task. `language` selects the rows of XNLI."""
    text_names, label_names = task.text.split("|"), task.label.split("|")
    table = read_table(
        path, text_names, encoding, raw_tabs=True, headless=task.headless, hints=hints
    )
    if task.name == "XNLI":
        table = _rows_in_language(table, language)
    fix = (
        f"Keep the original header of {task.name}, or remove {flag('task_name')} and give the file "
        f"as {flag('train_file')}."
    )
    text = table.column(text_names, fix)
    pair = table.column(task.pair.split("|"), fix) if task.pair else None
    label = table.column(label_names, fix) if needs_labels or table.find(label_names) else None
    if any(table.left_out.values()):  # the columns are standard, so report only what is unusual
        log.info(
            table.summary(len(table.rows), {"text": text, "second text": pair, "label": label})
        )
    data = from_table(table, text, pair, label, needs_labels=needs_labels)
    if task.name == "XNLI" and data.labels:
        data.labels = [name.replace("contradictory", "contradiction") for name in data.labels]
    return data


def _rows_in_language(table: Table, language: str) -> Table:
    """XNLI's dev and test files mix all languages. A training file has only one."""
    if not (columns := table.find(["language"])):
        return table
    languages = table.cells(columns[0])
    if language not in languages:
        raise DataError(
            f"{table.path} has no rows in {language!r}. Set {flag('xnli_language')} to one of "
            f"{', '.join(sorted(set(languages)))}."
        )
    return table.where([row for row, code in enumerate(languages) if code == language])
