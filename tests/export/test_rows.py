"""A predictor takes the rows that training takes, and names the column that they lack."""

import json

import numpy as np
import pandas
import pytest

from bertkit.errors import UsageError
from bertkit.runtime import lines
from bertkit.runtime.embedding import SentenceEmbedder
from bertkit.runtime.predictor import Predictor, Served

RANKS = {
    "text": {"text": 1},
    "pair": {"text": 1, "text_pair": 1},
    "squad": {"question": 1, "context": 1},
    "swag": {"context": 1, "endings": 2},
}
ENDINGS = {f"ending{n}": ending for n, ending in enumerate("abcd")}
PAIR, JOINED = {"pairs": True}, {"text_columns": ["title", "body"], "text_column": "title,body"}


def echo(kind, about):
    """A predictor whose result is the inputs that its model was given."""

    def call(**given):
        return [{"given": [*row]} for row in zip(*given.values(), strict=True)]

    about = about if kind in ("text", "pair") else {"takes": [*RANKS[kind]]}
    return Predictor(about, {"serving_default": Served(RANKS[kind], call)}, 2, None)


@pytest.mark.parametrize(
    "kind, about, row, expected",
    [
        ("text", {}, {"text": "a", "label": "x"}, ["a"]),
        ("text", {}, {"Review": "a", "label": 1}, ["a"]),
        ("text", {}, {"text": "a", "question": "b", "passage": "c"}, ["a"]),
        ("text", {"text_column": "summary"}, {"text": "b", "summary": "a"}, ["a"]),
        ("text", {"text_column": "summary"}, {"text": "a"}, ["a"]),
        ("text", JOINED, {"body": "b", "title": "a"}, ["a b"]),
        ("text", JOINED, {"body": "b", "title": None}, ["b"]),
        ("text", {}, {"tokens": ["Ann", "left"], "ner_tags": ["B-PER", "O"]}, ["Ann left"]),
        ("text", {}, {"data": {"text": "a"}, "annotations": []}, ["a"]),
        ("pair", PAIR, {"hypothesis": "b", "premise": "a", "label": 0}, ["a", "b"]),
        (
            "pair",
            PAIR | {"text_column": "x", "text_pair_column": "y,z"},
            {"x": "a", "y": "b", "z": "c"},
            ["a", "b c"],
        ),
        ("squad", {}, {"context": "b", "question": "a", "answers": {"text": []}}, ["a", "b"]),
        ("swag", {}, {"context": "s", "endings": ["a", "b"]}, ["s", ["a", "b"]]),
        ("swag", {}, {"sent1": "s", "sent2": "t", **ENDINGS}, ["s", ["t a", "t b", "t c", "t d"]]),
    ],
)
def test_rows_give_their_inputs(kind, about, row, expected):
    model, result = echo(kind, about), {"given": expected}
    for rows in ([row] * 3, iter([row] * 3), pandas.DataFrame([row] * 3))[: 3 - ("data" in row)]:
        assert model(rows) == [result] * 3
    assert model(row) == result
    parsed = lines.parse(json.dumps(row), model, model.inputs, "line 1", json.loads)
    assert [*parsed.values()] == expected


@pytest.mark.parametrize(
    "kind, about, row, missing",
    [
        ("text", {}, {"remark": "a"}, "text"),
        ("text", {"text_column": "summary"}, {"remark": "a"}, "summary"),
        ("text", JOINED, {"title": "a"}, "body"),
        ("pair", PAIR, {"text": "a"}, "text_pair"),
        ("pair", PAIR, {"premise": "a"}, "hypothesis"),
        ("pair", PAIR, {"sentence2": "a"}, "sentence1"),
        ("pair", PAIR | {"text_column": "x", "text_pair_column": "y"}, {"x": "a"}, "y"),
        ("squad", {}, {"question": "a"}, "context"),
        ("swag", {}, {"sent1": "s", "sent2": "t", "ending0": "a"}, "ending1"),
    ],
)
def test_the_missing_column_is_named(kind, about, row, missing):
    model = echo(kind, about)
    for rows in ([row], pandas.DataFrame([row])):
        with pytest.raises(UsageError, match=f"no column '{missing}'"):
            model(rows)
    with pytest.raises(UsageError, match=f"line 1: it has no column '{missing}'"):
        lines.parse(json.dumps(row), model, model.inputs, "line 1", json.loads)


def test_a_bad_row_is_named():
    model = echo("text", {})
    with pytest.raises(UsageError, match="review, row 1: It is missing"):
        model([{"review": "a"}, {"label": "x"}])
    with pytest.raises(UsageError, match="row 1: It must be a dict"):
        model([{"text": "a"}, "b"])
    with pytest.raises(UsageError, match="could each be the text"):
        model([{"review": "a", "comment": "b"}])
    with pytest.raises(UsageError, match="'body' is missing"):
        echo("text", JOINED)(title="a")


def test_an_embedder_gives_both_texts_of_a_row_with_their_prompts():
    prompts = {"query": "q" * 100, "document": "d" * 200}

    def lengths(text, prompt_name=()):
        before = [prompts[name] for name in prompt_name] or [""] * len(text)
        pairs = zip(before, text, strict=True)
        return [{"sentence_embedding": np.array([len(a + b)], np.float32)} for a, b in pairs]

    served = {
        "encode": Served({"text": 1}, lengths),
        "prompted": Served({"text": 1, "prompt_name": 1}, lengths),
    }
    model = SentenceEmbedder({"prompts": prompts}, served, 2, None)

    def vectors(*rows):
        return [(pair.first.tolist(), pair.second.tolist()) for pair in model([*rows])]

    assert vectors({"query": "a", "passage": "bb"}) == [([101], [202])]
    assert vectors({"query": "a", "pos": ["b", "cc"]}, {"query": "aa", "pos": ["ddd"]}) == [
        ([101], [[201], [202]]),
        ([102], [[203]]),
    ]
    titled = {"query": "a", "positive_passages": [{"title": "b", "text": "c"}]}
    assert vectors(titled) == [([101], [[203]])]
    assert vectors({"sentence1": "a", "sentence2": "bb", "score": 1}) == [([1], [2])]
    assert model([{"text": "abc"}])[0].vector.tolist() == [3]
    with pytest.raises(UsageError, match="no column 'passage'"):
        model([{"query": "a"}])
