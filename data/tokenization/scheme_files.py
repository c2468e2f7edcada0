"""Reads the files of BPE and Unigram tokenizers.

These are tokenizer.json, DeBERTa's spm.model, and PhoBERT's vocab.txt with bpe.codes.
"""

import base64
import os
import struct
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from google.protobuf import empty_pb2, message, unknown_fields

from ..errors import DataError
from ..io import files
from . import charsmap, tokenizer_settings
from .schemes import (
    BYTE_TOKENS,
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
    HONOURED,
    ROLE_KEYS,
    SPECIAL_TOKENS,
    AddedToken,
    Roles,
    refusal,
)

JSON_FILE, SENTENCEPIECE_FILE, CODES = "tokenizer.json", "spm.model", "bpe.codes"
USUAL_ROLES = Roles("<pad>", "<unk>", "<s>", "</s>", "<mask>")
CLASSES = {BYTES: "RobertaTokenizer", UNIGRAM: "XLMRobertaTokenizer", WORDS: "PhobertTokenizer"}
# The Transformers classes that build their own pipeline, and the kind of scheme of each.
KINDS = {name: kind for kind, name in CLASSES.items() if kind != WORDS} | {
    "CamembertTokenizer": UNIGRAM,
    "DebertaV2Tokenizer": UNIGRAM,
}
# These classes follow tokenizer.json. Other classes split words differently, and are refused.
ANY_CLASS = (
    *(name + ending for name in [*KINDS, "GemmaTokenizer"] for ending in ("", "Fast")),
    *tokenizer_settings.CLASSES,
)
# The keys of tokenizer_config.json whose rules differ from WordPiece's.
SETTINGS: dict[str, dict[str, Any]] = {
    BYTES: {"add_prefix_space": HONOURED},
    UNIGRAM: {"add_prefix_space": (True, None), "split_by_punct": (False, None)},
    LETTERS: {},
    WORDS: {"do_lower_case": (False, None), "tokenizer_class": (CLASSES[WORDS], None)},
}
# The supported values in each part of tokenizer.json. A missing key has the first value.
MODELS: dict[str, dict[str, tuple[Any, ...]]] = {
    BYTES: {
        "type": ("BPE",),
        "dropout": (None, 0),
        "continuing_subword_prefix": ("", None),
        "end_of_word_suffix": ("", None),
        "byte_fallback": (False,),
        "ignore_merges": (False,),
    },
    UNIGRAM: {"type": ("Unigram",), "byte_fallback": (False,)},
}
MODELS[LETTERS] = MODELS[BYTES] | {"byte_fallback": (True,)}
METASPACE = {
    "replacement": (WORD_MARK,),
    "prepend_scheme": ("always",),
    "add_prefix_space": (True,),
    "split": (True,),
}
PRE_TOKENIZERS: dict[str, dict[str, dict[str, tuple[Any, ...]]]] = {
    BYTES: {"ByteLevel": {"use_regex": (True,)}},
    UNIGRAM: {"WhitespaceSplit": {}, "Metaspace": METASPACE},
    LETTERS: {"Metaspace": METASPACE},
}
NORMALIZERS: dict[str, dict[str, dict[str, tuple[Any, ...]]]] = {
    BYTES: {NFC: {}},
    LETTERS: {"Replace": {"pattern": ({"String": " "},), "content": (WORD_MARK,)}},
    # Strip and Replace change only whitespace, where words are split anyway.
    UNIGRAM: {
        "Precompiled": {},
        NFC: {},
        "Strip": {},
        "Replace": {
            "pattern": ({"Regex": " {2,}"}, {"Regex": r"\s{2,}|[\n\r\t]"}),
            "content": (" ", WORD_MARK),
        },
    },
}


class Stored(NamedTuple):
    pieces: tuple[str, ...]
    scheme: Scheme
    roles: Roles[str]
    template: Template
    added: dict[AddedToken, int | None]
    settings: dict[str, Any]


def read(path: str) -> Stored | None:
    """Reads a BPE or Unigram tokenizer. Returns None for a WordPiece vocabulary."""
    folder, name = os.path.split(path)
    try:
        if name == "vocab.txt" and files.is_file(os.path.join(folder, CODES)):
            return _read_phobert(path)
        if name == SENTENCEPIECE_FILE:
            return _read_json(path, _sentencepiece_as_json(path))
        if name.endswith(".json"):
            return _read_json(path, tokenizer_settings.read_object(path))
    except DataError:
        raise
    except (AttributeError, LookupError, TypeError, ValueError):
        raise DataError(f"{path} is damaged, or a file beside it is. Copy them again.") from None
    return None


def _settings(path: str, kind: str) -> dict[str, Any]:
    rules = dict.fromkeys(ROLE_KEYS, HONOURED) | {"tokenizer_class": ANY_CLASS}
    settings = tokenizer_settings.read_settings(path, rules | SETTINGS[kind])
    # Only DeBERTa's class reads do_lower_case. The other classes ignore it.
    if settings.get("do_lower_case") and str(settings.get("tokenizer_class")).startswith("Deberta"):
        raise refusal(path, "do_lower_case", True, False)
    return settings


def _stored(
    path: str,
    pieces: Sequence[str],
    scheme: Scheme,
    defaults: Roles[str],
    template: Template,
    settings: dict[str, Any],
    spec: Mapping[str, Any],
) -> Stored:
    """Combines a tokenizer's pieces with the special and added tokens that its settings name."""
    named = (tokenizer_settings.content(settings.get(key)) for key in ROLE_KEYS)
    roles = Roles(*(name or default for name, default in zip(named, defaults, strict=True)))
    if spec:  # the post-processor decides which tokens frame a text, whatever the settings say
        roles = roles._replace(first=defaults.first, separator=defaults.separator)
    if scheme.kind == UNIGRAM:
        roles = roles._replace(unknown=defaults.unknown)
    added = tokenizer_settings.added_tokens(path, settings, spec)
    placed = {token.content for token, index in added.items() if index is not None}
    if roles.mask not in placed and roles.mask not in pieces:  # Transformers then appends it
        last_id = max([len(pieces) - 1, *(index or 0 for index in added.values())])
        added[AddedToken(roles.mask)] = last_id + 1
    return Stored(tuple(pieces), scheme, roles, template, added, settings)


def _read_phobert(path: str) -> Stored:
    """Reads vocab.txt (a token and a count per line) and bpe.codes (a merge and a count)."""
    settings = _settings(path, WORDS)
    unlisted = {
        "bos_token": USUAL_ROLES.first,
        "pad_token": USUAL_ROLES.padding,
        "eos_token": USUAL_ROLES.separator,
        "unk_token": USUAL_ROLES.unknown,
    }
    pieces = [tokenizer_settings.content(settings.get(k)) or name for k, name in unlisted.items()]
    pieces += _lines_without_counts(path, 2)
    if len({*pieces}) < len(pieces):
        raise DataError(f"{path} has a token twice, so its ids are ambiguous. Copy the file again.")
    merges = _lines_without_counts(os.path.join(os.path.dirname(path), CODES), 3)
    scheme = Scheme(WORDS, len(pieces), tuple(merges))
    return _stored(path, pieces, scheme, USUAL_ROLES, ROBERTAS_TEMPLATE, settings, {})


def _lines_without_counts(path: str, width: int) -> list[str]:
    lines = [line.split() for line in files.read_lines(path)]
    if not any(lines):
        raise DataError(f"{path} is empty. Copy the file again.")
    for number, parts in enumerate(lines, 1):
        is_skipped = parts[:1] == ["#version:"] or (width == 3 and not parts)
        if len(parts) != width and not is_skipped:
            raise DataError(
                f"{path}, line {number}: in PhoBERT's format, a line must have {width} parts "
                "separated by spaces, the last of them a count. Copy the file again."
            )
    return [" ".join(parts[:-1]) for parts in lines if len(parts) == width]


def _kind_of(model: Any) -> str | None:
    """Infers the scheme from a model's contents, because old files do not name its type."""
    if not isinstance(model, dict):
        return None
    if "merges" in model:
        return LETTERS if model.get("byte_fallback") else BYTES
    return UNIGRAM if isinstance(model.get("vocab"), list) else None


def _read_json(path: str, spec: Mapping[str, Any]) -> Stored | None:
    """Reads `spec`, the contents of a tokenizer.json. Returns None if it describes WordPiece."""
    kind = _kind_of(spec.get("model"))
    if kind is None:
        return None
    settings, model = _settings(path, kind), spec["model"]
    class_name = settings.get("tokenizer_class")
    # A generic class follows the file exactly. A family's class builds some of the steps itself.
    is_generic = bool(class_name) and KINDS.get(str(class_name).removesuffix("Fast")) != kind
    _require(path, "model", model, MODELS[kind])
    normalizers = _steps(path, spec, "normalizer", NORMALIZERS[kind])
    splitters = _steps(path, spec, "pre_tokenizer", PRE_TOKENIZERS[kind])
    has_single_spaces = "Replace" in normalizers or path.endswith(SENTENCEPIECE_FILE)
    _require_splitters(path, kind, [*splitters], has_single_spaces or not is_generic)
    first, separator, template = _template(path, spec.get("post_processor"), is_generic)
    defaults = SPECIAL_TOKENS if first == SPECIAL_TOKENS.first else USUAL_ROLES
    defaults = defaults._replace(first=first, separator=separator)
    normalization = _normalization(normalizers)

    if kind == UNIGRAM:
        pieces, scores = zip(*model["vocab"], strict=True)
        scheme = Scheme(kind, len(pieces), scores=tuple(map(float, scores)), charsmap=normalization)
        defaults = defaults._replace(unknown=pieces[model["unk_id"]])
        return _stored(path, pieces, scheme, defaults, template, settings, spec)

    pieces, merges = _bpe_pieces(model["vocab"]), _bpe_merges(model)
    if kind == LETTERS:
        _require_byte_tokens(path, model["vocab"])
    has_prefix = is_generic and splitters.get("ByteLevel", {}).get("add_prefix_space")
    has_prefix = kind == BYTES and bool(settings.get("add_prefix_space", has_prefix))
    scheme = Scheme(kind, len(pieces), merges, charsmap=normalization, prefix_space=has_prefix)
    stored = _stored(path, pieces, scheme, defaults, template, settings, spec)
    _require_no_stripping(path, spec, stored)
    return stored


def _require_splitters(path: str, kind: str, names: list[str], last_is_enough: bool) -> None:
    needed = [*PRE_TOKENIZERS[kind]]
    if names != needed and not (last_is_enough and names == needed[-1:]):
        raise refusal(path, "pre_tokenizer", names, needed)


def _normalization(normalizers: Mapping[str, Any]) -> str:
    """Returns the value of `Scheme.charsmap`."""
    if table := normalizers.get("Precompiled", {}).get("precompiled_charsmap"):
        charsmap.read(table)  # fails now if the table is damaged
        return table
    return NFC if NFC in normalizers else ""


def _bpe_pieces(ids: Mapping[str, int]) -> tuple[str, ...]:
    by_id = {index: token for token, index in ids.items()}
    if not 0 <= min(by_id) <= max(by_id) < 2 * len(by_id):
        raise ValueError("the ids are negative or mostly unused")
    return tuple(by_id.get(index, "") for index in range(max(by_id) + 1))


def _bpe_merges(model: Mapping[str, Any]) -> tuple[str, ...]:
    merges = tuple(m if isinstance(m, str) else " ".join(m) for m in model["merges"])
    for merge in merges:
        is_pair = merge.count(" ") == 1 and merge.strip(" ") == merge
        if not is_pair or merge.replace(" ", "") not in model["vocab"]:
            raise ValueError("a merge is not two symbols that form a token")
    return merges


def _require_byte_tokens(path: str, ids: Mapping[str, int]) -> None:
    for byte, token in enumerate(BYTE_TOKENS):
        is_a_character = byte < 128 and chr(byte) in ids
        if not is_a_character and token not in ids:
            raise refusal(path, "model.vocab", "missing some bytes", "a token for each byte")


def _require_no_stripping(path: str, spec: Mapping[str, Any], stored: Stored) -> None:
    """Refuses added tokens that absorb the spaces around them, which BPE would otherwise keep."""
    from_settings = stored.settings.get("added_tokens_decoder", {}).values()
    rules = {"lstrip": (False,), "rstrip": (False,)}
    for token in [*spec.get("added_tokens", []), *from_settings]:
        if token["content"] not in stored.roles:
            _require(path, f"added token {token['content']}", token, rules)


def _require(
    path: str, name: str, part: Mapping[str, Any], rules: Mapping[str, Sequence[Any]]
) -> None:
    for key, values in rules.items():
        if part.get(key, values[0]) not in values:
            raise refusal(path, f"{name}.{key}", part[key], values[0])


def _flattened(part: Any) -> list[Any]:
    if part and part["type"] == "Sequence":
        (steps,) = (value for value in part.values() if isinstance(value, list))
        return [inner for step in steps for inner in _flattened(step)]
    return [part] if part else []


def _steps(
    path: str, spec: Mapping[str, Any], name: str, known: Mapping[str, Any]
) -> dict[str, Any]:
    for step in (steps := _flattened(spec.get(name))):
        if step["type"] not in known:
            raise refusal(path, f"{name}.type", step["type"], [*known] or None)
        _require(path, name, step, known[step["type"]])
    return {step["type"]: step for step in steps}


def _template(path: str, processor: Any, is_generic: bool) -> tuple[str, str, Template]:
    """Returns the first token, the separator and the template of a post-processor."""
    steps = [step for step in _flattened(processor) if step["type"] != "ByteLevel"]
    if not steps and not is_generic:
        return USUAL_ROLES.first, USUAL_ROLES.separator, ROBERTAS_TEMPLATE
    if len(steps) == 1 and (parsed := _parse_processor(steps[0])):
        return parsed
    kinds = [step["type"] for step in steps] or None
    raise refusal(path, "post_processor", kinds, "<s> A </s> B </s>, with one </s> or two")


def _parse_processor(step: Mapping[str, Any]) -> tuple[str, str, Template] | None:
    named = {"RobertaProcessing": ROBERTAS_TEMPLATE, "BertProcessing": Template()}
    if step["type"] in named:
        return step["cls"][0], step["sep"][0], named[step["type"]]
    if step["type"] != "TemplateProcessing":
        return None
    parts = [next(iter(part.values())) for part in step["pair"]]
    first, separator = parts[0]["id"], parts[-1]["id"]
    template = Template(len(parts) - 4, parts[-1]["type_id"] == 1)
    if template.separators > 0 and framing(first, separator, template).items() <= step.items():
        return first, separator, template
    return None


def framing(first: str, separator: str, template: Template) -> dict[str, Any]:
    def part(kind: str, name: str, segment: int = 0) -> dict[str, Any]:
        return {kind: {"id": name, "type_id": segment}}

    segment_of_b = int(template.has_segments)
    a = [part("SpecialToken", first), part("Sequence", "A"), part("SpecialToken", separator)]
    b = [part("Sequence", "B", segment_of_b), part("SpecialToken", separator, segment_of_b)]
    return {
        "type": "TemplateProcessing",
        "single": a,
        "pair": a + a[-1:] * (template.separators - 1) + b,
    }


class _Proto:
    """The field numbers and enum values of sentencepiece_model.proto."""

    PIECE, TRAINER, NORMALIZER = 1, 2, 3  # fields of the model
    TEXT, SCORE, TYPE = 1, 2, 3  # fields of a piece
    MODEL_TYPE, CHARSMAP = 3, 2  # fields of the trainer and of the normalizer
    UNIGRAM = 1  # a model type
    UNKNOWN, CONTROL = 2, 3  # piece types


def _proto_fields(content: bytes) -> list[tuple[int, Any]]:
    try:
        parsed = empty_pb2.Empty.FromString(content)
    except message.DecodeError:
        raise ValueError("not a protocol buffer") from None
    return [(field.field_number, field.data) for field in unknown_fields.UnknownFieldSet(parsed)]


def _sentencepiece_as_json(path: str) -> dict[str, Any]:
    """Converts DeBERTa's spm.model to the tokenizer.json that Transformers would make of it."""
    with files.gfile.GFile(path, "rb") as file:
        fields = _proto_fields(file.read())
    pieces = [dict(_proto_fields(content)) for number, content in fields if number == _Proto.PIECE]
    trainer = dict(_proto_fields(dict(fields)[_Proto.TRAINER]))
    normalizer = dict(_proto_fields(dict(fields)[_Proto.NORMALIZER]))
    texts = [piece[_Proto.TEXT].decode() for piece in pieces]
    score_bits = (struct.pack("<I", piece.get(_Proto.SCORE, 0)) for piece in pieces)
    scores = [struct.unpack("<f", bits)[0] for bits in score_bits]
    types = [piece.get(_Proto.TYPE) for piece in pieces]
    table = base64.b64encode(normalizer.get(_Proto.CHARSMAP, b"")).decode()
    is_unigram = trainer.get(_Proto.MODEL_TYPE, _Proto.UNIGRAM) == _Proto.UNIGRAM
    return {
        "added_tokens": [
            {"id": index, "content": text, "special": True}
            for index, text in enumerate(texts)
            if types[index] == _Proto.CONTROL
        ],
        "normalizer": {"type": "Precompiled", "precompiled_charsmap": table},
        "pre_tokenizer": {"type": "Metaspace", "replacement": WORD_MARK},
        "model": {
            "type": "Unigram" if is_unigram else "another",
            "unk_id": types.index(_Proto.UNKNOWN),
            "vocab": [*zip(texts, scores, strict=True)],
        },
        "post_processor": {"type": "BertProcessing", "cls": ["[CLS]"], "sep": ["[SEP]"]},
    }
