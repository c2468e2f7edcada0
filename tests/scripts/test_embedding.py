"""run_embedding.py: its rows, its loss, its scores, and the whole update's negatives."""

import csv
import json

import numpy as np
import pytest
import tensorflow as tf
from helpers import (
    DOCUMENTS,
    ORIGINAL,
    PRETRAINED,
    TINY,
    killed_at,
    read_json,
    real_data,
    refusal,
    released,
    run,
)
from sklearn.metrics import ndcg_score

import bertkit
from bertkit import run_embedding
from bertkit.data import DataError
from bertkit.data.readers import text_pairs
from bertkit.data.readers.text_pairs import Columns, Pair, Pairs
from bertkit.modeling import BertConfig, BertEmbedder
from bertkit.modeling.checkpoints.weights import named_weights
from bertkit.tasks.embedding.predictions import Ranking

pytestmark = pytest.mark.saved_models(False)

ROWS = [
    {"query": " ".join(text.split()[:4]), "passage": " ".join(document[-2:])}
    | ({"negative": DOCUMENTS[n - 1][0]} if at % 2 else {})
    for n, document in enumerate(DOCUMENTS)
    for at, text in enumerate(document[:3])
]
SMALL = {
    "init_checkpoint": PRETRAINED,
    "max_seq_length": 32,
    "learning_rate": 3e-3,
    "verbose": False,
}


def read(tmp_path, name, text, **columns):
    (tmp_path / name).write_text(text, encoding="utf-8")
    return [row[1:] for row in text_pairs.read(str(tmp_path / name), Columns(**columns)).rows]


def weights_of(result):
    return {n: w.variable.numpy() for n, w in named_weights(result._bundle.model).items()}


def test_rows_as_people_have_them(tmp_path):
    expected = [("a", "b", ("c", "d"), None), ("e", "f", (), None)]
    for name, text in {
        "a.csv": "query,passage,negative_1,negative_2\na,b,c,d\ne,f,,\n",
        "b.csv": "My export\n\nID;Anchor;Positive;Hard Negative;neg2\n1; a;b;c;d\n\n2;e;f;;\n",
        "c.jsonl": '{"question": "a", "context": "b", "negatives": ["c", "d"]}\n'
        '{"question": "e", "context": "f"}',
    }.items():
        assert read(tmp_path, name, text) == expected
    named = {"query_column": "x", "passage_column": "y", "negative_column": "z,w"}
    assert read(tmp_path, "d.tsv", "x\ty\tz\tw\na\tb\tc\td\ne\tf\t\t\n", **named) == expected
    scored = read(tmp_path, "e.csv", "sentence1;sentence2;score\na;b;2,5\nc;d;0\n")
    assert scored == [("a", "b", (), 2.5), ("c", "d", (), 0)]
    questions = text_pairs.read(str(ORIGINAL / "questions.json"), Columns())
    assert all(row.query.endswith("?") and len(row.passage) > 40 for row in questions.rows)


@pytest.mark.parametrize(
    "text, cause",
    [
        ("q,p\na,b\n", "no query column.*--query_column"),
        ("query,p\na,b\n", "no passage column.*--passage_column"),
        ("query,passage\na,b\nc,\n", "line 3: the row has no passage"),
        ("query,passage,label\na,b,good\n", "line 2: the score 'good'"),
        ("query,passage,label\na,b,1\nc,d,1\n", "every label is 1"),
        ("query,passage,negative,score\na,b,c,1\n", "both negatives"),
    ],
)
def test_rows_that_cannot_be_trained_on(text, cause, tmp_path):
    with pytest.raises(DataError, match=cause):
        read(tmp_path, "rows.csv", text)


def test_a_repeated_passage_and_a_filler_are_no_negatives():
    # Rows 0 and 1 share a passage, rows 2 and 3 a query, and row 2's negative is row 0's passage.
    ids = np.array([[1, 1, 0], [2, 1, 4], [3, 2, 1], [3, 3, 0], [0, 0, 0]])
    negatives = [[(2, 1), (3, 1), (1, 2)]] * 2 + [[(0, 1), (1, 1), (1, 2), (2, 2)]] * 2
    vectors = np.random.default_rng(0).normal(size=(5, 3, 8)).astype(np.float32)
    unit = vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)
    expected = [
        np.logaddexp.reduce(logits) - logits[0]
        for row, others in enumerate(negatives)
        for logits in [[20 * unit[row, 0] @ unit[place] for place in [(row, 1), *others]]]
    ]
    batch = {"text_ids": tf.constant(ids), "example_weights": tf.constant([0.25] * 4 + [0.0])}
    found = run_embedding.ranking_loss({"sentence_embedding": tf.constant(vectors)}, batch)
    assert float(found["loss"]) == pytest.approx(np.mean(expected), rel=1e-5)


def test_the_scores_of_a_ranking():
    rng = np.random.default_rng(0)
    pairs = sorted({(q, int(p)) for q in range(40) for p in rng.integers(0, 30, 1 + q % 3)})
    vectors = {"query": rng.normal(size=(40, 4)), "passage": rng.normal(size=(31, 4))}
    data = Pairs("", [Pair(0, str(q), str(p), ("30",)) for q, p in pairs * 2])
    scores = Ranking(data, lambda texts, role: vectors[role][[*map(int, texts)]], {}).scores()
    del scores["bm25_ndcg_at_10"], scores["hybrid_ndcg_at_10"]

    used, right = [*sorted({p for _, p in pairs}), 30], np.zeros((40, 31))
    right[tuple(np.transpose(pairs))] = 1
    right, cosines = right[:, used], vectors["query"] @ vectors["passage"][used].T
    ordered = np.take_along_axis(right, np.argsort(-cosines), 1)
    assert scores == pytest.approx(
        {f"recall_at_{k}": np.mean(ordered[:, :k].sum(1) / right.sum(1)) for k in (1, 10)}
        | {
            "mrr": np.mean(1 / (ordered.argmax(1) + 1)),
            "ndcg_at_10": ndcg_score(right, cosines, k=10),
        }
        | {"eval_examples": 40, "passages": len(used)}
    )
    assert (
        Ranking(data, lambda texts, _: np.ones((len(texts), 4)), {}).scores()["recall_at_1"] < 0.2
    )


@pytest.mark.slow
@pytest.mark.saved_models(True)
def test_it_learns_to_retrieve_and_every_form_gives_the_same_vectors(tmp_path, capsys):
    how = SMALL | {
        "verbose": True,
        "num_train_epochs": 40,
        "eval_steps": 1000,
        "train_batch_size": 15,
    }
    result = bertkit.train("embedding", ROWS, ROWS, ROWS, output_dir=tmp_path, **how)
    before = float(capsys.readouterr().out.split("before training: recall_at_1 ")[1][:6])
    assert before < 0.6 and result.metrics["recall_at_1"] == 1
    assert result.test_metrics == result.metrics
    ranks = csv.DictReader(result.files["predictions.tsv"].splitlines(), delimiter="\t")
    assert [row["rank"] for row in ranks] == ["1"] * len(ROWS)

    texts = [row["passage"] for row in ROWS[::3]]
    vectors = result.model.encode(texts)
    assert vectors.dtype == np.float32 and vectors.shape == (
        len(texts),
        result._bundle.model.config.hidden_size,
    )
    served = tf.saved_model.load(str(tmp_path / "saved_model")).signatures["serving_default"]
    np.testing.assert_allclose(
        served(text=tf.constant(texts))["sentence_embedding"], vectors, atol=1e-5
    )
    np.testing.assert_allclose(bertkit.load(tmp_path).encode(texts[0]), vectors[0], atol=1e-5)


@pytest.mark.slow
def test_scored_pairs_train_the_cosine_and_a_tenth_is_held_out(tmp_path):
    texts = [(n, text) for n, document in enumerate(DOCUMENTS[:3]) for text in document[:6]]
    rows = [
        {"sentence1": a, "sentence2": b, "score": 1 + 4 * (m == n)}
        for m, a in texts
        for n, b in texts
    ]
    (path := tmp_path / "pairs.jsonl").write_text("\n".join(map(json.dumps, rows)))
    how = SMALL | {
        "num_train_epochs": 10,
        "eval_steps": 1000,
        "seed": 3,
        "output_dir": tmp_path / "run",
    }
    result = bertkit.train("embedding", path, **how)
    assert result.metrics["spearman"] > 0.7 and result.metrics["eval_examples"] == 36
    a, b, c = result.model.encode([DOCUMENTS[0][0], DOCUMENTS[0][1], DOCUMENTS[1][0]])
    cosines = [a @ x / np.linalg.norm(a) / np.linalg.norm(x) for x in (b, c)]
    assert cosines == pytest.approx([1, 0], abs=0.25)
    run("run_embedding", "--do_eval", train_file=path, output_dir=tmp_path / "run")
    assert read_json(tmp_path / "run" / "metrics.json") == pytest.approx(result.metrics)
    pairs = [
        {"sentence1": DOCUMENTS[0][0], "sentence2": text}
        for text in (DOCUMENTS[0][1], DOCUMENTS[1][0])
    ]
    new = bertkit.train("embedding", test=pairs, do_train=False, init_checkpoint=tmp_path / "run")
    found = [float(line.split("\t")[-1]) for line in new.files["predictions.tsv"].splitlines()[1:]]
    assert new.test_metrics is None and found == pytest.approx(cosines, abs=1e-3)


def one_update(**how):
    """With so large an epsilon, Adam's update follows the gradient's size, not just its sign."""
    sizes = {
        "train_batch_size": 12,
        "num_train_epochs": 0.8,
        "warmup_proportion": 0,
        "adam_epsilon": 1.0,
    }
    result = bertkit.train(
        "embedding",
        ROWS,
        do_eval=False,
        **SMALL | sizes | {"learning_rate": 10.0, "max_grad_norm": 0} | how,
    )
    return weights_of(result)


@pytest.mark.slow
def test_replicas_and_micro_batches_give_the_same_update():
    start, whole = named_weights(BertEmbedder.from_pretrained(PRETRAINED)), one_update(dropout=0)
    moved = {name: np.abs(whole[name] - start[name].variable).max() for name in whole}
    assert max(moved.values()) > 0.1 and moved["bert.pooler.dense.weight"] == 0
    for replicas, parts, static in [(1, 2, 1), (2, 1, 0), (2, 4, 0)]:
        how = {
            "num_replicas": replicas,
            "gradient_accumulation_steps": parts,
            "static_shapes": bool(static),
        }
        for name, value in one_update(dropout=0, **how).items():
            np.testing.assert_allclose(
                value, whole[name], atol=1e-5, rtol=0, err_msg=f"{name} {how}"
            )


def test_the_second_pass_has_the_dropout_of_the_first():
    from bertkit import flags
    from bertkit.training import Schedule, batches, gradients, optimizer, trained_weights

    model = BertEmbedder(BertConfig(30, 8, 1, 2, 16, initializer_range=0.5).with_dropout(0.3))
    weights = trained_weights.TrainedWeights(model, "float32")
    variables = [*weights.variables.values()]
    adam, ids = optimizer.Adam(variables, Schedule(1, 1, 0)), np.arange(40).reshape(4, 2, 5) % 29
    batch = {"input_ids": ids, "input_mask": ids * 0 + 1, "text_ids": ids[:, :, 0] + 1}
    batch = {n: tf.constant(v, tf.int32) for n, v in batch.items()} | {
        "example_weights": tf.ones(4)
    }
    cached = gradients.Gradients(
        weights, run_embedding.ranking_loss, adam, flags.DeviceOptions(), 1, 2, is_joint=True
    )
    with tf.GradientTape() as tape:
        halves = [
            cached._outputs({n: v[2 * i : 2 * i + 2] for n, v in batch.items()}, i) for i in (0, 1)
        ]
        vectors = tf.concat([half["sentence_embedding"] for half in halves], 0)
        loss = run_embedding.ranking_loss({"sentence_embedding": vectors}, batch)["loss"]
    terms, found = tf.function(cached.of_update, autograph=False)(batches.divided(batch, 2, False))
    assert float(terms["loss"]) == pytest.approx(float(loss), rel=1e-5)
    for ours, expected in zip(found, tape.gradient(loss, variables), strict=True):
        np.testing.assert_allclose(ours, tf.convert_to_tensor(expected), atol=1e-4, rtol=1e-4)


@pytest.mark.slow
def test_a_killed_run_resumes_exactly(tmp_path):
    how = SMALL | {
        "train_batch_size": 6,
        "gradient_accumulation_steps": 2,
        "num_train_epochs": 2,
        "dropout": 0.1,
    }
    how |= {"do_eval": False, "do_export": False, "save_checkpoints_steps": 2}
    whole = bertkit.train("embedding", ROWS, **how)
    with killed_at(3):
        bertkit.train("embedding", ROWS, output_dir=tmp_path, **how)
    assert (tmp_path / "checkpoints" / "model.ckpt-2.index").exists()
    resumed = bertkit.train("embedding", ROWS, output_dir=tmp_path, **how)
    np.testing.assert_equal(weights_of(resumed), weights_of(whole))


def test_what_would_teach_nothing_is_refused(tmp_path):
    (path := tmp_path / "rows.csv").write_text("query,passage\na,b\nc,d\n")
    common = {"init_checkpoint": PRETRAINED, "train_file": path, "output_dir": tmp_path / "run"}
    for words, cause in {
        "": "too few queries to hold some out",
        "--do_train --train_batch_size=1": "leaves none",
        "--do_train --freeze_encoder": "nothing to train",
        "--do_train --negative_column=wrong": "no text in a column 'wrong'",
    }.items():
        assert cause in refusal("run_embedding", words, **common)


@pytest.mark.real
def test_tiny_retrieves_squads_paragraphs():
    data = real_data("squad/train-v1.1.subset.json"), real_data("squad/xquad.en.json")
    how = {
        "init_checkpoint": released(TINY).name,
        "learning_rate": 3e-4,
        "adam_bias_correction": True,
    }
    result = bertkit.train("embedding", *data, **how)
    among_dev = bertkit.evaluate(result, data[1]).metrics  # as the peer's 0.697 was measured
    assert among_dev["passages"] == 240 and among_dev["recall_at_1"] >= 0.67
    assert result.metrics["passages"] == 2669 and result.metrics["hybrid_ndcg_at_10"] > 0.93
