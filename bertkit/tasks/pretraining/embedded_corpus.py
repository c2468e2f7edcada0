"""Pre-training with no corpus named: a smoke test of the install, or of a TPU."""

from typing import Any

from ...data import Vocabulary
from ...data.pretraining import record_making
from ...data.pretraining.shards import Recipe
from ...data.readers import corpus
from ...data.tokenization.vocabulary_learning import learn_vocabulary
from ...display.reporting import log
from ...errors import UsageError, flag
from ...modeling import Pretrained
from ...options import PretrainingOptions, RunOptions
from ...options.choices import Choices, defaults
from ...storage import staging

VOCAB_SIZE, STEPS = 2000, 600
DEFAULTS = {
    "max_seq_length": 64,
    "max_predictions_per_seq": 10,
    "learning_rate": 1e-3,
    "eval_batch_size": 64,
}
# In so few steps, a model learns to use context only from short records.
SHORT_RECORDS = {
    "max_seq_length": 16,
    "max_predictions_per_seq": 3,
    "train_batch_size": 128,
    "learning_rate": 2e-3,
    "eval_batch_size": 256,
    "eval_steps": 200,
}


def run_defaults(options: PretrainingOptions, checkpoint: Pretrained | None) -> Choices:
    """The rule for a run on the embedded corpus."""
    is_short = options.recipe == "auto" and not options.is_given("max_seq_length")
    values: dict[str, Any] = DEFAULTS | (SHORT_RECORDS if is_short else {})
    if not options.train_minutes:
        steps = options.num_train_steps if options.is_given("num_train_steps") else STEPS
        values |= {"num_train_steps": steps, "num_warmup_steps": steps // 10}
    if checkpoint:
        values["next_sentence"] = checkpoint.field("next_sentence", True)
    if checkpoint and checkpoint.field("left_to_right"):
        values["objective"] = "left_to_right"
    return defaults(**values)


def make_records(options: PretrainingOptions, checkpoint: Pretrained | None) -> tuple[str, str]:
    """Writes the embedded corpus. Returns the paths of its training and its held-out records."""
    log.info(
        f"No {flag('input_file')}, so this is a short "
        f"{'check of the TPU' if options.tpu else 'run'} on the embedded corpus: the topics of "
        "Python's help()."
    )
    documents = list(corpus.embedded_documents().values())
    if options.vocab_file:
        vocabulary: Vocabulary | None = Vocabulary.read(options.vocab_file)
    elif checkpoint:
        vocabulary = Vocabulary.find(checkpoint.folder)
    else:
        vocabulary = learn_vocabulary((s for document in documents for s in document), VOCAB_SIZE)
    if vocabulary is None:
        raise UsageError(
            f"{checkpoint} has no vocab.txt or tokenizer.json. Name one with {flag('vocab_file')}."
        )
    name = f"{staging.scratch()}/embedded.tfrecord"
    recipe = Recipe(
        vocabulary,
        options.max_seq_length,
        options.max_predictions_per_seq,
        **options.values(["seed", "objective", "next_sentence"]),
    )
    record_making.make_records(documents, name, recipe, holdout_fraction=0.1)
    return name, record_making.holdout_name(name)


def show_next_command(options: RunOptions) -> None:
    place = "gs://BUCKET/" if options.tpu else ""
    backend = " --backend=jax" if options.backend == "jax" else ""
    device = f" --tpu={options.tpu} --precision=bfloat16" if options.tpu else ""
    log.info(
        "To pre-train BASE as the paper does, on records from create_pretraining_data.py:\n"
        f"  python run_pretraining.py{backend}{device} --model_size=base "
        f"--input_file={place}RECORDS --output_dir={place}output/base --train_batch_size=256 "
        "--learning_rate=1e-4 --num_train_steps=1000000 --num_warmup_steps=10000"
    )
