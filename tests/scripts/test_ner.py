import gzip
import random
import unicodedata

import pytest
import tensorflow as tf
from helpers import PRETRAINED, read_json, refusal, run

from bertkit.data import DataError, Tokenizer, Vocabulary
from bertkit.data.features import entities, entity_words, tagging
from bertkit.data.io import ragged
from bertkit.data.readers import conll
from bertkit.data.tokenization.tokenizer import as_tensor
from bertkit.data.tokenization.vocabulary import SPECIAL_TOKENS

pytestmark = pytest.mark.saved_models(False)

SCHEMES = {
    "IOB1": "I-PER I-PER B-PER O I-LOC I-LOC I-LOC",
    "IOB2": "B-PER I-PER B-PER O B-LOC I-LOC I-LOC",
    "BIOES": "B-PER E-PER S-PER O B-LOC I-LOC E-LOC",
    "BILOU": "B-PER L-PER U-PER o b-LOC I-LOC L-LOC",
}


@pytest.fixture
def read(tmp_path):
    def read(text, needs_tags=True):
        (tmp_path / "a.conll").write_bytes(text.encode())
        return conll.read(str(tmp_path / "a.conll"), needs_tags=needs_tags)

    return read


@pytest.mark.parametrize("scheme", SCHEMES)
def test_every_scheme_gives_the_same_labels(read, scheme):
    data = read("".join(f"word NN {tag}\n" for tag in SCHEMES[scheme].split()))
    labels = entities.label_names(data)
    assert labels == ("O", "B-LOC", "I-LOC", "B-PER", "I-PER")
    assert [labels[index] for index in entities.tag_ids(data, labels)] == SCHEMES["IOB2"].split()
    theirs = sorted(set(SCHEMES["BIOES"].split()))  # a checkpoint may have another scheme
    assert [theirs[index] for index in entities.tag_ids(data, theirs)] == SCHEMES["BIOES"].split()


def test_every_way_to_save_a_file_gives_the_same_sentences(tmp_path):
    rng = random.Random(0)
    clean = [[("Hà", "B-LOC"), ("Nội", "I-LOC"), ('"', "O")], [("NA", "O"), ("null", "B-TỔ")]]
    for _ in range(100):
        gap, edge = rng.choice([" ", "\t", "  ", " NN ", "\tNN\t"]), rng.choice(["", " ", "\t"])
        blocks = ["".join(f"{word}{gap}{tag}{edge}\n" for word, tag in rows) for rows in clean]
        text = rng.choice(["", "\n"]) + rng.choice(["\n", "\n\n", "\t\n", " \n"]).join(blocks)
        text = unicodedata.normalize(rng.choice(["NFC", "NFD"]), text[: rng.choice([-1, None])])
        text = rng.choice(["", "\ufeff"]) + text.replace("\n", rng.choice(["\n", "\r\n"]))
        path = tmp_path / rng.choice(["a.conll", "thực thể.TXT", "a.txt.gz"])
        path.write_bytes((gzip.compress if path.suffix == ".gz" else bytes)(text.encode()))
        found = [
            [(unicodedata.normalize("NFC", w), t) for w, t in zip(s.words, s.tags, strict=True)]
            for s in conll.read(str(path), needs_tags=True).sentences
        ]
        assert found == clean, text


def test_files_as_people_save_them(read):
    data = read(
        "\ufeff-DOCSTART- -X- O\r\n\r\n\r\nHà Nội\tB-LOC \r\n#\tO\r\n\t\r\n# sent_id = 2\r\nb   "
        "O\r\n-DOCSTART- O\r\nc O"
    )
    assert [(s.words, s.tags, s.lines, s.document) for s in data.sentences] == [
        (["Hà Nội", "#"], ["B-LOC", "O"], [4, 5], 1),
        (["b"], ["O"], [8], 1),
        (["c"], ["O"], [10], 2),
    ]
    again = read("".join(conll.prediction_lines(data, ["O"] * 4)), needs_tags=False)
    assert [(s.words, s.document) for s in again.sentences] == [
        (s.words, s.document) for s in data.sentences
    ]
    assert not read("a\nb\n\nc\n", needs_tags=False).has_tags
    with pytest.raises(DataError, match="line 2: lines must have one word each"):
        read("Hello\nAnn left town.\n", needs_tags=False)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("\n\n", "is empty"),
        ("a O\nb\n", "line 2: 'b' has no tag"),
        ("a O\n\nb PERSON\n", "line 3: 'PERSON' is not a tag"),
        ("a O\n", "has no entities"),
        ("a B-PER\nb B-per\n", "line 2: the types PER and per differ only in case"),
    ],
)
def test_bad_files(read, text, message):
    with pytest.raises(DataError, match=message):
        entities.label_names(read(text))


@pytest.mark.parametrize("with_documents", [False, True])
def test_every_word_is_tagged_at_its_first_piece_with_all_the_context_that_fits(with_documents):
    rng = random.Random(0)
    vocabulary = Vocabulary((*SPECIAL_TOKENS, "##x", *(f"w{n}" for n in range(900))), False, False)
    lengths = [rng.randint(1, 25) for _ in range(30)]
    documents = sorted(rng.choices(range(5), k=30))
    words = [f"w{n}" + "x" * rng.choice([0, 0, 1, 15]) for n in range(sum(lengths))]
    words[7] = "\u200b"
    rows = tagging.encode(
        Tokenizer(vocabulary),
        as_tensor(words),
        ragged.splits(tf.constant(lengths)),
        14,
        tf.constant(documents) if with_documents else None,
    )
    ids = rows.features["input_ids"].numpy()
    assert tf.gather_nd(ids, rows.places).numpy().tolist() == [
        1 if n == 7 else n + 6 for n in range(len(words))
    ]

    unit = [
        documents[s] if with_documents else s
        for s, length in enumerate(lengths)
        for _ in range(length)
    ]
    for word, (row, _) in enumerate(rows.places.numpy()):
        assert {unit[i - 6] for i in ids[row] if i > 5} <= {unit[word]}
        pieces = sum(
            1 + text.count("x") for text, u in zip(words, unit, strict=True) if u == unit[word]
        )
        assert (ids[row] > 0).sum() == 2 + min(pieces, 12)


def split(text, rules):
    found = entity_words.split(as_tensor(["Before, this.", text]), rules)
    words, starts, ends = (
        column.numpy()[found.text_splits[1] :] for column in (found.words, found.starts, found.ends)
    )
    assert [text[a:b] for a, b in zip(starts, ends, strict=True)] == [
        word.decode() for word in words
    ]
    return " ".join(word.decode() for word in words)


def test_raw_text_is_split_as_conll_is():
    text = (
        "On 31/7,\u00a0the U.S. (Bộ Y_tế's) Mr. O'Neil paid $1,000.50 in 北京; see "
        "https://a.org/b?c=1."
    )
    expected = (
        "On 31/7 , the U.S. ( Bộ Y_tế 's ) Mr. O'Neil paid $ 1,000.50 in 北 京 ; see "
        "https://a.org/b?c=1 ."
    )
    for form in ("NFC", "NFD"):
        assert split(
            unicodedata.normalize(form, text), entity_words.Rules()
        ) == unicodedata.normalize(form, expected)


def test_raw_text_is_split_as_the_training_data_was():
    rules = entity_words.Rules.learn(["TP.", "@ann", "Ann's", "said.", "said", "said", *["-"] * 10])
    assert (
        split("TP. Huế said. @bo Bo's well-known 31/7", rules)
        == "TP. Huế said . @bo Bo's well - known 31/7"
    )


def test_a_trained_model_finds_its_entities(trained, task_files):
    folder = trained("ner")
    assert read_json(folder / "metrics.json") == {
        "f1": 1,
        "precision": 1,
        "recall": 1,
        "eval_examples": 5,
        "also_in_training": 5,
    }
    rows = [
        line.split("\t")
        for line in (folder / "predictions.conll").read_text("utf-8").splitlines()
        if line
    ]
    assert rows == [
        [*line.split(), line.split()[1]]
        for line in (task_files / "tags.conll").read_text("utf-8").splitlines()
        if line
    ]


def test_errors_are_listed_and_unknown_types_refused(trained, task_files, tmp_path):
    text, flags = (
        (task_files / "tags.conll").read_text("utf-8"),
        {"init_checkpoint": trained("ner"), "output_dir": tmp_path / "out"},
    )
    (tmp_path / "eng.testa").write_text(text.replace("café B-ORG", "café B-LOC"), "utf-8")
    printed = run("run_ner", "--do_eval", data_dir=tmp_path, **flags)
    assert "ORG     0.7500  1.0000  0.8571     3" in printed
    assert (tmp_path / "out" / "errors.tsv").read_text("utf-8").splitlines()[1:] == [
        "23\tmissed\tLOC\tcafé\tShe sells it at the café .",
        "23\tspurious\tORG\tcafé\tShe sells it at the café .",
    ]
    (tmp_path / "eng.testa").write_text(text.replace("café B-ORG", "café B-SHOP"), "utf-8")
    assert "line 23: the type 'SHOP' is not one" in refusal(
        "run_ner", "--do_eval", data_dir=tmp_path, **flags
    )


def test_with_no_data_it_says_how_to_get_conll(tmp_path):
    assert "Reuters" in refusal("run_ner", init_checkpoint=PRETRAINED, output_dir=tmp_path)
