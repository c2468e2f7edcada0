"""The BiLSTM that the flags of run_ner.py and run_squad.py ask for (§5.1, §5.3)."""

from ...display.reporting import log
from ...modeling import BertConfig, FeatureBased
from ...options import NerOptions, SquadOptions
from ...training import Setup


def choose(setup: Setup[NerOptions] | Setup[SquadOptions]) -> FeatureBased | None:
    """Unless it begins a training, a run keeps the BiLSTM of its checkpoint."""
    options, config = setup.options, setup.start.config
    if options.bilstm:
        last_layer = config.num_hidden_layers
        return FeatureBased([last_layer], lstm_size=options.lstm_size, trains_encoder=True)
    if isinstance(options, NerOptions) and options.feature_layers:
        if config.left_to_right:
            log.warning("The BiLSTM reads both ways, so a tag will depend on the words after it.")
        layers = _feature_layers(options, config)
        return FeatureBased(layers, options.feature_mix == "weighted", options.lstm_size)
    if options.do_train and not options.resume_from:
        return None
    features: FeatureBased | None = setup.head.features_of(setup.checkpoint)
    return features


def _feature_layers(options: NerOptions, config: BertConfig) -> list[int]:
    """In the result, 0 is the embeddings and 1 is the first layer."""
    depth, name = config.num_hidden_layers, str(options.feature_layers).lower()
    if name == "embeddings":
        return [0]
    if name == "all":
        return list(range(1, depth + 1))
    numbers = options.numbers("feature_layers", int, "-1,-2 (or `all`, or `embeddings`)")
    options.require_layers("feature_layers", numbers, depth)
    return [number % depth + 1 for number in numbers]
