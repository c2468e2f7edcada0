"""Data sets for search that are no table of queries and passages, as such a table."""

import collections
import dataclasses
import os
from collections.abc import Sequence
from typing import Any

from ..errors import DataError
from ..io import files
from ..io.inputs import line_of
from . import label_names, labelled, splits
from .tables import NUMBER, Table, as_text, open_table

QRELS = ("query-id", "corpus-id")  # BEIR's columns
NLI = {"entailment", "neutral", "contradiction", "not_entailment", "", "-", "-1"}


def with_title(title: Any, text: Any) -> str:
    """As BEIR and Tevatron join them."""
    return f"{as_text(title)} {as_text(text)}".strip()


def of_qrels(table: Table, encoding: str) -> tuple[Table, list[str]]:
    """BEIR's judgements, with the texts of their ids; and all the passages of its corpus."""
    queries, corpus = (_by_id(str(table.path), name, encoding) for name in ("queries", "corpus"))
    columns = [table.cells(table.column([name])) for name in (*QRELS, "score")]
    kept, rows = [], []
    for row, (query, passage, score) in enumerate(zip(*columns, strict=True)):
        if not NUMBER.fullmatch(score):
            place = line_of(table.path, table.lines[row])
            raise DataError(f"{place}: the score {score[:30]!r} is not a number. Correct it.")
        if float(score.replace(",", ".")) <= 0:
            table.left_out["passages judged not relevant"] += 1
        elif not (queries.get(query) and corpus.get(passage)):
            table.left_out["judgements whose ids have no text"] += 1
        else:
            kept.append(row)
            rows.append([queries[query], corpus[passage]])
    if not rows or table.left_out["judgements whose ids have no text"] > len(rows):
        raise DataError(
            f"{table.path}: too few of its rows name a query and a relevant passage of the files "
            "beside it. Check that they belong together."
        )
    form = f"BEIR's form, among {len(corpus):,} passages"
    found = dataclasses.replace(
        table.where(kept), header=["query", "passage"], rows=rows, form=form
    )
    return found, [*filter(None, corpus.values())]


def _by_id(qrels: str, name: str, encoding: str) -> dict[str, str]:
    folders = [os.path.dirname(qrels) or ".", os.path.join(os.path.dirname(qrels), "..")]
    if files.is_remote(qrels):
        folders[1] = os.path.dirname(folders[0])
    found = next(filter(None, (splits.tables_named(name, folder) for folder in folders)), [])
    if not found:
        raise DataError(
            f"{qrels} has only ids. Put {name}.jsonl in the folder above it, as BEIR does."
        )
    if len({os.path.splitext(files.plain_name(path))[0] for path in found if "*" not in path}) > 1:
        raise DataError(f"{' and '.join(found[:10])} could each be the {name}. Keep only one.")
    table, rows = open_table(found[0], ["text"], encoding)
    texts, fix = {}, 'A row is such as {"_id": "d1", "title": "…", "text": "…"}.'
    columns: list[int] = []
    for line, row in rows:
        columns = columns or [table.column(["_id"], fix), table.column(["text"], fix)]
        has_title = name == "corpus" and "title" in table.header
        title = table.text(line, row, table.header.index("title")) if has_title else ""
        texts[as_text(row[columns[0]])] = with_title(title, table.text(line, row, columns[1]))
    return texts


def of_nli(table: Table, columns: Sequence[int], names: Sequence[str]) -> Table | None:
    """A premise's entailments are its passages, and its contradictions its negatives.

    `columns` are the premise's, the hypothesis's and the label's. None if the labels are others.
    """
    name_of = label_names.namer(names)
    labels = [(name_of(labelled.plain(x)) or x).lower() for x in table.cells(columns[2])]
    if "entailment" not in labels or not NLI.issuperset(labels):
        return None
    premises, hypotheses = map(table.cells, columns[:2])
    contradictions = collections.defaultdict(list)
    for premise, hypothesis, label in zip(premises, hypotheses, labels, strict=True):
        if label == "contradiction":
            contradictions[premise].append(hypothesis)
    kept = [row for row, label in enumerate(labels) if label == "entailment"]
    used = len(kept) + sum(len(contradictions[premise]) for premise in {premises[r] for r in kept})
    table.left_out["pairs that are neither an entailment nor its negative"] = len(labels) - used
    rows = [[premises[row], hypotheses[row], contradictions[premises[row]]] for row in kept]
    header = ["premise", "entailment", "contradictions"]
    return dataclasses.replace(table.where(kept), header=header, rows=rows, form="NLI's triplets")
