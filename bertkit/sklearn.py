"""A text classifier for scikit-learn's pipelines and model selection. It needs scikit-learn."""

import unicodedata
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_consistent_length, check_is_fitted, column_or_1d

import bertkit

from .errors import UsageError


class TextClassifier(ClassifierMixin, BaseEstimator):
    """Trains a classifier as `bertkit.train` does, with scikit-learn's interface.

    `X` is a sequence of texts, or a table with one column of texts or two columns of text pairs.

    Args:
        options: any keyword arguments of `bertkit.train`, such as `init_checkpoint` or
            `learning_rate`. `GridSearchCV` can set them, also if they are not given here.

    Attributes:
        classes_: the labels in sorted order, with the type that they were given in.
        result_: the `Result` of training, which can be saved and exported.
    """

    def __init__(self, **options: Any) -> None:
        self._options = options

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        return dict(self._options)

    def set_params(self, **options: Any) -> Self:
        self._options = self._options | options
        return self

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Trains a new model.

        Args:
            X: the texts.
            y: one label for each text.
            sample_weight: each row's weight in the loss.

        Returns:
            This classifier.
        """
        check_consistent_length(X, y, sample_weight)
        check_classification_targets(y := column_or_1d(y, warn=True))
        classes, indices = np.unique(y, return_inverse=True)
        columns = _columns(X) | {"label": [str(classes[index]) for index in indices]}
        options: dict[str, Any] = {"verbose": False, "literal_labels": True, "regression": False}
        options |= {"do_eval": False} | self._options  # scikit-learn does the scoring
        if sample_weight is not None:
            columns["weight"] = np.asarray(sample_weight, float).tolist()
            options["weight_column"] = "weight"
        rows = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
        self.result_, self.classes_ = bertkit.train("classifier", rows, **options), classes
        return self

    def predict_proba(self, X: Any) -> np.ndarray:
        """Computes the probability of each class.

        Args:
            X: the texts.

        Returns:
            An array with a row for each text, and a column for each of `classes_`.
        """
        check_is_fitted(self)
        names = [unicodedata.normalize("NFC", str(label).strip()) for label in self.classes_]
        results = self.result_.model(**_columns(X))
        rows = [[result.probabilities[name] for name in names] for result in results]
        return np.array(rows).reshape(-1, len(names))

    def predict(self, X: Any) -> np.ndarray:
        """Predicts the most probable class.

        Args:
            X: the texts.

        Returns:
            One of `classes_` for each text.
        """
        best = self.predict_proba(X).argmax(1)
        return np.asarray(self.classes_[best])

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.string = tags.input_tags.one_d_array = True
        return tags


def _columns(texts: Any) -> dict[str, list[Any]]:
    table = np.asarray(texts, object)
    columns = table[None] if table.ndim == 1 else table.T
    if columns.ndim != 2 or len(columns) > 2:
        raise UsageError(
            "X must be a sequence of texts, or a table of one or two columns of texts."
        )
    return dict(zip(("text", "text_pair"), columns.tolist(), strict=False))
