"""What else one would try on a few labelled rows. Each trains, saves its model and is scored.

It runs in the peers' environment, and imports only what the method needs.
"""

import json
import pickle
import time
from pathlib import Path
from typing import Any

from common import SETFIT_STEPS, serve
from sklearn import linear_model, metrics, multiclass, pipeline, preprocessing
from sklearn.feature_extraction.text import TfidfVectorizer

THRESHOLD = 0.3  # of a row with several labels, as in our run


def read(work: str) -> list[tuple[list[str], Any]]:
    """The texts and the labels, of the training set and of the dev set."""
    paths = (Path(work, f"{name}.jsonl") for name in ("train", "dev"))
    splits = [[*map(json.loads, path.read_text("utf-8").splitlines())] for path in paths]
    labels = [[row["label"] for row in rows] for rows in splits]
    if isinstance(labels[0][0], list):
        labels = [*map(preprocessing.MultiLabelBinarizer().fit(sum(labels, [])).transform, labels)]
    return [
        ([row["text"] for row in r], split_labels)
        for r, split_labels in zip(splits, labels, strict=True)
    ]


def scores(gold: Any, predicted: Any) -> dict[str, float]:
    return {
        "accuracy": metrics.accuracy_score(gold, predicted),
        "macro_f1": metrics.f1_score(gold, predicted, average="macro", zero_division=0),
    }


def regress(work: str, features: Any) -> dict[str, float]:
    (texts, labels), (dev, gold) = read(work)
    head = linear_model.LogisticRegression(C=100, max_iter=1000)
    head = head if isinstance(labels, list) else multiclass.OneVsRestClassifier(head)
    Path(work, "head.pickle").write_bytes(
        pickle.dumps(head.fit(features.fit_transform(texts), labels))
    )
    if isinstance(labels, list):
        return scores(gold, head.predict(features.transform(dev)))
    return scores(gold, head.predict_proba(features.transform(dev)) > THRESHOLD)


def tfidf(work: str) -> dict[str, float]:
    words = TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True)
    characters = TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 5), sublinear_tf=True)
    return regress(work, pipeline.make_union(words, characters))


def frozen(work: str, name: str) -> dict[str, float]:
    import sentence_transformers

    encode = sentence_transformers.SentenceTransformer(name).encode
    unit = {"normalize_embeddings": True}
    return regress(work, preprocessing.FunctionTransformer(encode, kw_args=unit))


def setfit(work: str) -> dict[str, float]:
    """As its README sets it up, but capped. Its four epochs would take `uncapped` seconds."""
    import datasets
    from setfit import SetFitModel, Trainer, TrainingArguments
    from setfit.sampler import ContrastiveDataset

    (texts, names), (dev, gold) = read(work)
    classes = preprocessing.LabelEncoder().fit(names)
    labels = classes.transform(names).tolist()
    model = SetFitModel.from_pretrained("sentence-transformers/paraphrase-mpnet-base-v2")
    arguments = TrainingArguments(
        work, batch_size=16, num_epochs=4, max_steps=SETFIT_STEPS, save_strategy="no"
    )
    rows = datasets.Dataset.from_dict({"text": texts, "label": labels})
    trainer, started = Trainer(model, arguments, rows), time.perf_counter()
    trainer.train_embeddings(texts, labels, args=arguments)
    each_step = (time.perf_counter() - started) / SETFIT_STEPS
    trainer.train_classifier(texts, labels, args=arguments)
    model.save_pretrained(Path(work, "setfit"))
    steps = 4 * len(ContrastiveDataset(texts, labels, multilabel=False)) / 16
    predicted = classes.inverse_transform(model.predict(dev, as_numpy=True))
    return scores(gold, predicted) | {"uncapped": steps * each_step}


if __name__ == "__main__":
    serve(globals())
