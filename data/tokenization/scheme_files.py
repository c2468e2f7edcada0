"""Reading the files of a BPE or a Unigram: tokenizer.json, DeBERTa's own, or PhoBERT's two."""

import os
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from ..errors import DataError
from ..io import files
from . import charsmap, sentencepiece_file, tokenizer_settings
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

WHOLE, CODES = "tokenizer.json", "bpe.codes"
USUAL_ROLES = Roles("<pad>", "<unk>", "<s>", "</s>", "<mask>")
CLASSES = {BYTES: "RobertaTokenizer", UNIGRAM: "XLMRobertaTokenizer", WORDS: "PhobertTokenizer"}
# The classes that make their own parts in Transformers, and the kind that each is for.
KINDS = {name: kind for kind, name in CLASSES.items() if kind != WORDS} | {
    "CamembertTokenizer": UNIGRAM,
    "DebertaV2Tokenizer": UNIGRAM,
}
# The file says what a tokenizer is, so any of these may be named. Others split words elsewhere.
ANY_CLASS = (
    *(name + ending for name in [*KINDS, "GemmaTokenizer"] for ending in ("", "Fast")),
    *tokenizer_settings.CLASSES,
)
# Where the keys of tokenizer_config.json mean something else than for WordPiece.
SETTINGS: dict[str, dict[str, Any]] = {
    BYTES: {"add_prefix_space": HONOURED},
    UNIGRAM: {"add_prefix_space": (True, None), "split_by_punct": (False, None)},
    LETTERS: {},
    WORDS: {"do_lower_case": (False, None), "tokenizer_class": (CLASSES[WORDS], None)},
}
# Of tokenizer.json's parts: the values that we implement. One that is left out has the first.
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
    # The last two change only whitespace, at which words are split anyway.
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
    """None if it is a WordPiece vocabulary. Old files do not name their model's type."""
    folder, name = os.path.split(path)
    try:
        if name == "vocab.txt" and files.is_file(os.path.join(folder, CODES)):
            return _read_phoberts(path)
        whole = tokenizer_settings.read_object(path) if name.endswith(".json") else {}
        whole = sentencepiece_file.as_whole(path) if name == sentencepiece_file.NAME else whole
        model = whole["model"] if isinstance(whole.get("model"), dict) else {}
        if "merges" in model or isinstance(model.get("vocab"), list):
            pairs = LETTERS if model.get("byte_fallback") else BYTES
            return _read_whole(path, whole, pairs if "merges" in model else UNIGRAM)
    except DataError:
        raise
    except (AttributeError, LookupError, TypeError, ValueError):
        raise DataError(f"{path} is damaged, or a file beside it is. Copy them again.") from None
    return None


def _settings(path: str, kind: str) -> dict[str, Any]:
    rules = dict.fromkeys(ROLE_KEYS, HONOURED) | {"tokenizer_class": ANY_CLASS}
    settings = tokenizer_settings.read_settings(path, rules | SETTINGS[kind])
    # The other classes ignore it.
    if settings.get("do_lower_case") and str(settings.get("tokenizer_class")).startswith("Deberta"):
        raise refusal(path, "do_lower_case", True, False)
    return settings


def _stored(
    path: str,
    pieces: Sequence[str],
    scheme: Scheme,
    usual: Roles[str],
    template: Template,
    settings: dict[str, Any],
    whole: Mapping[str, Any],
) -> Stored:
    named = (tokenizer_settings.content(settings.get(key)) for key in ROLE_KEYS)
    roles = Roles(*(name or other for name, other in zip(named, usual, strict=True)))
    if whole:  # whose ids are the ones that frame a text
        roles = roles._replace(first=usual.first, separator=usual.separator)
    if scheme.kind == UNIGRAM:
        roles = roles._replace(unknown=usual.unknown)
    added = tokenizer_settings.added_tokens(path, settings, whole)
    placed = {token.content for token, index in added.items() if index is not None}
    if roles.mask not in placed and roles.mask not in pieces:  # Transformers then appends it
        added[AddedToken(roles.mask)] = (
            max([len(pieces) - 1, *(i or 0 for i in added.values())]) + 1
        )
    return Stored(tuple(pieces), scheme, roles, template, added, settings)


def _read_phoberts(path: str) -> Stored:
    """Each line of vocab.txt is a token and a count, and each of bpe.codes a merge and a count."""

    def rows(name: str, width: int) -> list[str]:
        lines = [line.split() for line in files.read_lines(name)]
        if not any(lines):
            raise DataError(f"{name} is empty. Copy the file again.")
        for number, parts in enumerate(lines, 1):
            if len(parts) != width and not (
                parts[:1] == ["#version:"] or (width == 3 and not parts)
            ):
                raise DataError(
                    f"{name}, line {number}: it must have {width} parts with spaces between, the "
                    "last a count, as PhoBERT's has. Copy the file again."
                )
        return [" ".join(parts[:-1]) for parts in lines if len(parts) == width]

    settings, usual = _settings(path, WORDS), USUAL_ROLES
    first = {
        "bos_token": usual.first,
        "pad_token": usual.padding,
        "eos_token": usual.separator,
        "unk_token": usual.unknown,
    }
    pieces = [tokenizer_settings.content(settings.get(key)) or name for key, name in first.items()]
    pieces += rows(path, 2)
    if len({*pieces}) < len(pieces):
        raise DataError(f"{path} has a token twice, so its ids are in doubt. Copy the file again.")
    scheme = Scheme(WORDS, len(pieces), tuple(rows(os.path.join(os.path.dirname(path), CODES), 3)))
    return _stored(path, pieces, scheme, usual, ROBERTAS_TEMPLATE, settings, {})


def _read_whole(path: str, whole: Mapping[str, Any], kind: str) -> Stored:
    settings, model = _settings(path, kind), whole["model"]
    named = settings.get("tokenizer_class")
    is_generic = bool(named) and KINDS.get(str(named).removesuffix("Fast")) != kind
    _require(path, "model", model, MODELS[kind])
    normalizers = _steps(path, whole, "normalizer", NORMALIZERS[kind])
    splitters = _steps(path, whole, "pre_tokenizer", PRE_TOKENIZERS[kind])
    needed = [*PRE_TOKENIZERS[kind]]
    has_single_spaces = "Replace" in normalizers or path.endswith(sentencepiece_file.NAME)
    if [*splitters] not in (needed, needed[-1:] if has_single_spaces or not is_generic else needed):
        raise refusal(path, "pre_tokenizer", [*splitters], needed)
    first, separator, template = _template(path, whole.get("post_processor"), is_generic)
    usual = SPECIAL_TOKENS if first == SPECIAL_TOKENS.first else USUAL_ROLES
    usual, form = (
        usual._replace(first=first, separator=separator),
        NFC if NFC in normalizers else "",
    )

    if kind == UNIGRAM:
        pieces, scores = zip(*model["vocab"], strict=True)
        table = normalizers.get("Precompiled", {}).get("precompiled_charsmap") or ""
        if table:
            charsmap.read(table)
        scheme = Scheme(kind, len(pieces), scores=tuple(map(float, scores)), charsmap=table or form)
        return _stored(
            path,
            pieces,
            scheme,
            usual._replace(unknown=pieces[model["unk_id"]]),
            template,
            settings,
            whole,
        )

    by_id = {index: token for token, index in model["vocab"].items()}
    if not 0 <= min(by_id) <= max(by_id) < 2 * len(by_id):
        raise ValueError
    pieces = tuple(by_id.get(index, "") for index in range(max(by_id) + 1))
    merges = tuple(m if isinstance(m, str) else " ".join(m) for m in model["merges"])
    if not all(
        m.count(" ") == 1 and m.strip(" ") == m and m.replace(" ", "") in model["vocab"]
        for m in merges
    ):
        raise ValueError
    needed = [
        own for byte, own in enumerate(BYTE_TOKENS) if byte > 127 or chr(byte) not in model["vocab"]
    ]
    if kind == LETTERS and not {*needed} <= model["vocab"].keys():
        raise refusal(path, "model.vocab", "short of some bytes", "a token for each")
    has_prefix = is_generic and splitters.get("ByteLevel", {}).get("add_prefix_space")
    has_prefix = kind == BYTES and bool(settings.get("add_prefix_space", has_prefix))
    scheme = Scheme(kind, len(pieces), merges, charsmap=form, prefix_space=has_prefix)
    stored = _stored(path, pieces, scheme, usual, template, settings, whole)
    for token in [
        *whole.get("added_tokens", []),
        *settings.get("added_tokens_decoder", {}).values(),
    ]:
        if token["content"] not in stored.roles:
            _require(
                path,
                f"added token {token['content']}",
                token,
                {"lstrip": (False,), "rstrip": (False,)},
            )
    return stored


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
    path: str, whole: Mapping[str, Any], name: str, known: Mapping[str, Any]
) -> dict[str, Any]:
    for step in (steps := _flattened(whole.get(name))):
        if step["type"] not in known:
            raise refusal(path, f"{name}.type", step["type"], [*known] or None)
        _require(path, name, step, known[step["type"]])
    return {step["type"]: step for step in steps}


def _template(path: str, processor: Any, is_generic: bool) -> tuple[str, str, Template]:
    """The first token and the separator too."""
    steps = [step for step in _flattened(processor) if step["type"] != "ByteLevel"]
    if not steps and not is_generic:
        return USUAL_ROLES.first, USUAL_ROLES.separator, ROBERTAS_TEMPLATE
    named = {"RobertaProcessing": ROBERTAS_TEMPLATE, "BertProcessing": Template()}
    for step in steps if len(steps) == 1 else ():
        if step["type"] in named:
            return step["cls"][0], step["sep"][0], named[step["type"]]
        if step["type"] == "TemplateProcessing":
            parts = [next(iter(part.values())) for part in step["pair"]]
            found = (
                parts[0]["id"],
                parts[-1]["id"],
                Template(len(parts) - 4, parts[-1]["type_id"] == 1),
            )
            if found[2].separators > 0 and framing(*found).items() <= step.items():
                return found
    kinds = [step["type"] for step in steps] or None
    raise refusal(path, "post_processor", kinds, "<s> A </s> B </s>, with one </s> or two")


def framing(first: str, separator: str, template: Template) -> dict[str, Any]:
    def part(kind: str, name: str, segment: int = 0) -> dict[str, Any]:
        return {kind: {"id": name, "type_id": segment}}

    a = [part("SpecialToken", first), part("Sequence", "A"), part("SpecialToken", separator)]
    b = [part("Sequence", "B", n := int(template.has_segments)), part("SpecialToken", separator, n)]
    return {
        "type": "TemplateProcessing",
        "single": a,
        "pair": a + a[-1:] * (template.separators - 1) + b,
    }
