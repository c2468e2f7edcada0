"""For each head: its predictor, and what it serves from an export."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from . import answering, choosing, classifying, embedding, filling, tagging
from .errors import UsageError
from .export import Export
from .predictor import Predictor, Row, Served, for_texts_or_pairs


def _of_own_head(export: Export) -> dict[str, Served]:
    """Its outputs as they are."""

    def outputs(text: Sequence[str], text_pair: Sequence[str] = ()) -> Iterator[Row]:
        rows, cuts = zip(*map(export.encode, text, text_pair or [""] * len(text)), strict=True)
        for found, is_cut in zip(export.run(rows, *export.about["outputs"]), cuts, strict=True):
            yield {n: v.item() if v.ndim == 0 else v for n, v in found.items()} | {
                "truncated": is_cut
            }

    return for_texts_or_pairs(export.about, outputs)


# By the name of the head's class.
HEADS: dict[str, tuple[type[Predictor[Any]], Callable[[Export], dict[str, Served]]]] = {
    "BertClassifier": (classifying.TextClassifier, classifying.served),
    "BertTokenClassifier": (tagging.EntityFinder, tagging.served),
    "BertSpanLabeler": (answering.QuestionAnswerer, answering.served),
    "BertMultipleChoice": (choosing.Chooser, choosing.served),
    "BertPretrainer": (filling.MaskFiller, filling.served),
    "BertEmbedder": (embedding.SentenceEmbedder, embedding.served),
    "BertModel": (embedding.Embedder, embedding.served),
    "Head": (Predictor, _of_own_head),
}


def predictor_of(export: Export, batch_size: int) -> Predictor[Any]:
    if (head := export.about["model"]) not in HEADS:
        raise UsageError(
            f"{export.name} is of a {head}, whose task has steps of its own. Import that task, and "
            "open it with bertkit.load."
        )
    predictor, served = HEADS[head]
    return predictor(export.about, served(export), batch_size, export)
