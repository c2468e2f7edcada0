"""From run_pretraining.py's flags to its `Data`: find the sources, open the model, make records."""

import dataclasses
from collections.abc import Sequence
from functools import partial
from typing import Any

from ...data.io import files
from ...data.io.inputs import InMemory, Input
from ...data.pretraining import record_opening
from ...data.pretraining.record_making import Mapper
from ...data.pretraining.record_opening import PretrainingRecords
from ...display.reporting import log
from ...errors import UsageError, flag
from ...modeling import BertConfig
from ...options import PretrainingOptions
from ...options.choices import Rule, apply_rules, defaults
from ...options.resolve import DataFacts
from ...storage import staging
from ...training import Plan, Setup, TaskData
from . import corpora, embedded_corpus, from_text, rules, schedule
from .data import SAMPLE_TOKENS, Data
from .parts import Named, Part, find_parts, texts_in
from .rules import ModelFacts

Options = PretrainingOptions
Rules = list[Rule[Options]]


def prepare(plan: Plan[Options], mapper: Mapper) -> Data:
    """Opens the model and the records. Text is first made into records, which `mapper` writes."""
    options = plan.options
    with plan.devices.here():
        if not options.input_file and (
            options.do_train or (options.do_eval and not options.eval_file)
        ):
            return _on_embedded_corpus(plan, mapper)
        reads_train = options.do_train or (options.needs_dev and not options.eval_file)
        train_name = options.input_file if reads_train else None
        data = _prepare(plan, train_name, options.eval_file, [], mapper)
    plan.devices.require_shared(file.path for records in data.opened for file in records.files)
    return data


def _on_embedded_corpus(plan: Plan[Options], mapper: Mapper) -> Data:
    first_rules: Rules = [
        partial(rules.recipe, has_text=True),
        partial(embedded_corpus.run_defaults, checkpoint=plan.checkpoint),
    ]
    train, held_out = embedded_corpus.make_records(
        apply_rules(plan.options, first_rules), plan.checkpoint
    )
    train_name = train if plan.options.do_train else None
    data = _prepare(plan, train_name, plan.options.eval_file or held_out, first_rules, mapper)
    return dataclasses.replace(data, is_embedded=True)


def _prepare(
    plan: Plan[Options],
    train_name: Input | None,
    dev_name: Input | None,
    first_rules: Rules,
    mapper: Mapper,
) -> Data:
    options = plan.options
    train, dev = find_parts(options, train_name, dev_name)
    if train_name and options.input_weights:
        options.weights(len(names := list(map(str, corpora.names_in(train_name)))))
        corpora.require_own_files(names, (part.name for part in train))
    holds_out = not dev and len(texts_in(train)) == len(train) and options.holdout_fraction != 0
    first_rules = [*first_rules, partial(rules.recipe, has_text=bool(texts_in(train)))]
    if not dev and not holds_out:
        first_rules.append(rules.without_dev_set)

    titles = _title(train_name), _title(dev_name or "the held-out text")
    if texts_in(train + dev):
        setup = _open_model_for_text(plan, first_rules, train, dev, holds_out)
        # The rate is resolved later, but a mistake should not wait for the records.
        apply_rules(setup.options, [schedule.rate_rule(setup)]).require_falling_rate()
        made = from_text.write(setup, train, dev, holds_out, mapper)
        opened = _open_records(options, (made.train, made.dev), titles)
        data = Data(
            setup, *opened, scales=made.scales, shared=from_text.count_shared(setup, train, dev)
        )
    else:
        named = [[Named(part.name, part.name) for part in parts] for parts in (train, dev)]
        opened = _open_records(options, named, titles)
        data = Data(_open_model_for_records(plan, first_rules, list(filter(None, opened))), *opened)
    return _checked(data, made_first=bool(texts_in(train or dev)))


def _title(name: Input | None) -> str:
    return files.resolved(name) if isinstance(name, InMemory) else str(name)


def _open_records(
    options: Options, named: Sequence[Sequence[Named]], titles: Sequence[str]
) -> tuple[PretrainingRecords | None, PretrainingRecords | None]:
    train, dev = (
        record_opening.open_sources(sources, title) if sources else None
        for sources, title in zip(named, titles, strict=True)
    )
    if train and dev:
        train.require_apart(dev)
    if train and options.input_weights:
        corpora.require_own_files([source for source, _ in named[0]], train.sources)
    return train, dev


def _open_model_for_records(
    plan: Plan[Options], first_rules: Rules, records: Sequence[PretrainingRecords]
) -> Setup[Options]:
    """The records give a new model its vocabulary."""
    model = _model_facts(plan)
    all_rules = first_rules + rules.for_records(model, records)
    if not records and not plan.settings:  # another library's model is exported at its full length
        all_rules.append(
            lambda options: defaults(max_seq_length=model.config.max_position_embeddings)
        )
    vocabulary = next((opened.vocabulary for opened in records if opened.vocabulary), None)
    return _open_model(plan, all_rules, lambda options: vocabulary)


def _open_model_for_text(
    plan: Plan[Options], first_rules: Rules, train: list[Part], dev: list[Part], holds_out: bool
) -> Setup[Options]:
    if "," in (plan.options.output_dir or ""):
        raise UsageError(
            f"Records cannot be written to a folder with a comma. Rename {flag('output_dir')}."
        )
    if plan.options.holdout_fraction and not holds_out:
        raise UsageError(
            f"Only text can be held out, and some sources are records. Give {flag('eval_file')}."
        )
    texts, train_records, dev_records = texts_in(train), from_text.peek(train), from_text.peek(dev)
    all_rules = first_rules + rules.for_text(
        _model_facts(plan), train_records, dev_records, bool(texts)
    )
    if texts and (dev or holds_out):
        all_rules.append(
            partial(rules.keep_best, begun_options=plan.begun.options if plan.begun else None)
        )
    return _open_model(
        plan, all_rules, partial(from_text.vocabulary_for, plan, texts, train_records + dev_records)
    )


def _open_model(plan: Plan[Options], all_rules: Rules, vocabulary: Any) -> Setup[Options]:
    data = TaskData[None, Options]({}, DataFacts(rules=all_rules))
    return plan.open(data, size=plan.options.model_size or "tiny", vocabulary=vocabulary)


def _model_facts(plan: Plan[Options]) -> ModelFacts:
    """These are needed before the model can be opened, since that needs a vocabulary."""
    options, checkpoint, config = plan.options, plan.checkpoint, None
    if options.bert_config_file:
        config = BertConfig.from_json_file(staging.local_file(options.bert_config_file))
    if checkpoint:
        return ModelFacts.of(checkpoint.config(config), checkpoint)
    family = options.architecture or "bert"
    return ModelFacts(config or BertConfig.from_preset(options.model_size or "tiny", family=family))


def _checked(data: Data, made_first: bool) -> Data:
    """Checks the records against the options and the model, and gives the model its objective.

    `made_first` says that the first split's records were made from text by this run.
    """
    options, start = data.setup.options, data.setup.start
    for first in data.opened[:1]:
        rules.lengths_of(options, first)
        rules.require_usable_masks(options, first, are_ours=made_first)
        if made_first or options.dynamic_masking:
            corpora.warn_of_few_predictions(
                options, options.max_seq_length, options.max_predictions_per_seq
            )
    rules.require_one_objective(options, ModelFacts.of(start.config, start.checkpoint), data.opened)
    for records in data.opened:
        records.require_fit(start.config.vocab_size, start.config.max_position_embeddings)
    if not options.next_sentence:
        log.info(f"The objective is {options.objective}, with no next-sentence task.")
    if (options.do_train or options.do_eval) and not made_first and start.vocabulary:
        sample = data.opened[0].sample(SAMPLE_TOKENS // data.opened[0].max_seq_length)
        start.describe("the first records", sample | {"input_ids": sample["text_ids"]})
    return data.with_config(
        dataclasses.replace(start.config, left_to_right=options.objective == "left_to_right")
    )
