"""A vocabulary, with all that decides how text is split into it, and WordPiece's files."""

import dataclasses
import functools
import logging
import os
import re
from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np

from ..errors import DataError, flag
from ..io import files
from . import (
    added_token_matching,
    scheme_files,
    scheme_writing,
    sentencepiece_file,
    tokenizer_settings,
)
from .characters import without_accents
from .schemes import BYTES, ROBERTAS_TEMPLATE, Scheme, Template
from .tokenizer_settings import CONTINUATION, SETTINGS_FILE, SPECIAL_TOKENS, AddedToken, Roles

log = logging.getLogger("bertkit")
UNDERSCORES_SETTING = "bertkit_keep_underscores"
RESERVED = re.compile(r"\[.+\]|<.+>")  # [CLS], [unused0], <S>
# A settings file with other keys than these is not one that `create_vocab.py` wrote.
OWN_SETTINGS = {"tokenizer_class", "do_lower_case", "strip_accents", UNDERSCORES_SETTING}


@dataclasses.dataclass(frozen=True)
class Vocabulary:
    tokens: tuple[str, ...]
    do_lower_case: bool
    strip_accents: bool
    keep_underscores: bool = False  # as letters, for word-segmented text: con_chó của tôi
    tokenize_chinese_chars: bool = True  # each ideograph is a word
    added: tuple[AddedToken, ...] = ()  # those of `tokens` that are found before any splitting
    max_length: int | None = dataclasses.field(default=None, compare=False, repr=False)
    scheme: Scheme | None = None  # None for WordPiece
    roles: Roles[str] = SPECIAL_TOKENS
    template: Template = Template()

    def __len__(self) -> int:
        return len(self.tokens)

    @functools.cached_property
    def ids(self) -> dict[str, int]:
        return {token: index for index, token in enumerate(self.tokens)}

    @functools.cached_property
    def special(self) -> Roles[int]:
        """Padding is masked, so a vocabulary need not have a token for it. BERT's is 0."""
        is_berts = not self.scheme and self.roles == SPECIAL_TOKENS
        padding = 0 if is_berts else self.ids.get(self.roles.padding, 0)
        return Roles(padding, *(self.ids[token] for token in self.roles[1:]))

    def pieces(self) -> dict[str, int]:
        """The tokens that the scheme may give. No text gives a control token."""
        own = enumerate(self.tokens[: self.scheme.size if self.scheme else None])
        return {token: index for index, token in own if token and token not in self.roles}

    @functools.cached_property
    def continues(self) -> np.ndarray:
        """Whether each token shows that it continues a word."""
        if self.scheme:
            return np.array([*map(self.scheme.continues, self.tokens)])
        return np.array([token.startswith(CONTINUATION) for token in self.tokens])

    @functools.cached_property
    def is_continued(self) -> np.ndarray:
        """Whether each token shows that the next one continues its word, as PhoBERT's do."""
        return np.array([bool(self.scheme and self.scheme.is_continued(t)) for t in self.tokens])

    def joins(self, ids: np.ndarray) -> np.ndarray:
        """Whether each of a text's tokens is in the word of the one before it."""
        found = self.continues[ids] | np.append(False, self.is_continued[ids])[:-1]
        return found & np.append(True, ids != self.special.separator)[:-1]

    @property
    def gap(self) -> str:
        """To put before a word or a sentence that is tokenized apart from the one before it."""
        return " " if self.scheme and self.scheme.kind == BYTES else ""

    def for_words(self) -> Self:
        """For a model that was trained on words given apart, each after the `gap`."""
        if not (self.scheme and self.gap):
            return self
        return dataclasses.replace(self, scheme=self.scheme._replace(prefix_space=True))

    def readable(self) -> list[str]:
        """The tokens, as the text that they stand for."""
        pieces = self.pieces() if self.scheme else {}
        return [self.scheme.readable(t) if self.scheme and t in pieces else t for t in self.tokens]

    @property
    def file_names(self) -> list[str]:
        return scheme_writing.names(self.scheme) if self.scheme else ["vocab.txt"]

    @property
    def casing(self) -> str:
        if self.scheme:
            return f"cased, {self.scheme.kind}"
        case = "lower-cased" if self.do_lower_case else "cased"
        accents = "stripped" if self.strip_accents else "kept"
        return (
            f"{case}, accents {accents}"
            + (", underscores in words" if self.keep_underscores else "")
            + (", ideographs in words" if not self.tokenize_chinese_chars else "")
        )

    def to_json(self) -> dict[str, Any]:
        """Without idle fields. Runs store a checksum of this, so it must not change."""
        names = ["tokens", "do_lower_case", "strip_accents", "keep_underscores"]
        if self.scheme or self.template != Template():
            names += ["tokenize_chinese_chars", "added", "scheme", "roles", "template"]
        elif self.added or not self.tokenize_chinese_chars:
            names += ["tokenize_chinese_chars", "added"]
        return {name: getattr(self, name) for name in names}

    @classmethod
    def from_json(cls, fields: Mapping[str, Any]) -> Self:
        added = tuple(AddedToken(*token) for token in fields.get("added", ()))
        whole: dict[str, Any] = {**fields, "tokens": tuple(fields["tokens"]), "added": added}
        if "roles" in fields:
            whole |= {"roles": Roles(*fields["roles"]), "template": Template(*fields["template"])}
        if parts := fields.get("scheme"):
            whole["scheme"] = Scheme._make(tuple(p) if isinstance(p, list) else p for p in parts)
        return cls(**whole)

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
        if other := scheme_files.read(path):
            if do_lower_case or strip_accents:
                raise DataError(
                    f"{path} is cased, and keeps accents. Leave out {flag('do_lower_case')}."
                )
            return cls._of_scheme(path, other)
        beside = tokenizer_settings.read(path)
        pieces, stored = _read_pieces(path, beside.pieces), beside.settings
        tokens, added = _with_added(path, pieces, beside.added, beside.roles)
        if stored.get("split_special_tokens"):
            added = [token for token in added if not token.special]
        if do_lower_case is None:
            do_lower_case = stored.get("do_lower_case")
        if strip_accents is None:
            strip_accents = stored.get("strip_accents")
        if strip_accents is None:
            strip_accents = do_lower_case  # Google's one switch does both
        shown = cls.from_tokens(pieces) if do_lower_case is None else None
        template = Template(has_segments=tokenizer_settings.gives_segments(stored))
        return cls(
            tokens,
            shown.do_lower_case if shown else bool(do_lower_case),
            shown.strip_accents if shown and strip_accents is None else bool(strip_accents),
            bool(stored.get(UNDERSCORES_SETTING)) if stored else _shows_underscores(pieces),
            bool(stored.get("tokenize_chinese_chars", True)),
            tuple(added),
            _max_length(stored),
            roles=beside.roles,
            template=template if beside.roles == SPECIAL_TOKENS else ROBERTAS_TEMPLATE,
        )

    @classmethod
    def _of_scheme(cls, path: str, stored: scheme_files.Stored) -> Self:
        tokens, added = _with_added(path, stored.pieces, stored.added, stored.roles)
        splits = stored.settings.get("split_special_tokens")
        has_segments = stored.template.has_segments and tokenizer_settings.gives_segments(
            stored.settings
        )
        return cls(
            tokens,
            do_lower_case=False,
            strip_accents=False,
            added=tuple(token for token in added if not (splits and token.special)),
            max_length=_max_length(stored.settings),
            scheme=stored.scheme,
            roles=stored.roles,
            template=stored.template._replace(has_segments=has_segments),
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
        for name in ("vocab.txt", "tokenizer.json", sentencepiece_file.NAME):
            if files.is_file(path := os.path.join(folder, name)):
                return cls.read(path, do_lower_case)
        for name in ("merges.txt", "sentencepiece.bpe.model"):
            if files.is_file(os.path.join(folder, name)):
                raise DataError(
                    f"{folder} has {name}, but no tokenizer.json. To write that, open the folder "
                    "with Transformers' AutoTokenizer, and call save_pretrained."
                )
        return None

    def write(self, path: str, max_length: int | None = None) -> None:
        """Writes the tokens, and beside them the settings in the form that Transformers reads."""
        folder, name = os.path.split(path)
        if self.scheme:  # whose files have names of their own
            scheme_writing.write(folder, self, max_length)
            return
        kind = "Bert" if self.template.has_segments else "DistilBert"
        settings: dict[str, Any] = {
            "tokenizer_class": f"{kind if self.roles == SPECIAL_TOKENS else 'MPNet'}Tokenizer",
            "do_lower_case": self.do_lower_case,
            "strip_accents": self.strip_accents,
        }
        if self.keep_underscores:
            settings[UNDERSCORES_SETTING] = True
        if not self.tokenize_chinese_chars:
            settings["tokenize_chinese_chars"] = False
        if self.added:
            options = tokenizer_settings.ADDED_OPTIONS
            settings["added_tokens_decoder"] = {
                self.ids[token.content]: {name: getattr(token, name) for name in options}
                for token in self.added
            }
        if max_length:
            settings["model_max_length"] = max_length
        if name != "vocab.txt":
            settings["bertkit_vocab_file"] = name  # a folder may hold several vocabularies

        settings_path = os.path.join(folder, SETTINGS_FILE)
        has_settings = not files.is_file(settings_path) or tokenizer_settings.belong_to(path)
        if not has_settings and (shown := self.from_tokens(self.tokens)) != self:
            raise DataError(
                f"{settings_path} belongs to another vocabulary, and without it {path} would be "
                f"read as {shown.casing}. Write it to a folder of its own."
            )
        pieces, apart = list(self.tokens), {t.content for t in self.added if not t.is_piece}
        while pieces[-1] in apart:
            pieces.pop()
        files.write_text(path, "".join(token + "\n" for token in pieces))
        if has_settings:
            files.write_json(settings_path, settings)


def require_replaceable(path: str) -> None:
    """Fails if a new vocabulary at `path` would replace anything but an earlier one."""
    folder = os.path.dirname(path)
    names = files.list_names(folder or ".")
    if not files.is_empty(path):
        if SPECIAL_TOKENS.unknown.encode() not in files.read_start(path, 2**20):
            raise DataError(f"{path} is there, and is not a vocabulary. Choose another output.")
        if any(name.endswith((".safetensors", ".index", "pytorch_model.bin")) for name in names):
            raise DataError(f"{path} belongs to the model beside it. Choose another output.")
    settings_path = os.path.join(folder, SETTINGS_FILE)
    if SETTINGS_FILE in names and tokenizer_settings.belong_to(path):
        keys = tokenizer_settings.read_object(settings_path).keys() - {"bertkit_vocab_file"}
        if files.is_link(settings_path) or not {"tokenizer_class"} <= keys <= OWN_SETTINGS:
            raise DataError(
                f"{settings_path} is not from create_vocab.py, and the new vocabulary's settings "
                "would replace it. Write the vocabulary to a folder of its own."
            )


def _max_length(settings: Mapping[str, Any]) -> int | None:
    length = settings.get("model_max_length", settings.get("max_len"))
    return length if isinstance(length, int) and length > 0 else None


def _shows_underscores(tokens: Sequence[str]) -> bool:
    """Whether many tokens have one between letters. Otherwise no text could give those tokens."""
    joined = re.compile(r"[^\W_]+_[^\W_]")
    return sum(1 for token in tokens if joined.match(token)) > len(tokens) / 100


def _read_pieces(path: str, of_json: Mapping[str, int]) -> tuple[str, ...]:
    by_id = {index: token for token, index in of_json.items() if isinstance(index, int)}
    tokens = [by_id.get(index, "") for index in range(len(by_id) and max(by_id) + 1)]
    if path.endswith(".json"):
        files.require_file(path)
        if not tokens:
            raise DataError(f"{path} holds no WordPiece vocabulary. Name a vocab.txt.")
    else:
        theirs, tokens = tokens, [line.strip(" \t") for line in files.read_lines(path)]
        while tokens and not tokens[-1]:
            tokens.pop()
        if any(other and other != own for own, other in zip(tokens, theirs, strict=False)):
            log.warning(
                f"{path} differs from the tokenizer.json beside it. bertkit reads the first, and "
                "Transformers the second: remove the one that is out of date."
            )
    return tuple(tokens)


def _with_added(
    path: str,
    pieces: Sequence[str],
    added: Mapping[AddedToken, int | None],
    roles: Roles[str],
) -> tuple[tuple[str, ...], list[AddedToken]]:
    """All tokens by id, and those to find before splitting. A typed [SEP] is never one of them."""
    by_id, ids = dict(enumerate(pieces)), {token: index for index, token in enumerate(pieces)}
    found = []
    for token, index in sorted(added.items(), key=lambda item: (item[1] is None, item[1] or 0)):
        if index is None:
            if token.content in roles:
                continue
            index = ids.get(token.content, len(by_id))
        if not 0 <= index <= len(pieces) + len(added) or by_id.get(index) not in (
            token.content,
            None,
            "",
        ):
            raise DataError(
                f"The files beside {path} add the token {token.content!r} as id {index}, which "
                "does not fit that vocabulary. Use the files that belong together."
            )
        by_id[index] = token.content
        if token.content and token.content not in roles:
            found.append(token._replace(is_piece=token.content in ids))
    if len(found) > added_token_matching.MOST_TOKENS:
        raise DataError(
            f"The files beside {path} add {len(found):,} tokens, and the limit is "
            f"{added_token_matching.MOST_TOKENS:,}. Use a model whose words are in its vocabulary."
        )
    tokens = [by_id.get(index, "") for index in range(max(by_id, default=-1) + 1)]
    if missing := [token for token in roles[1:] if token not in tokens]:
        cause = f"has no {', '.join(missing)}" if tokens else "is empty"
        raise DataError(
            f"{path} {cause}. A BERT vocabulary has one token a line, these among them: "
            f"{' '.join(roles)}. create_vocab.py makes one."
        )
    return tuple(tokens), found
