"""Reading SQuAD 1.1 and 2.0 (§4.2, §4.3), and files of the same form.

A table has a question in each row, as Hugging Face's copies do:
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
from ..io.inputs import InMemory, Input, line_of
from . import printed_lists, shards, tables
from .splits import TABLES, Places
from .tables import as_text

log = logging.getLogger("bertkit")
COLUMNS = {
    **{name: [name] for name in ("id", "question", "context", "is_impossible", "paragraphs")},
    "answers": ["answers", "answer", "answer_text"],
    "answer_start": ["answer_start"],
}
ROW = (
    'A row is such as {"question": "Who?", "context": "It was Ann.", '
    '"answers": {"text": ["Ann"], "answer_start": [7]}}.'
)
MOST_MISPLACED = 0.1  # the share of training answers that may be skipped


class Question(NamedTuple):
    id: str
    text: str
    context: str
    answers: list[str] | None  # empty if it has no answer; None if the file does not say
    start: int | None  # where the file says that the first answer is, in characters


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
        found = 0
        for question in self.questions:
            found = zlib.crc32(ascii(question).encode(), found)
        return found

    def inputs(self) -> Iterator[tuple[str, ...]]:
        return ((question.text, question.context) for question in self.questions)

    @property
    def has_answers(self) -> bool:
        return all(question.answers is not None for question in self.questions)


def places(version_2: bool | None) -> Places:
    """1.1's files, unless 2.0 is asked for or is all that a folder has."""
    versions = ["2.0"] if version_2 else ["1.1"] if version_2 is False else ["1.1", "2.0"]
    patterns = {
        split: [
            *(f"{split}-v{version}.json" for version in versions),
            f"{split}.json",
            *TABLES.patterns[split],
        ]
        for split in ("train", "dev")
    }
    return Places(patterns, "squad")


def is_nested(path: Input, encoding: str) -> bool:
    """Whether it is one JSON object, as SQuAD's own files are, and no table."""
    if isinstance(path, InMemory) or shards.is_pattern(path):
        return False
    if tables.is_table(path) and not files.plain_name(path).endswith(".json"):
        return False
    first = next(filter(str.strip, files.read_lines(path, encoding)), "{")
    keys = re.search(r'"(data|paragraphs|context)"\s*:', first)
    return first.lstrip().startswith("{") and (not keys or keys[1] == "data")


def read(
    path: Input,
    encoding: str = "utf-8",
    *,
    needs_answers: bool,
    version_2: bool = False,
    hints: tables.Hints | None = None,
) -> Questions:
    content: Any = {}
    if has_lines := not is_nested(path, encoding):
        table = tables.read_table(
            path, ["question"], encoding, labels=["context"], has_offsets=True, hints=hints
        )
        entries = _entries_of_rows(table)
    else:
        entries = list(_entries(content := files.read_json(str(path), encoding), str(path)))
    if not entries:
        raise DataError(f"{path} has no questions. Check the file.")
    # Some tools write "is_impossible": false on every question of a 1.1 file.
    impossible = any(entry.get("is_impossible") is True for _, entry, _ in entries)
    is_version_2 = (
        impossible or version_2 or str(content.get("version")).lstrip("vV").startswith("2")
    )
    may_lack_answers = is_version_2 and (
        impossible or any(entry.get("answers") for _, entry, _ in entries)
    )
    questions: dict[str, Question] = {}
    for number, (context, entry, place) in enumerate(entries):
        name = str(number if entry.get("id") is None else _field(entry, "id", (str, int), place))
        place = place if has_lines else f"{path}, question {name}"
        if name in questions:
            raise DataError(f"{place}: two questions have this id. Give each its own.")
        answers = _field(entry, "answers", list, place) if "answers" in entry else None
        if entry.get("is_impossible") is True:
            answers = []
        elif not answers and not may_lack_answers:
            answers = None
        if answers is None and needs_answers:
            raise DataError(
                f'{place}: it has no answers. Give it one, or mark it "is_impossible": true.'
            )
        texts = (
            None if answers is None else [_field(answer, "text", str, place) for answer in answers]
        )
        offset = str(answers[0].get("answer_start") if answers else None).strip().removesuffix(".0")
        start = int(offset) if offset.isdecimal() else None
        questions[name] = Question(
            name, _field(entry, "question", str, place), context, texts, start
        )
    return Questions(path, list(questions.values()), is_version_2)


Entry = tuple[str, dict[str, Any], str]  # a context, a question's JSON, and its place


def _entries(content: Any, path: str) -> Iterator[Entry]:
    for a, article in enumerate(_field(content, "data", list, path)):
        yield from _entries_of_article(article, f"{path}, data[{a}]")


def _entries_of_article(article: Any, at: str) -> Iterator[Entry]:
    for p, paragraph in enumerate(_field(article, "paragraphs", list, at)):
        place = f"{at}.paragraphs[{p}]"
        context = _field(paragraph, "context", str, place)
        for q, entry in enumerate(_field(paragraph, "qas", list, place)):
            _field(entry, "question", str, f"{place}.qas[{q}]")
            yield context, entry, f"{place}.qas[{q}]"


def _entries_of_rows(table: tables.Table) -> list[Entry]:
    for name in () if table.find(["paragraphs"]) else ("question", "context"):
        table.column([name], ROW)
    # Of a column's names, the first that the table has.
    columns = {
        name: table.find([n])[0]
        for name, own in COLUMNS.items()
        for n in own[::-1]
        if table.find([n])
    }
    entries: list[Entry] = []
    for line, row in zip(table.lines, table.rows, strict=True):
        place = line_of(table.path, line)
        entry = {name: row[at] for name, at in columns.items() if row[at] not in (None, "")}
        if "paragraphs" in entry:
            entries += _entries_of_article(entry, place)
            continue
        for name in ("question", "context"):
            if row[columns[name]] is None or (table.separator and name not in entry):
                raise DataError(f"{place}: it has no {name}. Give it one, as text.")
            entry[name] = table.text(line, row, columns[name])
        if "is_impossible" in entry:
            entry["is_impossible"] = as_text(entry["is_impossible"]).lower() in ("true", "1")
        if "answers" in entry:
            entry["answers"] = _answers(entry["answers"], entry.get("answer_start"))
        elif as_text(entry.get("answer_start")).strip().startswith("-1"):
            entry["answers"] = []
        entries.append((entry["context"], entry, place))
    log.info(table.account(len(table.rows), columns))
    # Where others have answers, a question with an empty list of them is one of SQuAD 2.0's.
    if any(entry.get("answers") for _, entry, _ in entries):
        return [
            (context, {"is_impossible": entry.get("answers") == []} | entry, place)
            for context, entry, place in entries
        ]
    return entries


def _answers(cell: Any, start: Any) -> Any:
    """As SQuAD lists them: from that, from lists of their texts and starts, or from one text."""
    start = printed_lists.parse(start)
    found = printed_lists.parse(cell) if isinstance(start, list | None) else cell
    if isinstance(found, list):
        if start is None:
            return found
        found = {"text": found, "answer_start": start}
    found = found if isinstance(found, dict) else {"text": as_text(cell), "answer_start": start}
    columns = (
        [value] if not isinstance(value, list | None) else value or []
        for value in (found.get("text"), found.get("answer_start"))
    )
    return [{"text": t, "answer_start": s} for t, s in itertools.zip_longest(*columns)]


def _field(parent: Any, name: str, kind: Any, place: str) -> Any:
    if not isinstance(parent, dict) or not isinstance(parent.get(name), kind):
        raise DataError(
            f'{place}: "{name}" is missing or of the wrong type. SQuAD\'s form is '
            f'{{"data": [{{"paragraphs": '
            '[{"context": …, "qas": [{"id": …, "question": …, "answers": [{"text": …, '
            '"answer_start": …}]}]}]}]}.'
        )
    return parent[name]


def answer_spans(data: Questions) -> tuple[list[Question], list[tuple[int, int]]]:
    """The questions to train on, and each answer's characters: (0, 0) for none.

    Those whose answer is not where the file says are counted and skipped, unless they are many.
    """
    spans = [_span(question) for question in data.questions]
    if misplaced := [q.id for q, span in zip(data.questions, spans, strict=True) if span is None]:
        what = (
            f"{data.path}: {len(misplaced):,} of {len(spans):,} answers are not at their "
            f"answer_start (question {', '.join(misplaced[:3])})."
        )
        if len(misplaced) > max(MOST_MISPLACED * len(spans), 1) or len(misplaced) == len(spans):
            raise DataError(
                f"{what} It must count characters, from 0, in the context as it is in the file."
            )
        log.warning(f"{what} They are skipped.")
    return [q for q, span in zip(data.questions, spans, strict=True) if span], [
        span for span in spans if span
    ]


def _span(question: Question) -> tuple[int, int] | None:
    if not question.answers:
        return 0, 0
    if question.start is None:
        return None
    given = question.answers[0]
    for answer in (given, unicodedata.normalize("NFC", given), unicodedata.normalize("NFD", given)):
        if answer.strip() and question.context.startswith(answer, question.start):
            start = question.start + len(answer) - len(answer.lstrip())
            return start, start + len(answer.strip())
    return None
