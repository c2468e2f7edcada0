"""Each task's logic, with a function that knows the answers in place of a model."""

import json
from types import SimpleNamespace

import numpy as np
import pytest
import tensorflow as tf
from helpers import CHOICES, ORIGINAL, PRETRAINED, TAGGED, TOPICS, curves, read_json, run

from bertkit import flags, modeling
from bertkit.__main__ import script
from bertkit.data import Tokenizer
from bertkit.data.features import entities, tagging, windows
from bertkit.data.readers import squad
from bertkit.export import formats
from bertkit.interface import HeadInfo, Task, chunks, task_of
from bertkit.tasks.classifier.task import Classifier
from bertkit.tasks.embedding.task import Embedding
from bertkit.tasks.ner.task import Ner
from bertkit.tasks.own_head import OwnHead
from bertkit.tasks.squad.task import Squad
from bertkit.tasks.swag import Swag

OPTIONS = flags.parse(script("export").Options, ["model", "--format=onnx", "--output_dir=out"])


@pytest.fixture(scope="module")
def tokenizer():
    return Tokenizer(PRETRAINED / "vocab.txt")


def giving(**outputs):
    """A `Run` that deals out these rows, in order."""
    left = {name: np.asarray(value, np.float32) for name, value in outputs.items()}

    def run(features):
        count, found = len(features["input_ids"]), {}
        for name, value in left.items():
            found[name], left[name] = value[:count], value[count:]
        return found

    return run


def test_a_head_has_the_task_of_the_class_that_it_extends():
    class Deeper(modeling.BertClassifier):
        pass

    class Other(modeling.Head):
        pass

    assert [*map(task_of, (Deeper, Other, modeling.BertSpanLabeler))] == [
        Classifier,
        OwnHead,
        Squad,
    ]
    with pytest.raises(TypeError, match="a subclass of its own"):

        class Usurper(Task):
            head = modeling.BertClassifier

    assert task_of(modeling.BertClassifier) is Classifier


def test_swag_scores_and_lists_its_errors_over_chunks(tokenizer, task_files, monkeypatch):
    monkeypatch.setattr(chunks, "ROWS_AT_ONCE", 2)
    task = Swag(tokenizer, {"max_seq_length": 32})
    data, chosen = task.read(str(task_files / "swag.csv"), OPTIONS), [0, 1, 2, 3, 0]
    found = task.predict(data, giving(logits=np.eye(4)[chosen]))
    assert found.answers == [*map(str, chosen)]
    assert found.scores().keys() == {"accuracy", "loss", "eval_examples"}
    assert found.scores()["accuracy"] == 0.8
    (errors,) = found.files("dev").values()
    assert [*errors][1].split("\t")[:4] == ["6", CHOICES[4][0], "3", "0"]
    assert data.where([4]).endings == data.endings[4:]


def test_a_classifier_pools_the_windows_of_each_text(tokenizer, tmp_path):
    (path := tmp_path / "a.csv").write_text(f"text,label\n{'river ' * 10},b\nriver,a\n")
    settings = {"max_seq_length": 6, "long_texts": "windows", "window_pooling": "max"}
    model = SimpleNamespace(labels=("a", "b"), problem_type="single_label_classification")
    task = Classifier(tokenizer, settings, model)
    data = task.read(str(path), OPTIONS)
    long, short = task.encode(data.texts, None, pad=True).counts.numpy()
    assert long > 2 and short == 1
    found = task.predict(data, giving(logits=[[1, 0]] * (long - 1) + [[0, 2], [3, 0]]))
    assert found.logits.tolist() == [[1, 2], [3, 0]]
    assert found.answers == ["b", "a"] and found.scores()["accuracy"] == 1
    assert found.agree(["b", "b"]) == [True, False]


def test_scores_agree_within_a_share_of_their_spread(tokenizer, task_files):
    model = SimpleNamespace(labels=("score",), problem_type="regression")
    task = Classifier(tokenizer, {"max_seq_length": 32, "pairs": True}, model)
    data = task.read(str(task_files / "scores.jsonl"), OPTIONS).where([0, 1, 2])
    found = task.predict(data, giving(logits=[[0], [10], [20]]))
    assert found.scores()["spearman"] == pytest.approx(1)
    assert found.agree([0.5, 11, 20]).tolist() == [True, False, True]


def test_a_tagger_gives_each_word_the_tag_of_its_first_piece(tokenizer, task_files):
    data = Ner(tokenizer, {}).read(str(task_files / "tags.conll"), OPTIONS)
    labels = entities.label_names(data)
    task = Ner(tokenizer, {"max_seq_length": 16}, head_info=HeadInfo(labels))
    ids = tagging.with_labels(task.encode(data), entities.tag_ids(data, labels))["label_ids"]
    found = task.predict(data, giving(logits=np.eye(len(labels))[ids]))
    assert found.answers == [[word.rsplit("/", 1)[1] for word in s.split()] for s in TAGGED]
    assert found.scores()["f1"] == 1 and found.baseline(None).value == 0
    for split, names in task.results({"test": data}).items():
        assert [*found.files(split)] == names


def test_squad_finds_the_marked_span_in_whichever_window(tokenizer):
    sizes = {"max_seq_length": 64, "doc_stride": 24, "max_query_length": 16}
    task = Squad(tokenizer, Squad.defaults(64) | sizes)
    data = task.read(str(ORIGINAL / "questions.json"), OPTIONS)
    questions, spans = squad.answer_spans(data)
    marked = windows.answer_positions(task.encode(questions)[0], *tf.unstack(spans, axis=1))
    outputs = {
        f"{end}_logits": 9 * np.eye(64)[marked[f"{end}_positions"]] for end in ("start", "end")
    }
    found = task.predict(data, giving(**outputs))
    assert len(outputs["start_logits"]) > len(data)
    assert found.answers == [question.answers[0] for question in questions]
    assert [*found.files("test")] == task.results({"test": data})["test"]


def test_an_embedder_prompts_each_role_and_ranks_by_cosine(tokenizer, tmp_path):
    (path := tmp_path / "a.csv").write_text("query,passage\nriver,bread\nbread,river\n")
    modules = modeling.SentenceModules(prompts={"query": "the "})
    task = Embedding(tokenizer, {"max_seq_length": 8}, head_info=HeadInfo(modules=modules))
    prompted, bare = (task.encode(["river"], role, slice(1))[0] for role in ("query", "passage"))
    assert np.sum(prompted["input_mask"]) == np.sum(bare["input_mask"]) + 1
    vectors = [[1, 0], [1, 0.1], [5, 0], [0, 5]]
    found = task.predict(task.read(str(path), OPTIONS), giving(sentence_embedding=vectors))
    assert found.scores()["recall_at_1"] == 0.5 and found.scores()["mrr"] == 0.75
    np.testing.assert_allclose(np.linalg.norm(found.answers, axis=1), 1, atol=1e-6)


def test_an_exported_file_gets_rows_of_like_length_and_gives_them_back_in_order():
    mask, shapes = (np.arange(6) < np.array([4, 1, 5, 2])[:, None]).astype(np.int32), []

    def runner(inputs, names):
        shapes.append(inputs["attention_mask"].shape)
        return {"start_logits": inputs["attention_mask"] * 1.0}

    about = {"inputs": {"input_mask": "attention_mask"}}
    about["outputs"] = {"start_logits": ["batch", "length"]}
    found = formats.as_run(runner, about, 2)({"input_mask": mask})["start_logits"]
    assert shapes == [(2, 2), (2, 5)] and ((found == 1) == mask).all()


@pytest.mark.optimized
@pytest.mark.parametrize("kind", ["classifier", "squad", "ner", "swag", "embedding"])
def test_the_graph_optimizer_changes_no_tasks_losses_or_scores(kind, commands, tmp_path):
    """Most quick tests run without it. Pre-training has it in test_reference.py."""
    pairs = tmp_path / "pairs.jsonl"
    pairs.write_text("\n".join(json.dumps({"query": t[:20], "passage": t}) for t, _ in TOPICS))
    name, data = commands.get(kind) or ("run_embedding", {"train_file": pairs, "eval_file": pairs})
    how = data | {"init_checkpoint": PRETRAINED, "learning_rate": 1e-3, "train_batch_size": 8}
    for folder in ("with", "without"):
        tf.config.optimizer.set_experimental_options({"disable_meta_optimizer": folder != "with"})
        words = "--num_train_epochs=2 --eval_steps=99 --do_train --do_eval --do_export=false"
        run(name, words, output_dir=tmp_path / folder, **how)
    for read in (lambda at: curves(at)["loss"], lambda at: read_json(at / "metrics.json")):
        assert read(tmp_path / "with") == pytest.approx(read(tmp_path / "without"), abs=1e-4)
