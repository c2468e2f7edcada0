"""How a run's options are resolved, as tables of cases. No model is opened."""

import dataclasses

import pytest

from bertkit import flags
from bertkit.__main__ import script
from bertkit.errors import UsageError
from bertkit.options import auto, inheritance, resolve
from bertkit.options.auto import Goal, TrainingFacts
from bertkit.options.choices import Choice, When, apply
from bertkit.options.resolve import DataFacts

DEFAULT = "the default checkpoint"
TINY, SMALL, BASE = 128, 384, 768


def parse(command):
    name, *words = command.split()
    return flags.parse(script(f"run_{name}").Options, words)


@pytest.mark.parametrize(
    "command, is_papers_data, recipe",
    [
        ("classifier --train_file=a.csv", False, "auto"),
        ("classifier --data_dir=mine", False, "auto"),
        ("classifier --train_file=a.csv --learning_rate=2e-5", False, "paper"),
        ("classifier --train_file=a.csv --learning_rate=2e-5 --recipe=auto", False, "auto"),
        ("classifier --task_name=RTE", False, "paper"),
        ("classifier --task_name=RTE --recipe=auto", False, "auto"),
        ("squad", False, "paper"),
        ("squad --train_file=a.json", False, "auto"),
        ("squad --train_file=a.json", True, "paper"),
        ("swag --data_dir=swag", False, "paper"),
        ("ner --data_dir=conll2003", False, "auto"),
        ("ner --data_dir=conll2003", True, "paper"),
        ("ner --data_dir=conll2003 --recipe=auto", True, "auto"),
    ],
)
def test_the_papers_recipe_is_for_its_data_and_for_a_learning_rate(command, is_papers_data, recipe):
    options = resolve.start_model(
        parse(command), DataFacts(Goal.PAIRS, True, is_papers_data), DEFAULT
    )
    assert options.recipe == recipe
    assert options.init_checkpoint == (auto.ROBERTA if recipe == "auto" else DEFAULT)
    assert list(options.chosen) == (["init_checkpoint"] if recipe == "auto" else [])


@pytest.mark.parametrize(
    "words, facts, checkpoint",
    [
        ("", DataFacts(Goal.FEW_SHOT_CLASSES), auto.E5),
        ("", DataFacts(Goal.FEW_SHOT_CLASSES, is_english=False), auto.MULTILINGUAL_MINILM),
        ("--init_checkpoint=", DataFacts(Goal.TAGS, is_english=False), auto.XLM_R),
        ("", DataFacts(), DEFAULT),
        ("--init_checkpoint=mine", DataFacts(Goal.CLASSES), "mine"),
        ("--vocab_file=vocab.txt", DataFacts(Goal.CLASSES), DEFAULT),
        ("--vocab_file=vocab.txt --bert_config_file=config.json", DataFacts(Goal.CLASSES), None),
        ("--resume_from=earlier", DataFacts(Goal.CLASSES), None),
        ("--do_eval", DataFacts(Goal.CLASSES), None),
    ],
)
def test_the_starting_model(words, facts, checkpoint):
    options = resolve.start_model(parse(f"classifier --train_file=a.csv {words}"), facts, DEFAULT)
    assert options.init_checkpoint == checkpoint


def test_only_a_default_length_is_cut_to_the_models_positions():
    assert resolve.start_length(parse("squad"), 512, None).max_seq_length == 384
    cut = resolve.start_length(parse("squad"), 64, None)
    assert cut.max_seq_length == 64 and "64 positions" in cut.reasons["max_seq_length"]
    assert not cut.chosen
    with pytest.raises(UsageError, match="the model has only 64 positions"):
        resolve.start_length(parse("squad --max_seq_length=384"), 64, None)


@pytest.mark.parametrize(
    "words, facts, expected",
    [  # the learning rate, the batch size and the epochs
        ("", TrainingFacts(800, BASE), (3.4e-5, 16, 4)),
        ("", TrainingFacts(800, TINY), (5e-4, 16, 24)),
        ("", TrainingFacts(800, 32), (5e-4, 16, 24)),
        ("", TrainingFacts(10, TINY), (5e-4, 16, 50)),
        ("", TrainingFacts(8000, TINY, "fitted"), (5e-4, 16, 5)),
        ("", TrainingFacts(8000, TINY, "kept"), (5e-4, 16, 3)),
        ("", TrainingFacts(64_000, BASE), (3.4e-5, 32, 3)),
        ("", TrainingFacts(800, BASE, replicas=32), (3.4e-5, 32, 8)),
        ("--learning_rate=1e-5 --train_batch_size=8", TrainingFacts(800, TINY), (1e-5, 8, 12)),
        ("--train_batch_size=32 --num_train_epochs=3", TrainingFacts(800, TINY), (5e-4, 32, 3)),
        ("--frozen_layers=8", TrainingFacts(100, SMALL, "fitted"), (3.8e-4, 16, 8)),
        ("--freeze_encoder", TrainingFacts(800, BASE), (1e-3, 16, 4)),
        ("--recipe=paper", TrainingFacts(800, TINY), (2e-5, 32, 3)),
        ("--resume_from=earlier", TrainingFacts(800, TINY), (2e-5, 32, 3)),
    ],
)
def test_the_schedule(words, facts, expected):
    options = resolve.schedule(parse(f"classifier --recipe=auto {words}"), facts)
    assert (options.learning_rate, options.train_batch_size, options.num_train_epochs) == expected
    is_chosen = "paper" not in words and "resume_from" not in words
    assert options.adam_bias_correction == bool(options.chosen) == is_chosen
    assert not options.chosen.keys() & options.given


@pytest.mark.parametrize(
    "words, width, is_fast, expected",
    [
        ("classifier --recipe=auto", BASE, True, "bfloat16"),
        ("pretraining --do_train --recipe=auto", TINY, True, "bfloat16"),
        ("classifier --recipe=auto", BASE, False, "float32"),
        ("classifier --recipe=auto", 32, True, "float32"),
        ("classifier --recipe=auto --precision=float32", BASE, True, "float32"),
        ("classifier --recipe=paper", BASE, True, "float32"),
    ],
)
def test_the_precision(words, width, is_fast, expected):
    facts = TrainingFacts(800, width, has_fast_bfloat16=is_fast)
    options = resolve.schedule(parse(words), facts)
    assert (options.precision, options.prediction_precision) == (expected, "float32")
    begun_in_float32 = parse(words).but(begun_with={"precision": "float32"})
    assert resolve.schedule(begun_in_float32, facts).precision == "float32"


@pytest.mark.parametrize(
    "words, examples, has_dev, expected",
    [
        ("", 800, True, (200, None, False)),
        ("", 64_000, True, (600, 3, True)),
        ("", 64_000, False, (None, None, False)),
        ("--keep_best=false", 64_000, True, (None, None, False)),
        ("--keep_best", 800, True, (None, None, True)),
        ("--eval_steps=20", 64_000, True, (20, 90, True)),
        ("--eval_steps=2000", 64_000, True, (2000, 3, True)),
    ],
)
def test_only_a_long_run_stops_early(words, examples, has_dev, expected):
    facts = TrainingFacts(examples, BASE, has_dev=has_dev)
    options = resolve.schedule(parse(f"classifier --recipe=auto {words}"), facts)
    assert (options.eval_steps, options.patience, options.keep_best) == expected


def test_a_tasks_rule_precedes_the_general_one_even_if_it_gives_the_default():
    def rule(options, facts):
        return {"learning_rate": Choice(2e-5, "for this task")}

    options = resolve.schedule(parse("classifier --recipe=auto"), TrainingFacts(800, TINY), [rule])
    assert (options.learning_rate, options.chosen["learning_rate"]) == (2e-5, "for this task")


@pytest.mark.parametrize(
    "width, family, is_new, rate",
    [
        (TINY, "bert", True, 1e-3),
        (BASE, "bert", True, 1.7e-4),
        (BASE, "bert", False, 5e-5),
        (256, "modernbert", True, 2.5e-3),
    ],
)
def test_the_learning_rate_of_pretraining(width, family, is_new, rate):
    assert auto.pretraining_schedule(width, family, is_new)["learning_rate"].value == rate


@pytest.mark.parametrize(
    "when, words, seed, is_stored",
    [
        (When.AUTO, "--recipe=auto", 1, True),
        (When.AUTO, "--recipe=auto --do_eval", 12345, False),
        (When.AUTO, "--recipe=paper", 12345, False),
        (When.ANY_RECIPE, "--recipe=paper", 1, True),
        (When.ANY_RECIPE, "--seed=12345", 12345, False),
        (When.DEFAULT, "", 1, False),
        (When.DEFAULT, "--seed=2", 2, False),
        (When.ALWAYS, "--seed=2", 1, False),
    ],
)
def test_when_a_choice_applies(when, words, seed, is_stored):
    given = parse(f"swag {words}")
    options = apply(given, {"seed": Choice(1, "for a reason", when)})
    assert (options.seed, "seed" in options.chosen) == (seed, is_stored)
    assert given == parse(f"swag {words}")
    with pytest.raises(dataclasses.FrozenInstanceError):
        options.seed = 3


STORED = parse(
    "classifier --train_file=old.tsv --encoding=cp1252 --learning_rate=1e-4 --patience=2 "
    "--calibrate --init_checkpoint=old --eval_batch_size=4 --precision=float16"
).values()


@pytest.mark.parametrize(
    "words, inherited",
    [
        ("", "train_file encoding learning_rate patience keep_best calibrate precision"),
        ("--train_file=new.csv", "learning_rate patience keep_best calibrate precision"),
        ("--task_name=RTE --tpu=local", "learning_rate patience keep_best calibrate"),
        ("--do_train", "train_file encoding learning_rate precision"),
        ("--keep_best=false --learning_rate=1", "train_file encoding calibrate precision"),
    ],
)
def test_what_a_resumed_run_inherits(words, inherited):
    given = parse(f"classifier --resume_from=old {words}")
    options = inheritance.from_resumed_run(given, STORED)
    changed = {
        name: value for name, value in options.values().items() if value != getattr(given, name)
    }
    assert changed == {name: STORED[name] for name in inherited.split()}


def test_a_rerun_keeps_what_was_chosen_unless_it_is_now_given():
    stored = STORED | {"recipe": "auto", "num_train_epochs": 7.0, "keep_head": "same_labels"}
    chosen = {"learning_rate": "then", "num_train_epochs": "then"}
    options = inheritance.from_begun_run(parse("classifier --num_train_epochs=1"), stored, chosen)
    options = resolve.schedule(options, TrainingFacts(800, BASE))
    assert (options.learning_rate, options.num_train_epochs) == (1e-4, 1)
    assert (options.recipe, options.keep_head, options.train_file) == ("auto", "same_labels", None)


def test_a_rerun_does_not_choose_what_its_run_left_alone():
    stored = parse("classifier --recipe=auto --train_batch_size=16").values()
    options = inheritance.from_begun_run(parse("classifier"), stored, {})
    choices = {"long_texts": Choice("windows", "now"), "train_batch_size": Choice(16, "now")}
    assert apply(options, choices).values(choices) == {"long_texts": "head", "train_batch_size": 16}


@pytest.mark.parametrize(
    "stored, words, message",
    [
        ("classifier --frozen_layers=1", "--freeze_encoder", "does not work with"),
        (
            "pretraining --mask_rate=0.6 --keep_rate=0.2 --random_rate=0.2",
            "--mask_rate=0.7 --keep_rate=0.2",
            "add up to 1.1",
        ),
        ("classifier --learning_rate=1e-5", "--final_learning_rate=1.5e-5", "above the peak"),
    ],
)
def test_inherited_options_are_checked_with_the_given_ones(stored, words, message):
    given = parse(f"{stored.split()[0]} --resume_from=old {words}")
    with pytest.raises(UsageError, match=message):
        inheritance.from_resumed_run(given, parse(stored).values()).require_trainable(replicas=1)


def test_a_final_rate_is_compared_with_the_rate_that_is_chosen():
    given = parse("classifier --recipe=auto --final_learning_rate=5e-5")
    given.require_trainable(replicas=1)
    resolve.schedule(given, TrainingFacts(800, TINY)).require_falling_rate()
    with pytest.raises(UsageError, match="above the peak .* of 3.4e-05"):
        resolve.schedule(given, TrainingFacts(800, BASE)).require_falling_rate()


def test_declining_calibration_is_inherited():
    stored = parse("classifier --calibrate=false").values()
    assert (
        inheritance.from_resumed_run(parse("classifier --resume_from=a"), stored).calibrate is False
    )


@pytest.mark.parametrize(
    "command",
    [
        "classifier --keep_head=same_labels",
        "classifier --holdout_method=random",
        "embedding --holdout_method=by_passage",
        "pretraining --holdout_method=any",
    ],
)
def test_an_earlier_releases_default_is_no_flag(command):
    with pytest.raises(UsageError, match="must be one of|Unknown command line flag"):
        parse(command)


@pytest.mark.parametrize(
    "name, option, ending",
    [
        ("classifier", "learning_rate", "chosen by --recipe=auto, or 2e-05 with --recipe=paper."),
        ("ner", "train_batch_size", "chosen by --recipe=auto, or 16 with --recipe=paper."),
        ("pretraining", "train_batch_size", "Default: 32."),
        ("squad", "max_seq_length", "Default: 384."),
        ("squad", "overwrite", "Default: false."),
    ],
)
def test_help_gives_the_default_that_a_run_really_gets(name, option, ending):
    assert script(f"run_{name}").Options.help(option).endswith(ending)
