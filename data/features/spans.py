"""Chooses the answer (§4.2, §4.3): the best span over all of a question's windows."""

from typing import NamedTuple

import tensorflow as tf

from ..io import ragged
from .sequences import Features
from .windows import Windows


class Candidates(NamedTuple):
    """The spans of all questions, concatenated, best first. `start` and `end` count characters."""

    splits: tf.Tensor  # [questions + 1]
    start: tf.Tensor
    end: tf.Tensor
    start_logit: tf.Tensor
    end_logit: tf.Tensor
    null_logits: tf.Tensor  # [questions, 2]: the logits of "no answer", which is the span at [CLS]


def rank_spans(
    windows: Windows, outputs: Features, n_best_size: int, max_answer_length: int
) -> Candidates:
    """Pairs the `n_best_size` best starts and ends of each window, as Google's code does."""
    start_logits, end_logits = outputs["start_logits"], outputs["end_logits"]
    k = tf.minimum(n_best_size, tf.shape(start_logits)[1])
    (start_scores, firsts) = tf.math.top_k(start_logits, k)
    (end_scores, lasts) = tf.math.top_k(end_logits, k)
    may_start = tf.gather(windows.may_start, firsts, batch_dims=1)[:, :, None]
    firsts, lasts = (
        tf.gather(windows.token, positions, batch_dims=1) for positions in (firsts, lasts)
    )
    extent = lasts[:, None, :] - firsts[:, :, None]  # [windows, starts, ends]
    valid = tf.cast(tf.where(may_start & (extent >= 0) & (extent < max_answer_length)), tf.int32)

    window, at_start, at_end = valid[:, 0], valid[:, :2], valid[:, ::2]
    question = tf.gather(windows.question, window)
    start_logit, end_logit = tf.gather_nd(start_scores, at_start), tf.gather_nd(end_scores, at_end)
    order = tf.argsort(start_logit + end_logit, direction="DESCENDING", stable=True)
    order = tf.gather(order, tf.argsort(tf.gather(question, order), stable=True))
    columns = (
        tf.gather(windows.context.starts.values, tf.gather_nd(firsts, at_start)),
        tf.gather(windows.context.ends.values, tf.gather_nd(lasts, at_end)),
        start_logit,
        end_logit,
    )
    questions = tf.size(windows.context.ids.row_splits) - 1
    counts = tf.math.unsorted_segment_sum(tf.ones_like(question), question, questions)

    # "No answer" gets its lowest score over the question's windows.
    nulls = tf.stack([start_logits[:, 0], end_logits[:, 0]], 1)
    null, numbers = tf.reduce_sum(nulls, 1), tf.range(tf.size(windows.question))
    least = tf.gather(tf.math.segment_min(null, windows.question), windows.question)
    chosen = tf.math.segment_max(tf.where(null == least, numbers, 0), windows.question)
    start, end, start_logit, end_logit = (tf.gather(column, order) for column in columns)
    null_logits = tf.gather(nulls, chosen)
    return Candidates(ragged.splits(counts), start, end, start_logit, end_logit, null_logits)


def best_answers(
    candidates: Candidates, contexts: tf.Tensor, null_threshold: float | None
) -> Features:
    """Returns one answer per question. Without a threshold (SQuAD 1.1), any span beats no answer.

    `score` is the answer's probability among the candidates. `null_odds` is the score of "no
    answer" minus the score of the best span.
    """
    counts = ragged.differences(candidates.splits)
    has_span, first = counts > 0, tf.where(counts > 0, candidates.splits[:-1] + 1, 0)
    scores = candidates.start_logit + candidates.end_logit
    start, end, best = (
        tf.gather(tf.pad(column, [[1, 0]]), first)
        for column in (candidates.start, candidates.end, scores)
    )
    null = tf.reduce_sum(candidates.null_logits, 1)
    null_odds = tf.where(has_span, null - best, 10000.0)
    answered = has_span if null_threshold is None else has_span & (null_odds <= null_threshold)

    top = best if null_threshold is None else tf.maximum(best, null)
    owner = ragged.row_of_each(counts)
    total = tf.math.unsorted_segment_sum(
        tf.exp(scores - tf.gather(top, owner)), owner, tf.size(counts)
    )
    null_mass = tf.zeros_like(null) if null_threshold is None else tf.exp(null - top)
    start, end = tf.where(answered, start, 0), tf.where(answered, end, 0)
    return {
        "answer": ragged.characters(contexts, tf.range(tf.size(counts)), start, end),
        "score": tf.math.divide_no_nan(
            tf.where(answered, tf.exp(best - top), null_mass), total + null_mass
        ),
        "start": start,
        "end": end,
        "null_odds": null_odds,
    }
