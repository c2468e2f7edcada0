"""The span of a passage that answers a question."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Self

import tensorflow as tf

from ...data.features import spans, windows
from ...data.features.sequences import INPUTS, Features
from ...data.features.windows import Sizes
from ...data.io import tfrecords
from ...data.io.inputs import Input
from ...data.readers import squad
from ...data.readers.squad import Question, Questions
from ...data.tokenization.tokenizer import as_tensor
from ...display.reporting import log
from ...errors import flag
from ...interface import Card, Forward, Run, Signature, Task, chunks
from ...modeling import BertSpanLabeler, Pretrained
from ...options import FileOptions, InputOptions, SquadOptions
from ...runtime.answering import QuestionAnswerer
from ...runtime.predictor import Row
from ...training import Records, Setup
from . import reading
from .predictions import Answers

QUESTIONS_AT_ONCE = 1000  # of a training set


class Squad(Task):
    head, predictor, needs_pairs = BertSpanLabeler, QuestionAnswerer, True
    precedence = 2

    @property
    def sizes(self) -> Sizes:
        return Sizes(*(self.settings[name] for name in Sizes._fields))

    @property
    def version_2(self) -> bool:
        return bool(self.settings["version_2_with_negative"])

    def read(self, path: Input, options: FileOptions) -> Questions:
        data = reading.read(path, options)
        if data.is_version_2 and not self.version_2 and not options.needs_labels:
            log.warning(
                f"{data.path} is of SQuAD 2.0, and this model always answers. If the model need "
                f"not, give {flag('version_2_with_negative')}."
            )
        return data

    @classmethod
    def read_inputs(
        cls, predictor: Any, path: str, options: InputOptions
    ) -> Iterator[tuple[str, Row]]:
        for question in reading.read(path, options).questions:
            inputs = {"question": question.text, "context": question.context}
            yield f"{path}, question {question.id}", inputs

    def evaluate(self, data: Questions, run: Run) -> tuple[Answers, Mapping[str, int]]:
        """Allows null answers if the data is SQuAD 2.0, as the script does."""
        settings = {**self.settings, "version_2_with_negative": self.version_2 or data.is_version_2}
        return dataclasses.replace(self, settings=settings).predict(data, run), {}

    def encode(self, questions: Sequence[Question]) -> tuple[windows.Windows, tf.Tensor]:
        """Returns the windows, and the contexts that they come from."""
        texts, contexts = [q.text for q in questions], as_tensor([q.context for q in questions])
        rows = windows.slide(self.tokenizer, as_tensor(texts), contexts, self.sizes, pad=True)
        return rows, contexts

    def decode(
        self, rows: windows.Windows, contexts: tf.Tensor, run: Run
    ) -> tuple[spans.Candidates, Features]:
        """Returns all candidate spans, and each question's best answer."""
        settings, outputs = self.settings, dict(run(rows.features))
        candidates = spans.rank_spans(
            rows, outputs, settings["n_best_size"], settings["max_answer_length"]
        )
        threshold = settings["null_score_diff_threshold"] if self.version_2 else None
        return candidates, spans.best_answers(candidates, contexts, threshold)

    def examples(
        self, setup: Setup[SquadOptions], splits: Mapping[str, Questions]
    ) -> Records | None:
        """Logs how each split fits the model, and returns the training set if there is one."""
        records = self._training_records(setup, splits["train"]) if "train" in splits else None
        for split in (split for split in splits if split != "train"):
            name, chunk = setup.first_chunk(split, len(questions := splits[split].questions))
            rows, _ = self.encode(questions[chunk])
            setup.describe(name, rows.features, texts=(q.text for q in questions))
        return records

    def _training_records(self, setup: Setup[SquadOptions], data: Questions) -> Records:
        """Each window is an example. They are written to a file, so they need not fit in memory."""
        questions, answers = squad.answer_spans(data)

        def examples() -> Iterator[bytes]:
            for first in range(0, len(questions), QUESTIONS_AT_ONCE):
                chunk = slice(first, first + QUESTIONS_AT_ONCE)
                rows, _ = self.encode(questions[chunk])
                if not first:
                    texts = (question.text for question in questions)
                    setup.describe("train, at its start", rows.features, texts=texts)
                positions = windows.answer_positions(rows, *tf.unstack(answers[chunk], axis=1))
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
        by_chunk = chunks.map_chunks(
            chunks.ends_of(len(data)),
            lambda chunk: self.decode(*self.encode(data.questions[chunk]), run),
        )
        return Answers(data, by_chunk, self.version_2, self.settings["n_best_size"])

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
