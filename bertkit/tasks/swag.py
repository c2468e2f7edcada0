"""The most plausible ending of a sentence (§4.4)."""

from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any, TypeVar

import numpy as np
import tensorflow as tf

from ..data.features import choices
from ..data.features.sequences import Features
from ..data.io.inputs import Input
from ..data.readers import repeats, swag, tables
from ..data.readers.swag import Choices
from ..data.tokenization.tokenizer import as_tensor
from ..interface import Card, Forward, Run, Signature, Task, chunks
from ..modeling import BertMultipleChoice
from ..options import FileOptions, HoldoutOptions, InputOptions
from ..options.auto import Goal
from ..options.resolve import DataFacts
from ..runtime.choosing import Chooser
from ..runtime.language import is_english
from ..runtime.predictor import Row
from ..training import Arrays, Plan, Setup, TaskData
from .classifier.predictions import Labels, file_names
from .common import holdout

PAPERS_SIZE = 73_546  # a training set of this size is SWAG, and gets the paper's recipe
OptionsT = TypeVar("OptionsT", bound=HoldoutOptions)


def _read(path: Input, options: HoldoutOptions | InputOptions, *, needs_labels: bool) -> Choices:
    hints = tables.Hints(**options.hints())
    return swag.read(path, options.encoding, needs_labels=needs_labels, hints=hints)


class Endings(Labels):
    """An ending's position is not a class, so there are no scores by class."""

    by_class = None

    def scores(self) -> dict[str, float]:
        scores = super().scores()
        return {name: scores[name] for name in ("accuracy", "loss", "eval_examples") if scores}


class Swag(Task):
    head, predictor, needs_pairs = BertMultipleChoice, Chooser, True

    @classmethod
    def read_splits(cls, plan: Plan[OptionsT]) -> TaskData[Choices, OptionsT]:
        splits = {
            split: _read(path, plan.options, needs_labels=split != "test")
            for split, path in holdout.paths(plan, swag.PLACES).items()
        }
        facts = DataFacts[OptionsT]()
        if plan.options.do_train:
            train = splits["train"]
            facts = DataFacts(Goal.PAIRS, is_english(train.texts), len(train) == PAPERS_SIZE)
        return holdout.add_dev_set(plan, TaskData(splits, facts), cls.rows_for_holdout)

    @staticmethod
    def rows_for_holdout(data: Choices) -> holdout.Rows:
        """Rows with the same first sentence stay together, unless nearly all rows share theirs."""
        contexts = list(map(repeats.copy_key, data.texts))
        if len(set(contexts)) < holdout.FEWEST_GROUPS:
            return holdout.Rows(list(data.inputs()), "examples")
        return holdout.Rows(list(data.inputs()), "first sentences", contexts)

    def read(self, path: Input, options: FileOptions) -> Choices:
        return _read(path, options, needs_labels=False)

    @classmethod
    def read_inputs(
        cls, predictor: Any, path: str, options: InputOptions
    ) -> Iterator[tuple[str, Row]]:
        data = _read(path, options, needs_labels=False)
        for row, (text, endings) in enumerate(zip(data.texts, data.endings, strict=True)):
            yield data.place(row), {"context": text, "endings": endings}

    def encode(self, data: Choices, rows: slice) -> tuple[Features, tf.Tensor]:
        endings = tf.reshape(as_tensor([e for row in data.endings[rows] for e in row]), [-1, 4])
        texts = as_tensor(data.texts[rows])
        return choices.encode(self.tokenizer, texts, endings, self.length, pad=True)

    def examples(self, setup: Setup[OptionsT], splits: Mapping[str, Choices]) -> Arrays | None:
        """Logs how each split fits the model, and returns the training set if there is one."""
        features = {s: setup.survey(s, d.texts, partial(self.encode, d)) for s, d in splits.items()}
        if "train" not in splits:
            return None
        return Arrays(features["train"] | {"label_ids": np.array(splits["train"].labels, np.int32)})

    def results(self, splits: Mapping[str, Choices]) -> dict[str, list[str]]:
        tests = [*file_names(splits["test"]).values()] if "test" in splits else []
        return {"dev": ["errors.tsv"], "test": tests}

    def predict(self, data: Choices, run: Run) -> Endings:
        logits = chunks.joined(len(data), lambda rows: run(self.encode(data, rows)[0])["logits"])
        gold = np.array(data.labels, np.int32) if data.labels else None
        return Endings(data, gold, logits, swag.LABELS)

    def signatures(self) -> dict[str, Signature]:
        return {"serving_default": Signature(self.choose, {"context": 1, "endings": 2})}

    def choose(self, forward: Forward, context: tf.Tensor, endings: tf.Tensor) -> Features:
        features, cut = choices.encode(self.tokenizer, context, endings, self.length)
        return choices.decode(forward(features)["logits"]) | {"truncated": cut}

    def card(self) -> Card:
        return Card("chooses among endings", '("She sat down and", ["ate.", "flew."])')
