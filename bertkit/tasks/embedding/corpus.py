"""--corpus_file: the passages of a collection that have no relevance judgments."""

import collections
import dataclasses
import itertools
import os
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ...data.io import files
from ...data.readers import unlabelled
from ...data.readers.search_forms import with_title
from ...data.readers.tables import read_table
from ...data.readers.text_pairs import Pairs
from ...display.reporting import log
from ...errors import UsageError, flag
from ...runtime.columns import PASSAGE_NAMES, TEXT_NAMES
from ...runtime.search import documents
from ...runtime.search.documents import CountTokens
from ...runtime.search.keywords import words

COLUMN_NAMES = [*dict.fromkeys([*PASSAGE_NAMES, *TEXT_NAMES])]
PHRASE_WORDS = 4
MAX_PARTS_WITH_PHRASE = 2  # A phrase that more of a folder's passages have is boilerplate.


class Corpus(NamedTuple):
    """Rows of a title and a text, or documents that are split once the tokenizer is open."""

    rows: Sequence[tuple[str, str]] = ()
    documents: Mapping[str, str] = {}

    def added_to(
        self, splits: Mapping[str, Pairs], count_tokens: CountTokens, length: int
    ) -> dict[str, Pairs]:
        """A split gets no copy of a passage that it has, since the two would compete."""
        if not self.rows and not self.documents:
            return dict(splits)
        parts = [part.text for part in documents.split(self.documents, count_tokens, length)]
        extended = {}
        for split, data in splits.items():
            known = data.passages()
            copies = _overlapping(parts, known) if parts else set()
            new = [text for at, text in enumerate(parts) if at not in copies]
            known_words = {*map(_words, known)}
            new += [with_title(*row) for row in self.rows if _words(row[1]) not in known_words]
            extended[split] = dataclasses.replace(data, distractors=[*data.distractors, *new])
            log.info(
                f"For the {split} set, {flag('corpus_file')} adds {len(new):,} passages, and "
                f"{len(parts) + len(self.rows) - len(new):,} more are copies of labelled ones."
            )
        return extended


def _words(text: str) -> str:
    return " ".join(words(text))


def _phrases(text: str) -> set[int]:
    """Returns the hashes of all runs of a few words."""
    all_words = words(text)
    starts = range(max(len(all_words) - PHRASE_WORDS + 1, 1))
    return {hash(tuple(all_words[start : start + PHRASE_WORDS])) for start in starts}


def _overlapping(parts: Sequence[str], labelled: Sequence[str]) -> set[int]:
    """Returns the indices of the parts that share half of their text, or of a labelled passage."""
    parts_with, sizes = collections.defaultdict(list), []
    for at, part in enumerate(parts):
        sizes.append(len(phrases := _phrases(part)))
        for phrase in phrases:
            parts_with[phrase].append(at)
    copies = set()
    for phrases in map(_phrases, labelled):
        holders = [parts_with.get(phrase, []) for phrase in phrases]
        telling = [ats for ats in holders if len(ats) <= MAX_PARTS_WITH_PHRASE] or holders
        for at, shared in collections.Counter(itertools.chain(*telling)).items():
            if 2 * shared >= min(len(telling), sizes[at]):
                copies.add(at)
    return copies


def read(path: str | None, encoding: str, splits: Sequence[Pairs]) -> Corpus:
    if not path or not splits:
        return Corpus()
    if all(data.has_scores for data in splits):
        raise UsageError(
            f"{flag('corpus_file')} is for queries and passages, but {splits[0].path} has pairs "
            "with a score. Leave it out."
        )
    if os.path.isdir(path) or files.plain_name(path).endswith((".md", ".markdown", ".rst")):
        return Corpus(documents=documents.read(path, encoding))
    if unlabelled.is_plain_text(path, encoding, ",".join(COLUMN_NAMES)):
        return Corpus([("", text) for text in unlabelled.read_lines(path, encoding).texts])
    return Corpus(_read_table(path, encoding))


def _read_table(path: str, encoding: str) -> list[tuple[str, str]]:
    table = read_table(path, COLUMN_NAMES, encoding)
    column = table.column(COLUMN_NAMES, "Name the column of the passages text or passage.")
    title_columns = table.find(["title"])[:1]
    titles = table.cells(title_columns[0]) if title_columns else [""] * len(table.rows)
    rows = [row for row in zip(titles, table.cells(column), strict=True) if with_title(*row)]
    if not any(text.strip() for _, text in rows):
        raise UsageError(f"{path} has no passages. Add some, or leave out {flag('corpus_file')}.")
    log.info(table.summary(len(rows), {"passage": [*title_columns, column]}))
    return rows
