"""Chooses the predictor and the signatures for an export, by the model's head."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from . import answering, choosing, classifying, embedding, filling, tagging
from .errors import UsageError
from .export import Export
from .predictor import Predictor, Row, Served, for_texts_or_pairs


def _custom_head_signatures(export: Export) -> dict[str, Served]:
    """Returns signatures that pass on the model's outputs unchanged."""

    def outputs(text: Sequence[str], text_pair: Sequence[str] = ()) -> Iterator[Row]:
        rows, cuts = zip(*map(export.encode, text, text_pair or [""] * len(text)), strict=True)
        for arrays, truncated in zip(export.run(rows, *export.about["outputs"]), cuts, strict=True):
            row = {name: array if array.ndim else array.item() for name, array in arrays.items()}
            yield row | {"truncated": truncated}

    return for_texts_or_pairs(export.about, outputs)


Head = tuple[type[Predictor[Any]], Callable[[Export], dict[str, Served]]]
# Keyed by the suffix of the model's class name in Transformers.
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
    """Whether the export is of a custom task, which encodes and decodes with its own code."""
    return "takes" in about


def predictor_of(export: Export, batch_size: int) -> Predictor[Any]:
    if has_own_steps(export.about):
        raise UsageError(
            f"{export.name} is an export of a {export.about['model']}, whose task has custom "
            "steps. Import that task, and open the export with bertkit.load."
        )
    predictor_class, signatures = _head_of(export)
    return predictor_class(export.about, signatures(export), batch_size, export)


def _head_of(export: Export) -> Head:
    if export.about["model"] == "Head":
        return Predictor, _custom_head_signatures
    if "sentence_embedding" in export.about["outputs"]:
        return embedding.SentenceEmbedder, embedding.served
    (architecture,) = export.config["architectures"]
    return next(head for suffix, head in HEADS.items() if architecture.endswith(suffix))
