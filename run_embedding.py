"""Fine-tunes BERT to compute sentence embeddings for semantic search (Reimers and Gurevych 2019).

    python run_embedding.py --train_file=questions.csv
    python run_embedding.py --train_file=train-v1.1.json --eval_file=dev-v1.1.json

Each row has a `query`, a relevant `passage` and, optionally, a hard `negative`. The other passages
in a batch serve as negatives, so larger batches give more negatives. For rows with two texts and a
`score`, the cosine similarity is trained to match the score instead. A sentence-transformers model
keeps its pooling, sequence length and prompts. Any other model uses mean pooling.
"""

import dataclasses
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from bertkit import flags
from bertkit.flags import Tensors

if TYPE_CHECKING:
    from bertkit.training import Outcome

DEFAULT_CHECKPOINT = "sentence-transformers/all-MiniLM-L6-v2"
SCALE = 20.0  # of the cosines, which alone are too close together for a softmax
Loss = Callable[[Tensors, Tensors], Tensors]


@dataclasses.dataclass
class Options(flags.EmbeddingOptions):
    learning_rate: float = 2e-5
    num_train_epochs: float = 1.0


def unit(vectors: Any) -> Any:
    from keras import ops

    return vectors * ops.rsqrt(ops.maximum(ops.sum(ops.square(vectors), -1, keepdims=True), 1e-12))


def ranking_loss(outputs: Tensors, batch: Tensors) -> Tensors:
    """Cross-entropy of each query's passage, among the passages and negatives of all rows."""
    from keras import ops

    from bertkit.training import cross_entropy, weighted_sum

    def candidates(texts: Any) -> Any:
        """[rows, texts, …] → [candidates, …]. Row i's own passage is candidate i."""
        return ops.concatenate(ops.unstack(texts[:, 1:], axis=1), 0)

    vectors, ids = unit(outputs["sentence_embedding"]), batch["text_ids"]
    logits = SCALE * (vectors[:, 0] @ ops.transpose(candidates(vectors)))
    # A passage is not a negative if any row pairs it with this query, or if it is padding (id 0).
    same_query = ops.cast(ids[:, :1] == ids[:, 0], "float32")  # [rows, rows]
    same_passage = ops.cast(ids[:, 1:2] == candidates(ids), "float32")  # [rows, candidates]
    is_negative = (same_query @ same_passage == 0) & (candidates(ids) != 0)
    answers = ops.arange(ops.shape(ids)[0])
    logits = ops.where(
        is_negative | (answers[:, None] == ops.arange(ops.shape(logits)[1])), logits, -1e4
    )
    return {"loss": weighted_sum(cross_entropy(logits, answers), batch["example_weights"])}


def cosine_loss(outputs: Tensors, batch: Tensors) -> Tensors:
    """The squared error of each pair's cosine."""
    from keras import ops

    from bertkit.training import weighted_sum

    vectors = unit(outputs["sentence_embedding"])  # [rows, 2, size]
    cosines = ops.sum(vectors[:, 0] * vectors[:, 1], 1)
    return {"loss": weighted_sum((cosines - batch["scores"]) ** 2, batch["example_weights"])}


def matryoshka(loss: Loss, sizes: Sequence[int]) -> Loss:
    """Averages the loss over the whole vectors and their first `sizes` (Kusupati et al. 2022)."""

    def mean_loss(outputs: Tensors, batch: Tensors) -> Tensors:
        vectors = outputs["sentence_embedding"]
        losses = [
            loss({"sentence_embedding": vectors[..., :size]}, batch)["loss"]
            for size in {vectors.shape[-1], *sizes}
        ]
        return {"loss": sum(losses) / len(losses)}

    return mean_loss if sizes else loss


def run(options: flags.EmbeddingOptions) -> "Outcome":
    from bertkit.interface import HeadInfo
    from bertkit.modeling import BertEmbedder
    from bertkit.options.fine_tuning import vector_sizes
    from bertkit.tasks.embedding import corpus, fine_tuning, modules, reading
    from bertkit.tasks.embedding.task import Embedding
    from bertkit.training import make_plan

    plan = make_plan(options, "embedding", BertEmbedder, DEFAULT_CHECKPOINT)
    data = reading.read_splits(plan)
    more = corpus.read(plan.options.corpus_file, plan.options.encoding, [*data.splits.values()])

    setup = plan.open(data, [modules.models_own_length])
    head = modules.head_arguments(setup, plan.begun)
    task = Embedding(setup.tokenizer, setup.stored, head_info=HeadInfo(modules=head["modules"]))
    splits = task.with_corpus(data.splits, more)
    examples, results = task.examples(setup, splits), task.results(splits)
    rotates = modules.adds_rotation(setup, head["modules"])
    built = setup.build(examples, splits=splits, results=results, fits_head=rotates, **head)

    loss = cosine_loss if "train" in splits and splits["train"].has_scores else ranking_loss
    sizes = vector_sizes(built.options.matryoshka_dims)
    exported = plan.begun.exported_settings if plan.begun else {}
    trained, dev = fine_tuning.fine_tune(built, matryoshka(loss, sizes), rotates, exported)
    if dev and built.options.do_eval:
        trained.report_on("dev", dev)
    if built.options.do_predict:
        trained.report_on("test", trained.bundle.task.predict(splits["test"], built.runner("test")))
    return trained.finish()


def main(argv: Sequence[str] | None = None) -> None:
    flags.main(Options, run, argv)


if __name__ == "__main__":
    main()
