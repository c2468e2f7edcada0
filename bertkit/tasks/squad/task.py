"""The span of a passage that answers a question."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Self

import tensorflow as tf

from ...data.features import spans, windows
from ...data.features.sequences import INPUTS, Features
from ...data.features.windows import Sizes
from ...data.io import tfrecords
from ...data.readers import squad
from ...data.readers.squad import Question, Questions
from ...data.readers.tables import Hints
from ...data.tokenization.tokenizer import as_tensor
from ...display.reporting import log
from ...errors import flag
from ...interface import Card, Forward, Run, Signature, Task, chunks
from ...modeling import BertSpanLabeler, Pretrained
from ...runtime.answering import QuestionAnswerer
from ...runtime.predictor import Row
from ...training import Records, Setup
from . import reading
from .predictions import Answers

QUESTIONS_AT_ONCE = 1000  # of a training set


class Squad(Task):
    head, predictor, needs_pairs = BertSpanLabeler, QuestionAnswerer, True
    papers_sizes = [87_599, 130_319]  # 1.1 and 2.0
    precedence = 2

    read_splits = staticmethod(reading.read_splits)
    rows_for_holdout = staticmethod(reading.rows_for_holdout)

    @property
    def sizes(self) -> Sizes:
        return Sizes(*(self.settings[name] for name in Sizes._fields))

    @property
    def version_2(self) -> bool:
        return bool(self.settings["version_2_with_negative"])

    def read(self, path: str, options: Any) -> Questions:
        data = squad.read(
            path, options.encoding, needs_answers=False, hints=Hints(**options.hints())
        )
        if data.is_version_2 and not self.version_2 and not getattr(options, "needs_labels", False):
            log.warning(
                f"{data.path} is of SQuAD 2.0, and this model always answers. If the model need "
                f"not, give {flag('version_2_with_negative')}."
            )
        return data

    @classmethod
    def read_inputs(cls, predictor: Any, path: str, options: Any) -> Iterator[tuple[str, Row]]:
        data = squad.read(
            path, options.encoding, needs_answers=False, hints=Hints(**options.hints())
        )
        for one in data.questions:
            yield f"{path}, question {one.id}", {"question": one.text, "context": one.context}

    def evaluate(self, data: Questions, run: Run) -> tuple[Answers, Mapping[str, int]]:
        """As in the script, questions that have no answer let the model give none."""
        own = {"version_2_with_negative": self.version_2 or data.is_version_2}
        return dataclasses.replace(self, settings={**self.settings, **own}).predict(data, run), {}

    def encode(self, questions: Sequence[Question]) -> tuple[windows.Windows, tf.Tensor]:
        """The windows, and the contexts that they are of."""
        texts, contexts = [q.text for q in questions], as_tensor([q.context for q in questions])
        rows = windows.slide(self.tokenizer, as_tensor(texts), contexts, self.sizes, pad=True)
        return rows, contexts

    def decode(
        self, rows: windows.Windows, contexts: tf.Tensor, run: Run
    ) -> tuple[spans.Candidates, Features]:
        """All candidates, and each question's best answer."""
        settings, outputs = self.settings, dict(run(rows.features))
        found = spans.rank_spans(
            rows, outputs, settings["n_best_size"], settings["max_answer_length"]
        )
        threshold = settings["null_score_diff_threshold"] if self.version_2 else None
        return found, spans.best_answers(found, contexts, threshold)

    def examples(self, setup: Setup[Any], splits: Mapping[str, Questions]) -> Records | None:
        """Says how each split fits the model, and gives the training set."""
        records = self._training_records(setup, splits["train"]) if "train" in splits else None
        for split in (split for split in splits if split != "train"):
            name, some = setup.first_chunk(split, len(questions := splits[split].questions))
            rows, _ = self.encode(questions[some])
            setup.describe(name, rows.features, texts=(q.text for q in questions))
        return records

    def _training_records(self, setup: Setup[Any], data: Questions) -> Records:
        """Each window is an example. They go to a file as they are made, and stream back."""
        questions, answers = squad.answer_spans(data)

        def examples() -> Iterator[bytes]:
            for first in range(0, len(questions), QUESTIONS_AT_ONCE):
                some = slice(first, first + QUESTIONS_AT_ONCE)
                rows, _ = self.encode(questions[some])
                if not first:
                    texts = (question.text for question in questions)
                    setup.describe("train, at its start", rows.features, texts=texts)
                positions = windows.answer_positions(rows, *tf.unstack(answers[some], axis=1))
                yield from tfrecords.serialize(rows.features | positions)

        index = tfrecords.write(f"{setup.scratch()}/train.tfrecord", examples())
        log.info(f"{len(questions):,} training questions make {index.count:,} windows.")
        shapes: dict[str, tuple[int, ...]] = dict.fromkeys(INPUTS, (self.length,))
        return Records([index], shapes | {"start_positions": (), "end_positions": ()})

    def results(self, splits: Mapping[str, Questions]) -> dict[str, list[str]]:
        """Google's files are of the test set if there is one, and else of the dev set."""
        names = ["predictions.json", "nbest_predictions.json"]
        if self.version_2:
            names.append("null_odds.json")
        return {"test" if "test" in splits else "dev": names}

    def predict(self, data: Questions, run: Run) -> Answers:
        found = chunks.each(
            chunks.ends_of(len(data)),
            lambda some: self.decode(*self.encode(data.questions[some]), run),
        )
        return Answers(data, found, self.version_2, self.settings["n_best_size"])

    def signatures(self) -> dict[str, Signature]:
        return {"serving_default": Signature(self.answer, {"question": 1, "context": 1})}

    def answer(self, forward: Forward, question: tf.Tensor, context: tf.Tensor) -> Features:
        rows = windows.slide(self.tokenizer, question, context, self.sizes)
        return self.decode(rows, context, forward.in_chunks("start_logits", "end_logits"))[1]

    def card(self) -> Card:
        return Card("answers questions", '("Who?", "It was Ann.")', "question-answering")

    @classmethod
    def is_in(cls, checkpoint: Pretrained) -> bool:
        return "qa_outputs.weight" in checkpoint.weights

    @classmethod
    def defaults(cls, length: int) -> dict[str, Any]:
        return {
            "n_best_size": 20,
            "max_answer_length": 30,
            "version_2_with_negative": False,
            "null_score_diff_threshold": 0.0,
            **_sizes_for(min(Sizes().max_seq_length, length))._asdict(),
        }

    def checked(self, *, may_adapt: bool = False) -> Self:
        framing, sizes = self.tokenizer.vocabulary.template.framing, self.sizes
        if may_adapt and sizes.doc_stride + sizes.max_query_length + framing > self.length:
            sizes = _sizes_for(self.length)
            log.info(
                f"To fit that length, windows move by {sizes.doc_stride} tokens, and questions are "
                f"cut to {sizes.max_query_length}."
            )
        sizes.check(framing)
        return dataclasses.replace(self, settings={**self.settings, **sizes._asdict()})


def _sizes_for(length: int) -> Sizes:
    """In the paper's proportions."""
    return Sizes(length, length // 3, length // 6)
