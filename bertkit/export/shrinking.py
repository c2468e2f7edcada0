"""`bertkit shrink`: a model with a smaller vocabulary, if its answers on new text stay the same."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ..data import Tokenizer, Vocabulary
from ..data.io import files
from ..data.tokenization.tokenizer import count_pieces
from ..data.tokenization.vocabulary_shrinking import count_uses, shrunk
from ..display.reporting import amount, log
from ..errors import UsageError, flag
from ..interface.vocabulary_checks import require_fit, warn_of_unsuited
from ..modeling.checkpoints import sentence_modules, shrinking
from ..storage import staging, transaction
from . import formats
from .bundle import add_for_other_servers
from .shrinking_trial import Fold, Trial, split_into_folds


def shrink(source: str, documents: Iterable[Sequence[str]], options: Any) -> None:
    """`options` are those of `bertkit shrink`."""
    _require_empty(folder := options.output_dir)
    if formats.is_export(source):
        raise UsageError(f"{source} is an export. Shrink the model that it was made from.")
    checkpoint = staging.open_pretrained(source)
    shrinking.require_copyable(checkpoint)
    if not (whole := Vocabulary.find(checkpoint.folder)):
        raise UsageError(f"{source} has no vocab.txt or tokenizer.json. Add its vocabulary.")
    require_fit(whole, config := checkpoint.config())
    modules = sentence_modules.read(checkpoint)
    trial = Trial(source, options) if options.min_agreement else None

    tokenizer = trial.task.tokenizer if trial else Tokenizer(whole)
    eval_sentences = trial.eval_sentences() if trial else None
    folds = split_into_folds(tokenizer, documents, options.max_eval_rows, eval_sentences)
    warn_of_unsuited(whole, [sentence for fold in folds for sentence in fold.sample])
    uses = count_uses(tokenizer, modules.prompts.values() if modules else ())
    uses += sum(fold.uses for fold in folds)
    if trial:
        trial.require_agreement(folds, uses)
    vocabulary, ids = shrunk(whole, uses > 0)

    draft = staging.scratch()
    size = shrinking.write(checkpoint, ids.tolist(), Path(draft))
    vocabulary.write(os.path.join(draft, "vocab.txt"), whole.max_length)
    add_for_other_servers(draft, vocabulary)
    _put_in_place(draft, folder)
    saved = (config.vocab_size - len(ids)) * config.embedding_size
    log.info(
        f"Wrote {folder}. The text uses {np.count_nonzero(uses):,} of {len(whole):,} tokens, and "
        f"{len(ids):,} are kept. The weights take {amount(4 * size)}, in place of "
        f"{amount(4 * (size + saved))}."
    )
    _report_splitting(tokenizer, folds[0], uses)


def _report_splitting(tokenizer: Tokenizer, fold: Fold, uses: np.ndarray) -> None:
    without_fold = Tokenizer(shrunk(tokenizer.vocabulary, uses > fold.uses)[0])
    before, after = (
        count_pieces(own.vocabulary, own(fold.sample).ids.values.numpy(), len(fold.sample))
        for own in (tokenizer, without_fold)
    )
    growth = after["tokens"] / max(before["tokens"], 1)
    was, now = (own["unknown"] / max(own["tokens"], 1) for own in (before, after))
    log.info(
        f"New text is split less well: {before['words']:,} held-out words take {growth - 1:.1%} "
        f"more tokens than with the whole vocabulary, and {now:.2%} are [UNK], against {was:.2%}."
    )


def _require_empty(folder: str) -> None:
    transaction.recover(folder, writes=True)
    if files.is_file(folder) or any(not name.startswith(".") for name in files.list_names(folder)):
        raise UsageError(f"{folder} is not an empty folder. Choose another {flag('output_dir')}.")


def _put_in_place(draft: str, folder: str) -> None:
    _require_empty(folder)
    files.gfile.makedirs(folder)
    with transaction.locked(folder):
        transaction.commit(folder, {n: os.path.join(draft, n) for n in staging.made_in(draft)}, [])
