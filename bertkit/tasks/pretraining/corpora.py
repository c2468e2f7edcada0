"""What the scripts that read text share: finding its sources, and saying what came of them."""

import collections
import contextlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

from ...data.io import files
from ...data.io.inputs import InMemory, Input
from ...data.pretraining.holding_out import Seen
from ...data.pretraining.shards import Recipe
from ...data.readers import corpus, corpus_checks
from ...data.readers.corpus import Document, Source
from ...data.readers.repeats import Deduplicator
from ...display.reporting import log
from ...errors import UsageError, flag
from ...interface.vocabulary_checks import warn_of_unsuited
from ...options import CorpusOptions, ExampleOptions


def names_in(option: Input | None) -> Sequence[Input]:
    if isinstance(option, InMemory):
        return [option]
    return files.split_names(option) if option else []


def find(options: CorpusOptions, input_file: str) -> list[Source]:
    """Returns the sources that --input_file names."""
    names = files.split_names(input_file)
    sources = sources_of(names, options.forms(len(names)), options.encoding)
    corpus.require_usable(sources)
    return sources


def sources_of(
    names: Sequence[Input],
    forms: Sequence[Mapping[str, Any]],
    encoding: str,
    skip: Callable[[str], bool] = lambda _: False,
) -> list[Source]:
    """A name gives no source if earlier names already have all its files."""
    if names and isinstance(names[0], InMemory):  # which is never one of several
        return [Source(str(names[0]), names, corpus.Form(**forms[0])).recognized()]
    named = [*map(str, names)]
    by_name = zip(named, files.find_each(named, text_only=True, skip=skip), forms, strict=True)
    sources = [
        Source(n, paths, corpus.Form(**form), encoding) for n, paths, form in by_name if paths
    ]
    if not sources:
        raise UsageError(f"{','.join(named)!r} names no file. Name the text.")
    return [source.recognized() for source in sources]


def require_own_files(names: Sequence[str], with_files: Iterable[str]) -> None:
    """A source that has a weight must have files of its own."""
    if len(set(names)) < len(names) or {*names} - {*with_files}:
        raise UsageError(
            "One of the sources has only files that another has too, or none with text, so it "
            f"cannot have a share of {flag('input_weights')}. Name each file once."
        )


def require_no_markup(first: list[Document], source: Source) -> None:
    """Refuses text that looks like markup. With an explicit --input_format, it only warns."""
    for doubt in corpus_checks.markup_doubts(first, source.input_format):
        if source.is_guessed and source.input_format in ("sentences", "raw"):
            raise UsageError(
                f"{source.name}: {doubt} To learn it as it is, give "
                f"{flag('input_format', source.input_format)}."
            )
        log.warning(doubt)


def checked(documents: Iterable[Document], source: Source, recipe: Recipe) -> Iterator[Document]:
    """Passes the documents through, and warns of any fault that the first ones show."""
    first, documents = corpus_checks.peek(documents)
    require_no_markup(first, source)
    for doubt in corpus_checks.layout_doubts(first, source.input_format, recipe.has_next_sentence):
        log.warning(doubt)
    warn_of_unsuited(recipe.vocabulary, (sentence for document in first for sentence in document))
    return documents


def warn_of_one_document(name: str, counts: Mapping[str, int], source: Source) -> None:
    if counts["documents"] == 1:
        log.warning(
            f"{name} comes from one document, so its random next sentences are from that "
            f"document too. {corpus.SMALLER_DOCUMENTS[source.input_format]}"
        )


@contextlib.contextmanager
def without_repeats(
    options: ExampleOptions, groups: Sequence[Sequence[Source]], recipe: Recipe
) -> Iterator[list[Deduplicator | None]]:
    """Yields a filter of duplicates for each group of sources, or None if duplicates are kept.

    With --input_weights each group has its own filter, so it keeps text that another group has too.
    """
    is_googles = not (recipe.dynamic_masking or recipe.left_to_right)
    is_googles &= all(source.input_format == "sentences" for group in groups for source in group)
    if is_googles if options.keep_repeats is None else options.keep_repeats:
        yield [None] * len(groups)
        return
    with contextlib.ExitStack() as stack:
        count = len(groups) if options.input_weights else 1
        filters = [stack.enter_context(contextlib.closing(Deduplicator())) for _ in range(count)]
        yield [filters[number % count] for number in range(len(groups))]
    n = sum((once.counts for once in filters), collections.Counter[str]())
    if n["characters"]:
        log.info(
            f"Dropped {n['documents']:,} documents and {n['paragraphs']:,} paragraphs that repeat "
            f"earlier ones: {n['characters'] / n['read']:.1%} of the text. To keep them, give "
            f"{flag('keep_repeats')}."
        )


def report_copies(seen: Seen | None) -> None:
    if seen and seen.copies:
        log.info(f"{seen.copies:,} copies of held-out documents or sentences are left out.")


def warn_of_few_predictions(options: ExampleOptions, length: int, max_predictions: int) -> None:
    share = options.highest_masked_share
    needed = round(length * share)
    if options.objective == "masked_lm" and needed > max_predictions:
        log.warning(
            f"Long examples will have under {share:.0%} of their tokens masked. "
            f"That share needs {flag('max_predictions_per_seq', needed)}."
        )


def summary(name: str, n: Mapping[str, int], left_to_right: bool = False) -> str:
    records = n["records"]
    lines = [
        f"Wrote {records:,} records to {name}, from {n['documents']:,} documents of "
        f"{n['sentences']:,} sentences.",
        f"Mean length {n['positions'] / records:.1f}, {n['full'] / records:.1%} full, "
        f"{n['random_next'] / records:.1%} with a random next sentence.",
    ]
    if chosen := n.get("chosen"):
        masked, kept = n["masked"] / chosen, n["unchanged"] / chosen
        masks = "" if left_to_right else f": {masked:.1%} of those are [MASK], {kept:.1%} unchanged"
        lines.append(f"{chosen / n['positions']:.1%} of the tokens are to be predicted{masks}.")
    if n.get("dealt") == n.get("tokens") and n.get("unused", 0) > 0.01 * n.get("tokens", 0):
        lines.append(
            f"{n['unused'] / n['tokens']:.1%} of the text was cut off to fit. A higher "
            f"{flag('dupe_factor')} uses more of it, and {flag('trim_pairs', False)} all."
        )
    return "\n  ".join(lines)


def report_passes(names: Sequence[str], weights: Sequence[float], passes: Sequence[float]) -> None:
    for name, weight, count in zip(names, weights, passes, strict=True):
        log.info(
            f"{name} gives {weight / sum(weights):.1%} of the examples, which makes {count:,.2f} "
            "passes over it."
        )
