"""Reading SQuAD 1.1 and 2.0 (§4.2, §4.3), and other files in the same format.

The input may also be a table with one question per row, like the copies on Hugging Face:
{"question": …, "context": …, "answers": {"text": […], "answer_start": […]}}
"""

import dataclasses
import itertools
import logging
import re
import unicodedata
import zlib
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from ..errors import DataError
from ..io import files
from ..io.inputs import InMemory, Input
from . import shards, tables
from .splits import TABLES, Places
from .values import as_text, parse_printed

log = logging.getLogger("bertkit")
COLUMN_NAMES = {  # for each field, in order of preference
    **{name: [name] for name in ("id", "question", "context", "is_impossible", "paragraphs")},
    "answers": ["answers", "answer", "answer_text"],
    "answer_start": ["answer_start"],
}
EXAMPLE_ROW = (
    'Example row: {"question": "Who?", "context": "It was Ann.", '
    '"answers": {"text": ["Ann"], "answer_start": [7]}}.'
)
MAX_MISPLACED = 0.1  # the fraction of training answers that may be skipped for a wrong offset


class Question(NamedTuple):
    id: str
    text: str
    context: str
    answers: list[str] | None  # empty if it is unanswerable; None if the file has no answers
    start: int | None  # the character offset of the first answer, according to the file


@dataclasses.dataclass
class Questions:
    path: Input
    questions: list[Question]
    is_version_2: bool

    def __len__(self) -> int:
        return len(self.questions)

    def where(self, rows: Sequence[int]) -> "Questions":
        return dataclasses.replace(self, questions=[self.questions[row] for row in rows])

    @property
    def checksum(self) -> int:
        crc = 0
        for question in self.questions:
            crc = zlib.crc32(ascii(question).encode(), crc)
        return crc

    def inputs(self) -> Iterator[tuple[str, ...]]:
        return ((question.text, question.context) for question in self.questions)

    @property
    def has_answers(self) -> bool:
        return all(question.answers is not None for question in self.questions)


class Entry(NamedTuple):
    """A question that has not been validated yet."""

    context: str
    fields: dict[str, Any]  # as in an item of SQuAD's "qas"
    place: str  # for messages


def places(version_2: bool | None) -> Places:
    """Returns the file names of one version. With None, 1.1 is preferred and 2.0 is accepted."""
    versions = {True: ["2.0"], False: ["1.1"], None: ["1.1", "2.0"]}[version_2]
    patterns = {
        split: [
            *(f"{split}-v{version}.json" for version in versions),
            f"{split}.json",
            *TABLES.patterns[split],
        ]
        for split in ("train", "dev")
    }
    return Places(patterns, "squad")


def _is_nested(path: Input, encoding: str) -> bool:
    """Returns whether the file is one JSON object, like the official files, and not a table."""
    if isinstance(path, InMemory) or shards.is_pattern(path):
        return False
    if tables.is_table(path) and not files.plain_name(path).endswith(".json"):
        return False
    first_line = next(filter(str.strip, files.read_lines(path, encoding)), "{")
    first_key = re.search(r'"(data|paragraphs|context)"\s*:', first_line)
    return first_line.lstrip().startswith("{") and (not first_key or first_key[1] == "data")


def read(
    path: Input,
    encoding: str = "utf-8",
    *,
    needs_answers: bool,
    version_2: bool = False,
    hints: tables.Hints | None = None,
) -> Questions:
    """Reads questions. The data is SQuAD 2.0 if `version_2`, or if the file shows that it is."""
    is_nested = _is_nested(path, encoding)
    if is_nested:
        content = files.read_json(str(path), encoding)
        entries = list(_nested_entries(content, str(path)))
        version_2 = version_2 or str(content.get("version")).lstrip("vV").startswith("2")
    else:
        table = tables.read_table(
            path, ["question"], encoding, labels=["context"], has_offsets=True, hints=hints
        )
        entries = _table_entries(table)
    if not entries:
        raise DataError(f"{path} has no questions. Check the file.")

    # The key alone proves nothing: some tools write "is_impossible": false throughout a 1.1 file.
    has_impossible = any(entry.fields.get("is_impossible") is True for entry in entries)
    allows_no_answer = has_impossible or (version_2 and _has_any_answer(entries))
    questions: dict[str, Question] = {}
    for number, entry in enumerate(entries):
        question_id = _question_id(entry, default=number)
        if is_nested:
            entry = entry._replace(place=f"{path}, question {question_id}")
        if question_id in questions:
            raise DataError(f"{entry.place}: two questions have this id. Make the ids unique.")
        questions[question_id] = _question(question_id, entry, allows_no_answer, needs_answers)
    return Questions(path, list(questions.values()), version_2 or has_impossible)


def _has_any_answer(entries: list[Entry]) -> bool:
    return any(entry.fields.get("answers") for entry in entries)


def _question_id(entry: Entry, default: int) -> str:
    if entry.fields.get("id") is None:
        return str(default)
    return str(_field(entry.fields, "id", (str, int), entry.place))


def _question(
    question_id: str, entry: Entry, allows_no_answer: bool, needs_answers: bool
) -> Question:
    context, fields, place = entry
    answers = _field(fields, "answers", list, place) if "answers" in fields else None
    if fields.get("is_impossible") is True:
        answers = []
    elif not answers and not allows_no_answer:
        answers = None
    if answers is None and needs_answers:
        raise DataError(f'{place}: it has no answers. Add one, or set "is_impossible": true.')
    texts = answers and [_field(answer, "text", str, place) for answer in answers]
    start = _parse_offset(answers[0].get("answer_start")) if answers else None
    return Question(question_id, _field(fields, "question", str, place), context, texts, start)


def _parse_offset(value: Any) -> int | None:
    digits = str(value).strip().removesuffix(".0")
    return int(digits) if digits.isdecimal() else None


def _field(parent: Any, name: str, kind: Any, place: str) -> Any:
    if not isinstance(parent, dict) or not isinstance(parent.get(name), kind):
        raise DataError(
            f'{place}: "{name}" is missing or of the wrong type. SQuAD\'s format is '
            '{"data": [{"paragraphs": [{"context": …, "qas": [{"id": …, "question": …, '
            '"answers": [{"text": …, "answer_start": …}]}]}]}]}.'
        )
    return parent[name]


def _nested_entries(content: Any, path: str) -> Iterator[Entry]:
    for index, article in enumerate(_field(content, "data", list, path)):
        yield from _article_entries(article, f"{path}, data[{index}]")


def _article_entries(article: Any, article_place: str) -> Iterator[Entry]:
    for index, paragraph in enumerate(_field(article, "paragraphs", list, article_place)):
        paragraph_place = f"{article_place}.paragraphs[{index}]"
        context = _field(paragraph, "context", str, paragraph_place)
        for number, fields in enumerate(_field(paragraph, "qas", list, paragraph_place)):
            place = f"{paragraph_place}.qas[{number}]"
            _field(fields, "question", str, place)
            yield Entry(context, fields, place)


def _table_entries(table: tables.Table) -> list[Entry]:
    """Reads a table in which each row is a question, or an article with "paragraphs"."""
    columns = _find_columns(table)
    entries: list[Entry] = []
    for row, cells in enumerate(table.rows):
        fields = {name: cells[i] for name, i in columns.items() if cells[i] not in (None, "")}
        if "paragraphs" in fields:
            entries += _article_entries(fields, table.place(row))
        else:
            entries.append(_row_entry(table, row, fields, columns))
    log.info(table.summary(len(table.rows), columns))
    # If other questions have answers, an empty list means that a question is unanswerable.
    if _has_any_answer(entries):
        for index, (context, fields, place) in enumerate(entries):
            if fields.get("answers") == []:
                entries[index] = Entry(context, {"is_impossible": True} | fields, place)
    return entries


def _find_columns(table: tables.Table) -> dict[str, int]:
    if not table.find(["paragraphs"]):
        table.column(["question"], EXAMPLE_ROW)
        table.column(["context"], EXAMPLE_ROW)
    columns = {}
    for field, names in COLUMN_NAMES.items():
        if matches := [column for name in names for column in table.find([name])]:
            columns[field] = matches[0]
    return columns


def _row_entry(
    table: tables.Table, row: int, fields: dict[str, Any], columns: dict[str, int]
) -> Entry:
    """Converts the non-empty `fields` of a row to SQuAD's own types."""
    for name in ("question", "context"):
        cell = table.rows[row][columns[name]] if name in columns else None
        if cell is None or (table.separator and cell == ""):
            raise DataError(f"{table.place(row)}: it has no {name}. Add one, as text.")
        fields[name] = table.text(table.lines[row], cell, columns[name])
    if "is_impossible" in fields:
        fields["is_impossible"] = as_text(fields["is_impossible"]).lower() in ("true", "1")
    if "answers" in fields:
        fields["answers"] = _parse_answers(fields["answers"], fields.get("answer_start"))
    elif as_text(fields.get("answer_start")).strip().startswith("-1"):
        fields["answers"] = []
    return Entry(fields["context"], fields, table.place(row))


def _parse_answers(cell: Any, start_cell: Any) -> list[Any]:
    """Returns SQuAD's list of answers, given that list, parallel lists, or a single answer."""
    starts = parse_printed(start_cell)
    # With a single offset, the cell is one answer even if it looks like a list, as "[1]" does.
    answers = parse_printed(cell) if isinstance(starts, list | None) else cell
    if isinstance(answers, dict):
        texts, starts = answers.get("text"), answers.get("answer_start")
    elif not isinstance(answers, list):
        texts = as_text(cell)
    elif starts is None:
        return answers
    else:
        texts = answers
    pairs = itertools.zip_longest(_as_list(texts), _as_list(starts))
    return [{"text": text, "answer_start": start} for text, start in pairs]


def _as_list(value: Any) -> list[Any]:
    if value is None:
        return []
    return value if isinstance(value, list) else [value]


def answer_spans(data: Questions) -> tuple[list[Question], list[tuple[int, int]]]:
    """Returns the questions to train on, and each answer's character span, or (0, 0) for none.

    Skips questions whose answer is not at its offset, with a warning. Raises if there are many.
    """
    questions, spans, misplaced_ids = [], [], []
    for question in data.questions:
        if span := _answer_span(question):
            questions.append(question)
            spans.append(span)
        else:
            misplaced_ids.append(question.id)
    if misplaced_ids:
        problem = (
            f"{data.path}: {len(misplaced_ids):,} of {len(data):,} answers are not at their "
            f"answer_start (question {', '.join(misplaced_ids[:3])})."
        )
        if len(misplaced_ids) > max(MAX_MISPLACED * len(data), 1) or not questions:
            raise DataError(
                f"{problem} answer_start must count characters from 0, in the context exactly as "
                "the file has it."
            )
        log.warning(f"{problem} They are skipped.")
    return questions, spans


def _answer_span(question: Question) -> tuple[int, int] | None:
    if not question.answers:
        return 0, 0
    if question.start is None:
        return None
    text = question.answers[0]
    for answer in (text, unicodedata.normalize("NFC", text), unicodedata.normalize("NFD", text)):
        if answer.strip() and question.context.startswith(answer, question.start):
            start = question.start + len(answer) - len(answer.lstrip())
            return start, start + len(answer.strip())
    return None
