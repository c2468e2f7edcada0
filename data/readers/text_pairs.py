"""An embedding model's data: queries with their passages, or two texts with a score."""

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

from ..errors import DataError, flag
from ..io import files
from ..io.inputs import InMemory, Input, line_of
from . import (
    dialects,
    label_columns,
    labelled,
    printed_lists,
    repeats,
    search_forms,
    squad,
    unlabelled,
)
from .tables import NUMBER, Hints, Table, is_json, key, read_table

log = logging.getLogger("bertkit")

POSITIVES = ("positive", "positives", "positive_passages", "positive_ctxs")
QUERY_NAMES = ("query", "question", "anchor")
PASSAGE_NAMES = ("passage", *POSITIVES, "context", "document", "text", "answer", "pos")
# The first of these that a table has are its two texts.
PAIR_NAMES = [*itertools.product(QUERY_NAMES, PASSAGE_NAMES), *label_columns.PAIR_NAMES]
SCORE_NAMES = (
    "score",
    "similarity",
    "relevance",
    "rating",
    "quality",
    "is_duplicate",
    *labelled.LABEL_NAMES,
)
NEGATIVE = re.compile(r"(hard)?neg(atives?)?(passages?|ctxs)?\d*")  # of a name as `key` gives it
ROW = 'A row is such as {"query": "Who?", "passage": "It was Ann.", "negatives": ["No."]}.'
ID = re.compile(r"(?=\D*\d)[\w.:#/-]{1,64}", re.ASCII)
SURE_ID = re.compile(r"[\d.]+$|(\D*\d){3}")  # 7 or doc-123, where B12 may be a word


class Columns(NamedTuple):
    """The names that the user gave, which are the flags. The others are looked for."""

    query_column: str | None = None
    passage_column: str | None = None
    negative_column: str | None = None
    score_column: str | None = None


class Pair(NamedTuple):
    place: int | str  # its line, or a SQuAD question's id
    query: str
    passage: str
    negatives: tuple[str, ...] = ()
    score: float | None = None


@dataclasses.dataclass
class Pairs:
    path: Input
    rows: list[Pair]
    wants_cosines: bool = False  # though it has no scores
    corpus: Sequence[str] = ()  # all the passages to rank, if there are more than the rows'

    def __len__(self) -> int:
        return len(self.rows)

    def where(self, rows: Sequence[int]) -> "Pairs":
        return dataclasses.replace(self, rows=[self.rows[row] for row in rows])

    @property
    def checksum(self) -> int:
        return zlib.crc32(ascii([*(row[1:] for row in self.rows), *self.corpus]).encode())

    def inputs(self) -> Iterator[tuple[str, ...]]:
        """A query that was trained on is no new one, whichever passage it has now."""
        return (row[1:3] if self.has_scores else row[1:2] for row in self.rows)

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
    """Reads a table, BEIR's judgements, or the questions and paragraphs of SQuAD's form.

    `label_names` are those of NLI's numbered labels.
    """
    if _is_squad(path, encoding):
        return _of_squad(squad.read(path, encoding, needs_answers=False))
    firsts, seconds = zip(*PAIR_NAMES, search_forms.QRELS, strict=True)
    table = read_table(
        path,
        [columns.query_column] if columns.query_column else firsts,
        encoding,
        labels=[columns.passage_column] if columns.passage_column else seconds,
        needs_labels=True,
        hints=hints,
    )
    corpus: Sequence[str] = ()
    if len(table.find(search_forms.QRELS)) == 2 and not (table.find(QUERY_NAMES) or any(columns)):
        table, corpus = search_forms.of_qrels(table, encoding)
    query, passage, negatives, score = _find_columns(table, columns)
    table = dialects.labelled_rows(table, [query, passage], score)
    if score and (triplets := search_forms.of_nli(table, [query, passage, *score], label_names)):
        table, query, passage, negatives, score = triplets, 0, 1, [2], []
    roles = ("first text", "second text") if score else ("query", "passage")
    scores = _scores(table, score[0], columns) if score else [None] * len(table.rows)
    rows = []
    for line, row, value in zip(table.lines, table.rows, scores, strict=True):
        queries, passages = (_texts(table, line, row, [column]) for column in (query, passage))
        if not passages and printed_lists.parse(row[passage]) == [] and not score:
            table.left_out["queries with no positive passage"] += 1
            continue
        for role, texts, may_be_many in zip(
            roles, (queries, passages), (False, not score), strict=True
        ):
            if not texts or (texts[1:] and not may_be_many):
                raise DataError(
                    f"{line_of(path, line)}: the row has {len(texts) or 'no'} "
                    f"{role}{'s' if texts else ''}. Give it one, or remove the row."
                )
        others = _texts(table, line, row, negatives)
        rows += [Pair(line, queries[0], text, others, value) for text in passages]
    if not rows:
        raise DataError(f"{path} has no query with a positive passage. {ROW}")
    used: dict[str, Any] = {
        roles[0]: query,
        roles[1]: passage,
        "negative": negatives,
        "score": score,
    }
    log.info(table.account(len(rows), used))
    if not corpus:
        _require_no_ids(path, rows, columns)
    return Pairs(path, rows, corpus=corpus)


def _find_columns(table: Table, columns: Columns) -> tuple[int, int, list[int], list[int]]:
    """Those of the query, the passage, the negatives and the score."""
    path = table.path
    usual = next((pair for pair in PAIR_NAMES if all(table.find([n]) for n in pair)), None)
    query, passage = (
        table.column(
            [given] if given else usual[at : at + 1] if usual else names,
            f"Name it with {flag(option)}. With no header, give {flag('columns')}. {ROW}",
        )
        for at, (option, given, names) in enumerate(
            zip(Columns._fields, columns, (QUERY_NAMES, PASSAGE_NAMES), strict=False)
        )
    )
    negatives = [index for index, name in enumerate(table.header) if NEGATIVE.fullmatch(key(name))]
    if columns.negative_column:  # which a dev set need not have
        negatives = table.find([columns.negative_column, *columns.negative_column.split(",")])
    names = [columns.score_column] if columns.score_column else SCORE_NAMES
    has_score = table.find(names)
    score = [table.column(names, f"Name it with {flag('score_column')}.")] if has_score else []
    if len({query, passage, *negatives, *score}) < 2 + len(negatives + score):
        raise DataError(
            f"{path}: one column is named for two things. Its columns are {table.names()}."
        )
    if score and negatives:
        raise DataError(
            f"{path} has both negatives ({table.names(negatives)}) and a score "
            f"({table.names(score)}), and training uses one or the other. Remove one of them."
        )
    return query, passage, negatives, score


def _require_no_ids(path: Input, rows: Sequence[Pair], columns: Columns) -> None:
    filled = (
        [r.query for r in rows],
        [r.passage for r in rows],
        [t for r in rows for t in r.negatives],
    )
    for option, given, cells in zip(Columns._fields, columns, filled, strict=False):
        if cells and not given and all(map(ID.fullmatch, cells)) and any(map(SURE_ID.match, cells)):
            raise DataError(
                f"{path}: its {option.removesuffix('_column')} column holds ids, such as "
                f"{cells[0]}, and not texts. Put each text in the place of its id; or, if these "
                f"are the texts, name the column with {flag(option)}."
            )


def read_if_pairs(
    path: Input, columns: Columns, encoding: str, hints: Hints, label_names: Sequence[str] = ()
) -> Pairs | None:
    """None if it has single texts."""
    if not _is_squad(path, encoding):
        if unlabelled.is_plain(path, encoding, columns.query_column):
            return None
        named = [(columns[0] or first, columns[1] or second) for first, second in PAIR_NAMES]
        pairs = [*(pair for pair in named if pair[0] != pair[1]), search_forms.QRELS]
        firsts = [*label_columns.TEXT_NAMES, *(str(first) for first, _ in pairs)]
        table = read_table(path, firsts, encoding, hints=hints)
        if not any(all(table.find([str(name)]) for name in pair) for pair in pairs):
            return None
    return read(path, columns, encoding, hints, label_names)


def _is_squad(path: Input, encoding: str) -> bool:
    if isinstance(path, InMemory):
        return "paragraphs" in path.rows[0]
    is_one_json = is_json(path) and files.is_file(path)
    top = itertools.islice(files.read_lines(path, encoding), 20) if is_one_json else ()
    return any(re.search(r'(?<!\\)"paragraphs"\s*:', line) for line in top)


def _items(cell: Any) -> list[Any]:
    """A list or a passage's object that was printed into a cell is read as it would be in JSON."""
    found = printed_lists.parse(cell)
    items = found if isinstance(found, list) else [found]
    are_passages = all(
        isinstance(x, str | None) or isinstance(x, dict) and "text" in x for x in items
    )
    are_ids = len(items) > 1 and {*map(type, items)} == {int} and "[" in str(cell)
    return items if are_passages or are_ids or not isinstance(cell, str) else [cell]


def _texts(table: Table, line: int, row: list[Any], columns: Sequence[int]) -> tuple[str, ...]:
    """A row has any number, in several columns or in a list."""
    found = []
    for column in columns:
        if isinstance(row[column], str) and printed_lists.SHORTENED.match(row[column]):
            raise DataError(
                f"{line_of(table.path, line)}: NumPy has left out the middle of the list of "
                f"{table.header[column]}. Save the table as Parquet or JSON Lines."
            )
        for item in _items(row[column]):
            if isinstance(item, dict) and "text" in item:
                item = search_forms.with_title(item.get("title"), item["text"])
            found.append(table.text(line, [*row[:column], item], column).strip())
    return tuple(filter(None, found))


def _scores(table: Table, column: int, columns: Columns) -> list[float]:
    cells = [{"true": "1", "false": "0"}.get(cell.lower(), cell) for cell in table.cells(column)]
    fix = "Correct it; or, if every passage answers its query, remove that column."
    if not any(map(NUMBER.fullmatch, cells)):
        fix = "Write 1 for the pairs that belong together, and 0 for the others."
    scores = labelled.scores(labelled.Labelled(table, [], None, cells), fix)
    if len(scores) > 1 and scores.min() == scores.max():
        raise DataError(
            f"{table.path}: every {table.header[column]} is {cells[0]}, which says nothing. If "
            "every passage answers its query, remove that column."
        )
    is_nli, count = bool(table.find(["premise"])), len(np.unique(scores))
    is_label = column in table.find(labelled.LABEL_NAMES) and not columns.score_column
    if is_label and (scores == scores.round()).all() and count > 2 - is_nli:
        raise DataError(
            f"{table.path}: {table.header[column]} has {count} whole numbers, which may be "
            "classes. If they are NLI's, give their names (entailment, neutral, contradiction), "
            f"one a line and 0 first, as {flag('label_names_file')}. If a higher number does mean "
            f"more alike, give {flag('score_column', table.header[column])} or call it score; else "
            "keep only the pairs that belong together, and remove that column."
        )
    return list(scores.tolist())


def _of_squad(data: squad.Questions) -> Pairs:
    rows = [
        Pair(q.id, q.text.strip(), q.context.strip()) for q in data.questions if q.answers != []
    ]
    if not rows:
        raise DataError(f"{data.path} has no question that its paragraph answers. Check the file.")
    left_out = len(data.questions) - len(rows)
    log.info(
        f"{data.path}: {len(rows):,} questions as the queries, with their paragraphs as the "
        "passages." + (f" Left out: {left_out:,} that have no answer there." if left_out else "")
    )
    return Pairs(data.path, rows)


def hold_out(
    data: Pairs, seed: int, by_passage: bool = False, key: Callable[[str], str] = repeats.copy_key
) -> tuple[Pairs, Pairs]:
    """Splits off a tenth of the groups of rows that share no text with the rest, and at least two.

    Where shared passages chain most rows together, a group is the rows of one query.
    """
    keys: list[Any] = [row.passage for row in data.rows] if by_passage else _groups(data.rows, key)
    sizes = collections.Counter(keys)
    if not by_passage and 4 * max(sizes.values()) > len(keys):
        sizes = collections.Counter(keys := [key(row.query) for row in data.rows])
    if len(sizes) < 4:
        raise DataError(
            f"{data.path} has too few {'passages' if by_passage else 'queries'} to hold some out. "
            f"Add rows, or give {flag('eval_file')}."
        )
    held = set(random.Random(seed).sample([*sizes], max(round(len(sizes) / 10), 2)))
    train, dev = (
        [row for row, group in zip(data.rows, keys, strict=True) if (group in held) == side]
        for side in (False, True)
    )
    return Pairs(data.path, train), Pairs(data.path, dev, corpus=data.corpus)


def _groups(rows: Sequence[Pair], key: Callable[[str], str]) -> list[str]:
    """For each row, one text that stands for all that are joined to it through any rows."""
    leader = repeats.leaders((key(row.query), key(row.passage)) for row in rows)
    return [leader(key(row.query)) for row in rows]
