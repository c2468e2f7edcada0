"""Copies, groups and times decide which rows are held out, and rare classes are not errors."""

import datetime

import numpy as np
import pytest
from helpers import CASES, PRETRAINED

from bertkit import run_classifier
from bertkit.data import DataError
from bertkit.data.io.inputs import InMemory
from bertkit.data.readers import repeats
from bertkit.errors import UsageError
from bertkit.modeling import BertClassifier
from bertkit.options.choices import apply_rules
from bertkit.storage import scope
from bertkit.tasks.classifier import holdout, reading
from bertkit.training import make_plan, overlap

REPORTS = CASES / "reports"


@pytest.fixture
def prepare(tmp_path):
    """Reads rows or a file as a default run would, and trains nothing."""

    def read(rows, **given):
        given |= {"train_file": InMemory("train", rows) if isinstance(rows, list) else str(rows)}
        given |= {"init_checkpoint": str(PRETRAINED), "output_dir": str(tmp_path / "run")}
        options = run_classifier.Options(**given, given=frozenset(given))
        with scope.opened():
            return reading.read_splits(make_plan(options, "classifier", BertClassifier))

    return read


def sides(data):
    """Each fold's rows, or the training and the held-out rows."""
    if "dev" in data.splits:
        return [data.splits["train"], data.splits["dev"]]
    return [data.splits["train"].where(np.flatnonzero(data.folds == n)) for n in {*data.folds}]


def positive_label(data):
    return apply_rules(run_classifier.Options(), data.facts.rules).positive_label


def are_disjoint(sets):
    return sum(map(len, sets)) == len(set().union(*sets))


def test_which_texts_are_copies():
    copies = [
        "Wi-Fi doesn't work!!",
        "wifi  doesn’t work",
        "WI FI DOESNT WORK…",
        "Ｗifi doesnt work",
    ]
    assert len({*map(repeats.copy_key, copies)}) == 1
    different = ["5 °C", "-5 °C", "1.5 kg", "15 kg", "má", "ma", "C", "C++", ":)", ":(", "👍", "👎"]
    assert len({*map(repeats.copy_key, different)}) == len(different)


@pytest.mark.parametrize("given", [{}, {"recipe": "paper"}])
def test_copies_stay_on_one_side(given, prepare):
    parts = sides(prepare(REPORTS / "near_copies.jsonl", **given))
    assert len(parts) == (2 if given else 4)
    assert are_disjoint([{text.rstrip(".!") for text in part.texts} for part in parts])

    spellings = ["Đơn số {} chưa tới", "đơn số {}, chưa tới?", "“Đơnsố {} chưa tới”"]
    rows = [{"text": s.format(n), "label": "ab"[n % 2]} for s in spellings for n in range(20)]
    parts = sides(prepare(rows, **given))
    assert are_disjoint([{"".join(filter(str.isdigit, t)) for t in part.texts} for part in parts])


def test_a_dev_sets_copies_of_training_rows_are_counted(prepare):
    data = prepare(REPORTS / "near_copies.jsonl").splits["train"]
    trained = overlap.trained_rows(data.where([0]), None)
    assert overlap.count(data, trained) == {"also_in_training": 3}
    stored_earlier = np.array([repeats.digest([data.texts[1]])], np.uint64)
    assert overlap.count(data, stored_earlier) == {"also_in_training": 1}


@pytest.mark.parametrize("given", [{}, {"recipe": "paper"}])
def test_a_group_stays_on_one_side(given, prepare):
    rows = [{"text": f"t {n}", "label": "abc"[n % 3], "who": f"c{n % 20}"} for n in range(200)]
    rows[0]["who"] = " C0"
    rows[1]["text"] = "T 2!"  # which joins the groups c1 and c2
    parts = sides(prepare(rows, group_column="Who", **given))
    groups = [{cell.lower() for cell in part.table.cells(2)} for part in parts]
    assert are_disjoint(groups) and any({"c1", "c2"} <= names for names in groups)
    assert len(parts[-1]) in ((20,) if given else (40, 50, 60))


@pytest.mark.parametrize(
    "time_of",
    [lambda n: n - 7.5, lambda n: str(datetime.date(2023, 12, 1) + datetime.timedelta(n))],
)
def test_the_latest_rows_are_held_out(time_of, prepare):
    days = np.random.default_rng(0).permutation(100).tolist()
    rows = [{"text": f"t {n}", "label": "ab"[n % 2], "at": time_of(n // 4)} for n in days]
    data = prepare(rows, time_column="at")
    assert sorted(int(text[2:]) for text in data.splits["dev"].texts) == [*range(88, 100)]
    assert data.folds is None


@pytest.mark.parametrize(
    "option, cell, message",
    [
        ("time_column", "01/02/2024", "row 3: the time '01/02/2024' cannot be read"),
        ("time_column", "", "row 3: the time '' cannot be read"),
        ("weight_column", "-1", "row 3: the weight '-1' cannot be read"),
        ("weight_column", "1,000", "row 3: the weight '1,000' cannot be read"),
    ],
)
def test_an_unclear_time_or_weight_is_refused(option, cell, message, prepare):
    rows = [{"text": f"t {n}", "label": "ab"[n % 2], "x": str(n)} for n in range(20)]
    rows[3]["x"] = cell
    with pytest.raises(DataError, match=message):
        prepare(rows, **{option: "x"})
    with pytest.raises(DataError, match="has no y column"):
        prepare(rows, **{option: "y"})


def test_a_class_that_no_other_fold_has_is_not_scored(prepare, caplog):
    rows = [{"text": f"t {n}", "label": "ab"[n % 2]} for n in range(12)]
    rows += [{"text": text, "label": "rare"} for text in ("Lone", "lone.")]
    with caplog.at_level("INFO", "bertkit"):
        data = prepare(rows)
        assert prepare(REPORTS / "one_shot.csv").folds is None
    judged = holdout.can_judge(data.gold, data.folds)
    assert judged.tolist() == [True] * 12 + [False] * 2
    assert "trained on but not scored: rare." in caplog.text
    assert "A class of one row cannot be cross-validated" in caplog.text

    sets = np.array([[1, 0], [1, 0], [1, 1], [0, 0]])
    assert holdout.can_judge(sets, np.arange(4)).tolist() == [True, True, False, True]


@pytest.mark.parametrize(
    "counts, given, expected",
    [
        ({"fraud": 3, "ok": 20}, {}, "fraud"),
        ({"ham": 20, "spam": 3}, {}, "spam"),
        ({"0": 3, "1": 20}, {}, "1"),
        ({"Pos": 20, "unclear": 3}, {}, "Pos"),
        ({"-1": 20, "1": 20}, {"literal_labels": True}, "1"),
        ({"fraud": 3, "ok": 20}, {"positive_label": "OK"}, "ok"),
    ],
)
def test_the_positive_class(counts, given, expected, prepare):
    rows = [{"text": f"{x} {n}", "label": x} for x, count in counts.items() for n in range(count)]
    assert positive_label(prepare(rows, **given)) == expected
    with pytest.raises(UsageError, match="is not a class"):
        prepare(rows, **given | {"positive_label": "other"})


def test_a_stated_order_names_the_positive_class(prepare):
    data = prepare(next((REPORTS / "hub_label_order" / "data").glob("train*")))
    assert data.labels == ("not_complaint", "complaint")
    assert positive_label(data) == "complaint"
