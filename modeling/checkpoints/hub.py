"""Fetching a model from Hugging Face, a file at a time: a mirror may not list its repositories."""

import contextlib
import logging
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import huggingface_hub
from huggingface_hub import constants, errors

from ..config import BertConfig, read_fields, require_bert, weight_file
from ..errors import ModelError

log = logging.getLogger("bertkit")
NAME = re.compile(r"(?P<repository>\w[\w.-]*(/\w[\w.-]*)?)(@(?P<revision>[\w./-]+))?")
TORCH_FILE = "pytorch_model.bin"
SHARD_INDEX = ".index.json"  # follows the name that the whole file would have
TOKENIZER_SETTINGS = ("tokenizer_config.json", "special_tokens_map.json", "added_tokens.json")
VOCABULARIES = ("tokenizer.json", "vocab.txt")
# The first is DeBERTa's. The others only show that a message should say how to convert them.
OLD_VOCABULARIES = ("spm.model", "merges.txt", "sentencepiece.bpe.model")


def download(name: str) -> Path:
    """The cache's folder for `repository` or `repository@revision`. Its name is the commit."""
    repository, _, revision = name.partition("@")
    try:
        config = huggingface_hub.hf_hub_download(
            repository, "config.json", revision=revision or None
        )
    except Exception as error:  # the library passes on whatever its HTTP client raises
        raise _explain(name, "config.json", error) from None
    # The config comes first, so that no weights are fetched for a model that is not a BERT.
    fields, folder = read_fields(Path(config)), Path(config).parent
    require_bert(fields, name, _Commit(name, folder).may_have)
    is_bert = BertConfig.from_dict(fields, name).family == "bert"

    commit = _Commit(name, folder)
    for file in (*TOKENIZER_SETTINGS, *VOCABULARIES, *([] if is_bert else ["bpe.codes"])):
        commit.fetch(file)
    if not is_bert and not any((commit.folder / file).exists() for file in VOCABULARIES):
        for file in OLD_VOCABULARIES:
            commit.fetch(file)
    if not commit.fetch_weights(weight_file(fields)):
        commit.fetch_weights(TORCH_FILE)
    commit.warn_of_unchecked()
    return commit.folder


def fetcher(name: str, folder: Path) -> Callable[[str], None]:
    """For further files of the model in `folder`, which opens without them if the hub is down."""
    commit = _Commit(name, folder, is_lenient=True)

    def fetch(file: str) -> None:
        had_failed = bool(commit.unchecked)
        commit.fetch(file)
        if not had_failed:
            commit.warn_of_unchecked()

    return fetch


def shard_names(index: Path) -> list[str]:
    shards = read_fields(index).get("weight_map")
    if not isinstance(shards, dict) or not shards:
        raise ModelError(f"{index} has no weight_map. Copy or download it again.")
    return sorted({str(shard) for shard in shards.values()})


class _Commit:
    """The files of one commit. What it lacks is noted, for opening it offline."""

    def __init__(self, name: str, folder: Path, is_lenient: bool = False) -> None:
        self.name, self.folder, self.is_lenient = name, folder, is_lenient
        self.repository = name.partition("@")[0]
        # The library notes an absent file only if the hub names the commit, and a mirror may not.
        self.absent = Path(constants.HF_ASSETS_CACHE, "bertkit", "absent", folder.name)
        # Another program may have cached a usable model, and noted nothing.
        self.was_usable = any([*folder.glob("*.safetensors"), *folder.glob("*.bin")]) and any(
            (folder / file).exists() for file in (*VOCABULARIES, OLD_VOCABULARIES[0])
        )
        self.unchecked: list[str] = []

    def fetch(self, file: str) -> bool:
        """Whether the commit has this file, which is then in the folder."""
        if (self.folder / file).exists():
            return True
        is_known = huggingface_hub.try_to_load_from_cache(
            self.repository, file, revision=self.folder.name
        )
        if is_known or (self.absent / file).exists():
            return False
        if self.unchecked:  # each try would wait through the library's retries
            self.unchecked.append(file)
            return False
        try:
            huggingface_hub.hf_hub_download(self.repository, file, revision=self.folder.name)
            return True
        except Exception as error:
            if _is_absent(error):
                with contextlib.suppress(OSError):  # the cache may be read-only
                    (self.absent / file).parent.mkdir(parents=True, exist_ok=True)
                    (self.absent / file).touch()
            elif self.was_usable and (
                _is_offline(error) or (self.is_lenient and (_status(error) or 0) >= 429)
            ):
                self.unchecked.append(file)
            else:
                raise _explain(self.name, file, error) from None
        return False

    def fetch_weights(self, file: str) -> bool:
        """Whole, or in shards."""
        if self.fetch(file):
            return True
        if not self.fetch(file + SHARD_INDEX):
            return False
        for shard in shard_names(self.folder / (file + SHARD_INDEX)):
            if not self.fetch(shard):
                raise ModelError(
                    f"{self.name} lacks {shard}, a part of its weights. Tell its owner."
                )
        return True

    def may_have(self, file: str) -> bool:
        """For wording a refusal, which no failure of the network should replace."""
        with contextlib.suppress(ModelError):
            return self.fetch(file)
        return False

    def warn_of_unchecked(self) -> None:
        if self.unchecked:
            log.warning(
                f"Hugging Face is out of reach, so {self.name} is opened as it is cached, without "
                f"{', '.join(self.unchecked)}. If it has those, they may change its results: open "
                "it once with a network."
            )


def _response(error: BaseException) -> Any:
    """The server's answer. From a mirror, it is in the cause of an error about the cache."""
    responses = (getattr(e, "response", None) for e in (error, error.__cause__))
    return next((response for response in responses if response is not None), None)


def _status(error: BaseException) -> int | None:
    return None if (response := _response(error)) is None else int(response.status_code)


def _is_absent(error: Exception) -> bool:
    """The hub also answers 404 for a repository that the token may not see, and says which."""
    if _status(error) != 404:
        return False
    return _response(error).headers.get("X-Error-Code") in (None, "EntryNotFound")


def _is_offline(error: Exception) -> bool:
    return isinstance(error, errors.LocalEntryNotFoundError) and _status(error) is None


def _explain(name: str, file: str, error: Exception) -> ModelError:
    status = _status(error)
    is_denied = status in (401, 403) or isinstance(error, errors.HFValidationError)
    if status == 404 or (file == "config.json" and is_denied):
        what = "its spelling and its revision" if "@" in name else "its spelling"
        return ModelError(
            f"{name} is not a path on this machine, nor a model that Hugging Face lets you read. "
            f"Check {what}; for a private model, run `hf auth login`."
        )
    cause = f"HTTP {status}" if status else type(error.__cause__ or error).__name__
    return ModelError(
        f"{name} is not a path on this machine, and fetching it from Hugging Face failed at {file} "
        f"({cause}). Check the name and the network, or copy the model's files to a folder and "
        "name that."
    )
