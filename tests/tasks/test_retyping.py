"""Copies of training rows without accents, in another case, or with their tone marks moved."""

import unicodedata

import numpy as np
import pytest
from helpers import FAMILIES, PRETRAINED, TOPICS

import bertkit
from bertkit.data import Tokenizer, Vocabulary
from bertkit.tasks.common import retyping

VIETNAMESE = ["Hòa bình ở Đà Nẵng.", "Thuỷ rất khỏe.", "Sông Hồng chảy qua Hà Nội."] * 8
ENGLISH = [text for text, _ in TOPICS]


def ways(texts, source=FAMILIES / "roberta", classes=None):
    tokenizer = Tokenizer(Vocabulary.find(source))
    return {way.name for _, way in retyping.copies(texts, tokenizer, classes)}


@pytest.mark.parametrize(
    "text, bare",
    [
        ("Đà Nẵng đẹp", "Da Nang dep"),
        (unicodedata.normalize("NFD", "người"), "nguoi"),
        ("Łódź, café", "Lodz, cafe"),
        *[(text, text) for text in ["हिंदी", "がぎ", "한국어", "йод"]],
    ],
)
def test_only_accents_that_people_leave_out_are_removed(text, bare):
    assert retyping.without_accents(text) == bare


@pytest.mark.parametrize(
    "one, other",
    [
        ("hòa hợp", "hoà hợp"),
        ("THỦY", "THUỶ"),
        ("khỏe, họa", "khoẻ, hoạ"),
        *[(text, text) for text in ["quỷ", "hoạt", "ngoại", "Samóa"]],
    ],
)
def test_a_tone_mark_moves_both_ways(one, other):
    assert (retyping.with_tones_moved(one), retyping.with_tones_moved(other)) == (other, one)


def test_copies_are_made_only_where_they_teach_something():
    assert ways(VIETNAMESE) == {way.name for way in retyping.WAYS}
    assert ways(ENGLISH) == {"in capitals", "in lower case"}
    assert ways(ENGLISH, PRETRAINED) == set()  # which is uncased


def test_capitals_that_show_the_class_are_not_copied():
    texts = [*map(str.upper, ENGLISH), *map(str.lower, ENGLISH)]
    assert ways(texts, classes=np.repeat([0, 1], len(ENGLISH))) == set()


@pytest.mark.slow
@pytest.mark.saved_models(False)
def test_a_classifier_and_a_tagger_learn_text_in_capitals():
    how = {"init_checkpoint": FAMILIES / "roberta", "recipe": "auto", "learning_rate": 3e-3}
    how |= {"num_train_epochs": 30, "do_eval": False}
    words = {"river": "a", "bread": "b", "honey": "c", "ferry": "d"}
    rows = [{"text": word, "label": label} for word, label in words.items()] * 8
    model = bertkit.train("classifier", rows, **how).model
    assert [answer.label for answer in model([*map(str.upper, words)])] == [*words.values()]

    tags = ["O", "B-LOC", "O", "B-PER"]
    sentences = [{"tokens": ["the", "river", "and", "Ann"], "ner_tags": tags}] * 32
    tagger = bertkit.train("ner", sentences, **how).model
    assert tagger.tag(["THE", "RIVER", "AND", "ANN"]) == tags
