"""Reads the settings files that Transformers keeps beside a vocabulary.

Every setting that affects the ids is either applied or refused.
"""

import os
from collections.abc import Mapping
from typing import Any, Generic, NamedTuple, TypeVar

from ..errors import DataError
from ..io import files

SETTINGS_FILE = "tokenizer_config.json"
Token = TypeVar("Token")


class Roles(NamedTuple, Generic[Token]):
    """The special tokens, or their ids, by role."""

    padding: Token
    unknown: Token
    first: Token  # starts every sequence; its vector is the paper's C
    separator: Token
    mask: Token


SPECIAL_TOKENS = Roles("[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]")
MPNETS_TOKENS = Roles("<pad>", "[UNK]", "<s>", "</s>", "<mask>")  # used with BERT's WordPiece
ROLE_KEYS = Roles("pad_token", "unk_token", "cls_token", "sep_token", "mask_token")
CONTINUATION = "##"  # begins a piece that continues a word
# These classes are BERT's tokenizer under other names. The generic classes follow tokenizer.json.
BERTS_CLASSES = (
    "Bert",
    "ConvBert",
    "Electra",
    "LayoutLM",
    "MobileBert",
    "SqueezeBert",
    "DistilBert",
    "MPNet",
)
GENERIC_CLASSES = ("PreTrainedTokenizerFast", "TokenizersBackend", "PreTrainedTokenizer")
CLASSES = (
    *(f"{name}Tokenizer{kind}" for name in BERTS_CLASSES for kind in ("", "Fast", "Legacy")),
    *GENERIC_CLASSES,
    None,
)
ASSUMED_CLASSES = {  # by model_type, if no file names a class
    "distilbert": "DistilBertTokenizer",
    "mpnet": "MPNetTokenizer",
    "deberta-v2": "DebertaV2Tokenizer",
}
# Transformers adds these to CamemBERT's tokenizer, even past the end of the model's table.
NOT_USED = ("<s>NOTUSED", "</s>NOTUSED", "<unk>NOTUSED")
INPUT_NAMES = ["input_ids", "token_type_ids", "attention_mask"]

# Every key that Transformers' BERT tokenizer reads. A tuple lists the supported values, and any
# other value is refused. A harmless key does not affect the ids.
HONOURED, HARMLESS = "honoured", "harmless"
SETTINGS: dict[str, str | tuple[Any, ...]] = {
    "do_lower_case": HONOURED,
    "strip_accents": HONOURED,
    "tokenize_chinese_chars": HONOURED,
    "added_tokens_decoder": HONOURED,
    "additional_special_tokens": HONOURED,
    "extra_special_tokens": HONOURED,
    "bos_token": HONOURED,  # as added tokens
    "eos_token": HONOURED,
    "split_special_tokens": HONOURED,
    "model_max_length": HONOURED,
    "max_len": HONOURED,
    "tokenizer_class": CLASSES,
    **dict.fromkeys(ROLE_KEYS, HONOURED),  # each kind of tokenizer checks these itself
    "do_basic_tokenize": (True, None),
    "never_split": (None, []),
    "truncation_side": ("right",),
    "padding_side": ("right",),
    "model_input_names": (
        INPUT_NAMES,
        ["input_ids", "attention_mask", "token_type_ids"],
        ["input_ids", "attention_mask"],
        None,
    ),
    "auto_map": (None, {}),  # otherwise the tokenizer is custom code
    "add_bos_token": HARMLESS,  # BERT's template overrides these two
    "add_eos_token": HARMLESS,
    "add_prefix_space": HARMLESS,
    "max_length": HARMLESS,  # this and the next five only record the arguments of the last call
    "stride": HARMLESS,
    "truncation_strategy": HARMLESS,
    "pad_to_multiple_of": HARMLESS,
    "pad_token_type_id": HARMLESS,
    "init_inputs": HARMLESS,
    "clean_up_tokenization_spaces": HARMLESS,  # for decoding
    "chat_template": HARMLESS,
    "backend": HARMLESS,
    "name_or_path": HARMLESS,
}
# The one supported value of each (part, key) of tokenizer.json. BERT's class reads only the model,
# and builds the other parts itself.
PARTS = {
    ("model", "type"): "WordPiece",
    ("model", "continuing_subword_prefix"): CONTINUATION,
    ("model", "unk_token"): SPECIAL_TOKENS.unknown,
    ("normalizer", "type"): "BertNormalizer",
    ("normalizer", "clean_text"): True,
    ("pre_tokenizer", "type"): "BertPreTokenizer",
}
FROM_NORMALIZER = {
    "lowercase": "do_lower_case",
    "strip_accents": "strip_accents",
    "handle_chinese_chars": "tokenize_chinese_chars",
}


class AddedToken(NamedTuple):
    """A token that is matched in the text before any splitting, even inside a word."""

    content: str
    normalized: bool = True  # matched after lower-casing and stripping accents
    single_word: bool = False  # not matched inside a word
    special: bool = False
    is_piece: bool = True  # WordPiece can produce it too

    def to_json(self) -> dict[str, Any]:
        """Returns the options that Transformers stores."""
        names = ("content", "normalized", "single_word", "special")
        return {name: getattr(self, name) for name in names}


class Stored(NamedTuple):
    settings: dict[str, Any]
    added: dict[AddedToken, int | None]  # with its id, if a file gives one
    pieces: dict[str, int]  # from tokenizer.json
    roles: Roles[str]


def read_object(path: str) -> dict[str, Any]:
    stored = files.read_json(path) if files.is_file(path) else {}
    if not isinstance(stored, dict):
        raise DataError(f"{path} must hold one JSON object. Correct it or remove it.")
    return stored


def belong_to(vocab_file: str) -> bool:
    """Returns whether the folder's settings are for this vocabulary. A folder may hold several."""
    folder, name = os.path.split(vocab_file)
    owner = read_object(os.path.join(folder, SETTINGS_FILE)).get("bertkit_vocab_file", "vocab.txt")
    owners = [owner, "tokenizer.json", "spm.model"]
    return name in owners or not any(files.is_file(os.path.join(folder, n)) for n in owners)


def _beside(vocab_file: str, name: str) -> dict[str, Any]:
    path = os.path.join(os.path.dirname(vocab_file), name)
    return read_object(path) if belong_to(vocab_file) else {}


def read_settings(vocab_file: str, other_rules: Mapping[str, Any]) -> dict[str, Any]:
    config = _beside(vocab_file, "config.json")
    assumed = ASSUMED_CLASSES.get(str(config.get("model_type")))
    settings: dict[str, Any] = {"tokenizer_class": assumed} if assumed else {}
    sources = {
        "config.json": {key: value for key, value in config.items() if key == "tokenizer_class"},
        "special_tokens_map.json": _beside(vocab_file, "special_tokens_map.json"),
        SETTINGS_FILE: _beside(vocab_file, SETTINGS_FILE),
    }
    for name, values in sources.items():
        settings |= values
        path = os.path.join(os.path.dirname(vocab_file), name)
        for key, rule in {**SETTINGS, **other_rules}.items():
            if isinstance(rule, tuple) and (value := content(values.get(key, rule[0]))) not in rule:
                raise refusal(path, key, value, rule[0])
    return settings


def gives_segments(settings: Mapping[str, Any]) -> bool:
    """Returns whether Transformers passes segment ids to the model."""
    if names := settings.get("model_input_names"):
        return "token_type_ids" in names
    return not (settings.get("tokenizer_class") or "").startswith("DistilBert")


def read(vocab_file: str) -> Stored:
    """Reads the settings, added tokens and special tokens of a WordPiece vocabulary."""
    folder, name = os.path.split(vocab_file)
    path = vocab_file if name.endswith(".json") else os.path.join(folder, "tokenizer.json")
    spec = read_object(path) if belong_to(vocab_file) or path == vocab_file else {}
    settings = read_settings(vocab_file, {})
    roles = MPNETS_TOKENS if _is_mpnet(spec, settings) else SPECIAL_TOKENS
    role_rules = {key: (token, None) for key, token in zip(ROLE_KEYS, roles, strict=True)}
    read_settings(vocab_file, role_rules)  # refuses any other special tokens
    try:
        is_generic = settings.get("tokenizer_class") in GENERIC_CLASSES
        _require_wordpiece(path, spec, is_generic)
        if is_generic:
            settings |= {key: spec["normalizer"][n] for n, key in FROM_NORMALIZER.items()}
        added = added_tokens(vocab_file, settings, spec)
        return Stored(settings, added, dict(spec.get("model", {}).get("vocab", {})), roles)
    except DataError:
        raise
    except (AttributeError, KeyError, TypeError, ValueError):
        raise DataError(
            f"The tokenizer files beside {vocab_file} are damaged, or hold no WordPiece "
            "vocabulary. Copy them again, or pass a vocab.txt."
        ) from None


def _is_mpnet(spec: Mapping[str, Any], settings: Mapping[str, Any]) -> bool:
    if processor := spec.get("post_processor"):
        return repr(MPNETS_TOKENS.first) in repr(processor)
    return str(settings.get("tokenizer_class")).startswith("MPNet")


def _require_wordpiece(path: str, spec: Mapping[str, Any], is_generic: bool) -> None:
    for (part, key), needed in PARTS.items():
        value = (spec.get(part) or {}).get(key, needed if part == "model" else None)
        if value != needed and (part == "model" or is_generic):
            raise refusal(path, f"{part}.{key}", value, needed)


def refusal(path: str, key: str, value: Any, needed: Any) -> DataError:
    return DataError(
        f"{path}: its {key} is {value!r:.60}, but bertkit supports only {needed!r}. Text would be "
        "tokenized differently than when the model was trained. Use a model with its family's "
        "standard tokenizer, such as google-bert/bert-base-multilingual-cased."
    )


def content(token: Any) -> Any:
    """Returns the text of a token, which is stored as a string or as an object with options."""
    return token.get("content", token) if isinstance(token, dict) else token


def added_tokens(
    vocab_file: str, settings: Mapping[str, Any], spec: Mapping[str, Any]
) -> dict[AddedToken, int | None]:
    """Collects the added tokens from every file that can list them, with their ids if given."""
    by_name = _beside(vocab_file, "added_tokens.json")
    special = [value for key, value in settings.items() if key.endswith("_token")]
    for key in ("additional_special_tokens", "extra_special_tokens"):
        listed = settings.get(key) or []
        special += listed.values() if isinstance(listed, dict) else listed
    names = [name for name in map(content, special) if isinstance(name, str)]

    entries: list[dict[str, Any]] = [  # from the oldest format to the newest, which wins
        *({"content": name, "special": True} for name in names),
        *({"content": n, "id": i, "special": n in names} for n, i in by_name.items()),
        *spec.get("added_tokens", []),
        *(token | {"id": i} for i, token in settings.get("added_tokens_decoder", {}).items()),
    ]
    added: dict[AddedToken, int | None] = {}
    for text, entry in {entry["content"]: entry for entry in entries}.items():
        if text in NOT_USED:
            continue
        is_special = bool(entry.get("special"))
        normalized = bool(entry.get("normalized", not is_special))
        token = AddedToken(str(text), normalized, bool(entry.get("single_word")), is_special)
        added[token] = int(entry["id"]) if "id" in entry else None
    return added
