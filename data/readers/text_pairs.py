"""Reading the data of an embedding model: queries with passages, or text pairs with a score."""

import collections
import dataclasses
import itertools
import logging
import random
import re
import zlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from ...runtime.columns import PASSAGE_NAMES, QUERY_NAMES, SEARCH_NAMES
from ..errors import DataError, flag
from ..io import files
from ..io.inputs import InMemory, Input
from . import (
    label_columns,
    labelled_data,
    labelling_tools,
    repeats,
    search_forms,
    squad,
    unlabelled,
    values,
)
from .label_columns import LABEL_NAMES
from .search_forms import QRELS_COLUMNS, Grades
from .tables import Hints, Table, is_json, key, read_table

log = logging.getLogger("bertkit")

PAIR_NAMES = [*SEARCH_NAMES, *label_columns.PAIR_NAMES]  # in order of preference
SCORE_NAMES = (
    *("score", "similarity", "relevance", "rating", "quality", "is_duplicate"),
    *LABEL_NAMES,
)
NEGATIVE_KEY = re.compile(r"(hard)?neg(atives?)?(passages?|ctxs)?\d*")
POSSIBLE_ID = re.compile(r"(?=\D*\d)[\w.:#/-]{1,64}", re.ASCII)
CERTAIN_ID = re.compile(r"[\d.]+$|(\D*\d){3}")  # 7 or doc-123, but not B12, which may be a word
EXAMPLE_ROW = 'Example row: {"query": "Who?", "passage": "It was Ann.", "negatives": ["No."]}.'


class Columns(NamedTuple):
    """The flags that name columns. Columns that are not named here are found by name."""

    query_column: str | None = None
    passage_column: str | None = None
    negative_column: str | None = None
    score_column: str | None = None


class ColumnIndices(NamedTuple):
    query: int
    passage: int
    negatives: list[int]
    score: int | None


class Pair(NamedTuple):
    place: int | str  # the line number, or the id of a SQuAD question
    query: str
    passage: str
    negatives: tuple[str, ...] = ()
    score: float | None = None


@dataclasses.dataclass
class Pairs:
    path: Input
    rows: list[Pair]
    wants_cosines: bool = False  # predict each pair's cosine, even though the rows have no scores
    corpus: Sequence[str] = ()  # all the passages to rank, if the rows do not have them all
    grades: Grades = dataclasses.field(default_factory=dict)  # any other row has the grade 1
    distractors: Sequence[str] = ()  # passages from other files, which are ranked too

    def __len__(self) -> int:
        return len(self.rows)

    def where(self, rows: Sequence[int]) -> "Pairs":
        return dataclasses.replace(self, rows=[self.rows[row] for row in rows])

    @property
    def checksum(self) -> int:
        return zlib.crc32(ascii([*(row[1:] for row in self.rows), *self.corpus]).encode())

    def inputs(self) -> Iterator[tuple[str, ...]]:
        """Yields the texts that identify each row. For search, that is the query alone."""
        return ((row.query, row.passage) if self.has_scores else (row.query,) for row in self.rows)

    def passages(self) -> list[str]:
        """Returns every distinct passage that a query is ranked against."""
        of_rows = (text for row in self.rows for text in (row.passage, *row.negatives))
        return [*dict.fromkeys([*self.corpus, *self.distractors, *of_rows])]

    @property
    def has_scores(self) -> bool:
        return self.rows[0].score is not None

    @property
    def scores(self) -> np.ndarray:
        return np.array([row.score for row in self.rows], np.float32)


def read(
    path: Input,
    columns: Columns,
    encoding: str = "utf-8",
    hints: Hints | None = None,
    label_names: Sequence[str] = (),
) -> Pairs:
    """Reads a table, BEIR's qrels, or the questions and paragraphs of a SQuAD file.

    `label_names` are the names of NLI's numbered labels.
    """
    if _is_squad(path, encoding):
        return _from_squad(squad.read(path, encoding, needs_answers=False))
    query_names, passage_names = zip(*PAIR_NAMES, QRELS_COLUMNS, strict=True)
    table = read_table(
        path,
        [columns.query_column] if columns.query_column else query_names,
        encoding,
        labels=[columns.passage_column] if columns.passage_column else passage_names,
        needs_labels=True,
        hints=hints,
    )
    corpus: Sequence[str] = ()
    grades = Grades()
    if len(table.find(QRELS_COLUMNS)) == 2 and not table.find(QUERY_NAMES) and not any(columns):
        table, corpus, grades = search_forms.from_qrels(table, encoding)

    query, passage, _, score = indices = _find_columns(table, columns)
    if score is None:
        table = labelling_tools.keep_labelled_rows(table, [query, passage])
    else:
        table = labelling_tools.keep_labelled_rows(table, [query, passage], [score])
        if triplets := search_forms.from_nli(table, [query, passage, score], label_names):
            table, indices = triplets, ColumnIndices(0, 1, negatives=[2], score=None)

    if indices.score is None:
        rows = _read_search_rows(table, indices)
    else:
        rows = _read_scored_rows(table, indices, _read_scores(table, indices.score, columns))
    if not corpus:
        _require_no_ids(path, rows, columns)
    return Pairs(path, rows, corpus=corpus, grades=grades)


def _find_columns(table: Table, columns: Columns) -> ColumnIndices:
    query_names: Sequence[str] = QUERY_NAMES
    passage_names: Sequence[str] = PASSAGE_NAMES
    for first, second in PAIR_NAMES:
        if table.find([first]) and table.find([second]):
            query_names, passage_names = [first], [second]
            break
    query = _find_text_column(table, "query_column", columns.query_column, query_names)
    passage = _find_text_column(table, "passage_column", columns.passage_column, passage_names)

    if columns.negative_column:  # a dev set does not need to have it
        negatives = table.find([columns.negative_column, *columns.negative_column.split(",")])
    else:
        negatives = [i for i, name in enumerate(table.header) if NEGATIVE_KEY.fullmatch(key(name))]
    score_names = [columns.score_column] if columns.score_column else SCORE_NAMES
    if not table.find(score_names):
        table.require_distinct([query, passage, *negatives])
        return ColumnIndices(query, passage, negatives, None)

    score = table.column(score_names, f"Name it with {flag('score_column')}.")
    table.require_distinct([query, passage, *negatives, score])
    if negatives:
        raise DataError(
            f"{table.path} has both negatives ({table.names(negatives)}) and a score "
            f"({table.names([score])}), but training can use only one of them. Remove the other."
        )
    return ColumnIndices(query, passage, [], score)


def _find_text_column(
    table: Table, option: str, user_name: str | None, usual_names: Sequence[str]
) -> int:
    return table.column(
        [user_name] if user_name else usual_names,
        f"Name it with {flag(option)}. If the file has no header, give {flag('columns')}. "
        + EXAMPLE_ROW,
    )


def _read_search_rows(table: Table, indices: ColumnIndices) -> list[Pair]:
    """Returns one pair for each positive passage of each query."""
    pairs = []
    for row, line in enumerate(table.lines):
        queries = _texts(table, row, [indices.query])
        passages = _texts(table, row, [indices.passage])
        if not passages and values.parse_printed(table.rows[row][indices.passage]) == []:
            table.left_out["queries with no positive passage"] += 1
            continue
        query = _only_text(table, row, queries, "query")
        if not passages:
            raise DataError(f"{table.place(row)}: the row has no passage. Add one, or remove it.")
        negatives = _texts(table, row, indices.negatives)
        pairs += [Pair(line, query, passage, negatives) for passage in passages]
    if not pairs:
        raise DataError(f"{table.path} has no query with a positive passage. {EXAMPLE_ROW}")
    roles = {"query": [indices.query], "passage": [indices.passage], "negative": indices.negatives}
    log.info(table.summary(len(pairs), roles))
    return pairs


def _read_scored_rows(table: Table, indices: ColumnIndices, scores: list[float]) -> list[Pair]:
    pairs = []
    for row, (line, score) in enumerate(zip(table.lines, scores, strict=True)):
        first = _only_text(table, row, _texts(table, row, [indices.query]), "first text")
        second = _only_text(table, row, _texts(table, row, [indices.passage]), "second text")
        pairs.append(Pair(line, first, second, score=score))
    roles = {"first text": indices.query, "second text": indices.passage, "score": indices.score}
    log.info(table.summary(len(pairs), roles))
    return pairs


def _only_text(table: Table, row: int, texts: Sequence[str], role: str) -> str:
    if len(texts) != 1:
        problem = f"has a list of {len(texts)} as its {role}" if texts else f"has no {role}"
        raise DataError(
            f"{table.place(row)}: the row {problem}. Keep exactly one, or remove the row."
        )
    return texts[0]


def _texts(table: Table, row: int, columns: Sequence[int]) -> tuple[str, ...]:
    """Returns the non-empty texts of a row in these columns. Each cell may hold a list."""
    texts = []
    for column in columns:
        cell = table.rows[row][column]
        if isinstance(cell, str) and values.TRUNCATED_LIST.match(cell):
            raise DataError(
                f"{table.place(row)}: NumPy has left out the middle of the list in "
                f"{table.header[column]}. Save the table as Parquet or JSON Lines."
            )
        for item in _items(cell):
            if _is_passage_object(item):
                item = search_forms.with_title(item.get("title"), item["text"])
            texts.append(table.text(table.lines[row], item, column).strip())
    return tuple(filter(None, texts))


def _is_passage_object(item: Any) -> bool:
    return isinstance(item, dict) and "text" in item


def _items(cell: Any) -> list[Any]:
    """Returns the items in a cell. A string is parsed only if it is a printed list of passages."""
    parsed = values.parse_printed(cell)
    items = parsed if isinstance(parsed, list) else [parsed]
    if not isinstance(cell, str):
        return items
    are_passages = all(isinstance(item, str | None) or _is_passage_object(item) for item in items)
    are_ids = len(items) > 1 and set(map(type, items)) == {int} and "[" in cell  # refused later
    return items if are_passages or are_ids else [cell]


def _read_scores(table: Table, column: int, columns: Columns) -> list[float]:
    name = table.header[column]
    cells = [{"true": "1", "false": "0"}.get(cell.lower(), cell) for cell in table.cells(column)]
    if any(map(values.NUMBER.fullmatch, cells)):
        fix = "Correct it. Or, if every passage answers its query, remove that column."
    else:
        fix = "Write 1 for the pairs that belong together, and 0 for the others."
    scores = labelled_data.scores(labelled_data.Labelled(table, [], None, cells), fix)
    if len(scores) > 1 and scores.min() == scores.max():
        raise DataError(
            f"{table.path}: every {name} is {cells[0]}, so the scores carry no information. If "
            "every passage answers its query, remove that column."
        )
    count = len(np.unique(scores))
    min_classes = 2 if table.find(["premise"]) else 3  # in NLI, even 0 and 1 may be class ids
    is_label = column in table.find(LABEL_NAMES) and not columns.score_column
    if is_label and (scores == scores.round()).all() and count >= min_classes:
        raise DataError(
            f"{table.path}: {name} has {count} different whole numbers, which may be classes. For "
            "NLI, list the names (entailment, neutral, contradiction) in "
            f"{flag('label_names_file')}, one per line, starting with label 0. If a higher number "
            f"means more similar, give {flag('score_column', name)} or rename the column to score. "
            "Otherwise keep only the pairs that belong together, and remove that column."
        )
    return list(scores.tolist())


def _require_no_ids(path: Input, rows: Sequence[Pair], columns: Columns) -> None:
    """Raises if a column that the user did not name holds ids in place of texts."""
    texts_by_role = {
        "query": [row.query for row in rows],
        "passage": [row.passage for row in rows],
        "negative": [text for row in rows for text in row.negatives],
    }
    for role, texts in texts_by_role.items():
        option = f"{role}_column"
        are_ids = all(map(POSSIBLE_ID.fullmatch, texts)) and any(map(CERTAIN_ID.match, texts))
        if are_ids and not getattr(columns, option):
            raise DataError(
                f"{path}: the {role} column holds ids, such as {texts[0]}, and not texts. Replace "
                f"each id with its text. If these are the texts, name the column with "
                f"{flag(option)}."
            )


def read_if_pairs(
    path: Input, columns: Columns, encoding: str, hints: Hints, label_names: Sequence[str] = ()
) -> Pairs | None:
    """Like `read`, but returns None if the file has single texts."""
    if _is_squad(path, encoding) or _has_pair_columns(path, columns, encoding, hints):
        return read(path, columns, encoding, hints, label_names)
    return None


def _has_pair_columns(path: Input, columns: Columns, encoding: str, hints: Hints) -> bool:
    if unlabelled.is_plain_text(path, encoding, columns.query_column):
        return False
    pairs = [(columns.query_column or a, columns.passage_column or b) for a, b in PAIR_NAMES]
    pairs = [(first, second) for first, second in [*pairs, QRELS_COLUMNS] if first != second]
    first_names = [*label_columns.TEXT_NAMES, *(first for first, _ in pairs)]
    table = read_table(path, first_names, encoding, hints=hints)
    return any(table.find([first]) and table.find([second]) for first, second in pairs)


def _is_squad(path: Input, encoding: str) -> bool:
    if isinstance(path, InMemory):
        return "paragraphs" in path.rows[0]
    if not is_json(path) or not files.is_file(path):
        return False
    top_lines = itertools.islice(files.read_lines(path, encoding), 20)
    return any(re.search(r'(?<!\\)"paragraphs"\s*:', line) for line in top_lines)


def _from_squad(data: squad.Questions) -> Pairs:
    answerable = [question for question in data.questions if question.answers != []]
    rows = [Pair(q.id, q.text.strip(), q.context.strip()) for q in answerable]
    if not rows:
        raise DataError(f"{data.path} has no answerable questions. Check the file.")
    left_out = len(data) - len(rows)
    log.info(
        f"{data.path}: {len(rows):,} questions as the queries, with their paragraphs as the "
        "passages." + (f" Left out: {left_out:,} unanswerable questions." if left_out else "")
    )
    return Pairs(data.path, rows)


def hold_out(
    data: Pairs, seed: int, by_passage: bool = False, key: Callable[[str], str] = repeats.copy_key
) -> tuple[Pairs, Pairs]:
    """Holds out a tenth of the groups of rows, and at least two. Returns the train and dev sets.

    If `by_passage`, a group is the rows of one passage. Otherwise see `_groups`.
    """
    groups = [row.passage for row in data.rows] if by_passage else _groups(data.rows, key)
    distinct_groups = list(dict.fromkeys(groups))
    if len(distinct_groups) < 4:
        raise DataError(
            f"{data.path} has too few {'passages' if by_passage else 'queries'} to hold some out. "
            f"Add rows, or give {flag('eval_file')}."
        )
    count = max(round(len(distinct_groups) / 10), 2)
    dev_groups = set(random.Random(seed).sample(distinct_groups, count))
    train = [row for row, group in zip(data.rows, groups, strict=True) if group not in dev_groups]
    dev = [row for row, group in zip(data.rows, groups, strict=True) if group in dev_groups]
    return dataclasses.replace(data, rows=train), dataclasses.replace(data, rows=dev)


def _groups(rows: Sequence[Pair], key: Callable[[str], str]) -> list[str]:
    """Returns each row's group, such that no two groups share a text.

    If shared passages connect more than a quarter of the rows, a group is the rows of one query.
    """
    leader = repeats.leaders((key(row.query), key(row.passage)) for row in rows)
    queries = [key(row.query) for row in rows]
    groups = [leader(query) for query in queries]
    return queries if 4 * max(collections.Counter(groups).values()) > len(rows) else groups
