"""A pre-training run's records, and the examples that it trains on and is evaluated on."""

import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import Self

import numpy as np

from ...data.io.tfrecords import BLOCK
from ...data.pretraining.dynamic_masking import Masking, draw_changing_masks, draw_masks, unmasked
from ...data.pretraining.record_opening import PretrainingRecords
from ...modeling import BertConfig
from ...options import PretrainingOptions
from ...training import Built, Setup
from ...training.batches import Examples, Mixture, Records, Redrawn
from .scores import context_free_losses, score_sources, tally

SAMPLE_TOKENS = 2**21  # of the records, on which the vocabulary and a baseline are measured
SCORED_SHARE = 0.15  # is masked for evaluation whatever training masks, so that runs are comparable
SCORED_BATCHES = 100  # of the training records, if none are held out


@dataclasses.dataclass(frozen=True)
class Data:
    """The records, with the run's `setup`.

    Attributes:
        scales: by source, how many times larger it is than the sample that was made into records.
        shared: how many of the dev set's documents are also trained on, if that is known.
        is_embedded: whether the records are those of the embedded corpus.
    """

    setup: Setup[PretrainingOptions]
    train: PretrainingRecords | None
    held_out: PretrainingRecords | None
    scales: Mapping[str, float] = dataclasses.field(default_factory=dict)
    shared: int | None = None
    is_embedded: bool = False

    @property
    def options(self) -> PretrainingOptions:
        return self.setup.options

    @property
    def opened(self) -> list[PretrainingRecords]:
        return [records for records in (self.train, self.held_out) if records]

    @property
    def dev(self) -> PretrainingRecords | None:
        """The records to evaluate on. If none are held out, those are the training records."""
        return self.held_out or (self.train if self.options.needs_dev else None)

    def with_config(self, config: BertConfig) -> Self:
        setup = dataclasses.replace(self.setup, start=self.setup.start.with_config(config))
        return dataclasses.replace(self, setup=setup)

    def examples(self) -> Examples:
        """Returns the examples to train on."""
        records = self.train
        assert records
        in_streams = self.options.record_order == "streams"
        if weights := self.options.weights(len(records.sources)):
            sources = [
                Records(files, records.shapes, None, in_streams)
                for files in records.sources.values()
            ]
            return self._masked(Mixture(sources, weights), records)
        return self._masked(Records(records.files, records.shapes, None, in_streams), records)

    def scored(self) -> dict[str, Examples]:
        """Returns each source of the dev set, by name."""
        if not (records := self.dev):
            return {}
        sources = records.sources if self.held_out else {records.name: records.files}
        return {
            name: self._masked(
                Records(files, records.shapes, self.limit()), records, is_scored=True
            )
            for name, files in sources.items()
        }

    def _masked(
        self, stored: Records, records: PretrainingRecords, is_scored: bool = False
    ) -> Examples:
        options = self.options
        examples: Examples = stored
        if self.is_embedded:  # from memory, since a TPU's hosts cannot read local files
            with self.setup.devices.here():
                examples = stored.in_memory()
        is_redrawn = options.dynamic_masking and records is self.opened[0]
        if records.has_masks and not is_redrawn:
            return examples
        masking, draw = Masking(**options.values(Masking._fields)), draw_masks
        final = options.final_masked_lm_prob
        if is_scored and options.do_train and (final or masking.masked_lm_prob != SCORED_SHARE):
            most = max(round(records.max_seq_length * SCORED_SHARE), 1)
            masking = masking._replace(masked_lm_prob=SCORED_SHARE, max_predictions_per_seq=most)
        elif final:
            draw = functools.partial(
                draw_changing_masks, final=final, steps=options.num_train_steps
            )
        vocabulary = self.setup.tokenizer.vocabulary
        records.require_fit(len(vocabulary), records.max_seq_length)
        return Redrawn(examples, functools.partial(draw, masking=masking, vocabulary=vocabulary))

    def context_free_loss(self) -> float | None:
        """Returns the dev loss of a model that ignores context. None without a vocabulary."""
        vocabulary = self.setup.start.vocabulary
        if not vocabulary or not self.dev:
            return None
        records, scored = self.opened[0], list(self.scored().values())
        is_causal = records.objective == "left_to_right"
        known = self.examples() if self.train else scored[0]
        rows = min(SAMPLE_TOKENS // records.max_seq_length, known.count)
        sample = next(
            iter(known.shuffled(rows, 0, 0) if self.options.input_weights else known.in_order(rows))
        )
        sample["text_ids"] = sample["input_ids"] if is_causal else unmasked(sample)
        losses_of = context_free_losses(
            {n: v.numpy() for n, v in sample.items()}, vocabulary, is_causal
        )

        left, losses = self.limit() or sum(source.count for source in scored), []
        for source in scored:
            for batch in source.in_order(BLOCK).as_numpy_iterator():
                losses.append(
                    losses_of({name: value[: max(left, 0)] for name, value in batch.items()})
                )
                left -= len(batch["input_ids"])
        return float(np.concatenate(losses).mean())

    def limit(self) -> int | None:
        """Returns the maximum number of rows to evaluate."""
        steps = self.options.max_eval_steps or (None if self.held_out else SCORED_BATCHES)
        return steps and steps * self.options.eval_batch_size

    def scorer(self, built: Built[PretrainingOptions]) -> Callable[[], dict[str, float]]:
        size, scored = self.options.eval_batch_size, self.scored()

        def score() -> dict[str, float]:
            tallies = {name: built.predict(source, size, tally) for name, source in scored.items()}
            return score_sources(tallies, self.options.word_task, self.limit())

        return score

    def score_steps(self, steps: int) -> int | None:
        """Returns a tenth of the run, or None to evaluate after each epoch if that is sooner.

        With dynamic masks an epoch is one pass over the text, which would be too often.
        """
        tenth = min(max(steps // 10, 100), 10_000)
        count = sum(file.count for file in self.train.files) if self.train else 0
        has_long_epochs = count > tenth * self.options.train_batch_size
        return tenth if self.options.dynamic_masking or has_long_epochs else None

    def sizes(self) -> list[float]:
        """Returns the number of examples in each whole training source."""
        assert self.train
        sources = self.train.sources.items()
        return [
            self.scales.get(name, 1) * sum(file.count for file in files) for name, files in sources
        ]
