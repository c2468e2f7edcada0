"""An embedding model's splits, and their texts as rows of its input."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ..data.features import classification
from ..data.features.sequences import INPUTS, Features
from ..data.readers import splits, text_pairs
from ..data.readers.tables import Hints
from ..data.readers.text_pairs import Pairs
from ..errors import UsageError
from ..modeling import SentenceModules
from ..reporting import log
from ..training import Arrays, Built, Plan, Setup
from ..training.batches import Groups

PROMPT_NAMES = {"query": ["query"], "passage": ["document", "passage", "corpus"], "text": []}


def prompt_name(prompts: Mapping[str, str], role: str) -> str | None:
    """None stands for the default prompt, which is for a model that tells no roles apart."""
    named = {r: [n for n in names if prompts.get(n)] for r, names in PROMPT_NAMES.items()}
    return next(iter(named[role] or PROMPT_NAMES[role]), None) if any(named.values()) else None


def read_splits(plan: Plan[Any]) -> tuple[dict[str, Pairs], dict[str, Any]]:
    """Also what the model must remember of them."""
    options = plan.options
    columns = text_pairs.Columns(**options.values(text_pairs.Columns._fields))
    named = {
        s: p or splits.locate(splits.TABLES, s, options.data_dir)
        for s, p in options.splits().items()
    }
    holds_out = (
        "dev" in named and not named["dev"] and bool(options.train_file or named.get("train"))
    )
    if holds_out:
        named = {"train": options.train_file} | {s: p for s, p in named.items() if s != "dev"}
    found = {
        split: text_pairs.read(
            path or splits.require(splits.TABLES, split, options.data_dir),
            columns,
            options.encoding,
            Hints(**options.hints()),
        )
        for split, path in named.items()
    }
    settings: dict[str, Any] = {}
    if holds_out:
        seeds = {**options.values(["seed", "holdout_seed"]), **plan.settings}
        seed = seeds["seed"] if seeds["holdout_seed"] is None else seeds["holdout_seed"]
        method = options.holdout_method or "by_query"
        if not options.do_train:
            method = "by_query" if plan.settings.get("held_out_queries") else "by_passage"
        settings["held_out_queries"] = method == "by_query"
        found["train"], found["dev"] = text_pairs.hold_out(
            found["train"], seed, by_passage=method == "by_passage"
        )
        settings["held_out_checksum"] = found["dev"].checksum
        if not options.do_train and plan.settings.get("held_out_checksum") != found["dev"].checksum:
            raise UsageError(
                f"This model had no rows of {found['dev'].path} held out, so a part of it cannot "
                "score it. Give --eval_file."
            )
        log.info(
            f"With no --eval_file, {len(found['dev'].rows):,} rows of {found['dev'].path} are "
            "held out as the dev set"
            + (", with no query that is trained on" if method == "by_query" else "")
            + "."
        )
    if options.do_train:
        _require_trainable(found["train"], options)
        settings["has_scores"] = found["train"].has_scores
    if "test" in found:
        found["test"].wants_cosines = bool({**plan.settings, **settings}.get("has_scores"))
    return {split: found[split] for split in options.splits()}, settings


def _require_trainable(train: Pairs, options: Any) -> None:
    has_negatives = any(row.negatives for row in train.rows)
    if options.negative_column and not has_negatives:
        raise UsageError(
            f"{train.path} has no text in a column {options.negative_column!r}. Check "
            "--negative_column."
        )
    if options.score_column and not train.has_scores:
        raise UsageError(
            f"{train.path} has no column {options.score_column!r}. Check --score_column."
        )
    if train.has_scores or has_negatives:
        return
    if options.train_batch_size < 2:
        raise UsageError(
            "A batch's other passages are each query's negatives, and --train_batch_size=1 leaves "
            "none. Raise it."
        )
    if len({row.passage for row in train.rows}) < 2 or len({row.query for row in train.rows}) < 2:
        raise UsageError(
            f"{train.path} has only one query or one passage, so there is nothing to tell apart. "
            "Add others."
        )


def to_train(modules: SentenceModules, options: Any) -> SentenceModules:
    """The checkpoint's modules, as this run leaves them."""
    similarity = "cosine" if options.do_train else modules.similarity_fn_name
    if options.freeze_encoder and not modules.dense_size:
        raise UsageError(
            "--freeze_encoder would leave nothing to train: pooling has no weights. Leave it out."
        )
    steps = [
        f"{modules.pooling} pooling",
        f"a dense layer of {modules.dense_size}" if modules.dense_size else "",
        "normalization" if modules.normalize else "",
    ]
    if options.do_train:  # encode_query and encode_document look only under these two names
        roles = {"query": "query", "document": "passage"}
        used = {name: modules.prompt(prompt_name(modules.prompts, r)) for name, r in roles.items()}
        modules = dataclasses.replace(modules, prompts={**modules.prompts, **used})
    prompts = ", ".join(f"{name} {text!r}" for name, text in modules.prompts.items() if text)
    log.info(
        f"A text's vector comes from {', then '.join(filter(None, steps))}."
        + (f" Its prompts are {prompts}." if prompts else "")
    )
    return dataclasses.replace(
        modules, max_seq_length=options.max_seq_length, similarity_fn_name=similarity
    )


@dataclasses.dataclass
class Encoder:
    """A text's role is "query", "passage" or, in a pair with a score, "text"."""

    setup: Setup[Any]
    modules: SentenceModules

    def encode(self, texts: Sequence[str], role: str) -> tuple[Features, Any]:
        name, length = prompt_name(self.modules.prompts, role), self.setup.options.max_seq_length
        prompt = self.modules.prompt(name)
        return classification.encode(
            self.setup.tokenizer, [prompt + text for text in texts], None, length, pad=True
        )

    def survey(self, split: str, data: Pairs) -> None:
        """Says how the first of a dev or test set's passages fit."""
        texts, role = (
            [*dict.fromkeys(row.passage for row in data.rows)],
            "text" if data.has_scores else "passage",
        )
        self.setup.survey(f"{split} {role}s", texts, lambda rows: self.encode(texts[rows], role))

    def examples(self, data: Pairs) -> Arrays:
        """Inputs are [rows, texts, length]: the query, its passage, and its negatives.

        Texts with the same tokens have the same `text_ids`. 0 stands for no text.
        """
        roles = {"queries": "query", "passages": "passage"}
        roles = {"first texts": "text", "second texts": "text"} if data.has_scores else roles
        sides = [
            [r.query for r in data.rows],
            [t for r in data.rows for t in (r.passage, *r.negatives)],
        ]
        queries, passages = (
            self._side(*named, texts) for named, texts in zip(roles.items(), sides, strict=True)
        )
        counts = np.array([2 + len(row.negatives) for row in data.rows], np.int32)
        firsts = np.cumsum(counts - 1) - (counts - 1)
        texts = {name: np.insert(passages[name], firsts, queries[name], axis=0) for name in queries}
        ids = np.zeros((len(counts), counts.max()), np.int64)
        ids[np.arange(counts.max()) < counts[:, None]] = texts.pop("text_ids")
        return Groups(
            texts,
            counts,
            {"text_ids": ids} | ({"scores": _as_cosines(data)} if data.has_scores else {}),
        )

    def _side(self, name: str, role: str, texts: Sequence[str]) -> dict[str, np.ndarray]:
        numbers = {text: number for number, text in enumerate(dict.fromkeys(texts))}
        features, cut = self.encode([*numbers], role)
        self.setup.describe(f"train {name}", features, cut, [*numbers])
        table = {name: np.asarray(features[name]) for name in INPUTS}
        table["text_ids"] = (
            np.unique(table["input_ids"], axis=0, return_inverse=True)[1].ravel() + 1
        )
        return {name: value[[numbers[text] for text in texts]] for name, value in table.items()}

    def embed(self, built: Built, batch_size: int, texts: Sequence[str], role: str) -> np.ndarray:
        """Vectors of length 1."""
        outputs = built.predict_in_chunks(
            len(texts), lambda rows: self.encode(texts[rows], role), batch_size
        )
        vectors = outputs["sentence_embedding"]
        vectors /= np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-12)
        return vectors


def _as_cosines(data: Pairs) -> np.ndarray:
    scores = data.scores
    low, high = scores.min(), scores.max()
    if low >= -1 and high <= 1:
        return scores
    log.info(f"The scores, from {low:g} to {high:g}, are trained as cosines from 0 to 1.")
    return np.asarray((scores - low) / (high - low or 1))
