"""How a checkpoint makes a text's vector: its pooling, its length and its prompts."""

import dataclasses
import os
import re
from typing import Any

from ...data import Vocabulary
from ...display.reporting import log
from ...errors import UsageError, flag
from ...modeling import BertEmbedder, Pretrained, SentenceModules
from ...modeling.checkpoints import sentence_modules
from ...options import EmbeddingOptions
from ...options.choices import Choice, Choices, When, facts
from ...options.fine_tuning import vector_sizes
from ...runtime.embedding import prompt_name
from ...storage.stored_run import BegunRun
from ...training import Setup
from ...training.start import Start

# Models that were trained with prefixes, but whose files do not say so: the query's, the passage's.
KNOWN_PROMPTS = {
    r"(?<![a-z])e5-(small|base|large)(?!.*instruct)": ("query: ", "passage: "),
    r"bge-(small|base|large)-en": ("Represent this sentence for searching relevant passages: ", ""),
    r"modernbert-embed-(base|large)": ("search_query: ", "search_document: "),
}
MAX_TRAINING_LENGTH = 512


def open_modules(checkpoint: Pretrained) -> SentenceModules:
    """Returns how a checkpoint makes a text's vector. Only an embedding model has a length."""
    if not (modules := sentence_modules.read(checkpoint)):
        return SentenceModules()
    if not any(modules.prompts.values()) and (prompts := _known_prompts(checkpoint)):
        modules = dataclasses.replace(modules, prompts=prompts)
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


def _known_prompts(checkpoint: Pretrained) -> dict[str, str]:
    """Recognizes a model by its name. One that bertkit has trained stores any prompts itself."""
    names = (
        f"{os.path.basename(os.path.normpath(checkpoint.name))} {checkpoint.field('_name_or_path')}"
    )
    for pattern, (query, passage) in KNOWN_PROMPTS.items():
        if re.search(pattern, names.lower()) and not checkpoint.settings:
            return {"query": query, "document": passage}
    return {}


def models_own_length(options: EmbeddingOptions, start: Start) -> Choices:
    """A sentence-transformers model keeps the length that it was published with, up to a limit."""
    length = open_modules(start.checkpoint).max_seq_length if start.checkpoint else None
    if not length or "max_seq_length" in options.given:
        return {}
    if length <= MAX_TRAINING_LENGTH or not options.do_train or options.resume_from:
        return facts(max_seq_length=length)
    length = options.begun_with.get("max_seq_length", MAX_TRAINING_LENGTH)
    return {
        "max_seq_length": Choice(length, "since longer texts are slow to train on", When.ALWAYS)
    }


def head_arguments(setup: Setup[EmbeddingOptions], begun: BegunRun | None) -> dict[str, Any]:
    """Returns the arguments of `BertEmbedder`. A run that has `begun` keeps its prompts."""
    checkpoint = setup.checkpoint
    modules = open_modules(checkpoint) if checkpoint else SentenceModules()
    if begun and (stored := begun.config.get(sentence_modules.KEY)):
        modules = dataclasses.replace(modules, prompts=stored["prompts"])
    if setup.options.do_train and (sizes := vector_sizes(setup.options.matryoshka_dims)):
        modules = _for_truncating(modules, max(sizes), setup.start.config.hidden_size)
    arguments = {"modules": _for_run(modules, setup.options)}
    return BertEmbedder.arguments_for(checkpoint, arguments) if checkpoint else arguments


def adds_rotation(setup: Setup[EmbeddingOptions], modules: SentenceModules) -> bool:
    """Whether the dense layer of these modules is the one that `_for_truncating` adds."""
    start = open_modules(setup.checkpoint) if setup.checkpoint else SentenceModules()
    return modules.dense_size != start.dense_size


def _for_truncating(modules: SentenceModules, largest: int, hidden_size: int) -> SentenceModules:
    """Adds a linear layer, which can move what matters most to the first dimensions."""
    whole = modules.truncate_dim or modules.dense_size or hidden_size
    if largest > whole:
        raise UsageError(
            f"{flag('matryoshka_dims')} has {largest}, but the model's vectors have only {whole} "
            "dimensions. Use smaller sizes."
        )
    if modules.dense_size or modules.truncate_dim:
        return modules
    return dataclasses.replace(modules, dense_size=hidden_size, dense_activation="linear")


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
