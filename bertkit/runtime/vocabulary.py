"""Reads an export's vocabulary from the tokenizer files, which are in Transformers' format."""

import json
from pathlib import Path
from typing import Any, NamedTuple

# The kinds of tokenizer: BERT's, RoBERTa's, Gemma's, SentencePiece's and PhoBERT's.
WORDPIECE, BYTES, LETTERS, UNIGRAM, WORDS = "wordpiece", "bytes", "letters", "unigram", "words"
ROLES = ("pad", "unk", "cls", "sep", "mask")
MPNETS_ROLES = ("<pad>", "[UNK]", "<s>", "</s>", "<mask>")
WORD_MARK, WORD_END, GOES_ON = "▁", "</w>", "@@"

# Byte-level BPE writes a printable byte as in Latin-1, and maps the other bytes to U+0100 onwards.
_HIDDEN = [byte for byte in range(256) if byte == 32 or not chr(byte).isprintable()]
BYTE_LETTERS = [chr(256 + _HIDDEN.index(b) if b in _HIDDEN else b) for b in range(256)]


class Vocabulary(NamedTuple):
    kind: str
    tokens: list[str]  # by id
    pieces: dict[str, int]  # the ids of the tokens that a word can be split into
    special: dict[str, int]  # the id for each of ROLES
    added: list[dict[str, Any]]  # tokens that are matched before splitting, with their options
    separators: int  # the number of [SEP] tokens between A and B
    settings: dict[str, Any]  # tokenizer_config.json
    whole: dict[str, Any]  # tokenizer.json, for the kinds that need it
    merges: list[str]

    def readable(self, index: int) -> str:
        """Returns a token as plain text: both ĠcafÃ© and ▁café become café."""
        token = self.tokens[index]
        if self.kind == WORDPIECE or token not in self.pieces:
            return token
        if self.kind == BYTES:
            as_latin_1 = token.translate({ord(letter): b for b, letter in enumerate(BYTE_LETTERS)})
            token = as_latin_1.encode("latin-1", "replace").decode("utf-8", "replace")
        return token.removeprefix(" " if self.kind == BYTES else WORD_MARK) or " "


class _Model(NamedTuple):
    """The part of a vocabulary that each kind of tokenizer stores differently."""

    kind: str
    tokens: list[str]
    separators: int
    merges: list[str]


def read(folder: Path) -> Vocabulary:
    settings = json.loads((folder / "tokenizer_config.json").read_bytes())
    special_tokens = [settings.get(f"{role}_token", f"[{role.upper()}]") for role in ROLES]
    whole: dict[str, Any] = {}
    if (folder / "bpe.codes").exists():
        model = _read_phobert(folder, special_tokens)
    elif (folder / "vocab.txt").exists():
        model = _Model(WORDPIECE, _read_lines(folder / "vocab.txt"), 1, [])
        if settings["tokenizer_class"] == "MPNetTokenizer":
            model, special_tokens = model._replace(separators=2), [*MPNETS_ROLES]
    else:
        whole = json.loads((folder / "tokenizer.json").read_bytes())
        model = _parse_tokenizer_json(whole)

    tokens = model.tokens
    ids = {token: index for index, token in enumerate(tokens) if token}
    pieces = {token: index for token, index in ids.items() if token not in special_tokens}
    added = []
    for key, options in settings.get("added_tokens_decoder", {}).items():
        index, content = int(key), options["content"]
        tokens += [""] * (index + 1 - len(tokens))
        tokens[index], ids[content] = content, index
        if content not in special_tokens:  # a [SEP] in the input stays plain text
            added.append(options | {"id": index})
    special = {role: ids.get(token, 0) for role, token in zip(ROLES, special_tokens, strict=True)}
    return Vocabulary(
        model.kind, tokens, pieces, special, added, model.separators, settings, whole, model.merges
    )


def _read_lines(path: Path) -> list[str]:
    return path.read_text("utf-8").removesuffix("\n").split("\n")


def _read_phobert(folder: Path, special_tokens: list[str]) -> _Model:
    def without_counts(name: str) -> list[str]:
        return [line.rpartition(" ")[0] for line in _read_lines(folder / name)]

    pad, unknown, cls, sep, _ = special_tokens
    tokens = [cls, pad, sep, unknown, *without_counts("vocab.txt")]
    return _Model(WORDS, tokens, 2, without_counts("bpe.codes"))


def _parse_tokenizer_json(fields: dict[str, Any]) -> _Model:
    model, template = fields["model"], fields["post_processor"]
    # The template for a pair is [CLS] A, the separators, and B [SEP].
    separators = len(template.get("processors", [template])[-1]["pair"]) - 4
    if model["type"] == "Unigram":
        return _Model(UNIGRAM, [token for token, _ in model["vocab"]], separators, [])
    by_id = {index: token for token, index in model["vocab"].items()}
    tokens = [by_id.get(index, "") for index in range(max(by_id) + 1)]
    kind = LETTERS if model.get("byte_fallback") else BYTES
    return _Model(kind, tokens, separators, model["merges"])
