"""`evaluate` and `explain` say how many texts were cut."""

import json
import types

from helpers import PRETRAINED, TOPICS, read_json, run

import bertkit
from bertkit.analysis import cut_texts
from bertkit.data import Tokenizer, Vocabulary
from bertkit.data.io.inputs import InMemory
from bertkit.data.readers import labelled, squad, swag, text_pairs
from bertkit.interface import HeadInfo
from bertkit.modeling import SentenceModules


def words(count):
    """A text of so many tokens."""
    return " ".join(["the"] * count)


def cut(data, modules=None, **settings):
    task = types.SimpleNamespace(
        tokenizer=Tokenizer(Vocabulary.find(PRETRAINED)),
        settings={"max_seq_length": 10, **settings},
        length=10,
        info=HeadInfo(modules=modules or SentenceModules()),
    )
    return cut_texts.find(data, task).which.tolist()


def test_texts_pairs_and_windows(monkeypatch):
    monkeypatch.setattr(cut_texts, "TEXTS_AT_ONCE", 2)

    def read(rows):
        return labelled.read_labelled(InMemory("a", rows), labelled.Columns(), needs_labels=False)

    texts = read([{"text": words(count)} for count in (8, 9, 17)])
    assert cut(texts) == cut(texts, long_texts="head_and_tail") == [False, True, True]
    assert cut(texts, long_texts="windows", max_windows=2) == [False, False, True]
    assert cut(read([{"text": words(4), "text_pair": words(n)} for n in (3, 4)])) == [False, True]


def test_questions_and_endings():
    rows = [{"question": words(count), "context": words(50)} for count in (4, 5)]
    questions = squad.read(InMemory("a", rows), needs_answers=False)
    assert cut(questions, max_query_length=4) == [False, True]
    row = {"sent1": words(3), "sent2": "the", **dict.fromkeys(swag.ENDINGS, words(3))}
    rows = [row, row | {"ending2": words(4)}, row | {"sent1": words(4)}]
    assert cut(swag.read(InMemory("a", rows), needs_labels=False)) == [False, True, True]


def test_an_embedders_texts_are_counted_with_their_prompts():
    rows = [text_pairs.Pair(1, words(7), words(7)), text_pairs.Pair(2, words(7), words(9))]
    data = text_pairs.Pairs("a", rows)
    assert cut(data) == [False, False, True]
    assert cut(data, SentenceModules(prompts={"query": "a a "})) == [True, False, True]


def test_the_command_and_python_both_say_it(trained, tmp_path, capsys, caplog):
    model = bertkit.load(trained("classifier"))
    rows = [{"text": text, "label": label} for text, label in TOPICS]
    assert "truncated" not in bertkit.evaluate(model, rows).metrics
    assert model.explain(rows[0]["text"]).truncated is False and "cut" not in caplog.text

    long = words(model.about["max_seq_length"])
    rows += [rows[0] | {"text": long}, rows[-1] | {"text": f"{long} river"}]
    assert bertkit.evaluate(model, rows).metrics["truncated"] == 2
    assert f"2 of {len(rows)} texts in rows did not fit" in capsys.readouterr().err
    explanation = model.explain(long)
    assert explanation.truncated and "1 text was cut" in caplog.text
    assert "1 text was cut" in explanation._repr_html_()

    (path := tmp_path / "a.jsonl").write_text("\n".join(map(json.dumps, rows)))
    printed = run("evaluate", str(trained("classifier")), eval_file=path, output_dir=tmp_path / "b")
    assert f"2 of {len(rows)} texts in {path} did not fit" in printed
    assert bertkit.evaluate(model, path).predictions.table() in printed
    assert read_json(tmp_path / "b" / "evaluation.json")["models"][0]["metrics"]["truncated"] == 2
