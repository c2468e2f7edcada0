"""Entities in raw text. The SavedModel's ops and the runtime are given the same toy taggers."""

import json
import random
import re
from types import SimpleNamespace

import numpy as np
import pytest
import tensorflow as tf
from helpers import CASES, FAMILIES, PRETRAINED, released

import bertkit
from bertkit.data import Tokenizer, Vocabulary
from bertkit.data.features import entities, entity_spans
from bertkit.data.features.entity_words import Rules
from bertkit.data.features.tagging import Rows, decode
from bertkit.data.readers.span_exports import Span, Spanned, Text
from bertkit.data.tokenization.tokenizer import as_tensor
from bertkit.interface import HeadInfo
from bertkit.runtime import tagging, tokenizer, vocabulary, word_parts
from bertkit.tasks.ner import reading
from bertkit.tasks.ner.task import Ner

LABELS = ["O", "B-PER", "I-PER", "B-LOC", "I-LOC", "B-ORG", "I-ORG", "E-LOC", "S-ORG"]
LENGTH = 16


def unmarked(marked):
    """'Ask [Ann|PER]' → ('Ask Ann', [(4, 7, 'PER')])"""
    text, spans = "", []
    for before, name, kind in re.findall(r"([^[]*)(?:\[([^|]*)\|(\w+)])?", marked):
        text += before + name
        if kind:
            spans.append((len(text) - len(name), len(text), kind))
    return text, spans


def find_with_tags(text, tags):
    """The entities, if the text's parts have these tags. Both descriptions must agree."""
    texts, tags = as_tensor([text]), tags.split()
    parts = entity_spans.entity_words.split_parts(texts, Rules())
    assert len(parts.word) == len(tags)
    ids = tf.constant([*map(LABELS.index, tags)])
    columns, _ = entities.in_texts(texts, parts, ids, tf.ones(len(tags)), LABELS)
    found = [name.decode() for name in columns["text"].numpy()]
    _, runtime_parts = word_parts.splitter(Rules())(text)
    assert found == [e.text for e in tagging._entities(text, runtime_parts, tags, np.ones(99))]
    return found


@pytest.mark.parametrize(
    ("text", "tags", "expected"),
    [
        ("sales/Maria Garcia", "O O B-PER I-PER", ["Maria Garcia"]),
        ("cc+Peter file_Clara", "O O B-PER O O B-PER", ["Peter", "Clara"]),
        ("ex-Google l'Italie", "O O B-ORG O O B-LOC", ["Google", "Italie"]),
        ("Jo Smith/Mary Lee", "B-PER I-PER O B-PER I-PER", ["Jo Smith", "Mary Lee"]),
        ("Oslo/Bergen", "I-LOC O I-LOC", ["Oslo", "Bergen"]),
        ("Jo Smith.He", "B-PER I-PER O O", ["Jo Smith"]),
        ("Lisbon.then Oslo--no", "B-LOC O O B-LOC O O", ["Lisbon", "Oslo"]),
        ("Mr.Smith U.S.He", "O B-PER B-LOC O", ["Smith", "U.S."]),
        ("http://a.b/c,Berlin", "O O O O O O O O B-LOC", ["Berlin"]),
        ("Paris-London", "B-LOC O B-LOC", ["Paris", "London"]),
        ("AC/DC St.Louis", "B-ORG I-ORG I-ORG B-LOC I-LOC", ["AC/DC", "St.Louis"]),
        ("Farr-Jones O'Neil", "B-PER O B-PER B-PER O B-PER", ["Farr-Jones", "O'Neil"]),
        ("Stoke-on-Trent", "B-LOC O O O I-LOC", ["Stoke-on-Trent"]),
        ("2. Ann", "O B-PER B-PER", ["Ann"]),
        ("Ann\r\nLee\r\n \r\nBo\u2029Al", "B-PER I-PER I-PER I-PER", ["Ann\r\nLee", "Bo", "Al"]),
        ("Ann\n\u200b\nBo", "B-PER I-PER", ["Ann", "Bo"]),
        ("\ufeffAnn\u200e \u200b 1\ufe0f\u20e3Rome\u2060", "B-PER O B-LOC", ["Ann", "Rome"]),
        ("Dub\u00adlin\u200e/\u200eCork", "B-LOC O B-LOC", ["Dub\u00adlin", "Cork"]),
    ],
)
def test_an_entity_starts_and_ends_at_any_part_of_a_word(text, tags, expected):
    assert find_with_tags(text, tags) == expected


def random_texts(count):
    marks = [*"  \n\r\t.,'’-_/@#&+:\u200b\u200e\u00ad\ufe0f\u20e3\u0301\u2029\x85\x01❤東ﬁİ", "\n\n"]
    words = ["'s", "U.S.", "Mr.", "3.14", "http://a.b/c", "the", "Ferry", "bees", "Việt", " a "]
    rng = random.Random(0)
    return [
        "".join(rng.choice(rng.choice([marks, words])) for _ in range(rng.randrange(30)))
        for _ in range(count)
    ]


def toy_tagger(source, settings, folder):
    """The task and the runtime's signature. A tag depends on its token and on its position."""
    source.for_words().write(str(folder / "vocab.txt"))
    rng = np.random.default_rng(0)
    by_id, by_position = (rng.normal(size=(n, len(LABELS))) for n in (len(source), LENGTH))
    by_id[:, 0] += 1.5

    def logits(ids):
        return (by_id[np.asarray(ids)] + by_position[: np.shape(ids)[-1]]).astype(np.float32)

    def run(features):
        return {"logits": logits(features["input_ids"])}

    settings = settings | {"max_seq_length": LENGTH}
    task = Ner(Tokenizer(Vocabulary.find(folder)), settings, head_info=HeadInfo(LABELS))
    read = vocabulary.read(folder)
    export = SimpleNamespace(
        about=settings | {"head": {"labels": LABELS}},
        vocabulary=read,
        tokenize=tokenizer.Tokenizer(read),
        length=LENGTH,
        frame=lambda ids: [read.special["cls"], *ids, read.special["sep"]],
        run=lambda rows, _: ({"logits": logits(ids)} for ids in rows),
    )
    return task, run, tagging.served(export)["serving_default"][1]


@pytest.mark.parametrize(
    ("source", "settings"),
    [
        (PRETRAINED, {}),
        (FAMILIES / "roberta", {"word_rules": {"prefixes": "@#"}}),
        (FAMILIES / "xlm-roberta", {"word_rules": {"joiners": "-"}, "splits_paragraphs": True}),
    ],
)
def test_the_ops_the_runtime_and_scoring_agree_on_random_text(source, settings, tmp_path):
    task, run, in_runtime = toy_tagger(Vocabulary.find(source), settings, tmp_path)
    texts, forward = random_texts(600), SimpleNamespace(in_chunks=lambda _: run)
    columns = {n: v.numpy() for n, v in task.find_entities(forward, as_tensor(texts)).items()}
    assert columns["count"].sum() > 1000
    spanned = Spanned("texts", [Text(text, [], 1) for text in texts], is_labelled=False)
    scored = task.predict(entity_spans.tagged(spanned, task.rules, by_parts=True), run)
    lines = map(json.loads, scored.files("test")["predictions.jsonl"])
    for index, (text, row, line) in enumerate(zip(texts, in_runtime(texts), lines, strict=True)):
        ours = {name: columns[name][index, : row["count"]] for name in columns if name != "count"}
        assert columns["count"][index] == row["count"], ascii(text)
        assert (ours["start"].tolist(), ours["end"].tolist()) == (row["start"], row["end"])
        assert [kind.decode() for kind in ours["type"]] == row["type"]
        assert ours["score"] == pytest.approx(row["score"], abs=1e-5)
        assert [span["text"] for span in line["spans"]] == row["text"]
        assert not re.search("(?m)\\A[\u200b\u200e\ufe0f]|\n\n", "|".join(row["text"]))
    assert task.find_entities(forward, as_tensor(["", "\u200b"]))["count"].numpy().tolist() == [
        0,
        0,
    ]


def spanned(*marked):
    rows = map(unmarked, marked)
    return Spanned("a", [Text(text, [Span(*s) for s in spans], 1) for text, spans in rows], True)


def test_spans_are_trained_on_the_parts_that_are_served():
    data = spanned("Ask sales/[Maria Garcia|PER] of [AC/DC|ORG]", "")
    by_parts = entity_spans.tagged(data, Rules(), by_parts=True)
    assert by_parts.all("words") == ["Ask", "sales", "/", "Maria", "Garcia", "of", "AC", "/", "DC"]
    assert by_parts.all("tags") == ["O", "O", "O", "B-PER", "I-PER", "O", "B-ORG", "I-ORG", "I-ORG"]
    assert entity_spans.spans_of(by_parts).texts[0] == data.texts[0]


def test_a_model_reads_across_paragraphs_only_if_it_was_trained_so(caplog):
    def splits_paragraphs(text):
        train = entity_spans.tagged(spanned(text), Rules(), by_parts=True)
        return word_parts.splits_paragraphs(reading.settings_for(train, Rules()))

    assert splits_paragraphs("Name:\n[Ann|PER]\n\n") and not splits_paragraphs("Name:\n\n[Ann|PER]")
    assert not splits_paragraphs("[Ann\n\nLee|PER]")
    assert "1 of 1 spans cross a blank line" in caplog.text


@pytest.mark.real
def test_a_released_tagger_on_text_as_people_type_it():
    files = sorted((CASES / "entities").glob("*.jsonl"))
    rows = [json.loads(line) for path in files for line in path.read_text("utf-8").splitlines()]
    cases = [(row["text"], [*map(tuple, row["spans"])]) for row in rows]
    cases += map(
        unmarked,
        [
            "Contact sales/[Maria Garcia|PER] for details.",
            "[John Smith|PER]/[Mary Jones|PER] wrote it.",
            "I met [John Smith|PER].He was late.",
            "We loved [Lisbon|LOC].then we went home.",
            "She is an ex-[Google|ORG] engineer.",
            "The [Paris|LOC]-[London|LOC] train and the [Google|ORG]-[Microsoft|ORG] deal.",
            "They hired [Jean-Pierre O'Neil|PER] from [AT&T|ORG] and [Coca-Cola|ORG].",
            "See https://example.org/a,[Berlin|LOC] is next.",
            "He works at [Siemens|ORG]\r\n\r\n[Berlin|LOC] is where he lives.",
            "Stop 1\ufe0f\u20e3[Madrid|LOC], then \u2066[Rome|LOC]\u2069.",
        ],
    )
    found = bertkit.load(released("dslim/bert-base-NER").folder)([text for text, _ in cases])
    spans = [[(entity.start, entity.end, entity.type) for entity in row] for row in found]
    assert [*zip(dict(cases), spans, strict=True)] == cases


def test_a_span_gets_the_type_that_its_words_favour():
    """The second sentence begins with an I-, which continues nothing."""
    labels = ["O", "B-a", "I-a", "B-b", "I-b"]
    probabilities = [
        [0.1, 0.5, 0.0, 0.4, 0.0],
        [0.4, 0.0, 0.25, 0.0, 0.35],
        [0.0, 0.0, 0.2, 0.0, 0.8],
        [0.1, 0.9, 0.0, 0.0, 0.0],
        [0.1, 0.0, 0.1, 0.0, 0.8],
        [0.9, 0.1, 0.0, 0.0, 0.0],
    ]
    rows = Rows({}, tf.constant([[0, n] for n in range(6)]), tf.constant([0] * 4 + [1] * 2))
    ids, _ = decode(rows, tf.math.log(tf.constant([probabilities]) + 1e-9), by_span=True)
    assert [labels[index] for index in ids.numpy()] == ["B-b", "I-b", "I-b", "B-a", "B-b", "O"]
