"""A tagger's head: which tags it gets, and which of a kept head's tags the new data lacks."""

from collections.abc import Sequence
from typing import NamedTuple

from ...data.features import entities
from ...data.readers.conll import Tagged
from ...errors import UsageError
from ...modeling import BertTokenClassifier, FeatureBased, Pretrained
from ...modeling.checkpoints import weights
from ...options import NerOptions
from ...storage.migrations import SAME_LABELS
from ...training import Setup
from ..common import bilstm, kept_head
from .reading import types_of

ARCHITECTURE = BertTokenClassifier.architecture


class TagHead(NamedTuple):
    """The head that a run trains or uses.

    Attributes:
        features: the BiLSTM below the last layer, if there is one.
        untaught: the index of O, followed by those of the tags whose types the training set lacks.
            Empty if it lacks none.
        is_unchanged: whether the labels are exactly those of the checkpoint.
    """

    labels: tuple[str, ...]
    features: FeatureBased | None
    untaught: tuple[int, ...]
    is_unchanged: bool


def choose(setup: Setup[NerOptions], train: Tagged | None) -> TagHead:
    """This may also drop the opened checkpoint's head, or add tags to it."""
    checkpoint, features = setup.checkpoint, bilstm.choose(setup)
    setup.options.require_layers_to_train(setup.start.config.num_hidden_layers)
    stored = tuple(checkpoint.labels(ARCHITECTURE) or ()) if checkpoint else ()
    if not train:
        if not stored:
            raise UsageError(
                f"{checkpoint} has no tagging head with named tags. "
                + setup.output.how_to_get_a_head(BertTokenClassifier.__name__)
            )
        return TagHead(stored, features, (), is_unchanged=True)
    labels = entities.label_names(train)
    if checkpoint:
        labels = _with_checkpoints_tags(setup.options, checkpoint, labels, stored, features)
    untaught = () if setup.options.keep_head == SAME_LABELS else _untaught(train, labels)
    return TagHead(labels, features, untaught, is_unchanged=labels == stored)


def _with_checkpoints_tags(
    options: NerOptions,
    checkpoint: Pretrained,
    needed: tuple[str, ...],
    stored: tuple[str, ...],
    features: FeatureBased | None,
) -> tuple[str, ...]:
    """Returns the checkpoint's tags and any new ones, unless most of the data's types are new."""
    cannot_match = not options.keep_head and not stored  # nothing shows which output is which tag
    if (options.keep_head == "never" or cannot_match) and not options.resume_from:
        weights.drop_head(checkpoint)
        return needed
    if stored and features == BertTokenClassifier.features_of(checkpoint):
        added = kept_head.labels_to_add(
            options, checkpoint, types_of(needed), types_of(stored), "types"
        )
        if added is not None:
            prefixes = dict.fromkeys(tag[:2] for tag in stored if tag != "O")  # of its scheme
            tags = [prefix + kind for kind in added for prefix in prefixes]
            return kept_head.add_labels(checkpoint, ARCHITECTURE, tags)
    return stored if stored and set(types_of(needed)) <= set(types_of(stored)) else needed


def _untaught(train: Tagged, labels: Sequence[str]) -> tuple[int, ...]:
    present = {kind.casefold() for kind in types_of(set(train.all("tags")))}
    absent = [i for i, tag in enumerate(labels) if tag != "O" and tag[2:].casefold() not in present]
    return (labels.index("O"), *absent) if absent and "O" in labels else ()
