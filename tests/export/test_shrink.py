"""`bertkit shrink` changes nothing on its corpus, and other text still reads."""

import json
import operator
import random

import numpy as np
import pytest
from helpers import (
    DOCUMENTS,
    FAMILIES,
    ORIGINAL,
    PRETRAINED,
    TOPICS,
    Failed,
    in_peers,
    read_json,
    refusal,
    run,
)

import bertkit
from bertkit import modeling
from bertkit.data import Tokenizer, Vocabulary
from bertkit.data.features import classification
from bertkit.data.readers import squad

CORPUS, OTHER = DOCUMENTS[0][:3], DOCUMENTS[1]
NAMES = ["mpnet", "roberta", "xlm-roberta", "phobert", "deberta", "modernbert", "mmbert"]
SOURCES = [PRETRAINED, *(FAMILIES / name for name in NAMES)]


@pytest.fixture
def shrink(tmp_path):
    (tmp_path / "corpus.txt").write_text("\n".join(CORPUS))
    flags = {"input_file": tmp_path / "corpus.txt", "output_dir": tmp_path / "small"}
    flags["min_agreement"] = 0
    return lambda source, how=run, **more: how("shrink", str(source), **flags | more)


@pytest.mark.parametrize(
    "source",
    [PRETRAINED, *(pytest.param(path, marks=pytest.mark.slow) for path in SOURCES[1:])],
    ids=lambda path: path.name,
)
def test_the_corpus_gets_the_same_tokens_and_logits(source, shrink, tmp_path):
    printed = shrink(source)
    whole, small = (Tokenizer(Vocabulary.find(at)) for at in (source, tmp_path / "small"))
    assert len(small.vocabulary) < len(whole.vocabulary) - 50
    assert f"{len(small.vocabulary):,} are kept" in printed and "more tokens than" in printed

    logits, tokens = [], []
    for at, tokenizer in {source: whole, tmp_path / "small": small}.items():
        inputs, _ = classification.encode(tokenizer, CORPUS, CORPUS[::-1], 60)
        tokens.append(np.take(tokenizer.vocabulary.tokens, inputs["input_ids"]))
        columns = [tokenizer.vocabulary.ids[token] for token in small.vocabulary.tokens]
        all_logits = modeling.BertPretrainer.from_pretrained(at)(inputs)["masked_lm_logits"]
        logits.append(all_logits.numpy()[..., columns])
    np.testing.assert_array_equal(*tokens)
    np.testing.assert_allclose(*logits, atol=1e-5)

    before, after = (tokenizer(OTHER).ids.values.numpy() for tokenizer in (whole, small))
    assert len(after) > len(before)
    assert sum(after == small.vocabulary.special.unknown) <= sum(
        before == whole.vocabulary.special.unknown
    )


IN_TRANSFORMERS = """
import json, sys, transformers

auto = transformers.AutoModelForMaskedLM
model, info = auto.from_pretrained(sys.argv[1], output_loading_info=True)
assert not info["missing_keys"], info
inputs = transformers.AutoTokenizer.from_pretrained(sys.argv[1])(sys.argv[2], return_tensors="pt")
print(json.dumps([inputs["input_ids"].tolist(), model(**inputs).logits.tolist()]))
"""


@pytest.mark.peers
@pytest.mark.parametrize("source", SOURCES, ids=lambda path: path.name)
def test_transformers_opens_it(source, shrink, tmp_path):
    shrink(source)
    ids, logits = json.loads(in_peers(IN_TRANSFORMERS, folder := tmp_path / "small", OTHER[0]))
    inputs, _ = classification.encode(Tokenizer(Vocabulary.find(folder)), OTHER[:1], None, 64)
    assert inputs["input_ids"].numpy().tolist() == ids
    ours = modeling.BertPretrainer.from_pretrained(folder)(inputs)["masked_lm_logits"]
    np.testing.assert_allclose(ours, logits, atol=1e-4)


def test_an_embedder_keeps_its_modules_and_its_prompts(shrink, tmp_path):
    modules = modeling.SentenceModules("max", 6, prompts={"query": f"{OTHER[0]} "})
    modeling.BertEmbedder.from_pretrained(PRETRAINED, modules=modules).save_pretrained(
        tmp_path / "a"
    )
    Vocabulary.find(PRETRAINED).write(str(tmp_path / "a" / "vocab.txt"))
    shrink(tmp_path / "a")
    vectors = (bertkit.load(tmp_path / name).encode(CORPUS, "query") for name in ("a", "small"))
    np.testing.assert_allclose(*vectors, atol=1e-6)


def test_a_classifier_keeps_its_head_and_nothing_is_replaced(shrink, trained, tmp_path):
    source = trained("classifier")
    assert "Name its run's model/" in shrink(source / "checkpoints", refusal)
    assert "is an export" in shrink(source / "saved_model", refusal)
    assert "none.txt" in shrink(source, refusal, input_file=tmp_path / "none.txt")
    assert not (tmp_path / "small").exists()
    shrink(source)
    ours, theirs = (read_json(at / "config.json") for at in (tmp_path / "small", source / "model"))
    assert ours == theirs | {"vocab_size": len(Vocabulary.find(tmp_path / "small"))}
    assert bertkit.load(tmp_path / "small")(CORPUS) == bertkit.load(source)(CORPUS)
    for folder in (tmp_path / "small", tmp_path / "corpus.txt"):
        assert "not an empty folder" in shrink(source, refusal, output_dir=folder)


def write_lines(path, lines):
    path.write_text("\n".join(lines) + "\n")
    return path


@pytest.mark.slow
def test_it_is_refused_if_answers_change_on_text_that_did_not_choose_the_tokens(trained, tmp_path):
    source, texts = str(trained("classifier")), [text for text, _ in TOPICS]
    # Twice over, so that a held-out line would find its words in its own copy.
    corpus = write_lines(tmp_path / "a.txt", texts * 2)
    flags = {"input_file": corpus, "input_format": "sentences", "output_dir": tmp_path / "small"}
    message = refusal("shrink", source, **flags)
    assert "held-out rows, but 99.0% are needed, so nothing was written" in message
    assert not (tmp_path / "small").exists()
    printed = run("shrink", source, message.split()[-1].removesuffix("."), **flags)
    assert f" of {len({*texts})} held-out rows" in printed and "Wrote" in printed


@pytest.mark.slow
def test_a_corpus_whose_words_all_recur_is_accepted(trained, tmp_path):
    words, draw = " ".join(text for text, _ in TOPICS).split(), random.Random(0)
    lines = [" ".join(draw.sample(words, len(words))) for _ in range(30)]
    flags = {"input_file": write_lines(tmp_path / "a.txt", lines), "input_format": "sentences"}
    printed = run("shrink", str(trained("ner")), output_dir=tmp_path / "b", **flags)
    assert "change on 0 of 30 held-out sentences" in printed and "too few to show" in printed


@pytest.mark.slow
@pytest.mark.parametrize("source", ["classifier", "pretraining", FAMILIES / "roberta"])
def test_the_count_is_that_of_the_model_that_is_written(source, shrink, trained, tmp_path):
    source = trained(source) if isinstance(source, str) else source
    texts = [f"{text} [MASK]" for text, _ in TOPICS if text not in CORPUS]
    rows = write_lines(tmp_path / "rows.txt", texts)
    try:
        printed = shrink(source, eval_file=rows, min_agreement=1e-9)
    except Failed as failure:  # since no answer stayed the same
        printed = failure.args[1]
        shrink(source)
    whole, small = (
        [getattr(answer, "label", None) or answer[0].tokens[0] for answer in model(texts)]
        for model in map(bertkit.load, (source, tmp_path / "small"))
    )
    changed = sum(map(operator.ne, whole, small))
    assert changed and f"change on {changed} of {len(texts)} held-out" in printed


@pytest.mark.slow
def test_a_model_of_pairs_needs_rows_that_are_held_out_of_the_corpus(trained, tmp_path):
    source, path = str(trained("squad")), ORIGINAL / "questions.json"
    texts = [text for row in squad.read(str(path), needs_answers=False).inputs() for text in row]
    corpus = write_lines(tmp_path / "a.txt", [" ".join(text.split()) for text in texts])
    flags = {"input_file": corpus, "input_format": "sentences", "output_dir": tmp_path / "small"}
    assert "Give --eval_file" in refusal("shrink", source, **flags)
    assert "nothing was written" in refusal("shrink", source, eval_file=path, **flags)
