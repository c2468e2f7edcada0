"""Trying a model on the user's own file: its answers, when two are the same, and their scores."""

import dataclasses
import functools
import operator
import random
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..data import DataError
from ..data.features.entity_words import Rules
from ..data.readers import label_names, labelled, squad, swag, text_pairs, unlabelled
from ..errors import UsageError
from ..reporting import log
from ..scoring import classes, label_kinds, label_order, retrieval
from ..scoring import squad as squad_scores
from ..scoring.entities import Comparison
from ..tasks import ner_data
from ..tasks.embedding_data import prompt_name

LEAST_COSINE = 0.99  # of two vectors that agree
MOST_DIFFERENCE = 0.1  # of two scores that agree, in standard deviations of all of them
Scores = dict[str, float]


class Trial(NamedTuple):
    texts: Sequence[str]  # one for each answer
    pairs: Sequence[str] | None
    ask: Callable[[Any], Sequence[Any]]  # a predictor → its answers
    score: Callable[[Sequence[Any]], Scores] = lambda _: {}
    agree: Callable[[Any, Any], Sequence[bool]] = lambda a, b: [*map(operator.eq, a, b)]
    unit: str = "rows"
    meaning: str = "the same answer"


@dataclasses.dataclass
class Source:
    """The file, and what the export says of its model."""

    path: str
    options: Any
    about: Mapping[str, Any]

    def sample(self, count: int) -> list[int]:
        if count <= (most := self.options.max_eval_rows):
            return [*range(count)]
        log.info(f"A random {most:,} of its {count:,} rows are used. --max_eval_rows changes that.")
        return sorted(random.Random(0).sample(range(count), most))

    def texts(self, pairs: bool | None, are_sets: bool = False) -> labelled.Labelled:
        names = [
            getattr(self.options, n) or self.about.get(n)
            for n in ("text_column", "text_pair_column", "label_column")
        ]
        columns = labelled.Columns(
            names[0],
            names[1],
            names[2] or self.about.get("label_name"),
            (),
            are_sets,
            self.about.get("label_separator"),
        )
        columns = columns._replace(
            all=self.options.columns.split(",") if self.options.columns else ()
        )
        data = unlabelled.read_texts(self.path, columns, self.options.encoding, pairs=pairs)
        if self.options.label_column and not data.label_name:
            raise UsageError(
                f"{self.path} has no column {self.options.label_column!r}. Check --label_column."
            )
        others = data.table.find(labelled.OTHER_LABEL_NAMES)
        if not data.label_name and len(others) == 1 and self.about["model"] == "BertClassifier":
            log.info(f"{data.table.names(others)} is taken for the label.")
            data.labels = (
                None if "" in (cells := data.table.cells(others[0])) or are_sets else cells
            )
        return data.where(self.sample(len(data)))


def _classifier(source: Source) -> Trial:
    about, head = source.about, source.about["head"]
    labels = about.get("classes", head["labels"])
    kind = label_kinds.of_model(len(labels), head["problem_type"], about)
    are_sets = kind.problem_type == label_kinds.SET.problem_type
    data = source.texts(about.get("pairs"), are_sets)
    if path := source.options.label_names_file:
        data = labelled.with_names(data, label_names.read(path, source.options.encoding), path)
    elif about.get("numbered") and all(label.isdecimal() for own in data.each() for label in own):
        data = labelled.with_names(data, tuple(labels), "The model")
    gold = kind.gold(data, labels, optional=True)

    def answer(result: Any) -> Any:
        if are_sets:
            return [label in result.labels for label in labels]
        return result.score if kind.is_score else labels.index(result.label)

    def score(answers: Sequence[Any]) -> Scores:
        if gold is None:
            return {}
        if kind.is_score:
            return classes.score_regression(gold, np.array(answers))
        try:
            # Of several labels, the first that is given stands for the row.
            best = np.argmax(answers, 1) if are_sets else np.array(answers)
            label_order.require_own(data, gold, best, labels)
        except DataError as error:
            log.warning(f"{error} Until then there are no scores.")
            return {}
        if are_sets:
            found = classes.score_sets(gold > 0, np.array(answers))
        else:
            found = classes.score_classes(classes.confusion(gold, np.array(answers), len(labels)))
        return {name: found[name] for name in (kind.supervision.best_by, "macro_f1")}

    trial = Trial(
        data.texts, data.pairs, lambda model: [*map(answer, model(data.texts, data.pairs))], score
    )
    if kind.is_score:
        meaning = f"a score within {MOST_DIFFERENCE} standard deviations"
        return trial._replace(
            agree=lambda a, b: np.abs(np.subtract(a, b)) <= MOST_DIFFERENCE * np.std(a) + 1e-4,
            meaning=meaning,
        )
    return trial


def _tagger(source: Source) -> Trial:
    data = ner_data.read_any(
        source.path, source.options, Rules(**source.about.get("word_rules", {}))
    )
    data = dataclasses.replace(
        data, sentences=[data.sentences[row] for row in source.sample(len(data.sentences))]
    )
    words = [sentence.words for sentence in data.sentences if sentence.words]

    def score(tags: Sequence[list[str]]) -> Scores:
        return (
            {"f1": Comparison(data, [tag for own in tags for tag in own]).scores()["f1"]}
            if data.has_tags
            else {}
        )

    return Trial(
        [*map(" ".join, words)],
        None,
        lambda model: model.tag(words),
        score,
        unit="sentences",
        meaning="all the same tags",
    )


def _answerer(source: Source) -> Trial:
    data = squad.read(source.path, source.options.encoding, needs_answers=False)
    if data.is_version_2 and not source.about["version_2_with_negative"]:
        log.warning(
            f"{data.path} is of SQuAD 2.0, and this export always answers. If the model need not, "
            "give --version_2_with_negative."
        )
    questions = [data.questions[row] for row in source.sample(len(data.questions))]
    texts, contexts = [q.text for q in questions], [q.context for q in questions]

    def score(answers: Sequence[str]) -> Scores:
        if not data.has_answers:
            return {}
        found = squad_scores.score(
            questions, {q.id: a for q, a in zip(questions, answers, strict=True)}, data.is_version_2
        )
        return {name: found[name] for name in ("exact_match", "f1")}

    return Trial(
        texts,
        contexts,
        lambda model: [found.answer for found in model(texts, contexts)],
        score,
        unit="questions",
    )


def _chooser(source: Source) -> Trial:
    data = swag.read(source.path, source.options.encoding, needs_labels=False)
    rows = source.sample(len(data))
    texts, endings = [data.texts[row] for row in rows], [data.endings[row] for row in rows]

    def score(choices: Sequence[int]) -> Scores:
        gold = [int(data.labels[row]) for row in rows] if data.labels else None
        return {"accuracy": float(np.mean(np.equal(choices, gold)))} if gold else {}

    return Trial(
        texts,
        [own[0] for own in endings],
        lambda model: [one.choice for one in model(texts, endings)],
        score,
    )


def _filler(source: Source) -> Trial:
    def masked(words: list[str]) -> str:
        return " ".join(
            words
            if "[MASK]" in "".join(words)
            else [*words[: len(words) // 2], "[MASK]", *words[len(words) // 2 + 1 :]]
        )

    texts = [masked(text.split()) for text in source.texts(None).texts]
    return Trial(
        texts,
        None,
        lambda model: [[mask.tokens[0] for mask in own] for own in model(texts)],
        unit="texts",
        meaning="the same token for a mask",
    )


def _embedder(source: Source) -> Trial:
    encoding, prompts = source.options.encoding, source.about.get("prompts", {})
    columns = text_pairs.Columns(*(source.about.get(name) for name in text_pairs.Columns._fields))
    needed: dict[str, list[str]] = {}  # by role
    if data := text_pairs.read_if_pairs(source.path, columns, encoding):
        data.rows = [data.rows[row] for row in source.sample(len(data.rows))]
        measure = functools.partial(retrieval.measure_for(data), data)
        measure(lambda texts, role: np.ones((len(needed.setdefault(role, [*texts])), 1)))
    else:
        needed["text"] = source.texts(None).texts

    def ask(model: Any) -> Any:
        names = {role: prompt_name(prompts, role) for role in needed}
        vectors = np.concatenate(
            [model.encode(texts, names[role]) for role, texts in needed.items()]
        )
        return vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-12)

    def score(vectors: Any) -> Scores:
        by_role = dict(
            zip(needed, np.split(vectors, np.cumsum([*map(len, needed.values())])), strict=False)
        )
        scores = measure(lambda _, role: by_role[role]).scores() if data else {}
        return {name: value for name, value in scores.items() if isinstance(value, float)}

    texts = [text for own in needed.values() for text in own]
    return Trial(
        texts,
        None,
        ask,
        score,
        lambda a, b: np.sum(a * b, 1) >= LEAST_COSINE,
        "texts",
        f"a cosine of {LEAST_COSINE} or more",
    )


BY_MODEL: dict[str, Callable[[Source], Trial]] = {
    "BertClassifier": _classifier,
    "BertTokenClassifier": _tagger,
    "BertSpanLabeler": _answerer,
    "BertMultipleChoice": _chooser,
    "BertPretrainer": _filler,
    "BertModel": _embedder,
    "BertEmbedder": _embedder,
}
