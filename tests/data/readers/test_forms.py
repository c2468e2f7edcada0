"""Each task reads the same rows from every container, and from the forms of other tools."""

import json
import random
import re

import datasets
import pandas as pd
import pytest
from helpers import CASES, PRETRAINED, in_every_file, read_json, run

import bertkit
from bertkit.__main__ import script
from bertkit.data import DataError
from bertkit.data.features import entities
from bertkit.data.readers import labelled, tables
from bertkit.errors import UsageError
from bertkit.library.rows import as_input
from bertkit.tasks import swag
from bertkit.tasks.classifier import sources
from bertkit.tasks.embedding import reading as embedding
from bertkit.tasks.ner import reading as ner
from bertkit.tasks.squad import reading as squad
from bertkit.training import Plan

ROWS = CASES / "rows"
READERS = {
    "classifier": lambda plan: sources.read_tables(plan.options, None, {}, lambda: False),
    "ner": ner.read_splits,
    "squad": squad.read_splits,
    "swag": swag.Swag.read_splits,
    "embedding": embedding.read_splits,
}
EXAMPLES = {
    "classifier": lambda data: [*zip(data.inputs(), data.labels_by_row(), strict=True)],
    "ner": lambda data: [(s.words, s.tags) for s in data.sentences],
    "squad": lambda data: [question[1:] for question in data.questions],
    "swag": lambda data: [*zip(data.texts, data.endings, data.labels, strict=True)],
    "embedding": lambda data: [row[1:] for row in data.rows],
}


def read(task, train=None, split="train", **given):
    """A split as its script reads it."""
    given |= {"do_train": True} | ({"do_eval": True} if split == "dev" else {})
    given |= {} if train is None else {"train_file": as_input("train", train)}
    options = script(f"run_{task}").Options(**given, given=frozenset(given))
    return READERS[task](Plan(options, None, None)).splits[split]


def examples(task, train=None, **given):
    return EXAMPLES[task](read(task, train, **given))


@pytest.fixture
def write(tmp_path):
    def write(name, content):
        (path := tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        is_text = isinstance(content, str)
        path.write_text(content if is_text else "\n".join(map(json.dumps, content)), "utf-8")
        return path

    return write


@pytest.fixture(autouse=True)
def all_messages(caplog):
    caplog.set_level("INFO", "bertkit")


WORDS = ["river", "Huế", "it's", '"so"', "a,b", "x;y", "[1]", "NA", "null", "7", "#", "\\", "😀"]


def random_rows(kind, rng):
    """Rows, and the examples that they are."""

    def words():
        return ["the", *rng.choices(WORDS, k=rng.randint(1, 25))]

    def text():
        return rng.choice([" ", " ", "\n"]).join(words())

    def one(number):
        a, b, negatives = text(), text(), [text() for _ in range(rng.randint(0, 3))]
        if kind == "classifier":
            return {"text": a, "label": "xy"[number % 2]}, ((a,), ("xy"[number % 2],))
        if kind == "classifier of sets":
            labels = rng.sample(["food", "chef's", "giá cả"], 1 + number % 2)
            return {"text": a, "text_pair": b, "labels": labels}, ((a, b), tuple(labels))
        if kind == "ner":
            tokens = words()
            tags = rng.choices(["O", "B-PER", "B-LOC"], k=len(tokens))
            return {"tokens": tokens, "ner_tags": tags}, (tokens, tags)
        if kind == "squad":
            b = f" {b}"  # a space that its offset counts
            answer, start = b.split()[-1], len(b) - len(b.split()[-1])
            answers = {"text": [answer], "answer_start": [start]}
            return {"question": a, "context": b, "answers": answers}, (a, b, [answer], start)
        if kind == "swag":
            endings = {f"ending{n}": text() for n in range(4)}
            whole = [f"{b} {ending}" for ending in endings.values()]
            row = {"sent1": a, "sent2": b, **endings, "label": number % 4}
            return row, (a, whole, str(number % 4))
        if kind == "embedding":
            return {"query": a, "pos": [b], "neg": negatives}, (a, b, tuple(negatives), None)
        return {"sentence1": a, "sentence2": b, "score": number / 4}, (a, b, (), number / 4)

    return [[*part] for part in zip(*map(one, range(rng.randint(5, 9))), strict=True)]


@pytest.mark.parametrize("kind", [*READERS, "classifier of sets", "embedding of scores"])
def test_every_container_gives_the_same_examples(kind, tmp_path):
    for seed in range(5):
        rows, expected = random_rows(kind, random.Random(seed))
        in_memory = [rows, pd.DataFrame(rows), datasets.Dataset.from_list(rows)]
        for container in in_every_file(rows, tmp_path) + in_memory:
            assert examples(kind.split()[0], container) == expected, (seed, container)


@pytest.mark.parametrize(
    "name, form",
    [
        ("table.parquet", ""),
        ("fasttext.txt", " of fastText's format"),
        ("spacy_cats.jsonl", " of spaCy's format"),
        ("label_studio_choices.json", " of Label Studio's JSON"),
    ],
)
def test_classes_as_other_tools_write_them(name, form, caplog):
    actual = examples("classifier", ROWS / name)
    assert len(actual) == 24 and f"24 rows{form}, with" in caplog.text
    assert all(label == ("praise" if "works" in text else "fault") for (text,), (label,) in actual)


@pytest.mark.parametrize(
    "name, content",
    [
        ("fasttext.train", "__label__x __label__y a\n\nb __label__y\n"),
        ("doccano.jsonl", [{"text": "a", "label": ["x", "y"]}, {"text": "b", "label": ["y"]}]),
        ("doccano_1.jsonl", [{"data": "a", "label": ["x", "y"]}, {"data": "b", "label": ["y"]}]),
        (
            "prodigy.jsonl",
            [
                {
                    "text": text,
                    "options": [{"id": "x"}, {"id": "y"}],
                    "accept": chosen,
                    "answer": answer,
                }
                for text, chosen, answer in [("a", [*"xy"], "accept"), ("b", ["y"], "accept")]
                + [("c", ["x"], "ignore")]
            ],
        ),
        (
            "spacy.jsonl",
            [{"text": "a", "cats": {"x": True, "y": 1}}, {"text": "b", "cats": {"x": 0, "y": 1}}],
        ),
        (
            "studio.csv",
            'annotation_id,annotator,id,mood,text\n1,1,1,"{""choices"":[""x"",""y""]}",a\n'
            "2,1,2,y,b\n",
        ),
    ],
)
def test_several_labels_as_other_tools_write_them(name, content, write):
    actual = examples("classifier", write(name, content))
    assert actual == [(("a",), ("x", "y")), (("b",), ("y",))]


def test_a_line_that_fasttext_passes_over_is_counted(write, caplog):
    assert len(read("classifier", write("a.txt", "__label__x a\nb\n__label__y c\n"))) == 2
    assert "Left out: 1 rows with no label" in caplog.text


def test_a_folder_for_each_class(write, tmp_path, caplog):
    for name in ("train/x/1.txt", "train/y/2.txt", "train/unsup/3.txt", "train/README", "val/x/4"):
        write(f"set/{name}", f"Of {name}\nand more.")
    actual = examples("classifier", data_dir=str(tmp_path / "set"))
    assert actual == [((f"Of train/{n}.txt\nand more.",), (n[0],)) for n in ("x/1", "y/2")]
    assert "Left out: 2 files outside the class folders" in caplog.text
    assert examples("classifier", data_dir=str(tmp_path / "set" / "train")) == actual
    assert read("classifier", split="dev", data_dir=str(tmp_path / "set")).labels == ["x"]
    with pytest.raises(DataError, match="contains more folders"):
        read("classifier", tmp_path / "set")


def test_a_data_set_as_the_hub_lays_it_out(tmp_path):
    rows = [
        {"text": t, "label": n % 2, "tokens": [t], "ner_tags": [n % 2]}
        for n, t in enumerate("abcd")
    ]
    whole = datasets.Dataset.from_list(rows)
    whole = whole.cast_column("label", datasets.ClassLabel(names=["bad", "good"]))
    whole = whole.cast_column("ner_tags", datasets.List(datasets.ClassLabel(names=["O", "B-X"])))
    for shard in range(2):
        whole.shard(2, shard).to_parquet(tmp_path / f"data/train-0000{shard}-of-00002.parquet")
    whole.take(1).to_parquet(tmp_path / "data/validation-00000-of-00001.parquet")
    assert read("classifier", data_dir=str(tmp_path)).labels == ["bad", "good"] * 2
    assert read("ner", data_dir=str(tmp_path)).all("tags") == ["O", "B-X"] * 2
    assert read("ner", split="dev", data_dir=str(tmp_path)).all("words") == ["a"]
    (tmp_path / "train.csv").write_text("text,label\na,x\nb,y\n")
    assert read("classifier", data_dir=str(tmp_path)).labels == ["x", "y"]
    (tmp_path / "train.csv").unlink()
    (tmp_path / "data/train-00001-of-00002.parquet").unlink()
    with pytest.raises(DataError, match="has 1 of 2 shards"):
        read("classifier", data_dir=str(tmp_path))


def test_entities_as_other_tools_write_them(write):
    words = pd.read_csv(ROWS / "ner_word_a_row.csv")
    first_ids = words.assign(sentence_id=words.sentence_id.mask(words.sentence_id.duplicated()))
    names = ["ner_word_a_row.csv", "ner_lists_in_csv.csv", "conll_id_comments.conll"]
    headless = write("a.tsv", words.to_csv(sep="\t", header=False, index=False))
    numbered = words.assign(id=words.groupby("sentence_id").cumcount()).drop(columns="sentence_id")
    documents = words.assign(doc_id=words.sentence_id, sentence_id=0)
    for train in [*(ROWS / n for n in names), words, first_ids, headless, numbered, documents]:
        data = read("ner", train)
        assert (len(data), len(entities.in_file(data))) == (6, 12), train
        assert data.sentences[0].words == ["Mara", "visited", "Lisbon", "."]
    with pytest.raises(DataError, match="nothing shows where a sentence ends"):
        read("ner", words.drop(columns="sentence_id"))
    with pytest.raises(DataError, match="the rows of a sentence are not together"):
        read("ner", words.iloc[[row for first in range(4) for row in range(first, 24, 4)]])


@pytest.mark.parametrize(
    "content",
    [
        "# global.columns = ID FORM NER MISC\n# text = #tag Ann\n"
        "1\t#tag\tO\t_\n2\tAnn\tB-PER\tSpaceAfter=No\n",
        "#\thttp://example.org/\t[2009-10-17]\n1\t#tag\tO\tO\n2\tAnn\tB-PER\tO\n",
        "<title>A day</title>\n<editor>Bo</editor>\n<s>\n"
        "#tag\tN\tB-NP\tO\tO\nAnn\tNNP\tB-NP\tB-PER\tO\n</s>\n",
        "# The first of its kind\n#tag O\nAnn B-PER\n",
    ],
    ids=["conllup", "germeval", "vlsp", "comment"],
)
def test_comments_and_markup_are_no_words(content, write):
    assert examples("ner", write("a.txt", content)) == [(["#tag", "Ann"], ["O", "B-PER"])]


def test_the_outermost_of_several_columns_of_entities_is_read(write):
    lines = "Hue\tB-ORG\tB-LOC\tO\nState\tI-ORG\tI-LOC\tB-ORG\n" + "Ann\tB-LOC\tO\tO\n" * 3
    lines += "Hue\tB-ORG\tO\tO\nCo\tI-ORG\tB-ORG\tO\n"
    assert read("ner", write("a.txt", lines)).all("tags")[:3] == ["B-ORG", "I-ORG", "B-LOC"]
    with pytest.raises(DataError, match="line 8: the line has 3 columns, but .* have 4"):
        read("ner", write("a.txt", lines + "Bo\tB-PER\tO\n"))


def test_a_column_of_tags_alone_is_refused(write):
    with pytest.raises(DataError, match="line 1: 'ner_tags' has no tag"):
        read("ner", write("a.txt", "ner_tags\n" + "['B-PER' 'O' 'O']\n" * 5))


def test_answers_in_columns_of_their_own(tmp_path):
    rows = [
        {"answer_text": ["Ann", "Ann Lee"], "answer_start": [7, 7]},
        {"answer_text": "Ann", "answer_start": 7},
        {"answer_text": "", "answer_start": -1},
    ]
    rows = [{"question": "Who?", "context": "It\r\nis Ann Lee."} | row for row in rows]
    pd.DataFrame(rows).to_csv(tmp_path / "a.csv")
    for train in (rows, tmp_path / "a.csv"):
        actual = [row[2:] for row in examples("squad", train)]
        assert actual == [(["Ann", "Ann Lee"], 7), (["Ann"], 7), ([], None)]


def test_a_file_to_predict_keeps_its_cells(write):
    rows = [{"text": "a", "cats": {"x": 0.9}}, {"text": "b", "cats": {"x": 0.1}}]
    for path in (write("a.jsonl", rows), write("a.csv", "text,label\na,\"['x', 'y']\"\n")):
        data = labelled.read_labelled(str(path), labelled.Columns(), needs_labels=False)
        assert data.table.rows == tables.read_table(str(path), ["text"]).rows


def test_a_text_in_brackets_is_no_list():
    rows = [{"query": f"{text}?", "text": text, "pos": "NUM"} for text in ("(1939-1945)", "[sic]")]
    assert [row[1] for row in examples("embedding", rows)] == ["(1939-1945)", "[sic]"]


def test_search_data_as_other_tools_write_it():
    rows = read("embedding", ROWS / "flag_pos_neg_lists.jsonl").rows
    negatives = {text for row in rows for text in row.negatives}
    assert (len({row.query for row in rows}), len(rows), len(negatives)) == (12, 18, 33)
    rows = read("embedding", ROWS / "passages_as_objects.jsonl").rows
    assert (len(rows), sum(len(row.negatives) for row in rows)) == (12, 36)
    assert rows[0].passage == "kettle Wipe the kettle with a damp cloth."
    rows = read("embedding", ROWS / "triples_no_header.tsv", columns="query,positive,negative").rows
    assert len(rows) == 24 and rows[0].negatives == ("The kettle was sold last spring.",)


def test_nli_is_read_as_triplets(write):
    names = str(write("names", "entailment\nneutral\ncontradiction\n"))
    actual = examples("embedding", ROWS / "nli_numbered_labels.jsonl", label_names_file=names)
    assert len(actual) == 12 and actual[0][1:3] == (
        "Someone is fixing a kettle.",
        ("Nobody touches the kettle.",),
    )


def test_more_negatives_than_fit_are_sampled(caplog):
    negatives = [f"Not {n}." for n in range(1001)]
    rows = [{"query": "Why?", "passage": "So.", "negatives": negatives}]
    (row,) = read("embedding", rows).rows
    assert len({*row.negatives} & {*negatives}) == 64 and "a random 64" in caplog.text
    with pytest.raises(DataError, match="NumPy has left out"):
        read("embedding", [rows[0] | {"negatives": str(pd.array(negatives).to_numpy())}])


def test_beirs_queries_are_ranked_against_its_whole_corpus(tmp_path):
    folder = ROWS / "beir_folder"
    assert len(read("embedding", data_dir=str(folder))) == 9
    dev = read("embedding", split="dev", data_dir=str(folder))
    assert (len(dev), len(dev.corpus)) == (3, 24)
    how = {"data_dir": folder, "init_checkpoint": PRETRAINED, "output_dir": tmp_path}
    run("run_embedding", "--do_eval", **how)
    model = bertkit.load(PRETRAINED)
    queries = model.encode([row.query for row in dev.rows], normalize_embeddings=True)
    cosines = queries @ model.encode(dev.corpus, batch_size=5, normalize_embeddings=True).T
    true_cosines = [cosines[n, dev.corpus.index(row.passage)] for n, row in enumerate(dev.rows)]
    ranks = [(row >= cosine).sum() for row, cosine in zip(cosines, true_cosines, strict=True)]
    assert max(ranks) > 3
    metrics = read_json(tmp_path / "metrics.json")
    assert metrics["recall_at_10"] == pytest.approx(sum(rank <= 10 for rank in ranks) / 3)


def test_what_fits_two_forms_is_refused(write):
    rows = [{"text": t, "label": t, "cats": {"x": int(t == "a"), "y": 0}} for t in "ab"]
    with pytest.raises(DataError, match="'label', 'cats' could each be"):
        read("classifier", rows)
    assert read("classifier", rows, label_column="label").labels == ["a", "b"]


@pytest.mark.parametrize("task", READERS)
def test_an_unknown_form_is_shown_a_row_that_is_read(task):
    with pytest.raises(DataError, match="Its columns are 'foo', 'bar'") as refusal:
        read(task, [{"foo": "a", "bar": "b"}])
    shown = json.JSONDecoder().raw_decode(str(refusal.value).partition("Example row: ")[2])[0]
    assert len(read(task, [shown] * 2)) == 2


TWO_TAGS = "Ann B-PER B-PER\nleft O O\n\nBo O B-PER\n"
ADVICE = [  # a file that is refused; the flags that the message names, with the user's own values
    ("classifier", "multihot.csv", {"multi_label": True}, 24),
    ("classifier", "multihot.csv", {"literal_labels": True}, 24),
    ("classifier", "minus_one_is_a_class.csv", {"skip_unlabelled": True}, 30),
    ("classifier", "total_in_vietnamese.csv", {"literal_labels": True}, 21),
    ("classifier", "text,label\na,x\nb,\nc,y\n", {"skip_unlabelled": True}, 2),
    ("classifier", "text,label\na,x\nb,\nc,y\n", {"multi_label": True}, 3),
    ("classifier", "text,label\na,x#y\nb,y\nc,x\n", {"label_separator": "#"}, 3),
    ("classifier", 'text,label\na,"0,1"\nb,1\nc,0\n', {"label_separator": ","}, 3),
    ("classifier", "words,label\na,x\nb,y\n", {"text_column": "words"}, 2),
    ("classifier", "text,kind\na,x\nb,y\n", {"label_column": "kind"}, 2),
    ("classifier", "a,x\nb,y\nc,x\n", {"columns": "text,label"}, 3),
    ("classifier", "__label__x,a b\n__label__y,c\n" * 2, {"columns": "label,text"}, 4),
    ("ner", TWO_TAGS, {"tag_column": 2}, 2),
    ("ner", TWO_TAGS, {"tag_column": 3}, 2),
    (
        "ner",
        "Ann\tB-PER\t0\nBo\tO\t0\nCy\tO\t0\nDi\tO\t1\nEd\tO\t1\n",
        {"columns": "word,tag,sentence_id"},
        2,
    ),
    ("embedding", "triples_no_header.tsv", {"columns": "query,positive,negative"}, 24),
    ("embedding", "nli_numbered_labels.jsonl", {"score_column": "label"}, 37),
    ("embedding", "asked,passage\na,b\nc,d\n", {"query_column": "asked"}, 2),
    ("embedding", "query,passage\na,B-123\nc,B-124\n", {"passage_column": "passage"}, 2),
]


@pytest.mark.parametrize("task, source, advice, count", ADVICE)
def test_the_advice_of_a_refusal_works(task, source, advice, count, write):
    path = write("a.txt", source) if "\n" in source else ROWS / source
    with pytest.raises((DataError, UsageError)) as refusal:
        read(task, path)
    assert advice.keys() <= {*re.findall(r"--(\w+)", str(refusal.value))}
    assert len(read(task, path, **advice)) == count
