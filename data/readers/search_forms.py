"""Converting BEIR's qrels and NLI data to a table of queries and passages."""

import collections
import dataclasses
import os
from collections.abc import Sequence
from typing import Any

from ..errors import DataError
from ..io import files
from . import label_names, labelled_data, splits
from .tables import Table, open_table
from .values import NUMBER, as_text

Grades = dict[tuple[str, str], float]  # the relevance of each (query, passage)
QRELS_COLUMNS = ("query-id", "corpus-id")
NLI_LABELS = {"entailment", "neutral", "contradiction", "not_entailment", "", "-", "-1"}
EXAMPLE_ROW = 'Example row: {"_id": "d1", "title": "…", "text": "…"}.'


def with_title(title: Any, text: Any) -> str:
    """Joins a passage's title and text, as BEIR and Tevatron do."""
    return f"{as_text(title)} {as_text(text)}".strip()


def from_qrels(table: Table, encoding: str) -> tuple[Table, list[str], Grades]:
    """Replaces the ids in BEIR's qrels with their texts. Also returns the corpus and the grades."""
    queries = _texts_by_id(str(table.path), "queries", encoding)
    corpus = _texts_by_id(str(table.path), "corpus", encoding)
    columns = [table.cells(table.column([name])) for name in (*QRELS_COLUMNS, "score")]
    kept, rows, grades = [], [], Grades()
    for row, (query_id, passage_id, score) in enumerate(zip(*columns, strict=True)):
        if not NUMBER.fullmatch(score):
            raise DataError(
                f"{table.place(row)}: the score {score[:30]!r} is not a number. Correct it."
            )
        if (grade := float(score.replace(",", "."))) <= 0:
            table.left_out["passages judged not relevant"] += 1
        elif not (queries.get(query_id) and corpus.get(passage_id)):
            table.left_out["judgements whose ids have no text"] += 1
        else:
            kept.append(row)
            rows.append([queries[query_id], corpus[passage_id]])
            pair = queries[query_id], corpus[passage_id]
            grades[pair] = max(grade, grades.get(pair, 0.0))
    if not rows or table.left_out["judgements whose ids have no text"] > len(rows):
        raise DataError(
            f"{table.path}: too few rows match a query and a relevant passage in the queries and "
            "corpus files. Check that the files are from the same data set."
        )
    form = f"BEIR's format, with a corpus of {len(corpus):,} passages"
    pairs = dataclasses.replace(
        table.where(kept), header=["query", "passage"], rows=rows, form=form
    )
    return pairs, list(filter(None, corpus.values())), grades


def _texts_by_id(qrels_path: str, name: str, encoding: str) -> dict[str, str]:
    """Reads BEIR's "queries" or "corpus"."""
    table, rows = open_table(_find_beir_table(qrels_path, name), ["text"], encoding)
    texts: dict[str, str] = {}
    for line, row in rows:
        if not texts:  # the header of a JSON file is known only after its first row
            id_column = table.column(["_id"], EXAMPLE_ROW)
            text_column = table.column(["text"], EXAMPLE_ROW)
        title = ""
        if name == "corpus" and "title" in table.header:
            title_column = table.header.index("title")
            title = table.text(line, row[title_column], title_column)
        text = table.text(line, row[text_column], text_column)
        texts[as_text(row[id_column])] = with_title(title, text)
    return texts


def _find_beir_table(qrels_path: str, name: str) -> str:
    """Looks for the table in the folder of the qrels, and then in its parent."""
    folder = os.path.dirname(qrels_path)
    parent = os.path.dirname(folder) if files.is_remote(folder) else os.path.join(folder, "..")
    paths = splits.tables_named(name, folder or ".") or splits.tables_named(name, parent)
    if not paths:
        raise DataError(
            f"{qrels_path} has only ids. Put {name}.jsonl in the folder above it, as BEIR does."
        )
    if len({os.path.splitext(files.plain_name(path))[0] for path in paths if "*" not in path}) > 1:
        raise DataError(f"{' and '.join(paths[:10])} could each be the {name}. Keep only one.")
    return paths[0]


def from_nli(table: Table, columns: Sequence[int], names: Sequence[str]) -> Table | None:
    """Converts NLI to triplets: a premise, one entailment, and all its contradictions.

    `columns` are the premise, hypothesis and label columns, and `names` are the names of numbered
    labels. Returns None if the labels are not NLI's.
    """
    name_of = label_names.namer(names)
    labels = [(name_of(labelled_data.plain(c)) or c).lower() for c in table.cells(columns[2])]
    if "entailment" not in labels or not NLI_LABELS.issuperset(labels):
        return None
    premises, hypotheses = map(table.cells, columns[:2])
    contradictions = collections.defaultdict(list)
    for premise, hypothesis, label in zip(premises, hypotheses, labels, strict=True):
        if label == "contradiction":
            contradictions[premise].append(hypothesis)
    kept = [row for row, label in enumerate(labels) if label == "entailment"]
    kept_premises = {premises[row] for row in kept}
    used_count = len(kept) + sum(len(contradictions[premise]) for premise in kept_premises)
    table.left_out["pairs that are neither an entailment nor its negative"] = (
        len(labels) - used_count
    )
    rows = [[premises[row], hypotheses[row], contradictions[premises[row]]] for row in kept]
    header = ["premise", "entailment", "contradictions"]
    return dataclasses.replace(table.where(kept), header=header, rows=rows, form="NLI triplets")
