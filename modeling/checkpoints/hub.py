"""Downloads a model from Hugging Face, file by file, because a mirror may not list files."""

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
SHARD_INDEX = ".index.json"  # appended to the name of the unsharded file
TOKENIZER_SETTINGS = ("tokenizer_config.json", "special_tokens_map.json", "added_tokens.json")
VOCABULARIES = ("tokenizer.json", "vocab.txt")
# spm.model is DeBERTa's. The others are fetched only so that an error can say how to convert them.
OLD_VOCABULARIES = ("spm.model", "merges.txt", "sentencepiece.bpe.model")


def download(name: str) -> Path:
    """Downloads `repository` or `repository@revision`.

    Returns the cache folder, whose name is the commit.
    """
    repository, _, revision = name.partition("@")
    try:
        config = huggingface_hub.hf_hub_download(
            repository, "config.json", revision=revision or None
        )
    except Exception as error:  # the library passes on whatever its HTTP client raises
        raise _explain(name, "config.json", error) from None
    # The config is checked first, so that no weights are downloaded for an unsupported model.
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
    """Returns a function that downloads further files of the model in `folder`.

    If the hub is unavailable, the function logs a warning instead of raising.
    """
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
    """Downloads the files of one commit, and records the absent ones for later offline use."""

    def __init__(self, name: str, folder: Path, is_lenient: bool = False) -> None:
        self.name, self.folder, self.is_lenient = name, folder, is_lenient
        self.repository = name.partition("@")[0]
        # huggingface_hub records an absent file only if the server names the commit. A mirror may
        # not.
        self.absent = Path(constants.HF_ASSETS_CACHE, "bertkit", "absent", folder.name)
        # Another program may have cached a usable model without recording the absent files.
        self.was_usable = any([*folder.glob("*.safetensors"), *folder.glob("*.bin")]) and any(
            (folder / file).exists() for file in (*VOCABULARIES, OLD_VOCABULARIES[0])
        )
        self.unchecked: list[str] = []

    def fetch(self, file: str) -> bool:
        """Downloads a file into the folder. Returns whether the commit has the file."""
        if (self.folder / file).exists():
            return True
        is_known = huggingface_hub.try_to_load_from_cache(
            self.repository, file, revision=self.folder.name
        )
        if is_known or (self.absent / file).exists():
            return False
        # The hub is down, and every attempt would wait through the library's retries.
        if self.unchecked:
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
        """Downloads a weight file or its shards. Returns whether the commit has either."""
        if self.fetch(file):
            return True
        if not self.fetch(file + SHARD_INDEX):
            return False
        for shard in shard_names(self.folder / (file + SHARD_INDEX)):
            if not self.fetch(shard):
                raise ModelError(
                    f"{self.name} lacks {shard}, a shard of its weights. Report this to the "
                    "model's owner."
                )
        return True

    def may_have(self, file: str) -> bool:
        """Like `fetch`, but never raises, so that a network error cannot hide another error."""
        with contextlib.suppress(ModelError):
            return self.fetch(file)
        return False

    def warn_of_unchecked(self) -> None:
        if self.unchecked:
            log.warning(
                f"Hugging Face is out of reach, so {self.name} is opened from the cache, without "
                f"{', '.join(self.unchecked)}. If the model has those files, they may change its "
                "results. Open it once with a network connection to check."
            )


def _response(error: BaseException) -> Any:
    """Returns the HTTP response. With a mirror, it is attached to the cause of a cache error."""
    responses = (getattr(e, "response", None) for e in (error, error.__cause__))
    return next((response for response in responses if response is not None), None)


def _status(error: BaseException) -> int | None:
    return None if (response := _response(error)) is None else int(response.status_code)


def _is_absent(error: Exception) -> bool:
    """Tells a missing file from a repository that the token cannot access. Both give a 404."""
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
        "pass its path."
    )
