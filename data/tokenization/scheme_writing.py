"""Writes the files of BPE and Unigram tokenizers, in the form that Transformers reads."""

import os
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from ..io import files
from . import tokenizer_settings
from .scheme_files import CLASSES, CODES, JSON_FILE, framing
from .schemes import (
    BYTES,
    LETTERS,
    NFC,
    ROBERTAS_TEMPLATE,
    UNIGRAM,
    WORD_MARK,
    WORDS,
    Scheme,
    Template,
)
from .tokenizer_settings import (
    GENERIC_CLASSES,
    ROLE_KEYS,
    AddedToken,
    Roles,
)


class TokenTable(NamedTuple):
    """A vocabulary's tokens and their roles, which is all that writing needs besides the scheme."""

    by_id: Sequence[str]
    ids: Mapping[str, int]
    added: Sequence[AddedToken]
    roles: Roles[str]
    template: Template

    def added_entries(self) -> dict[int, dict[str, Any]]:
        """Returns the JSON entries of the special and added tokens, by id."""
        present = [name for name in self.roles if name in self.ids]
        special = [AddedToken(name, normalized=False, special=True) for name in present]
        entries = {}
        for token in sorted([*special, *self.added], key=lambda token: self.ids[token.content]):
            stripping = {"lstrip": token.content == self.roles.mask, "rstrip": False}
            entries[self.ids[token.content]] = token.to_json() | stripping
        return entries

    def post_processor(self) -> dict[str, Any]:
        ends = self.roles.first, self.roles.separator
        special = {name: {"id": name, "ids": [self.ids[name]], "tokens": [name]} for name in ends}
        return framing(*ends, self.template) | {"special_tokens": special}


def file_names(scheme: Scheme) -> list[str]:
    return ["vocab.txt", CODES] if scheme.kind == WORDS else [JSON_FILE]


def write(folder: str, scheme: Scheme, tokens: TokenTable, max_length: int | None) -> None:
    settings = _settings_to_write(scheme, tokens, max_length)
    files.write_json(os.path.join(folder, tokenizer_settings.SETTINGS_FILE), settings)
    if scheme.kind != WORDS:
        files.write_json(os.path.join(folder, JSON_FILE), to_json(scheme, tokens), indent=None)
        return
    # PhoBERT's files omit the first four tokens, and no reader uses their counts.
    for name, lines in (("vocab.txt", tokens.by_id[4 : scheme.size]), (CODES, scheme.merges)):
        files.write_text(os.path.join(folder, name), "".join(f"{line} 1\n" for line in lines))


def _class_name(scheme: Scheme, tokens: TokenTable) -> str:
    """Returns the family's class if it tokenizes as this scheme does, else a generic class."""
    if tokens.template != ROBERTAS_TEMPLATE or scheme.charsmap == NFC:
        return GENERIC_CLASSES[0]
    if scheme.kind == UNIGRAM and tokens.ids[tokens.roles.unknown] != 3:  # XLM-R's class assumes 3
        return GENERIC_CLASSES[0]
    return CLASSES.get(scheme.kind, GENERIC_CLASSES[0])


def _settings_to_write(
    scheme: Scheme, tokens: TokenTable, max_length: int | None
) -> dict[str, Any]:
    settings: dict[str, Any] = {
        "tokenizer_class": _class_name(scheme, tokens),
        **dict(zip(ROLE_KEYS, tokens.roles, strict=True)),
        "bos_token": tokens.roles.first,
        "eos_token": tokens.roles.separator,
    }
    if scheme.kind == BYTES:
        settings["add_prefix_space"] = scheme.prefix_space
    if settings["tokenizer_class"] in GENERIC_CLASSES:
        settings["model_input_names"] = [
            name
            for name in tokenizer_settings.INPUT_NAMES
            if tokens.template.has_segments or name != "token_type_ids"
        ]
    if max_length:
        settings["model_max_length"] = max_length
    settings["added_tokens_decoder"] = tokens.added_entries()
    return settings


def to_json(scheme: Scheme, tokens: TokenTable) -> dict[str, Any]:
    """Returns the contents of tokenizer.json, for any scheme except PhoBERT's."""
    pieces, template = tokens.by_id[: scheme.size], tokens.post_processor()
    added = [{"id": index, **entry} for index, entry in tokens.added_entries().items()]
    table = {"type": "Precompiled", "precompiled_charsmap": scheme.charsmap}
    normalizer = {"": None, NFC: {"type": NFC}}.get(scheme.charsmap, table)
    common = {"version": "1.0", "added_tokens": added, "normalizer": normalizer}
    ids = {token: index for index, token in enumerate(pieces) if token}
    bpe = {"type": "BPE", "vocab": ids, "merges": scheme.merges}
    if scheme.kind == BYTES:
        step = {"type": "ByteLevel", "add_prefix_space": scheme.prefix_space, "trim_offsets": True}
        return common | {
            "pre_tokenizer": step,
            "model": bpe,
            "post_processor": {"type": "Sequence", "processors": [step, template]},
            "decoder": step,
        }
    step = {"type": "Metaspace", "replacement": WORD_MARK, "prepend_scheme": "always"}
    if scheme.kind == LETTERS:
        return common | {
            "normalizer": {"type": "Replace", "pattern": {"String": " "}, "content": WORD_MARK},
            "pre_tokenizer": step,
            "model": bpe | {"byte_fallback": True, "unk_token": tokens.roles.unknown},
            "post_processor": template,
            "decoder": {"type": "Sequence", "decoders": [{"type": "ByteFallback"}, step]},
        }
    scored = [*zip(pieces, scheme.scores, strict=True)]
    return common | {
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": [{"type": "WhitespaceSplit"}, step]},
        "model": {"type": "Unigram", "unk_id": tokens.ids[tokens.roles.unknown], "vocab": scored},
        "post_processor": template,
        "decoder": step,
    }
