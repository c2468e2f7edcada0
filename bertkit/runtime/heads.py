"""For each head: its predictor, and what it serves from an export."""

from collections.abc import Callable, Iterator, Mapping, Sequence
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


Head = tuple[type[Predictor[Any]], Callable[[Export], dict[str, Served]]]
# By how the name of its class ends in Transformers.
HEADS: dict[str, Head] = {
    "ForSequenceClassification": (classifying.TextClassifier, classifying.served),
    "ForTokenClassification": (tagging.EntityFinder, tagging.served),
    "ForQuestionAnswering": (answering.QuestionAnswerer, answering.served),
    "ForMultipleChoice": (choosing.Chooser, choosing.served),
    "ForPreTraining": (filling.MaskFiller, filling.served),
    "ForMaskedLM": (filling.MaskFiller, filling.served),
    "Model": (embedding.Embedder, embedding.served),
}


def has_own_steps(about: Mapping[str, Any]) -> bool:
    """Whether the export is of a task of the user's own, which lists the inputs that it takes."""
    return "takes" in about


def predictor_of(export: Export, batch_size: int) -> Predictor[Any]:
    about, (architecture,) = export.about, export.config["architectures"]
    if has_own_steps(about):
        raise UsageError(
            f"{export.name} is of a {about['model']}, whose task has steps of its own. Import that "
            "task, and open it with bertkit.load."
        )
    head: Head = Predictor, _of_own_head
    if "sentence_embedding" in about["outputs"] and about["model"] != "Head":
        head = embedding.SentenceEmbedder, embedding.served
    elif about["model"] != "Head":
        head = next(own for ending, own in HEADS.items() if architecture.endswith(ending))
    return head[0](about, head[1](export), batch_size, export)
