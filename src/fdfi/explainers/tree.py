"""Exact Shapley values of tree ensembles."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

from fdfi.core.checks import listing
from fdfi.core.containers import container_of
from fdfi.core.model import Model, adapt_model, estimator_behind, is_fitted
from fdfi.core.parallel import check_n_jobs
from fdfi.core.table import Schema, read_table
from fdfi.core.types import Array, Table
from fdfi.explainers.shapley import Attribution, ShapleyExplainer, without_single_output
from fdfi.shapley.preview import preview_trees
from fdfi.shapley.splits import Forest, mean_by_cover
from fdfi.shapley.trees import tree_interactions, tree_values
from fdfi.trees.ensemble import UnsupportedModel
from fdfi.trees.read import categorical_inputs, read_trees


@dataclass(frozen=True)
class _Reading:
    """The model and its trees, which hold for one schema."""

    model: Model
    forest: Forest


class TreeExplainer(ShapleyExplainer):
    """Exact Shapley values of decision trees, forests and gradient boosting.

    It reads scikit-learn, XGBoost, LightGBM and CatBoost models, also behind Pipeline steps that
    treat each column on its own, and credits the columns that you pass. The explained output is
    the sum of the trees: the prediction of most regressors, the probability of a forest, the
    log-odds of a boosted classifier. The result's ``output_scale`` says which.

    Args:
        model: A fitted estimator, Booster or Pipeline, or its ``predict`` method.
        data: Background rows, all of which are used. A feature that is left out takes its
            values from them (interventional values), and results follow their column order.
            Without them, it is averaged over each split by the training weight that went either
            way (path-dependent values).
        n_jobs: Threads to use; by default, every core.

    Raises:
        TypeError: The model has no exact form as trees. `KernelExplainer` takes any model.

    Example:
        >>> result = TreeExplainer(model)(X)
        >>> result["shap_values"].sum(axis=1) + result["base_values"]  # the model's output
    """

    def __init__(self, model: Any, data: Table | None = None, *, n_jobs: int | None = None) -> None:
        self._n_jobs = check_n_jobs(n_jobs)
        self._estimator = estimator_behind(model)
        self._background: Array | None = None
        self._reading: _Reading | None = None
        if self._estimator is not None and not is_fitted(self._estimator):
            raise ValueError(
                f"The {type(self._estimator).__name__} is not fitted. Call its fit method first."
            )
        with _pointing_to_kernel():
            if self._estimator is None:
                raise UnsupportedModel(f"A {type(model).__name__} shows no trees.")
            if data is None:
                self._base = mean_by_cover(preview_trees(self._estimator))
                return
        schema, codes = self._read_afresh(data, "data")
        self._background = codes.copy()  # the codes may be the user's own array
        self._reading_for(schema, self._background)

    def shap_interaction_values(self, X: Table) -> Array:
        """Pairwise interactions, shape (rows, features, features), with outputs last if several.

        Each pair's Shapley interaction index is split evenly between its two entries. The
        diagonal holds the main effects, so that each row of a matrix sums to a Shapley value.
        """
        schema, codes = self._read(X)
        forest = self._reading_for(schema, codes).forest
        values = tree_interactions(forest, codes, self._background, self._n_jobs)
        return without_single_output(values)

    def _attribute(self, schema: Schema, codes: Array) -> Attribution:
        reading, background = self._reading_for(schema, codes), self._background
        settings: dict[str, Any] = {"model": type(self._estimator).__name__}
        algorithm = "exact, path-dependent"
        if background is not None:
            settings["background rows"] = len(background)
            algorithm = f"exact, interventional (background of {len(background):,})"
        values = tree_values(reading.forest, codes, background, self._n_jobs)
        return Attribution(reading.model, values, algorithm, settings, reading.forest.trees.link)

    def _read(self, X: Table) -> tuple[Schema, Array]:
        if self._reading is not None:
            model = self._reading.model
            if self._background is not None:
                _check_column_order(model, X)
                return model.schema.read(X)
            # Earlier rows only save reading the trees again; they must not constrain these.
            if _has_layout(X, model.schema):
                with suppress(ValueError):
                    return model.schema.read(X)
        return self._read_afresh(X, "X")

    def _read_afresh(self, table: Table, argument: str) -> tuple[Schema, Array]:
        schema, codes = read_table(table, argument=argument)
        if levels := categorical_inputs(Model(self._estimator.predict, self._estimator, schema)):
            return read_table(table, [schema.names[position] for position in levels], argument)
        return schema, codes

    def _reading_for(self, schema: Schema, codes: Array) -> _Reading:
        reading = self._reading
        if reading is None or reading.model.schema is not schema:
            model = adapt_model(self._estimator, schema, codes)
            with _pointing_to_kernel():
                forest = Forest.of(read_trees(model, codes, accept_sentinels=True))
            if self._background is None:
                self._base = mean_by_cover(forest.trees)
            else:
                self._base = forest.mean_over(self._background)
            reading = self._reading = _Reading(model, forest)
        return reading


@contextmanager
def _pointing_to_kernel() -> Iterator[None]:
    try:
        yield
    except UnsupportedModel as error:
        raise UnsupportedModel(
            f"TreeExplainer cannot represent this model exactly. {error} "
            "KernelExplainer works with any model."
        ) from error


def _has_layout(table: Table, schema: Schema) -> bool:
    """Whether a table has the schema's container, and its columns in the same order."""
    container = container_of(table)
    if container == "numpy" or schema.container == "numpy":
        return container == schema.container
    return container == schema.container and _column_names(table) == list(schema.names)


def _check_column_order(model: Model, table: Table) -> None:
    """An array background is matched by position, which a reordered table would defeat."""
    if model.schema.container == "numpy" and container_of(table) != "numpy":
        given, trained = _column_names(table), list(model.input_schema()[0].names)
        if given != trained and set(given) == set(trained):
            raise ValueError(
                "data is an array, so the columns of X must be in the order of training: "
                f"{listing(trained)}."
            )


def _column_names(table: Table) -> list[Any]:
    return list(table.column_names if container_of(table) == "pyarrow" else table.columns)
