"""A WordPiece vocabulary, with the casing that belongs to it, and the files that hold both."""

import dataclasses
import functools
import os
import re
from collections.abc import Sequence
from typing import Any, Self

from . import files
from .characters import without_accents
from .errors import DataError

SPECIAL_TOKENS = ("[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]")
SETTINGS_FILE = "tokenizer_config.json"
UNDERSCORES_SETTING = "bertkit_keep_underscores"
RESERVED = re.compile(r"\[.+\]|<.+>")  # [CLS], [unused0], <S>


@dataclasses.dataclass(frozen=True)
class Vocabulary:
    tokens: tuple[str, ...]
    do_lower_case: bool
    strip_accents: bool
    keep_underscores: bool = False  # as letters, for word-segmented text: con_chó của tôi

    def __len__(self) -> int:
        return len(self.tokens)

    @functools.cached_property
    def ids(self) -> dict[str, int]:
        return {token: index for index, token in enumerate(self.tokens)}

    @property
    def casing(self) -> str:
        case = "lower-cased" if self.do_lower_case else "cased"
        accents = "stripped" if self.strip_accents else "kept"
        return f"{case}, accents {accents}" + ", underscores in words" * self.keep_underscores

    @classmethod
    def read(
        cls,
        path: files.PathLike,
        do_lower_case: bool | None = None,
        strip_accents: bool | None = None,
    ) -> Self:
        """Reads a `vocab.txt`, or Transformers' `tokenizer.json`.

        A setting left out comes from the `tokenizer_config.json` beside it, else from the tokens.
        """
        path = os.fspath(path)
        tokens = _read_tokens(path)
        stored = _stored_settings(path)
        if do_lower_case is None:
            do_lower_case = stored.get("do_lower_case")
        if strip_accents is None:
            strip_accents = stored.get("strip_accents")
        if strip_accents is None:
            strip_accents = do_lower_case  # Google's one switch does both
        shown = cls.from_tokens(tokens) if do_lower_case is None else None
        return cls(
            tokens,
            shown.do_lower_case if shown else bool(do_lower_case),
            shown.strip_accents if shown and strip_accents is None else bool(strip_accents),
            bool(stored.get(UNDERSCORES_SETTING)) if stored else _shows_underscores(tokens),
        )

    @classmethod
    def from_tokens(cls, tokens: Sequence[str]) -> Self:
        """With the casing that the tokens show: no capitals, and then also no accents."""
        text = " ".join(token for token in tokens if not RESERVED.fullmatch(token))
        lower = text == text.lower()
        return cls(
            tuple(tokens),
            lower,
            lower and text == without_accents(text),
            _shows_underscores(tokens),
        )

    @classmethod
    def find(cls, folder: files.PathLike, do_lower_case: bool | None = None) -> Self | None:
        """The vocabulary in a model's folder, if there is one."""
        for name in ("vocab.txt", "tokenizer.json"):
            if files.is_file(path := os.path.join(folder, name)):
                return cls.read(path, do_lower_case)
        return None

    def write(self, path: str, max_length: int | None = None) -> None:
        """Writes the tokens, and beside them the settings in the form that Transformers reads."""
        folder, name = os.path.split(path)
        settings: dict[str, Any] = {
            "tokenizer_class": "BertTokenizer",
            "do_lower_case": self.do_lower_case,
            "strip_accents": self.strip_accents,
        }
        if self.keep_underscores:
            settings[UNDERSCORES_SETTING] = True
        if max_length:
            settings["model_max_length"] = max_length
        if name != "vocab.txt":
            settings["bertkit_vocab_file"] = name  # a folder may hold several vocabularies
        files.write_text(path, "".join(token + "\n" for token in self.tokens))
        settings_path = os.path.join(folder, SETTINGS_FILE)
        if not files.is_file(settings_path) or _stored_settings(path):
            files.write_json(settings_path, settings)
        elif (shown := self.from_tokens(self.tokens)) != self:
            raise DataError(
                f"{settings_path} belongs to another vocabulary, and without it {path} would be "
                f"read as {shown.casing}. Move it to a folder of its own and run again."
            )


def _shows_underscores(tokens: Sequence[str]) -> bool:
    """Whether many tokens have one between letters. Otherwise no text could give those tokens."""
    joined = re.compile(r"[^\W_]+_[^\W_]")
    return sum(1 for token in tokens if joined.match(token)) > len(tokens) / 100


def _read_tokens(path: str) -> tuple[str, ...]:
    if path.endswith(".json"):
        content = files.read_json(path)
        try:
            ids = content["model"]["vocab"]
            ids |= {added["content"]: added["id"] for added in content.get("added_tokens", [])}
            by_id = {index: token for token, index in ids.items()}
            tokens = [by_id.get(index, "") for index in range(max(by_id) + 1)]
        except (KeyError, TypeError, ValueError):
            raise DataError(f"{path} holds no WordPiece vocabulary. Name a vocab.txt.") from None
    else:
        tokens = [line.strip(" \t") for line in files.read_lines(path)]
        while tokens and not tokens[-1]:
            tokens.pop()
    if missing := [token for token in SPECIAL_TOKENS[1:] if token not in tokens]:
        cause = f"has no {', '.join(missing)}" if tokens else "is empty"
        raise DataError(
            f"{path} {cause}. A BERT vocabulary has one token a line, these among them: "
            f"{' '.join(SPECIAL_TOKENS)}. create_vocab.py makes one."
        )
    return tuple(tokens)


def _stored_settings(vocab_file: str) -> dict[str, Any]:
    """The settings beside a vocabulary, unless they are another's."""
    folder, name = os.path.split(vocab_file)
    path = os.path.join(folder, SETTINGS_FILE)
    stored = files.read_json(path) if files.is_file(path) else {}
    if not isinstance(stored, dict):
        raise DataError(f"{path} must hold one JSON object. Correct it or remove it.")
    owner = stored.get("bertkit_vocab_file", "vocab.txt")
    owners = [owner, "tokenizer.json"]
    is_anothers = any(files.is_file(os.path.join(folder, other)) for other in owners)
    return {} if is_anothers and name not in owners else stored
