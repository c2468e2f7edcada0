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
    """Without case, punctuation and articles."""
    plain = unicodedata.normalize("NFC", answer).lower().translate(NO_PUNCTUATION)
    return re.sub(r"\b(a|an|the)\b", " ", plain).split()


def match(prediction: str, answers: Sequence[str], version_2: bool) -> tuple[float, float]:
    """Exact match and F1, each against the answer that suits it best."""
    guess, golds = words(prediction), [words(answer) for answer in answers]
    if version_2:  # where having no words means "no answer", and is right if there is none
        golds = [gold for gold in golds if gold] or [[]]

    def f1(gold: list[str]) -> float:
        shared = (collections.Counter(guess) & collections.Counter(gold)).total()
        return 2 * shared / (len(guess) + len(gold)) if guess or gold else float(version_2)

    return float(guess in golds), max(map(f1, golds), default=0.0)


def character_f1(questions: Sequence[Question], predictions: Mapping[str, str]) -> float:
    """F1 over characters, for scripts without spaces, in which a whole answer is one word."""

    def spaced(answer: str) -> str:
        kept = (c for word in words(answer) for c in word if unicodedata.category(c)[0] != "P")
        return " ".join(f"{ord(character)}" for character in kept)  # and so no letter is an article

    scores = [
        match(spaced(predictions[q.id]), [*map(spaced, q.answers or [])], version_2=True)[1]
        for q in questions
    ]
    return 100 * sum(scores) / len(scores)


def score(
    questions: Sequence[Question], predictions: Mapping[str, str], version_2: bool = False
) -> dict[str, float]:
    results = [match(predictions[q.id], q.answers or [], version_2) for q in questions]
    groups = {"": results}
    if version_2:
        groups["has_answer_"] = [r for r, q in zip(results, questions, strict=True) if q.answers]
        groups["no_answer_"] = [r for r, q in zip(results, questions, strict=True) if not q.answers]
    metrics = {
        prefix + name: 100 * sum(result[index] for result in group) / len(group)
        for prefix, group in groups.items()
        for index, name in enumerate(["exact_match", "f1"])
        if group
    }
    return metrics | {"eval_examples": len(questions)}


def best_threshold(
    questions: Sequence[Question], spans: Mapping[str, str], null_odds: Mapping[str, float]
) -> dict[str, float]:
    """The --null_score_diff_threshold with the best F1 (§4.3), and the scores that it gives.

    `spans` has each question's best span, even where "no answer" beat it.
    """
    ordered = sorted(questions, key=lambda question: null_odds[question.id])
    groups = [
        (odds, list(group)) for odds, group in itertools.groupby(ordered, lambda q: null_odds[q.id])
    ]
    # Start by answering nothing, then let the questions through, the surest first.
    exact = f1 = sum(match("", q.answers or [], True)[0] for q in questions)
    best = (f1, exact, groups[0][0] - 1)
    following = [odds for odds, _ in groups[1:]] + [groups[-1][0] + 2]
    for (odds, group), higher in zip(groups, following, strict=True):
        for question in group:
            before, after = (
                match(text, question.answers or [], True) for text in ("", spans[question.id])
            )
            exact, f1 = exact + after[0] - before[0], f1 + after[1] - before[1]
        if f1 > best[0] + 1e-9:
            best = (f1, exact, (odds + higher) / 2)  # halfway, so that rounding it changes nothing
    scale = 100 / len(questions)
    return {
        "best_threshold": best[2],
        "best_exact_match": best[1] * scale,
        "best_f1": best[0] * scale,
    }
