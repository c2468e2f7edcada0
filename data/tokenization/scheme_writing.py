"""Writing the files of a BPE or a Unigram, in the form that Transformers reads."""

import os
from typing import TYPE_CHECKING, Any

from ..io import files
from . import tokenizer_settings
from .scheme_files import CLASSES, CODES, WHOLE, framing
from .schemes import BYTES, LETTERS, NFC, ROBERTAS_TEMPLATE, UNIGRAM, WORD_MARK, WORDS, Scheme
from .tokenizer_settings import GENERIC_CLASSES, ROLE_KEYS, AddedToken

if TYPE_CHECKING:
    from .vocabulary import Vocabulary


def names(scheme: Scheme) -> list[str]:
    return ["vocab.txt", CODES] if scheme.kind == WORDS else [WHOLE]


def write(folder: str, vocabulary: "Vocabulary", max_length: int | None) -> None:
    scheme, roles, template = vocabulary.scheme, vocabulary.roles, vocabulary.template
    assert scheme
    is_usual = template == ROBERTAS_TEMPLATE and (
        scheme.kind != UNIGRAM or vocabulary.special.unknown == 3
    )
    is_usual = is_usual and scheme.kind in CLASSES and scheme.charsmap != NFC
    inputs = [n for n in tokenizer_settings.INPUT_NAMES if template.has_segments or "type" not in n]
    settings = {
        "tokenizer_class": CLASSES[scheme.kind] if is_usual else GENERIC_CLASSES[0],
        **dict(zip(ROLE_KEYS, roles, strict=True)),
        **{"bos_token": roles.first, "eos_token": roles.separator},
        **({"add_prefix_space": scheme.prefix_space} if scheme.kind == BYTES else {}),
        **({} if is_usual else {"model_input_names": inputs}),
        **({"model_max_length": max_length} if max_length else {}),
        "added_tokens_decoder": added(vocabulary),
    }
    files.write_json(os.path.join(folder, tokenizer_settings.SETTINGS_FILE), settings)
    if scheme.kind != WORDS:
        files.write_json(os.path.join(folder, WHOLE), whole(vocabulary, scheme), indent=None)
        return
    # The first four tokens are never listed, and nothing reads the counts.
    for name, lines in {
        "vocab.txt": vocabulary.tokens[4 : scheme.size],
        CODES: scheme.merges,
    }.items():
        files.write_text(os.path.join(folder, name), "".join(f"{line} 1\n" for line in lines))


def added(vocabulary: "Vocabulary") -> dict[int, dict[str, Any]]:
    roles, ids = vocabulary.roles, vocabulary.ids
    special = (AddedToken(name, normalized=False, special=True) for name in roles if name in ids)
    return {
        ids[token.content]: {n: getattr(token, n) for n in tokenizer_settings.ADDED_OPTIONS}
        | {"lstrip": token.content == roles.mask, "rstrip": False}
        for token in sorted([*special, *vocabulary.added], key=lambda token: ids[token.content])
    }


def whole(vocabulary: "Vocabulary", scheme: Scheme) -> dict[str, Any]:
    pieces = vocabulary.tokens[: scheme.size]
    ends = (vocabulary.roles.first, vocabulary.roles.separator)
    special = {name: {"id": name, "ids": [vocabulary.ids[name]], "tokens": [name]} for name in ends}
    template = framing(*ends, vocabulary.template) | {"special_tokens": special}
    listed = [{"id": index, **entry} for index, entry in added(vocabulary).items()]
    table = {"type": "Precompiled", "precompiled_charsmap": scheme.charsmap}
    normalizer = {"": None, NFC: {"type": NFC}}.get(scheme.charsmap, table)
    both = {"version": "1.0", "added_tokens": listed, "normalizer": normalizer}
    ids = {token: index for index, token in enumerate(pieces) if token}
    pairs = {"type": "BPE", "vocab": ids, "merges": scheme.merges}
    if scheme.kind == BYTES:
        step = {"type": "ByteLevel", "add_prefix_space": scheme.prefix_space, "trim_offsets": True}
        return both | {
            "pre_tokenizer": step,
            "model": pairs,
            "post_processor": {"type": "Sequence", "processors": [step, template]},
            "decoder": step,
        }
    step = {"type": "Metaspace", "replacement": WORD_MARK, "prepend_scheme": "always"}
    if scheme.kind == LETTERS:
        return both | {
            "normalizer": {"type": "Replace", "pattern": {"String": " "}, "content": WORD_MARK},
            "pre_tokenizer": step,
            "model": pairs | {"byte_fallback": True, "unk_token": vocabulary.roles.unknown},
            "post_processor": template,
            "decoder": {"type": "Sequence", "decoders": [{"type": "ByteFallback"}, step]},
        }
    scored = [*zip(pieces, scheme.scores, strict=True)]
    return both | {
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": [{"type": "WhitespaceSplit"}, step]},
        "model": {"type": "Unigram", "unk_id": vocabulary.special.unknown, "vocab": scored},
        "post_processor": template,
        "decoder": step,
    }
