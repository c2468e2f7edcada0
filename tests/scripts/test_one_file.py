"""NER, SQuAD and SWAG hold rows out of one file, and every script can start from random weights."""

import json

import pytest
from helpers import PRETRAINED, read_json, refusal, run

import bertkit
from bertkit import run_ner, run_squad, run_swag
from bertkit.errors import UsageError
from bertkit.tasks.common import holdout
from bertkit.tasks.ner import reading as ner
from bertkit.tasks.squad import reading as squad
from bertkit.tasks.swag import Swag
from bertkit.training import Plan

pytestmark = pytest.mark.saved_models(False)

TASKS = {
    "ner": (run_ner, ner.read_splits),
    "squad": (run_squad, squad.read_splits),
    "swag": (run_swag, Swag.read_splits),
}
ROWS = {  # 100 rows each, in which every second one belongs with the one before
    "ner": [
        {"text": f"{['Ann', 'ANN'][i % 2]} has {i // 2}", "label": [[0, 3, "PER"]]}
        for i in range(100)
    ],
    "squad": [
        {
            "question": f"Who {i}?",
            "context": f"Ann has {i // 2}",
            "answer": "Ann",
            "answer_start": 0,
        }
        for i in range(100)
    ],
    "swag": [
        {"sent1": f"Ann has {i // 2}", "sent2": "She", "label": i % 4}
        | {f"ending{n}": f"counts {i + n}" for n in range(4)}
        for i in range(100)
    ],
}


def write(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows), "utf-8")
    return str(path)


def divided(task, stored=None, **given):
    """Returns what the task has read, and its splits."""
    script, read = TASKS[task]
    options = script.Options(**given, given=frozenset(given))
    data = read(Plan(options, None, None, settings=stored or {}))
    return data, data.splits


@pytest.mark.parametrize("task", TASKS)
def test_a_tenth_is_held_out_in_groups_and_found_again(task, tmp_path):
    path = write(tmp_path / "train.jsonl", ROWS[task])
    read, splits = divided(task, train_file=path, seed=1)
    assert (len(splits["train"]), len(splits["dev"])) == (90, 10)
    train, dev = (
        {text.lower() for row in data.inputs() for text in row if " has " in text}
        for data in splits.values()
    )
    assert len(dev) == 5 and not train & dev
    assert (
        divided(task, data_dir=str(tmp_path), seed=1)[1]["dev"].checksum == splits["dev"].checksum
    )
    assert divided(task, train_file=path, seed=2)[1]["dev"].checksum != splits["dev"].checksum
    assert len(divided(task, train_file=path, do_train=True)[1]["train"]) == 100

    stored, later = (
        {**read.settings, "seed": 1, "holdout_seed": None},
        {"train_file": path, "do_eval": True},
    )
    _, again = divided(task, stored, seed=2, **later)
    assert [*again] == ["dev"] and again["dev"].checksum == splits["dev"].checksum
    with pytest.raises(UsageError, match="held out by the seed 1"):
        divided(task, stored, holdout_seed=2, **later)
    with pytest.raises(UsageError, match="trained with no rows held out"):
        divided(task, {"seed": 1}, **later)
    write(tmp_path / "train.jsonl", ROWS[task][::-1])
    with pytest.raises(UsageError, match="is not the file that this model was trained on"):
        divided(task, stored, **later)


@pytest.mark.parametrize(("count", "documents_in_dev"), [(20, 2), (4, None)])
def test_documents_are_held_out_whole_if_there_are_enough(count, documents_in_dev, tmp_path):
    def document(number):
        sentences = "".join(f"Ann B-PER\nw{number}x{i} O\n\n" for i in range(9))
        return f"-DOCSTART- O\n\nLONDON B-LOC\n\n{sentences}"

    (path := tmp_path / "a.conll").write_text("".join(map(document, range(count))))
    train, dev = divided("ner", train_file=str(path))[1].values()
    assert not {*train.inputs()} & {*dev.inputs()}
    trained, scored = ({s.document for s in data.sentences} for data in (train, dev))
    if documents_in_dev:
        assert (len(scored), len(dev), trained & scored) == (2, 18, set())
    else:
        assert (len(train), len(dev)) == (36, 4)


def test_training_keeps_every_type_and_the_dev_set_has_an_entity():
    labels = [{"A"}, {"A"}, {"B"}, *[set()] * 17]
    rows = holdout.Rows([[f"row {i}"] for i in range(20)], "sentences", labels=labels)
    for seed in range(20):
        assert [labels[row] for row in holdout.rows_to_hold(rows, seed) if labels[row]] == [{"A"}]


def test_a_file_of_one_passage_is_not_scored(tmp_path, caplog):
    path = write(tmp_path / "a.jsonl", ROWS["squad"][:2])
    assert len(divided("squad", train_file=path)[1]["train"]) == 2
    assert "too few different passages to hold some out. Nothing is scored" in caplog.text
    with pytest.raises(UsageError, match="too few different passages .* Give .*eval_file"):
        divided("squad", train_file=path, do_train=True, do_eval=True)


@pytest.mark.slow
@pytest.mark.parametrize("task", TASKS)
def test_a_file_with_no_rows_to_spare_trains_without_scores(task, tmp_path):
    options = {"init_checkpoint": PRETRAINED, "num_train_epochs": 1, "verbose": False}
    options |= {"max_query_length": 8, "doc_stride": 8} if task == "squad" else {}
    result = bertkit.train(task, ROWS[task][:1], **options)
    assert result.metrics is None and not result.options.do_eval


@pytest.mark.slow
@pytest.mark.parametrize("task", [*TASKS, "embedding"])
def test_one_file_trains_from_random_weights_and_is_scored_again(task, tmp_path):
    pairs = [{"query": f"Who {i}?", "passage": f"Ann has {i}"} for i in range(100)]
    flags = {
        "train_file": write(tmp_path / "rows.jsonl", ROWS.get(task, pairs)),
        "output_dir": tmp_path / "out",
    }
    start = {"bert_config_file": PRETRAINED / "bert_config.json"}
    start |= {"vocab_file": PRETRAINED / "vocab.txt", "num_train_epochs": 0.3, "seed": 3}
    start |= {"max_query_length": 8, "doc_stride": 8} if task == "squad" else {}
    assert "all from random weights" in run(f"run_{task}", **flags, **start)
    scores = read_json(tmp_path / "out" / "metrics.json")
    assert scores["eval_examples"] == 10 and not scores.get("also_in_training")
    (tmp_path / "out" / "metrics.json").unlink()
    run(f"run_{task}", "--do_eval", **flags)
    again = read_json(tmp_path / "out" / "metrics.json")
    assert again == pytest.approx({name: scores[name] for name in again})
    write(tmp_path / "rows.jsonl", ROWS.get(task, pairs)[20:])
    assert "cannot" in refusal(f"run_{task}", "--do_eval", **flags)
