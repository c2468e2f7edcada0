"""`bertkit shrink`: a model with a smaller vocabulary, and what that does to other text."""

import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np

from .. import staging, transaction
from ..data import Tokenizer, Vocabulary
from ..data.io import files
from ..data.tokenization.tokenizer import count_pieces
from ..data.tokenization.vocabulary_shrinking import count_uses, shrunk
from ..errors import UsageError, flag
from ..modeling.checkpoints import sentence_modules, shrinking
from ..reporting import amount, log
from ..vocabulary_checks import require_fit, warn_of_unsuited
from . import formats
from .bundle import add_for_other_servers

HELD_OUT_EVERY, MOST_HELD_OUT = 10, 2**21  # documents, and characters
MUCH_LONGER = 1.1  # times as many tokens


def shrink(source: str, documents: Iterable[Sequence[str]], folder: str) -> None:
    _require_empty(folder)
    if formats.is_export(source):
        raise UsageError(f"{source} is an export. Shrink the model that it was made from.")
    checkpoint = staging.open_pretrained(source)
    shrinking.require_copyable(checkpoint)
    if not (whole := Vocabulary.find(checkpoint.folder)):
        raise UsageError(f"{source} has no vocab.txt or tokenizer.json. Add its vocabulary.")
    require_fit(whole, config := checkpoint.config())
    modules = sentence_modules.read(checkpoint)

    tokenizer, held_out = Tokenizer(whole), list[str]()
    uses = count_uses(tokenizer, _sentences(documents, held_out))
    warn_of_unsuited(whole, held_out)
    uses += count_uses(tokenizer, modules.prompts.values() if modules else ())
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
    _report(tokenizer, shrunk(whole, uses > count_uses(tokenizer, held_out))[0], held_out)


def _sentences(documents: Iterable[Sequence[str]], held_out: list[str]) -> Iterator[str]:
    """All of them. `held_out` also gets every tenth document, or else the end of the last."""
    room = MOST_HELD_OUT
    document: Sequence[str] = ()
    for number, document in enumerate(documents, 1):
        for sentence in document:
            if number % HELD_OUT_EVERY == 0 and room > 0:
                held_out.append(sentence)
                room -= len(sentence)
            yield sentence
    if not held_out:
        held_out += document[-1 - len(document) // HELD_OUT_EVERY :]


def _report(tokenizer: Tokenizer, without_them: Vocabulary, held_out: Sequence[str]) -> None:
    before, after = (
        count_pieces(own.vocabulary, own(held_out).ids.values.numpy(), len(held_out))
        for own in (tokenizer, Tokenizer(without_them))
    )
    growth = after["tokens"] / max(before["tokens"], 1)
    unknown = (own["unknown"] / max(own["tokens"], 1) for own in (after, before))
    log.info(
        f"New text is split less well. Had {before['words']:,} held-out words been new, they would "
        f"take {growth - 1:.1%} more tokens than with the whole vocabulary, and "
        "{:.2%} would be [UNK], against {:.2%}.".format(*unknown)
    )
    if growth > MUCH_LONGER:
        log.warning(f"That will change the model's results. Give a larger {flag('input_file')}.")


def _require_empty(folder: str) -> None:
    transaction.recover(folder, writes=True)
    if files.is_file(folder) or any(not name.startswith(".") for name in files.list_names(folder)):
        raise UsageError(f"{folder} is not an empty folder. Choose another {flag('output_dir')}.")


def _put_in_place(draft: str, folder: str) -> None:
    _require_empty(folder)
    files.gfile.makedirs(folder)
    with transaction.locked(folder):
        transaction.commit(folder, {n: os.path.join(draft, n) for n in staging.made_in(draft)}, [])
