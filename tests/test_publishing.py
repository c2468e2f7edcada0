"""What is meant to be published holds none of the user's text, and no path."""

import json
import shutil

import pytest
from helpers import PRETRAINED, TOPICS, read_json, run

import bertkit
from bertkit.data.features.entity_words import Rules

MARKERS = [b"quillane", b"zqx", b"vexbury"]  # in the rows, and then in the paths
TEXTS = [f"Client Quillane, of Zqx. {text} Zqx! Quillane." for text, _ in TOPICS[:8]]
ROWS = {
    "classifier": [{"text": text, "label": "ab"[i % 2]} for i, text in enumerate(TEXTS)],
    "ner": [
        {"tokens": words, "ner_tags": ["O", "B-PER", *"O" * (len(words) - 2)]}
        for words in map(str.split, TEXTS)
    ],
    "squad": [
        {
            "question": f"Is Quillane {i}?",
            "context": text,
            "answers": {"text": ["Quillane"], "answer_start": [7]},
        }
        for i, text in enumerate(TEXTS)
    ],
    "swag": [
        {"sent1": text, "sent2": "Zqx.", "label": 0} | {f"ending{i}": TEXTS[i] for i in range(4)}
        for text in TEXTS
    ],
    "embedding": [{"query": f"Quillane {i}", "passage": text} for i, text in enumerate(TEXTS)],
    "pretraining": [{"text": text} for text in TEXTS],
}


def markers_in(*folders):
    paths = [path for folder in folders for path in folder.rglob("*") if path.is_file()]
    assert len(paths) > 4
    return [(p.name, m) for p in paths for m in MARKERS if m in p.read_bytes().lower()]


def test_of_the_words_that_end_in_a_mark_only_abbreviations_are_kept():
    words = "Client Quillane, aged 40, met Mr. Ng. and Prof. J. Lee. in TP. Huế said: Zqx."
    assert Rules.learn(words.split() * 9).whole == ("Mr.", "Prof.", "J.", "TP.")


@pytest.mark.slow
@pytest.mark.parametrize("task", ROWS)
def test_no_row_and_no_path_is_published(task, tmp_path, monkeypatch):
    (home := tmp_path / "vexbury").mkdir()
    monkeypatch.chdir(home)
    (rows := home / "vexbury.jsonl").write_text("\n".join(map(json.dumps, ROWS[task])))
    (words := home / "vexbury.txt").write_text("sandbar\n")
    start, out = shutil.copytree(PRETRAINED, home / "vexbury-start"), home / "vexbury-out"
    how = {"num_train_steps": 1} if task == "pretraining" else {"num_train_epochs": 1}
    how |= {"doc_stride": 24, "max_query_length": 16} if task == "squad" else {}
    bertkit.train(task, rows, rows, init_checkpoint=start, add_tokens=words, output_dir=out, **how)
    published = [out / "model", out / "saved_model"]
    for format in ["onnx", *["litert"] * (task == "ner")]:
        published.append(home / f"vexbury-{format}")
        run("export", str(out), format=format, eval_file=rows, output_dir=published[-1])
    assert markers_in(*published) == []
    assert read_json(out / "metrics.json")["also_in_training"] == len(TEXTS)
    assert f"| also_in_training | {len(TEXTS)} |" in (out / "model" / "README.md").read_text()


@pytest.mark.slow
def test_a_new_export_drops_the_words_that_an_earlier_release_stored(trained, tmp_path):
    old = shutil.copytree(trained("ner") / "model", tmp_path / "old")
    config = read_json(old / "config.json")
    config["bertkit"]["word_rules"]["whole"] = ["Quillane,", "Mr."]
    (old / "config.json").write_text(json.dumps(config))
    run("run_ner", "--do_export", init_checkpoint=old, output_dir=tmp_path / "new")
    run("export", str(old), format="onnx", output_dir=tmp_path / "onnx")
    assert markers_in(tmp_path / "new/model", tmp_path / "new/saved_model", tmp_path / "onnx") == []
    assert read_json(tmp_path / "onnx/bertkit.json")["word_rules"]["whole"] == ["Mr."]
