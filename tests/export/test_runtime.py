"""The runtime must tokenize and decode exactly as the TensorFlow ops do."""

import concurrent.futures
import dataclasses
import functools
import json
import random
import shutil
import subprocess
import sys
import unicodedata
import venv

import pytest
from helpers import (
    CASES,
    DOCUMENTS,
    FAMILIES,
    PRETRAINED,
    ROOT,
    plain,
    python,
    read_json,
    real_data,
    released,
    run,
)

import bertkit
from bertkit import modeling
from bertkit.data import Tokenizer, Vocabulary
from bertkit.data.features import entity_words
from bertkit.data.tokenization.tokenizer import as_tensor
from bertkit.modeling.layers import seeded
from bertkit.runtime import UsageError, tokenizer, vocabulary, word_parts

WORDS = " ".join(DOCUMENTS[0] + DOCUMENTS[1]).split()
BITS = [
    *"   \n\t\r.,'’-_/@²ﬁ▁ΣσİÅ\u2126\u00a0\u200d\u0301\u0302\u0323\u0651\u064e\ufffd\0",
    *(
        "'s",
        "'ll",
        "U.S.",
        "Mr.",
        "3.14",
        "http://a.b/c",
        "[E1]",
        "covid",
        "[SEP]",
        "</s>",
        "[MASK]",
    ),
    *("Việt", unicodedata.normalize("NFD", "Việt 한"), "東京", "was good", "\n\n", "\U0010fff0"),
]


@functools.cache
def random_texts(count, most=14):
    rng, kinds = random.Random(0), ("Cs", "Cn")
    known = [chr(p) for p in range(0x20000) if unicodedata.category(chr(p)) not in kinds]

    def part():
        start = rng.randrange(rng.choice([2000, 12000, len(known)]))
        rare = "".join(rng.choices(known[start : start + 60], k=rng.randrange(4)))
        return rng.choice([rng.choice(BITS), rng.choice(BITS), f" {rng.choice(WORDS)}", rare])

    return ["".join(part() for _ in range(rng.randrange(most))) for _ in range(count)]


def require_same_tokens(source, texts, folder):
    source.write(str(folder / "vocab.txt"))
    ours = tokenizer.Tokenizer(vocabulary.read(folder))
    columns = (column.to_list() for column in Tokenizer(Vocabulary.find(folder))(texts))
    expected = [[*zip(*row, strict=True)] for row in zip(*columns, strict=True)]
    pairs = zip(texts, map(ours, texts), expected, strict=True)
    assert [(ascii(text), a, b) for text, a, b in pairs if a != b][:3] == []
    assert ours.ids(texts[1]) == [index for index, *_ in expected[1]]


def added(**changes):
    base = Vocabulary.find(CASES / "models" / "added_tokens")
    phrase = base.added[0]._replace(
        content="Was Good", normalized=True, single_word=True, is_piece=False
    )
    return dataclasses.replace(
        base, tokens=(*base.tokens, phrase.content), added=(*base.added, phrase), **changes
    )


VOCABULARIES = {
    **{
        n: functools.partial(Vocabulary.find, FAMILIES / n)
        for n in ("mpnet", "roberta", "xlm-roberta", "phobert", "deberta", "modernbert", "mmbert")
    },
    "for words": lambda: Vocabulary.find(FAMILIES / "roberta").for_words(),
    "added tokens": added,
    "with accents": lambda: added(strip_accents=False, tokenize_chinese_chars=False),
    "cased": lambda: dataclasses.replace(
        Vocabulary.find(PRETRAINED), do_lower_case=False, strip_accents=False, keep_underscores=True
    ),
}


@pytest.mark.parametrize("name", VOCABULARIES)
def test_tokens_and_their_spans_are_bertkits_on_random_text(name, tmp_path):
    runs = ["the " + "a" * 4001, "a" * 200, "a" * 201, " " * 2500]
    require_same_tokens(VOCABULARIES[name](), [*random_texts(3000), *runs], tmp_path)


@pytest.mark.real
@pytest.mark.parametrize(
    "name",
    [
        "google-bert/bert-base-uncased",
        "google-bert/bert-base-multilingual-cased",
        "FacebookAI/xlm-roberta-base",
        "answerdotai/ModernBERT-base",
    ],
)
def test_tokens_and_their_spans_are_bertkits_with_released_vocabularies(name, tmp_path):
    articles = [
        a
        for language in ("en", "vi")
        for a in read_json(real_data(f"squad/xquad.{language}.json"))["data"]
    ]
    prose = [paragraph["context"] for article in articles for paragraph in article["paragraphs"]]
    require_same_tokens(
        Vocabulary.find(released(name).folder), [*prose, *random_texts(3000)], tmp_path
    )


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"joiners": "", "prefixes": "@#", "splits_possessives": False},
        {"by_character": ("kana", "thai", "digits"), "marks_apart": True},
    ],
)
def test_words_are_split_alike(changes):
    rules, texts = entity_words.Rules(**changes), random_texts(3000)
    words, split = entity_words.split(as_tensor(texts), rules), word_parts.splitter(rules)
    spans = [*zip(words.starts.numpy(), words.ends.numpy(), strict=True)]
    bounds = words.text_splits.numpy()
    assert [
        ascii(t) for i, t in enumerate(texts) if split(t)[0] != spans[bounds[i] : bounds[i + 1]]
    ] == []


TEXTS = [*random_texts(40, 40), " ".join(WORDS * 3), ""]
OTHERS, MASKED = TEXTS[::-1], [f"{text}[MASK]{text[:20]}" for text in TEXTS]
TAGS = {"labels": ["O", "B-A", "I-A", "E-A", "S-B", "I-B"]}
SPANS = {"doc_stride": 7, "max_query_length": 6, "n_best_size": 9, "max_answer_length": 5}
PROMPTS = modeling.SentenceModules(
    "max", 6, prompts={"query": "who: ", "a": "the "}, default_prompt_name="a"
)
CLASSES = modeling.BertClassifier
CASES_OF_HEADS = {  # the head, its arguments, its settings, its family, and calls
    "windows": (
        CLASSES,
        {"num_labels": 3},
        {"long_texts": "windows", "max_windows": 5, "sure_above": 0.45},
        "roberta",
        [("predict", TEXTS), ("predict", TEXTS, OTHERS), ("explain", WORDS[0])],
    ),
    "sets": (
        CLASSES,
        {"num_labels": 3, "multi_label": True},
        {"long_texts": "head_and_tail", "thresholds": [0.3, 0.5, 0.6], "pairs": True},
        "electra",
        [("predict", TEXTS, OTHERS)],
    ),
    "grades": (
        CLASSES,
        {"num_labels": 1, "score_activation": "sigmoid"},
        {"grades": [1, 4], "pairs": True, "long_texts": "windows", "window_pooling": "mean"},
        "electra",
        [("predict", TEXTS, OTHERS), ("rank", "Who?", WORDS[:4])],
    ),
    "relevance": (
        CLASSES,
        {"num_labels": 1},
        {"classes": ["no", "yes"], "pairs": True},
        "phobert",
        [("predict", TEXTS, OTHERS)],
    ),
    "tags": (
        modeling.BertTokenClassifier,
        TAGS,
        {},
        "modernbert",
        [("predict", TEXTS), ("tag", [text.split(" ") for text in TEXTS])],
    ),
    "tags by span": (
        modeling.BertTokenClassifier,
        {"labels": ["O", "B-A", "I-A", "B-B", "I-B"]},
        {"tags_by_span": True},
        "roberta",
        [("predict", TEXTS), ("tag", [text.split(" ") for text in TEXTS])],
    ),
    "spans": (modeling.BertSpanLabeler, {}, SPANS, "electra", [("predict", OTHERS, TEXTS)]),
    "spans or none": (
        modeling.BertSpanLabeler,
        {},
        SPANS | {"version_2_with_negative": True, "null_score_diff_threshold": -0.5},
        "roberta",
        [("predict", OTHERS, TEXTS)],
    ),
    "choices": (
        modeling.BertMultipleChoice,
        {},
        {},
        "electra",
        [("predict", TEXTS[:4], [WORDS[:3], WORDS[3:5]] * 2)],
    ),
    "masks": (modeling.BertPretrainer, {}, {}, "roberta", [("predict", MASKED)]),
    "vectors": (
        modeling.BertEmbedder,
        {"modules": PROMPTS},
        {},
        "mpnet",
        [("predict", TEXTS), ("encode", TEXTS, "query"), ("encode", [])],
    ),
    "tokens": (modeling.BertModel, {}, {}, "electra", [("predict", TEXTS), ("encode", TEXTS)]),
}


def export_of(name, folder, format="onnx"):
    head, arguments, settings, family, _ = CASES_OF_HEADS[name]
    config = dataclasses.replace(
        modeling.Pretrained(FAMILIES / family).config(), initializer_range=0.5
    )
    with seeded(0):
        head(config, **arguments).save_pretrained(folder / "model", max_seq_length=24, **settings)
    source = Vocabulary.find(FAMILIES / family)
    (source.for_words() if name.startswith("tags") else source).write(
        str(folder / "model" / "vocab.txt")
    )
    run("export", str(folder / "model"), format=format, output_dir=folder / "export")
    return bertkit.load(folder / "export")


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES_OF_HEADS)
def test_each_head_gives_its_models_results(name, tmp_path):
    exported, model = export_of(name, tmp_path), bertkit.load(tmp_path / "model")
    for method, *arguments in CASES_OF_HEADS[name][-1]:
        ours, expected = (getattr(predictor, method)(*arguments) for predictor in (exported, model))
        assert [*map(type, ours)] == [*map(type, expected)]
        assert plain(ours) == pytest.approx(plain(expected), abs=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("format", ["onnx", "litert"])
def test_threads_may_share_a_predictor(format, tmp_path):
    model = export_of("sets", tmp_path, format)
    with concurrent.futures.ThreadPoolExecutor(8) as pool:
        assert [*pool.map(model, TEXTS * 5, OTHERS * 5)] == [*map(model, TEXTS, OTHERS)] * 5
    with pytest.raises(UsageError, match="text, row 1: A text may have 2,000,000 bytes"):
        model(["a", "é" * 1_000_001], "b")


@pytest.mark.slow
def test_it_installs_alone_and_bertkit_loads_an_export_without_tensorflow(tmp_path):
    expected = dataclasses.asdict(export_of("spans", tmp_path)("Who?", WORDS[1]))
    code = "import bertkit, sys; print(bertkit.load(sys.argv[1])('a', 'b').end); "
    code += "assert not {'tensorflow', 'keras'} & {*sys.modules}"
    assert python(code, tmp_path / "export", cwd=ROOT).strip().isdigit()
    code = "import sys; from bertkit.__main__ import main; main(); "
    code += "assert not {'tensorflow', 'keras'} & {*sys.modules}"
    for texts, given in ([f"Who? ||| {WORDS[1]}"], ""), ([], f"Who? ||| {WORDS[1]}\n"):
        printed = python(code, "predict", tmp_path / "export", *texts, input=given, cwd=ROOT)
        assert json.loads(printed) == pytest.approx(expected)

    source = shutil.copytree(ROOT / "bertkit" / "runtime", tmp_path / "source")
    venv.create(tmp_path / "env", with_pip=False)
    pip = [sys.executable, "-m", "pip", "--python", tmp_path / "env" / "bin" / "python"]
    subprocess.run([*pip, "install", "--quiet", "--no-compile", source], check=True)

    def command(given):
        words = [tmp_path / "env" / "bin" / "bertkit-runtime", tmp_path / "export"]
        return subprocess.run(words, input=given, capture_output=True, cwd=tmp_path)

    as_json = json.dumps({"question": "Who?", "context": WORDS[1]})
    printed = command(f"\ufeffWho? ||| {WORDS[1]}\r\n{as_json}\n".encode()).stdout
    assert [*map(json.loads, printed.splitlines())] == [pytest.approx(expected, abs=1e-5)] * 2
    for given, cause in {
        b"Who?": b"Put |||",
        b"a ||| \xff": b"not UTF-8",
        b'{"a': b"not valid JSON",
    }.items():
        failed = command(given)
        assert failed.returncode == 1 and failed.stderr.startswith(b"Error: standard input, line 1")
        assert cause in failed.stderr
