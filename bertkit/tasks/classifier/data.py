"""All that a classifier's run knows about its rows and labels before the model is opened."""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from ...data import Tokenizer
from ...data.features import long_texts
from ...data.readers import glue, labelled
from ...data.readers.labelled import Labelled
from ...modeling import BertClassifier
from ...modeling.novelty import Novelty
from ...options import ClassifierOptions
from ...options.choices import Choices
from ...options.resolve import ScheduleRule
from ...training import Setup, TaskData
from ...training.start import Start
from ..common import classes, retyping
from . import label_kinds, rules
from .label_kinds import LabelKind
from .predictions import file_names

SAMPLE_ROWS = 2000  # on which the texts' lengths are measured


@dataclasses.dataclass(frozen=True, kw_only=True)
class Data(TaskData[Labelled, ClassifierOptions]):
    """A classifier's splits, with its labels and what the recipe does with them.

    Attributes:
        row_facts: those of the training set, if the run trains on the user's own data.
        keeps_head: whether `labels` are those of the checkpoint's head, and any that it gains.
        known_labels: how many of the `labels`, from the first, the checkpoint has learned.
        fits_head: whether a new head is fitted to frozen vectors before training.
        descriptions: of the classes that --classes lists, by name. They may be empty.
        pool: the unlabelled texts to self-train on.
        folds: each training row's fold, if the run cross-validates.
        exported_settings: those of the model that this same run has exported before, if it has.
    """

    labels: tuple[str, ...]
    kind: LabelKind
    glue_task: glue.Task | None = None
    row_facts: rules.RowFacts | None = None
    keeps_head: bool = False
    known_labels: int = 0
    fits_head: bool = False
    descriptions: Mapping[str, str] = dataclasses.field(default_factory=dict)
    pool: Sequence[str] = ()
    folds: np.ndarray | None = None
    exported_settings: Mapping[str, Any] = dataclasses.field(default_factory=dict)

    @functools.cached_property
    def gold(self) -> Any:
        """The training set's targets."""
        return self.kind.gold(self.splits["train"], self.labels)

    @property
    def is_multi_label(self) -> bool:
        return self.kind.problem_type == label_kinds.SET.problem_type

    @property
    def best_by(self) -> str:
        return self.glue_task.best_by if self.glue_task else self.kind.supervision.best_by

    @property
    def test_splits(self) -> list[str]:
        return [split for split in self.splits if split.startswith("test")]

    @property
    def has_added_labels(self) -> bool:
        return self.keeps_head and 0 < self.known_labels < len(self.labels)

    @functools.cached_property
    def untaught(self) -> tuple[int, ...]:
        """The labels that a kept head has, and that the training set says nothing about."""
        train = self.splits.get("train")
        if not train or not self.keeps_head or self.kind.is_score:
            return ()
        names = (
            train.names if train.sets and train.names else itertools.chain(*train.labels_by_row())
        )
        present = {labelled.plain(name).casefold() for name in names}
        return tuple(i for i, name in enumerate(self.labels) if name.casefold() not in present)

    def model_rules(self) -> list[Callable[[ClassifierOptions, Start], Choices]]:
        """Returns the rules of the start that need the opened model."""
        by_mean = self.kind.is_score or self.fits_head
        return [
            self._length,
            lambda options, _: rules.window_pooling(options, by_mean),
            self._layers,
            self._retyping,
        ]

    def retyped_copies(self, tokenizer: Tokenizer) -> list[retyping.Copy]:
        texts = [" ".join(texts) for texts in self.splits["train"].inputs()]
        classes = self.gold if self.kind is label_kinds.CLASS else None
        return retyping.copies(texts, tokenizer, classes)

    def _retyping(self, options: ClassifierOptions, start: Start) -> Choices:
        return retyping.rule(
            options,
            lambda: self.retyped_copies(start.tokenizer),
            has_own_rows=bool(self.row_facts) and not options.has_only_classes,
            lacks_labels=bool(self.untaught),
        )

    def _length(self, options: ClassifierOptions, start: Start) -> Choices:
        if options.recipe != "auto" or not self.row_facts:
            return {}
        train = self.splits["train"]
        texts = [*train.texts, *self.pool]
        sample = slice(None, None, len(texts) // SAMPLE_ROWS + 1)
        limit = rules.length_limit(options, start.config.max_position_embeddings)
        pairs = train.pairs and train.pairs[sample]
        rows = long_texts.encode(start.tokenizer, texts[sample], pairs, long_texts.Reading(limit))
        needed = np.quantile(rows.tokens, 0.99) + start.tokenizer.vocabulary.template.framing
        share_cut = np.sum(rows.lost) / max(np.sum(rows.tokens), 1)
        return rules.length(options, rules.LengthFacts(limit, float(needed), float(share_cut)))

    def _layers(self, options: ClassifierOptions, start: Start) -> Choices:
        depth = start.config.num_hidden_layers
        options.require_layers_to_train(depth)
        if not self.row_facts:
            return {}
        return rules.frozen_layers(
            options,
            self.row_facts,
            depth,
            fits_head=self.fits_head,
            lacks_labels=bool(self.untaught),
        )

    def schedule_rules(self) -> list[ScheduleRule[ClassifierOptions]]:
        return [functools.partial(rules.pool_evaluation, texts=len(self.pool))]

    def result_files(self) -> dict[str, list[str]]:
        """Returns the files that the run writes about each split."""
        names = {"dev": ["errors.tsv"]}
        for split in self.test_splits:
            names[split] = list(file_names(self.splits[split], split, self.glue_task).values())
        return {split: [*files, *classes.RESULTS.get(split, ())] for split, files in names.items()}

    def thresholds(self, options: ClassifierOptions) -> dict[str, Any]:
        """Returns --threshold as a setting of the model."""
        return {"thresholds": [options.threshold] * len(self.labels)} if options.threshold else {}

    def head_arguments(self, setup: Setup[ClassifierOptions]) -> dict[str, Any]:
        """Returns the arguments of `BertClassifier`."""
        arguments: dict[str, Any] = {"labels": self.labels}
        checkpoint, is_reranker = setup.checkpoint, label_kinds.is_reranked(setup.settings)
        if checkpoint and is_reranker:  # whose one logit may have a name
            arguments = {"num_labels": 1, "labels": checkpoint.labels(BertClassifier.architecture)}
        keeps_activation = is_reranker or not setup.options.do_train
        if (
            checkpoint
            and keeps_activation
            and (name := BertClassifier.score_activation_of(checkpoint))
        ):
            arguments["score_activation"] = name
        if checkpoint and not setup.options.do_train and (novelty := Novelty.read(checkpoint)):
            arguments["novelty"] = novelty
        if self.fits_head or (checkpoint and checkpoint.has_mean_pooling):
            arguments["mean_pooling"] = True
        return arguments | {"multi_label": self.is_multi_label}
