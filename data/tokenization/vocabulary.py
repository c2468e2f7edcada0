"""The Vocabulary class: the tokens, and every setting that decides how text is split."""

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
from . import added_token_matching, scheme_files, scheme_writing, tokenizer_settings
from .characters import without_accents
from .schemes import BYTES, ROBERTAS_TEMPLATE, Scheme, Template
from .tokenizer_settings import CONTINUATION, SETTINGS_FILE, SPECIAL_TOKENS, AddedToken, Roles

log = logging.getLogger("bertkit")
UNDERSCORES_SETTING = "bertkit_keep_underscores"
RESERVED = re.compile(r"\[.+\]|<.+>")  # [CLS], [unused0], <S>
# A settings file with any other key was not written by `create_vocab.py`.
OWN_SETTINGS = {"tokenizer_class", "do_lower_case", "strip_accents", UNDERSCORES_SETTING}


@dataclasses.dataclass(frozen=True)
class Vocabulary:
    tokens: tuple[str, ...]
    do_lower_case: bool
    strip_accents: bool
    keep_underscores: bool = False  # treat _ as a letter, for word-segmented text: con_chó của tôi
    tokenize_chinese_chars: bool = True  # each ideograph is a word
    added: tuple[AddedToken, ...] = ()  # the tokens that are matched before any splitting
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
        """The ids of the special tokens.

        Padding is masked, so a vocabulary does not need a padding token. BERT pads with id 0.
        """
        is_berts = not self.scheme and self.roles == SPECIAL_TOKENS
        padding = 0 if is_berts else self.ids.get(self.roles.padding, 0)
        return Roles(padding, *(self.ids[token] for token in self.roles[1:]))

    def pieces(self) -> dict[str, int]:
        """Returns the ids of the tokens that the scheme can produce. Excludes control tokens."""
        numbered = enumerate(self.tokens[: self.scheme.size if self.scheme else None])
        return {token: index for index, token in numbered if token and token not in self.roles}

    @functools.cached_property
    def continues(self) -> np.ndarray:
        """For each token, whether it continues the word of the previous token."""
        if self.scheme:
            return np.array([*map(self.scheme.continues, self.tokens)])
        return np.array([token.startswith(CONTINUATION) for token in self.tokens])

    @functools.cached_property
    def is_continued(self) -> np.ndarray:
        """For each token, whether it is marked as continued by the next one, as in PhoBERT."""
        return np.array([bool(self.scheme and self.scheme.is_continued(t)) for t in self.tokens])

    def joins(self, ids: np.ndarray) -> np.ndarray:
        """Returns whether each of a text's tokens is in the same word as the previous token."""
        joined = self.continues[ids] | np.append(False, self.is_continued[ids])[:-1]
        return joined & np.append(True, ids != self.special.separator)[:-1]

    @property
    def gap(self) -> str:
        """The prefix for a word or sentence that is tokenized separately from the one before."""
        return " " if self.scheme and self.scheme.kind == BYTES else ""

    def for_words(self) -> Self:
        """Returns the vocabulary for a model trained on separate words, each prefixed by `gap`."""
        if not (self.scheme and self.gap):
            return self
        return dataclasses.replace(self, scheme=self.scheme._replace(prefix_space=True))

    def readable(self) -> list[str]:
        """Returns the tokens as the text that they represent."""
        pieces = self.pieces() if self.scheme else {}
        return [self.scheme.readable(t) if self.scheme and t in pieces else t for t in self.tokens]

    @property
    def file_names(self) -> list[str]:
        return scheme_writing.file_names(self.scheme) if self.scheme else ["vocab.txt"]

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
        """Returns the fields as JSON, omitting those that a plain WordPiece does not use.

        Runs store a checksum of the result, so the format must not change.
        """
        names = ["tokens", "do_lower_case", "strip_accents", "keep_underscores"]
        if self.scheme or self.template != Template():
            names += ["tokenize_chinese_chars", "added", "scheme", "roles", "template"]
        elif self.added or not self.tokenize_chinese_chars:
            names += ["tokenize_chinese_chars", "added"]
        return {name: getattr(self, name) for name in names}

    @classmethod
    def from_json(cls, fields: Mapping[str, Any]) -> Self:
        added = tuple(AddedToken(*token) for token in fields.get("added", ()))
        values: dict[str, Any] = {**fields, "tokens": tuple(fields["tokens"]), "added": added}
        if "roles" in fields:
            values |= {"roles": Roles(*fields["roles"]), "template": Template(*fields["template"])}
        if parts := fields.get("scheme"):
            values["scheme"] = Scheme._make(tuple(p) if isinstance(p, list) else p for p in parts)
        return cls(**values)

    @classmethod
    def read(
        cls,
        path: files.PathLike,
        do_lower_case: bool | None = None,
        strip_accents: bool | None = None,
    ) -> Self:
        """Reads a `vocab.txt`, or Transformers' `tokenizer.json`.

        An argument that is None is read from the `tokenizer_config.json` beside the file, or else
        inferred from the tokens.
        """
        path = os.fspath(path)
        stored = scheme_files.read(path)
        if stored is None:
            return cls._read_wordpiece(path, do_lower_case, strip_accents)
        if do_lower_case or strip_accents:
            raise DataError(f"{path} is cased and keeps accents. Remove {flag('do_lower_case')}.")
        return cls._of_scheme(path, stored)

    @classmethod
    def _read_wordpiece(
        cls, path: str, do_lower_case: bool | None, strip_accents: bool | None
    ) -> Self:
        stored = tokenizer_settings.read(path)
        pieces, settings = _read_pieces(path, stored.pieces), stored.settings
        tokens, added = _with_added(path, pieces, stored.added, stored.roles)
        if settings.get("split_special_tokens"):
            added = [token for token in added if not token.special]
        if do_lower_case is None:
            do_lower_case = settings.get("do_lower_case")
        if strip_accents is None:
            strip_accents = settings.get("strip_accents")
        if strip_accents is None:
            strip_accents = do_lower_case  # in Google's code, do_lower_case does both
        if do_lower_case is None:
            inferred = cls.from_tokens(pieces)
            do_lower_case = inferred.do_lower_case
            if strip_accents is None:
                strip_accents = inferred.strip_accents
        underscores = settings.get(UNDERSCORES_SETTING) if settings else _shows_underscores(pieces)
        template = Template(has_segments=tokenizer_settings.gives_segments(settings))
        return cls(
            tokens,
            do_lower_case=bool(do_lower_case),
            strip_accents=bool(strip_accents),
            keep_underscores=bool(underscores),
            tokenize_chinese_chars=bool(settings.get("tokenize_chinese_chars", True)),
            added=tuple(added),
            max_length=_max_length(settings),
            roles=stored.roles,
            template=template if stored.roles == SPECIAL_TOKENS else ROBERTAS_TEMPLATE,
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
        """Makes a WordPiece vocabulary, and infers its casing from the tokens.

        It lower-cases if no token has a capital, and also strips accents if no token has one.
        """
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
        """Reads the vocabulary in a model's folder. Returns None if there is none."""
        for name in ("vocab.txt", scheme_files.JSON_FILE, scheme_files.SENTENCEPIECE_FILE):
            if files.is_file(path := os.path.join(folder, name)):
                return cls.read(path, do_lower_case)
        for name in ("merges.txt", "sentencepiece.bpe.model"):
            if files.is_file(os.path.join(folder, name)):
                raise DataError(
                    f"{folder} has {name}, but no tokenizer.json. To create tokenizer.json, load "
                    "the folder with Transformers' AutoTokenizer and call save_pretrained."
                )
        return None

    def for_writing(self) -> scheme_writing.TokenTable:
        return scheme_writing.TokenTable(
            self.tokens, self.ids, self.added, self.roles, self.template
        )

    def write(self, path: str, max_length: int | None = None) -> None:
        """Writes the tokens to `path`, and the settings beside them in Transformers' format.

        BPE and Unigram files have fixed names, so for those only the folder of `path` is used.
        """
        folder, name = os.path.split(path)
        if self.scheme:
            scheme_writing.write(folder, self.scheme, self.for_writing(), max_length)
            return
        settings_path = os.path.join(folder, SETTINGS_FILE)
        has_settings = not files.is_file(settings_path) or tokenizer_settings.belong_to(path)
        if not has_settings and (inferred := self.from_tokens(self.tokens)) != self:
            raise DataError(
                f"{settings_path} belongs to another vocabulary, and without its own settings "
                f"{path} would be read as {inferred.casing}. Write it to a folder of its own."
            )
        pieces = list(self.tokens)
        added_only = {token.content for token in self.added if not token.is_piece}
        while pieces[-1] in added_only:
            pieces.pop()
        files.write_text(path, "".join(token + "\n" for token in pieces))
        if has_settings:
            files.write_json(settings_path, self._wordpiece_settings(name, max_length))

    def _wordpiece_settings(self, file_name: str, max_length: int | None) -> dict[str, Any]:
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
            settings["added_tokens_decoder"] = {
                self.ids[token.content]: token.to_json() for token in self.added
            }
        if max_length:
            settings["model_max_length"] = max_length
        if file_name != "vocab.txt":
            settings["bertkit_vocab_file"] = file_name  # a folder may hold several vocabularies
        return settings


def require_replaceable(path: str) -> None:
    """Raises if writing a vocabulary to `path` would overwrite anything but an earlier one."""
    folder = os.path.dirname(path)
    names = files.list_names(folder or ".")
    if not files.is_empty(path):
        if SPECIAL_TOKENS.unknown.encode() not in files.read_start(path, 2**20):
            raise DataError(
                f"{path} is not a vocabulary, and would be overwritten. Choose another output."
            )
        if any(name.endswith((".safetensors", ".index", "pytorch_model.bin")) for name in names):
            raise DataError(f"{path} belongs to the model beside it. Choose another output.")
    settings_path = os.path.join(folder, SETTINGS_FILE)
    if SETTINGS_FILE in names and tokenizer_settings.belong_to(path):
        keys = tokenizer_settings.read_object(settings_path).keys() - {"bertkit_vocab_file"}
        if files.is_link(settings_path) or not {"tokenizer_class"} <= keys <= OWN_SETTINGS:
            raise DataError(
                f"{settings_path} is not from create_vocab.py, and the new vocabulary's settings "
                "would overwrite it. Write the vocabulary to a folder of its own."
            )


def _max_length(settings: Mapping[str, Any]) -> int | None:
    length = settings.get("model_max_length", settings.get("max_len"))
    return length if isinstance(length, int) and length > 0 else None


def _shows_underscores(tokens: Sequence[str]) -> bool:
    """Returns whether over 1% of the tokens have an underscore between letters.

    No text could produce those tokens unless underscores are kept inside words.
    """
    joined = re.compile(r"[^\W_]+_[^\W_]")
    return sum(1 for token in tokens if joined.match(token)) > len(tokens) / 100


def _read_pieces(path: str, json_ids: Mapping[str, int]) -> tuple[str, ...]:
    by_id = {index: token for token, index in json_ids.items() if isinstance(index, int)}
    json_tokens = [by_id.get(index, "") for index in range(max(by_id, default=-1) + 1)]
    if path.endswith(".json"):
        files.require_file(path)
        if not json_tokens:
            raise DataError(f"{path} holds no WordPiece vocabulary. Pass a vocab.txt.")
        return tuple(json_tokens)
    tokens = [line.strip(" \t") for line in files.read_lines(path)]
    while tokens and not tokens[-1]:
        tokens.pop()
    if any(other and other != token for token, other in zip(tokens, json_tokens, strict=False)):
        log.warning(
            f"{path} differs from the tokenizer.json beside it. bertkit reads "
            f"{os.path.basename(path)}, but Transformers reads tokenizer.json. Remove the file "
            "that is out of date."
        )
    return tuple(tokens)


def _with_added(
    path: str,
    pieces: Sequence[str],
    added: Mapping[AddedToken, int | None],
    roles: Roles[str],
) -> tuple[tuple[str, ...], list[AddedToken]]:
    """Returns all tokens by id, and the added tokens to match before splitting.

    Control tokens are never matched: a [SEP] typed in a text is ordinary text.
    """
    by_id, ids = dict(enumerate(pieces)), {token: index for index, token in enumerate(pieces)}
    matched = []
    for token, index in sorted(added.items(), key=lambda item: (item[1] is None, item[1] or 0)):
        if index is None:
            if token.content in roles:
                continue
            index = ids.get(token.content, len(by_id))
        is_free = by_id.get(index) in (token.content, None, "")
        if not (0 <= index <= len(pieces) + len(added) and is_free):
            raise DataError(
                f"The files beside {path} add the token {token.content!r} as id {index}, which "
                "does not fit that vocabulary. Use tokenizer files that belong together."
            )
        by_id[index] = token.content
        if token.content and token.content not in roles:
            matched.append(token._replace(is_piece=token.content in ids))
    if len(matched) > added_token_matching.MOST_TOKENS:
        raise DataError(
            f"The files beside {path} add {len(matched):,} tokens, and the limit is "
            f"{added_token_matching.MOST_TOKENS:,}. Use a model whose words are in its vocabulary."
        )
    tokens = tuple(by_id.get(index, "") for index in range(max(by_id, default=-1) + 1))
    _require_special_tokens(path, tokens, roles)
    return tokens, matched


def _require_special_tokens(path: str, tokens: Sequence[str], roles: Roles[str]) -> None:
    if missing := [token for token in roles[1:] if token not in tokens]:
        cause = f"has no {', '.join(missing)}" if tokens else "is empty"
        raise DataError(
            f"{path} {cause}. A BERT vocabulary has one token per line, including "
            f"{' '.join(roles)}. You can create one with create_vocab.py."
        )
