"""--corpus_file: the passages of a collection that have no relevance judgments."""

import itertools
import os
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ...data.io import files
from ...data.readers import search_forms, unlabelled
from ...data.readers.tables import read_table
from ...data.readers.text_pairs import Pairs
from ...display.reporting import log
from ...errors import UsageError, flag
from ...runtime.columns import PASSAGE_NAMES, TEXT_NAMES
from ...runtime.search import documents
from ...runtime.search.documents import CountTokens

MIN_SHARED_CHARACTERS = 40  # A shorter sentence may occur in unrelated passages.
COLUMN_NAMES = [*dict.fromkeys([*PASSAGE_NAMES, *TEXT_NAMES])]


class Corpus(NamedTuple):
    """Either `texts` or `documents`. The documents are split once the model's tokenizer is open."""

    texts: Sequence[str] = ()
    documents: Mapping[str, str] = {}
    labelled: Sequence[str] = ()

    def passages(self, count_tokens: CountTokens, length: int) -> Sequence[str]:
        """A part of a document that overlaps a labelled passage would compete with it unfairly."""
        if not self.documents:
            return self.texts
        parts = [part.text for part in documents.split(self.documents, count_tokens, length)]
        labelled = {sentence for text in self.labelled for sentence in _telling_sentences(text)}
        others = [text for text in parts if labelled.isdisjoint(_sentences(text))]
        log.info(
            f"{flag('corpus_file')} has {len(parts):,} passages in {len(self.documents):,} files. "
            f"{len(parts) - len(others):,} of them overlap labelled passages, and are replaced by "
            "those."
        )
        return others


def _sentences(text: str) -> list[str]:
    ends = itertools.pairwise([0, *documents.sentence_ends(text)])
    return [" ".join(text[start:end].split()) for start, end in ends]


def _telling_sentences(passage: str) -> list[str]:
    """Returns the sentences that are long enough to identify a passage, or else its longest."""
    sentences = _sentences(passage)
    needed = min(MIN_SHARED_CHARACTERS, max(map(len, sentences), default=0))
    return [sentence for sentence in sentences if len(sentence) >= needed]


def read(path: str | None, encoding: str, splits: Sequence[Pairs]) -> Corpus:
    if not path or not splits:
        return Corpus()
    if all(data.has_scores for data in splits):
        raise UsageError(
            f"{flag('corpus_file')} is for queries and passages, but {splits[0].path} has pairs "
            "with a score. Leave it out."
        )
    if os.path.isdir(path) or files.plain_name(path).endswith((".md", ".markdown", ".rst")):
        labelled = [*dict.fromkeys(text for data in splits for text in data.passages())]
        return Corpus(documents=documents.read(path, encoding), labelled=labelled)
    if unlabelled.is_plain_text(path, encoding, ",".join(COLUMN_NAMES)):
        return Corpus(unlabelled.read_lines(path, encoding).texts)
    return Corpus(_read_table(path, encoding))


def _read_table(path: str, encoding: str) -> list[str]:
    table = read_table(path, COLUMN_NAMES, encoding)
    column = table.column(COLUMN_NAMES, "Name the column of the passages text or passage.")
    texts = [text.strip() for text in table.cells(column)]
    if titles := table.find(["title"]):
        texts = [*map(search_forms.with_title, table.cells(titles[0]), texts)]
    if not (passages := [*filter(None, texts)]):
        raise UsageError(f"{path} has no passages. Add some, or leave out {flag('corpus_file')}.")
    log.info(table.summary(len(passages), {"passage": [*titles[:1], column]}))
    return passages
