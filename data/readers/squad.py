"""Reading SQuAD 1.1 and 2.0 (§4.2, §4.3), and files of the same form."""

import dataclasses
import logging
import os
import unicodedata
import zlib
from collections.abc import Iterator
from typing import Any, NamedTuple

from ..errors import DataError
from ..io import downloads, files

log = logging.getLogger("bertkit")
MOST_MISPLACED = 0.1  # the share of training answers that may be skipped


class Question(NamedTuple):
    id: str
    text: str
    context: str
    answers: list[str] | None  # empty if it has no answer; None if the file does not say
    start: int | None  # where the file says that the first answer is, in characters


@dataclasses.dataclass
class Questions:
    path: str
    questions: list[Question]
    is_version_2: bool

    @property
    def checksum(self) -> int:
        found = 0
        for question in self.questions:
            found = zlib.crc32(ascii(question).encode(), found)
        return found

    @property
    def has_answers(self) -> bool:
        return all(question.answers is not None for question in self.questions)


def locate(split: str, data_dir: str | None, version_2: bool | None) -> str:
    """1.1's file, unless 2.0 is asked for or is all that `data_dir` has."""
    versions = ["2.0"] if version_2 else ["1.1"] if version_2 is False else ["1.1", "2.0"]
    names = [f"{split}-v{version}.json" for version in versions]
    if not data_dir:
        return downloads.fetch(f"squad/{names[0]}")
    paths = [os.path.join(data_dir, name) for name in (*names, f"{split}.json")]
    return next(filter(files.is_file, paths), paths[0])


def read(
    path: str, encoding: str = "utf-8", *, needs_answers: bool, version_2: bool = False
) -> Questions:
    content = files.read_json(path, encoding)
    entries = list(_entries(content, path))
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
        place = f"{path}, question {name}"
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
        offset = str(answers[0].get("answer_start") if answers else None).removesuffix(".0")
        start = int(offset) if offset.isdecimal() else None
        questions[name] = Question(
            name, _field(entry, "question", str, place), context, texts, start
        )
    return Questions(path, list(questions.values()), is_version_2)


def _entries(content: Any, path: str) -> Iterator[tuple[str, dict[str, Any], str]]:
    for a, article in enumerate(_field(content, "data", list, path)):
        for p, paragraph in enumerate(_field(article, "paragraphs", list, f"{path}, data[{a}]")):
            place = f"{path}, data[{a}].paragraphs[{p}]"
            context = _field(paragraph, "context", str, place)
            for q, entry in enumerate(_field(paragraph, "qas", list, place)):
                _field(entry, "question", str, f"{place}.qas[{q}]")
                yield context, entry, f"{place}.qas[{q}]"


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
