"""run_pretraining.py's examples, and what it learns from them: the lengths and the objective."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ...data.io import files
from ...data.io.inputs import InMemory
from ...data.io.tfrecords import BLOCK
from ...data.pretraining.dynamic_masking import Masking, draw_changing_masks, draw_masks, unmasked
from ...data.pretraining.record_making import Mapper
from ...data.pretraining.record_opening import PretrainingRecords, open_sources
from ...display.reporting import log
from ...errors import UsageError, flag
from ...options.corpus import MASKING
from ...training import Plan, Setup, run_info
from ...training.batches import Examples, Mixture, Records, Redrawn
from ...training.built import Built
from ...training.start import Start
from . import corpora, embedded_corpus, from_text, text_options
from .parts import Named, Part, find_parts
from .scores import context_free_losses, score_sources, tally

SAMPLE_TOKENS = 2**21  # of the records, on which the vocabulary and a baseline are measured
SCORED_SHARE = 0.15  # is masked, whatever training masks, so that runs can be compared
SCORED_BATCHES = 100  # of the training records, if none are held out


class Data(NamedTuple):
    setup: Setup[Any]  # with what the data has decided
    train: PretrainingRecords | None
    dev: PretrainingRecords | None
    is_held_out: bool  # or else `dev` is the training set
    is_embedded: bool
    shared: int | None = None  # the dev set's documents that are also trained on, if that is known

    def examples(self) -> Examples:
        """To train on."""
        records, options = self.train, self.setup.options
        assert records
        in_streams = options.record_order == "streams"
        if weights := options.weights(len(records.sources)):
            sources = [
                Records(own, records.shapes, None, in_streams) for own in records.sources.values()
            ]
            return self._masked(Mixture(sources, weights), records)
        return self._masked(Records(records.files, records.shapes, None, in_streams), records)

    def scored(self) -> dict[str, Examples]:
        """Each source of the dev set, by name."""
        if not (records := self.dev):
            return {}
        sources = records.sources if self.is_held_out else {records.name: records.files}
        return {
            name: self._masked(Records(own, records.shapes, self.limit()), records, is_scored=True)
            for name, own in sources.items()
        }

    def _masked(
        self, stored: Records, records: PretrainingRecords, is_scored: bool = False
    ) -> Examples:
        options = self.setup.options
        examples: Examples = stored
        if self.is_embedded:  # from memory, since a TPU's hosts cannot read our files
            with self.setup.devices.here():
                examples = stored.in_memory()
        is_redrawn = options.dynamic_masking and records is (self.train or self.dev)
        if records.has_masks and not is_redrawn:
            return examples
        masking, draw = Masking(**options.values(Masking._fields)), draw_masks
        final = options.final_masked_lm_prob
        if is_scored and options.do_train and (final or masking.masked_lm_prob != SCORED_SHARE):
            most = max(round(records.max_seq_length * SCORED_SHARE), 1)
            masking = masking._replace(masked_lm_prob=SCORED_SHARE, max_predictions_per_seq=most)
        elif final:
            steps = options.num_train_steps
            draw = functools.partial(draw_changing_masks, final=final, steps=steps)
        vocabulary = self.setup.tokenizer.vocabulary
        records.require_fit(len(vocabulary), records.max_seq_length)
        return Redrawn(examples, functools.partial(draw, masking=masking, vocabulary=vocabulary))

    def context_free_loss(self) -> float | None:
        """On the rows that are scored, with their masks. It needs a vocabulary."""
        vocabulary, records = self.setup.start.vocabulary, self.train or self.dev
        if not vocabulary or not records or not self.dev:
            return None
        is_causal, scored = records.objective == "left_to_right", [*self.scored().values()]
        known = self.examples() if self.train else scored[0]
        rows = min(SAMPLE_TOKENS // records.max_seq_length, known.count)
        sample = next(
            iter(
                known.shuffled(rows, 0, 0)
                if self.setup.options.input_weights
                else known.in_order(rows)
            )
        )
        sample["text_ids"] = sample["input_ids"] if is_causal else unmasked(sample)
        losses_of = context_free_losses(
            {n: v.numpy() for n, v in sample.items()}, vocabulary, is_causal
        )
        left, losses = self.limit() or sum(own.count for own in scored), []
        for batch in (b for own in scored for b in own.in_order(BLOCK).as_numpy_iterator()):
            losses.append(losses_of({name: value[: max(left, 0)] for name, value in batch.items()}))
            left -= len(batch["input_ids"])
        return float(np.concatenate(losses).mean())

    def limit(self) -> int | None:
        """Of the rows to score."""
        options = self.setup.options
        steps = options.max_eval_steps or (None if self.is_held_out else SCORED_BATCHES)
        return steps and steps * options.eval_batch_size

    def scorer(self, built: Built) -> Callable[[], dict[str, float]]:
        size, scored = self.setup.options.eval_batch_size, self.scored()

        def score() -> dict[str, float]:
            tallies = {name: built.predict(own, size, tally) for name, own in scored.items()}
            return score_sources(tallies, self.word_task, self.limit())

        return score

    @property
    def word_task(self) -> str:
        return "next_token" if self.setup.options.objective == "left_to_right" else "masked_lm"

    def score_steps(self, steps: int) -> int | None:
        """A tenth of the run. Records with masks are scored after each epoch, if that is sooner."""
        options, tenth = self.setup.options, min(max(steps // 10, 100), 10_000)
        count = sum(file.count for file in self.train.files) if self.train else 0
        is_long = count > tenth * options.train_batch_size
        return tenth if options.dynamic_masking or is_long else None

    def having(self, options: Any) -> "Data":
        return self._replace(setup=dataclasses.replace(self.setup, options=options))

    def sizes(self) -> list[float]:
        """The examples of each source, of which a dry run may have made only a sample."""
        assert self.train
        scales = self.setup.folder.dry_run.scales if self.setup.folder.dry_run else {}
        return [
            scales.get(n, 1) * sum(f.count for f in own) for n, own in self.train.sources.items()
        ]

    def report_passes(self, examples: int) -> None:
        """Over each source, by a run of so many examples."""
        assert self.train
        dry_run, sizes = self.setup.folder.dry_run, self.sizes()
        weights = self.setup.options.weights(len(sizes)) or sizes
        passes = [
            examples * w / sum(weights) / size for w, size in zip(weights, sizes, strict=True)
        ]
        if dry_run:
            dry_run.examples = sum(sizes)
        if len(sizes) > 1 and (weights is not sizes or len(sizes) <= 10):
            corpora.report_passes([*self.train.sources], weights, passes)
        else:
            log.info(f"The run makes {passes[0]:,.2f} passes over its examples.")


def prepare(plan: Plan[Any], mapper: Mapper) -> Data:
    """Opens the model and the records. Text becomes records first, which `mapper` writes."""
    options = plan.options
    train_name, dev_name = options.input_file, options.eval_file
    is_embedded = not train_name and (options.do_train or (options.do_eval and not dev_name))
    options = _with_recipe(options, is_embedded) if is_embedded else options
    if is_embedded:
        options, train_name, held_out = embedded_corpus.make_records(options, plan.checkpoint)
        plan, dev_name = dataclasses.replace(plan, options=options), dev_name or held_out
    if not (options.do_train or (options.needs_dev and not dev_name)):
        train_name = None
    parts = find_parts(plan, train_name, dev_name)
    options = _with_recipe(options, any(part.text for part in parts[0]))
    plan = dataclasses.replace(plan, options=options)
    if train_name and options.input_weights:
        options.weights(len(names := [*map(str, corpora.names_in(train_name))]))
        corpora.require_own_files(names, (part.name for part in parts[0]))
    if options.keep_best and not dev_name and not _holds_out(options, parts[0]):
        if options.given & {*run_info.BY_DEV_SET}:
            raise UsageError(
                f"{flag('keep_best')} needs held-out records to go by. Name them with "
                f"{flag('eval_file')}."
            )
        options = options.but(keep_best=False, best_by=None, patience=None)
        log.info(
            f"{options.resume_from} kept its best weights. With no {flag('eval_file')} this run "
            "cannot."
        )
        plan = dataclasses.replace(plan, options=options)

    setup, shared = None, None
    if any(part.text for own in parts for part in own):
        setup, *named = from_text.write(plan, parts[0], parts[1], mapper)
        options, shared = setup.options, from_text.count_shared(setup, parts[0], parts[1])
    else:
        named = [[Named(part.name, part.name) for part in own] for own in parts]
    is_held_out = bool(named[1])
    train = open_sources(named[0], _name_of(train_name)) if named[0] else None
    dev = open_sources(named[1], _name_of(dev_name or "the held-out text")) if named[1] else None
    if train and dev:
        train.require_apart(dev)
    if train and options.input_weights:
        corpora.require_own_files([source for source, _ in named[0]], train.sources)
    dev = dev or (train if options.needs_dev else None)
    opened = [records for records in (train, dev) if records]
    is_made = any(part.text for part in parts[0] or parts[1])
    options = _with_masks(_with_lengths(options, opened), train or dev, is_made, bool(setup))
    if train and options.do_train:
        options = options.but(record_order=_record_order(options, train))
    if not is_embedded:
        plan.devices.require_shared(file.path for records in opened for file in records.files)
    if setup:
        setup = _fitted(dataclasses.replace(setup, options=options), opened)
    else:
        setup = open_model(dataclasses.replace(plan, options=options), opened)
    if (options.do_train or options.do_eval) and not is_made:
        _describe(setup, opened[0])
    return Data(setup, train, dev, is_held_out, is_embedded, shared)


def _name_of(option: Any) -> str:
    return files.resolved(option) if isinstance(option, InMemory) else str(option)


def _with_recipe(options: Any, has_text: bool) -> Any:
    """Records keep Google's defaults."""
    is_auto = has_text and not options.is_given("learning_rate") and not options.resume_from
    return options.but(recipe=options.recipe or ("auto" if is_auto else "paper"))


def _record_order(options: Any, train: PretrainingRecords) -> str | None:
    """None is the order of blocks, as in a run that was begun before there was a choice."""
    earlier = {} if options.overwrite else run_info.read(options.output_dir)
    if options.record_order or options.resume_from:
        order = options.record_order
    elif earlier.get("data_checksum"):
        order = earlier["options"].get("record_order")
    else:
        is_remote = any(files.is_remote(file.path) for file in train.files)
        order = (
            "streams" if is_remote and not Records(train.files, train.shapes).fit_a_window else None
        )
    return "streams" if order == "streams" else None


def _holds_out(options: Any, parts: Sequence[Part]) -> bool:
    return all(part.text for part in parts) and options.holdout_fraction != 0


def _with_lengths(options: Any, opened: Sequence[PretrainingRecords]) -> Any:
    for records in opened[:1]:
        keeps_masks = records.has_masks and not options.dynamic_masking
        lengths = {"max_seq_length": records.max_seq_length}
        lengths |= (
            {"max_predictions_per_seq": records.max_predictions_per_seq} if keeps_masks else {}
        )
        for name, length in lengths.items():
            if name in options.given and getattr(options, name) != length:
                raise UsageError(
                    f"{flag(name)} is {getattr(options, name)}, but {records.name} was made with "
                    f"{length}. Leave the flag out."
                )
        options = options.but(**lengths)
    return options


def _with_masks(
    options: Any, records: PretrainingRecords | None, is_made: bool, has_text: bool
) -> Any:
    """Masks are drawn for records that have none, and for any others if that is asked.

    If the run `has_text`, these records may be the ones that it has made of that.
    """
    if records is None:
        return options
    if records.objective == "left_to_right":
        options.require_no_masks()
    elif records.has_masks and not options.dynamic_masking:
        if not is_made and (unused := options.given & {*MASKING}):
            raise UsageError(
                f"{records.name} has its masks already. For {flag(min(unused))} to count, add "
                f"{flag('dynamic_masking')}, which draws new ones."
            )
    elif options.dynamic_masking is False:
        raise UsageError(
            f"{records.name} has no masks. Leave out {flag('dynamic_masking', False)}."
        )
    elif not has_text:
        options = options.but(dynamic_masking=True)
        options = options.filled({"max_predictions_per_seq": text_options.predictions_for(options)})
    if has_text or options.dynamic_masking:
        corpora.warn_of_few_predictions(options)
    return options


def open_model(plan: Plan[Any], opened: Sequence[PretrainingRecords]) -> Setup[Any]:
    """The records give a new model its vocabulary, and must fit one that is not new."""
    vocabulary = next((records.vocabulary for records in opened if records.vocabulary), None)
    setup = plan.open(plan.options.model_size or "tiny", vocabulary)
    if not opened and not plan.settings:  # someone else's model, to export at its full length
        length = {"max_seq_length": setup.start.config.max_position_embeddings}
        setup = dataclasses.replace(setup, options=setup.options.filled(length))
    return _fitted(setup, opened)


def _fitted(setup: Setup[Any], opened: Sequence[PretrainingRecords]) -> Setup[Any]:
    options, start = choose_objective(setup.options, setup.start, opened)
    for records in opened:
        records.require_fit(start.config.vocab_size, start.config.max_position_embeddings)
    return dataclasses.replace(setup, options=options, start=start)


def choose_objective(
    options: Any, start: Start, opened: Sequence[PretrainingRecords]
) -> tuple[Any, Start]:
    """The flags that are left out follow the records and the model. All three must then agree."""
    checkpoint, config = start.checkpoint, start.config
    models = "left_to_right" if config.left_to_right else "masked_lm"
    options = options.filled({"objective": opened[0].objective if opened else models})
    options = text_options.choose_next_sentence(options, config, checkpoint, opened[:1])
    for records in opened:
        if records.objective != options.objective:
            raise UsageError(
                f"{records.name} was made for {flag('objective', records.objective)}, and this run "
                f"is {options.objective}. Create the records with "
                f"{flag('objective', options.objective)}."
            )
        if options.next_sentence and not records.next_sentence:
            raise UsageError(
                f"{records.name} has no next-sentence labels. Give {flag('next_sentence', False)}, "
                f"or create the records with {flag('next_sentence')}."
            )
    converts = options.do_train and "objective" in options.given and not options.resume_from
    if (checkpoint or config.left_to_right) and models != options.objective and not converts:
        raise UsageError(
            f"{checkpoint or options.bert_config_file} is a model for {flag('objective', models)}, "
            f"and this run is {options.objective}. Use records made for {models}; or, to convert "
            f"the model, start a new run from it with {flag('objective', options.objective)}."
        )
    left_to_right = options.objective == "left_to_right"
    if not options.next_sentence:
        log.info(f"The objective is {options.objective}, with no next-sentence task.")
    return options, start.with_config(dataclasses.replace(config, left_to_right=left_to_right))


def _describe(setup: Setup[Any], records: PretrainingRecords) -> None:
    if setup.start.vocabulary:
        first = records.sample(SAMPLE_TOKENS // records.max_seq_length)
        setup.describe("the first records", first | {"input_ids": first["text_ids"]})
