"""run_embedding.py: the passages that are ranked, negatives, prefixes and smaller vectors."""

import json
import shutil

import numpy as np
import pytest
from helpers import DOCUMENTS, PRETRAINED, killed_at, read_json, refusal

import bertkit
from bertkit.data.readers import text_pairs
from bertkit.data.readers.text_pairs import Pair, Pairs
from bertkit.modeling import BertEmbedder, SentenceModules
from bertkit.runtime.vectors import unit
from bertkit.tasks.embedding import corpus, mining, modules
from bertkit.tasks.embedding.predictions import Ranking

pytestmark = pytest.mark.saved_models(False)

ROWS = [{"query": " ".join(t.split()[:4]), "passage": t} for d in DOCUMENTS[:3] for t in d[:6]]
OTHERS = [text for document in DOCUMENTS[3:] for text in document]
SMALL = {"init_checkpoint": PRETRAINED, "max_seq_length": 48, "verbose": False, "recipe": "auto"}
SHORT = SMALL | {"num_train_epochs": 1}


def test_a_judgment_counts_by_its_grade(tmp_path):
    for name, ids in {"corpus": "abc", "queries": "q"}.items():
        lines = (json.dumps({"_id": text, "text": text}) for text in ids)
        (tmp_path / f"{name}.jsonl").write_text("\n".join(lines))
    (qrels := tmp_path / "dev.tsv").write_text(
        "query-id\tcorpus-id\tscore\nq\ta\t1\nq\tb\t3\nq\tc\t0\n"
    )
    vectors = {"q": [1, 0], "a": [1, 0], "c": [1, 1], "b": [0, 1]}
    data = text_pairs.read(str(qrels), text_pairs.Columns())
    scores = Ranking(data, lambda texts, _: unit([vectors[t] for t in texts]), {}).scores()
    assert scores["ndcg_at_10"] == pytest.approx((1 + 3 / 2) / (3 + 1 / np.log2(3)))


@pytest.mark.parametrize(
    "name, text",
    [
        ("a.txt", "One, first.\r\n\r\nTwo.\r\n"),
        ("a.csv", 'My export\n\nID;Passage\n1;"One, first."\n2;\n3;Two.\n'),
        ("a.tsv", "text\nOne, first.\nTwo.\n"),
        ("a.jsonl", '{"_id": 1, "title": "One,", "text": "first."}\n{"_id": 2, "text": "Two."}\n'),
    ],
)
def test_every_form_of_a_corpus(name, text, tmp_path):
    (tmp_path / name).write_bytes(text.encode())
    assert added(tmp_path / name, "b") == ["One, first.", "Two."]


def added(path, *labelled):
    data = Pairs("", [Pair(1, "?", text) for text in labelled])
    more = corpus.read(str(path), "utf-8", [data])
    return more.added_to({"dev": data}, lambda texts: [1] * len(texts), 99)["dev"].distractors


def test_a_corpus_adds_no_copy_of_a_labelled_passage(tmp_path):
    (table := tmp_path / "a.csv").write_text("title,text\nBees,Ann  keeps them.\nHens,Bob has two.")
    assert added(table, "Ann keeps them.") == ["Hens Bob has two."]

    footer, (first, second, *others) = "For more, please write to the support desk.", OTHERS[:6]
    texts = [f"# Title\n{first} {footer}", f"- {second}\n- {footer}"]
    texts += [f"{text} {footer}" for text in others]
    (folder := tmp_path / "folder").mkdir()
    for number, text in enumerate(texts):
        (folder / f"{number}.md").write_text(text)
    assert added(folder, f"{first} {footer}", second) == texts[2:]


def test_mining_skips_the_right_passages_and_those_as_good():
    cosines = {"right": 0.9, "also right": 0.3, "copy": 0.89, "hard": 0.7, "easy": 0.1, "far": -0.9}

    def embed(texts, role):
        return np.array([[c, np.sqrt(1 - c**2)] for c in (cosines.get(t, 1.0) for t in texts)])

    rows = [Pair(1, "?", "right"), Pair(2, "?", "also right")]
    mined = mining.with_negatives(Pairs("", rows, corpus=[*cosines]), embed, 1)
    assert [row.negatives for row in mined.rows] == [("hard",), ("easy",)]


@pytest.mark.slow
def test_dev_queries_are_ranked_against_all_that_is_known(tmp_path):
    (folder := tmp_path / "documents").mkdir()
    for number, text in enumerate([*OTHERS, f"{ROWS[-1]['passage']} And so on."]):
        (folder / f"{number}.md").write_text(text)
    result = bertkit.train("embedding", ROWS[:12], ROWS[12:], corpus_file=folder, **SHORT)
    passages = [row["passage"] for row in ROWS] + OTHERS
    assert result.metrics["passages"] == len(passages)

    (lines := tmp_path / "all.txt").write_text("\n".join(passages))
    report = bertkit.evaluate(result, ROWS[12:], corpus_file=lines)
    assert report.metrics["ndcg_at_10"] == pytest.approx(result.metrics["ndcg_at_10"])
    assert "8 dimensions" in repr(report) and "binary" in repr(report)

    retriever = bertkit.Retriever(passages, result)
    for name, weight in {"": 0, "bm25_": 1, "hybrid_": retriever.keyword_weight}.items():
        retriever.keyword_weight = weight
        found = retriever.search([row["query"] for row in ROWS[12:]])
        gains = [
            sum((hit.index == at) / np.log2(rank + 2) for rank, hit in enumerate(hits))
            for at, hits in enumerate(found, 12)
        ]
        assert report.metrics[f"{name}ndcg_at_10"] == pytest.approx(np.mean(gains))


@pytest.mark.slow
def test_a_model_that_training_made_worse_is_not_delivered(tmp_path, capsys):
    copies = [{"query": row["passage"][:-10], "passage": row["passage"]} for row in ROWS]
    wrong = [a | {"query": b["query"]} for a, b in zip(copies, copies[::-1], strict=True)]
    wrong += [
        {"query": b["query"], "passage": text} for b, text in zip(copies, OTHERS, strict=False)
    ]
    how = SMALL | {"num_train_epochs": 20, "learning_rate": 3e-3, "output_dir": tmp_path}
    how |= {"recipe": "paper"}
    result = bertkit.train("embedding", wrong, copies, **how)
    assert "the model that it started from is kept" in "".join(capsys.readouterr())
    start = bertkit.load(PRETRAINED, max_seq_length=48).encode(OTHERS)
    np.testing.assert_allclose(result.model.encode(OTHERS), start, atol=1e-5)
    (tmp_path / "all.txt").write_text("\n".join(row["passage"] for row in wrong))
    scored = bertkit.evaluate(tmp_path, copies, corpus_file=tmp_path / "all.txt").metrics
    assert result.metrics["ndcg_at_10"] == pytest.approx(scored["ndcg_at_10"])
    bertkit.train("embedding", wrong, do_eval=False, **how)
    np.testing.assert_allclose(bertkit.load(tmp_path).encode(OTHERS), start, atol=1e-5)


@pytest.fixture
def e5(tmp_path):
    folder = tmp_path / "e5-small-v2"
    BertEmbedder.from_pretrained(PRETRAINED, modules=SentenceModules()).save_pretrained(folder)
    shutil.copy(PRETRAINED / "vocab.txt", folder)
    config = read_json(folder / "config.json")
    (folder / "config.json").write_text(
        json.dumps({n: v for n, v in config.items() if "bertkit" not in n})
    )
    return folder


@pytest.mark.slow
def test_e5_gets_its_prefixes_once(e5, tmp_path, monkeypatch):
    model, plain = bertkit.load(e5), bertkit.load(PRETRAINED)
    np.testing.assert_allclose(model.encode("bees"), plain.encode("bees"), atol=1e-5)
    for encode, prefix in ((model.encode_query, "query: "), (model.encode_document, "passage: ")):
        expected = plain.encode([f"{prefix}bees"] * 2)
        np.testing.assert_allclose(encode(["bees", f"{prefix}bees"]), expected, atol=1e-5)

    how = SHORT | {"init_checkpoint": e5, "do_eval": False, "mined_negatives": 0}
    prefixed = [{name: f"{name}: {text}" for name, text in row.items()} for row in ROWS]
    first, second = (bertkit.train("embedding", rows, **how).model for rows in (ROWS, prefixed))
    np.testing.assert_array_equal(first.encode(OTHERS), second.encode(OTHERS))
    assert first.prompts == {"query": "query: ", "document": "passage: "}

    how |= {"output_dir": tmp_path / "run", "save_checkpoints_steps": 1, "num_train_epochs": 2}
    with monkeypatch.context() as before_prefixes, killed_at(2):
        before_prefixes.setattr(modules, "KNOWN_PROMPTS", {})
        bertkit.train("embedding", ROWS, **how)
    assert not any(bertkit.train("embedding", ROWS, **how).model.prompts.values())


@pytest.mark.slow
def test_matryoshka_vectors_keep_their_cosines_when_they_are_cut(tmp_path):
    how = SMALL | {"matryoshka_dims": [16, 8], "learning_rate": 1e-9, "do_eval": False}
    how |= {"num_train_epochs": 2, "save_checkpoints_steps": 1, "mined_negatives": 1}
    result = bertkit.train("embedding", ROWS, **how)
    texts = [row["passage"] for row in ROWS]
    start, rotated = (unit(m.encode(texts)) for m in (bertkit.load(PRETRAINED), result.model))
    np.testing.assert_allclose(rotated @ rotated.T, start @ start.T, atol=1e-4)
    assert rotated[:, :8].var(0).sum() > 2 * start[:, :8].var(0).sum()

    how["learning_rate"] = 1e-3
    whole = bertkit.train("embedding", ROWS, **how).model.encode(texts)
    with killed_at(2):
        bertkit.train("embedding", ROWS, output_dir=tmp_path, **how)
    bertkit.train("embedding", ROWS, output_dir=tmp_path, **how)
    np.testing.assert_allclose(bertkit.load(tmp_path).encode(texts), whole, atol=1e-6)
    assert "16 dimensions" in repr(bertkit.evaluate(tmp_path, ROWS))


def test_the_matryoshka_loss_is_the_mean_over_the_sizes():
    from bertkit.run_embedding import matryoshka

    loss = matryoshka(lambda outputs, _: {"loss": outputs["sentence_embedding"].sum()}, [8, 4, 3])
    assert loss({"sentence_embedding": np.ones((1, 8))}, {}) == {"loss": 5}


def test_options_that_do_not_fit_are_refused(task_files, tmp_path):
    (path := tmp_path / "rows.jsonl").write_text("\n".join(map(json.dumps, ROWS)))
    common = {"init_checkpoint": PRETRAINED, "train_file": path, "output_dir": tmp_path / "run"}
    scored = {"train_file": task_files / "scores.jsonl", "do_train": True}
    for flags, cause in [
        ({"matryoshka_dims": "8,half"}, "whole numbers"),
        ({"matryoshka_dims": 64}, "only 32 dimensions"),
        ({"corpus_file": tmp_path / "absent.csv"}, "absent.csv"),
        (scored | {"corpus_file": path}, "has pairs with a score"),
        (scored | {"mined_negatives": 1}, "has scores"),
    ]:
        assert cause in refusal("run_embedding", **common | flags)
