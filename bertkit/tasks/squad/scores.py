"""SQuAD's exact match and F1, from 0 to 100, as its official scorers define them."""

import collections
import itertools
import re
import string
import unicodedata
from collections.abc import Mapping, Sequence

from ...data.readers.squad import Question

NO_PUNCTUATION = str.maketrans("", "", string.punctuation)


def words(answer: str) -> list[str]:
    """Splits an answer into lowercase words, without punctuation and articles."""
    plain = unicodedata.normalize("NFC", answer).lower().translate(NO_PUNCTUATION)
    return re.sub(r"\b(a|an|the)\b", " ", plain).split()


def match(prediction: str, answers: Sequence[str], version_2: bool) -> tuple[float, float]:
    """Returns the exact match and the F1 of a prediction, each the best over the gold answers."""
    guess, golds = words(prediction), [words(answer) for answer in answers]
    if version_2:  # An empty prediction means "no answer", which is right if there is no gold one.
        golds = [gold for gold in golds if gold] or [[]]

    def f1(gold: list[str]) -> float:
        shared = (collections.Counter(guess) & collections.Counter(gold)).total()
        return 2 * shared / (len(guess) + len(gold)) if guess or gold else float(version_2)

    return float(guess in golds), max(map(f1, golds), default=0.0)


def character_f1(questions: Sequence[Question], predictions: Mapping[str, str]) -> float:
    """Returns F1 over characters, for languages without spaces, where an answer is one word."""

    def spaced(answer: str) -> str:
        """Makes each character a word. It is written as a number, or "a" would be an article."""
        characters = "".join(words(answer))
        return " ".join(str(ord(c)) for c in characters if unicodedata.category(c)[0] != "P")

    scores = [
        match(spaced(predictions[q.id]), [*map(spaced, q.answers or [])], version_2=True)[1]
        for q in questions
    ]
    return 100 * sum(scores) / len(scores)


def score(
    questions: Sequence[Question], predictions: Mapping[str, str], version_2: bool = False
) -> dict[str, float]:
    """Returns exact match and F1. For SQuAD 2.0, also for questions with and without answers."""
    results = [match(predictions[q.id], q.answers or [], version_2) for q in questions]
    groups = {"": results}
    if version_2:
        groups["has_answer_"] = [r for r, q in zip(results, questions, strict=True) if q.answers]
        groups["no_answer_"] = [r for r, q in zip(results, questions, strict=True) if not q.answers]
    metrics = {}
    for prefix, group in groups.items():
        if group:
            metrics[f"{prefix}exact_match"] = 100 * sum(exact for exact, _ in group) / len(group)
            metrics[f"{prefix}f1"] = 100 * sum(f1 for _, f1 in group) / len(group)
    return metrics | {"eval_examples": len(questions)}


def best_threshold(
    questions: Sequence[Question], spans: Mapping[str, str], null_odds: Mapping[str, float]
) -> dict[str, float]:
    """Returns the --null_score_diff_threshold with the best F1 (§4.3), and its scores.

    `spans` has each question's best span, even where "no answer" scored higher.
    """
    ordered = sorted(questions, key=lambda question: null_odds[question.id])
    groups = [
        (odds, list(group)) for odds, group in itertools.groupby(ordered, lambda q: null_odds[q.id])
    ]
    # Start with a threshold that answers nothing, and raise it past one group at a time.
    exact = f1 = sum(match("", q.answers or [], version_2=True)[0] for q in questions)
    best_exact, best_f1, threshold = exact, f1, groups[0][0] - 1
    following = [odds for odds, _ in groups[1:]] + [groups[-1][0] + 2]
    for (odds, group), next_odds in zip(groups, following, strict=True):
        for question in group:
            answers = question.answers or []
            null_exact, null_f1 = match("", answers, version_2=True)
            span_exact, span_f1 = match(spans[question.id], answers, version_2=True)
            exact, f1 = exact + span_exact - null_exact, f1 + span_f1 - null_f1
        if f1 > best_f1 + 1e-9:
            best_exact, best_f1 = exact, f1
            threshold = (odds + next_odds) / 2  # halfway, so that rounding changes no answer
    scale = 100 / len(questions)
    return {
        "best_threshold": threshold,
        "best_exact_match": best_exact * scale,
        "best_f1": best_f1 * scale,
    }
