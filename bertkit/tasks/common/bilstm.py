"""The BiLSTM that the flags of run_ner.py and run_squad.py ask for (§5.1, §5.3)."""

from typing import Any

from ...display.reporting import log
from ...modeling import FeatureBased


def choose(setup: Any) -> FeatureBased | None:
    """A run that does not begin a training keeps that of its checkpoint."""
    options, config = setup.options, setup.start.config
    depth = config.num_hidden_layers
    if getattr(options, "bilstm", False):
        return FeatureBased([depth], lstm_size=options.lstm_size, trains_encoder=True)
    if not getattr(options, "feature_layers", None):
        is_new = options.do_train and not options.resume_from
        return None if is_new else setup.head.features_of(setup.checkpoint)
    layers = {"embeddings": [0], "all": [*range(1, depth + 1)]}.get(options.feature_layers.lower())
    if layers is None:
        numbers = options.numbers("feature_layers", int, "-1,-2 (or `all`, or `embeddings`)")
        options.require_layers("feature_layers", numbers, depth)
        layers = [number % depth + 1 for number in numbers]
    if config.left_to_right:
        log.warning("The BiLSTM reads both ways, so a tag will depend on the words after it.")
    return FeatureBased(layers, options.feature_mix == "weighted", options.lstm_size)
