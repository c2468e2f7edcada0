import copy
import gzip
import json
import random
import unicodedata

import numpy as np
import pytest
import tensorflow as tf
from helpers import ORIGINAL, PRETRAINED, read_json, real_data, refusal, released, run

import bertkit
from bertkit.data import DataError, Tokenizer, Vocabulary
from bertkit.data.features import spans, windows
from bertkit.data.readers import squad
from bertkit.data.tokenization.tokenizer import as_tensor
from bertkit.data.tokenization.vocabulary import SPECIAL_TOKENS

pytestmark = pytest.mark.saved_models(False)

QUESTIONS = read_json(ORIGINAL / "questions.json")
SIZES = {"max_seq_length": 64, "doc_stride": 24, "max_query_length": 16}


def changed(tmp_path, change):
    content = copy.deepcopy(QUESTIONS)
    change([q for p in content["data"][0]["paragraphs"] for q in p["qas"]])
    (tmp_path / "questions.json").write_text(json.dumps(content))
    return str(tmp_path / "questions.json")


def answers_by_window(tokenizer, questions, characters, sizes):
    """For each question, the text that each window which holds its answer is trained to give."""
    rows = windows.slide(
        tokenizer,
        as_tensor([q.text for q in questions]),
        as_tensor([q.context for q in questions]),
        sizes,
    )
    firsts, lasts = (
        p.numpy() for p in windows.answer_positions(rows, *tf.unstack(characters, axis=1)).values()
    )
    token, starts, ends = (
        rows.token.numpy(),
        rows.context.starts.values.numpy(),
        rows.context.ends.values.numpy(),
    )
    found = [[] for _ in questions]
    for window, index in enumerate(rows.question.numpy()):
        if firsts[window]:
            found[index].append(
                questions[index].context[
                    starts[token[window, firsts[window]]] : ends[token[window, lasts[window]]]
                ]
            )
    return found


def test_windows_cover_every_token_and_let_each_start_an_answer_once():
    rng, tokenizer = random.Random(0), Tokenizer(Vocabulary((*SPECIAL_TOKENS, "a"), False, False))
    for stride in (1, 3, 7):
        lengths = [0, *(rng.randint(1, 40) for _ in range(20))]
        questions = as_tensor(["a " * rng.randint(0, 9) for _ in lengths])
        rows = windows.slide(
            tokenizer,
            questions,
            as_tensor(["a " * n for n in lengths]),
            windows.Sizes(14, stride, 4),
        )
        assert rows.token.shape[1] <= 14
        assert sorted(rows.token[rows.may_start].numpy()) == list(range(sum(lengths)))


def test_the_span_is_the_best_valid_one_and_no_answer_obeys_the_threshold():
    tokenizer, context = Tokenizer(PRETRAINED / "vocab.txt"), as_tensor(["the café  the river", ""])
    rows = windows.slide(tokenizer, as_tensor(["the", "the"]), context, windows.Sizes(32, 8, 4))
    start, end = np.zeros((2, *rows.token.shape), "float32")
    last = int(tf.reduce_sum(rows.features["input_mask"][0])) - 2
    start[0, [0, 1, 4]], end[0, [0, 3, last]] = (
        [3, 9, 2],
        [3, 2.5, 2],
    )  # 1 is the question; 3 is before 4
    outputs = {"start_logits": tf.constant(start), "end_logits": tf.constant(end)}

    def best(threshold, longest=30):
        result = spans.best_answers(
            spans.rank_spans(rows, outputs, 20, longest), context, threshold
        )
        return [text.decode() for text in result["answer"].numpy()]

    assert best(None) == best(2.0) == ["café  the river", ""]
    assert best(1.9) == ["", ""]
    assert best(None, longest=1) == ["the", ""]


def test_a_trained_model_finds_its_answers(trained):
    assert read_json(trained("squad") / "metrics.json")["f1"] > 80


@pytest.mark.slow
@pytest.mark.saved_models(True)
def test_version_2_is_told_by_the_file(tmp_path):
    path = changed(tmp_path, lambda qs: [q.update(is_impossible=True, answers=[]) for q in qs[::2]])
    flags = {
        "train_file": path,
        "eval_file": path,
        "init_checkpoint": PRETRAINED,
        "output_dir": tmp_path / "out",
        **SIZES,
    }
    assert "is SQuAD 2.0" in refusal("run_squad", version_2_with_negative=False, **flags)
    run("run_squad", "--num_train_epochs=8 --learning_rate=1e-3 --eval_steps=99", **flags)
    first, odds = (
        read_json(tmp_path / "out" / "metrics.json"),
        read_json(tmp_path / "out" / "null_odds.json"),
    )
    answers = read_json(tmp_path / "out" / "predictions.json")
    assert {name for name in answers if not answers[name]} == {
        name for name in odds if odds[name] > 0
    }
    assert all(
        "" in [e["text"] for e in row]
        for row in read_json(tmp_path / "out" / "nbest_predictions.json").values()
    )
    served = bertkit.load(tmp_path / "out" / "saved_model")
    assert [
        served(q.text, q.context).answer for q in squad.read(path, needs_answers=True).questions
    ] == [*answers.values()]

    run(
        "run_squad",
        "--do_eval",
        predict_file=path,
        output_dir=tmp_path / "out",
        null_score_diff_threshold=first["best_threshold"],
    )
    assert read_json(tmp_path / "out" / "metrics.json")["f1"] == pytest.approx(first["best_f1"])


def test_a_named_file_decides_the_version_of_the_others(tmp_path):
    path = changed(tmp_path, lambda qs: qs[0].update(is_impossible=True, answers=[]))
    (tmp_path / "train-v1.1.json").write_text("{}")
    message = refusal("run_squad", eval_file=path, data_dir=tmp_path, output_dir=tmp_path / "out")
    assert "train-v2.0.json does not exist" in message


def test_misplaced_answers_are_skipped_or_refused(tmp_path, caplog):
    def shifted(count):
        path = changed(
            tmp_path, lambda qs: [q["answers"][0].update(answer_start=1) for q in qs[:count]]
        )
        return squad.answer_spans(squad.read(path, needs_answers=True))[0]

    assert len(shifted(1)) == 7
    assert "1 of 8 answers are not at their answer_start (question q0)" in caplog.text
    with pytest.raises(DataError, match="3 of 8 answers"):
        shifted(3)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda qs: qs[3].update(id="q1"), "question q1: two questions have this id"),
        (
            lambda qs: qs[2].pop("question"),
            r'data\[0\].paragraphs\[1\].qas\[0\]: "question" is missing',
        ),
        (lambda qs: qs[2].update(answers=[]), "question q2: it has no answers"),
        (lambda qs: qs[2].update(answers=["1924"]), 'question q2: "text" is missing'),
    ],
)
def test_bad_questions(tmp_path, change, message):
    with pytest.raises(DataError, match=message):
        squad.read(changed(tmp_path, change), needs_answers=True)


def test_broken_json_and_a_stride_that_skips_text(tmp_path):
    (tmp_path / "broken.json").write_text('{"data": [\n{"paragraphs" []}]}')
    flags = {"init_checkpoint": PRETRAINED, "output_dir": tmp_path / "out", **SIZES}
    assert "broken.json, line 2, column 15" in refusal(
        "run_squad", "--do_train", train_file=tmp_path / "broken.json", **flags
    )
    message = refusal(
        "run_squad",
        "--do_train",
        train_file=ORIGINAL / "questions.json",
        **flags | {"doc_stride": 46},
    )
    assert "would skip text" in message and "to 45 or less" in message


@pytest.mark.real
@pytest.mark.parametrize("model", ["bert-base-uncased", "bert-base-multilingual-cased"])
@pytest.mark.parametrize("name", ["train-v1.1.subset.json", "xquad.vi.json"])
def test_every_training_answer_maps_to_tokens_and_back(model, name):
    data = squad.read(str(real_data(f"squad/{name}")), needs_answers=True)
    questions, characters = squad.answer_spans(data)
    assert len(questions) == len(data.questions)
    tokenizer = Tokenizer(released(f"google-bert/{model}").folder / "vocab.txt")
    for question, texts in zip(
        questions, answers_by_window(tokenizer, questions, characters, windows.Sizes()), strict=True
    ):
        assert texts and all(question.answers[0].strip() in text for text in texts), question.id


@pytest.mark.real
def test_a_released_model_gives_transformers_answers(tmp_path):
    name = str(released("deepset/bert-base-cased-squad2"))
    run(
        "run_squad",
        "--do_eval",
        init_checkpoint=name,
        predict_file=real_data("squad/dev-v2.0.200.json"),
        output_dir=tmp_path,
    )
    assert read_json(tmp_path / "metrics.json")["f1"] == pytest.approx(74.22, abs=1.5)


def test_every_way_to_save_a_file_gives_the_same_examples(tmp_path):
    rng, pieces = random.Random(0), ["Thủ", "đô", "là", "Hà", "Nội", ".", "?"]
    tokenizer = Tokenizer(Vocabulary((*SPECIAL_TOKENS, *pieces), False, False))
    for _ in range(25):
        form = rng.choice(["NFC", "NFD"])
        before, answer = (unicodedata.normalize(form, text) for text in ("Thủ đô là ", "Hà Nội"))
        start = rng.choice([int, float, str])(len(before))
        given = {"text": rng.choice([answer, "Hà Nội"]), "answer_start": start}
        question = {"id": rng.choice([7, "7"]), "question": "Thủ đô?", "answers": [given]}
        content = {"data": [{"paragraphs": [{"context": f"{before}{answer}.", "qas": [question]}]}]}
        text = json.dumps(content, indent=rng.choice([None, 2]), ensure_ascii=rng.random() < 0.5)
        text = rng.choice(["", "\ufeff"]) + text.replace("\n", rng.choice(["\n", "\r\n"]))
        path = tmp_path / rng.choice(["a.json", "câu hỏi.JSON", "a.txt", "a.json.gz"])
        path.write_bytes((gzip.compress if path.suffix == ".gz" else bytes)(text.encode()))

        (read,), characters = squad.answer_spans(squad.read(str(path), needs_answers=True))
        texts = as_tensor([read.text]), as_tensor([read.context])
        rows = windows.slide(tokenizer, *texts, windows.Sizes(**SIZES))
        positions = windows.answer_positions(rows, *tf.unstack(characters, axis=1))
        assert read.id == "7" and [int(p[0]) for p in positions.values()] == [8, 9]
        assert rows.features["input_ids"].numpy().tolist() == [
            [2, 5, 6, 11, 3, 5, 6, 7, 8, 9, 10, 3]
        ]
