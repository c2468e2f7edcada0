"""The one reader of a classifier's own tables, for training, evaluation and the audit."""

import dataclasses
from typing import Self

from ...data import DataError
from ...data.io.inputs import Input
from ...data.readers import label_doubts, label_names, labelled, unlabelled
from ...data.readers.labelled import Columns, Labelled
from ...data.readers.tables import Hints
from ...errors import UsageError, flag
from ...options import ClassifierOptions, LabelledFileOptions


@dataclasses.dataclass(frozen=True)
class Reader:
    """Reads a table, and refuses labels that could be understood in two ways.

    Attributes:
        skip_unlabelled: the value of --skip_unlabelled. If None, a doubtful row is an error.
        checks_numbers: whether to refuse a number such as 1,000, which is one or a thousand.
        names: the names of numbered labels, if they are known, and `names_source` where from.
        pairs: whether the model takes pairs of texts, if that is known.
    """

    columns: Columns
    encoding: str = "utf-8"
    hints: Hints | None = None
    skip_unlabelled: bool | None = None
    decimal_mark: str | None = None
    checks_numbers: bool = True
    names: tuple[str, ...] = ()
    names_source: str = "The model"
    pairs: bool | None = None

    @classmethod
    def of(cls, options: ClassifierOptions | LabelledFileOptions, are_sets: bool | None) -> Self:
        """`are_sets` says whether a row has any number of labels, if that is known."""
        columns = Columns(
            options.text_column,
            options.text_pair_column,
            options.label_column,
            all=options.header(),
            are_sets=are_sets,
            separator=options.label_separator,
            is_literal=options.literal_labels,
            skips=bool(options.skip_unlabelled),
        )
        return cls(
            columns,
            options.encoding,
            Hints(**options.hints()),
            options.skip_unlabelled,
            options.decimal_mark,
            names=label_names.read(options.label_names_file, options.encoding),
            names_source=options.label_names_file or "The model",
        )

    def with_columns(self, **changes: object) -> Self:
        return dataclasses.replace(self, columns=self.columns._replace(**changes))  # type: ignore[arg-type]

    def read_train(self, path: Input, regression: bool | None) -> tuple[Labelled, bool]:
        """Returns a training set, and whether its labels are scores. `regression` may settle it.

        Numbered labels are still numbers. `with_names` names them.
        """
        data = self._read_labelled(path, min_rows_above_totals=2)
        is_literal = self.columns.is_literal
        if data.sets:
            if not is_literal and not data.names:
                _require_clear_classes(data)
            return data, False
        if not is_literal:
            label_doubts.require_no_gaps(data)
            if not regression:
                label_doubts.require_no_id_lists(data)
        if regression is None:
            regression = labelled.has_scores(data) and not is_literal
        if regression or is_literal:
            return data, regression
        _require_clear_classes(data)
        return label_doubts.without_unlabelled(data, skips=self.skip_unlabelled), False

    def read_dev(self, path: Input) -> Labelled:
        """Returns labelled rows to evaluate on."""
        data = self._read_labelled(path, min_rows_above_totals=4)
        if self.names:
            data = label_doubts.without_unlabelled(data, [*map(str, range(len(self.names)))])
        return self.with_names(data)

    def read_test(self, path: Input) -> Labelled:
        """Returns rows to predict. They are also scored if they have usable labels."""
        data = labelled.read_labelled(
            path, self.columns, self.encoding, needs_labels=False, hints=self.hints
        )
        data = label_doubts.without_unlabelled_end(data, self.skip_unlabelled, False)
        self._require_one_label(data)
        if self.decimal_mark:
            data = label_doubts.with_decimal_mark(data, self.decimal_mark)
        try:
            return self.with_names(data)
        except DataError:
            return data  # scoring it says what is wrong with its labels

    def with_names(self, data: Labelled) -> Labelled:
        return labelled.with_names(data, self.names, self.names_source) if self.names else data

    def _read_labelled(self, path: Input, min_rows_above_totals: int) -> Labelled:
        data = unlabelled.read_texts(
            path, self.columns, self.encoding, pairs=self.pairs, hints=self.hints, needs_labels=True
        )
        data = label_doubts.without_unlabelled_end(data, self.skip_unlabelled, True)
        self._require_one_label(data)
        if self.decimal_mark:
            data = label_doubts.with_decimal_mark(data, self.decimal_mark)
        elif self.checks_numbers:
            label_doubts.require_clear_numbers(data)
        if not self.columns.is_literal:
            label_doubts.require_no_header(data)
            label_doubts.require_no_total(data, min_rows_above_totals)
        return data

    def _require_one_label(self, data: Labelled) -> None:
        if data.sets and self.columns.are_sets is False:
            raise UsageError(
                f"{data.path} has several labels a row, and the model gives one. Name one column "
                f"as {flag('label_column')}."
            )


def _require_clear_classes(data: Labelled) -> None:
    label_doubts.require_single_labels(data)
    label_doubts.require_one_spelling(data)
