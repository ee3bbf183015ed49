"""The scikit-learn estimator."""

from typing import Any, Self

import numpy as np
from scipy.sparse import csr_array
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils.validation import check_array, check_is_fitted, check_random_state, validate_data

from incluster.algorithms.kmeans.seeding import validate_init
from incluster.errors import InputError
from incluster.runtime.arrays import Float64Array2D, Int64Array
from incluster.runtime.validation import validate_integer, validate_non_negative
from incluster.topics.count_matrix import canonicalize_counts
from incluster.topics.mixtures import infer_mixtures
from incluster.topics.model import TopicModel, TopicSettings, fit_model

_CHECK_ARRAY_OPTIONS = {"accept_sparse": ("csr", "csc", "coo"), "dtype": (np.float64, np.float32)}
"""Counts are cast to float before a format conversion, which sums duplicate entries and could overflow an integer."""


class ThresholdedSVD(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """A topic model of a count matrix, which has a row for each document and a column for each word.

    Args:
        n_components: The number of topics.
        threshold: The thresholding rule: "rank", which uses `e1`, or "test", which uses `significance`.
        significance: The significance level of the binomial test.
        e1: Limits the number of documents that may tie at a word's threshold.
        e2: Sets the rank of the frequency by which a word is compared between clusters.
        e3: Sets the number of documents that are averaged into a topic.
        rho: The factor by which a catchword's frequency must exceed that in every other cluster.
        init, n_init: The seeding of the clusters, as for `Engine.kmeans`.
        max_iter: The maximum number of refinement steps. With 0, the topics are those of the three stages.
        tol: Refinement stops once no topic moves by `tol` times its sampling error.
        random_state: The seed, as in scikit-learn.
    """

    def __init__(
        self,
        n_components: int = 10,
        *,
        threshold: str = "rank",
        significance: float = 0.01,
        e1: float = 1 / 60,
        e2: float = 1 / 3,
        e3: float = 1.0,
        rho: float = 1.1,
        init: str = "farthest",
        n_init: int = 1,
        max_iter: int = 50,
        tol: float = 0.08,
        random_state: Any = 0,
    ) -> None:
        self.n_components = n_components
        self.threshold = threshold
        self.significance = significance
        self.e1 = e1
        self.e2 = e2
        self.e3 = e3
        self.rho = rho
        self.init = init
        self.n_init = n_init
        self.max_iter = max_iter
        self.tol = tol
        self.random_state = random_state

    def fit(self, X: Any, y: object = None) -> Self:
        """Fit the topics, discarding any earlier documents.

        Args:
            X: The counts, dense or sparse, with a row for each document.
            y: Ignored.

        Returns:
            The estimator.

        Raises:
            ValueError: A parameter or a count is invalid, or fewer than `n_components` documents have words.
        """
        model = fit_model(self._validate_counts(X), self._validate_settings(), self._create_rng())
        validate_data(self, X, skip_check_array=True)
        self._model = model
        return self

    def partial_fit(self, X: Any, y: object = None) -> Self:
        """Add documents to the earlier ones, which are retained. Topics that persist keep their indices.

        Args:
            X: The counts of the new documents, with the same columns as before.
            y: Ignored.

        Returns:
            The estimator.

        Raises:
            ValueError: As for `fit`, or the columns differ. The estimator is unchanged.
        """
        if not self.__sklearn_is_fitted__():
            return self.fit(X)
        counts = self._validate_new_counts(X)
        self._model = self._model.add_documents(counts, self._validate_settings(), self._create_rng())
        return self

    def transform(self, X: Any) -> Float64Array2D:
        """Infer each document's topic proportions.

        Args:
            X: The counts, with the fitted columns.

        Returns:
            A row for each document, which sums to 1. It is uniform for a document with no known word.

        Raises:
            ValueError: The estimator is not fitted, or `X` is invalid.
        """
        topics = self.components_
        return infer_mixtures(self._validate_new_counts(X), topics)

    def predict(self, X: Any) -> Int64Array:
        """Find each document's dominant topic.

        Args:
            X: The counts, with the fitted columns.

        Returns:
            A topic index for each document, or -1 if it has no known word.

        Raises:
            ValueError: The estimator is not fitted, or `X` is invalid.
        """
        return self._get_fitted_model().predict_dominant_topics(self._validate_new_counts(X))

    @property
    def components_(self) -> Float64Array2D:
        """A row for each topic, with each word's probability."""
        return self._get_fitted_model().topics

    @property
    def catchwords_(self) -> list[Int64Array]:
        """For each topic, the columns of its catchwords, the most discriminative first. The lists are disjoint."""
        return self._get_fitted_model().catchwords

    @property
    def labels_(self) -> Int64Array:
        """The result of `predict` for all fitted documents."""
        return self._get_fitted_model().labels

    @property
    def n_iter_(self) -> int:
        """The number of steps in the last refinement."""
        return self._get_fitted_model().steps

    @property
    def _n_features_out(self) -> int:
        return self._get_fitted_model().settings.k

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_model")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.input_tags.positive_only = True
        return tags

    def _get_fitted_model(self) -> TopicModel:
        check_is_fitted(self)
        return self._model

    def _validate_counts(self, X: Any) -> csr_array:
        return canonicalize_counts(check_array(X, estimator=self, input_name="X", **_CHECK_ARRAY_OPTIONS))

    def _validate_new_counts(self, X: Any) -> csr_array:
        """Validate `X`, which must have the fitted columns."""
        return canonicalize_counts(validate_data(self, X, reset=False, **_CHECK_ARRAY_OPTIONS))

    def _create_rng(self) -> np.random.Generator:
        return np.random.default_rng(check_random_state(self.random_state).randint(2**31))

    def _validate_settings(self) -> TopicSettings:
        if self.threshold not in ("rank", "test"):
            raise InputError(f"threshold must be 'rank' or 'test', not {self.threshold!r}")
        if validate_non_negative("significance", self.significance, allow_zero=False) >= 1:
            raise InputError(f"significance must be below 1, not {self.significance!r}")
        if not 1 <= validate_non_negative("rho", self.rho) < np.inf:
            raise InputError(f"rho must be finite and at least 1, not {self.rho!r}")
        return TopicSettings(
            k=validate_integer("n_components", self.n_components),
            threshold=self.threshold,
            significance=self.significance,
            e1=validate_non_negative("e1", self.e1, allow_zero=False),
            e2=validate_non_negative("e2", self.e2, allow_zero=False),
            e3=validate_non_negative("e3", self.e3, allow_zero=False),
            rho=self.rho,
            init=validate_init(self.init),
            n_init=validate_integer("n_init", self.n_init),
            max_iter=validate_integer("max_iter", self.max_iter, minimum=0),
            tol=validate_non_negative("tol", self.tol),
        )
