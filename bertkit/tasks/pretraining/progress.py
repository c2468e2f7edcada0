"""What a pre-training run reports: a baseline, its passes over the data, and its scores."""

from ...display.reporting import log
from ...errors import flag
from ...options import PretrainingOptions
from ...training import Built, Schedule, Trained, overlap
from . import corpora, embedded_corpus, health
from .data import Data

MAX_SOURCES_LISTED = 10


class Progress:
    """`score` evaluates the model, and `watch` warns of signs that training is going wrong."""

    def __init__(self, data: Data, built: Built[PretrainingOptions], schedule: Schedule) -> None:
        options, metric = built.options, f"{built.options.word_task}_loss"
        self.data, self.score = data, data.scorer(built)
        with built.devices.here():
            context_free = data.context_free_loss()
        if context_free:
            rows = "Held out" if data.held_out else "On the records that are scored"
            log.info(f"{rows}, a model that ignores context has {metric} {context_free:.4f}.")
        self.watch = health.Watch(built.output, schedule, metric, context_free, options.keep_best)
        if options.do_train:
            self._describe_training(schedule)

    def _describe_training(self, schedule: Schedule) -> None:
        options, train, sizes = self.data.options, self.data.train, self.data.sizes()
        assert train
        examples = (
            min(options.stop_at_step or schedule.steps, schedule.steps) * options.train_batch_size
        )
        weights = options.weights(len(sizes)) or sizes
        passes = [
            examples * w / sum(weights) / size for w, size in zip(weights, sizes, strict=True)
        ]
        if len(sizes) > 1 and (options.input_weights or len(sizes) <= MAX_SOURCES_LISTED):
            corpora.report_passes(list(train.sources), weights, passes)
        else:
            log.info(f"The run makes {passes[0]:,.2f} passes over its examples.")
        if schedule.warmup_steps > schedule.steps:
            log.warning(
                f"The run ends before its {schedule.warmup_steps:,} warm-up steps do. Lower "
                f"{flag('num_warmup_steps')}."
            )

    def report(self, trained: Trained[PretrainingOptions]) -> None:
        """Evaluates the final weights, and writes the scores."""
        if not self.data.held_out:
            log.info(
                f"With no {flag('eval_file')}, these scores are on the first records of "
                f"{flag('input_file')}."
            )
        metrics = self.score()
        googles = {
            n: value for n, value in metrics.items() if n != "eval_examples" and ":" not in n
        }
        trained.report(metrics | overlap.as_score(self.data.shared), googles)
        if trained.options.do_train:
            self.watch(trained.step, metrics)

    def suggest_next_command(self) -> None:
        if self.data.is_embedded and self.data.options.output_dir:
            embedded_corpus.show_next_command(self.data.options)
