"""An export's vocabulary, from the files that bertkit writes for Transformers."""

import json
from pathlib import Path
from typing import Any, NamedTuple

# The kinds of tokenizer: BERT's, RoBERTa's, Gemma's, SentencePiece's and PhoBERT's.
WORDPIECE, BYTES, LETTERS, UNIGRAM, WORDS = "wordpiece", "bytes", "letters", "unigram", "words"
ROLES = ("pad", "unk", "cls", "sep", "mask")
MPNETS_ROLES = ("<pad>", "[UNK]", "<s>", "</s>", "<mask>")
WORD_MARK, WORD_END, GOES_ON = "▁", "</w>", "@@"

# Byte-level BPE spells a printable byte as Latin-1 does, and the others from U+0100 on.
_HIDDEN = [byte for byte in range(256) if byte == 32 or not chr(byte).isprintable()]
BYTE_LETTERS = [chr(256 + _HIDDEN.index(b) if b in _HIDDEN else b) for b in range(256)]


class Vocabulary(NamedTuple):
    kind: str
    tokens: list[str]  # by id
    pieces: dict[str, int]  # those that splitting a word may give
    special: dict[str, int]  # by the role
    added: list[dict[str, Any]]  # found before any splitting. Each has an id, and its options.
    separators: int  # between A and B
    settings: dict[str, Any]  # tokenizer_config.json
    whole: dict[str, Any]  # tokenizer.json, for the kinds that need it
    merges: list[str]

    def readable(self, index: int) -> str:
        """ĠcafÃ© or ▁café → café"""
        token = self.tokens[index]
        if self.kind == WORDPIECE or token not in self.pieces:
            return token
        if self.kind == BYTES:
            as_latin_1 = token.translate({ord(letter): b for b, letter in enumerate(BYTE_LETTERS)})
            token = as_latin_1.encode("latin-1", "replace").decode("utf-8", "replace")
        return token.removeprefix(" " if self.kind == BYTES else WORD_MARK) or " "


def read(folder: Path) -> Vocabulary:
    def lines(name: str) -> list[str]:
        return (folder / name).read_text("utf-8").removesuffix("\n").split("\n")

    settings = json.loads((folder / "tokenizer_config.json").read_bytes())
    roles = [settings.get(f"{role}_token", f"[{role.upper()}]") for role in ROLES]
    whole, merges = dict[str, Any](), list[str]()
    if (folder / "bpe.codes").exists():  # its lines end in a count
        words, merges = (
            [line.rpartition(" ")[0] for line in lines(n)] for n in ("vocab.txt", "bpe.codes")
        )
        kind, tokens, separators = WORDS, [roles[2], roles[0], roles[3], roles[1], *words], 2
    elif (folder / "vocab.txt").exists():
        kind, tokens, separators = WORDPIECE, lines("vocab.txt"), 1
        if settings["tokenizer_class"] == "MPNetTokenizer":
            roles, separators = [*MPNETS_ROLES], 2
    else:
        whole = json.loads((folder / "tokenizer.json").read_bytes())
        model, template = whole["model"], whole["post_processor"]
        separators = len(template.get("processors", [template])[-1]["pair"]) - 4
        if model["type"] == "Unigram":
            kind, tokens = UNIGRAM, [token for token, _ in model["vocab"]]
        else:
            by_id = {index: token for token, index in model["vocab"].items()}
            kind, merges = LETTERS if model.get("byte_fallback") else BYTES, model["merges"]
            tokens = [by_id.get(index, "") for index in range(max(by_id) + 1)]

    ids = {token: index for index, token in enumerate(tokens) if token}
    pieces = {token: index for token, index in ids.items() if token not in roles}
    added = [own | {"id": int(i)} for i, own in settings.get("added_tokens_decoder", {}).items()]
    for own in added:
        tokens += [""] * (own["id"] + 1 - len(tokens))
        tokens[own["id"]], ids[own["content"]] = own["content"], own["id"]
    special = {role: ids.get(token, 0) for role, token in zip(ROLES, roles, strict=True)}
    added = [own for own in added if own["content"] not in roles]  # a typed [SEP] stays text
    return Vocabulary(kind, tokens, pieces, special, added, separators, settings, whole, merges)
