"""Where a run starts: a checkpoint, a config and a vocabulary that are known to fit each other."""

import contextlib
import copy
import dataclasses
import functools
import random
import threading
import zlib
from collections.abc import Iterable, Iterator
from typing import Any, TypeVar

import numpy as np

from ..data import Tokenizer, Vocabulary
from ..data.features.sequences import Features
from ..data.tokenization.tokenizer import (
    count_pieces,
)
from ..data.tokenization.vocabulary_extension import add_tokens, spell
from ..display.reporting import log, report_fit
from ..errors import UsageError, flag
from ..interface.vocabulary_checks import require_fit, warn_of_unsuited
from ..modeling import BertConfig, Pretrained
from ..modeling.base import Bert
from ..modeling.checkpoints.weights import add_words, named_weights
from ..modeling.layers import loading, seeded
from ..options import DeviceOptions, RunOptions, resolve
from ..storage import staging
from .devices import Devices

OptionsT = TypeVar("OptionsT", bound=DeviceOptions)
_SEEDING = threading.Lock()


@dataclasses.dataclass
class Start:
    checkpoint: Pretrained | None
    config: BertConfig
    vocabulary: Vocabulary | None

    @functools.cached_property
    def tokenizer(self) -> Tokenizer:
        if self.vocabulary is None:
            raise UsageError(
                f"{self.checkpoint} has no vocab.txt or tokenizer.json. Name one with "
                f"{flag('vocab_file')}."
            )
        return Tokenizer(self.vocabulary)

    def describe(
        self, split: str, features: Features, cut: Any = None, texts: Iterable[str] = ()
    ) -> None:
        """Prints a split's size, how many rows were cut, and how well the vocabulary suits it."""
        assert self.vocabulary
        ids = np.asarray(features["input_ids"])
        framing = [self.vocabulary.special.first, self.vocabulary.special.separator]
        is_text = (np.asarray(features["input_mask"]) == 1) & ~np.isin(ids, framing)
        rows = f"{len(ids):,} rows" + (
            "" if cut is None else f", {int(np.sum(cut)):,} of them cut to {ids.shape[-1]} tokens"
        )
        counts = count_pieces(self.vocabulary, ids[is_text], ids[..., 0].size)
        report_fit(f"{split.capitalize()} ({rows})", counts)
        warn_of_unsuited(self.vocabulary, texts)

    def with_config(self, config: BertConfig) -> "Start":
        """Returns a copy with another config. It shares the tokenizer, which is slow to make."""
        changed = copy.copy(self)
        changed.config = config
        return changed

    def checksum(self, model: Bert, untrained: list[str]) -> int:
        """Returns a checksum of everything in a newly built model that was not drawn at random."""
        vocabulary = self.vocabulary and self.vocabulary.to_json()
        checksum = zlib.crc32(ascii([self.config.to_transformers(), vocabulary]).encode())
        if not self.checkpoint:
            return checksum
        for weight in named_weights(model).values():
            if weight.part not in untrained:
                checksum = zlib.crc32(np.ascontiguousarray(weight.variable.numpy()).data, checksum)
        return checksum

    def build(
        self,
        head: type[Bert],
        devices: Devices,
        precision: str,
        *,
        seed: int = 0,
        **arguments: Any,
    ) -> tuple[Bert, list[str]]:
        """Returns the model, and the names of its parts that the checkpoint has no weights for."""
        policy = "float32" if precision == "float32" else f"mixed_{precision}"
        with (
            devices.scope(),
            seeded(seed),
            loading(head.is_stock() and self.checkpoint is not None),
            contextlib.nullcontext() if head.is_stock() else _seeded_globally(seed),
        ):
            model = head(self.config, dtype=policy, **arguments)
            model.make_weights()
        return model, model.load_pretrained(self.checkpoint) if self.checkpoint else []


@contextlib.contextmanager
def _seeded_globally(seed: int) -> Iterator[None]:
    """Keras seeds the layers of a user's head from Python's `random`."""
    with _SEEDING:
        state = random.getstate()
        random.seed(seed)
        try:
            yield
        finally:
            random.setstate(state)


def open_start(
    options: DeviceOptions,
    checkpoint: Pretrained | None,
    *,
    size: str | None = None,
    of_records: Vocabulary | None = None,
) -> Start:
    """With no checkpoint, the config is --bert_config_file or else the preset `size`."""
    vocabulary = _vocabulary(options, checkpoint, of_records)
    config = (
        BertConfig.from_json_file(staging.local_file(options.bert_config_file))
        if options.bert_config_file
        else None
    )
    if checkpoint:
        config = checkpoint.config(config)
        vocabulary, config = _with_added_words(options, checkpoint, vocabulary, config, of_records)
    elif config is None:
        if vocabulary is None:
            raise UsageError(
                "These records do not say which vocabulary made them. Name it with "
                f"{flag('vocab_file')}."
            )
        family = getattr(options, "architecture", None) or "bert"
        config = BertConfig.from_preset(size or "base", family=family, vocab_size=len(vocabulary))
    if vocabulary and not checkpoint and not config.type_vocab_size:  # it has no segments to give
        template = vocabulary.template._replace(has_segments=False)
        vocabulary = dataclasses.replace(vocabulary, template=template)

    if vocabulary:
        require_fit(vocabulary, config)
    if not config.takes_pairs and (not vocabulary or vocabulary.template.has_segments):
        raise UsageError(
            "The config's type_vocab_size is 1, but BERT has two segments, A and B. Use a config "
            "with 2."
        )
    return Start(checkpoint, config, vocabulary)


def fit_length(options: OptionsT, config: BertConfig) -> OptionsT:
    """For a command that only uses a model. A run's length is resolved by `Plan.open`."""
    for name, choice in resolve.length_that_fits(options, config.max_position_embeddings).items():
        log.info(f"Chose {flag(name, choice.value)}, {choice.reason}.")
        options = options.but(**{name: choice.value})
    return options


def _with_added_words(
    options: DeviceOptions,
    checkpoint: Pretrained,
    vocabulary: Vocabulary | None,
    config: BertConfig,
    of_records: Vocabulary | None,
) -> tuple[Vocabulary | None, BertConfig]:
    """Gives the checkpoint an embedding for each word of --add_tokens, or that the records add."""
    known = vocabulary
    if (
        of_records
        and isinstance(options, RunOptions)
        and options.do_train
        and not options.resume_from
    ):
        known = Vocabulary.find(checkpoint.folder) or vocabulary
    if path := getattr(options, "add_tokens", None):
        if vocabulary is None:
            raise UsageError(
                f"{flag('add_tokens')} needs a vocabulary to add to. Give {flag('vocab_file')}."
            )
        vocabulary = add_tokens(vocabulary, path, getattr(options, "encoding", "utf-8"))
    if (
        not known
        or not vocabulary
        or not len(known) < len(vocabulary)
        or len(known) > config.vocab_size
    ):
        return vocabulary, config
    size = max(config.vocab_size, len(vocabulary))
    add_words(checkpoint, len(known), spell(known, vocabulary.tokens[len(known) :]))
    log.info(
        f"The vocabulary has {len(vocabulary) - len(known):,} more tokens than {checkpoint}'s. "
        "Each starts as the mean of the pieces that spelled it."
    )
    return vocabulary, dataclasses.replace(config, vocab_size=size)


def _vocabulary(
    options: DeviceOptions, checkpoint: Pretrained | None, of_records: Vocabulary | None
) -> Vocabulary | None:
    """Returns the vocabulary of the records, of --vocab_file or of the checkpoint, which agree."""
    of_checkpoint = Vocabulary.find(checkpoint.folder) if checkpoint else None
    of_flag = Vocabulary.read(options.vocab_file) if options.vocab_file else None
    if of_flag and of_records and of_flag.tokens != of_records.tokens:
        raise UsageError(
            f"The records were made with another vocabulary than {options.vocab_file}. Leave out "
            f"{flag('vocab_file')}: they name their own."
        )
    vocabulary, source = (
        (of_records, "the records") if of_records else (of_flag, options.vocab_file)
    )
    if checkpoint and of_checkpoint:
        if vocabulary:
            _require_same_tokens(vocabulary, source, of_checkpoint, checkpoint)
            vocabulary = dataclasses.replace(of_checkpoint, tokens=vocabulary.tokens)
        if of_records:
            _require_same_settings(of_records, of_checkpoint, checkpoint)
        vocabulary, source = vocabulary or of_checkpoint, str(checkpoint)
    if not vocabulary:
        return None
    if options.do_lower_case not in (None, vocabulary.do_lower_case):
        raise UsageError(
            f"{flag('do_lower_case', options.do_lower_case)} contradicts {source}, which is "
            f"{vocabulary.casing}. Leave the flag out."
        )
    if options.do_lower_case and not of_records:
        return _with_googles_lower_casing(vocabulary, checkpoint, options.vocab_file)
    return vocabulary


def _with_googles_lower_casing(
    vocabulary: Vocabulary, checkpoint: Pretrained | None, vocab_file: str | None
) -> Vocabulary:
    """An explicit --do_lower_case strips accents too, unless the stored settings say not to."""
    lower_cased = Vocabulary.find(checkpoint.folder, True) if checkpoint else None
    lower_cased = lower_cased or Vocabulary.read(vocab_file or "", True)
    return dataclasses.replace(vocabulary, strip_accents=lower_cased.strip_accents)


def _require_same_tokens(
    vocabulary: Vocabulary, source: str | None, expected: Vocabulary, checkpoint: Pretrained
) -> None:
    """New words may fill the [unused] slots, or follow the last token."""
    pairs = zip(expected.tokens, vocabulary.tokens, strict=False)
    has_changed = any(old != new and not old.startswith("[unused") for old, new in pairs)
    if has_changed or len(vocabulary) < len(expected):
        raise UsageError(
            f"The vocabulary of {source} is not that of {checkpoint}. Use the checkpoint's: "
            f"{checkpoint.folder / expected.file_names[0]}"
        )


def _require_same_settings(
    of_records: Vocabulary, expected: Vocabulary, checkpoint: Pretrained
) -> None:
    if of_records.casing != expected.casing:
        raise UsageError(
            f"The records are {of_records.casing}, but {checkpoint} is {expected.casing}. Create "
            f"them again, without {flag('do_lower_case')}."
        )
    if expected.template.has_segments and of_records.template != expected.template:
        raise UsageError(
            f"The records do not mark segment B as {checkpoint} needs. Create them again, with "
            f"that {flag('init_checkpoint')}."
        )
    if of_records.added != expected.added:
        raise UsageError(
            f"The records were made without the added tokens of {checkpoint}. Create them again, "
            f"with that {flag('init_checkpoint')}."
        )
