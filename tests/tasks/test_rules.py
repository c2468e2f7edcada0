"""The rules of the classifier, the tagger and pre-training, as tables of cases. Nothing trains."""

import functools
from typing import NamedTuple

import pytest

from bertkit import flags
from bertkit.__main__ import script
from bertkit.errors import UsageError
from bertkit.modeling import BertConfig
from bertkit.options import resolve
from bertkit.options.auto import Goal, TrainingFacts
from bertkit.options.choices import apply, apply_rules
from bertkit.tasks.classifier import rules as classifier
from bertkit.tasks.classifier.rules import LengthFacts, RowFacts
from bertkit.tasks.ner import rehearsal
from bertkit.tasks.ner import rules as ner
from bertkit.tasks.pretraining import rules as pretraining
from bertkit.tasks.pretraining import schedule
from bertkit.tasks.pretraining.rules import ModelFacts

FEW, MANY = RowFacts(100, 2, [50, 50]), RowFacts(6000, 2, [3000, 3000])


def parse(command):
    name, *words = command.split()
    return flags.parse(script(f"run_{name}").Options, words)


@pytest.mark.parametrize(
    "facts, goal, are_few",
    [
        (FEW, Goal.FEW_SHOT_CLASSES, True),
        (RowFacts(1000, 2), Goal.FEW_SHOT_CLASSES, False),
        (RowFacts(1500, 77), Goal.FEW_SHOT_CLASSES, True),
        (MANY, Goal.CLASSES, False),
        (FEW._replace(has_pairs=True), Goal.PAIRS, True),
    ],
)
def test_what_a_classifier_starts_from(facts, goal, are_few):
    assert (classifier.goal(facts), facts.are_few) == (goal, are_few)


@pytest.mark.parametrize(
    "words, facts, begun, expected",
    [
        ("", FEW, None, True),
        ("", MANY, None, False),
        ("--keep_best", FEW, None, False),
        ("--eval_steps=5", FEW, None, False),
        ("--holdout_method=stratified", FEW, None, False),
        ("--time_column=at", FEW, None, False),
        ("--teacher=large", FEW, None, False),
        ("--eval_steps=5", FEW, {"holdout_method": None}, True),
        ("--teacher=large", FEW, {"holdout_method": None}, True),
        ("", FEW, {"holdout_method": "random"}, False),
        ("--keep_best", FEW, {"holdout_method": None}, False),  # it began with a dev file
    ],
)
def test_few_rows_are_cross_validated_unless_something_needs_a_dev_set(
    words, facts, begun, expected
):
    assert classifier.trains_on_all_rows(parse(f"classifier {words}"), facts, begun) == expected


@pytest.mark.parametrize(
    "words, unseen, expected",
    [("", None, True), ("", 49, True), ("", 50, False), ("--teacher=large", 10, False)],
)
def test_a_small_dev_set_gets_folds_too(words, unseen, expected):
    assert classifier.needs_folds(parse(f"classifier {words}"), FEW, unseen) == expected


@pytest.mark.parametrize(
    "words, facts, expected",
    [
        ("", LengthFacts(512, 40, 0), (128, "head")),
        ("", LengthFacts(512, 129, 0), (160, "head")),
        ("", LengthFacts(256, 900, 0.1), (256, "head")),
        ("", LengthFacts(512, 2000, 0.6), (512, "windows")),
        ("--max_seq_length=128", LengthFacts(128, 300, 0.3), (128, "windows")),
        ("--long_texts=head", LengthFacts(512, 2000, 0.6), (512, "head")),
    ],
)
def test_a_classifiers_length(words, facts, expected):
    options = parse(f"classifier --recipe=auto {words}")
    options = apply(options, classifier.length(options, facts))
    assert (options.max_seq_length, options.long_texts) == expected


@pytest.mark.parametrize(
    "words, limit", [("", 512), ("--max_seq_length=64", 64), ("--max_seq_length=1024", 1024)]
)
def test_cut_text_is_measured_at_the_longest_length_that_may_be_used(words, limit):
    assert classifier.length_limit(parse(f"classifier {words}"), positions=8192) == limit


@pytest.mark.parametrize(
    "words, facts, depth, fits_head, lacks_labels, expected",
    [
        ("", FEW, 12, True, False, 8),
        ("", FEW, 6, True, False, 4),
        ("", FEW, 4, True, False, None),
        ("", FEW, 12, False, False, None),
        ("", MANY, 12, True, False, None),
        ("", MANY, 12, False, True, 8),
        ("--frozen_layers=0", FEW, 12, True, False, 0),
        ("--add_tokens=words.txt", FEW, 12, True, False, None),
        ("--teacher=large", FEW, 12, True, False, None),
    ],
)
def test_the_layers_that_are_frozen(words, facts, depth, fits_head, lacks_labels, expected):
    options = parse(f"classifier --recipe=auto {words}")
    choices = classifier.frozen_layers(
        options, facts, depth, fits_head=fits_head, lacks_labels=lacks_labels
    )
    assert apply(options, choices).frozen_layers == expected


@pytest.mark.parametrize(
    "facts, is_balanced",
    [
        (RowFacts(90, 2, [60, 30]), True),
        (RowFacts(90, 2, [59, 31]), False),
        (RowFacts(9000, 2, [8000, 1000]), False),
        (RowFacts(90, 2, [60, 30], has_pairs=True), False),
        (RowFacts(90), False),
    ],
)
def test_few_imbalanced_rows_are_weighted(facts, is_balanced):
    assert bool(classifier.class_weights(facts)) == is_balanced


@pytest.mark.parametrize(
    "words, expected", [("", 0.3), ("--threshold=0.6", 0.6), ("--tune_thresholds", None)]
)
def test_the_multi_label_threshold(words, expected):
    options = apply_rules(parse(f"classifier --recipe=auto {words}"), [classifier.threshold])
    assert options.threshold == expected


@pytest.mark.parametrize("words, rate", [("", 1.25e-4), ("--freeze_encoder", 1e-3)])
def test_a_tagger_that_keeps_absent_types_trains_more_gently(words, rate):
    options, facts = parse(f"ner --recipe=auto {words}"), TrainingFacts(100, 128, "kept")
    assert resolve.schedule(options, facts, [rehearsal.lower_rate]).learning_rate == rate


class Records(NamedTuple):
    has_masks: bool = True
    objective: str = "masked_lm"
    next_sentence: bool = True
    max_seq_length: int = 256
    max_predictions_per_seq: int = 40
    name: str = "a.tfrecord"


NEW = ModelFacts(BertConfig())
NAMES = ["max_seq_length", "max_predictions_per_seq", "dynamic_masking", "next_sentence"]


@pytest.mark.parametrize(
    "words, model, records, expected",
    [
        ("", NEW, Records(), (256, 40, None, True)),
        ("", NEW, Records(has_masks=False), (256, 38, True, True)),
        ("--dynamic_masking --masked_lm_prob=0.3", NEW, Records(), (256, 77, True, True)),
        ("", NEW, Records(next_sentence=False), (256, 40, None, False)),
        ("", NEW._replace(trained_next_sentence=False), Records(), (256, 40, None, False)),
        ("", NEW, Records(objective="left_to_right"), (256, 40, None, False)),
        ("--max_seq_length=128", NEW, Records(), "was made with 256"),
        ("--masked_lm_prob=0.3", NEW, Records(), "has its masks already"),
        ("--dynamic_masking=false", NEW, Records(has_masks=False), "has no masks"),
    ],
)
def test_records_decide_what_is_left_out(words, model, records, expected):
    options, rules = parse(f"pretraining {words}"), pretraining.for_records(model, [records])
    if isinstance(expected, str):
        with pytest.raises(UsageError, match=expected):
            apply_rules(options, rules)
    else:
        assert tuple(apply_rules(options, rules).values(NAMES).values()) == expected


@pytest.mark.parametrize(
    "words, model, beside, expected",
    [
        ("", NEW, [], (128, 19, True, True)),
        ("--dynamic_masking=false", NEW, [], (128, 20, False, True)),
        ("--final_masked_lm_prob=0.5", NEW, [], (128, 64, True, True)),
        ("--objective=left_to_right", NEW, [], (128, 127, None, False)),
        ("", ModelFacts(BertConfig(max_position_embeddings=64)), [], (64, 10, True, True)),
        (
            "",
            NEW._replace(checkpoint="a", lacks_next_sentence_head=True),
            [],
            (128, 19, True, False),
        ),
        ("", NEW, [Records()], (256, 40, None, True)),
    ],
)
def test_text_is_made_to_suit_the_model_and_any_records(words, model, beside, expected):
    options = parse(f"pretraining --recipe=auto --num_train_steps=500 {words}")
    options = apply_rules(options, pretraining.for_text(model, beside, [], trains_on_text=True))
    assert tuple(options.values(NAMES).values()) == expected
    assert options.num_warmup_steps == 50


@pytest.mark.parametrize(
    "words, has_text, recipe",
    [
        ("", True, "auto"),
        ("", False, "paper"),
        ("--learning_rate=1e-4", True, "paper"),
        ("--recipe=auto", False, "auto"),
    ],
)
def test_text_gets_the_auto_recipe_and_records_keep_googles(words, has_text, recipe):
    assert pretraining.recipe(parse(f"pretraining {words}"), has_text)["recipe"].value == recipe


@pytest.mark.parametrize(
    "words, begun, is_large_and_remote, expected",
    [
        ("", None, False, None),
        ("", None, True, "streams"),
        ("--record_order=blocks", None, True, None),
        ("", {"seed": 1}, True, None),
        ("", {"record_order": "streams"}, False, "streams"),
        ("--resume_from=earlier", None, True, None),
    ],
)
def test_the_order_of_records(words, begun, is_large_and_remote, expected):
    choices = pretraining.record_order(parse(f"pretraining {words}"), begun, is_large_and_remote)
    assert choices["record_order"].value == expected


@pytest.mark.parametrize(
    "words, done, expected", [("", 0, (900, 90)), ("--resume_from=a", 50, (950, 10_000))]
)
def test_measured_steps_apply_to_any_recipe(words, done, expected):
    options = parse(f"pretraining --recipe=paper --train_minutes=3 {words}")
    options = apply(options, schedule.measured_steps(options, 900, 0.2, done))
    assert (options.num_train_steps, options.num_warmup_steps) == expected


@pytest.mark.parametrize(
    "words, facts, expected",
    [  # the frozen layers, the learning rate and the epochs
        ("", TrainingFacts(200, 768), (6, 2.4e-4, 12)),
        ("", TrainingFacts(100, 768), (6, 2.4e-4, 24)),
        ("", TrainingFacts(399, 1024, depth=24), (12, 1.5e-4, 8)),
        ("--num_train_epochs=2", TrainingFacts(200, 768), (6, 2.4e-4, 2)),
        ("", TrainingFacts(400, 768), (None, 3.4e-5, 8)),
        ("", TrainingFacts(200, 384), (None, 9.6e-5, 32)),
        ("", TrainingFacts(200, 768, "kept"), (None, 3.4e-5, 8)),
        ("--frozen_layers=0", TrainingFacts(200, 768), (0, 3.4e-5, 16)),
        ("--learning_rate=1e-5", TrainingFacts(200, 768), (None, 1e-5, 16)),
        ("--teacher=large", TrainingFacts(200, 768), (None, 3.4e-5, 16)),
        ("--feature_layers=-1", TrainingFacts(200, 768), (None, 1e-3, 16)),
    ],
)
def test_a_tagger_of_few_rows_trains_its_upper_half(words, facts, expected):
    words = f"--recipe=auto --train_file=a.conll --init_checkpoint=a {words}".split()
    rule = functools.partial(ner.few_rows, sentences=facts.examples)
    options = resolve.schedule(flags.parse(script("run_ner").Options, words), facts, [rule])
    assert (options.frozen_layers, options.learning_rate, options.num_train_epochs) == expected
