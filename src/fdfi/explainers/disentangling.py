"""What the OT, EOT and flow explainers share, which is everything but the transport."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypedDict

import numpy as np

from fdfi.core.checks import check_alignment, check_choice, check_count, check_seed
from fdfi.core.losses import find_loss, read_targets
from fdfi.core.model import adapt_model
from fdfi.core.parallel import blas_threads_for, check_n_jobs
from fdfi.core.table import Schema
from fdfi.core.types import Array, Table
from fdfi.importance.assembly import assemble, check_room, fit_summary, needs_free_rows
from fdfi.importance.draws import SAMPLING_METHODS
from fdfi.importance.inputs import jackknife_groups, make_background, read_data
from fdfi.importance.overlap import (
    check_variation,
    cluster_inflation,
    positions_in,
    warn_if_weights_are_owed,
)
from fdfi.importance.resampling import Explained, resample
from fdfi.importance.result import ImportanceResult
from fdfi.importance.scoring import METHODS
from fdfi.importance.settings import Settings
from fdfi.inference.estimate import Design
from fdfi.inference.scores import Explainer
from fdfi.transport.base import Background, Transport

if TYPE_CHECKING:
    from fdfi.transport.diagnostics import Diagnostics


class SharedOptions(TypedDict, total=False):
    """The keyword arguments of `DisentanglingExplainer`."""

    nsamples: int
    sampling_method: str
    method: str
    loss: str | Callable[[Array, Array], Any]
    categorical_features: Iterable[Hashable] | None
    data_weight: Any
    data_clusters: Any
    random_state: int | None
    n_jobs: int | None
    batch_size: int | None


@dataclass(frozen=True)
class FittedLater:
    """Stands in for the model when an explainer only lends its options to `Crossfitting`."""

    model: Any


class DisentanglingExplainer(Explainer[ImportanceResult], ABC):
    """Importance of correlated features, by redrawing independent latents.

    Args:
        model: A callable, a fitted estimator or Pipeline, or its ``predict``. A classifier is
            read through ``predict_proba``.
        data: Background rows that the transport is fitted on: an array, or a pandas, Polars or
            Arrow table of the kind that the model was trained on.
        nsamples: Stratified draws for each latent of each row.
        sampling_method: Where draws come from: the background (``"resample"``), a standard
            normal (``"normal"``), the explained rows (``"permutation"``), or their residuals
            given the other latents (``"condperm"``).
        method: ``"cpi"`` averages predictions before the loss, and is the better estimate for
            an imperfect model. ``"scpi"`` averages losses, and is the stronger test.
            ``"both"`` gives both from the same draws.
        loss: ``"squared_error"``, ``"absolute_error"``, ``"huber"``, ``"pinball"``,
            ``"log_loss"``, ``"brier"``, ``"zero_one"``, an alias of those, `Huber`, `Pinball`,
            or ``loss(y_true, y_pred)`` returning one value per row.
        categorical_features: Numeric columns that hold levels, by name or position.
        data_weight: A weight for each row of ``data``.
        data_clusters: The cluster of each row of ``data``, for repeated measurements.
        random_state: The seed of every random draw.
        n_jobs: Workers. By default, every core runs fdfi's own kernels and scikit-learn's
            models, and any other model is called from one thread.
        batch_size: The most rows in one call of the model. It changes no result.
    """

    def __init__(
        self,
        model: Any,
        data: Table,
        *,
        nsamples: int = 12,
        sampling_method: str = "resample",
        method: str = "cpi",
        loss: str | Callable[[Array, Array], Any] = "squared_error",
        categorical_features: Iterable[Hashable] | None = None,
        data_weight: Any = None,
        data_clusters: Any = None,
        random_state: int | None = 0,
        n_jobs: int | None = None,
        batch_size: int | None = None,
    ) -> None:
        self._settings = Settings(
            nsamples=check_count("nsamples", nsamples),
            sampling_method=check_choice("sampling_method", sampling_method, SAMPLING_METHODS),
            method=check_choice("method", method, METHODS),
            loss=find_loss(loss),
            seed=check_seed(random_state),
            n_jobs=check_n_jobs(n_jobs),
            batch_size=None if batch_size is None else check_count("batch_size", batch_size),
        )
        is_template = isinstance(model, FittedLater)
        self._schema, self._codes = read_data(
            data, model.model if is_template else model, categorical_features
        )
        check_alignment(data, data_weight=data_weight, data_clusters=data_clusters)
        self._design = Design.checked(len(self._codes), data_weight, data_clusters)
        if not is_template:
            self._model = adapt_model(model, self._schema, self._codes)
            self._settings.loss.check_predictions(self._model.predict(self._codes[:16]))
            self._prepare()

    @abstractmethod
    def _fit_transport(self, background: Background, rng: np.random.Generator) -> Transport:
        """Fit a transport. Folds call this side by side, so it must not change the explainer."""

    def _options(self) -> dict[str, Any]:
        """The subclass's own options, for the result's settings."""
        return {}

    def _prepare(self) -> None:
        """Fit the explainer's transport."""
        self.transport, self._groups = self._fitted(self._schema, self._codes, self._design)

    @property
    def diagnostics(self) -> "Diagnostics":
        """How independent the latents are, and how well they reproduce the background."""
        return self.transport.diagnostics

    def __call__(
        self, X: Table, y: Any = None, sample_weight: Any = None, clusters: Any = None
    ) -> ImportanceResult:
        """Estimate each feature's importance on these rows.

        Args:
            X: Rows with the background's columns, in any order.
            y: Their labels. The model must not have been trained on these rows, or the scores
                measure its overfitting. Without labels, its own predictions stand in.
            sample_weight: A weight for each row. If ``X`` is the background, it weights that too.
            clusters: The cluster of each row, for cluster-robust standard errors. A background
                without ``data_clusters`` is taken to be clustered alike.
        """
        settings = self._settings
        with_free = needs_free_rows(settings, y is not None, refitted=False)
        if len(shape := getattr(X, "shape", ())) == 2:
            check_room(shape, settings, 1 + with_free)
        schema, codes = self._schema.read(X)
        model = self._model.with_schema(schema)
        design = Design.checked(len(codes), sample_weight, clusters)
        targets = None if y is None else read_targets(y, len(codes), model, settings.loss)

        check_alignment(X, y=y, sample_weight=sample_weight, clusters=clusters)
        check_variation(model, self._codes, codes)

        transport, groups, inflation = self._transport_for(schema, codes, design)
        explained, in_sample = Explained(codes, targets, design), groups is not None
        run = resample(
            model, transport, explained, settings, with_free=with_free, in_sample=in_sample
        )
        self._latest = assemble(
            run,
            design,
            schema,
            settings,
            options={"explainer": type(self).__name__, **self._options(), "labels": y is not None},
            fit=fit_summary(targets, run.predictions, design, model.classes is not None),
            groups=groups,
            inflation=inflation,
        )
        return self._latest

    def _transport_for(
        self, schema: Schema, codes: Array, design: Design
    ) -> tuple[Transport, Array | None, float]:
        """The transport for these rows, and what their standard errors need to know about it.

        That is their jackknife groups, if they belong to the background, and the factor by
        which undeclared clusters in the background would inflate its variance.
        """
        positions, own = positions_in(self._codes, codes), self._design
        lacks_weights = own.weights is None and design.weights is not None
        lacks_clusters = own.clusters is None and design.clusters is not None
        if positions is not None and len(codes) == own.n_rows and (lacks_weights or lacks_clusters):
            return *self._fitted(schema, codes, design), 1.0
        transport, groups = self.transport, self._groups
        if schema is not self._schema:
            transport, groups = self._fitted(schema, self._codes, own)
        if lacks_weights:
            warn_if_weights_are_owed(self._codes, codes, design)
        inflation = cluster_inflation(codes, design) if lacks_clusters else 1.0
        return transport, None if positions is None else groups[positions], inflation

    def _fitted(self, schema: Schema, codes: Array, design: Design) -> tuple[Transport, Array]:
        """A transport for these rows, and each row's jackknife group."""
        rng, rows = self._settings.rng("transport"), np.arange(design.n_rows)
        groups = jackknife_groups(design, len(schema))
        background = make_background(schema, codes, design, groups, rows, rng)
        with blas_threads_for(len(schema)):
            return self._fit_transport(background, rng), groups


def check_explainer_class(cls: Any) -> type[DisentanglingExplainer]:
    if not (isinstance(cls, type) and issubclass(cls, DisentanglingExplainer)):
        raise TypeError(
            f"explainer_class must be OTExplainer, EOTExplainer or FlowExplainer; got {cls!r}."
        )
    return cls
