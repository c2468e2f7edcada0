"""How a checkpoint makes a text's vector: its pooling, its length and its prompts."""

import dataclasses
from typing import Any

from ...data import Vocabulary
from ...display.reporting import log
from ...errors import UsageError, flag
from ...modeling import BertEmbedder, Pretrained, SentenceModules
from ...modeling.checkpoints import sentence_modules
from ...options import EmbeddingOptions
from ...options.choices import Choices, facts
from ...runtime.embedding import prompt_name
from ...training import Setup
from ...training.start import Start


def open_modules(checkpoint: Pretrained) -> SentenceModules:
    """Returns how a checkpoint makes a text's vector. Only an embedding model has a length."""
    if not (modules := sentence_modules.read(checkpoint)):
        return SentenceModules()
    positions, length = checkpoint.config().max_position_embeddings, modules.max_seq_length
    if modules.do_lower_case or not length:
        vocabulary = Vocabulary.find(checkpoint.folder)
        length = length or (vocabulary.max_length if vocabulary else None)
        if modules.do_lower_case and vocabulary and not vocabulary.do_lower_case:
            raise UsageError(
                f"{checkpoint} has do_lower_case in {sentence_modules.LENGTH}, and a tokenizer "
                "that keeps the case. In a copy of it, set that to false, and lower-case the texts."
            )
    return dataclasses.replace(modules, max_seq_length=min(length or positions, positions))


def models_own_length(options: EmbeddingOptions, start: Start) -> Choices:
    """A sentence-transformers model keeps the length that it was published with."""
    length = open_modules(start.checkpoint).max_seq_length if start.checkpoint else None
    return facts(max_seq_length=length) if length and "max_seq_length" not in options.given else {}


def head_arguments(setup: Setup[EmbeddingOptions]) -> dict[str, Any]:
    """Returns the arguments of `BertEmbedder`."""
    if not (checkpoint := setup.checkpoint):
        return {"modules": _for_run(SentenceModules(), setup.options)}
    modules = _for_run(open_modules(checkpoint), setup.options)
    return BertEmbedder.arguments_for(checkpoint, {"modules": modules})


def _for_run(modules: SentenceModules, options: EmbeddingOptions) -> SentenceModules:
    """Returns the checkpoint's modules as this run will store them."""
    similarity = "cosine" if options.do_train else modules.similarity_fn_name
    if options.freeze_encoder and not modules.dense_size:
        raise UsageError(
            f"{flag('freeze_encoder')} would leave nothing to train: pooling has no weights. Leave "
            "it out."
        )
    steps = [
        f"{modules.pooling} pooling",
        f"a dense layer of {modules.dense_size}" if modules.dense_size else "",
        "normalization" if modules.normalize else "",
    ]
    if options.do_train:  # encode_query and encode_document look only under these two names
        roles = {"query": "query", "document": "passage"}
        used = {name: modules.prompt(prompt_name(modules.prompts, r)) for name, r in roles.items()}
        modules = dataclasses.replace(modules, prompts={**modules.prompts, **used})
    prompts = ", ".join(f"{name} {text!r}" for name, text in modules.prompts.items() if text)
    log.info(
        f"A text's vector comes from {', then '.join(filter(None, steps))}."
        + (f" Its prompts are {prompts}." if prompts else "")
    )
    return dataclasses.replace(
        modules, max_seq_length=options.max_seq_length, similarity_fn_name=similarity
    )
